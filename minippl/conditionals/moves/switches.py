"""Which ints are switches, and which reals each of them governs.

The factor graph gives the candidates. Among them, a switch is told by what it does: it changes the curvature
of the density along some reals many times over. That holds however it is written, be it as a multiplier, an
index, a branch or the scale of a prior.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.conditionals.moves.laplace import FEW_VALUES, LARGEST_BLOCK
from minippl.conditionals.plan import dependence_for, governs, terms_of
from minippl.lowering.syntax import names_read

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound, Part

_NUDGE, _ROUNDING = 1e-6, 1e-8
_DIRECTIONS, _SAMPLED, _ABSENCES = 4, 6, 64
_LEAST_RATIO, _LEAST_PRODUCT = 2.5, 25.0  # of curvatures: for one real, and over all that a switch governs
_LEAST_SHIFT = 1e-3  # of a prior, in standard deviations: the reals that shift it may be far from typical
_LEAST_CORRELATION, _DORMANT = 0.25, 0.02
_MOST_COMPANIONS, _MOST_CORRELATED = 12, 1000
_MOST_SWITCHES = 5000


class Switch(NamedTuple):
    place: int  # in z
    governed: np.ndarray  # places in u
    companions: np.ndarray  # the reals that are most correlated with those, and have to make room


class Switches(NamedTuple):
    each: list[Switch]
    names: frozenset[str]
    governors: np.ndarray  # as in `laplace.Jumps`
    dormant: np.ndarray


def neighbours(bound: Bound, part: Part) -> np.ndarray:
    """The places in u of the real variables that share a term with an int."""
    terms, places = terms_of(bound, part.name), np.arange(bound.dim)
    shared = (each for each in bound.unknowns if not each.is_discrete and terms & terms_of(bound, each.name))
    return np.concatenate([places[:0], *(places[each.free] for each in shared)])


def smallest_variables(bound: Bound, reals: np.ndarray, most: int) -> np.ndarray:
    """Those of these places in u that make up whole variables. The large ones are likely to be effects."""
    kept, places = reals[:0], np.arange(bound.dim)
    for own in sorted((places[each.free] for each in bound.unknowns if not each.is_discrete), key=len):
        if len(kept) + len(own) <= most and np.isin(own, reals).all():
            kept = np.concatenate([kept, own])
    return kept


def candidates(bound: Bound) -> list[Part]:
    """Labels and states outnumber the reals that they read, so they cannot each govern one."""
    found = []
    for part in bound.unknowns:
        count = math.prod(part.shape)
        if part.is_discrete and 0 < count <= min(2 * bound.dim, _MOST_SWITCHES):
            spans = bound.discrete_upper[part.values] - 1.0 * bound.discrete_lower[part.values]
            if 0 < spans.max() < FEW_VALUES and count <= 2 * len(neighbours(bound, part)):
                found.append(part)
    return found


def no_switches(bound: Bound) -> Switches:
    return Switches([], frozenset(), np.full(bound.dim, -1), np.zeros(bound.dim, np.int64))


def find_switches(bound: Bound, workspace: Workspace, u: np.ndarray, z: np.ndarray) -> Switches:
    """`u` and `z` are any point of positive density."""
    probe, found, names = _Probe(bound, workspace, u, z), no_switches(bound), set()
    for part in candidates(bound):
        governed = dict(probe.governed_by(part))
        if not governed:
            continue
        names.add(part.name)
        for place, reals in sorted(governed.items(), key=lambda item: -len(item[1])):
            found.governors[reals] = place  # of two switches, the one that governs fewer
        correlations = probe.correlations(part, found)
        for place, reals in governed.items():
            if len(reals) <= LARGEST_BLOCK:
                found.each.append(Switch(place, reals, _companions(reals, correlations, found.governors)))
    return found._replace(names=frozenset(names))


def _companions(governed: np.ndarray, correlations: np.ndarray | None, governors: np.ndarray) -> np.ndarray:
    if correlations is None or not governed.size:
        return governed[:0]
    strength = correlations[governed].max(axis=0)
    strength[governed] = 0
    strongest = np.argsort(-strength, kind="stable")[:_MOST_COMPANIONS]
    strongest = strongest[strength[strongest] > _LEAST_CORRELATION]
    groups = np.flatnonzero(np.isin(governors, governors[strongest]) & (governors >= 0))
    found = np.array(list(dict.fromkeys([*strongest, *groups])), np.int64)
    return found[~np.isin(found, governed)][: LARGEST_BLOCK - len(governed)]


class _Probe:
    """It keeps near u = 0 if it can, where coefficients are small and no switch changes the predictor."""

    def __init__(self, bound: Bound, workspace: Workspace, u: np.ndarray, z: np.ndarray) -> None:
        self.bound, self.workspace, self.z = bound, workspace, z
        near_zero = np.full(len(u), 20 * _NUDGE)  # at 0 itself a prior may have a corner
        self.u = u if self.gradient(near_zero, z) is None else near_zero
        signs = np.frombuffer(random.Random(0).randbytes(_DIRECTIONS * bound.dim), np.uint8)
        self.directions = ((signs / 255 + 0.5) * np.where(signs % 2, 1, -1)).reshape(_DIRECTIONS, -1)

    def gradient(self, u: np.ndarray, z: np.ndarray) -> np.ndarray | None:
        result = np.empty(len(u))
        value = self.bound.gradient(self.workspace, u, z, result)
        self.workspace.take_failure()
        return result if math.isfinite(value) and np.isfinite(result).all() else None

    def curvatures(self, z: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """The gradient, and the Hessian times each direction."""
        if (slope := self.gradient(self.u, z)) is None:
            return None
        moved = [self.gradient(self.u + _NUDGE * each, z) for each in directions]
        return slope, np.array([0 * slope if each is None else (each - slope) / _NUDGE for each in moved])

    def with_all_at(self, part: Part, step: int) -> np.ndarray:
        """With all of a variable's elements at one value, if that is possible."""
        z, own = self.z.copy(), part.values
        z[own] = np.minimum(self.bound.discrete_lower[own] + step, self.bound.discrete_upper[own])
        return self.z if self.gradient(self.u, z) is None else z

    def governed_by(self, part: Part) -> Iterator[tuple[int, np.ndarray]]:
        """Nothing unless some element governs the same reals whether the others are all low or all high."""
        bases = [self.with_all_at(part, step) for step in (0, FEW_VALUES)]
        places, children = range(part.values.start, part.values.stop), np.zeros(self.bound.dim, bool)
        for other in self.bound.unknowns:
            if other.is_parameter and not other.is_discrete and governs(self.bound, part, other):
                children[other.free] = True
        sampled = random.Random(0).sample(places, min(len(places), _SAMPLED))
        effects = (np.min([self.effect(z, place, children) for z in bases], axis=0) for place in sampled)
        reals = [each for each in self.bound.unknowns if not (each.is_discrete or each.is_missing)]
        moves_bounds = part.name in names_read(each.leaf.declared for each in reals)
        is_strong = any(each.sum() > math.log(_LEAST_PRODUCT) for each in effects)
        if moves_bounds or (is_strong and (children.any() or not self.marks_presence(part, bases))):
            for place in places:
                effect = np.max([self.effect(z, place, children) for z in bases], axis=0)
                if effect.any() or moves_bounds:
                    yield place, np.flatnonzero(effect)

    def marks_presence(self, part: Part, bases: list[np.ndarray]) -> bool:
        """As in data augmentation: the data rule some absences out, and are no less likely with any other.

        A presence then only makes a dent in the prior of its reals, and no spike, so it can be summed out.
        """
        own, bound = part.values, self.bound
        lower, upper, present = (
            bound.discrete_lower[own],
            bound.discrete_upper[own],
            bases[bases[0] is self.z],
        )
        if (upper - lower != 1).any() or (bases[0] is self.z) == (bases[1] is self.z):
            return False
        if dependence_for(bound, part.name).is_entangled:
            return False

        def likelihood(u: np.ndarray, z: np.ndarray) -> float:
            value = bound.parts(self.workspace, u, z, out := np.zeros(3))
            self.workspace.take_failure()
            return float(out[2]) if math.isfinite(value) else -math.inf

        # At opposite points, as a coefficient raises the likelihood on one side of 0, and at several scales.
        points = [self.u * sign for sign in (1, -1)] + [self.directions[0] * each for each in (1, -1, 3, -3)]
        heights, losses = [likelihood(u, present) for u in points], []
        for i in random.Random(0).sample(range(len(lower)), min(len(lower), _ABSENCES)):
            absent = present.copy()
            absent[own.start + i] = lower[i] + upper[i] - present[own.start + i]
            losses += [likelihood(u, absent) - height for u, height in zip(points, heights, strict=True)]
        finite = [each for each in losses if math.isfinite(each)]
        return min(finite, default=0) >= -_ROUNDING and max(finite, default=0) > _ROUNDING

    @np.errstate(all="ignore")
    def effect(self, base: np.ndarray, place: int, children: np.ndarray) -> np.ndarray:
        """For each real, the log of the ratio by which an int can change its curvature, if it is large."""
        z, found = base.copy(), []
        for value in range(self.bound.discrete_lower[place], self.bound.discrete_upper[place] + 1):
            z[place] = value
            if each := self.curvatures(z, self.directions):
                found.append((each[0], np.sqrt(np.mean(each[1] ** 2, axis=0)) + 1e-8 * (0.1 + abs(each[0]))))
        if not found:
            return np.zeros(len(self.u))
        slopes, sizes = map(np.array, zip(*found, strict=True))
        ratios = sizes.max(axis=0) / sizes.min(axis=0)
        is_shifted = children & (np.ptp(slopes, axis=0) > _LEAST_SHIFT * np.sqrt(sizes.max(axis=0)))
        ratios[is_shifted] *= 2 * _LEAST_PRODUCT
        return np.where(ratios > _LEAST_RATIO, np.log(ratios), 0.0)

    @np.errstate(all="ignore")
    def correlations(self, part: Part, found: Switches) -> np.ndarray | None:
        """The greatest partial correlation of each two reals. It also notes where they are dormant."""
        dim, own = len(self.u), part.values
        if dim > _MOST_CORRELATED:
            return None
        greatest, is_own = np.zeros((dim, dim)), (found.governors >= own.start) & (found.governors < own.stop)
        for step in range((self.bound.discrete_upper[own] - self.bound.discrete_lower[own]).max() + 1):
            z = self.with_all_at(part, step)
            if not (each := self.curvatures(z, np.eye(dim))):
                continue
            scales = np.sqrt(np.abs(np.diag(each[1])))
            sizes = np.nan_to_num(np.abs(each[1]) / np.outer(scales, scales), posinf=0) * (1 - np.eye(dim))
            greatest = np.maximum(greatest, sizes)
            found.dormant[is_own & (sizes.max(axis=1) < _DORMANT) & (z is not self.z)] |= 1 << step
        return greatest
