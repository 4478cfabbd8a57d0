"""The incomplete gamma and beta functions, on the log scale and with derivatives by every argument.

The tail away from the mode is a continued fraction, and the other is its complement.
"""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir.arrays import Stored, empty
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.calls import routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, log, log1p, real, select, with_partials
from minippl.library.define import function, vectorised
from minippl.library.elementary import BINARY, LOG_SQRT_2PI, inv_logit, log1m_exp, require_argument
from minippl.library.special.fractions import MOST_TERMS, Dual, continued_fraction
from minippl.library.special.gamma import (
    digamma_change,
    log_beta,
    log_rising,
    positive_digamma,
    stirling_error,
    trigamma,
)

_TERNARY = "(real, real, real) -> real"
_TINY_SHAPE = 1e-6  # below it, a lower tail is so near 1 that its complement needs a series
_EULER, _ZETA_2 = 0.5772156649015329, math.pi**2 / 6


@kernel
def _log_ratio(ratio: float, less_one: float) -> float:
    return log1p(less_one) if abs(less_one) < 0.5 else log(ratio)


@kernel
def _report(out: Stored, is_other: Any, value: float, slopes: tuple[Any, ...]) -> None:
    """Write a log probability and its slopes, or else those of its complement."""
    value, factor = min(value, 0.0), 1.0
    if is_other:
        other = log1m_exp(value)
        value, factor = other, -exp(value - other)
    out[0] = value
    for position, slope in enumerate(slopes, 1):
        out[position] = select(factor == 0 or value == -math.inf, 0.0, slope * factor)


@kernel
def _tiny_shape(a: float, x: float, factor: Any) -> tuple[float, float, float]:
    """log((1 + a * sum) x^a / gamma(1 + a)) and its slopes by a and b, each in proportion to its size.

    The sum is over n >= 1 of factor(1) ... factor(n) / (n! (a + n)), where a factor is a `Dual` by b.
    """
    term, total, by_a, by_b = (1.0, 0.0, 0.0), 0.0, 0.0, 0.0
    for n in range(1, 60):
        term = (Dual(*term) * factor(n) * (1 / n)).parts
        share = 1 / (a + n)
        total, by_a, by_b = total + term[0] * share, by_a - term[0] * share * share, by_b + term[2] * share
    value = a * (log(x) + _EULER - 0.5 * _ZETA_2 * a) + log1p(a * total)
    return (
        value,
        log(x) + _EULER - _ZETA_2 * a + (total + a * by_a) / (1 + a * total),
        a * by_b / (1 + a * total),
    )


def _lower_gamma_terms(a: Dual, x: Any, n: Any) -> tuple[Dual, Dual]:
    """The limit of `_beta_terms` as b grows."""
    scale = (a + (2 * n - 1)).inverse() * x
    last = (a + n) * (a + (2 * n + 1)).inverse() * (a - x + (2 * n + 1))
    return (a + (n - 1)) * scale * scale * n, scale * n + last + n


@routine
def _gamma_tail(is_upper: int, a: float, x: float, out: Stored) -> None:
    """The log of a tail, and its slopes by a and by x."""
    shape, is_above = Dual(a, 1.0), x >= a + 1
    if is_above:
        fraction, slope, _ = continued_fraction(
            Dual(x - a + 1, -1.0), lambda n: ((shape - n) * n, Dual(x - a + (2 * n + 1), -1.0))
        )
    else:
        first = shape * (shape + 1).inverse() * (shape - x + 1)
        fraction, slope, _ = continued_fraction(first, lambda n: _lower_gamma_terms(shape, x, n))
    front = a * _log_ratio(x / a, (x - a) / a) - (x - a) + 0.5 * log(a) - LOG_SQRT_2PI - stirling_error(a)
    value = select(x == math.inf, -x, front - log(fraction))
    by_a = log(x) - positive_digamma(a) - slope
    if a < _TINY_SHAPE and not is_above:
        value, by_a, _ = _tiny_shape(a, x, lambda _: Dual(-x))
    slopes = by_a, select(is_above, -fraction, fraction) / x
    _report(out, is_above != is_upper, value, slopes)


def log_gamma_tail(is_upper: bool, a: Any, x: Any) -> Any:
    """The log of gamma_q(a, x), or of gamma_p, for a > 0 and x >= 0."""
    out = empty(3)
    _gamma_tail(is_upper, with_partials(a), with_partials(x), out)
    return with_partials(out[0], (real(a), out[1]), (real(x), out[2]))


def _beta_terms(a: Dual, b: Dual, x: Any, y: Any, n: Any) -> tuple[Dual, Dual]:
    """DiDonato and Morris's form (1992), in which nothing cancels when x is near 1."""
    scale = (a + (2 * n - 1)).inverse() * x
    middle = (b - n) * scale * n
    last = (a + n) * (a + (2 * n + 1)).inverse() * (a * y - b * x + (1 + n * (1 + y)))
    return (a + (n - 1)) * scale * (a + b + (n - 1)) * middle, middle + last + n


@routine
def _beta_tail(is_upper: int, a: float, b: float, x: float, y: float, out: Stored) -> None:
    """The log of a tail at x = 1 - y, and its slopes by a, by b and by logit(x)."""
    is_above = (a + 1) * y < (b + 1) * x
    if is_above:
        a, b, x, y = b, a, y, x
    first, second, lag = Dual(a, 1.0), Dual(b, 0.0, 1.0), a * y - b * x
    fraction, by_a, by_b = continued_fraction(
        first * (first + 1).inverse() * (first * y - second * x + 1),
        lambda n: _beta_terms(first, second, x, y, n),
    )
    front = a * _log_ratio(x * (a + b) / a, -lag / a) + b * _log_ratio(y * (a + b) / b, lag / b)
    front += 0.5 * log(a / (a + b) * b) - LOG_SQRT_2PI
    front += stirling_error(a + b) - stirling_error(a) - stirling_error(b)
    by_a = _log_ratio(x, -y) + digamma_change(a, b) - by_a
    by_b = _log_ratio(y, -x) + digamma_change(b, a) - by_b
    value = front - log(fraction)
    if a < _TINY_SHAPE * min(b, 1.0):
        value, by_a, by_b = _tiny_shape(a, x, lambda n: (second - n) * -x)
        # By the midpoint rule, since the differences of lgamma and of digamma from b to b + a would cancel.
        middle, change = positive_digamma(b + 0.5 * a), a * trigamma(b + 0.5 * a)
        value, by_a, by_b = value + a * middle, by_a + middle + 0.5 * change, by_b + change
    slopes = (by_b, by_a, -fraction) if is_above else (by_a, by_b, fraction)
    _report(out, is_above != is_upper, value, slopes)


def log_beta_tail(is_upper: bool, a: Any, b: Any, x: Any, y: Any) -> Any:
    """The log of a tail of beta(a, b) at x / (x + y). Giving the odds keeps the digits at both ends."""
    a, b, x, y = map(real, (a, b, x, y))
    out, total = empty(4), x + y
    point = select(x < math.inf, x / total, 1.0), select(y < math.inf, y / total, 1.0)
    _beta_tail(is_upper, *map(with_partials, (a, b, *point)), out)
    by_x, by_y = (select(each > 0, out[3] / each, 0.0) for each in (x, y))
    return with_partials(out[0], (a, out[1]), (b, out[2]), (x, by_x), (y, -by_y))


@kernel
def _log_exceeds(a: float, b: float, c: float, d: float) -> float:
    """Raising b and c by one in turn takes known amounts from the chance (Cook, 2005). Add them up."""
    # B(a + c, b + d) / (B(a, b) B(c, d)), without the large logs of the larger pair.
    large, small = ((a, b), (c, d)) if a + b > c + d else ((c, d), (a, b))
    first = log_rising(large[0], small[0]) + log_rising(large[1], small[1]) - log_beta(*small)
    first -= log_rising(large[0] + large[1], small[0] + small[1])
    total, term, k = 0.0, 1.0, 0.0
    while term * (1 / (b + k) + 1 / (c + k)) > 1e-17 * total and k < MOST_TERMS:
        size = a + b + c + d + 2 * k
        halfway = term * ((b + d + k) / size) * ((a + b + k) / (b + k))
        total += term / (b + k) + halfway / (c + k)
        term = halfway * ((a + c + k) / (size + 1)) * ((c + d + k) / (c + k))
        k += 1
    return first + log(total) + select(k < MOST_TERMS, 0.0, math.nan)


@kernel
def log_beta_exceeds(a: float, b: float, c: float, d: float) -> float:
    """The log of the chance that a draw from beta(a, b) exceeds one from beta(c, d)."""
    is_likely = a * d > b * c
    shapes = [select(is_likely, other, own) for own, other in zip((a, b, c, d), (c, d, a, b), strict=True)]
    smaller = _log_exceeds(*[real(each) for each in shapes])
    return log1m_exp(smaller) if is_likely else smaller


def _regularised_gamma(who: str, is_upper: bool, a: Any, z: Any) -> Any:
    require_argument(a > 0, f"{who}: a", a, "positive")
    require_argument(z >= 0, f"{who}: z", z, "0 or more")
    return exp(log_gamma_tail(is_upper, a, z))


@vectorised(BINARY)
def gamma_p(a: Any, z: Any) -> Any:
    return _regularised_gamma("gamma_p", False, a, z)


@vectorised(BINARY)
def gamma_q(a: Any, z: Any) -> Any:
    return _regularised_gamma("gamma_q", True, a, z)


def _require_beta_arguments(who: str, a: Any, b: Any, x: Any) -> None:
    require((a > 0) & (b > 0), f"{who}: alpha and beta are {{}} and {{}}, but must be positive", a, b)
    require((x >= 0) & (x <= 1), f"{who}: the last argument is {{}}, but must be between 0 and 1", x)


@function(_TERNARY)
def inc_beta(a: Any, b: Any, x: Any) -> Any:
    _require_beta_arguments("inc_beta", a, b, x)
    return exp(log_beta_tail(False, a, b, x, 1 - x))


@routine
def _beta_quantile(a: float, b: float, p: float, out: Stored) -> float:
    """Its logit, leaving the last tail in `out`. A log tail is concave in the logit, so Newton's is safe."""
    logit, target = log(a / b), log(min(p, 1 - p))
    for _ in range(200):
        _beta_tail(p > 0.5, a, b, inv_logit(logit), inv_logit(-logit), out)
        before, logit = logit, min(max(logit - (out[0] - target) / out[3], -708.0), 708.0)
        if not abs(logit - before) > 1e-13 * (1 + abs(logit)):
            break
    return logit


@function(_TERNARY)
@kernel
def inv_inc_beta(a: float, b: float, p: float) -> float:
    _require_beta_arguments("inv_inc_beta", a, b, p)
    if p == 0 or p == 1:
        return with_partials(p)
    out = empty(4)
    logit = _beta_quantile(with_partials(a), with_partials(b), with_partials(p), out)
    by_p = 1 / select(p > 0.5, p - 1, p)
    slopes = (a, -out[1] / out[3]), (b, -out[2] / out[3]), (p, by_p / out[3])
    return inv_logit(with_partials(logit, *slopes))
