"""The normal and lognormal distributions."""

from __future__ import annotations

from minippl.compiler.ir.ops import exp, log
from minippl.library import random
from minippl.library.distribution import ANY, FINITE, NON_NEGATIVE, POSITIVE, distribution
from minippl.library.elementary import LOG_SQRT_2PI, square
from minippl.library.special.normal import log_phi
from minippl.library.univariate.shared import inside, safe_log, standardised


@distribution(y=ANY)
def std_normal(y: float) -> float:
    return -0.5 * square(y) - LOG_SQRT_2PI


@std_normal.tails
def _std_normal_tail(is_upper: bool, y: float) -> float:
    return log_phi(-y if is_upper else y)


@std_normal.rng
def _std_normal_draw() -> float:
    return random.normal()


@distribution(y=ANY, mu=FINITE, sigma=POSITIVE)
def normal(y: float, mu: float, sigma: float) -> float:
    return -0.5 * square(standardised(y, mu, sigma)) - log(sigma) - LOG_SQRT_2PI


@normal.tails
def _normal_tail(is_upper: bool, y: float, mu: float, sigma: float) -> float:
    return _std_normal_tail(is_upper, standardised(y, mu, sigma))


@normal.rng
def _normal_draw(mu: float, sigma: float) -> float:
    return mu + sigma * random.normal()


@distribution(y=NON_NEGATIVE, mu=FINITE, sigma=POSITIVE)
def lognormal(y: float, mu: float, sigma: float) -> float:
    return normal.log_density(safe_log(y), mu, sigma) - safe_log(y) + inside(y > 0)


@lognormal.tails
def _lognormal_tail(is_upper: bool, y: float, mu: float, sigma: float) -> float:
    return _normal_tail(is_upper, log(y), mu, sigma)


@lognormal.rng
def _lognormal_draw(mu: float, sigma: float) -> float:
    return exp(_normal_draw(mu, sigma))
