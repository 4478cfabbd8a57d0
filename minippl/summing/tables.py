"""Tables of the log density for each value of each element of the discrete unknown, with all else fixed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from minippl.conditionals.replay import Replay
from minippl.ir import arrays, builder, ops
from minippl.ir.arrays import Array, Stored
from minippl.ir.builder import TRUE
from minippl.ir.kernel import kernel
from minippl.ir.nodes import REAL, Buffer, Check, Factor, Statement, Store, Value, walk
from minippl.lowering.program import Lowered
from minippl.passes.prune import has_effect
from minippl.passes.rewrite import Duplicator
from minippl.summing.structure import Structure, Switch


class Tables(NamedTuple):
    least: Any  # the value that the first row stands for
    single: Stored  # (value, element)
    # (value of the even neighbour, value of the odd one, the later of the two), or None
    paired: Stored | None


class _Part(Replay, Duplicator):
    """Some terms of the joint, at the continuous values in `x`, with the discrete unknown as `guess` says."""

    def __init__(self, structure: Structure, x: Buffer, wanted: Iterable[Statement]) -> None:
        super().__init__(structure.owned.joint, wanted)
        self.owned, self.keeps_partials, self.flat[REAL] = structure.owned, True, x
        self.guess: Callable[[Value], Any] = lambda unit: 0
        self.add: Callable[[Statement, Any], None] = lambda node, value: None
        self.fixed: dict[Value, Value] = {}
        self.inside: Any = TRUE  # whether the present factor's checks of ints, which guard its loads, hold

    def operation(self, node: Value, args: list[Value]) -> Any:
        if node in self.fixed:
            return self.fixed[node]
        if node.op == "load" and node.data is self.owned.variable.buffer:
            return builder.const(self.guess(args[0]))
        if node.op == "load" and node.data.kind == "array" and self.owned.of(node.args[0]):
            args = [ops.select(self.inside, args[0], 0)]
        return super().operation(node, args)

    def copy(self, node: Statement) -> None:
        super().copy(node)
        if isinstance(node, Factor):
            self.inside = TRUE

    def take(self, node: Any) -> None:
        if isinstance(node, Store):
            value = self.value(node.value)
            is_summed = node in self.owned.sinks
            self.add(node, ops.select(value > -math.inf, value, -math.inf) if is_summed else value)
        elif isinstance(node, Check) and node in self.owned.sinks and not node.fatal:
            holds = self.value(node.condition)
            self.add(node, ops.select(holds, 0.0, -math.inf))
            if not any(each.type == REAL for each in node.values) and node.values:
                self.inside &= holds
        else:
            self.copy(node)

    def run(self) -> None:
        self.block(self.joint.body)

    def units(self, node: Statement) -> list[Any]:
        return (
            [0]
            if self.owned.variable.is_single
            else [self.value(each.value) for each in self.owned.sinks[node]]
        )


def add_other_terms(structure: Structure, x: Buffer, target: Buffer) -> None:
    """Those that the discrete unknown is no part of."""
    joint = structure.owned.joint
    wanted = (each for each in walk(joint.body) if joint.target in each.writes or has_effect(each))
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
    ranges = lowered.discrete_range
    (least, count), size = _extent(ranges), ranges.shape[1]

    def allowed(k: Any, i: Any) -> Any:
        return ops.select((least + k >= ranges[0, i]) & (least + k <= ranges[1, i]), 0.0, -math.inf)

    single, paired = arrays.copy(Array((count, size), allowed)), None
    # Checks of indices guard the loads of both tables.
    guards = [
        each for each in (*structure.single, *structure.paired) if isinstance(each, Check) and each.fatal
    ]
    with builder.loop(0, count) as k:
        part = _Part(structure, x, structure.single)
        part.guess = lambda unit: least + k
        part.add = lambda node, value: single.write((k, *part.units(node)), value, adds=True)
        part.run()
    if structure.paired:
        paired = pairs = arrays.zeros(count, count, size)
        with arrays.loops((count, count)) as (even, odd):
            part = _Part(structure, x, [*structure.paired, *guards])
            part.guess = lambda unit: least + ops.select(unit & 1, odd, even)
            part.add = lambda node, value: pairs.write(
                (even, odd, ops.maximum(*part.units(node))), value, adds=True
            )
            part.run()
    for switch in structure.switches:
        _add_switch(structure, switch, x, least, single[:, 0])
    return Tables(least, single, paired)


def _add_switch(structure: Structure, switch: Switch, x: Buffer, least: Any, scores: Stored) -> None:
    """Work out each iteration's terms on both sides of the change; then every change point costs two look-ups."""
    loop = switch.loop
    sinks = [each for each in walk(loop.body) if each in structure.owned.sinks]
    sums = []
    for is_early in (True, False):
        part = _Part(structure, x, sinks)
        part.fixed[switch.comparison] = builder.const(switch.early == is_early)
        position = part.joint.body.index(loop)
        part.block(part.joint.body[:position])
        start, stop = part.value(loop.start), part.value(loop.stop)
        terms = arrays.zeros(ops.maximum(stop - start, 0))
        part.add = lambda node, value: terms.write(part.value(loop.index) - start, value, adds=True)  # noqa: B023
        part.statement(loop)
        sums.append(_running_sums(terms, is_early))
    with builder.loop(0, scores.shape[0]) as k:
        change = ops.minimum(ops.maximum(least + k + switch.shift - start, 0), terms.shape[0])
        scores.write(k, sums[0][change] + sums[1][change], adds=True)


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
