"""Bessel functions."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir.builder import require
from minippl.compiler.ir.calls import routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import absolute, eq, exp, floor, libm, log, log1p, select, sqrt, with_partials
from minippl.library.define import vectorised
from minippl.library.elementary import BINARY, LOG_SQRT_2PI, expm1, lmultiply, require_argument
from minippl.library.special.gamma import log_factorial

_OF_ORDER = "(int, real) -> real"
_NEGLIGIBLE = 1e-18


@kernel
def log_bessel_i(v: float, x: float, is_scaled: bool = False) -> float:
    """log I_v(x), less x if it is scaled, for v > -1 and x >= 0."""
    total, term = 0.0, 1.0
    if x > 30 + 0.5 * v * v:  # Hankel's expansion
        for j in range(1, 30):
            term *= ((2 * j - 1) ** 2 - 4 * v * v) / (8 * j * x)
            total += term
        return log1p(total) - 0.5 * log(x) - LOG_SQRT_2PI + (0.0 if is_scaled else x)
    # The power series, outwards from its largest term.
    peak, quarter = floor(0.5 * (sqrt(v * v + x * x) - v)), 0.25 * x * x
    require(not peak > 1e12, "a Bessel function of order {} at {} is beyond what can be computed", v, x)
    k = peak
    while term > _NEGLIGIBLE:
        k += 1
        term *= quarter / (k * (k + v))
        total += term
    k, term = peak, 1.0
    while k > 0 and term > _NEGLIGIBLE:
        term *= k * (k + v) / quarter
        total += term
        k -= 1
    largest = lmultiply(2 * peak + v, 0.5 * x) - log_factorial(peak) - log_factorial(peak + v)
    return largest + log1p(total) - (x if is_scaled else 0.0)


@vectorised(BINARY)
def log_modified_bessel_first_kind(v: Any, z: Any) -> Any:
    require_argument(v >= -1, "log_modified_bessel_first_kind: v", v, "-1 or more")
    require_argument(z >= 0, "log_modified_bessel_first_kind: z", z, "0 or more")
    return select(eq(z, math.inf), z, log_bessel_i(select(eq(v, -1), 1.0, v), z))


def _parity(v: Any, applies: Any) -> Any:
    return select(applies & eq(v & 1, 1), -1.0, 1.0)


@kernel
def _upwards(order: int, x: float, zeroth: float, first: float, sign: int) -> float:
    """By the recurrence f(k + 1) = 2 k f(k) / x + sign * f(k - 1)."""
    k = 1
    while k < order and abs(first) < math.inf:
        zeroth, first = first, 2 * k / x * first + sign * zeroth
        k += 1
    return select(order == 0, zeroth, first)


@routine
def _first_kind(v: int, x: float) -> float:
    # The recurrence is stable upwards only while the order is below x. Ratios come downwards to meet it.
    order, size = abs(v), abs(x)
    turn = min(order, int(size))
    value, ratio = _upwards(turn, size, libm("j0", size), libm("j1", size), -1), 0.0
    if turn < order:
        for k in reversed(range(turn + 1, order + 20 + int(sqrt(40 * order)))):
            ratio = size / (2 * k - size * ratio)
            value *= select(k <= order, ratio, 1.0)
    return value * _parity(v, (v < 0) != (x < 0))


@routine
def _second_kind(v: int, x: float) -> float:
    return _upwards(abs(v), x, libm("y0", x), libm("y1", x), -1) * _parity(v, v < 0)


@routine
def _modified_first_kind(v: int, x: float) -> float:
    size = select(abs(x) == math.inf, abs(x), exp(log_bessel_i(float(abs(v)), abs(x))))
    return size * _parity(v, x < 0)


@routine
def _modified_second_kind(v: int, x: float) -> float:
    """Orders 0 and 1 are integrals of exp(-x cosh t) cosh(v t), which suit the trapezoid rule."""
    step, zeroth, first, term, k = 0.2 / sqrt(1 + x / 8), 0.5, 0.5, 1.0, 0
    while term > _NEGLIGIBLE:
        k += 1
        excess = 0.5 * expm1(k * step) * -expm1(-k * step)  # cosh t - 1
        term = exp(-x * excess) * (1 + excess)
        zeroth, first = zeroth + exp(-x * excess), first + term
    return select(x == math.inf, 0.0, _upwards(absolute(v), x, step * zeroth, step * first, 1) * exp(-x))


def _with_slope(kind: Any, v: Any, x: Any, below: float, above: float) -> Any:
    """The slope of each kind is a combination of the orders on either side."""
    fixed = with_partials(x)
    return with_partials(kind(v, fixed), (x, below * kind(v - 1, fixed) + above * kind(v + 1, fixed)))


@vectorised(_OF_ORDER)
def bessel_first_kind(v: Any, x: Any) -> Any:
    return _with_slope(_first_kind, v, x, 0.5, -0.5)


@vectorised(_OF_ORDER)
def bessel_second_kind(v: Any, x: Any) -> Any:
    require_argument(x > 0, "bessel_second_kind: x", x, "positive")
    return _with_slope(_second_kind, v, x, 0.5, -0.5)


@vectorised(_OF_ORDER)
def modified_bessel_first_kind(v: Any, z: Any) -> Any:
    return _with_slope(_modified_first_kind, v, z, 0.5, 0.5)


@vectorised(_OF_ORDER)
def modified_bessel_second_kind(v: Any, z: Any) -> Any:
    require_argument(z > 0, "modified_bessel_second_kind: z", z, "positive")
    return _with_slope(_modified_second_kind, v, z, -0.5, -0.5)
