"""One transition: multinomial NUTS (Betancourt 2017), or a straight run for a time that is known to suit.

NUTS has the checks across sub-trees that Stan adds. Its tree is built leaf by leaf, without recursion: each
leaf leaves its momentum, and the sum of all before it, in a slot that lasts for as long as it is the first
or last leaf of a sub-tree that is still to be joined.

A tree's draw lies about half its length from the start, so a run that goes there directly takes half the
gradients (Wu, Stoehr and Robert, arXiv 1810.04449). The run counts only the states in a slice under its
start, so where Metropolis would reject, it goes a little further. The way back counts the same states.
"""

from __future__ import annotations

from typing import NamedTuple

from minippl.compiler.ir.arrays import Stored, empty
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, select
from minippl.inference.hmc.integrator import (
    DENSITY,
    DIVERGENT_ERROR,
    ENERGY,
    STEEPNESS,
    Ends,
    Stride,
    Target,
    begin,
    divide,
    is_too_long,
    leapfrog,
    new_ends,
)
from minippl.inference.hmc.metric import Metric
from minippl.inference.hmc.skew import reskew
from minippl.inference.hmc.vectors import padded
from minippl.library.random import random_bits, uniform


class Tree(NamedTuple):
    """Scratch memory, a row for each vector."""

    ends: Ends
    slots: Stored  # first leaves by their sub-tree's height on the stack, then last leaves by its level
    sums_before: Stored
    chosen: Stored  # the choice so far, and the new sub-tree's candidate, in either order
    chosen_gradients: Stored
    momentum_sum: Stored


class Plan(NamedTuple):
    stride: Stride
    straight: int  # the steps of a straight run, or 0 for a tree
    max_depth: int
    max_halvings: int


class Outcome(NamedTuple):
    log_density: float
    energy: float
    depth: int  # 0 for a straight run
    steps: int
    diverged: int
    acceptance: float
    symmetric_acceptance: float  # of the same mean in equilibrium, but less noisy
    steepness: float


@kernel
def new_tree(width: int, max_depth: int) -> Tree:
    slots = 2 * (max_depth + 1)
    tree = Tree(
        new_ends(width),
        empty(slots, width),
        empty(slots, width),
        empty(2, width),
        empty(2, width),
        empty(width),
    )
    tree.sums_before[0] = 0.0
    return tree


@kernel
def transition(
    target: Target, metric: Metric, tree: Tree, point: Stored, log_density: float, plan: Plan
) -> Outcome:
    """Move `point`, whose two rows are a position and the gradient there."""
    ends, lasts, width = tree.ends, len(tree.slots) >> 1, padded(len(metric.scale))
    begin(target, metric, ends, point, log_density)
    first_energy, is_tree = ends.figures[0, ENERGY], plan.straight == 0
    energy, steepness, weight, kept, moved = first_energy, ends.figures[0, STEEPNESS], 1.0, 0, 0
    depth, leaf, diverged, going, extra_steps = 0, 1, 0, 1, 0
    acceptance, symmetric = 0.0, 0.0
    sides, backward, forward = 0, 0, 1
    level_of_slice, left = uniform(), plan.straight
    if is_tree:
        sides, ends.figures[1, ENERGY] = random_bits(), first_energy
        for i in range(width):
            for rows in (ends.positions, ends.momenta, ends.forces):
                rows[1, i] = rows[0, i]
            tree.momentum_sum[i] = ends.momenta[0, i]
    while going and depth < select(is_tree, plan.max_depth, 1):
        side = sides >> depth & 1
        row, sign = select(side, forward, backward), select(side, 1.0, -1.0)
        if is_tree:
            for i in range(width):
                tree.slots[0, i] = ends.momenta[select(side, backward, forward), i]
                tree.slots[lasts + depth, i] = ends.momenta[row, i]
        new_weight, new_density, new_energy, new_steepness, height, is_valid = 0.0, 0.0, 0.0, 0.0, 1, 1
        last_leaf = select(is_tree, (2 << depth) - 1, 2 * plan.straight + 1)
        while going and leaf <= last_leaf:
            leapfrog(target, metric, ends, row, row ^ 2, plan.stride, sign)
            row, is_reversible = row ^ 2, 1
            error = ends.figures[row, ENERGY] - first_energy
            # The step size is tuned on the whole step, or dividing would let it grow without limit.
            share = select(error < DIVERGENT_ERROR, exp(min(-error, 300.0)), 0.0)
            acceptance += min(share, 1.0)
            symmetric += 2 * min(share, 1.0) / (1 + share)
            if is_too_long(ends, row) and plan.max_halvings > 0:
                gradients = divide(target, metric, ends, row, plan.stride, sign, plan.max_halvings)
                extra_steps, is_reversible = extra_steps + abs(gradients), select(gradients > 0, 1, 0)
                error = ends.figures[row, ENERGY] - first_energy
                share = exp(min(-error, 300.0))
            if error >= DIVERGENT_ERROR or extra_steps > 256 + (4 << plan.max_halvings):
                going, is_valid, diverged = 0, 0, 1
            elif not is_reversible:
                going, is_valid = 0, 0
            elif not is_tree and (left > 1 or share < level_of_slice):
                left -= share >= level_of_slice
            else:
                new_weight += select(is_tree, share, 1.0)
                going = select(is_tree, 1, 0)
                if not is_tree or uniform() * new_weight <= share:
                    new_density, new_energy, new_steepness = [
                        ends.figures[row, i] for i in (DENSITY, ENERGY, STEEPNESS)
                    ]
                    for i in range(width):
                        tree.chosen[1 - kept, i] = ends.positions[row, i]
                        tree.chosen_gradients[1 - kept, i] = ends.gradient[i]
                if is_tree:
                    joins = 0
                    while leaf >> joins & 1:
                        joins += 1
                    level = _join(tree, ends.momenta[row], height, joins)
                    if level < joins:
                        going, is_valid = 0, select(level == depth, 1, 0)
                    height += 1 - joins
            leaf += 1
        backward, forward = select(side, backward, row), select(side, row, forward)
        if is_valid:
            if uniform() * weight < new_weight:
                log_density, energy, steepness = new_density, new_energy, new_steepness
                kept, moved = 1 - kept, 1
            weight += new_weight
            depth += 1
    if moved:
        for i in range(width):
            point[0, i], point[1, i] = tree.chosen[kept, i], tree.chosen_gradients[kept, i]
        log_density += reskew(metric.skews, point[0], point[1])
    steps = leaf - 1
    return Outcome(
        log_density, energy, select(is_tree, depth, 0), steps + extra_steps, diverged,
        acceptance / steps, symmetric / steps, steepness,
    )  # fmt: skip


@kernel
def _join(tree: Tree, momentum: Stored, height: int, joins: int) -> int:
    """Add a leaf that completes `joins` sub-trees. Returns how many of them come before one that turns."""
    lasts = len(tree.slots) >> 1
    slot, level = select(joins > 0, lasts + joins, height), 0
    for i in range(len(momentum)):
        before = tree.momentum_sum[i]
        tree.slots[slot, i], tree.sums_before[slot, i] = momentum[i], before
        tree.momentum_sum[i] = before + momentum[i]
    if joins > 0 and not _pair_turns(tree.slots[height - 1], tree.slots[slot]):
        level = 1
        while level < joins and not _turns(tree, height - 1 - level, lasts + level, height - level, slot):
            level += 1
    return level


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
