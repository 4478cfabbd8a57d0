"""Cutting a long family of loops into chunks, which idle threads can take.

The family becomes a function of its *inputs*: all that it reads that depends on the unknowns. Each chunk is a
closure of that function, with a gradient of its own, and these are added up in order. The data alone decide
the chunks, so the result does not depend on who took which.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, cast

from minippl.compiler.codegen.native import Closure, Compiled, compile_functions
from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ONE, TRUE, const, convert, known
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.nodes import (
    INT,
    OUTPUT,
    REAL,
    Alloc,
    Buffer,
    Call,
    For,
    Function,
    Print,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.hoist import hoist
from minippl.compiler.passes.localise import localise
from minippl.compiler.passes.prune import prune
from minippl.compiler.passes.rewrite import Rewriter, reemit
from minippl.compiler.passes.staging import split
from minippl.lowering import entries
from minippl.lowering.program import Lowered
from minippl.rewrites.rows.census import Census
from minippl.rewrites.rows.families import Family, Piece, Signed, Survey
from minippl.rewrites.rows.restriction import Restriction, Rows
from minippl.runtime.binding import Binding

# Work is counted in statements, each of which takes a cycle or so.
_CHUNK_WORK = 2**17
_INPUT_WORK = 128  # for each input, so that adding up the chunks' gradients takes little of the time
_WORK = {"exp": 8, "log": 8, "log1p": 8, "pow": 40, "libm": 40}
_CALL_WORK, _UNKNOWN_LENGTH = 100, 4
_FEWEST_CHUNKS, _MOST_CHUNKS = 4, 256
_ROUND = 16  # so many words keep threads to their own cache lines, and so many rows fill whole vectors

Input = Value | Buffer


@dataclass(frozen=True)  # as a tuple it would equal a `Merge`, and be given its code
class Cut:
    """The pass, for these of a function's families. It leaves a density with no gradient as it is."""

    before: tuple[entries.Pass, ...]  # the passes that the function has been through
    numbers: tuple[int, ...]

    def __call__(self, lowered: Lowered, function: Function, target: Buffer) -> Function:
        if function.name != "gradient":
            return function
        survey = _survey(function, target)
        calls = {survey.families[each]: _call(self.before, each) for each in self.numbers}
        return _Calling(survey, calls, lowered.dim).function(survey.function)


def cuts(binding: Binding, before: tuple[entries.Pass, ...]) -> tuple[int, ...]:
    """The families that are long in these data. It also binds their chunks."""
    compiler, lowered = binding.compiler, binding.lowered
    survey = compiler.once((cuts, before), lambda: _survey(*entries.unstaged_density(lowered, *before)))
    numbers, chosen = _Numbers(binding), []
    for number, family in enumerate(survey.families):
        if not _can_be_cut(family):
            continue
        rows = numbers.of(family.lengths[0])
        sizes = [numbers.of(_size(survey, each, lowered.dim)) for each in _inputs(family)]
        if rows is None or None in sizes:
            continue
        width = sum(filter(None, sizes))
        count = min(numbers.work(family) // max(_CHUNK_WORK, _INPUT_WORK * width), rows, _MOST_CHUNKS)
        if count >= _FEWEST_CHUNKS and _bind(binding, family, _call(before, number), rows, count, width):
            chosen.append(number)
    return tuple(chosen)


def _survey(function: Function, target: Buffer) -> Survey:
    """What the rows share is hoisted first, or every chunk would work it out again."""
    return Survey(hoist(localise(prune(Rewriter().function(function)))), target)


def _inputs(family: Family) -> dict[Input, Statement]:
    """Each with the first of the family's outermost statements to use it."""
    survey, found, tops = family.survey, dict[Input, Statement](), family.tops
    for top in survey.function.body:
        inside = list(walk([top])) if top in tops else []
        own = {each.buffer for each in inside if isinstance(each, Alloc)} | family.widths.keys()
        for node in inside:
            outer: list[Input] = [each for each in node.operands if survey.around.get(each) == ()]
            outer += [each for each in node.reads if each not in own]
            for used in filter(survey.dynamic.__contains__, outer):
                found.setdefault(used, top)
    return found


def _size(survey: Survey, node: Input, dim: Value) -> Value:
    if isinstance(node, Value):
        return ONE
    return dim if node in survey.function.parameters else survey.users[node][0].operands[0]


def _can_be_cut(family: Family) -> bool:
    survey, tops = family.survey, family.tops
    if len(family.lengths) > 1 or {each.writes[0] for each in family.sums} != {survey.target}:
        return False
    places = [i for i, each in enumerate(survey.function.body) if each in tops]
    span = walk(survey.function.body[places[0] : places[-1] + 1])
    read, inputs = set[Buffer](), {each for each in _inputs(family) if isinstance(each, Buffer)}
    for node in span:  # the inputs are taken at the end, so they must not change on the way
        if not read.isdisjoint(node.writes) or survey.target in node.reads:
            return False
        if (*survey.around[node], node)[0] in tops:
            read |= inputs.intersection(node.reads)
    moves = any(isinstance(user, Alloc) and user.again for each in inputs for user in survey.users[each])
    return not moves and all(each.type == REAL for each in inputs)


class _Numbers:
    """What the ints of a function's outermost block come to, as far as the sizes of the data tell."""

    def __init__(self, binding: Binding) -> None:
        self._environment = binding.environment

    def of(self, value: Value) -> int | None:
        @cache
        def folded(node: Value) -> Value:
            if node in self._environment and node.type == INT:
                return const(self._environment[node])
            return reemit(node, list(map(folded, node.args))) if node.op in ops.REBUILD else node

        with builder.function_body():
            return cast("int | None", known(folded(value)))

    def work(self, family: Family) -> int:
        matrices = [cast("Stored", each.arguments[0]) for each in family.products.values()]
        products = sum(math.prod(self.of(size) or 0 for size in each.shape) for each in matrices)
        return products + sum(self._work([each.loops[0]], each) for each in family.pieces.values())

    def _work(self, block: Sequence[Statement], piece: Piece) -> int:
        found = 0
        for node in filter(piece.needed.__contains__, block):
            times = 1
            if isinstance(node, For):
                start, stop = map(self.of, node.operands)
                times = _UNKNOWN_LENGTH if start is None or stop is None else max(stop - start, 0)
            own = _WORK.get(node.op, 1) if isinstance(node, Value) else _CALL_WORK * isinstance(node, Call)
            found += own + times * sum(self._work(each, piece) for each in node.blocks)
        return found


class _Call(NamedTuple):
    """What the gradient captures for one family. A chunk's results are its gradient, and then its value."""

    address: Value
    chunks: Value
    width: Value  # of the inputs
    stride: Value  # from one chunk's results to the next


@cache
def _call(before: tuple[entries.Pass, ...], number: int) -> _Call:
    return _Call(*(Value("param", INT) for _ in _Call._fields))


def _places(family: Family, rewriter: Rewriter, packed: Buffer, dim: Value) -> Iterator[tuple[Input, Stored]]:
    """Where each input lies in the vector of them all."""
    end = builder.ZERO
    for each in _inputs(family):
        size = rewriter.value(_size(family.survey, each, dim))
        yield each, Stored(packed, [size], end)
        end += size


class _Calling(Restriction):
    """The gradient, with a call in the place of each family."""

    def __init__(self, survey: Survey, calls: dict[Family, _Call], dim: Value) -> None:
        super().__init__(survey, dict.fromkeys(calls).items())
        self.calls, self.dim = calls, dim
        self.lasts = {self.owners[each]: each for each in survey.function.body if each in self.owners}

    def statement(self, node: Statement) -> None:
        super().statement(node)
        if node in self.owners and self.lasts[family := self.owners[node]] is node:
            self._call(family, self.calls[family])

    def _call(self, family: Family, call: _Call) -> None:
        inputs, plain, target = arrays.empty(call.width), arrays.empty(call.width), self.survey.target
        for each, place in _places(family, self, inputs.buffer, self.dim):
            place[:] = ops.real(self.value(each)) if isinstance(each, Value) else Stored(each, place.shape)
        plain[:] = arrays.elementwise(ops.with_partials, inputs)
        results, sums = arrays.empty(call.chunks, call.stride), arrays.zeros(call.width + 1)
        status = call_closure(call.address, plain, results)
        with builder.loop(0, ops.select(ops.eq(status, 0), call.chunks, 0)) as chunk:
            sums.write(slice(None), results[chunk], adds=True)
        builder.store(target, 0, status + sums[call.width], adds=True)
        with builder.loop(0, call.width) as i:
            builder.store(target, 0, ops.with_partials(0.0, (inputs[i], sums[i])), adds=True)


class _Range(Rows):
    def __init__(self) -> None:
        self.first, self.size = Value("param", INT), Value("param", INT)

    def first_step(self, piece: Piece) -> Value:
        start = piece.loops[0].start
        return cast("Value", ops.maximum(start - self.first, 0) if known(start) else start)

    def position(self, step: Value, width: Value) -> Value:
        return cast("Value", self.first * width + step)

    def weight(self, step: Value, width: Value) -> Value:
        return const(1.0)

    def is_reached(self, family: Family, piece: Piece, indices: list[Value]) -> Value:
        return TRUE

    def of_matrix(self, matrix: Stored, is_used: Value) -> Stored:
        return Stored(
            matrix.buffer, (self.size, matrix.shape[1]), matrix.position(self.first, 0), matrix.strides
        )


class _Outlining(Restriction):
    """The family alone, and all that depends on the data alone, whose checks make it safe to run."""

    def __init__(self, family: Family, rows: _Range, packed: Buffer, dim: Value) -> None:
        super().__init__(family.survey, [(family, rows)])
        self.firsts, self.places = list(_inputs(family).values()), _places(family, self, packed, dim)

    def statement(self, node: Statement) -> None:
        for _ in range(self.firsts.count(node) if node in self.owners else 0):
            each, place = next(self.places)
            if isinstance(each, Value):
                self.values[each] = (
                    ops.truncate(place[0]) if each.type == INT else convert(place[0], each.type)
                )
            else:
                self.moved[each] = place
        is_output = isinstance(node, Print) and node.channel == OUTPUT
        if not is_output and (node in self.owners or not self.survey.is_late(node)):
            super().statement(node)

    def add_constants(self, node: Store, signed: Signed) -> None:
        """The caller adds them."""


class _Code(NamedTuple):
    """The setup for all rows, that for one chunk, and `(inputs, gradient)`, which gives the chunk's value."""

    rows: _Range
    setups: list[tuple[Compiled, list[Input]]]
    main: Compiled


def _compiled(family: Family, call: _Call, dim: Value) -> _Code:
    packed, gradient, rows, target = Buffer(REAL), Buffer(REAL), _Range(), family.survey.target
    with builder.function_body() as body:
        Stored(gradient, [call.width])[:] = 0.0
        builder.emit(Alloc(target, ONE))
        builder.store(target, 0, 0.0)
        _Outlining(family, rows, packed, dim).block(family.survey.function.body)
        builder.state.memory.pop(target, None)
        total = builder.load(target)
    shared = split(prune(Function("chunk", [packed, gradient, rows.first, rows.size], body, total)))
    shared.main.parameters = [packed, gradient]  # to the second setup, the chunk's rows are data
    own = entries.with_gradient(shared.main, target, packed, gradient)
    *setups, main = compile_functions([shared.setup, own.setup, own.main])
    return _Code(rows, list(zip(setups, (shared.handed, own.handed), strict=True)), main)


def _bind(binding: Binding, family: Family, call: _Call, rows: int, count: int, width: int) -> bool:
    from minippl.compiler.codegen.sharing import Shared

    once = binding.compiler.once
    may_stray = any(family.offsets.values())
    if may_stray and not once((Census, family), lambda: Census(family.survey, [family])).hashes(binding):
        return False
    code = once((_compiled, family), lambda: _compiled(family, call, binding.lowered.dim))

    def staged(stage: int, environment: dict[Input, int]) -> dict[Input, int]:
        setup, handed = code.setups[stage]
        return environment | dict(zip(handed, binding.run_once(Closure(setup, environment)), strict=True))

    common, closures = staged(0, binding.environment | {call.width: width}), []
    length = -(-rows // count)
    length += -length % _ROUND if length > _ROUND**2 else 0
    for first in range(0, rows, length):
        own = {code.rows.first: first, code.rows.size: min(length, rows - first)}
        closures.append(Closure(code.main, staged(1, common | own)))
    stride = (width // _ROUND + 1) * _ROUND
    binding.keep(shared := Shared(closures, width, stride))
    binding.environment.update(zip(call, (shared.address, len(closures), width, stride), strict=True))
    return True
