import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from minippl import InferenceError, __version__
from minippl.cli.arguments import names
from minippl.cli.commands import COMMANDS, example
from minippl.cli.dispatch import _is_closed_pipe


def test_version_and_overview(minippl):
    assert minippl("--version") == (0, f"minippl {__version__}\n", "")
    overview = minippl()
    assert overview.status == 0 and all(name in overview.out for name in COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_is_in_the_manual(minippl, command):
    status, out, _ = minippl(command, "--help")
    assert status == 0 and out.startswith(f"usage: minippl {command}")
    assert f"| `{command} " in (Path(__file__).parents[2] / "docs/command-line.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("fti", "'fti'"),
        ("fit", "MODEL"),
        ("fit coin.ppl --chains 0", "at least 1"),
        ("fit coin.ppl --draws 1.5", "whole number"),
        ("fit coin.ppl --drows 5", "--drows"),
        ("fit coin.ppl --set N", "NAME=VALUE"),
        ("fit coin.ppl --set N=1 --set N=2", "more than once"),
        ("fit coin.json coin.ppl", "model comes first"),
        ("fit absent.ppl", "absent.ppl"),
        ("fit coin.ppl", "needs y"),
        ("summary coin.json", "coin.json"),
    ],
)
def test_faults_exit_with_2_and_print_no_result(minippl, words, cause):
    status, out, err = minippl(*words.split())
    assert (status, out) == (2, "") and cause in err


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        (InferenceError("stuck"), 1, "stuck"),
        (KeyboardInterrupt(), 130, "Interrupted"),
        (MemoryError(), 1, "memory"),
        (KeyError("oops"), 1, "MINIPPL_TRACEBACK"),
    ],
)
def test_whatever_stops_a_command_becomes_a_status(minippl, monkeypatch, fault, status, words):
    def stop(arguments):
        raise fault

    monkeypatch.setattr(example, "run", stop)
    outcome = minippl("example")
    assert outcome.status == status and words in outcome.err


def test_names_keep_their_indices():
    assert names("mu, M[1,2],a[3],") == ["mu", "M[1,2]", "a[3]"]


def test_a_terminal_without_unicode(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "minippl", "example", "coin", "--output", tmp_path / "é ∝"],
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
    )
    assert done.returncode == 0 and rb"\xe9 \u221d" in done.stdout


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "minippl", "example"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_closed_pipe_as_windows_reports_it(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert _is_closed_pipe(OSError(errno.EINVAL, "Invalid argument"))
    assert not _is_closed_pipe(OSError(errno.EINVAL, "Invalid argument", "bad?.nc"))
