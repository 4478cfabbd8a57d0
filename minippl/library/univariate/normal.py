"""The normal and lognormal distributions."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir.ops import exp, log
from minippl.library import random
from minippl.library.conjugacy import AFFINE, Family, Pair, log_of
from minippl.library.distribution import ANY, FINITE, NON_NEGATIVE, POSITIVE, Distribution, distribution
from minippl.library.elementary import LOG_SQRT_2PI, square
from minippl.library.special.normal import log_phi
from minippl.library.univariate.shared import inside, safe_log, standardised


@distribution(y=ANY)
def std_normal(y: float) -> float:
    return -0.5 * square(y) - LOG_SQRT_2PI


def standard_normal(*_: Any) -> tuple[Distribution, tuple[()]]:
    return std_normal, ()


def _normal_between(mu: Any, sigma: Any, lower: Any, upper: Any) -> Any:
    from minippl.library.truncation import normal_between

    return mu + sigma * normal_between((lower - mu) / sigma, (upper - mu) / sigma)


std_normal.pairs.append(Pair(Family.NORMAL, {0: (AFFINE,)}, whiten=lambda residual: residual))
std_normal.draw_between = lambda lower, upper: _normal_between(0.0, 1.0, lower, upper)


@std_normal.tails
def _std_normal_tail(is_upper: bool, y: float) -> float:
    return log_phi(-y if is_upper else y)


@std_normal.rng
def _std_normal_draw() -> float:
    return random.normal()


@distribution(y=ANY, mu=FINITE, sigma=POSITIVE)
def normal(y: float, mu: float, sigma: float) -> float:
    return -0.5 * square(standardised(y, mu, sigma)) - log(sigma) - LOG_SQRT_2PI


std_normal.is_standard = True
normal.located(1, 2, standard=standard_normal, is_normal=True)
normal.conjugate_power(2, -0.5, lambda y, mu, c: (0.5, (y - mu) ** 2 / c**2 / 2))
normal.draw_between = _normal_between


@normal.tails
def _normal_tail(is_upper: bool, y: float, mu: float, sigma: float) -> float:
    return _std_normal_tail(is_upper, standardised(y, mu, sigma))


@normal.rng
def _normal_draw(mu: float, sigma: float) -> float:
    return mu + sigma * random.normal()


@distribution(y=NON_NEGATIVE, mu=FINITE, sigma=POSITIVE)
def lognormal(y: float, mu: float, sigma: float) -> float:
    return normal.log_density(safe_log(y), mu, sigma) - safe_log(y) + inside(y > 0)


lognormal.mean = lambda mu, sigma: exp(mu + 0.5 * square(sigma))
lognormal.located(1, 2, standard=standard_normal, is_normal=True, is_log=True)
lognormal.conjugate_power(2, -0.5, lambda y, mu, c: (0.5, (log_of(y) - mu) ** 2 / c**2 / 2))


@lognormal.tails
def _lognormal_tail(is_upper: bool, y: float, mu: float, sigma: float) -> float:
    return _normal_tail(is_upper, log(y), mu, sigma)


@lognormal.rng
def _lognormal_draw(mu: float, sigma: float) -> float:
    return exp(_normal_draw(mu, sigma))
