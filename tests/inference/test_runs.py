"""What every Markov chain method shares: seeds, starts, thinning, resuming and a target ESS."""

import numpy as np
import pytest
from scipy import stats
from support.moments import assert_follows

import minippl
from minippl.inference import runner

SOURCE = """
data { array[3] int y; }
parameters { real<lower=0, upper=1> theta; real spare; }
model { theta ~ beta(2, 2); spare ~ std_normal(); y ~ bernoulli(theta); }
generated quantities { real noise = normal_rng(0, 1); }
"""
METHODS = ["nuts", "mh", "slice", "gibbs"]


@pytest.fixture(scope="module")
def coin():
    return minippl.Model(SOURCE).condition({"y": [1, 1, 0]})


def same(a, b):
    return all(np.array_equal(a[name], b[name]) for name in a)


@pytest.mark.parametrize("method", METHODS)
def test_the_draws_depend_on_the_seed_alone(coin, method, monkeypatch, tmp_path):
    fit = coin.sample(method, seed=7, draws=60, jobs=1)
    assert same(fit, coin.sample(method, seed=7, draws=60, jobs=3))
    assert len(np.unique(fit["theta"][:, -1])) == 4 and not same(fit, coin.sample(method, seed=8, draws=60))

    coin.sample(method, seed=7, draws=25).save(tmp_path / "part.nc")
    assert same(fit, coin.sample(resume=tmp_path / "part.nc", draws=35))

    monkeypatch.setattr("sys.stderr.isatty", lambda: True)  # a progress bar splits the warm-up into pieces
    monkeypatch.setattr(runner.Local, "round_seconds", (0, 0))
    assert same(fit, coin.sample(method, seed=7, draws=60))


def test_a_seed_is_chosen_and_reported(coin):
    first, second = coin.sample(draws=10), coin.sample(draws=10)
    assert first.seed != second.seed and same(first, coin.sample(draws=10, seed=first.seed))


@pytest.mark.parametrize("method", METHODS)
def test_thinning_keeps_every_nth_iteration(coin, method):
    whole, thinned = coin.sample(method, seed=1, draws=60), coin.sample(method, seed=1, draws=20, thin=3)
    assert np.array_equal(thinned["theta"], whole["theta"][:, 2::3])


def test_keeping_some_variables(coin):
    fit = coin.sample(seed=1, keep=["noise", "spare"])
    assert list(fit) == ["spare", "noise"] and same(fit, coin.sample(seed=1))
    for needs_theta in (lambda: fit["theta"], lambda: fit.to_arviz(log_likelihood=True), fit.predict):
        with pytest.raises(minippl.MinipplError, match=r"(?s)theta.*keep"):
            needs_theta()


def test_sampling_to_a_target_ess(coin):
    fit = coin.sample("mh", seed=1, draws=200, target_ess=1500)
    sizes = [fit.summary()[name][kind] for name in ("theta", "spare") for kind in ("ess_bulk", "ess_tail")]
    assert 1500 <= min(sizes) < 6000 and fit.warnings == []
    assert_follows(fit["theta"], stats.beta(4, 3))
    assert same(fit, coin.sample("mh", seed=1, draws=fit["theta"].shape[1]))


def test_the_target_ess_has_a_cap(coin):
    fit = coin.sample(seed=1, draws=3, target_ess=10**6)
    assert fit["theta"].shape == (4, 300) and "cap of 300 draws" in fit.warnings[0]


def test_some_starting_values_may_be_given(coin):
    def stay(values, rng):
        return {}

    fit = coin.sample("mh", proposal=stay, init={"theta": 0.125}, warmup=0, draws=1)
    assert fit["theta"] == pytest.approx(0.125) and len(np.unique(fit["spare"])) == 4


def test_starts_are_retried_and_a_failure_names_the_statement():
    model = minippl.Model(
        "data { real least; } parameters { real m; }\nmodel { m ~ std_normal();\n1 ~ normal(0, m - least); }"
    )
    assert model.condition(least=6).sample(seed=1, draws=10)["m"].min() > 6
    beyond = model.condition(least=1e9)
    with pytest.raises(minippl.InferenceError, match=r"<model>:3:1: no starting values.*sigma is -\d+"):
        beyond.sample(seed=1)
    assert beyond.sample(seed=1, draws=10, init={"m": 1e9 + 1})["m"].min() > 1e9


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"init": {"theta": 2}}, "theta"),
        ({"init": {"theat": 0.5}}, "Did you mean `theta`"),
        ({"init": {"theta": [0.5, 0.5]}}, "shape"),
        ({"keep": ["nois"]}, "no such variable"),
        ({"draws": 0}, "at least 1"),
        ({"chains": 2.5}, "whole number"),
        ({"seed": -1}, "at least 0"),
        ({"target_accept": 1}, "below 1"),
        ({"method": "mh", "max_depth": 3}, "mh has no option 'max_depth'"),
        ({"method": "nutz"}, "The methods are auto, nuts"),
        ({"method": print}, "minippl.Backend"),
        ({"method": "grid", "thin": 2}, "Markov chain methods"),
    ],
)
def test_faulty_options(coin, options, words):
    with pytest.raises(minippl.MinipplError, match=words):
        coin.sample(**options)


def test_only_the_same_run_is_resumed(coin):
    fit = coin.sample("nuts", seed=1, draws=10)
    changed = {
        "the model has changed": minippl.Model(SOURCE.replace("2, 2", "2, 3")).condition({"y": [1, 1, 0]}),
        "y in the data has changed": minippl.Model(coin.native.lowered.program.text).condition(
            {"y": [1, 0, 0]}
        ),
    }
    for words, posterior in changed.items():
        with pytest.raises(minippl.OptionError, match=words):
            posterior.sample(resume=fit)
    for option in ({"chains": 2}, {"thin": 2}, {"seed": 2}, {"target_accept": 0.9}, {"method": "mh"}):
        with pytest.raises(minippl.OptionError):
            coin.sample(resume=fit, **option)
    fit._record.resume["state"][0, 3] += 1
    with pytest.raises(minippl.DataError, match="damaged"):
        coin.sample(resume=fit)


def test_a_state_of_another_shape_warms_up_again_from_the_last_draws(coin):
    fit = coin.sample("nuts", seed=1, draws=200, progress=False)
    state = fit._record.resume["state"]
    fit._record.resume["state"] = np.insert(state, -1, 0, axis=1)
    del fit._record.sample_stats["steepness"]
    longer = coin.sample(resume=fit, draws=800, progress=False)
    assert np.array_equal(longer["theta"][:, :200], fit["theta"]) and longer.warnings == []
    assert not np.isin(longer["theta"][:, 200:], fit["theta"]).any()


@pytest.mark.parametrize("method", ["nuts", "gibbs", "mh", "slice"])
def test_warm_up_is_saved_apart_and_changes_no_draw(coin, method, tmp_path):
    options = {"seed": 1, "warmup": 160, "draws": 50, "progress": False, "init": {"theta": 1e-6}}
    plain, fit = (coin.sample(method, save_warmup=each, **options) for each in (False, True))
    assert np.array_equal(plain["theta"], fit["theta"]) and np.array_equal(plain["spare"], fit["spare"])
    fit.save(tmp_path / "fit.nc")
    theta = minippl.load(tmp_path / "fit.nc").to_arviz().warmup_posterior["theta"].values
    assert theta.shape == (4, 161) and np.allclose(theta[:, 0], 1e-6) and (theta[:, -1] > 0.01).all()
