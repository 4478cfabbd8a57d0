"""A Metropolis move that changes an int and redraws, from their prior, the unknowns that it governs.

Single changes are stuck where a child pins its parent: a coefficient in a spike, or the sites of a species.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.conditionals.plan import Update, data_size, plan_for, priors_of, terms_of
from minippl.conditionals.updates.steps import Step
from minippl.ir.arrays import Stored, empty
from minippl.ir.calls import call_closure
from minippl.ir.kernel import kernel
from minippl.ir.ops import log
from minippl.library import random

if TYPE_CHECKING:
    from minippl.binding.bound import Bound

_FEW_CHILDREN = 16
_MOST_NUMBERS = 2**15  # that one pair's moves read in a sweep


class Family(NamedTuple):
    """Each element of the parent takes `share` children with it. Any choice is valid, if not of use."""

    parent: Update
    child: Update
    share: int
    stride: int


def families(bound: Bound) -> list[Family]:
    plan, found = plan_for(bound), []
    for parent in (each for each in plan.values() if each.kind in ("enumeration", "chain") and each.shape[0]):
        for child in plan.values():
            if child is not parent and _is_child(bound, parent, child):
                share, rest = divmod(size := child.shape[0], parent.shape[0])
                if not rest or size <= _FEW_CHILDREN:
                    found.append(Family(parent, child, *((size, 0) if rest else (share, share))))
    return found


def _is_child(bound: Bound, parent: Update, child: Update) -> bool:
    from minippl.lowering.proposals import has_generator

    name = child.part.name
    if child.part.leaf.transform or not child.shape[0]:
        return False
    own = {each for each in priors_of(bound, name) if each.term.variable == name}
    is_drawn = all(has_generator(each.term) and not each.term.distribution.variate.rank for each in own)
    return is_drawn and bool(own & terms_of(bound, parent.part.name))


def regeneration(
    bound: Bound, family: Family, x: np.ndarray, z: np.ndarray, most_numbers: int = _MOST_NUMBERS
) -> Step:
    from minippl.lowering import entries, priors

    parent, child = family.parent, family.child.part
    moves = min(parent.shape[0], 1 + most_numbers // data_size(bound))
    wanted = np.zeros(len(x) + len(z), np.int64)
    flags = wanted[len(x) * child.is_discrete :][child.values]
    move = _Move(
        bound.closure(priors.regeneration, child.name).address, bound.closure(entries.joint).address,
        x, z, wanted, flags, family.share, family.stride,
    )  # fmt: skip
    values = z[parent.part.values], (z if child.is_discrete else x)[child.values]
    return Step(_regenerate, (0.0,), move, *values, parent.lower, parent.upper, moves)


class _Move(NamedTuple):
    propose: Any
    joint: Any
    x: Any
    z: Any
    wanted: Any
    flags: Any  # the child's part of `wanted`
    share: Any
    stride: Any


@kernel
def _regenerate(
    _: float, move: _Move, parent: Stored, child: Stored, lower: Stored, upper: Stored, moves: int
) -> None:
    kept, present = empty(move.share, type=child.type), call_closure(move.joint, move.x, move.z)
    first = int(random.uniform() * len(parent))
    for turn in range(moves):
        unit = (first + turn) % len(parent)
        before, others, start = parent[unit], upper[unit] - lower[unit], unit * move.stride
        if others > 0:
            children, flags = child[start : start + move.share], move.flags[start : start + move.share]
            kept[:], flags[:] = children, 1
            back = call_closure(move.propose, move.x, move.z, move.wanted, 1)
            step = 1 + int(random.uniform() * others)
            parent[unit] = lower[unit] + (before - lower[unit] + step) % (others + 1)
            forth, proposed = call_closure(move.propose, move.x, move.z, move.wanted, 0), -math.inf
            if back > -math.inf and forth > -math.inf:
                proposed = call_closure(move.joint, move.x, move.z)
            if proposed < math.inf and log(random.uniform()) < proposed - forth - present + back:
                present = proposed
            else:
                parent[unit], children[:] = before, kept
            flags[:] = 0
