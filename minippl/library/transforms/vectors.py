"""Transforms of the constrained vector types."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, elementwise, empty, stored, total
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, log, sqrt, with_partials
from minippl.library.transforms.kinds import TOLERANCE, Transform


def every(test: Callable[..., Any], *values: Array) -> Any:
    """Whether the test holds for all elements. Counting the failures keeps the loop a sum."""
    return ops.eq(total(elementwise(lambda *each: ops.not_(test(*each)), *values, type="int")), 0)


def is_near(value: Any, wanted: Any) -> Any:
    return ops.absolute(value - wanted) <= TOLERANCE


def one_fewer(size: Any) -> Any:
    require(ops.lt(0, size), "a simplex or a sum-to-zero vector needs at least one element", fatal=True)
    return ops.sub(size, 1)


@kernel
def _accumulate(u: Array, x: Stored, first: float) -> float:
    log_jacobian, running = 0.0, first
    x[0] = first
    for i in range(1, len(x)):
        running += exp(u[i])
        x[i] = running
        log_jacobian += u[i]
    return log_jacobian


@kernel
def _ordered(u: Array, x: Stored) -> float:
    return _accumulate(u, x, u[0]) if len(x) > 0 else 0.0


@kernel
def _positive_ordered(u: Array, x: Stored) -> float:
    return u[0] + _accumulate(u, x, exp(u[0])) if len(x) > 0 else 0.0


@kernel
def _free_ordered(x: Array, u: Stored) -> None:
    for i in range(len(x)):
        u[i] = log(x[i] - x[i - 1]) if i > 0 else x[0]


@kernel
def _free_positive_ordered(x: Array, u: Stored) -> None:
    for i in range(len(x)):
        u[i] = log(x[i] - x[i - 1] if i > 0 else x[0])


def _is_ordered(x: Array) -> Any:
    return every(ops.lt, x[: x.shape[0] - 1], x[1:])


def _is_positive_ordered(x: Array) -> Any:
    return _is_ordered(x) & every(lambda each: each >= 0, x)


@kernel
def _unit_vector(u: Array, x: Stored) -> float:
    squared = total(u * u)
    require(
        0 < squared < math.inf, "a unit vector cannot be made from a vector of squared length {}", squared
    )
    x[:] = u * (1 / sqrt(squared))
    return -0.5 * squared


def _free_unit_vector(x: Array, u: Stored) -> None:
    u[:] = x


@kernel
def sum_to_zero(u: Array, x: Stored) -> float:
    """Multiply by an orthonormal basis of the vectors that sum to zero."""
    later = 0.0
    for i in reversed(range(1, len(x))):
        weight = u[i - 1] * (1 / sqrt(i * (i + 1.0)))
        x[i] = later - i * weight
        later += weight
    x[0] = later
    return 0.0


@kernel
def free_sum_to_zero(x: Array, u: Stored) -> None:
    """Multiply by the transpose of that basis, which takes no notice of the mean."""
    earlier = 0.0
    for i in range(1, len(x)):
        earlier += x[i - 1]
        u[i - 1] = (earlier - i * x[i]) / sqrt(i * (i + 1.0))


def sums_to_zero(x: Array) -> Any:
    return (x.shape[0] > 0) & is_near(total(x), 0)


@kernel
def _simplex(u: Array, x: Stored) -> float:
    size = len(x)
    centred = empty(size)
    sum_to_zero(u, centred)
    top = 0.0
    for i in range(size):
        top = max(top, with_partials(centred[i]))
    top = with_partials(top)
    weights = elementwise(exp, centred - top)
    mass = total(weights)
    x[:] = weights * (1 / mass)
    return 0.5 * log(size) - size * (top + log(mass))


def _free_simplex(x: Array, u: Stored) -> None:
    free_sum_to_zero(stored(elementwise(log, x)), u)


def _is_simplex(x: Array) -> Any:
    return is_near(total(x), 1) & every(lambda each: each >= 0, x)


def _same(size: Any) -> Any:
    return size


ORDERED = Transform("in strictly increasing order", _same, _ordered, _free_ordered, _is_ordered)
POSITIVE_ORDERED = Transform(
    "positive and in strictly increasing order",
    _same,
    _positive_ordered,
    _free_positive_ordered,
    _is_positive_ordered,
)
UNIT_VECTOR = Transform(
    "a unit vector", _same, _unit_vector, _free_unit_vector, lambda x: is_near(total(x * x), 1)
)
SUM_TO_ZERO_VECTOR = Transform(
    "a vector that sums to zero", one_fewer, sum_to_zero, free_sum_to_zero, sums_to_zero
)
SIMPLEX = Transform("a simplex", one_fewer, _simplex, _free_simplex, _is_simplex)
