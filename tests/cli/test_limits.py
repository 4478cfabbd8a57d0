"""Input past a limit, and full disks, in a process whose memory, time and file sizes are capped."""

import json
import subprocess
import sys
from pathlib import Path

import h5py
import pytest

from minippl import load

needs_caps = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")

CAPPED = """
import contextlib, io, json, os, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
for name, most in json.loads(sys.argv[1]).items():
    resource.setrlimit(getattr(resource, name), (most, most))
    if resource.getrlimit(getattr(resource, name)) != (most, most):
        sys.exit("the cap is ignored")
from minippl.cli import main
for command in sys.argv[2:]:
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main(command.split())
    print(json.dumps([status, out.getvalue(), err.getvalue()]))
"""


def capped(commands, **caps):
    """Each command's status, output and errors."""
    done = subprocess.run([sys.executable, "-c", CAPPED, json.dumps(caps), *commands], capture_output=True)
    if done.stderr == b"the cap is ignored\n":
        pytest.skip("memory cannot be capped here, as under QEMU")
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


NORMAL = "data { int n; } parameters { vector[n] m; } model { m ~ std_normal(); }"

# The model, the options, and what the message says.
TOO_MUCH = [
    ("// " + "x" * 2_000_000, "", "1,000,000"),
    ("transformed data { real x = " + "(" * 50_000 + "1" + ")" * 50_000 + "; }", "", "100"),
    ("transformed data { real x = " + "1 + " * 50_000 + "1; }", "", "1000 deep"),
    ("model " + "{" * 50_000 + "}" * 50_000, "", "100"),
    ("#include 4.ppl\n#include 4.ppl\n", "", "include"),
    (NORMAL, "--set n=1000 --draws 100000000", "limit of 32 GiB"),
    (NORMAL, "--set n=1 --chains 1000000", "limit is 1,024"),
    (NORMAL, "--set n=1000 --draws 100000000 --method importance", "limit of 32 GiB"),
    (NORMAL, "--set n=2000000000", "error"),
    ("data { int n; } transformed data { matrix[n, n] x; }", "--set n=1000000", "limit"),
    ("data { int n; } transformed data { matrix[n, n] x; print(x[n, n]); }", "--set n=40000", "memory"),
    (NORMAL, "--set n=1000 --draws 500000", "not enough memory"),
]


@needs_caps
def test_input_past_a_limit_is_refused_within_the_caps(minippl):
    for number, (model, _, _) in enumerate(TOO_MUCH):
        Path(f"{number}.ppl").write_text(model)
    commands = [f"fit {number}.ppl --jobs 1 {options}" for number, (_, options, _) in enumerate(TOO_MUCH)]
    outcomes = capped(commands, RLIMIT_AS=2 * 2**30, RLIMIT_CPU=60)
    for (_, options, words), (status, out, err) in zip(TOO_MUCH, outcomes, strict=True):
        assert status in (1, 2) and not out and words in err and "bug" not in err, (options, err)
    assert not list(Path().glob("*.nc"))


@needs_caps
def test_a_full_disk_costs_neither_the_earlier_fit_nor_the_summary(minippl):
    minippl("fit", "coin.ppl", "coin.json", "--seed=1", "--draws=10")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    commands = ["fit coin.ppl coin.json", "fit coin.ppl coin.json --output draws.csv"]
    for status, out, err in capped(commands, RLIMIT_FSIZE=20_000):
        assert status == 2 and "theta" in out and "cannot write" in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_fit_too_large_to_keep_whole_runs_with_keep(minippl, monkeypatch):
    monkeypatch.setattr("minippl.inference.outputs.MOST_DRAW_BYTES", 100_000)
    Path("wide.ppl").write_text(NORMAL + "generated quantities { real total = sum(m); }")
    command = "fit", "wide.ppl", "--set=n=100", "--draws=100"
    refused = minippl(*command)
    assert refused.status == 2 and "--keep" in refused.err
    assert minippl(*command, "--keep=total").status == 0 and list(load("wide.nc")) == ["total"]


@pytest.mark.parametrize("command", ["summary", "fit coin.ppl coin.json --resume"])
def test_a_damaged_or_newer_fit_is_refused_and_left_alone(minippl, command):
    minippl("fit", "coin.ppl", "coin.json", "--draws=10")
    Path("cut.nc").write_bytes(Path("coin.nc").read_bytes()[:-500])
    with h5py.File("coin.nc", "r+") as file:
        file.attrs["minippl_format_version"] = 2
    before = Path("coin.nc").read_bytes()
    for name, words in [("cut.nc", "damaged"), ("coin.nc", "newer minippl")]:
        status, out, err = minippl(*command.split(), name)
        assert (status, out) == (2, "") and words in err
    assert Path("coin.nc").read_bytes() == before


def test_loading_a_fit_compiles_nothing(minippl):
    minippl("fit", "coin.ppl", "coin.json", "--draws=10")
    script = "import sys, minippl.cli; minippl.cli.main(['summary', 'coin.nc']); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "theta" in printed and not {"llvmlite", "lark"} & set(printed)
