"""The warm-up of NUTS: when the metric is refitted, how the step size is tuned, and when to stop.

The metric is refitted ever less often, each time to the draws since the density stopped climbing. The last
stretch tunes only the step size. A default warm-up is short, and grows until the chain has settled.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from minippl.compiler.ir.arrays import Stored, zeros
from minippl.compiler.ir.calls import rare_routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, log, select, sqrt
from minippl.inference.hmc.integrator import LONGEST_TURN
from minippl.inference.hmc.metric import Metric, fit_metric
from minippl.inference.hmc.skew import fit_skews
from minippl.inference.hmc.trajectory import Outcome, Plan
from minippl.inference.hmc.vectors import aligned_zeros, padded
from minippl.rewrites.coordinates import Recent

SHORTEST, LONGEST = 150, 1500
FIRST_STEP = 0.25

QUARTER_TURN = 1.6  # the time after which a standard normal has forgotten its start

# Positions in `Warmup.counts` and `Warmup.sums`. The last four counts begin again at each fit, and the last
# three are of trees alone.
DONE, LENGTH, _NEXT_FIT, _RECORDED, _SINCE_FIT, _TREES, _STEPS, _DIVERGED = range(8)
_LOG_STEPS, _AVERAGED, _SLOWNESS, _TIME, _SUMMED, _DENSITIES, _STEEPNESSES = range(7)

_ROUGH_ITERATIONS = 30
_FEWEST_TREES, _FEWEST_FOR_SKEWS = 6, 40
_FINAL_SHARE = 0.27
_MARGIN = 0.8
_HISTORY_NUMBERS = 2**20
_SETTLED_DRAWS = 60
_CREEPING_JUMP, _BRISK_JUMP, _LONGEST_CHECKED = 0.25, 1.25, 600
_EASY_STEPS = 40  # beyond this many a transition, a longer warm-up usually pays for itself

# Whitened trajectories turn after a time of about pi, so all steps from this size to nearly twice it take
# seven leapfrogs, and from `_THREE_LEAPFROGS` on they take three.
_SEVEN_LEAPFROGS, _THREE_LEAPFROGS, LONGEST_TREE_STEP = 0.48, 0.85, 1.05


class Warmup(NamedTuple):
    counts: np.ndarray
    sums: np.ndarray
    history: np.ndarray  # a ring of recent draws, and one of their gradients
    densities: np.ndarray  # of the same draws
    longest: int
    target_accept: float
    most_steps: int  # of the mean tree, for straight runs to be made as well; 0 for plain NUTS


def new_warmup(width: int, length: int | None, target_accept: float, most_steps: int) -> Warmup:
    capacity = min(max(32, _HISTORY_NUMBERS // width), 384) if length != 0 else 0
    history, densities, sums = aligned_zeros((2, capacity, width), (capacity,), (7,))
    counts = np.array([0, SHORTEST if length is None else length, 3, 0, 0, 0, 0, 0], np.int64)
    longest = LONGEST if length is None else length
    return Warmup(counts, sums, history, densities, longest, target_accept, most_steps)


def recent_level(warmup: Warmup) -> tuple[float, float]:
    """The means of the log density and of the steepness, under the latest metric that has been used."""
    count, densities, steepnesses = warmup.sums[_SUMMED:].tolist()
    return densities / count, steepnesses / count


def recent_draws(warmup: Warmup, dim: int) -> Recent:
    """Those since the density stopped climbing, but none from the first third, when the metric was poor."""
    counts, capacity = warmup.counts, len(warmup.densities)
    recorded = counts[_RECORDED]
    rows = np.arange(max(recorded // 3, recorded - capacity), recorded) % capacity
    densities = warmup.densities[rows]
    last = densities[-max(3, len(rows) // 3) :]
    level = last.sum() / len(last)
    low = np.flatnonzero(
        densities < level - 4.5 * max((last - level) @ (last - level) / len(last), dim / 2) ** 0.5
    )
    draws, gradients = warmup.history[:, rows[low[-1] + 1 if len(low) else 0 :], :dim]
    return Recent(draws, gradients, counts[_STEPS] / max(counts[_TREES], 1), int(counts[_DIVERGED]))


@kernel
def depth_limit(warmup: Warmup, max_depth: int) -> int:
    """Long trajectories are wasted on a metric that is about to improve."""
    return min(max_depth, 3 + warmup.counts[DONE] // 12)


@kernel
def is_turning(warmup: Warmup) -> bool:
    """Whether the metric is good enough for steps that take the posterior to be a standard normal."""
    return (warmup.counts[DONE] >= _ROUGH_ITERATIONS) & (warmup.most_steps > 0)


@kernel
def longest_run(warmup: Warmup) -> float:
    """The time of the longest straight run, from the trees under the last metric. It is 0 for no runs."""
    counts, trees = warmup.counts, warmup.counts[_TREES]
    is_known = (counts[DONE] > _last_fit(counts[LENGTH])) & (trees >= _FEWEST_TREES) & (counts[LENGTH] >= 100)
    is_easy = (counts[_STEPS] < warmup.most_steps * trees) & (counts[_DIVERGED] < 2)
    # Trees turn with the quickest directions. A slow one gains about as much from a longer run as that costs.
    time = max(2.5 * (1 + warmup.sums[_SLOWNESS]), 0.75 * warmup.sums[_TIME] / trees - QUARTER_TURN)
    return select(is_known & is_easy, time, 0.0)


@rare_routine
def adapt(warmup: Warmup, metric: Metric, point: Stored, plan: Plan, outcome: Outcome, step: float) -> float:
    """Learn from one transition. Returns the next step size."""
    counts, capacity, width = warmup.counts, len(warmup.densities), padded(len(metric.scale))
    counts[DONE] += 1
    counts[_SINCE_FIT] += 1
    if plan.straight == 0:
        counts[_TREES] += 1
        counts[_STEPS] += outcome.steps
        counts[_DIVERGED] += outcome.diverged
        warmup.sums[_TIME] += (outcome.steps + 1) * plan.stride.step
    for column, figure in (
        (_SUMMED, 1.0),
        (_DENSITIES, outcome.log_density),
        (_STEEPNESSES, outcome.steepness),
    ):
        warmup.sums[column] = figure + select(counts[_SINCE_FIT] > 1, warmup.sums[column], 0.0)
    done, last_fit = counts[DONE], _last_fit(counts[LENGTH])
    step = _tuned_step(warmup, outcome, step)
    if done % (1 + done // (2 * capacity)) == 0:
        row = counts[_RECORDED] % capacity
        for kind in range(2):
            warmup.history[kind, row, :width] = point[kind]
        warmup.densities[row] = outcome.log_density
        counts[_RECORDED] += 1
    if done == counts[LENGTH]:
        jump = _least_jump(warmup, metric.dim)
        warmup.sums[_SLOWNESS] = min(max(3 * (_BRISK_JUMP - jump), 0.0), 1.2)
        if jump < _CREEPING_JUMP and done < min(warmup.longest, _LONGEST_CHECKED):  # an unlucky metric
            counts[LENGTH], warmup.sums[:_TIME] = counts[LENGTH] * 3 // 2, 0.0
            return step
    if done > last_fit:
        return _averaged_step(warmup, step)
    if done >= 3 and (done == counts[_NEXT_FIT] or done == last_fit):
        count = _level_draws(warmup, width)
        # Until the end, a correction is worth fitting only if trajectories would be long without it.
        is_needed = (metric.rank[0] > 0) | (not _is_cheap(warmup))
        corrects = (done == last_fit) | (is_needed & (count > min(width // 4, 40)))
        if done == last_fit and count >= _FEWEST_FOR_SKEWS and warmup.most_steps > 0:
            fit_skews(metric.skews, warmup.history, counts[_RECORDED] - 1, count)
        change = fit_metric(metric, warmup.history, counts[_RECORDED] - 1, count, corrects)
        if done == last_fit and not _has_settled(warmup, metric, count, change):
            counts[LENGTH] = min(counts[LENGTH] * 3 // 2, warmup.longest)
        following = done + max(3, done // 3)
        counts[_NEXT_FIT] = select(following * 6 // 5 < _last_fit(counts[LENGTH]), following, 0)
        counts[_SINCE_FIT:], warmup.sums[_TIME] = 0, 0.0
    return step


@kernel
def _last_fit(length: int) -> int:
    return int(length * (1 - _FINAL_SHARE))


@kernel
def _is_cheap(warmup: Warmup) -> bool:
    return warmup.counts[_STEPS] < min(12, 4 + warmup.counts[DONE] // 8) * warmup.counts[_SINCE_FIT]


@kernel
def _level_draws(warmup: Warmup, width: int) -> int:
    """How many of the latest draws come after the last one whose density was far below the present ones."""
    recorded, capacity = warmup.counts[_RECORDED], len(warmup.densities)
    most = min(capacity, max(3, recorded * 5 // 6))
    count, newest = max(3, most // 5), warmup.densities[(recorded - 1) % capacity]
    mean, square = 0.0, 0.0
    for age in range(count):
        density = warmup.densities[(recorded - 1 - age) % capacity] - newest
        mean += density / count
        square += density * density / count
    floor = newest + mean - 4.5 * sqrt(max(0.5 * width, square - mean * mean))
    while count < most and warmup.densities[(recorded - 1 - count) % capacity] > floor:
        count += 1
    return count


@rare_routine
def _least_jump(warmup: Warmup, dim: int) -> float:
    """The slowest coordinate's mean squared jump under the last metric: 2 variances if independent."""
    width, newest, capacity = padded(dim), warmup.counts[_RECORDED] - 1, len(warmup.densities)
    count, least = min(warmup.counts[_SINCE_FIT], capacity - 1, newest), 2.0
    sums, squares, jumps = zeros(width), zeros(width), zeros(width)
    for age in range(count):
        for i in range(width):
            first, draw, earlier = [warmup.history[0, (newest - k) % capacity, i] for k in (0, age, age + 1)]
            sums[i] += draw - first
            squares[i] += (draw - first) ** 2
            jumps[i] += (draw - earlier) ** 2
    for i in range(dim):
        spread = squares[i] - sums[i] ** 2 / count
        least = select(jumps[i] < least * spread, jumps[i] / spread, least)
    return least


@kernel
def _has_settled(warmup: Warmup, metric: Metric, count: int, change: float) -> bool:
    """Whether the density has been level for a while, the scales are steady, and the posterior looks easy."""
    counts = warmup.counts
    # A correction takes about as many draws as dimensions to learn, which short trajectories do not repay.
    needed = select((metric.rank[0] > 0) & (not _is_cheap(warmup)), min(len(metric.scale), 200), 0)
    is_level = count >= min(max(_SETTLED_DRAWS, needed), len(warmup.densities))
    is_easy = (counts[_STEPS] < _EASY_STEPS * counts[_SINCE_FIT]) & (counts[_DIVERGED] < 2)
    return is_level & is_easy & (change < 0.2)


@kernel
def _tuned_step(warmup: Warmup, outcome: Outcome, step: float) -> float:
    """Stochastic approximation on the log scale, whose gain is renewed with each metric."""
    counts, allowed = warmup.counts, 1 - warmup.target_accept
    if counts[DONE] < _ROUGH_ITERATIONS:
        # The rejection rate goes as the square of a small step, which tells how far off it is.
        move = 0.25 * log(allowed / max(1 - outcome.acceptance, 0.01 * allowed))
        move -= select(outcome.acceptance < 0.01, 0.7, 0.0)
    else:
        excess = (1 - outcome.symmetric_acceptance) / allowed - 1
        move = max(-0.7, -0.3 * excess / sqrt(2.0 + counts[_SINCE_FIT]))
    longest = select(
        longest_run(warmup) > 0, LONGEST_TURN, select(is_turning(warmup), LONGEST_TREE_STEP, 1e3)
    )
    return min(max(step * exp(move), 1e-100), longest)


@kernel
def _averaged_step(warmup: Warmup, step: float) -> float:
    """At the very end, the mean of the last stretch, less a margin for places that it has not seen."""
    counts, sums = warmup.counts, warmup.sums
    if 5 * counts[_SINCE_FIT] > counts[LENGTH] - _last_fit(counts[LENGTH]):
        sums[_LOG_STEPS] += log(step)
        sums[_AVERAGED] += 1
    if counts[DONE] < counts[LENGTH]:
        return step
    mean = exp(sums[_LOG_STEPS] / sums[_AVERAGED])
    if longest_run(warmup) > 0:
        return _MARGIN * mean
    mean = min(mean, LONGEST_TREE_STEP)
    # The margin is waived where it would lengthen the trajectories of a posterior that is close to normal.
    floor = select(mean > 0.9 * _SEVEN_LEAPFROGS, min(mean, _SEVEN_LEAPFROGS), 0.0)
    return select(mean > _THREE_LEAPFROGS, mean, max(_MARGIN * mean, floor))
