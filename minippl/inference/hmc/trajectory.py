"""One transition of multinomial NUTS (Betancourt 2017), with the checks across sub-trees that Stan adds.

Momenta and forces are in the metric's whitened coordinates. The tree is built leaf by leaf, without
recursion: each leaf leaves its momentum, and the sum of all before it, in a slot that lasts for as long as it
is the first or last leaf of a sub-tree that is still to be joined.

A step that changes the energy too much is made again as 2, 4, 8... smaller ones, as in WALNUTS (Bou-Rabee,
Carpenter, Kleppe and Liu, arXiv 2506.18746). The trajectory ends where the way back would be divided
otherwise, which keeps it reversible.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from minippl.compiler.ir.arrays import Stored, copy, empty, zeros
from minippl.compiler.ir.calls import call_closure, routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, select
from minippl.inference.hmc.metric import BACKWARD, FORWARD, Metric, add_correction
from minippl.inference.hmc.vectors import dot, padded
from minippl.library.random import normal, random_bits, uniform

_DIVERGENT_ERROR = 1000.0
_TOLERANCE = 3.0  # of the change in energy within one step
_START, _END = 0, 1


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
    saved: Any  # (start or end of a step, position or momentum or force, width)
    reached: Any  # after a divided step: the log density, the kinetic energy, and the gradients taken


class Outcome(NamedTuple):
    log_density: Any
    energy: Any
    depth: Any
    steps: Any
    diverged: Any
    acceptance: Any
    symmetric_acceptance: Any  # of the same mean in equilibrium, but less noisy
    steepness: Any  # the squared length of the whitened gradient at the new point


@kernel
def new_tree(width: int, max_depth: int) -> Tree:
    slots = 2 * (max_depth + 1)
    tree = Tree(
        empty(2, width), empty(2, width), empty(2, width), empty(slots, width), empty(slots, width),
        empty(2, width), empty(2, width), empty(width), zeros(width), zeros(width),
        empty(2, 3, width), empty(3),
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
    first_energy = _begin(target, metric, tree, point) - log_density
    energy, weight, kept, moved = first_energy, 1.0, 0, 0
    depth, leaf, diverged, going = 0, 1, 0, 1
    acceptance, symmetric = 0.0, 0.0
    sides, extra_steps, steepness = random_bits(), 0, dot(tree.forces[0], tree.forces[0])
    end_energies = empty(2)
    end_energies[:] = first_energy
    while going and depth < max_depth:
        side = sides >> depth & 1
        tree.slots[0] = tree.momenta[1 - side]
        tree.slots[lasts + depth] = tree.momenta[side]
        new_weight, new_density, new_energy, new_steepness, height, is_valid = 0.0, 0.0, 0.0, 0.0, 1, 1
        while going and leaf < 2 << depth:
            joins = 0
            while leaf >> joins & 1:
                joins += 1
            slot = select(joins > 0, lasts + joins, height)
            stride, is_reversible = select(side, step, -step), 1
            density, kinetic = _leapfrog(target, metric, tree, side, stride, slot, keeps_start=True)
            error = kinetic - density - first_energy
            leaf += 1
            # The step size is tuned on the whole step, or dividing would let it grow without limit.
            share = select(-1e300 < error < _DIVERGENT_ERROR, exp(min(-error, 300.0)), 0.0)
            acceptance += min(share, 1.0)
            symmetric += 2 * min(share, 1.0) / (1 + share)
            if not abs(kinetic - density - end_energies[side]) < _TOLERANCE and max_halvings > 0:
                tree.reached[0], tree.reached[1] = density, kinetic
                is_reversible = _divide(
                    target, metric, tree, side, stride, slot, end_energies[side], max_halvings
                )
                density, kinetic = tree.reached[0], tree.reached[1]
                extra_steps += int(tree.reached[2])
                error = kinetic - density - first_energy
                share = exp(min(-error, 300.0))
            end_energies[side] = kinetic - density
            if not -1e300 < error < _DIVERGENT_ERROR or extra_steps > 4 << max_halvings:
                going, is_valid, diverged = 0, 0, 1
            elif not is_reversible:
                going, is_valid = 0, 0
            else:
                new_weight += share
                if uniform() * new_weight <= share:
                    new_density, new_energy = density, kinetic - density
                    new_steepness = dot(tree.forces[side], tree.forces[side])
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


@routine
def _divide(
    target: Target, metric: Metric, tree: Tree, side: int, step: float, slot: int, energy: float, most: int
) -> int:
    """Replace the step just made by the fewest equal parts that hold the energy steady.

    Where none do, as at a jump in the density, it stays whole. Returns whether the way back is divided alike.
    """
    end = tree.positions[side], tree.momenta[side], tree.forces[side]
    sum_before, gradient = copy(tree.sums_before[slot]), copy(tree.gradient)
    for row, vector in enumerate(end):
        tree.saved[_END, row] = vector
    halvings, is_reversible, gradients = 0, 1, 0
    for origin in range(2):
        # The way back is known to hold at the level of the way there.
        level, limit = 0, select(halvings > 0, halvings, most + 1)
        last_spread, repeats = 0.0, 0
        if origin == _START:
            level, last_spread = 1, min(abs(tree.reached[1] - tree.reached[0] - energy), 1e300)
        first = select(origin == _START, energy, tree.reached[1] - tree.reached[0])
        while level < limit and repeats < 2:
            for row, vector in enumerate(end):
                vector[:] = tree.saved[origin, row]
            part, made = select(origin == _START, step, -step) / (1 << level), 0
            low, high, density, kinetic = first, first, 0.0, 0.0
            while made < 1 << level and high - low < _TOLERANCE:
                density, kinetic = _leapfrog(target, metric, tree, side, part, slot, keeps_start=False)
                now = select(abs(kinetic - density) < 1e300, kinetic - density, math.inf)
                low, high, made = min(low, now), max(high, now), made + 1
            gradients += made
            spread = min(high - low, 1e300)
            if spread < _TOLERANCE:
                limit = 0
                if origin == _START:
                    halvings, tree.reached[0], tree.reached[1] = level, density, kinetic
                    gradient[:] = tree.gradient
                    for row, vector in enumerate(end):
                        tree.saved[_END, row] = vector
                else:
                    is_reversible = 0
            # An error that halving leaves as it was comes from a jump or a wall.
            repeats = select(abs(spread - last_spread) < 0.1 * spread, repeats + 1, 0)
            level, last_spread = level + 1, spread
        if halvings == 0 and not abs(tree.reached[1] - tree.reached[0] - energy) < 2 * _DIVERGENT_ERROR:
            break
    for row, vector in enumerate(end):
        vector[:] = tree.saved[_END, row]
    tree.gradient[:], tree.slots[slot], tree.sums_before[slot] = gradient, end[1], sum_before
    tree.momentum_sum[:] = sum_before + end[1]
    tree.reached[2] = gradients
    return is_reversible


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
    target: Target, metric: Metric, tree: Tree, side: int, step: float, slot: int, keeps_start: bool
) -> tuple[Any, Any]:
    """Move one end. Returns the log density and the kinetic energy there."""
    width, half = padded(len(metric.scale)), 0.5 * step
    position, momentum, force = tree.positions[side], tree.momenta[side], tree.forces[side]
    for i in range(width):
        if keeps_start:
            for row, vector in enumerate((position, momentum, force)):
                tree.saved[_START, row, i] = vector[i]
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
