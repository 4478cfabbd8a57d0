"""Merged rows against SciPy, and against the model as written."""

import pickle

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import minippl
from minippl.inference.target import Target
from minippl.rewrites import order

HEAD = """
data { int N; int T; int on; matrix[N, 2] X; vector[N] x; array[N] int g, y; array[N, T] int Y; }
parameters { real a; vector[2] b; vector[3] c; vector[T] d; }
"""
MERGED = [
    """if (on) {
         vector[N] m = rep_vector(0, N); m += a; for (n in 1:N) m[n] += c[g[n]] * x[n];
         target += bernoulli_logit_glm_lpmf(y | X, m, b);
       }""",
    """matrix[N, T] p; for (n in 1:N) { p[n, 1] = a; for (t in 2:T) p[n, t] = p[n, t - 1] + d[t] * Y[n, t]; }
       for (n in 1:N) if (y[n]) Y[n] ~ bernoulli_logit(p[n]);
       else target += log_sum_exp(a, bernoulli_logit_lpmf(Y[n] | p[n]));""",
    """matrix[N, T] p; array[N] int seen = rep_array(0, N);
       for (n in 1:N) for (t in 1:T) { p[n, t] = a * seen[n]; seen[n] += Y[n, t]; }
       for (n in 1:N) { y[n] ~ poisson_log(a); for (t in 2:T) Y[n, t] ~ bernoulli_logit(p[n, t]); }""",
    "vector[N] m = rep_vector(a, N); for (n in 2:N) m[n] = b[1]; y ~ poisson_log(m);",
]
NOT_MERGED = [
    "vector[N] m = a * x; for (n in 2:N) m[n] += m[n - 1] / 2; y ~ bernoulli_logit(m);",
    "for (n in 1:N) { array[1] int k; k[1] = y[n]; if (a > -9) k[1] ~ poisson_log(b[1] * n / N); }",
    """vector[N * T] m; for (n in 1:N) for (t in 1:T) m[(n - 1) * T + t] = a * x[n];
       for (n in 1:N) y[n] ~ poisson_log(m[(n - 1) * T + 1 + (n < N) * T]);""",
]


def simulated(rng, rows, kinds=5):
    """Rows of a few kinds, some of them with one value changed."""
    table = rng.integers(0, 2, (kinds, 8))[rng.integers(0, kinds, rows)]
    table[rng.integers(0, rows, 12), rng.integers(0, 8, 12)] ^= 1
    reals = {"X": table[:, :2] - 0.3, "x": table[:, 2] * 0.7}
    return {
        "N": rows,
        "T": 3,
        "on": 1,
        "g": 1 + 2 * table[:, 3],
        "y": table[:, 4],
        "Y": table[:, 5:],
        **reals,
    }


def generated(rng):
    """Statements that fill arrays by row, and then terms that read them."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def number(*more):
        unknown = pick("a", "b[y[n] + 1]", "c[g[n]]", "X[n] * b", *more)
        return f"{unknown} * {pick('1', 'x[n]', 'Y[n, g[n]]', '(y[n] ? 0.5 : x[n])', 'sum(Y[n]) / 3.0')}"

    def rows(statement):
        guard = pick("", "", "if (y[n])", "if (g[n] > 1 && x[n] > 0)", "if (a > 0)")
        return f"for (n in {pick(1, 1, 1, 2)}:N) {guard} {{ {statement} }}"

    def occasions(statement):
        return f"for (t in {pick('1:T', '1:T', '2:T', 'g[n]:T')}) {{ {statement} }}"

    fills = [
        lambda: f"m = {pick('X * b', 'm + c[g] .* x', 'inv_logit(m)', 'm + p * d')};",
        lambda: rows(f"m[n] {pick('=', '+=')} {number('m[n]', 'p[n, 1]')};"),
        lambda: rows(occasions(f"p[n, t] {pick('=', '+=')} {number('d[t]', 'm[n]', 'p[n, 1]')};")),
    ]
    terms = [
        lambda: f"y ~ {pick('poisson_log', 'bernoulli_logit')}(m);",
        lambda: rows(f"g[n] ~ neg_binomial_2_log({number('m[n]', 'p[n, g[n]]')}, exp(a));"),
        lambda: rows(occasions(f"Y[n, t] ~ bernoulli_logit({number('p[n, t]', 'd[t]')});")),
        lambda: rows(f"target += log_sum_exp({number('m[n]')}, bernoulli_logit_lpmf(Y[n] | p[n]));"),
        lambda: rows(occasions(f"if (Y[n, t]) break; target += {number('p[n, t]')};")),
    ]
    statements = [pick(*each)() for each in (fills, fills, terms, pick(fills, terms), terms)]
    start = f"vector[N] m = rep_vector(a, N); matrix[N, T] p = rep_matrix({pick('0', 'b[1]')}, N, T);"
    return pick("{}", "{}", "if (on) {{ {} }}").format("\n".join([start, *statements]))


def merges_rightly(body, rng, **changes):
    posterior = minippl.Model(HEAD + f"model {{ {body} }}").condition(simulated(rng, 120) | changes)
    written = Target(posterior.native.literally())
    for u in np.outer([1, -1], rng.normal(size=posterior.dim) / 2):
        for found, expected in zip(*(e.log_density_gradient(u) for e in (posterior, written)), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10, equal_nan=False)
    return any("Merged" in each for each in order.lines(order.rewritten(posterior.native, "mh")))


@pytest.mark.parametrize("body", MERGED + NOT_MERGED)
def test_merging_changes_neither_value_nor_gradient(body):
    assert merges_rightly(body, np.random.default_rng(1)) == (body in MERGED)


def test_generated_models():
    rng = np.random.default_rng(2)
    assert sum(merges_rightly(generated(rng), rng) for _ in range(3)) >= 2


def test_the_data_decide_and_the_user_is_told():
    source = "data { int N; vector[N] x; array[N] int y; } parameters { real b; } "
    model, rng = minippl.Model(source + "model { y ~ bernoulli_logit(b * x); }"), np.random.default_rng(3)
    x, y = np.tile([-1.0, 0.5], 50), np.repeat([0, 1], [30, 70])
    line = "Merged the 100 rows of `y` into 4 distinct ones, weighted by their counts."
    for inputs, lines in ((x, [line]), (rng.normal(size=100), []), (-x, [line])):
        posterior = model.condition(x=inputs, y=y)
        assert order.lines(order.rewritten(posterior.native)) == lines
        assert order.lines(order.rewritten(posterior.native, as_written=True)) == []
        expected = stats.bernoulli.logpmf(y, expit(0.4 * inputs)).sum()
        assert posterior.log_density([0.4]) == pytest.approx(expected)
    assert line in str(posterior.explain())
    assert pickle.loads(pickle.dumps(posterior)).log_density([0.4]) == pytest.approx(expected)
    fit = posterior.sample(chains=1, draws=5, warmup=20, seed=1, progress=False)
    pointwise = fit.to_arviz(log_likelihood=True).log_likelihood["y"].values
    np.testing.assert_allclose(pointwise, stats.bernoulli.logpmf(y, expit(fit["b"][..., None] * inputs)))
    with pytest.raises(minippl.MinipplError, match=r"y\[100\] is 2"):
        model.condition(x=x, y=np.r_[y[:-1], 2])
