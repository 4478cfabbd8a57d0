"""The time at which a drifting Brownian motion first reaches the upper of two boundaries."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minippl.compiler.ir.arrays import empty, table
from minippl.compiler.ir.builder import loop, require
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, log, log1p, minimum, select
from minippl.library.containers.log_sums import log_sum_exp
from minippl.library.distribution import (
    FINITE,
    FINITE_NON_NEGATIVE,
    POSITIVE,
    PROPORTION,
    Distribution,
    composed,
    distribution,
)
from minippl.library.elementary import LOG_PI, LOG_SQRT_2PI
from minippl.library.special.trigonometry import sin

_DOMAINS = {"y": POSITIVE, "alpha": POSITIVE, "tau": FINITE_NON_NEGATIVE, "beta": PROPORTION, "delta": FINITE}
_TOO_SOON = "wiener: y is {}, but must be greater than tau, which is {}"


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


def _log_density(time: Any, alpha: Any, beta: Any, delta: Any, sd_delta: Any) -> Any:
    distance, variance = alpha * (1 - beta), sd_delta * sd_delta
    drift = (variance * distance * distance + delta * (2 * distance - delta * time)) / (1 + variance * time)
    still = _log_without_drift(time / (alpha * alpha), 1 - beta) - 2 * log(alpha)
    return still + 0.5 * (drift - log1p(variance * time))


@distribution(**_DOMAINS, var_delta=FINITE_NON_NEGATIVE)
def wiener_(y: float, alpha: float, tau: float, beta: float, delta: float, sd_delta: float) -> float:
    require(y > tau, _TOO_SOON, y, tau)
    return _log_density(y - tau, alpha, beta, delta, sd_delta)


@distribution(**_DOMAINS)
def wiener(y: float, alpha: float, tau: float, beta: float, delta: float) -> float:
    return wiener_.log_density(y, alpha, tau, beta, delta, 0.0)


def _mean(start: Any, width: Any, count: int, function: Callable[[Any], Any]) -> Any:
    """The log of the mean of exp(function) over an interval, by Gauss and Legendre's rule."""
    nodes, weights = (table(each.tolist()) for each in np.polynomial.legendre.leggauss(count))
    used = select(width > 0, count, 1)
    terms = empty(used)
    with loop(0, used) as k:
        node, weight = select(width > 0, nodes[k], 0.0), select(width > 0, weights[k], 2.0)
        terms[k] = log(0.5 * weight) + function(start + 0.5 * width * (1 + node))
    return log_sum_exp(terms)


def _over_onsets(time: Any, alpha: Any, beta: Any, delta: Any, sd_delta: Any, spread: Any) -> Any:
    """The integral is over the log of the time, and leaves out times too short to reach the boundary."""
    too_short = 1 / (1 / time + 80 / (alpha * (1 - beta)) ** 2)
    share = minimum(spread / time, 1 - too_short / time)
    width = -log1p(-share)

    def integrand(log_time: Any) -> Any:
        return log_time + _log_density(exp(log_time), alpha, beta, delta, sd_delta)

    scale = select(spread > 0, width / select(spread > 0, spread, 1.0), 1 / time)
    return log(scale) + _mean(log(time) - width, width, 32, integrand)


@distribution(**_DOMAINS, **dict.fromkeys(("var_delta", "var_beta", "var_tau"), FINITE_NON_NEGATIVE))
def wiener__(
    y: float, alpha: float, tau: float, beta: float, delta: float, sd_delta: float, wide: float, late: float
) -> float:
    require(y > tau, _TOO_SOON, y, tau)
    message = "wiener: beta is {} and var_beta is {}, but the start must lie between 0 and 1"
    require(0.5 * wide < min(beta, 1 - beta), message, beta, wide)
    from_start = lambda start: _over_onsets(y - tau, alpha, start, delta, sd_delta, late)  # noqa: E731
    return _mean(beta - 0.5 * wide, wide, 16, from_start)


def _with_precision(base: Distribution) -> None:
    """Stan's last argument tunes its series, which have a fixed length here."""

    def rewrite(*arguments: Any) -> Any:
        return arguments[:-1]

    rewrite.__name__ = "wiener"
    composed(base, f"({'real|vector, ' * len(base.domains)}real) -> real")(rewrite)


_with_precision(wiener_)
_with_precision(wiener__)


@wiener.support
@wiener_.support
@wiener__.support
def _wiener_limits(alpha: Any, tau: Any, *_: Any) -> tuple[Any, Any]:
    return tau, None
