"""Triangular systems. Only the triangle itself is read, whatever the rest of the matrix holds."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, copy, total
from minippl.compiler.ir.calls import routine
from minippl.library.define import function
from minippl.library.linalg.operands import (
    blas,
    by_columns,
    by_rows,
    computed,
    leading_size,
    operand,
    require_conformable,
    require_square,
)
from minippl.library.linalg.products import add_product

LEFT_DIVISION = "(matrix, vector|matrix) -> $2"
RIGHT_DIVISION = "(row_vector|matrix, matrix) -> $1"
_OTHER_SIDE = {"lower": "upper", "upper": "lower"}
_LEAST_BLAS_WORK = 96**3


def _beside(side: str, i: Any, size: Any) -> slice:
    """The part of row `i` that lies in the triangle, without the diagonal."""
    return slice(0, i) if side == "lower" else slice(i + 1, size)


@routine
def substitute(triangle: Stored, x: Stored, side: str, diagonal: str) -> None:
    """Overwrite a vector, or a matrix held by rows, with the solution. It has no gradient.

    `side` is lower or upper. `diagonal` is "stored", or "unit" to take it as ones.
    """
    size = len(triangle)
    if x.ndim == 2 and x.shape[1] > 1 and size * x.size >= _LEAST_BLAS_WORK:
        half = (side if by_columns(triangle) else _OTHER_SIDE[side])[0].upper()
        form = ("R", half, "T" if by_columns(triangle) else "N", "U" if diagonal == "unit" else "N")
        arrays = (triangle, leading_size(triangle), x, leading_size(x))
        blas("dtrsm", *form, x.shape[1], size, 1.0, *arrays, writes=x)
        return
    for step in range(size):
        i = step if side == "lower" else size - 1 - step
        solved, unsolved = _beside(side, i, size), _beside(_OTHER_SIDE[side], i, size)
        scale = 1.0 if diagonal == "unit" else 1 / triangle[i, i]
        if x.ndim == 2:
            add_product(x[i], -1.0, x[solved].T, triangle[i, solved])
            x[i] *= scale
        elif by_columns(triangle):
            found = x[i] * scale
            x[unsolved] -= triangle[unsolved, i] * found
            x[i] = found
        else:
            x[i] = (x[i] - total(triangle[i, solved] * x[solved])) * scale


def _solver(side: str) -> Any:
    @routine
    def solve(triangle: Stored, b: Stored, x: Stored) -> None:
        x[:] = b
        substitute(triangle, x, side, "stored")

    @solve.adjoint
    def _adjoint(triangle: Stored, b: Stored, x: Stored, d_triangle: Any, d_b: Any, d_x: Any) -> None:
        back = copy(d_x)
        substitute(triangle.T, back, _OTHER_SIDE[side], "stored")
        if d_b is not None:
            d_b += back
        if d_triangle is not None:
            target, half, left, right = d_triangle, side, back, x
            if by_columns(d_triangle):
                target, half, left, right = d_triangle.T, _OTHER_SIDE[side], x, back
            for i in range(len(x)):
                part = slice(0, i + 1) if half == "lower" else slice(i, len(x))
                if x.ndim == 1:
                    target[i, part] -= left[i] * right[part]
                else:
                    add_product(target[i, part], -1.0, right[part], left[i])

    solve.for_columns = lambda triangle, b: computed(solve, b.shape, triangle, b)
    return solve


_solve_lower, _solve_upper = _solver("lower"), _solver("upper")


def solve_lower(lower: Array, b: Array) -> Any:
    """`inverse(lower) @ b` for a vector or a matrix. The caller checks the sizes."""
    return computed(_solve_lower, b.shape, operand(lower), by_rows(b))


def solve_transposed(lower: Array, b: Array) -> Any:
    """`inverse(lower).T @ b` for a vector or a matrix. The caller checks the sizes."""
    return computed(_solve_upper, b.shape, operand(lower).T, by_rows(b))


def lower_triangle(matrix: Array) -> Array:
    return Array(matrix.shape, lambda i, j: ops.select(j <= i, matrix[i, j], 0.0))


def transposed(x: Array) -> Any:
    return x.T if x.ndim == 2 else x


def require_system(who: str, left: Array, right: Array, square: Array) -> None:
    require_square(who, square)
    require_conformable(who, left, right)


@function(LEFT_DIVISION)
def mdivide_left_tri_low(lower: Array, b: Array) -> Any:
    require_system("mdivide_left_tri_low", lower, b, lower)
    return solve_lower(lower, b)


@function(RIGHT_DIVISION)
def mdivide_right_tri_low(b: Array, lower: Array) -> Any:
    require_system("mdivide_right_tri_low", b, lower, lower)
    return transposed(solve_transposed(lower, transposed(b)))
