"""`laplace`: a normal at each mode on the unconstrained scale, with the curvature there."""

from __future__ import annotations

import numpy as np

from minippl.errors import InferenceError, OptionError
from minippl.inference.approximate.proposal import Normal
from minippl.inference.approximate.resampling import PROPOSALS, Approximation
from minippl.inference.backend import Run
from minippl.inference.optimize.ascent import Objective, Peak, is_on, refine_mode
from minippl.inference.optimize.lbfgs import Effort

_MOST_UNKNOWNS = 2000
_MOST_PEAKS = 8
_NEGLIGIBLE = 30.0  # below the highest mode's log density


class Laplace(Approximation):
    name = "laplace"
    options = (PROPOSALS,)

    def start_count(self, run: Run) -> int:
        return 12

    def normals(self, objective: Objective, starts: np.ndarray, run: Run) -> list[tuple[Normal, float]]:
        if (dim := starts.shape[1]) > _MOST_UNKNOWNS:
            message = f"laplace takes up to {_MOST_UNKNOWNS:,} unknowns, not {dim:,}."
            raise OptionError(message, hint="Use --method pathfinder, or --method auto.")
        tops, peaks = objective.climb(starts, Effort(gain=1e-8, gradients=2000, total=5000)), list[Peak]()
        for row in np.argsort(-tops.value):
            regular = [each for each in peaks if each.is_regular]
            floor = regular[0].value - _NEGLIGIBLE if regular else -np.inf
            # A funnel or a ridge has no end of irregular peaks.
            if tops.value[row] <= floor or len(regular) == _MOST_PEAKS or len(peaks) - len(regular) > 2:
                break
            if not any(is_on(each, tops.u[row]) for each in peaks):
                peak = refine_mode(objective, tops.only(row))
                peaks += [] if any(is_on(each, peak.u) for each in regular) else [peak]
        found = []
        for peak in peaks:
            if peak.is_regular and peak.factor is not None:
                scale = np.linalg.norm(peak.factor, axis=1)
                normal = Normal(peak.u, scale, np.eye(dim), peak.factor / scale[:, None])
                found.append((normal, peak.value + normal.log_volume))
        if not found:
            raise InferenceError(
                "The posterior has no smooth mode to put a Laplace approximation at: it may have a funnel, "
                "a kink or a ridge.",
                hint="Use --method pathfinder, or --method auto.",
            )
        return found
