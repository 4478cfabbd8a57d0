"""Proposals of the user's own, and what each method says when it cannot be trusted."""

import math

import pytest
from inference import known
from inference.known import assert_matches, assert_near, sample, warned
from scipy import stats

from minippl import InferenceError, ModelError, OptionError

NORMAL = "parameters { real x; } model { x ~ std_normal(); }"


@pytest.mark.parametrize("proposal", ["prior", "uniform", "laplace", stats.beta(2, 2), stats.norm(0.5, 0.3)])
def test_each_kind_of_proposal(proposal):
    case = known.beta_binomial()
    assert_matches(sample(case.posterior, "importance", proposal=proposal), case)


def test_a_narrow_proposal():
    assert warned(sample(NORMAL, "importance", proposal=stats.norm(0, 0.2)), "Pareto k")


@pytest.mark.parametrize("method", ["importance", "rejection"])
def test_a_proposal_that_covers_one_mode_of_two(method):
    assert warned(sample(known.signs(1).posterior, method, proposal=stats.t(5, 2, 0.07)), "misses part")


def test_a_violated_envelope_is_raised_and_reported():
    fit = sample(NORMAL, "rejection", proposal=stats.norm(0, 2), constant=1.2)
    assert warned(fit, "violated") and fit.diagnostics["log_constant"] >= math.log(2)
    assert stats.kstest(fit["x"].ravel(), stats.norm.cdf).pvalue > 1e-4


def test_hopeless_rejection_stops_at_once():
    with pytest.raises(InferenceError, match=r"hopeless.*acceptance rate"):
        sample(known.regression().posterior, "rejection", proposal="prior")


def test_a_grid_too_large_is_refused_with_its_count():
    source = "parameters { array[30] int<lower=0, upper=1> z; } model { z ~ bernoulli(0.3); }"
    with pytest.raises(OptionError, match=r"1\.1e\+09|1,073,741,824"):
        sample(source, "grid")


def test_a_grid_of_ints_is_exact():
    source = (
        "parameters { array[3] int<lower=0, upper=1> z; } model { z ~ bernoulli(0.3); 1 ~ poisson(sum(z)); }"
    )
    fit, counts = sample(source, "grid"), [0, 1, 2, 3]
    weights = stats.binom.pmf(counts, 3, 0.3) * stats.poisson.pmf(1, counts)
    assert fit.log_evidence.estimate == pytest.approx(math.log(weights.sum()))
    assert fit.summary()["z[1]"]["mean"] == pytest.approx(weights @ counts / 3 / weights.sum())


def test_a_coarse_grid():
    assert warned(sample(known.signs(2).posterior, "grid", points=4), "too coarse")


def test_one_run_of_particles():
    fit = sample(known.beta_binomial().posterior, "smc", chains=1)
    assert warned(fit, "One run")
    assert_near(fit.log_evidence, known.beta_binomial().log_evidence)


@pytest.mark.parametrize(
    ("method", "options", "words"),
    [
        ("importance", {"proposal": "uniform"}, "`x` is unbounded"),
        ("importance", {"proposal": "prior"}, "`x` has no prior"),
        ("importance", {"proposal": stats.multivariate_normal([0, 0])}, "has shape"),
        ("nuts", {"evidence": True}, "`x` has no prior"),
        ("smc", {"thin": 2}, "Markov chain"),
    ],
)
def test_a_mismatch_is_an_error_before_sampling(method, options, words):
    with pytest.raises((OptionError, ModelError), match=words):
        sample("parameters { real x; } model { 1 ~ normal(x, 1); }", method, **options)
