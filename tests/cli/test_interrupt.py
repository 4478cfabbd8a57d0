"""Ctrl-C and kills, as real signals."""

import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from minippl import load
from minippl.inference import runner


@pytest.fixture(autouse=True)
def listening():
    """A shell starts background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def wait_until(condition):
    for _ in range(6000):
        if found := condition():
            return found
        time.sleep(0.01)
    pytest.fail("it never happened")


def native_calls():
    """The frames from which other threads have called native code."""
    frames = [
        each for thread, each in sys._current_frames().items() if thread != threading.main_thread().ident
    ]
    return {
        each
        for each in frames
        if each.f_globals["__name__"] == "minippl.compiler.codegen.native"
        and each.f_code.co_name in ("__call__", "<lambda>")
    }


@contextmanager
def ctrl_c_once_stuck():
    """Signals this process when one native call has lasted a while, and sees that the call then ends."""
    left = threading.Event()

    def watch():
        before = set()
        while not left.wait(0.15):
            if before & (before := native_calls()):
                return signal.raise_signal(signal.SIGINT)  # which, as on Windows, wakes no other thread

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        left.set()
        watcher.join()
    wait_until(lambda: not native_calls())


ENDLESS = "real x = m * m; while (x >= 0) x = sqrt(x + 1);"
SLOW = "real x = 0; for (i in 1:2000000000) for (j in 1:100000) target += sin(m * i + j);"
DISCRETE = "int<lower=0, upper=1> k;"


@pytest.mark.parametrize(
    ("work", "more", "command"),
    [
        *((SLOW, "", f"fit --method {method}") for method in ("nuts", "slice", "importance", "rejection")),
        *(
            (ENDLESS, DISCRETE, f"fit --method {method}")
            for method in ("mh", "gibbs", "composite", "smc", "grid")
        ),
        (ENDLESS, "", "fit"),
        (ENDLESS, "", "optimize"),
    ],
    ids=lambda each: {SLOW: "slow", ENDLESS: "endless", DISCRETE: "discrete"}.get(each, each),
)
def test_a_density_that_never_returns(minippl, work, more, command):
    Path("stuck.ppl").write_text(
        f"parameters {{ real m; {more} }}"
        f"model {{ m ~ std_normal(); {work} 1 ~ normal(x{' + k' * bool(more)}, 1); }}"
    )
    with ctrl_c_once_stuck():
        outcome = minippl(*command.split(), "stuck.ppl")
    assert (outcome.status, outcome.out) == (130, "") and not Path("stuck.nc").exists()


def test_endless_transformed_data_leave_the_earlier_fit(minippl):
    Path("stuck.ppl").write_text(f"transformed data {{ real m = 1; {ENDLESS} print(x); }}")
    Path("stuck.nc").write_text("earlier")
    with ctrl_c_once_stuck():
        assert minippl("fit", "stuck.ppl").status == 130
    assert Path("stuck.nc").read_text() == "earlier"


@pytest.mark.parametrize("method", ["nuts", "gibbs", "composite"])
def test_the_draws_before_an_endless_loop_are_saved(minippl, monkeypatch, method):
    monkeypatch.setattr(runner.Local, "round_seconds", (0, 0))
    Path("stuck.ppl").write_text(f"""
        parameters {{ real m; {DISCRETE * (method != "nuts")} }} model {{ m ~ std_normal(); }}
        generated quantities {{ real y = 0; if (uniform_rng(0, 1) < 0.002) {{ {ENDLESS} y = x; }} }}""")
    with ctrl_c_once_stuck():
        outcome = minippl("fit", "stuck.ppl", "--method", method, "--seed", 1, "--draws", 100_000)
    fit = load("stuck.nc")
    assert outcome.status == 130 and "partial" in outcome.err
    assert fit.partial and fit["m"].size and np.all(fit["y"] == 0)


LONG_RUN = ("fit", "coin.ppl", "coin.json", "--method=nuts", "--seed=1", "--chains=2", "--thin=100")
SAVING_OFTEN = """
import sys, minippl.cli
from minippl.inference import runner
runner.CHECKPOINT_SECONDS = 0
sys.exit(minippl.cli.main())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("stop", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_a_stopped_process_resumes_as_if_it_had_never_stopped(minippl, stop, status):
    command = [sys.executable, "-c", SAVING_OFTEN, *LONG_RUN, "--draws=1000000"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(Path("coin.nc").exists)
            process.send_signal(getattr(signal, stop))
            assert process.wait(60) == status and "Traceback" not in process.stderr.read()
        finally:
            process.kill()
    stopped = load("coin.nc")
    assert stopped.partial and any("--resume" in each for each in stopped.warnings)

    assert minippl("fit", "coin.ppl", "coin.json", "--resume", "coin.nc", "--draws", 20).status == 0
    minippl(*LONG_RUN, "--draws", stopped["theta"].shape[1] + 20, "--output", "whole.nc")
    resumed = load("coin.nc")
    assert not resumed.partial and np.array_equal(resumed["theta"], load("whole.nc")["theta"])


def test_resuming_a_partial_fit_completes_it(minippl):
    minippl(*LONG_RUN, "--draws", 10)
    fit = load("coin.nc")
    fit._record = fit._record._replace(partial=True, settings={**fit._record.settings, "draws": 25})
    fit.save("coin.nc")
    minippl("fit", "coin.ppl", "coin.json", "--resume", "coin.nc")
    assert load("coin.nc")["theta"].shape == (2, 25)


def test_saves_are_about_a_minute_apart():
    assert runner.CHECKPOINT_SECONDS + max(runner.Local.round_seconds + runner.Remote.round_seconds) <= 65
