"""The warm-up of NUTS: when the metric is refitted, how the step size is tuned, and when to stop.

The metric is refitted ever less often, each time to the latest draws. The last stretch tunes only the step
size. A default warm-up is short, and doubles if the chain has not settled by then.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from minippl.inference.metric import Metric, fit_metric
from minippl.inference.trajectory import Outcome
from minippl.inference.vectors import aligned_zeros, padded
from minippl.ir.arrays import Stored
from minippl.ir.kernel import kernel
from minippl.ir.ops import exp, log, select, sqrt

SHORTEST, LONGEST = 150, 1200
FIRST_STEP = 0.25

# Positions in `Warmup.counts` and `Warmup.sums`.
DONE, LENGTH, _NEXT_FIT, _RECORDED, _SINCE_FIT, _STEPS, _DIVERGED = range(7)
_LOG_STEPS, _AVERAGED = range(2)

_FINAL_SHARE = 0.3
_HISTORY_NUMBERS = 2**20


class Warmup(NamedTuple):
    counts: Any
    sums: Any
    history: Any  # a ring of recent draws, and one of their gradients
    densities: Any  # of the same draws
    longest: Any
    target_accept: Any


def new_warmup(width: int, length: int | None, target_accept: float) -> Warmup:
    capacity = min(max(32, _HISTORY_NUMBERS // width), 256) if length != 0 else 0
    history, densities, sums = aligned_zeros((2, capacity, width), (capacity,), (2,))
    counts = np.array([0, SHORTEST if length is None else length, 3, 0, 0, 0, 0], np.int64)
    return Warmup(counts, sums, history, densities, LONGEST if length is None else length, target_accept)


@kernel
def depth_limit(warmup: Warmup, max_depth: int) -> int:
    """Long trajectories are wasted on a metric that is about to improve."""
    return min(max_depth, 3 + warmup.counts[DONE] // 8)


@kernel
def adapt(warmup: Warmup, metric: Metric, point: Stored, outcome: Outcome, step: float) -> float:
    """Learn from one transition. Returns the next step size."""
    counts = warmup.counts
    counts[DONE] += 1
    counts[_SINCE_FIT] += 1
    counts[_STEPS] += outcome.steps
    counts[_DIVERGED] += outcome.diverged
    done, last_fit = counts[DONE], _last_fit(counts[LENGTH])
    step = _tuned_step(warmup, outcome, step, done > last_fit)
    if done > last_fit:
        return step
    capacity = len(warmup.densities)
    if done % (1 + done // (2 * capacity)) == 0:
        row = counts[_RECORDED] % capacity
        for kind in range(2):
            warmup.history[kind, row, : padded(len(metric.scale))] = point[kind]
        warmup.densities[row] = outcome.log_density
        counts[_RECORDED] += 1
    if done >= 3 and (done == counts[_NEXT_FIT] or done == last_fit):
        count = min(capacity, max(3, counts[_RECORDED] * 2 // 3))
        change = fit_metric(metric, warmup.history, counts[_RECORDED] - 1, count)
        if done == last_fit and not _has_settled(warmup, count, change):
            counts[LENGTH] = min(2 * counts[LENGTH], warmup.longest)
        following = done + max(3, done // 2)
        counts[_NEXT_FIT] = select(following * 5 // 4 < _last_fit(counts[LENGTH]), following, 0)
        counts[_SINCE_FIT], counts[_STEPS], counts[_DIVERGED] = 0, 0, 0
    return step


@kernel
def _last_fit(length: int) -> int:
    return int(length * (1 - _FINAL_SHARE))


@kernel
def _tuned_step(warmup: Warmup, outcome: Outcome, step: float, is_final: Any) -> float:
    """Stochastic approximation on the log scale, which ends with an average."""
    counts, sums, allowed = warmup.counts, warmup.sums, 1 - warmup.target_accept
    age = counts[_SINCE_FIT]
    if counts[DONE] < 30:
        # The rejection rate goes as the square of a small step, which tells how far off it is.
        move = 0.25 * log(allowed / max(1 - outcome.acceptance, 0.01 * allowed))
        move -= select(outcome.acceptance < 0.01, 0.7, 0.0)
    else:
        excess = (1 - outcome.symmetric_acceptance + outcome.diverged) / allowed - 1
        move = max(-1.0, -excess * 0.6 / (2 + age) ** 0.5 * 0.6)
    step = min(max(step * exp(move), 1e-100), 1e3)
    if is_final and 4 * age > counts[LENGTH] - _last_fit(counts[LENGTH]):
        sums[_LOG_STEPS] += log(step)
        sums[_AVERAGED] += 1
        if counts[DONE] == counts[LENGTH]:
            step = exp(sums[_LOG_STEPS] / sums[_AVERAGED])
    return step


@kernel
def _has_settled(warmup: Warmup, count: int, change: float) -> Any:
    """Whether the density has stopped climbing, the scales are steady, and the posterior looks easy."""
    counts, half = warmup.counts, count // 2
    rise, mean, square = 0.0, 0.0, 0.0
    newest = warmup.densities[(counts[_RECORDED] - 1) % len(warmup.densities)]
    for age in range(2 * half):
        density = warmup.densities[(counts[_RECORDED] - 1 - age) % len(warmup.densities)] - newest
        rise += select(age < half, density, -density) / half
        mean += density / (2 * half)
        square += density * density / (2 * half)
    is_level = abs(rise) <= 1.2 * sqrt(square - mean * mean)
    is_easy = (counts[_STEPS] < 48 * counts[_SINCE_FIT]) & (counts[_DIVERGED] < 3)
    return is_level & is_easy & (change < 0.25)
