"""The summed density, its gradient and the redraw, against enumeration of the joint."""

import random
from itertools import product

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import minippl
from minippl.compiler.codegen.workspace import Workspace
from minippl.rewrites.eliminate.plan import summed

HEAD = "data { int N; vector[N] y; array[N] int k; }"
DATA = {"N": 4, "y": [0.3, -1.2, 2.0, 0.7], "k": [3, 0, 2, 1]}
LABELS = "array[3] simplex[3] A; vector[3] m; real<lower=0> s; array[N] int<lower=1, upper=3> z;"
FLAGS = "real<lower=0, upper=1> p; real m; array[N] int<lower=0, upper=1> z;"
POINT = "real<lower=0> a; real<lower=0> b; int<lower=0, upper=N + 1> z;"
EACH, SUMS, FORWARD = "term by term", "by running sums", "by the forward algorithm"
MODELS = [
    (EACH, LABELS, "m ~ normal(0, 2); z ~ categorical(A[1]); y ~ normal(m[z], s);"),
    (EACH, LABELS, "for (n in 1:N) { z[n] ~ categorical(softmax(m[1:2])); y[n] ~ normal(0, s * z[n]); }"),
    (EACH, LABELS, "for (n in 1:N) y[n] ~ normal(m[z[n]], s * (z[n] - 1));"),
    (EACH, FLAGS, "for (n in 1:N) for (v in 1:2) (k[n] > v) ~ bernoulli(z[n] * p);"),
    (EACH, FLAGS, "for (n in 1:N) if (z[n]) y[n] ~ normal(m, 1); else target += log(p) * y[n];"),
    (EACH, POINT, "vector[N] m = a + z * y; k ~ poisson_log(m / 5); target += -b * z;"),
    (SUMS, POINT, "z ~ poisson(a); for (t in 1:N) k[t] ~ poisson(t < z ? a : b);"),
    (SUMS, POINT, "for (t in 2:N) if (t <= z - 1) k[t] ~ poisson(a); else y[t] ~ normal(b, 1);"),
    (SUMS, POINT, "for (t in 1:N) k[t] ~ poisson(t > z ? a : b);"),
    (SUMS, POINT, "for (t in 1:N) k[t] ~ poisson(t + 1 >= z ? a : 0);"),
    (FORWARD, LABELS, "for (t in 2:N) z[t] ~ categorical(A[z[t - 1]]); y ~ normal(m[z], 1);"),
    (FORWARD, LABELS, "for (t in 2:N) z[t] ~ categorical(softmax(m[1:2] * z[t - 1]));"),
    (FORWARD, LABELS, "for (t in 1:N - 1) y[t] ~ normal(m[z[t]] - 2 * m[z[t + 1]], A[1, z[t]]);"),
    # The paths that matter in the end have weights that underflow on the way.
    (
        FORWARD,
        LABELS,
        "for (t in 2:N) { z[t] ~ binomial(z[t - 1], A[1, 1]); target += 800 * z[t] * (t - 3);}",
    ),
]


def condition(parameters, model):
    return minippl.Model(f"{HEAD} parameters {{ {parameters} }} model {{ {model} }}").condition(DATA)


def assert_equals_enumeration(posterior, found, draws=2000):
    native, workspace = posterior.native, Workspace(1)
    u = np.random.default_rng(0).normal(size=native.dim)
    states = list(product(*map(range, native.discrete_lower, native.discrete_upper + 1)))
    pairs = [posterior.log_density_gradient(u, {"z": list(each)}) for each in states]
    values, gradients = zip(*pairs, strict=True)
    gradient, z = np.empty(native.dim), np.array(states[0])
    assert found.gradient(workspace, u, z, gradient) == pytest.approx(logsumexp(values), rel=1e-11)
    if max(values) == -np.inf:
        return
    chances = softmax(values)
    np.testing.assert_allclose(gradient, chances @ np.nan_to_num(gradients), rtol=1e-9, atol=1e-9)
    counts = np.zeros(len(states))
    for _ in range(draws):
        found.redraw(workspace, u, z)
        counts[states.index(tuple(z))] += 1
    tails = np.minimum(stats.binom.cdf(counts, draws, chances), stats.binom.sf(counts - 1, draws, chances))
    assert tails.min() > 1e-7 / len(states)


@pytest.mark.parametrize(("way", "parameters", "model"), MODELS)
def test_summing_equals_enumeration(way, parameters, model):
    posterior = condition(parameters, model)
    found = summed(posterior.native)
    assert found.description == way
    assert_equals_enumeration(posterior, found)


def random_model(seed):
    choice = random.Random(seed).choice
    is_scalar = seed % 3 == 0

    def label():
        if is_scalar:
            return choice(["z", "(t < z ? 1 : 3)", "(t < z ? 1 : 3)", "(1 + (z + 1 <= t))", "(k[t] > z) + 1"])
        return choice(["z[t]"] * 6 + ["z[t - 1]", "z[t - 1]", "z[1]", "z[k[t] + 1]", "(4 - z[t])"])

    def number():
        return choice([f"m[{label()}]", f"s * ({label()})", f"A[{label()}, {label()}]", "y[t]", "w", "s"])

    def statement(depth):
        simple = [
            f"y[t] ~ normal({number()}, {number()});",
            f"k[t] ~ poisson({number()}) T[0, 5];",
            f"({label()}) ~ categorical(A[{label()}]);",
            f"({label()}) ~ categorical_logit(m[1:2]);",
            f"target += {number()} * {number()};",
            f"w = {number()};",
            f"w += {number()};",
            f"v[t] = {number()};",
            f"for (j in 1:{label()}) target += m[j];",
        ]
        if depth and choice([0, 0, 1]):
            test = choice([f"{label()} == 2", f"{number()} > 0.4"])
            return f"if ({test}) {{ {statement(depth - 1)} }} else {{ {statement(depth - 1)} }}"
        return choice(simple)

    body = " ".join(statement(1) for _ in range(choice([1, 2, 3])))
    outside, inside = choice([("real w = s;", ""), ("", "real w = s;"), ("", "real w = s;")])
    ending = choice(["", "y ~ normal(v, 1);", "target += sum(v);"])
    model = f"vector[N] v = y * s; {outside} for (t in 2:N) {{ {inside} {body} }} {ending}"
    return LABELS.replace("array[N] int", "int") if is_scalar else LABELS, model


def test_random_models_are_summed_rightly_or_not_at_all():
    posteriors = [condition(*random_model(seed)) for seed in range(12)]
    pairs = [(each, found) for each in posteriors if (found := summed(each.native))]
    assert len(pairs) > 3
    for posterior, found in pairs:
        assert_equals_enumeration(posterior, found, draws=300)


@pytest.mark.parametrize(
    "model",
    [
        "y ~ normal(m * sum(z), 1);",
        "for (n in 3:N) z[n] ~ bernoulli(z[n - 2] ? p : 0.5);",
        "for (n in 1:N) if (z[n] && m > y[n]) reject(1);",
        "for (n in 1:N) { z[n] ~ bernoulli(1); y[n] ~ normal(y[z[n]], p); }",
    ],
)
def test_what_is_not_proved_is_left_to_gibbs(model):
    assert summed(condition(FLAGS, model).native) is None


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
