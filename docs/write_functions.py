"""Write functions.md from the library's own definitions: `python docs/write_functions.py`."""

from __future__ import annotations

import re
from collections import defaultdict
from pathlib import Path

from minippl.frontend.typecheck import unsupported
from minippl.library import registry
from minippl.library.define import Elementwise
from minippl.library.registry import Definition

PAGE = Path(__file__).with_name("functions.md")

_INTRODUCTION = """\
# Distributions and functions

Every name here has the meaning that Stan's functions reference gives it.
`python docs/write_functions.py` writes this page from the definitions in `minippl/library/`.

| In a signature | Stands for |
|---|---|
| `a\\|b` | either type |
| `reals` | `real`, `array[] real`, `vector` or `row_vector` |
| `ints` | `int` or `array[] int` |
| `vectors` | `vector`, `row_vector`, or an `array[]` of either |
| `T` | any type but a tuple, the same throughout |
| `V` | `vector`, `row_vector` or `array[] real`, the same throughout |
| `$1`, `$2` | the type of the first or second argument |
| `...` | any further arguments |

An `int` may stand wherever a `real` is wanted. Sizes that do not match, and indices out of range, end the
run with an error. Any other argument outside a function's domain rejects the point.

Stan leaves the signs of eigenvectors and singular vectors open, and minippl's may differ from Stan's. In
each column of `eigenvectors_sym` and `svd_V`, the first element larger than 1e-8 in size is positive.
"""
_SUFFIX = re.compile(r"_(lpdf|lpmf|cdf|lcdf|lccdf|rng)$")
_TITLES = {
    "univariate": "Univariate distributions",
    "multivariate": "Multivariate distributions and regression families",
    "operators": "Operators",
    "elementary": "Scalar functions",
    "special": "Special functions",
    "containers": "Arrays, vectors and matrices",
    "linalg": "Linear algebra",
    "solvers": "Higher-order functions",
    "transforms": "Transforms",
}


def _code(text: object) -> str:
    return "`" + str(text).replace("|", "\\|") + "`"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _signatures(definitions: list[Definition]) -> str:
    def show(signature: object) -> str:
        if isinstance(signature, Elementwise):
            return _code(f"({', '.join(signature.parameters)}) -> {signature.result}") + ", elementwise"
        return _code(signature)

    return "<br>".join(dict.fromkeys(show(each) for found in definitions for each in found.signatures))


def _distribution_row(name: str, definitions: list[Definition]) -> list[str]:
    densities = [each for each in definitions if each.name.endswith(("_lpdf", "_lpmf"))]
    domains = getattr(densities[0].distribution, "domains", {})
    call = f"{name}({', '.join(domains).replace(', ', ' | ', 1)})" if domains else name
    limits = "<br>".join(f"`{key}`: {each.description}" for key, each in domains.items() if each.description)
    forms = dict.fromkeys(_code(each.name.removeprefix(name)) for each in definitions)
    return [_code(call), _signatures(densities), limits, " ".join(forms)]


def _section(topic: str, entries: dict[str, list[Definition]]) -> str:
    distributions, functions = [], []
    for name, definitions in sorted(entries.items()):
        if definitions[0].name == name:
            functions.append([_code(name), _signatures(definitions)])
        else:
            distributions.append(_distribution_row(name, definitions))
    parts = [f"## {_TITLES.get(topic, topic.replace('_', ' ').capitalize())}"]
    if distributions:
        parts.append(_table(["Distribution", "Signatures", "Domains", "Forms"], distributions))
    if functions:
        parts.append(_table(["Function", "Signatures"], functions))
    return "\n\n".join(parts)


def page() -> str:
    names = sorted(registry.names())
    families = {name[:-5] for name in names if name.endswith(("_lpdf", "_lpmf"))}
    topics: dict[str, dict[str, list[Definition]]] = {topic: defaultdict(list) for topic in _TITLES}
    for name in names:
        stem = _SUFFIX.sub("", name)
        for definition in registry.lookup(name):
            if definition.module.startswith("minippl.library."):
                topic = topics.setdefault(definition.module.split(".")[2], defaultdict(list))
                topic[stem if stem in families else name].append(definition)
    lacking = "".join(f"- {feature}\n" for feature in unsupported.FEATURES)
    sections = [_section(topic, entries) for topic, entries in topics.items() if entries]
    refused = (
        f"## Not supported\n\nA model is refused, with the name of the function, if it uses:\n\n{lacking}"
    )
    return "\n\n".join([_INTRODUCTION.rstrip(), *sections, refused])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
