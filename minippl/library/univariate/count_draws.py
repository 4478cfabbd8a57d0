"""Poisson and binomial draws: by inversion for a small mean, else by Hörmann's rejection methods (1993)."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir.builder import require
from minippl.compiler.ir.calls import routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, floor, log, log1p, real, select, sqrt
from minippl.library.random import uniform
from minippl.library.special.gamma import log_factorial

_LARGEST_RATE = 2.0**30
_SMALL_MEAN = 10


@kernel
def _by_inversion(first: float, rise: float, fall: float) -> int:
    """Where P(0) is `first`, and P(k + 1) / P(k) is (rise - fall * k) / (k + 1)."""
    count, mass, left = 0, first, uniform()
    while left > mass:
        left -= mass
        mass *= (rise - fall * count) / (count + 1)
        count += 1
        if mass <= 0:  # rounding has left some probability over
            count, mass, left = 0, first, uniform()
    return count


@kernel
def _by_rejection(a: float, b: float, centre: float, squeeze: float, most: float, log_ratio: Any) -> int:
    """`log_ratio(k)` is the log of the probability of k over the height of the hat."""
    count = 0.0
    while True:
        u, v = uniform() - 0.5, uniform()
        margin = 0.5 - abs(u)
        count = floor((2 * a / margin + b) * u + centre)
        if count < 0 or count > most:
            continue
        if (margin >= 0.07 and v <= squeeze) or not log(v / (a / margin**2 + b)) > log_ratio(count):
            break
    return int(count)


@routine
def _poisson(rate: float) -> int:
    if rate < _SMALL_MEAN:
        return _by_inversion(exp(-rate), rate, 0.0)
    b = 0.931 + 2.53 * sqrt(rate)
    return _by_rejection(
        0.02483 * b - 0.059,
        b,
        rate + 0.43,
        0.9277 - 3.6224 / (b - 2),
        2 * _LARGEST_RATE - 1,
        lambda k: k * log(rate) - rate - log_factorial(k) - log(1.1239 + 1.1328 / (b - 3.4)),
    )


def poisson_draw(who: str, rate: Any) -> Any:
    require(rate < _LARGEST_RATE, f"{who}_rng: the rate is {{}}, but must be less than 2^30", rate)
    return _poisson(real(rate))


@routine
def binomial_draw(trials: int, chance: float) -> int:
    p = min(chance, 1.0 - chance)
    odds = p / (1 - p)
    if trials * p < _SMALL_MEAN:
        count = _by_inversion(exp(trials * log1p(-p)), trials * odds, odds)
    else:
        spread, mode = sqrt(trials * p * (1 - p)), floor((trials + 1) * p)
        b = 1.15 + 2.53 * spread
        count = _by_rejection(
            0.0248 * b + 0.01 * p - 0.0873,
            b,
            trials * p + 0.5,
            0.92 - 4.2 / b,
            trials,
            lambda k: (
                _log_orderings(mode, trials)
                - _log_orderings(k, trials)
                + (k - mode) * log(odds)
                - log((2.83 + 5.1 / b) * spread)
            ),
        )
    count = min(count, trials)
    return select(chance > 0.5, trials - count, count)


@routine
def _log_orderings(k: float, trials: int) -> float:
    return log_factorial(k) + log_factorial(trials - k)
