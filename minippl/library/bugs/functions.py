"""Functions that translations of BUGS call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, as_real, elementwise, empty, stored, total
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.library.define import function, vectorised
from minippl.library.types import INT, REAL, Type

_PAIRWISE = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "less": ops.lt,
    "at_most": ops.le,
    "greater": lambda a, b: ops.lt(b, a),
    "at_least": lambda a, b: ops.le(b, a),
    "equal": ops.eq,
    "unequal": lambda a, b: ops.not_(ops.eq(a, b)),
}


def _define_pairwise(name: str) -> None:
    vectorised("(real, real) -> real", f"bugs.{name}")(lambda a, b: ops.real(_PAIRWISE[name](a, b)))


for _name in _PAIRWISE:
    _define_pairwise(_name)


@vectorised("(real, real, real) -> real", "bugs.ifelse")
def _ifelse(test: Any, then: Any, otherwise: Any) -> Any:
    return ops.select(ops.eq(test, 0), otherwise, then)


@vectorised(name="bugs.round")
def _round(x: Any) -> Any:
    """Halves go up."""
    return ops.floor(x + 0.5)


@vectorised("(real) -> int", "bugs.whole")
def _whole(x: Any) -> Any:
    nearest = _round(x)
    is_whole = (ops.absolute(x - nearest) < 1e-9) & (ops.absolute(x) < 2.0**31)
    require(
        is_whole, "this is {}, but must be a whole number; round() or trunc() makes it one", x, fatal=True
    )
    return ops.truncate(nearest)


def _same_rank(types: Sequence[Type]) -> tuple[Sequence[Type], Type]:
    return types, REAL.array(types[0].rank)


def _one_axis(types: Sequence[Type]) -> tuple[Sequence[Type], Type]:
    return types, (INT if types[0].base == "int" else REAL).array()


@function(_same_rank, name="bugs.array")
def _array(x: Array) -> Any:
    return as_real(x)


@function(_one_axis, name="bugs.by_columns")
def _by_columns(x: Array) -> Array:
    def element(position: Any) -> Any:
        indices = []
        for size in x.shape[:-1]:
            indices.append(position % size)
            position = position // size
        return x.at(*indices, position)

    return Array([x.size], element, x.type)


@function("(int, int) -> array[] int", name="bugs.sequence")
def _sequence(first: Any, last: Any) -> Array:
    return Array([last - first + 1], lambda i: first + i, "int")


@function("(array[] T, int) -> array[] T", name="bugs.tile")
def _tile(x: Array, times: Any) -> Array:
    return Array([x.size * times], lambda i: x[i % x.size], x.type)


@function("(array[] T, array[] int) -> array[] T", name="bugs.repeat")
@kernel
def _repeat(x: Array, times: Array) -> Any:
    result, filled = empty(total(times), type=x.type), 0
    for k in range(len(x)):
        for i in range(times[k]):
            result[filled + i] = x[k]
        filled += times[k]
    return result


@function("(real, vector) -> int", name="bugs.interval")
def _interval(t: Any, cuts: Array) -> Any:
    return total(elementwise(ops.lt, cuts, t))


@function("(real, vector, vector) -> real", name="bugs.interpolate")
def _interpolate(x: Any, knots: Array, heights: Array) -> Any:
    """Level beyond the ends."""
    knots, heights = stored(knots), stored(heights)

    def rise(k: Any) -> Any:
        share = (x - knots[k]) / (knots[k + 1] - knots[k])
        return ops.minimum(ops.maximum(share, 0.0), 1.0) * (heights[k + 1] - heights[k])

    return heights[0] + total(Array([knots.size - 1], rise))
