"""The split of the density, and weighted draws from the prior, against closed forms."""

import math

import numpy as np
import pytest
from scipy import stats

import minippl
from minippl.compiler.codegen.workspace import Workspace


def weighted_draws(source, data=None, count=6000):
    posterior = minippl.Model(source).condition(data)
    model, workspace = posterior.native, Workspace(1)
    u, z = np.zeros((count, model.dim)), np.zeros((count, model.discrete_dim), np.int64)
    weights = np.exp([model.prior_draw(workspace, *point) for point in zip(u, z, strict=True)])
    possible = weights > 0
    return weights, weights[possible], model.generate_draws(u[possible], z[possible], workspace)


def assert_mean(values, expected, weights=None):
    weights = np.ones(len(values)) if weights is None else weights
    mean = np.average(values, weights=weights)
    error = math.sqrt(np.sum((weights * (values - mean)) ** 2)) / weights.sum()
    assert abs(mean - expected) <= 4.5 * error + 1e-9 * abs(expected)


def test_parts_put_missing_elements_in_the_prior():
    source = """
        functions { real own_lpdf(real y, real m) { return normal_lpdf(y | m, 2); } }
        data { vector[2] y; array[2] real w; }
        parameters { real<lower=0> s; }
        model { s ~ exponential(1); y ~ normal(0, s); for (i in 1:2) w[i] ~ own(s); }"""
    posterior = minippl.Model(source).condition({"y": [1, None], "w": [None, 3]})
    u, parts = np.array([0.3, -0.5, 0.7]), np.empty(3)
    total, s = posterior.native.parts(Workspace(), u, np.empty(0, np.int64), parts), math.exp(0.3)
    prior = -s + stats.norm.logpdf(-0.5, 0, s) + stats.norm.logpdf(0.7, s, 2)
    assert parts == pytest.approx([prior, 0.3, stats.norm.logpdf(1, 0, s) + stats.norm.logpdf(3, s, 2)])
    assert total == pytest.approx(posterior.log_density(u))


def test_statements_in_any_order_are_drawn_with_equal_weights():
    every, _, draws = weighted_draws("""
        parameters { real a; real b; vector[4] x; int<lower=0, upper=1> k; real c; real<lower=0> s; }
        transformed parameters { vector[4] m = 0.5 * x + a; }
        model {
          if (k) c ~ normal(3, 1); else c ~ normal(0, 1);
          x[2:4] ~ normal(m[1:3], 1);
          x[1] ~ normal(b, s);
          b ~ normal(a, 1);
          k ~ bernoulli(inv_logit(a));
          target += normal_lpdf(a | 0, 1) + normal_lpdf(s | 0, 1);
        }""")
    assert every == pytest.approx(0.5)
    assert_mean(draws["x"][:, 0] ** 2, 3)
    assert_mean((draws["x"][:, 3] - draws["m"][:, 2]) ** 2, 1)
    assert_mean(draws["x"][:, 3] * draws["a"], 1.875)
    assert_mean((draws["c"] - 3 * draws["k"]) ** 2, 1)


def test_weights_make_up_for_bounds_and_repeated_statements():
    every, weights, draws = weighted_draws("""
        parameters {
          real a; real<lower=0> b; real<lower=0, upper=1> p; real<lower=0, upper=1 - p> q; real t;
        }
        model { b ~ normal(a, 1); a ~ normal(0, 1); t ~ normal(0, 1); t ~ normal(1, 1); }""")
    assert_mean(every, 0.5 * 0.5 * stats.norm.pdf(1, 0, math.sqrt(2)))
    assert_mean(draws["a"], 1 / math.sqrt(math.pi), weights)
    assert_mean(draws["p"], 1 / 3, weights)
    assert_mean(draws["t"], 0.5, weights)


def test_constrained_vectors_and_matrices():
    every, weights, draws = weighted_draws("""
        parameters {
          ordered[4] c; ordered[2] d; simplex[3] s; simplex[3] flat; unit_vector[2] v;
          sum_to_zero_vector[4] e; corr_matrix[2] R; cholesky_factor_corr[3] L; cov_matrix[2] S;
        }
        model {
          for (k in 1:4) c[k] ~ normal(0, 1);
          d ~ normal([0, 1], 1);
          s ~ dirichlet([1, 2, 3]'); e ~ normal(0, 1); L ~ lkj_corr_cholesky(2); S ~ wishart(4, R);
        }""")
    ordered = stats.norm.cdf(0.5**0.5) / 24
    assert_mean(every, ordered * 0.5 * 2 * math.pi * stats.norm.pdf(0) * 2)
    assert_mean(draws["c"][:, 3], 1.029375, weights)  # the expected largest of four normals
    assert_mean(draws["s"][:, 2], 0.5, weights)
    assert_mean(draws["flat"][:, 0] ** 2, 1 / 6, weights)
    assert_mean(draws["e"][:, 3] ** 2, 0.75, weights)
    assert_mean(draws["R"][:, 0, 1] ** 2, 1 / 3, weights)
    assert_mean(draws["S"][:, 0, 1] * draws["R"][:, 0, 1], 4 / 3, weights)


def test_missing_data_vague_priors_and_a_users_density_keep_the_mass():
    source = """
        functions { real laplace_lpdf(real x) { return -abs(x) - log(2); } }
        data { vector[3] y; array[2] vector[2] w; }
        parameters { real a; real<lower=0> t; }
        model {
          t ~ gamma(0.001, 0.001); a ~ laplace();
          y[2:3] ~ normal(y[1:2], 1); y[1] ~ normal(a, 1);
          w ~ multi_normal([0, 0]', identity_matrix(2));
        }"""
    every, weights, draws = weighted_draws(source, {"y": [None, None, 2], "w": [[None, None], [1, None]]})
    assert_mean(every, 1)
    assert_mean(draws["y"][:, 1] ** 2, 4, weights)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "parameters { real a;\n real<lower=0> b; } model { a ~ normal(0, b); }",
            r":2:\d+: .*`b` has no prior",
        ),
        (
            "parameters { vector[3] x; } model { x[2:3] ~ normal(x[1:2], 1); }",
            "element 1 of `x` has no prior",
        ),
        ("parameters { real a; real b; } model { a ~ normal(b, 1); b ~ normal(a, 1); }", "depends on itself"),
        ("data { real y; } parameters { real a; } model {\n\n target += -(y - a)^2; }", r":3:\d+: .*neither"),
        ("data { real y; } parameters { real a; } model {\n y - a ~ normal(0, 1); }", r":2:\d+: .*neither"),
    ],
)
def test_refusals_name_the_cause(source, message):
    model = minippl.Model(source).condition({"y": 1} if "data" in source else None).native
    assert model.prior_draw is None
    with pytest.raises(minippl.ModelError, match=message):
        model.require_proper_prior("the evidence")
