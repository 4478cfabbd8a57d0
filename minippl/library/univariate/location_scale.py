"""Distributions on the whole line whose tails are heavier than the normal's."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import absolute, exp, log, log1p, select
from minippl.library import random
from minippl.library.distribution import ANY, FINITE, POSITIVE, PROPORTION, distribution
from minippl.library.elementary import LOG_2, LOG_PI, log1m, log_inv_logit, logit, square
from minippl.library.special.gamma import log_rising
from minippl.library.special.incomplete import log_beta_tail
from minippl.library.special.trigonometry import atan2, tan
from minippl.library.univariate.shared import hazard_tail, standardised, symmetric_tail, unless_other

_FAR = 1e100  # beyond it a square may overflow, and only the leading power of a tail counts


def _log_spread(z: Any, nu: Any) -> Any:
    """log(1 + z^2 / nu)."""
    is_far = absolute(z) > _FAR
    spread = log1p(select(is_far, absolute(z), square(z) * (1 / nu)))
    return select(is_far, 2 * spread - log(nu), spread)


@distribution(y=ANY, nu=POSITIVE, mu=FINITE, sigma=POSITIVE)
def student_t(y: float, nu: float, mu: float, sigma: float) -> float:
    spread = _log_spread(standardised(y, mu, sigma), nu)
    return log_rising(0.5 * nu, 0.5) - 0.5 * (log(nu) + LOG_PI) - log(sigma) - 0.5 * (nu + 1) * spread


student_t.mean = lambda nu, mu, sigma: select(nu > 1, mu, math.nan)
student_t.located(2, 3)


@kernel
def _student_t_beyond(t: float, nu: float) -> float:
    if t > _FAR:
        return log_rising(0.5 * nu, 0.5) - 0.5 * LOG_PI + (0.5 * nu - 1) * log(nu) - nu * log(t)
    # The nudge keeps the slope at the centre, which would otherwise be infinity times 0.
    return log_beta_tail(False, 0.5 * nu, 0.5, nu / (t + 1e-100), t + 1e-100) - LOG_2


@student_t.tails
def _student_t_tail(is_upper: bool, y: float, nu: float, mu: float, sigma: float) -> float:
    return symmetric_tail(is_upper, standardised(y, mu, sigma), lambda t: _student_t_beyond(t, nu))


@student_t.rng
def _student_t_draw(nu: float, mu: float, sigma: float) -> float:
    return mu + sigma * random.normal() * exp(0.5 * (log(0.5 * nu) - random.log_gamma(0.5 * nu)))


@distribution(y=ANY, mu=FINITE, sigma=POSITIVE)
def cauchy(y: float, mu: float, sigma: float) -> float:
    return -_log_spread(standardised(y, mu, sigma), 1.0) - log(sigma) - LOG_PI


cauchy.mean = lambda mu, sigma: math.nan
cauchy.located(1, 2)


def _cauchy_beyond(t: Any) -> Any:
    return select(t > _FAR, -log(t), log(atan2(1.0, t))) - LOG_PI


@cauchy.tails
def _cauchy_tail(is_upper: bool, y: float, mu: float, sigma: float) -> float:
    return symmetric_tail(is_upper, standardised(y, mu, sigma), _cauchy_beyond)


@cauchy.rng
def _cauchy_draw(mu: float, sigma: float) -> float:
    return mu + sigma * tan(math.pi * (random.uniform() - 0.5))


@distribution(y=FINITE, mu=FINITE, sigma=POSITIVE)
def double_exponential(y: float, mu: float, sigma: float) -> float:
    return -abs(y - mu) * (1 / sigma) - log(sigma) - LOG_2


double_exponential.mean = lambda mu, sigma: mu
double_exponential.located(1, 2)


@double_exponential.tails
def _double_exponential_tail(is_upper: bool, y: float, mu: float, sigma: float) -> float:
    return symmetric_tail(is_upper, standardised(y, mu, sigma), lambda t: -t - LOG_2)


@double_exponential.rng
def _double_exponential_draw(mu: float, sigma: float) -> float:
    return mu + select(random.uniform() < 0.5, -sigma, sigma) * random.exponential()


@distribution(y=ANY, mu=FINITE, sigma=POSITIVE, tau=PROPORTION)
def skew_double_exponential(y: float, mu: float, sigma: float, tau: float) -> float:
    loss = select(y < mu, 1 - tau, tau) * abs(y - mu)
    return LOG_2 + log(tau) + log1m(tau) - log(sigma) - 2 / sigma * loss


skew_double_exponential.located(1, 2)


@skew_double_exponential.tails
def _skew_double_exponential_tail(is_upper: bool, y: float, mu: float, sigma: float, tau: float) -> float:
    z = 2 * standardised(y, mu, sigma)
    beyond = log(tau) + (1 - tau) * z if z < 0 else log1m(tau) - tau * z
    return unless_other((z < 0) == is_upper, beyond)


@skew_double_exponential.rng
def _skew_double_exponential_draw(mu: float, sigma: float, tau: float) -> float:
    return mu + 0.5 * sigma * random.exponential() / select(random.uniform() < tau, tau - 1, tau)


@distribution(y=FINITE, mu=FINITE, sigma=POSITIVE)
def logistic(y: float, mu: float, sigma: float) -> float:
    z = standardised(y, mu, sigma)
    return 2 * log_inv_logit(z) - z - log(sigma)


logistic.mean = lambda mu, sigma: mu
logistic.located(1, 2)


@logistic.tails
def _logistic_tail(is_upper: bool, y: float, mu: float, sigma: float) -> float:
    z = standardised(y, mu, sigma)
    return log_inv_logit(-z if is_upper else z)


@logistic.rng
def _logistic_draw(mu: float, sigma: float) -> float:
    return mu + sigma * logit(random.uniform())


@distribution(y=ANY, mu=FINITE, beta=POSITIVE)
def gumbel(y: float, mu: float, beta: float) -> float:
    z = standardised(y, mu, beta)
    return -max(z, -1e300) - exp(-z) - log(beta)


gumbel.mean = lambda mu, beta: mu + 0.5772156649015329 * beta
gumbel.located(1, 2)


@gumbel.tails
def _gumbel_tail(is_upper: bool, y: float, mu: float, beta: float) -> float:
    return hazard_tail(not is_upper, -standardised(y, mu, beta))


@gumbel.rng
def _gumbel_draw(mu: float, beta: float) -> float:
    return mu - beta * log(random.exponential())
