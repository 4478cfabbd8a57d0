"""Facts about a distribution are declared in the library, and nothing else asks for one by name."""

import ast
import re
from pathlib import Path

import minippl
from minippl.library.registry import distributions

PACKAGE = Path(minippl.__file__).parent
PART_OF_A_NAME = re.compile(r"(distribution\.name|family)\.(starts|ends)with$")

# Words that mean something else where they stand.
HOMONYMS = {
    "uniform": ("importance.py", "proposals.py"),  # a value of the option `proposal`
    **dict.fromkeys(("beta", "gamma"), ("latex.py",)),  # Greek letters
}


def named(source, names):
    """The strings that are a distribution's name, or a part of one that is tested for."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            if node.value.removesuffix("_lpdf").removesuffix("_lpmf") in names:
                yield node.value
        elif isinstance(node, ast.Call) and PART_OF_A_NAME.search(ast.unparse(node.func)):
            yield ast.unparse(node)


def test_only_the_library_names_distributions():
    names = {each.name for each in distributions()}
    assert list(named('x = d.name == "normal" or family.startswith("multi")', names)) != []
    faults = [
        f"{path.relative_to(PACKAGE)}: {word}"
        for path in sorted(PACKAGE.rglob("*.py"))
        if "library" not in path.parts
        for word in named(path.read_text("utf-8"), names)
        if path.name not in HOMONYMS.get(word, ())
    ]
    assert faults == []
