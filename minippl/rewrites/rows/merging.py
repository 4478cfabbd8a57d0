"""Running a family of loops over its distinct rows, each weighted by its count."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, cast

import numpy as np

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ONE, TRUE, ZERO
from minippl.compiler.ir.nodes import INT, REAL, Buffer, Function, Statement, Value
from minippl.lowering import entries
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Term
from minippl.rewrites.rows.census import Census
from minippl.rewrites.rows.families import Family, Piece, Survey
from minippl.rewrites.rows.restriction import Restriction, Rows, row_of
from minippl.runtime.binding import Binding

_FEWEST_ROWS = 16
# What a distinct row costs beside a row as written. A nest loses what its inner iterations shared.
_LOOP_COST, _NEST_COST = 1.4, 2.0


@dataclass(frozen=True)
class Merge:
    """The pass, for these of a function's families."""

    before: tuple[entries.Pass, ...]  # the passes that the function has been through
    numbers: tuple[int, ...]

    def __call__(self, lowered: Lowered, function: Function, target: Buffer) -> Function:
        survey = Survey(function, target)
        kept = [(survey.families[each], _distinct(self.before, each)) for each in self.numbers]
        return Restriction(survey, kept).function(survey.function)


class Merger(NamedTuple):
    """A family that pays."""

    number: int
    terms: list[Term]
    rows: int
    distinct: int


def mergers(binding: Binding, before: tuple[entries.Pass, ...]) -> list[Merger]:
    """It also supplies the distinct rows of each, with their counts."""

    def prepare() -> tuple[Survey, Census]:
        survey = Survey(*entries.unstaged_density(binding.lowered, *before))
        return survey, Census(survey, [each for each in survey.families if each.may_repeat])

    (survey, census), offers = binding.compiler.once((mergers, before), prepare), []
    for family, hashes in census.hashes(binding).items():
        if (rows := np.count_nonzero(hashes)) >= _FEWEST_ROWS:
            ordered = np.sort(hashes)
            distinct = np.count_nonzero(ordered[1:] != ordered[:-1]) + (rows == len(hashes))
            cost = distinct / rows * (_LOOP_COST if len(family.lengths) == 1 else _NEST_COST)
            offers.append((cost, survey.families.index(family), family, hashes))
    chosen, taken = [], set[Statement]()
    for cost, number, family, hashes in sorted(offers):
        if cost < 1 and taken.isdisjoint(family.tops):
            taken |= family.tops
            chosen.append(Merger(number, family.terms, *_distinct(before, number).supply(binding, hashes)))
    return sorted(chosen)


class _Distinct(Rows):
    def __init__(self) -> None:
        self.size = Value("param", INT)
        self.firsts, self.counts = Buffer(INT, "firsts"), Buffer(REAL, "counts")
        self.firsts.is_selection = True

    def supply(self, binding: Binding, hashes: np.ndarray) -> tuple[int, int]:
        """In the data's order, so that a failed check names the row that it would have named."""
        values, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
        order = np.argsort(firsts)
        order = order[values[order] != 0]
        binding.environment[self.size] = len(order)
        binding.supply(self.firsts, firsts[order].astype(np.int64))
        binding.supply(self.counts, counts[order].astype(np.float64))
        return int(counts[order].sum()), len(order)

    def first_step(self, piece: Piece) -> Value:
        return ZERO

    def position(self, step: Value, width: Value) -> Value:
        row = row_of(step, width)
        return cast("Value", builder.load(self.firsts, row) * width + (step - row * width))

    def weight(self, step: Value, width: Value) -> Value:
        return cast("Value", builder.load(self.counts, row_of(step, width)))

    def is_reached(self, family: Family, piece: Piece, indices: list[Value]) -> Value:
        """Some piece has every row that is kept, so this one has unless another starts earlier."""
        holds = TRUE
        others = [each for each in family.pieces.values() if each.matters]
        for axis, (loop, index) in enumerate(zip(piece.loops, indices, strict=True)):
            is_later = any(each.width or each.loops[axis].start is not loop.start for each in others)
            if loop.start is not ZERO and (is_later or family.products):
                holds &= loop.start <= index
        return holds

    def of_matrix(self, matrix: Stored, is_used: Value) -> Stored:
        shape = [ops.select(is_used, each, 0) for each in (self.size, matrix.shape[1])]
        kept: Stored = arrays.empty(*shape) if matrix.strides[1] is ONE else arrays.empty(*shape[::-1]).T
        with arrays.loops(shape) as (row, column):
            kept[row, column] = matrix[builder.load(self.firsts, row), column]
        return kept


@cache
def _distinct(before: tuple[entries.Pass, ...], number: int) -> _Distinct:
    """The same for the density and the gradient, which are lowered apart."""
    return _Distinct()
