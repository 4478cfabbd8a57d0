"""Maximising a function that may be minus infinity in places: L-BFGS, then Newton's method."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from minippl.compiler.codegen.native import Described, native
from minippl.compiler.ir.arrays import Stored, empty, total
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import select
from minippl.inference.batches import Worker
from minippl.inference.optimize.lbfgs import Climbs, Effort, climb
from minippl.rewrites.coordinates import Addressed

_NEWTON_STEPS = 30
_FEW = 30  # coordinates, beyond which the Hessian's cost counts
_PROBE = 0.01  # standard errors
_FORWARD = 2e-6  # the width of a one-sided difference, likewise


@kernel
def _evaluate_rows(function: tuple[int, Stored, Stored], rows: Stored, out: Stored) -> None:
    """Each row of `out` gets the gradient, and then the value."""
    (address, z, rest), dim = function, rows.shape[1]
    u, gradient = empty(dim + len(rest)), empty(dim + len(rest))
    u[dim:] = rest
    for i in range(len(rows)):
        u[:dim] = rows[i]
        value = call_closure(address, u, z, gradient)
        is_finite = abs(value + total(gradient[:dim])) < math.inf
        out[i, dim] = select(is_finite, value, -math.inf)
        for j in range(dim):
            out[i, j] = select(is_finite, gradient[j], math.nan)


class Objective:
    """A native `function(u, z, gradient)` of the first part of u. The rest of u, and z, are held."""

    def __init__(
        self, worker: Worker, function: Addressed, z: np.ndarray, rest: np.ndarray | None = None
    ) -> None:
        self.worker, self.function, self.z = worker, function, z
        self.rest = np.empty(0) if rest is None else rest
        self._described = Described((function.address, z, self.rest))

    def whole(self, rows: np.ndarray) -> np.ndarray:
        return np.hstack([rows, np.tile(self.rest, (len(rows), 1))]) if len(self.rest) else rows

    def at(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values and the gradients: minus infinity and NaN wherever either is not finite."""
        out = np.empty((len(rows), rows.shape[1] + 1))
        if native(_evaluate_rows)(self.worker.workspace, self._described, np.ascontiguousarray(rows), out):
            self.worker.check()
        return out[:, -1], out[:, :-1]

    def __call__(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = self.at(u[None])
        return float(values[0]), gradients[0]

    def climb(self, starts: np.ndarray, effort: Effort, is_free: np.ndarray | None = None) -> Climbs:
        dim = starts.shape[1]
        if len(self.rest):
            is_free = np.append(np.ones(dim) if is_free is None else is_free, np.zeros(len(self.rest)))
        tops = climb(self.function, self.worker.workspace, self.whole(starts), self.z, effort, is_free)
        self.worker.check()
        return Climbs(tops.u[:, :dim], tops.gradient[:, :dim], tops.variance[:, :dim], *tops[3:])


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


def refine_mode(objective: Objective, top: Climbs) -> Peak:
    """Newton's method from the end of one climb. It holds the coordinates whose variance is 0."""
    u, value, gradient, variance = top.u[0], float(top.value[0]), top.gradient[0], top.variance[0]
    free = variance.nonzero()[0]
    if value == -math.inf:
        return Peak(u, value, None)
    if not len(free):
        return Peak(u, value, np.zeros((len(u), 0)), np.zeros((len(u), len(u))))
    share, sd = 1e-3 if len(free) <= _FEW else _FORWARD, np.sqrt(variance[free])
    for _ in range(min(_NEWTON_STEPS, 3 + 1000 // len(free))):
        size = np.abs(u[free])
        least = 1e-13 * size
        widths = np.minimum(np.maximum(share * sd, least), 1e-4 * np.maximum(1, size))
        curvature, alone = _curvature(objective, u, gradient, free, widths)
        if not (is_finite := math.isfinite(curvature.sum())):
            if (widths <= np.maximum(1e-11 * sd, least)).all() or share < 1e-11:
                break
            share /= 1000
            continue
        sd = np.maximum(np.abs(curvature.diagonal()), 1e-200) ** -0.5
        factor = _widened(_factor(curvature, sd, alone), free, len(u))
        before, u, value, gradient, has_arrived = u, *_newton(objective, u, value, gradient, factor)
        moved, is_resolved = (u - before)[free], (widths <= 20 * np.maximum(share * sd, least)).all()
        if is_resolved and (has_arrived or not moved.any()) and moved @ curvature @ moved < 1e-6:
            if has_arrived and _is_quadratic(objective, u, value, factor):
                return Peak(u, value, factor, _widened(_widened(curvature, free, len(u)).T, free, len(u)))
            break
    return Peak(u, value, _widened(_principal_axes(curvature, sd), free, len(u)) if is_finite else None)


def _widened(rows: np.ndarray, free: np.ndarray, dim: int) -> np.ndarray:
    """With a row of zeros for each coordinate that is held."""
    if len(free) == dim:
        return rows
    whole = np.zeros((dim, rows.shape[1]))
    whole[free] = rows
    return whole


def _curvature(
    objective: Objective, u: np.ndarray, gradient: np.ndarray, free: np.ndarray, widths: np.ndarray
) -> tuple[np.ndarray, slice]:
    """Minus the Hessian, and a block of it that is diagonal. Differences are central where that is cheap."""
    count = len(free)
    if count <= _FEW:
        steps = _widened(np.diag((u[free] + widths) - u[free]), free, len(u)).T
        slopes = objective.at(np.concatenate([u - steps, u + steps]))[1][:, free]
        rows = (slopes[:count] - slopes[count:]) / (4 * steps.sum(axis=1, keepdims=True))
        return rows + rows.T, slice(0, 0)
    alone, diagonal = _diagonal_block(objective, u, gradient, free, widths)
    others, curvature = np.delete(np.arange(count), alone), np.zeros((count, count))
    own, points = (np.arange(len(others)), free[others]), np.tile(u, (len(others), 1))
    points[own] += widths[others]
    rows = (gradient - objective.at(points)[1])[:, free] / (points[own] - u[own[1]])[:, None]
    rows[:, others] = (rows[:, others] + rows[:, others].T) / 2
    curvature[others], curvature[alone, others] = rows, rows[:, alone].T
    np.fill_diagonal(curvature[alone, alone], diagonal)
    return curvature, alone


def _diagonal_block(
    objective: Objective, u: np.ndarray, gradient: np.ndarray, free: np.ndarray, widths: np.ndarray
) -> tuple[slice, np.ndarray]:
    """The longest variable whose elements do not interact, such as group effects, and their curvatures.

    One difference then serves them all. A second, with other widths, shows whether that is so. The
    block's `widths` become those that were used.
    """
    parts = (each.free for each in objective.worker.model.unknowns if not each.is_discrete)
    blocks = (slice(*free.searchsorted([at.start, at.stop])) for at in parts if isinstance(at, slice))
    for block in sorted(blocks, key=lambda each: each.start - each.stop)[:3]:
        own = free[block]
        rough = _own_curvatures(objective, u, gradient, own, widths[block])
        # A climb knows little of the scales of coordinates that always moved together.
        fitting = _FORWARD / np.sqrt(np.abs(rough))
        apt = np.where(np.isfinite(fitting), np.maximum(fitting, 1e-13 * np.abs(u[own])), widths[block])
        first, second = (_own_curvatures(objective, u, gradient, own, apt) for _ in range(2))
        if (np.abs(first - second) <= 2e-4 * np.abs(first)).all():
            widths[block] = apt
            return block, first
    return slice(0, 0), np.empty(0)


def _own_curvatures(
    objective: Objective, u: np.ndarray, gradient: np.ndarray, own: np.ndarray, widths: np.ndarray
) -> np.ndarray:
    moved = u.copy()
    moved[own] += widths * objective.worker.rng.uniform(1, 3, len(own)) * _signs(objective, len(own))[0]
    return (gradient - objective(moved)[1])[own] / (moved - u)[own]


def _signs(objective: Objective, count: int) -> np.ndarray:
    return np.sign(objective.worker.rng.random((2, count)) - 0.5)


def _factor(curvature: np.ndarray, sd: np.ndarray, alone: slice) -> np.ndarray:
    """Of the inverse. The diagonal block is eliminated first, which leaves little to factorise."""
    if len(sd) <= _FEW or not (curvature.diagonal()[alone] > 1e-200).all():
        return _principal_axes(curvature, sd)
    others, count = np.delete(np.arange(len(sd)), alone), len(sd[alone])
    rows = curvature[others]
    shifts = rows[:, alone] * sd[alone] ** 2  # of the block's peak, for a unit move of each of the others
    complement = rows[:, others] - shifts @ rows[:, alone].T
    try:
        root = _inverse_of_lower(np.linalg.cholesky(sd[others, None] * complement * sd[others])).T
        root = sd[others, None] * root
    except np.linalg.LinAlgError:
        root = _principal_axes(complement, sd[others])
    factor = np.zeros(curvature.shape)
    np.fill_diagonal(factor[alone, :count], sd[alone])
    factor[alone, count:], factor[others, count:] = -shifts.T @ root, root
    return factor


def _principal_axes(curvature: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Each as long as its standard error. An upward curvature counts as a downward one."""
    strengths, axes = np.linalg.eigh(np.maximum(np.minimum(sd[:, None] * curvature * sd, 1e6), -1e6))
    return sd[:, None] * axes * np.maximum(np.abs(strengths), 1e-14) ** -0.5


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
    steps = moves @ factor.T
    gradients = objective.at(np.concatenate([u - steps, u + steps]))[1]
    ratios = (gradients[:2] - gradients[2:]) @ factor / (2 * moves)
    is_fine = (np.abs(ratios - 1.1) < 0.4).all(axis=0)
    return bool(is_fine.all() or falls_as_expected(objective, u, value, factor[:, ~is_fine]).all())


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
