"""Looking for modes from more starts than there are chains, and keeping the chains out of negligible ones.

Each chain makes a trial, the first part of its warm-up, which weighs the region that it reaches. Quick climbs
from further starts look for other hills, and those get trials too.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Sequence

import numpy as np

from minippl.compiler.codegen.native import Closure
from minippl.compiler.codegen.workspace import Workspace
from minippl.inference.chain import Standing
from minippl.inference.ensemble import Attempt, Job, Local, Remote, Show, Snapshot
from minippl.inference.optimize.lbfgs import Effort, climb
from minippl.inference.outputs import Outputs
from minippl.inference.threads import check, on_threads
from minippl.results.names import element_names
from minippl.results.record import Record

_RANDOM_RESTARTS = 2  # of one chain, after which it starts where another has got to
_MOST_RESTARTS = 4
_CLIMBS = 16
_MOST_SCOUTS = 3
_WIDEST_CLIMBED = 100  # beyond this many unknowns a climb costs about as much as a trial
_FEWEST_DRAWS = 200  # in all, to tell whether a mode was visited
_LOW_PEAK = 10.0  # below the density that the chains have reached
_SLIGHT = 0.03  # a mode's mass beside the greatest


class Trials:
    def __init__(self, job: Job, chains: Local | Remote, outputs: Outputs, show: Show) -> None:
        self._job, self._chains, self._outputs, self._show = job, chains, outputs, show
        self.restarts = [0] * job.run.chains
        self._standings: dict[int, Standing] = {}
        self._scouts: list[Standing] = []

    def warm_up(self) -> list[Snapshot]:
        """Chains in modes of comparable mass stay where they are, for R-hat to report."""
        everyone = range(self._job.run.chains)
        self._try(dict.fromkeys(everyone, Attempt(0, None)))
        self._scouts = self._scout()
        while attempts := self._next_attempts(_RANDOM_RESTARTS):
            self._try(attempts)
        snapshots = self._chains.start([None] * len(everyone), self._show)
        # A long warm-up may find better ground after its trial.
        self._standings = {i: each.standing for i, each in enumerate(snapshots) if each.standing}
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
        if not (placed and 0 < job.model.dim <= _WIDEST_CLIMBED) or run.chains * run.draws < _FEWEST_DRAWS:
            return []
        if (gradient := job.backend.smooth_density(job.model)) is None:
            return []
        workspace = Workspace((run.seed, run.chains))
        [peaks] = on_threads(lambda _: _other_peaks(job, gradient, workspace, placed), 1, 1, [workspace])
        if not peaks:
            return []
        scouts = Local(job, self._outputs, range(run.chains, run.chains + len(peaks)))
        found = scouts.try_out({i: Attempt(0, each) for i, each in enumerate(peaks)}, lambda share: None)
        return [each for each in found.values() if each]

    def unvisited(self, record: Record) -> Iterator[str]:
        """A warning, if a mode that matters has no draws."""
        if not self._scouts or not self._standings:
            return
        best = max(each.log_mass for each in self._standings.values())
        for scout in sorted(self._scouts, key=lambda each: -each.log_mass):
            if scout.point and scout.log_mass > best + math.log(_SLIGHT):
                u, z = scout.point
                values = self._job.model.generate_draws(u[None], z[None], Workspace())
                if place := _beyond_the_draws(record, values):
                    share = 1 / (1 + math.exp(best - scout.log_mass))
                    yield (
                        f"The posterior has another mode, where {place}, and no chain visited it. It holds "
                        f"roughly {share:.0%} of the mass, which the results leave out. If it is more than a "
                        "swap of labels or signs, try --method smc, or rule it out with a bound or a prior."
                    )
                    return


def _other_peaks(
    job: Job, gradient: Closure, workspace: Workspace, chains: Sequence[Standing]
) -> list[tuple[np.ndarray, np.ndarray]]:
    """High peaks that a valley parts from every chain, for a few percent of the run's gradients."""
    best = max(chains, key=lambda each: each.log_mass)
    assert best.point
    u, z = best.point
    words = random.Random(workspace.random_state.tobytes()).randbytes(8 * _CLIMBS * len(u))
    near, mirrored = np.frombuffer(words, "<i4").reshape(2, _CLIMBS, len(u)) / 2**30  # from -2 to 2
    radii = (16.0 if len(u) <= 4 else 3.0) ** (np.arange(_CLIMBS) * 5 % _CLIMBS / _CLIMBS)
    mirrored[::2] = 0  # half of the starts are on the scale of what was found, whatever its units
    effort = Effort(0.05, gradients=200, total=min(job.run.chains * job.run.draws // 10, 2000), memory=8)
    tops = climb(gradient, workspace, radii[:, None] * near + mirrored * u, z, effort)
    check(job.model, workspace)
    known, found, last = np.array([each.point[0] for each in chains if each.point]), [], (math.inf, u)
    shares = np.linspace(0, 1, 5)[:, None, None]
    for row in np.argsort(-tops.value).tolist():
        peak, value = tops.u[row], tops.value[row]
        if value < best.log_density - _LOW_PEAK or len(found) == _MOST_SCOUTS:
            break
        is_again = last[0] - value < 1 and (np.square(peak - last[1]) < 25 * tops.variance[row]).all()
        if tops.has_ended[row] and not is_again:
            last, lines = (value, peak), (known + shares * (peak - known)).reshape(-1, len(u))
            heights = climb(gradient, workspace, lines, z, Effort(gradients=0)).value.reshape(len(shares), -1)
            check(job.model, workspace)
            if (heights.min(axis=0) < np.minimum(heights[0], value) - 2).all():
                found.append((peak.copy(), z))
                known = np.vstack([known, peak])
    return found


def _beyond_the_draws(record: Record, values: dict[str, np.ndarray]) -> str | None:
    """The element of a parameter that lies furthest outside them, if any lies well outside."""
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
