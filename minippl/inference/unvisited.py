"""Modes that no chain visited, under the methods that make no trials.

The search of `trials` runs after the last draw and with its own random numbers, so it changes no draw.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from minippl.compiler.codegen.native import Closure
from minippl.compiler.codegen.workspace import Workspace
from minippl.errors import MinipplError
from minippl.inference import trials
from minippl.inference.chain import Point, Standing
from minippl.inference.ensemble import Job
from minippl.inference.gibbs.discontinuities import jumping
from minippl.inference.hmc.nuts import Nuts, NutsChain
from minippl.inference.hmc.warmup import SHORTEST
from minippl.inference.optimize.lbfgs import Effort, climb
from minippl.inference.threads import check, on_threads
from minippl.results.record import Record

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_WEIGHED_CHAINS = 4


def smooth_density(model: Bound) -> Closure | None:
    """With the ints summed out. None if some cannot be, or if the density jumps or may not end."""
    # From a far start, a loop that always ends for the chains may never end.
    may_not_end = model.lowered.places.inlining.may_not_end and model.density.has_open_loops
    if may_not_end or jumping(model):
        return None
    if not model.discrete_dim:
        return model.gradient
    from minippl.inference.gibbs.marginal import summed_out

    found = summed_out(model).model
    return found.gradient if found and found.is_eliminated.all() else None


def unvisited(job: Job, record: Record, ends: Sequence[Point | None]) -> list[str]:
    """A warning, if a mode that matters has no draws. `ends` has the last point of each chain."""
    points = [each for each in ends if each]
    if not points or math.prod(record.shape) < trials.FEWEST_DRAWS:
        return []
    if (gradient := trials.climbed_density(job.backend, job.model)) is None:
        return []
    workspace = Workspace((job.run.seed, job.run.chains))
    try:
        [found] = on_threads(lambda _: _search(job, record, gradient, workspace, points), 1, 1, [workspace])
    except MinipplError as fault:  # the draws are worth more than the search
        return [f"The search for other modes was given up, as the model failed far from the draws: {fault}"]
    return found


def _search(
    job: Job, record: Record, gradient: Closure, workspace: Workspace, points: list[Point]
) -> list[str]:
    model, z = job.model, points[0][1]
    # One step of a climb shows how wide each chain's hill is.
    near = climb(gradient, workspace, np.array([u for u, _ in points]), z, Effort(gradients=2), in_haste=True)
    check(model, workspace)
    chains = [
        Standing(level, level + 0.5 * np.log(variance).sum(), math.inf, (u.copy(), z))
        for u, level, variance in zip(near.u, near.value - model.dim / 2, near.variance, strict=True)
        if level > -math.inf
    ]
    peaks = trials.other_peaks(job, gradient, workspace, chains) if chains else []
    peaks = [each for each in peaks if each.point and trials.beyond_the_draws(model, record, each.point)]
    if not peaks:
        return []

    def weighed(each: Standing) -> Standing:
        assert each.point
        standing = trial_from(gradient, workspace, *each.point)
        check(model, workspace)
        return standing

    chains.sort(key=lambda each: -each.log_mass)
    best = max(weighed(each).log_mass for each in chains[:_WEIGHED_CHAINS])
    return list(trials.mode_warning(model, record, best, list(map(weighed, peaks)), peaks))


def trial_from(gradient: Closure, workspace: Workspace, u: np.ndarray, z: np.ndarray) -> Standing:
    """Weigh the region of a possible point roughly, by a warm-up of NUTS with the ints held still."""
    options = {each.name: each.default for each in Nuts.options}
    for _ in range(2):  # the way there would spoil the first one's metric
        chain = NutsChain(gradient, u.copy(), z, workspace, SHORTEST, options)
        chain.warm_up(SHORTEST)
        u = chain.position()[0]
    return chain.standing()._replace(point=(u, z))
