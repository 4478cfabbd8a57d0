"""A distribution between bounds: its mass there, and draws from it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from minippl.compiler.ir.builder import const, require
from minippl.compiler.ir.calls import routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, floor, from_bits, log, log1p, real, select, to_bits
from minippl.library import random
from minippl.library.distribution import Distribution
from minippl.library.elementary import LOG_2, expm1, log1m, log_diff_exp, log_mix

Tail = Callable[[Any], Any]
_PLAIN_TRIES = 32  # together they cost about as much as a few values of a tail
_LARGEST_INT = 2**31 - 1
_NARROW = 1e-6  # the share of a tail, between two bounds, below which a difference loses too many digits
_NO_MASS = "has no mass between {} and {}"


@kernel
def log_mass(lcdf: Tail, lccdf: Tail, lower: Any, upper: Any, is_discrete: bool, narrow: Any = None) -> float:
    """log P(lower <= Y <= upper), from whichever tail keeps its digits. A bound may be None.

    `narrow()` is the same on the assumption that the density is nearly flat between the bounds.
    """
    if lower is None:
        return 0.0 if upper is None else lcdf(upper)
    before = lower - 1 if is_discrete else lower
    if upper is None:
        return lccdf(before)
    smaller = lcdf(before)
    if smaller < -LOG_2:
        larger = lcdf(upper)
    else:
        larger, smaller = lccdf(before), lccdf(upper)
    mass = log_diff_exp(larger, smaller)
    if narrow is not None:
        gap, rounding = larger - smaller, 1e-13 * (1 + abs(larger))
        if gap < _NARROW + rounding:  # the tails cancel, but still tell whether the assumption holds
            flat = narrow()
            mass = select(abs(exp(flat - larger) - gap) < rounding + gap * gap, flat, mass)
    return mass


def log_mass_of(distribution: Distribution, arguments: Sequence[Any], lower: Any, upper: Any) -> Any:
    """The same for a built-in distribution, given its arguments after the variate."""

    def midpoint_rule() -> Any:
        y, log_stretch = _evenly_between(distribution, lower, upper, 0.5)
        return distribution.log_density(y, *arguments) + log_stretch

    lcdf, lccdf = (
        lambda x, tail=tail: tail(x, *arguments) for tail in (distribution.log_cdf, distribution.log_ccdf)
    )
    is_discrete = distribution.is_discrete
    return log_mass(lcdf, lccdf, lower, upper, is_discrete, None if is_discrete else midpoint_rule)


def _evenly_between(distribution: Distribution, lower: Any, upper: Any, share: Any) -> tuple[Any, Any]:
    """The point a share of the way from one bound to the other, and the log of its derivative by the share.

    It is on the log or logit scale of a limited support, where a very wide distribution is flat.
    """
    lower, width = real(lower), real(upper) - lower
    if distribution.variate.lower != 0:
        return lower + share * width, log(width)
    is_proportion = distribution.variate.upper == 1
    length = log1p(width / lower) + (log1p(width / (1 - upper)) if is_proportion else 0.0)
    growth = expm1(share * length)
    if not is_proportion:
        return lower * (1 + growth), log(length * lower) + share * length
    y = lower * (1 + growth) / (1 + lower * growth)
    return y, log(length * y * (1 - y))


def truncated_draw(distribution: Distribution, arguments: Sequence[Any], lower: Any, upper: Any) -> Any:
    """A draw within the bounds, which may be None, from a univariate distribution that has tails.

    The arguments are those after the variate, already checked. Bounds with no mass between them reject.
    """
    if distribution.is_discrete:
        lower, upper = -_LARGEST_INT if lower is None else lower, _LARGEST_INT if upper is None else upper
    else:
        lower, upper = real(-math.inf if lower is None else lower), real(math.inf if upper is None else upper)
    require(lower <= upper, f"{distribution.name} {_NO_MASS}", lower, upper)
    if distribution.draw_between:
        return _clamped(distribution.draw_between(*arguments, lower, upper), lower, upper)
    return _draw_between(distribution, tuple(arguments), lower, upper)


def _clamped(x: Any, lower: Any, upper: Any) -> Any:
    return select(x < lower, lower, select(x > upper, upper, x))


@routine
def normal_between(lower: float, upper: float) -> float:
    """By rejection from whichever proposal suits the interval. Each accepts at least about one in three."""
    side, x = select(lower + upper < 0, -1.0, 1.0), 0.0
    if side < 0:
        lower, upper = -upper, -lower
    nearest = max(lower, 0.0)
    while True:
        if (upper - nearest) * (upper + nearest) < 2:  # the density is nearly flat
            x = lower + (upper - lower) * random.uniform()
            is_refused = 2 * random.exponential() < (x - nearest) * (x + nearest)
        else:
            x = random.normal_beyond(lower) if lower > 0 else random.normal()
            is_refused = x < lower or x > upper
        if not is_refused:
            break
    return side * x


@routine
def _draw_between(distribution: Any, arguments: tuple[Any, ...], lower: Any, upper: Any) -> Any:
    x = lower
    for _ in range(_PLAIN_TRIES):
        x = distribution.draw(*arguments)
        if distribution.period:  # take the turn of the circle that starts at the bound
            start = select(lower > -math.inf, lower, -distribution.period / 2)
            x -= distribution.period * floor((x - start) / distribution.period)
        if lower <= x <= upper:
            break
    if not lower <= x <= upper:
        x = _by_inversion(distribution, arguments, lower - 1 if distribution.is_discrete else lower, upper)
    return x


@routine
def _rising_tail(distribution: Any, arguments: tuple[Any, ...], is_upper: int, y: Any) -> float:
    return -distribution.log_ccdf(y, *arguments) if is_upper else distribution.log_cdf(y, *arguments)


def _order_of_bits(bits: Any) -> Any:
    """Between a real's bits and an int in the same order as the reals. It is its own inverse."""
    return select(bits < 0, bits ^ 2**63 - 1, bits)


@kernel
def _by_inversion(distribution: Any, arguments: tuple[Any, ...], before: Any, upper: Any) -> Any:
    """Bisection on the log of the smaller tail. Reals are halved by their bits, so 64 steps always do."""
    is_upper = _rising_tail(distribution, arguments, False, before) > -LOG_2
    start, end = [_rising_tail(distribution, arguments, is_upper, each) for each in (before, upper)]
    if not distribution.is_discrete and 0 <= end - start < _NARROW**1.5 and start * end > 0:
        return _clamped(_evenly_between(distribution, before, upper, random.uniform())[0], before, upper)
    first = before + 1 if distribution.is_discrete else before
    require(start < end, f"{distribution.name} {_NO_MASS}", first, upper)
    side = select(is_upper, -1.0, 1.0)
    target = side * log_mix(random.uniform(), side * start, side * end)
    return _bisect(distribution, arguments, is_upper, target, before, upper)


@kernel
def quantile(distribution: Any, arguments: tuple[Any, ...], p: float) -> Any:
    """The least value at which the distribution function reaches p."""
    is_upper, far = p > 0.5, _LARGEST_INT if distribution.is_discrete else math.inf
    target = select(is_upper, -log1m(p), log(max(p, 1e-308)))
    slack = 1e-13 if distribution.is_discrete else 0.0  # so that rounding does not step past a tie
    return _bisect(distribution, arguments, is_upper, target - slack, const(-far), const(far))


@kernel
def _bisect(
    distribution: Any, arguments: tuple[Any, ...], is_upper: Any, target: float, before: Any, upper: Any
) -> Any:
    if distribution.is_discrete:
        low, high, value_at = before, upper, lambda rank: rank
    else:
        low, high = _order_of_bits(to_bits(before)), _order_of_bits(to_bits(upper))
        value_at = lambda rank: from_bits(_order_of_bits(rank))  # noqa: E731
    while low + 1 < high:
        middle = low + (high - low >> 1)
        if _rising_tail(distribution, arguments, is_upper, value_at(middle)) < target:
            low = middle
        else:
            high = middle
    return value_at(high)
