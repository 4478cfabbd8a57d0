"""Writing a value inside a loop over rows as a sum of data times unknowns.

The work is on *trees*: values that stand in no block, with the definitions of intermediate arrays
substituted, whose leaves are the loops' indices and the values of the function's outermost block.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ZERO, const
from minippl.compiler.ir.nodes import (
    INT,
    REAL,
    Alloc,
    Block,
    Buffer,
    Call,
    For,
    If,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.rewrite import reemit
from minippl.graph.linearity import MATRIX_TIMES_VECTOR

_MOST_TERMS, _MOST_NODES = 64, 1000
UNIT = const(1.0)


class NotLinear(Exception):
    """The form cannot be proved."""


class Summand(NamedTuple):
    """`coefficient * unknown`, summed over `column` below `length` if there is one. No unknown is UNIT."""

    coefficient: Value
    unknown: Value
    column: Any = None
    length: Any = None


def _node(op: str, *args: Value) -> Value:
    return Value(op, args[0].type, args)


def _times(a: Value, b: Value) -> Value:
    return b if a is UNIT else a if b is UNIT else _node("mul", a, b)


class Trees:
    def __init__(self, body: Block, dynamic: set[Any]) -> None:
        self.body, self.dynamic = body, dynamic
        self.inner = {each for top in body for block in top.blocks for each in walk(block)}
        self.writers: dict[
            Buffer, list[tuple[int, Statement]]
        ] = {}  # with the outermost statement's position
        for position, top in enumerate(body):
            for each in walk([top]):
                for buffer in each.writes:
                    self.writers.setdefault(buffer, []).append((position, each))
        self.loops = {each: loop for loop in walk(body) if isinstance(loop, For) for each in loop.body}
        self.blocks = {each: block for node in walk(body) for block in node.blocks for each in block}
        self.leaves = {each for each in body if isinstance(each, Value)}
        self.substituting: list[Store] = []

    def parts(self, tree: Value) -> Sequence[Value]:
        return () if tree in self.leaves else tree.args

    def nodes(self, tree: Value, through_loads: bool = True) -> set[Value]:
        seen, pending = set(), [tree]
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                pending += self.parts(node) if through_loads or node.op != "load" else ()
        if len(seen) > _MOST_NODES:
            raise NotLinear
        return seen

    def is_dynamic(self, tree: Value) -> bool:
        sources = (
            each.data if each.op == "load" and each not in self.leaves else each for each in self.nodes(tree)
        )
        return any(each in self.dynamic or getattr(each, "op", "") == "sum" for each in sources)

    def uses(self, tree: Value, indices: Sequence[Value], through_loads: bool = True) -> bool:
        return not self.nodes(tree, through_loads).isdisjoint(indices)

    def tree(self, value: Value, row: Value, position: int, known: dict[Value, Value]) -> Value:
        """`value`, of the outermost statement at `position`, where `row` is the innermost loop's index."""
        if value not in self.inner or value in known:
            return known.get(value, value)
        if value.op in ("reserve", "address"):
            raise NotLinear
        if value.op == "load" and value.data.kind == "cell":
            found = self._inner_product(value, row, position, known)
        elif value.op == "load":
            found = self._element(value.data, self.tree(value.args[0], row, position, known), row, position)
        else:
            found = Value(
                value.op,
                value.type,
                tuple(self.tree(each, row, position, known) for each in value.args),
                value.data,
            )
        known[value] = found
        return found

    def _is_final(self, buffer: Buffer, position: int) -> bool:
        return all(where < position for where, _ in self.writers.get(buffer, ()))

    def _element(self, buffer: Buffer, index: Value, row: Value, position: int) -> Value:
        if buffer in self.dynamic and self.uses(index, [row], through_loads=False):
            return self._definition(buffer, index, row, position)
        if not self._is_final(buffer, position):
            raise NotLinear
        return Value("load", buffer.type, (index,), buffer)

    def _definition(self, buffer: Buffer, index: Value, row: Value, position: int) -> Value:
        """What the last statement that filled the whole array put at `index`."""
        every = self.writers.get(buffer, [])
        earlier = [each for each in every if each[0] < position]
        if len(earlier) < 2 or earlier[-2][0] == earlier[-1][0]:
            raise NotLinear
        for where, each in every:  # a loop may rewrite the array only at the element that it has just read
            if where == position and not (isinstance(each, Store) and each in self.substituting):
                raise NotLinear
        (_, declaration), (where, writer) = earlier[0], earlier[-1]
        top = self.body[where]
        if isinstance(writer, Call) and writer in (top.then if isinstance(top, If) else [top]):
            return self._matrix_row(writer, index, where)
        loop = self.loops.get(writer)
        if not (isinstance(writer, Store) and isinstance(declaration, Alloc) and loop is self.body[where]):
            raise NotLinear
        assert loop is not None
        reads = [each for each in walk(loop.body) if isinstance(each, Value) and buffer in each.reads]
        is_whole = loop.start is ZERO and loop.stop is declaration.size
        if not is_whole or any(
            each is not loop.index for each in (writer.index, *(each.args[0] for each in reads))
        ):
            raise NotLinear
        self.substituting.append(writer)
        value = self.tree(writer.value, row, where, {loop.index: index})
        value = _node("add", self._definition(buffer, index, row, where), value) if writer.adds else value
        self.substituting.pop()
        return value

    def _matrix_row(self, call: Call, index: Value, position: int) -> Value:
        if getattr(call.callee, "name", None) != MATRIX_TIMES_VECTOR:
            raise NotLinear
        matrix, vector, out = call.arguments
        assert isinstance(matrix, Stored) and isinstance(vector, Stored) and isinstance(out, Stored)
        if out.offset is not ZERO or not all(
            self._is_final(each.buffer, position) for each in (matrix, vector)
        ):
            raise NotLinear
        column = Value("index", INT)

        def element(array: Stored, *indices: Value) -> Value:
            place = array.offset
            for each, stride in zip(indices, array.strides, strict=True):
                place = _node("add", place, _node("mul", each, stride))
            return Value("load", REAL, (place,), array.buffer)

        product = _node("mul", element(matrix, index, column), element(vector, column))
        return Value("sum", REAL, (product,), (column, matrix.shape[1]))

    def _inner_product(self, load: Value, row: Value, position: int, known: dict[Value, Value]) -> Value:
        """A cell that is set, added to by one loop, and then read."""
        writers = [each for _, each in self.writers[load.data]]
        if len(writers) != 3 or not (
            isinstance(first := writers[1], Store) and isinstance(last := writers[2], Store)
        ):
            raise NotLinear
        loop, around = self.loops.get(last), self.blocks[load]
        if loop is None or first.adds or not last.adds or loop.stop in self.inner:
            raise NotLinear
        steps = [each for each in around if each in (writers[0], first, loop, load)]
        if (
            steps != [writers[0], first, loop, load]
            or loop.start is not ZERO
            or loop.stop.op == "index"
            or loop in self.dynamic
        ):
            raise NotLinear
        column = Value("index", INT)
        added = self.tree(last.value, row, position, {**known, loop.index: column})
        return _node(
            "add",
            self.tree(first.value, row, position, known),
            Value("sum", REAL, (added,), (column, loop.stop)),
        )

    def summands(self, tree: Value) -> list[Summand]:
        if not self.is_dynamic(tree):
            return [Summand(tree, UNIT)]
        op = "" if tree in self.leaves else tree.op
        if op in ("add", "sub", "neg"):
            *kept, last = map(self.summands, tree.args)
            if op != "add":
                last = [each._replace(coefficient=_node("neg", each.coefficient)) for each in last]
            found = [*(kept[0] if kept else []), *last]
        elif op in ("mul", "div"):
            left, right = tree.args
            if op == "div":
                right = _node("div", UNIT, right)
            second = (
                [Summand(UNIT, right)] if op == "div" and self.is_dynamic(right) else self.summands(right)
            )
            found = [self._product(a, b) for a in self.summands(left) for b in second]
        elif op == "sum":
            found = [
                self._product(each, Summand(UNIT, UNIT, *tree.data)) for each in self.summands(tree.args[0])
            ]
        else:
            found = [Summand(UNIT, tree)]
        if len(found) > _MOST_TERMS:
            raise NotLinear
        return found

    def _product(self, a: Summand, b: Summand) -> Summand:
        if a.column is not None and b.column is not None:
            raise NotLinear
        summed = b if a.column is None else a
        return summed._replace(
            coefficient=_times(a.coefficient, b.coefficient), unknown=_times(a.unknown, b.unknown)
        )

    def keys(self, tree: Value, rows: Sequence[Value], column: Value | None = None) -> list[Value]:
        """The ints of the data through which alone an unknown differs from row to row."""
        if any(each.op == "sum" for each in self.nodes(tree)):
            raise NotLinear
        if not self.uses(tree, rows):
            return []
        if self.is_dynamic(tree) or (column is not None and self.uses(tree, [column])):
            return [key for each in self.parts(tree) for key in self.keys(each, rows, column)]
        if tree.type != INT or self.uses(tree, rows[-1:], through_loads=False):
            raise NotLinear
        return [tree]

    def emit(self, tree: Value, given: Mapping[Value, Any]) -> Any:
        done = dict(given)

        def visit(node: Value) -> Any:
            if node not in done:
                done[node] = reemit(node, [visit(each) for each in node.args]) if self.parts(node) else node
            return done[node]

        return visit(tree)
