"""Maximising a function that may be minus infinity in places: L-BFGS, then Newton's method."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]  # the value and the gradient

_MEMORY = 20
_NEWTON_STEPS = 30
_PROBE = 0.01  # standard errors


class Place(NamedTuple):
    u: np.ndarray
    value: float
    gradient: np.ndarray


class Peak(NamedTuple):
    """`factor @ factor.T` inverts the curvature; it is None if it is not finite.

    A regular peak is a smooth and isolated maximum.
    """

    u: np.ndarray
    value: float
    factor: np.ndarray | None
    is_regular: bool


def rounding(value: float) -> float:
    """A change in a log density that is too small to mean anything."""
    return 1e-9 + 1e-12 * abs(value)


def climb(objective: Objective, u: np.ndarray, steps: int) -> Place:
    here, idle = Place(u, *objective(u)), 0
    history: deque[tuple[np.ndarray, np.ndarray, float]] = deque(maxlen=_MEMORY)
    for _ in range(steps):
        there = _search_line(objective, here, _direction(here.gradient, history))
        if there is None:
            if not history:
                break
            history.clear()
            continue
        step, change = there.u - here.u, here.gradient - there.gradient
        if step @ change > 0:
            history.append((step, change, step @ change))
        idle = idle + 1 if there.value - here.value < 0.1 * rounding(here.value) else 0
        here = there
        if idle == 3:
            break
    return here


def _direction(gradient: np.ndarray, history: deque[tuple[np.ndarray, np.ndarray, float]]) -> np.ndarray:
    if not history:
        return gradient / max(np.abs(gradient).max(initial=0), 1e-300)
    direction, shares = gradient.copy(), []
    for step, change, product in reversed(history):
        shares.append(step @ direction / product)
        direction -= shares[-1] * change
    _, change, product = history[-1]
    direction *= product / (change @ change)
    for step, change, product in history:
        direction += (shares.pop() - change @ direction / product) * step
    return direction


def _search_line(objective: Objective, here: Place, direction: np.ndarray) -> Place | None:
    """By bisection on the weak Wolfe conditions, which bears kinks and holes."""
    slope = here.gradient @ direction
    if not 0 < slope < math.inf:
        return None
    # A long first stride would land where a bounded parameter's transform has no slope left.
    length = min(1.0, 1 / np.abs(direction / (2 + np.abs(here.u))).max())
    low, high, found = 0.0, math.inf, None
    for _ in range(60):
        u = here.u + length * direction
        there = Place(u, *objective(u))
        if there.value > here.value + 1e-4 * length * slope:
            low, found = length, there
            if there.gradient @ direction < 0.9 * slope:
                break
        else:
            high = length
        length = 2 * length if high == math.inf else (low + high) / 2
    return found


def summit(objective: Objective, u: np.ndarray) -> Peak:
    """Newton's method from a point near the top."""
    here, widths, factor = Place(u, *objective(u)), 1e-5 * np.maximum(1, np.abs(u)), None
    for _ in range(_NEWTON_STEPS):
        curvature, size = _curvature(objective, here.u, widths), np.maximum(1, np.abs(here.u))
        if not np.isfinite(curvature).all():
            if (widths < 1e-11 * size).all():
                return Peak(here.u, here.value, None, False)
            widths = widths / 1000
            continue
        scale = 1 / np.sqrt(np.maximum(np.abs(np.diag(curvature)), 1e-200))
        strengths, axes = np.linalg.eigh(np.clip(scale[:, None] * curvature * scale, -1e6, 1e6))
        factor = scale[:, None] * axes / np.sqrt(np.maximum(np.abs(strengths), 1e-14))
        wanted = np.clip(1e-3 * scale, 1e-13 * np.abs(here.u), 1e-4 * size)
        is_resolved, widths = (widths <= 20 * wanted).all(), wanted
        distance = factor.T @ here.gradient  # to the top, in standard errors
        step, is_near = factor @ distance, distance @ distance < 1e-6
        if is_near and (np.abs(step) < 1e-6 * size).all():
            if is_resolved:
                is_regular = all(falls_as_expected(objective, here.u, here.value, each) for each in factor.T)
                return Peak(here.u + step if is_regular else here.u, here.value, factor, is_regular)
            continue
        there = Place(here.u + step, *objective(here.u + step)) if is_near else None
        if there is None or not there.value > here.value - rounding(here.value):
            there = _search_line(objective, here, step)
        if there is None and is_resolved:
            break
        here = there or here
    return Peak(here.u, here.value, factor, False)


def _curvature(objective: Objective, u: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Minus the Hessian, by central differences of the gradient."""
    rows = np.empty((len(u), len(u)))
    for i, shift in enumerate(np.diag(widths)):
        below, above = u - shift, u + shift
        rows[i] = (objective(below)[1] - objective(above)[1]) / (above[i] - below[i])
    return (rows + rows.T) / 2


def falls_as_expected(objective: Objective, u: np.ndarray, value: float, axis: np.ndarray) -> bool:
    """Whether the function falls away on both sides as it should if `axis` is one standard error long."""
    least = max(_PROBE, math.sqrt(rounding(value)))
    # At a kink the fall is linear, which one probe cannot tell from a parabola.
    for probe in (least, 3 * least):
        fall = 2 * value - objective(u + probe * axis)[0] - objective(u - probe * axis)[0]
        if not 0.7 < fall / probe**2 < 1.5:
            return False
    return True


def is_on(peak: Peak, u: np.ndarray) -> bool:
    if peak.factor is None or not peak.is_regular:
        return bool(np.allclose(peak.u, u, 1e-3, 1e-3))
    return bool(np.linalg.norm(np.linalg.solve(peak.factor, u - peak.u)) < 0.5)
