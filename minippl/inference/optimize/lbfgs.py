"""L-BFGS in native code, for `optimize`, Pathfinder and the starts of chains.

It does not depend on the units of any coordinate. The diagonal of the inverse curvature is found by probing,
at the start and whenever progress stops, and in between it follows Gilbert and Lemaréchal's (1989) update.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.arrays import Stored, copy, empty, zeros
from minippl.compiler.ir.calls import call_closure, routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import select, sqrt
from minippl.inference.hmc.vectors import dot, padded
from minippl.library.random import normal
from minippl.rewrites.coordinates import Addressed

POSITION, GRADIENT, VARIANCE = range(3)  # the rows of a point
_PROBES = 10
_MISMATCH = 30.0  # between a variance and what probing finds, beyond which it is replaced
_TRIALS = 40  # along one line
_ALL = 2**40


class Effort(NamedTuple):
    gain: float = 1e-10  # a climb ends when it can expect no more than this
    gradients: int = 10_000  # at most, for one climb
    total: int = _ALL  # after this many gradients no further climb begins
    memory: int = 20
    highest_gain: float = math.inf  # if this is less than `gain`, it holds for a climb above all earlier ones
    tie: float = 0.0  # a climb is given up this far below the highest earlier one
    reach: float = 1.0  # of a step made with no history. At 1 it may pass over a hill, to beyond the origin.


class Climbs(NamedTuple):
    """A row for each start."""

    u: np.ndarray
    gradient: np.ndarray
    variance: np.ndarray  # roughly, of each coordinate given the others
    value: np.ndarray  # minus infinity for a start that is impossible, or was not tried
    has_ended: np.ndarray  # of its own accord
    path: np.ndarray  # the last climb's points

    def only(self, row: int) -> Climbs:
        return Climbs._make([*[each[row : row + 1] for each in self[:-1]], self.path])


def climb(
    function: Addressed, workspace: Workspace, starts: np.ndarray, z: np.ndarray, effort: Effort,
    is_free: np.ndarray | None = None, path: int = 0, in_haste: bool = False,
) -> Climbs:  # fmt: skip
    """Maximise `function(u, z, gradient)` from each start. `path` is the most points to record."""
    count, dim = starts.shape
    width = padded(dim)
    points, kept, free = np.zeros((count, 3, width)), np.zeros((path, 3, width)), np.zeros(width)
    points[:, POSITION, :dim], free[:dim] = starts, 1.0 if is_free is None else is_free
    results = np.full((count, 2), -math.inf)
    length = native(_climb_each, in_haste)(
        workspace, _Function(function.address, z, free), effort, points, results, kept
    )
    u, gradient, variance = points[..., :dim].swapaxes(0, 1)
    return Climbs(
        u, gradient, variance, results[:, 0], results[:, 1] > 0, kept[: int(max(length, 0)), :, :dim]
    )


class _Function(NamedTuple):
    address: int
    z: np.ndarray
    free: np.ndarray  # 1 for a coordinate that may move, and else 0


@kernel
def _climb_each(function: _Function, effort: Effort, points: Stored, results: Stored, path: Stored) -> int:
    """Returns the length of the last path."""
    width, calls, length = padded(len(function.free)), zeros(1), 0
    history, products, highest = empty(2, effort.memory, width), empty(effort.memory), -math.inf
    for row in range(len(points)):
        if calls[0] >= effort.total:
            break
        point, there = points[row, :, :width], zeros(2, width)
        last_call, value = calls[0] + effort.gradients, _evaluate(function, point, calls)
        point[VARIANCE] = function.free
        stored, stalls, length, has_ended, probed_at = 0, 3, 0, 0, -math.inf
        while value > -math.inf and calls[0] < last_call:
            gain = select(value > highest + effort.gain, min(effort.gain, effort.highest_gain), effort.gain)
            enough = gain + 1e-13 * abs(value)
            if stalls >= 3:
                # Progress may have stopped only because some coordinate's scale is far off.
                has_ended = select(value - probed_at < enough, 1, 0)
                if not has_ended:
                    has_ended = select(_probe(function, point, there, calls) < enough, 1, 0)
                stored, stalls, probed_at = 0, 0, value
            if length < len(path):
                path[length, :, :width] = point
                length += 1
            if has_ended:
                break
            direction = _direction(point, history, products, stored)
            expected = dot(direction, point[GRADIENT])
            reach = select(stored > 0, 1.0, effort.reach)
            higher = _search_line(function, point, value, direction, reach, there, calls)
            if higher > value:
                stalls = select(max(higher - value, 0.5 * expected) < enough, stalls + 1, 0)
                stored += _move(point, there, history, products, stored % effort.memory)
                value = higher
                if highest - effort.tie < value < highest:
                    break
            else:
                stalls = 3
        results[row, 0], results[row, 1] = value, has_ended
        highest = max(highest, value)
    return length


@routine
def _evaluate(function: _Function, point: Stored, calls: Stored) -> float:
    """Fills in the gradient. The value is minus infinity unless both are finite."""
    calls[0] += 1
    value = call_closure(function.address, point[POSITION], function.z, point[GRADIENT])
    size = 0.0
    for i in range(padded(len(function.free))):
        point[GRADIENT, i] = select(function.free[i] > 0, point[GRADIENT, i], 0.0)
        size += abs(point[GRADIENT, i])
    return select(abs(value) + size < math.inf, value, -math.inf)


@kernel
def _probe(function: _Function, point: Stored, there: Stored, calls: Stored) -> float:
    """Mend the variances by how the gradient answers to small random moves. Returns the gain to expect."""
    width, length = padded(len(function.free)), 0.01
    sizes, answers = empty(width), empty(width)
    for _ in range(_PROBES):
        answers[:], is_possible, mended = 0.0, 1, 0.0
        for i in range(width):
            sizes[i] = (
                function.free[i] * length * max(sqrt(point[VARIANCE, i]), 1e-5 * abs(point[POSITION, i]))
            )
        for _twice in range(2):
            for i in range(width):
                drawn = normal()
                there[POSITION, i] = point[POSITION, i] + sizes[i] * (drawn + select(drawn > 0, 0.3, -0.3))
            is_possible = select(_evaluate(function, there, calls) > -math.inf, is_possible, 0)
            for i in range(width):
                answers[i] += abs(there[GRADIENT, i] - point[GRADIENT, i])
        if is_possible:
            for i in range(width):
                slope, present = abs(point[GRADIENT, i]), point[VARIANCE, i]
                found = min(2 * sizes[i] / answers[i], _longest_move(point[POSITION, i], slope) / slope)
                is_off = (max(found / present, present / found) > _MISMATCH) & (1e-305 < found < 1e200)
                point[VARIANCE, i] = select(is_off, min(found, 1e12 * present), present)
                mended += select(is_off, 1.0, 0.0)
            if mended <= 0.01 * width:
                break
        else:
            length *= 1e-3
    expected = 0.0
    for i in range(width):
        expected += 0.5 * point[VARIANCE, i] * point[GRADIENT, i] * point[GRADIENT, i]
    return expected


@kernel
def _longest_move(position: float, slope: float) -> float:
    """A longer one may land where a transform has no slope left, unless it changes the value very little."""
    return max(2 + abs(position), 0.1 / slope)


@kernel
def _direction(point: Stored, history: Stored, products: Stored, stored: int) -> Stored:
    """The two-loop recursion. `history` is a ring of steps, and one of the falls in the gradient."""
    direction, memory = copy(point[GRADIENT]), len(products)
    shares, count = empty(memory), min(stored, memory)
    for age in range(count):
        k = (stored - 1 - age) % memory
        shares[k] = dot(direction, history[0, k]) / products[k]
        direction -= shares[k] * history[1, k]
    direction *= point[VARIANCE]
    for age in reversed(range(count)):
        k = (stored - 1 - age) % memory
        direction += (shares[k] - dot(direction, history[1, k]) / products[k]) * history[0, k]
    return direction


@kernel
def _search_line(
    function: _Function,
    point: Stored,
    value: float,
    direction: Stored,
    reach: float,
    best: Stored,
    calls: Stored,
) -> float:
    """Bracketing on the weak Wolfe conditions, which bears kinks and holes. Returns the value at `best`."""
    width, slope = padded(len(function.free)), dot(direction, point[GRADIENT])
    there, stretch = zeros(2, width), 0.0
    for i in range(width):
        stretch = max(stretch, abs(direction[i]) / (2 + abs(point[POSITION, i])))
    length, low, high, reached = min(1.0, max(reach / stretch, 0.1 / slope)), 0.0, math.inf, value
    is_enough = 0
    for _ in range(select(0 < slope < math.inf, _TRIALS, 0)):
        there[POSITION] = point[POSITION] + length * direction
        found, share = _evaluate(function, there, calls), 0.5
        if found > max(reached, value + 1e-4 * length * slope):
            low, reached = length, found
            best[:] = there
            left = dot(direction, there[GRADIENT]) / slope
            # Down an exponential cliff, the steps of a parabola would gain a factor of e each.
            is_cliff = (high == math.inf) & (found - value > 1e4 - 0.3 * value) & (value < 0)
            is_enough = select(left < 0.9, 1, 0)
            if is_enough and not (is_cliff & (left > 0) & ((left > 0.2) | (length > 1))):
                break
        else:
            high = length
            if is_enough:
                break
            if low == 0:  # the top of a parabola
                share = min(max(0.5 * length * slope / (value + length * slope - found), 0.1), 0.5)
        if (high - low) * slope < 1e-15 * abs(value) or high < 1.01 * low:
            break
        length = select(high == math.inf, 4 * length, low + share * (high - low))
    return reached


@kernel
def _move(point: Stored, there: Stored, history: Stored, products: Stored, k: int) -> int:
    """Returns 1 if the step showed a downward curvature, and so was put in place `k` of the history."""
    width = padded(history.shape[2])
    product, along_falls, along_steps = 0.0, 0.0, 0.0
    for i in range(width):
        step, fall = there[POSITION, i] - point[POSITION, i], point[GRADIENT, i] - there[GRADIENT, i]
        product += step * fall
        along_falls += fall * point[VARIANCE, i] * fall
        along_steps += step * step / max(point[VARIANCE, i], 1e-300)
    is_curved = product > 1e-10 * sqrt(along_falls) * sqrt(along_steps)
    if is_curved:
        products[k] = product
        for i in range(width):
            step, fall = there[POSITION, i] - point[POSITION, i], point[GRADIENT, i] - there[GRADIENT, i]
            history[0, k, i], history[1, k, i], present = step, fall, point[VARIANCE, i]
            unseen = max(1 - step * step / (present * along_steps), 0.0)
            updated = product / (along_falls / present * unseen + fall * fall)
            point[VARIANCE, i] = select((present > 0) & (1e-305 < updated < 1e200), updated, present)
    point[:2] = there
    return select(is_curved, 1, 0)
