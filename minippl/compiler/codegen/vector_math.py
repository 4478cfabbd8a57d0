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
_EXP_SERIES = [1 / math.factorial(k) for k in range(2, 14)]
_ATANH_SERIES = [2 / (2 * k + 1) for k in range(1, 11)]


def polynomial(x: Any, coefficients: Sequence[Any]) -> Any:
    """By Estrin's scheme, whose chain of dependent steps is short."""
    while len(coefficients) > 1:
        pairs = [fma(coefficients[i + 1], x, coefficients[i]) for i in range(0, len(coefficients) - 1, 2)]
        coefficients = [*pairs, *coefficients[2 * len(pairs) :]]
        x = x * x if len(coefficients) > 1 else x
    return coefficients[0]


def exp(x: Any) -> Any:
    x = ops.minimum(ops.maximum(x, -746.0), 710.0)
    shifted = fma(x, 1 / math.log(2), _ROUNDER)
    k = shifted - _ROUNDER
    r = fma(k, -_LN2_LOW, fma(k, -_LN2_HIGH, x))
    near_one = 1 + fma(r * r, polynomial(r, _EXP_SERIES), r)
    # 2^k as two factors, so that neither overflows and a subnormal result is rounded once.
    biased = to_bits(shifted) + 2046 & 0xFFF
    half = biased >> 1
    return near_one * from_bits(half << 52) * from_bits(biased - half << 52)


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
