import math

import numpy as np
import pytest
from scipy import stats
from support.fits import autoregressive, fit_of

from minippl.diagnostics.pareto import pareto_k, psis
from minippl.diagnostics.ranks import normal_quantile, normal_scores
from minippl.results.arviz_lines import import_arviz, is_legacy

arviz = import_arviz()

KINDS = {
    "independent": lambda rng, shape: rng.normal(size=shape),
    "slow": lambda rng, shape: autoregressive(rng, shape, np.array([0.5, 0.9, 0.99])),
    "antithetic": lambda rng, shape: autoregressive(rng, shape, -0.8),
    "heavy": lambda rng, shape: rng.standard_cauchy(shape),
    "apart": lambda rng, shape: rng.normal(size=shape) + np.arange(shape[0])[:, None, None],
    "spread apart": lambda rng, shape: rng.normal(size=shape) * (1 + np.arange(shape[0]))[:, None, None],
    "repeats": lambda rng, shape: rng.normal(size=shape).repeat(2, axis=1)[:, : shape[1]],
    "binary": lambda rng, shape: (autoregressive(rng, shape, 0.6) > [0, 0.3, -0.3]).astype(int),
    "counts": lambda rng, shape: rng.poisson(np.exp(2 + autoregressive(rng, shape, 0.7))),
    "wide ints": lambda rng, shape: rng.integers(-(10**9), 10**9, shape),
}


def arviz_figures(draws):
    data = arviz.convert_to_dataset({"x": draws})
    found = {
        "r_hat": arviz.rhat(data),
        "ess_bulk": arviz.ess(data, method="bulk"),
        "ess_tail": arviz.ess(data, method="tail", prob=(0.05, 0.95)),
        "mcse": arviz.mcse(data),
    }
    return {column: figure["x"].values for column, figure in found.items()}


@pytest.mark.parametrize("shape", [(4, 500, 3), (3, 101, 3), (2, 30, 3)], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_the_summary_equals_arviz(kind, shape):
    draws = KINDS[kind](np.random.default_rng(shape[1]), shape)
    flat = draws.reshape(-1, 3)
    expected = arviz_figures(draws) | {"mean": flat.mean(axis=0), "sd": flat.std(axis=0, ddof=1)}
    expected |= {f"q{p}": np.percentile(flat, p, axis=0) for p in (5, 50, 95)}
    summary = fit_of(x=draws).summary()
    for column, values in expected.items():
        found = [row[column] for row in summary.values()]
        np.testing.assert_allclose(found, values, rtol=1e-8, atol=1e-12, err_msg=column)


@pytest.mark.parametrize("length", range(4, 14))
def test_the_shortest_chains_equal_arviz(length):
    draws = np.random.default_rng(length).normal(size=(2, length, 20))
    summary = fit_of(x=draws).summary()
    for column, values in arviz_figures(draws).items():
        np.testing.assert_allclose([row[column] for row in summary.values()], values, rtol=1e-8)


def test_rare_values_equal_arviz():
    draws = (np.random.default_rng(0).random((4, 400, 4)) < [0.01, 0.04, 0.96, 0.99]).astype(int)
    summary = fit_of(x=draws).summary()
    for column, values in arviz_figures(draws).items():
        np.testing.assert_allclose([row[column] for row in summary.values()], values, rtol=1e-8)


def test_an_element_does_not_depend_on_its_neighbours():
    draws = autoregressive(np.random.default_rng(1), (2, 400, 90), np.linspace(0, 0.99, 90))
    draws[0, 5, 3], draws[1, 7, 50] = np.nan, np.inf
    together = fit_of(x=draws).summary()
    for i in (0, 2, 3, 4, 49, 50, 51, 89):
        assert together[f"x[{i + 1}]"] == pytest.approx(fit_of(x=draws[..., i]).summary()["x"])


@pytest.mark.parametrize("scale", [1e-250, 1e300])
def test_figures_follow_the_scale(scale):
    draws = np.random.default_rng(2).normal(size=(4, 100))
    plain, scaled = fit_of(x=draws).summary()["x"], fit_of(x=draws * scale).summary()["x"]
    for column in ("mean", "sd", "mcse", "q5"):
        assert scaled[column] / scale == pytest.approx(plain[column])
    assert scaled["ess_bulk"] == pytest.approx(plain["ess_bulk"])


def test_constant_nan_and_infinite_draws():
    draws = np.random.default_rng(3).normal(size=(4, 100))
    first = np.arange(100) == 0
    summary = fit_of(
        tenth=np.full((4, 100), 0.1),
        three=np.full((4, 100), 3),
        nan=np.where(first, np.nan, draws),
        inf=np.where(first, np.inf, draws),
        never=np.full((4, 100), -np.inf),
        seldom=np.where(draws > 1, draws, -np.inf),
    ).summary()
    for name, value in (("tenth", 0.1), ("three", 3)):
        assert list(summary[name].values()) == [value, 0, 0, value, value, value, 400, 400, None]
    assert set(summary["nan"].values()) == {None}
    assert summary["inf"]["mean"] is None
    assert summary["inf"]["q50"] == pytest.approx(np.median(np.where(first, np.inf, draws)))
    assert summary["never"]["r_hat"] is None and summary["seldom"]["r_hat"] < 1.03
    assert "-inf" in summary.table(["never"])


@pytest.mark.parametrize("shape", [(1, 0), (4, 0), (1, 1), (4, 1), (2, 3)])
def test_runs_too_short_to_diagnose(shape):
    draws = np.arange(math.prod(shape), dtype=float).reshape(shape)
    row = fit_of(x=draws).summary()["x"]
    assert row["mean"] == (draws.mean() if draws.size else None)
    assert row["r_hat"] is row["ess_bulk"] is row["mcse"] is None


def test_one_chain_is_compared_with_itself():
    assert fit_of(x=np.arange(200.0)[None]).summary()["x"]["r_hat"] > 2


def test_normal_quantile_equals_scipy():
    p = np.concatenate([np.logspace(-14, -1, 300), np.linspace(0.001, 0.999, 999)])
    np.testing.assert_allclose(normal_quantile(p), stats.norm.ppf(p), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("dtype", [int, float])
def test_normal_scores_equal_scipy(dtype):
    rng = np.random.default_rng(4)
    for _ in range(100):
        rows = rng.integers(0, rng.integers(1, 40), rng.integers(1, 20, 2)).astype(dtype)
        expected = stats.norm.ppf((stats.rankdata(rows, axis=1) - 3 / 8) / (rows.shape[1] + 1 / 4))
        np.testing.assert_allclose(normal_scores(rows), expected, atol=1e-10)


@pytest.mark.parametrize("size", [100, 3600, 4000 if is_legacy() else 4900])  # the lines round 3√size apart
@pytest.mark.parametrize("spread", [0.2, 1, 3])
def test_psis_equals_arviz(size, spread):
    log_weights = np.random.default_rng(size).normal(1000, spread, size)
    if is_legacy():
        expected, k = arviz.psislw(log_weights)
    else:
        from arviz_stats.base import array_stats

        expected, k = array_stats.psislw(-log_weights)  # it takes log likelihoods
    smoothed, found = psis(log_weights)
    assert found == pytest.approx(float(k), abs=1e-8)
    np.testing.assert_allclose(smoothed, expected, rtol=1e-8)


def test_pareto_k_finds_a_known_tail_among_impossible_points():
    log_weights = 0.8 * np.random.default_rng(5).exponential(size=200_000)
    log_weights[::2] = -np.inf
    assert pareto_k(log_weights) == pytest.approx(0.8, abs=4 * 1.8 / math.sqrt(1340))
    assert pareto_k(np.array([0.0])) == pareto_k(np.zeros(100)) == math.inf
