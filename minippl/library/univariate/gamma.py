"""The gamma distribution, its inverse, and their special cases."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir.ops import log, real, select
from minippl.library import random
from minippl.library.conjugacy import IDENTITY, Family
from minippl.library.distribution import (
    ABOVE_ZERO,
    FINITE_NON_NEGATIVE,
    NON_NEGATIVE,
    POSITIVE,
    distribution,
    reparameterised,
)
from minippl.library.elementary import lmultiply
from minippl.library.special.gamma import positive_lgamma
from minippl.library.special.incomplete import log_gamma_tail
from minippl.library.univariate.shared import inside, safe_log, unless_other


@distribution(y=NON_NEGATIVE, beta=POSITIVE)
def exponential(y: float, beta: float) -> float:
    return log(beta) - beta * y


exponential.mean = lambda beta: 1 / beta
exponential.conjugate_power(0, 1, lambda c, beta: (0, beta * c))
exponential.conjugate_power(1, 1, lambda y, c: (1, c * y))
exponential.conjugate(Family.NORMAL, 0, (IDENTITY,), lambda _, beta: (0, -beta))


@exponential.tails
def _exponential_tail(is_upper: bool, y: float, beta: float) -> float:
    return unless_other(not is_upper, -beta * y)


@exponential.rng
def _exponential_draw(beta: float) -> float:
    return random.exponential() / beta


@distribution(y=POSITIVE, alpha=POSITIVE, beta=POSITIVE)
def gamma(y: float, alpha: float, beta: float) -> float:
    return alpha * log(beta) - positive_lgamma(alpha) + lmultiply(alpha - 1, y) - beta * y


gamma.mean = lambda alpha, beta: alpha / beta
gamma.conjugate_power(0, 1, lambda c, alpha, beta: (alpha - 1, beta * c))
gamma.conjugate_power(2, 1, lambda y, alpha, c: (alpha, c * y))


@gamma.tails
def _gamma_tail(is_upper: bool, y: float, alpha: float, beta: float) -> float:
    return log_gamma_tail(is_upper, alpha, beta * y)


@gamma.rng
def _gamma_draw(alpha: float, beta: float) -> float:
    return random.gamma(alpha) / beta


@distribution(y=ABOVE_ZERO, alpha=POSITIVE, beta=POSITIVE)
def inv_gamma(y: float, alpha: float, beta: float) -> float:
    decay = beta * (1 / select(y > 0, y, 1.0))
    return alpha * log(beta) - positive_lgamma(alpha) - (alpha + 1) * safe_log(y) - decay + inside(y > 0)


inv_gamma.mean = lambda alpha, beta: select(alpha > 1, real(beta) / (alpha - 1), math.inf)
inv_gamma.conjugate_power(0, -1, lambda c, alpha, beta: (alpha + 1, beta / c))
inv_gamma.conjugate_power(2, 1, lambda y, alpha, c: (alpha, c / y))


@inv_gamma.tails
def _inv_gamma_tail(is_upper: bool, y: float, alpha: float, beta: float) -> float:
    return log_gamma_tail(not is_upper, alpha, beta / y)


@inv_gamma.rng
def _inv_gamma_draw(alpha: float, beta: float) -> float:
    return beta / random.gamma(alpha)


@reparameterised(gamma, y=FINITE_NON_NEGATIVE, nu=POSITIVE)
def chi_square(nu: Any) -> tuple[Any, ...]:
    return 0.5 * nu, 0.5


@reparameterised(inv_gamma, y=ABOVE_ZERO, nu=POSITIVE)
def inv_chi_square(nu: Any) -> tuple[Any, ...]:
    return 0.5 * nu, 0.5


@reparameterised(inv_gamma, y=ABOVE_ZERO, nu=POSITIVE, sigma=POSITIVE)
def scaled_inv_chi_square(nu: Any, sigma: Any) -> tuple[Any, ...]:
    return 0.5 * nu, 0.5 * nu * sigma * sigma


chi_square.conjugate_power(0, 1, lambda c, nu: (nu / 2 - 1, c / 2))
inv_chi_square.conjugate_power(0, -1, lambda c, nu: (nu / 2 + 1, 0.5 / c))
scaled_inv_chi_square.conjugate_power(0, -1, lambda c, nu, s: (nu / 2 + 1, nu * s**2 / c / 2))
