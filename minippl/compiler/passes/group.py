"""Sorting rows by a length that the data give each of them, so that those of one length run as vectors."""

from __future__ import annotations

from typing import Any

from minippl.compiler.codegen.lanes import LONGEST_NESTED_LOOP, Shapes, can_vectorise
from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.nodes import INT, Buffer, For, Statement, Store, Value, walk
from minippl.compiler.passes.rewrite import Rewriter
from minippl.compiler.passes.staging import Stages, hand_over, in_setup, settled_captures

_KEYS = LONGEST_NESTED_LOOP + 2  # longer rows share the last, and keep their order


def group_rows(stages: Stages) -> Stages:
    """In place. The setup does the sorting."""
    body = stages.main.body
    nests = [
        each for each in body if isinstance(each, For) and any(isinstance(i, For) for i in walk(each.body))
    ]
    for loop in nests:
        shapes = Shapes(loop)
        if shapes.size is None or not can_vectorise(loop, shapes):
            continue
        shared = [each for each in shapes.statements if not shapes.private.issuperset(each.writes)]
        lookup = _lookup(loop, shapes, settled_captures(stages))
        if lookup and all(isinstance(each, Store) and each.adds for each in shared):
            body[body.index(loop)] = _in_runs(loop, shapes.size, *_sort(stages, loop, lookup))
    return stages


def _lookup(loop: For, shapes: Shapes, given: set[Value | Buffer]) -> list[Statement]:
    """The statements that find a row's length, if they need only what the setup has."""
    assert shapes.size is not None
    needed, pending = set[Value](), [shapes.size, loop.start, loop.stop]
    while pending:
        if (node := pending.pop()) in needed or node in given or node is loop.index or node.op == "const":
            continue
        if node not in shapes.always or not given.issuperset(node.reads):
            return []
        needed.add(node)
        pending += node.args
    return [each for each in loop.body if each in needed]


def _sort(stages: Stages, loop: For, lookup: list[Statement]) -> list[Any]:
    """By counting. It gives the rows in order, their lengths, where each run of one length starts, and the
    number of runs."""

    def keyed(row: Value) -> tuple[Value, Value]:
        names.values[loop.index] = row
        names.block(lookup)
        length = names.values[lookup[-1]]  # type: ignore[index]
        return ops.minimum(ops.maximum(length, 0), _KEYS - 1), length

    with in_setup(stages) as names:
        start, stop = names.value(loop.start), names.value(loop.stop)
        count = ops.maximum(stop - start, 0)
        rows, lengths, starts = (arrays.empty(count + 1, type=INT) for _ in range(3))
        places, runs = arrays.full(0, _KEYS + 1), builder.cell(INT, 0)
        with builder.loop(start, stop) as row:
            places.write(keyed(row)[0] + 1, 1, adds=True)
        with builder.loop(0, _KEYS) as key:
            places.write(key + 1, places[key], adds=True)
        with builder.loop(start, stop) as row:
            key, length = keyed(row)
            rows[places[key]], lengths[places[key]] = row, length
            places.write(key, 1, adds=True)
        with builder.loop(0, count) as i:
            starts[builder.load(runs)] = i
            builder.store(
                runs, 0, ops.eq(i, 0) | ops.ne(lengths[i], lengths[ops.maximum(i - 1, 0)]), adds=True
            )
        total = builder.load(runs)
        starts[total] = count
    return [hand_over(stages, each) for each in (rows.buffer, lengths.buffer, starts.buffer, total)]


class _Row(Rewriter):
    def statement(self, node: Statement) -> None:
        if node not in self.values:
            super().statement(node)


def _in_runs(loop: For, size: Value, rows: Buffer, lengths: Buffer, starts: Buffer, runs: Value) -> Statement:
    row = _Row()
    with builder.function_body() as body, builder.loop(0, runs) as run:
        first = builder.load(starts, run)
        row.values[size] = builder.load(lengths, first)
        with builder.loop(first, builder.load(starts, run + 1)) as i:
            row.values[loop.index] = builder.load(rows, i)
            row.block(loop.body)
    return body[0]
