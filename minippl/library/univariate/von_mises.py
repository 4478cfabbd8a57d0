"""The von Mises distribution of angles."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, log, select, sqrt, with_partials
from minippl.library import random
from minippl.library.distribution import FINITE, FINITE_NON_NEGATIVE, distribution
from minippl.library.elementary import LOG_SQRT_2PI, floor, log_sum_exp, square
from minippl.library.special.bessel import log_bessel_i
from minippl.library.special.quadrature import falling_integral
from minippl.library.special.trigonometry import sin


@distribution(y=FINITE, mu=FINITE, kappa=FINITE_NON_NEGATIVE)
def von_mises(y: float, mu: float, kappa: float) -> float:
    return -2 * kappa * square(sin(0.5 * (y - mu))) - log_bessel_i(0.0, kappa, True) - 2 * LOG_SQRT_2PI


von_mises.period = 2 * math.pi


def _whole_turns(angle: Any) -> Any:
    return 2 * math.pi * floor(angle / (2 * math.pi))


@kernel
def _log_arc(start: float, length: float, kappa: float) -> float:
    """With the mode at 0. It is a sum over half turns, in each of which the density is monotone."""
    start, total = start - _whole_turns(start), -math.inf
    for half in range(4):
        low, high = max(start, half * math.pi), min(start + length, (half + 1) * math.pi)
        if low < high:
            near = (half + 1) * math.pi - high if half & 1 else low - half * math.pi
            relative = falling_integral(
                lambda t: exp(-2 * kappa * sin(near + 0.5 * t) * sin(0.5 * t)),  # noqa: B023
                high - low,
                1 / (kappa * sin(near) + sqrt(kappa) + 1 / (high - low)),
            )
            total = log_sum_exp(total, von_mises.log_density(near, 0.0, kappa) + log(relative))
    return total


@von_mises.tails
def _von_mises_tail(is_upper: bool, y: float, mu: float, kappa: float) -> float:
    """As in Stan, the circle is cut at pi, wherever mu is."""
    require(abs(y) <= math.pi, "von_mises: a cdf is asked for at {}, which is not between -pi and pi", y)
    side = -1.0 if is_upper else 1.0
    value = _log_arc(with_partials(-math.pi - side * mu), with_partials(math.pi + side * y), kappa)
    at_y, at_cut = [side * exp(von_mises.log_density(each, mu, kappa) - value) for each in (y, math.pi)]
    by_y, by_mu = [select(value > -math.inf, each, 0.0) for each in (at_y, at_cut - at_y)]
    return with_partials(min(value, 0.0), (value, 1.0), (y, by_y), (mu, by_mu))


@von_mises.rng
def _von_mises_draw(mu: float, kappa: float) -> float:
    """By rejection from a normal or a uniform curve, as |sin(x / 2)| >= |x| / pi for |x| <= pi."""
    x = 0.0
    while True:
        x = (
            random.normal() * 0.5 * math.pi / sqrt(kappa)
            if kappa > 1
            else math.pi * (2 * random.uniform() - 1)
        )
        excess = square(sin(0.5 * x)) - select(kappa > 1, square(x / math.pi), 0.0)
        if abs(x) <= math.pi and not random.exponential() < kappa * (2 * excess):
            break
    return mu - _whole_turns(mu) + x
