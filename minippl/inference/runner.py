"""Running Markov chains in rounds. After each round they have equal lengths, and can be saved and resumed."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from minippl.inference.backend import Run
from minippl.inference.chain import ChainBackend
from minippl.inference.ensemble import STATS, Job, Local, OutdatedStateError, Remote, Snapshot, Table, U, Z
from minippl.inference.outputs import Outputs
from minippl.inference.progress import Progress
from minippl.inference.rejections import Rejections
from minippl.inference.trials import Trials
from minippl.results.record import Record

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

CHECKPOINT_SECONDS = 45.0
MOST_EXTENSION = 100  # `target_ess` stops at this many times the draws asked for
_WARM_UP_ITERATIONS = 100  # a low guess, from which the first round's length follows
_BLOCK_NUMBERS = 2**19


class Extras(NamedTuple):
    """The options that only Markov chains have."""

    thin: int = 1
    target_ess: int | None = None
    evidence: bool = False
    resume: Record | None = None
    checkpoint: Callable[[Record], None] | None = None
    save_warmup: bool = False


def run_chains(backend: ChainBackend, model: Bound, run: Run, extras: Extras) -> Record:
    """Add `run.draws` draws to each chain. After Ctrl-C the record is partial, if it has any draws."""
    with Progress(run.progress) as progress:
        shown, saves = run._replace(progress=progress.is_visible), extras.save_warmup and not extras.resume
        job = Job(backend, model, shown, extras.thin, extras.evidence, saves and run.warmup != 0)
        runner = _Runner(job, extras, progress)
        try:
            runner.start()
            runner.extend(runner.earlier + run.draws)
            warnings = runner.reach(extras.target_ess) if extras.target_ess else []
            record = runner.record()
            if backend.has_trials:
                warnings += runner.trials.unvisited(record)
            else:
                from minippl.inference.unvisited import unvisited

                warnings += unvisited(job, record, [each.point for each in runner.position.snapshots])
            warnings += backend.doubts(model, run, record)
            if model.discrete_dim:
                from minippl.inference.gibbs.piles import piles
                from minippl.inference.gibbs.stuck import unreached

                warnings += piles(model, record)
                warnings += unreached(model, run, record, partial(_short_run, job))
        except KeyboardInterrupt:
            if runner.position.length == runner.earlier:
                raise
            return runner.record()._replace(partial=True)
    record = record._replace(warnings=[*record.warnings, *warnings])
    return runner.with_evidence(record) if extras.evidence else record


def _short_run(job: Job, draws: int) -> Record:
    """From the same starts and with every variable, for a check that needs some that were not kept."""
    quiet = job._replace(run=job.run._replace(keep=None, draws=draws, progress=False), thin=1)
    with Progress(False) as progress:
        runner = _Runner(quiet, Extras(), progress)
        runner.start()
        runner.extend(draws)
    return runner.record()


class _Position(NamedTuple):
    """Replaced as a whole, so that Ctrl-C never finds it half changed."""

    length: int
    snapshots: list[Snapshot]


class _Runner:
    def __init__(self, job: Job, extras: Extras, progress: Progress) -> None:
        self._job, self._extras, self._progress = job, extras, progress
        # It does not hold the runner, whose memory would then wait for the garbage collector.
        self._show_warm_up = partial(progress.show, "Warming up", total=1)
        self._outputs, run = Outputs(job.model, job.run.keep), job.run
        self.earlier = extras.resume.shape[1] if extras.resume else 0
        self._outputs.require_room(run.chains, self.earlier + run.draws)
        self._prepare(job)
        self._table = job.allocate(self._outputs, run.chains, self.earlier + run.draws)
        self.position = _Position(self.earlier, [])
        self._began = time.monotonic()
        self._next_checkpoint = self._began + CHECKPOINT_SECONDS
        self._seconds_per_draw = math.inf
        self._warnings: list[str] = []
        self._warmup = extras.resume.warmup if extras.resume else {}
        self._rejections = Rejections()
        self._restarts = extras.resume.diagnostics.get("restarts", []) if extras.resume else []

    def _prepare(self, job: Job) -> None:
        self._chains = Remote(job) if job.run.executor else Local(job, self._outputs, range(job.run.chains))
        self.trials = Trials(job, self._chains, self._outputs, self._show_warm_up)

    def start(self) -> None:
        job, resumed = self._job, self._extras.resume
        self.position = _Position(self.earlier, self._resume(resumed) if resumed else self.trials.warm_up())
        if not resumed:
            self._restarts = self.trials.restarts
            if traces := [each.warmup for each in self.position.snapshots if each.warmup]:
                length = min(len(draws) for each in traces for draws in each.values())
                self._warmup = {
                    name: np.stack([each[name][:length] for each in traces]) for name in traces[0]
                }
            if job.run.warmup is None or job.run.warmup >= _WARM_UP_ITERATIONS:
                seconds = time.monotonic() - self._began
                self._seconds_per_draw = job.thin * seconds / (job.run.warmup or _WARM_UP_ITERATIONS)

    def _resume(self, record: Record) -> list[Snapshot]:
        job = self._job
        for name, variable in record.variables.items():
            self._table[name][:, : self.earlier] = variable.draws
        for column, name in enumerate(job.backend.stats):
            self._table[STATS][:, : self.earlier, column] = record.sample_stats.get(name, np.nan)
        try:
            states = np.array(record.resume["state"], np.int64, order="C")
            return self._chains.start(list(states), self._show_warm_up)
        except OutdatedStateError:  # warm up again from the last draws, with other random numbers
            kept = {name: each.draws for name, each in record.variables.items() if each.role == "parameter"}
            init = [{name: kept[name][chain, -1] for name in kept} for chain in range(job.run.chains)]
            self._prepare(job._replace(run=job.run._replace(init=init, seed=job.run.seed + self.earlier)))
            return self.trials.warm_up()

    def extend(self, length: int) -> None:
        """The clock decides only where the rounds end, which changes no draw."""
        if length > self._table[STATS].shape[1]:
            self._widen(length)
        shortest, longest = self._chains.round_seconds
        while (done := self.position.length) < length:
            began = time.monotonic()
            seconds = min(max(shortest, (began - self._began) / 20), longest)
            count = min(max(1, int(seconds / max(self._seconds_per_draw, 1e-7))), length - done)
            into = {name: each[:, done : done + count] for name, each in self._table.items()}
            self.position = _Position(done + count, self._chains.draw(into, lambda _: self._show()))
            self._seconds_per_draw = (time.monotonic() - began) / count
            for snapshot in self.position.snapshots:
                self._rejections.add(snapshot.rejections)
            self._warnings = self._warnings or [
                text for each in self.position.snapshots for text in each.warnings
            ]
            self._show()
            self._save_if_due()

    def _show(self) -> None:
        self._progress.show("Sampling", self.position.length, self._table[STATS].shape[1])

    def _widen(self, length: int) -> None:
        wider = self._job.allocate(self._outputs, self._job.run.chains, length)
        for name, each in self._table.items():
            wider[name][:, : each.shape[1]] = each
            self._table[name] = wider[name]

    def _save_if_due(self) -> None:
        began = time.monotonic()
        if self._extras.checkpoint and began > self._next_checkpoint:
            self._extras.checkpoint(self.record()._replace(partial=True))
            now = time.monotonic()
            self._next_checkpoint = now + max(CHECKPOINT_SECONDS, 5 * (now - began))

    def reach(self, target: int) -> list[str]:
        """Sample on until every parameter has this ESS. Returns a warning if the cap comes first."""
        run = self._job.run
        cap = min(self.earlier + MOST_EXTENSION * run.draws, self._outputs.most_draws(run.chains))
        while True:
            length, (size, name) = self.position.length, _least_ess(self.record())
            if size >= target:
                return []
            if length >= cap:
                return [
                    f"The target ESS of {target:,} was not reached: {name} has {size:,.0f} at the cap of "
                    f"{cap:,} draws a chain. Carry on with --resume, or raise --draws, and with it the cap."
                ]
            self.extend(min(cap, math.ceil(length * min(max(1.1 * target / max(size, 1), 1.2), 4))))

    def record(self) -> Record:
        job, (length, snapshots) = self._job, self.position
        table: Table = {name: each[:, :length] for name, each in self._table.items()}
        stats = job.backend.stats.items()
        return job.model.record(
            {name: each for name, each in table.items() if name not in (STATS, U, Z)},
            method=job.backend.name,
            seed=job.run.seed,
            sample_stats={name: table[STATS][..., i].astype(kind) for i, (name, kind) in enumerate(stats)},
            diagnostics={
                name: [each.diagnostics[name] for each in snapshots] for name in snapshots[0].diagnostics
            }
            | ({"restarts": self._restarts} if any(self._restarts) else {}),
            warnings=[*self._warnings[:1], *self._rejections.warnings(job, length - self.earlier)],
            resume={"state": np.stack([each.words for each in snapshots])},
            dropped=self._outputs.dropped,
            warmup=self._warmup,
        )

    def with_evidence(self, record: Record) -> Record:
        from minippl.inference.particles.evidence import with_bridge

        u, z = (np.ascontiguousarray(self._table[name][:, self.earlier :]) for name in (U, Z))
        try:
            return with_bridge(record, self._job.model, u, z)
        except KeyboardInterrupt:
            return record._replace(partial=True)


def _least_ess(record: Record) -> tuple[float, str]:
    """Over the bulk and the tails of the parameters, or of whatever was kept in their place."""
    from minippl.diagnostics.convergence import FEWEST_DRAWS, diagnose

    chains, length = record.shape
    names = [name for name, each in record.variables.items() if each.role == "parameter"]
    least, block = (math.inf, ""), max(1, _BLOCK_NUMBERS // (chains * length))
    for name in names or record.variables:
        if length < FEWEST_DRAWS:
            return 0.0, name
        draws = record.variables[name].draws.reshape(chains, length, -1)
        for first in range(0, draws.shape[2], block):
            figures = diagnose(np.ascontiguousarray(draws[..., first : first + block].transpose(2, 0, 1)))
            sizes = [figures.ess_bulk, figures.ess_tail] if draws.dtype.kind == "f" else [figures.ess_bulk]
            least = min(least, (float(np.fmin.reduce(sizes, axis=None, initial=math.inf)), name))
    return least
