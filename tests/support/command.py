"""The `minippl` fixture."""

import shutil
from typing import NamedTuple

import pytest

from minippl.cli import main
from minippl.resources import folder


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def minippl(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds the coin example."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MINIPPL_TRACEBACK", raising=False)
    for name in ("coin.ppl", "coin.json"):
        shutil.copy(folder("models") / name, tmp_path)
    return lambda *words: Outcome(main([str(each) for each in words]), *capsys.readouterr())
