"""The integer arrays that the contraction follows, made from the tables of the terms."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np

from minippl.rewrites.eliminate import potentials
from minippl.rewrites.eliminate.columns import distinct, expand, hashed, starts_of
from minippl.rewrites.eliminate.junction import JunctionTrees, OverBudget
from minippl.rewrites.eliminate.potentials import Components, Domains
from minippl.rewrites.eliminate.relations import (
    IMPOSSIBLE,
    NONE,
    Relation,
    entry_starts,
    only_tables,
    stacked,
)
from minippl.rewrites.eliminate.tabulation import Tabulation

_FEWEST_LANES = 8
# A component may take this many products for each entry of its tables, and its share of the spare ones.
_PRODUCTS_PER_ENTRY, _SPARE_PRODUCTS = 32, 2**19
_PRODUCTS_PER_COUNT = 2**13  # beyond this, moves that shift many counts at once do better
_MOST_PRODUCTS = 2**24
GATHERED = -1  # in place of the stride of a column


# The fields are NumPy arrays here and staged arrays in the kernels.
class Lanes(NamedTuple):
    """Components of one variable, in groups that have as many terms and values, and so run side by side."""

    groups: Any  # [group]: terms, values, lanes, and the number of elements that have them
    rows: Any  # [term, value, lane] of each group in turn
    columns: Any  # [term, value] likewise: the stride of its rows, which may be GATHERED
    digits: Any  # [value, lane] likewise
    copies: Any  # how many elements each lane stands for
    elements: Any  # [element]: its position in z, and its lane in its group


class Trees(NamedTuple):
    """The other components. Slot 0 holds 1, the potentials follow, and the rest are sums of products."""

    rows: Any  # of the potentials' slots
    potentials: Any  # the slot at which each begins, and the end of the last
    products: Any  # [4, product]: its left, right and output slots, and the digit of the variable summed
    bounds: Any  # where each slot's products begin
    ranks: Any  # of the variable that each slot sums over, or NONE
    scalings: Any  # [scaling]: a table's first slot, its end, and its component's copies
    totals: Any  # [2, representative]: its last slot, and how many components it stands for
    components: Any  # [component]: its last slot, and where its variables begin in `elements`
    elements: Any  # positions in z, or NONE
    negligible: Any = 1e-14  # the expected count of a slot that the pass back need not follow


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
    row_count: Any
    lanes: Lanes
    trees: Trees
    kept: Kept

    def rows_in_use(self) -> list[np.ndarray]:
        """Live views, so that the rows can be numbered afresh."""
        return [self.lanes.rows, self.trees.rows, self.kept.rows, self.constants[:, 0], *self.sums]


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
    is_constant = relation.scopes[:, 0] == NONE
    constants = np.transpose(np.unique(only_tables(relation, is_constant).rows, return_counts=True))
    relation = only_tables(relation, ~is_constant)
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
    return Schedule(lower, _words(fixed), _words(constants), sums, count, lanes, trees, kept), is_eliminated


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
        steps = np.diff(lanes.rows[start : start + terms * values * count].reshape(-1, count))
        strides = np.where((steps == 0).all(axis=1), 0, np.where((steps == 1).all(axis=1), 1, GATHERED))
        lanes.columns[column : column + len(strides)] = strides
        column, start = column + len(strides), start + len(strides) * count


def _trees(
    relation: Relation,
    found: Components,
    is_wanted: np.ndarray,
    first_sum: int,
    counts: np.ndarray,
    positions: np.ndarray,
    is_count: np.ndarray,
) -> tuple[Trees, np.ndarray, np.ndarray]:
    """Also gives the sums of rows, and which representatives cost too much."""
    is_chosen = np.zeros(len(found.likeness), bool)
    is_chosen[found.representatives[is_wanted]] = True
    merged, sums = potentials.merged(only_tables(relation, is_chosen[found.of_table]), first_sum)
    of_variable = np.zeros(len(counts), np.int64)
    of_variable[found.members] = found.likeness[expand(np.diff(found.starts))[0]]
    own = of_variable[merged.scopes[:, 0]]
    tables, starts = (
        np.argsort(own, kind="stable").tolist(),
        starts_of(np.bincount(own, minlength=len(is_wanted))),
    )
    entries = np.bincount(own, np.diff(entry_starts(merged)), len(is_wanted))
    budgets = _PRODUCTS_PER_ENTRY * entries + _SPARE_PRODUCTS / max(is_wanted.sum(), 1)
    windows = np.bincount(own, is_count[merged.scopes[:, 0]], len(is_wanted))
    budgets = np.where(windows > 0, np.minimum(budgets, _PRODUCTS_PER_COUNT * windows), budgets)
    trees, copies = JunctionTrees(merged, counts, found.ranks), np.bincount(found.likeness)
    totals = np.full(len(is_wanted), NONE)
    for each in np.flatnonzero(is_wanted).tolist():
        with contextlib.suppress(OverBudget):
            budget = min(budgets[each], _MOST_PRODUCTS - trees.product_count)
            totals[each] = trees.add(tables[starts[each] : starts[each + 1]], copies[each], budget)
    is_done, (products, ranks) = totals != NONE, trees.products()
    users = np.flatnonzero(is_done[found.likeness])
    made = (
        trees.rows,
        trees.potentials,
        products,
        starts_of(np.bincount(products[2], minlength=trees.slot_count)),
        ranks,
        [*trees.scalings, (trees.slot_count, trees.slot_count, 0)],
        [totals[is_done], copies[is_done]],
        np.transpose([totals[found.likeness[users]], found.starts[users]]),
        positions[found.members],
    )
    return Trees(*map(_words, made)), sums, is_wanted & ~is_done


def _kept(hard: Relation, sizes: np.ndarray, lower: np.ndarray) -> Kept:
    own = np.where(hard.scopes == NONE, 1, sizes[hard.scopes])
    strides = np.cumprod(own, axis=1) // own * (hard.scopes != NONE)
    starts, elements = starts_of(own.prod(axis=1)), np.maximum(hard.scopes, 0)
    rows = np.full(starts[-1], IMPOSSIBLE)
    rows[starts[hard.tables] + (hard.digits * strides[hard.tables]).sum(axis=1)] = hard.rows
    return Kept(
        _words(elements), _words(strides), starts[:-1] - (lower[elements] * strides).sum(axis=1), rows
    )
