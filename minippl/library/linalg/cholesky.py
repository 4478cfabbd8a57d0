"""Symmetric positive definite matrices: the Cholesky factor, and what is computed from it."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, elementwise, empty, stored, total
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.calls import routine
from minippl.compiler.ir.kernel import kernel
from minippl.library.containers.building import identity_matrix
from minippl.library.containers.slicing import diagonal
from minippl.library.define import function
from minippl.library.linalg.operands import computed, lapack, operand, require_square, require_symmetric
from minippl.library.linalg.products import PASS, add_product, four_dots, matmul
from minippl.library.linalg.triangular import (
    LEFT_DIVISION,
    RIGHT_DIVISION,
    require_system,
    solve_lower,
    solve_transposed,
    transposed,
)

CHOLESKY = "_factor"  # the name of its routine

_LEAST_LAPACK_SIZE = 160


@routine
def _factor(matrix: Stored, lower: Stored) -> None:
    size = len(matrix)
    lower[:] = 0.0
    if size >= _LEAST_LAPACK_SIZE:
        for i in range(size):
            lower[i, : i + 1] = matrix[i, : i + 1]
        if not lapack("dpotrf", "U", size, lower, size, writes=[lower]):
            lower[size - 1, size - 1] = math.nan
        return
    for j in range(size):
        square = matrix[j, j] - total(lower[j, :j] ** 2)
        lower[j, j] = ops.sqrt(square)
        scale = 1 / lower[j, j]
        for group in range((size - j + 2) // 4):
            i, dots = four_dots(lower, lower[j, :j], j + 1 + 4 * group)
            for k in PASS:
                lower[i[k], j] = (matrix[i[k], j] - dots[k]) * scale


@_factor.adjoint
def _factor_adjoint(matrix: Stored, lower: Stored, d_matrix: Any, d_lower: Any) -> None:
    """d_lower is the lower triangle of `s @ lower` for one symmetric s, which is twice the gradient.

    Each row of s follows from the rows below it, with a fifth of the work of the usual formula by BLAS.
    As in Stan, only the lower triangle receives the gradient.
    """
    size = len(matrix)
    s = empty(size, size)
    for j in reversed(range(size)):
        row, column, scale = s[j, j + 1 :], lower[j + 1 :, j], 1 / lower[j, j]
        row[:] = d_lower[j + 1 :, j] * scale
        add_product(row, -scale, s[j + 1 :, j + 1 :].T, column)
        remainder = d_lower[j, j]
        for i in range(len(row)):
            remainder -= column[i] * row[i]
            s[j + 1 + i, j] = row[i]
        s[j, j] = remainder * scale
    for i in range(size):
        d_matrix[i, :i] += s[i, :i]
        d_matrix[i, i] += 0.5 * s[i, i]


def unchecked_cholesky(matrix: Array) -> Any:
    """The lower factor of a square matrix's lower triangle. See `is_factored` for whether there is one."""
    return computed(_factor, matrix.shape, operand(matrix))


@kernel
def is_factored(lower: Stored) -> Any:
    failures = 0
    for i in range(len(lower)):
        failures += not 0 < lower[i, i] < math.inf
    return failures == 0


@function("(matrix) -> matrix")
def cholesky_decompose(matrix: Array, who: str = "cholesky_decompose", balanced: bool = False) -> Any:
    """If `balanced`, the gradient is shared equally between the two triangles."""
    matrix = operand(matrix)
    require_symmetric(who, matrix)
    lower = unchecked_cholesky(symmetrised(matrix) if balanced else matrix)
    require(is_factored(lower), f"{who}: the matrix is not positive definite")
    return lower


def symmetrised(matrix: Array) -> Any:
    matrix = stored(matrix)
    return 0.5 * (matrix + matrix.T)


def inverse_from_factor(lower: Array) -> Any:
    root = solve_lower(lower, identity_matrix(lower.shape[0]))
    return matmul(root.T, root)


@function("(matrix) -> matrix")
@kernel
def chol2inv(matrix: Array) -> Any:
    require_square("chol2inv", matrix)
    lower = matrix
    for i in range(len(lower)):
        for j in range(i + 1, len(lower)):
            message = "chol2inv: element [{}, {}] is {}, but the matrix must be lower triangular"
            require(lower[i, j] == 0, message, i + 1, j + 1, lower[i, j])
    return inverse_from_factor(lower)


@function("(matrix) -> matrix")
def inverse_spd(matrix: Array) -> Any:
    return inverse_from_factor(cholesky_decompose(matrix, "inverse_spd", balanced=True))


@function("(matrix) -> real")
def log_determinant_spd(matrix: Array) -> Any:
    lower = cholesky_decompose(matrix, "log_determinant_spd", balanced=True)
    return 2 * total(elementwise(ops.log, diagonal(lower)))


def _solve(who: str, matrix: Array, b: Array) -> Any:
    lower = cholesky_decompose(matrix, who, balanced=True)
    return solve_transposed(lower, solve_lower(lower, b))


@function(LEFT_DIVISION)
def mdivide_left_spd(matrix: Array, b: Array) -> Any:
    require_system("mdivide_left_spd", matrix, b, matrix)
    return _solve("mdivide_left_spd", matrix, b)


@function(RIGHT_DIVISION)
def mdivide_right_spd(b: Array, matrix: Array) -> Any:
    require_system("mdivide_right_spd", b, matrix, matrix)
    return transposed(_solve("mdivide_right_spd", matrix, transposed(b)))
