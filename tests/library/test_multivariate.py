"""Multivariate, matrix, ordinal and regression densities and gradients, against SciPy and closed forms."""

import itertools

import mpmath
import numpy as np
import pytest
from scipy import special, stats
from support.expressions import Table

import minippl


def spd(a):
    return a @ a.T + np.eye(len(a))


def correlation(a):
    scales = np.sqrt(np.diag(spd(a)))
    return spd(a) / np.outer(scales, scales)


def log_factor_jacobian(matrix):
    """From a Cholesky factor to its matrix."""
    size = len(matrix)
    return size * np.log(2) + np.arange(size, 0, -1) @ np.log(np.diag(np.linalg.cholesky(matrix)))


def lkj(matrix, eta):
    """With the normaliser in its gamma form, equation 17 of Lewandowski, Kurowicka and Joe (2009)."""
    size, k = len(matrix), np.arange(1, len(matrix))
    half = eta + (size - 1) / 2
    log_mass = np.sum(k / 2 * np.log(np.pi) + special.gammaln(half - k / 2) - special.gammaln(half))
    return (eta - 1) * np.linalg.slogdet(matrix)[1] - log_mass


def lkj_of_factor(matrix, eta):
    return lkj(matrix, eta) + np.arange(len(matrix))[::-1] @ np.log(np.diag(np.linalg.cholesky(matrix)))


def ordinal(noise, categories, eta, cutpoints):
    edges = np.pad(np.broadcast_to(cutpoints, (len(categories), np.shape(cutpoints)[-1])), ((0, 0), (1, 1)))
    edges[:, 0], edges[:, -1] = -np.inf, np.inf
    rows = np.arange(len(categories))
    return np.log(
        noise.cdf(edges[rows, categories] - eta) - noise.cdf(edges[rows, categories - 1] - eta)
    ).sum()


def dlm(y, design, transition, noise, drift, start, doubt):
    """All the observations are jointly normal: a linear map of the first state and the disturbances."""
    count, zero = y.shape[1], np.zeros_like(transition)
    power = np.linalg.matrix_power
    states = np.block(
        [
            [power(transition, t - s) if s <= t else zero for s in range(count + 1)]
            for t in range(1, count + 1)
        ]
    )
    seen = np.kron(np.eye(count), design.T) @ states
    shocks = np.kron(np.eye(count + 1), drift)
    shocks[: len(start), : len(start)] = doubt
    covariance = seen @ shocks @ seen.T + np.kron(np.eye(count), noise)
    return stats.multivariate_normal.logpdf(y.T.ravel(), seen[:, : len(start)] @ start, covariance)


def paths(log_omega, moves, start):
    """Every sequence of hidden states, with its joint density."""
    states, count = log_omega.shape
    every = np.array(list(itertools.product(range(states), repeat=count)))
    chances = start[every[:, 0]] * moves[every[:, :-1], every[:, 1:]].prod(axis=1)
    return every, chances * np.exp(log_omega[every, np.arange(count)].sum(axis=1))


def smoothed(log_omega, moves, start):
    every, joint = paths(log_omega, moves, start)
    return np.array([joint @ (every == state) for state in range(len(start))]) / joint.sum()


PRELUDE = """
matrix[N, N] S = add_diag(A * A', 1); matrix[N, N] W = add_diag(B * B', 1);
matrix[M, M] T = add_diag(C' * C, 1); matrix[N, N] R = quad_form_diag(S, inv_sqrt(diagonal(S)));
vector[M] c = cumulative_sum(exp(w)) - 1;
array[N] int n; array[N] int g; array[N] int b;
array[N] vector[M] cs; array[N] vector[M] ps; matrix[N, N] G;
for (i in 1:N) {
  n[i] = abs(k[i]); g[i] = n[i] % M + 1; b[i] = n[i] % 2;
  cs[i] = cumulative_sum(exp(p[i])); ps[i] = softmax(p[i]); G[i] = softmax(A[i]')';
}
array[N] int o; for (i in 1:N) o[i] = i % (M + 1) + 1;
"""
G, ORDERS, CUTS = "abs(k) % M", "arange(1, N + 1) % (M + 1) + 1", "cumsum(exp(w)) - 1"
HMM = "B, sp.softmax(A, axis=1), sp.softmax(u)"
CASES = {
    "categorical_lpmf(g | softmax(w))": f"sp.log_softmax(w)[{G}].sum()",
    "categorical_logit_lpmf(N | u)": "sp.log_softmax(u)[-1]",
    "dirichlet_lpdf(softmax(u) | exp(v))": "st.dirichlet.logpdf(sp.softmax(u), exp(v))",
    "dirichlet_lpdf(ps | exp(q))": "st.dirichlet.logpdf(sp.softmax(p, axis=1).T, exp(q)).sum()",
    "multinomial_lpmf(n | softmax(u))": "st.multinomial.logpmf(abs(k), abs(k).sum(), sp.softmax(u))",
    "multinomial_lpmf({0, 3} | [0, 1]')": "0",
    "multinomial_logit_lpmf(n | u)": "st.multinomial.logpmf(abs(k), abs(k).sum(), sp.softmax(u))",
    "dirichlet_multinomial_lpmf(n | exp(u))": "st.dirichlet_multinomial.logpmf(abs(k), exp(u), abs(k).sum())",
    "multi_normal_lpdf(u | r, S)": "mvn(u, r, spd(A))",
    "multi_normal_cholesky_lpdf(p | w, cholesky_decompose(T))": "mvn(p, w, spd(C.T)).sum()",
    "multi_normal_prec_lpdf(q | p, T)": "mvn(p, q, la.inv(spd(C.T))).sum()",
    "multi_student_t_lpdf(p | exp(s), w, T)": "st.multivariate_t.logpdf(p, w, spd(C.T), exp(s)).sum()",
    "multi_student_t_cholesky_lpdf(u | exp(s), v, cholesky_decompose(S))": (
        "st.multivariate_t.logpdf(u, v, spd(A), exp(s))"
    ),
    "multi_gp_lpdf(B' | S, exp(w))": "gp(B.T, spd(A), exp(w))",
    "multi_gp_cholesky_lpdf(B' | cholesky_decompose(S), exp(w))": "gp(B.T, spd(A), exp(w))",
    "gaussian_dlm_obs_lpdf(D' | C, A / 2, T, W, u, S)": "dlm(D.T, C, A / 2, spd(C.T), spd(B), u, spd(A))",
    "gaussian_dlm_obs_lpdf(D' | C, A / 2, exp(w), 0 * W, u, S)": (
        "dlm(D.T, C, A / 2, diag(exp(w)), 0 * A, u, spd(A))"
    ),
    "lkj_corr_lpdf(R | exp(s))": "lkj(correlation(A), exp(s))",
    "lkj_corr_cholesky_lpdf(cholesky_decompose(R) | exp(s))": "lkj_of_factor(correlation(A), exp(s))",
    "wishart_lpdf(W | N + exp(s), S)": "st.wishart.logpdf(spd(B), N + exp(s), spd(A))",
    "inv_wishart_lpdf(W | N + exp(s), S)": "st.invwishart.logpdf(spd(B), N + exp(s), spd(A))",
    "wishart_cholesky_lpdf(cholesky_decompose(W) | N + exp(s), cholesky_decompose(S))": (
        "st.wishart.logpdf(spd(B), N + exp(s), spd(A)) + log_factor_jacobian(spd(B))"
    ),
    "inv_wishart_cholesky_lpdf(cholesky_decompose(W) | N + exp(s), cholesky_decompose(S))": (
        "st.invwishart.logpdf(spd(B), N + exp(s), spd(A)) + log_factor_jacobian(spd(B))"
    ),
    "ordered_logistic_lpmf(o | u, cs)": f"ordinal(st.logistic, {ORDERS}, u, cumsum(exp(p), axis=1))",
    "ordered_probit_lpmf(o | u, c)": f"ordinal(st.norm, {ORDERS}, u, {CUTS})",
    "normal_id_glm_lpdf(u | D, s, w, exp(v))": "st.norm.logpdf(u, s + D @ w, exp(v)).sum()",
    "bernoulli_logit_glm_lpmf(b | B, u, w)": "st.bernoulli.logpmf(abs(k) % 2, sp.expit(u + B @ w)).sum()",
    "binomial_logit_glm_lpmf(n | 5, q, u, w)": "st.binom.logpmf(abs(k), 5, sp.expit(u + q @ w)).sum()",
    "poisson_log_glm_lpmf(n | q, s, w)": "st.poisson.logpmf(abs(k), exp(s + q @ w)).sum()",
    "neg_binomial_2_log_glm_lpmf(2 | D, s, w, exp(t))": (
        "st.nbinom.logpmf(2, exp(t), sp.expit(t - s - D @ w)).sum()"
    ),
    "categorical_logit_glm_lpmf(g | A, w, B)": f"sp.log_softmax(w + A @ B, axis=1)[arange(N), {G}].sum()",
    "categorical_logit_glm_lpmf(g | r, w, B)": f"sp.log_softmax(w + r @ B)[{G}].sum()",
    "ordered_logistic_glm_lpmf(o | A, u, c)": f"ordinal(st.logistic, {ORDERS}, A @ u, {CUTS})",
    "hmm_marginal(B, G, softmax(u))": f"log(paths({HMM})[1].sum())",
    "hmm_marginal([[900, s], [t, 0]], [[1, 0], [0.5, 0.5]], [0, 1]')": "t + logaddexp(s, 0) - log(2)",
    "hmm_hidden_state_prob(B, G, softmax(u))": f"smoothed({HMM})",
}
FAULTS = {
    "categorical_lpmf(0 | softmax(u))": "the outcome is 0, but must be between 1 and 3",
    "categorical_lpmf({1, 1000000000 + (s > 0)} | softmax(u))": None,
    "categorical_lpmf(1 | exp(u))": None,
    "ordered_logistic_lpmf(M + 2 + (s > 0) | s, c)": None,
    "ordered_probit_lpmf(1 | s, -c)": None,
    "dirichlet_lpdf(softmax(u) | -exp(v))": None,
    "dirichlet_lpdf(softmax(u) | exp(w))": "dirichlet: sizes 3 and 2",
    "multinomial_lpmf({-1, 2} | softmax(w))": "y must be 0 or more in every element",
    "multi_normal_lpdf(u | v, A)": None,
    "multi_normal_lpdf(u | v, -S)": None,
    "multi_normal_lpdf(u | w, S)": "multi_normal: sizes 2 and 3",
    "multi_normal_cholesky_lpdf(u | v, S)": None,
    "lkj_corr_lpdf(S | 2)": None,
    "wishart_lpdf(W | N - 1 - exp(s), S)": None,
    "poisson_log_glm_lpmf(n | D, s, u)": "poisson_log_glm: sizes 2 and 3",
    "hmm_marginal(B, A, softmax(u))": None,
}
TABLE = Table(
    CASES,
    FAULTS,
    PRELUDE,
    st=stats,
    mvn=stats.multivariate_normal.logpdf,
    gp=lambda y, sigma, w: sum(
        stats.multivariate_normal.logpdf(row, cov=sigma / each) for row, each in zip(y, w, strict=True)
    ),
    **{
        each.__name__: each
        for each in (spd, correlation, log_factor_jacobian, lkj, lkj_of_factor, ordinal, dlm, paths, smoothed)
    },
)


@pytest.mark.parametrize("expression", CASES)
def test_value_and_gradient(expression):
    for n, m in ((3, 2), (9, 3), (2, 4)):
        TABLE.check(expression, n, m)


@pytest.mark.parametrize("expression", FAULTS)
def test_bad_arguments_reject_the_point_and_bad_sizes_end_the_run(expression):
    TABLE.check_fault(expression, FAULTS[expression])


@pytest.mark.parametrize(
    ("name", "cdf"),
    [("ordered_logistic", lambda x: 1 / (1 + mpmath.exp(-x))), ("ordered_probit", mpmath.ncdf)],
)
def test_ordinal_densities_keep_their_digits_in_far_tails(name, cdf):
    model = minippl.Model(
        f"data {{ int k; }} parameters {{ real eta; }} model {{ k ~ {name}(eta, [-1, 0.5]'); }}"
    )
    edges = [-mpmath.inf, -1, 0.5, mpmath.inf]
    for k, eta in itertools.product((1, 2, 3), (-40.0, 0.0, 40.0)):

        def exact(x, k=k):
            return mpmath.log(cdf(edges[k] - x) - cdf(edges[k - 1] - x))

        value, gradient = model.condition({"k": k}).log_density_gradient(np.array([eta]))
        with mpmath.workdps(450):
            at, h = mpmath.mpf(eta), mpmath.mpf(1e-20)
            expected = float(exact(at)), float((exact(at + h) - exact(at - h)) / (2 * h))
        assert (value, gradient[0]) == pytest.approx(expected, rel=1e-10, abs=1e-30)


def test_a_hidden_state_that_fades_and_returns():
    """The first state cannot be entered again. It falls 900 behind, and then explains the rest far better."""
    logs = np.array([[-300.0] * 3 + [0] * 4, [0] * 3 + [-300.0] * 4])
    model = minippl.Model("""
        data { matrix[2, 7] logs; }
        parameters { real<lower=0, upper=1> stay; }
        transformed parameters { matrix[2, 2] moves = [[stay, 1 - stay], [0, 1]]; }
        model { target += hmm_marginal(logs, moves, [1, 0]'); }
        generated quantities {
          row_vector[7] first = hmm_hidden_state_prob(logs, moves, [1, 0]')[1];
          array[7] int path = hmm_latent_rng(logs, moves, [1, 0]');
        }""")
    posterior = model.condition({"logs": logs})
    value, gradient = posterior.log_density_gradient([0.0])
    assert (value, gradient[0]) == pytest.approx((-900 + 8 * np.log(0.5), 3))
    fit = posterior.sample(draws=20, warmup=20, chains=1, seed=1, progress=False)
    assert (fit["path"] == 1).all() and np.allclose(fit["first"], 1)


def test_a_multivariate_tail_whose_square_overflows():
    source = "parameters { real a; } model { [exp(a), 0]' ~ multi_student_t(3, [0, 0]', [[1, 0], [0, 1]]); }"
    value, gradient = minippl.Model(source).condition({}).log_density_gradient([500.0])
    assert (value, gradient[0]) == pytest.approx((-np.log(2 * np.pi) - 2.5 * (1000 - np.log(3)), -5))
