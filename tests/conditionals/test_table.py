"""Each conjugate pair is recognised and gives the textbook's parameters. What only looks like one is not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support.conditionals import compare_with_joint

import minippl
from minippl.conditionals.conjugacy import prove
from minippl.graph.plated import graph_of
from minippl.library.registry import distributions

y, n, A = np.array([0.5, 1.5, 2.0]), np.array([1, 3, 2]), np.eye(3) + 0.2
X, squares, inv = np.array([[1.0, 2, 0], [0, 1, 1], [3, -1, 1]]), np.sum((y - 1) ** 2), np.linalg.inv
DATA = {"y": y, "n": n, "A": A, "X": X}
HEAD = """
functions { real noisy_lpdf(vector y, real mu, real tau) { return normal_lpdf(y | mu, inv_sqrt(tau)); } }
data { vector[3] y; array[3] int n; matrix[3, 3] A; matrix[3, 3] X; }
"""
UNIT, POSITIVE = "real<lower=0, upper=1>", "real<lower=0>"


def normal(precision, weighted):
    return weighted / precision, precision**-0.5


def multi_normal(precision, weighted):
    return inv(precision) @ weighted, inv(precision)


# For each family: the declaration, the statements about it, and the conditional's parameters.
CASES = {
    "beta": [
        (UNIT, "# ~ beta(2, 3); {1, 0, 1} ~ bernoulli(#);", (4, 4)),
        (UNIT, "n ~ binomial(5, 1 - #);", (10, 7)),
        (UNIT, "# ~ uniform(0, 1); n ~ neg_binomial(2, # / (1 - #));", (7, 7)),
        (UNIT, "# ~ beta_proportion(0.25, 8);", (2, 6)),
    ],
    "gamma": [
        (POSITIVE, "# ~ gamma(2, 3); n ~ poisson(# * y);", (8, 7)),
        (POSITIVE, "# ~ exponential(2); y ~ exponential(#);", (4, 6)),
        (POSITIVE, "# ~ chi_square(4); y ~ gamma(3, #);", (11, 4.5)),
        (POSITIVE, "y ~ inv_gamma(3, #); y ~ pareto(0.25, #);", (13, np.sum(1 / y + np.log(4 * y)))),
        (POSITIVE, "y ~ normal(1, 1 / sqrt(#)); y ~ noisy(1, #);", (4, squares)),
        (
            POSITIVE,
            "# ~ gamma(2, 3) T[0.1, 5]; y ~ lognormal(0, inv_sqrt(#));",
            (3.5, 3 + np.sum(np.log(y) ** 2) / 2),
        ),
    ],
    "inv_gamma": [
        (POSITIVE, "# ~ inv_gamma(2, 3); y ~ normal(1, 2 * sqrt(#));", (3.5, 3 + squares / 8)),
        (
            POSITIVE,
            "# ~ inv_chi_square(4); y ~ lognormal(0, sqrt(#));",
            (3.5, 0.5 + np.sum(np.log(y) ** 2) / 2),
        ),
        (POSITIVE, "# ~ scaled_inv_chi_square(4, 3); y ~ exponential(1 / #);", (5, 22)),
    ],
    "normal": [
        ("real", "# ~ normal(1, 2); y ~ normal(3 * # + 1, 0.5);", normal(108.25, 12.25)),
        ("real", "# ~ std_normal(); y ~ lognormal(#, 1);", normal(4, np.log(y).sum())),
        (POSITIVE, "# ~ exponential(2); y ~ normal(#, 1);", normal(3, 2)),
    ],
    "multi_normal": [
        (
            "vector[3]",
            "# ~ normal(0, 1); y ~ normal(X * #, 2);",
            multi_normal(np.eye(3) + X.T @ X / 4, X.T @ y / 4),
        ),
        (
            "vector[3]",
            "# ~ multi_normal_prec(y, A); y ~ multi_normal(#, A);",
            multi_normal(A + inv(A), (A + inv(A)) @ y),
        ),
        ("vector[3]", "# ~ multi_normal_cholesky(y, cholesky_decompose(A));", (y, A)),
    ],
    "dirichlet": [
        ("simplex[3]", "# ~ dirichlet(y); n ~ categorical(#); n ~ multinomial(#);", (y + 1 + n,)),
    ],
    "inv_wishart": [
        (
            "cov_matrix[3]",
            "# ~ inv_wishart(5, A); y ~ multi_normal(0 * y, #); A ~ wishart(4, #);",
            (10, 2 * A + np.outer(y, y)),
        ),
    ],
    "wishart": [
        (
            "cov_matrix[3]",
            "# ~ wishart(5, A); y ~ multi_normal_prec(0 * y, #); A ~ inv_wishart(4, #);",
            (10, inv(2 * inv(A) + np.outer(y, y))),
        ),
    ],
    "categorical": [
        (
            "int<lower=1, upper=3>",
            "# ~ categorical(y / 4); 1 ~ poisson(#);",
            (y * [1, 2, 3] / np.exp([1, 2, 3]) / (y * [1, 2, 3] / np.exp([1, 2, 3])).sum(),),
        )
    ],
    "bernoulli": [("int<lower=0, upper=1>", "# ~ bernoulli(0.2); 0 ~ bernoulli(0.5 * #);", (1 / 9,))],
}

SCIPY = {
    "beta": stats.beta,
    "gamma": lambda a, b: stats.gamma(a, scale=1 / b),
    "inv_gamma": lambda a, b: stats.invgamma(a, scale=b),
    "normal": stats.norm,
    "multi_normal": stats.multivariate_normal,
    "dirichlet": stats.dirichlet,
    "inv_wishart": stats.invwishart,
    "wishart": stats.wishart,
    "categorical": lambda p: stats.rv_discrete(values=([1, 2, 3], p)),
    "bernoulli": stats.bernoulli,
}


def program(cases):
    declarations = "".join(f"{each[0]} v{i}; " for i, each in enumerate(cases))
    statements = "\n".join(each[1].replace("#", f"v{i}") for i, each in enumerate(cases))
    return minippl.Model(f"{HEAD} parameters {{ {declarations} }} model {{ {statements} }}").condition(DATA)


@pytest.mark.parametrize("family", CASES)
def test_parameters_and_density(family):
    posterior, rng = program(CASES[family]), np.random.default_rng(0)
    values = posterior.constrain(np.zeros(posterior.dim), {"v0": 1} if not posterior.dim else None)
    for i, (_, statements, wanted) in enumerate(CASES[family]):
        found = posterior.conditional(f"v{i}", values)
        assert found.family == family, statements
        for each, want in zip(found.parameters, wanted, strict=True):
            assert_allclose(each, want, rtol=1e-9, err_msg=statements)
        point, known = found.sample(rng), SCIPY[family](*wanted)
        log_density = known.logpdf(point) if posterior.dim else known.logpmf(point)
        if posterior.dim and np.ndim(point) == 0:
            log_density -= np.log(known.cdf(found.upper) - known.cdf(found.lower))
        assert found.logpdf(point) == pytest.approx(log_density, abs=1e-8), statements


def test_every_distribution_of_the_table_has_a_case():
    text = " ".join(each[1] for cases in CASES.values() for each in cases)
    assert [each.name for each in distributions() if each.pairs and f"~ {each.name}(" not in text] == []


TRAPS = [
    (POSITIVE, "y ~ normal(#, sqrt(#));", "argument of normal"),
    (POSITIVE, "# ~ gamma(2, 2); y ~ normal(0, #);", "third|second"),
    (POSITIVE, "# ~ gamma(2, 2); n ~ poisson(# + 1);", "poisson"),
    (POSITIVE, "# ~ gamma(2, 2); n ~ poisson(#) T[1, ];", "truncation"),
    (POSITIVE, "# ~ gamma(2, 2); y ~ gamma(#, 1);", "first argument of gamma"),
    (UNIT, "# ~ beta(2, 2); 1 ~ bernoulli(# / 2);", "bernoulli"),
    ("real", "# ~ std_normal(); y ~ normal(# * #, 1);", "normal"),
    ("real", "# ~ std_normal(); if (# > 0) y ~ normal(#, 1);", "decides"),
    ("real", "# ~ std_normal(); target += 2 * normal_lpdf(y | #, 1);", "not a built-in"),
    ("vector<lower=0>[2]", "# ~ gamma(2, 2); n ~ poisson(#[1] + #[2]);", "poisson"),
    ("simplex[3]", "n ~ categorical(reverse(#));", "categorical"),
    ("cov_matrix[3]", "# ~ wishart(5, A); y ~ multi_normal(0 * y, #);", "wishart|multi_normal"),
]


def test_near_misses_get_a_generic_update_and_a_reason():
    import re

    joint = graph_of(program(TRAPS).native.lowered)
    for i, (_, statements, reason) in enumerate(TRAPS):
        found = prove(joint, f"v{i}")
        assert isinstance(found, str) and re.search(reason, found), (statements, found)


def test_rows_whose_start_is_a_constant():
    cases = [
        ("array[3] simplex[3]", "for (j in 1:1) target += 3 * log(#[3][3 * j - 2]) + log(#[1][3 * j]);"),
        (
            "array[3] vector[2]",
            "for (j in 1:3) #[j] ~ multi_normal(y[:2], A[:2, :2]);for (j in 1:1) 1 ~ normal(#[1][2 * j], 1);",
        ),
    ]
    assert compare_with_joint(program(cases))
