"""Imports point one way, and `minippl fit` leaves the slow libraries alone."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import minippl
from minippl.resources import folder

PACKAGE = Path(minippl.__file__).parent

# Each may import only from those before it.
LAYERS = [
    *("version", "errors", "resources", "cache", "forking"),
    *("compiler", "library", "frontend", "lowering", "graph", "data", "diagnostics", "results", "runtime"),
    *("conditionals", "rewrites", "inference", "workflow", "reporting", "api", "cli", "__main__", "__init__"),
]
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def imports(source):
    """Every module of minippl that is named, also inside functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, _, name = (prefix + alias.name).partition(".")
                parent = name.rpartition(".")[0]
                candidates = name, f"{name}.__init__", parent, f"{parent}.__init__", "__init__"
                if package == "minippl":
                    yield next(each for each in candidates if each in MODULES)


def upward_imports(source, module):
    def level(name):
        return LAYERS.index(name.split(".")[0])

    return [f"{module} imports {each}" for each in imports(source) if level(each) > level(module)]


def test_imports_point_one_way():
    sources = {name: path.read_text("utf-8") for name, path in MODULES.items()}
    assert [fault for name, source in sources.items() for fault in upward_imports(source, name)] == []


@pytest.mark.parametrize("package", ["compiler", "runtime"])
def test_modules_form_no_circle(package):
    inside = [name for name in MODULES if name.startswith(package)]
    edges = {name: set(imports(MODULES[name].read_text("utf-8"))) - {name} for name in inside}
    assert set(TopologicalSorter(edges).static_order()) >= set(inside)


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("from minippl.compiler.ir import ops", 0),
        ("from minippl import cli", 1),
        ("import minippl", 1),
        ("def f():\n    import minippl.cli.output", 1),
        ("if TYPE_CHECKING:\n    from minippl.api.model import Model", 1),
        ("class Fit:\n    def plot(self):\n        from minippl.workflow import predictive", 1),
    ],
)
def test_the_rule_itself(source, count):
    assert len(upward_imports(source, "results.result")) == count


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
