"""`pathfinder`: the best normal along each of several L-BFGS paths (Zhang and others, arXiv 2108.03782).

At each point of a path, the recent steps give an inverse curvature of low rank plus a diagonal, and so a
normal. The one with the highest evidence lower bound (ELBO) is kept, so a path may pass through a funnel.
"""

from __future__ import annotations

import math

import numpy as np

from minippl.errors import InferenceError
from minippl.inference.approximate.proposal import Normal
from minippl.inference.approximate.resampling import PROPOSALS, Approximation
from minippl.inference.backend import Option, Run, whole_number
from minippl.inference.optimize.ascent import Objective
from minippl.inference.optimize.lbfgs import GRADIENT, POSITION, VARIANCE, Effort, climb

_MEMORY = 12
_LONGEST_PATH = 1000
_PATH_NUMBERS = 2**23
_CANDIDATES = 24  # points of a path whose ELBO is estimated
_ELBO_DRAWS = 32


class Pathfinder(Approximation):
    name = "pathfinder"
    options = (Option("paths", whole_number(1, 1024), 8, "how many starts to climb from"), PROPOSALS)

    def start_count(self, run: Run) -> int:
        return int(run.options["paths"])

    def normals(self, objective: Objective, starts: np.ndarray, run: Run) -> list[tuple[Normal, float]]:
        worker, found = objective.worker, []
        length = max(50, min(_LONGEST_PATH, _PATH_NUMBERS // (3 * starts.shape[1])))
        effort = Effort(gain=1e-7, gradients=length, memory=_MEMORY)
        for done, start in enumerate(starts):
            worker.status = "Following paths", done / len(starts)
            path = climb(
                objective.function, worker.workspace, start[None], objective.z, effort, path=length
            ).path
            worker.check()
            found += _best_along(objective, path)
        if not found:
            raise InferenceError(
                "No path led to a normal whose draws are possible.",
                hint="Declare every bound of the parameters, or use --method auto.",
            )
        return found


def _best_along(objective: Objective, path: np.ndarray) -> list[tuple[Normal, float]]:
    """The same random numbers serve every candidate, so that their noise mostly cancels."""
    half = objective.worker.rng.standard_normal((_ELBO_DRAWS // 2, path.shape[2]))
    white, found = np.vstack([half, -half]), []
    # The early points lie far apart, and the late ones differ in their curvature alone.
    count, places = len(path), np.linspace(0, 1, _CANDIDATES // 2)
    for last in (
        sorted({*(count**places - 0.5).astype(int), *((count - 1) * places).astype(int)}) if count else ()
    ):
        if normal := _normal_at(path[max(0, last - _MEMORY) : last + 1]):
            values = objective.at(normal.coloured(white))[0]
            if (is_possible := values > -math.inf).mean() >= 0.5:
                entropy = normal.log_volume + np.square(white).sum(axis=1).mean() / 2
                found.append((normal, values[is_possible].mean() + math.log(is_possible.mean()) + entropy))
    return sorted(found, key=lambda each: -each[1])[:1]


def _normal_at(recent: np.ndarray) -> Normal | None:
    """BFGS updates of the last point's diagonal, made in the small space that its steps and falls span."""
    here, scale = recent[-1], np.sqrt(recent[-1, VARIANCE])
    steps, falls = np.diff(recent[:, POSITION], axis=0) / scale, -np.diff(recent[:, GRADIENT], axis=0) * scale
    lengths = np.linalg.norm(steps, axis=1)
    is_curved = np.vecdot(steps, falls) > 1e-10 * lengths * np.linalg.norm(falls, axis=1)
    steps, falls = (each[is_curved] / lengths[is_curved, None] for each in (steps, falls))
    axes = np.linalg.qr(np.vstack([steps, falls]).T)[0]
    covariance = identity = np.eye(axes.shape[1])
    for step, fall in zip(steps @ axes, falls @ axes, strict=True):
        keep = identity - np.outer(step, fall) / (step @ fall)
        covariance = keep @ covariance @ keep.T + np.outer(step, step) / (step @ fall)
    try:
        factor = np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        return None
    slope = scale * here[GRADIENT]
    mean = here[POSITION] + scale * (slope + axes @ ((covariance - identity) @ (slope @ axes)))
    return Normal(mean, scale, axes, factor) if np.isfinite(mean).all() else None
