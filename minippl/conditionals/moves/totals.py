"""Changes of several ints that keep their fixed totals, such as the margins of a table.

A move changes one int, and then others one after another until every total is met again. It is drawn with
no look at the present values, and so is as likely as its reverse.
"""

from __future__ import annotations

import math
import random as python_random
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.calls import call_closure, routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, select
from minippl.conditionals.failures import SITES, failures, site_key, site_numbers
from minippl.conditionals.plan import Update, data_size, dependence_for, terms_of
from minippl.conditionals.updates.steps import MOVE, Step
from minippl.graph.dependence import EVERY
from minippl.library import random

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_SAMPLED, _LONGEST_WALK, _MOST_SCANNED = 12, 24, 64
_FEWEST_TRIES, _MOST_NUMBERS = 200, 2**21  # in a sweep
_MOST_SIGNED = 2**27  # numbers read to tell differences from sums


class Totals(NamedTuple):
    """A sparse matrix of signs, with a row for each total and a column for each of z, listed both ways."""

    row_starts: Any
    places: Any
    row_signs: Any
    column_starts: Any
    rows: Any
    column_signs: Any


def may_have_totals(bound: Bound, updates: list[Update]) -> bool:
    """Whether some term reads several of these ints, and no real."""
    of_reals = terms_of(bound, *(each.name for each in bound.unknowns if not each.is_discrete))
    seen: set[Any] = set()
    for update in updates:
        scopes, own = dependence_for(bound, update.part.name), terms_of(bound, update.part.name) - of_reals
        several = (sink for sink, scope in scopes.sinks.items() if len(scope) > 1 or scope == EVERY)
        shared = own if scopes.is_by_rows else {scopes.graph.factor_of(each) or each for each in several}
        if own & (seen | shared):
            return True
        seen |= own
    return False


def find_totals(bound: Bound, workspace: Workspace, u: np.ndarray, z: np.ndarray) -> Totals | None:
    """The terms of ints alone that fail whenever just one of them changes. The point must be possible."""
    ground, first = bound.ground, bound.constrained_dim
    is_int = np.arange(ground.element_count) >= first
    if (reads := ground.reads(is_int)) is None:
        return None
    probe, chooser = _Probe(bound, workspace, u, z), python_random.Random(0)
    is_sum = (np.diff(reads.starts) > 1) & ~ground.readers_of(~is_int)
    rows, is_signed = [], len(reads.elements) * data_size(bound) < _MOST_SIGNED
    for site in np.unique(ground.site[is_sum]):
        number = probe.numbers[site_key(ground.sites[site])]
        terms = np.flatnonzero(is_sum & (ground.site == site))
        members = [np.unique(reads.elements[reads.starts[t] : reads.starts[t + 1]]) - first for t in terms]
        places = np.concatenate(members).tolist()
        changes = [(i, step) for i in chooser.sample(places, min(len(places), _SAMPLED)) for step in (1, -1)]
        counts = [probe.failed(number, each) for each in changes]
        if any(counts) and 0 not in counts:
            rows += [(each, probe.signs(number, each) if is_signed else 0 * each + 1) for each in members]
    if not rows:
        return None
    places, signs = (np.concatenate(each) for each in zip(*rows, strict=True))
    sizes, order = [len(each) for each, _ in rows], np.argsort(places, kind="stable")
    columns = np.searchsorted(places[order], np.arange(len(z) + 1)), np.repeat(range(len(rows)), sizes)[order]
    return Totals(np.cumsum([0, *sizes]), places, signs, *columns, signs[order])


class _Probe:
    def __init__(self, bound: Bound, workspace: Workspace, u: np.ndarray, z: np.ndarray) -> None:
        self.bound, self.workspace, self.u, self.z = bound, workspace, u, z
        self.numbers = site_numbers(bound.lowered)

    def failed(self, number: int, *changes: tuple[int, int]) -> float | None:
        """How many of a site's terms these changes make fail. None if that cannot be told."""
        z, counts = self.z.copy(), np.zeros(SITES + len(self.numbers))
        for place, step in changes:
            z[place] += step
            if not self.bound.discrete_lower[place] <= z[place] <= self.bound.discrete_upper[place]:
                return None
        has_ended = self.bound.closure(failures)(self.workspace, self.u, z, counts) > -math.inf
        self.workspace.take_failure()
        return float(counts[number]) if has_ended or counts[number] else None

    def signs(self, number: int, places: np.ndarray) -> np.ndarray:
        """Of the members of one total, beside the first: two changes that cancel spare the term twice."""
        changes = [(i, 1 if self.z[i] < self.bound.discrete_upper[i] else -1) for i in places]
        alone, signs = [self.failed(number, each) for each in changes], np.ones(len(places), np.int64)
        for k in range(1, len(places)):
            both, first, own = self.failed(number, changes[0], changes[k]), alone[0], alone[k]
            if both is not None and first and own:
                signs[k] = changes[0][1] * changes[k][1] * (-1 if both <= first + own - 2 else 1)
        return signs


class Transfers:
    is_active = True

    def __init__(self, bound: Bound, totals: Totals) -> None:
        self._totals, self._strides = totals, np.ones(bound.discrete_dim)
        members = np.unique(totals.places)
        tries = min(2 * len(members), max(_FEWEST_TRIES, _MOST_NUMBERS // data_size(bound)))
        ends = bound.discrete_lower, bound.discrete_upper
        balances = np.zeros(len(totals.row_starts) - 1, np.int64)
        self._walk = _Walk(totals, members, balances, *np.zeros((2, _LONGEST_WALK), np.int64))
        self.step = Step(_transfer, MOVE, bound.density.address, self._walk, self._strides, *ends, tries)

    def state(self) -> list[np.ndarray]:
        return [self._strides]

    def tune(self, u: np.ndarray, z: np.ndarray, is_first: bool) -> None:
        """The strides adapt as it goes."""


class _Walk(NamedTuple):
    totals: Totals
    members: Any  # the places in z that are in some total
    balances: Any  # how far the changes so far put each total out
    places: Any  # those changes
    steps: Any


@routine
def _apply(walk: _Walk, place: int, step: int) -> int:
    """Gives the rise in the summed size of the balances."""
    totals, rise = walk.totals, 0
    for k in range(totals.column_starts[place], totals.column_starts[place + 1]):
        before = walk.balances[totals.rows[k]]
        walk.balances[totals.rows[k]] = before + step * totals.column_signs[k]
        rise += abs(before + step * totals.column_signs[k]) - abs(before)
    return rise


@kernel
def _unmet(walk: _Walk, length: int) -> int:
    totals, row = walk.totals, -1
    for i in range(length):
        for k in range(totals.column_starts[walk.places[i]], totals.column_starts[walk.places[i] + 1]):
            row = select((row < 0) & (walk.balances[totals.rows[k]] != 0), totals.rows[k], row)
    return row


@kernel
def _mend(walk: _Walk, row: int, length: int) -> None:
    """Choose the next change from a total's members: mostly one that puts the others out least."""
    totals, least = walk.totals, math.inf
    first, size = totals.row_starts[row], totals.row_starts[row + 1] - totals.row_starts[row]
    offset, noise = int(random.uniform() * size), select(random.uniform() < 0.15, 3.0, 0.5)
    for n in range(min(size, _MOST_SCANNED)):
        k = first + (offset + n) % size
        place, step = totals.places[k], select(walk.balances[row] > 0, -1, 1) * totals.row_signs[k]
        cost = _apply(walk, place, step) + noise * random.uniform()
        _apply(walk, place, -step)
        for i in range(length):
            cost += select(walk.places[i] == place, 100.0, 0.0)
        if cost < least:
            least, walk.places[length], walk.steps[length] = cost, place, step


@routine
def _draw_walk(walk: _Walk) -> int:
    """Gives its length, or 0 if it did not close."""
    walk.places[0], walk.steps[0] = walk.members[int(random.uniform() * len(walk.members))], 1
    length, excess = 1, _apply(walk, walk.places[0], 1)
    while excess > 0 and length < _LONGEST_WALK:
        _mend(walk, _unmet(walk, length), length)
        excess += _apply(walk, walk.places[length], walk.steps[length])
        length += 1
    for i in range(length):
        _apply(walk, walk.places[i], -walk.steps[i])
    return select(excess == 0, length, 0)


@kernel
def _transfer(
    u: Stored,
    z: Stored,
    present: float,
    learns: int,
    density: int,
    walk: _Walk,
    strides: Stored,
    lower: Stored,
    upper: Stored,
    tries: int,
) -> float:
    for _ in range(tries):
        length, is_inside = _draw_walk(walk), 1
        lead = walk.places[0]
        size = select(random.uniform() < 0.5, 1, -1) * (1 + int(strides[lead] * random.exponential()))
        for i in range(length):
            z[walk.places[i]] += size * walk.steps[i]
        for i in range(length):
            place = walk.places[i]
            is_inside = is_inside & (z[place] >= lower[place]) & (z[place] <= upper[place])
        proposed = call_closure(density, u, z) if length > 0 and is_inside else -math.inf
        is_taken = (proposed < math.inf) & (-random.exponential() < proposed - present)
        present = select(is_taken, proposed, present)
        for i in range(select(is_taken, 0, length)):
            z[walk.places[i]] -= size * walk.steps[i]
        if learns:
            strides[lead] = min(max(strides[lead] * exp(select(is_taken, 0.24, -0.16)), 0.2), 1e8)
    return present
