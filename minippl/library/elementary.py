"""Everyday functions of scalars. Each can also be called from staged code.

Where it costs no accuracy, a function is built on exp, log and log1p, which do not stop a loop from being
vectorised.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

from minippl.compiler.codegen.vector_math import polynomial
from minippl.compiler.ir import ops
from minippl.compiler.ir.builder import const, convert, require
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.nodes import INT
from minippl.compiler.ir.ops import absolute, eq, libm, select, with_partials
from minippl.library.define import function, vectorised

BINARY = "(real, real) -> real"
LOG_2, LOG_PI, LOG_SQRT_2PI = math.log(2), math.log(math.pi), math.log(2 * math.pi) / 2
_CONSTANTS = {
    "pi": math.pi, "e": math.e, "sqrt2": math.sqrt(2), "log2": LOG_2, "log10": math.log(10),
    "not_a_number": math.nan, "positive_infinity": math.inf, "negative_infinity": -math.inf,
    "machine_precision": sys.float_info.epsilon,
}  # fmt: skip
_NEAR_ZERO = 0.4  # within it, expm1 is summed as a series
_EXPM1_SERIES = [1 / math.factorial(k) for k in range(1, 14)]


def _define_constant(name: str, number: float) -> None:
    function("() -> real", name=name)(lambda: const(number))


for _name, _number in _CONSTANTS.items():
    _define_constant(_name, _number)


def require_argument(holds: Any, who: str, value: Any, description: str) -> None:
    """Reject an argument outside a function's domain. NaN passes, and gives NaN."""
    require(holds | ops.is_nan(value), f"{who} is {{}}, but must be {description}", value)


@vectorised()
def exp(x: Any) -> Any:
    return ops.exp(x)


@vectorised()
def log(x: Any) -> Any:
    return ops.log(x)


@vectorised()
def sqrt(x: Any) -> Any:
    return ops.sqrt(x)


@vectorised()
def square(x: Any) -> Any:
    return x * x


@vectorised()
def inv(x: Any) -> Any:
    return 1 / x


@vectorised()
def inv_sqrt(x: Any) -> Any:
    return 1 / sqrt(x)


@vectorised()
def inv_square(x: Any) -> Any:
    return 1 / (x * x)


@vectorised()
def cbrt(x: Any) -> Any:
    root = libm("cbrt", x)
    return with_partials(root, (x, ops.select(ops.eq(x, 0), 0.0, 1 / (3 * root * root))))


@vectorised()
def exp2(x: Any) -> Any:
    power = libm("exp2", x)
    return with_partials(power, (x, power * LOG_2))


@vectorised()
def log2(x: Any) -> Any:
    return with_partials(libm("log2", x), (x, 1 / (x * LOG_2)))


@vectorised()
def log10(x: Any) -> Any:
    return with_partials(libm("log10", x), (x, 1 / (x * math.log(10))))


def sign(x: Any) -> Any:
    return select(x > 0, 1.0, select(x < 0, -1.0, 0.0))


@vectorised("(int) -> int")
@vectorised()
def abs_(x: Any) -> Any:
    return absolute(x)


def log1p(x: Any) -> Any:
    return ops.log1p(x)


def log1m(x: Any) -> Any:
    return ops.log1p(-x)


@vectorised(name="log1p")
def _checked_log1p(x: Any) -> Any:
    require(ops.not_(x < -1), "log1p: x is {}, but must be -1 or more", x)
    return log1p(x)


@vectorised(name="log1m")
def _checked_log1m(x: Any) -> Any:
    require(ops.not_(x > 1), "log1m: x is {}, but must be 1 or less", x)
    return log1m(x)


@vectorised()
def expm1(x: Any) -> Any:
    value = select(absolute(x) < _NEAR_ZERO, x * polynomial(x, _EXPM1_SERIES), exp(x) - 1)
    return with_partials(value, (x, exp(x)))


def _logistic(x: Any) -> tuple[Any, Any, Any]:
    """inv_logit(x), inv_logit(-x) and log(1 + exp(-|x|)), from a single exp."""
    odds = exp(-absolute(x))
    larger = 1 / (1 + odds)
    smaller = odds * larger
    return select(x < 0, smaller, larger), select(x < 0, larger, smaller), log1p(odds)


@vectorised()
def inv_logit(x: Any) -> Any:
    p, q, _ = _logistic(x)
    return with_partials(p, (x, p * q))


@vectorised()
def logit(p: Any) -> Any:
    odds_less_one = absolute(2 * p - 1) / ops.minimum(p, 1 - p)
    return with_partials(sign(p - 0.5) * log1p(odds_less_one), (p, 1 / (p * (1 - p))))


@vectorised()
def log1p_exp(x: Any) -> Any:
    p, _, excess = _logistic(x)
    return with_partials(ops.maximum(x, 0.0) + excess, (x, p))


@vectorised()
def log_inv_logit(x: Any) -> Any:
    _, q, excess = _logistic(x)
    return with_partials(ops.minimum(x, 0.0) - excess, (x, q))


@vectorised()
def log1m_inv_logit(x: Any) -> Any:
    return -log1p_exp(x)


@vectorised()
def inv_cloglog(x: Any) -> Any:
    return with_partials(-expm1(-exp(x)), (x, exp(ops.minimum(x, 700.0) - exp(x))))


@vectorised()
@kernel
def log1m_exp(x: float) -> float:
    power, complement = exp(x), -expm1(x)
    value = log(complement) if x > -_NEAR_ZERO else log1m(power)
    return with_partials(value, (x, -power / complement))


def _difference(x: Any, y: Any) -> Any:
    """x - y, and 0 for equal infinities."""
    return select(eq(x, y), 0.0, x - y)


@vectorised(BINARY)
def log_diff_exp(x: Any, y: Any) -> Any:
    gap = _difference(y, x)
    slope = select(x > -math.inf, -1 / expm1(gap), 0.0)
    return with_partials(x + log1m_exp(gap), (x, slope), (y, -slope * exp(gap)))


@vectorised(BINARY)
def log_sum_exp(x: Any, y: Any) -> Any:
    p, q, excess = _logistic(_difference(x, y))
    return with_partials(ops.maximum(x, y) + excess, (x, p), (y, q))


@vectorised(BINARY)
def log_inv_logit_diff(x: Any, y: Any) -> Any:
    return log_inv_logit(x) + log1m_inv_logit(y) + log1m_exp(y - x)


@function("(real, real, real) -> real")
def log_mix(theta: Any, first: Any, second: Any) -> Any:
    require((theta >= 0) & (theta <= 1), "log_mix: theta is {}, but must be between 0 and 1", theta)
    # Both are scaled by the larger of those that have any weight.
    first_leads = ((first >= second) & (theta > 0)) | eq(theta, 1)
    gap = _difference(first, second)
    ratio = exp(ops.minimum(select(first_leads, -gap, gap), 700.0))
    a, b = select(first_leads, 1.0, ratio), select(first_leads, ratio, 1.0)
    mixed = theta * a + (1 - theta) * b
    scale = 1 / mixed
    return with_partials(
        select(first_leads, first, second) + log(mixed),
        (theta, (a - b) * scale),
        (first, theta * a * scale),
        (second, (1 - theta) * b * scale),
    )


def _times(factor: Any, x: Any, value: Any, slope: Any) -> Any:
    """`factor` times a function of x with this value and slope, where 0 times infinity is 0."""
    vanishes = eq(factor, 0) & eq(absolute(value), math.inf)
    return with_partials(
        select(vanishes, 0.0, factor * value),
        (factor, select(vanishes, 0.0, value)),
        (x, select(eq(factor, 0), 0.0, factor * slope)),
    )


@vectorised(BINARY)
def lmultiply(factor: Any, x: Any) -> Any:
    return _times(ops.real(factor), x, log(x), 1 / x)


def lmultiply1m(factor: Any, x: Any) -> Any:
    """factor * log(1 - x), and 0 at (0, 1)."""
    return _times(ops.real(factor), x, log1m(x), 1 / (x - 1))


@vectorised("(int, real) -> real")
def binary_log_loss(y: Any, chance: Any) -> Any:
    return -lmultiply(y, chance) - lmultiply1m(1 - y, chance)


@vectorised(BINARY)
def fmin(x: Any, y: Any) -> Any:
    return select((x < y) | ops.is_nan(y), x, y)


@vectorised(BINARY)
def fmax(x: Any, y: Any) -> Any:
    return select((x > y) | ops.is_nan(y), x, y)


@vectorised(BINARY)
def fdim(x: Any, y: Any) -> Any:
    return select(x <= y, 0.0, x - y)


@vectorised(BINARY)
def fmod(x: Any, y: Any) -> Any:
    return with_partials(libm("fmod", x, y), (x, 1.0), (y, -trunc(x / y)))


@vectorised("(real, real, real) -> real")
def fma(x: Any, y: Any, z: Any) -> Any:
    return with_partials(ops.fma(x, y, z), (x, y), (y, x), (z, 1.0))


@vectorised("(real, int) -> real")
def ldexp(x: Any, exponent: Any) -> Any:
    # In three factors, none of which overflows unless the result does.
    exponent = ops.minimum(ops.maximum(exponent, -3000), 3000)
    third = ops.quotient(exponent, 3)
    for part in (third, third, exponent - 2 * third):
        x = x * ops.from_bits(part + 1023 << 52)
    return x


@vectorised()
def floor(x: Any) -> Any:
    return with_partials(ops.floor(x))


@vectorised()
def ceil(x: Any) -> Any:
    return with_partials(ops.ceil(x))


@vectorised()
def trunc(x: Any) -> Any:
    return select(x < 0, ceil(x), floor(x))


@vectorised()
def round_(x: Any) -> Any:
    """Halves go away from zero."""
    whole = trunc(x)
    return whole + select(absolute(x - whole) >= 0.5, sign(x), 0.0)


@vectorised("(real) -> int")
def to_int(x: Any) -> Any:
    require((x > -(2.0**31) - 1) & (x < 2.0**31), "to_int: {} is outside the range of an int", x)
    return ops.truncate(x)


@function("(real) -> real")
def step(x: Any) -> Any:
    return select(x < 0, 0.0, 1.0)


def _define_test(name: str, test: Callable[[Any], Any]) -> None:
    function("(real) -> int", name=name)(lambda x: convert(test(x), INT))


_define_test("int_step", lambda x: x > 0)
_define_test("is_nan", lambda x: ops.is_nan(x))
_define_test("is_inf", lambda x: eq(absolute(x), math.inf))
