"""Positive and lower-bounded distributions whose tails have a closed form."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir.builder import require
from minippl.compiler.ir.ops import exp, libm, log, log1p, select, sqrt
from minippl.library import random
from minippl.library.conjugacy import log_of
from minippl.library.distribution import ABOVE_ZERO, ANY, FINITE, POSITIVE, distribution
from minippl.library.elementary import expm1, lmultiply, log1p_exp, log_inv_logit, logit, square
from minippl.library.special.gamma import positive_lgamma
from minippl.library.univariate.shared import hazard_tail, inside, safe_log, standardised, unless_other


@distribution(y=FINITE._replace(lower=0), alpha=POSITIVE, sigma=POSITIVE)
def weibull(y: float, alpha: float, sigma: float) -> float:
    hazard = select(y > 0, exp(alpha * (safe_log(y) - log(sigma))), 0.0)
    return (
        log(alpha)
        - alpha * log(sigma)
        + lmultiply(alpha - 1, select(y < 0, 1.0, y))
        - hazard
        + inside(y >= 0)
    )


weibull.mean = lambda alpha, sigma: sigma * exp(positive_lgamma(1 + 1 / alpha))


@weibull.tails
def _weibull_tail(is_upper: bool, y: float, alpha: float, sigma: float) -> float:
    return hazard_tail(is_upper, alpha * (log(y) - log(sigma)))


@weibull.rng
def _weibull_draw(alpha: float, sigma: float) -> float:
    return sigma * random.exponential() ** (1 / alpha)


@distribution(y=POSITIVE, alpha=POSITIVE, sigma=POSITIVE)
def frechet(y: float, alpha: float, sigma: float) -> float:
    log_hazard = alpha * (log(sigma) - log(y))
    return log(alpha) - log(y) + log_hazard - exp(log_hazard)


frechet.mean = lambda alpha, sigma: select(alpha > 1, sigma * exp(positive_lgamma(1 - 1 / alpha)), math.inf)


@frechet.tails
def _frechet_tail(is_upper: bool, y: float, alpha: float, sigma: float) -> float:
    return hazard_tail(not is_upper, alpha * (log(sigma) - log(y)))


@frechet.rng
def _frechet_draw(alpha: float, sigma: float) -> float:
    return sigma * random.exponential() ** (-1 / alpha)


@distribution(y=POSITIVE, sigma=POSITIVE)
def rayleigh(y: float, sigma: float) -> float:
    return log(y) - 2 * log(sigma) - 0.5 * square(y * (1 / sigma))


rayleigh.mean = lambda sigma: sigma * math.sqrt(math.pi / 2)


@rayleigh.tails
def _rayleigh_tail(is_upper: bool, y: float, sigma: float) -> float:
    return _weibull_tail(is_upper, y, 2.0, math.sqrt(2) * sigma)


@rayleigh.rng
def _rayleigh_draw(sigma: float) -> float:
    return sigma * sqrt(2 * random.exponential())


@distribution(y=POSITIVE, alpha=POSITIVE, beta=POSITIVE)
def loglogistic(y: float, alpha: float, beta: float) -> float:
    z = beta * (log(y) - log(alpha))
    return log(beta) - log(y) + z - 2 * log1p_exp(z)


loglogistic.mean = lambda alpha, beta: select(
    beta > 1, alpha * math.pi / beta / libm("sin", math.pi / beta), math.inf
)


@loglogistic.tails
def _loglogistic_tail(is_upper: bool, y: float, alpha: float, beta: float) -> float:
    return log_inv_logit((-beta if is_upper else beta) * (log(y) - log(alpha)))


@loglogistic.rng
def _loglogistic_draw(alpha: float, beta: float) -> float:
    return alpha * exp(logit(random.uniform()) / beta)


@distribution(y=ABOVE_ZERO, y_min=POSITIVE, alpha=POSITIVE)
def pareto(y: float, y_min: float, alpha: float) -> float:
    return log(alpha) + alpha * log(y_min) - (alpha + 1) * safe_log(y) + inside(y >= y_min)


pareto.mean = lambda y_min, alpha: select(alpha > 1, alpha * y_min / (alpha - 1), math.inf)
pareto.conjugate_power(2, 1, lambda y, least, c: (1, c * log_of(y / least)))


@pareto.support
def _pareto_limits(y_min: Any, alpha: Any) -> tuple[Any, Any]:
    return y_min, None


@pareto.tails
def _pareto_tail(is_upper: bool, y: float, y_min: float, alpha: float) -> float:
    return _pareto_type_2_tail(is_upper, y, y_min, y_min, alpha)


@pareto.rng
def _pareto_draw(y_min: float, alpha: float) -> float:
    return y_min * exp(random.exponential() / alpha)


@distribution(y=ANY, mu=FINITE, lambda_=POSITIVE, alpha=POSITIVE)
def pareto_type_2(y: float, mu: float, scale: float, alpha: float) -> float:
    require(y >= mu, "pareto_type_2: y is {}, but must be at least mu, which is {}", y, mu)
    return log(alpha) - log(scale) - (alpha + 1) * log1p(standardised(y, mu, scale))


pareto_type_2.mean = lambda mu, scale, alpha: select(alpha > 1, mu + scale / (alpha - 1), math.inf)


@pareto_type_2.support
def _pareto_type_2_limits(mu: Any, scale: Any, alpha: Any) -> tuple[Any, Any]:
    return mu, None


@pareto_type_2.tails
def _pareto_type_2_tail(is_upper: bool, y: float, mu: float, scale: float, alpha: float) -> float:
    return unless_other(not is_upper, -alpha * log1p(standardised(y, mu, scale)))


@pareto_type_2.rng
def _pareto_type_2_draw(mu: float, scale: float, alpha: float) -> float:
    return mu + scale * expm1(random.exponential() / alpha)
