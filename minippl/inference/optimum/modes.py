"""Finding the posterior's modes on the unconstrained scale, by climbing from many starts."""

from __future__ import annotations

import math

import numpy as np

from minippl.codegen.native import Closure
from minippl.inference.batches import Points, Worker, joined
from minippl.inference.optimum.ascent import Objective, Peak, Place, climb, summit
from minippl.inference.starts import find_start

_CANDIDATES = 500
_STEPS = 500
_MOST_MODES = 16
_NEGLIGIBLE = 30.0  # below the highest mode's log density, beyond what a width could make up for


def objective_of(worker: Worker, gradient: Closure, z: np.ndarray) -> Objective:
    """The gradient is NaN, and the value minus infinity, wherever either is not finite."""

    def objective(u: np.ndarray) -> tuple[float, np.ndarray]:
        slopes = np.empty(len(u))
        value = gradient(worker.workspace, np.ascontiguousarray(u), z, slopes)
        worker.check()
        if math.isfinite(value) and np.isfinite(slopes).all():
            return value, slopes
        return -math.inf, np.full(len(u), math.nan)

    return objective


def scattered_starts(worker: Worker, count: int) -> Points:
    """Points of positive density: one that a chain would start at, then others near and far."""
    u, z = find_start(worker.posterior, worker.workspace)
    radii = np.exp(worker.rng.uniform(0, math.log(100 if len(u) <= 4 else 4), (_CANDIDATES, 1)))
    pools = [Points(radii * worker.rng.uniform(-1, 1, (_CANDIDATES, len(u))), np.tile(z, (_CANDIDATES, 1)))]
    if worker.model.prior_draw is not None:
        points, log_weights = worker.from_prior(_CANDIDATES)
        pools.append(points.take(log_weights > -math.inf))
    chosen = [Points(u[None], z[None])]
    for pool in pools:
        values = worker.log_density(pool)
        ranked = np.argsort(-values)[: np.count_nonzero(values > -math.inf)]
        # From the best to the middling, since the best may all lie on one hill.
        ranks = 0.7 * len(ranked) * np.linspace(0, 1, count // len(pools)) ** 2
        chosen.append(pool.take(ranked[np.unique(ranks.astype(int))] if len(ranked) else ranked))
    return joined(chosen)


def find_modes(worker: Worker) -> tuple[list[Peak], np.ndarray]:
    """The distinct peaks, highest first, with the ints held where the highest has them."""
    starts, gradient = scattered_starts(worker, 32 if worker.model.dim <= 4 else 8), worker.model.gradient
    tops: list[tuple[Place, np.ndarray]] = []
    for u, z in zip(*starts, strict=True):
        worker.status = "Finding the modes", len(tops) / len(starts.u)
        tops.append((climb(objective_of(worker, gradient, z), u, _STEPS), z))
    tops.sort(key=lambda each: -each[0].value)
    best, ints = tops[0]
    peaks: list[Peak] = []
    for top, z in tops:
        is_wanted = top.value >= best.value - _NEGLIGIBLE and (z == ints).all() and len(peaks) < _MOST_MODES
        if is_wanted and not any(_is_on(peak, top.u) for peak in peaks):
            peak = summit(objective_of(worker, gradient, z), top.u)
            if not any(_is_on(each, peak.u) for each in peaks):
                peaks.append(peak)
            if not peak.is_regular and sum(not each.is_regular for each in peaks) > 1:
                break  # a funnel or a ridge has no end of them
    return sorted(peaks, key=lambda peak: -peak.value), ints


def _is_on(peak: Peak, u: np.ndarray) -> bool:
    if peak.factor is None or not peak.is_regular:
        return bool(np.allclose(peak.u, u, 1e-3, 1e-3))
    return bool(np.linalg.norm(np.linalg.solve(peak.factor, u - peak.u)) < 0.5)
