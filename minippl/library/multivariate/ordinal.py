"""Ordered categories: the interval between cutpoints in which a noisy predictor falls."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir.arrays import Array, elementwise, total
from minippl.compiler.ir.ops import is_finite, lt, maximum, minimum, select
from minippl.library import random
from minippl.library.distribution import FINITE, Domain, distribution
from minippl.library.elementary import log1m_exp, log_inv_logit, logit
from minippl.library.multivariate.categorical import CATEGORY, position
from minippl.library.special.normal import log_phi
from minippl.library.transforms.vectors import ORDERED, every

_CUTPOINTS = Domain(
    "vector|array[] vector",
    lambda c: (c.size > 0) & ORDERED.holds(c) & every(is_finite, c),
    "finite, not empty, and in strictly increasing order",
    rank=1,
)


def _interval(who: str, k: Any, c: Array) -> tuple[Any, Any, Any, Any]:
    """The cutpoints below and above a category, and whether each exists. One that does not is the other."""
    at, last = position(who, k, c.size + 1), maximum(c.size - 1, 0)
    return c[maximum(at - 1, 0)], c[minimum(at, last)], at > 0, at < c.size


def _category_of(latent: Any, c: Array) -> Any:
    return 1 + total(elementwise(lt, c, latent))


@distribution(k=CATEGORY, eta=FINITE, c=_CUTPOINTS)
def ordered_logistic(k: int, eta: float, c: Array) -> float:
    low, high, has_low, has_high = _interval("ordered_logistic", k, c)
    return (
        select(has_low, log_inv_logit(eta - low), 0.0)
        + select(has_high, log_inv_logit(high - eta), 0.0)
        + select(has_low & has_high, log1m_exp(low - high), 0.0)
    )


@ordered_logistic.rng
def _ordered_logistic_rng(eta: float, c: Array) -> int:
    return _category_of(eta + logit(random.uniform()), c)


@distribution(k=CATEGORY, eta=FINITE, c=_CUTPOINTS)
def ordered_probit(k: int, eta: float, c: Array) -> float:
    low, high, has_low, has_high = _interval("ordered_probit", k, c)
    # The difference is taken in the nearer tail, where it keeps its digits.
    is_mirrored = has_low & select(has_high, low + high > 2 * eta, True)
    larger = log_phi(select(is_mirrored, eta - low, high - eta))
    smaller = log_phi(select(is_mirrored, eta - high, low - eta))
    return larger + select(has_low & has_high, log1m_exp(smaller - larger), 0.0)


@ordered_probit.rng
def _ordered_probit_rng(eta: float, c: Array) -> int:
    return _category_of(eta + random.normal(), c)


@ordered_logistic.support
@ordered_probit.support
def _categories(eta: Any, c: Array) -> tuple[int, Any]:
    return 1, c.shape[-1] + 1
