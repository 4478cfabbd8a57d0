"""Ordering the sums of each component, and writing them as steps that multiply two sparse tables."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from minippl.rewrites.eliminate.columns import distinct, expand, hashed, starts_of
from minippl.rewrites.eliminate.potentials import Impossible, contents_of
from minippl.rewrites.eliminate.relations import NONE, NOUGHT, Relation, entry_starts

_DEEPEST = 16  # steps, after which a table is scaled anew
_WIDEST_CLIQUE = 24


class OverBudget(Exception):
    """A component needs more products than it may have."""


class _Table(NamedTuple):
    scope: tuple[int, ...]
    support: int  # which list of digits its entries have
    slot: int  # its entries are in the slots from here on; if that is 0, all are 1
    depth: int = 0


class _Pattern(NamedTuple):
    first: int  # of its products, among those of all patterns
    outputs: int
    support: int
    products: int


class _Step(NamedTuple):
    first: int
    products: int
    left: int
    right: int
    out: int
    rank: int  # of the variable that it sums over, in its component


class JunctionTrees:
    """Steps whose tables have the same supports share a *pattern*: the products that each output sums.

    Equal steps are made once, as for two capture histories that begin alike.
    """

    def __init__(self, potentials: Relation, sizes: np.ndarray, ranks: np.ndarray) -> None:
        self._log_sizes, self._ranks = np.log(sizes).tolist(), ranks.tolist()
        self._supports: list[np.ndarray] = []
        self._support_numbers: dict[tuple[int, bytes], int] = {}
        self._patterns: dict[tuple[int, int, tuple[int, ...], int], _Pattern] = {}
        self._unit = _Table((), self._support(np.zeros((1, 0), np.int32)), 0)
        self._products = [np.zeros((4, 0), np.int64)]  # the left, right and output entries, and the digit
        self._steps: list[_Step] = []
        self._made: dict[tuple[int, ...], int] = {}  # a step's output, by its pattern, inputs and rank
        self._pattern_size, self._budget, self.product_count = 0, 0.0, 0
        self.scalings: list[tuple[int, int]] = []  # a table's first slot and its end
        self.scaled: list[tuple[int, int]] = []  # each use of one: its first slot, and the component
        self._tables = self._lay_out(potentials)

    def _lay_out(self, potentials: Relation) -> list[_Table]:
        """Equal potentials share their slots. `rows` says what goes in them, and `numbers` which each has."""
        starts, arities = entry_starts(potentials), (potentials.scopes != NONE).sum(axis=1)
        firsts, numbers = distinct(contents_of(potentials))
        is_flat = np.bincount(potentials.tables, potentials.rows != NOUGHT, len(arities))[firsts] == 0
        sizes = np.diff(starts)[firsts] * ~is_flat
        table, position = expand(sizes)
        self.rows = potentials.rows[starts[firsts][table] + position]
        self.potentials, self.numbers, self.slot_count = starts_of(sizes), numbers, 1 + len(self.rows)
        examples, shapes = distinct(hashed([contents_of(potentials, False), arities], len(arities)))
        supports = [
            self._support(potentials.digits[starts[i] : starts[i + 1], : arities[i]]) for i in examples
        ]
        columns = potentials.scopes, arities, shapes, ((1 + starts_of(sizes)[:-1]) * ~is_flat)[numbers]
        return [
            _Table(tuple(scope[:arity]), supports[shape], slot)
            for scope, arity, shape, slot in zip(*(each.tolist() for each in columns), strict=True)
        ]

    def _support(self, digits: np.ndarray) -> int:
        digits = np.ascontiguousarray(digits, np.int32)
        number = self._support_numbers.setdefault((digits.shape[1], digits.tobytes()), len(self._supports))
        if number == len(self._supports):
            self._supports.append(digits)
        return number

    def add(self, potentials: Sequence[int], component: int, budget: float) -> int:
        """Make the steps of one component, and give the slot of its total."""
        before = len(self._steps), len(self.scalings), len(self.scaled), self.slot_count, self.product_count
        self._component = component
        self._budget, tables = self.product_count + budget, [self._tables[each] for each in potentials]
        try:
            order = {variable: turn for turn, variable in enumerate(self._order(tables))}
            buckets: dict[int, list[_Table]] = defaultdict(list)
            for table in tables:
                buckets[min(table.scope, key=order.__getitem__)].append(table)
            for variable in order:
                table = self._eliminate(buckets.pop(variable), variable)
                if table.scope:
                    buckets[min(table.scope, key=order.__getitem__)].append(table)
        except OverBudget:
            del self._steps[before[0] :], self.scalings[before[1] :], self.scaled[before[2] :]
            self.slot_count, self.product_count = before[3:]
            while len(self._made) > len(self._steps):
                self._made.popitem()
            raise
        return table.slot

    def products(self) -> tuple[np.ndarray, np.ndarray]:
        """For each, its left, right and output slots and its digit. Then the rank of each slot's variable."""
        firsts, counts, *slots, ranks = np.reshape(self._steps, (-1, 6)).astype(np.int64).T
        step, position = expand(counts)
        found = np.ascontiguousarray(np.concatenate(self._products, axis=1)[:, firsts[step] + position])
        bases = np.array(slots)[:, step]
        found[:3] = (found[:3] + bases) * (bases > 0)
        of_slots = np.full(self.slot_count, NONE)
        of_slots[found[2]] = ranks[step]
        return found, of_slots

    def _order(self, tables: list[_Table]) -> Iterator[int]:
        """Greedily, the variable whose clique has the fewest values.

        Among equals, the one that has waited longest. So a chain is summed from both ends, whose steps the
        processor overlaps.
        """
        logs, neighbours = self._log_sizes, defaultdict[int, set[int]](set)
        for table in tables:
            for variable in table.scope:
                neighbours[variable].update(table.scope)
        weights = {each: math.fsum(logs[other] for other in own) for each, own in neighbours.items()}
        waiting = sorted((round(weight, 6), -len(weights), each) for each, weight in weights.items())
        while waiting:
            weight, _, variable = heapq.heappop(waiting)
            if variable not in neighbours or weight != round(weights[variable], 6):
                continue
            clique = neighbours.pop(variable) - {variable}
            if len(clique) > _WIDEST_CLIQUE:
                raise OverBudget
            for each in clique:
                own = neighbours[each]
                weights[each] += sum(logs[other] for other in clique - own) - logs[variable]
                own |= clique
                own.remove(variable)
                heapq.heappush(waiting, (round(weights[each], 6), -len(neighbours), each))
            yield variable

    def _eliminate(self, tables: list[_Table], variable: int) -> _Table:
        *others, last = sorted(tables, key=lambda each: len(each.scope))
        product = others[0] if others else self._unit
        for each in others[1:]:
            product = self._step(each, product, NONE)
        return self._step(last, product, variable)

    def _step(self, left: _Table, right: _Table, variable: int) -> _Table:
        scope = (*left.scope, *(each for each in right.scope if each not in left.scope))
        summed = NONE if variable == NONE else scope.index(variable)
        key = left.support, right.support, tuple(map(scope.index, right.scope)), summed
        if key not in self._patterns:
            self._patterns[key] = self._pattern(*key)
        first, outputs, support, products = self._patterns[key]
        self.product_count += products
        if self.product_count > self._budget:
            raise OverBudget
        depth, step = left.depth + right.depth + 1, (first, left.slot, right.slot, self._ranks[variable])
        if (slot := self._made.setdefault(step, self.slot_count)) == self.slot_count:
            self.slot_count += outputs
            self._steps.append(_Step(first, products, left.slot, right.slot, slot, step[-1]))
            self.scalings += [(slot, self.slot_count)] * (depth >= _DEEPEST)
        self.scaled += [(slot, self._component)] * (depth >= _DEEPEST)
        return _Table(
            tuple(each for each in scope if each != variable), support, slot, depth * (depth < _DEEPEST)
        )

    def _pattern(
        self, left_support: int, right_support: int, places: tuple[int, ...], summed: int
    ) -> _Pattern:
        left, right = self._supports[left_support], self._supports[right_support]
        shared = [i for i, place in enumerate(places) if place < left.shape[1]]
        wanted = hashed([left[:, places[i]] for i in shared], len(left))
        keys = hashed([right[:, i] for i in shared], len(right))
        order = np.argsort(keys, kind="stable")
        starts, stops = (np.searchsorted(keys[order], wanted, side) for side in ("left", "right"))  # type: ignore[call-overload]
        if self.product_count + (stops - starts).sum() > self._budget:
            raise OverBudget
        lefts, position = expand(stops - starts)
        if not len(lefts):
            raise Impossible
        rights = order[starts[lefts] + position]
        digits = np.concatenate([left[lefts], np.delete(right, shared, axis=1)[rights]], axis=1)
        rest = digits if summed == NONE else np.delete(digits, summed, axis=1)
        firsts, outputs = distinct(hashed(rest.T, len(rest)))
        products = np.array([lefts, rights, outputs, digits[:, summed]])
        self._products.append(products[:, np.argsort(outputs, kind="stable")])
        first, self._pattern_size = self._pattern_size, self._pattern_size + len(lefts)
        return _Pattern(first, len(firsts), self._support(rest[firsts]), len(lefts))
