"""Powers and the exponential of a square matrix."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, copy, empty, table, total, zeros
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.calls import routine
from minippl.compiler.ir.kernel import kernel
from minippl.library.containers.building import identity_matrix
from minippl.library.define import function
from minippl.library.linalg.lu import factorise, solve_in_place
from minippl.library.linalg.operands import (
    by_rows,
    computed,
    require_conformable,
    require_finite,
    require_square,
)
from minippl.library.linalg.products import add_matrix_product, matmul

# The Padé approximant of this degree is exact to rounding up to this norm (Higham, 2005).
_DEGREE, _GREATEST_NORM = 9, 2.09
_PADE = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]
_MOST_HALVINGS = 1024


@kernel
def _product(left: Array, right: Array) -> Any:
    result = zeros(*left.shape)
    add_matrix_product(result, 1.0, left, right)
    return result


@kernel
def _norm(matrix: Stored) -> float:
    largest = 0.0
    for i in range(len(matrix)):
        largest = max(largest, total(abs(matrix[i])))
    return largest


@routine
def _exponential(matrix: Stored, out: Stored) -> None:
    """Halve the matrix until the approximant holds, and square the result as often."""
    halvings = min(
        max(int(ops.ceil(ops.log(_norm(matrix) / _GREATEST_NORM) / math.log(2))), 0), _MOST_HALVINGS
    )
    small = matrix * 0.5**halvings
    square, power, weights = _product(small, small), identity_matrix(len(matrix)), table(_PADE)
    even, odd = power * weights[0], power * weights[1]
    for k in range(1, _DEGREE // 2 + 1):
        power[:] = _product(power, square)
        even += power * weights[2 * k]
        odd += power * weights[2 * k + 1]
    odd[:] = _product(small, odd)
    out[:] = even + odd
    solve_in_place(factorise(even - odd), out)
    for _ in range(halvings):
        out[:] = _product(out, out)


@_exponential.adjoint
def _exponential_adjoint(matrix: Stored, out: Stored, d_matrix: Any, d_out: Any) -> None:
    """The derivative in a direction E is the corner of the exponential of [[A, E], [0, A]]."""
    size, scale = len(matrix), _norm(d_out)
    if scale != 0:
        blocks, result = zeros(2 * size, 2 * size), empty(2 * size, 2 * size)
        blocks[:size, :size] = matrix.T
        blocks[size:, size:] = matrix.T
        blocks[:size, size:] = d_out / scale
        _exponential(blocks, result)
        d_matrix += result[:size, size:] * scale


@function("(matrix) -> matrix")
def matrix_exp(matrix: Array, who: str = "matrix_exp") -> Any:
    require_square(who, matrix)
    return computed(_exponential, matrix.shape, by_rows(matrix))


@function("(matrix, matrix) -> matrix")
def matrix_exp_multiply(matrix: Array, b: Array, who: str = "matrix_exp_multiply") -> Any:
    require_conformable(who, matrix, b)
    return matmul(matrix_exp(matrix, who), b)


@function("(real, matrix, matrix) -> matrix")
def scale_matrix_exp_multiply(scale: Any, matrix: Array, b: Array) -> Any:
    return matrix_exp_multiply(scale * matrix, b, "scale_matrix_exp_multiply")


@function("(matrix, int) -> matrix")
@kernel
def matrix_power(matrix: Array, exponent: int) -> Any:
    require_square("matrix_power", matrix)
    require(exponent >= 0, "matrix_power: the power is {}, but must not be negative", exponent, fatal=True)
    square, result = copy(matrix), identity_matrix(len(matrix))
    require_finite("matrix_power", square)
    while exponent > 0:
        if exponent % 2 == 1:
            result[:] = matmul(result, square)
        exponent //= 2
        if exponent > 0:
            square[:] = matmul(square, square)
    return result
