"""Summing the posterior over ever finer grids, until the sums agree."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from minippl.errors import InferenceError, OptionError
from minippl.inference.batches import Worker
from minippl.inference.particles.adaptation import fitted_mixture
from minippl.inference.particles.lattice import Axes, Lattice
from minippl.inference.particles.weights import log_mean, normalised
from minippl.inference.starts import UNBOUNDED

COARSEST = 12  # cells on an axis
_FINE_ENOUGH = {0: 1, 1: 1000, 2: 90, 3: 40}  # for the draws, which are spread evenly over a cell
_GROWTH = 1.5
_TOLERANCE = 1e-4
_OPEN_TAIL = 1e-9  # the mass that may lie in the outer tenth of an unbounded int's window
_OPEN_VALUES = 8  # that such an int is taken to need, before anything is known


class Sum(NamedTuple):
    lattice: Lattice
    cells: np.ndarray  # those that hold any mass to speak of
    log_masses: np.ndarray
    log_total: float
    means: np.ndarray
    spreads: np.ndarray  # both are of the real axes, and serve only to compare one grid with another


class Integral(NamedTuple):
    finest: Sum
    error: float  # of the log total
    shift: float  # how far the last refinement moved a mean or a spread, in spreads
    cut_mass: float  # at the ends of the windows of unbounded ints


def integrate(worker: Worker, steps: int | None, most: int) -> Integral:
    """With `steps` cells on each real axis, or as many as it takes, up to `most` points in all."""
    model, dim = worker.model, worker.model.dim
    lower, upper = model.discrete_lower.copy(), model.discrete_upper.copy()
    is_open = (lower <= -UNBOUNDED) | (upper >= UNBOUNDED)
    _require_room(
        dim, steps or COARSEST, np.where(is_open, _OPEN_VALUES, upper - lower.astype(float) + 1), most
    )
    mixture = fitted_mixture(worker).mixture if dim or is_open.any() else None
    if mixture and is_open.any():
        seen = mixture.space.leave(mixture.draw(4000, worker.rng))
        seen = seen.take(worker.log_density(seen) > -math.inf)
        low, high = np.quantile(seen.z, [0.001, 0.999], axis=0).astype(np.int64)
        lower, upper = np.where(is_open, low, lower), np.where(is_open, high, upper)
        _require_room(dim, steps or COARSEST, upper - lower + 1, most)
    axes = Axes(mixture, dim)
    first = min(steps or most, max(COARSEST, int(_fine_enough(dim) / _GROWTH)))
    affordable = min(first, _most_steps(dim, upper - lower + 1, most))
    coarse, cut_mass = _widened(worker, Lattice(axes, max(2, int(affordable / _GROWTH)), lower, upper), most)
    if not dim:
        return Integral(coarse, cut_mass, 0.0, cut_mass)
    lower, upper = coarse.lattice.lower, coarse.lattice.upper
    sums, limit = [coarse], steps or _most_steps(dim, upper - lower + 1, most)
    while True:
        finer = math.ceil(_GROWTH * sums[-1].lattice.steps)
        sums.append(_sum(worker, Lattice(axes, finer if 1.15 * finer < limit else limit, lower, upper)))
        error, shift = _errors(sums)
        is_settled = not steps and max(error, shift / 10) < _TOLERANCE and finer >= _fine_enough(dim) - 2
        if is_settled or sums[-1].lattice.steps == limit:
            return Integral(sums[-1], error + cut_mass, shift, cut_mass)


def _fine_enough(dim: int) -> int:
    return _FINE_ENOUGH.get(dim, 24)


def _most_steps(dim: int, sizes: np.ndarray, most: int) -> int:
    return min(int((most / np.prod(sizes, dtype=float)) ** (1 / max(dim, 1)) + 1e-9), 200_000)


def _require_room(dim: int, steps: int, sizes: np.ndarray, most: int) -> None:
    log_states = np.log10(sizes).sum()
    log_count = dim * math.log10(steps) + log_states
    if log_count > math.log10(most) + 1e-9:
        causes = [f"{steps}^{dim} for the real unknowns"] * (dim > 0)
        causes += [f"{_count(log_states)} states of the discrete unknowns"] * (len(sizes) > 0)
        raise OptionError(
            f"The grid would have {_count(log_count)} points ({', times '.join(causes)}), "
            f"but the limit is {most:,}.",
            hint="A grid suits a few unknowns. Use --method auto (the default), or raise --max-points.",
        )


def _count(log10: float) -> str:
    return f"{round(10**log10):,}" if log10 < 12 else f"{10 ** (log10 % 1):.1f}e{int(log10)}"


def _sum(worker: Worker, lattice: Lattice) -> Sum:
    log_masses = np.empty(lattice.count)
    for first in range(0, lattice.count, worker.batch_rows):
        worker.status = f"Summing over {lattice.count:,} points", first / lattice.count
        cells = np.arange(first, min(first + worker.batch_rows, lattice.count))
        points, log_volumes = lattice.middles(cells)
        log_masses[cells] = worker.log_density(points) + log_volumes
    log_total = log_mean(log_masses).estimate + math.log(lattice.count)
    if log_total == -math.inf:
        raise InferenceError(
            f"The posterior density is zero at all {lattice.count:,} points of the grid.",
            hint="The data may be impossible under this model.",
        )
    negligible = 1e-9 if lattice.axes.dim else 1e-15  # for all the cells that are left out together
    cells = np.flatnonzero(log_masses > log_total + math.log(negligible / lattice.count))
    u, weights = lattice.middles(cells)[0].u, normalised(log_masses[cells])
    # Squashed, so that a posterior with no mean has moments to compare as well.
    u = np.arcsinh(lattice.axes.principal(u) / 10)
    return Sum(
        lattice, cells, log_masses[cells], log_total, weights @ u, np.sqrt(weights @ (u - weights @ u) ** 2)
    )


def _widened(worker: Worker, lattice: Lattice, most: int) -> tuple[Sum, float]:
    """The sum once the ints' windows hold all but a trace of the mass, or cannot grow; and that trace."""
    model = worker.model
    while True:
        found, lower, upper = _sum(worker, lattice), lattice.lower, lattice.upper
        z, weights = lattice.middles(found.cells)[0].z, normalised(found.log_masses)
        rim, growth = (upper - lower) // 10 + 1, (upper - lower) // 2 + 3
        below = (lower > model.discrete_lower) * (weights @ (z <= lower + rim))
        above = (upper < model.discrete_upper) * (weights @ (z >= upper - rim))
        lower = np.maximum(lower - growth * (below > _OPEN_TAIL), model.discrete_lower)
        upper = np.minimum(upper + growth * (above > _OPEN_TAIL), model.discrete_upper)
        is_whole = np.maximum(below, above).max(initial=0) <= _OPEN_TAIL
        room = _most_steps(lattice.axes.dim, upper - lower + 1, most)
        if is_whole or room < (_GROWTH * lattice.steps if lattice.axes.dim else 1):
            return found, float(below.sum() + above.sum())
        lattice = Lattice(lattice.axes, lattice.steps, lower, upper)


def _errors(sums: list[Sum]) -> tuple[float, float]:
    """Two grids can agree by chance where the density has an edge, so the change before counts too."""
    changes = np.abs(np.diff([each.log_total for each in sums[-3:]]))
    before, last = sums[-2:]
    moved = np.maximum(np.abs(last.means - before.means), np.abs(last.spreads - before.spreads))
    shift = float(np.nan_to_num(moved / last.spreads, nan=math.inf).max())
    return max(float(changes[-1]), float(changes[0]) / 3, 1e-12), shift
