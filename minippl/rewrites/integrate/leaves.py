"""Gamma and beta unknowns that share no term, such as the rates of Poisson counts.

On the log or logit scale t, such an element's log density is `a t - c T(t)`. Two gradients give every a and
c, and two more, at points that have the conditional means of t and of T(t), give the marginal's gradient.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from minippl.compiler.ir.arrays import Stored, empty, zeros
from minippl.compiler.ir.calls import call_closure, routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, log, select, sqrt
from minippl.library import random
from minippl.library.elementary import inv_logit, log1p_exp
from minippl.library.special.gamma import log_beta, positive_digamma, positive_lgamma
from minippl.rewrites.integrate.split import Split, add_kept, fill


class Gamma:
    """T is the exponential. The density does not underflow or round to a bound within `reach`."""

    reach = 300.0
    statistic = slope = staticmethod(exp)

    @staticmethod
    def moments(a: Any, c: Any) -> tuple[Any, Any, Any]:
        """The log of the integral, the mean of t, and the cosh of the points' distance from that mean."""
        psi = positive_digamma(a)
        return positive_lgamma(a) - a * log(c), psi - log(c), a * exp(-psi)

    @staticmethod
    def draw(a: Any, c: Any) -> Any:
        return random.log_gamma(a) - log(c)


class Beta:
    reach = 30.0
    statistic, slope = staticmethod(log1p_exp), staticmethod(inv_logit)

    @staticmethod
    def moments(a: Any, c: Any) -> tuple[Any, Any, Any]:
        first, second, both = (positive_digamma(each) for each in (a, c - a, c))
        mean = first - second
        return log_beta(a, c - a), mean, 0.5 * (exp(2 * both - first - second) - exp(mean) - exp(-mean))

    @staticmethod
    def draw(a: Any, c: Any) -> Any:
        return random.log_gamma(a) - random.log_gamma(c - a)


class Leaves(NamedTuple):
    split: Split
    family: type[Gamma] | type[Beta]
    sign: float  # t is this times u: -1 for an inverse gamma


@routine
def _condition(leaves: Leaves, u: Stored, z: Stored, a: Stored, c: Stored) -> float:
    """Returns 0, or else NaN if the density rejects."""
    split, sign, gradients, density = leaves.split, leaves.sign, empty(2, len(u)), 0.0
    for side in range(2):
        for i in range(len(a)):
            u[split.slots[i]] = split.centre[i] + side * split.step[i]
        density += call_closure(split.gradient, u, z, gradients[side])
    for i in range(len(a)):
        near, far = [leaves.family.slope(sign * (split.centre[i] + side * split.step[i])) for side in (0, 1)]
        first, second = [sign * gradients[side, split.slots[i]] for side in (0, 1)]
        c[i] = (first - second) / (far - near)
        a[i] = first + c[i] * near
    return 0.0 * density


@kernel
def marginal(v: Stored, z: Stored, gradient: Stored, leaves: Leaves) -> Any:
    split, family, count = leaves.split, leaves.family, len(leaves.split.slots)
    u, whole, a, c, points = zeros(split.dim), empty(split.dim), empty(count), empty(count), empty(2, count)
    fill(split, u, v, gradient)
    density = _condition(leaves, u, z, a, c)
    for i in range(count):
        integral, mean, cosh = family.moments(a[i], c[i])
        cosh = select(cosh > 1, min(cosh, 1e100), 1.0)
        distance = log(cosh + sqrt(cosh * cosh - 1))
        for side, end in enumerate((mean - distance, mean + distance)):
            t = min(max(end, -family.reach), family.reach)
            points[side, i] = leaves.sign * t
            density += 0.5 * (integral - a[i] * t + c[i] * family.statistic(t))
        density += 0.0 * log(min(a[i], c[i]))
    if density > -math.inf:
        for side in range(2):
            for i in range(count):
                u[split.slots[i]] = points[side, i]
            density += 0.5 * call_closure(split.gradient, u, z, whole)
            add_kept(split, gradient, whole, 0.5)
    return select(abs(density) < math.inf, density, -math.inf)


@kernel
def draw_back(leaves: Leaves, v: Stored, z: Stored, u: Stored) -> float:
    split = leaves.split
    a, c = empty(len(split.slots)), empty(len(split.slots))
    for row in range(len(v)):
        fill(split, u[row], v[row], None)
        _condition(leaves, u[row], z, a, c)
        for i in range(len(a)):
            u[row, split.slots[i]] = leaves.sign * leaves.family.draw(a[i], c[i])
    return 1.0
