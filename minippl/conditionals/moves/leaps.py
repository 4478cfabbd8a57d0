"""Leaps of a real at which the density jumps, such as a change point in time, with the other reals.

As in `laplace`, those keep their standardised position, so that the chain can cross to another mode.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.compiler.ir.arrays import Stored, empty, total
from minippl.compiler.ir.calls import call_closure, routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, log, select
from minippl.conditionals.moves.laplace import approximate, log_volume, unwhiten, whiten
from minippl.conditionals.moves.switches import neighbours, smallest_variables
from minippl.conditionals.updates.steps import MOVE, Step
from minippl.library import random

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_MOST_LEADS, _MOST_NEIGHBOURS = 4, 24
_TRIES, _SELDOM = 6, 0.2  # in a sweep: during warm-up or once another mode is known, and otherwise
_FAR = 25.0  # the squared distance between two modes, in standard deviations


class _Leap(NamedTuple):
    gradient: Any
    dim: Any
    lead: Any  # its place in u
    is_bounded: Any  # on both sides, so that its coordinate is a logit
    block: Any
    anchor: Any
    known: Any  # the length of a leap that reached another mode, or 0


def leaps_for(bound: Bound, names: frozenset[str]) -> list[Leaps]:
    """For the unknowns of those names, if they have few elements."""
    places, parts = np.arange(bound.dim), [each for each in bound.unknowns if each.name in names]
    held, found = np.concatenate([places[:0], *(places[each.free] for each in parts)]), []
    for part in (each for each in parts if not each.is_missing and math.prod(each.shape) <= _MOST_LEADS):
        block = smallest_variables(bound, np.setdiff1d(neighbours(bound, part), held), _MOST_NEIGHBOURS)
        is_bounded = bool(part.leaf.declared.lower and part.leaf.declared.upper)
        found += [Leaps(bound, int(lead), is_bounded, block) for lead in places[part.free]]
    return found[:_MOST_LEADS]


class Leaps:
    is_active = True

    def __init__(self, bound: Bound, lead: int, is_bounded: bool, block: np.ndarray) -> None:
        learnt = np.zeros(len(block)), np.zeros(1)
        self._leap = _Leap(bound.gradient.address, bound.dim, lead, int(is_bounded), block, *learnt)
        self.step = Step(_leap, MOVE, self._leap)

    def state(self) -> list[np.ndarray]:
        return [self._leap.anchor, self._leap.known]

    def tune(self, u: np.ndarray, z: np.ndarray, is_first: bool) -> None:
        """The leaps on the way to the posterior say nothing of its modes."""
        self._leap.anchor[:] = u[self._leap.block]
        self._leap.known[0] *= not is_first


@routine
def _best(own: _Leap, u: Stored, z: Stored, mode: Stored, factor: Stored) -> int:
    mode[:] = own.anchor
    return approximate(own.gradient, u, z, own.block, mode, factor) > -math.inf


@kernel
def _propose(own: _Leap, u: Stored) -> float:
    """Anywhere in its range, or a step of any length. Gives the log ratio of backward to forward."""
    present, sign, log_ratio = u[own.lead], select(random.uniform() < 0.5, 1.0, -1.0), 0.0
    if own.known[0] > 0 and random.uniform() < 0.5:
        u[own.lead] = present + sign * own.known[0] * exp(0.03 * random.normal())
    elif own.is_bounded:
        share, before = random.uniform(), 1 / (1 + exp(-present))
        u[own.lead] = log(share / (1 - share))
        log_ratio = log(before * (1 - before) / (share * (1 - share)))
    else:
        u[own.lead] = present + sign * exp(8 * random.uniform() - 2)
    return log_ratio


@kernel
def _leap(u: Stored, z: Stored, present: float, learns: int, own: _Leap) -> float:
    size, moved, whole = len(own.block), empty(own.dim), empty(own.dim)
    mode, other, standard, offset = empty(size), empty(size), empty(size), empty(size)
    factor, moved[:] = empty(size, size), u[: own.dim]
    is_worthwhile = (learns > 0) | (own.known[0] > 0) | (size == 0)  # alone, a leap costs little
    tries = select(is_worthwhile, _TRIES, select(random.uniform() < _SELDOM, 1, 0))
    if tries > 0 and _best(own, moved, z, mode, factor):
        for i in range(size):
            offset[i] = u[own.block[i]]
        whiten(factor, offset, mode, standard)
        volume = log_volume(factor)
        for _ in range(tries):
            moved[:] = u[: own.dim]
            log_ratio, proposed = _propose(own, moved), -math.inf
            if _best(own, moved, z, other, factor):
                offset[:] = standard
                unwhiten(factor, offset)
                for i in range(size):
                    moved[own.block[i]] = other[i] + offset[i]
                proposed = call_closure(own.gradient, moved, z, whole)
                log_ratio += log_volume(factor) - volume
            if proposed < math.inf and -random.exponential() < proposed - present + log_ratio:
                whiten(factor, mode, other, offset)
                if learns and total(offset * offset) > _FAR:
                    own.known[0] = abs(moved[own.lead] - u[own.lead])
                u[: own.dim], mode[:], present, volume = moved, other, proposed, log_volume(factor)
    return present
