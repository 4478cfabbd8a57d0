"""Likely values that no chain reached. Comparing the chains cannot show these, as all may miss them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from minippl.conditionals.plan import dependence_for, discrete_updates, governs
from minippl.errors import DataError, InferenceError
from minippl.inference.backend import Run
from minippl.inference.batches import Points, Worker, work_on
from minippl.inference.chain import Batch
from minippl.inference.gibbs.joint import switches_of
from minippl.inference.gibbs.marginal import block_among, summed_out, summed_slices, widest
from minippl.inference.gibbs.piles import recorded
from minippl.inference.gibbs.sampler import GibbsChain
from minippl.inference.unvisited import trial_from
from minippl.results.names import element_names, listed
from minippl.results.record import Record
from minippl.runtime import points

if TYPE_CHECKING:
    from minippl.compiler.codegen.native import Closure
    from minippl.rewrites.eliminate.plan import Eliminated
    from minippl.runtime.bound import Bound

_FEWEST_DRAWS = 200
_FEW_VALUES = 16
_PROBED_DRAWS, _SEARCHED_DRAWS, _TESTED_MOVES = 24, 2, 8
_MOST_MOVES, _MOST_NUMBERS = 4000, 10**6
_PARTNERS = (1, 1, 1, 2, 2, 3, 5)
_LEAST_ACCEPTANCE = 0.1
_WEIGHED_MOVES, _MOST_WEIGHED_REALS = 8, 2000
_LEAST_LOG_ODDS, _LEAST_DESPITE_JUMPS = -4.5, -1.0
_GIBBS_SWEEPS = 60  # of warm-up, and as many again


def unreached(model: Bound, run: Run, record: Record, rerun: Callable[[int], Record]) -> list[str]:
    """A warning if changing several unknowns at once leads to likely values that no chain ever took."""
    if record.shape[0] * record.shape[1] < _FEWEST_DRAWS or _are_summed(model, record.method):
        return []
    is_swept, switches = record.method in ("gibbs", "composite"), _switches(model)
    are_linked = _are_linked(model) and not (is_swept and _are_one_block(model))
    wide = summed_slices(model)
    if not (switches.any() or are_linked or wide):
        return []
    if not all(each.name in record.variables for each in model.unknowns):
        record = rerun(_FEWEST_DRAWS)
    ints = {each.name: model.recorded_at(each) for each in model.unknowns if each.is_discrete}
    least, most = (
        np.concatenate([end(record.variables[name].draws, (0, 1)).ravel()[at] for name, at in ints.items()])
        for end in (np.min, np.max)
    )
    has_more = (least > model.discrete_lower) | (most < model.discrete_upper)
    leads = np.flatnonzero(has_more & (most - least < _FEW_VALUES))
    has_field = are_linked and (model.discrete_upper - 1.0 * model.discrete_lower == 1).any()
    if not (leads.size or wide or has_field):
        return []

    still = leads[(switches & (least == most))[leads]]
    summed = widest(model) if still.size else None

    def probe(worker: Worker) -> np.ndarray:
        own = _Probe(worker, record, least, most)
        moved = own.by_exact_draws(wide) if wide else leads[:0]
        moved = own.search(leads) if are_linked and leads.size and not moved.size else moved
        moved = own.by_mirroring() if has_field and not moved.size else moved
        if not (moved.size or is_swept) and (leads.size or wide):
            moved = own.by_gibbs(np.flatnonzero(has_more))
        return moved if moved.size or not still.size else own.weigh(still, summed)

    moved = work_on(model, run._replace(progress=False, jobs=1), probe)[0]
    if not moved.size:
        return []
    names = [each for name, at in ints.items() for each in np.array(element_names(record, name, True))[at]]
    return [
        f"The chains are stuck: a joint change that involves {listed([names[each] for each in moved])} leads "
        "to likely values that no chain ever took, so the summary reflects where they started. The method's "
        "moves do not connect the possible states. Try --method smc or grid, or compute an unknown "
        "that the others determine in place of declaring it as a parameter."
    ]


def _are_summed(model: Bound, method: str) -> bool:
    found = summed_out(model).model if method == "composite" else None
    return bool(found and found.is_eliminated.all())


def _are_one_block(model: Bound) -> bool:
    block = block_among(model, updates := discrete_updates(model))
    return bool(block and len(block.names) == len(updates))


def _switches(model: Bound) -> np.ndarray:
    """Which ints stand alone or govern a real, so that the reals may have to move far with them."""
    found = np.zeros(model.discrete_dim, bool)
    if not 0 < model.dim <= _MOST_WEIGHED_REALS:
        return found
    reals = [each for each in model.unknowns if not each.is_discrete]
    for part in (each for each in model.unknowns if each.is_discrete):
        is_switch = not part.shape or part.name in switches_of(model).names
        found[part.values] = is_switch or any(governs(model, part, each) for each in reals)
    return found


def _are_linked(model: Bound) -> bool:
    ints = [each for each in model.unknowns if each.is_discrete]
    owned = dependence_for(model, ints[0].name)
    return model.discrete_dim > 1 and (len(ints) > 1 or owned.is_by_rows or not owned.is_independent)


class _Probe:
    """Tries moves from a few of the draws."""

    def __init__(self, worker: Worker, record: Record, least: np.ndarray, most: np.ndarray) -> None:
        self.worker, self.model, self.rng, self.seen = worker, worker.model, worker.rng, (least, most)
        self.draws = Points(*map(np.array, zip(*self._some_draws(record), strict=True)))
        self.record = record
        self.densities = worker.log_density(self.draws)

    def _some_draws(self, record: Record) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        model = self.model
        for at in zip(*(self.rng.integers(size, size=_PROBED_DRAWS) for size in record.shape), strict=True):
            x, z = recorded(model, record, *at)
            try:
                yield points.unconstrain(model, x, z), z
            except DataError:  # it has rounded to the edge of its support
                yield np.full(model.dim, np.nan), z

    def search(self, leads: np.ndarray) -> np.ndarray:
        """The ints that some move changes, if most draws would accept it. Else none."""
        model = self.model
        size = model.dim + model.discrete_dim + sum(map(np.size, model.dataset.values.values()))
        count = min(_MOST_MOVES, max(_TESTED_MOVES, _MOST_NUMBERS // size))
        for draw in range(_SEARCHED_DRAWS):
            present = self.draws.z[draw]
            moves = self._moves(present, leads, count)
            gains = self._gains(np.full(count, draw), moves)
            changes = moves != present
            likely = np.flatnonzero(gains > np.log(_LEAST_ACCEPTANCE))
            for move in likely[np.argsort(changes[likely].sum(axis=1), kind="stable")[:_TESTED_MOVES]]:
                again = self._gains(
                    np.arange(_PROBED_DRAWS), np.where(changes[move], moves[move], self.draws.z)
                )
                if np.exp(np.minimum(again, 0)).mean() > _LEAST_ACCEPTANCE and (again > -np.inf).sum() > 2:
                    return np.flatnonzero(changes[move])
        return leads[:0]

    def weigh(self, leads: np.ndarray, summed: Eliminated | None) -> np.ndarray:
        """The first int, if any, that has about as much mass at a neighbouring value."""
        model, u, z = self.model, self.draws.u[0], self.draws.z[0]
        # Other ints may have to move far with it as well, so they are summed out where they can be.
        gradient = (summed if summed and not summed.is_eliminated[leads].any() else model).gradient
        present = self._log_mass(gradient, u, z)
        moves = [
            (i, step)
            for i in leads
            for step in (-1, 1)
            if model.discrete_lower[i] <= z[i] + step <= model.discrete_upper[i]
        ]
        has_counts = summed and summed.windows.is_open.any()  # which a jump leaves behind
        jumping = () if has_counts else {each.place for each in switches_of(model).each}
        for lead, step in self.rng.permutation(moves)[:_WEIGHED_MOVES] if present > -np.inf else ():
            # The error grows with the dimensions. Where a jump has been tried, only much mass is believed.
            error = 0.25 * model.dim**0.5 + model.dim / 25
            least = _LEAST_DESPITE_JUMPS + error if lead in jumping else _LEAST_LOG_ODDS - error
            if self._log_mass(gradient, u, z + step * (np.arange(len(z)) == lead)) > present + least:
                return np.array([lead])
        return leads[:0]

    def _log_mass(self, gradient: Closure, u: np.ndarray, z: np.ndarray) -> float:
        workspace = self.worker.workspace
        is_possible = gradient(workspace, u, z, np.empty(len(u))) > -np.inf
        log_mass = trial_from(gradient, workspace, u, z).log_mass if is_possible else -np.inf
        failure = workspace.take_failure()
        return -np.inf if failure and failure.is_fatal else log_mass

    def by_exact_draws(self, summed: Eliminated) -> np.ndarray:
        """The ints that often take a new value when they are drawn together, given the reals."""
        (u, z), (least, most) = self.draws, self.seen
        z = z.copy()
        for row in np.flatnonzero(self.densities > -np.inf):
            summed.redraw(self.worker.workspace, u[row], z[row])
        self.worker.workspace.take_failure()
        return np.flatnonzero(((z < least) | (z > most)).mean(axis=0) > 2 * _LEAST_ACCEPTANCE)

    def by_mirroring(self) -> np.ndarray:
        """The flags of a variable, if the opposite of them all is as likely and unlike any draw.

        In a field that has settled on one phase, single flags may change all the time.
        """
        model, (u, z) = self.model, self.draws
        for part in (each for each in model.unknowns if each.is_discrete and not each.is_missing):
            own, mirrored = part.values, z.copy()
            lower, upper = model.discrete_lower[own], model.discrete_upper[own]
            if len(lower) < 2 or (upper - 1.0 * lower != 1).any():
                continue
            mirrored[:, own] = lower + upper - z[:, own]
            with np.errstate(invalid="ignore"):
                gains = self.worker.log_density(Points(u, mirrored)) - self.densities
            if np.exp(np.minimum(np.nan_to_num(gains, nan=-np.inf), 0)).mean() > _LEAST_ACCEPTANCE:
                draws = self.record.variables[part.name].draws.reshape(math.prod(self.record.shape), -1)
                draws = draws[:, model.recorded_at(part)]
                commonest = np.where(draws.mean(axis=0) - lower > 0.5, upper, lower)
                if (draws == commonest).sum(axis=1).min() > (mirrored[:, own] == commonest).sum(axis=1).max():
                    return np.arange(own.start, own.stop)
        return np.empty(0, np.int64)

    def by_gibbs(self, leads: np.ndarray) -> np.ndarray:
        """The ints that often take a new value in a short run of Gibbs, with all its joint moves."""
        (u, z), (least, most) = self.draws.take(np.argmax(self.densities)), self.seen
        if not self.densities.max() > -np.inf:
            return leads[:0]
        batch = Batch(np.tile(u, (_GIBBS_SWEEPS, 1)), np.tile(z, (_GIBBS_SWEEPS, 1)), np.empty((0, 0)), 1)
        try:
            chain = GibbsChain(self.model, self.worker.workspace, u.copy(), z.copy(), _GIBBS_SWEEPS)
            chain.warm_up(_GIBBS_SWEEPS)
            chain.draw(batch)
        except InferenceError:  # that is for a fit by Gibbs to report
            return leads[:0]
        self.worker.workspace.take_failure()
        return leads[((batch.z < least) | (batch.z > most))[:, leads].mean(axis=0) > 1.5 * _LEAST_ACCEPTANCE]

    def _gains(self, draws: np.ndarray, z: np.ndarray) -> np.ndarray:
        """In log density, over those draws. Minus infinity where no int takes a value that is new."""
        gains = self.worker.log_density(Points(self.draws.u[draws], z)) - self.densities[draws]
        is_new = ((z < self.seen[0]) | (z > self.seen[1])).any(axis=1)
        return np.where(is_new & np.isfinite(gains), gains, -np.inf)

    def _moves(self, present: np.ndarray, leads: np.ndarray, count: int) -> np.ndarray:
        """One lead steps just outside what was seen, and a few others change with it."""
        rng, rows, (least, most) = self.rng, np.arange(count), self.seen
        lower, upper = self.model.discrete_lower, self.model.discrete_upper

        def outside(at: np.ndarray) -> np.ndarray:
            rises = (most[at] < upper[at]) & ((least[at] == lower[at]) | (rng.random(at.shape) < 0.5))
            step = rng.geometric(0.6, at.shape)
            return np.clip(np.where(rises, most[at] + step, least[at] - step), lower[at], upper[at])

        moves, lead = np.tile(present, (count, 1)), rng.choice(leads, count)
        partners = rng.choice(_PARTNERS, count)
        for turn in range(max(_PARTNERS)):
            near = np.clip(lead + rng.integers(-2, 3, count), 0, len(present) - 1)
            other = np.where(rng.random(count) < 0.3, near, rng.integers(len(present), size=count))
            step = rng.choice([-1, 1], count) * rng.geometric(0.6, count)
            step = np.where(present[other] == lower[other], abs(step), step)
            step = np.where(present[other] == upper[other], -abs(step), step) * (turn < partners)
            moves[rows, other] = np.clip(moves[rows, other] + step, lower[other], upper[other])
        moves[0, leads] = outside(leads)  # for ints that are all copies of one
        moves[rows, lead] = outside(lead)
        return moves
