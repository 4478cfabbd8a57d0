"""A Metropolis move that changes an int and redraws, from their prior, the unknowns that it governs.

Single changes are stuck where a child pins its parent: a coefficient in a spike, or the sites of a species.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.compiler.ir.arrays import Stored, empty
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import log, select
from minippl.conditionals.plan import Update, data_size, governs, plan_for, statements_of
from minippl.conditionals.updates.steps import Step
from minippl.graph.ancestral import priors
from minippl.graph.ancestral.proposals import has_generator
from minippl.library import random
from minippl.lowering import entries

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound, Part

_FEW_CHILDREN = 16
_MOST_NUMBERS = 2**15  # that one family's moves read in a sweep


class Family(NamedTuple):
    """An element of the parent takes its share of each child with it. Any choice is valid, if not of use."""

    parent: Update
    children: tuple[Part, ...]


def families(bound: Bound) -> list[Family]:
    """One for each child, and one for all the descendants together."""
    plan, found = plan_for(bound), []
    for parent in (each for each in plan.values() if each.kind == "enumeration" and each.shape[0]):
        others = [each for each in plan.values() if each is not parent and _can_follow(bound, parent, each)]
        children = [each.part for each in others if governs(bound, parent.part, each.part)]
        found += [Family(parent, (each,)) for each in children]
        descendants = {each.name: each for each in children}
        for other in others * len(others):
            if any(governs(bound, each, other.part) for each in descendants.values()):
                descendants[other.part.name] = other.part
        if len(descendants) > 1:
            found.append(Family(parent, tuple(descendants.values())))
    return found


def _can_follow(bound: Bound, parent: Update, child: Update) -> bool:
    size = math.prod(child.shape)
    if not (size and child.part.is_discrete) or (size % parent.shape[0] and size > _FEW_CHILDREN):
        return False
    return all(has_generator(each.term) for each in statements_of(bound, child.part.name))


def regeneration(
    bound: Bound, family: Family, x: np.ndarray, z: np.ndarray, most_numbers: int = _MOST_NUMBERS
) -> Step:
    parent, count, shares = family.parent, family.parent.shape[0], []
    for child in family.children:
        own = np.arange(child.values.start, child.values.stop) + len(x) * child.is_discrete
        shares.append(np.tile(own, (count, 1)) if len(own) % count else own.reshape(count, -1))
    propose = bound.closure(priors.regeneration, frozenset(each.name for each in family.children))
    move = _Move(
        propose.address, bound.closure(entries.joint).address, x, z, np.zeros(len(x) + len(z), np.int64)
    )
    moves, values = min(count, 1 + most_numbers // data_size(bound)), z[parent.part.values]
    return Step(_regenerate, (0.0,), move, values, parent.lower, parent.upper, np.hstack(shares), moves)


class _Move(NamedTuple):
    propose: Any
    joint: Any
    x: Any
    z: Any
    wanted: Any  # flags for x and then z, in which `places` count too


@kernel
def _set_aside(move: _Move, places: Stored, kept: Stored) -> None:
    for i in range(len(places)):
        at = places[i]
        kept[i], move.wanted[at] = move.x[at] if at < len(move.x) else float(move.z[at - len(move.x)]), 1


@kernel
def _finish(move: _Move, places: Stored, kept: Stored, restores: Any) -> None:
    for i in range(len(places)):
        at = places[i]
        move.wanted[at] = 0
        if restores and at < len(move.x):
            move.x[at] = kept[i]
        elif restores:
            move.z[at - len(move.x)] = int(kept[i])


@kernel
def _regenerate(
    _: float, move: _Move, parent: Stored, lower: Stored, upper: Stored, places: Stored, moves: int
) -> None:
    kept, present = empty(places.shape[1]), call_closure(move.joint, move.x, move.z)
    first = int(random.uniform() * len(parent))
    for turn in range(moves):
        unit = (first + turn) % len(parent)
        before, others = parent[unit], upper[unit] - lower[unit]
        if others > 0:
            _set_aside(move, places[unit], kept)
            back = call_closure(move.propose, move.x, move.z, move.wanted, 1)
            step = 1 + int(random.uniform() * others)
            parent[unit] = lower[unit] + (before - lower[unit] + step) % (others + 1)
            forth, proposed = call_closure(move.propose, move.x, move.z, move.wanted, 0), -math.inf
            if back > -math.inf and forth > -math.inf:
                proposed = call_closure(move.joint, move.x, move.z)
            is_taken = (proposed < math.inf) & (log(random.uniform()) < proposed - forth - present + back)
            present, parent[unit] = (
                select(is_taken, proposed, present),
                select(is_taken, parent[unit], before),
            )
            _finish(move, places[unit], kept, not is_taken)
