import json

import numpy as np
import pytest
from scipy import stats
from support.command import minippl as command  # noqa: F401

import minippl
from minippl.results.arviz_lines import import_arviz, is_legacy

Y = np.array([1.3, 0.2, 2.1, 1.7, 0.9, 1.1, -0.4, 0.8])
MEAN = "data { vector[8] y; real s; } parameters { real mu; } model { mu ~ normal(0, 1); y ~ normal(mu, s); }"


def fit_of(s):
    return minippl.Model(MEAN, f"s{s}").condition({"y": Y, "s": s}).sample("gibbs", seed=1, progress=False)


def test_against_closed_forms_and_arviz():
    fit, n = fit_of(1), Y.size
    (row,) = fit.criteria().values()
    mean, variance = Y.sum() / (n + 1), 1 / (n + 1)
    # The deviance is a constant plus n (mu - mean(y))^2, which is a scaled noncentral chi-square.
    square = stats.ncx2(1, (mean - Y.mean()) ** 2 / variance, scale=n * variance)
    assert row["p_dic"] == pytest.approx(square.var() / 2, abs=0.25)
    least = -2 * stats.norm.logpdf(Y, Y.mean()).sum()
    assert row["dic"] - row["p_dic"] == pytest.approx(least + square.mean(), abs=4 * square.std() / 4000**0.5)
    penalty = ((Y - mean) ** 2 * variance + variance**2 / 2).sum()
    exact = -2 * (stats.norm.logpdf(Y, mean, (1 + variance) ** 0.5).sum() - penalty)
    assert row["waic"] == pytest.approx(exact, abs=0.25)
    if is_legacy():  # ArviZ 1 has no WAIC
        theirs = import_arviz().waic(fit.to_arviz(log_likelihood=True), scale="deviance")
        assert (row["waic"], row["p_waic"]) == pytest.approx((theirs.elpd_waic, theirs.p_waic), rel=1e-3)


def test_the_deviance_is_conditional_on_discrete_unknowns():
    model = minippl.Model(
        "data { vector[8] y; } parameters { array[8] int<lower=0, upper=1> z; }"
        "model { z ~ bernoulli(0.5); y ~ normal(z, 1); }"
    )
    fit = model.condition({"y": Y}).sample(draws=100, seed=1, progress=False)
    deviance, row = -2 * stats.norm.logpdf(Y, fit["z"]).sum(axis=2), fit.criteria()["model"]
    assert row["dic"] == pytest.approx(deviance.mean() + deviance.var(axis=1, ddof=1).mean() / 2)


def test_they_come_after_loo_and_say_which_penalty(command):  # noqa: F811
    for s in (1, 3):
        fit_of(s).save(f"s{s}.nc")
    assert "dic" not in command("compare", "s1.nc", "s3.nc").out
    for words in (["compare", "s1.nc", "s3.nc"], ["summary", "s1.nc"]):
        out = command(*words, "--criteria").out
        assert out.index("elpd") < out.index("waic") < out.index("dic") and "R2jags" in out
    alone = json.loads(command("summary", "s1.nc", "--dic", "--json").out)["criteria"]
    frame = minippl.compare(minippl.load("s3.nc"), minippl.load("s1.nc"), criteria=True).to_dataframe()
    assert list(frame.index) == ["s1", "s3"]
    assert all(frame.loc["s1", each] == pytest.approx(alone[each]) for each in ("elpd", "p_loo", "dic"))
