"""Working out ahead of a loop the sum that each row starts with, such as `X[n] * beta`.

What is left of the loop then runs as vectors however long the sums are. If there are more rows than terms,
the sums are made a term at a time for all rows, from a copy of the data that the setup lays out by columns.
"""

from __future__ import annotations

from minippl.compiler.codegen.vector_math import INLINE
from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ZERO
from minippl.compiler.ir.nodes import REAL, Alloc, Block, Buffer, Check, For, Statement, Store, Value, walk
from minippl.compiler.passes.prune import Slices
from minippl.compiler.passes.rewrite import Rewriter
from minippl.compiler.passes.staging import Stages, hand_over, in_setup, settled_captures


def split_off_sums(stages: Stages) -> Stages:
    """In place."""
    body: Block = []
    for loop in stages.main.body:
        if isinstance(loop, For) and (found := _sums(loop)):
            given = settled_captures(stages)
            with builder.function_body() as ahead:
                totals = [_Sum(loop, *each).for_all_rows(stages, given) for each in found]
            body += ahead
            for (terms, _), total in zip(found, totals, strict=True):
                with builder.function_body() as instead:
                    builder.store(terms.body[-1].writes[0], 0, total[loop.index - loop.start], adds=True)
                position = loop.body.index(terms)
                loop.body[position : position + 1] = instead
        body.append(loop)
    stages.main.body = body
    return stages


def _is_costly(statement: Statement) -> bool:
    return isinstance(statement, Value) and statement.op in INLINE


def _sums(loop: For) -> list[tuple[For, list[Value]]]:
    """The nested loops, each with the values that it needs, if all are cheap sums in a costly row."""
    nested = [each for each in walk(loop.body) if isinstance(each, For)]
    if not nested or not any(map(_is_costly, walk(loop.body))):
        return []
    if any(isinstance(each, Check) and each.fatal for each in walk(loop.body)):
        return []  # it may guard an index
    written = {buffer for each in walk(loop.body) for buffer in each.writes}
    cells = {each.buffer for each in loop.body if isinstance(each, Alloc) and each.buffer.kind == "cell"}
    in_row, found = {loop.index, *loop.body}, []
    for terms in nested:
        *steps, last = terms.body
        if not (isinstance(last, Store) and last.adds and last.buffer in cells and last.buffer.type == REAL):
            return []
        if terms not in in_row or not in_row.isdisjoint(terms.operands) or any(map(_is_costly, steps)):
            return []
        needed = {last.value, *steps, *(operand for each in steps for operand in each.operands)}
        for each in reversed(loop.body):
            needed.update(each.operands if each in needed else ())
        steps = [each for each in (*loop.body, *steps) if each in needed]
        values = [each for each in steps if isinstance(each, Value) and written.isdisjoint(each.reads)]
        if values != steps:
            return []
        found.append((terms, values))
    return found


class _Sum:
    def __init__(self, rows: For, terms: For, steps: list[Value]) -> None:
        self.rows, self.terms, self.steps = rows, terms, steps
        self.term = terms.body[-1].operands[1]
        self.shape = [ops.maximum(each.stop - each.start, 0) for each in (terms, rows)]

    def for_all_rows(self, stages: Stages, given: set[Value | Buffer]) -> Stored:
        totals = Stored(builder.allocate(REAL, self.shape[1], "sums"), self.shape[1:])
        totals[:] = 0.0
        if (element := self._element_of_data(given)) is None:
            self._by_rows(totals)
            return totals
        columns, is_tall = self._columns(stages, element), self.shape[0] < self.shape[1]
        with builder.block() as tall, arrays.loops(self.shape) as (k, n):
            names = self._at(Rewriter(), k, n)
            names.values[element] = columns[k, n]
            names.block([each for each in self.steps if each is not element])
            totals.write(n, names.value(self.term), adds=True)
        with builder.block() as wide:
            self._by_rows(totals)
        builder.branch(is_tall, tall, wide)
        return totals

    def _at(self, names: Rewriter, k: Value, n: Value) -> Rewriter:
        for loop, count in ((self.terms, k), (self.rows, n)):
            names.values[loop.index] = names.value(loop.start) + count
        return names

    def _by_rows(self, totals: Stored) -> None:
        with builder.loop(0, self.shape[1]) as n:
            total = builder.cell(REAL, 0.0)
            with builder.loop(0, self.shape[0]) as k:
                names = self._at(Rewriter(), k, n)
                names.block(list(self.steps))
                builder.store(total, 0, names.value(self.term), adds=True)
            totals.write(n, builder.load(total), adds=True)

    def _element_of_data(self, given: set[Value | Buffer]) -> Value | None:
        """The one load through which a term depends on its row, if it reads the rows of a matrix in turn."""
        slices = Slices(list(self.steps))
        by_row = slices.forward([self.rows.index])
        loads = [each for each in self.steps if each in by_row and each.reads and not each.data.is_selection]
        if len(loads) != 1 or (element := loads[0]) not in slices.forward([self.terms.index]):
            return None
        lookup = slices.backward([element, *self.rows.operands, *self.terms.operands])
        known = {*given, *self.steps, self.rows.index, self.terms.index}
        is_data = all(each in known or getattr(each, "op", "") == "const" for each in lookup)
        is_strided = any(each.op == "mul" and each in by_row for each in self.steps if each in lookup)
        return element if is_data and is_strided else None

    def _columns(self, stages: Stages, element: Value) -> Stored:
        lookup = Slices(list(self.steps)).backward([element])
        with in_setup(stages) as names:
            ends = (map(names.value, each.operands) for each in (self.terms, self.rows))
            width, height = (ops.maximum(stop - start, 0) for start, stop in ends)
            height = ops.select(width < height, height, ZERO)
            table = Stored(builder.allocate(element.type, width * height), (width, height))
            with builder.loop(0, height) as n, builder.loop(0, width) as k:
                self._at(names, k, n).block([each for each in self.steps if each in lookup])
                table[k, n] = names.value(element)
        return Stored(hand_over(stages, table.buffer), self.shape)
