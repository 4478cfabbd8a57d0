"""Sums, extremes, moments and norms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, elementwise, empty, flat, stored, total
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.library.define import function, require_same_shape

OF_REALS = "(array[] real|vector|row_vector|matrix) -> real"
_OF_INTS = "(array[] int) -> int"
_OF_TWO_VECTORS = "(vector|row_vector, vector|row_vector) -> real"
_PAIRS = ("(int, int) -> int", "(real, real) -> real")

function(_OF_INTS, OF_REALS, name="sum")(lambda x: total(x))


def require_elements(who: str, x: Array) -> None:
    require(x.size > 0, f"{who}: the argument has no elements", fatal=True)


@function(_OF_INTS, OF_REALS)
@kernel
def prod(x: Array) -> Any:
    items, result = flat(x), 1 if x.type == "int" else 1.0
    for i in range(len(items)):
        result *= items[i]
    return result


@kernel
def _extreme(who: str, x: Array, beats: Callable[[Any, Any], Any], of_nothing: float) -> Any:
    """Only a position is carried through the loop, so the gradient has nothing to retrace. NaN wins."""
    items, best = flat(x), 0
    for i in range(1, len(items)):
        best = ops.select(beats(items[i], items[best]) | ops.is_nan(items[i]), i, best)
    if x.type == "int":
        require_elements(who, x)
        return items[best]
    return items[best] if len(items) > 0 else of_nothing


@function(_OF_INTS, OF_REALS, *_PAIRS)
def min_(x: Any, y: Any = None) -> Any:
    return _extreme("min", stored(x), ops.lt, math.inf) if y is None else ops.minimum(x, y)


@function(_OF_INTS, OF_REALS, *_PAIRS)
def max_(x: Any, y: Any = None) -> Any:
    return _extreme("max", stored(x), lambda a, b: a > b, -math.inf) if y is None else ops.maximum(x, y)


@function(OF_REALS)
def mean(x: Array) -> Any:
    require_elements("mean", x)
    return total(x) / x.size


@function(OF_REALS)
def variance(x: Array) -> Any:
    require_elements("variance", x)
    x = stored(x)
    centre = ops.with_partials(mean(x))  # the deviations sum to zero, so nothing flows through it
    return dot_self(x - centre) / ops.maximum(x.size - 1, 1)


@function(OF_REALS)
def sd(x: Array) -> Any:
    require_elements("sd", x)
    return ops.sqrt(variance(x))


@function(_OF_TWO_VECTORS, "(array[] real, array[] real) -> real")
def dot_product(x: Array, y: Array) -> Any:
    require_same_shape("dot_product", x, y)
    return total(x * y)


@function("(V) -> real")
def dot_self(x: Array) -> Any:
    return total(x**2)


@function("(V) -> real")
def norm1(x: Array) -> Any:
    return total(elementwise(ops.absolute, x))


@function("(V) -> real")
def norm2(x: Array) -> Any:
    return ops.sqrt(dot_self(x))


@function(_OF_TWO_VECTORS, _PAIRS[1])
def squared_distance(x: Any, y: Any) -> Any:
    require_same_shape("squared_distance", x, y)
    return dot_self(x - y)


@function(_OF_TWO_VECTORS, _PAIRS[1])
def distance(x: Any, y: Any) -> Any:
    require_same_shape("distance", x, y)
    return norm2(x - y)


@function("(array[] int) -> array[] int", "(V) -> V")
@kernel
def cumulative_sum(x: Array) -> Any:
    result, so_far = empty(len(x), type=x.type), 0 if x.type == "int" else 0.0
    for i in range(len(x)):
        so_far += x[i]
        result[i] = so_far
    return result
