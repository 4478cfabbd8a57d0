"""Hashing each row's keys, to see whether enough rows are equal in these data."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minippl.compiler.codegen.native import Closure, Compiled, compile_functions, run_interruptibly
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ZERO, const
from minippl.compiler.ir.nodes import INT, REAL, Buffer, For, Function, Loop, Print, Statement, Value
from minippl.compiler.passes.optimise import tidy
from minippl.compiler.passes.rewrite import Rewriter
from minippl.lowering import entries
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Term
from minippl.rewrites.identical.families import Family, Piece, Survey
from minippl.rewrites.identical.indices import evaluated, expanded, product
from minippl.rewrites.identical.merging import Selection, position, selection
from minippl.runtime.binding import Binding

_FEWEST_ROWS = 16
# What a distinct row costs beside a row as written. A nest loses what its inner iterations shared.
_LOOP_COST, _NEST_COST = 1.4, 2.0
_MARK = const(0x9E3779B97F4A7C15)
_MIXING = (0xBF58476D1CE4E5B9, 32), (0x94D049BB133111EB, 29)  # the multipliers are SplitMix64's


class Merger(NamedTuple):
    """A family that pays."""

    number: int
    terms: list[Term]
    rows: int
    distinct: int


def choose(binding: Binding, passes: tuple[entries.Pass, ...]) -> list[Merger]:
    """It also supplies the distinct rows of each, with their counts."""
    families, census = binding.compiler.once((_compiled, passes), lambda: _compiled(binding.lowered, passes))
    if census is None:
        return []
    workspace, closure = Workspace(), Closure(census, binding.environment)
    run_interruptibly(workspace, lambda: closure(workspace))
    if workspace.take_failure():  # the density's own setup will report it
        return []
    words, offers = closure.exported(), []
    for number, (family, address, count) in enumerate(zip(families, words[::2], words[1::2], strict=True)):
        hashes = np.ctypeslib.as_array((ctypes.c_int64 * count).from_address(address))
        if (rows := np.count_nonzero(hashes)) >= _FEWEST_ROWS:  # a row that no loop reaches has none
            ordered = np.sort(hashes)
            distinct = np.count_nonzero(ordered[1:] != ordered[:-1]) + (rows == count)
            cost = distinct / rows * (_LOOP_COST if len(family.lengths) == 1 else _NEST_COST)
            offers.append((cost, number, hashes))
    chosen, taken = [], set[Statement]()
    for cost, number, hashes in sorted(offers):
        if cost < 1 and taken.isdisjoint(families[number].tops):
            taken |= families[number].tops
            chosen.append(
                Merger(number, families[number].terms, *_supply(binding, selection(passes, number), hashes))
            )
    return sorted(chosen)


def _supply(binding: Binding, captured: Selection, hashes: np.ndarray) -> tuple[int, int]:
    values, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
    order = np.argsort(firsts)
    order = order[values[order] != 0]
    binding.environment[captured.count] = len(order)
    binding.supply(captured.rows, firsts[order].astype(np.int64))
    binding.supply(captured.weights, counts[order].astype(np.float64))
    return int(counts[order].sum()), len(order)


def _compiled(lowered: Lowered, passes: Sequence[entries.Pass]) -> tuple[list[Family], Compiled | None]:
    survey = Survey(*entries.unstaged_density(lowered, *passes))
    if not survey.families:
        return [], None
    census = _Census(survey)
    with builder.function_body() as body:
        census.block(survey.function.body)
        exports: list[Value | Buffer] = []
        for hashes, is_sound in map(census.tallies.__getitem__, survey.families):
            exports += hashes.buffer, hashes.size * builder.load(is_sound)
    function = Function("census", [], body, None, exports)
    function.is_cold = True
    return survey.families, compile_functions([tidy(function)])[0]


class _Tally(NamedTuple):
    hashes: Stored
    is_sound: Buffer  # a cell, cleared if a row strays from its own stretch of a row array


class _Census(Rewriter):
    """Runs only what depends on the data alone."""

    def __init__(self, survey: Survey) -> None:
        super().__init__(keeps_partials=False)
        self.survey, self.tops = survey, {each: each.tops for each in survey.families}
        self.tallies: dict[Family, _Tally] = {}
        self.open: list[tuple[Family, Piece, Value]] = []  # with the present row

    def block(self, block: Sequence[Statement]) -> None:
        owner = self.survey.around[block[0]][-1:] if block else ()
        before = len(self.open)
        for family in self.survey.families if owner else ():
            if isinstance(owner[0], For) and owner[0] in family.pieces and family.pieces[owner[0]].matters:
                self._enter(family, family.pieces[owner[0]])
        for family, _, row in self.open if owner and isinstance(owner[0], Loop) else ():
            self._mix(family, row, _MARK)
        super().block(block)
        del self.open[before:]

    def _enter(self, family: Family, piece: Piece) -> None:
        row = position(piece, self.value)
        if piece.width:
            row = row // product(map(self.value, piece.width))
        self.open.append((family, piece, row))
        inside = set(piece.inside)
        for each in (_MARK, *(key for key in piece.keys if key not in inside)):
            self._mix(family, row, self.value(each))

    def statement(self, node: Statement) -> None:
        for family, tops in self.tops.items():
            if node in tops and family not in self.tallies:
                lengths = (evaluated(expanded(each), self.value) for each in family.lengths)
                count = product(ops.maximum(each, ZERO) for each in lengths)
                self.tallies[family] = _Tally(arrays.full(0, count), builder.cell(INT, 1))
            if family.offsets.get(node):
                offset, is_sound = evaluated(family.offsets[node], self.value), self.tallies[family].is_sound
                width = product(map(self.value, family.widths[(*node.reads, *node.writes)[0]]))
                builder.store(
                    is_sound, 0, ops.select((offset >= 0) & (offset < width), builder.load(is_sound), 0)
                )
            for call in family.products.values():
                if call is node:
                    matrix = self.argument(call.arguments[0])
                    with arrays.loops(matrix.shape) as (row, column):
                        self._mix(family, row, matrix[row, column])
        if not (self.survey.is_late(node) or isinstance(node, Print)):
            super().statement(node)
            for family, piece, row in self.open:
                if isinstance(node, Value) and node in piece.keys:
                    self._mix(family, row, self.value(node))

    def _mix(self, family: Family, row: Value, key: Value) -> None:
        """Among a million distinct rows, two get the same 64 bits about once in 40 million times."""
        hashes = self.tallies[family].hashes
        mixed = hashes[row] + (ops.to_bits(key) if key.type == REAL else builder.convert(key, INT))
        for multiplier, shift in _MIXING:
            mixed *= multiplier
            mixed ^= mixed >> shift
        hashes[row] = mixed
