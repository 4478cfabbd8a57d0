"""The native functions of a model whose discrete unknowns are summed out: its gradient, and their draw."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.nodes import (
    INT,
    REAL,
    Buffer,
    Check,
    Function,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.prune import needed_by
from minippl.compiler.passes.rewrite import Duplicator
from minippl.compiler.passes.staging import Stages, dependents
from minippl.graph.replay import Replay
from minippl.lowering.declarations import value_of
from minippl.lowering.entries import staged, with_gradient
from minippl.lowering.frame import Frame
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Collector
from minippl.lowering.unknowns import Unconstrained, Unknown
from minippl.rewrites.eliminate.fragments import Fragment, Fragments
from minippl.rewrites.eliminate.relations import FIRST_ROW, IMPOSSIBLE, NOUGHT
from minippl.rewrites.eliminate.rows import Shape

Shapes = tuple[Shape | None, ...]


class Inputs:
    """What the functions capture of one layout of the rows. Python supplies it."""

    def __init__(self, fragments: Fragments) -> None:
        self.fragments = fragments
        self.kernel, self.row_count, self.value_count = (Value("param", INT) for _ in range(3))
        self.words = [Stored(Buffer(INT, "words"), [0, Value("param", INT)]) for _ in fragments.all]
        self.runs = [Stored(Buffer(INT, "runs"), [Value("param", INT)]) for _ in fragments.all]


class _Copy(Replay, Duplicator):
    """Some statements of the factor graph, at given x and z. `add` takes their terms."""

    def __init__(self, fragments: Fragments, flat: dict[str, Buffer], wanted: Iterable[Statement]) -> None:
        Duplicator.__init__(self)
        self.graph, self.flat, self.wanted = fragments.graph, flat, set(wanted)
        self.needed: set[Any] = set()
        self.add: Callable[[Value], None] = lambda term: None
        self.softens = False

    def take(self, node: Statement) -> None:
        if isinstance(node, Store):
            self.add(self.value(node.value))
        elif isinstance(node, Check) and self.softens and not node.fatal:
            # No distribution relies on its checks to guard an index, so going on is harmless.
            self.add(ops.select(self.value(node.condition), 0.0, -math.inf))
        else:
            self.copy(node)


class _Family:
    """The loops over the rows of one fragment."""

    def __init__(self, rows: _Rows, fragment: Fragment, shape: Shape, words: Stored, runs: Stored) -> None:
        self.rows, self.fragment, self.shape, self.words, self.runs = rows, fragment, shape, words, runs
        self.count, self.line = words.shape[1], fragment.straight_line
        self.prepared = {each: arrays.empty(self.count, type=each.type) for each in self._fixed_values()}
        with builder.loop(0, self.count) as row:
            copy = self._at(row, row)
            self._emit(copy, list(self.prepared), ())
            for value, column in self.prepared.items():
                column[row] = copy.value(value)

    def _fixed_values(self) -> list[Value]:
        """What the point does not change, such as a log factorial, is worked out when data are bound."""
        fragment, line = self.fragment, self.line
        moving = dependents(line, [*(fragment.outer & self.rows.fragments.deferred), *fragment.references])
        own = (key for i, key in enumerate(fragment.keys) if i not in self.shape.shared)
        fixed = dependents(line, own) - moving - {*fragment.sinks}
        users = (each for each in walk(line) if each in fragment.statements and each not in fixed)
        wanted = {operand for each in users for operand in each.operands}
        return [each for each in line if isinstance(each, Value) and each in fixed and each in wanted]

    def _word(self, operand: int, row: Value, first: Value) -> Value:
        """`first` is the first row of the run."""
        word: Value = self.words[operand, first if operand in self.shape.shared else row]
        return word

    def _at(self, row: Value, first: Value) -> _Copy:
        rest = self.rows.rest
        copy = _Copy(self.rows.fragments, rest.flat, self.fragment.sinks)
        copy.values, copy.buffers, copy.softens = dict(rest.values), dict(rest.buffers), True
        for i, key in enumerate(self.fragment.keys):
            word = self._word(i, row, first)
            copy.values[key] = ops.from_bits(word) if key.type == REAL else builder.convert(word, key.type)
        return copy

    def _emit(self, copy: _Copy, wanted: Sequence[Statement], given: Collection[Value]) -> None:
        copy.needed = (needed_by(self.line, wanted, given) - {*given}) & self.fragment.statements
        copy.wanted &= {*wanted}
        copy.block(self.line)

    def _value(self, row: Value, first: Value) -> Value:
        fragment, copy, values = self.fragment, self._at(row, first), self.rows.values
        for i, load in enumerate(fragment.references, len(fragment.keys)):
            value = values[self._word(i, row, first)]
            copy.values[load] = value if load.type == REAL else ops.truncate(value)
        copy.values |= {each: builder.convert(own[row], each.type) for each, own in self.prepared.items()}
        before = len(fragment.keys) + len(fragment.references)
        total = builder.cell(REAL, values[self._word(before, row, first)] if fragment.accumulates else 0.0)
        copy.add = lambda term: builder.store(total, 0, term, adds=True)
        if fragment.sinks:
            self._emit(copy, fragment.sinks, self.prepared)
        elif isinstance(fragment.root, Store):
            self._emit(copy, [fragment.root.value], self.prepared)
            copy.add(copy.value(fragment.root.value))
        result: Value = builder.load(total)
        return result

    def each_row(self, take: Callable[[Value, Value], None]) -> None:
        """`take` gets the number and the value of each."""
        if not self.shape.shared:
            with builder.loop(0, self.count) as row:
                take(row, self._value(row, row))
            return
        with builder.loop(0, self.runs.size - 1) as run:
            first = self.runs[run]
            with builder.loop(first, self.runs[run + 1]) as row:
                take(row, self._value(row, first))


class _Rows:
    """Emits what the fragments share with the rest of the density, then the value of every row."""

    def __init__(self, inputs: Inputs, shapes: Shapes, x: Buffer, z: Buffer, target: Buffer | None) -> None:
        self.fragments = fragments = inputs.fragments
        others = [] if target is None else fragments.others
        self.rest = _Copy(fragments, {REAL: x, INT: z}, others)
        outer = [node for each in fragments.all for node in each.outer]
        self.rest.needed = needed_by(fragments.graph.body, [*others, *outer])
        if target is not None:
            self.rest.add = lambda term: builder.store(target, 0, term, adds=True)
        self.rest.block(fragments.graph.body)
        self.values, self.logs = arrays.empty(inputs.value_count), arrays.empty(inputs.row_count)
        for each in (self.values, self.logs):
            each[NOUGHT], each[IMPOSSIBLE] = 0.0, -math.inf
        self.terms: list[tuple[Value, _Family]] = []
        self._ends = {True: builder.const(FIRST_ROW), False: builder.const(FIRST_ROW)}
        for fragment, shape, *columns in zip(fragments.all, shapes, inputs.words, inputs.runs, strict=True):
            if shape is not None:
                self._evaluate(_Family(self, fragment, shape, *columns))

    def _evaluate(self, family: _Family) -> None:
        is_term = bool(family.fragment.sinks)
        start = self._ends[is_term]
        self._ends[is_term] = start + family.count
        own = (self.logs if is_term else self.values)[start : start + family.count]
        if is_term:
            self.terms.append((start, family))
            family.each_row(
                lambda row, term: own.write(
                    row, ops.with_partials(ops.select(term > -math.inf, term, -math.inf)), False
                )
            )
        elif family.shape.is_recurrent:
            family.each_row(own.__setitem__)
        else:  # a loop that reads and writes one array is not vectorised
            apart = arrays.empty(family.count)
            family.each_row(apart.__setitem__)
            own[:] = apart

    def add_derivatives(self, counts: Stored, target: Buffer) -> None:
        """By Fisher's identity, the gradient of the sum is that of each row times its expected count."""
        for start, family in self.terms:

            def add(row: Value, term: Value, start: Value = start) -> None:
                count = counts[start + row]
                builder.store(
                    target, 0, ops.with_partials(0.0, (ops.select(count > 0, term, 0.0), count)), True
                )

            family.each_row(add)


class _Continuous(Unconstrained):
    def value(self, frame: Frame, unknown: Unknown) -> Any:
        if not unknown.is_discrete:
            return super().value(frame, unknown)
        return unknown.view(frame, self.ints)[()]  # the factor graph checks the bounds that move


def _constrained(lowered: Lowered, u: Buffer, z: Buffer) -> tuple[Buffer, Buffer]:
    """Emit x; the result is its buffer, and a target that holds the log Jacobian."""
    collector = Collector()
    frame = lowered.start(_Continuous(u, z), collector)
    x = arrays.empty(lowered.constrained_dim, name="x").buffer
    for name, unknown in lowered.unknowns.items():
        if not unknown.is_discrete:
            unknown.view(frame, x)[()] = (
                frame.missing[name] if unknown.missing_elements else value_of(frame, unknown.leaf)
            )
    return x, collector.target


def gradient(lowered: Lowered, inputs: Inputs, shapes: Shapes) -> Stages:
    """`(u, z, gradient)`, as `entries.gradient` is, except that the eliminated elements are not read."""
    u, z, result = Buffer(REAL, "u"), Buffer(INT, "z"), Buffer(REAL, "gradient")
    with builder.function_body() as body:
        Stored(result, [lowered.dim])[:] = 0.0
        x, target = _constrained(lowered, u, z)
        rows, counts = _Rows(inputs, shapes, x, z, target), arrays.empty(inputs.row_count)
        builder.store(target, 0, call_closure(inputs.kernel, rows.logs, counts, Stored(z, [0])), adds=True)
        rows.add_derivatives(counts, target)
        total = builder.load(target)
        total = ops.select(ops.is_nan(total), -math.inf, total)
    return with_gradient(Function("marginal", [u, z, result], body, total), target, u, result)


def redraw(lowered: Lowered, inputs: Inputs, shapes: Shapes, is_constrained: bool) -> Stages:
    """`(u, z)`, or `(x, z)`, draws the eliminated elements from their joint conditional."""
    reals, z = Buffer(REAL, "reals"), Buffer(INT, "z")
    with builder.function_body() as body:
        x = reals if is_constrained else _constrained(lowered, reals, z)[0]
        call_closure(inputs.kernel, _Rows(inputs, shapes, x, z, None).logs, Stored(z, [0]))
    return staged(Function("redraw", [reals, z], body))


def cavities(lowered: Lowered, inputs: Inputs, shapes: Shapes) -> Stages:
    """`(x, z, out)` hands the rows to a kernel that fills `out`."""
    x, z, out = Buffer(REAL, "x"), Buffer(INT, "z"), Buffer(REAL, "out")
    with builder.function_body() as body:
        call_closure(inputs.kernel, _Rows(inputs, shapes, x, z, None).logs, Stored(z, [0]), Stored(out, [0]))
    return staged(Function("cavities", [x, z, out], body))
