"""Running the plated graph on the data alone, with a *node* in the place of whatever is not known.

Node 0 stands for a known value, and node 1 for one that is not known but reads no unknown. Then come the
elements of x and of z. Each later node is the join of two earlier ones, so the whole takes linear room.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import FALSE, ONE, TRUE, ZERO, const
from minippl.compiler.ir.nodes import (
    INT,
    REAL,
    Alloc,
    Buffer,
    Call,
    Factor,
    For,
    Loop,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.rewrite import Rewriter
from minippl.graph.plated import FactorGraph
from minippl.lowering.program import Lowered

KNOWN, OPAQUE, FIRST_ELEMENT = ZERO, ONE, 2

# The nodes that a value is computed from. They are joined only when the result is stored or used.
Nodes = tuple[Value, ...]


class Table:
    """Rows that are appended at run time. Those beyond its room are only counted."""

    def __init__(self, width: int, kind: str = INT) -> None:
        self.room = Value("param", INT)
        self.rows = Stored(Buffer(kind, "table"), [self.room, width])
        self.count = builder.cell(INT, 0)

    def append(self, row: Sequence[Value | float], counts: Value = TRUE) -> Value:
        position: Value = builder.load(self.count)
        for column, each in enumerate(row):
            self.rows[ops.minimum(position, self.room - 1), column] = each
        builder.store(self.count, 0, position + counts)
        return position


class _Contents(NamedTuple):
    """The nodes of a buffer. All but `elements` are cells."""

    elements: Buffer
    size: Buffer
    common: Buffer  # what every element reads as well
    ever: Buffer  # the join of all that was ever stored
    arm: Value  # in which it was declared


class Provenance(Rewriter):
    """Values and memory. `undecided.Rehearsal` adds the statements that decide what runs."""

    def __init__(self, lowered: Lowered, graph: FactorGraph) -> None:
        super().__init__(keeps_partials=False)
        self.lowered, self.graph, self.varying = lowered, graph, graph.varying
        self.first_join = FIRST_ELEMENT + lowered.constrained_dim + lowered.discrete_range.shape[1]
        self.joins = Table(2)
        self.guard: Value = KNOWN  # what decides whether the present statement runs
        self.arm: Value = ZERO
        self._nodes: dict[Value, Nodes] = {}
        self._unknown: set[Value] = {OPAQUE}  # nodes that are not 0, whatever the data
        self._contents: dict[Buffer, _Contents] = {}
        self._wholes: dict[Buffer, Value] = {}
        self._read_whole = _read_whole(graph)
        viewed = (view for each in walk(graph.body) if isinstance(each, Call | Factor) for view in each.reads)
        marked = (view for marks in graph.user_densities.values() for each in marks for view in each.reads)
        buffers = dict.fromkeys([*graph.by_buffer, *viewed, *marked])
        self._versions = {each: builder.cell(INT, 0) for each in buffers}  # which count the writes

    def joined(self, nodes: Iterable[Value]) -> Value:
        return reduce(self._join, dict.fromkeys(nodes), KNOWN)

    def _join(self, a: Value, b: Value) -> Value:
        if a is KNOWN or b is KNOWN:
            return b if a is KNOWN else a
        is_new = (a > OPAQUE) & (b > OPAQUE) & ops.ne(a, b)
        node: Value = ops.maximum(a, b)
        if is_new is not FALSE:
            node = ops.select(is_new, self.first_join + self.joins.append([a, b], is_new), node)
        if a in self._unknown or b in self._unknown:
            self._unknown.add(node)
        return node

    def of(self, *values: Value) -> Nodes:
        return tuple(dict.fromkeys(node for each in values for node in self._nodes.get(each, ())))

    def is_known(self, nodes: Nodes) -> Value:
        known: Value = ops.eq(reduce(ops.or_, nodes, KNOWN), 0) if self._unknown.isdisjoint(nodes) else FALSE
        return known

    def of_argument(self, argument: Value | Stored) -> Nodes:
        """Of a value, or of all the elements of an array."""
        if isinstance(argument, Value):
            return self.of(argument)
        layout = self.of_layout(argument)
        if argument.buffer not in self.varying:
            return layout
        found, is_known = builder.cell(INT, 0), self.is_known(layout)
        if is_known is not TRUE:
            builder.store(found, 0, self.joined([*layout, *self._whole(argument.buffer)]))
        with builder.when(is_known):
            builder.store(found, 0, self._gathered(self.argument(argument)))
        return (builder.load(found),)

    def of_layout(self, view: Stored) -> Nodes:
        return self.of(view.offset, *view.shape, *view.strides)

    def _gathered(self, view: Stored) -> Value:
        """The last result is kept, since the terms of a plate often read one array."""
        key = [builder.load(self._versions[view.buffer]), view.offset, *view.shape, *view.strides]
        with builder.outermost():
            found, *last = (builder.cell(INT, -1) for _ in range(1 + len(key)))
        with builder.when(reduce(ops.or_, map(ops.ne, map(builder.load, last), key))):
            for cell, each in zip([found, *last], [KNOWN, *key], strict=True):
                builder.store(cell, 0, each)
            with arrays.loops(view.shape) as indices:
                nodes = self.at(view.buffer, view.position(*indices))
                builder.store(found, 0, self.joined([builder.load(found), *nodes]))
        node: Value = builder.load(found)
        return node

    def _touch(self, buffer: Buffer) -> None:
        if buffer in self._versions:
            builder.store(self._versions[buffer], 0, 1, adds=True)

    def at(self, buffer: Buffer, index: Value) -> Nodes:
        """Of the element at a known index."""
        if variable := self.graph.by_buffer.get(buffer):
            first = FIRST_ELEMENT + (self.lowered.constrained_dim if buffer.type == INT else 0)
            node = first + variable.unknown.offset + index
            self._unknown.add(node)
            return (node,)
        contents = self._contents.get(buffer)
        if contents is None:
            return (OPAQUE,) if buffer in self.varying else ()
        if buffer.kind == "cell":
            return (builder.load(contents.common),)
        return builder.load(contents.elements, self._inside(contents, index)), builder.load(contents.common)

    def _inside(self, contents: _Contents, index: Value) -> Value:
        """An array of unknown size has no elements here."""
        inside: Value = ops.select(index < builder.load(contents.size), index, 0)
        return inside

    def _whole(self, buffer: Buffer) -> Nodes:
        if contents := self._contents.get(buffer):
            return builder.load(contents.ever), builder.load(contents.common)
        return (self._wholes.get(buffer, OPAQUE),) if buffer in self.varying else ()

    def _has_values(self, buffer: Buffer) -> bool:
        """Reals that are computed beside unknowns seldom decide anything, and would double the code."""
        return buffer in self._contents and (buffer.type == INT or buffer in self.graph.completed)

    def _value(self, node: Value) -> None:
        nodes = self.of(*(node.args[:1] if node.op == "partials" else node.args))
        if node.op == "load":
            self.values[node], nodes = self._load(node.data, self.value(node.args[0]), nodes)
        elif node.op in ("address", "reserve"):
            self.values[node], nodes = (
                ZERO,
                (OPAQUE, *nodes, *(n for b in node.reads for n in self._whole(b))),
            )
        else:
            super().statement(node)
        if node.op == "select":
            nodes = self._chosen(node, nodes)
        self._nodes[node] = nodes

    def _chosen(self, select: Value, every: Nodes) -> Nodes:
        condition, *arms = (self.of(each) for each in select.args)
        is_known = self.is_known(condition)
        if is_known is FALSE or set(arms[0]) == set(arms[1]):
            return every
        chosen = ops.select(self.value(select.args[0]), *map(self.joined, arms))
        return (chosen if is_known is TRUE else ops.select(is_known, chosen, self.joined(every)),)

    def _load(self, buffer: Buffer, index: Value, place: Nodes) -> tuple[Value, Nodes]:
        is_known = self.is_known(place)
        index = ops.select(is_known, index, 0)
        if buffer not in self.varying:
            return builder.load(buffer, index), place
        nodes = (*place, *self._whole(buffer)) if is_known is FALSE else self.at(buffer, index)
        if is_known not in (TRUE, FALSE):
            unclear = self.joined([*place, *self._whole(buffer)])
            nodes = (ops.select(is_known, self.joined(nodes), unclear),)
        if not self._has_values(buffer):
            return const(0.5 if buffer.type == REAL else 1), nodes if self._unknown & {*nodes} else (
                *nodes,
                OPAQUE,
            )
        index = index if buffer.kind == "cell" else self._inside(self._contents[buffer], index)
        return builder.load(buffer, index), nodes

    def _declare(self, node: Alloc) -> None:
        buffer, nodes = node.buffer, self.of(node.size)
        if not node.again:
            count, common, ever = (builder.cell(INT, 0) for _ in range(3))
            self._contents[buffer] = _Contents(Buffer(INT, "nodes"), count, common, ever, self.arm)
        contents, size = self._contents[buffer], ops.select(self.is_known(nodes), self.value(node.size), 0)
        if node.again:  # another arm may have given it contents already
            earlier = self.joined([self.guard, *self._whole(buffer)])
            nodes = (*nodes, ops.select(ops.eq(self.arm, contents.arm), 0, earlier))
        builder.store(contents.common, 0, self.joined(nodes))
        self._touch(buffer)
        room = ONE if buffer.kind == "cell" else ops.maximum(size, 1)
        if self._has_values(buffer):
            builder.emit(Alloc(buffer, room, node.again, node.place))
        if buffer.kind != "cell":
            builder.emit(Alloc(contents.elements, room, node.again, node.place))
            Stored(contents.elements, [room])[:] = 0
            builder.store(contents.size, 0, size)

    def _assign(self, node: Store) -> None:
        buffer, place = node.buffer, self.of(node.index)
        if buffer not in self._contents:
            return
        is_known, index = self.is_known(place), self.value(node.index)
        with builder.when(is_known):
            index = index if buffer.kind == "cell" else self._inside(self._contents[buffer], index)
            if self._has_values(buffer):
                builder.store(buffer, index, self.value(node.value), node.adds)
            self._set(buffer, index, self.of(node.value), node.adds)
        if is_known is not TRUE:
            with builder.when(ops.not_(is_known)):
                self.spoil(buffer, self.joined([*place, *self.of(node.value), self.guard]))

    def _set(self, buffer: Buffer, index: Value, nodes: Nodes, adds: bool = False) -> None:
        contents = self._contents[buffer]
        is_sure = ops.eq(self.arm, contents.arm)  # or else the old value may stay
        into = contents.common if buffer.kind == "cell" else contents.elements
        old = ops.select(is_sure & (not adds), 0, builder.load(into, index))
        node = self.joined([*nodes, old, ops.select(is_sure, 0, self.guard)])
        self._touch(buffer)
        builder.store(into, index, node)
        if buffer.kind != "cell" and buffer in self._read_whole:
            builder.store(contents.ever, 0, self.joined([builder.load(contents.ever), node]))

    def spoil(self, buffer: Buffer, node: Value) -> None:
        if contents := self._contents.get(buffer):
            self._touch(buffer)
            builder.store(contents.common, 0, self.joined([builder.load(contents.common), node]))


def _read_whole(graph: FactorGraph) -> set[Buffer]:
    """The buffers that may be read at an unknown place."""
    found: set[Buffer] = set()
    for node in walk(graph.body):
        if isinstance(node, For | Loop) and node in graph.varying:
            found.update(buffer for each in walk(node.body) for buffer in each.reads)
        elif isinstance(node, Alloc) and node.again:
            found.add(node.buffer)
        elif isinstance(node, Value) and (node.op == "address" or not graph.varying.isdisjoint(node.args)):
            found.update(node.reads)
        elif isinstance(node, Call | Factor):
            views = (each for each in node.arguments if isinstance(each, Stored))
            found.update(
                each.buffer
                for each in views
                if not graph.varying.isdisjoint((each.offset, *each.shape, *each.strides))
            )
    return found
