"""What the names of functions and distributions mean, and the faults that show without any data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from minippl.errors import DataError, ModelError
from minippl.frontend import tree
from minippl.frontend.bugs.code import Code
from minippl.frontend.bugs.functions import FUNCTIONS, REFUSED, Function
from minippl.frontend.bugs.syntax import Relation, Script, name_of, references
from minippl.library import registry
from minippl.library.bugs import table
from minippl.library.bugs.table import OBSERVABLE, SPELLINGS, Argument, Spelling
from minippl.library.types import INT, REAL

_PREFIXES = ("logdensity.", "d", "p", "q")


def check_names(script: Script) -> None:
    for relation in script.data + script.model:
        if relation.is_stochastic:
            _check_distribution(relation)
        for node in (each for root in relation.expressions() for each in root.walk()):
            if isinstance(node, tree.Call):
                function = function_of(node)
                _require_arity(node, function.arity or max(len(node.arguments), 1))


def require_definitions(relations: Iterable[Relation], known: set[str]) -> None:
    mentions = [
        each for relation in relations for root in relation.expressions() for each in references(root)
    ]
    absent = sorted(
        (each for each in mentions if name_of(each) not in known), key=lambda each: each.span.start
    )
    if absent:
        name, *others = dict.fromkeys(map(name_of, absent))
        also = f"The same goes for {', '.join(f'`{each}`' for each in others[:20])}." if others else None
        hint = "\n".join(filter(None, [suggestion(name, sorted(known)), also])) or None
        raise DataError(f"`{name}` is not in the data, and no statement defines it", absent[0].span, hint)


def _check_distribution(relation: Relation) -> None:
    node = relation.distribution
    if node.name in table.REFUSED:
        raise ModelError(f"the distribution `{node.name}` is not supported", node.span)
    if node.name in OBSERVABLE:
        _require_arity(node, FUNCTIONS[node.name].arity or max(len(node.arguments), 1))
    elif node.name not in SPELLINGS:
        stan = [name for name, each in SPELLINGS.items() if each.name == node.name]
        hint = f"BUGS calls it {stan[0]}, and its arguments may differ." if stan else None
        hint = hint or suggestion(node.name, [*SPELLINGS, *OBSERVABLE])
        raise ModelError(f"there is no distribution `{node.name}`", node.span, hint)
    else:
        _require_arity(node, len(spelling_of(relation).arguments), list(spelling_of(relation).arguments))
    spelling = SPELLINGS.get(node.name)
    if relation.bounds and not (spelling and (node.name == "dflat" or has_tails(spelling))):
        raise ModelError(f"`{node.name}` cannot have bounds", relation.span)


def _require_arity(node: tree.Call, wanted: int, names: Sequence[str] = ()) -> None:
    if len(node.arguments) != wanted:
        count = f"{wanted} argument{'s' * (wanted != 1)}"
        hint = f"It is {node.name}({', '.join(names)})." if names else None
        raise ModelError(f"`{node.name}` takes {count}, not {len(node.arguments)}", node.span, hint)


def suggestion(name: str, candidates: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    by_folded = {each.casefold(): each for each in candidates if " " not in each and each != name}
    close = get_close_matches(name.casefold(), by_folded, n=1)
    return f"Did you mean `{by_folded[close[0]]}`?" if close else None


def spelling_of(relation: Relation) -> Spelling:
    return SPELLINGS[relation.distribution.name]


def has_tails(spelling: Spelling) -> bool:
    return bool(registry.lookup(f"{spelling.name}_lcdf"))


def function_of(node: tree.Call) -> Function:
    name = "rank of" if node.name == "rank" and len(node.arguments) == 2 else node.name
    if found := FUNCTIONS.get(name) or _of_distribution(name):
        return found
    if name in REFUSED:
        raise ModelError(f"the function `{name}` is not supported", node.span, REFUSED[name])
    raise ModelError(f"there is no function `{name}`", node.span, suggestion(name, FUNCTIONS))


def converted(code: Code, argument: Argument, is_normalised: bool = False) -> Code:
    """An argument of a distribution, in the type that the library takes."""
    if argument.is_whole:
        return (code.flat() if argument.rank else code).whole()
    code = (code, code.vector(), code.matrix())[argument.rank]
    return code / code.call("sum") if argument.is_weights and not is_normalised else code


def log_density(spelling: Spelling, variate: Code, arguments: Sequence[Code]) -> Code:
    return variate.call(spelling.name + ("_lpmf" if spelling.is_discrete else "_lpdf"), *arguments)


def as_variate(spelling: Spelling, code: Code) -> Code:
    if spelling.is_discrete:
        return (code.flat() if spelling.rank else code).whole()
    return (code, code.vector(), code.matrix())[spelling.rank]


@cache
def _of_distribution(name: str) -> Function | None:
    """dnorm(x, mu, tau), and pnorm, qnorm and logdensity.norm."""
    prefix = next((each for each in _PREFIXES if name.startswith(each)), "")
    spelling = SPELLINGS.get("d" + name.removeprefix(prefix)) if prefix else None
    if spelling is None or not spelling.name or (prefix in "pq" and not has_tails(spelling)):
        return None
    is_scalar = not spelling.rank and not any(each.rank for each in spelling.arguments.values())

    def compute(*arguments: np.ndarray) -> np.ndarray:
        """It is left to the compiled model."""
        return np.full(max(map(len, arguments)), np.nan)

    def emit(x: Code, *given: Code) -> Code:
        if is_scalar and any(each.rank for each in (x, *given)):
            raise ModelError(f"`{name}` takes single values", x.node.span, "Write a loop over the elements.")
        arguments = spelling.convert(*map(converted, given, spelling.arguments.values()))
        if prefix == "q":
            return x.call(
                f"bugs.quantile.{spelling.name}", *arguments, type=INT if spelling.is_discrete else REAL
            )
        if prefix == "p":
            point = x.apply("floor").whole() if spelling.is_discrete and not x.is_int else x
            return point.call(f"{spelling.name}_lcdf", *arguments).apply("exp")
        found = log_density(spelling, as_variate(spelling, x), arguments)
        if is_scalar:  # outside the support it is 0, where the library may reject
            named = dict(zip(spelling.arguments, given, strict=True))
            for symbol, end in (("<", spelling.lower), (">", spelling.upper)):
                limit = named[end] if isinstance(end, str) else end
                if not callable(limit) and limit not in (np.inf, -np.inf):
                    found = x.compare(symbol, limit).choose(-np.inf, found)
        return found.apply("exp") if prefix == "d" else found

    return Function(1 + len(spelling.arguments), compute, emit, False)
