"""Choosing an update for each unknown, from the model's structure and the sizes of its data."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.nodes import Factor
from minippl.conditionals.conjugacy import Proof, are_jointly_normal, factors_of, prove
from minippl.conditionals.statistics import scope_of
from minippl.graph import colouring
from minippl.graph.dependence import EVERY, Dependence, usable_dependence
from minippl.graph.plated import FactorGraph, graph_of, real_ranges
from minippl.library.conjugacy import Family
from minippl.lowering.syntax import names_read
from minippl.runtime.ground import elements_of
from minippl.runtime.links import linked_pairs

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound, Part

MOST_VALUES = 1024  # an int with a wider range is not enumerated
_MOST_NUMBERS = 2**25  # in the table of an enumeration or a block
_FEW_VALUES = 12
_SMALL_BLOCK, _LARGE_BLOCK, _DENSE_BLOCK = 12, 64, 500

Kind = Literal["exact", "block", "enumeration", "slice"]


class Update(NamedTuple):
    part: Part
    kind: Kind
    family: Family | None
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


def graph_for(bound: Bound) -> FactorGraph:
    graph: FactorGraph = bound.compiler.once(graph_of, lambda: graph_of(bound.lowered))
    return graph


def data_size(bound: Bound) -> int:
    """The size of the largest array: a rough count of the terms."""
    return max(
        math.prod(each)
        for each in [(), *bound.shapes.values(), *map(np.shape, bound.dataset.values.values())]
    )


def proof_for(bound: Bound, name: str) -> Proof | str:
    found: Proof | str = bound.compiler.once((prove, name), lambda: prove(graph_for(bound), name))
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
                family = Family.MULTI_NORMAL if plan[name].is_coupled else Family.NORMAL
                plan[name] = plan[name]._replace(kind="block", family=family, block=block)
        _PLANS[bound] = plan
    return _PLANS[bound]


def dependence_for(bound: Bound, name: str) -> Dependence:
    found: Dependence = bound.compiler.once(
        (usable_dependence, name), lambda: usable_dependence(graph_for(bound), name)
    )
    return found


def links_of(bound: Bound, part: Part) -> np.ndarray | None:
    """The pairs of units, or else of rows, that share a term. None if any two may."""
    scopes = dependence_for(bound, part.name)
    if scopes.is_independent or math.prod(part.shape) < 2:
        return np.empty((0, 2), np.int64)
    return None if scopes.is_entangled else linked_pairs(bound, part.name)


def _colours(bound: Bound, part: Part, pairs: np.ndarray | None, count: int) -> np.ndarray:
    if pairs is None or not count or not dependence_for(bound, part.name).is_by_rows:
        return colouring.colour(pairs, count)
    shape = bound.dataset.values[part.name].shape if part.is_missing else part.shape
    size = math.prod(shape[1:])
    rows, columns = np.divmod(
        bound.missing_elements[part.name][0] if part.is_missing else np.arange(count), size
    )
    return np.unique(colouring.colour(pairs, shape[0])[rows] * size + columns, return_inverse=True)[1]


def discrete_updates(bound: Bound) -> list[Update]:
    return [each for each in plan_for(bound).values() if each.part.is_discrete]


def _discrete_update(bound: Bound, part: Part) -> Update:
    lower, upper = bound.discrete_lower[part.values].copy(), bound.discrete_upper[part.values].copy()
    count = len(lower)
    if count and (upper - 1.0 * lower).max() > 1 + _FEW_VALUES:
        least, greatest = (
            each[elements_of(bound, part)] for each in bound.ground.supports_of_elements(False)
        )
        lower = np.where(least > lower, np.ceil(least), lower).astype(np.int64)
        upper = np.where(greatest < upper, np.floor(greatest), upper).astype(np.int64)
    pairs = links_of(bound, part)
    most = (upper - 1.0 * lower).max(initial=0) + 1
    update = Update(part, "slice", None, "", (count,), lower, upper, _colours(bound, part, pairs, count))
    if most > MOST_VALUES or (most * count > _MOST_NUMBERS and most > _FEW_VALUES):
        extent = "has no finite range" if most > 2**61 else f"has {most:,.0f} possible values"
        return update._replace(reason=f"{part.name} {extent}")
    is_binary = bool((lower >= 0).all() and (upper <= 1).all())
    return update._replace(kind="enumeration", family=Family.BERNOULLI if is_binary else Family.CATEGORICAL)


def has_one_range(update: Update) -> bool:
    return bool((update.lower == update.lower[:1]).all() and (update.upper == update.upper[:1]).all())


def _real_update(bound: Bound, part: Part, ends: tuple[np.ndarray, ...]) -> Update:
    graph = graph_for(bound)
    axes, proof = graph.variables[part.name].unit_axes, proof_for(bound, part.name)
    shape = (math.prod(part.shape[:axes]), *part.shape[axes:])
    lower, upper = (
        bound.missing_elements[part.name][1:] if part.is_missing else (each[part.values] for each in ends)
    )
    pairs, scopes = links_of(bound, part), dependence_for(bound, part.name)
    if isinstance(proof, str):
        return Update(part, "slice", None, proof, shape, lower, upper, _colours(bound, part, pairs, shape[0]))
    if len(shape) == 1 and any(scope_of(scopes, each) == EVERY for each in proof.pairs):
        pairs = None
    return Update(
        part, "exact", proof.family, "", shape, lower, upper, _colours(bound, part, pairs, shape[0])
    )


def is_unbounded_normal(bound: Bound, update: Update) -> bool:
    proof = None if update.part.is_discrete else proof_for(bound, update.part.name)
    if not isinstance(proof, Proof) or not proof.family.is_normal or proof.is_cut:
        return False
    return bool(update.shape[0] and np.isinf(update.lower).all() and np.isinf(update.upper).all())


def terms_of(bound: Bound, *names: str) -> set[Any]:
    return {each for name in names for each in factors_of(dependence_for(bound, name))}


def priors_of(bound: Bound, name: str) -> set[Factor]:
    """The factors in whose variate an unknown is."""
    factors = (each for each in terms_of(bound, name) if isinstance(each, Factor))
    return {each for each in factors if dependence_for(bound, name).of(each.arguments[0])}


def governs(bound: Bound, parent: Part, child: Part) -> bool:
    """Whether the child's prior or bounds depend on the parent."""
    is_bound = not child.is_missing and parent.name in names_read([child.leaf.declared])
    return is_bound or bool(statements_of(bound, child.name) & terms_of(bound, parent.name))


def statements_of(bound: Bound, name: str) -> set[Factor]:
    return {each for each in priors_of(bound, name) if each.term.variable == name}


def can_join(bound: Bound, some: tuple[str, ...], others: tuple[str, ...]) -> bool:
    """Whether two groups of jointly normal unknowns share a term, and are normal all together."""
    first, second = terms_of(bound, *some), terms_of(bound, *others)
    factors = [each for each in first | second if isinstance(each, Factor)]
    return bool(first & second) and are_jointly_normal(graph_for(bound), (*some, *others), factors)


def _blocks(bound: Bound, plan: Plan) -> list[tuple[str, ...]]:
    """Groups of jointly normal unknowns. A block takes one pass over its terms for each of its elements."""

    def is_affordable(names: tuple[str, ...]) -> bool:
        size, passes = (sum(count(plan[each]) for each in names) for count in (_size, _passes))
        most = _DENSE_BLOCK if size == passes else _LARGE_BLOCK if size <= 2 * passes else _SMALL_BLOCK
        return size <= most and size * data_size(bound) <= _MOST_NUMBERS

    blocks: list[tuple[str, ...]] = []
    for name in (name for name, update in plan.items() if is_unbounded_normal(bound, update)):
        block: tuple[str, ...] = (name,)
        for other in list(blocks):
            both = (*other, *block)
            if is_affordable(both) and can_join(bound, other, block):
                blocks.remove(other)
                block = both
        blocks.append(block)
    return [each for each in blocks if is_affordable(each) and (len(each) > 1 or plan[each[0]].is_coupled)]


def _size(update: Update) -> int:
    return update.shape[0]


def _passes(update: Update) -> int:
    return int(update.colours.max()) + 1
