"""Indicators become bounds where that cuts off nothing, and the draws are those of the model as written."""

import numpy as np
import pytest
from scipy import special, stats
from support.moments import assert_mean

import minippl
from minippl.rewrites.intervals.rewrite import intervals_as_bounds

INF = np.inf
DATA = {"low": [-1.0, 0.5], "high": [2.0, 0.75], "y": [1, 0]}
BOTH = [[-1, 0.5], [2, 0.75]]


def condition(statement, declared="vector[2] t"):
    source = f"""data {{ vector[2] low, high; array[2] int y; }} parameters {{ real m; {declared}; }}
    model {{ m ~ std_normal(); t ~ normal(m, 1); for (n in 1:2) {{ {statement} }} }}"""
    return minippl.Model(source).condition(DATA)


@pytest.mark.parametrize(
    ("statement", "ends"),
    [
        ("1 ~ bernoulli(low[n] < t[n] && t[n] <= high[n]);", BOTH),
        ("if (t[n] < low[n] || t[n] > high[n]) target += negative_infinity();", BOTH),
        ("if (t[n] < low[n]) reject(1); 0 ~ bernoulli(t[n] > high[n]);", BOTH),
        ("y[n] ~ bernoulli(t[n] > 0);", [[0, -INF], [INF, 0]]),
        ("for (k in 1:2) 1 ~ bernoulli(t[n] > low[k]);", [[0.5, 0.5], [INF, INF]]),
        ("1 ~ bernoulli(t[1] > 3 || (t[1] > 1 && t[1] < 2));", [[1, -INF], [INF, INF]]),
        ("1 ~ bernoulli(t[n] > 0); 1 ~ bernoulli(t[n] < 1 + exp(m));", [[0, 0], [INF, INF]]),
        ("0 ~ bernoulli(low[n] < t[n] && t[n] < high[n]);", None),
        ("1 ~ bernoulli(t[n] > 0 ? 0.9 : 0.1);", None),
        ("1 ~ bernoulli(t[n] > m);", None),
        ("if (t[n] > 1e30) reject(1);", None),
        ("1 ~ bernoulli(t[n] > 0 || m > 0);", None),
        ("if (m > 0) 1 ~ bernoulli(t[n] > 0);", None),
        ("1 ~ bernoulli(t[1] > 0 || t[2] > 0);", None),
        ("1 ~ bernoulli(t[n] > 3 || square(t[n]) < 1);", None),
        ("1 ~ bernoulli(t[n] > 3 || t[n] > square(t[n]));", None),
    ],
)
def test_the_bounds_that_are_found(statement, ends):
    found = intervals_as_bounds(condition(statement).native)
    assert (found and [each.tolist() for each in found.missing_elements["t"][1:]]) == ends


def test_nuts_samples_within_them_and_the_declared_bounds():
    posterior = condition("1 ~ bernoulli(low[n] < t[n] && t[n] <= high[n]);", "vector<upper=1>[2] t")
    fit = posterior.sample(seed=1, jobs=1, progress=False, init={"t": [0.0, 0.6]})
    assert fit.method == "nuts" and not fit.warnings
    m = np.linspace(-5, 5, 1001)
    ends = np.array([[-1, 0.5], [1, 0.75]])[..., None] - m
    weights = stats.norm.pdf(m) * np.diff(special.ndtr(ends), axis=0)[0].prod(axis=0)
    assert_mean(fit["m"], np.average(m, weights=weights))
    assert_mean(fit["t"][..., 0], np.average(stats.truncnorm.mean(*ends[:, 0], m), weights=weights))


def test_a_matrix_keeps_its_layout():
    source = """data { matrix[2, 3] low; } parameters { matrix[2, 3] t; real m; }
    model { m ~ normal(0, 9); to_vector(t) ~ normal(m, 9);
            for (i in 1:2) for (j in 1:3) 1 ~ bernoulli(t[i, j] > low[i, j] && t[i, j] < low[i, j] + 1); }"""
    low = np.arange(6.0).reshape(2, 3)
    fit = minippl.Model(source).condition({"low": low}).sample(seed=1, chains=1, draws=50, progress=False)
    assert fit.method == "nuts" and (np.floor(fit["t"]) == low).all()


def test_beside_pruned_unknowns():
    source = """data { array[3] int k; } parameters { real ahead; vector[2] t; vector[2] a; }
    model { t ~ std_normal(); ahead ~ normal(t[1], 1); a ~ std_normal(); 2 ~ normal(a[1], 1); k ~ poisson(3);
            for (n in 1:2) 1 ~ bernoulli(t[n] > 0); }"""
    fit = minippl.Model(source).condition({"k": [1, None, 2]}).sample(seed=1, jobs=1, progress=False)
    assert fit.method == "nuts"
    for draws, mean in (fit["ahead"], np.sqrt(2 / np.pi)), (fit["a"][..., 0], 1), (fit["a"][..., 1], 0):
        assert_mean(draws, mean)
    assert_mean(fit["k"][..., 1], 3)


@pytest.mark.parametrize(("method", "options"), [("nuts", {"evidence": True}), ("pathfinder", {})])
def test_the_evidence_counts_the_chance_of_the_intervals(method, options):
    posterior = condition("1 ~ bernoulli(low[n] < t[n] && t[n] <= high[n]);")
    found = posterior.sample(method, seed=1, jobs=1, progress=False, **options).log_evidence
    m = np.linspace(-8, 8, 1601)
    chances = np.diff(special.ndtr(np.array(BOTH)[..., None] - m), axis=0)[0].prod(axis=0)
    assert abs(found.estimate - np.log(np.average(chances, weights=stats.norm.pdf(m)))) < 4.5 * found.se
