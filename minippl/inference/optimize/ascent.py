"""Maximising a function that may be minus infinity in places: L-BFGS, then Newton's method."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from minippl.inference.batches import Worker
from minippl.inference.optimize.lbfgs import Climbs, Effort, climb
from minippl.rewrites.coordinates import Addressed

_NEWTON_STEPS = 30
_FEW = 30  # coordinates, beyond which the Hessian's cost counts
_PROBE = 0.01  # standard errors


class Objective:
    """A native `function(u, z, gradient)` of the first part of u. The rest of u, and z, are held."""

    def __init__(
        self, worker: Worker, function: Addressed, z: np.ndarray, rest: np.ndarray | None = None
    ) -> None:
        self.worker, self.function, self.z = worker, function, z
        self.rest = np.empty(0) if rest is None else rest

    def whole(self, rows: np.ndarray) -> np.ndarray:
        whole = np.empty((len(rows), rows.shape[1] + len(self.rest)))
        whole[:, : rows.shape[1]], whole[:, rows.shape[1] :] = rows, self.rest
        return whole

    def at(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values and the gradients: minus infinity and NaN wherever either is not finite."""
        u = self.whole(rows)
        gradients = np.empty(u.shape)
        values = self.worker.each_row(self.function, u, self.z[None].repeat(len(u), axis=0), gradients)
        gradients = gradients[:, : rows.shape[1]]
        is_finite = np.isfinite(values + gradients.sum(axis=1))
        values[~is_finite], gradients[~is_finite] = -math.inf, math.nan
        return values, gradients

    def __call__(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = self.at(u[None])
        return float(values[0]), gradients[0]

    def climb(self, starts: np.ndarray, effort: Effort, is_free: np.ndarray | None = None) -> Climbs:
        dim = starts.shape[1]
        moves = np.zeros(dim + len(self.rest))
        moves[:dim] = True if is_free is None else is_free
        tops = climb(self.function, self.worker.workspace, self.whole(starts), self.z, effort, moves)
        self.worker.check()
        return tops._replace(
            u=tops.u[:, :dim], gradient=tops.gradient[:, :dim], variance=tops.variance[:, :dim]
        )


class Peak(NamedTuple):
    """`factor @ factor.T` inverts the curvature; it is None if that is not finite.

    A regular peak is a smooth and isolated maximum. At any other, the factor's columns are principal axes.
    """

    u: np.ndarray
    value: float
    factor: np.ndarray | None
    curvature: np.ndarray | None = None  # of a regular peak; 0 for a coordinate that was held

    @property
    def is_regular(self) -> bool:
        return self.curvature is not None


def rounding(value: float) -> float:
    """A change in a log density that is too small to mean anything."""
    return 1e-9 + 1e-12 * abs(value)


def refine_mode(objective: Objective, u: np.ndarray, variance: np.ndarray) -> Peak:
    """Newton's method from the end of a climb. It holds the coordinates whose `variance` is 0."""
    free = np.flatnonzero(variance)
    (value, gradient), sd = objective(u), np.sqrt(variance[free])
    if value == -math.inf:
        return Peak(u, value, None)
    if not len(free):
        return Peak(u, value, np.zeros((len(u), 0)), np.zeros((len(u), len(u))))
    share = 1e-3 if len(free) <= _FEW else 1e-6
    for _ in range(min(_NEWTON_STEPS, 3 + 1000 // len(free))):
        widths = _widths(u[free], share * sd)
        curvature = _curvature(objective, u, gradient, free, widths)
        if not np.isfinite(curvature).all():
            if (widths <= _widths(u[free], 1e-11 * sd)).all() or share < 1e-11:
                break
            share /= 1000
            continue
        sd = 1 / np.sqrt(np.maximum(np.abs(np.diag(curvature)), 1e-200))
        is_resolved, factor = (
            (widths <= 20 * _widths(u[free], share * sd)).all(),
            _factor(curvature, sd, u, free),
        )
        before, u, value, gradient, has_arrived = u, *_newton(objective, u, value, gradient, factor)
        moved = (u - before)[free]
        if is_resolved and (has_arrived or not moved.any()) and moved @ curvature @ moved < 1e-6:
            if has_arrived and _is_quadratic(objective, u, value, factor):
                whole = np.zeros((len(u), len(u)))
                whole[np.ix_(free, free)] = curvature
                return Peak(u, value, factor, whole)
            break
    if not np.isfinite(curvature).all():
        return Peak(u, value, None)
    return Peak(u, value, _factor(curvature, sd, u, free, by_axes=True))


def _widths(u: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    return np.minimum(np.maximum(wanted, 1e-13 * np.abs(u)), 1e-4 * np.maximum(1, np.abs(u)))


def _curvature(
    objective: Objective, u: np.ndarray, gradient: np.ndarray, free: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    """Minus the Hessian, by differences of the gradient. They are central where that costs little."""
    count, rows = len(free), np.zeros((len(free), len(free)))
    is_alone = np.zeros(count, bool)
    if count > _FEW:
        is_alone = _diagonal_block(objective, u, gradient, free, widths, rows)
    others = np.flatnonzero(~is_alone)
    own, points = (
        (..., np.arange(len(others)), free[others]),
        np.tile(u, (1 + (count <= _FEW), len(others), 1)),
    )
    points[own] += np.array([widths, -widths])[: len(points), others]
    slopes = objective.at(points.reshape(-1, len(u)))[1][:, free].reshape(len(points), len(others), count)
    below, start = (slopes[1], points[own][1]) if len(points) == 2 else (gradient[free], u[free[others]])
    rows[others] = (below - slopes[0]) / (points[own][0] - start)[:, None]
    rows[np.ix_(is_alone, others)] = rows[np.ix_(others, is_alone)].T
    return (rows + rows.T) / 2


def _diagonal_block(
    objective: Objective,
    u: np.ndarray,
    gradient: np.ndarray,
    free: np.ndarray,
    widths: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    """Marks the longest variable whose elements do not interact, such as group effects, and fills its rows.

    One difference then serves them all. A second, with other widths, shows whether that is so.
    """
    coordinates = np.arange(objective.worker.model.dim)
    blocks = (np.isin(free, coordinates[part.free]) for part in objective.worker.model.unknowns)
    for block in sorted(blocks, key=np.count_nonzero, reverse=True)[:3]:
        own, points = free[block], np.tile(u, (2, 1))
        points[:, own] += (
            widths[block] * objective.worker.rng.uniform(1, 3, (2, len(own))) * _signs(objective, len(own))
        )
        first, second = (gradient[own] - objective.at(points)[1][:, own]) / (points[:, own] - u[own])
        if (np.abs(first - second) <= 1e-4 * np.abs(first)).all():
            rows[block, block] = first
            return block
    return np.zeros(len(free), bool)


def _signs(objective: Objective, count: int) -> np.ndarray:
    return np.where(objective.worker.rng.random((2, count)) < 0.5, -1.0, 1.0)


def _factor(
    curvature: np.ndarray, sd: np.ndarray, u: np.ndarray, free: np.ndarray, by_axes: bool = False
) -> np.ndarray:
    """With a row for each coordinate, held or free. An upward curvature counts as a downward one."""
    scaled, factor = np.clip(sd[:, None] * curvature * sd, -1e6, 1e6), np.zeros((len(u), len(free)))
    if len(free) > _FEW and not by_axes:
        try:
            factor[free] = sd[:, None] * _inverse_of_lower(np.linalg.cholesky(scaled)).T
        except np.linalg.LinAlgError:
            pass
        else:
            return factor
    strengths, axes = np.linalg.eigh(scaled)
    factor[free] = sd[:, None] * axes / np.sqrt(np.maximum(np.abs(strengths), 1e-14))
    return factor


def _inverse_of_lower(lower: np.ndarray) -> np.ndarray:
    """By blocks, since NumPy has no triangular solver, and its general one does six times the work."""
    if (half := len(lower) // 2) < _FEW:
        return np.linalg.inv(lower)
    inverse = np.zeros(lower.shape)
    inverse[:half, :half] = first = _inverse_of_lower(lower[:half, :half])
    inverse[half:, half:] = last = _inverse_of_lower(lower[half:, half:])
    inverse[half:, :half] = -last @ lower[half:, :half] @ first
    return inverse


def _newton(
    objective: Objective, u: np.ndarray, value: float, gradient: np.ndarray, factor: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray, bool]:
    """A few steps with one Hessian. The last result is whether nothing is left of the way."""
    for _ in range(3):
        distance = factor.T @ gradient  # to the top, in standard errors
        step, is_near = factor @ distance, distance @ distance < 1e-6
        # On a slope that levels off for ever, the distance vanishes but the steps do not.
        if is_near and (np.abs(step) < 1e-6 * np.maximum(1, np.abs(u))).all():
            return u + step, value, np.zeros(len(u)), True
        longest = min(1.0, 1 / np.abs(step / (2 + np.abs(u))).max())
        points = u + longest * 0.25 ** np.arange(1 if is_near else 8)[:, None] * step
        values, gradients = objective.at(points)
        if not values[best := values.argmax()] > value - is_near * rounding(value):
            break
        u, value, gradient = points[best], float(values[best]), gradients[best]
    return u, value, gradient, False


def _probes(value: float) -> np.ndarray:
    """At a kink the fall is linear, which one probe cannot tell from a parabola."""
    return max(_PROBE, math.sqrt(rounding(value))) * np.array([1.0, 3.0])


def _is_quadratic(objective: Objective, u: np.ndarray, value: float, factor: np.ndarray) -> bool:
    """Whether the gradient changes as it should along every column, on a move along all of them at once."""
    moves = _probes(value)[:, None] * _signs(objective, factor.shape[1])
    gradients = objective.at(np.vstack([u - moves @ factor.T, u + moves @ factor.T]))[1]
    ratios = (gradients[:2] - gradients[2:]) @ factor / (2 * moves)
    return bool(
        ((ratios > 0.7) & (ratios < 1.5)).all() or falls_as_expected(objective, u, value, factor).all()
    )


def falls_as_expected(objective: Objective, u: np.ndarray, value: float, factor: np.ndarray) -> np.ndarray:
    """For each column, whether the function falls on both sides as it should over one standard error."""
    is_sound = np.ones(factor.shape[1], bool)
    for probe in _probes(value):
        fall = 2 * value - objective.at(u + probe * factor.T)[0] - objective.at(u - probe * factor.T)[0]
        is_sound &= (fall > 0.7 * probe**2) & (fall < 1.5 * probe**2)
    return is_sound


def is_on(peak: Peak, u: np.ndarray) -> np.ndarray:
    """For a point, or for each row."""
    apart = u - peak.u
    if peak.curvature is None:
        return (np.abs(apart) <= 1e-3 * (1 + np.abs(u))).all(axis=-1)
    return np.vecdot(apart @ peak.curvature, apart) < 0.25
