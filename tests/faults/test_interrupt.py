"""Ctrl-C, sent to a real process."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from minippl import load

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


def interrupted(program, *options):
    """Stops a fit shortly after the model has printed. Returns the status and standard error."""
    Path("slow.ppl").write_text(program)
    command = [sys.executable, "-m", "minippl", "fit", "slow.ppl", *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("under way" in line for line in process.stderr)
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            return process.wait(30), process.stderr.read()
        finally:
            process.kill()


def test_the_draws_so_far_are_saved(minippl):
    status, err = interrupted(
        """parameters { real m; } model { m ~ std_normal(); }
        generated quantities { int late = uniform_rng(0, 1) < 0.002; if (late) print("under way"); }""",
        *("--method=nuts", "--chains=1", "--draws=1000000", "--thin=300"),
    )
    fit = load("slow.nc")
    assert status == 130 and "Saved the draws so far" in err
    assert fit.partial and 0 < fit["m"].shape[1] < 1_000_000


def test_an_endless_loop_stops_and_the_earlier_fit_stays(minippl):
    Path("slow.nc").write_text("earlier")
    status, err = interrupted(
        'transformed data { real x = 1; print("under way"); while (x > 0) x = sqrt(x + 1); }'
    )
    assert status == 130 and "Traceback" not in err
    assert Path("slow.nc").read_text() == "earlier"
