"""Linear algebra against NumPy and SciPy, with its gradients, on both sides of the switch to LAPACK."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support.expressions import Table
from threadpoolctl import threadpool_info, threadpool_limits

import minippl
from minippl.compiler.codegen.blas_threads import ONE_BLAS_THREAD
from minippl.compiler.codegen.workspace import Workspace


def conditioned(a):
    return a / (len(a) + 1) + 2 * np.eye(len(a))


def positive(a):
    return conditioned(a + a.T) + np.eye(len(a))


def shuffled(a):
    return conditioned(a)[::-1]


def signed_qr(matrix, mode):
    q, r = np.linalg.qr(matrix, mode)
    signs = np.ones(len(r))
    signs[: min(r.shape)] = np.sign(np.diagonal(r))
    return q * signs, r * signs[:, None]


def signed_svd(matrix):
    u, s, vt = np.linalg.svd(matrix, full_matrices=False)
    return u * np.sign(vt[:, 0]), s, vt.T * np.sign(vt[:, 0])


def signed_eigenvectors(matrix):
    vectors = np.linalg.eigh(matrix)[1]
    return vectors * np.sign(vectors[:1])


def gaps(first, second):
    return cdist(*(each.reshape(len(each), -1) for each in (first, second)))


def matern(order, gap):
    r = np.sqrt(order) * gap
    return (1 + r + (order == 5) * r**2 / 3) * np.exp(-r)


# G is well conditioned, H needs row exchanges, and S is positive definite.
PRELUDE = """
matrix[N, N] G = add_diag(A / (N + 1), 2);
matrix[N, N] H = G[reverse(linspaced_int_array(N, 1, N + (N == 0)))];
matrix[N, N] S = add_diag((A + A') / (N + 1), 3);
"""
DENSE = {
    "B * w": "B @ w",
    "D * w": "D @ w",
    "D' * u + (r * C)'": "D.T @ u + r @ C",
    "s > t ? D * w : D * q'": "D @ (w if s > t else q)",
    "D[1 : N / 2] * w": "D[: N // 2] @ w",
    "A * B": "A @ B",
    "B' * A'": "B.T @ A.T",
    "A[:, 1 : N / 2] * D[1 : N / 2]": "A[:, : N // 2] @ D[: N // 2]",
    "crossprod(B)": "B.T @ B",
    "cholesky_decompose(S)": "linalg.cholesky(positive(A))",
    "mdivide_left_tri_low(G, u)": "linalg.solve(tril(conditioned(A)), u)",
    "mdivide_left_tri_low(G, B)": "linalg.solve(tril(conditioned(A)), B)",
    "mdivide_right_tri_low(r, G')": "linalg.solve(triu(conditioned(A)), r)",
    "mdivide_right_tri_low(B', G')": "linalg.solve(triu(conditioned(A)), B).T",
    "mdivide_left_spd(S, B)": "linalg.solve(positive(A), B)",
    "inverse_spd(S)": "linalg.inv(positive(A))",
    "H \\ u": "linalg.solve(shuffled(A), u)",
    "B' / H": "B.T @ linalg.inv(shuffled(A))",
    "log_determinant(H)": "linalg.slogdet(shuffled(A))[1]",
    "determinant(H / 2)": "linalg.det(shuffled(A) / 2)",
}
SMALL = {
    "u * q": "outer(u, q)",
    "tcrossprod(B)": "B @ B.T",
    "multiply_lower_tri_self_transpose(B)": "tril(B) @ tril(B).T",
    "symmetrize_from_lower_tri(A)": "tril(A) + tril(A, -1).T",
    "quad_form(A, B) + quad_form_sym(S, B)": "B.T @ (A + positive(A)) @ B",
    "quad_form(A, u) + trace_quad_form(A, B)": "u @ A @ u + trace(B.T @ A @ B)",
    "trace_gen_quad_form(B' * C, A, B)": "trace(B.T @ C @ B.T @ A @ B)",
    "trace(B) + trace_dot(B, C')": "trace(B) + trace(B @ C.T)",
    "quad_form_diag(A, r)": "diag(r) @ A @ diag(r)",
    "diag_pre_multiply(u, diag_post_multiply(B, q))": "diag(u) @ B @ diag(q)",
    "rows_dot_product(B, C) + rows_dot_self(u)": "(B * C).sum(1) + u**2",
    "columns_dot_self(B) + columns_dot_product(q, w')": "(B * B).sum(0) + q * w",
    "columns_dot_self(u) + rows_dot_product(r, r)'": "[u @ u + r @ r]",
    "mdivide_right_spd(r, S)": "linalg.solve(positive(A), r)",
    "chol2inv(cholesky_decompose(S))": "linalg.inv(positive(A))",
    "log_determinant_spd(S)": "linalg.slogdet(positive(A))[1]",
    "inverse(H)": "linalg.inv(shuffled(A))",
    "matrix_power(G / 2, 3 * M)": "linalg.matrix_power(conditioned(A) / 2, 3 * M)",
    "matrix_exp(A)": "la.expm(A)",
    "scale_matrix_exp_multiply(s, 5 * (A - A'), B)": "la.expm(5 * s * (A - A.T)) @ B",
    "qr_thin_Q(B)": "signed_qr(B, 'reduced')[0]",
    "qr_thin(B).2": "signed_qr(B, 'reduced')[1]",
    "qr_Q(B)": "signed_qr(B, 'complete')[0]",
    "qr_R(B)": "signed_qr(B, 'complete')[1]",
    "eigenvalues_sym(A + A')": "linalg.eigvalsh(A + A.T)",
    "eigenvectors_sym(A + A')": "signed_eigenvectors(A + A.T)",
    "sum(eigenvalues_sym(s * identity_matrix(N)))": "s * N",
    "singular_values(B)": "linalg.svd(B, compute_uv=False)",
    "generalized_inverse(B)": "linalg.pinv(B)",
    "generalized_inverse(u * q)": "linalg.pinv(outer(u, q), 1e-12)",
}
NOT_EMPTY = {
    "is_inf((exp([s, t]) * rep_matrix(positive_infinity(), 2, M))[1])": "1",
    "svd_U(B)": "signed_svd(B)[0]",
    "svd(B).3": "signed_svd(B)[2]",
    "determinant(rep_matrix(D[1, 1], N + 1, N + 1))": "0",
    "gp_exp_quad_cov(x, exp(s), exp(t))": "exp(2 * s - (gaps(x, x) / exp(t)) ** 2 / 2)",
    "gp_exp_quad_cov(p, z, exp(s), exp(y))": "exp(2 * s - gaps(p / exp(y), z / exp(y)) ** 2 / 2)",
    "gp_exponential_cov(p, exp(s), exp(t))": "exp(2 * s - gaps(p, p) / exp(t))",
    "gp_matern32_cov(x, y, 2, exp(t))": "4 * matern(3, gaps(x, y) / exp(t))",
    "gp_matern52_cov(p, exp(s), exp(y))": "exp(2 * s) * matern(5, gaps(p / exp(y), p / exp(y)))",
    "gp_periodic_cov(p, 2, exp(s), exp(t))": "4 * exp(-2 * (sin(pi * gaps(p, p) / exp(t)) / exp(s)) ** 2)",
    "gp_dot_prod_cov(p, z, exp(s))": "exp(2 * s) + p @ z.T",
    "gp_dot_prod_cov(x, 0)": "outer(x, x)",
}
FAULTS = {
    "B * u": "the left side has 2 columns, but the right side has 3 rows",
    "r * w": "the left side has 3 columns",
    "cholesky_decompose(B)": "3 rows and 2 columns, but must be square",
    "G \\ w": "mdivide_left: the left side has 3 columns",
    "q / G": "mdivide_right: the left side has 2 columns",
    "mdivide_left_tri_low(B, w)": "must be square",
    "quad_form_diag(A, w)": "quad_form_diag: the left side",
    "diag_pre_multiply(w, B)": "diag_pre_multiply: sizes 2 and 3",
    "matrix_power(A, -1)": "must not be negative",
    "gp_exp_quad_cov(p, 1, x)": "gp_exp_quad_cov: sizes 2 and 3",
    "gp_dot_prod_cov(p, {u}, 1)": "gp_dot_prod_cov: sizes 2 and 3",
    "cholesky_decompose(G)": None,
    "cholesky_decompose(-S)": None,
    "cholesky_decompose(add_diag(rep_matrix(s * s, 200, 200), -1e-3))": None,
    "chol2inv(G)": None,
    "eigenvalues_sym(G)": None,
    "singular_values(B * not_a_number())": None,
    "gp_exp_quad_cov(x, 1, -exp(t))": None,
}
HELPERS = (conditioned, positive, shuffled, signed_qr, signed_svd, signed_eigenvectors, gaps, matern)
TABLE = Table(DENSE | SMALL | NOT_EMPTY, FAULTS, PRELUDE, **{each.__name__: each for each in HELPERS})


@pytest.mark.parametrize("expression", TABLE.cases)
def test_value_and_gradient(expression):
    empty = [] if expression in NOT_EMPTY else [(0, 2), (3, 0)]
    large = [(70, 41), (170, 33)] if expression in DENSE else []
    for n, m in [(1, 1), (2, 5), (4, 4), (11, 3), *empty, *large]:
        TABLE.check(expression, n, m)


@pytest.mark.parametrize(("expression", "message"), FAULTS.items())
def test_bad_arguments(expression, message):
    TABLE.check_fault(expression, message)


def test_products_and_solves_inside_a_loop_that_overwrites_their_arguments():
    prelude = """
    vector[N] state = u;
    matrix[N, N] P = crossprod(A) + identity_matrix(N);
    for (step in 1:M) {
      state = mdivide_left_tri_low(cholesky_decompose(P), A * state) + P \\ v;
      P = add_diag(quad_form_sym(P, A) / 9, 1 + dot_self(state) / 99);
    }
    """

    def recursion(a, state, v, steps):
        p = a.T @ a + np.eye(len(a))
        for _ in range(steps):
            state = np.linalg.solve(np.linalg.cholesky(p), a @ state) + np.linalg.solve(p, v)
            p = a.T @ p @ a / 9 + (1 + state @ state / 99) * np.eye(len(a))
        return state

    table = Table({"state": "recursion(A, u, v, M)"}, prelude=prelude, recursion=recursion)
    for n, m in [(1, 1), (3, 0), (5, 4)]:
        table.check("state", n, m)


def test_blas_has_one_thread_only_while_ours_run():
    def counts():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before = counts()
        with ONE_BLAS_THREAD.held():
            TABLE.check("A * B", 70, 41)
            assert counts() <= {1}
        assert counts() == before


def test_eigenvectors_of_awkward_matrices():
    model = minippl.Model("""
        data { int N; matrix[N, N] A; } parameters { real s; } model { s ~ std_normal(); }
        generated quantities { vector[N] values = eigenvalues_sym(A);
                               matrix[N, N] Q = eigenvectors_sym(A); }""")
    rng = np.random.default_rng(0)
    for size in (2, 3, 8, 21, 63):
        steps, noise = np.arange(size), rng.normal(size=(size, size))
        beside, scales = np.eye(size, k=1) + np.eye(size, k=-1), np.logspace(9, -9, size)
        for matrix in (
            *((noise + noise.T) * each for each in (1, 1e-300, 1e300, 0)),
            *(np.exp(-(np.subtract.outer(steps, steps) ** 2) * each) for each in (0, 1e-3, 1, 30)),
            np.diag(1 + abs(steps - size // 2)) + beside,  # whose values nearly repeat
            np.eye(size) + 1e-15 * beside,
            (np.eye(size) + 0.3 * beside) * np.outer(scales, scales),
        ):
            native = model.condition({"A": matrix}).native
            found = native.generate_draws(np.zeros((1, 1)), np.zeros((1, 0), int), Workspace())
            values, vectors, error = found["values"][0], found["Q"][0], 2e-14 * size * abs(matrix).max()
            np.testing.assert_allclose(values, np.linalg.eigvalsh(matrix), rtol=0, atol=error)
            np.testing.assert_allclose(matrix @ vectors, vectors * values, rtol=0, atol=error)
            np.testing.assert_allclose(vectors.T @ vectors, np.eye(size), rtol=0, atol=1e-13)
