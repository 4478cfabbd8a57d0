import numpy as np
import pytest
from scipy import stats
from support.moments import assert_follows, assert_mean

import minippl
from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.inference.hmc.integrator import Target, begin, divide, is_too_long, leapfrog, new_ends, stride_of
from minippl.inference.hmc.metric import log_volume, new_metric
from minippl.inference.hmc.skew import fit_skews, new_skews
from minippl.inference.hmc.vectors import aligned_zeros

GAUSSIAN = minippl.Model("""
data { int D; vector[D] centre; matrix[D, D] whitener; }
parameters { vector[D] x; }
model { whitener * (x - centre) ~ std_normal(); }
""")
UNITS = minippl.Model("""
data { vector[5] y; real unit; }
parameters { real mu; real<lower=0> variance; }
model {
  variance ~ inv_gamma(3, square(unit));
  mu ~ normal(0, sqrt(variance));
  y ~ normal(mu, sqrt(variance));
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


@pytest.mark.parametrize("size", [1, 60])
def test_straight_runs_save_gradients_and_keep_the_target(size):
    (mixed, draws), (trees, _) = (whitened_fit(np.eye(size), draws=4000, tree_every=each) for each in (8, 1))
    shares = [np.mean(each._record.sample_stats["tree_depth"] > 0) for each in (mixed, trees)]
    assert shares == pytest.approx([1 / 8, 1], abs=0.02) and leapfrogs(mixed) < 0.8 * leapfrogs(trees)
    assert_standard_normal(draws)


def test_straight_runs_keep_a_skewed_target_when_many_states_leave_the_slice():
    posterior = minippl.Model("parameters { real<lower=0> x; } model { x ~ gamma(0.5, 1); }").condition({})
    fit = posterior.sample(seed=1, draws=50_000, target_accept=0.5, tree_every=100, progress=False)
    assert np.mean(fit._record.sample_stats["tree_depth"] == 0) > 0.2
    assert_follows(fit["x"], stats.gamma(0.5))
    assert_mean(fit["x"] > 4, stats.gamma(0.5).sf(4))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_skewed_coordinate_keeps_its_distribution_and_both_tails(sign):
    source = f"parameters {{ real u, w; }} model {{ target += {sign} * u - exp({sign} * u) - w^2 / 2; }}"
    posterior = minippl.Model(source).condition({})
    fit = posterior.sample(seed=1, draws=20_000, progress=False)
    assert_follows(sign * fit["u"], stats.gumbel_l)
    assert_mean(sign * fit["u"] < -6, stats.gumbel_l.cdf(-6))
    assert_mean(sign * fit["u"] > 1.8, stats.gumbel_l.sf(1.8))
    density = posterior.log_density([fit["u"][0, -1], fit["w"][0, -1]])
    assert fit._record.sample_stats["lp"][0, -1] == pytest.approx(density)


def test_skew_is_taken_out_only_where_there_is_some():
    rng, history, skews = np.random.default_rng(1), np.zeros((2, 300, 8)), new_skews(4)
    normal, u, ridge = rng.normal(size=300), np.log(rng.exponential(size=(2, 300))), rng.normal(size=300)
    history[0, :, :4] = np.stack([normal, u[0], 5 - 1e-6 * u[0], u[1]], axis=1)
    slopes = 1 - np.exp(u)
    history[1, :, :4] = np.stack([-normal, slopes[0], -1e6 * slopes[0], slopes[1] + 9 * ridge], axis=1)
    native(lambda *each: fit_skews(*each))(Workspace(), skews, history, 299, 300)
    assert skews.places[: skews.used[0]].tolist() == [1, 2]
    assert skews.shapes[0, 2] == -skews.shapes[1, 2] < 0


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


def test_steps_are_divided_where_the_curvature_grows():
    """With no warm-up the step is 0.25, which is unstable wherever v is below -2."""
    posterior = minippl.Model("""
    parameters { real v, x; }
    model { v ~ normal(-1.5, 1); target += -v - 0.5 * square(x * exp(-v)); }
    """).condition({})
    options = {"seed": 1, "warmup": 0, "draws": 20_000, "progress": False, "init": {"v": 0, "x": 0}}
    whole, divided = (posterior.sample(max_halvings=each, **options) for each in (0, 10))
    assert whole.diagnostics["divergences"] > 100 * max(1, divided.diagnostics["divergences"])
    assert_follows(divided["v"], stats.norm(-1.5, 1))
    assert_mean(divided["v"] < -4, stats.norm.cdf(-2.5))
    assert_follows(divided["x"] * np.exp(-divided["v"]), stats.norm)


@kernel
def _there_and_back(target, metric, points, verdicts, returns):
    ends, stride = new_ends(len(metric.scale)), stride_of(1.0, 1)
    for i in range(len(points)):
        density = call_closure(target.gradient, points[i, 0], target.z, points[i, 1])
        begin(target, metric, ends, points[i], density)
        for way in range(2):
            leapfrog(target, metric, ends, 0, 2, stride, 1.0 - 2 * way)
            if is_too_long(ends, 2):
                verdicts[i, way] = divide(target, metric, ends, 2, stride, 1.0 - 2 * way, 10)
            for rows in (ends.positions, ends.momenta, ends.forces, ends.figures):
                rows[0] = rows[2]
        returns[i] = ends.positions[0, 0]


def test_a_divided_step_is_kept_only_if_the_way_back_retraces_it():
    """At a kink, halving often seems to be of no use, and so is given up in one direction alone."""
    source = "parameters { real x; } model { x ~ double_exponential(0, 0.1); }"
    model, metric, count = minippl.Model(source).condition({}).native, new_metric(1, "diagonal"), 20_000
    points, returns = aligned_zeros((count, 2, len(metric.scale)), (count,))
    metric.scale[0], points[:, 0, 0] = 1.0, np.random.default_rng(1).laplace(0, 0.1, count)
    target, verdicts = (
        Target(model.gradient.address, 1, np.zeros(1, np.int64)),
        np.zeros((count, 2), np.int64),
    )
    native(_there_and_back)(Workspace(), target, metric, points, verdicts, returns)
    is_kept = verdicts[:, 0] >= 0
    assert np.mean(verdicts[:, 0] > 0) > 0.5 and (verdicts[is_kept, 1] >= 0).all()
    np.testing.assert_allclose(returns[is_kept], points[is_kept, 0, 0], atol=1e-9)


def test_a_jump_in_the_density_is_still_crossed():
    source = "parameters { real x; } model { x ~ std_normal(); if (x > 1) target += 4; }"
    fit = minippl.Model(source).condition({}).sample("nuts", seed=1, draws=10_000, progress=False)
    above = np.exp(4) * stats.norm.sf(1)
    assert_mean(fit["x"] > 1, above / (above + stats.norm.cdf(1)))


def test_a_neck_that_causes_no_divergence_is_reported():
    """No rewrite sees this hierarchy. Its neck holds about 2% of the mass, and most runs never enter."""
    posterior = minippl.Model("""
    data { vector[20] y; }
    parameters { real<lower=0> tau; vector[20] a; }
    model { tau ~ normal(0, 5); target += -20 * log(tau) - 0.5 * dot_self(a) / tau^2; y ~ normal(a, 1); }
    """)
    spread = stats.norm.ppf((np.arange(20) + 0.5) / 20)
    for seed in range(4):
        near, far = (
            posterior.condition({"y": k * spread}).sample(seed=seed, progress=False) for k in (1.4, 3)
        )
        assert any("tau is low" in each for each in near.warnings) and far.warnings == []


@pytest.mark.parametrize("unit", [1e-15, 1e-9, 1e9])
def test_the_answer_does_not_depend_on_the_units(unit):
    posterior = UNITS.condition({"y": unit * (y := np.array([2.1, 3.4, 1.7, 2.9, 2.2])), "unit": unit})
    fit = posterior.sample(seed=1, progress=False)
    shape, rate = 3 + len(y) / 2, 1 + (y @ y - y.sum() ** 2 / (len(y) + 1)) / 2
    assert_follows(fit["variance"] / unit**2, stats.invgamma(shape, scale=rate))
    assert_mean(fit["mu"] / unit, y.sum() / (len(y) + 1))


@pytest.mark.parametrize(("form", "rank"), [("diagonal", 0), ("low-rank", 2), ("dense", 8)])
def test_the_volume_of_a_metric(form, rank):
    rng, metric = np.random.default_rng(0), new_metric(5, form)
    metric.scale[:5], metric.rank[0] = rng.uniform(1, 3, 5), rank
    metric.corrections[:, :5, :5] = rng.normal(size=(2, 5, 5)) if rank else 0
    forward, backward = metric.corrections[:, :rank, :5]
    correction = forward[:5].T if form == "dense" else forward.T @ backward
    assert log_volume(metric) == pytest.approx(np.linalg.slogdet(np.diag(metric.scale[:5]) + correction)[1])
