"""Hypergeometric functions, as their power series. One that cannot be summed accurately rejects."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir.arrays import Array, empty, stored, total
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import absolute, eq, exp, select
from minippl.library.define import function
from minippl.library.elementary import log1m
from minippl.library.special.fractions import MOST_TERMS

_MOST_CANCELLATION = 1e8
_OF_LISTS = "(vector|row_vector|array[] real, vector|row_vector|array[] real, real) -> real"


@kernel
def _series(who: str, a: Array, b: Array, z: float) -> float:
    surplus, is_balanced = total(b) - total(a), len(a) == len(b) + 1
    converges = len(a) <= len(b) or (is_balanced and (abs(z) < 1 or (abs(z) == 1 and surplus > 0)))
    # `size` passes over factors of 0: they end the series, but not its derivatives.
    value, term, size, largest, k, is_growing = 1.0, 1.0, 1.0, 1.0, 0, 1
    while (is_growing or size > 1e-18 * abs(value)) and (converges or term != 0) and k < MOST_TERMS:
        ratio, rise, is_growing = z / (k + 1), abs(z) / (k + 1), 0
        for i in range(len(a)):
            ratio, rise = ratio * (a[i] + k), rise * select(a[i] + k == 0, 1.0, abs(a[i] + k))
        for i in range(len(b)):
            require(b[i] + k != 0 or term * ratio == 0, f"{who}: b is {{}}, where there is a pole", b[i])
            below = select(b[i] + k == 0, 1.0, b[i] + k)
            ratio, rise, is_growing = ratio / below, rise / abs(below), is_growing | (below < 0)
        term, size, k = term * ratio, size * rise, k + 1
        value, largest, is_growing = value + term, max(largest, abs(term)), is_growing | (rise > 1)
    is_algebraic = is_balanced and z == 1 and surplus > 0
    if is_algebraic:  # the terms fall only as a power of k, so the rest of them still count
        value += term * k / surplus
    is_settled = term == 0 or (converges and (k < MOST_TERMS or (is_algebraic and size < 1e-8 * abs(value))))
    require(is_settled, f"{who}: the series does not converge at z = {{}}", z)
    is_accurate = largest <= _MOST_CANCELLATION * abs(value) or largest < 10 or (term == 0 and value == 0)
    require(is_accurate, f"{who}: the series loses too many digits at z = {{}}", z)
    return value


def _listed(*numbers: Any) -> Any:
    array = empty(len(numbers))
    for position, number in enumerate(numbers):
        array[position] = number
    return array


@function("(real, real) -> real", name="hypergeometric_1F0")
def _binomial_series(a: Any, z: Any) -> Any:
    require(absolute(z) < 1, "hypergeometric_1F0: z is {}, but must be strictly between -1 and 1", z)
    return exp(-a * log1m(z))


@function("(real, real, real, real) -> real", name="hypergeometric_2F1")
@kernel
def _gauss_series(a1: float, a2: float, b: float, z: float) -> float:
    # Pfaff's transformation takes a negative z to between 0 and 1. A series that ends still does.
    low, high = min(a1, a2), select(a2 < a1, a1, a2)
    above = _listed(low, select(z < 0, b - high, high))
    value = _series("hypergeometric_2F1", above, _listed(b), z / (z - 1) if z < 0 else z)
    return value * exp(-low * log1m(select(z < 0, z, 0.0)))


@function(_OF_LISTS, name="hypergeometric_3F2")
def _three_over_two(a: Any, b: Any, z: Any) -> Any:
    sizes = a.shape[0], b.shape[0]
    message = "hypergeometric_3F2: the sizes are {} and {}, but must be 3 and 2"
    require(eq(sizes[0], 3) & eq(sizes[1], 2), message, *sizes, fatal=True)
    return _series("hypergeometric_3F2", stored(a), stored(b), z)


@function(_OF_LISTS, name="hypergeometric_pFq")
def _general(a: Any, b: Any, z: Any) -> Any:
    return _series("hypergeometric_pFq", stored(a), stored(b), z)
