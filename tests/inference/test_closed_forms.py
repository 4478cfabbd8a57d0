"""Means and evidence against closed forms, and the stated errors against the real ones."""

import numpy as np
import pytest
from inference import known
from inference.known import WEIGHTED, assert_calibrated, assert_matches, assert_near, sample, warned

import minippl

SMALL = [known.beta_binomial, known.normal_gamma, known.cut_prior, known.change_with_gap, known.truncated_gap]
CHAINS = ["slice", "gibbs", "mh"]


@pytest.mark.parametrize("case", SMALL)
def test_every_method_on_small_models(case):
    for method in WEIGHTED:
        assert_matches(sample(case().posterior, method), case())
    for method in CHAINS:
        assert_matches(sample(case().posterior, method, evidence=True, draws=4000), case())


@pytest.mark.parametrize("method", ["importance", "smc", "nuts"])
def test_twenty_coefficients(method):
    fit = sample(known.regression().posterior, method, evidence=method == "nuts")
    assert_matches(fit, known.regression())
    assert not fit.warnings


@pytest.mark.parametrize(
    ("case", "method", "options"),
    [
        (known.beta_binomial, "importance", {"proposal": "prior", "proposals": 2000}),
        (known.normal_gamma, "importance", {"proposals": 2000}),
        (known.regression, "importance", {"proposals": 4000}),
        (known.beta_binomial, "smc", {"particles": 300}),
        (known.normal_gamma, "smc", {"particles": 300}),
        (known.normal_gamma, "nuts", {"evidence": True}),
        (known.regression, "nuts", {"evidence": True}),
    ],
)
def test_errors_cover_the_truth_as_often_as_they_claim(case, method, options):
    fits = [sample(case().posterior, method, seed, draws=300, **options) for seed in range(30)]
    # An error of smc is the larger of two estimates, so it errs on the safe side.
    least = 0.7 if method == "smc" else 1.0
    assert_calibrated([fit.log_evidence for fit in fits], case().log_evidence, least)
    name, mean = next(iter(case().means.items()))
    assert_calibrated([(f.summary()[name]["mean"], f.summary()[name]["mcse"]) for f in fits], mean, least)


@pytest.mark.parametrize("method", ["importance", "smc", "grid"])
def test_every_mode_gets_its_share(method):
    fit = sample(known.signs(2).posterior, method)
    assert_near(fit.log_evidence, known.signs(2).log_evidence)
    assert_near(fit.expectation(lambda draw: (draw["a"] > 0).all()), 1 / 4)


@pytest.mark.parametrize("method", WEIGHTED)
def test_a_flat_prior_gives_draws_but_no_evidence(method):
    fit = sample("parameters { real level; } model { 3 ~ normal(level, 2); }", method)
    assert_near(fit.expectation(lambda draw: draw["level"] > 3), 0.5)
    assert fit.log_evidence is None
    assert method == "rejection" or warned(fit, "`level`")


@pytest.mark.parametrize("method", WEIGHTED)
def test_draws_that_are_no_chain_have_no_chain_figures(method, tmp_path):
    fit = sample(known.beta_binomial().posterior, method, chains=3, draws=70)
    row = fit.summary()["p"]
    assert fit["p"].shape == (3, 70) and row["r_hat"] is row["ess_bulk"] is row["ess_tail"] is None
    fit.save(tmp_path / "fit.nc")
    loaded = minippl.load(tmp_path / "fit.nc")
    assert loaded.summary() == fit.summary() and loaded.log_evidence == fit.log_evidence
    again = sample(known.beta_binomial().posterior, method, chains=3, draws=70, jobs=2)
    assert np.array_equal(again["p"], fit["p"])
