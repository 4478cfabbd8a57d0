"""The role of each term however it is spelt, and the value of the target when accumulators are split."""

import numpy as np
import pytest
from scipy import stats

import minippl

FUNCTIONS = """functions {
  void see_lp(vector v, real m) { v ~ normal(m, 1); }
  real total(vector v, real m) { real sum = 0; for (x in v) sum += normal_lpdf(x | m, 1); return sum; }
  real part_lpdf(array[] real v, int first, int last, real m) { return normal_lpdf(v | m, 1); }
}"""
HEAD = """data { int N; int K; vector[N] y; vector[N] w; vector[K] t; array[N] int n; real c; }
transformed data { vector[N] logs = log(y); int zeros = 0; for (i in 1:N) zeros += n[i] == 0; }
parameters { real m; real<lower=0> s; vector[N] v; }"""


def roles_of(body, head=HEAD):
    return minippl.Model(f"{FUNCTIONS} {head} model {{ {body} }}")._source.compiler(frozenset()).roles


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("target += normal_lpdf(m | 0, 1) + normal_lpdf(logs | m, s);", "prior:m likelihood:logs"),
        ("see_lp(y, m); see_lp(v, m);", "likelihood:y prior:v"),
        ("target += total(v, m) + total(y, m);", "prior:v likelihood:y"),
        ("target += reduce_sum(part_lpdf, to_array_1d(y), 1, m);", "likelihood:y"),
        (
            "real a = normal_lpdf(m | 0, 1); real b; b = a; b += normal_lpdf(y | m, 1); target += b;",
            "prior:m likelihood:y",
        ),
        (
            "vector[2] a; a[2] = normal_lpdf(y | m, 1); a[1] = normal_lpdf(m | 0, 1); target += sum(a);",
            "likelihood:y prior:m",
        ),
        ("real a = normal_lpdf(m | 0, 1) + normal_lpdf(y | m, 1); target += 2 * a;", "neither"),
        ("vector[N] copy; for (i in 1:N) copy[i] = y[i]; copy ~ normal(m, 1);", "likelihood:y"),
        (
            "real x = y[1]; for (i in 1:2) { x ~ normal(0, s); x = m; } y ~ normal(m, 1);",
            "neither likelihood:y",
        ),
        ("log(s) ~ normal(c, 1); target += -log(s); y ~ normal(m, s);", "prior prior likelihood:y"),
        ("target += -dot_self(v - w); y ~ normal(v, s);", "prior likelihood:y"),
        ("y ~ normal(m, s); target += -s * sum(t);", "likelihood:y neither"),
        ("y ~ normal(m, s); target += -N * log(s);", "likelihood:y neither"),
        ("n ~ poisson(s); target += zeros * m;", "likelihood:n neither"),
        ("log(y) ~ normal(m, s); target += -logs;", "likelihood neither"),
        ("for (i in 1:N) if (n[i]) target += m;", "neither"),
        ("for (i in 1:N) target += log(softmax(v)[n[i]]);", "neither"),
        ("y[m > 0 ? 1 : 2] ~ normal(0, 1);", "neither"),
        (
            "v ~ normal(m, s); y ~ normal(m, 2); target += -N * normal_lccdf(0 | m, s);",
            "prior:v likelihood:y prior",
        ),
        ("y ~ normal(m, s); target += -N * normal_lccdf(0 | m, s);", "likelihood:y likelihood"),
        ("y ~ normal(m, s); target += -normal_lccdf(0 | m, 3);", "likelihood:y neither"),
        ("target += normal_lpdf(s | 0, 1) - 1 * normal_lccdf(0 | 0, 1);", "prior:s prior"),
        ("target += log_mix(0.5, normal_lpdf(m | 0, 1), normal_lpdf(m | 0, 9));", "prior"),
        ("n ~ bernoulli(normal_cdf(c | m, 1));", "likelihood:n"),
    ],
)
def test_roles(body, expected):
    found = (":".join(filter(None, (each.role, each.variable))) for each in roles_of(body).terms)
    assert " ".join(found) == expected


def test_weighted_densities_are_told_from_plain_ones_and_from_tails():
    roles = roles_of("y ~ normal(m, 1); target += c * normal_lpdf(t | m, 1) + N * normal_lccdf(c | m, 1);")
    assert list(map(roles.is_weighted, roles.likelihood)) == [False, True, False]


def test_bounds_that_are_observations():
    head = """data { vector[3] y; real c; } transformed data { real most = max(y); } parameters {
        real<lower=0, upper=c> below;
        real<lower=most, upper=c> top; real<lower=c> m; real<lower=0> alone; }"""
    roles = roles_of("below ~ normal(m, 1); alone ~ normal(m, 1); y ~ uniform(m, top);", head)
    assert roles.observed_bounds == {"below": ["upper"], "top": ["lower"]}
    assert roles.censored == {"below": ["upper"]}


@pytest.mark.parametrize(
    ("body", "weights", "is_split"),
    [
        (
            "vector[3] a; for (i in 1:3) if (i > 1) a[i] = L(i); else a[i] = 2 * L(i);"
            " a[3] -= L(1); target += a;",
            [1, 1, 1],
            True,
        ),
        ("vector[3] a = rep_vector(0, 3); for (i in 2:3) a[i] = L(i); target += sum(a);", [0, 1, 1], True),
        ("real a = 0; for (i in 1:3) { if (i == 2) continue; a = L(i) + a; } target += a;", [1, 0, 1], True),
        ("real a; for (i in 1:3) a = L(i); target += a;", [0, 0, 1], False),
        ("real a = L(1); a = L(2); target += a;", [0, 1, 0], False),
        ("real a = L(1); a += a; target += a;", [2, 0, 0], False),
        ("real a = L(1); target += a; a += L(2);", [1, 0, 0], False),
        ("real a = L(1); for (i in 1:2) target += a;", [2, 0, 0], False),
        ("for (i in 1:3) { real a = L(i); if (i == 2) continue; target += a; }", [1, 0, 1], False),
        ("vector[2] a; for (j in 1:3) for (i in 1:2) a[i] = L(j); target += a;", [0, 0, 2], False),
        (
            "vector[2] a = rep_vector(0, 2); a[1] += L(1); for (i in 1:2) a[i] = L(2); target += a;",
            [0, 2, 0],
            False,
        ),
        ("real a = L(1); target += L(2) - a;", [-1, 1, 0], False),
    ],
)
def test_accumulators_keep_the_value_of_the_target(body, weights, is_split):
    body = body.replace("L(", "normal_lpdf(m | 0, ")
    posterior = minippl.Model(f"parameters {{ real m; }} model {{ {body} }}").condition()
    assert posterior.log_density_gradient([0.7])[0] == pytest.approx(
        stats.norm.logpdf(0.7, 0, [1, 2, 3]) @ np.array(weights)
    )
    firsts = [each for each in posterior.native.compiler.roles.terms if each.node.span.text.startswith("a")]
    assert is_split == (not firsts)


def test_an_accumulated_prior_is_conjugate_and_still_reported():
    posterior = minippl.Model("""
        data { vector[2] y; } parameters { real m; }
        transformed parameters { real lprior = 0; lprior += normal_lpdf(m | 0, 1); }
        model { target += normal_lpdf(y | m, 1); target += lprior; }""").condition(y=[1, 2])
    assert posterior.conditional("m", {"m": 0}).parameters == pytest.approx((1, 3**-0.5))
    fit = posterior.sample(draws=5, seed=1, progress=False)
    assert fit["lprior"] == pytest.approx(stats.norm.logpdf(fit["m"]))
