"""Sufficient statistics against SciPy, and against the joint density, which keeps every row."""

import numpy as np
import pytest
from scipy import stats

import minippl
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.nodes import Call, walk
from minippl.lowering import entries
from minippl.rewrites import order
from minippl.rewrites.sufficient import regression

HEAD = """
data {
  int N; int K; int J; matrix[N, K] X; vector[N] x; vector[N] y; array[N] int g; array[N] int h;
  matrix[J, 7] W;
}
parameters { real a; vector[K] b; vector[J] c; matrix[J, K] B; real s; vector[J] t; }
"""
LINEAR = [
    "y ~ normal(a + X * b, exp(s));",
    "y ~ normal(a, exp(s));",
    "y ~ normal(c[g] - a * x / 3 + x .* x, exp(s));",
    "y ~ normal(c[g] + exp(s) * t[h] .* x, exp(t[g]));",
    "y ~ normal(X * b / exp(a), exp(x));",
    "y ~ normal_id_glm(X, a, b, exp(s));",
    "if (N > 3) target += normal_id_glm_lpdf(y | X, a, b, exp(s)); else target += a;",
    "if (N != 3) { vector[N] m = X * b; for (n in 1:N) m[n] += c[g[n]]; y ~ normal(m, s + 9); }",
    "exp(y) ~ lognormal(a * x, exp(s));",
    "for (n in 2:N) y[n] ~ normal(a + s * y[n - 1], 2);",
    "for (n in 1:N) y[n] ~ normal(X[n] * b + X[n] * B[g[n]]', exp(s));",
    "for (j in 1:J) for (d in 1:7) W[j, d] ~ normal(c[j] + t[j] * d, exp(s));",
    "for (n in 1:N) if (x[n] > 0) y[n] ~ normal(X[n] * b + c[g[n]], 2); else y[n] ~ normal(a, exp(s));",
    "for (n in 1:N) for (d in h[n]:g[n] + 1) W[g[n], d] ~ normal(c[h[n]] + a * d, exp(s));",
    """vector[N] m = rep_vector(0, N); m += a + X * b; for (n in 1:N) m[n] += c[g[n]] * x[n];
       target += normal_lpdf(y | m, exp(s)) + sum(m);""",
]
NOT_LINEAR = [
    "y ~ normal(exp(a * x), 1);",
    "y ~ normal(a, exp(s * x));",
    "for (n in 1:N) y[n] ~ normal(exp(sum(b)), 1);",
    "for (n in 1:N) y[n] ~ normal(a + sum(g), 1 + dot_self(b));",
    "vector[N] m = a * x; if (N > 0) m[1] = s; y ~ normal(m, 1);",
    "vector[N] m = a * x; for (n in 1:N) m[n] = m[N + 1 - n] + s; y ~ normal(m, 1);",
    "vector[J] m = c; for (n in 1:N) { m[g[n]] += a; y[n] ~ normal(m[h[n]], 1); }",
    "for (n in 1:N) if (x[n] > a) y[n] ~ normal(a, exp(s)); else y[n] ~ normal(a, 1);",
    "real m = a; for (n in 1:N) { m += s; y[n] ~ normal(m, 1); }",
]


def simulated(rng, rows):
    groups = {name: rng.integers(1, 4, rows) for name in "gh"}
    reals = {"X": rng.normal(size=(rows, 2)), "x": rng.normal(size=rows), "y": rng.normal(size=rows)}
    return {"N": rows, "K": 2, "J": 3, "W": rng.normal(size=(3, 7)), **groups, **reals}


@pytest.mark.parametrize("body", LINEAR + NOT_LINEAR)
def test_reducing_changes_neither_value_nor_gradient(body, monkeypatch):
    monkeypatch.setattr(regression, "_BATCH", 20)
    model, rng = minippl.Model(HEAD + f"model {{ {body} }}"), np.random.default_rng(1)
    for rows in (0, 3, 200):
        posterior = model.condition(simulated(rng, rows))
        u = rng.normal(size=posterior.dim) / 2

        def joint(point, posterior=posterior):
            return posterior.log_joint(posterior.constrain(point))

        value, gradient = posterior.log_density_gradient(u)
        assert value == pytest.approx(joint(u), rel=1e-11)
        differences = [(joint(u + 1e-6 * step) - joint(u - 1e-6 * step)) / 2e-6 for step in np.eye(len(u))]
        np.testing.assert_allclose(gradient, differences, rtol=1e-5, atol=1e-8 * abs(value) + 1e-6)
    setup, main, _ = entries.gradient(posterior.native.lowered, *posterior.native.chosen_passes)
    assert body not in LINEAR or "sum(m)" in body or not any(isinstance(e, Call) for e in walk(main.body))
    assert any(isinstance(each, Call) and "compress" in str(each.callee) for each in walk(setup.body)) == (
        body in LINEAR
    )


@pytest.mark.parametrize("mean", ["a + X * b", "c[g] + X * b"])
def test_it_is_stable_with_a_huge_offset_and_collinear_columns(mean):
    rng = np.random.default_rng(2)
    data = simulated(rng, 500)
    data["X"] = 1e6 + np.repeat(data["X"][:, :1], 2, axis=1)
    data["y"] = 1e8 + data["X"].sum(axis=1) + data["y"]
    posterior = minippl.Model(HEAD + f"model {{ y ~ normal({mean}, 1); }}").condition(data)
    u = np.r_[1e8, 1, 1, [1e8] * 3, np.zeros(10)]
    expected = stats.norm.logpdf(data["y"] - 1e8 - data["X"].sum(axis=1)).sum()
    assert posterior.log_density(u) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(("scale", "width"), [(1e-170, 2), (1, 40)])
def test_rows_that_are_too_small_or_too_wide_to_compress(scale, width):
    rng = np.random.default_rng(3)
    data = simulated(rng, 100) | {"K": width, "X": scale * rng.normal(size=(100, width))}
    data["y"] *= scale
    source = HEAD + f"model {{ y ~ normal({scale} * c[g] + X * b, {scale} * exp(s)); }}"
    posterior = minippl.Model(source).condition(data)
    u = rng.normal(size=posterior.dim)
    assert posterior.log_density(u) == pytest.approx(posterior.log_joint(posterior.constrain(u)))


def test_the_observed_rows_are_reduced_once_the_missing_ones_are_pruned():
    source = "data { vector[40] x, y; } parameters { real b; } model { y ~ normal(b * x, 2); }"
    x, y = np.random.default_rng(3).normal(size=(2, 40))
    y[::3] = np.nan
    written = minippl.Model(source).condition(x=x, y=y).native
    model, gradient = order.rewritten(written, "mh"), np.empty(1)
    assert order.lines(model)[-1] == "Reduced the rows of `y` to sufficient statistics."
    value = model.gradient(Workspace(), np.array([0.3]), None, gradient)
    assert (value, gradient[0]) == pytest.approx(
        (np.nansum(stats.norm.logpdf(y, 0.3 * x, 2)), np.nansum(x * (y - 0.3 * x)) / 4)
    )
    literal = order.rewritten(written, as_written=True)
    assert (literal.dim, literal.passes, order.lines(literal)) == (15, (), [])
