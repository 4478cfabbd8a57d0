"""The gamma function and its kin.

All rest on Stirling's series, after moving a small argument up by eight. That needs no loop or branch, so
a density whose shape is a parameter is still vectorised.
"""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.codegen.vector_math import polynomial
from minippl.compiler.ir import ops
from minippl.compiler.ir.builder import const, known, require
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import absolute, eq, exp, libm, log, log1p, select, with_partials
from minippl.library.define import vectorised
from minippl.library.elementary import BINARY, LOG_PI, LOG_SQRT_2PI, floor, require_argument

_SHIFT = 8.0
_BERNOULLI = [1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510]
_STIRLING = [number / (2 * k * (2 * k - 1)) for k, number in enumerate(_BERNOULLI, 1)]
_DIGAMMA = [number / (2 * k) for k, number in enumerate(_BERNOULLI, 1)]
_SINE = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]


def _shifted(x: Any) -> tuple[Any, Any, Any]:
    """How far x must move up, the log of the product of the numbers that it passes, and that log's slope."""
    is_small = x < _SHIFT
    ends = x * (x + 7)  # the eight factors, paired from the outside in
    outer, inner = ends * (ends + 6), (ends + 10) * (ends + 12)
    product = outer * inner
    slope = (2 * x + 7) * ((2 * ends + 6) * inner + (2 * ends + 22) * outer) / product
    return select(is_small, _SHIFT, 0.0), log(select(is_small, product, 1.0)), select(is_small, slope, 0.0)


def _remainders(x: Any) -> tuple[Any, Any]:
    """For a large x: what Stirling's formula lacks of lgamma(x), and log(x) - digamma(x)."""
    inverse = 1 / x
    square = inverse * inverse
    return inverse * polynomial(square, _STIRLING), 0.5 * inverse + square * polynomial(square, _DIGAMMA)


def positive_digamma(x: Any) -> Any:
    """digamma(x) for x > 0, with no derivative of its own."""
    shift, _, slope = _shifted(x)
    return log(x + shift) - _remainders(x + shift)[1] - slope


def positive_lgamma(x: Any) -> Any:
    """lgamma(x) for x >= 0, within about 1e-14 of it where it is small."""
    x = ops.real(x)
    if 0 < (known(x) or 0) < 1e300:
        return ops.real(math.lgamma(known(x)))
    shift, log_product, _ = _shifted(x)
    large = x + shift
    value = (large - 0.5) * (log(large) - 1) - log_product + (LOG_SQRT_2PI - 0.5) + _remainders(large)[0]
    return with_partials(select(eq(x, 1) | eq(x, 2), 0.0, value), (x, positive_digamma(x)))


def log_factorial(n: Any) -> Any:
    return positive_lgamma(n + 1)


def stirling_error(x: Any) -> Any:
    """lgamma(x) less (x - 1/2) log(x) - x + log(2 pi) / 2, with no derivative of its own."""
    shift, log_product, _ = _shifted(x)
    moved = (x + _SHIFT - 0.5) * log(x + _SHIFT) - (x - 0.5) * log(x) - _SHIFT - log_product
    return _remainders(x + shift)[0] + select(x < _SHIFT, moved, 0.0)


def _rising(x: Any, n: Any) -> tuple[Any, Any]:
    """The changes in lgamma and in digamma from x to x + n, which keep their digits when x is far larger."""
    (shift, log_product, slope), (end_shift, end_log_product, end_slope) = _shifted(x), _shifted(x + n)
    start, end, gap = x + shift, x + n + end_shift, n + (end_shift - shift)
    log_ratio = log1p(gap * (1 / start))
    before, after = _remainders(start), _remainders(end)
    stirling = (end - 0.5) * log_ratio + gap * (log(start) - 1) + (after[0] - before[0])
    return (
        select(eq(n, 0), 0.0, stirling + (log_product - end_log_product)),
        log_ratio + (before[1] - after[1]) + (slope - end_slope),
    )


def digamma_change(x: Any, n: Any) -> Any:
    """digamma(x + n) - digamma(x), with no derivative of its own."""
    return _rising(x, n)[1]


def log_rising(x: Any, n: Any) -> Any:
    """lgamma(x + n) - lgamma(x), for x > 0 and n >= 0."""
    x, n = ops.real(x), ops.real(n)
    if 0 < (known(x) or 0) < 1e3 and 0 < (known(n) or 0) < 1e3:
        return positive_lgamma(x + n) - positive_lgamma(x)
    value, slope = _rising(x, n)
    return with_partials(value, (x, slope), (n, positive_digamma(x + n)))


def log_beta(a: Any, b: Any) -> Any:
    """lbeta for positive arguments."""
    smaller, larger = select(a < b, a, b), select(a < b, b, a)
    return positive_lgamma(smaller) - log_rising(larger, smaller)


def log_choose(n: Any, k: Any) -> Any:
    """lchoose for -1 < k < n + 1."""
    fewer = ops.minimum(k, n - k)
    return log_rising(n - fewer + 1, fewer) - log_factorial(fewer)


def _sin_pi(x: Any) -> Any:
    """sin(pi x) for |x| <= 1/2."""
    return x * polynomial(x * x, _SINE)


def _reflection(x: Any) -> tuple[Any, Any]:
    """pi / |sin(pi x)| and pi / tan(pi x)."""
    rest = x - floor(x + 0.5)
    scale = math.pi / _sin_pi(rest)
    return absolute(scale), scale * _sin_pi(0.5 - absolute(rest))


@vectorised()
@kernel
def lgamma(x: float) -> float:
    positive = select(x < 0, 1 - x, x)
    value, slope = positive_lgamma(positive), positive_digamma(positive)
    if x < 0:
        cosecant, cotangent = _reflection(x)
        value, slope = log(cosecant) - value, slope - cotangent
    return with_partials(value, (x, slope))


@vectorised()
def tgamma(x: Any) -> Any:
    require((x > 0) | ops.ne(x, floor(x)), "tgamma: x is {}, but must not be 0 or a negative integer", x)
    value = libm("tgamma", x)
    return with_partials(value, (x, value * digamma(x)))


@vectorised()
@kernel
def digamma(x: float) -> float:
    value = positive_digamma(select(x < 0, 1 - x, x))
    if x <= 0:
        value = select(x == floor(x), math.nan, value - _reflection(x)[1])
    return with_partials(value, (x, trigamma(x)))


@vectorised()
@kernel
def trigamma(x: float) -> float:
    positive = select(x < 0, 1 - x, x)
    inverse = 1 / (positive + 2 * _SHIFT)
    value = inverse * (1 + inverse * (0.5 + inverse * polynomial(inverse * inverse, _BERNOULLI)))
    slopes = [(2 * k + 1) * number for k, number in enumerate(_BERNOULLI, 1)]
    slope = -(inverse**2) * (1 + inverse * (1 + inverse * polynomial(inverse * inverse, slopes)))
    for k in range(int(2 * _SHIFT)):
        value += (positive + k) ** -2
        slope -= 2 / (positive + k) ** 3
    if x < 0:
        cosecant, cotangent = _reflection(x)
        value, slope = cosecant**2 - value, slope - 2 * cotangent * cosecant**2
    return with_partials(value, (x, slope))


@vectorised("(int, real) -> real")
@kernel
def lmgamma(n: int, x: float) -> float:
    value = 0.25 * n * (n - 1) * LOG_PI
    for j in range(n):
        value += lgamma(x - 0.5 * j)
    return value


@vectorised(BINARY)
def lbeta(a: Any, b: Any) -> Any:
    a, b = ops.real(a), ops.real(b)
    require_argument(a >= 0, "lbeta: alpha", a, "0 or more")
    require_argument(b >= 0, "lbeta: beta", b, "0 or more")
    at_edge = select(eq(a, 0) | eq(b, 0), math.inf, -math.inf)
    return select(eq(a, 0) | eq(b, 0) | eq(a + b, math.inf), at_edge, log_beta(a, b))


@vectorised(BINARY)
def beta(a: Any, b: Any) -> Any:
    return exp(lbeta(a, b))


@vectorised(BINARY)
def lchoose(n: Any, k: Any) -> Any:
    n, k = ops.real(n), ops.real(k)
    require_argument(n >= -1, "lchoose: x", n, "-1 or more")
    require(ops.not_((k < -1) | (k > n + 1)), "lchoose: y is {}, but must be between -1 and {}", k, n + 1)
    return log_choose(n, k)


@vectorised("(int, int) -> int")
@kernel
def choose(n: int, k: int) -> int:
    require(n >= 0 and k >= 0, "choose: the arguments are {} and {}, but must be 0 or more", n, k)
    count = select(k > n, 0, 1)
    for i in range(min(k, n - k)):
        count = count * (n - i) // (i + 1)
        require(count < 2**31, "choose({}, {}) is too large for an int; lchoose gives its log", n, k)
    return count


@vectorised(BINARY)
def log_rising_factorial(x: Any, n: Any) -> Any:
    require_argument(x > 0, "log_rising_factorial: x", x, "positive")
    return _log_gamma_ratio(x, n)


@vectorised(BINARY)
def log_falling_factorial(x: Any, n: Any) -> Any:
    require_argument(x > 0, "log_falling_factorial: x", x, "positive")
    return -_log_gamma_ratio(x + 1, -n)


@kernel
def _log_gamma_ratio(x: float, n: float) -> float:
    if x + n <= 0:
        return lgamma(x + n) - positive_lgamma(x)
    return select(n < 0, -1, 1) * log_rising(select(n < 0, x + n, x), select(n < 0, -n, n))


@kernel
def _product_of_steps(who: str, x: float, n: int, step: int) -> float:
    require(n >= 0, f"{who}: n is {{}}, but must be 0 or more", n)
    product, slope = 1.0, 0.0
    for i in range(n):
        product, slope = product * (x + step * i), slope * (x + step * i) + product
    return with_partials(product, (x, slope))


def _factorial(who: str, x: Any, n: Any, step: int) -> Any:
    product = _product_of_steps(who, ops.real(x), n, step)
    if const(x).type == "real":
        return product
    message = f"{who}: {{}} overflows an int; make the first argument a real"
    require(absolute(product) < 2.0**62, message, product, fatal=True)
    return ops.truncate(product)


@vectorised("(int, int) -> int")
@vectorised("(real, int) -> real")
def rising_factorial(x: Any, n: Any) -> Any:
    return _factorial("rising_factorial", x, n, 1)


@vectorised("(int, int) -> int")
@vectorised("(real, int) -> real")
def falling_factorial(x: Any, n: Any) -> Any:
    return _factorial("falling_factorial", x, n, -1)
