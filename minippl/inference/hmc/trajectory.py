"""One transition of multinomial NUTS (Betancourt 2017), with the checks across sub-trees that Stan adds.

Momenta and forces are in the metric's whitened coordinates. The tree is built leaf by leaf, without
recursion: each leaf leaves its momentum, and the sum of all before it, in a slot that lasts for as long as it
is the first or last leaf of a sub-tree that is still to be joined.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from minippl.compiler.ir.arrays import Stored, empty, zeros
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, select
from minippl.inference.hmc.metric import BACKWARD, FORWARD, Metric, add_correction
from minippl.inference.hmc.vectors import padded
from minippl.library.random import normal, random_bits, uniform

_DIVERGENT_ERROR = 1000.0


class Target(NamedTuple):
    gradient: Any  # a closure's address
    dim: Any
    z: Any


class Tree(NamedTuple):
    """Scratch memory, a row for each vector."""

    positions: Any  # these three at the backward and the forward end
    momenta: Any
    forces: Any
    slots: Any  # first leaves by their sub-tree's height on the stack, then last leaves by its level
    sums_before: Any
    chosen: Any  # the choice so far, and the new sub-tree's candidate, in either order
    chosen_gradients: Any
    momentum_sum: Any
    gradient: Any
    correction: Any


class Outcome(NamedTuple):
    log_density: Any
    energy: Any
    depth: Any
    steps: Any
    diverged: Any
    acceptance: Any
    symmetric_acceptance: Any  # of the same mean in equilibrium, but less noisy
    worst_error: Any  # in the energy


@kernel
def new_tree(width: int, max_depth: int) -> Tree:
    slots = 2 * (max_depth + 1)
    tree = Tree(
        empty(2, width), empty(2, width), empty(2, width), empty(slots, width), empty(slots, width),
        empty(2, width), empty(2, width), empty(width), zeros(width), zeros(width),
    )  # fmt: skip
    tree.sums_before[0] = 0.0
    return tree


@kernel
def transition(
    target: Target, metric: Metric, tree: Tree, point: Stored, log_density: float, step: float, max_depth: int
) -> Outcome:
    """Move `point`, whose two rows are a position and the gradient there."""
    lasts = len(tree.slots) >> 1
    first_energy = _begin(target, metric, tree, point) - log_density
    energy, weight, kept, moved = first_energy, 1.0, 0, 0
    depth, leaf, diverged, going = 0, 1, 0, 1
    acceptance, symmetric, worst_error = 0.0, 0.0, 0.0
    sides = random_bits()
    while going and depth < max_depth:
        side = sides >> depth & 1
        tree.slots[0] = tree.momenta[1 - side]
        tree.slots[lasts + depth] = tree.momenta[side]
        new_weight, new_density, new_energy, height, is_valid = 0.0, 0.0, 0.0, 1, 1
        while going and leaf < 2 << depth:
            joins = 0
            while leaf >> joins & 1:
                joins += 1
            slot = select(joins > 0, lasts + joins, height)
            density, kinetic = _leapfrog(target, metric, tree, side, select(side, step, -step), slot)
            error = kinetic - density - first_energy
            leaf += 1
            if -1e300 < error < _DIVERGENT_ERROR:
                share = exp(min(-error, 300.0))
                acceptance += min(share, 1.0)
                symmetric += 2 * min(share, 1.0) / (1 + share)
                worst_error = max(worst_error, error)
                new_weight += share
                if uniform() * new_weight <= share:
                    new_density, new_energy = density, kinetic - density
                    tree.chosen[1 - kept] = tree.positions[side]
                    tree.chosen_gradients[1 - kept] = tree.gradient
                level = 0
                while going and level < joins:
                    left = height - 1 - level
                    inner = (lasts + level, left + 1) if level > 0 else (left, slot)
                    if _turns(tree, left, inner[0], inner[1], slot):
                        going, is_valid = 0, select(level == depth, 1, 0)
                    level += 1
                height += 1 - joins
            else:
                going, is_valid, diverged, worst_error = 0, 0, 1, _DIVERGENT_ERROR
        if is_valid:
            if uniform() * weight < new_weight:
                log_density, energy, kept, moved = new_density, new_energy, 1 - kept, 1
            weight += new_weight
            depth += 1
    if moved:
        point[0] = tree.chosen[kept]
        point[1] = tree.chosen_gradients[kept]
    steps = leaf - 1
    return Outcome(
        log_density, energy, depth, steps, diverged, acceptance / steps, symmetric / steps, worst_error
    )


@kernel
def _begin(target: Target, metric: Metric, tree: Tree, point: Stored) -> float:
    """Put both ends at the point, with a fresh momentum. Returns its kinetic energy."""
    width, momentum = padded(len(metric.scale)), tree.momentum_sum
    momentum[:] = 0.0
    kinetic = 0.0
    for i in range(target.dim):
        drawn = normal()
        momentum[i] = drawn
        kinetic += drawn * drawn
    _correct(metric, tree, point[1])
    for side in range(2):
        for i in range(width):
            tree.positions[side, i] = point[0, i]
            tree.momenta[side, i] = momentum[i]
            tree.forces[side, i] = metric.scale[i] * point[1, i] + tree.correction[i]
    return 0.5 * kinetic


@kernel
def _correct(metric: Metric, tree: Tree, gradient: Stored) -> None:
    if metric.rank[0] > 0:
        tree.correction[:] = 0.0
        add_correction(tree.correction, 1.0, metric, BACKWARD, gradient)


@kernel
def _leapfrog(
    target: Target, metric: Metric, tree: Tree, side: int, step: float, slot: int
) -> tuple[Any, Any]:
    """Move one end. Returns the log density and the kinetic energy there."""
    width, half = padded(len(metric.scale)), 0.5 * step
    position, momentum, force = tree.positions[side], tree.momenta[side], tree.forces[side]
    for i in range(width):
        kicked = momentum[i] + half * force[i]
        momentum[i] = kicked
        position[i] += step * metric.scale[i] * kicked
    if metric.rank[0] > 0:
        add_correction(position, step, metric, FORWARD, momentum)
    density = call_closure(target.gradient, position, target.z, tree.gradient)
    _correct(metric, tree, tree.gradient)
    kinetic = 0.0
    for i in range(width):
        pull = metric.scale[i] * tree.gradient[i] + tree.correction[i]
        kicked, before = momentum[i] + half * pull, tree.momentum_sum[i]
        force[i], momentum[i], tree.slots[slot, i] = pull, kicked, kicked
        tree.sums_before[slot, i], tree.momentum_sum[i] = before, before + kicked
        kinetic += kicked * kicked
    return density, 0.5 * kinetic


@kernel
def _turns(tree: Tree, left_first: int, left_last: int, right_first: int, right_last: int) -> Any:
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
