"""Running a family of loops over some of its rows. What depends on the data alone still sees every row."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Callable, Iterable
from typing import cast

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ONE, TRUE, ZERO
from minippl.compiler.ir.nodes import (
    Alloc,
    Argument,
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
from minippl.compiler.passes.hoist import sum_of
from minippl.compiler.passes.rewrite import Duplicator, Rewriter
from minippl.rewrites.rows.families import Family, Piece, Signed, Survey
from minippl.rewrites.rows.indices import evaluated, product


class Rows(ABC):
    """Those that are kept. A *step* is an iteration of a piece over them, of which each has `width`."""

    size: Value

    @abstractmethod
    def first_step(self, piece: Piece) -> Value: ...

    @abstractmethod
    def position(self, step: Value, width: Value) -> Value:
        """Among all the piece's iterations."""

    @abstractmethod
    def weight(self, step: Value, width: Value) -> Value: ...

    @abstractmethod
    def is_reached(self, family: Family, piece: Piece, indices: list[Value]) -> Value: ...

    @abstractmethod
    def of_matrix(self, matrix: Stored, is_used: Value) -> Stored:
        """With the same axis adjacent in memory, which a routine is compiled for."""


def position(piece: Piece, value_of: Callable[[Value], Value]) -> Value:
    """Of the present iteration, among all those of the nest."""
    found = ZERO
    for loop in piece.loops:
        found = found * value_of(loop.stop) + value_of(loop.index)
    return found


def row_of(step: Value, width: Value) -> Value:
    return step if width is ONE else cast("Value", step // width)


def _total(signed: Signed, rewriter: Rewriter) -> Value:
    return cast("Value", sum_of([(sign, rewriter.value(term)) for sign, term in signed]))


class Restriction(Rewriter):
    """Copies a function, with each of these families run over its rows, or over none."""

    def __init__(self, survey: Survey, kept: Iterable[tuple[Family, Rows | None]]) -> None:
        super().__init__()
        self.survey, self.kept = survey, dict(kept)
        self.owners = {top: family for family in self.kept for top in family.tops}
        self.records: dict[tuple[Piece, Value], Stored] = {}
        self.moved: dict[Buffer, Stored] = {}  # the arrays that the families find in another place
        self._pieces: list[Piece] = []  # of the outermost statement that is being copied

    def statement(self, node: Statement) -> None:
        if node in self.owners:
            self._outermost(node, self.owners[node])
            return
        around = self.survey.around[node]
        piece = next((each for each in self._pieces if each.loops[-1] in around), None)
        if piece is None or not self.survey.is_late(node):
            super().statement(node)
        elif isinstance(node, Store) and node in (sums := self.owners[around[0]].sums):
            self.add_constants(node, sums[node][1])
        if piece and isinstance(node, Value):
            self._record(piece, node)

    def add_constants(self, node: Store, signed: Signed) -> None:
        if signed:
            builder.store(node.buffer, self.value(node.index), _total(signed, self), adds=True)

    def block(self, block: Block) -> None:
        for piece in self._pieces:
            for each in piece.recorded if block is piece.loops[-1].body else ():
                if piece.loops[-1] not in self.survey.around[each]:
                    self._record(piece, each)
        super().block(block)

    def relocated(self, argument: Argument) -> Argument:
        if isinstance(argument, Value) or (place := self.moved.get(argument.buffer)) is None:
            return argument
        return Stored(place.buffer, argument.shape, place.offset + argument.offset, argument.strides)

    def _record(self, piece: Piece, node: Value) -> None:
        if (piece, node) in self.records:
            self.records[piece, node][position(piece, self.value)] = self.value(node)

    def _outermost(self, top: Statement, family: Family) -> None:
        rows = self.kept[family]
        if isinstance(top, For):
            self._loop(top, family, rows)
        elif rows and isinstance(top, Alloc):
            size = rows.size * product(map(self.value, family.widths[top.buffer]))
            builder.emit(Alloc(top.buffer, ops.select(self.value(top.size) > 0, size, 0), place=top.place))
        elif rows:
            self._product(top, family.products[top], rows)

    def _loop(self, top: For, family: Family, rows: Rows | None) -> None:
        loops = (each for each in walk([top]) if isinstance(each, For))
        self._pieces = [family.pieces[each] for each in loops if each in family.pieces]
        for piece in self._pieces:
            size = product(ops.maximum(self.value(each.stop), ZERO) for each in piece.loops)
            self.records.update({(piece, e): arrays.empty(size, type=e.type) for e in piece.recorded})
        super().statement(top)
        for piece in self._pieces:
            if rows:
                _Restricted(self, family, piece, rows).emit()
        self._pieces = []

    def _product(self, top: Statement, call: Call, rows: Rows) -> None:
        matrix, right, out = map(self.argument, call.arguments)
        runs = TRUE
        if isinstance(top, If):
            runs = self.value(top.condition) if top.then else ops.not_(self.value(top.condition))
        out = Stored(out.buffer, (rows.size, *out.shape[1:]))
        arguments = [rows.of_matrix(matrix, runs), self.relocated(right), out]
        with builder.when(runs):
            builder.emit(Call(call.callee, arguments, call.outputs, None, call.adjoint, call.place))


class _Restricted(Duplicator):
    """Emits what depends on the unknowns in one piece."""

    def __init__(self, outer: Restriction, family: Family, piece: Piece, rows: Rows) -> None:
        super().__init__()
        self.values = cast("dict[Value, Value]", ChainMap({}, outer.values))
        self.outer, self.family, self.piece, self.rows = outer, family, piece, rows
        self.width = product(map(self.value, piece.width or ()))
        self.step = self.position = ZERO

    def emit(self) -> None:
        piece, top = self.piece, self.piece.loops[0]
        count = ops.select(top.start < self.value(top.stop), self.rows.size * self.width, 0)
        with builder.loop(self.rows.first_step(piece), count) as self.step:
            self.position = rest = self.rows.position(self.step, self.width)
            for loop in piece.loops[:0:-1]:
                rest, self.values[loop.index] = rest // self.value(loop.stop), rest % self.value(loop.stop)
            self.values[top.index] = rest
            indices = [self.value(each.index) for each in piece.loops]
            with builder.when(self.rows.is_reached(self.family, piece, indices)):
                self.block(top.body)

    def statement(self, node: Statement) -> None:
        family = self.family
        if node not in self.piece.needed:
            return
        if node in self.piece.loops:
            self.block(node.blocks[0])
        elif isinstance(node, Value) and (self.piece, node) in self.outer.records:
            self.values[node] = self.outer.records[self.piece, node][self.position]
        elif isinstance(node, Value) and node.op == "load" and node.data in self.outer.moved:
            self.values[node] = self.outer.moved[node.data][self.value(node.args[0])]
        elif isinstance(node, Store) and node in family.sums:
            if signed := family.sums[node][0]:
                weighted = self.rows.weight(self.step, self.width) * _total(signed, self)
                builder.store(node.buffer, self.value(node.index), weighted, adds=True)
        elif isinstance(node, Store) and node in family.offsets:
            builder.store(node.buffer, self._place(node), self.value(node.value), node.adds)
        elif isinstance(node, Value) and node in family.offsets:
            self.values[node] = builder.load(node.data, self._place(node))
        else:
            super().statement(node)

    def argument(self, argument: Argument) -> Argument:
        return self.outer.relocated(super().argument(argument))

    def _place(self, access: Statement) -> Value:
        if self.piece.width:
            return self.step
        width = product(map(self.value, self.family.width_of(access)))
        return cast("Value", self.step * width + evaluated(self.family.offsets[access], self.value))
