"""One transition of multinomial NUTS (Betancourt 2017), with the checks across sub-trees that Stan adds.

Momenta and forces are in the metric's whitened coordinates. The tree is built leaf by leaf, without
recursion: each leaf leaves its momentum, and the sum of all before it, in a slot that lasts for as long as it
is the first or last leaf of a sub-tree that is still to be joined.

A step that changes the energy too much is made again as 2, 4, 8... smaller ones, as in WALNUTS (Bou-Rabee,
Carpenter, Kleppe and Liu, arXiv 2506.18746). The trajectory ends where the way back would be divided
otherwise, which keeps it reversible.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from minippl.compiler.ir.arrays import Stored, copy, empty, zeros
from minippl.compiler.ir.calls import call_closure, rare_routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, select
from minippl.inference.hmc.metric import BACKWARD, FORWARD, Metric, add_correction
from minippl.inference.hmc.vectors import padded
from minippl.library.random import normal, random_bits, uniform

_DIVERGENT_ERROR = 1000.0
_TOLERANCE = 3.0  # of the change in energy within one step
_SPARE = 4  # the row in which a step is divided


class Target(NamedTuple):
    gradient: int  # a closure's address
    dim: int
    z: np.ndarray


class Tree(NamedTuple):
    """Scratch memory, a row for each vector."""

    positions: (
        Stored  # each end takes turns between two rows of these three, so that a step can be made again
    )
    momenta: Stored
    forces: Stored
    slots: Stored  # first leaves by their sub-tree's height on the stack, then last leaves by its level
    sums_before: Stored
    chosen: Stored  # the choice so far, and the new sub-tree's candidate, in either order
    chosen_gradients: Stored
    momentum_sum: Stored
    gradient: Stored
    correction: Stored
    moving: Stored  # the position and the momentum in the middle of a step
    kicked: Stored
    figures: Stored  # a `_Leaf` for each row


class _Leaf(NamedTuple):
    log_density: float
    energy: float
    steepness: float  # the squared length of the whitened gradient


class Outcome(NamedTuple):
    log_density: float
    energy: float
    depth: int
    steps: int
    diverged: int
    acceptance: float
    symmetric_acceptance: float  # of the same mean in equilibrium, but less noisy
    steepness: float


@kernel
def new_tree(width: int, max_depth: int) -> Tree:
    rows, slots = _SPARE + 1, 2 * (max_depth + 1)
    tree = Tree(
        empty(rows, width), empty(rows, width), empty(rows, width), empty(slots, width), empty(slots, width),
        empty(2, width), empty(2, width), empty(width), zeros(width), zeros(width),
        empty(width), empty(width), empty(rows, 3),
    )  # fmt: skip
    tree.sums_before[0] = 0.0
    return tree


@kernel
def transition(
    target: Target, metric: Metric, tree: Tree, point: Stored, log_density: float,
    step: float, max_depth: int, max_halvings: int,
) -> Outcome:  # fmt: skip
    """Move `point`, whose two rows are a position and the gradient there."""
    lasts = len(tree.slots) >> 1
    _begin(target, metric, tree, point, log_density)
    first_energy = tree.figures[0, 1]
    energy, steepness, weight, kept, moved = first_energy, tree.figures[0, 2], 1.0, 0, 0
    depth, leaf, diverged, going, extra_steps = 0, 1, 0, 1, 0
    acceptance, symmetric = 0.0, 0.0
    sides, backward, forward = random_bits(), 0, 1
    while going and depth < max_depth:
        side = sides >> depth & 1
        row, stride = select(side, forward, backward), select(side, step, -step)
        tree.slots[0] = tree.momenta[select(side, backward, forward)]
        tree.slots[lasts + depth] = tree.momenta[row]
        new_weight, new_density, new_energy, new_steepness, height, is_valid = 0.0, 0.0, 0.0, 0.0, 1, 1
        while going and leaf < 2 << depth:
            joins = 0
            while leaf >> joins & 1:
                joins += 1
            slot, is_reversible = select(joins > 0, lasts + joins, height), 1
            _leapfrog(target, metric, tree, row, row ^ 2, stride, slot)
            row, leaf = row ^ 2, leaf + 1
            error = tree.figures[row, 1] - first_energy
            # The step size is tuned on the whole step, or dividing would let it grow without limit.
            share = select(error < _DIVERGENT_ERROR, exp(min(-error, 300.0)), 0.0)
            acceptance += min(share, 1.0)
            symmetric += 2 * min(share, 1.0) / (1 + share)
            if abs(tree.figures[row, 1] - tree.figures[row ^ 2, 1]) > _TOLERANCE and max_halvings > 0:
                gradients = _divide(target, metric, tree, row, stride, slot, max_halvings)
                extra_steps, is_reversible = extra_steps + abs(gradients), select(gradients > 0, 1, 0)
                error = tree.figures[row, 1] - first_energy
                share = exp(min(-error, 300.0))
            if error >= _DIVERGENT_ERROR or extra_steps > 256 + (4 << max_halvings):
                going, is_valid, diverged = 0, 0, 1
            elif not is_reversible:
                going, is_valid = 0, 0
            else:
                new_weight += share
                if uniform() * new_weight <= share:
                    new_density, new_energy, new_steepness = [tree.figures[row, i] for i in (0, 1, 2)]
                    tree.chosen[1 - kept] = tree.positions[row]
                    tree.chosen_gradients[1 - kept] = tree.gradient
                level = 0
                while going and level < joins:
                    left = height - 1 - level
                    if level == 0:
                        is_turning = _pair_turns(tree.slots[left], tree.slots[slot])
                    else:
                        is_turning = _turns(tree, left, lasts + level, left + 1, slot)
                    if is_turning:
                        going, is_valid = 0, select(level == depth, 1, 0)
                    level += 1
                height += 1 - joins
        backward, forward = select(side, backward, row), select(side, row, forward)
        if is_valid:
            if uniform() * weight < new_weight:
                log_density, energy, steepness = new_density, new_energy, new_steepness
                kept, moved = 1 - kept, 1
            weight += new_weight
            depth += 1
    if moved:
        point[0] = tree.chosen[kept]
        point[1] = tree.chosen_gradients[kept]
    steps = leaf - 1
    return Outcome(
        log_density, energy, depth, steps + extra_steps, diverged,
        acceptance / steps, symmetric / steps, steepness,
    )  # fmt: skip


@rare_routine
def _divide(target: Target, metric: Metric, tree: Tree, end: int, step: float, slot: int, most: int) -> int:
    """Replace the step that led to row `end` by the fewest equal parts that hold the energy steady.

    Where none do, as at a jump in the density, it stays whole. Returns the gradients that this took, with a
    minus sign if the way back would be divided otherwise.
    """
    sum_before, gradient = copy(tree.sums_before[slot]), copy(tree.gradient)
    halvings, sign, gradients = 0, 1, 0
    for is_back in range(2):
        origin, level, repeats = select(is_back, end, end ^ 2), 1 - is_back, 0
        last_spread = select(is_back, 0.0, abs(tree.figures[end, 1] - tree.figures[end ^ 2, 1]))
        # The way back is known to hold at the level of the way there.
        limit = select(halvings > 0, halvings, most + 1)
        while level < limit and repeats < 2:
            part, row, made = select(is_back, -step, step) / (1 << level), origin, 0
            low, high = tree.figures[origin, 1], tree.figures[origin, 1]
            while made < 1 << level and high - low <= _TOLERANCE:
                _leapfrog(target, metric, tree, row, _SPARE, part, slot)
                low, high = min(low, tree.figures[_SPARE, 1]), max(high, tree.figures[_SPARE, 1])
                row, made = _SPARE, made + 1
            gradients, spread = gradients + made, high - low
            if spread <= _TOLERANCE:
                limit, sign = 0, select(is_back, -1, 1)
                if not is_back:
                    halvings, gradient[:] = level, tree.gradient
                    for rows in (tree.positions, tree.momenta, tree.forces, tree.figures):
                        rows[end] = rows[_SPARE]
            # An error that halving leaves as it was comes from a jump or a wall.
            repeats = select(abs(spread - last_spread) < 0.1 * spread, repeats + 1, 0)
            level, last_spread = level + 1, spread
        if tree.figures[end, 1] - tree.figures[end ^ 2, 1] > 2 * _DIVERGENT_ERROR:
            break
    tree.gradient[:], tree.slots[slot], tree.sums_before[slot] = gradient, tree.momenta[end], sum_before
    tree.momentum_sum[:] = sum_before + tree.momenta[end]
    return sign * gradients


@kernel
def _begin(target: Target, metric: Metric, tree: Tree, point: Stored, log_density: float) -> None:
    """Put both ends at the point, with a fresh momentum."""
    width, momentum = padded(len(metric.scale)), tree.momentum_sum
    momentum[:] = 0.0
    kinetic = 0.0
    for i in range(target.dim):
        drawn = normal()
        momentum[i] = drawn
        kinetic += drawn * drawn
    _correct(metric, tree, point[1])
    for row in range(2):
        steepness = 0.0
        for i in range(width):
            force = metric.scale[i] * point[1, i] + tree.correction[i]
            tree.positions[row, i], tree.momenta[row, i], tree.forces[row, i] = (
                point[0, i],
                momentum[i],
                force,
            )
            steepness += force * force
        _note(tree, row, _Leaf(log_density, 0.5 * kinetic - log_density, steepness))


def _note(tree: Tree, row: int, leaf: _Leaf) -> None:
    for column, figure in enumerate(leaf):
        tree.figures[row, column] = figure


@kernel
def _correct(metric: Metric, tree: Tree, gradient: Stored) -> None:
    if metric.rank[0] > 0:
        tree.correction[:] = 0.0
        add_correction(tree.correction, 1.0, metric, BACKWARD, gradient)


@kernel
def _leapfrog(
    target: Target, metric: Metric, tree: Tree, start: int, end: int, step: float, slot: int
) -> None:
    """From one row to another, or to the same. An energy that is not finite is noted as vast."""
    width, half = padded(len(metric.scale)), 0.5 * step
    position, momentum = tree.moving, tree.kicked
    for i in range(width):
        kicked = tree.momenta[start, i] + half * tree.forces[start, i]
        momentum[i], position[i] = kicked, tree.positions[start, i] + step * metric.scale[i] * kicked
    if metric.rank[0] > 0:
        add_correction(position, step, metric, FORWARD, momentum)
    density = call_closure(target.gradient, position, target.z, tree.gradient)
    _correct(metric, tree, tree.gradient)
    kinetic, steepness = 0.0, 0.0
    for i in range(width):
        pull = metric.scale[i] * tree.gradient[i] + tree.correction[i]
        kicked, before = momentum[i] + half * pull, tree.momentum_sum[i]
        tree.positions[end, i], tree.forces[end, i] = position[i], pull
        tree.momenta[end, i], tree.slots[slot, i] = kicked, kicked
        tree.sums_before[slot, i], tree.momentum_sum[i] = before, before + kicked
        kinetic += kicked * kicked
        steepness += pull * pull
    energy = 0.5 * kinetic - density
    _note(tree, end, _Leaf(density, select(abs(energy) < 1e300, energy, 1e300), steepness))


@kernel
def _pair_turns(first: Stored, second: Stored) -> bool:
    """Half of all joins are of two leaves, for which the checks below come to two."""
    s0, s1 = 0.0, 0.0
    for i in range(len(first)):
        s0 += (first[i] + second[i]) * first[i]
        s1 += (first[i] + second[i]) * second[i]
    return not min(s0, s1) > 0


@kernel
def _turns(tree: Tree, left_first: int, left_last: int, right_first: int, right_last: int) -> bool:
    """Whether two sub-trees make a U-turn together, or either one does with the nearest leaf of the other."""
    s0, s1, s2, s3, s4, s5 = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for i in range(tree.slots.shape[1]):
        a, b, c, d = [tree.slots[slot, i] for slot in (left_first, left_last, right_first, right_last)]
        middle = tree.sums_before[right_first, i]
        left, right = middle - tree.sums_before[left_first, i], tree.momentum_sum[i] - middle
        s0 += (left + right) * a
        s1 += (left + right) * d
        s2 += (left + c) * a
        s3 += (left + c) * c
        s4 += (right + b) * b
        s5 += (right + b) * d
    return not min(s0, s1, s2, s3, s4, s5) > 0
