"""The summed density, its gradient and the draw back, against enumeration of the joint."""

import random
from itertools import product

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import minippl
from minippl.compiler.codegen.workspace import Workspace
from minippl.rewrites.eliminate import junction, windows
from minippl.rewrites.eliminate.plan import eliminate

HEAD = "data { int N; vector[N] y; array[N] int k; }"
DATA = {"N": 4, "y": [0.3, -1.2, 2.0, 0.7], "k": [3, 0, 2, 1]}
LABELS = "array[3] simplex[3] A; vector[3] m; real<lower=0> s; array[N] int<lower=1, upper=3> z;"
FLAGS = "real<lower=0, upper=1> p; real m; array[N] int<lower=0, upper=1> z;"
NESTED = FLAGS + "array[N] int<lower=0, upper=1> w;"
POINT = "real<lower=0> a; real<lower=0> b; int<lower=0, upper=N + 1> z;"
COUNTS = "real<lower=0, upper=1> p; array[2] int<lower=0, upper=3> S, G;"
MODELS = {
    "labels": (LABELS, "m ~ normal(0, 2); z ~ categorical(A[1]); y ~ normal(m[z], s);"),
    "values past the distribution's": (
        LABELS,
        "for (n in 1:N) { z[n] ~ categorical(softmax(m[1:2])); y[n] ~ normal(0, s * z[n]); }",
    ),
    "a check that fails": (LABELS, "for (n in 1:N) y[n] ~ normal(m[z[n]], s * (z[n] - 1));"),
    "a branch": (FLAGS, "for (n in 1:N) if (z[n]) y[n] ~ normal(m, 1); else target += log(p) * y[n];"),
    "through an array": (POINT, "vector[N] m = a + z * y; k ~ poisson_log(m / 5); target += -b * z;"),
    "a change point": (POINT, "z ~ poisson(a); for (t in 1:N) k[t] ~ poisson(t + 1 >= z ? a : b * (t > 1));"),
    "two loops": (POINT, "for (t in 1:min(z, N)) k[t] ~ poisson(a); for (t in z + 1:N) k[t] ~ poisson(b);"),
    "two change points": (
        POINT + "int<lower=z, upper=N> w;",
        "for (t in 1:N) y[t] ~ normal(t < z ? a : t < w ? b : 0, 1);",
    ),
    "a chain": (LABELS, "for (t in 2:N) z[t] ~ categorical(A[z[t - 1]]); y ~ normal(m[z], 1);"),
    "paths that underflow and then win": (
        LABELS,
        "for (t in 2:N) { z[t] ~ binomial(z[t - 1], A[1, 1]); target += 800 * z[t] * (t - 3);}",
    ),
    "coupled chains": (
        NESTED,
        "for (t in 2:N) { z[t] ~ bernoulli_logit(m * z[t - 1] - w[t - 1]); w[t] ~ bernoulli(p * z[t]); }",
    ),
    "a tree from the data": (FLAGS, "for (n in 2:N) z[n] ~ bernoulli(z[k[n] + 1] ? p : 0.2);"),
    "a total": (FLAGS, "z ~ bernoulli(p); y ~ normal(m * sum(z), 1); 1 ~ bernoulli(sum(z) >= 2);"),
    "entering once": (
        FLAGS,
        "int q = 1; for (t in 2:N) { q *= 1 - z[t - 1]; z[t] ~ bernoulli(p * z[t - 1] + 0.3 * q); }",
    ),
    "survivors and recruits": (
        COUNTS,
        "for (t in 1:2) { S[t] ~ binomial(t == 1 ? 3 : S[1] + G[1], p); G[t] ~ poisson(p);"
        "k[t] ~ binomial(S[t] + G[t], 0.8); }",
    ),
    "an int that indexes ints": (NESTED, "for (n in 1:N) y[n] ~ normal(m * w[1 + z[n]], p);"),
    "a tally": (
        FLAGS,
        "array[2] int c = {0, 0}; for (n in 1:N) c[z[n] + 1] += k[n]; c[1] ~ poisson(p); z ~ bernoulli(p);",
    ),
    "a rejection": (FLAGS, "for (n in 1:N) if (z[n] && m > y[n]) reject(1); z ~ bernoulli(p);"),
}


def condition(parameters, model, data=DATA):
    return minippl.Model(f"{HEAD} parameters {{ {parameters} }} model {{ {model} }}").condition(data)


def assert_equals_enumeration(model, found, draws=1000):
    """The kept elements stay where they are."""
    workspace, u = Workspace(1), np.random.default_rng(0).normal(size=model.dim)
    lower, upper = (
        model.discrete_lower,
        np.where(found.is_eliminated, model.discrete_upper, model.discrete_lower),
    )
    states = np.array(list(product(*map(range, lower, upper + 1))))
    gradients = np.zeros((len(states), model.dim))
    values = np.array([model.gradient(workspace, u, *pair) for pair in zip(states, gradients, strict=True)])
    gradient, z = np.empty(model.dim), states[0].copy()
    assert found.gradient(workspace, u, z, gradient) == pytest.approx(logsumexp(values), rel=1e-11)
    if max(values) == -np.inf:
        return
    chances = softmax(values)
    np.testing.assert_allclose(gradient, chances[chances > 0] @ gradients[chances > 0], rtol=1e-9, atol=1e-9)
    counts, numbers = np.zeros(len(states)), {tuple(each): i for i, each in enumerate(states)}
    for _ in range(draws):
        found.redraw(workspace, u, z)
        counts[numbers[tuple(z)]] += 1
    tails = np.minimum(stats.binom.cdf(counts, draws, chances), stats.binom.sf(counts - 1, draws, chances))
    assert tails.min() > 1e-7 / len(states)


@pytest.mark.parametrize("name", MODELS)
def test_elimination_equals_enumeration(name):
    model = condition(*MODELS[name]).native
    found, kept = eliminate(model)
    assert kept == {}
    assert_equals_enumeration(model, found)


def test_labels_run_in_lanes_and_equal_ones_once():
    y = [0.3, -1.2, 2.0, 0.7, 0.1, 0.2, 0.4, 0.5, 0.3, 0.3]
    model = condition(
        FLAGS, "z ~ bernoulli(p); y ~ normal(m * to_vector(z), 1);", {"y": y, "k": [0] * 10}
    ).native
    found = eliminate(model).model
    assert found.schedule.lanes.copies.tolist() == [3, 1, 1, 1, 1, 1, 1, 1]
    assert_equals_enumeration(model, found)


@pytest.mark.parametrize("pull", [1, 900])
def test_like_chains_run_side_by_side(pull, monkeypatch):
    """One has a copy, and all are scaled at each step. A strong pull underflows."""
    monkeypatch.setattr(junction, "_DEEPEST", 1)
    body = f"""for (n in 1:N) {{ z[n] ~ bernoulli(p); w[n] ~ bernoulli(p * z[n]); y[n] ~ normal(m * w[n], 1);
    target += {pull} * y[n] * (w[n] - z[n]) - {pull} * y[n] * (1 - z[n]); }}"""
    model = condition(NESTED, body, {"y": [0.3, -1.2, 2.0, 0.3, 0.7], "k": [0] * 5}).native
    found = eliminate(model).model
    assert found.schedule.forests[1].copies.tolist() == [[2, 1, 1, 1, 0, 0, 0, 0]]
    assert_equals_enumeration(model, found)


def test_chains_that_begin_alike_share_their_steps(monkeypatch):
    monkeypatch.setattr(junction, "_DEEPEST", 2)
    body = """for (n in 1:N) { if (n % 4 != 1) z[n] ~ bernoulli_logit(m * z[n - 1]);
    k[n] ~ poisson(p + z[n]); }"""
    alike, unlike = (
        condition(FLAGS, body, {"y": [0] * 8, "k": [0, 1, 2, 3, *k]}).native
        for k in ([0, 1, 2, 4], [4, 3, 1, 0])
    )
    slots = [len(eliminate(each).model.schedule.forests[0].ranks) for each in (alike, unlike)]
    assert slots[0] < slots[1]
    assert_equals_enumeration(alike, eliminate(alike).model)


def test_the_many_values_of_a_few_ints_fill_the_vectors():
    body = "for (n in 1:N) { z[n] ~ binomial(17, p); k[n] ~ binomial(z[n], 0.5); target += m * z[n] / 9.0; }"
    model = condition(FLAGS.replace("upper=1> z", "upper=17> z"), body, {"y": [0] * 3, "k": [2, 0, 2]}).native
    found = eliminate(model).model
    assert sorted(found.schedule.lanes.groups[:, 1:].tolist()) == [[16, 1, 2], [18, 1, 1]]
    assert_equals_enumeration(model, found)


def test_the_data_narrow_the_values():
    model = condition(
        FLAGS, "for (t in 2:N) z[t] ~ bernoulli(p * z[t - 1]); k[3] ~ poisson(z[3] * p);"
    ).native
    found = eliminate(model).model
    assert found.schedule.fixed.tolist() == [[0, 1], [1, 1], [2, 1]]
    assert_equals_enumeration(model, found)


def test_a_hard_component_leaves_the_easy_ones_summed(monkeypatch):
    monkeypatch.setattr(junction, "_WIDEST_CLIQUE", 1)
    links = "target += m * (z[1] == z[2]); target += p * (z[2] == z[3]); target += m * z[1] * z[3];"
    model = condition(FLAGS, f"z ~ bernoulli(p); {links}").native
    found = eliminate(model).model
    assert found.is_eliminated.tolist() == [False, False, False, True]
    assert_equals_enumeration(model, found)


def random_model(seed):
    choice = random.Random(seed).choice
    is_scalar = seed % 3 == 0

    def label():
        if is_scalar:
            return choice(["z", "(t < z ? 1 : 3)", "(t < z ? 1 : 3)", "(1 + (z + 1 <= t))", "(k[t] > z) + 1"])
        return choice(["z[t]"] * 4 + ["z[t - 1]", "z[1]", "z[k[t] + 1]", "(4 - z[t])", "z[z[t]]", "c"])

    def number():
        return choice(
            [f"m[{label()}]", f"s * ({label()})", f"A[{label()}, {label()}]", "y[t]", "w", "v[t - 1]"]
        )

    def statement(depth):
        simple = [
            f"y[t] ~ normal({number()}, {number()});",
            f"k[t] ~ poisson(exp({number()})) T[0, 5];",
            f"({label()}) ~ categorical(A[{label()}]);",
            f"({label()}) ~ categorical_logit([{number()}, 0, s]');",
            f"target += {number()} * {number()};",
            f"w = {number()};",
            f"w += {number()};",
            f"v[t] = {number()};",
            f"c = max(c, {label()});",
            f"for (j in 1:{label()}) target += m[j];",
        ]
        if depth and choice([0, 0, 1]):
            test = choice([f"{label()} == 2", f"{label()} == 2", f"{number()} > 0.4"])
            return f"if ({test}) {{ {statement(depth - 1)} }} else {{ {statement(depth - 1)} }}"
        return choice(simple)

    body = " ".join(statement(2) for _ in range(choice([1, 2, 3])))
    outside, inside = choice([("real w = s;", ""), ("", "real w = s;"), ("", "real w = s;")])
    ending = choice(["", "y ~ normal(v, 1);", "target += sum(v);"])
    model = f"int c = 1; vector[N] v = y * s; {outside} for (t in 2:N) {{ {inside} {body} }} {ending}"
    return LABELS.replace("array[N] int", "int") if is_scalar else LABELS, model


def test_random_models_are_summed_rightly_or_not_at_all():
    models = [condition(*random_model(seed)).native for seed in range(10)]
    pairs = [(each, found) for each in models if (found := eliminate(each).model)]
    assert len(pairs) > 5
    for model, found in pairs:
        assert_equals_enumeration(model, found, draws=300)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("for (n in 1:N) if (m > y[n]) y[n] ~ normal(z[n], 1);", "a continuous unknown decides"),
        ("for (n in 1:N) y[n] ~ normal(y[z[n]], p);", "out of range"),
    ],
)
def test_what_cannot_be_summed_stays_with_its_reason(model, reason):
    found, kept = eliminate(condition(FLAGS, model).native)
    assert found is None
    assert reason in kept["z"]


def test_auto_reports_the_summed_unknown_as_if_it_had_been_sampled():
    model = "p ~ beta(2, 2); m ~ std_normal(); z ~ bernoulli(p); y ~ normal(to_vector(z), 1);"
    fit = condition(FLAGS, model).sample(seed=1, progress=False)
    states = np.array(list(product((0, 1), repeat=4)))
    weights = stats.betabinom.pmf(states.sum(1), 4, 2, 2) / stats.binom.pmf(states.sum(1), 4, 0.5)
    weights *= stats.norm.pdf(DATA["y"], states).prod(1)
    for n, exact in enumerate(weights @ states / weights.sum(), 1):
        row = fit.summary()[f"z[{n}]"]
        assert abs(row["mean"] - exact) < 5 * row["mcse"]
    assert fit["z"].dtype.kind == "i"


def test_a_long_change_point_is_summed_by_running_sums():
    k = np.random.default_rng(0).poisson([3] * 20 + [1] * 20)
    body = "for (t in 1:N) k[t] ~ poisson(t <= z - 1 ? a : b * (t > 5));"
    model = condition(POINT, body, {"y": k, "k": k}).native
    found = eliminate(model).model
    assert found.schedule.sums.shape[1] < 4 * len(k)
    assert_equals_enumeration(model, found)


def test_a_chain_that_reaches_a_rim_widens_its_windows(monkeypatch):
    """With the rate integrated out, the unseen part of the count is negative binomial."""
    monkeypatch.setattr(windows, "_DEVIATIONS", 0)
    source = """parameters { real<lower=0> rate; int<lower=0> n; }
    model { rate ~ gamma(2, 0.1); n ~ poisson(rate); 3 ~ binomial(n, 0.2); }"""
    posterior = minippl.Model(source).condition()
    fit = posterior.sample(seed=1, chains=2, progress=False)
    assert min(fit.diagnostics["widenings"]) > 0
    row, exact = fit.summary()["n"], stats.nbinom(5, 0.3 / 1.1, loc=3)
    assert abs(row["mean"] - exact.mean()) < 5 * row["mcse"]
    halves = posterior.sample(
        resume=posterior.sample(seed=1, chains=2, draws=500, progress=False), progress=False
    )
    assert np.array_equal(halves["n"], fit["n"])
