"""Running a family of loops over its distinct rows. What depends on the data alone still sees every row."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, cast

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ONE, TRUE, ZERO
from minippl.compiler.ir.nodes import (
    INT,
    REAL,
    Alloc,
    Buffer,
    Call,
    For,
    Function,
    If,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.hoist import sum_of
from minippl.compiler.passes.rewrite import Duplicator, Rewriter
from minippl.lowering.entries import Pass
from minippl.lowering.program import Lowered
from minippl.rewrites.identical.families import Family, Piece, Signed, Survey
from minippl.rewrites.identical.indices import evaluated, product


class Selection(NamedTuple):
    """What the function captures for one family."""

    count: Value  # type: ignore[assignment]
    rows: Buffer  # the first of each kind, in order
    weights: Buffer


@cache
def selection(before: tuple[Pass, ...], number: int) -> Selection:
    rows = Buffer(INT, "rows")
    rows.is_selection = True
    return Selection(Value("param", INT), rows, Buffer(REAL, "weights"))


class Merge(NamedTuple):
    """The pass, for these of a function's families."""

    before: tuple[Pass, ...]  # the passes that the function has been through
    numbers: tuple[int, ...]

    def __call__(self, lowered: Lowered, function: Function, target: Buffer) -> Function:
        survey = Survey(function, target)
        chosen = {survey.families[each]: selection(self.before, each) for each in self.numbers}
        return _Merging(survey, chosen).function(survey.function)


def position(piece: Piece, value_of: Callable[[Value], Value]) -> Value:
    """Of the present iteration, among all those of the nest."""
    found = ZERO
    for loop in piece.loops:
        found = found * value_of(loop.stop) + value_of(loop.index)
    return found


def _total(signed: Signed, rewriter: Rewriter) -> Value:
    return cast("Value", sum_of([(sign, rewriter.value(term)) for sign, term in signed]))


class _Merging(Rewriter):
    def __init__(self, survey: Survey, chosen: dict[Family, Selection]) -> None:
        super().__init__()
        self.survey, self.chosen = survey, chosen
        self.owners = {top: family for family in chosen for top in family.tops}
        self.records: dict[tuple[Piece, Value], Stored] = {}
        self.pieces: list[Piece] = []  # of the outermost statement that is being copied

    def statement(self, node: Statement) -> None:
        if node in self.owners:
            self._outermost(node, self.owners[node])
            return
        around = self.survey.around[node]
        piece = next((each for each in self.pieces if each.loops[-1] in around), None)
        if piece is None or not self.survey.is_late(node):
            super().statement(node)
        elif isinstance(node, Store) and (signed := self.owners[around[0]].sums.get(node)) and signed[1]:
            builder.store(node.buffer, self.value(node.index), _total(signed[1], self), adds=True)
        if piece and isinstance(node, Value):
            self._record(piece, node)

    def block(self, block: list[Statement]) -> None:
        for piece in self.pieces:
            for each in piece.recorded if block is piece.loops[-1].body else ():
                if piece.loops[-1] not in self.survey.around[each]:
                    self._record(piece, each)
        super().block(block)

    def _record(self, piece: Piece, node: Value) -> None:
        if (piece, node) in self.records:
            self.records[piece, node][position(piece, self.value)] = self.value(node)

    def _outermost(self, top: Statement, family: Family) -> None:
        chosen = self.chosen[family]
        if isinstance(top, Alloc):
            size = chosen.count * product(map(self.value, family.widths[top.buffer]))
            builder.emit(Alloc(top.buffer, ops.select(self.value(top.size) > 0, size, 0), place=top.place))
        elif top in family.products:
            self._product(top, family.products[top], chosen)
        else:
            loops = (each for each in walk([top]) if isinstance(each, For))
            self.pieces = [family.pieces[each] for each in loops if each in family.pieces]
            for piece in self.pieces:
                size = product(ops.maximum(self.value(each.stop), ZERO) for each in piece.loops)
                self.records.update({(piece, e): arrays.empty(size, type=e.type) for e in piece.recorded})
            super().statement(top)
            for piece in self.pieces:
                _Distinct(self, family, piece).emit()
            self.pieces = []

    def _product(self, top: Statement, call: Call, chosen: Selection) -> None:
        matrix, right, out = map(self.argument, call.arguments)
        runs = TRUE
        if isinstance(top, If):
            runs = self.value(top.condition) if top.then else ops.not_(self.value(top.condition))
        shape = [ops.select(runs, each, 0) for each in (chosen.count, matrix.shape[1])]
        # The routine is compiled for the axis that is adjacent in memory.
        kept = arrays.empty(*shape) if matrix.strides[1] is ONE else arrays.empty(*shape[::-1]).T
        with arrays.loops(shape) as (row, column):
            kept[row, column] = matrix[builder.load(chosen.rows, row), column]
        arguments = [kept, right, Stored(out.buffer, (chosen.count, *out.shape[1:]))]
        with builder.when(runs):
            builder.emit(Call(call.callee, arguments, call.outputs, None, call.adjoint, call.place))


class _Distinct(Duplicator):
    """Emits one piece for the distinct rows."""

    def __init__(self, outer: _Merging, family: Family, piece: Piece) -> None:
        super().__init__()
        self.values = cast("dict[Value, Value]", ChainMap({}, outer.values))
        self.outer, self.family, self.piece, self.chosen = outer, family, piece, outer.chosen[family]
        self.step = self.kept = self.original = ZERO

    def emit(self) -> None:
        piece, top = self.piece, self.piece.loops[0]
        width = product(map(self.value, piece.width or ()))
        count = ops.select(top.start < self.value(top.stop), self.chosen.count * width, 0)
        with builder.loop(0, count) as self.step:
            self.kept = self.step if width is ONE else self.step // width
            row = builder.load(self.chosen.rows, self.kept)
            self.original = rest = row * width + (self.step - self.kept * width)
            for loop in piece.loops[:0:-1]:
                rest, self.values[loop.index] = rest // self.value(loop.stop), rest % self.value(loop.stop)
            self.values[top.index] = rest
            with builder.when(self._is_reached()):
                self.block(top.body)

    def _is_reached(self) -> Value:
        """Whether this piece has the row. It has unless another starts earlier."""
        holds = TRUE
        others = [each for each in self.family.pieces.values() if each.matters]
        for axis, loop in enumerate(self.piece.loops):
            is_later = any(each.width or each.loops[axis].start.data < loop.start.data for each in others)
            if loop.start is not ZERO and (is_later or self.family.products):
                holds &= loop.start <= self.value(loop.index)
        return holds

    def statement(self, node: Statement) -> None:
        family = self.family
        if node not in self.piece.needed:
            return
        if node in self.piece.loops:
            self.block(node.blocks[0])
        elif isinstance(node, Value) and (self.piece, node) in self.outer.records:
            self.values[node] = self.outer.records[self.piece, node][self.original]
        elif isinstance(node, Store) and node in family.sums:
            if signed := family.sums[node][0]:
                weighted = builder.load(self.chosen.weights, self.kept) * _total(signed, self)
                builder.store(node.buffer, self.value(node.index), weighted, adds=True)
        elif isinstance(node, Store) and node in family.offsets:
            builder.store(node.buffer, self._place(node, node.buffer), self.value(node.value), node.adds)
        elif isinstance(node, Value) and node in family.offsets:
            self.values[node] = builder.load(node.data, self._place(node, node.data))
        else:
            super().statement(node)

    def _place(self, access: Statement, array: Buffer) -> Value:
        if self.piece.width:
            return self.step
        width = product(map(self.value, self.family.widths[array]))
        return cast("Value", self.kept * width + evaluated(self.family.offsets[access], self.value))
