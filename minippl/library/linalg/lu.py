"""General square matrices: solves, inverses and determinants, by elimination with row exchanges."""

from __future__ import annotations

from typing import Any, NamedTuple

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, copy, elementwise, empty, total
from minippl.compiler.ir.calls import routine
from minippl.compiler.ir.kernel import kernel
from minippl.library.containers.building import identity_matrix
from minippl.library.containers.reductions import prod
from minippl.library.containers.slicing import diagonal
from minippl.library.define import function
from minippl.library.linalg.operands import by_rows, computed, lapack, operand, require_square, settled
from minippl.library.linalg.products import add_matrix_product, add_outer
from minippl.library.linalg.triangular import LEFT_DIVISION, require_system, substitute, transposed

_LEAST_LAPACK_SIZE = 128


class Factors(NamedTuple):
    """Both triangles in one matrix, held by columns, and the row that each row was exchanged with."""

    triangles: Any
    swaps: Any


@kernel
def _exchange(x: Stored, i: int, j: int) -> None:
    if x.ndim == 1:
        x[i], x[j] = x[j], x[i]
    elif i != j:
        for k in range(x.shape[1]):
            x[i, k], x[j, k] = x[j, k], x[i, k]


@routine
def _eliminate(triangles: Stored, swaps: Stored) -> None:
    size = len(triangles)
    if size >= _LEAST_LAPACK_SIZE:
        lapack("dgetrf", size, size, triangles, size, swaps, writes=[triangles, swaps])
        # Its ints count from 1. They come two to a word, unless SciPy was built with 64-bit ones.
        is_packed = swaps[0] >> 32 > 0
        for i in reversed(range(size)):
            swaps[i] = ops.select(is_packed, swaps[i // 2] >> (32 * (i % 2)) & 0xFFFFFFFF, swaps[i]) - 1
        return
    for j in range(size):
        best = j
        for i in range(j + 1, size):
            best = ops.select(abs(triangles[i, j]) > abs(triangles[best, j]), i, best)
        swaps[j] = best
        _exchange(triangles, j, best)
        if triangles[j, j] != 0:
            pivot, below = triangles[j, j], triangles[j + 1 :, j]
            below /= pivot
            add_outer(triangles[j + 1 :, j + 1 :], -1.0, below, triangles[j, j + 1 :])


def factorise(matrix: Array) -> Factors:
    """The factors of a square matrix. They carry no gradient, and a singular one gives infinite solutions."""
    triangles = copy(elementwise(ops.with_partials, matrix.T)).T
    swaps = empty(matrix.shape[0], type="int")
    _eliminate(triangles, swaps)
    return Factors(settled(triangles), settled(swaps))


@kernel
def solve_in_place(factors: Factors, x: Stored) -> None:
    """For a vector, or a matrix held by rows. It has no gradient."""
    for i in range(len(x)):
        _exchange(x, i, factors.swaps[i])
    substitute(factors.triangles, x, "lower", "unit")
    substitute(factors.triangles, x, "upper", "stored")


@kernel
def _transposed_solution(factors: Factors, b: Array) -> Any:
    x = copy(b)
    substitute(factors.triangles.T, x, "lower", "stored")
    substitute(factors.triangles.T, x, "upper", "unit")
    for i in reversed(range(len(x))):
        _exchange(x, i, factors.swaps[i])
    return x


# These routines take the matrix beside its factors, so that the gradient has somewhere to go.
@routine
def _solve(matrix: Stored, b: Stored, triangles: Stored, swaps: Stored, x: Stored) -> None:
    x[:] = b
    solve_in_place(Factors(triangles, swaps), x)


@_solve.adjoint
def _solve_adjoint(matrix: Stored, b: Stored, triangles: Stored, swaps: Stored, x: Stored, *d: Any) -> None:
    d_matrix, d_b, _, _, d_x = d
    back = _transposed_solution(Factors(triangles, swaps), d_x)
    if d_b is not None:
        d_b += back
    if d_matrix is not None and x.ndim == 1:
        add_outer(d_matrix, -1.0, back, x)
    elif d_matrix is not None:
        add_matrix_product(d_matrix, -1.0, back, x.T)


@routine
def _log_determinant(matrix: Stored, triangles: Stored, swaps: Stored, out: Stored) -> None:
    out[0] = total(elementwise(lambda x: ops.log(abs(x)), diagonal(triangles)))


@_log_determinant.adjoint
def _log_determinant_adjoint(matrix: Stored, triangles: Stored, swaps: Stored, out: Stored, *d: Any) -> None:
    d_matrix, _, _, d_out = d
    if d_matrix is not None:
        d_matrix += _transposed_solution(Factors(triangles, swaps), d_out[0] * identity_matrix(len(matrix)))


def solve(matrix: Array, b: Array) -> Any:
    """`inverse(matrix) @ b` for a vector or a matrix. The caller checks the sizes."""
    matrix = operand(matrix)
    return computed(_solve, b.shape, matrix, by_rows(b), *factorise(matrix))


@function(LEFT_DIVISION)
def mdivide_left(matrix: Array, b: Array) -> Any:
    require_system("mdivide_left", matrix, b, matrix)
    return solve(matrix, b)


def mdivide_right(b: Array, matrix: Array) -> Any:
    require_system("mdivide_right", b, matrix, matrix)
    return transposed(solve(matrix.T, transposed(b)))


@function("(matrix) -> matrix")
def inverse(matrix: Array) -> Any:
    require_square("inverse", matrix)
    return solve(matrix, identity_matrix(matrix.shape[0]))


@function("(matrix) -> real")
def log_determinant(matrix: Array) -> Any:
    """Of the determinant's absolute value."""
    require_square("log_determinant", matrix)
    matrix = operand(matrix)
    return computed(_log_determinant, [1], matrix, *factorise(matrix))[0]


@function("(matrix) -> real")
def determinant(matrix: Array) -> Any:
    require_square("determinant", matrix)
    matrix = operand(matrix)
    triangles, swaps = factorise(matrix)
    value = prod(diagonal(triangles) * Array(swaps.shape, lambda i: ops.select(ops.eq(swaps[i], i), 1, -1)))
    return ops.with_partials(value, (computed(_log_determinant, [1], matrix, triangles, swaps)[0], value))
