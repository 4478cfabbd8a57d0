"""Laplace and Pathfinder against closed forms."""

import numpy as np
import pytest
from inference import known
from inference.known import assert_matches, assert_near, model, sample, warned
from scipy import stats

from minippl import InferenceError, OptionError, load

pytestmark = pytest.mark.parametrize("method", ["laplace", "pathfinder"])

NORMAL = """
data { int D; vector[D] centre; matrix[D, D] whitener; }
parameters { vector[D] x; }
model { whitener * (x - centre) ~ std_normal(); }"""


@pytest.mark.parametrize("case", [known.beta_binomial, known.normal_gamma])
def test_the_weights_correct_a_skewed_posterior(method, case):
    fit = sample(case().posterior, method)
    assert fit.warnings == [] and fit.diagnostics["pareto_k"] < 0.7
    assert all(row["r_hat"] is None for row in fit.summary().values())
    assert_matches(fit, case())


def test_a_correlated_normal_in_mixed_units(method):
    scales, correlation = np.logspace(-9, 6, 5), 0.9 ** np.abs(np.subtract.outer(range(5), range(5)))
    whitener = np.linalg.inv(np.linalg.cholesky(correlation)) / scales
    fit = sample(model(NORMAL).condition({"centre": 7 * scales, "whitener": whitener}), method)
    white = (fit["x"] - 7 * scales).reshape(-1, 5) @ whitener.T
    assert fit.warnings == [] and fit.diagnostics["weight_ess"] > 4000
    np.testing.assert_allclose(white.T @ white / len(white), np.eye(5), atol=5 * np.sqrt(2 / 2000))


def test_each_mode_gets_its_share(method):
    source = """parameters { real x; }
    model { target += log_mix(0.8, normal_lpdf(x | -1, 0.05), normal_lpdf(x | 1, 0.1)); }"""
    fit = sample(source, method, init=[{"x": -1.2}, {"x": 1.2}], chains=2)
    assert_near(fit.expectation(lambda draw: draw["x"] < 0), 0.8)


def test_a_discrete_unknown_is_summed_out_and_drawn_back(method):
    source = """parameters { int<lower=0, upper=1> k; real x; }
    model { k ~ bernoulli(0.3); x ~ std_normal(); 1.5 ~ normal(x + k, 1); }"""
    odds = 0.3 / 0.7 * np.exp((1.5**2 - 0.5**2) / 4)
    assert_near(sample(source, method).expectation(lambda draw: draw["k"]), odds / (1 + odds))
    with pytest.raises(OptionError, match=r"\(k\)"):
        sample(source, method, as_written=True)


def test_a_posterior_far_from_normal_is_not_passed_off(method):
    source = """parameters { real v; vector[15] x; }
    model { v ~ normal(0, 3); target += -7.5 * v - 0.5 * dot_self(x) * exp(-v); }"""
    try:
        assert warned(sample(source, method), "Pareto k")
    except InferenceError as refusal:
        assert "no smooth mode" in str(refusal)


def test_the_effects_of_a_centred_hierarchy_are_integrated_out(method):
    """The joint mode is far down the funnel."""
    source = """data { vector[12] y; } parameters { real<lower=0> tau; vector[12] a; }
    model { tau ~ lognormal(0, 1); a ~ normal(0, tau); y ~ normal(a, 1); }"""
    y, tau = np.linspace(-3, 3, 12), np.exp(np.linspace(-8, 5, 4000))
    weights = np.exp(-0.5 * (np.log(tau) ** 2 + 12 * np.log1p(tau**2) + y @ y / (1 + tau**2)))
    summary = sample(model(source).condition({"y": y}), method).summary()
    for name, given_tau in (("tau", tau), ("a[12]", 3 * tau**2 / (1 + tau**2))):
        assert_near((summary[name]["mean"], summary[name]["mcse"]), np.average(given_tau, weights=weights))


def test_a_funnel_is_warned_of_though_pareto_k_is_low(method, monkeypatch):
    monkeypatch.setattr("minippl.inference.approximate.resampling.tail_shape", lambda _: (0.4, False))
    monkeypatch.setattr("minippl.inference.approximate.resampling._ENOUGH", 0)
    source = """
        data { int N; array[N] int k; } parameters { real t; vector[N] a; }
        model { t ~ normal(0, 0.8); a ~ normal(0.7, exp(t)); k ~ poisson_log(a); }"""
    fit = sample(model(source).condition({"k": [1, 2, 3, 2, 0, 4, 2, 1, 3, 2]}), method, as_written=True)
    assert "the scale of `a` is unknown" in fit.warnings[0] and fit.log_evidence is None


COUNTS = np.array([3, 9, 4, 14, 6, 2, 8, 11, 5, 7, 19, 4])
HIERARCHY = "data { array[12] int k; } parameters { real<lower=0> tau; "
FORMS = {
    "a": HIERARCHY
    + "vector[12] a; } model { tau ~ exponential(2); a ~ normal(2, tau); k ~ poisson_log(a); }",
    "z": HIERARCHY
    + """vector[12] z; } transformed parameters { vector[12] a = 2 + tau * z; }
    model { tau ~ exponential(2); z ~ std_normal(); k ~ poisson_log(a); }""",
}


@pytest.mark.parametrize("effects", FORMS)
def test_effects_that_cannot_be_integrated_out_are_partly_centred(method, effects, tmp_path):
    """The centred form has its mode down the funnel, and the non-centred one at far too large a scale."""
    tau, z = np.arange(0.0025, 4, 0.005), np.linspace(-8, 8, 801)
    a = 2 + np.outer(tau, z)
    joint = stats.poisson.pmf(COUNTS[:, None, None], np.exp(a)) * stats.norm.pdf(z) * (z[1] - z[0])
    weights = joint.sum(axis=2).prod(axis=0) * stats.expon.pdf(tau, scale=0.5) * (tau[1] - tau[0])
    fit = sample(model(FORMS[effects]).condition({"k": COUNTS}), method)
    assert fit.warnings == [] and fit.diagnostics["pareto_k"] < 0.7
    summary = fit.summary()
    for name, given_tau in (("tau", tau), ("a[1]", (joint[0] * a).sum(axis=1) / joint[0].sum(axis=1))):
        assert_near((summary[name]["mean"], summary[name]["mcse"]), np.average(given_tau, weights=weights))
    assert_near(fit.log_evidence, np.log(weights.sum()))
    fit.save(tmp_path / "fit.nc")
    assert load(tmp_path / "fit.nc").diagnostics["reparameterised"] == [effects]


def test_a_poor_fit_to_a_reparameterised_hierarchy_is_warned_of(method, monkeypatch):
    monkeypatch.setattr("minippl.inference.approximate.resampling._FAIR_FIT", 1.0)
    fit = sample(model(FORMS["z"]).condition({"k": COUNTS}), method)
    assert warned(fit, "the scale of `z` is unknown") and fit.log_evidence is None


def test_far_proposals_do_not_spoil_the_generated_quantities(method):
    source = FORMS["a"] + "generated quantities { real fresh = poisson_log_rng(normal_rng(2, tau)); }"
    fit = sample(model(source).condition({"k": COUNTS}), method)
    assert fit.warnings == [] and fit.summary()["fresh"]["q50"] == pytest.approx(7, abs=1)
