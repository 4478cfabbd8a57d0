"""Continuous distributions on an interval."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir.builder import require
from minippl.compiler.ir.ops import log
from minippl.library import random
from minippl.library.conjugacy import EITHER_SIDE, IDENTITY, SCALAR_FAMILIES, Family, Pair
from minippl.library.distribution import (
    ANY,
    FINITE,
    POSITIVE,
    PROBABILITY,
    PROPORTION,
    distribution,
    reparameterised,
)
from minippl.library.elementary import lmultiply, lmultiply1m
from minippl.library.special.gamma import log_beta
from minippl.library.special.incomplete import log_beta_tail
from minippl.library.univariate.shared import inside


@distribution(y=ANY, alpha=FINITE, beta=FINITE)
def uniform(y: float, alpha: float, beta: float) -> float:
    return inside(alpha <= y <= beta) - log(beta - alpha)


uniform.mean = lambda alpha, beta: 0.5 * (alpha + beta)
uniform.pairs += [Pair(each, {0: (IDENTITY,)}, lambda *_: (0, 0), is_flat=True) for each in SCALAR_FAMILIES]


@uniform.requires
def _uniform_order(alpha: float, beta: float) -> None:
    require(alpha < beta, "uniform: alpha is {}, but must be less than beta, which is {}", alpha, beta)


@uniform.support
def _uniform_limits(alpha: Any, beta: Any) -> tuple[Any, Any]:
    return alpha, beta


@uniform.tails
def _uniform_tail(is_upper: bool, y: float, alpha: float, beta: float) -> float:
    return log((beta - y if is_upper else y - alpha) / (beta - alpha))


@uniform.rng
def _uniform_draw(alpha: float, beta: float) -> float:
    return alpha + (beta - alpha) * random.uniform()


@distribution(theta=PROBABILITY, alpha=POSITIVE, beta=POSITIVE)
def beta(theta: float, a: float, b: float) -> float:
    return lmultiply(a - 1, theta) + lmultiply1m(b - 1, theta) - log_beta(a, b)


beta.mean = lambda a, b: a / (a + b)
beta.conjugate(Family.BETA, 0, EITHER_SIDE, lambda _, a, b: (a - 1, b - 1))


@beta.tails
def _beta_tail(is_upper: bool, theta: float, a: float, b: float) -> float:
    return log_beta_tail(is_upper, a, b, theta, 1 - theta)


@beta.rng
def _beta_draw(a: float, b: float) -> float:
    return random.beta(a, b)


@reparameterised(beta, theta=PROBABILITY, mu=PROPORTION, kappa=POSITIVE)
def beta_proportion(mu: Any, kappa: Any) -> tuple[Any, ...]:
    return mu * kappa, (1 - mu) * kappa


beta_proportion.conjugate(
    Family.BETA, 0, EITHER_SIDE, lambda _, mu, kappa: (mu * kappa - 1, (1 - mu) * kappa - 1)
)
