"""Shifts of many counts at once, with the reals that they pin.

Large counts are nearly normal, so the density's second differences say along which directions single changes
are slow. Warm-up turns those directions into whole steps, each of which is then tried forwards or backwards.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.arrays import Stored, empty
from minippl.compiler.ir.calls import call_closure, routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import select
from minippl.conditionals.moves.lattice import Lattice
from minippl.conditionals.moves.switches import neighbours, smallest_variables
from minippl.conditionals.plan import Update, data_size, dependence_for, terms_of
from minippl.conditionals.updates.steps import MOVE, Step
from minippl.library import random

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_FEWEST_VALUES = 12  # of a count
_MOST_REALS, _MOST_AXES, _MOST_NUMBERS = 40, 400, 2**24  # the last are read to measure the curvature
_FEWEST_STEPS, _MOST_STEPS = 16, 128
_REAL_NUDGE = 1e-3
_DROP = 1.6  # in log density, on average, at which steps of one length go furthest for their cost
_LADDER = 2.0 ** np.arange(-3, 2.1, 0.5)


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


class _Space(NamedTuple):
    """A step has an entry for each of these reals, and then for each of these ints."""

    density: Any
    reals: Any  # places in u
    ints: Any  # places in z
    lower: Any
    upper: Any
    dim: Any


class Shifts:
    def __init__(self, bound: Bound, counts: list[Update], pairs: np.ndarray) -> None:
        """`pairs` are the changes of two ints that keep their totals, as `totals.pairs_of` lists them."""
        shared = np.concatenate([neighbours(bound, each.part) for each in counts])
        reals = smallest_variables(bound, shared, _MOST_REALS)
        ints = np.concatenate([np.arange(bound.discrete_dim)[each.part.values] for each in counts])
        lower, upper = (np.concatenate([getattr(each, end) for each in counts]) for end in ("lower", "upper"))
        self._space = _Space(bound.density.address, reals, ints, lower, upper, bound.dim)
        columns = np.full(bound.discrete_dim, -1)
        columns[ints] = len(reals) + np.arange(len(ints))
        pairs = np.column_stack([columns[pairs[:, :2]], pairs[:, 2]])
        self._pairs = pairs[(pairs[:, :2] >= 0).all(axis=1)]
        self._sizes = [each.shape[0] for each in counts]
        self._most_axes = int(np.clip(math.sqrt(_MOST_NUMBERS / data_size(bound)), 24, _MOST_AXES))
        rows = (
            np.clip(len(ints), _FEWEST_STEPS, _MOST_STEPS) if len(ints) <= self._most_axes else _FEWEST_STEPS
        )
        self._steps, self._count = np.zeros((rows, len(reals) + len(ints))), np.zeros(1, np.int64)
        self.step = Step(_shift_each, MOVE, self._space, self._steps, self._count)

    @property
    def is_active(self) -> bool:
        return bool(self._count[0])

    def state(self) -> list[np.ndarray]:
        return [self._steps, self._count]

    def tune(self, u: np.ndarray, z: np.ndarray, is_first: bool) -> None:
        workspace, reals = Workspace(), len(self._space.reals)

        def drops(steps: np.ndarray) -> np.ndarray:
            """In log density, forwards and backwards."""
            out = np.full((len(steps), 2), np.inf)
            native(_drops)(workspace, self._space, u, z, np.ascontiguousarray(steps), out)
            return out

        axes = self._axes(z[self._space.ints])
        own = drops(axes)
        is_usable = np.isfinite(own).all(axis=1) & (own.sum(axis=1) > 0)
        axes, own, reals = axes[is_usable], own[is_usable], int(is_usable[:reals].sum())
        self._count[0] = 0
        if len(axes) < 2 or reals == len(axes):
            return
        curvature = np.diag(own.sum(axis=1))
        native(_cross_curvatures)(workspace, self._space, u, z, axes, own, curvature)
        for direction, repeats in _directions(Lattice(curvature, reals), len(self._steps)):
            ladder = direction @ axes
            misses = np.abs(np.log(np.maximum(_usual(drops(ladder)), 1e-9) / _DROP))
            misses[~ladder[:, len(self._space.reals) :].any(axis=1)] = np.inf
            for best in np.resize(np.argsort(misses, kind="stable")[:2], repeats):
                if misses[best] < 2.5 and self._count[0] < len(self._steps):
                    self._steps[self._count[0]] = ladder[best]
                    self._count += 1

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
        pairs = np.zeros((min(len(self._pairs), self._most_axes), axes.shape[1]))
        for row, (first, second, sign) in zip(pairs, self._pairs, strict=False):
            row[first], row[second] = 1, sign
        return np.vstack([axes, pairs])


def _usual(drops: np.ndarray) -> np.ndarray:
    """The mean of both ways cancels the slope. If one way is barred, the other has to do."""
    return np.where(np.isfinite(drops).all(axis=1), drops.mean(axis=1), np.abs(drops).min(axis=1) + 2 * _DROP)


def _directions(lattice: Lattice, most: int) -> Iterator[tuple[np.ndarray, int]]:
    """Steps of several lengths along each direction that is worth a move, and how often to make it."""
    for rank, (direction, slowness) in enumerate(lattice.slow_directions(max(4, most // 6))):
        repeats = 1 if slowness < 10 else 6 if rank == 0 and slowness > 30 else 2
        yield lattice.nearest(np.outer(math.sqrt(2 * _DROP) * _LADDER, direction)), repeats
    for vector, length in lattice.short_vectors():
        yield np.outer(np.unique(np.maximum(1, np.round(math.sqrt(2 * _DROP) * _LADDER / length))), vector), 1


@routine
def _shifted(space: _Space, u: Stored, z: Stored, step: Stored, sign: float, moved: Stored) -> float:
    """The log density a step away. `moved` gets the reals there, and z is left there."""
    reals, is_inside = len(space.reals), 1
    moved[:] = u
    for i in range(reals):
        moved[space.reals[i]] += sign * step[i]
    for i in range(len(space.ints)):
        value = z[space.ints[i]] + int(sign * step[reals + i])
        z[space.ints[i]] = value
        is_inside = is_inside & (value >= space.lower[i]) & (value <= space.upper[i])
    found = call_closure(space.density, moved, z) if is_inside else -math.inf
    return select(found < math.inf, found, -math.inf)


@kernel
def _undo(space: _Space, z: Stored, step: Stored, sign: float) -> None:
    for i in range(len(space.ints)):
        z[space.ints[i]] -= int(sign * step[len(space.reals) + i])


@routine
def _density_at(space: _Space, u: Stored, z: Stored, step: Stored, sign: float) -> float:
    found = _shifted(space, u, z, step, sign, empty(len(u)))
    _undo(space, z, step, sign)
    return found


@kernel
def _drops(space: _Space, u: Stored, z: Stored, steps: Stored, out: Stored) -> None:
    present = call_closure(space.density, u, z)
    for k in range(len(steps)):
        for way in range(2):
            out[k, way] = present - _density_at(space, u, z, steps[k], 1.0 - 2 * way)


@kernel
def _cross_curvatures(space: _Space, u: Stored, z: Stored, axes: Stored, own: Stored, out: Stored) -> None:
    """Second differences. Most pairs share no term, and one way is enough to show that."""
    present, step = call_closure(space.density, u, z), empty(axes.shape[1])
    for i in range(len(axes)):
        for j in range(i):
            step[:] = axes[i] + axes[j]
            found = present - _density_at(space, u, z, step, 1.0) - own[i, 0] - own[j, 0]
            if not found * found < 1e-10 * out[i, i] * out[j, j]:
                other = present - _density_at(space, u, z, step, -1.0) - own[i, 1] - own[j, 1]
                found = select(found < math.inf, found, other)
                found = select(other < math.inf, 0.5 * (found + other), select(found < math.inf, found, 0.0))
                out[i, j], out[j, i] = found, found


@kernel
def _shift_each(
    u: Stored, z: Stored, present: float, _: int, space: _Space, steps: Stored, count: Stored
) -> float:
    moved = empty(space.dim)
    for k in range(count[0]):
        sign = select(random.uniform() < 0.5, 1.0, -1.0)
        proposed = _shifted(space, u[: space.dim], z, steps[k], sign, moved)
        if -random.exponential() < proposed - present:
            u[: space.dim], present = moved, proposed
        else:
            _undo(space, z, steps[k], sign)
    return present
