"""Arithmetic, indexing, assignment, loops and tuples, against NumPy. N is 3 and M is 2."""

import pytest
from support.expressions import Table

ARITHMETIC = {
    "{7 / 2, -7 / 2, 7 %/% -2, -7 % 3, 7 % -3, 2 * 7 %/% 2, 2 * 7 / 4}": "[3, -3, -3, -1, 1, 6, 3]",
    "{(N + 4) / M, -N / M, -N % M, N * N %/% M, abs(-N) / M, sum({N, M}) / M}": "[3, -1, -1, 3, 1, 2]",
    "{M ^ -1, -M ^ 2, M ^ N ^ M, N ^ 1 / M, 1_000 * .5, 1. / M}": "[0.5, -4, 512, 1.5, 500, 0.5]",
    "{(N > 0 ? N : 0.5) / M, {N, 0.5}[1] / M, [N][1] / M, min(N, 4) / M}": "[1.5, 1.5, 1.5, 1]",
    "{falling_factorial(N, 1) / M, rising_factorial(N, M) / 5, choose(N, M) / M}": "[1, 2, 1]",
    "{(N > M) + (s < s) + !N, N && M, 0 || M, N > M == 1, (N > M) / 2, -(N > M)}": "[1, 1, 1, 1, 0, -1]",
    "{N < 0 && u[9] > 0, N > 0 || u[9] > 0, N > 0 ? s : u[9], N < 0 ? 1 : M < 0 ? 2 : 3}": "[0, 1, s, 3]",
    "real a = N; int b = N; a /= M; b /= M; b *= 5; b -= 1; {a, b}": "[1.5, 4]",
    "int a; real b; vector[M] c; {a / 1024, is_nan(b), is_nan(c[2])}": "[-(2**21), 1, 1]",
    "s > 99 ? sqrt(-exp(s)) : t": "t",
    "A * u ./ v": "A @ u / v",
    "-u' * v + r * A' * u": "-u @ v + r @ A.T @ u",
    "s * A \\ u .* v": "s * linalg.solve(A, u) * v",
    "r / A + 2. / r": "r @ linalg.inv(A) + 2 / r",
    "{logical_and(N, 0), logical_and(N, M), logical_or(0, M)}": "[0, 1, 1]",
    "-exp(u) .^ 2 .^ t": "-exp(u) ** 2**t",
}
INDEXING = {
    "A[{3, 1}, {2, 2, 1}]": "A[ix_([2, 0], [1, 1, 0])]",
    "A[{3, 1}][{2, 2, 1}]": "A[[0, 0, 2]]",
    "A[2, {3, 1}] * A[2:, 1]": "A[1, [2, 0]] @ A[1:, 0]",
    "A[:M, ][2][M:]": "A[1, 1:]",
    "p[{3, 1}, 2]": "p[[2, 0], 1]",
    "p[2:3][1]": "p[1]",
    "{A, A'}[2, 1:2, 3]": "A[2, :2]",
    "{size(u[7:2]), size(x[N + 1:]), rows(A[2:1]), cols(A[2:1])}": "[0, 0, 0, 3]",
    "array[3] int i = {3, 1, 2}; u[i[i]]": "u[[1, 2, 0]]",
}
ASSIGNMENT = {
    "vector[N] a = u; a[2:3] = a[1:2]; a": "u[[0, 0, 1]]",
    "vector[N] a = u; a[2:3] += a[1:2]; a": "u + r_[0, u[:2]]",
    "vector[N] a = u; a = reverse(a); a -= a[1]; a": "u[::-1] - u[2]",
    "vector[N] a = u; a[{3, 1, 2}] = a; a .*= a; a": "u[[1, 2, 0]] ** 2",
    "vector[N] a = u; a[{1, 1}] += w; a": "u + r_[w[1], 0, 0]",
    "vector[N] a = u; vector[N] b = a; a[1] = s; b ./= a; b": "u / r_[s, u[1:]]",
    "matrix[N, N] a = A; a = a'; a *= a; a /= s; a": "A.T @ A.T / s",
    "matrix[N, N] a = A; a += a'; a[1] = a[, 2]'; a": "vstack([(A + A.T)[1], (A + A.T)[1:]])",
    "row_vector[N] a = r; a *= A; a /= A'; a": "r @ A @ linalg.inv(A.T)",
    "array[3] int i = {2, 3, 1}; i[i] = {7, 8, 9}; i[i[2] - 6] = 0; i": "[0, 7, 8]",
    "array[N] vector[M] a = p; a[:, 1] = x; a[3] = a[1]; a": "nested(c_[x, p[:, 1]][[0, 1, 0]])",
    "array[N] real a = k; a[1] /= 2; a": "k / [2, 1, 1]",
}
LOOPS = {
    "real a = s; for (i in 5:2) a = t; a": "s",
    "real a = 1; for (i in 1:N) { if (i == 2) continue; a *= u[i]; }; a": "u[0] * u[2]",
    "real a = 1; for (i in 1:N) for (j in 1:N) { if (j > i) break; a *= A[i, j]; }; a": (
        "prod(A[tril_indices(3)])"
    ),
    "real a = s; int n = 0; while (1) { n += 1; if (n == 2) continue; a = sin(a); if (n > 3) break; }; a": (
        "sin(sin(sin(s)))"
    ),
    "int n = 2; real a = 0; for (i in 1:n) { if (i < 4) n += 1; a += s; }; a": "5 * s",
    "real a = 0; for (b in B) a = a * s + b; a": "polyval(B.ravel(), s)",
    "real a = 0; for (b in p) for (c in b) a = a * s + c; a": "polyval(p.ravel(), s)",
    "vector[N] a = u; for (i in 1:4) a = tanh(A * a); a": "tanh(A @ tanh(A @ tanh(A @ tanh(A @ u))))",
    "real a = 0; for (i in 1:N) { vector[i] b = u[:i]; a += prod(b); }; a": "cumprod(u).sum()",
    'real a; profile("p") { a = s * t; }; a': "s * t",
    "target += u; target += {A, A}; target() * t": "(u.sum() + 2 * A.sum()) * (1 + t)",
}
TUPLES = {
    "real a = s; real b = t; (a, b) = (b, a * b); {a, b}": "[t, s * t]",
    "vector[N] a = u; (a[1], a[2:3]) = (a[3], a[1:2]); a": "u[[2, 0, 1]]",
    "tuple(real, vector[N]) a = (N, u); a.1 /= 2; a.2[2] = s; a.1 * a.2": "1.5 * r_[u[0], s, u[2]]",
    "tuple(int, tuple(real, real)) a = (1, (s, t)); for (i in 1:3) a.2 = (a.2.2, a.2.1 + i); a.2.1 * a.1": (
        "t + 2"
    ),
    "array[2] tuple(real, vector[M]) a = {(1, w), (t, q')}; a[1] = a[2]; a[2].1 = s; a[1].1 * a[1].2": (
        "t * q"
    ),
    "real a = 0; for (b in {(1, s), (2, t)}) a += b.1 * b.2; a": "s + 2 * t",
    "(N > 0 ? (1, u) : (s, v)).1 / 2": "0.5",
}
FAULTS = {
    "u[N + 1]": "has indices from 1 to 3",
    "u[{1, 0}]": "indices start at 1",
    "u[2:N + 1]": "an end of",
    "vector[M] a = u; a": "has size 2, but is given a value of size 3",
    "N / (M - 2)": "divided by zero",
    "vector[M - N] a; s": "must not be negative",
    "int a = N; for (i in 1:9) a *= a; a": "overflows",
    'if (s < 99) fatal_error("N is ", N, " {}"); s': "N is 3 {}",
    'if (s < 99) reject("no"); s': None,
    "normal_lpdf(s | 0, -exp(t))": None,
}
TABLES = [Table(each) for each in (ARITHMETIC | INDEXING, ASSIGNMENT | TUPLES)] + [Table(LOOPS, FAULTS)]


@pytest.mark.parametrize(("table", "case"), [(table, case) for table in TABLES for case in table.cases])
def test_value_and_gradient(table, case):
    table.check(case, 3, 2)


@pytest.mark.parametrize("case", FAULTS)
def test_fault(case):
    TABLES[-1].check_fault(case, FAULTS[case])
