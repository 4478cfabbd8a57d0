"""The chains of one run, advanced together in this process or on the workers of an executor."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.codegen.workspace import Workspace
from minippl.errors import DataError
from minippl.inference.backend import Run
from minippl.inference.chain import Batch, Chain, ChainBackend
from minippl.inference.outputs import GENERATING, Outputs
from minippl.inference.starts import find_start
from minippl.inference.threads import TICK, check, on_threads

if TYPE_CHECKING:
    from minippl.posterior import Posterior

# Draws by name, of shape (chain, draw, ...). No variable's name begins with an underscore, as these do.
Table = dict[str, np.ndarray]
STATS, U, Z = "_stats", "_u", "_z"

_ALL = 2**40


class Job(NamedTuple):
    """All that a worker needs to know."""

    backend: ChainBackend
    posterior: Posterior
    run: Run
    thin: int
    init: Mapping[str, Any] | None
    keeps_points: bool

    def allocate(self, outputs: Outputs, *shape: int) -> Table:
        table = outputs.allocate(*shape) | {STATS: np.empty((*shape, len(self.backend.stats)))}
        if self.keeps_points:
            model = self.posterior.native
            table |= {U: np.empty((*shape, model.dim)), Z: np.empty((*shape, model.discrete_dim), np.int64)}
        return table


class Snapshot(NamedTuple):
    """A chain between two rounds."""

    words: np.ndarray  # its whole state, and a checksum
    diagnostics: Mapping[str, Any]
    warnings: Sequence[str]


class _Walker:
    """A chain and its random numbers."""

    def __init__(self, job: Job, outputs: Outputs, number: int) -> None:
        self._job, self._outputs = job, outputs
        self.workspaces = Workspace((job.run.seed, number)), Workspace((job.run.seed, number, GENERATING))
        self.share = 0.0  # of warm-up
        self._chain: Chain

    def start(self, words: np.ndarray | None) -> Snapshot:
        """Warm up, or else take over a saved state."""
        job, model = self._job, self._job.posterior.native
        if words is None:
            u, z = find_start(job.posterior, self.workspaces[0], job.init, "gradients" in job.backend.needs)
        else:
            _require_intact(
                words.size > model.dim + model.discrete_dim and words[-1] == _checksum(words[:-1])
            )
            u, z = words[: model.dim].view(float), words[model.dim :][: model.discrete_dim]
        self._start = u, z
        self._chain = job.backend.chain(job.posterior, job.run, self.workspaces[0], u.copy(), z.copy())
        if words is None:
            self._warm_up()
        else:
            self._restore(words)
        return self._snapshot()

    def _warm_up(self) -> None:
        count, most = 1 if self._job.run.progress else _ALL, 1
        while self.share < 1:
            began = time.monotonic()
            left = self._chain.warm_up(count)
            check(self._job.posterior, self.workspaces[0])
            most = max(most, left)
            self.share = 1 - left / most
            count = min(_ALL, 4 * count) if time.monotonic() - began < TICK / 4 else count

    def draw(self, into: Table) -> Snapshot:
        job, model, count = self._job, self._job.posterior.native, len(into[STATS])
        rows = min(count, self._outputs.batch_rows)
        u, z = np.empty((rows, model.dim)), np.empty((rows, model.discrete_dim), np.int64)
        for first in range(0, count, rows):
            part = slice(first, min(count, first + rows))
            batch = Batch(u[: part.stop - first], z[: part.stop - first], into[STATS][part], job.thin)
            self._chain.draw(batch)
            check(job.posterior, self.workspaces[0])
            self._outputs.write(batch.u, batch.z, self.workspaces[1], into, first)
            if job.keeps_points:
                into[U][part], into[Z][part] = batch.u, batch.z
        return self._snapshot()

    def _state(self) -> list[np.ndarray]:
        return [*self._start, *(each.random_state for each in self.workspaces), *self._chain.state()]

    def _snapshot(self) -> Snapshot:
        words = np.concatenate([*(each.view(np.int64).ravel() for each in self._state()), [0]])
        words[-1] = _checksum(words[:-1])
        return Snapshot(words, self._chain.diagnostics(), self._outputs.faults[:1])

    def _restore(self, words: np.ndarray) -> None:
        state, first = self._state(), 0
        _require_intact(words.size == 1 + sum(each.size for each in state))
        for each in state:
            each[...] = words[first : first + each.size].view(each.dtype).reshape(each.shape)
            first += each.size


def _checksum(words: np.ndarray) -> int:
    return int(words.sum())


def _require_intact(condition: bool) -> None:
    if not condition:
        raise DataError(
            "Cannot resume: the saved state is damaged, or comes from another version of minippl."
        )


class Local:
    """Chains on the threads of this process."""

    round_seconds = 0.25, 5.0  # the shortest and the longest

    def __init__(self, job: Job, outputs: Outputs, numbers: Sequence[int]) -> None:
        self._jobs = job.run.jobs
        self._walkers = [_Walker(job, outputs, number) for number in numbers]

    def start(self, states: Sequence[Any], show: Callable[[float], None]) -> list[Snapshot]:
        def tick() -> None:
            show(sum(each.share for each in self._walkers) / len(self._walkers))

        return self._each(lambda i: self._walkers[i].start(states[i]), tick)

    def draw(self, into: Table, tick: Callable[[], None]) -> list[Snapshot]:
        return self._each(lambda i: self._walkers[i].draw({name: into[name][i] for name in into}), tick)

    def _each(self, work: Callable[[int], Snapshot], tick: Callable[[], None]) -> list[Snapshot]:
        workspaces = [each for walker in self._walkers for each in walker.workspaces]
        return on_threads(work, len(self._walkers), self._jobs, workspaces, tick)


class Remote:
    """Chains on an executor. A task carries its chain's state, so any worker may take or retake it."""

    round_seconds = 2.0, 20.0

    def __init__(self, job: Job) -> None:
        self._executor = job.run.executor
        self._job = job._replace(run=job.run._replace(executor=None, progress=False))
        self._states: Sequence[Any] = ()

    def start(self, states: Sequence[Any], show: Callable[[float], None]) -> list[Snapshot]:
        self._states = states
        return self._each(0, {}, show)

    def draw(self, into: Table, tick: Callable[[], None]) -> list[Snapshot]:
        return self._each(into[STATS].shape[1], into, lambda share: tick())

    def _each(self, count: int, into: Table, show: Callable[[float], None]) -> list[Snapshot]:
        from concurrent.futures import wait

        pending, snapshots = {}, {}
        try:
            for number, words in enumerate(self._states):
                pending[self._executor.submit(_advance, self._job, number, words, count)] = number
            while pending:
                for future in wait(pending, timeout=TICK).done:
                    number = pending.pop(future)
                    snapshots[number], table = future.result()
                    for name in into:
                        into[name][number] = table[name][0]
                show(len(snapshots) / len(self._states))
        finally:
            for future in pending:
                future.cancel()
        self._states = [snapshots[number].words for number in sorted(snapshots)]
        return [snapshots[number] for number in sorted(snapshots)]


def _advance(job: Job, number: int, words: np.ndarray | None, count: int) -> tuple[Snapshot, Table]:
    outputs = Outputs(job.posterior, job.run.keep)
    chains, table = Local(job, outputs, [number]), job.allocate(outputs, 1, count)
    snapshots = chains.start([words], lambda share: None)
    return (chains.draw(table, lambda: None) if count else snapshots)[0], table
