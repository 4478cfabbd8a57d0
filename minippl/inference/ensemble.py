"""The chains of one run, advanced together in this process or on the workers of an executor."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.workspace import Failure, Workspace
from minippl.errors import DataError, InferenceError, MinipplError
from minippl.inference.backend import Run
from minippl.inference.chain import Batch, Chain, ChainBackend, Point, Standing
from minippl.inference.outputs import GENERATING, Outputs
from minippl.inference.starts import find_start
from minippl.inference.threads import TICK, Result, check, on_threads

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

# Draws by name, of shape (chain, draw, ...). No variable's name begins with an underscore, as these do.
Table = dict[str, np.ndarray]
STATS, U, Z = "_stats", "_u", "_z"
Show = Callable[[float], None]  # takes the share of the work that is done

_ALL = 2**40


class Job(NamedTuple):
    """All that a worker needs to know."""

    backend: ChainBackend
    model: Bound
    run: Run
    thin: int
    keeps_points: bool
    saves_warmup: bool = False

    def allocate(self, outputs: Outputs, *shape: int) -> Table:
        table = outputs.allocate(*shape) | {STATS: np.empty((*shape, len(self.backend.stats)))}
        if self.keeps_points:
            model = self.model
            table |= {U: np.empty((*shape, model.dim)), Z: np.empty((*shape, model.discrete_dim), np.int64)}
        return table


class Attempt(NamedTuple):
    restarts: int
    start: Point | None  # or else one is found


class OutdatedStateError(DataError):
    """A saved state is intact, but the sampler or the rewrites have changed since."""


class Snapshot(NamedTuple):
    """A chain between two rounds."""

    words: np.ndarray  # its whole state, and a checksum
    diagnostics: Mapping[str, Any]
    warnings: Sequence[str]
    standing: Standing | None = None  # at the end of a warm-up that outlasted its trial
    warmup: Table | None = None  # its draws, if they are saved
    rejections: Sequence[tuple[int, Failure]] = ()  # in the last round of draws
    point: Point | None = None  # the last draw, if the method has no trials


class _Walker:
    """A chain and its random numbers."""

    def __init__(self, job: Job, outputs: Outputs, number: int) -> None:
        self._job, self._outputs, self._number = job, outputs, number
        self.workspaces = Workspace((job.run.seed, number)), Workspace((job.run.seed, number, GENERATING))
        self.share = 0.0  # of warm-up
        self._chain: Chain

    def try_out(self, attempt: Attempt) -> Standing | None:
        """Begin afresh, and make the first iterations of warm-up."""
        job, workspace = self._job, self.workspaces[0]
        if attempt.restarts:
            workspace.seed((job.run.seed, self._number, GENERATING + attempt.restarts))
        if attempt.start:
            self._begin(*attempt.start)
        else:
            init = job.run.init[self._number] if job.run.init else None
            self._begin(*find_start(job.model, workspace, init, "gradients" in job.backend.needs))
        self._warm_up(self._chain.trial_length)
        return self._standing()

    @property
    def is_ready(self) -> bool:
        return self.share == 1 and not self._trace

    def _standing(self) -> Standing | None:
        standing = self._chain.standing() if self._chain.trial_length else None
        return standing and standing._replace(point=self._chain.position())

    def start(self, words: np.ndarray | None) -> Snapshot:
        """Finish warm-up, or else take over a saved state."""
        if words is not None:
            self._restore(words)
            return self._snapshot()
        has_more = self.share < 1
        self._warm_up(_ALL)
        standing = self._standing() if has_more else None
        return self._snapshot()._replace(standing=standing, warmup=self._warmup_draws())

    def _warmup_draws(self) -> Table | None:
        if not self._trace:
            return None
        u, z = map(np.concatenate, zip(*self._trace, strict=True))
        draws, seed = self._outputs.allocate(len(u)), (self._job.run.seed, self._number, -GENERATING)
        # Its own outputs and random numbers, so that saving changes no draw and no warning.
        Outputs(self._job.model, self._job.run.keep).write(u, z, Workspace(seed), draws)
        return draws

    def _begin(self, u: np.ndarray, z: np.ndarray) -> None:
        job, self._start, self.share, self._longest = self._job, (u, z), 0.0, 1
        self._chain = job.backend.chain(job.model, job.run, self.workspaces[0], u.copy(), z.copy())
        self._trace: list[Point] = [(u[None], z[None])] if job.saves_warmup else []

    def _warm_up(self, most: int) -> None:
        count = 1 if self._job.run.progress or self._trace else most
        while self.share < 1 and most:
            began = time.monotonic()
            left = self._chain.warm_up(count)
            check(self._job.model, self.workspaces[0])
            self._longest, most = max(self._longest, left + 1), most - count
            self.share = 1 - left / self._longest
            if self._trace:
                self._trace.append(self._chain.last_points())
            elif time.monotonic() - began < TICK / 4:
                count *= 4
            count = min(most, count)

    def draw(self, into: Table) -> Snapshot:
        job, model, count = self._job, self._job.model, len(into[STATS])
        rows = min(count, self._outputs.batch_rows)
        u, z = np.empty((rows, model.dim)), np.empty((rows, model.discrete_dim), np.int64)
        self.workspaces[0].take_tally()  # warm-up roams where rejections mean nothing
        for first in range(0, count, rows):
            part = slice(first, min(count, first + rows))
            batch = Batch(u[: part.stop - first], z[: part.stop - first], into[STATS][part], job.thin)
            self._chain.draw(batch)
            check(job.model, self.workspaces[0])
            self._outputs.write(batch.u, batch.z, self.workspaces[1], into, first)
            if job.keeps_points:
                into[U][part], into[Z][part] = batch.u, batch.z
        point = None if job.backend.has_trials else self._chain.position()
        return self._snapshot()._replace(rejections=self.workspaces[0].take_tally(), point=point)

    def _state(self) -> list[np.ndarray]:
        return [*self._start, *(each.random_state for each in self.workspaces), *self._chain.state()]

    def _snapshot(self) -> Snapshot:
        state = b"".join([each.tobytes() for each in self._state()])
        words = np.frombuffer(bytearray(state) + bytes(8), np.int64)
        words[-1] = _checksum(words)
        return Snapshot(words, self._chain.diagnostics(), self._outputs.faults[:1])

    def _restore(self, words: np.ndarray) -> None:
        model = self._job.model
        if words.size < 2 or words[-1] != _checksum(words[:-1]):
            raise DataError("Cannot resume: the saved state is damaged.")
        u, z = words[: model.dim].view(float), words[model.dim :][: model.discrete_dim]
        # The sampler must not see ints that are out of range, as those of another layout may be.
        is_short = model.dim + model.discrete_dim >= words.size
        if is_short or (z != np.clip(z, model.discrete_lower, model.discrete_upper)).any():
            raise OutdatedStateError("The saved state has other unknowns.")
        self._begin(u, z)
        state, first = self._state(), 0
        if words.size != 1 + sum(each.size for each in state):
            raise OutdatedStateError("The saved state has another size.")
        for each in state:
            each[...] = words[first : first + each.size].view(each.dtype).reshape(each.shape)
            first += each.size


def _checksum(words: np.ndarray) -> int:
    return int(words.sum())


class Local:
    """Chains on the threads of this process."""

    round_seconds = 0.25, 5.0  # the shortest and the longest

    def __init__(self, job: Job, outputs: Outputs, numbers: Sequence[int]) -> None:
        self._jobs = job.run.jobs
        self._walkers = [_Walker(job, outputs, number) for number in numbers]

    def try_out(self, attempts: Mapping[int, Attempt], show: Show) -> dict[int, Standing | None]:
        chains = list(attempts)
        found = self._each(lambda i: self._walkers[chains[i]].try_out(attempts[chains[i]]), len(chains), show)
        return dict(zip(chains, found, strict=True))

    def start(self, states: Sequence[np.ndarray | None], show: Show) -> list[Snapshot]:
        if all(each.is_ready for each in self._walkers):  # which is worth no thread
            return [each.start(None) for each in self._walkers]
        return self._each(lambda i: self._walkers[i].start(states[i]), len(states), show)

    def draw(self, into: Table, show: Show) -> list[Snapshot]:
        walkers = self._walkers
        return self._each(
            lambda i: walkers[i].draw({name: into[name][i] for name in into}), len(walkers), show
        )

    def _each(self, work: Callable[[int], Result], count: int, show: Show) -> list[Result]:
        def tick() -> None:
            show(sum(each.share for each in self._walkers) / len(self._walkers))

        workspaces = [each for walker in self._walkers for each in walker.workspaces]
        return on_threads(work, count, self._jobs, workspaces, tick)


class Remote:
    """Chains on an executor. A task carries its chain's state, so any worker may take or retake it."""

    round_seconds = 2.0, 20.0

    def __init__(self, job: Job) -> None:
        assert job.run.executor is not None
        self._executor = job.run.executor
        self._job = job._replace(run=job.run._replace(executor=None, progress=False, jobs=1))
        self._attempts: dict[int, Attempt] = {}
        self._states: Sequence[np.ndarray | None] = ()

    def try_out(self, attempts: Mapping[int, Attempt], show: Show) -> dict[int, Standing | None]:
        self._attempts |= attempts
        tasks = {number: (attempt,) for number, attempt in attempts.items()}
        return dict(self._results(_try_out, tasks, lambda share: show(0)))

    def start(self, states: Sequence[np.ndarray | None], show: Show) -> list[Snapshot]:
        self._states = states
        return self._advance(0, {}, show)

    def draw(self, into: Table, show: Show) -> list[Snapshot]:
        return self._advance(into[STATS].shape[1], into, show)

    def _advance(self, count: int, into: Table, show: Show) -> list[Snapshot]:
        tasks = {
            number: (self._attempts.get(number), words, count) for number, words in enumerate(self._states)
        }
        snapshots = {}
        for number, (snapshot, table) in self._results(_advance, tasks, show):
            snapshots[number] = snapshot
            for name in into:
                into[name][number] = table[name][0]
        self._states = [snapshots[number].words for number in tasks]
        return [snapshots[number] for number in tasks]

    def _results(
        self, function: Callable[..., Result], tasks: Mapping[int, tuple[Any, ...]], show: Show
    ) -> Iterator[tuple[int, Result]]:
        from concurrent.futures import wait

        pending = {}
        try:
            for number, arguments in tasks.items():
                pending[self._executor.submit(function, self._job, number, *arguments)] = number
            while pending:
                for future in wait(pending, timeout=TICK).done:
                    yield pending.pop(future), future.result()
                show(1 - len(pending) / len(tasks))
        except MinipplError:
            raise
        except Exception as cause:
            raise InferenceError(
                f"A chain could not be run on the executor ({type(cause).__name__}: {cause}).",
                hint="Its workers need the same version of minippl, and a method and options that pickle.",
            ) from cause
        finally:
            for future in pending:
                future.cancel()


def _unseen(share: float) -> None:
    """A worker shows no progress."""


def _try_out(job: Job, number: int, attempt: Attempt) -> Standing | None:
    return Local(job, Outputs(job.model, job.run.keep), [number]).try_out({0: attempt}, _unseen)[0]


def _advance(
    job: Job, number: int, attempt: Attempt, words: np.ndarray | None, count: int
) -> tuple[Snapshot, Table]:
    outputs = Outputs(job.model, job.run.keep)
    chains, table = Local(job, outputs, [number]), job.allocate(outputs, 1, count)
    if words is None:  # the trial is short, so it is repeated rather than carried
        chains.try_out({0: attempt}, _unseen)
    snapshots = chains.start([words], _unseen)
    return (chains.draw(table, _unseen) if count else snapshots)[0], table
