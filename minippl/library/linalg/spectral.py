"""Eigenvalues of symmetric matrices and singular values, from LAPACK.

Stan leaves the sign of each vector open. Here its first element that is clearly not zero is positive.
"""

from __future__ import annotations

import math
import sys
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, copy, empty
from minippl.compiler.ir.calls import routine
from minippl.compiler.ir.kernel import kernel
from minippl.library.define import function
from minippl.library.linalg.operands import (
    by_rows,
    computed,
    lapack,
    once,
    require_finite,
    require_symmetric,
    settled,
)
from minippl.library.linalg.products import matmul
from minippl.library.linalg.small_eigen import small_eigen

_NEGLIGIBLE = 1e-8
_LEAST_LAPACK_SIZE = 64


@kernel
def _leading_sign(vector: Stored) -> float:
    for i in range(len(vector)):
        if abs(vector[i]) > _NEGLIGIBLE:
            return ops.select(vector[i] < 0, -1.0, 1.0)
    return 1.0


def _ratio(a: Any, b: Any) -> Any:
    """Vectors that nothing uses must not make the gradient NaN where values repeat or vanish."""
    return ops.select(ops.eq(a, 0), 0.0, a / b)


@routine
def _eigen(matrix: Stored, vectors: Stored, values: Stored) -> None:
    """Each row of `vectors` is an eigenvector."""
    size = len(matrix)
    if size >= _LEAST_LAPACK_SIZE or not small_eigen(matrix, vectors, values):
        vectors[:] = matrix
        work, ints = empty(2 * size * size + 38 * size + 1), empty(5 * size + 3, type="int")
        space = (work, len(work), ints, len(ints))
        written = [vectors, values, work, ints]
        if not lapack("dsyevd", "V", "U", size, vectors, size, values, *space, writes=written):
            values[:] = math.nan
    for k in range(size):
        vectors[k] *= _leading_sign(vectors[k])


@_eigen.adjoint
def _eigen_adjoint(matrix: Stored, vectors: Stored, values: Stored, *d: Any) -> None:
    d_matrix, d_vectors, d_values = d
    turns = matmul(vectors, d_vectors.T)
    core = empty(*turns.shape)
    for i in range(len(values)):
        for j in range(len(values)):
            # Where two values nearly repeat, these must cancel before their gap magnifies them.
            turn = 0.5 * (turns[i, j] - turns[j, i])
            core[i, j] = ops.select(i == j, d_values[i], _ratio(turn, values[j] - values[i]))
    d_matrix += matmul(vectors.T, matmul(core, vectors))


@function("(matrix) -> tuple(matrix, vector)")
def eigendecompose_sym(matrix: Array, who: str = "eigendecompose_sym") -> Any:
    return once(_eigendecomposition, matrix, who)


def _eigendecomposition(matrix: Stored, who: str) -> Any:
    require_symmetric(who, matrix)
    require_finite(who, matrix)
    vectors, values = empty(*matrix.shape), empty(matrix.shape[0])
    _eigen(matrix, vectors, values)
    return settled(vectors).T, settled(values)


@function("(matrix) -> matrix")
def eigenvectors_sym(matrix: Array) -> Any:
    return eigendecompose_sym(matrix, "eigenvectors_sym")[0]


@function("(matrix) -> vector")
def eigenvalues_sym(matrix: Array) -> Any:
    return eigendecompose_sym(matrix, "eigenvalues_sym")[1]


@routine
def _singular(matrix: Stored, u: Stored, values: Stored, vt: Stored) -> None:
    """LAPACK sees the transpose, so its two sets of vectors change places."""
    (rows, columns), count = matrix.shape, len(values)
    if count == 0:
        return
    scratch, ints = copy(matrix), empty(8 * count, type="int")
    work = empty(4 * count * count + 71 * count + 32 * max(rows, columns))
    arrays = (scratch, columns, values, vt, columns, u, count, work, len(work), ints)
    if not lapack("dgesdd", "S", columns, rows, *arrays, writes=[scratch, values, vt, u, work, ints]):
        values[:] = math.nan
    for k in range(count):
        sign = _leading_sign(vt[k])
        vt[k] *= sign
        u[:, k] *= sign


@_singular.adjoint
def _singular_adjoint(matrix: Stored, u: Stored, s: Stored, vt: Stored, *d: Any) -> None:
    d_matrix, d_u, d_s, d_vt = d
    left, right = matmul(u.T, d_u), matmul(vt, d_vt.T)
    core = empty(*left.shape)
    for i in range(len(s)):
        for j in range(len(s)):
            turn = (left[i, j] - left[j, i]) * s[j] + s[i] * (right[i, j] - right[j, i])
            within = ops.select(i == j, d_s[i], _ratio(turn, (s[j] - s[i]) * (s[j] + s[i])))
            core[i, j] = within - _ratio(left[i, j], s[j]) - _ratio(right[j, i], s[i])
    d_matrix += matmul(matmul(u, core) + Array(u.shape, lambda i, k: _ratio(d_u[i, k], s[k])), vt)
    d_matrix += matmul(u, Array(vt.shape, lambda k, j: _ratio(d_vt[k, j], s[k])))


@function("(matrix) -> tuple(matrix, vector, matrix)")
def svd(matrix: Array, who: str = "svd") -> Any:
    return once(_svd, matrix, who)


def _svd(matrix: Stored, who: str) -> Any:
    rows, columns = matrix.shape
    require_finite(who, matrix)
    count = ops.minimum(rows, columns)
    u, values, vt = empty(rows, count), empty(count), empty(count, columns)
    _singular(matrix, u, values, vt)
    return settled(u), settled(values), settled(vt).T


@function("(matrix) -> matrix")
def svd_U(matrix: Array) -> Any:
    return svd(matrix, "svd_U")[0]


@function("(matrix) -> vector")
def singular_values(matrix: Array) -> Any:
    return svd(matrix, "singular_values")[1]


@function("(matrix) -> matrix")
def svd_V(matrix: Array) -> Any:
    return svd(matrix, "svd_V")[2]


@routine
def _pseudo_inverse(matrix: Stored, out: Stored) -> None:
    rows, columns = matrix.shape
    count = min(rows, columns)
    u, s, vt = empty(rows, count), empty(count), empty(count, columns)
    _singular(matrix, u, s, vt)
    noise = sys.float_info.epsilon * max(rows, columns)
    kept = Array(vt.shape, lambda k, j: ops.select(s[k] <= noise * s[0], 0.0, vt[k, j] / s[k]))
    out[:] = matmul(u, kept).T


@_pseudo_inverse.adjoint
def _pseudo_inverse_adjoint(a: Stored, p: Stored, d_a: Any, d_p: Any) -> None:
    """Golub and Pereyra's derivative, which holds while the rank stays the same."""
    left = matmul(d_p.T, matmul(p, p.T))
    right = matmul(p.T, matmul(p, d_p.T))
    d_a += left - matmul(a, matmul(p, left)) + right - matmul(right, matmul(p, a))
    d_a -= matmul(p.T, matmul(d_p, p.T))


@function("(matrix) -> matrix")
def generalized_inverse(matrix: Array) -> Any:
    matrix = by_rows(matrix)
    require_finite("generalized_inverse", matrix)
    return computed(_pseudo_inverse, matrix.T.shape, matrix)
