"""Looking for modes from more starts than there are chains, and keeping the chains out of negligible ones.

Each chain makes a trial, the first part of its warm-up, which weighs the region that it reaches. Quick climbs
from further starts look for other hills, and those get trials too.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence
from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np

from minippl.compiler.codegen.native import Closure
from minippl.compiler.codegen.workspace import Workspace
from minippl.inference.chain import ChainBackend, Point, Standing
from minippl.inference.ensemble import Attempt, Job, Local, Remote, Show, Snapshot
from minippl.inference.optimize.lbfgs import Effort, climb
from minippl.inference.outputs import Outputs
from minippl.inference.starts import furthest_start
from minippl.inference.threads import check, on_threads
from minippl.results.names import element_names
from minippl.results.record import Record

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_RANDOM_RESTARTS = 2  # of one chain, after which it starts where another has got to
_MOST_RESTARTS = 4
_CLIMBS = 16
_MOST_SCOUTS = 3
_WIDEST_CLIMBED = 100  # beyond this many unknowns a climb costs about as much as a trial
_ROUGHLY_WEIGHED = 10  # unknowns, up to which a peak's height and widths tell its mass
FEWEST_DRAWS = 200  # in all, to tell whether a mode was visited
_LOW_PEAK = 10.0  # below the density that the chains have reached
_SLIGHT = 0.03  # a mode's mass beside the greatest


def prepare_scouting(backend: ChainBackend, model: Bound) -> None:
    """Compile the climbs with the rest, so that this is not timed as sampling."""
    if climbed_density(backend, model):
        _compile_climbs()


def climbed_density(backend: ChainBackend, model: Bound) -> Closure | None:
    return backend.smooth_density(model) if 0 < model.dim <= _WIDEST_CLIMBED else None


@cache
def _compile_climbs() -> None:
    nowhere = SimpleNamespace(address=0)
    climb(nowhere, Workspace(), np.empty((0, 1)), np.empty(0, np.int64), Effort(), in_haste=True)


class Trials:
    def __init__(self, job: Job, chains: Local | Remote, outputs: Outputs, show: Show) -> None:
        self._job, self._chains, self._outputs, self._show = job, chains, outputs, show
        self.restarts = [0] * job.run.chains
        self._standings: dict[int, Standing] = {}
        self._peaks: list[Standing] = []  # weighed roughly
        self._scouts: list[Standing] = []  # the trials that began at them

    def warm_up(self) -> list[Snapshot]:
        """Chains in modes of comparable mass stay where they are, for R-hat to report."""
        everyone = range(self._job.run.chains)
        self._try(dict.fromkeys(everyone, Attempt(0, None)))
        self._scouts = self._scout()
        while attempts := self._next_attempts(_RANDOM_RESTARTS):
            self._try(attempts)
        snapshots = self._chains.start([None] * len(everyone), self._show)
        # A long warm-up may find better ground after its trial.
        self._standings |= {i: each.standing for i, each in enumerate(snapshots) if each.standing}
        if attempts := self._next_attempts(0):
            self._try(attempts)
            snapshots = self._chains.start([None] * len(everyone), self._show)
        return snapshots

    def _try(self, attempts: dict[int, Attempt]) -> None:
        for number, standing in self._chains.try_out(attempts, self._show).items():
            self.restarts[number] = attempts[number].restarts
            self._standings |= {number: standing} if standing else {}

    def _next_attempts(self, at_random: int) -> dict[int, Attempt]:
        """For the chains that are caught where the posterior has next to no mass."""
        own = list(self._standings.values())
        rivals = own if self._job.run.init else own + self._scouts  # the user chose where to start
        leaders = [each for each in rivals if not any(map(each.trails, rivals))]
        leaders.sort(key=lambda each: -each.log_mass)
        is_in_reach = any(each is leader for each in own for leader in leaders)
        attempts = {}
        for number, each in self._standings.items():
            if self.restarts[number] < _MOST_RESTARTS and (ahead := list(filter(each.trails, leaders))):
                is_random = is_in_reach and self.restarts[number] < at_random
                start = None if is_random else ahead[number % len(ahead)].point
                attempts[number] = Attempt(self.restarts[number] + 1, start)
        return attempts

    def _scout(self) -> list[Standing]:
        job, run = self._job, self._job.run
        placed = [each for each in self._standings.values() if each.point]
        if not placed or run.chains * run.draws < FEWEST_DRAWS:
            return []
        if (gradient := climbed_density(job.backend, job.model)) is None:
            return []
        workspace = Workspace((run.seed, run.chains))
        [self._peaks] = on_threads(lambda _: other_peaks(job, gradient, workspace, placed), 1, 1, [workspace])
        if not self._peaks:
            return []
        scouts = Local(job, self._outputs, range(run.chains, run.chains + len(self._peaks)))
        attempts = {i: Attempt(0, each.point) for i, each in enumerate(self._peaks)}
        found = scouts.try_out(attempts, lambda share: None)
        return [each for each in found.values() if each]

    def unvisited(self, record: Record) -> Iterator[str]:
        """A warning, if a mode that matters has no draws."""
        if self._scouts and self._standings:
            best = max(each.log_mass for each in self._standings.values())
            yield from mode_warning(self._job.model, record, best, self._scouts, self._peaks)


def mode_warning(
    model: Bound, record: Record, best: float, scouts: list[Standing], peaks: list[Standing]
) -> Iterator[str]:
    """Of the first mode that has no draws, and matters beside the log mass of the `best` chain."""
    # A trial may leap out of its mode while its steps are still too long.
    for scout in scouts + (peaks if model.dim <= _ROUGHLY_WEIGHED else []):
        is_heavy = scout.log_mass > best + math.log(_SLIGHT)
        if is_heavy and scout.point and (place := beyond_the_draws(model, record, scout.point)):
            share = 1 / (1 + math.exp(best - scout.log_mass))
            yield (
                f"The posterior has another mode, where {place}, and no chain visited it. It holds "
                f"roughly {share:.0%} of the mass, which the results leave out. If it is more than a "
                "swap of labels or signs, try --method smc, or rule it out with a bound or a prior."
            )
            return


def other_peaks(
    job: Job, gradient: Closure, workspace: Workspace, chains: Sequence[Standing]
) -> list[Standing]:
    """High peaks that a valley parts from every chain, for a few percent of the run's gradients."""
    best = max(chains, key=lambda each: each.log_mass)
    assert best.point
    u, z = best.point
    pairs = _CLIMBS // 2
    words = random.Random(workspace.random_state.tobytes()).randbytes(8 * pairs * len(u))
    near, mirrored = np.frombuffer(words, "<i4").reshape(2, pairs, len(u)) / 2**30  # from -2 to 2
    furthest = min(16.0 if len(u) <= 4 else 3.0, furthest_start(job.model))
    radii = furthest ** ((np.arange(pairs) * 3 + 4) % pairs / pairs)
    mirrored[::2] = 0  # half of the starts are on the scale of what was found, whatever its units
    starts = ((radii[:, None] * near + mirrored * u)[:, None] * [[1], [-1]]).reshape(_CLIMBS, len(u))
    total = min(job.run.chains * job.run.draws // 10, 2000)
    effort = Effort(0.05, gradients=200, total=total, memory=8, reach=0.15)
    tops = climb(gradient, workspace, starts, z, effort, in_haste=True)
    check(job.model, workspace)
    with np.errstate(all="ignore"):  # the rough mass, as if each were normal with independent coordinates
        masses = tops.value + 0.5 * (np.log(tops.variance).sum(axis=1) - len(u))
    is_high = (tops.value > best.log_density - _LOW_PEAK) & (masses > best.log_mass - _LOW_PEAK - len(u))
    peaks, heights, variances = tops.u, tops.value, tops.variance
    known, found = np.array([each.point[0] for each in chains if each.point]), list[Standing]()
    # A peak within a few conditional standard deviations of a chain is on that chain's hill.
    is_new = (np.square(peaks - known[:, None]) > 16 * variances).any(axis=2).all(axis=0)
    is_new &= is_high & tops.has_ended
    while is_new.any() and len(found) < _MOST_SCOUTS:
        row = np.where(is_new, heights, -math.inf).argmax()
        peak, height = peaks[row], heights[row]
        is_new &= (heights < height - 1) | (np.square(peaks - peak) > 400 * variances[row]).any(axis=1)
        lines = (known + np.linspace(0, 1, 5)[:, None, None] * (peak - known)).reshape(-1, len(u))
        profiles = climb(gradient, workspace, lines, z, Effort(gradients=0), in_haste=True).value.reshape(
            5, -1
        )
        check(job.model, workspace)
        if (profiles.min(axis=0) < np.minimum(profiles[0], height) - 2).all():
            found.append(Standing(height - len(u) / 2, masses[row], math.inf, (peak.copy(), z)))
            known = np.vstack([known, peak])
    return found


def beyond_the_draws(model: Bound, record: Record, point: Point) -> str | None:
    """The element of a parameter that lies furthest outside them, if any lies well outside."""
    values = model.generate_draws(point[0][None], point[1][None], Workspace())
    furthest, place = 1.0, None
    for name, (draws, role, _) in record.variables.items():
        if role == "parameter" and draws.dtype.kind == "f" and draws.size:
            rows, value = draws.reshape(math.prod(draws.shape[:2]), -1), values[name].ravel()
            with np.errstate(all="ignore"):
                excess = np.maximum(rows.min(axis=0) - value, value - rows.max(axis=0))
                excess = np.nan_to_num(excess / (rows.std(axis=0) + 1e-9 * np.abs(value)))
            if excess.max() > furthest:
                at = int(excess.argmax())
                furthest = excess[at]
                place = f"{element_names(record, name, True)[at]} is near {value[at]:.3g}"
    return place
