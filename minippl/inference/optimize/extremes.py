"""Telling a proper peak from one on a boundary, at infinity or along a ridge."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minippl.inference.optimize.ascent import (
    Objective,
    Peak,
    climb,
    falls_as_expected,
    is_on,
    rounding,
    summit,
)

STEPS = 5000
_FAR = 15.0  # on the unconstrained scale, where a bounded parameter is within 3e-7 of its bound
_HAIR = 1e-7


class Top(NamedTuple):
    """Each matrix has a column for each direction in u."""

    u: np.ndarray
    value: float  # infinite at a pole
    factor: np.ndarray  # of the covariance, in the directions in which there is a proper peak
    escape: np.ndarray  # the objective never falls along this; all zeros if there is no such way
    edges: np.ndarray  # directions in which the density drops to zero at once
    doubtful: np.ndarray  # directions in which the objective is flat, or not smooth
    is_ridge: bool  # flat in all of those


def highest(objective: Objective, u: np.ndarray) -> tuple[np.ndarray, float]:
    """Climb, and climb again if that ended on the plateau of a transform with higher ground behind it."""
    for _ in range(5):
        u, value, _ = climb(objective, u, STEPS)
        reached = value
        for i in np.flatnonzero(np.abs(u) > _FAR / 2):
            for nearer in np.copysign([12, 9, 6, 3, 0], u[i]):
                tried = np.where(np.arange(len(u)) == i, nearer, u)
                if (height := objective(tried)[0]) > value + rounding(value):
                    u, value = tried, height
        if value == reached:
            break
    return u, value


def distinct_peaks(objective: Objective, tops: Sequence[tuple[np.ndarray, float]]) -> list[Peak]:
    """Highest first. A badly scaled climb stops short, so Newton's method finishes each."""
    peaks: list[Peak] = []
    for u, _ in sorted(tops, key=lambda top: -top[1]):
        if not any(is_on(each, u) for each in peaks):
            peak = summit(objective, u)
            peaks += [] if any(is_on(each, peak.u) for each in peaks) else [peak]
    return sorted(peaks, key=lambda peak: -peak.value)


def examine(objective: Objective, u: np.ndarray, is_bounded: np.ndarray) -> Top:
    """`is_bounded` marks the coordinates whose transform has a limit."""
    axes = np.eye(len(u))
    is_free, is_edge, escape = np.ones(len(u), bool), np.zeros(len(u), bool), np.zeros(len(u))
    while True:
        peak = _summit_within(objective, u, is_free)
        u = peak.u
        if peak.is_regular:
            break
        # Where the density grows without limit, only rounding has stopped the search.
        is_pole = is_free & is_bounded & (np.abs(u) > _FAR) & (objective(u)[1] * np.sign(u) > 0.01)
        if is_pole.any():
            return Top(u, math.inf, axes[:, :0], np.where(is_pole, u, escape), axes[:, :0], axes, False)
        leaving = np.array([is_free[i] and _never_falls(objective, peak, u * axes[i]) for i in range(len(u))])
        hairs = _HAIR * np.maximum(1, np.abs(u))[:, None] * axes
        at_edge = is_free & ~leaving
        at_edge &= [min(objective(u + hair)[0], objective(u - hair)[0]) == -math.inf for hair in hairs]
        if not (leaving | at_edge).any():
            break
        escape[leaving], is_edge, is_free = u[leaving], is_edge | at_edge, is_free & ~leaving & ~at_edge
    if peak.factor is None:
        return Top(u, peak.value, axes[:, :0], escape, axes[:, is_edge], axes[:, is_free], False)
    is_sound = np.array([falls_as_expected(objective, u, peak.value, axis) for axis in peak.factor.T], bool)
    if not peak.is_regular and is_sound.all():
        is_sound[:] = False  # Newton's method was still on its way
    weak = np.linalg.qr(peak.factor[:, ~is_sound])[0]
    if weak.size and _never_falls(objective, peak, outward := weak @ (weak.T @ u)):
        escape, weak = (
            escape + np.where(np.abs(outward) > 1e-4 * np.abs(outward).max(), outward, 0),
            axes[:, :0],
        )
    is_ridge = all(_is_level(objective, peak, axis) for axis in weak.T)
    return Top(u, peak.value, peak.factor[:, is_sound], escape, axes[:, is_edge], weak, is_ridge)


def _summit_within(objective: Objective, u: np.ndarray, is_free: np.ndarray) -> Peak:
    def whole(part: np.ndarray) -> np.ndarray:
        point = u.copy()
        point[is_free] = part
        return point

    def restricted(part: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(whole(part))
        return value, gradient[is_free]

    peak = summit(restricted, climb(restricted, u[is_free], STEPS).u)
    factor = None if peak.factor is None else np.eye(len(u))[:, is_free] @ peak.factor
    return peak._replace(u=whole(peak.u), factor=factor)


def _never_falls(objective: Objective, peak: Peak, outward: np.ndarray) -> bool:
    """Whether going on does no harm, while going back does."""
    level = peak.value - rounding(peak.value)
    if not min(objective(peak.u - share * outward)[0] for share in (1, 2)) < level:
        return False
    for share in (1, 7):
        further = peak.u + share * outward
        ahead = objective(further)[0]
        # Numbers may overflow far out, which says nothing against it.
        if ahead < level and (ahead > -math.inf or np.abs(further[outward != 0]).max() < 2 * _FAR):
            return False
    return True


def _is_level(objective: Objective, peak: Peak, axis: np.ndarray) -> bool:
    """Whether there are points as high a good way along an axis, or beside it, since a ridge may curve."""
    start = peak.u + 0.05 * max(1, abs(axis @ peak.u)) * axis
    if objective(start)[0] == -math.inf:
        return False
    end = climb(objective, start, STEPS)
    is_apart = np.linalg.norm(end.u - peak.u) > 0.5 * np.linalg.norm(start - peak.u)
    return bool(is_apart and abs(end.value - peak.value) < 1000 * rounding(peak.value))
