"""exp, log and log1p without branches or tables, for vector loops. Each is within 2 ulp."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.ops import fma, from_bits, select, to_bits

# log 2 in two parts; the first has so few digits that its product with any exponent is exact.
_LN2_HIGH = math.ldexp(math.floor(math.ldexp(math.log(2), 32)), -32)
_LN2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
# Chebyshev's interpolant of (exp(r) - 1 - r) / r^2 within log(2) / 2 of 0.
_EXP_SERIES = [
    0.5000000000000001, 0.16666666666666669, 0.04166666666662413, 0.008333333333330062,
    0.0013888888917213717, 0.00019841269863053618, 2.4801521295954376e-05,
    2.7557268459997064e-06, 2.7620088445409746e-07, 2.510038549551032e-08,
]  # fmt: skip
_ATANH_SERIES = [2 / (2 * k + 1) for k in range(1, 11)]


def polynomial(x: Any, coefficients: Sequence[Any]) -> Any:
    """By Estrin's scheme, whose chain of dependent steps is short."""
    while len(coefficients) > 1:
        pairs = [fma(coefficients[i + 1], x, coefficients[i]) for i in range(0, len(coefficients) - 1, 2)]
        coefficients = [*pairs, *coefficients[2 * len(pairs) :]]
        x = x * x if len(coefficients) > 1 else x
    return coefficients[0]


def exp(x: Any) -> Any:
    never_grows = x.op == "neg" and x.args[0].op == "fabs"  # as in the logistic function
    x = ops.maximum(x, -746.0) if never_grows else ops.minimum(ops.maximum(x, -746.0), 710.0)
    rounder = _ROUNDER + (1023 + 60 if never_grows else 2046)
    shifted = fma(x, 1 / math.log(2), rounder)
    k = shifted - rounder
    r = fma(k, -_LN2_LOW, fma(k, -_LN2_HIGH, x))
    excess = fma(r * r, polynomial(r, _EXP_SERIES), r)
    # 2^k as two factors, so that neither overflows and a subnormal result is rounded once.
    biased = to_bits(shifted)
    if never_grows:
        return fma(excess, 2.0**-60, 2.0**-60) * from_bits(biased << 52)
    half = biased >> 1
    first = from_bits(half << 52)
    return fma(excess, first, first) * from_bits(biased - half << 52)


def _log_plus(x: Any, correction: Any, extra_exponent: Any) -> Any:
    """log(x) + correction for a normal, positive x, as k log 2 + 2 atanh(s)."""
    offset = to_bits(x) + ((1023 << 52) - _SQRT_HALF_BITS)
    k = from_bits(offset >> 52 | 0x433 << 52) - (2.0**52 + 1023) + extra_exponent
    f = from_bits((offset & (1 << 52) - 1) + _SQRT_HALF_BITS) - 1
    s = f / (2 + f)
    square = s * s
    small = fma(s, fma(square, polynomial(square, _ATANH_SERIES), -f), fma(k, _LN2_LOW, correction))
    return fma(k, _LN2_HIGH, f + small)


def _at_edges(x: Any, ordinary: Any) -> Any:
    return select(x > 0, select(x < math.inf, ordinary, x), select(ops.eq(x, 0), -math.inf, math.nan))


def log(x: Any) -> Any:
    is_tiny = x < 2.0**-1022
    return _at_edges(x, _log_plus(select(is_tiny, x * 2.0**54, x), 0.0, select(is_tiny, -54.0, 0.0)))


def log1p(x: Any) -> Any:
    rounded = 1 + x
    return _at_edges(rounded, _log_plus(rounded, (x - (rounded - 1)) / rounded, 0.0))


INLINE: dict[str, Callable[..., Any]] = {"exp": exp, "log": log, "log1p": log1p}
