"""Operators and container functions against NumPy and SciPy, with their gradients."""

import numpy as np
import pytest
from support.expressions import Table

ANY_SIZE = {
    "u + v - s": "u + v - s",
    "s - r * t + 2": "s - r * t + 2",
    "-B .* C / s": "-B * C / s",
    "s ./ u + v ./ u": "(s + v) / u",
    "(B .* B) .^ C": "(B * B) ** C",
    "2 .^ u + u .^ 3": "2.0**u + u**3",
    "B'": "B.T",
    "-k": "-k",
    "{-7 / (N + 2), -7 % (N + 2), 7 %/% -(N + 2)}": "[-(7 // (N + 2)), -(7 % (N + 2)), -(7 // (N + 2))]",
    "{s < t, s <= t, N > M, N >= M}": "[s < t, s <= t, N > M, N >= M]",
    "{N == 1.0, N != M, !N}": "[N == 1, N != M, N == 0]",
    "(N > 0) + (M > 0) - (s < t) / 1": "int(N > 0) + int(M > 0) - int(s < t)",
    "{rows(u), cols(u), rows(r), cols(r), rows(B), cols(B)}": "[N, 1, 1, N, N, M]",
    "{size(s), size(u), size(B), size(p), num_elements(p)}": "[1, N, N * M, N, N * M]",
    "append_array(dims(B), append_array(dims(r), dims(s)))": "[N, M, 1, N]",
    "size({(1, u), (2, v)})": "2",
    "dims(p)": "[N, M, 1]",
    "{sum(B), sum(k) / 2, prod(u), prod(k)}": "[B.sum(), trunc(k.sum() / 2), u.prod(), k.prod()]",
    "min(B)": "B.min(initial=inf)",
    "max(x)": "x.max(initial=-inf)",
    "{min(N, M), max(N, M) / 2, max(s, t)}": "[minimum(N, M), maximum(N, M) // 2, maximum(s, t)]",
    "{dot_product(u, r), dot_self(r), r * u}": "[u @ r, r @ r, u @ r]",
    "{norm1(u), norm2(x), distance(u, r)}": "[abs(u).sum(), la.norm(x), la.norm(u - r)]",
    "squared_distance(u, v) + distance(u, u)": "(u - v) @ (u - v)",
    "cumulative_sum(u)": "cumsum(u)",
    "cumulative_sum(k)": "cumsum(k)",
    "log_sum_exp(B * 300)": "logaddexp.reduce(B.ravel() * 300)",
    "log_sum_exp(u)": "logaddexp.reduce(u)",
    "log_sum_exp([s, negative_infinity()])": "s",
    "log_sum_exp([s, t])": "logaddexp(s, t)",
    "log_sum_exp(append_row(w, log_sum_exp(u + negative_infinity())))": "logaddexp.reduce(w)",
    "softmax(u + 800)": "exp(u - logaddexp.reduce(u))",
    "rep_vector(s, N) + rep_row_vector(t, N)'": "full(N, s + t)",
    "rep_matrix(u, M) + 2 * rep_matrix(q, N) + rep_matrix(s, N, M)": "u[:, None] + 2 * q + s",
    "rep_array(w, N)": "nested(tile(w, (N, 1)))",
    "rep_array(N > 1, N, M)": "nested(full((N, M), N > 1))",
    "zeros_vector(N) + ones_row_vector(N)' + to_vector(ones_int_array(N))": "full(N, 2)",
    "identity_matrix(N) + diag_matrix(u)": "diag(u + 1)",
    "add_diag(A, r) + add_diag(A, s)": "2 * A + diag(r + s)",
    "add_diag(B, s)": "B + s * eye(N, M)",
    "diagonal(B)": "diagonal(B)",
    "head(x, N / 2)": "x[: N // 2]",
    "tail(p, N / 2)": "nested(p[N - N // 2 :])",
    "reverse(u)": "u[::-1]",
    "reverse(p)": "nested(p[::-1])",
    "append_row(s, append_row(append_row(u, w), t))": "r_[s, u, w, t]",
    "append_col(s, append_col(r, q))": "r_[s, r, q]",
    "append_row(q, append_row(B, C))": "vstack([q, B, C])",
    "append_col(append_col(u, v), append_col(B, A))": "column_stack([u, v, B, A])",
    "append_array(k, x)": "r_[k, x]",
    "append_array(p, z)": "nested(vstack([p, z]))",
    "to_vector(B) + to_row_vector(C')'": "B.ravel('F') + C.ravel()",
    "to_vector(k) / 2": "k / 2",
    "to_array_1d(B)": "B.ravel('F')",
    "to_array_1d(to_array_2d(B))": "B.ravel()",
    "to_matrix(B, M, N)": "B.reshape(M, N, order='F')",
    "to_matrix(B, M, N, N < 0)": "B.ravel('F').reshape(M, N)",
    "to_matrix({u, v})": "c_[u, v]",
    "to_vector_array(B)": "nested(B.T)",
    "to_matrix(to_row_vector_array(B))": "B",
    "to_matrix(u) * to_matrix(q)": "outer(u, q)",
    "sort_asc(u)": "sort(u)",
    "sort_desc(k)": "sort(k)[::-1]",
    "sort_indices_asc(k)": "argsort(k, kind='stable') + 1",
    "sort_indices_desc(r)": "argsort(-r) + 1",
    "csr_extract_w(add_diag(0 * D, s))": "full(minimum(N, M), s)",
    "csr_extract_v(thinned)": "sparse.csr_array(D * (D > 0)).indices + 1",
    "csr_extract(thinned).3": "sparse.csr_array(D * (D > 0)).indptr + 1",
    "csr_to_dense_matrix(N, M, s * W, V, U)": "s * D * (D > 0)",
    "csr_matrix_times_vector(N, M, s * W, V, U, w)": "s * (D * (D > 0)) @ w",
}
NOT_EMPTY = {
    "{mean(B), variance(B), sd(x)}": "[B.mean(), B.var(ddof=int(N > 1)), x.std(ddof=int(N > 1))]",
    "{min(k), max(k), rank(k, N), rank(u, 1)}": "[k.min(), k.max(), (k < k[-1]).sum(), (u < u[0]).sum()]",
    "softmax(p)": "nested(sp.softmax(p, axis=1))",
    "log_softmax(r * 400)": "sp.log_softmax(r * 400)",
    "log_mix(softmax(u), v - 900)": "sp.logsumexp(v - 900, b=sp.softmax(u))",
    "log_mix(softmax(w), p)": "sp.logsumexp(p, b=sp.softmax(w), axis=1).sum()",
    "log_mix([0, 1], [s + 2000, t])": "t",
    "quantile(D[:, 1], {0, 0.3, 0.5, 1})": "quantile(D[:, 0], [0, 0.3, 0.5, 1])",
    "one_hot_vector(N, N) + uniform_simplex(N)": "eye(N)[-1] + 1 / N",
    "linspaced_array(N, -1, 2.5)": "linspace(-1, 2.5, N) if N > 1 else [2.5]",
    "is_nan(max({s, not_a_number(), t})) + is_nan(log_sum_exp({s, not_a_number(), t}))": "2",
    "linspaced_int_array(5, 1, 10)": "[1, 3, 5, 7, 9]",
    "linspaced_int_array(5, 2, 3)": "[2, 2, 2, 3, 3]",
    "segment(u, 2, N - 1)": "u[1:]",
    "row(B, N) + sub_row(C, 1, 1, M)": "B[-1] + C[0]",
    "col(B, M) + sub_col(C, 1, 1, N)": "B[:, -1] + C[:, 0]",
    "block(B, 2, 1, N - 1, M)": "B[1:]",
}
FAULTS = {
    "u + w": "add: sizes 3 and 2 must be equal",
    "B .* A": "sizes 2 and 3",
    "N / (M - 2)": "divided by zero",
    "N % (M - 2)": "divided by zero",
    "dot_product(u, w)": "dot_product: sizes 3 and 2",
    "mean(head(u, 0))": "mean: the argument has no elements",
    "max(head(k, 0))": "max: the argument has no elements",
    "rep_vector(s, -N)": "must not be negative",
    "head(u, 4)": "head: cannot take 4",
    "tail(u, -1)": "tail: cannot take -1",
    "segment(u, 3, 2)": "cannot take 2 from position 3 when there are 3",
    "col(B, 3)": "col: index 3 is out of range",
    "block(B, 0, 1, 1, 1)": "block: cannot take",
    "append_row(A, B)": "append_row: sizes 3 and 2",
    "append_col(B, w)": "append_col: sizes 3 and 2",
    "append_array(p, {u})": "append_array: sizes 2 and 3",
    "add_diag(A, w)": "add_diag: sizes 3 and 2",
    "to_matrix(u, 2, 2)": "to_matrix: sizes 3 and 4",
    "rank(u, 4)": "rank: index 4",
    "csr_matrix_times_vector(1, M, [1]', {3}, {1, 2}, w)": "column 3 is out of range",
    "csr_matrix_times_vector(2, M, [1]', {1}, {1, 9, 2}, w)": "row 3 starts before",
    "csr_to_dense_matrix(1, M, [s]', {1}, {1, 3})": "row starts run from 1 to 3",
    "sort_asc(append_row(u, not_a_number()))": None,
    "log_mix([s * s + 1.5, 0], q)": None,
}
PRELUDE = """
matrix[N, M] thinned = fmax(D, 0);
int count = size(csr_extract_w(thinned));
vector[count] W = csr_extract_w(thinned);
array[count] int V = csr_extract_v(thinned);
array[N + 1] int U = csr_extract_u(thinned);
"""
TABLE = Table(ANY_SIZE | NOT_EMPTY, FAULTS, PRELUDE)


@pytest.mark.parametrize("expression", TABLE.cases)
def test_value_and_gradient(expression):
    empty = [(0, 2), (3, 0)] if expression in ANY_SIZE else []
    for n, m in [(1, 1), (2, 5), (19, 9), *empty]:
        with np.errstate(invalid="ignore"):
            TABLE.check(expression, n, m)


@pytest.mark.parametrize(("expression", "message"), FAULTS.items())
def test_bad_arguments(expression, message):
    TABLE.check_fault(expression, message)
