"""Two ways to skew a normal distribution."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, log, select, sqrt, with_partials
from minippl.library import random
from minippl.library.distribution import ANY, FINITE, POSITIVE, distribution
from minippl.library.elementary import LOG_2, LOG_SQRT_2PI, log1m_exp, log_diff_exp, log_sum_exp
from minippl.library.special.normal import erf, log_phi, log_scaled_phi
from minippl.library.special.owen import log_integrand, log_owens_part
from minippl.library.univariate.normal import normal, std_normal
from minippl.library.univariate.shared import standardised


@distribution(y=ANY, xi=FINITE, omega=POSITIVE, alpha=FINITE)
def skew_normal(y: float, xi: float, omega: float, alpha: float) -> float:
    return LOG_2 + normal.log_density(y, xi, omega) + log_phi(alpha * standardised(y, xi, omega))


@kernel
def _skewed_log_cdf(z: float, alpha: float) -> float:
    """Phi(z) - 2 T(z, alpha), arranged so that nothing cancels."""
    light = LOG_2 + log_owens_part(with_partials(abs(z)), with_partials(abs(alpha)), math.inf)
    heavy = log_diff_exp(LOG_2 + log_phi(-abs(z)), light)
    beyond = select((z > 0) == (alpha > 0), heavy, light)
    if z <= 0:
        value = beyond
    elif beyond < -LOG_2:
        value = log1m_exp(beyond)
    else:
        value = log(erf(z * math.sqrt(0.5)) + exp(light))
    by_z = exp(LOG_2 + std_normal.log_density(z) + log_phi(alpha * z) - value)
    by_alpha = -2 * exp(log_integrand(z, alpha) - value)
    if z < 0 and value < -1e9:  # those differences have no digits left, and the exponent is all that counts
        by_z, by_alpha = -z * (1 + max(alpha, 0.0) ** 2), -max(alpha, 0.0) * z * z
    return with_partials(value, (z, by_z), (alpha, by_alpha))


skew_normal.mean = lambda xi, omega, alpha: xi + omega * alpha * sqrt(2 / math.pi / (1 + alpha * alpha))
skew_normal.located(1, 2)


@skew_normal.tails
def _skew_normal_tail(is_upper: bool, y: float, xi: float, omega: float, alpha: float) -> float:
    side = -1.0 if is_upper else 1.0
    return _skewed_log_cdf(side * standardised(y, xi, omega), side * alpha)


@skew_normal.rng
def _skew_normal_draw(xi: float, omega: float, alpha: float) -> float:
    return xi + omega * (alpha * abs(random.normal()) + random.normal()) / sqrt(1 + alpha * alpha)


def _log_overshoot(z: Any, rate: Any) -> Any:
    """The log of the chance that the normal part is below z and the exponential part carries it past."""
    is_below = z < rate
    exponent = select(is_below, -0.5 * z * z, rate * (0.5 * rate - z))
    return exponent + select(is_below, log_scaled_phi(z - rate), log_phi(z - rate))


@distribution(y=ANY, mu=FINITE, sigma=POSITIVE, lambda_=POSITIVE)
def exp_mod_normal(y: float, mu: float, sigma: float, rate: float) -> float:
    return log(rate) + _log_overshoot(standardised(y, mu, sigma), rate * sigma)


@exp_mod_normal.tails
def _exp_mod_normal_tail(is_upper: bool, y: float, mu: float, sigma: float, rate: float) -> float:
    z = standardised(y, mu, sigma)
    overshoot = _log_overshoot(z, rate * sigma)
    if is_upper:
        return log_sum_exp(log_phi(-z), overshoot)
    share = log_scaled_phi(z - rate * sigma) - log_scaled_phi(z) if z < 0 else overshoot - log_phi(z)
    if rate * sigma < 1e-5 * max(1.0, -z):  # that difference cancels, so take the slope halfway
        middle = z - 0.5 * rate * sigma
        slope = middle + exp(-log_scaled_phi(middle) - LOG_SQRT_2PI)
        share = -rate * sigma * select(middle < -300, (2 / (middle * middle) - 1) / middle, slope)
    return log_phi(z) + log1m_exp(share)


@exp_mod_normal.rng
def _exp_mod_normal_draw(mu: float, sigma: float, rate: float) -> float:
    return mu + sigma * random.normal() + random.exponential() / rate
