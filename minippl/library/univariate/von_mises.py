"""The von Mises distribution of angles."""

from __future__ import annotations

import math
from typing import Any

from minippl.ir.kernel import kernel
from minippl.ir.ops import exp, log, select, sqrt
from minippl.library import random
from minippl.library.distribution import FINITE, FINITE_NON_NEGATIVE, distribution
from minippl.library.elementary import LOG_SQRT_2PI, floor, square
from minippl.library.special.bessel import log_bessel_i
from minippl.library.special.quadrature import falling_integral
from minippl.library.special.trigonometry import sin
from minippl.library.univariate.shared import symmetric_tail


@distribution(y=FINITE, mu=FINITE, kappa=FINITE_NON_NEGATIVE)
def von_mises(y: float, mu: float, kappa: float) -> float:
    return -2 * kappa * square(sin(0.5 * (y - mu))) - log_bessel_i(0.0, kappa, True) - 2 * LOG_SQRT_2PI


def _whole_turns(angle: Any) -> Any:
    return 2 * math.pi * floor(angle / (2 * math.pi))


@kernel
def _log_beyond(angle: float, kappa: float) -> float:
    if angle >= math.pi:
        return -math.inf
    scale = 1 / (kappa * sin(angle) + sqrt(kappa) + 1 / (math.pi - angle))
    relative = falling_integral(
        lambda t: exp(-2 * kappa * sin(angle + 0.5 * t) * sin(0.5 * t)), math.pi - angle, scale
    )
    return von_mises.log_density(angle, 0.0, kappa) + log(relative)


@von_mises.tails
def _von_mises_tail(is_upper: bool, y: float, mu: float, kappa: float) -> float:
    """The circle is cut opposite mu."""
    angle = y - mu - select(abs(y - mu) > math.pi, _whole_turns(y - mu + math.pi), 0.0)
    return symmetric_tail(is_upper, angle, lambda t: _log_beyond(t, kappa))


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
