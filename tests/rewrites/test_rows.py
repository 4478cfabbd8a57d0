"""Merged rows and chunks against SciPy, and against the model as written."""

import pickle
import threading

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import minippl
from minippl.compiler.codegen import sharing
from minippl.compiler.codegen.workspace import Workspace
from minippl.inference import threads
from minippl.inference.target import Target
from minippl.rewrites import order
from minippl.rewrites.rows import chunks, rewrite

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


@pytest.fixture
def short_chunks(monkeypatch):
    monkeypatch.setattr(rewrite, "_FEWEST_TO_CUT", 1)
    monkeypatch.setattr(chunks, "_CHUNK_WORK", 1)
    monkeypatch.setattr(chunks, "_INPUT_WORK", 1)
    monkeypatch.setattr(chunks, "_MOST_CHUNKS", 7)
    monkeypatch.setattr(threads, "cores", lambda: 4)


def passes_of(posterior):
    return [type(each).__name__ for each in posterior.native.chosen_passes[1:]]


def checked_passes(body, rng, **changes):
    posterior = minippl.Model(HEAD + f"model {{ {body} }}").condition(simulated(rng, 120) | changes)
    written = Target(posterior.native.literally())
    for u in np.outer([1, -1], rng.normal(size=posterior.dim) / 2):
        for found, expected in zip(*(e.log_density_gradient(u) for e in (posterior, written)), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10, equal_nan=False)
    return passes_of(posterior)


@pytest.mark.parametrize("body", MERGED + NOT_MERGED)
def test_merging_changes_neither_value_nor_gradient(body):
    assert checked_passes(body, np.random.default_rng(1)) == ["Merge"] * (body in MERGED)


@pytest.mark.parametrize(("body", "passes"), [(MERGED[0], ["Cut"]), (NOT_MERGED[2], [])])
def test_cutting_changes_neither_value_nor_gradient(body, passes, short_chunks):
    rng = np.random.default_rng(1)
    assert checked_passes(body, rng, x=rng.normal(size=120)) == passes


def test_generated_models(short_chunks):
    rng = np.random.default_rng(2)
    assert {"Merge", "Cut"} == {each for _ in range(2) for each in checked_passes(generated(rng), rng)}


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


FAILING = minippl.Model(
    """data { int N; vector[N] x; array[N] int y; vector[1] one; } parameters { real b; }
    model { for (n in 1:N) { y[n] ~ poisson(one[1 + (b * x[n] > 50)] + b * x[n]); } }"""
)


def counts(rows):
    rng = np.random.default_rng(4)
    return FAILING.condition(x=rng.normal(size=rows) / 4, y=rng.poisson(1, rows), one=[1])


def test_the_draws_do_not_depend_on_the_jobs(short_chunks):
    posterior = counts(4000)
    options = {"chains": 1, "draws": 100, "warmup": 100, "seed": 1, "progress": False}
    alone, helped = (posterior.sample(jobs=jobs, **options) for jobs in (1, 3))
    assert passes_of(posterior) == ["Cut"]
    np.testing.assert_array_equal(alone["b"], helped["b"])


def test_helpers_change_no_result_and_no_failure(short_chunks):
    # The rows that fail are in the chunk that helpers take first.
    x = np.r_[np.linspace(0, 0.1, 20_000), 1, -0.5]
    gradient = FAILING.condition(x=x, y=np.ones(len(x), int), one=[1]).native.gradient

    def outcomes(workspace):
        found = []
        for b in (0.5, 3, 70, -20):
            value = gradient(workspace, np.array([b], float), None, slope := np.zeros(1))
            found.append(
                (value, value > -np.inf and slope[0], workspace.take_failure(), workspace.take_tally())
            )
        return found

    alone = outcomes(workspace := Workspace())
    assert alone[0][0] == pytest.approx(stats.poisson.logpmf(1, 1 + 0.5 * x).sum())
    assert "is -0.5" in alone[1][3][0][1].message and alone[2][2].is_fatal and alone[3][0] == -np.inf
    helped = threads.on_threads(lambda _: [outcomes(workspace) for _ in range(100)], 1, 3, [workspace])
    assert helped == [[alone] * 100]


def test_an_index_out_of_range_in_a_chunk_ends_the_run(short_chunks):
    posterior = FAILING.condition(x=np.linspace(0, 1, 100), y=np.ones(100, int), one=[1])
    with pytest.raises(minippl.MinipplError, match="`one` has indices from 1 to 1"):
        posterior.log_density_gradient([51])


def test_ctrl_c_stops_the_helpers_too(short_chunks, monkeypatch):
    gradient, workspace, help_out = counts(4000).native.gradient, Workspace(), sharing.help_out
    started, ended = threading.Event(), threading.Event()
    monkeypatch.setattr(sharing, "help_out", lambda *each: (started.set(), help_out(*each), ended.set()))
    ticks = iter(range(300))

    def work(_):
        while not workspace.is_interrupted:
            gradient(workspace, np.zeros(1), None, np.zeros(1))

    def tick():
        if started.is_set() or next(ticks, None) is None:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threads.on_threads(work, 1, 2, [workspace], tick)
    assert ended.wait(30)


def test_one_model_is_merged_for_some_data_and_cut_for_others(short_chunks, monkeypatch):
    for x, passes in [(np.linspace(0, 1, 100), ["Cut"]), (np.arange(100) % 2, ["Merge"])]:
        posterior = FAILING.condition(x=x, y=np.ones(100, int), one=[1])
        assert passes_of(posterior) == passes
        assert posterior.log_density_gradient([0.5])[0] == pytest.approx(
            stats.poisson.logpmf(1, 1 + x / 2).sum()
        )
        monkeypatch.setattr(rewrite, "_FEWEST_TO_CUT", 1000)
