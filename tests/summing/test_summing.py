"""The summed density, its gradient and the redraw, against enumeration of the joint."""

from itertools import product

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import minippl
from minippl.codegen.workspace import Workspace
from minippl.summing.plan import summed

HEAD = "data { int N; vector[N] y; array[N] int k; }"
LABELS = "parameters { simplex[3] w; vector[3] m; real<lower=0> s; array[N] int<lower=1, upper=3> z; }"
FLAGS = "parameters { real<lower=0, upper=1> p; real m; array[N] int<lower=0, upper=1> z; }"
POINT = "parameters { real<lower=0> a; real<lower=0> b; int<lower=0, upper=N + 1> z; }"
CHAIN = "parameters { array[3] simplex[3] A; vector[3] m; array[N] int<lower=1, upper=3> z; }"
MODELS = {
    "mixture": LABELS + "model { m ~ normal(0, 2); z ~ categorical(w); y ~ normal(m[z], s); }",
    "impossible values": LABELS
    + "model { for (n in 1:N) { z[n] ~ categorical(softmax(m[1:2])); y[n] ~ normal(0, s * z[n]); } }",
    "invalid scale": LABELS + "model { for (n in 1:N) y[n] ~ normal(m[z[n]], s * (z[n] - 1)); }",
    "occupancy": FLAGS
    + "model { z ~ bernoulli(inv_logit(m)); for (n in 1:N) for (v in 1:2) (k[n] > v) ~ bernoulli(z[n] * p); }",
    "branches": FLAGS
    + "model { for (n in 1:N) if (z[n]) y[n] ~ normal(m, 1); else target += log(p) * y[n]; }",
    "before": POINT + "model { z ~ poisson(a); for (t in 1:N) k[t] ~ poisson(t < z ? a : b); }",
    "until": POINT + "model { for (t in 2:N) if (t <= z - 1) k[t] ~ poisson(a); else y[t] ~ normal(b, 1); }",
    "after": POINT + "model { for (t in 1:N) k[t] ~ poisson(t > z ? a : b); }",
    "from": POINT + "model { for (t in 1:N) k[t] ~ poisson(t + 1 >= z ? a : b); }",
    "scalar": POINT + "model { vector[N] m = a + z * y; k ~ poisson_log(m / 5); target += -b * z; }",
    "markov": CHAIN + "model { for (t in 2:N) z[t] ~ categorical(A[z[t - 1]]); y ~ normal(m[z], 1); }",
    "backwards": CHAIN + "model { for (t in 1:N - 1) y[t] ~ normal(m[z[t]] - 2 * m[z[t + 1]], A[1, z[t]]); }",
}
DATA = {"N": 4, "y": [0.3, -1.2, 2.0, 0.7], "k": [3, 0, 2, 1]}


@pytest.mark.parametrize("name", MODELS)
def test_summing_equals_enumeration(name):
    posterior = minippl.Model(HEAD + MODELS[name]).condition(DATA)
    native, workspace = posterior.native, Workspace(1)
    found = summed(native)
    assert ("running" in found.description) == (name in ("before", "until", "after", "from"))
    u = np.random.default_rng(0).normal(size=native.dim)
    states = list(product(*map(range, native.discrete_lower, native.discrete_upper + 1)))
    values, gradients = zip(
        *(posterior.log_density_gradient(u, {"z": list(each)}) for each in states), strict=True
    )
    chances, gradient, z = softmax(values), np.empty(native.dim), np.array(states[0])
    assert found.gradient(workspace, u, z, gradient) == pytest.approx(logsumexp(values), rel=1e-12)
    np.testing.assert_allclose(gradient, chances @ np.nan_to_num(gradients), atol=1e-10)

    counts = np.zeros(len(states))
    for _ in range(3000):
        found.redraw(workspace, u, z)
        counts[states.index(tuple(z))] += 1
    tails = np.minimum(stats.binom.cdf(counts, 3000, chances), stats.binom.sf(counts - 1, 3000, chances))
    assert tails.min() > 1e-6 / len(states)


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
    assert summed(minippl.Model(f"{HEAD} {FLAGS} model {{ {model} }}").condition(DATA).native) is None
