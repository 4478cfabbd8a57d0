"""Circular and hyperbolic functions."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir.ops import absolute, eq, exp, is_finite, libm, select, sqrt, with_partials
from minippl.library.define import vectorised
from minippl.library.elementary import BINARY, expm1, require_argument, sign


@vectorised()
def sin(x: Any) -> Any:
    return with_partials(libm("sin", x), (x, libm("cos", x)))


@vectorised()
def cos(x: Any) -> Any:
    return with_partials(libm("cos", x), (x, -libm("sin", x)))


@vectorised()
def tan(x: Any) -> Any:
    value = libm("tan", x)
    return with_partials(value, (x, 1 + value * value))


@vectorised()
def asin(x: Any) -> Any:
    return with_partials(libm("asin", x), (x, 1 / sqrt((1 - x) * (1 + x))))


@vectorised()
def acos(x: Any) -> Any:
    return with_partials(libm("acos", x), (x, -1 / sqrt((1 - x) * (1 + x))))


@vectorised()
def atan(x: Any) -> Any:
    return with_partials(libm("atan", x), (x, 1 / (1 + x * x)))


@vectorised(BINARY)
def atan2(y: Any, x: Any) -> Any:
    length = libm("hypot", x, y)  # whose square may overflow
    by_y, by_x = (select((length > 0) & is_finite(length), each / length / length, 0.0) for each in (x, -y))
    return with_partials(libm("atan2", y, x), (y, by_y), (x, by_x))


@vectorised(BINARY)
def hypot(x: Any, y: Any) -> Any:
    length = libm("hypot", x, y)
    divisor = select(eq(length, 0), 1.0, length)
    return with_partials(length, (x, x / divisor), (y, y / divisor))


@vectorised()
def sinh(x: Any) -> Any:
    return with_partials(libm("sinh", x), (x, libm("cosh", x)))


@vectorised()
def cosh(x: Any) -> Any:
    return with_partials(libm("cosh", x), (x, libm("sinh", x)))


@vectorised()
def tanh(x: Any) -> Any:
    exponent = -2 * absolute(x)
    scale = 1 / (1 + exp(exponent))
    return with_partials(-sign(x) * expm1(exponent) * scale, (x, 4 * exp(exponent) * scale * scale))


@vectorised()
def asinh(x: Any) -> Any:
    return with_partials(libm("asinh", x), (x, 1 / libm("hypot", x, 1)))


@vectorised()
def acosh(x: Any) -> Any:
    require_argument(x >= 1, "acosh: x", x, "1 or more")
    return with_partials(libm("acosh", x), (x, 1 / (sqrt(x - 1) * sqrt(x + 1))))


@vectorised()
def atanh(x: Any) -> Any:
    require_argument(absolute(x) <= 1, "atanh: x", x, "between -1 and 1")
    return with_partials(libm("atanh", x), (x, 1 / ((1 - x) * (1 + x))))
