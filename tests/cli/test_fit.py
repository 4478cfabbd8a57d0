import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from minippl import Backend, Fit, OptionError, load
from minippl.inference import registry

COIN = ("fit", "coin.ppl", "coin.json", "--seed", 1)


def test_json_holds_the_posterior_and_summary_repeats_it(minippl):
    status, out, err = minippl(*COIN, "--json")
    theta = json.loads(out)["summary"]["theta"]
    assert status == 0 and "coin.nc" in err
    assert abs(theta["mean"] - stats.beta(2 + 14, 2 + 6).mean()) < 4.5 * theta["mcse"]
    assert minippl("summary", "coin.nc", "--json").out == out


def test_options_may_stand_anywhere(minippl):
    words = "fit --draws 50 coin.ppl --method nuts --max-depth 1 --chains 2 coin.json -o other.nc --thin 2"
    status, out, _ = minippl(*words.split())
    fit = load("other.nc")
    assert status == 0 and str(fit.summary()) in out and "warning" not in out
    assert fit["theta"].shape == (2, 50) and fit._record.sample_stats["tree_depth"].max() == 1


def test_set_gives_data(minippl):
    assert minippl("fit", "coin.ppl", "--set", "y=[1,0,1]", "--draws", 20).status == 0
    assert load("coin.nc")._record.data["y"].values.tolist() == [1, 0, 1]


def test_resume_adds_draws(minippl):
    minippl(*COIN, "--method", "nuts", "--draws", 30, "--chains", 2)
    before = load("coin.nc")["theta"]
    assert minippl("fit", "coin.ppl", "coin.json", "--resume", "coin.nc", "--draws", 60).status == 0
    after = load("coin.nc")["theta"]
    assert after.shape[1] > 30 and np.array_equal(after[:, :30], before)


def test_draws_as_csv(minippl):
    minippl(*COIN, "--draws", 10, "--output", "draws.csv")
    lines = Path("draws.csv").read_text().splitlines()
    assert len(lines) == 41 and lines[0].startswith("chain,draw,theta")


@pytest.mark.parametrize("output", ["coin.ppl", "./coin.json", "part.inc", "nowhere/fit.nc", ".", "fit.json"])
def test_a_bad_output_is_found_before_sampling(minippl, output):
    Path("part.inc").write_text(Path("coin.ppl").read_text())
    Path("coin.ppl").write_text("#include part.inc\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, _ = minippl(*COIN, "--output", output)
    assert (status, out) == (2, "")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_failed_save_still_prints_the_summary(minippl, monkeypatch):
    def refuse(fit, path):
        raise OptionError("No space left on device")

    monkeypatch.setattr(Fit, "save", refuse)
    status, out, err = minippl(*COIN)
    assert status == 2 and "theta" in out and "No space" in err


def test_new_draws_outlive_an_earlier_fit_that_is_open(minippl):
    minippl(*COIN, "--draws", 20)
    with open("coin.nc", "rb"):
        status, _, err = minippl(*COIN, "--draws", 30)
    (kept,) = Path().glob("coin-*.nc" if sys.platform == "win32" else "coin*.nc")
    assert load(kept)["theta"].shape == (4, 30) and kept.name in err
    assert status == (2 if sys.platform == "win32" else 0)


class Fixed(Backend):
    options = (
        Backend.Option("held_at", float, 0.5, "the value of 100% of the draws"),
        Backend.Option("halved", bool, False, "halve it"),
        Backend.Option("output", str, None, "clashes with a flag of the command"),
    )

    def sample(self, posterior, run):
        value = run.options["held_at"] / (1 + run.options["halved"])
        return {"theta": np.full((run.chains, run.draws), value)}


class EntryPoint:
    def load(self):
        return Fixed


def test_a_plug_ins_options_are_listed_and_passed_on(minippl, monkeypatch):
    monkeypatch.setattr(registry, "_plug_ins", lambda: {"fixed": EntryPoint()})
    listing = " ".join(minippl("fit", "--help").out.split())
    assert "--held-at VALUE [fixed] the value of 100% of the draws (default: 0.5)" in listing
    assert "--target-accept" in listing
    out = minippl(
        "fit", "coin.ppl", "--halved", "coin.json", "--method", "fixed", "--held-at", 0.5, "--json"
    ).out
    assert json.loads(out)["summary"]["theta"]["mean"] == pytest.approx(0.25)


def test_an_ordinary_fit_imports_nothing_heavy(minippl):
    script = "import sys, minippl.cli; minippl.cli.main(sys.argv[1:]); print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script, *map(str, COIN)], capture_output=True, text=True)
    heavy = {"arviz", "chardet", "matplotlib", "pandas", "rich", "scipy", "xarray"}
    assert "theta" in done.stdout and not heavy & set(done.stderr.split())
