"""Slice sampling (Neal, 2003) by stepping out and shrinking, for all the units of a colour in step.

A real moves on its unconstrained scale, a constrained vector or matrix along each of its free coordinates,
and an int as the floor of a real.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from minippl.compiler.ir.arrays import Stored, empty
from minippl.compiler.ir.calls import call_closure, routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import floor, select, sqrt
from minippl.conditionals.scores import MANY_CHANGED, ONE_CHANGED
from minippl.conditionals.updates.steps import Site
from minippl.library import random
from minippl.library.conditional_draws import strictly_between
from minippl.library.transforms import bounds
from minippl.library.transforms.kinds import transform

_STARTING, _LEFT, _RIGHT, _SHRINKING = range(4)
_MOST_STEPS, _MOST_ROUNDS = 24, 300
_WIDTH_PER_JUMP = 3.0
_WIDEST_RANGE = 2**31  # an int with a narrower range starts from the whole of it


class Scratch(NamedTuple):
    """Each has the units along its first axis."""

    free: Any  # the unconstrained coordinates
    widths: Any
    kept: Any  # the last values accepted
    out: Any
    scores: Any


@kernel
def _place(kind: str, site: Site, free: Stored, unit: int) -> float:
    """Give a unit the value that its coordinates stand for. The result is the log Jacobian."""
    if kind == "int":
        whole = floor(free[unit, 0])
        site.values[unit] = min(max(int(whole), site.lower[unit]), site.upper[unit])
        return select(site.values[unit] == whole, 0.0, -math.inf)
    if kind == "real":
        value, log_jacobian = bounds.constrain(free[unit, 0], site.lower[unit], site.upper[unit])
        site.values[unit] = strictly_between(value, site.lower[unit], site.upper[unit])
        return log_jacobian
    return transform(kind).constrain(free[unit], site.values[unit])


@kernel
def _locate(kind: str, site: Site, free: Stored, unit: int) -> None:
    if kind == "int":
        free[unit, 0] = site.values[unit] + 0.999999 * random.uniform()
    elif kind == "real":
        value = strictly_between(site.values[unit], site.lower[unit], site.upper[unit])
        free[unit, 0] = bounds.unconstrain(value, site.lower[unit], site.upper[unit])
    else:
        transform(kind).unconstrain(site.values[unit], free[unit])
        if kind == "unit_vector":  # its coordinates have a length too, which the value does not keep
            length = sqrt(2 * random.gamma(free.shape[1] / 2))
            free[unit] = free[unit] * length


@routine
def _score(kind: str, score: int, site: Site, work: Scratch, units: Stored) -> int:
    """Score the units at their coordinates, and put their values back. It fails if the call rejects."""
    for j in range(len(units)):
        work.scores[units[j]], work.out[units[j]] = _place(kind, site, work.free, units[j]), 0.0
    mode = select(len(units) > 1, MANY_CHANGED, ONE_CHANGED)
    shared = call_closure(score, site.x, site.z, work.out, mode, units[0])
    for j in range(len(units)):
        unit = units[j]
        found = work.scores[unit] + work.out[unit] + shared
        work.scores[unit] = select(found < math.inf, found, -math.inf)
        site.values[unit] = work.kept[unit]
    return shared > -math.inf


@kernel
def slice_units(gain: float, kind: str, score: int, site: Site, work: Scratch) -> None:
    """`gain` is the weight that this sweep has in the tuning of the widths."""
    for colour in range(len(site.starts) - 1):
        members = site.members[site.starts[colour] : site.starts[colour + 1]]
        for j in range(len(members)):
            _locate(kind, site, work.free, members[j])
            work.kept[members[j]] = site.values[members[j]]
        for axis in range(work.free.shape[1]):
            _slice_along(gain, kind, score, site, work, members, axis)


@kernel
def _slice_along(
    gain: float, kind: str, score: int, site: Site, work: Scratch, members: Any, axis: int
) -> None:
    """In each round, every unit that has not finished has one more point scored."""
    count, rounds = len(members), 0
    counters, reals = empty(4, count, type="int"), empty(4, count)
    units, phase, left_steps, right_steps = (counters[row] for row in (0, 1, 2, 3))
    origin, level, left, right = (reals[row] for row in (0, 1, 2, 3))
    for j in range(count):
        units[j], phase[j], origin[j] = members[j], _STARTING, work.free[members[j], axis]
    while count > 0:
        if not _score(kind, score, site, work, units[:count]) and count > 1:
            for j in range(count):
                _score(kind, score, site, work, units[j : j + 1])
        rounds, waiting = rounds + 1, 0
        for j in range(count):
            unit, now = units[j], phase[j]
            point, width, found = work.free[unit, axis], work.widths[unit, axis], work.scores[unit]
            if now == _SHRINKING and (found > level[j] or rounds > _MOST_ROUNDS):
                work.free[unit, axis] = select(found > level[j], point, origin[j])
                if found > level[j]:
                    _place(kind, site, work.free, unit)
                    work.kept[unit] = site.values[unit]
                jump = _WIDTH_PER_JUMP * abs(point - origin[j]) + (1.0 if kind == "int" else 0.0)
                work.widths[unit, axis] = width + gain * (jump - width)
                continue
            if now == _STARTING:
                level[j], left[j] = found - random.exponential(), point - width * random.uniform()
                right[j], left_steps[j] = left[j] + width, int(_MOST_STEPS * random.uniform())
                right_steps[j], now = _MOST_STEPS - 1 - left_steps[j], _LEFT
                if kind == "int" and site.upper[unit] - 1.0 * site.lower[unit] < _WIDEST_RANGE:
                    left[j], right[j], now = site.lower[unit], site.upper[unit] + 1, _SHRINKING
            elif now == _SHRINKING:
                left[j], right[j] = (
                    select(point < origin[j], point, left[j]),
                    select(point < origin[j], right[j], point),
                )
            elif not found > level[j]:
                now += 1
            elif now == _LEFT:
                left[j], left_steps[j] = left[j] - width, left_steps[j] - 1
            else:
                right[j], right_steps[j] = right[j] + width, right_steps[j] - 1
            now = select((now == _LEFT) & (left_steps[j] == 0), _RIGHT, now)
            now = select((now == _RIGHT) & (right_steps[j] == 0), _SHRINKING, now)
            share = random.uniform() if now == _SHRINKING else select(now == _LEFT, 0.0, 1.0)
            work.free[unit, axis], phase[j] = left[j] + share * (right[j] - left[j]), now
            if waiting < j:
                for row in (0, 1, 2, 3):
                    counters[row, waiting], reals[row, waiting] = counters[row, j], reals[row, j]
            waiting += 1
        count = waiting
