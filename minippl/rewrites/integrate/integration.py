"""Which unknowns can be integrated out of a model with its data, and the coordinates that are left."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.kernel import kernel
from minippl.conditionals.conjugacy import Proof, are_jointly_normal, prove
from minippl.conditionals.updates.steps import Step
from minippl.graph.dependence import dependence
from minippl.graph.plated import FactorGraph, graph_of, literal_bounds
from minippl.library.conjugacy import Family
from minippl.rewrites.coordinates import POINT, Addressed, Coordinates, Recent, read_by_transforms
from minippl.rewrites.integrate.pattern import Pattern, dense, pattern_of
from minippl.rewrites.integrate.split import Split
from minippl.runtime.bound import Bound, Part

if TYPE_CHECKING:
    from minippl.graph.ground import Lists

_WIDEST = 24  # clique, where each gradient needs a factorisation
_WIDEST_ONCE = 150  # where every unknown goes. Among so few, sparsity is not worth looking for
_MOST_READS = 2**22
_LEAST_SPREAD = 3.0  # among leaves that are not strongly pooled, as a multiple of each one's own variance
_GRADIENT_SHARE = 0.6  # of a leapfrog's cost, the rest of which falls with the dimension
_OPERATIONS_PER_TERM = 4  # in a gradient


class Plan(NamedTuple):
    names: list[str]
    family: Family
    slots: np.ndarray  # places in u, in the order of the pattern
    pattern: Pattern
    cost: float  # of a leapfrog, as a multiple of one that moves every unknown


class Integration:
    """`names` are those that may go together. The data decide whether they can, and whether that pays."""

    def __init__(self, model: Bound) -> None:
        self.model = model
        self.parts = sorted((each for each in model.unknowns if _size(each)), key=_size, reverse=True)
        key = "integration", *(each.name for each in self.parts if self._is_free(each))
        self.family, self.names = model.compiler.once(
            key, lambda: _conjugate(graph_of(model.lowered), key[1:])
        )
        if not self.family.is_normal and not self._has_own_support():
            self.names = []
        self.is_total = self.family.is_normal and len(self.names) == len(self.parts)

    def _is_free(self, part: Part) -> bool:
        """Whether u is the plain transform of its elements, and no other transform reads it."""
        declared, lowered = part.leaf.declared, self.model.lowered
        is_read = lowered.program.root(part.name) in read_by_transforms(lowered)
        if is_read or part.leaf.transform or declared.offset or declared.multiplier:
            return False
        if part.is_missing:
            return bool(np.isinf(self.model.missing_elements[part.name][1:]).all())
        written = (declared.lower is not None) + (declared.upper is not None)
        return written == np.isfinite(literal_bounds(part.leaf)).sum()

    def _has_own_support(self) -> bool:
        parts = [each for each in self.parts if each.name in self.names]
        return all(_size(each) > 1 and not each.is_missing for each in parts)

    @cached_property
    def plan(self) -> Plan | None:
        """All of `names`, or else the larger ones, whichever costs less for each effective draw."""
        parts = [each for each in self.parts if each.name in self.names]
        if self.is_total:
            return self._plan_for(parts, _WIDEST_ONCE)
        # A hierarchy that stayed would be left centred, so only small unknowns may.
        fewest = max(1, sum(_size(each) > 4 for each in parts))
        counts = sorted({len(parts), fewest, 1}, reverse=True) if parts else []
        plans = [each for count in counts if (each := self._plan_for(parts[:count], _WIDEST))]
        whole = [each for each in plans if len(each.names) >= fewest]
        return min(
            whole or plans,
            key=lambda each: each.cost * (self.model.dim - len(each.slots)) ** 0.5,
            default=None,
        )

    def _plan_for(self, parts: list[Part], widest: int) -> Plan | None:
        names, slots = [each.name for each in parts], np.concatenate([self._slots(each) for each in parts])
        if len(slots) <= _WIDEST_ONCE and self.is_total:
            return Plan(names, self.family, slots, dense(len(slots)), 1.0)
        ground = self.model.ground
        numbers = np.full(ground.element_count, -1)
        numbers[np.r_[tuple(each.values for each in parts)]] = np.arange(len(slots))
        reads = ground.reads(numbers >= 0, most=_MOST_READS)
        if reads is None:
            return None
        reads = reads._replace(elements=numbers[reads.elements])
        pattern = (
            pattern_of(reads, len(slots), widest) if self.family.is_normal else _unlinked(reads, len(slots))
        )
        if pattern is None:
            return None
        from minippl.rewrites.integrate.normal import operations

        algebra = operations(pattern) / (_OPERATIONS_PER_TERM * ground.term_count)
        cost = _GRADIENT_SHARE * (2 * pattern.width + 2 + algebra)
        return Plan(names, self.family, slots[pattern.order], pattern, cost)

    def _slots(self, part: Part) -> np.ndarray:
        """The place in u of each element of x."""
        slots = np.arange(self.model.dim)[part.free]
        if part.leaf.declared.kind != "matrix" or part.is_missing:
            return slots
        *outer, rows, columns = part.shape
        return slots.reshape(*outer, columns, rows).swapaxes(-1, -2).ravel()

    def is_promising(self, recent: Recent) -> bool:
        """Whether the model has a funnel that centring cannot cure, though a short run may not show it."""
        if self.family.is_normal:  # a walk
            graph = graph_of(self.model.lowered)
            owned = (dependence(graph, name) for name in self.names)
            return any(len(scope) > 1 for each in owned for scope in each.sinks.values())
        slots = self._slots(next(each for each in self.parts if each.name in self.names))
        precision, spread = (
            np.mean(recent.gradients[:, slots] ** 2, axis=1),
            recent.draws[:, slots].var(axis=1),
        )
        return bool(np.mean(precision * spread < _LEAST_SPREAD) > 0.5)

    def probes(self, u: np.ndarray) -> np.ndarray:
        """A centre and a step for each unknown, from some draws."""
        centre = u.mean(axis=0)
        step = u.std(axis=0) + 1e-8 * np.abs(centre) if self.family.is_normal else np.ones(len(centre))
        step = (centre + step) - centre
        return np.stack([centre, np.where(step > 0, step, 1.0)])

    @cached_property
    def exact_probes(self) -> np.ndarray | None:
        """Where every unknown goes: probes in the units of the posterior, if that is proper."""
        probes, workspace = np.stack([np.zeros(self.model.dim), np.ones(self.model.dim)]), Workspace(0)
        for _ in range(3 if self.plan else 0):
            draws = self.coordinates(probes, self.model.gradient, workspace).draws(probes[0], 8)
            if draws is None:
                return None
            probes = self.probes(draws)
        return probes if self.plan else None

    def coordinates(self, probes: np.ndarray, gradient: Addressed, workspace: Workspace) -> Integrated:
        assert self.plan is not None
        slots = self.plan.slots
        kept = np.setdiff1d(np.arange(self.model.dim), slots)
        split = Split(gradient.address, self.model.dim, kept, slots, *np.ascontiguousarray(probes[:, slots]))
        return Integrated(self.plan, split, gradient, workspace)


def _size(part: Part) -> int:
    return math.prod(part.shape)


def _unlinked(reads: Lists, count: int) -> Pattern | None:
    terms, elements = reads.terms, reads.elements
    if ((terms[1:] == terms[:-1]) & (elements[1:] != elements[:-1])).any():
        return None
    return Pattern(np.arange(count), np.zeros(count + 1, np.int64), elements[:0], np.zeros(count, np.int64))


def _conjugate(graph: FactorGraph, names: tuple[str, ...]) -> tuple[Family, list[str]]:
    """The first unknown that is conjugate, with the later ones that are jointly normal with it."""
    found: dict[str, Proof] = {}
    for name in names:
        variable = graph.variables[name]
        bounds = (-math.inf, math.inf) if variable.unknown.missing_elements else literal_bounds(variable.leaf)
        if bounds != Family.NORMAL.support and (found or variable.is_single):
            continue
        proof = prove(graph, name)
        if not isinstance(proof, Proof) or proof.bounds or bounds != proof.family.support:
            continue
        if any(
            pair.is_flat or each.term.has_lower or each.term.has_upper for each, pair in proof.pairs.items()
        ):
            continue
        if not proof.family.is_normal:
            return proof.family, [name]
        if not proof.is_cut:
            found[name] = proof

    def extended(chosen: list[str], more: list[str]) -> list[str]:
        """As if each were tried in turn. Usually all fit, so they are tried in halves."""
        together = chosen + more
        factors = [each for name in together for each in found[name].pairs]
        if len(together) < 2 or are_jointly_normal(graph, together, factors):
            return together
        half = len(more) // 2
        return extended(extended(chosen, more[:half]), more[half:]) if half else chosen

    return Family.NORMAL, extended([], list(found))


@kernel
def _nothing_left(v: Stored, z: Stored, gradient: Stored, tied: object) -> float:
    return 0.0


class Integrated(Coordinates):
    def __init__(self, plan: Plan, split: Split, gradient: Addressed, workspace: Workspace) -> None:
        from minippl.rewrites.integrate import normal

        self.cost, self.log_volume = plan.cost, -normal.ENTROPY * len(plan.slots)
        self._kept, self._workspace, self._whole = split.kept, workspace, gradient
        marginal: Callable[..., object]
        self._draw_back: Callable[..., float]
        if plan.family.is_normal:
            marginal, self._draw_back = normal.marginal, normal.draw_back
            self._tied: tuple[object, ...] = normal.normal_of(split, plan.pattern)
        else:
            from minippl.rewrites.integrate import leaves

            marginal, self._draw_back = leaves.marginal, leaves.draw_back
            family = leaves.Beta if plan.family is Family.BETA else leaves.Gamma
            self._tied = leaves.Leaves(split, family, -1.0 if plan.family is Family.INV_GAMMA else 1.0)
        self.gradient = Step(marginal if len(split.kept) else _nothing_left, (*POINT, POINT[0]), self._tied)

    def draws(self, u: np.ndarray, count: int) -> np.ndarray | None:
        """Of the whole of u, given the rest of a point. None if the conditional is not fit to use there."""
        v, found = np.tile(u[self._kept], (count, 1)), np.empty((count, len(u)))
        is_sound = native(self._draw_back)(self._workspace, self._tied, v, POINT[1], found) == 1
        return found if is_sound and np.isfinite(found).all() else None

    def enter(self, u: np.ndarray, z: np.ndarray) -> np.ndarray:
        return u[self._kept]

    def leave(self, v: np.ndarray, z: np.ndarray, u: np.ndarray) -> None:
        native(self._draw_back)(self._workspace, self._tied, v, POINT[1], u)
