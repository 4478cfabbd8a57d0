"""Choosing an update for each unknown, from the model's structure and the sizes of its data."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from minippl.codegen.workspace import Workspace
from minippl.conditionals import colouring
from minippl.conditionals.conjugacy import Proof, are_jointly_normal, prove
from minippl.conditionals.joint import Joint, joint_of, real_ranges
from minippl.conditionals.layout import supports
from minippl.conditionals.owners import EVERY, ownership
from minippl.conditionals.statistics import owners_of

if TYPE_CHECKING:
    from minippl.binding.bound import Bound, Part

MOST_VALUES = 1024  # an int with a wider range is not enumerated
_MOST_NUMBERS = 2**25  # in the table of an enumeration or a block
_MOST_STATES = 12  # of a chain that is drawn whole, at the square of this many passes
_SMALL_BLOCK, _LARGE_BLOCK, _DENSE_BLOCK = 12, 64, 500

Kind = Literal["exact", "block", "enumeration", "chain", "slice"]


class Update(NamedTuple):
    part: Part
    kind: Kind
    family: str | None
    reason: str  # why there is no family
    shape: tuple[int, ...]  # the number of units, then the shape of one
    lower: np.ndarray
    upper: np.ndarray
    colours: np.ndarray
    block: tuple[str, ...] = ()  # the unknowns that are drawn together with it, itself included

    @property
    def is_coupled(self) -> bool:
        return bool(self.colours.any())


Plan = dict[str, Update]

_PLANS: WeakKeyDictionary[Bound, Plan] = WeakKeyDictionary()


def joint_for(bound: Bound) -> Joint:
    joint: Joint = bound.compiler.once(joint_of, lambda: joint_of(bound.lowered))
    return joint


def data_size(bound: Bound) -> int:
    """The size of the largest array: a rough count of the terms."""
    return max(
        math.prod(each)
        for each in [(), *bound.shapes.values(), *map(np.shape, bound.dataset.values.values())]
    )


def proof_for(bound: Bound, name: str) -> Proof | str:
    found: Proof | str = bound.compiler.once((prove, name), lambda: prove(joint_for(bound), name))
    return found


def plan_for(bound: Bound) -> Plan:
    """An update for every unknown."""
    if bound not in _PLANS:
        ends = np.full(bound.constrained_dim, -np.inf), np.full(bound.constrained_dim, np.inf)
        if bound.constrained_dim:
            bound.closure(real_ranges)(Workspace(), *ends)
        plan = {
            part.name: _discrete_update(bound, part) if part.is_discrete else _real_update(bound, part, ends)
            for part in bound.unknowns
        }
        for block in _blocks(bound, plan):
            for name in block:
                family = "multi_normal" if plan[name].is_coupled else "normal"
                plan[name] = plan[name]._replace(kind="block", family=family, block=block)
        _PLANS[bound] = plan
    return _PLANS[bound]


def _links(bound: Bound, name: str, count: int) -> np.ndarray | None:
    owned = bound.compiler.once((ownership, name), lambda: ownership(joint_for(bound), name))
    if owned.is_independent or count < 2:
        return np.empty((0, 2), np.int64)
    return None if owned.is_entangled else colouring.linked_pairs(bound, name)


def discrete_updates(bound: Bound) -> list[Update]:
    return [each for each in plan_for(bound).values() if each.part.is_discrete]


def _discrete_update(bound: Bound, part: Part) -> Update:
    lower, upper = bound.discrete_lower[part.values].copy(), bound.discrete_upper[part.values].copy()
    count = len(lower)
    if count and (upper - 1.0 * lower).max() > 1 + _MOST_STATES:
        colouring.run_once(bound, supports, part.name, lower, upper)
    pairs = _links(bound, part.name, count)
    most = (upper - 1.0 * lower).max(initial=0) + 1
    update = Update(part, "slice", None, "", (count,), lower, upper, colouring.colour(pairs, count))
    if most > MOST_VALUES or (most * count > _MOST_NUMBERS and most > _MOST_STATES):
        extent = "has no finite range" if most > 2**61 else f"has {most:,.0f} possible values"
        return update._replace(reason=f"{part.name} {extent}")
    is_binary = bool((lower >= 0).all() and (upper <= 1).all())
    update = update._replace(kind="enumeration", family="bernoulli" if is_binary else "categorical")
    if pairs is not None and len(pairs) and colouring.is_chain(pairs) and has_one_range(update):
        if most <= _MOST_STATES and most * most * count <= _MOST_NUMBERS:
            return update._replace(kind="chain")
    return update


def has_one_range(update: Update) -> bool:
    return bool((update.lower == update.lower[:1]).all() and (update.upper == update.upper[:1]).all())


def _real_update(bound: Bound, part: Part, ends: tuple[np.ndarray, ...]) -> Update:
    joint = joint_for(bound)
    axes, proof = joint.variables[part.name].unit_axes, proof_for(bound, part.name)
    shape = (math.prod(part.shape[:axes]), *part.shape[axes:])
    lower, upper = bound.gaps[part.name][1:] if part.is_missing else (each[part.values] for each in ends)
    pairs = _links(bound, part.name, shape[0])
    if isinstance(proof, str):
        return Update(part, "slice", None, proof, shape, lower, upper, colouring.colour(pairs, shape[0]))
    if len(shape) == 1 and any(owners_of(ownership(joint, part.name), each) == EVERY for each in proof.pairs):
        pairs = None
    return Update(part, "exact", proof.family, "", shape, lower, upper, colouring.colour(pairs, shape[0]))


def is_unbounded_normal(bound: Bound, update: Update) -> bool:
    proof = None if update.part.is_discrete else proof_for(bound, update.part.name)
    if not isinstance(proof, Proof) or proof.family != "normal" or proof.is_cut:
        return False
    return bool(update.shape[0] and np.isinf(update.lower).all() and np.isinf(update.upper).all())


def _blocks(bound: Bound, plan: Plan) -> list[tuple[str, ...]]:
    """Groups of jointly normal unknowns. A block takes one pass over its terms for each of its elements."""

    def factors(names: tuple[str, ...]) -> list:
        return [each for name in names for each in proof_for(bound, name).pairs]  # type: ignore[union-attr]

    def is_affordable(names: tuple[str, ...]) -> bool:
        size, passes = (sum(count(plan[each]) for each in names) for count in (_size, _passes))
        most = _DENSE_BLOCK if size == passes else _LARGE_BLOCK if size <= 2 * passes else _SMALL_BLOCK
        return size <= most and size * data_size(bound) <= _MOST_NUMBERS

    blocks: list[tuple[str, ...]] = []
    for name in (name for name, update in plan.items() if is_unbounded_normal(bound, update)):
        block: tuple[str, ...] = (name,)
        for other in list(blocks):
            both = (*other, *block)
            if is_affordable(both) and not set(factors(other)).isdisjoint(factors(block)):
                if are_jointly_normal(joint_for(bound), both, factors(both)):
                    blocks.remove(other)
                    block = both
        blocks.append(block)
    return [each for each in blocks if is_affordable(each) and (len(each) > 1 or plan[each[0]].is_coupled)]


def _size(update: Update) -> int:
    return update.shape[0]


def _passes(update: Update) -> int:
    return int(update.colours.max()) + 1
