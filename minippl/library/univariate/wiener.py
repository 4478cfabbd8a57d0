"""The time at which a drifting Brownian motion first reaches the upper of two boundaries."""

from __future__ import annotations

import math
from typing import Any

from minippl.ir.builder import require
from minippl.ir.kernel import kernel
from minippl.ir.ops import exp, log, log1p
from minippl.library.distribution import FINITE, FINITE_NON_NEGATIVE, POSITIVE, PROPORTION, distribution
from minippl.library.elementary import LOG_PI, LOG_SQRT_2PI
from minippl.library.special.trigonometry import sin

_DOMAINS = {"y": POSITIVE, "alpha": POSITIVE, "tau": FINITE_NON_NEGATIVE, "beta": PROPORTION, "delta": FINITE}


@kernel
def _log_without_drift(time: float, gap: float) -> float:
    """With the boundaries 1 apart. On its side of 1/2, either series is complete to 17 digits."""
    total = 0.0
    if time < 0.5:
        for k in range(-4, 4):
            total += (gap + 2 * k) * exp(-2 * k * (gap + k) / time)
        return log(total) - 0.5 * gap * gap / time - 1.5 * log(time) - LOG_SQRT_2PI
    for k in range(1, 5):
        total += k * exp(-0.5 * math.pi**2 * (k * k - 1) * time) * sin(math.pi * k * gap)
    return log(total) - 0.5 * math.pi**2 * time + LOG_PI


@distribution(**_DOMAINS, var_delta=FINITE_NON_NEGATIVE)
def wiener_(y: float, alpha: float, tau: float, beta: float, delta: float, sd_delta: float) -> float:
    require(y > tau, "wiener: y is {}, but must be greater than tau, which is {}", y, tau)
    time, distance, variance = y - tau, alpha * (1 - beta), sd_delta * sd_delta
    drift = (variance * distance * distance + delta * (2 * distance - delta * time)) / (1 + variance * time)
    still = _log_without_drift(time / (alpha * alpha), 1 - beta) - 2 * log(alpha)
    return still + 0.5 * (drift - log1p(variance * time))


@distribution(**_DOMAINS)
def wiener(y: float, alpha: float, tau: float, beta: float, delta: float) -> float:
    return wiener_.log_density(y, alpha, tau, beta, delta, 0.0)


@wiener.support
@wiener_.support
def _wiener_limits(alpha: Any, tau: Any, *_: Any) -> tuple[Any, Any]:
    return tau, None
