"""The scripts in examples/ run, draw their plots, and show what they state."""

import runpy
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from inference.known import assert_near, warned
from matplotlib import pyplot
from scipy import stats

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    def names_of(script):
        names = runpy.run_path(str(EXAMPLES / f"{script}.py"))
        assert (tmp_path / f"{script}.png").stat().st_size > 5000
        return names

    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    yield names_of
    pyplot.close("all")


def test_coin(run):
    found = run("coin")
    assert (found["mle"], found["mode"]) == pytest.approx((7 / 10, 8 / 12), abs=1e-6)
    assert_near(found["next_toss"], 9 / 14)
    assert stats.kstest(found["fit"]["theta"].ravel(), stats.beta(9, 5).cdf).pvalue > 1e-4
    expected = len(found["next_ten"]) * stats.betabinom.pmf(range(11), 10, 9, 5)
    assert stats.chisquare(np.bincount(found["next_ten"], minlength=11), expected).pvalue > 1e-4


def test_monte_carlo_error(run):
    found = run("monte_carlo_error")
    freedom = found["REPEATS"] - 1
    low, high = stats.chi2.ppf([1e-5, 1 - 1e-5], freedom) / freedom
    ratios = found["variances"] * found["sizes"] / stats.beta.var(9, 5)
    assert ((low < ratios) & (ratios < high)).all()
    logs = np.log(found["sizes"])
    assert abs(found["slope"] + 1) < 4.5 * np.sqrt(2 / freedom / (len(logs) * logs.var()))


def test_rejection(run):
    found = run("rejection")
    for (sigma, dimensions), rate in found["rates"].items():
        exact = sigma ** -int(dimensions)
        assert rate == pytest.approx(exact, rel=4.5 * np.sqrt((1 - exact) / found["DRAWS"]))


def test_spike(run):
    found = run("spike")
    fits, distances = found["fits"], {k: np.linalg.norm(v, axis=1) for k, v in found["offsets"].items()}
    assert warned(fits["uniform"], "ESS") and distances["uniform"].min() > 3
    assert not fits["smc"].warnings and np.median(distances["smc"]) < 3
    assert_near(fits["smc"].log_evidence, np.log(1 / 4))


def test_cue_combination(run):
    found = run("cue_combination")
    for seen, summary in zip(found["flashes"], found["summaries"], strict=True):
        apart, together = (
            stats.multivariate_normal(cov=prior + np.diag([4, 64])).pdf([seen, 0])
            for prior in (225 * np.eye(2), np.full((2, 2), 225))
        )
        common = together / (together + apart)
        fused = seen / 4 / (1 / 4 + 1 / 64 + 1 / 225)
        for name, mean in {"common": common, "sound": common * fused}.items():
            assert_near((summary[name]["mean"], summary[name]["mcse"]), mean)
