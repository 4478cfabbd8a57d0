"""Imports point one way, and `minippl fit` leaves the slow libraries alone."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import minippl
from minippl.resources import folder

PACKAGE = Path(minippl.__file__).parent

# Each may import only from those before it.
LAYERS = [
    *("version", "errors", "resources", "cache"),
    *("syntax", "ir", "passes", "codegen", "library", "typecheck", "collapse", "lowering"),
    *("data", "results", "binding", "conditionals", "summing", "inference"),
    *("explaining", "posterior", "model", "workflow", "cli", "__main__", "__init__"),
]

# A method of a public class may hand its work to a higher layer, by an import in its body.
PUBLIC_CLASSES = {"Model", "Posterior", "Fit"}


def imports(node, scope=()):
    """The layers that run-time imports name, each with the classes and functions around it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING":
            continue
        if isinstance(child, ast.Import | ast.ImportFrom):
            assert not getattr(child, "level", 0), "imports are absolute"
            prefix = f"{child.module}." if isinstance(child, ast.ImportFrom) else ""
            for alias in child.names:
                package, layer, *_ = f"{prefix}{alias.name}.__init__".split(".")
                if package == "minippl":
                    yield (layer if layer in LAYERS else "__init__"), scope, child.lineno
        is_scope = isinstance(child, ast.ClassDef | ast.FunctionDef)
        yield from imports(child, (*scope, child.name) if is_scope else scope)


def upward_imports(source, layer):
    return [
        f"line {line}: {layer} imports {target}"
        for target, scope, line in imports(ast.parse(source))
        if LAYERS.index(target) > LAYERS.index(layer)
        and not (len(scope) > 1 and scope[0] in PUBLIC_CLASSES and not scope[1].startswith("_"))
    ]


def test_imports_point_one_way():
    faults = [
        f"{path.relative_to(PACKAGE)}, {fault}"
        for path in sorted(PACKAGE.rglob("*.py"))
        for fault in upward_imports(path.read_text("utf-8"), path.relative_to(PACKAGE).parts[0].split(".")[0])
    ]
    assert faults == []


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("from minippl.ir import ops", 0),
        ("from minippl import cli", 1),
        ("import minippl", 1),
        ("def f():\n    import minippl.cli.output", 1),
        ("if TYPE_CHECKING:\n    from minippl.api.model import Model", 0),
        ("class Fit:\n    def plot(self):\n        from minippl.workflow import predictive", 0),
        ("class Fit:\n    def _plot(self):\n        from minippl.workflow import predictive", 1),
    ],
)
def test_the_rule_itself(source, count):
    assert len(upward_imports(source, "results")) == count


def imported_by(*words, cwd):
    script = "import sys, minippl.cli; assert not minippl.cli.main(sys.argv[1:]); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, *words], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {name.split(".")[0] for name in done.stdout.splitlines()[-1].split()}


@pytest.mark.parametrize(
    ("model", "data"), [("linear", "json"), ("hierarchical", "csv"), ("change_point", "json")]
)
def test_fit_and_summary_import_nothing_slow(tmp_path, model, data):
    slow = {"arviz", "xarray", "pandas", "matplotlib", "scipy"}
    files = [folder("models") / f"{model}.{suffix}" for suffix in ("ppl", data)]
    fitting = imported_by("fit", *files, cwd=tmp_path)
    assert "llvmlite" in fitting
    assert not fitting & slow
    assert not imported_by("summary", f"{model}.nc", cwd=tmp_path) & {*slow, "llvmlite", "lark"}
