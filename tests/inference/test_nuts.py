import numpy as np
import pytest
from scipy import stats
from support.moments import assert_follows, assert_mean

import minippl
from minippl.inference.hmc.metric import log_volume, new_metric

GAUSSIAN = minippl.Model("""
data { int D; vector[D] centre; matrix[D, D] whitener; }
parameters { vector[D] x; }
model { whitener * (x - centre) ~ std_normal(); }
""")
TWO_MODES = minippl.Model("""
data { int D; vector[2] log_mass; vector[2] centre; vector[2] width; }
parameters { vector[D] x; }
model {
  target += log_sum_exp(log_mass[1] + normal_lpdf(x | centre[1], width[1]),
                        log_mass[2] + normal_lpdf(x | centre[2], width[2]));
}
""")


def whitened_fit(covariance, **options):
    """A fit of a normal far from the starts, and its draws mapped to a standard normal."""
    whitener = np.linalg.inv(np.linalg.cholesky(covariance))
    centre = 20 * np.sqrt(np.diag(covariance))
    fit = GAUSSIAN.condition({"centre": centre, "whitener": whitener}).sample("nuts", seed=1, **options)
    return fit, (fit["x"] - centre) @ whitener.T


def equicorrelated(size, correlation):
    return np.full((size, size), correlation) + (1 - correlation) * np.eye(size)


def assert_standard_normal(draws):
    for i in (0, -1):
        assert_follows(draws[..., i], stats.norm)
    assert_follows(np.square(draws).sum(axis=2), stats.chi2(draws.shape[2]))


def leapfrogs(fit):
    return fit._record.sample_stats["n_steps"].mean()


@pytest.mark.parametrize("metric", ["diagonal", "dense", "low-rank"])
def test_each_metric_samples_a_correlated_normal(metric):
    fit, draws = whitened_fit(equicorrelated(12, 0.9), metric=metric, draws=4000)
    assert fit.diagnostics["metric"] == [metric] * 4 and fit.warnings == []
    assert_standard_normal(draws)


@pytest.mark.parametrize("size", [1, 2, 9, 150])
def test_scales_and_correlations_are_learnt(size):
    scales = np.logspace(-4, 4, size)
    fit, draws = whitened_fit(equicorrelated(size, 0.99) * np.outer(scales, scales))
    assert_standard_normal(draws)
    assert fit.diagnostics["divergences"] == 0 and leapfrogs(fit) < 16


def test_a_higher_target_takes_smaller_steps():
    usual, careful = (whitened_fit(np.eye(5), target_accept=each)[0].diagnostics for each in (0.8, 0.99))
    assert max(careful["step_size"]) < min(usual["step_size"]) and careful["acceptance_rate"] > 0.97


@pytest.mark.parametrize("warmup", [0, 1, 7, 150, 400])
def test_a_given_warm_up_is_made_exactly(warmup):
    fit, _ = whitened_fit(np.eye(2), warmup=warmup, draws=5)
    assert fit.diagnostics["warmup"] == [warmup] * 4


def test_the_depth_limit_keeps_the_target_and_warns():
    fit, draws = whitened_fit(np.eye(3), max_depth=1, max_halvings=0, draws=10_000, warmup=1000)
    assert leapfrogs(fit) == 1 and "maximum tree depth of 1" in fit.warnings[0]
    assert_standard_normal(draws)


def test_skewed_and_constrained_targets():
    fit = minippl.fit(
        minippl.Model("""
        parameters { real<lower=0> rate; simplex[3] shares; real heavy; ordered[2] pair; }
        model { rate ~ gamma(0.7, 3); shares ~ dirichlet([1, 2, 6]);
                heavy ~ student_t(4, 0, 1); pair ~ std_normal(); }
        """),
        seed=1,
        draws=10_000,
    )
    assert_follows(fit["rate"], stats.gamma(0.7, scale=1 / 3))
    assert_follows(fit["shares"][..., 1], stats.beta(2, 7))
    assert_follows(fit["heavy"], stats.t(4))
    assert_mean(fit["pair"][..., 1], 1 / np.sqrt(np.pi))


def test_a_funnel_diverges_and_says_where():
    funnel = minippl.Model("""
    data { vector[8] y; }
    parameters { real<lower=0> tau; vector[8] effect; }
    model { tau ~ normal(0, 3); effect ~ normal(0, tau); y ~ normal(effect, 10); }
    """).condition({"y": np.linspace(-5, 5, 8)})
    for thin in (1, 10):
        fit = funnel.sample(as_written=True, seed=1, draws=10_000 // thin, thin=thin)
        assert fit.diagnostics["divergences"] > 0
        assert any("diverged" in each and "tau is low" in each for each in fit.warnings)


def two_modes(size, log_mass, centre, width, **options):
    data = {"D": size, "log_mass": log_mass, "centre": centre, "width": width}
    return TWO_MODES.condition(data).sample(seed=1, chains=16, draws=200, **options)


def test_chains_caught_in_a_negligible_mode_start_again():
    """Half of the starts lead to each mode."""
    fit = two_modes(1, [0, -40], [-1, 1], [0.01, 0.01])
    assert any(fit.diagnostics["restarts"])
    assert_follows(fit["x"][..., 0], stats.norm(-1, 0.01))
    serial = two_modes(1, [0, -40], [-1, 1], [0.01, 0.01], jobs=1)
    assert np.array_equal(serial["x"], fit["x"])


def test_modes_of_comparable_mass_are_reported_and_not_hidden():
    fit = two_modes(1, [0, -5], [-1, 1], [0.01, 0.01])
    assert "restarts" not in fit.diagnostics and any("several modes" in each for each in fit.warnings)


def test_a_mode_that_is_low_but_wide_is_not_abandoned(monkeypatch):
    """The masses are equal, and the densities differ by 46 nats."""
    starts = iter([-1.0, 1.0] * 8)
    monkeypatch.setattr(
        "minippl.inference.ensemble.find_start", lambda *_: (np.full(10, next(starts)), np.empty(0, np.int64))
    )
    fit = two_modes(10, [0, 0], [-1, 1], [0.001, 0.1], jobs=1)
    assert "restarts" not in fit.diagnostics and (fit["x"] > 0).mean() == 0.5


@pytest.mark.parametrize(("form", "rank"), [("diagonal", 0), ("low-rank", 2), ("dense", 8)])
def test_the_volume_of_a_metric(form, rank):
    rng, metric = np.random.default_rng(0), new_metric(5, form)
    metric.scale[:5], metric.rank[0] = rng.uniform(1, 3, 5), rank
    metric.corrections[:, :5, :5] = rng.normal(size=(2, 5, 5)) if rank else 0
    forward, backward = metric.corrections[:, :rank, :5]
    correction = forward[:5].T if form == "dense" else forward.T @ backward
    assert log_volume(metric) == pytest.approx(np.linalg.slogdet(np.diag(metric.scale[:5]) + correction)[1])
