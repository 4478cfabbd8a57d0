"""What an element of a computed array holds at a point in the factor graph, from the stores that reach it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from minippl.compiler.ir.nodes import Alloc, Buffer, For, If, Statement, Store, Value
from minippl.reporting.explain.formulas import (
    ONE,
    UNSET,
    ZERO,
    Formula,
    Quantity,
    Unsupported,
    choice,
    compare,
    every,
    is_at_least,
    loop,
    offset_of,
    ravelled,
    shifted,
)
from minippl.reporting.explain.names import Names, Recover

_UNKNOWN = Formula("unknown")  # a later store may still replace it

Counters = dict[Formula, Formula]


def ends_of(node: For, recover: Recover) -> tuple[Formula, Formula]:
    """The first and last value of a loop's counter."""
    first, last = shifted(recover(node.start), 1), recover(node.stop)
    is_clamped = first == ONE and last.op == "call" and last.data == "max" and last.args[1:] == (ZERO,)
    return first, last.args[0] if is_clamped else last


class Element:
    """The element of a buffer at these indices, as `reader` finds it. A reader of None comes last."""

    def __init__(
        self, names: Names, recover: Recover, buffer: Buffer, at: Sequence[Formula], reader: Any
    ) -> None:
        self.names, self.graph, self.recover = names, names.graph, recover
        self.buffer, self.at, self.writes = buffer, at, names.writes[buffer]
        if buffer not in self.graph.position:
            raise Unsupported
        self.time = self.graph.position.get(reader, len(self.graph.position))
        self.own = self._path(reader) if reader in self.graph.around else ()

    @property
    def is_final(self) -> bool:
        """Whether nothing writes it afterwards."""
        if any(self.graph.position[each] > self.time for each in self.writes):
            return False
        loops = (each for each in self.own[:-1] if not isinstance(each, If))
        return all(self._is_private(each, self._within(each)) for each in loops)

    def contents(self) -> Formula:
        found = self._after(self.writes, 0, UNSET, {}, self.own)
        if found.has(_UNKNOWN):
            raise Unsupported
        return found

    def _path(self, node: Any) -> tuple[Any, ...]:
        return (*self.graph.between(self.buffer, node), node)

    def _within(self, node: Statement) -> list[Statement]:
        return [each for each in self.writes if node in self.graph.around[each]]

    def _place(self, store: Store) -> tuple[Formula, ...]:
        return self.names.indices(self.names.whole(self.buffer), store.index, self.recover)

    def _places(self, writes: Sequence[Statement]) -> list[tuple[Formula, ...]]:
        if not all(isinstance(each, Store) for each in writes):
            raise Unsupported
        return [self._place(each) for each in writes]  # type: ignore[arg-type]

    def _axis(self, node: For, places: Sequence[tuple[Formula, ...]]) -> int | None:
        """One along which each iteration has its own elements."""
        counter = self.names.counter(node.index)
        for axis, first in enumerate(places[0]):
            if offset_of(first)[0] == counter and all(each[axis] == first for each in places):
                return axis
        return None

    def _is_private(self, node: Statement, writes: Sequence[Statement]) -> bool:
        """Whether no other iteration of a loop around the reader writes the element."""
        if not writes:
            return True
        if not isinstance(node, For) or not all(isinstance(each, Store) for each in writes):
            return False
        places = self._places(writes)
        axis = self._axis(node, places)
        return axis is not None and places[0][axis] == self.at[axis]

    def _after(
        self,
        writes: Sequence[Statement],
        depth: int,
        found: Formula,
        counters: Counters,
        own: Sequence[Any] = (),
        only_adds: bool = False,
    ) -> Formula:
        """What these writes make of `found`. `own` leads to the reader, if that is among them."""
        for node, run in groupby(writes, lambda each: self._path(each)[depth]):
            group = list(run)
            if depth < len(own) - 1 and node is own[depth]:
                if isinstance(node, If):
                    group = self._arms(node, group, depth)[own[depth + 1] not in node.then]
                elif not self._is_private(node, group):
                    found = _UNKNOWN
                return self._after(group, depth + 1, found, counters, own)
            if own and self.graph.position[node] > self.time:
                break
            try:
                found = self._statement(node, group, depth, found, counters, only_adds)
            except Unsupported:
                found = _UNKNOWN
        return found

    def _arms(self, node: If, writes: Sequence[Statement], depth: int) -> list[list[Statement]]:
        return [[each for each in writes if self._path(each)[depth + 1] in arm] for arm in node.blocks]

    def _statement(
        self, node: Any, writes: list[Statement], depth: int, found: Formula, counters: Counters, adds: bool
    ) -> Formula:
        if isinstance(node, If):
            arms = (
                self._after(each, depth + 1, found, counters, (), adds)
                for each in self._arms(node, writes, depth)
            )
            return choice(self.recover(node.condition).substitute(counters), *arms)
        if isinstance(node, For):
            return self._loop(node, writes, depth, found, counters, adds)
        if isinstance(node, Alloc) and not adds:
            return UNSET
        if not isinstance(node, Store):
            raise Unsupported
        value = self._increment(node, node.value) if adds and not node.adds else self.recover(node.value)
        value = value.substitute(counters)
        places = (each.substitute(counters) for each in self._place(node))
        is_here = every(compare(mine, "==", its) for mine, its in zip(self.at, places, strict=True))
        return (
            _plus(found, choice(is_here, value, ZERO)) if adds or node.adds else choice(is_here, value, found)
        )

    def _loop(
        self, node: For, writes: list[Statement], depth: int, found: Formula, counters: Counters, adds: bool
    ) -> Formula:
        counter, places = self.names.counter(node.index), self._places(writes)
        first, last = (each.substitute(counters) for each in ends_of(node, self.recover))
        sizes = [self.recover(each) for each in self.names.whole(self.buffer).shape]
        flat = [each for each in places[0] if each.op == "axis" and each.args[0] == counter]
        tests: list[Formula] = []
        if flat and len(places) == 1:  # it runs through several axes at once
            value = ravelled(self.at[-len(flat) :], flat[0].args[1:])
        elif (axis := self._axis(node, places)) is not None:
            offset = offset_of(places[0][axis])[1]
            value, first, last = (
                shifted(self.at[axis], -offset),
                shifted(first, offset),
                shifted(last, offset),
            )
            tests += [compare(self.at[axis], ">=", first)] * (not is_at_least(ONE, first))
            tests += [compare(self.at[axis], "<=", last)] * (
                not is_at_least(last, sizes[axis].substitute(counters))
            )
        else:
            value = Quantity(counter.data.name).formula
            step = self._after(writes, depth + 1, ZERO, {**counters, counter: value}, (), only_adds=True)
            guards = list[Formula]()
            while step.op == "?:" and step.args[2] == ZERO:
                guards, step = [*guards, step.args[0]], step.args[1]
            return (
                found
                if step == ZERO
                else _plus(found, Formula("sum", (step, loop(value, first, last), *guards), step.type))
            )
        inside = self._after(writes, depth + 1, found, {**counters, counter: value}, (), adds)
        return choice(every(tests), inside, found)

    def _increment(self, store: Store, value: Value) -> Formula:
        """What a store adds to its element, if that is all that it does."""
        position = self.graph.position
        if value.op in ("add", "sub"):
            step = self.recover(value.args[1])
            step = step if value.op == "add" else Formula("neg", (step,), step.type)
            return _plus(self._increment(store, value.args[0]), step)
        if value.op != "load":
            raise Unsupported
        if value.data is self.buffer and value.args[0] is store.index:
            if not any(position[value] < position[each] < position[store] for each in self.writes):
                return ZERO
        elif value.data.kind == "cell" and len(writes := self.names.writes[value.data]) == 3:
            branch, arms = (
                self.graph.between(value.data, writes[1]),
                writes[1:],
            )  # that join their values in it
            if (
                len(branch) == 1
                and isinstance(branch[0], If)
                and arms == [arm[-1] for arm in branch[0].blocks if arm]
            ):
                steps = (self._increment(store, each.value) for each in arms if isinstance(each, Store))
                return choice(self.recover(branch[0].condition), *steps)
        raise Unsupported


def _plus(a: Formula, b: Formula) -> Formula:
    return b if a == ZERO else a if b == ZERO else Formula("+", (a, b))
