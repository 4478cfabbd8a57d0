"""Continued fractions, evaluated together with their derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.builder import known
from minippl.compiler.ir.kernel import kernel

MOST_TERMS = 10**6
_TOLERANCE = 2.0**-54


def _scaled(slope: Any, factor: Any) -> Any:
    return 0.0 if known(slope) == 0 else slope * factor


class Dual:
    """A staged value and its derivatives by two variables. Write it to the left of a plain staged value."""

    def __init__(self, value: Any, first: Any = 0.0, second: Any = 0.0) -> None:
        self.value, self.slopes = value, (first, second)
        self.parts = value, first, second

    def __add__(self, other: Any) -> Dual:
        return Dual(*(a + b for a, b in zip(self.parts, _dual(other).parts, strict=True)))

    def __sub__(self, other: Any) -> Dual:
        return Dual(*(a - b for a, b in zip(self.parts, _dual(other).parts, strict=True)))

    def __mul__(self, other: Any) -> Dual:
        other = _dual(other)
        pairs = zip(self.slopes, other.slopes, strict=True)
        slopes = (_scaled(a, other.value) + _scaled(b, self.value) for a, b in pairs)
        return Dual(self.value * other.value, *slopes)

    def inverse(self) -> Dual:
        value = 1 / self.value
        return Dual(value, *(_scaled(_scaled(each, -value), value) for each in self.slopes))


def _dual(x: Any) -> Dual:
    return x if isinstance(x, Dual) else Dual(x)


Terms = Callable[[Any], tuple[Dual, Dual]]
_State = tuple[tuple[Any, ...], ...]


def _advance(state: _State, terms: Terms, n: Any) -> _State:
    """One step of Steed's method, which sums the differences between convergents."""
    total, change, ratio = (Dual(*each) for each in state[:3])
    numerator, denominator = terms(n)
    weight = numerator * ratio
    ratio = (denominator + weight).inverse()
    change = change * weight * ratio * -1.0
    return (total + change).parts, change.parts, ratio.parts


def _start(first: Dual, terms: Terms) -> _State:
    numerator, denominator = terms(1.0)
    change = numerator * denominator.inverse()
    return (first + change).parts, change.parts, denominator.inverse().parts


def _is_moving(state: _State) -> Any:
    total, change = ([ops.absolute(each) for each in parts] for parts in state[:2])
    pairs = zip(change, total, strict=True)
    return reduce(ops.or_, (step > _TOLERANCE * (size + 1e-10 * total[0]) for step, size in pairs))


@kernel
def continued_fraction(first: Dual, terms: Terms) -> tuple[Any, Any, Any]:
    """`first + a1 / (b1 + a2 / (b2 + ...))`, where `terms(n)` is `(an, bn)`, and its log's two derivatives.

    It is NaN if a million terms do not settle it.
    """
    state, n = _start(first, terms), 1.0
    while _is_moving(state) and n < MOST_TERMS:
        n += 1
        state = _advance(state, terms, n)
    value = ops.select(n < MOST_TERMS, state[0][0], math.nan)
    return value, state[0][1] / value, state[0][2] / value
