import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import minippl
from minippl.cli import main
from minippl.workflow.verdicts import Calibration

MEAN = """
data { int N; vector[N] y; } parameters { real m; int<lower=0, upper=1> k; }
model { m ~ normal(0, 1); k ~ bernoulli(0.2); y ~ normal(m, 1); }
"""
CONTINUOUS = MEAN.replace("int<lower=0, upper=1> k;", "").replace("k ~ bernoulli(0.2);", "")


class Exact(minippl.Backend):
    """The posterior of MEAN, unless it is told to be off."""

    def __init__(self, shift=0.0, spread=1.0, ignores_data=False):
        self.shift, self.spread, self.ignores_data = shift, spread, ignores_data

    def sample(self, posterior, run):
        y = posterior.native.dataset.values["y"][: 0 if self.ignores_data else None]
        random, shape, sd = np.random.default_rng(run.seed), (run.chains, run.draws), (len(y) + 1) ** -0.5
        noise = random.normal(self.shift, self.spread, shape)
        return {"m": y.sum() * sd**2 + sd * noise, "k": random.binomial(1, 0.2, shape)}


@pytest.fixture(scope="module")
def model():
    return minippl.Model(MEAN)


def calibrated(model, method, **options):
    return model.calibrate({"N": 5}, method=method, simulations=80, draws=40, seed=1, jobs=1, **options)


def test_an_exact_method_passes_despite_ties(model):
    result = calibrated(model, Exact())
    assert result.passed
    assert list(result) == ["m", "k", "log likelihood"]
    with ThreadPoolExecutor(2) as executor:
        assert np.array_equal(
            calibrated(model, Exact(), executor=executor)["m"]["ranks"], result["m"]["ranks"]
        )


@pytest.mark.parametrize(
    ("method", "name", "verdict"),
    [
        (Exact(shift=0.8), "m", "too high"),
        (Exact(spread=0.5), "m", "too narrow"),
        (Exact(ignores_data=True), "log likelihood", "too low"),
    ],
)
def test_a_biased_plug_in_is_caught(model, method, name, verdict):
    result = calibrated(model, method)
    assert not result.passed
    assert (result[name]["verdict"], result["k"]["verdict"]) == (verdict, "ok")


def test_an_executor_that_fails_gets_a_message(model):
    with pytest.raises(minippl.OptionError, match="Executor"):
        calibrated(model, Exact(), executor="somewhere")

    class Broken(ThreadPoolExecutor):
        def submit(self, function, task):
            return super().submit(int, "lost")

    with Broken(1) as executor, pytest.raises(minippl.InferenceError, match="on the executor"):
        calibrated(model, Exact(), executor=executor)


def test_a_right_sampler_that_mixes_slowly_passes():
    assert calibrated(minippl.Model(CONTINUOUS), "mh").passed


def test_uniform_ranks_rarely_fail_however_many_they_are():
    random, names = np.random.default_rng(1), {"x": [f"x[{i}]" for i in range(30)]}
    results = [Calibration("m", "exact", 1, names, random.random((20, 30)), []) for _ in range(100)]
    assert sum(not each.passed for each in results) <= 6


def test_the_command_plots_the_ranks(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.ppl").write_text(CONTINUOUS)
    command = "calibrate m.ppl --set N=5 --simulations 40 --method nuts --seed 1 --json"
    assert main(command.split()) == 0
    document = json.loads(capsys.readouterr().out)
    assert document["passed"]
    assert len(document["calibration"]["m"]["ranks"]) == 40
    assert (tmp_path / "m-calibration.png").read_bytes().startswith(b"\x89PNG")


def test_a_prior_that_is_scaled_by_the_outcomes_is_refused():
    model = minippl.Model("""
        data { vector[2] y; } transformed data { real s = sd(y); } parameters { real m; }
        model { m ~ normal(0, s); y ~ normal(m, 1); }""")
    with pytest.raises(minippl.ModelError, match=r":3:.*`s` is taken from their given values"):
        model.calibrate({"y": [1, 2]})
