"""Calling a model's native functions on many points at once, for the methods that think in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from minippl.compiler.codegen.native import Closure, native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.inference.backend import Run
from minippl.inference.outputs import Outputs, record_points
from minippl.inference.progress import Progress
from minippl.inference.threads import check, on_threads
from minippl.results.record import Record
from minippl.rewrites.coordinates import Addressed

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound, Part

Result = TypeVar("Result")

_STREAM = 2  # tells these random numbers from those of chains and of generated quantities
_ROWS_FOR_A_THREAD = 1000
_BATCH_NUMBERS = 2**21
_FAR = 28.0  # on the unconstrained scale: 1e-12 from a bound, near where a value rounds to it


class Points(NamedTuple):
    """A row for each point."""

    u: np.ndarray
    z: np.ndarray

    def take(self, rows: Any) -> Points:
        return Points(self.u[rows], self.z[rows])


def joined(batches: Sequence[Points]) -> Points:
    return Points(*(np.concatenate(each) for each in zip(*batches, strict=True)))


@kernel
def _each_row(function: int, arrays: Any, out: Stored) -> None:
    for i in range(len(out)):
        out[i] = call_closure(function, *[each[i] for each in arrays])


class Worker:
    """What one line of work needs: the model, random numbers and workspaces. `work_on` makes it."""

    def __init__(self, model: Bound, seed: Sequence[int], jobs: int) -> None:
        self.model = model
        self.rng = np.random.default_rng(seed)
        self.workspaces = [Workspace((*seed, job)) for job in range(jobs)]
        self.workspace = self.workspaces[0]
        self.batch_rows = max(1, _BATCH_NUMBERS // (16 + self.model.dim + self.model.discrete_dim))
        self.status: tuple[str, float] = ("Searching", 0.0)  # the stage, and the share of it that is done

    def check(self) -> None:
        check(self.model, self.workspace)

    def blank(self, count: int) -> Points:
        return Points(np.zeros((count, self.model.dim)), np.zeros((count, self.model.discrete_dim), np.int64))

    def each_row(self, function: Addressed, *arrays: np.ndarray, is_random: bool = False) -> np.ndarray:
        """The function's result for each row of the arrays: minus infinity unless it is finite."""
        out = np.empty(len(arrays[0]))
        jobs = 1 if is_random else max(1, min(len(self.workspaces), len(out) // _ROWS_FOR_A_THREAD))

        def work(job: int) -> None:
            rows = slice(len(out) * job // jobs, len(out) * (job + 1) // jobs)
            native(_each_row)(
                self.workspaces[job], function.address, tuple(a[rows] for a in arrays), out[rows]
            )
            check(self.model, self.workspaces[job])

        if jobs == 1:
            work(0)
        else:
            on_threads(work, jobs, jobs, self.workspaces)
        return np.where(out < math.inf, out, -math.inf)

    def log_density(self, points: Points, density: Closure | None = None) -> np.ndarray:
        """The ints may be anything: the model sees only those within their ranges."""
        model = self.model
        inside = ((points.z >= model.discrete_lower) & (points.z <= model.discrete_upper)).all(axis=1)
        values = np.full(len(inside), -math.inf)
        values[inside] = self.each_row(density or model.density, *points.take(inside))
        return values

    def from_prior(self, count: int) -> tuple[Points, np.ndarray]:
        """Draws and their log weights, whose mean weight is the prior's normalising constant."""
        points, draw = self.blank(count), self.model.prior_draw
        assert draw is not None
        return points, self.each_row(draw, *points, is_random=True)

    def parts(self, points: Points, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log prior with its Jacobian and the log likelihood, for the rows wanted."""
        found, out = np.full((2, len(wanted)), -math.inf), np.empty((np.count_nonzero(wanted), 3))
        is_possible = self.each_row(self.model.parts, *points.take(wanted), out) > -math.inf
        found[:, wanted] = np.where(is_possible, [out[:, 0] + out[:, 1], out[:, 2]], -math.inf)
        return found[0], found[1]

    def variables(self, points: Points, keep: Sequence[str] | None) -> dict[str, np.ndarray]:
        outputs = Outputs(self.model, keep)
        found = outputs.allocate(len(points.u))
        outputs.write(*points, self.workspace, found)
        return found


def work_on(model: Bound, run: Run, work: Callable[[Worker], Result], count: int = 1) -> list[Result]:
    """Do the work `count` times, independently and off the main thread, so that Ctrl-C is noticed."""
    jobs = max(1, run.jobs // count)
    workers = [Worker(model, (run.seed, index, _STREAM), jobs) for index in range(count)]

    def do(index: int) -> Result:
        with np.errstate(all="ignore"):
            return work(workers[index])

    def tick() -> None:
        bar.show(workers[0].status[0], sum(each.status[1] for each in workers), count)

    with Progress(run.progress) as bar:
        return on_threads(do, count, run.jobs, [w for each in workers for w in each.workspaces], tick)


def has_limit(part: Part) -> bool:
    """Whether its values near a bound as its coordinates grow."""
    return bool(part.leaf.transform or part.leaf.declared.lower or part.leaf.declared.upper)


def _lost_to_rounding(worker: Worker, draws: Points) -> list[str]:
    """Mass that lies closer to a bound than a double can is cut off, as with beta(0.01, 0.01) near 1."""
    found = []
    for part in worker.model.unknowns:
        if not part.is_discrete and has_limit(part):
            u, own = draws.u.copy(), draws.u[:, part.free]
            u[:, part.free] = np.where(np.abs(own) > _FAR, 1.35 * own, own)
            beyond = Points(u, draws.z).take((u != draws.u).any(axis=1))
            if np.count_nonzero(worker.log_density(beyond) == -math.inf) > 0.01 * len(u):
                found.append(
                    f"`{part.name}` has mass so close to a bound, or so far out, that floating point cannot "
                    "hold it, and the results leave it out. Use a firmer prior, or work on the log or logit "
                    "scale."
                )
    return found


def record_draws(model: Bound, run: Run, draws: Points, **fields: Any) -> Record:
    """The record of `run.chains` times `run.draws` points."""
    [lost] = work_on(model, run._replace(progress=False), lambda worker: _lost_to_rounding(worker, draws))
    u, z = (each.reshape(run.chains, run.draws, each.shape[1]) for each in draws)
    return record_points(model, run, u, z, **fields | {"warnings": [*lost, *fields["warnings"]]})
