"""Discrete distributions with a greatest value."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir.builder import require
from minippl.compiler.ir.ops import log, maximum, minimum, real, select, with_partials
from minippl.library import random
from minippl.library.conjugacy import EITHER_SIDE, Family
from minippl.library.distribution import (
    ANY,
    BINARY,
    COUNT,
    FINITE,
    INTEGER,
    POSITIVE,
    PROBABILITY,
    Domain,
    distribution,
)
from minippl.library.elementary import (
    inv_logit,
    lmultiply,
    lmultiply1m,
    log1m,
    log1m_inv_logit,
    log_inv_logit,
)
from minippl.library.special.gamma import log_choose, log_rising
from minippl.library.special.incomplete import log_beta_exceeds, log_beta_tail
from minippl.library.univariate.count_draws import binomial_draw
from minippl.library.univariate.shared import inside

_ONE_COUNT = COUNT._replace(signature="int")


@distribution(y=BINARY, theta=PROBABILITY)
def bernoulli(y: int, theta: float) -> float:
    chance = select(y == 1, theta, 1 - theta)
    rounding = select(y == 1, 0.0, (1 - chance) - theta)  # with it, one log does the work of log1p as well
    return with_partials(log(chance) + rounding, (theta, select(y == 1, 1.0, -1.0) / chance))


bernoulli.mean = lambda theta: theta
bernoulli.conjugate(Family.BETA, 1, EITHER_SIDE, lambda y, _: (y, 1 - y))


@bernoulli.tails
def _bernoulli_tail(is_upper: bool, y: int, theta: float) -> float:
    return log(theta) if is_upper else log1m(theta)


@bernoulli.rng
def _bernoulli_draw(theta: float) -> int:
    return select(random.uniform() < theta, 1, 0)


@distribution(y=BINARY, alpha=ANY)
def bernoulli_logit(y: int, alpha: float) -> float:
    return log_inv_logit(select(y == 1, 1.0, -1.0) * alpha)


bernoulli_logit.mean = lambda alpha: inv_logit(alpha)


@bernoulli_logit.rng
def _bernoulli_logit_draw(alpha: float) -> int:
    return _bernoulli_draw(inv_logit(alpha))


def _log_ways(who: str, n: Any, trials: Any) -> Any:
    require(n <= trials, f"{who}: n is {{}}, but must be at most N, which is {{}}", n, trials)
    return log_choose(trials, n)


def _up_to_trials(trials: Any, *_: Any) -> tuple[Any, Any]:
    return 0, trials


@distribution(n=COUNT, N=COUNT, theta=PROBABILITY)
def binomial(n: int, trials: int, theta: float) -> float:
    return _log_ways("binomial", n, trials) + lmultiply(n, theta) + lmultiply1m(trials - n, theta)


binomial.mean = lambda trials, theta: trials * theta
binomial.conjugate(Family.BETA, 2, EITHER_SIDE, lambda n, trials, _: (n, trials - n))


@binomial.tails
def _binomial_tail(is_upper: bool, n: int, trials: int, theta: float) -> float:
    return log_beta_tail(not is_upper, n + 1, trials - n, theta, 1 - theta)


@binomial.rng
def _binomial_draw(trials: int, theta: float) -> int:
    return binomial_draw(trials, real(theta))


@distribution(n=COUNT, N=COUNT, alpha=FINITE)
def binomial_logit(n: int, trials: int, alpha: float) -> float:
    ways = _log_ways("binomial_logit", n, trials)
    return ways + n * log_inv_logit(alpha) + (trials - n) * log1m_inv_logit(alpha)


binomial_logit.mean = lambda trials, alpha: trials * inv_logit(alpha)


@binomial_logit.rng
def _binomial_logit_draw(trials: int, alpha: float) -> int:
    return binomial_draw(trials, inv_logit(alpha))


@distribution(n=Domain("ints", lower=0), N=COUNT, alpha=POSITIVE, beta=POSITIVE)
def beta_binomial(n: int, trials: int, alpha: float, beta: float) -> float:
    k = min(max(n, 0), trials)
    odds = log_rising(alpha, k) + log_rising(beta, trials - k) - log_rising(alpha + beta, trials)
    return log_choose(trials, k) + odds + inside(k == n)


beta_binomial.mean = lambda trials, alpha, beta: trials * alpha / (alpha + beta)


@beta_binomial.tails
def _beta_binomial_tail(is_upper: bool, n: int, trials: int, alpha: float, beta: float) -> float:
    # There are more than n successes if the chance exceeds the (n + 1)th smallest of N uniform draws.
    chance, threshold = (alpha, beta), (n + 1, trials - n)
    return log_beta_exceeds(*chance, *threshold) if is_upper else log_beta_exceeds(*threshold, *chance)


@beta_binomial.rng
def _beta_binomial_draw(trials: int, alpha: float, beta: float) -> int:
    return binomial_draw(trials, random.beta(alpha, beta))


for _each in (binomial, binomial_logit, beta_binomial):
    _each.support(_up_to_trials)


@distribution(n=_ONE_COUNT, N=_ONE_COUNT, a=_ONE_COUNT, b=_ONE_COUNT)
def hypergeometric(n: int, drawn: int, a: int, b: int) -> float:
    least, most = _hypergeometric_limits(drawn, a, b)
    require(least <= n <= most, "hypergeometric: n is {}, but must be between {} and {}", n, least, most)
    return log_choose(a, n) + log_choose(b, drawn - n) - log_choose(a + b, drawn)


@hypergeometric.requires
def _hypergeometric_urn(drawn: int, a: int, b: int) -> None:
    require(drawn <= a + b, "hypergeometric: N is {}, but must be at most a + b, which is {}", drawn, a + b)


@hypergeometric.support
def _hypergeometric_limits(drawn: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return maximum(drawn - b, 0), minimum(drawn, a)


@hypergeometric.rng
def _hypergeometric_draw(drawn: int, a: int, b: int) -> int:
    # The distribution is symmetric in the number drawn and the number marked.
    count = 0
    for taken in range(min(drawn, a)):
        count += select(random.uniform() * (a + b - taken) < max(drawn, a) - count, 1, 0)
    return count


@distribution(y=INTEGER, l=INTEGER, u=INTEGER)
def discrete_range(y: int, lower: int, upper: int) -> float:
    return inside(lower <= y <= upper) - log(upper - lower + 1)


discrete_range.mean = lambda lower, upper: 0.5 * (lower + upper)


@discrete_range.requires
def _discrete_range_order(lower: int, upper: int) -> None:
    require(lower <= upper, "discrete_range: l is {}, but must be at most u, which is {}", lower, upper)


@discrete_range.support
def _discrete_range_limits(lower: Any, upper: Any) -> tuple[Any, Any]:
    return lower, upper


@discrete_range.tails
def _discrete_range_tail(is_upper: bool, y: int, lower: int, upper: int) -> float:
    return log((upper - y if is_upper else y - lower + 1) / (upper - lower + 1))


@discrete_range.rng
def _discrete_range_draw(lower: int, upper: int) -> int:
    return min(lower + int(random.uniform() * (upper - lower + 1)), upper)
