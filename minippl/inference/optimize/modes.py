"""Finding the posterior's modes on the unconstrained scale, by climbing from many starts."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from minippl.inference.batches import Points, Worker, joined
from minippl.inference.optimize.ascent import Objective, Peak, is_on, refine_mode
from minippl.inference.optimize.lbfgs import Climbs, Effort
from minippl.inference.starts import find_start

_CANDIDATES = 500
_EFFORT = Effort(gain=1e-8, gradients=700)
_STARTS = 32  # in a round
_ROUNDS = 12
_MOST_MODES = 48
_VISITS = 3  # to every mode that matters, after which it is unlikely that another was missed
_MINOR = 12.0
_STARTS_FOR_A_STATE = 4
_NEGLIGIBLE = 30.0  # below the highest mode's log density, beyond what a width could make up for


class Modes(NamedTuple):
    peaks: list[Peak]  # highest first
    ints: np.ndarray  # as they were held
    is_complete: bool  # whether the search stopped because it kept finding the same smooth peaks


def scattered_starts(worker: Worker, count: int) -> Points:
    """Points of positive density: one that a chain would start at, then others near and far."""
    u, z = find_start(worker.model, worker.workspace)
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


def find_modes(worker: Worker) -> Modes:
    """Round after round of climbs, while they find new peaks. The ints are held at the first round's best."""
    peaks: list[Peak] = []
    visits: list[int] = []
    for done in range(_ROUNDS):
        tops = _climbs(worker)
        ints, level = tops[0][1], max([tops[0][0].value[0], *(each.value for each in peaks)])
        objective, is_open = Objective(worker, worker.model.gradient, ints), True
        for top, z in tops:
            if top.value[0] >= level - _NEGLIGIBLE and (z == ints).all() and is_open:
                _visit(objective, top, peaks, visits)
                # A funnel or a ridge has no end of peaks.
                is_open = len(peaks) < _MOST_MODES and sum(not each.is_regular for each in peaks) < 2
        level = max(each.value for each in peaks)
        major = [(peak, n) for peak, n in zip(peaks, visits, strict=True) if peak.value >= level - _MINOR]
        can_finish = is_open and not len(ints) and all(peak.is_regular for peak, _ in major)
        is_complete = can_finish and min(n for _, n in major) >= _VISITS and (done > 0 or len(major) == 1)
        if is_complete or not can_finish:
            break
    return Modes(sorted(peaks, key=lambda peak: -peak.value), ints, is_complete)


def modes_of_each_state(worker: Worker) -> list[tuple[Peak, np.ndarray]]:
    """The peaks that some climbs find for every value of the ints, each with that value."""
    model, starts, found = worker.model, scattered_starts(worker, 4 * _STARTS).u, []
    for state in itertools.product(*map(range, model.discrete_lower, model.discrete_upper + 1)):
        z = np.array(state, np.int64)
        values = worker.log_density(Points(starts, np.tile(z, (len(starts), 1))))
        possible = starts[np.argsort(-values)[: np.count_nonzero(values > -math.inf)]]
        objective = Objective(worker, model.gradient, z)
        peaks: list[Peak] = []
        visits: list[int] = []
        for u in possible[:: max(1, len(possible) // _STARTS_FOR_A_STATE)][:_STARTS_FOR_A_STATE]:
            _visit(objective, objective.climb(u[None], _EFFORT), peaks, visits)
            if not peaks[-1].is_regular:
                break
        found += [(each, z) for each in peaks]
    return found


def _climbs(worker: Worker) -> list[tuple[Climbs, np.ndarray]]:
    """Where each start led, highest first, with its ints."""
    starts, tops = scattered_starts(worker, _STARTS), []
    for position, (u, z) in enumerate(zip(*starts, strict=True)):
        worker.status = "Finding the modes", position / len(starts.u)
        tops.append((Objective(worker, worker.model.gradient, z).climb(u[None], _EFFORT), z))
    return sorted(tops, key=lambda each: -each[0].value[0])


def _visit(objective: Objective, top: Climbs, peaks: list[Peak], visits: list[int]) -> None:
    u = top.u[0]
    if not any(is_on(each, u) for each in peaks):
        peak = refine_mode(objective, top)
        u = peak.u
        if not any(is_on(each, u) for each in peaks):
            peaks.append(peak)
            visits.append(0)
    visits[[bool(is_on(each, u)) for each in peaks].index(True)] += 1
