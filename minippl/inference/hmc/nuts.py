"""`nuts`: the No-U-Turn Sampler. One native loop makes whole batches of iterations, warm-up included."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.native import Closure, Described, native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import ceil, select, sqrt
from minippl.inference.backend import Option, Run, between, one_of, whole_number
from minippl.inference.chain import Batch, Chain, ChainBackend, Point, Standing
from minippl.inference.hierarchies import AdaptiveChain, centred_hierarchies, prepare_rewrites
from minippl.inference.hmc.integrator import Target, stride_of
from minippl.inference.hmc.metric import FORMS, Metric, form_of, log_volume, new_metric
from minippl.inference.hmc.trajectory import Plan, new_tree, transition
from minippl.inference.hmc.vectors import aligned_zeros, padded
from minippl.inference.hmc.warmup import (
    DONE,
    FIRST_STEP,
    LENGTH,
    LONGEST_TREE_STEP,
    QUARTER_TURN,
    SHORTEST,
    Warmup,
    adapt,
    depth_limit,
    is_turning,
    longest_run,
    new_warmup,
    recent_draws,
    recent_level,
)
from minippl.library.random import uniform
from minippl.rewrites.coordinates import Recent

if TYPE_CHECKING:
    from minippl.results.record import Record
    from minippl.runtime.bound import Bound

_STEP, _LOG_DENSITY, _LONGEST_RUN, _IS_TURNING = range(4)
_STEEP = 1e8  # a gradient at the start


class Nuts(ChainBackend):
    name = "nuts"
    needs = ("gradients",)
    options = (
        Option("target_accept", between(0, 1), 0.8, "higher values take smaller steps, and diverge less"),
        Option("max_depth", whole_number(1, 20), 10, "a trajectory doubles at most this many times"),
        Option("max_halvings", whole_number(0, 20), 10, "a step that is too long is halved this many times"),
        Option("tree_every", whole_number(1, 100), 8, "one transition in this many builds a tree"),
        Option("metric", one_of(*FORMS), "auto", "auto, diagonal, dense or low-rank"),
    )
    stats: Mapping[str, type] = {
        "lp": float, "energy": float, "tree_depth": int, "n_steps": int, "diverging": bool,
        "acceptance_rate": float, "step_size": float, "steepness": float,
    }  # fmt: skip
    has_trials = True

    def prepare(self, model: Bound, run: Run) -> None:
        compile_kernel(model.gradient)
        prepare_rewrites(model)

    def smooth_density(self, model: Bound) -> Closure:
        return model.gradient

    def chain(self, model: Bound, run: Run, workspace: Workspace, u: np.ndarray, z: np.ndarray) -> Chain:
        return AdaptiveChain(NutsChain, model, model.gradient, u, z, workspace, run.warmup, run.options)

    def doubts(self, model: Bound, run: Run, record: Record) -> list[str]:
        return centred_hierarchies(model, record)


def compile_kernel(gradient: Closure) -> None:
    """Compile the sampler, by way of a chain that never runs."""
    if not native(_iterate).is_compiled:
        options = {option.name: option.default for option in Nuts.options}
        chain = NutsChain(gradient, np.empty(0), np.empty(0, np.int64), Workspace(), 0, options)
        native(_iterate).bind(chain._workspace, chain._sampler, chain._warmup, 0, _NO_BATCH)


class _Sampler(NamedTuple):
    target: Target
    between: int
    redraw: int
    max_depth: int
    max_halvings: int
    tree_every: int
    point: Any  # the position, and the gradient there
    numbers: np.ndarray  # of which the step size is 0 until the chain has begun
    metric: Metric


class NutsChain(Chain):
    """`between(u, z)`, which returns 0 unless it changed either, precedes each transition, and
    `redraw(u, z)` each draw.
    """

    def __init__(
        self,
        gradient: Closure,
        u: np.ndarray,
        z: np.ndarray,
        workspace: Workspace,
        warmup: int | None,
        options: Mapping[str, Any],
        between: Closure | None = None,
        redraw: Closure | None = None,
    ) -> None:
        metric = new_metric(len(u), options["metric"])
        point, numbers = aligned_zeros((2, len(metric.scale)), (4,))
        point[0, : len(u)] = u
        first, second = (0 if each is None else each.address for each in (between, redraw))
        self._closures, self._workspace = (gradient, between, redraw), workspace
        target = Target(gradient.address, len(u), z)
        limits = options["max_depth"], options["max_halvings"], options["tree_every"]
        self._sampler = _Sampler(target, first, second, *limits, point, numbers, metric)
        self._described = Described(self._sampler)
        # Trees that may reach their limit are all built, so that the user hears of it.
        most_steps = 2 ** options["max_depth"] // 3 if options["tree_every"] > 1 else 0
        self._warmup = Described(new_warmup(len(metric.scale), warmup, options["target_accept"], most_steps))
        self._counts = self._warmup.value.counts
        self.trial_length = SHORTEST if self._counts[LENGTH] >= SHORTEST else 0

    def _approach(self) -> None:
        """Far from the posterior, as with data in very small units, trajectories make a poor optimiser."""
        sampler, gradient, (_, dim, z) = self._sampler, self._closures[0], self._sampler.target
        gradient(self._workspace, sampler.point[0], z, slope := sampler.point[1])
        if math.hypot(*slope.tolist()) > _STEEP:
            from minippl.inference.optimize.lbfgs import Effort, climb

            # It stops well short of the mode, which may be the neck of a funnel.
            effort = Effort(gain=30.0 * (dim + 10), gradients=2000, memory=8)
            top = climb(gradient, self._workspace, sampler.point[:1, :dim], z, effort)
            if top.value[0] > -np.inf:
                sampler.point[0, :dim], sampler.metric.scale[:dim] = top.u[0], np.sqrt(top.variance[0])

    def warm_up(self, count: int) -> int:
        if self._counts[DONE] == 0 < self._counts[LENGTH]:
            self._approach()
        native(_iterate)(self._workspace, self._described, self._warmup, count, _NO_BATCH)
        return int(self._counts[LENGTH] - self._counts[DONE])

    def recent(self) -> Recent:
        return recent_draws(self._warmup.value, self._sampler.target.dim)

    def standing(self) -> Standing:
        target, (density, steepness) = self._sampler.target, recent_level(self._warmup.value)
        # The volume leaves out discrete unknowns, which matters unless they are summed out.
        swept = len(target.z) if self._sampler.between and not self._sampler.redraw else 0
        # A chain that has since gone down a funnel has less room than its metric says, and steeper ground.
        shrinkage = 0.5 * target.dim * math.log(max(steepness / max(target.dim, 1), 1e-2))
        volume = log_volume(self._sampler.metric) - shrinkage
        return Standing(density, density + volume, 7 + target.dim / 2 + 2 * swept)

    def position(self) -> Point:
        target = self._sampler.target
        return self._sampler.point[0, : target.dim].copy(), target.z.copy()

    def draw(self, batch: Batch) -> None:
        self._warmup = _NO_WARM_UP  # frees the history
        native(_iterate)(self._workspace, self._described, _NO_WARM_UP, 0, batch)

    def state(self) -> Sequence[np.ndarray]:
        sampler, metric = self._sampler, self._sampler.metric
        position = sampler.point, sampler.target.z, sampler.numbers
        skews = metric.skews.used, metric.skews.places, metric.skews.shapes[:, :3]
        return [*position, self._counts, metric.scale, metric.rank, metric.corrections, *skews]

    def diagnostics(self) -> Mapping[str, Any]:
        return {
            "step_size": float(self._sampler.numbers[_STEP]),
            "metric": form_of(self._sampler.metric),
            "warmup": int(self._counts[DONE]),
        }


_NO_BATCH = Described(Batch(np.empty((0, 0)), np.empty((0, 0), np.int64), np.empty((0, 0)), 1))
_NO_WARM_UP = Described(new_warmup(1, 0, 0.8, 0))


@kernel
def _iterate(sampler: _Sampler, warmup: Warmup, warmup_count: int, batch: Batch) -> None:
    """Make up to `warmup_count` iterations of warm-up, or else fill the batch."""
    target, metric, width = sampler.target, sampler.metric, padded(len(sampler.metric.scale))
    point, tree = sampler.point[:, :width], new_tree(width, sampler.max_depth)
    step, log_density = sampler.numbers[_STEP], sampler.numbers[_LOG_DENSITY]
    if step == 0:
        step, log_density = FIRST_STEP, call_closure(target.gradient, point[0], target.z, point[1])
        for i in range(target.dim):
            guess = 1 / sqrt(1 + min(1e100, abs(point[1, i])))
            metric.scale[i] = select(metric.scale[i] > 0, metric.scale[i], guess)
    row, made, diverged = 0, 0, 0
    while row < len(batch.u) or (made < warmup_count and warmup.counts[DONE] < warmup.counts[LENGTH]):
        if sampler.between != 0 and call_closure(sampler.between, point[0], target.z) != 0:
            log_density = call_closure(target.gradient, point[0], target.z, point[1])
        plan = _plan(sampler, warmup, warmup_count > 0, step)
        outcome = transition(target, metric, tree, point, log_density, plan)
        log_density, diverged = outcome.log_density, diverged | outcome.diverged
        made += 1
        if warmup_count > 0:
            step = adapt(warmup, metric, point, plan, outcome, step)
            sampler.numbers[_LONGEST_RUN] = longest_run(warmup)
            sampler.numbers[_IS_TURNING] = is_turning(warmup)
            if metric.rank[0] == 0:
                tree.ends.correction[:] = 0.0
        elif made == batch.thin:
            if sampler.redraw != 0:
                call_closure(sampler.redraw, point[0], target.z)
            batch.u[row] = point[0]
            batch.z[row] = target.z
            # Thinning hides no divergence: a draw is marked if any transition that led to it diverged.
            figures = (*outcome[:4], diverged, outcome.acceptance, step, outcome.steepness)
            for column, figure in enumerate(figures):
                batch.stats[row, column] = figure
            row, made, diverged = row + 1, 0, 0
    sampler.numbers[_STEP], sampler.numbers[_LOG_DENSITY] = step, log_density


@kernel
def _plan(sampler: _Sampler, warmup: Warmup, is_warming: bool, step: float) -> Plan:
    """It depends on chance alone, and never on where the chain is."""
    longest, is_turn, straight = sampler.numbers[_LONGEST_RUN], int(sampler.numbers[_IS_TURNING]), 0
    if longest > 0 and uniform() * sampler.tree_every > 1:
        time = QUARTER_TURN + uniform() * (longest - QUARTER_TURN)
        steps = min(max(ceil(time / step - 0.25), 1.0), (1 << sampler.max_depth) - 1.0)
        step, straight = min(step, time / steps), int(steps)
    elif is_turn:
        step = min(step, LONGEST_TREE_STEP)
    max_depth = select(is_warming, depth_limit(warmup, sampler.max_depth), sampler.max_depth)
    return Plan(stride_of(step, is_turn), straight, max_depth, select(is_warming, 0, sampler.max_halvings))
