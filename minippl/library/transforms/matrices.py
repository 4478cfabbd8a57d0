"""Transforms of the constrained matrix types."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, empty, stored, total
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, log, log1p, sqrt, with_partials
from minippl.library.containers.slicing import diagonal
from minippl.library.linalg.cholesky import is_factored, unchecked_cholesky
from minippl.library.transforms.kinds import Transform
from minippl.library.transforms.vectors import (
    SIMPLEX,
    every,
    free_sum_to_zero,
    is_near,
    one_fewer,
    sum_to_zero,
    sums_to_zero,
)


def by_columns(u: Array, rows: Any, columns: Any) -> Any:
    """The free values as a matrix that they fill column by column, as Stan's do."""
    u = stored(u)
    return Stored(u.buffer, (rows, columns), u.offset, (u.strides[0], u.strides[0] * rows))


def _all_rows(holds: Any, x: Array) -> Any:
    return every(ops.truth, Array(x.shape[:1], lambda i: holds(x[i]), "int"))


@kernel
def _simplex_rows(u: Array, x: Stored) -> float:
    log_jacobian = 0.0
    for i in range(len(x)):
        log_jacobian += SIMPLEX.constrain(u[i], x[i])
    return log_jacobian


@kernel
def _free_simplex_rows(x: Array, u: Stored) -> None:
    for i in range(len(x)):
        SIMPLEX.unconstrain(x[i], u[i])


ROW_STOCHASTIC_MATRIX = Transform(
    "a matrix whose rows are simplexes",
    lambda rows, columns: rows * one_fewer(columns),
    lambda u, x: _simplex_rows(by_columns(u, x.shape[0], x.shape[1] - 1), x),
    lambda x, u: _free_simplex_rows(x, by_columns(u, x.shape[0], x.shape[1] - 1)),
    lambda x: _all_rows(SIMPLEX.holds, x),
)
COLUMN_STOCHASTIC_MATRIX = Transform(
    "a matrix whose columns are simplexes",
    lambda rows, columns: one_fewer(rows) * columns,
    lambda u, x: _simplex_rows(by_columns(u, x.shape[0] - 1, x.shape[1]).T, x.T),
    lambda x, u: _free_simplex_rows(x.T, by_columns(u, x.shape[0] - 1, x.shape[1]).T),
    lambda x: _all_rows(SIMPLEX.holds, x.T),
)


def _rolled(x: Array, places: int) -> Array:
    rows, columns = x.shape
    return Array(x.shape, lambda i, j: x[(i + rows - places) % rows, (j + columns - places) % columns])


@kernel
def _sum_to_zero_matrix(u: Array, x: Stored) -> float:
    """The vector's transform along each axis, except that Stan moves the first row and column to the end."""
    rows, columns = x.shape
    free, half, whole = by_columns(u, rows - 1, columns - 1), empty(rows, columns - 1), empty(rows, columns)
    for j in range(columns - 1):
        sum_to_zero(free[:, j], half[:, j])
    for i in range(rows):
        sum_to_zero(half[i], whole[i])
    x[:] = _rolled(whole, -1)
    return 0.0


@kernel
def _free_sum_to_zero_matrix(x: Array, u: Stored) -> None:
    rows, columns = x.shape
    free, half = by_columns(u, rows - 1, columns - 1), empty(rows, columns - 1)
    for i in range(rows):
        free_sum_to_zero(_rolled(x, 1)[i], half[i])
    for j in range(columns - 1):
        free_sum_to_zero(half[:, j], free[:, j])


SUM_TO_ZERO_MATRIX = Transform(
    "a matrix whose rows and columns sum to zero",
    lambda rows, columns: one_fewer(rows) * one_fewer(columns),
    _sum_to_zero_matrix,
    _free_sum_to_zero_matrix,
    lambda x: _all_rows(sums_to_zero, x) & _all_rows(sums_to_zero, x.T),
)


def _pairs(size: Any) -> Any:
    return ops.quotient(size * (size - 1), 2)


def _row_start(row: Any, columns: Any) -> Any:
    """How many elements on or below the diagonal are in earlier rows."""
    full = ops.minimum(row, columns)
    return _pairs(full + 1) + (row - full) * columns


def _factor_size(rows: Any, columns: Any) -> Any:
    message = "a Cholesky factor has {} rows, but needs as many as its {} columns"
    require(ops.le(columns, rows), message, rows, columns, fatal=True)
    return _row_start(rows, columns)


@kernel
def _covariance_factor(u: Array, x: Stored) -> float:
    rows, columns = x.shape
    log_jacobian = 0.0
    for i in range(rows):
        start = _row_start(i, columns)
        for j in range(columns):
            if j == i:
                log_jacobian += u[start + j]
            x[i, j] = u[start + j] if j < i else exp(u[start + j]) if j == i else 0.0
    return log_jacobian


@kernel
def _free_covariance_factor(x: Array, u: Stored) -> None:
    rows, columns = x.shape
    for i in range(rows):
        for j in range(min(i + 1, columns)):
            u[_row_start(i, columns) + j] = x[i, j] if j < i else log(x[i, j])


def _is_factor(x: Array) -> Any:
    def is_right(i: Any, j: Any) -> Any:
        return ops.select(i < j, ops.eq(x[i, j], 0), (j < i) | (x[i, j] > 0))

    return (x.shape[1] <= x.shape[0]) & every(ops.truth, Array(x.shape, is_right, "int"))


@kernel
def times_transpose(factor: Stored, x: Stored) -> None:
    """Fill an exactly symmetric matrix from its lower triangular factor."""
    for i in range(len(x)):
        for j in range(i + 1):
            x[i, j] = x[j, i] = total(factor[i, : j + 1] * factor[j, : j + 1])


@kernel
def _covariance(u: Array, x: Stored) -> float:
    size = len(x)
    factor = empty(size, size)
    _covariance_factor(u, factor)
    times_transpose(factor, x)
    return size * math.log(2) + total(Array((size,), lambda i: (size + 1 - i) * u[_row_start(i, size) + i]))


def _in_rows(i: Any, j: Any, size: Any) -> Any:
    return _pairs(i) + j


def _in_columns(i: Any, j: Any, size: Any) -> Any:
    return _pairs(size) - _pairs(size - j) + i - j - 1


def _tanh_and_log_sech(u: Any) -> tuple[Any, Any]:
    tanh, distance = ops.libm("tanh", u), ops.absolute(u)
    tail = exp(-2 * distance)
    log_sech = with_partials(math.log(2) - distance - log1p(tail), (u, -tanh))
    return with_partials(tanh, (u, 4 * tail / (1 + tail) ** 2)), log_sech


@kernel
def _correlation_factor(u: Array, x: Stored, position: Any = _in_rows) -> float:
    """Each free value gives the share that its element takes of what is left of the row's length."""
    size, log_jacobian = len(x), 0.0
    for i in range(size):
        log_left = 0.0
        for j in range(i):
            share, log_sech = _tanh_and_log_sech(u[position(i, j, size)])
            x[i, j] = share * exp(log_left)
            log_jacobian += log_left + 2 * log_sech
            log_left += log_sech
        x[i, i] = exp(log_left)
        x[i, i + 1 :] = 0.0
    return log_jacobian


@kernel
def _free_correlation_factor(x: Array, u: Stored, position: Any = _in_rows) -> None:
    for i in range(len(x)):
        later = x[i, i] * x[i, i]
        for j in reversed(range(i)):
            ratio = x[i, j] / sqrt(later)
            u[position(i, j, len(x))] = with_partials(
                ops.libm("asinh", ratio), (ratio, (1 + ratio**2) ** -0.5)
            )
            later += x[i, j] * x[i, j]


@kernel
def _correlation(u: Array, x: Stored) -> float:
    size = len(x)
    factor = empty(size, size)
    log_jacobian = _correlation_factor(u, factor, _in_columns)
    times_transpose(factor, x)
    for i in range(size):
        x[i, i] = 1.0
        log_jacobian += (size - 1 - i) * log(factor[i, i])
    return log_jacobian


def is_symmetric(x: Array) -> Any:
    return every(is_near, x, x.T)


def _is_covariance(x: Array) -> Any:
    return is_symmetric(x) & is_factored(unchecked_cholesky(x))


CHOLESKY_FACTOR_COV = Transform(
    "lower triangular with a positive diagonal",
    _factor_size,
    _covariance_factor,
    _free_covariance_factor,
    _is_factor,
)
CHOLESKY_FACTOR_CORR = Transform(
    "lower triangular with a positive diagonal and rows of length 1",
    lambda size, _=None: _pairs(size),
    _correlation_factor,
    _free_correlation_factor,
    lambda x: _is_factor(x) & _all_rows(lambda row: is_near(total(row * row), 1), x),
)
COV_MATRIX = Transform(
    "symmetric and positive definite",
    lambda size, _=None: _pairs(size + 1),
    _covariance,
    lambda x, u: _free_covariance_factor(unchecked_cholesky(x), u),
    _is_covariance,
)
CORR_MATRIX = Transform(
    "a correlation matrix (symmetric and positive definite, with ones on its diagonal)",
    lambda size, _=None: _pairs(size),
    _correlation,
    lambda x, u: _free_correlation_factor(unchecked_cholesky(x), u, _in_columns),
    lambda x: _is_covariance(x) & every(lambda each: is_near(each, 1), diagonal(x)),
)
