"""Telling a proper peak from one on a boundary, at infinity or along a ridge."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from minippl.inference.optimize.ascent import Objective, Peak, falls_as_expected, refine_mode, rounding
from minippl.inference.optimize.lbfgs import Climbs, Effort

THOROUGH = Effort(gain=1e-10, gradients=5000)
_FAR = 15.0  # on the unconstrained scale, where a bounded parameter is within 3e-7 of its bound
_HAIR = 1e-7
_NEAR = 1 / 256  # as a share of the way from the origin


class Top(NamedTuple):
    """Each matrix has a column for each direction in u."""

    peak: Peak  # its value is infinite at a pole
    factor: np.ndarray  # of the covariance, in the directions in which there is a proper peak
    escape: np.ndarray  # the objective never falls along this; all zeros if there is no such way
    edges: np.ndarray  # directions in which the density drops to zero at once
    doubtful: np.ndarray  # directions in which the objective is flat, or not smooth
    is_ridge: bool  # flat in all of those

    @property
    def is_proper(self) -> bool:
        return not (self.edges.size or self.doubtful.size or self.escape.any())

    def is_unlimited(self, objective: Objective) -> bool:
        return bool(self.escape.any() and objective(self.peak.u)[1] @ self.escape > 0.1)


def highest(objective: Objective, top: Climbs, is_bounded: np.ndarray) -> Climbs:
    """The climb is made again if it ended on the plateau of a transform, which may hide higher ground."""
    for _ in range(3):
        u, value = top.u[0], top.value[0]
        if np.abs(u).max() <= _FAR / 3 or _poles(objective, top, is_bounded).any():
            break
        is_wide = (top.variance[0] > 4 + u * u / 32) | (is_bounded & (np.abs(u) > _FAR))
        flat = np.flatnonzero((np.abs(u) > _FAR / 3) & (np.abs(top.gradient[0]) < 1e-3) & is_wide)
        if not len(flat):
            break
        # Each goes back as far as it can while the value holds up.
        inward = np.sign(u[flat, None]) * np.minimum(np.abs(u[flat, None]), 45) * np.linspace(0, 1, 16)
        points, nearer = np.tile(u, (*inward.shape, 1)), u.copy()
        points[np.arange(len(flat)), :, flat] = inward
        holds_up = objective.at(points.reshape(-1, len(u)))[0].reshape(inward.shape) > value - 1
        nearer[flat] = np.where(
            holds_up.any(axis=1), inward[np.arange(len(flat)), holds_up.argmax(axis=1)], u[flat]
        )
        if (np.abs(nearer) >= 0.75 * np.abs(u)).all():
            break
        again = objective.climb(nearer[None], THOROUGH)
        if not again.value[0] > value + rounding(value):
            break
        top = again
    return top


def _poles(objective: Objective, top: Climbs, among: np.ndarray) -> np.ndarray:
    """Where the density grows without limit, only rounding has stopped the search."""
    u = top.u[0]
    found: np.ndarray = among & (np.abs(u) > _FAR) & (top.gradient[0] * np.sign(u) > 0.01)
    if found.any():  # a sharp peak or a wall may leave such a slope too, but it ends at once
        outward = _axes(found).T * np.sign(u)
        slopes = np.vecdot(objective.at(u + 1e-3 * outward)[1], outward)
        found[found] = (slopes > 0) | (np.isnan(slopes) & ((u < 0) | (u > 2 * _FAR))[found])
    return found


def examine(objective: Objective, top: Climbs, is_bounded: np.ndarray) -> Top:
    """`is_bounded` marks the coordinates whose transform has a limit."""
    dim = len(is_bounded)
    none, is_free, is_edge, escape = (
        np.zeros((dim, 0)),
        np.ones(dim, bool),
        np.zeros(dim, bool),
        np.zeros(dim),
    )
    while True:
        peak = Peak(top.u[0], top.value[0], None)
        leaving = is_free & is_bounded & (np.abs(peak.u) > _FAR / 2)
        if (is_pole := _poles(objective, top, leaving)).any():
            pole = peak._replace(value=math.inf)
            return Top(pole, none, np.where(is_pole, peak.u, escape), none, np.eye(dim), False)
        # Newton's method would be wasted on coordinates that plainly leave.
        leaving, at_edge = _leaving(objective, peak, leaving, is_bounded), np.zeros(dim, bool)
        if not leaving.any():
            peak = refine_mode(objective, top)
            if peak.is_regular:
                assert peak.factor is not None
                return Top(peak, peak.factor, escape, _axes(is_edge), none, True)
            leaving = _leaving(objective, peak, is_free, is_bounded)
            at_edge = _at_edge(objective, peak.u, is_free & ~leaving)
            if not (leaving | at_edge).any():
                break
        u = np.where(leaving & is_bounded & (np.abs(peak.u) < _FAR), 2 * peak.u, peak.u)
        escape[leaving], is_edge, is_free = u[leaving], is_edge | at_edge, is_free & ~leaving & ~at_edge
        top = objective.climb(u[None], THOROUGH, is_free)
    if peak.factor is None:
        return Top(peak, none, escape, _axes(is_edge), _axes(is_free), False)
    is_sound = falls_as_expected(objective, peak.u, peak.value, peak.factor)
    if is_sound.all():
        is_sound[:] = False  # Newton's method was still on its way
    weak = np.linalg.qr(peak.factor[:, ~is_sound])[0]
    if _never_falls(objective, peak, (outward := weak @ (weak.T @ peak.u))[None], is_bounded)[0]:
        escape, weak = escape + np.where(np.abs(outward) > 1e-4 * np.abs(outward).max(), outward, 0), none
    is_ridge = all(_is_level(objective, peak, axis) for axis in weak.T[:8])
    return Top(peak, peak.factor[:, is_sound], escape, _axes(is_edge), weak, is_ridge)


def proper_peak(objective: Objective, ends: Climbs, is_bounded: np.ndarray) -> Top | None:
    """The highest of some climbs that ended at one. Only a few are examined."""
    rows = [row for row in np.argsort(-ends.value) if ends.has_ended[row]]
    rows = [row for row in rows if not _poles(objective, ends.only(row), is_bounded).any()]
    tops = (examine(objective, ends.only(row), is_bounded) for row in rows[:4])
    return next((each for each in tops if each.is_proper), None)


def _axes(chosen: np.ndarray) -> np.ndarray:
    return 1.0 * (np.arange(len(chosen))[:, None] == chosen.nonzero()[0])


def _leaving(objective: Objective, peak: Peak, among: np.ndarray, is_bounded: np.ndarray) -> np.ndarray:
    found = among.copy()
    if among.any():
        found[among] = _never_falls(objective, peak, _axes(among).T * peak.u, is_bounded)
    return found


def _at_edge(objective: Objective, u: np.ndarray, among: np.ndarray) -> np.ndarray:
    found, hairs = among.copy(), _axes(among).T * _HAIR * np.maximum(1, np.abs(u))
    found[among] = np.minimum(objective.at(u + hairs)[0], objective.at(u - hairs)[0]) == -math.inf
    return found


def _never_falls(objective: Objective, peak: Peak, outward: np.ndarray, is_bounded: np.ndarray) -> np.ndarray:
    """For each row, whether going on along it does no harm, while going back does."""
    level = peak.value - rounding(peak.value)
    behind = np.minimum(*(objective.at(peak.u - share * outward)[0] for share in (1, 2)))
    holds = behind < peak.value - 1000 * rounding(peak.value)
    for share in (_NEAR, 1 / 8, 1, 7):
        further, is_moving = peak.u + share * outward[holds], outward[holds] != 0
        ahead = objective.at(further)[0]
        # Numbers may overflow far out, which says nothing against it. Close by, only a transform's can.
        may_overflow = np.abs(further).max(axis=1, where=is_moving, initial=0) >= 2 * _FAR
        may_overflow &= (share > _NEAR) | (is_bounded | ~is_moving).all(axis=1)
        holds[holds] = (ahead >= level) | ((ahead == -math.inf) & may_overflow)
    return holds


def _is_level(objective: Objective, peak: Peak, axis: np.ndarray) -> bool:
    """Whether there are points as high a good way along an axis, or beside it, since a ridge may curve."""
    start = peak.u + 0.05 * max(1, abs(axis @ peak.u)) * axis
    end = objective.climb(start[None], THOROUGH)
    is_apart = np.linalg.norm(end.u[0] - peak.u) > 0.5 * np.linalg.norm(start - peak.u)
    return bool(is_apart and abs(end.value[0] - peak.value) < 1000 * rounding(peak.value))
