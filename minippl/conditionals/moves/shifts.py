"""Shifts of many counts at once, with the reals that they pin.

Large counts are nearly normal, so the density's second differences say along which directions single changes
are slow. Warm-up turns those directions into whole steps, each of which is then tried forwards or backwards.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.conditionals.moves import stepping
from minippl.conditionals.moves.lattice import Lattice
from minippl.conditionals.moves.stepping import Space
from minippl.conditionals.moves.switches import neighbours, smallest_variables
from minippl.conditionals.plan import Update, data_size, dependence_for, terms_of
from minippl.conditionals.updates.steps import MOVE, Step

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_FEWEST_VALUES = 12  # of a count
_MOST_REALS, _MOST_AXES, _MOST_NUMBERS = 40, 400, 2**24  # the last are read to measure the curvature
_FEWEST_STEPS, _MOST_STEPS = 16, 128
_REAL_NUDGE = 1e-3
_DROP = 1.6  # in log density, on average, at which steps of one length go furthest for their cost
_LADDER = math.sqrt(2 * _DROP) * 2.0 ** np.arange(-5, 3.1, 0.5)
_MULTIPLES = np.unique(np.round(1.5 ** np.arange(20)))
_WALL = 30.0
_BEND = 0.7  # the further drop along a straight step for which the reals follow a curve instead


def counts_among(bound: Bound, updates: list[Update]) -> list[Update]:
    """The ints with wide ranges that share a term with some other unknown."""
    found = []
    for update in updates:
        name = update.part.name
        if update.shape[0] and (update.upper - 1.0 * update.lower).max() >= _FEWEST_VALUES:
            others = terms_of(bound, *(each.name for each in bound.unknowns if each.name != name))
            is_coupled = update.shape[0] > 1 and not dependence_for(bound, name).is_independent
            if is_coupled or terms_of(bound, name) & others:
                found.append(update)
    return found


class Shifts:
    def __init__(self, bound: Bound, counts: list[Update]) -> None:
        shared = np.concatenate([neighbours(bound, each.part) for each in counts])
        reals = smallest_variables(bound, shared, _MOST_REALS)
        ints = np.concatenate([np.arange(bound.discrete_dim)[each.part.values] for each in counts])
        lower, upper = (np.concatenate([getattr(each, end) for each in counts]) for end in ("lower", "upper"))
        self._space = Space(
            bound.density.address,
            bound.gradient.address if len(reals) else 0,
            reals,
            ints,
            lower,
            upper,
            bound.dim,
            np.zeros(len(reals)),
        )
        self._sizes = [each.shape[0] for each in counts]
        self._most_axes = int(np.clip(math.sqrt(_MOST_NUMBERS / data_size(bound)), 24, _MOST_AXES))
        rows = (
            np.clip(len(ints), _FEWEST_STEPS, _MOST_STEPS) if len(ints) <= self._most_axes else _FEWEST_STEPS
        )
        self._steps, self._count = np.zeros((rows, len(reals) + len(ints))), np.zeros(2, np.int64)
        self.step = Step(stepping.shift_each, MOVE, self._space, self._steps, self._count)

    @property
    def is_active(self) -> bool:
        return bool(self._count.any())

    def state(self) -> list[np.ndarray]:
        return [self._steps, self._count, self._space.anchor]

    def tune(self, u: np.ndarray, z: np.ndarray, is_first: bool) -> None:
        space, survey = self._space, _Survey(self._space, u, z)
        self._count[:] = 0
        axes, lattice = survey.lattice(self._axes(z[space.ints]), _WALL)
        if lattice is None:
            return
        # In the reduced basis few steps meet a wall, and the flat directions are measured directly.
        short = [vector @ axes for vector in lattice.short_vectors()]
        if short or survey.has_met_wall:
            axes, lattice = survey.lattice(lattice.reduced_axes() @ axes, math.nan)
        if lattice is None:
            return
        for rank, (direction, slowness) in enumerate(lattice.slow_directions(max(4, len(self._steps) // 6))):
            repeats = 1 if slowness < 10 else 6 if rank == 0 and slowness > 30 else 2
            ladder = lattice.nearest(np.outer(_LADDER, direction)) @ axes
            self._add(survey, ladder, repeats, may_bend=slowness > 30 and survey.has_mode)
        for vector in short:
            self._add(survey, np.outer(_MULTIPLES, vector), 1, may_bend=False)

    def _add(self, survey: _Survey, ladder: np.ndarray, repeats: int, may_bend: bool) -> None:
        """Of steps of several lengths in one direction, those along which the density falls as wanted."""
        if self._count.sum() == len(self._steps):
            return
        ladder = ladder[ladder[:, len(self._space.reals) :].any(axis=1)]
        straight = _usual(survey.drops(ladder))
        least = np.minimum(straight, _usual(survey.drops(ladder, True))) if may_bend else straight
        misses = np.abs(np.log(np.maximum(least, 1e-9) / _DROP))
        nearest = np.argsort(misses, kind="stable")[: min(2, np.count_nonzero(misses < 2.5))]
        for best in np.resize(
            nearest, min(repeats * nearest.size, repeats, len(self._steps) - self._count.sum())
        ):
            is_curved = int(straight[best] > least[best] + _BEND)
            self._steps[-1 - self._count[1] if is_curved else self._count[0]] = ladder[best]
            self._count[is_curved] += 1

    def _axes(self, present: np.ndarray) -> np.ndarray:
        """The small steps that all others are made of. Too many counts move in runs of neighbours."""
        reals, ints = len(self._space.reals), len(present)
        run = -(-ints // self._most_axes)
        groups = np.cumsum(np.concatenate([np.arange(size) % run == 0 for size in self._sizes])) - 1
        axes = np.zeros((reals + groups[-1] + 1, reals + ints))
        axes[:reals, :reals] = _REAL_NUDGE * np.eye(reals)
        is_free = (present > self._space.lower) & (present < self._space.upper)
        axes[reals + groups, reals + np.arange(ints)] = is_free * np.ceil(
            0.02 * np.sqrt(np.abs(present) + 1.0)
        )
        return axes


def _usual(drops: np.ndarray) -> np.ndarray:
    """The mean of both ways cancels the slope. If one way is barred, the other has to do."""
    return np.where(np.isfinite(drops).all(axis=1), drops.mean(axis=1), np.abs(drops).min(axis=1) + 2 * _DROP)


class _Survey:
    """Measures the density around a point, with the reals at their best if they have a best."""

    def __init__(self, space: Space, u: np.ndarray, z: np.ndarray) -> None:
        self._point, size = (Workspace(), space, u, z), len(space.reals)
        space.anchor[:], mode, factor = u[space.reals], np.empty(size), np.empty((size, size))
        self.has_mode = size > 0 and native(stepping.best_reals)(*self._point, mode, factor) > -math.inf
        if self.has_mode:
            space.anchor[:] = u[space.reals] = mode

    def drops(self, steps: np.ndarray, is_curved: bool = False) -> np.ndarray:
        out = np.full((len(steps), 2), np.inf)
        native(stepping.drops)(*self._point, np.ascontiguousarray(steps), int(is_curved), out)
        return out

    def lattice(self, axes: np.ndarray, wall: float) -> tuple[np.ndarray, Lattice | None]:
        """With the axes that are of use. `wall` stands for the curvature along one that cannot be taken."""
        own = self.drops(axes)
        self.has_met_wall = not np.isfinite(own).all()
        diagonal = np.where(np.isfinite(own).all(axis=1), own.sum(axis=1), wall)
        is_real = np.asarray(axes[:, : len(self._point[1].reals)].any(axis=1))
        kept = (diagonal > 0) & (np.isfinite(own).all(axis=1) | ~is_real)
        axes, curvature = axes[kept], np.diag(diagonal[kept])
        if len(axes) < 2 or is_real[kept].all():
            return axes, None
        native(stepping.cross_curvatures)(*self._point, axes, own[kept], curvature)
        return axes, Lattice(curvature, int(is_real[kept].sum()))
