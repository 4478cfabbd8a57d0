"""The function that lists every instance of the fragments and of the tabled operations, as integers.

Each instance is a *node*. Node 0 is the word 0, and the next stand for the elements of z. Both arms of a
tabled branch are recorded, and a tabled index may reach every element.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ZERO, const
from minippl.compiler.ir.nodes import (
    BOOL,
    INT,
    REAL,
    Alloc,
    Buffer,
    Check,
    Factor,
    Function,
    If,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.optimise import tidy
from minippl.compiler.passes.prune import needed_by
from minippl.compiler.passes.rewrite import Rewriter
from minippl.rewrites.eliminate.fragments import Fragment, Fragments

KIND, LEVEL, START = range(3)  # the columns of a node
_SELECT, _WORD = "select", "convert"


class Kind(NamedTuple):
    """What the nodes of one statement do. A fragment's operands are its guard, keys and references.

    A term has one more: the position of its variate.
    """

    action: str | Fragment | Check  # an operation's name, or else a fragment or a constraint
    type: str
    operand_types: tuple[str, ...]
    are_nodes: tuple[bool, ...]  # or else words of the data


class _Operand(NamedTuple):
    word: Value
    type: str
    is_node: bool


_ALWAYS = _Operand(const(1), BOOL, False)


def recorder(fragments: Fragments, discrete_dim: Value) -> tuple[Function, list[Kind]]:
    """`(nodes, words, room)` gives the number of nodes, or else minus the room that they need."""
    with builder.function_body() as body:
        recording = _Recording(fragments, 1 + discrete_dim)
        recording.block(fragments.graph.body)
        count = ops.select(
            builder.load(recording.end) < recording.room,
            builder.load(recording.count),
            -1 - builder.load(recording.end),
        )
    function = tidy(
        Function("record", [recording.nodes.buffer, recording.words, recording.room], body, count)
    )
    function.is_cold = True
    return function, recording.kinds


class _Recording(Rewriter):
    def __init__(self, fragments: Fragments, first: Value) -> None:
        super().__init__(keeps_partials=False)
        self.fragments, self.graph = fragments, fragments.graph
        self.kinds: list[Kind] = []
        self.words, self.room = Buffer(INT, "words"), Value("param", INT)
        self.nodes = Stored(Buffer(INT, "nodes"), [first + self.room, 3])
        self.count, self.end = builder.cell(INT, first), builder.cell(INT, 0)
        self.guard = _ALWAYS
        self.tabled: dict[Value, _Operand] = {}
        self.contents: dict[Buffer, tuple[Buffer, Value]] = {}  # the node in each element, and their number
        self.roots = {each.root: each for each in fragments.all}
        self.references = {load for each in fragments.all for load in each.references}
        self.needed = self._needed()

    def _needed(self) -> set[object]:
        fragments, graph = self.fragments, self.graph
        checks = [each for each in fragments.others if isinstance(each, Check) and each.fatal]
        wanted: list[object] = [*fragments.constraints]
        wanted += [each for each in checks if fragments.deferred.isdisjoint((each, *graph.around[each]))]
        wanted += [key for each in fragments.all for key in each.keys]
        loads = [*self.references, *(each.variate for each in fragments.terms if each.variate is not None)]
        wanted += [each.args[0] for each in loads]
        wanted += [each.index for each in fragments.stores if isinstance(each, Store)]
        wanted += [each for node in (*self.roots, *self.references) for each in graph.around[node]]
        wanted += [each for name in fragments.names for each in graph.variables[name].view.shape]
        declarations = (each for each in walk(graph.body) if isinstance(each, Alloc))
        wanted += [each for each in declarations if each.buffer in fragments.intermediates]
        # A factor only marks its body, so its arguments are not needed with it.
        factors = [each for each in walk(graph.body) if isinstance(each, Factor)]
        needed = needed_by(graph.body, wanted, factors)
        while more := {each for node in needed & {*factors} for each in graph.around[node]} - needed:
            needed = needed_by(graph.body, wanted := [*wanted, *more], factors)
        return needed

    def record(self, action: str | Fragment | Check, kind: str, operands: Sequence[_Operand]) -> _Operand:
        """Without room, every node goes to one spare place."""
        types, are_nodes = (tuple(each[column] for each in operands) for column in (1, 2))
        self.kinds.append(Kind(action, kind, types, are_nodes))  # type: ignore[arg-type]
        start, level = builder.load(self.end), ZERO
        has_room = start + len(operands) < self.room
        node = builder.load(self.count)
        with builder.when(has_room):
            for position, each in enumerate(operands):
                builder.store(self.words, start + position, each.word)
                level = ops.maximum(level, self.nodes[each.word, LEVEL]) if each.is_node else level
            for column, word in ((KIND, len(self.kinds) - 1), (LEVEL, level + 1), (START, start)):
                self.nodes[node, column] = word
            builder.store(self.count, 0, node + 1)
        builder.store(self.end, 0, start + len(operands))
        return _Operand(ops.select(has_room, node, 0), kind, True)

    def operand(self, value: Value) -> _Operand:
        if value in self.tabled:
            return self.tabled[value]
        word = ops.to_bits(self.value(value)) if value.type == REAL else self.value(value)
        return _Operand(builder.convert(word, INT), value.type, False)

    def statement(self, node: Statement) -> None:
        if node in self.roots:
            self._fragment(self.roots[node])
        if node in self.references:
            assert isinstance(node, Value)
            self.tabled[node] = self._load(node.data, self.operand(node.args[0]))
        if node not in self.needed:
            return
        if node in self.fragments.constraints:
            assert isinstance(node, Check)
            self.record(node, BOOL, [self.guard, self.operand(node.condition)])
        elif (
            isinstance(node, Alloc) and node.buffer in self.fragments.discrete | self.fragments.intermediates
        ):
            self._declare(node)
        elif isinstance(node, Store) and node.buffer in self.contents:
            self._assign(node)
        elif node not in self.fragments.discrete:
            super().statement(node)
        elif isinstance(node, If):
            self._branch(node)
        elif isinstance(node, Value) and node.op == "load":
            self.tabled[node] = self._load(node.data, self.operand(node.args[0]))
        elif isinstance(node, Value):
            arguments = node.args[:1] if node.op == "partials" else node.args
            self.tabled[node] = self.record(node.op, node.type, [self.operand(each) for each in arguments])

    def _fragment(self, fragment: Fragment) -> None:
        operands = [self.guard, *map(self.operand, (*fragment.keys, *fragment.references))]
        root = fragment.root
        if fragment.sinks:
            position = const(0) if fragment.variate is None else fragment.variate.args[0]
            self.record(fragment, INT, [*operands, self.operand(position)])
        elif isinstance(root, Store):
            index = self.operand(root.index)
            operands += [self._load(root.buffer, index)] if root.adds else []
            self._store(root.buffer, index, self.record(fragment, INT, operands))

    def _branch(self, node: If) -> None:
        outer, condition = self.guard, self.operand(node.condition)
        for arm, is_taken in ((node.then, 1), (node.otherwise, 0)):
            if arm:
                self.guard = self.record("eq", BOOL, [condition, _Operand(const(is_taken), BOOL, False)])
                self.guard = self.record("and", BOOL, [outer, self.guard]) if outer.is_node else self.guard
                self.block(arm)
        self.guard = outer

    def _declare(self, node: Alloc) -> None:
        contents, size = Buffer(INT, "nodes", node.buffer.kind), self.value(node.size)
        builder.emit(Alloc(contents, size, place=node.place))
        if contents.kind == "cell":
            builder.store(contents, 0, 0)
        else:
            Stored(contents, [size])[:] = 0
        self.contents[node.buffer] = contents, size

    def _assign(self, node: Store) -> None:
        index, value, kind = self.operand(node.index), self.operand(node.value), node.buffer.type
        if node.adds:
            value = self.record("add", kind, [self._load(node.buffer, index), value])
        self._store(node.buffer, index, value if value.is_node else self.record(_WORD, kind, [value]))

    def _elements(self, buffer: Buffer) -> tuple[Callable[[Value], Value], Value]:
        if buffer in self.contents:
            return partial(builder.load, self.contents[buffer][0]), self.contents[buffer][1]
        variable = self.graph.by_buffer[buffer]
        size = Stored(buffer, [self.value(each) for each in variable.view.shape]).size
        return lambda position: 1 + variable.unknown.offset + position, size

    def _kind_of(self, buffer: Buffer) -> str:
        return INT if buffer in self.fragments.intermediates else buffer.type

    def _load(self, buffer: Buffer, index: _Operand) -> _Operand:
        (element, size), kind = self._elements(buffer), self._kind_of(buffer)
        if not index.is_node:
            return _Operand(element(index.word), kind, True)
        found = builder.cell(INT, ops.select(size > 0, element(ZERO), 0))
        with builder.loop(1, size) as position:
            choices = [_Operand(each, kind, True) for each in (element(position), builder.load(found))]
            builder.store(found, 0, self.record(_SELECT, kind, [self._is_at(index, position), *choices]).word)
        return _Operand(builder.load(found), kind, True)

    def _is_at(self, index: _Operand, position: Value) -> _Operand:
        return self.record("eq", BOOL, [index, _Operand(position, INT, False)])

    def _store(self, buffer: Buffer, index: _Operand, value: _Operand) -> None:
        (contents, size), kind = self.contents[buffer], self._kind_of(buffer)

        def update(position: Value, conditions: list[_Operand]) -> None:
            new, old = value, _Operand(builder.load(contents, position), kind, True)
            for condition in conditions:
                new = self.record(_SELECT, kind, [condition, new, old]) if condition.is_node else new
            builder.store(contents, position, new.word)

        if not index.is_node:
            update(index.word, [self.guard])
            return
        with builder.loop(0, size) as position:
            update(position, [self._is_at(index, position), self.guard])
