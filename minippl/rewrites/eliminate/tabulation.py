"""The table of each recorded node over the values of the few discrete variables that it reads.

A tabled operation's table holds its words. A fragment's holds the numbers of its *rows*: the distinct sets
of operands that it has to be evaluated at. So equal terms are evaluated once, however many there are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minippl.compiler.ir.nodes import Check, Store, Value
from minippl.rewrites.eliminate import operations
from minippl.rewrites.eliminate.columns import distinct, expand, hashed, starts_of
from minippl.rewrites.eliminate.fragments import Fragment
from minippl.rewrites.eliminate.recording import KIND, LEVEL, START, Kind
from minippl.rewrites.eliminate.relations import NONE, NOUGHT, Relation, entry_starts, only_tables

WIDEST_SCOPE = 8
_MOST_ENTRIES = 2**25  # in all
_LARGEST_TABLE, _LARGEST_WITH_COUNTS = 2**18, 2**14  # of several variables
_SMALL_TABLE = 64
_SHARED_SCOPE = 8  # with so many nodes on one scope, merging their terms beats a variable for each
_LEAST_ENTRIES = 1024  # that a call of NumPy counts as, which bounds the depth


class TooCostly(Exception):
    """`origins` has a bit for each unknown of the model that the costly part comes from."""

    def __init__(self, origins: int, reason: str) -> None:
        self.origins, self.reason = origins, reason


@dataclass
class Rows:
    fragment: Fragment
    numbers: np.ndarray
    words: np.ndarray  # [operand, row]: the keys, and then the rows that it refers to


class Terms(NamedTuple):
    """Instances of one fragment, with every entry of their tables."""

    fragment: Fragment
    nodes: np.ndarray  # which rise in the order that the model runs
    positions: np.ndarray  # of their variates
    tables: Relation


class _Growing:
    def __init__(self, first: np.ndarray) -> None:
        self._room, self.size = first, len(first)

    @property
    def all(self) -> np.ndarray:
        return self._room[: self.size]

    def extend(self, more: np.ndarray) -> int:
        start, self.size = self.size, self.size + len(more)
        if self.size > len(self._room):
            self._room = np.concatenate([self._room[:start], np.empty(self.size, self._room.dtype)])
        self._room[start : self.size] = more
        return start


class Tabulation:
    """The variables are the elements of z, and then the tabled values that are cheaper as variables."""

    def __init__(
        self,
        lower: np.ndarray,
        sizes: np.ndarray,
        origins: np.ndarray,
        is_count: np.ndarray,
        has_thresholds: bool,
        keeps_terms: bool,
    ) -> None:
        variable, digit = expand(sizes)
        self._pool = _Growing(np.concatenate([[0], lower[variable] + digit]))
        self.sizes, self.origins, self.is_count = _Growing(sizes), _Growing(origins), _Growing(is_count)
        self._known = _Growing(np.array([0.0, -np.inf]))  # the value of each row, or NaN if a point decides
        self.relations: list[Relation] = []
        self.faults: list[Relation] = []  # where an index would be out of range
        self.rows: list[Rows] = []
        # A variable of 0 or 1, another, and the digit of that one from which the first is 1.
        self.thresholds: list[np.ndarray] = []
        self.terms: list[Terms] = []  # in place of their relations, if `keeps_terms`
        self._entries, self._has_thresholds, self._keeps_terms = 0, has_thresholds, keeps_terms

    row_count = property(lambda self: self._known.size)

    def run(self, nodes: np.ndarray, words: np.ndarray, kinds: Sequence[Kind]) -> None:
        sizes, first = self.sizes.all, 1 + self.sizes.size
        self._scopes = np.full((len(nodes), WIDEST_SCOPE), NONE, np.int32)
        self._scopes[1:first, 0] = np.where(sizes > 1, np.arange(len(sizes)), NONE)
        self._offsets = np.zeros(len(nodes), np.int64)
        self._offsets[1:first] = 1 + starts_of(sizes)[:-1]
        self._same = np.arange(len(nodes))  # the first of the nodes that compute the same
        for group in _groups(nodes, first):
            kind = kinds[nodes[group[0], KIND]]
            operands = words[nodes[group, START] + np.arange(len(kind.are_nodes))[:, None]]
            operands[list(kind.are_nodes)] = self._same[operands[list(kind.are_nodes)]]
            if not (isinstance(kind.action, Fragment) and kind.action.sinks):
                firsts, numbers = distinct(hashed(operands, len(group)))
                self._same[group] = group[firsts][numbers]
                group, operands = group[firsts], operands[:, firsts]
            self._apply(kind, group, operands)

    def thresholds_stand_alone(self) -> bool:
        """Whether no table joins a threshold to another variable, so that running sums can replace them."""
        made = [each[0] for each in self.thresholds]
        joined = [each.scopes[(each.scopes != NONE).sum(axis=1) > 1] for each in self.relations]
        joined += [each.scopes for each in self.faults]
        return not made or not any(np.isin(each, np.concatenate(made)).any() for each in joined)

    def _sizes_of(self, scopes: np.ndarray) -> np.ndarray:
        return np.where(scopes == NONE, 1, self.sizes.all[scopes])

    def _joint_scopes(self, nodes: np.ndarray) -> np.ndarray:
        scopes = [self._scopes[each] for each in nodes]
        joint = np.concatenate([each[:, : _width(each)] for each in scopes], axis=1).view(np.uint32)
        joint.sort(axis=1)
        joint[:, 1:][joint[:, 1:] == joint[:, :-1]] = np.iinfo(np.uint32).max
        joint.sort(axis=1)
        found = joint.view(np.int32)
        return found[:, : _width(found)]

    def _require_room(self, scopes: np.ndarray, sizes: np.ndarray) -> None:
        arity, entries = (scopes != NONE).sum(axis=1), sizes.prod(axis=1, dtype=float)
        has_counts = (self.is_count.all[scopes] * (scopes != NONE)).any(axis=1)
        limits = np.where(has_counts, _LARGEST_WITH_COUNTS, _LARGEST_TABLE)
        is_large = (arity > WIDEST_SCOPE) | ((entries > limits) & (arity > 1))
        self._entries += max(entries.sum(), _LEAST_ENTRIES)
        if is_large.any() or self._entries > _MOST_ENTRIES:
            culprits = scopes[is_large] if is_large.any() else scopes
            raise self.too_costly(culprits, "the tables of its terms would be too large")

    def too_costly(self, variables: np.ndarray, reason: str) -> TooCostly:
        return TooCostly(int(np.bitwise_or.reduce(self.origins.all[variables[variables != NONE]])), reason)

    def _every_entry(self, scopes: np.ndarray) -> Relation:
        sizes = self._sizes_of(scopes)
        self._require_room(scopes, sizes)
        tables, position = expand(sizes.prod(axis=1))
        digits = (position[:, None] // _strides(sizes)[tables] % sizes[tables]).astype(np.int32)
        return Relation(scopes, tables, digits, np.zeros(len(tables), np.int64))

    def _apply(self, kind: Kind, group: np.ndarray, operands: np.ndarray) -> None:
        if self._has_thresholds and kind.action in ("lt", "le") and sum(kind.are_nodes) == 1:
            is_left = ~self._make_thresholds(kind, group, operands)
            group, operands = group[is_left], operands[:, is_left]
        nodes = np.concatenate([operands[list(kind.are_nodes)], 0 * operands[:1]])
        scopes, arities = self._joint_scopes(nodes), (self._scopes[nodes] != NONE).sum(axis=2)
        if self._cut(nodes[(arities > 1) & (arities < (scopes != NONE).sum(axis=1))]):
            scopes = self._joint_scopes(nodes)
        _, tables, digits, _ = relation = self._every_entry(scopes)
        columns = [
            self._look_up(each, scopes, tables, digits) if is_node else each[tables]
            for each, is_node in zip(operands, kind.are_nodes, strict=True)
        ]
        if isinstance(kind.action, Check):
            fails = (columns[0] != 0) & (columns[1] == 0)
            if fails.any():
                (self.faults if kind.action.fatal else self.relations).append(
                    relation.where(fails == kind.action.fatal)
                )
            return
        if isinstance(kind.action, str):
            arguments = list(map(operations.numbers, columns, kind.operand_types))
            found = operations.evaluate(kind.action, kind.type, arguments)
        else:
            found = self._rows_at(kind.action, columns[: len(columns) - bool(kind.action.sinks)])
            if kind.action.sinks:
                self._take_terms(Terms(kind.action, group, operands[-1], relation._replace(rows=found)))
                return
        self._scopes[group, : scopes.shape[1]] = scopes
        self._offsets[group] = self._pool.extend(found) + (starts := entry_starts(relation))[:-1]
        if scopes.shape[1] > 1:
            self._cut(group[(scopes[:, 1] != NONE) & (np.diff(starts) > _SMALL_TABLE)])

    def _take_terms(self, terms: Terms) -> None:
        if self._keeps_terms:
            self.terms.append(terms)
        else:
            self.relations.append(self.possible(terms.tables))

    def possible(self, relation: Relation) -> Relation:
        return relation.where(self._known.all[relation.rows] != -np.inf)

    def add_rows(self, count: int) -> np.ndarray:
        """Rows that no fragment gives."""
        return self._known.extend(np.zeros(count)) + np.arange(count)

    def _look_up(
        self, nodes: np.ndarray, scopes: np.ndarray, tables: np.ndarray, digits: np.ndarray
    ) -> np.ndarray:
        own = self._scopes[nodes]
        own = own[:, : _width(own)]
        strides = _strides(self._sizes_of(own)) * (own != NONE)
        steps = ((scopes[:, :, None] == own[:, None, :]) * strides[:, None, :]).sum(axis=2)
        return self._pool.all[self._offsets[nodes][tables] + (digits * steps[tables]).sum(axis=1)]

    def _become_variables(self, nodes: np.ndarray, sizes: np.ndarray, words: np.ndarray) -> np.ndarray:
        """`words` are the values of each in turn."""
        scopes = self._scopes[nodes]
        variables = self.sizes.extend(sizes) + np.arange(len(nodes))
        for each in (self.origins, self.is_count):
            each.extend(np.bitwise_or.reduce(each.all[scopes] * (scopes != NONE), axis=1))
        self._scopes[nodes] = NONE
        self._scopes[nodes, 0] = variables
        self._offsets[nodes] = self._pool.extend(words) + starts_of(sizes)[:-1]
        return variables

    def _cut(self, nodes: np.ndarray) -> bool:
        """Those that take few values become variables, each tied to its old scope by a table."""
        if not len(nodes):
            return False
        nodes = np.unique(nodes)
        scopes = self._scopes[nodes]
        scopes, tables, digits, rows = relation = self._every_entry(scopes[:, : _width(scopes)])
        words = self._look_up(nodes, scopes, tables, digits)
        firsts, values = distinct(hashed([tables, words], len(words)))
        sizes, shared = np.bincount(tables[firsts]), distinct(hashed(scopes.T, len(scopes)))[1]
        is_cut = (2 * sizes <= np.diff(entry_starts(relation))) & (
            np.bincount(shared)[shared] < _SHARED_SCOPE
        )
        arities = (scopes != NONE).sum(axis=1)
        wider = np.pad(scopes, [(0, 0), (0, 1)], constant_values=NONE)
        wider[is_cut, arities[is_cut]] = self._become_variables(
            nodes[is_cut], sizes[is_cut], words[firsts[is_cut[tables[firsts]]]]
        )
        digits = np.pad(digits, [(0, 0), (0, 1)])
        digits[np.arange(len(tables)), arities[tables]] = values - starts_of(sizes)[tables]
        if is_cut.any():
            self.relations.append(only_tables(Relation(wider, tables, digits, rows), is_cut))
        return bool(is_cut.any())

    def _make_thresholds(self, kind: Kind, group: np.ndarray, operands: np.ndarray) -> np.ndarray:
        """Which compare data with a rising function of one variable. Such a node needs no table."""
        side, is_done = kind.are_nodes.index(True), np.zeros(len(group), bool)
        scopes = self._scopes[operands[side]]
        is_long = (scopes[:, 1] == NONE) & (self._sizes_of(scopes[:, 0]) > _SMALL_TABLE // 2)
        order = np.flatnonzero(is_long)[np.argsort(operands[side, is_long], kind="stable")]
        for own in np.split(order, 1 + np.flatnonzero(np.diff(operands[side, order]))) if len(order) else ():
            node = operands[side, own[0]]
            variable, start = self._scopes[node, 0], self._offsets[node]
            words = self._pool.all[start : start + self.sizes.all[variable]], operands[1 - side, own]
            rising, limits = (operations.numbers(each, kind.operand_types[0]) for each in words)
            if len(own) >= _SHARED_SCOPE and (np.diff(rising) >= 0).all() and (limits == limits).all():
                steps = np.searchsorted(
                    rising, limits, "left" if (kind.action == "lt") == (side == 0) else "right"
                )
                self._scopes[group[own], 0], is_done[own] = variable, True
                made = self._become_variables(
                    group[own], np.full(len(own), 2), np.tile([1 - side, side], len(own))
                )
                self.thresholds.append(np.array([made, np.full(len(own), variable), steps]))
        return is_done

    def _rows_at(self, fragment: Fragment, columns: list[np.ndarray]) -> np.ndarray:
        guard, *operands = columns
        runs = np.flatnonzero(guard)
        words = np.array([each[runs] for each in operands], np.int64).reshape(len(operands), len(runs))
        firsts, numbers = distinct(hashed(words, len(runs)))
        words = words[:, firsts]
        start = self._known.extend(self._probe(fragment, words))
        self.rows.append(Rows(fragment, start + np.arange(len(firsts)), words))
        found = np.full(len(guard), NOUGHT)
        found[runs] = start + numbers
        return found

    def _probe(self, fragment: Fragment, words: np.ndarray) -> np.ndarray:
        """The values that no point changes, as that of an animal which is seen after its death."""
        inputs, count = [*fragment.keys, *fragment.references], len(fragment.keys)
        known = {
            each: self._known.all[column] if i >= count else operations.numbers(column, each.type) + 0.0
            for i, (each, column) in enumerate(zip(inputs, words, strict=False))
        }

        def value(node: Value) -> np.ndarray:
            return known.get(node, np.asarray(float(node.data) if node.op == "const" else np.nan))

        total = np.zeros(words.shape[1])
        for node in fragment.straight_line:
            if isinstance(node, Value) and operations.is_simple(node.op):
                arguments = node.args[:1] if node.op == "partials" else node.args
                known[node] = operations.partly_known(node, [value(each) for each in arguments])
            elif isinstance(node, Check) and not node.fatal:
                total = np.where(value(node.condition) == 0, -np.inf, total)
            elif isinstance(node, Store) and node in fragment.sinks:
                total = np.where(value(node.value) == -np.inf, -np.inf, total)
        if fragment.sinks:
            return total
        assert isinstance(fragment.root, Store)
        before = self._known.all[words[-1]] if fragment.accumulates else total
        stored = before + value(fragment.root.value)
        return np.where(np.isfinite(stored), stored, np.nan)


def _groups(nodes: np.ndarray, first: int) -> list[np.ndarray]:
    """The nodes of each kind at each level. All their operands come in earlier groups."""
    keys = nodes[first:, LEVEL] * (1 + nodes[:, KIND].max(initial=0)) + nodes[first:, KIND]
    order = np.argsort(keys, kind="stable")
    return np.split(first + order, 1 + np.flatnonzero(np.diff(keys[order]))) if len(keys) else []


def _width(scopes: np.ndarray) -> int:
    return int((scopes != NONE).any(axis=0).sum())


def _strides(sizes: np.ndarray) -> np.ndarray:
    """The last variable moves fastest."""
    return np.cumprod(sizes[:, ::-1], axis=1)[:, ::-1] // sizes
