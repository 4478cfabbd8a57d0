"""Finding the loops that may be run over some of their rows alone.

A *row* is an iteration of a loop, or of a rectangular nest. A *family* is all the loops over the same rows
that hand each other values in *row arrays*, of which each row touches only its own stretch. All else that a
family does is to check and to add. Two rows then do the same if they agree on the *keys*: the values of the
data that reach a statement which depends on the unknowns.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import cast

from minippl.compiler.ir import builder
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ZERO
from minippl.compiler.ir.nodes import (
    CONTEXT,
    OUTPUT,
    REAL,
    Alloc,
    Buffer,
    Call,
    Check,
    Factor,
    For,
    Function,
    If,
    Loop,
    Node,
    Print,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.hoist import terms
from minippl.compiler.passes.localise import localise
from minippl.compiler.passes.prune import needed_by, prune
from minippl.compiler.passes.rewrite import Rewriter
from minippl.compiler.passes.staging import dependents
from minippl.graph.linearity import LINEAR_ROUTINES
from minippl.lowering.terms import Term
from minippl.rewrites.rows.indices import Polynomial, atoms, divided, expanded, plus, times, unguarded

Signed = list[tuple[int, Value]]

_DEEPEST_NEST = 3


class _Unfit(Exception):
    """The rows are not known to be independent."""


class _Unmarked(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.terms: dict[Statement, Term] = {}

    def statement(self, node: Statement) -> None:
        start = len(builder.state.block)
        super().statement(node)
        if isinstance(node, Factor):
            self.terms.update(dict.fromkeys(walk(builder.state.block[start:]), node.term))


class Survey:
    """A copy of a log density's function, with its families. Some of those may overlap."""

    def __init__(self, function: Function, target: Buffer) -> None:
        unmarked = _Unmarked()
        self.function, self.terms = localise(prune(unmarked.function(function))), unmarked.terms
        self.target, body = target, self.function.body
        self.dynamic: set[Node] = dependents(body, [CONTEXT, target, *function.parameters])
        self.around: dict[Statement, tuple[Statement, ...]] = dict.fromkeys(body, ())
        self.users: dict[Buffer, list[Statement]] = defaultdict(list)
        for node in walk(body):
            for block in node.blocks:
                self.around.update(dict.fromkeys(block, (*self.around[node], node)))
            for buffer in (*node.reads, *node.writes):
                self.users[buffer].append(node)
        self.families: list[Family] = []
        seen: set[tuple[For, int]] = set()
        for nest in self._nests(body, ()):
            if (nest[-1], len(nest)) in seen:
                continue
            family = Family(self, nest)
            try:
                family.gather()
                self.families.append(family)
            except _Unfit:
                pass
            seen.update((each, len(nest)) for each in family.pieces)

    def _nests(self, block: Sequence[Statement], outer: tuple[For, ...]) -> Iterator[tuple[For, ...]]:
        for node in block if len(outer) < _DEEPEST_NEST else ():
            if isinstance(node, For) and self.is_rectangular(node):
                yield (*outer, node)
                yield from self._nests(node.body, (*outer, node))

    def is_rectangular(self, loop: For) -> bool:
        is_plain = not (loop in self.dynamic or loop.backwards or loop.keeps_memory)
        has_fixed_ends = loop.start.op == "const" and not (
            self.around.get(loop.stop) or loop.stop.op == "index"
        )
        return is_plain and has_fixed_ends and loop.start.data >= 0

    def is_late(self, node: Statement) -> bool:
        """Whether it cannot run before the unknowns are given."""
        return node in self.dynamic or not self.dynamic.isdisjoint(node.writes)

    def is_sure(self, node: Statement) -> bool:
        """Whether the data alone decide if it runs."""
        return self.dynamic.isdisjoint(self.around[node])


def _length(loop: For, position: int) -> Value:
    return loop.stop if position else unguarded(loop.stop, loop.start)


def _index(node: Statement) -> Value | None:
    is_access = isinstance(node, Store) or (isinstance(node, Value) and node.op == "load")
    return node.operands[0] if is_access else None


class Piece:
    """A nest with an iteration for each row, or one flat loop with `width` of them for each."""

    def __init__(self, loops: tuple[For, ...], width: list[Value] | None = None) -> None:
        self.loops, self.width = loops, width
        self.inside = list(walk(loops[-1].body))
        self.needed: set[Node] = set()  # to run what depends on the unknowns
        self.recorded: list[Value] = []  # loads of data that the loop itself works out, and may change
        self.keys: dict[Value, None] = {}
        self.matters = False  # if not, it only fills arrays with what is the same for all rows


class Family:
    def __init__(self, survey: Survey, seed: tuple[For, ...]) -> None:
        self.survey, self.lengths = survey, [_length(each, i) for i, each in enumerate(seed)]
        self.pieces = {seed[-1]: Piece(seed)}  # by their innermost loops
        self.products: dict[Statement, Call] = {}  # of a matrix of data, by their outermost statements
        self.widths: dict[Buffer, list[Value]] = {}  # of a row in each row array, as factors
        self.offsets: dict[Statement, Polynomial] = {}  # of each access to one, from the start of its row
        self.sums: dict[Statement, tuple[Signed, Signed]] = {}  # the terms to weight, and the constant ones
        self.may_repeat = True  # whether two rows can have the same keys, and the keys tell all
        self._pending = list(self.pieces.values())

    @property
    def tops(self) -> set[Statement]:
        """Its statements in the function's outermost block."""
        declarations = (self.survey.users[each][0] for each in self.widths)
        return {*(each.loops[0] for each in self.pieces.values()), *self.products, *declarations}

    @property
    def terms(self) -> list[Term]:
        return [self.survey.terms[each] for each in self.sums if each in self.survey.terms]

    def width_of(self, access: Statement) -> list[Value]:
        return self.widths[(*access.reads, *access.writes)[0]]

    def gather(self) -> None:
        while self._pending:
            piece = self._pending.pop()
            for node in piece.inside:
                for buffer in (*node.reads, *node.writes):
                    if buffer not in self.widths and buffer in self.survey.dynamic:
                        self._consider(buffer, node, piece)
        direct: set[int] = set()
        for piece in self.pieces.values():
            self._slice(piece)
            self._find_keys(piece)
            plain = {atom for key in piece.keys for atom in atoms(expanded(_unconverted(key)))}
            axes = {i for i, loop in enumerate(piece.loops) if loop.index in plain}
            direct |= set(range(len(self.lengths))) if axes and piece.width else axes
        if not self.sums:
            raise _Unfit
        self.may_repeat &= len(direct) < len(self.lengths) and bool(self.terms)

    def _consider(self, buffer: Buffer, access: Statement, piece: Piece) -> None:
        """Take an array for a row array if this access suggests it, and with it all the loops that use it."""
        declaration, *users = self.survey.users[buffer]
        if not isinstance(declaration, Alloc) or self.survey.around[declaration] or buffer.kind != "array":
            return
        width = divided(unguarded(declaration.size), self.lengths)
        if width is None or self._offset(access, piece, width) is None:
            return
        self.widths[buffer] = width
        for node in users:
            if isinstance(node, Call):
                self._add_product(node, buffer)
            elif (offset := self._offset(node, self._piece_of(node), width)) is None:
                raise _Unfit
            else:
                self.offsets[node] = offset

    def _offset(self, access: Statement, piece: Piece, width: list[Value]) -> Polynomial | None:
        """That it stays below the width is left to be seen in the data."""
        if (index := _index(access)) is None:
            return None
        if piece.width:
            is_same = not plus(_size(piece.width), _size(width), -1)
            return {} if is_same and index is piece.loops[0].index else None
        row: Polynomial = {}
        for loop, length in zip(piece.loops, self.lengths, strict=True):
            row = plus(times(row, expanded(length)), expanded(loop.index))
        offset = plus(expanded(index), times(row, _size(width)), -1)
        if any(loop.index in atoms(offset) for loop in piece.loops):
            return None
        is_known = self.survey.is_sure(access) and self.survey.dynamic.isdisjoint(atoms(offset))
        return offset if is_known or not offset else None

    def _piece_of(self, node: Statement) -> Piece:
        around, loops = self.survey.around[node], list[For]()
        for each in around[: len(self.lengths)]:
            if not (isinstance(each, For) and self.survey.is_rectangular(each)):
                break
            loops.append(each)
        width = None
        if [_length(each, i) for i, each in enumerate(loops)] != self.lengths:
            del loops[1:]
            width = divided(unguarded(loops[0].stop), self.lengths) if loops else None
            if width is None or loops[0].start is not ZERO:
                raise _Unfit
        if loops[-1] not in self.pieces:
            if any(each.loops[0] is loops[0] and (width or each.width) for each in self.pieces.values()):
                raise _Unfit
            self.pieces[loops[-1]] = Piece(tuple(loops), width)
            self._pending.append(self.pieces[loops[-1]])
        return self.pieces[loops[-1]]

    def _add_product(self, call: Call, buffer: Buffer) -> None:
        survey = self.survey
        top = (*survey.around[call], call)[0]
        is_alone = top is call or (isinstance(top, If) and list(walk([top])) == [top, call])
        if getattr(call.callee, "name", None) not in LINEAR_ROUTINES or not is_alone or len(self.lengths) > 1:
            raise _Unfit
        matrix, right, out = cast("tuple[Stored, ...]", call.arguments)
        is_whole = out.is_dense and out.offset is ZERO and right.buffer is not buffer
        if not is_whole or matrix.buffer in survey.dynamic or not survey.is_sure(call):
            raise _Unfit
        if out.shape[0] is not self.lengths[0] or plus(_size(out.shape[1:]), _size(self.widths[buffer]), -1):
            raise _Unfit
        self.products[top] = call

    def _slice(self, piece: Piece) -> None:
        """What depends on the unknowns must be able to run after the rest of the outermost loop."""
        survey, top = self.survey, piece.loops[0]
        everything, inside = list(walk([top])), set(piece.inside)
        own = {each.buffer for each in inside if isinstance(each, Alloc) and not each.again}
        outer = {buffer for each in everything for buffer in (*each.reads, *each.writes)} - own
        changed = {buffer for each in everything for buffer in each.writes} - own - self.widths.keys()
        others = (each for each in everything if not (isinstance(each, Store) and each.adds))
        summed = changed - {buffer for each in others for buffer in (*each.reads, *each.writes)}
        late = [each for each in piece.inside if survey.is_late(each) and not isinstance(each, Value)]
        loads = [each for each in everything if isinstance(each, Value) and each.op == "load"]
        recordable = [each for each in loads if each.data in changed and each not in survey.dynamic]
        piece.needed = needed_by([top], late, [*outer, *recordable])
        piece.recorded = [each for each in recordable if each in piece.needed]
        for load in piece.recorded:
            if not all(isinstance(each, If) or each in piece.loops for each in survey.around[load]):
                raise _Unfit
        for node in everything:
            if node not in piece.needed or node in piece.recorded or node in piece.loops:
                continue
            touched = {*node.reads, *node.writes}
            if any(each is CONTEXT or each.kind == "absolute" for each in touched) or _is_pinned(node):
                raise _Unfit
            if isinstance(node, Store) and node.buffer in summed and node.buffer.type == REAL:
                self.sums[node] = self._split(node)
            elif not changed.isdisjoint(touched) or not (node in inside or isinstance(node, Value)):
                raise _Unfit
            # Data that a row works out for itself are keys only where they are read ahead of the unknowns.
            self.may_repeat &= node not in survey.dynamic or survey.dynamic >= own.intersection(node.reads)

    def _split(self, node: Store) -> tuple[Signed, Signed]:
        dynamic, signed = self.survey.dynamic, list(terms(node.value))
        if node.index in dynamic or not self.survey.is_sure(node):
            return [(1, node.value)], []
        return [each for each in signed if each[1] in dynamic], [
            each for each in signed if each[1] not in dynamic
        ]

    def _find_keys(self, piece: Piece) -> None:
        survey, depth = self.survey, len(piece.loops)
        pending = [each for each in piece.inside if survey.is_late(each) and not isinstance(each, Value)]
        indices, seen = [each.index for each in piece.loops], set[Statement]()
        while pending:
            if (node := pending.pop()) in seen:
                continue
            seen.add(node)
            piece.matters |= node in self.sums or isinstance(node, Check | Call | Loop)
            pending += survey.around[node][depth:]
            for each in self._inputs(node):
                if each in indices or (survey.around.get(each) and each not in survey.dynamic):
                    piece.keys[each] = None
                elif survey.around.get(each):
                    pending.append(each)
        piece.matters |= bool(piece.keys) or any(each.start is not ZERO for each in piece.loops)

    def _inputs(self, node: Statement) -> Sequence[Value]:
        """The operands on which its effect depends. A failure's message may name any of the equal rows."""
        if node in self.offsets:
            return [*atoms(self.offsets[node]), *node.operands[1:]]
        if node in self.sums:
            return [node.operands[0], *(term for _, term in self.sums[node][0])]
        return (
            [node.condition] if isinstance(node, Check) else () if isinstance(node, Print) else node.operands
        )


def _is_pinned(node: Statement) -> bool:
    return (isinstance(node, Print) and node.channel == OUTPUT) or (
        isinstance(node, Value) and node.op in ("reserve", "address")
    )


def _unconverted(value: Value) -> Value:
    return value.args[0] if value.op == "convert" else value


def _size(factors: Sequence[Value]) -> Polynomial:
    return reduce(times, map(expanded, factors), {(): 1})
