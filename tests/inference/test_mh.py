import numpy as np
import pytest
from scipy import stats
from support.moments import assert_follows, assert_mean

import minippl


@pytest.fixture(scope="module")
def mixed():
    """`rate` is gamma(3, 2), and `n` given `rate` is Poisson, so negative binomial on its own."""
    return minippl.Model("""
    parameters { real<lower=0> rate; int<lower=0> n; int<lower=1, upper=3> label; }
    model { rate ~ gamma(3, 2); n ~ poisson(4 * rate); label ~ categorical([0.2, 0.3, 0.5]'); }
    """).condition()


def test_the_proposal_learns_scales_and_correlations():
    posterior = minippl.Model("""
    parameters { real small; real large; }
    model { small ~ normal(0.01, 0.001); large ~ normal(1e5 * small, 10); }
    """).condition()
    fit = posterior.sample("mh", seed=1, draws=10_000)
    assert_follows(fit["small"], stats.norm(0.01, 0.001))
    assert_follows(fit["large"] - 1e5 * fit["small"], stats.norm(0, 10))
    assert fit.summary()["large"]["ess_bulk"] > 2000 and fit.warnings == []
    moved = np.mean(np.diff(fit["small"]) != 0)
    assert 0.2 < moved < 0.5 and fit.diagnostics["acceptance_rate"] == pytest.approx(moved, abs=1e-3)


def test_discrete_parameters(mixed):
    fit = mixed.sample("mh", seed=1, draws=20_000)
    assert_follows(fit["rate"], stats.gamma(3, scale=0.5))
    assert_follows(fit["n"], stats.nbinom(3, 1 / 3))
    assert_mean(fit["label"] == 2, 0.3)


def test_nuts_refuses_discrete_parameters(mixed):
    with pytest.raises(minippl.OptionError, match=r"discrete unknowns \(n, label\)"):
        mixed.sample("nuts")


FIXED = {"n": 2, "label": 1}
GIVEN_FIXED = stats.gamma(3 + 2, scale=1 / (2 + 4))


def symmetric(values, rng):
    return {"rate": values["rate"] + rng.normal()}  # now and then outside the support


def multiplying(values, rng):
    step = rng.normal()
    return {"rate": values["rate"] * np.exp(step)}, step


@pytest.mark.parametrize("proposal", [symmetric, multiplying])
def test_a_users_proposal(mixed, proposal):
    fit = mixed.sample("mh", proposal=proposal, init=FIXED, seed=1, chains=2, draws=1500, warmup=100, jobs=1)
    assert_follows(fit["rate"], GIVEN_FIXED)
    assert_mean(fit["rate"], GIVEN_FIXED.mean())  # without the correction it would be a fifth lower


def test_a_users_proposal_is_repeatable_and_resumes(mixed):
    options = {"proposal": multiplying, "seed": 1, "warmup": 10}
    whole, half = mixed.sample("mh", draws=20, jobs=1, **options), mixed.sample("mh", draws=10, **options)
    assert np.array_equal(mixed.sample(resume=half, proposal=multiplying)["rate"], whole["rate"])


@pytest.mark.parametrize(
    ("proposal", "words"),
    [
        ("prior", "Python function"),
        (lambda values, rng: 1.0, "must return a dict"),
        (lambda values, rng: (values, np.nan), "Hastings ratio"),
        (lambda values, rng: {"rat": 1.0}, "Did you mean `rate`"),
        (lambda values, rng: {"n": 0.5}, "whole numbers"),
    ],
)
def test_a_faulty_proposal(mixed, proposal, words):
    with pytest.raises(minippl.MinipplError, match=words):
        mixed.sample("mh", proposal=proposal)


@pytest.mark.parametrize("step", [0.2, 2.0, 20.0])
def test_a_given_step_size_is_kept(step):
    """Gelman, Roberts and Gilks (1996) give the rate of a random walk on a standard normal."""
    posterior = minippl.Model("parameters { real x; } model { x ~ std_normal(); }").condition({})
    fit = posterior.sample("mh", step_size=step, seed=1, draws=5000, progress=False)
    assert_mean(fit._record.sample_stats["acceptance_rate"], 2 / np.pi * np.arctan(2 / step))
