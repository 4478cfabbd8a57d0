"""A real notebook, run by a real kernel."""

import base64
import json
import sys
from xml.etree import ElementTree

import pytest

from minippl.inference.progress import Progress
from minippl.resources import folder

nbclient, nbformat, _ = map(pytest.importorskip, ("nbclient", "nbformat", "ipykernel"))

CELLS = {
    "model": f"""
import minippl
minippl.Model.from_file({str(folder("models") / "linear.ppl")!r})""",
    "formulas": f"""
model = _
posterior = model.condition({str(folder("models") / "linear.json")!r})
posterior.explain()""",
    "fit": """
import minippl.inference.progress
minippl.inference.progress._DELAY = 0
fit = posterior.sample(seed=1, draws=200)
fit""",
    "summary": "fit.summary(0.95)",
    "frame": "fit.summary().to_dataframe()",
    "comparison": "minippl.compare({'one': fit, '<two>': posterior.sample(draws=200, progress=False)})",
    "plot": "fit.plot('forest')",
    "own plot": "import matplotlib.pyplot as plt\nplt.plot([1, 2]);",
}


class Client(nbclient.NotebookClient):
    """Keeps the updates of a display, each of which replaces the last."""

    def process_message(self, message, cell, index):
        if message["msg_type"] == "update_display_data":
            cell.metadata.setdefault("updates", []).append(message["content"]["data"]["text/html"])
        return super().process_message(message, cell, index)


def test_what_a_notebook_shows(tmp_path, monkeypatch):
    (kernel := tmp_path / "kernels" / "ours").mkdir(parents=True)
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(
        json.dumps({"argv": argv, "display_name": "ours", "language": "python"})
    )
    for name in ("JUPYTER_PATH", "IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(each) for each in CELLS.values()])
    Client(notebook, kernel_name="ours", timeout=300).execute()
    cells = dict(zip(CELLS, notebook.cells, strict=True))

    def shown(name, form):
        (found,) = filter(None, (each.get("data", {}).get(form) for each in cells[name].outputs))
        return found

    picture = base64.b64decode(shown("model", "text/html").split("base64,")[1].split('"')[0])
    assert "slope" in "".join(ElementTree.fromstring(picture).itertext())
    assert shown("formulas", "text/markdown").count(r"$$\begin{aligned}") == 3
    first, *_, last = cells["fit"].metadata["updates"]
    assert "<progress" in first and last == ""
    assert "<table" in shown("fit", "text/html") and "q97.5" in shown("summary", "text/html")
    assert "slope" in shown("frame", "text/html") and "&lt;two&gt;" in shown("comparison", "text/html")
    assert shown("plot", "image/png") and shown("own plot", "image/png")
    assert "Warning" not in "".join(each.get("text", "") for cell in notebook.cells for each in cell.outputs)


def test_importing_the_kernel_does_not_make_a_notebook(monkeypatch):
    monkeypatch.delitem(sys.modules, "IPython", raising=False)  # ipykernel may put off importing it
    monkeypatch.setattr(sys.stderr, "isatty", lambda: False)
    assert not Progress(True).is_visible
