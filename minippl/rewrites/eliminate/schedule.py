"""The integer arrays that the contraction follows, made from the tables of the terms."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np

from minippl.rewrites.eliminate import potentials
from minippl.rewrites.eliminate.columns import distinct, expand, hashed, inverse, starts_of, sums_by
from minippl.rewrites.eliminate.junction import JunctionTrees, OverBudget
from minippl.rewrites.eliminate.potentials import Components, Domains
from minippl.rewrites.eliminate.relations import (
    IMPOSSIBLE,
    NONE,
    NOUGHT,
    Relation,
    entry_starts,
    only_tables,
    stacked,
)
from minippl.rewrites.eliminate.tabulation import Tabulation

_FEWEST_LANES = 8
_MANY_VALUES, _FEW_TERMS = 16, 8  # of a variable whose values fill the vectors, if it has too few like it
WIDTH, _FEWEST_TREES = 8, 4  # of trees that run side by side
# A component may take this many products for each entry of its tables, and its share of the spare ones.
_PRODUCTS_PER_ENTRY, _SPARE_PRODUCTS = 32, 2**19
_PRODUCTS_PER_COUNT = 2**13  # beyond this, moves that shift many counts at once do better
_MOST_PRODUCTS = 2**24
_NEGLIGIBLE = 1e-14
GATHERED = -1  # in place of the stride of a column


# The fields are NumPy arrays here and staged arrays in the kernels.
class Lanes(NamedTuple):
    """Components of one variable, in groups that have as many terms and values, and so run side by side.

    In a group with one lane the vectors run along the values, and so do the strides.
    """

    groups: Any  # [group]: terms, values, lanes, and the number of elements that have them
    rows: Any  # [term, value, lane] of each group in turn
    columns: Any  # [term, value] likewise: the stride of its rows, which may be GATHERED
    digits: Any  # [value, lane] likewise
    copies: Any  # how many elements each lane stands for
    elements: Any  # [element]: its position in z, and its lane in its group


class Trees(NamedTuple):
    """The other components. Slot 0 holds 1, the potentials follow, and the rest are sums of products.

    Where components of one shape run side by side, the first four fields have a last axis for the lanes.
    """

    rows: Any  # of the potentials' slots
    uses: Any  # how often each potential counts
    scaled: Any  # likewise, each scaling
    copies: Any  # and each total
    potentials: Any  # where each begins in `rows`, and the end of the last
    scalings: Any  # [scaling]: a table's first slot and its end
    totals: Any  # the last slot of each representative
    products: Any  # [4, product]: its left, right and output slots, and the digit of the variable summed
    bounds: Any  # where each slot's products begin
    ranks: Any  # of the variable that each slot sums over, or NONE
    choices: Any  # for each slot, the one at which a draw goes on, or 0
    components: Any  # [component]: its last slot, where its variables begin in `elements`, and its lane
    elements: Any  # positions in z, or NONE
    most_products: Any  # of one slot
    queue_mask: Any  # a power of two above the number of variables, less 1
    negligible: Any  # the expected count of a slot that the pass back need not follow


class Kept(NamedTuple):
    """The tables of components that cost too much. They are looked up at the present z."""

    elements: Any  # [table, position]
    strides: Any
    offsets: Any
    rows: Any


class Schedule(NamedTuple):
    lower: Any  # the value of digit 0 of each element of z
    fixed: Any  # [element]: the position in z and the value of those that the data settle
    constants: Any  # [row]: one whose scope is empty, and how often it counts
    sums: Any  # [2, row]: the last rows are sums of two others
    runs: Any  # [stretch of the sums]: its start, its end, and whether each adds to the one before
    row_count: Any
    lanes: Lanes
    forests: tuple[Trees, ...]  # the trees that run alone, and then any that run side by side
    kept: Kept

    def rows_in_use(self) -> list[np.ndarray]:
        """Live views, so that the rows can be numbered afresh."""
        trees = (each.rows.reshape(-1) for each in self.forests)
        return [self.lanes.rows, *trees, self.kept.rows, self.constants[:, 0], *self.sums]


def schedule_of(tables: Tabulation, lower: np.ndarray, is_wanted: np.ndarray) -> tuple[Schedule, np.ndarray]:
    """Also gives which elements of z it eliminates."""
    relation, sizes = stacked(tables.relations), tables.sizes.all.copy()
    thresholds = np.concatenate([np.zeros((3, 0), np.int64), *tables.thresholds], axis=1)
    relation, running = potentials.with_running_sums(relation, thresholds, sizes, tables.row_count)
    sizes[thresholds[0]] = 1
    domains = Domains(sizes)
    relation = domains.simplified(domains.narrow(relation))
    faults = stacked(tables.faults)
    if (is_reached := domains.allow(faults)).any():
        raise tables.too_costly(faults.scopes[faults.tables[is_reached]], "it may put an index out of range")
    relation, constants = potentials.without_constants(relation)
    found = potentials.find_components(relation, len(domains.sizes))
    positions = np.where(np.arange(len(domains.sizes)) < len(lower), np.arange(len(domains.sizes)), NONE)
    lanes, in_lanes = _lanes(relation, found, domains.counts, positions)
    is_count, first_sum = tables.is_count.all, tables.row_count + running.shape[1]
    trees, sums, is_hard = _trees(relation, found, ~in_lanes, first_sum, domains.counts, positions, is_count)
    sums = _words(np.concatenate([running, sums], axis=1))
    hard = only_tables(relation, is_hard[found.likeness][found.of_table])
    is_eliminated = _without(hard, tables, is_wanted)
    variables, digits = domains.left(
        np.pad(is_wanted, (0, len(positions) - len(lower))) & (domains.counts == 1)
    )
    fixed = np.transpose([variables, lower[variables] + digits])
    kept, count = _kept(hard, domains.sizes, lower), tables.row_count + sums.shape[1]
    made = map(_words, (fixed, constants, sums, _runs(sums, tables.row_count)))
    return Schedule._make([lower, *made, count, lanes, trees, kept]), is_eliminated


def _runs(sums: np.ndarray, first_sum: int) -> np.ndarray:
    goes_on = sums[0] == first_sum + np.arange(-1, sums.shape[1] - 1)
    goes_on[:1] = False
    is_running = goes_on | np.roll(goes_on, -1)
    starts = np.flatnonzero(~goes_on & (is_running | np.append(True, is_running)[:-1]))
    return np.transpose([starts, np.append(starts, len(goes_on))[1:], is_running[starts]])


def _words(array: Any) -> np.ndarray:
    return np.ascontiguousarray(array, np.int64)


def _joined(parts: list[np.ndarray], *shape: int) -> np.ndarray:
    return _words(np.concatenate([np.zeros((0, *shape), np.int64), *parts]))


def _without(hard: Relation, tables: Tabulation, is_wanted: np.ndarray) -> np.ndarray:
    """An unknown stays whole in the chain unless its hard elements can be looked up and it has easy ones."""
    variables, origins = np.unique(hard.scopes[hard.scopes != NONE]), tables.origins.all
    is_eliminated = is_wanted.copy()
    is_eliminated[variables[variables < len(is_wanted)]] = False
    easy = np.bitwise_or.reduce(
        origins[: len(is_wanted)][is_eliminated & (tables.sizes.all[: len(is_wanted)] > 1)]
    )
    is_plain = (
        (variables < len(is_wanted)) & ~tables.is_count.all[variables] & (origins[variables] & easy != 0)
    )
    if not is_plain.all():
        raise tables.too_costly(variables[~is_plain], "too many of its elements depend on one another")
    return is_eliminated


def _lanes(
    relation: Relation, found: Components, counts: np.ndarray, positions: np.ndarray
) -> tuple[Lanes, np.ndarray]:
    """Also gives which representatives are in lanes."""
    starts, chosen = entry_starts(relation), found.representatives
    terms = np.bincount(found.of_table, minlength=len(found.likeness))
    entries = np.bincount(found.of_table, np.diff(starts), len(terms))
    variables = found.members[found.starts[:-1]]
    is_single = (
        (np.diff(found.starts) == 1) & (entries == terms * counts[variables]) & (positions[variables] != NONE)
    )
    shapes = distinct(hashed([terms[chosen], counts[variables[chosen]], is_single[chosen]], len(chosen)))[1]
    in_lanes = is_single[chosen] & (np.bincount(shapes, minlength=1)[shapes] >= _FEWEST_LANES)
    is_long = is_single & (counts[variables] >= _MANY_VALUES) & (terms <= _FEW_TERMS)
    shapes, in_lanes = np.where(in_lanes, shapes, -1 - chosen), in_lanes | is_long[chosen]
    tables, first_tables = np.argsort(found.of_table, kind="stable"), starts_of(terms)
    copies, lane = np.bincount(found.likeness), np.zeros(len(chosen), np.int64)
    groups, rows, digits, weights, elements = [], [], [], [], []
    for shape in np.unique(shapes[in_lanes]):
        own, users = np.flatnonzero(shapes == shape), np.flatnonzero(shapes[found.likeness] == shape)
        term_count, value_count = terms[chosen[own[0]]], counts[variables[chosen[own[0]]]]
        firsts = starts[tables[first_tables[chosen[own]] + np.arange(term_count)[:, None]]]
        places = firsts[:, None] + np.arange(value_count)[:, None]
        lane[own] = np.arange(len(own))
        groups.append(np.array([[term_count, value_count, len(own), len(users)]]))
        rows.append(relation.rows[places].ravel())
        digits.append(relation.digits[places[0], 0].ravel())
        weights.append(copies[own])
        elements.append(np.transpose([variables[users], lane[found.likeness[users]]]))
    columns = np.zeros(sum(each[0, 0] * each[0, 1] for each in groups), np.int64)
    lanes = Lanes(
        _joined(groups, 4), _joined(rows), columns, _joined(digits), _joined(weights), _joined(elements, 2)
    )
    return lanes._replace(copies=lanes.copies.astype(float)), in_lanes


def find_strides(lanes: Lanes) -> None:
    """Once the rows have their last numbers: a column that repeats one row, or counts up, needs no gather."""
    column, start = 0, 0
    for terms, values, count, _ in lanes.groups.tolist():
        rows = lanes.rows[start : start + terms * values * count]
        steps = np.diff(rows.reshape(-1, count if count > 1 else values))
        strides = np.where((steps == 0).all(axis=1), 0, np.where((steps == 1).all(axis=1), 1, GATHERED))
        lanes.columns[column : column + terms * values].reshape(terms, values)[:] = strides.reshape(terms, -1)
        column, start = column + terms * values, start + len(rows)


def _trees(
    relation: Relation,
    found: Components,
    is_wanted: np.ndarray,
    first_sum: int,
    counts: np.ndarray,
    positions: np.ndarray,
    is_count: np.ndarray,
) -> tuple[tuple[Trees, ...], np.ndarray, np.ndarray]:
    """Also gives the sums of rows, and which representatives cost too much."""
    is_chosen = np.zeros(len(found.likeness), bool)
    is_chosen[found.representatives[is_wanted]] = True
    merged, sums = potentials.merged(only_tables(relation, is_chosen[found.of_table]), first_sum)
    of_variable = np.zeros(len(counts), np.int64)
    of_variable[found.members] = found.likeness[expand(np.diff(found.starts))[0]]
    own = of_variable[merged.scopes[:, 0]]
    entries = np.bincount(own, np.diff(entry_starts(merged)), len(is_wanted))
    budgets = _PRODUCTS_PER_ENTRY * entries + _SPARE_PRODUCTS / max(is_wanted.sum(), 1)
    windows = np.bincount(own, is_count[merged.scopes[:, 0]], len(is_wanted))
    budgets = np.where(windows > 0, np.minimum(budgets, _PRODUCTS_PER_COUNT * windows), budgets)
    planter = _Planter(merged, own, found, budgets, counts, positions, is_wanted.copy())
    side_by_side = [planter.trees(teams)] if len(teams := planter.teams()) else []
    alone = planter.trees(np.flatnonzero(planter.is_left))
    return (alone, *side_by_side), sums, planter.is_left


class _Planter(NamedTuple):
    potentials: Relation
    owners: np.ndarray  # of each potential, its representative
    found: Components
    budgets: np.ndarray
    counts: np.ndarray
    positions: np.ndarray
    is_left: np.ndarray  # which representatives have no tree yet

    def teams(self) -> np.ndarray:
        """[team, lane]: representatives that differ only in their rows. NONE fills the last lanes."""
        tables, turns = self.potentials, np.zeros(len(self.owners), np.int64)
        turns[np.argsort(self.owners, kind="stable")] = expand(np.bincount(self.owners))[1]
        parts = [potentials.contents_of(tables, False), turns, *self.found.ranks[tables.scopes].T]
        wanted = np.flatnonzero(self.is_left)
        shapes = distinct(sums_by(self.owners, hashed(parts, len(turns)), len(self.is_left))[wanted])[1]
        shape, turn = expand(sizes := np.bincount(shapes))
        firsts = starts_of(-(-sizes // WIDTH))
        teams = np.full((firsts[-1], WIDTH), NONE)
        teams[firsts[shape] + turn // WIDTH, turn % WIDTH] = wanted[np.argsort(shapes, kind="stable")]
        return teams[teams[:, _FEWEST_TREES - 1] != NONE]

    def _side_by_side(self, teams: np.ndarray) -> tuple[Relation, np.ndarray, np.ndarray]:
        """The potentials of the first lanes and their teams. Their rows are numbers of sets of rows."""
        team_of = np.full(len(self.is_left), NONE)
        team_of[teams[:, 0]] = np.arange(len(teams))
        owners, is_first = self.owners[self.potentials.tables], team_of[self.owners] != NONE
        order, starts = np.argsort(owners, kind="stable"), starts_of(np.bincount(owners))
        first, of_table = only_tables(self.potentials, is_first), team_of[self.owners[is_first]]
        places = (inverse(order) - starts[owners])[is_first[self.potentials.tables]]
        filled = np.where(teams == NONE, teams[:, :1], teams)[of_table[first.tables]]
        rows = self.potentials.rows[order[starts[filled] + places[:, None]]]
        rows = np.vstack([np.full(teams.shape[1], NOUGHT), rows])
        firsts, numbers = distinct(hashed(rows.T, len(rows)))
        return first._replace(rows=numbers[1:]), of_table, rows[firsts]

    def trees(self, members: np.ndarray) -> Trees:
        """For representatives, or teams of them, as far as their budgets allow."""
        teams, found = members if members.ndim > 1 else members[:, None], self.found
        first, of_table, rows = self._side_by_side(teams)
        tables, starts = np.argsort(of_table, kind="stable").tolist(), starts_of(np.bincount(of_table))
        trees, totals = JunctionTrees(first, self.counts, found.ranks), np.full(len(teams), NONE)
        for team, own in enumerate(self.budgets[teams[:, 0]].tolist()):
            with contextlib.suppress(OverBudget):
                budget = min(own, _MOST_PRODUCTS // teams.shape[1] - trees.product_count)
                totals[team] = trees.add(tables[starts[team] : starts[team + 1]], team, budget)
        is_done = (teams != NONE) & (totals != NONE)[:, None]
        self.is_left[teams[is_done]] = False
        copies, (products, ranks) = np.bincount(found.likeness)[teams] * is_done, trees.products()
        scalings = np.array([*trees.scalings, (trees.slot_count, trees.slot_count)])
        slots, scaling_teams = np.reshape(trees.scaled, (-1, 2)).astype(np.int64).T
        uses, scaled = (
            np.zeros((each, teams.shape[1])) for each in (len(trees.potentials) - 1, len(scalings))
        )
        np.add.at(
            uses, trees.numbers, copies[of_table] * (np.diff(trees.potentials) > 0)[trees.numbers, None]
        )
        np.add.at(scaled, np.searchsorted(scalings[:, 0], slots), copies[scaling_teams])
        places = np.full(len(self.is_left), NONE)
        places[teams[is_done]] = np.flatnonzero(is_done)
        users = np.flatnonzero(places[found.likeness] != NONE)
        team, lane = np.divmod(places[found.likeness[users]], teams.shape[1])
        by_lane = _words(rows[trees.rows]), uses, scaled, copies[totals != NONE].astype(float)
        bounds = starts_of(np.bincount(products[2], minlength=trees.slot_count))
        made = (
            *(trees.potentials, scalings, totals[totals != NONE], products, bounds, ranks),
            _choices(products, bounds, ranks),
            np.transpose([totals[team], found.starts[users], lane]),
            self.positions[found.members],
        )
        sizes = int(np.diff(bounds).max()), 2 ** int(np.diff(found.starts)[users].sum() + 2).bit_length() - 1
        shaped = (each.reshape(-1, *members.shape[1:]) for each in by_lane)
        return Trees._make([*shaped, *map(_words, made), *sizes, _NEGLIGIBLE])


def _choices(products: np.ndarray, bounds: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """A draw skips the slots that sum over nothing, unless it has to go on in both their factors."""
    choices = np.arange(len(ranks)) * (np.diff(bounds) > 0)
    plain = np.flatnonzero((choices > 0) & (ranks == NONE))
    while True:
        left, right = choices[products[:2, bounds[plain]]]
        further = np.where((left > 0) & (right > 0), plain, left + right)
        if np.array_equal(further, choices[plain]):
            return choices
        choices[plain] = further


def _kept(hard: Relation, sizes: np.ndarray, lower: np.ndarray) -> Kept:
    own = np.where(hard.scopes == NONE, 1, sizes[hard.scopes])
    strides = np.cumprod(own, axis=1) // own * (hard.scopes != NONE)
    starts, elements = starts_of(own.prod(axis=1)), np.maximum(hard.scopes, 0)
    rows = np.full(starts[-1], IMPOSSIBLE)
    rows[starts[hard.tables] + (hard.digits * strides[hard.tables]).sum(axis=1)] = hard.rows
    return Kept(
        _words(elements), _words(strides), starts[:-1] - (lower[elements] * strides).sum(axis=1), rows
    )
