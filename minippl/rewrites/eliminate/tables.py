"""Tables of the log density for each value of each element of the discrete unknown, with all else fixed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Array, Stored
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.nodes import REAL, Buffer, Check, Statement, Store, Value, walk
from minippl.compiler.passes.prune import has_effect
from minippl.compiler.passes.rewrite import Duplicator
from minippl.graph.replay import Replay
from minippl.lowering.program import Lowered
from minippl.rewrites.eliminate.structure import Structure, Switch, later


class Tables(NamedTuple):
    least: Any  # the value that the first row stands for
    single: Any  # [value, element]
    paired: Any  # [value of the element before, value, element], or None


class _Part(Replay, Duplicator):
    """Some terms of the joint, at the continuous values in `x`, with the discrete unknown as `guess` says.

    A distribution's check becomes a term of minus infinity. No distribution relies on it to guard an index.
    """

    def __init__(self, structure: Structure, x: Buffer, sinks: Iterable[Statement]) -> None:
        super().__init__(structure.owned.graph, sinks)
        self.owned, self.keeps_partials, self.flat[REAL] = structure.owned, True, x
        self.guess: Callable[[Value], Any] = lambda unit: 0  # takes a value of the joint
        self.add: Callable[[Statement, Any], None] = lambda node, value: None
        self.fixed: dict[Value, Value] = {}

    def operation(self, node: Value, args: list[Value]) -> Any:
        if node in self.fixed:
            return self.fixed[node]
        if node.op == "load" and node.data is self.owned.variable.buffer:
            return builder.const(self.guess(node.args[0]))
        return super().operation(node, args)

    def take(self, node: Any) -> None:
        if isinstance(node, Store):
            self.add(node, self.value(node.value))
        elif isinstance(node, Check) and node in self.owned.sinks and not node.fatal:
            self.add(node, ops.select(self.value(node.condition), 0.0, -math.inf))
        else:
            self.copy(node)

    def run(self) -> None:
        self.block(self.graph.body)

    def unit(self, node: Statement) -> Any:
        """The last element that a term depends on."""
        if self.owned.variable.is_single:
            return 0
        return self.value(later(self.owned.sinks[node]))


def add_other_terms(structure: Structure, x: Buffer, target: Buffer) -> None:
    """Those that the discrete unknown is no part of."""
    graph = structure.owned.graph
    wanted = (each for each in walk(graph.body) if graph.target in each.writes or has_effect(each))
    part = _Part(
        structure, x, [each for each in wanted if _is_sink(each) and each not in structure.owned.sinks]
    )
    part.add = lambda node, value: builder.store(target, 0, value, adds=True)
    part.run()


def _is_sink(node: Statement) -> bool:
    return node.adds if isinstance(node, Store) else has_effect(node)


@kernel
def _extent(ranges: Array) -> Any:
    least, most = 2**62, -(2**62)
    for i in range(ranges.shape[1]):
        least, most = min(least, ranges[0, i]), max(most, ranges[1, i])
    return least, most - least + 1 if ranges.shape[1] > 0 else 0


def tables_of(lowered: Lowered, structure: Structure, x: Buffer) -> Tables:
    """No gradient goes through them: `add_slopes` gives it."""
    ranges = lowered.discrete_range
    (least, count), size = _extent(ranges), ranges.shape[1]

    def allowed(k: Any, i: Any) -> Any:
        return ops.select((least + k >= ranges[0, i]) & (least + k <= ranges[1, i]), 0.0, -math.inf)

    def add(table: Any, place: tuple[Any, ...], term: Any) -> None:
        table.write(place, ops.with_partials(ops.select(term > -math.inf, term, -math.inf)), adds=True)

    single = arrays.copy(Array((count, size), allowed))
    tables = Tables(least, single, arrays.zeros(count, count, size) if structure.paired else None)
    _each_term(structure, x, tables, add, checks_indices=True)
    return tables


def add_slopes(structure: Structure, x: Buffer, chances: Tables, target: Buffer) -> None:
    """By Fisher's identity, the gradient of the sum is that of each term, weighted by its chance."""

    def add(table: Any, place: tuple[Any, ...], term: Any) -> None:
        chance = table[place]
        builder.store(target, 0, ops.with_partials(0.0, (ops.select(chance > 0, term, 0.0), chance)), True)

    _each_term(structure, x, chances, add, checks_indices=False)


def _each_term(
    structure: Structure,
    x: Buffer,
    tables: Tables,
    add: Callable[[Any, Any, Any], None],
    checks_indices: bool,
) -> None:
    """Call `add` with each term, and the table and the place in it that the term belongs to."""
    least, count = tables.least, tables.single.shape[0]

    def part_of(sinks: list[Statement]) -> _Part:
        return _Part(structure, x, [each for each in sinks if checks_indices or not _is_fatal(each)])

    with builder.loop(0, count) as k:
        part = part_of(structure.single)
        part.guess = lambda unit: least + k
        part.add = lambda node, term: add(tables.single, (k, part.unit(node)), term)
        part.run()

    def add_pairs(last: Value, sinks: list[Statement]) -> None:
        with arrays.loops((count, count)) as (j, k):
            part = part_of(sinks)
            part.guess = lambda unit: least + (k if unit is last else j)
            part.add = lambda node, term: add(tables.paired, (j, k, part.unit(node)), term)
            part.run()

    for last, sinks in structure.paired.items():
        add_pairs(last, sinks)
    for switch in structure.switches:
        sinks = [each for each in walk(switch.loop.body) if each in structure.owned.sinks]
        (start, before), (_, after) = (_side(part_of(sinks), switch, is_early) for is_early in (True, False))
        with builder.loop(0, count) as k:
            change = ops.minimum(ops.maximum(least + k + switch.shift - start, 0), before.shape[0] - 1)
            add(tables.single, (k, 0), before[change] + after[change])


def _is_fatal(node: Statement) -> bool:
    return isinstance(node, Check) and node.fatal


def _side(part: _Part, switch: Switch, is_early: bool) -> tuple[Any, Stored]:
    """The loop's first index, and running sums of its terms on one side of the change."""
    loop = switch.loop
    part.fixed[switch.comparison] = builder.const(switch.early == is_early)
    part.block(part.graph.body[: part.graph.body.index(loop)])
    start = part.value(loop.start)
    terms = arrays.zeros(ops.maximum(part.value(loop.stop) - start, 0))
    part.add = lambda node, term: terms.write(part.value(loop.index) - start, term, adds=True)
    part.statement(loop)
    return start, _running_sums(terms, is_early)


@kernel
def _running_sums(terms: Array, before: bool) -> Any:
    """For each position, the sum of the terms before it, or of those from it on."""
    count = len(terms)
    sums = arrays.empty(count + 1)
    total = 0.0
    sums[0 if before else count] = total
    for i in range(count):
        total += terms[i if before else count - 1 - i]
        sums[i + 1 if before else count - 1 - i] = total
    return sums
