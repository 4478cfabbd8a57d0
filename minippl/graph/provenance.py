"""Running the plated graph on the data alone, with a *node* in the place of whatever is not known.

Node 0 stands for a known value, and node 1 for one that is not known but reads no unknown. Then come the
elements of x and of z. Each later node is the join of two earlier ones, so the whole takes linear room.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import NamedTuple

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import FALSE, ONE, TRUE, ZERO, const
from minippl.compiler.ir.nodes import (
    INT,
    REAL,
    Alloc,
    Block,
    Buffer,
    Call,
    Check,
    Factor,
    For,
    If,
    Loop,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.rewrite import Rewriter
from minippl.graph.dependence import may_fail
from minippl.graph.linearity import MATRIX_TIMES_VECTOR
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
    """Both arms of an undecided branch run, and a loop with an undecided end reads all that it mentions.

    A subclass says what becomes of each term: a factor, or a statement that may reject.
    """

    def __init__(self, lowered: Lowered, graph: FactorGraph) -> None:
        super().__init__(keeps_partials=False)
        self.lowered, self.graph, self.varying = lowered, graph, graph.varying
        self.first_join = FIRST_ELEMENT + lowered.constrained_dim + lowered.discrete_range.shape[1]
        self.joins = Table(2)
        self.branches = Table(1)  # the arm that each is in. Branch b has the arms 2b + 1 and 2b + 2.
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
        self._is_alive: Buffer | None = None  # inside an undecided arm, until a check there fails

    def term(self, site: Statement, nodes: Nodes) -> None:
        raise NotImplementedError

    def factor(self, node: Factor) -> None:
        raise NotImplementedError

    def run(self) -> None:
        for buffer, variable in self.graph.by_buffer.items():
            if buffer in self._read_whole:
                size = Stored(buffer, self.lowered.shapes[variable.name]).size
                self._wholes[buffer] = self._gathered(Stored(buffer, [size]))
        self.block(self.graph.body)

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

    def block(self, block: Block) -> None:
        with ExitStack() as stack:
            for node in block:
                self.statement(node)
                if self._is_alive and not isinstance(node, Factor) and _has_check(node):
                    stack.enter_context(builder.when(ops.truth(builder.load(self._is_alive))))

    def statement(self, node: Statement) -> None:
        is_varying = node in self.varying or not self.varying.isdisjoint(node.writes)
        match node:
            case Value():
                self._value(node)
            case Factor():
                self.factor(node)
            case Check():
                self._check(node)
            case For() | Loop():
                self._loop(node)
            case Alloc() if is_varying:
                self._declare(node)
            case Store() if is_varying:
                self._assign(node)
            case If() if is_varying:
                self._branch(node)
            case Call() if is_varying:
                self._call(node)
            case Alloc() | Store() | If() | Call():
                super().statement(node)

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

    def _check(self, node: Check) -> None:
        nodes, holds = self.of(node.condition), self.value(node.condition)
        is_known = self.is_known(nodes)
        if self._is_alive:
            fails = is_known & ops.not_(holds)
            builder.store(self._is_alive, 0, ops.not_(fails))
            holds |= ops.ne(self.arm, 0)
        if self._is_alive or not _tests_reals(node.condition):  # the others guard no memory
            with builder.at(node.place):
                values = map(self.value, node.values)
                builder.require(holds | ops.not_(is_known), node.message, *values, fatal=node.fatal)
        with builder.when(ops.not_(is_known) | (fails if self._is_alive else False)):
            self.term(node, nodes)

    def _call(self, node: Call) -> None:
        views = [each for each in node.arguments if isinstance(each, Stored)]
        if getattr(node.callee, "name", None) == MATRIX_TIMES_VECTOR and not any(map(self.of_layout, views)):
            matrix, out = (self.argument(each) for each in node.arguments[::2])
            vector = self.of_argument(node.arguments[1])
            with builder.loop(0, out.shape[0]) as i:
                row = [self._gathered(matrix[i])] if matrix.buffer in self.varying else []
                self._set(out.buffer, out.position(i), (OPAQUE, *vector, *row))
            return
        inputs = self.joined([OPAQUE, *(n for each in node.arguments for n in self.of_argument(each))])
        if may_fail(node):
            self.term(node, (inputs,))
        for view in (each for each in views if each.buffer in node.outputs and each.buffer in self._contents):
            if self.of_layout(view):
                self.spoil(view.buffer, self.joined([inputs, self.guard]))
                continue
            view = self.argument(view)
            with arrays.loops(view.shape) as indices:
                self._set(
                    view.buffer, self._inside(self._contents[view.buffer], view.position(*indices)), (inputs,)
                )
        if node.result:
            self._set(node.result, ZERO, (inputs,))

    def _branch(self, node: If) -> None:
        nodes, condition = self.of(node.condition), self.value(node.condition)
        is_known = self.is_known(nodes)
        guard = self.joined([self.guard, *nodes])
        first = 2 * self.branches.append([self.arm], ops.not_(is_known)) + 1
        for cell in filter(self._contents.__contains__, _set_by_both(node)):
            self._set(cell, ZERO, ())
        for side, arm in enumerate(node.blocks):
            is_taken = ops.not_(is_known) | (ops.not_(condition) if side else condition)
            with (
                builder.when(is_taken),
                self._within(guard, ops.select(is_known, self.arm, first + side), is_known),
            ):
                self.block(arm)

    @contextmanager
    def _within(self, guard: Value, arm: Value, is_known: Value) -> Iterator[None]:
        outer, is_alive = (self.guard, self.arm, self._is_alive), builder.cell(INT, 1)
        self.guard, self.arm, self._is_alive = guard, arm, is_alive
        yield
        self.guard, self.arm, self._is_alive = outer
        if self._is_alive:
            builder.store(self._is_alive, 0, ops.truth(builder.load(is_alive)) | ops.not_(is_known))

    def _loop(self, node: For | Loop) -> None:
        if isinstance(node, For):
            nodes = self.of(node.start, node.stop)
            if (is_known := self.is_known(nodes)) is not FALSE:
                start, stop = (ops.select(is_known, self.value(each), 0) for each in node.operands)
                with builder.loop(start, stop, node.backwards, node.keeps_memory) as self.values[node.index]:
                    self._iteration(node)
        elif node in self.varying and not any(
            isinstance(each, Factor) or not self.graph.completed.keys().isdisjoint(each.reads)
            for each in walk(node.body)
        ):  # such as a solver, whose first step would tell nothing and take long to compile
            nodes = (OPAQUE,)
        else:
            with builder.block(repeats=True) as body:
                self._iteration(node)
                is_alive = ops.truth(builder.load(self._is_alive)) if self._is_alive else TRUE
                goes_on = self.is_known(self.at(node.again, ZERO)) & is_alive
                builder.store(node.again, 0, ops.select(goes_on, builder.load(node.again), 0))
            builder.emit(Loop(node.again, body, node.keeps_memory))
            nodes = self.at(node.again, ZERO)
        if (is_known := self.is_known(nodes)) is not TRUE:
            with builder.when(ops.not_(is_known)):
                self._summarise(node, nodes)

    def _iteration(self, node: For | Loop) -> None:
        with builder.when(ops.truth(builder.load(self._is_alive)) if self._is_alive else TRUE):
            self.block(node.body)

    def _summarise(self, loop: For | Loop, deciding: Nodes) -> None:
        inside = list(walk(loop.body))
        inner = {*inside, *(each.buffer for each in inside if isinstance(each, Alloc) and not each.again)}
        values = dict.fromkeys(value for each in inside for value in each.operands if value not in inner)
        buffers = dict.fromkeys(buffer for each in inside for buffer in each.reads if buffer not in inner)
        read = (node for each in buffers for node in self._whole(each))
        node = self.joined([*deciding, self.guard, *self.of(*values), *read])
        for buffer in dict.fromkeys(each for statement in inside for each in statement.writes):
            if buffer not in inner:
                self.spoil(buffer, node)
        for each in inside:
            if isinstance(each, Factor) or (may_fail(each) and self.graph.factor_of(each) is None):
                self.term(each, (node,))


def _has_check(node: Statement) -> bool:
    return any(isinstance(each, Check) for each in walk([node]))


def _tests_reals(condition: Value) -> bool:
    if condition.op in ("and", "or", "xor"):
        return any(map(_tests_reals, condition.args))
    return condition.op in ("lt", "le", "eq", "ne") and condition.args[0].type == REAL


def _set_by_both(branch: If) -> list[Buffer]:
    """The cells whose earlier contents a branch surely replaces."""
    then, otherwise = (
        [each.buffer for each in arm if isinstance(each, Store) and not each.adds] for arm in branch.blocks
    )
    read = {buffer for each in walk([branch]) for buffer in each.reads}
    return [each for each in then if each.kind == "cell" and each in otherwise and each not in read]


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
