"""The steps of a trajectory. Momenta and forces are in the metric's whitened coordinates.

Plain leapfrog loses energy even on a standard normal. Kicks of 2 tan(step / 2) about a drift of sin(step)
follow that one exactly, so their error comes only from what the metric has left. They are as reversible, and
keep volume as well, whatever the density.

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
from minippl.compiler.ir.ops import libm, select
from minippl.inference.hmc.metric import BACKWARD, FORWARD, Metric, add_correction
from minippl.inference.hmc.skew import pull_back, push_forward, unskew
from minippl.inference.hmc.vectors import padded
from minippl.library.random import fill_normal

DIVERGENT_ERROR = 1000.0
LONGEST_TURN = 2.2  # a step in radians, whose kicks grow without limit as it nears pi
DENSITY, ENERGY, STEEPNESS = range(3)  # the last is the squared length of the whitened gradient

_TOLERANCE = 3.0  # of the change in energy within one step
_SPARE = 4  # the row in which a step is divided


class Target(NamedTuple):
    gradient: int  # a closure's address
    dim: int
    z: np.ndarray


class Ends(NamedTuple):
    """A row for each state. End 0 takes turns with row 2, and end 1 with 3, so that a step can be redone."""

    positions: Stored
    momenta: Stored
    forces: Stored
    figures: Stored
    gradient: Stored  # at the latest state
    correction: Stored
    moving: Stored  # the position and the momentum in the middle of a step
    kicked: Stored


class Stride(NamedTuple):
    step: float
    is_turn: int  # or else it is plain leapfrog, which suits a metric that may yet be far off
    half_kick: float
    drift: float


@kernel
def new_ends(width: int) -> Ends:
    rows = _SPARE + 1
    return Ends(
        empty(rows, width), empty(rows, width), empty(rows, width), empty(rows, 3),
        zeros(width), zeros(width), empty(width), empty(width),
    )  # fmt: skip


@kernel
def stride_of(step: float, is_turn: int) -> Stride:
    half = libm("tan", 0.5 * step) if is_turn else 0.5 * step
    return Stride(step, is_turn, half, select(is_turn, 2 * half / (1 + half * half), step))


@kernel
def begin(target: Target, metric: Metric, ends: Ends, point: Stored, log_density: float) -> None:
    """Put end 0 at the point, whose two rows are a position and the gradient there, with a fresh momentum."""
    width, kinetic, steepness = padded(len(metric.scale)), 0.0, 0.0
    fill_normal(ends.kicked[: target.dim])
    for i in range(width):
        ends.positions[0, i], ends.gradient[i] = point[0, i], point[1, i]
    log_density += unskew(metric.skews, ends.positions[0], ends.gradient)
    _correct(metric, ends, ends.gradient)
    for i in range(width):
        force = metric.scale[i] * ends.gradient[i] + ends.correction[i]
        momentum = select(i < target.dim, ends.kicked[i], 0.0)
        ends.momenta[0, i], ends.forces[0, i] = momentum, force
        kinetic += momentum * momentum
        steepness += force * force
    _note(ends, 0, log_density, 0.5 * kinetic - log_density, steepness)


def _note(ends: Ends, row: int, *figures: float) -> None:
    for column, figure in enumerate(figures):
        ends.figures[row, column] = figure


@kernel
def _correct(metric: Metric, ends: Ends, gradient: Stored) -> None:
    if metric.rank[0] > 0:
        ends.correction[:] = 0.0
        add_correction(ends.correction, 1.0, metric, BACKWARD, gradient)


@kernel
def leapfrog(
    target: Target, metric: Metric, ends: Ends, start: int, end: int, stride: Stride, sign: float
) -> None:
    """From one row to another, or to the same. An energy that is not finite is noted as vast."""
    width, half, drift = padded(len(metric.scale)), sign * stride.half_kick, sign * stride.drift
    position, momentum = ends.moving, ends.kicked
    for i in range(width):
        kicked = ends.momenta[start, i] + half * ends.forces[start, i]
        momentum[i], position[i] = kicked, ends.positions[start, i] + drift * metric.scale[i] * kicked
    if metric.rank[0] > 0:
        add_correction(position, drift, metric, FORWARD, momentum)
    push_forward(metric.skews, position)
    density = call_closure(target.gradient, position, target.z, ends.gradient)
    density += pull_back(metric.skews, position, ends.gradient)
    _correct(metric, ends, ends.gradient)
    kinetic, steepness = 0.0, 0.0
    for i in range(width):
        pull = metric.scale[i] * ends.gradient[i] + ends.correction[i]
        kicked = momentum[i] + half * pull
        ends.positions[end, i], ends.forces[end, i], ends.momenta[end, i] = position[i], pull, kicked
        kinetic += kicked * kicked
        steepness += pull * pull
    energy = 0.5 * kinetic - density
    _note(ends, end, density, select(abs(energy) < 1e300, energy, 1e300), steepness)


@kernel
def is_too_long(ends: Ends, end: int) -> bool:
    """Whether the step that led to this row should be divided."""
    return abs(ends.figures[end, ENERGY] - ends.figures[end ^ 2, ENERGY]) > _TOLERANCE


@rare_routine
def divide(
    target: Target, metric: Metric, ends: Ends, end: int, whole: Stride, sign: float, most: int
) -> int:
    """Replace the step that led to row `end` by the fewest equal parts that hold the energy steady.

    Where none do, as at a jump in the density, it stays whole. Returns the gradients that this took, with a
    minus sign if the way back would be divided otherwise.
    """
    gradient, energies = copy(ends.gradient), ends.figures[:, ENERGY]
    halvings, verdict, gradients = 0, 1, 0
    for is_back in range(2):
        origin, level, repeats = select(is_back, end, end ^ 2), 1 - is_back, 0
        last_spread = select(is_back, 0.0, abs(energies[end] - energies[end ^ 2]))
        # The way back is known to hold at the level of the way there.
        limit = select(halvings > 0, halvings, most + 1)
        while level < limit and repeats < 2:
            part, row, made = stride_of(whole.step / (1 << level), whole.is_turn), origin, 0
            low, high = energies[origin], energies[origin]
            while made < 1 << level and high - low <= _TOLERANCE:
                leapfrog(target, metric, ends, row, _SPARE, part, select(is_back, -sign, sign))
                low, high = min(low, energies[_SPARE]), max(high, energies[_SPARE])
                row, made = _SPARE, made + 1
            gradients, spread = gradients + made, high - low
            if spread <= _TOLERANCE:
                limit, verdict = 0, select(is_back, -1, 1)
                if not is_back:
                    halvings, gradient[:] = level, ends.gradient
                    for rows in (ends.positions, ends.momenta, ends.forces, ends.figures):
                        rows[end] = rows[_SPARE]
            # An error that halving leaves as it was comes from a jump or a wall.
            repeats = select(abs(spread - last_spread) < 0.1 * spread, repeats + 1, 0)
            level, last_spread = level + 1, spread
        if is_back and halvings > 0 and repeats == 2:
            verdict = -1  # the way back would give up before it came to this level
        if energies[end] - energies[end ^ 2] > 2 * DIVERGENT_ERROR:
            break
    ends.gradient[:] = gradient
    return verdict * gradients
