"""Hashing each row's keys, and seeing that each row keeps to its own stretch of the row arrays."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.native import Closure, compile_functions, run_interruptibly
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ZERO, const
from minippl.compiler.ir.nodes import INT, REAL, Block, Buffer, For, Function, Loop, Print, Statement, Value
from minippl.compiler.passes.optimise import tidy
from minippl.compiler.passes.rewrite import Rewriter
from minippl.rewrites.rows.families import Family, Piece, Survey
from minippl.rewrites.rows.indices import evaluated, expanded, product
from minippl.rewrites.rows.restriction import position
from minippl.runtime.binding import Binding

_MARK = const(0x9E3779B97F4A7C15)
_MIXING = (0xBF58476D1CE4E5B9, 32), (0x94D049BB133111EB, 29)  # the multipliers are SplitMix64's


class Census:
    def __init__(self, survey: Survey, families: list[Family]) -> None:
        self._families, hasher = families, _Hasher(survey, families)
        if not families:
            return
        with builder.function_body() as body:
            hasher.block(survey.function.body)
            exports: list[Value | Buffer] = []
            for hashes, is_sound in map(hasher.tallies.__getitem__, families):
                exports += hashes.buffer, hashes.size * builder.load(is_sound)
        function = Function("census", [], body, None, exports)
        function.is_cold = True
        self._compiled = compile_functions([tidy(function)])[0]

    def hashes(self, binding: Binding) -> dict[Family, np.ndarray]:
        """Of the families whose rows are independent in these data. A row that no loop reaches has 0."""
        if not self._families:
            return {}
        workspace, closure = Workspace(), Closure(self._compiled, binding.environment)
        run_interruptibly(workspace, lambda: closure(workspace))
        if workspace.take_failure():  # the density's own setup will report it
            return {}
        words = closure.exported()

        def in_place(address: int, count: int) -> np.ndarray:
            memory: Any = (ctypes.c_int64 * count).from_address(address)
            memory.owner = workspace
            return np.asarray(memory)

        return {
            family: in_place(address, count)
            for family, address, count in zip(self._families, words[::2], words[1::2], strict=True)
            if count
        }


class _Tally(NamedTuple):
    hashes: Stored
    is_sound: Buffer  # a cell, cleared if a row strays from its own stretch of a row array


class _Hasher(Rewriter):
    """Runs only what depends on the data alone."""

    def __init__(self, survey: Survey, families: list[Family]) -> None:
        super().__init__(keeps_partials=False)
        self.survey, self.tops = survey, {each: each.tops for each in families}
        self.tallies: dict[Family, _Tally] = {}
        self.open: list[tuple[Family, Piece, Value]] = []  # with the present row

    def block(self, block: Block) -> None:
        owner = self.survey.around[block[0]][-1:] if block else ()
        before = len(self.open)
        for family in self.tops if owner else ():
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
                width = product(map(self.value, family.width_of(node)))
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
