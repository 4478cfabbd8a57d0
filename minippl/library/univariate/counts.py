"""The Poisson distribution and its mixtures."""

from __future__ import annotations

import math

from minippl.compiler.ir.builder import require
from minippl.compiler.ir.ops import exp, log, log1p, select
from minippl.library import random
from minippl.library.conjugacy import ODDS, Family, Power
from minippl.library.distribution import ANY, COUNT, FINITE, NON_NEGATIVE, POSITIVE, Domain, distribution
from minippl.library.elementary import lmultiply, log1m_exp, log1p_exp
from minippl.library.special.gamma import log_beta, log_factorial, log_rising
from minippl.library.special.incomplete import log_beta_exceeds, log_beta_tail, log_gamma_tail
from minippl.library.univariate.count_draws import poisson_draw
from minippl.library.univariate.shared import unless_other


@distribution(n=COUNT, lambda_=NON_NEGATIVE)
def poisson(n: int, rate: float) -> float:
    return lmultiply(n, min(rate, 1e308)) - rate - log_factorial(n)


poisson.mean = lambda rate: rate
poisson.conjugate_power(1, 1, lambda n, c: (n, c))


@poisson.tails
def _poisson_tail(is_upper: bool, n: int, rate: float) -> float:
    return log_gamma_tail(not is_upper, n + 1, rate)


@poisson.rng
def _poisson_draw(rate: float) -> int:
    return poisson_draw("poisson", rate)


@distribution(n=COUNT, alpha=ANY)
def poisson_log(n: int, alpha: float) -> float:
    # The log of an exposure of 0 is minus infinity, and a count of 0 is then certain.
    return n * select(n > 0 and alpha < math.inf, alpha, 0.0) - exp(alpha) - log_factorial(n)


poisson_log.mean = lambda alpha: exp(alpha)


@poisson_log.rng
def _poisson_log_draw(alpha: float) -> int:
    return poisson_draw("poisson_log", exp(alpha))


@distribution(n=COUNT, alpha=POSITIVE, beta=POSITIVE)
def neg_binomial(n: int, alpha: float, beta: float) -> float:
    return log_rising(alpha, n) - log_factorial(n) - alpha * log1p(1 / beta) - n * log1p(beta)


neg_binomial.mean = lambda alpha, beta: alpha / beta
neg_binomial.conjugate(Family.BETA, 2, (ODDS, Power(-1, 1, True)), lambda n, r, _: (r, n))


@neg_binomial.tails
def _neg_binomial_tail(is_upper: bool, n: int, alpha: float, beta: float) -> float:
    return log_beta_tail(is_upper, alpha, n + 1, beta, 1.0)


@neg_binomial.rng
def _neg_binomial_draw(alpha: float, beta: float) -> int:
    return poisson_draw("neg_binomial", random.gamma(alpha) / beta)


@distribution(n=COUNT, mu=POSITIVE, phi=POSITIVE)
def neg_binomial_2(n: int, mu: float, phi: float) -> float:
    return (
        log_rising(phi, n) - log_factorial(n) + n * (log(mu) - log(phi)) - (n + phi) * log1p(mu * (1 / phi))
    )


neg_binomial_2.mean = lambda mu, phi: mu


@neg_binomial_2.tails
def _neg_binomial_2_tail(is_upper: bool, n: int, mu: float, phi: float) -> float:
    return log_beta_tail(is_upper, phi, n + 1, phi, mu)


@neg_binomial_2.rng
def _neg_binomial_2_draw(mu: float, phi: float) -> int:
    return poisson_draw("neg_binomial_2", random.gamma(phi) / phi * mu)


@distribution(n=COUNT, eta=FINITE, phi=POSITIVE)
def neg_binomial_2_log(n: int, eta: float, phi: float) -> float:
    log_odds = eta - log(phi)
    return log_rising(phi, n) - log_factorial(n) + n * log_odds - (n + phi) * log1p_exp(log_odds)


neg_binomial_2_log.mean = lambda eta, phi: exp(eta)


@neg_binomial_2_log.rng
def _neg_binomial_2_log_draw(eta: float, phi: float) -> int:
    return poisson_draw("neg_binomial_2_log", random.gamma(phi) / phi * exp(eta))


@distribution(n=COUNT, r=POSITIVE, alpha=POSITIVE, beta=POSITIVE)
def beta_neg_binomial(n: int, r: float, alpha: float, beta: float) -> float:
    none = log_rising(alpha, r) - log_rising(alpha + beta, r)
    return none + log_rising(r, n) + log_rising(beta, n) - log_rising(r + alpha + beta, n) - log_factorial(n)


@beta_neg_binomial.tails
def _beta_neg_binomial_tail(is_upper: bool, n: int, r: float, alpha: float, beta: float) -> float:
    chance, threshold = (alpha, beta), (r, n + 1)
    return log_beta_exceeds(*threshold, *chance) if is_upper else log_beta_exceeds(*chance, *threshold)


@beta_neg_binomial.rng
def _beta_neg_binomial_draw(r: float, alpha: float, beta: float) -> int:
    log_rate = random.log_gamma(r) + random.log_gamma(beta) - random.log_gamma(alpha)
    return poisson_draw("beta_neg_binomial", exp(log_rate))


@distribution(n=Domain("ints", lambda n: n >= 1, "1 or more", lower=1), alpha=POSITIVE)
def yule_simon(n: int, alpha: float) -> float:
    return log(alpha) + log_beta(n, alpha + 1)


@yule_simon.tails
def _yule_simon_tail(is_upper: bool, n: int, alpha: float) -> float:
    return unless_other(not is_upper, log(n) + log_beta(n, alpha + 1))


@yule_simon.rng
def _yule_simon_draw(alpha: float) -> int:
    failures = random.exponential() / abs(log1m_exp(-random.exponential() / alpha))
    require(failures < 2**31 - 1, "yule_simon_rng: a draw of {} is too large for an int", failures)
    return 1 + int(failures)
