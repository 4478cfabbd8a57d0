"""Counts in K categories."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, elementwise, empty, stored, total
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.library.conjugacy import IDENTITY, Family
from minippl.library.containers.log_sums import log_softmax, softmax
from minippl.library.define import function, require_same_size
from minippl.library.distribution import Distribution, distribution
from minippl.library.elementary import lmultiply
from minippl.library.multivariate.dirichlet import draw_chances
from minippl.library.multivariate.domains import CHANCES, COUNTS, FINITE_VECTOR, POSITIVE_VECTOR
from minippl.library.special.gamma import log_factorial, log_rising
from minippl.library.univariate.count_draws import binomial_draw


def _log_arrangements(who: str, y: Array, weights: Array) -> Any:
    require_same_size(who, y.size, weights.size)
    return log_factorial(total(y)) - total(elementwise(log_factorial, y))


@distribution(y=COUNTS, theta=CHANCES)
def multinomial(y: Array, theta: Array) -> float:
    return _log_arrangements("multinomial", y, theta) + total(elementwise(lmultiply, y, theta))


multinomial.conjugate(Family.DIRICHLET, 1, (IDENTITY,), lambda y, _: (0, y))


@distribution(y=COUNTS, gamma=FINITE_VECTOR)
def multinomial_logit(y: Array, gamma: Array) -> float:
    return _log_arrangements("multinomial_logit", y, gamma) + total(y * log_softmax(gamma))


@distribution(y=COUNTS, alpha=POSITIVE_VECTOR)
def dirichlet_multinomial(y: Array, alpha: Array) -> float:
    return (
        _log_arrangements("dirichlet_multinomial", y, alpha)
        + total(elementwise(log_rising, alpha, y))
        - log_rising(total(alpha), total(y))
    )


@kernel
def _share_out(chances: Array, trials: int) -> Any:
    """Each count is binomial, given those before it."""
    size = len(chances)
    counts, later, mass = empty(size, type="int"), empty(size), 0.0
    for k in reversed(range(size)):
        mass += chances[k]
        later[k] = mass
    for k in range(size):
        counts[k] = binomial_draw(trials, ops.select(later[k] > 0, chances[k] / later[k], 0.0))
        trials -= counts[k]
    return counts


def _define_draws(family: Distribution, chances: Callable[[Array], Array]) -> None:
    def draw(weights: Array, trials: Any) -> Any:
        require(ops.le(0, trials), f"{family.name}: N is {{}}, but must be 0 or more", trials)
        require(weights.size > 0, f"{family.name}: there are no categories", fatal=True)
        with family.instances([weights], list(family.domains.values())[1:]) as instance:
            instance.check()
            return _share_out(stored(chances(*instance.arguments)), trials)

    function("(vector, int) -> array[] int", name=f"{family.name}_rng")(draw)
    family.draw_like = lambda y, weights: draw(weights, total(y))


_define_draws(multinomial, lambda theta: theta)
_define_draws(multinomial_logit, softmax)
_define_draws(dirichlet_multinomial, draw_chances)
