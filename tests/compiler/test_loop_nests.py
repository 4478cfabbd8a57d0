"""Loops over rows with short loops and small arrays inside, against NumPy and finite differences."""

from functools import reduce

import numpy as np
import pytest
from scipy import special, stats

import minippl
from minippl.compiler.passes import outline

HEAD = """
data { int N; int K; matrix[N, K] X; array[N] int y; int skips; }
parameters { vector[K] a; matrix[K, K] B; }
"""


def picked(logits, y):
    return special.log_softmax(logits, axis=1)[np.arange(len(y)), y - 1].sum()


NESTS = {
    "for (n in 1:N) y[n] ~ categorical_logit(a + (X[n] * B)');": lambda X, y, a, B: picked(a + X @ B, y),
    "y ~ categorical_logit_glm(X, a, B);": lambda X, y, a, B: picked(a + X @ B, y),
    "for (n in 1:N) (y[n] > 1) ~ bernoulli_logit(X[n] * a);": (
        lambda X, y, a, B: stats.bernoulli.logpmf(y > 1, special.expit(X @ a)).sum()
    ),
    "for (n in 2:N) y[n] ~ poisson_log(X[n] * a / K - X[n - 1] * B[y[n]]' / K);": (
        lambda X, y, a, B: stats.poisson.logpmf(
            y[1:], np.exp((X[1:] @ a - (X[:-1] * B[y[1:] - 1]).sum(1)) / len(a))
        ).sum()
    ),
    """vector[K] p;
       for (n in 1:N) {
         for (k in 1:K) p[k] = normal_lpdf(X[n, 1] | a[k], 1);
         target += log_sum_exp(p);
       }""": (lambda X, y, a, B: special.logsumexp(stats.norm.logpdf(X[:, :1], a), axis=1).sum()),
    "vector[K] p = a; for (n in 1:N) { for (k in 1:K) p[k] = p[k] / 2 + X[n, k]; target += p[1]; }": (
        lambda X, y, a, B: sum(
            a[0] / 2 ** (n + 1) + X[: n + 1, 0] @ 0.5 ** np.arange(n, -1, -1) for n in range(len(y))
        )
    ),
    "real m; for (n in 1:N) { if (y[n] > 1) m = a[1]; else m = a[K]; target += m * m * X[n, 1]; }": (
        lambda X, y, a, B: np.where(y > 1, a[0], a[-1]) ** 2 @ X[:, 0]
    ),
    "for (n in 1:N) { vector[K] p = a; if (X[n, 1] > 0) p[y[n]] += B[1, 1]; target += dot_self(p); }": (
        lambda X, y, a, B: np.square(a + B[0, 0] * np.eye(len(a))[y - 1] * (X[:, :1] > 0)).sum()
    ),
    "for (n in 1:N) y[n] ~ poisson(X[n, 1] > 0 ? exp(a[1]) : exp(B[1, 1]));": (
        lambda X, y, a, B: stats.poisson.logpmf(y, np.exp(np.where(X[:, 0] > 0, a[0], B[0, 0]))).sum()
    ),
    "if (skips) { y ~ poisson(rep_vector(log(-a[K + 9]), N)); reject(1); } else target += sum(X * a);": (
        lambda X, y, a, B: (X @ a).sum()
    ),
}


@pytest.mark.parametrize("body", NESTS)
def test_a_nest_gives_the_same_at_every_size(body):
    model, rng = minippl.Model(HEAD + f"model {{ {body} }}"), np.random.default_rng(0)
    for rows, width in ((1, 3), (19, 2), (19, 5), (6, 13)):
        X, y = rng.normal(size=(rows, width)), rng.integers(1, width + 1, rows)
        posterior = model.condition({"X": X, "y": y, "skips": 0})

        def expected(point, posterior=posterior, X=X, y=y):
            return NESTS[body](X, y, **posterior.constrain(point))

        u, direction = rng.normal(size=(2, posterior.dim))
        value, gradient = posterior.log_density_gradient(u)
        assert value == pytest.approx(expected(u), rel=1e-11)
        slope = (expected(u + 1e-6 * direction) - expected(u - 1e-6 * direction)) / 2e-6
        assert gradient @ direction == pytest.approx(slope, rel=1e-6, abs=1e-6)


def test_a_long_function_with_its_loops_cut_out(monkeypatch):
    monkeypatch.setattr(outline, "_LONG", 1)
    for body in list(NESTS)[::3]:
        test_a_nest_gives_the_same_at_every_size(body)


RAGGED = {
    "real t = log(2 + square(a[1] * X[n, 1])); for (k in 1:y[n]) target += a[k]; target += t;": (
        lambda x, y, a: np.log(2 + (a[0] * x[0]) ** 2) + a[:y].sum()
    ),
    "target += log_softmax(cumulative_sum(X[n, 1] * a[:y[n]]))[1];": (
        lambda x, y, a: special.log_softmax(np.cumsum(x[0] * a[:y]))[0]
    ),
    "real s = a[1] * X[n, 1]; for (k in y[n] + 1:K) s = tanh(s + a[k]); target += s * s;": (
        lambda x, y, a: reduce(lambda s, each: np.tanh(s + each), a[y:], a[0] * x[0]) ** 2
    ),
    "vector[K] p = a .* X[n]'; for (k in 1:y[n]) p[k] *= p[1]; target += dot_self(p);": (
        lambda x, y, a: np.square(np.r_[(p := a * x)[0] ** 2, p[1:y] * p[0] ** 2, p[y:]]).sum()
    ),
    "for (k in 1:y[n] - 1) if (X[n, k] > 0) X[n, k] ~ normal(a[k] * a[y[n]], 1);": (
        lambda x, y, a: stats.norm.logpdf(x[: y - 1], a[: y - 1] * a[y - 1]) @ (x[: y - 1] > 0)
    ),
}


@pytest.mark.parametrize("body", RAGGED)
def test_rows_of_different_lengths(body):
    """Rows of one length run together, until a long row hands the rest to the scalar loop."""
    model, rng = minippl.Model(HEAD + f"model {{ for (n in 1:N) {{ {body} }} }}"), np.random.default_rng(0)
    short = rng.integers(1, 5, 21)
    for width, y in ((4, short), (4, short * 0 + 3), (16, np.r_[short, 16, 1, short]), (16, short + 12)):
        X = rng.normal(size=(len(y), width))
        posterior = model.condition({"X": X, "y": y, "skips": 0})

        def expected(point, X=X, y=y):
            return sum(RAGGED[body](*row, point[: X.shape[1]]) for row in zip(X, y, strict=True))

        u, direction = rng.normal(size=(2, posterior.dim))
        value, gradient = posterior.log_density_gradient(u)
        assert (value, posterior.log_density(u)) == pytest.approx((expected(u),) * 2, rel=1e-10)
        slope = (expected(u + 1e-6 * direction) - expected(u - 1e-6 * direction)) / 2e-6
        assert gradient @ direction == pytest.approx(slope, rel=1e-6)
