"""Multivariate draws, against their exact moments. Tolerances are five standard errors."""

from functools import cache

import numpy as np
import pytest
from scipy import special, stats

import minippl
from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.kernel import kernel
from minippl.library.multivariate.kalman import gaussian_dlm_obs
from minippl.library.multivariate.normal import multi_gp

COUNT = 20_000
MU, THETA = np.array([1.0, -2.0, 0.5]), np.array([0.2, 0.0, 0.8])
SIGMA = np.array([[2.0, 0.6, -0.4], [0.6, 1.0, 0.3], [-0.4, 0.3, 1.5]])
ALPHA, CUTS = np.exp(MU), np.array([-np.inf, -1.0, 0.5, np.inf])


def of_category(chances):
    values = np.arange(1, len(chances) + 1)
    return chances @ values, chances @ values**2 - (chances @ values) ** 2


def of_elements(frozen):
    return frozen.mean().ravel(), frozen.var().ravel()


def of_lkj(eta):
    """Every correlation is a stretched beta variable."""
    return np.eye(3).ravel(), (1 - np.eye(3)).ravel() / (2 * eta + 2)


def of_counts(frozen):
    return frozen.mean(), frozen.cov()


def of_hidden_states():
    joint = np.outer([0.3 * 0.5, 0.7 * 2], [4, 1]) * [[0.9, 0.1], [0.4, 0.6]]
    paths = np.array([[1, 1], [1, 2], [2, 1], [2, 2]])
    return np.average(paths, 0, joint.ravel()), np.cov(paths.T, aweights=joint.ravel(), ddof=0)


# For each draw: its type, and its mean with its covariance or its variances.
CASES = {
    "categorical_rng(theta)": ("int", of_category(THETA)),
    "categorical_logit_rng(mu)": ("int", of_category(special.softmax(MU))),
    "ordered_logistic_rng(0.3, [-1, 0.5]')": ("int", of_category(np.diff(special.expit(CUTS - 0.3)))),
    "ordered_probit_rng(0.3, [-1, 0.5]')": ("int", of_category(np.diff(special.ndtr(CUTS - 0.3)))),
    "dirichlet_rng(exp(mu))": ("vector[3]", of_counts(stats.dirichlet(ALPHA))),
    "dirichlet_rng(1e-6 * exp(mu))": ("vector[3]", of_counts(stats.dirichlet(1e-6 * ALPHA))),
    "multinomial_rng(theta, 9)": ("array[3] int", of_counts(stats.multinomial(9, THETA))),
    "multinomial_logit_rng(mu, 90)": ("array[3] int", of_counts(stats.multinomial(90, special.softmax(MU)))),
    "dirichlet_multinomial_rng(exp(mu), 9)": (
        "array[3] int",
        of_counts(stats.dirichlet_multinomial(ALPHA, 9)),
    ),
    "multi_normal_rng(mu, Sigma)": ("vector[3]", (MU, SIGMA)),
    "multi_normal_cholesky_rng({-mu', mu'}, L)[2]": ("vector[3]", (MU, SIGMA)),
    "multi_normal_prec_rng(mu, Sigma)": ("vector[3]", (MU, np.linalg.inv(SIGMA))),
    "multi_student_t_rng(10, mu, Sigma)": ("vector[3]", (MU, 1.25 * SIGMA)),
    "multi_student_t_cholesky_rng(10, mu, L)": ("vector[3]", (MU, 1.25 * SIGMA)),
    "wishart_rng(3.5, Sigma)": ("matrix[3, 3]", of_elements(stats.wishart(3.5, SIGMA))),
    "tcrossprod(wishart_cholesky_rng(3.5, L))": ("matrix[3, 3]", of_elements(stats.wishart(3.5, SIGMA))),
    "inv_wishart_rng(16, Sigma)": ("matrix[3, 3]", of_elements(stats.invwishart(16, SIGMA))),
    "tcrossprod(inv_wishart_cholesky_rng(16, L))": ("matrix[3, 3]", of_elements(stats.invwishart(16, SIGMA))),
    "lkj_corr_rng(3, 0.7)": ("matrix[3, 3]", of_lkj(0.7)),
    "tcrossprod(lkj_corr_cholesky_rng(3, 2))": ("matrix[3, 3]", of_lkj(2)),
    "bernoulli_logit_glm_rng(Sigma, mu, theta)": (
        "array[3] int",
        of_elements(stats.bernoulli(special.expit(MU + SIGMA @ THETA))),
    ),
    "hmm_latent_rng(log([[0.5, 4], [2, 1]]), [[0.9, 0.1], [0.4, 0.6]], [0.3, 0.7]')": (
        "array[2] int",
        of_hidden_states(),
    ),
}


@cache
def generated():
    lines = " ".join(f"{kind} x{i} = {call};" for i, (call, (kind, _)) in enumerate(CASES.items()))
    source = f"""data {{ vector[3] mu; vector[3] theta; matrix[3, 3] Sigma; matrix[3, 3] L; }}
    generated quantities {{ {lines} }}"""
    data = {"mu": MU, "theta": THETA, "Sigma": SIGMA, "L": np.linalg.cholesky(SIGMA)}
    return minippl.Model(source).condition(data).sample(chains=1, draws=COUNT, seed=1, progress=False)


def assert_moments(draws, mean, spread):
    deviations = draws.reshape(COUNT, -1) - mean
    products = deviations[:, :, None] * deviations[:, None] if np.ndim(spread) == 2 else deviations**2
    for values, expected in ((deviations, 0), (products, spread)):
        assert np.all(abs(values.mean(0) - expected) <= 5 * values.std(0) / np.sqrt(COUNT) + 1e-12)


@pytest.mark.parametrize("call", CASES)
def test_moments(call):
    assert_moments(generated()[f"x{list(CASES).index(call)}"], *CASES[call][1])


def drawn_like(family, shape, *arguments):
    @kernel
    def fill(out, arguments):
        for i in range(len(out)):
            out[i] = family.draw_like(out[i], *arguments)

    out = np.empty((COUNT, *shape))
    native(fill)(Workspace(1), out, arguments)
    return out


def test_gaussian_process_outputs():
    w = np.array([0.5, 4.0])
    assert_moments(drawn_like(multi_gp, (2, 3), SIGMA, w), 0, np.kron(np.diag(1 / w), SIGMA))


def test_dynamic_linear_model():
    design, transition, noise, drift, start, doubt = (
        np.full((1, 1), each) for each in (2.0, 0.5, 3.0, 0.0, 1.0, 4.0)
    )
    draws = drawn_like(gaussian_dlm_obs, (1, 2), design, transition, noise, drift, start[0], doubt)
    assert_moments(draws, [1, 0.5], np.array([[7, 2], [2, 4]]))
