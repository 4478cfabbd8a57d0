"""One of K categories."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, total
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.library import random
from minippl.library.conjugacy import IDENTITY, Family, OneAt
from minippl.library.containers.log_sums import log_sum_exp, softmax
from minippl.library.distribution import Domain, distribution
from minippl.library.multivariate.domains import CHANCES, FINITE_VECTOR

CATEGORY = Domain("ints", lower=1)


def position(who: str, category: Any, count: Any) -> Any:
    """The category counted from 0. It is in range even on the way to rejecting the point."""
    is_inside = (category >= 1) & (category <= count)
    require(is_inside, f"{who}: the outcome is {{}}, but must be between 1 and {{}}", category, count)
    return ops.select(is_inside, category - 1, 0)


@kernel
def pick(weights: Array) -> int:
    """A position, from 0, with chance in proportion to its weight. One without weight is never picked."""
    left, found = random.uniform() * total(weights), 0
    for k in range(len(weights)):
        found = ops.select((left >= 0) & (weights[k] > 0), k, found)
        left -= weights[k]
    return found


@distribution(y=CATEGORY, theta=CHANCES)
def categorical(y: int, theta: Array) -> float:
    return ops.log(theta[position("categorical", y, len(theta))])


categorical.conjugate(Family.DIRICHLET, 1, (IDENTITY,), lambda y, _: (0, OneAt(y)))


@categorical.rng
def _categorical_rng(theta: Array) -> int:
    return pick(theta) + 1


@distribution(y=CATEGORY, beta=FINITE_VECTOR)
def categorical_logit(y: int, beta: Array) -> float:
    return beta[position("categorical_logit", y, len(beta))] - log_sum_exp(beta)


@categorical_logit.rng
def _categorical_logit_rng(beta: Array) -> int:
    require(len(beta) > 0, "categorical_logit: there are no categories", fatal=True)
    return pick(softmax(beta)) + 1


@categorical.support
@categorical_logit.support
def _categories(weights: Array) -> tuple[int, Any]:
    return 1, weights.shape[-1]


categorical.is_nominal = categorical_logit.is_nominal = True
