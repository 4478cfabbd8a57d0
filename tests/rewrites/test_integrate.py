"""Marginals against dense algebra and SciPy, and fits against closed forms."""

import numpy as np
import pytest
from scipy import special, stats
from support.moments import assert_follows, assert_mean

import minippl
from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.rewrites import order
from minippl.rewrites.integrate.integration import Integration
from minippl.rewrites.integrate.rewrite import integrate

QUIET = {"progress": False, "jobs": 1, "seed": 1}
NO_INTS = np.zeros(1, np.int64)


@kernel
def _call(address, v, z, gradient):
    return call_closure(address, v, z, gradient)


def integrated(posterior, rng):
    model, workspace = posterior.native, Workspace(1)
    integration = Integration(model)
    probes = integration.probes(rng.normal(size=(5, model.dim)))
    return integration.plan, integration.coordinates(probes, model.gradient, workspace), workspace


def assert_marginal(coordinates, workspace, v, wanted):
    gradient = np.empty(len(v))
    assert native(_call)(workspace, coordinates.gradient.address, v, NO_INTS, gradient) == pytest.approx(
        wanted(v)
    )
    slopes = [(wanted(v + step) - wanted(v - step)) / 2e-5 for step in 1e-5 * np.eye(len(v))]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-5)


LINKED = minippl.Model("""
    data { int N; array[N, 2] int ends; vector[N] y; }
    parameters { real<lower=0> s; real<lower=-1, upper=1> phi; matrix[5, 4] a; }
    model {
      vector[20] b = to_vector(a);
      b ~ normal(0, s);
      for (n in 1:N) y[n] ~ normal(b[ends[n, 1]] + phi * b[ends[n, 2]], 0.5);
    }""")


@pytest.mark.parametrize("links", [1, 12, 30, 70])
def test_normal_effects_on_a_random_graph(links):
    rng = np.random.default_rng(links)
    ends, y = rng.integers(0, 20, (links, 2)), rng.normal(size=links)
    plan, coordinates, workspace = integrated(LINKED.condition({"ends": ends + 1, "y": y}), rng)
    assert plan.names == ["a"] and plan.pattern.width <= 2 + links // 6

    def design(v):
        return np.eye(20)[ends[:, 0]] + np.tanh(v[1] / 2) * np.eye(20)[ends[:, 1]]

    def wanted(v):
        covariance = np.exp(2 * v[0]) * design(v) @ design(v).T + 0.25 * np.eye(links)
        return (
            stats.multivariate_normal.logpdf(y, cov=covariance) + v[0] + np.log(0.5 / np.cosh(v[1] / 2) ** 2)
        )

    v = rng.normal(size=2)
    assert_marginal(coordinates, workspace, v, wanted)
    precision = np.exp(-2 * v[0]) * np.eye(20) + 4 * design(v).T @ design(v)
    mean = np.linalg.solve(precision, 4 * design(v).T @ y)
    draws = coordinates.draws(np.r_[v, np.zeros(20)], 2000)[:, 2:]
    squares = np.einsum("ni,ij,nj->n", draws - mean, precision, draws - mean)
    assert_follows(squares[None], stats.chi2(20))


Y = np.array([0, 3, 1, 7, 2, 2])
LEAVES = {
    "gamma": (
        "<lower=0>", "t ~ gamma(a, b); y ~ poisson(2 * t);",
        lambda a, b: stats.nbinom.logpmf(Y, a, b / (b + 2)),
        lambda a, b: stats.gamma(a + Y[1], scale=1 / (b + 2)), np.exp,
    ),
    "inv_gamma": (
        "<lower=0>", "t ~ inv_gamma(a, b); y ~ normal(0, sqrt(t));",
        lambda a, b: stats.t.logpdf(Y, 2 * a, scale=np.sqrt(b / a)),
        lambda a, b: stats.invgamma(a + 0.5, scale=b + Y[1] ** 2 / 2), np.exp,
    ),
    "beta": (
        "<lower=0, upper=1>", "t ~ beta(a, b); y ~ binomial(7, t);",
        lambda a, b: stats.betabinom.logpmf(Y, 7, a, b),
        lambda a, b: stats.beta(a + Y[1], b + 7 - Y[1]), special.expit,
    ),
}  # fmt: skip


def leaves(bounds, statements):
    source = f"""
        data {{ array[6] int y; }}
        parameters {{ real<lower=0> a, b; vector{bounds}[6] t; }}
        model {{ {statements} }}"""
    return minippl.Model(source).condition({"y": Y})


@pytest.mark.parametrize("family", LEAVES)
def test_leaves(family):
    bounds, statements, marginal, conditional, constrain = LEAVES[family]
    _, coordinates, workspace = integrated(leaves(bounds, statements), np.random.default_rng(1))
    for v in np.log([[0.3, 0.4], [500, 200], [2, 3]]):
        assert_marginal(coordinates, workspace, v, lambda v: marginal(*np.exp(v)).sum() + v.sum())
    draws = coordinates.draws(np.r_[v, np.zeros(6)], 2000)
    assert_follows(constrain(draws[None, :, 3]), conditional(2, 3))


@pytest.mark.parametrize(
    ("bounds", "statements"),
    [
        ("<lower=1>", "t ~ gamma(a, b); y ~ poisson(t);"),
        ("<lower=0>", "t ~ gamma(a, b) T[, 9]; y ~ poisson(t);"),
        ("<lower=0>", "t[1] ~ gamma(a, b); t[2:6] ~ gamma(a, t[1:5]); y ~ poisson(t);"),
        ("<lower=0>", "t ~ normal(a, b); y ~ normal(t, 1);"),
        ("", "t ~ normal(a, b); y ~ poisson_log(t);"),
    ],
)
def test_what_is_not_conjugate_stays(bounds, statements):
    found = integrate(leaves(bounds, statements).native)
    assert found is None or found.integration.plan is None


def test_a_slow_walk_is_integrated_and_resumes(tmp_path):
    source = """
        data { int T; vector[T] y; }
        parameters { real<lower=0> s; vector[T] x; }
        model { s ~ exponential(1); x[1] ~ normal(0, 2);
                x[2:T] ~ normal(x[1:(T - 1)], s); y ~ normal(x, 1); }"""
    y, scales = np.random.default_rng(1).normal(size=25), np.linspace(0.001, 2, 300)
    covariances = [4 + s**2 * np.minimum.outer(np.arange(25), np.arange(25)) for s in scales]
    masses = np.exp(-scales) * [
        stats.multivariate_normal.pdf(y, cov=each + np.eye(25)) for each in covariances
    ]
    lasts = [each[-1] @ np.linalg.solve(each + np.eye(25), y) for each in covariances]
    posterior = minippl.Model(source).condition({"y": y})
    whole = posterior.sample(**QUIET)
    assert whole._record.diagnostics["integrated"] == [["x"]] * 4
    assert_mean(whole["s"], np.average(scales, weights=masses), least_ess=500)
    assert_mean(whole["x"][..., -1], np.average(lasts, weights=masses), least_ess=1000)
    posterior.sample(**QUIET, draws=10).save(tmp_path / "first.nc")
    resumed = posterior.sample(resume=tmp_path / "first.nc", draws=20, progress=False)
    np.testing.assert_array_equal(resumed["x"], whole["x"][:, :30])


REGRESSION = minippl.Model("""
    data { int N; matrix[N, 2] X; vector[N] y; real sd; }
    parameters { real a; vector[2] b; }
    model { y ~ normal(a + X * b, sd); }""")


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_a_normal_posterior_gets_independent_draws(unit):
    rng = np.random.default_rng(1)
    design = np.c_[np.ones(9), 50 + rng.normal(size=(9, 2))]
    y = design @ [1, 2, 3] + rng.normal(size=9)
    fit = REGRESSION.condition({"X": design[:, 1:], "y": unit * y, "sd": unit}).sample(**QUIET)
    covariance = np.linalg.inv(design.T @ design)
    scores = (fit["a"] / unit - (covariance @ design.T @ y)[0]) / covariance[0, 0] ** 0.5
    assert_follows(scores, stats.norm())
    assert_mean(scores[:, 1:] * scores[:, :-1], 0)
    assert fit._record.diagnostics["integrated"][0] == ["b", "a"] and not fit.warnings


def test_an_improper_normal_posterior_is_left_to_nuts():
    x = np.linspace(0, 1, 9)
    posterior = REGRESSION.condition({"X": np.c_[x, 1 - x], "y": x, "sd": 1})
    assert not any("independent" in line for line in order.lines(order.rewritten(posterior.native)))
