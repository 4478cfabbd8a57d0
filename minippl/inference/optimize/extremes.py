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


class Top(NamedTuple):
    """Each matrix has a column for each direction in u."""

    peak: Peak  # its value is infinite at a pole
    factor: np.ndarray  # of the covariance, in the directions in which there is a proper peak
    escape: np.ndarray  # the objective never falls along this; all zeros if there is no such way
    edges: np.ndarray  # directions in which the density drops to zero at once
    doubtful: np.ndarray  # directions in which the objective is flat, or not smooth
    is_ridge: bool  # flat in all of those


def highest(objective: Objective, u: np.ndarray) -> Climbs:
    """One climb, made again if it ends on the plateau of a transform, which may hide higher ground."""
    top = objective.climb(u[None], THOROUGH)
    for _ in range(3):
        u, value = top.u[0], top.value[0]
        flat = np.flatnonzero(
            (np.abs(u) > _FAR / 3) & (np.abs(top.gradient[0]) < 1e-3) & (top.variance[0] > 4)
        )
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
        again = objective.climb(nearer[None], THOROUGH)
        if not again.value[0] > value + rounding(value):
            break
        top = again
    return top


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
        peak, slope = Peak(top.u[0], top.value[0], None), top.gradient[0]
        # Where the density grows without limit, only rounding has stopped the search.
        is_far = is_free & is_bounded & (np.abs(peak.u) > _FAR)
        if (is_pole := is_far & (slope * np.sign(peak.u) > 0.01)).any():
            pole = peak._replace(value=math.inf)
            return Top(pole, none, np.where(is_pole, peak.u, escape), none, np.eye(dim), False)
        # Newton's method would be wasted on coordinates that plainly leave.
        leaving, at_edge = _leaving(objective, peak, is_far), np.zeros(dim, bool)
        if not leaving.any():
            peak = refine_mode(objective, peak.u, top.variance[0])
            if peak.is_regular:
                assert peak.factor is not None
                return Top(peak, peak.factor, escape, _axes(is_edge), none, True)
            leaving = _leaving(objective, peak, is_free)
            at_edge = _at_edge(objective, peak.u, is_free & ~leaving)
            if not (leaving | at_edge).any():
                break
        escape[leaving], is_edge, is_free = peak.u[leaving], is_edge | at_edge, is_free & ~leaving & ~at_edge
        top = objective.climb(peak.u[None], THOROUGH, is_free)
    if peak.factor is None:
        return Top(peak, none, escape, _axes(is_edge), _axes(is_free), False)
    is_sound = falls_as_expected(objective, peak.u, peak.value, peak.factor)
    if is_sound.all():
        is_sound[:] = False  # Newton's method was still on its way
    weak = np.linalg.qr(peak.factor[:, ~is_sound])[0]
    if _never_falls(objective, peak, (outward := weak @ (weak.T @ peak.u))[None])[0]:
        escape, weak = escape + np.where(np.abs(outward) > 1e-4 * np.abs(outward).max(), outward, 0), none
    is_ridge = all(_is_level(objective, peak, axis) for axis in weak.T[:8])
    return Top(peak, peak.factor[:, is_sound], escape, _axes(is_edge), weak, is_ridge)


def _axes(chosen: np.ndarray) -> np.ndarray:
    return (np.arange(len(chosen))[:, None] == np.flatnonzero(chosen)).astype(float)


def _leaving(objective: Objective, peak: Peak, among: np.ndarray) -> np.ndarray:
    found = among.copy()
    if among.any():
        found[among] = _never_falls(objective, peak, _axes(among).T * peak.u)
    return found


def _at_edge(objective: Objective, u: np.ndarray, among: np.ndarray) -> np.ndarray:
    found, hairs = among.copy(), _axes(among).T * _HAIR * np.maximum(1, np.abs(u))
    found[among] = np.minimum(objective.at(u + hairs)[0], objective.at(u - hairs)[0]) == -math.inf
    return found


def _never_falls(objective: Objective, peak: Peak, outward: np.ndarray) -> np.ndarray:
    """For each row, whether going on along it does no harm, while going back does."""
    level = peak.value - rounding(peak.value)
    holds = np.minimum(*(objective.at(peak.u - share * outward)[0] for share in (1, 2))) < level
    for share in (1, 7):
        further = peak.u + share * outward[holds]
        ahead = objective.at(further)[0]
        # Numbers may overflow far out, which says nothing against it.
        reach = np.abs(further).max(axis=1, where=outward[holds] != 0, initial=0)
        holds[holds] = (ahead >= level) | ((ahead == -math.inf) & (reach >= 2 * _FAR))
    return holds


def _is_level(objective: Objective, peak: Peak, axis: np.ndarray) -> bool:
    """Whether there are points as high a good way along an axis, or beside it, since a ridge may curve."""
    start = peak.u + 0.05 * max(1, abs(axis @ peak.u)) * axis
    end = objective.climb(start[None], THOROUGH)
    is_apart = np.linalg.norm(end.u[0] - peak.u) > 0.5 * np.linalg.norm(start - peak.u)
    return bool(is_apart and abs(end.value[0] - peak.value) < 1000 * rounding(peak.value))
