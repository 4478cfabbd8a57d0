"""Gibbs sampling: each unknown in turn is drawn from its full conditional, or moved by a slice step."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.conditionals.collapsed import CollapsedSweep
from minippl.conditionals.plan import discrete_updates
from minippl.conditionals.sweep import SCANS, Steps, sweep_once
from minippl.errors import InferenceError
from minippl.inference.backend import Option, Run, one_of
from minippl.inference.chain import Batch, Chain, ChainBackend, Point
from minippl.inference.gibbs.joint import JointMoves, is_due
from minippl.inference.gibbs.marginal import block_among, in_windows, window_block
from minippl.inference.gibbs.underflow import underflows
from minippl.lowering import entries
from minippl.results.record import Record
from minippl.runtime.bound import Bound

WARMUP = 500
SCAN = Option("scan", one_of(*SCANS), "fixed", "the order of the updates in a sweep: fixed or random")
_NO_BATCH = Batch(np.empty((0, 0)), np.empty((0, 0), np.int64), np.empty((0, 0)), 1)


class Gibbs(ChainBackend):
    name = "gibbs"
    needs = ("conditionals",)
    options = (SCAN,)

    def prepare(self, model: Bound, run: Run) -> None:
        GibbsChain(
            model, Workspace(), np.zeros(model.dim), np.zeros(model.discrete_dim, np.int64), 0
        ).warm_up(0)

    def chain(self, model: Bound, run: Run, workspace: Workspace, u: np.ndarray, z: np.ndarray) -> Chain:
        warmup = WARMUP if run.warmup is None else run.warmup
        return GibbsChain(model, workspace, u, z, warmup, run.options["scan"])

    def doubts(self, model: Bound, run: Run, record: Record) -> list[str]:
        return [*super().doubts(model, run, record), *underflows(model, record)]


class _Around(NamedTuple):
    """The maps between x and u, and the joint moves, which work on u."""

    constrain: Any
    unconstrain: Any
    moves: Any
    counts: Any
    u: Any


class GibbsChain(Chain):
    """Its state is on the constrained scale."""

    def __init__(
        self,
        model: Bound,
        workspace: Workspace,
        u: np.ndarray,
        z: np.ndarray,
        warmup: int,
        scan: str = "fixed",
    ) -> None:
        x = np.zeros(model.constrained_dim)
        model.closure(entries.constrain)(Workspace(), u, z, x)
        blocks = block_among(model, discrete_updates(model)), window_block(model)
        self._sweep = CollapsedSweep(model, x, z, warmup, scan, blocks)
        self._workspace, self._unconstrain = workspace, model.closure(entries.unconstrain)
        self._moves = JointMoves(model, discrete_updates(model), warmup, in_windows(model))
        maps = model.closure(entries.constrain).address, self._unconstrain.address
        self._around = _Around(*maps, self._moves.address, self._moves.counts, np.zeros(model.dim))

    def warm_up(self, count: int) -> int:
        return self._moves.warm_up(count, self._warm_up)

    def _warm_up(self, count: int) -> int:
        sweep = self._sweep
        count = min(count, sweep.warmup_left)
        if (first := sweep.until_judged) <= count:
            self._run(int(first), _NO_BATCH)
            sweep.judge()
            count -= int(first)
        self._run(count, _NO_BATCH)
        return sweep.warmup_left

    def draw(self, batch: Batch) -> None:
        self._sweep.add_steps()
        self._run(0, batch)

    def _run(self, count: int, batch: Batch) -> None:
        sweep = self._sweep
        lost = native(_iterate)(self._workspace, sweep.steps, self._around, sweep.x, sweep.z, count, batch)
        sweep.raise_if_failed()
        if lost > 0:
            raise InferenceError(
                "A draw lies so near the edge of its support that it has no unconstrained value.",
                hint="The posterior may be improper. Try priors that are less vague.",
            )

    def position(self) -> Point:
        u, z = np.full(len(self._around.u), np.nan), self._sweep.z.copy()
        self._unconstrain(Workspace(), self._sweep.x, z, u)
        return u, z

    def state(self) -> Sequence[np.ndarray]:
        return [*self._sweep.state(), *self._moves.state()]


@kernel
def _iterate(steps: Steps, around: _Around, x: Stored, z: Stored, count: int, batch: Batch) -> int:
    """Make `count` sweeps, or else fill the batch. The result is 1 if a draw could not be unconstrained."""
    for made in range(count + len(batch.u) * batch.thin):
        if not sweep_once(steps):
            return 0
        is_moving = around.moves != 0 and is_due(around.counts)
        is_moving = is_moving and call_closure(around.unconstrain, x, z, around.u) > -math.inf
        if is_moving and call_closure(around.moves, around.u, z) > 0:
            call_closure(around.constrain, around.u, z, x)
        if count == 0 and (made + 1) % batch.thin == 0:
            row = made // batch.thin
            if call_closure(around.unconstrain, x, z, batch.u[row]) == -math.inf:
                return 1
            batch.z[row] = z
    return 0
