"""Functions that gather, in one pass over its terms, the statistics of a conjugate conditional."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Array, Stored
from minippl.compiler.ir.nodes import INT, REAL, Buffer, Check, Factor, For, Statement, Value
from minippl.compiler.passes.staging import Stages
from minippl.conditionals.conjugacy import Proof, analysis, prove
from minippl.graph.coefficients import Coefficients
from minippl.graph.dependence import EVERY, Dependence, Scope, union, usable_dependence
from minippl.graph.plated import FactorGraph, graph_of
from minippl.graph.replay import Replay, ScopedReplay
from minippl.library.conjugacy import OneAt, Pair
from minippl.lowering.entries import staged
from minippl.lowering.program import Lowered
from minippl.lowering.terms import truncation_bounds

FIRST, SECOND, LOWER, UPPER = range(4)  # the rows of an elementwise unknown's statistics


def proof_of(graph: FactorGraph, name: str) -> Proof:
    proof = prove(graph, name)
    assert isinstance(proof, Proof)
    return proof


def scope_of(scopes: Dependence, node: Any) -> Scope:
    """Of a factor's arguments, or of a check."""
    if isinstance(node, Check):
        return scopes.sinks[node]
    return scopes.seen_from(node, union(*map(scopes.of, node.arguments)))


def element_statistics(lowered: Lowered, name: str) -> Stages:
    """`(x, z, statistics, direction, lone)` adds to the statistics of units that share no term.

    `direction` is 1 at those units and 0 elsewhere. `lone` is one of them.
    """
    graph = graph_of(lowered)
    replay = _Elements(usable_dependence(graph, name), proof_of(graph, name))
    with builder.function_body() as body:
        replay.start(replay.lone)
    return staged(replay.finish("statistics", [replay.out, replay.slopes.direction, replay.lone], body))


def _whitened(replay: Replay, slopes: Coefficients, factor: Factor, pair: Pair) -> tuple[Any, Any]:
    """A normal term's residual, scaled to unit variance, and its slope."""
    assert pair.whiten is not None
    own = truncation_bounds(factor.term, factor.arguments)[0]
    y, *rest = (replay.argument(each) for each in own)
    residual, slope = pair.outcome(y), slopes.of(own[0])
    if rest:
        residual, slope = residual - rest[0], slope - slopes.of(own[1])
    return pair.whiten(residual, *rest[1:]), pair.whiten(slope, *rest[1:])


class _Elements(ScopedReplay):
    def __init__(self, scopes: Dependence, proof: Proof) -> None:
        super().__init__(scopes, [*proof.pairs, *proof.bounds])
        self.proof, self.out, self.lone = proof, Buffer(REAL, "statistics"), Value("param", INT)
        forms = analysis(self.graph, [self.variable.name], proof.family.is_normal)
        moves_all = scopes.is_independent and all(scope_of(scopes, each) != EVERY for each in proof.pairs)
        self.slopes = Coefficients(
            self, forms, Buffer(REAL, "direction"), moves_all and not scopes.is_by_rows
        )
        self.elements = self.graph.variables[self.variable.name].view

    def _place(self, row: int, unit: Any) -> Any:
        return row * Stored(self.out, [self.value(each) for each in self.elements.shape]).size + unit

    def operation(self, node: Value, args: list[Value]) -> Any:
        value = super().operation(node, args)
        if node.op == "load" and node.data is self.elements.buffer and self.proof.family.probe:
            moves = ops.ne(self.slopes.of_unknown(node.data, args[0]), 0)
            return ops.select(moves, self.proof.family.probe, value)
        return value

    def copy(self, node: Statement) -> None:
        super().copy(node)
        self.slopes.follow(node)

    def take(self, node: Any) -> None:
        if isinstance(node, Check):
            (low, high), (rises, falls) = (
                map(each, node.condition.args) for each in (self.value, self._moves)
            )
            self._narrow(node, rises & ops.not_(falls), None, high)
            self._narrow(node, falls & ops.not_(rises), low, None)
            return
        pair = self.proof.pairs[node]
        own, *cuts = truncation_bounds(node.term, [self.argument(each) for each in node.arguments])
        if pair.whiten:
            residual, slope = map(arrays.stored, _whitened(self, self.slopes, node, pair))
            added = arrays.total(slope * slope), -arrays.total(slope * residual)
        else:
            added = self._added(node, pair, own)
        self._scatter(node, lambda unit: self._add(unit, added))
        self._narrow(node, self._moves(node.arguments[0]), *cuts)
        if 0 in pair.forms and not pair.whiten and (pair.is_flat or self.proof.family.is_normal):
            self._narrow(node, self._moves(node.arguments[0]), *node.term.distribution.limits(*own[1:]))

    def _moves(self, argument: Any) -> Any:
        return isinstance(argument, Value) and ops.ne(self.slopes.of(argument), 0)

    def _added(self, factor: Factor, pair: Pair, own: Sequence[Any]) -> tuple[Any, ...]:
        assert pair.adds is not None
        slope = self.slopes.of(factor.arguments[next(iter(pair.forms))])
        a, b = map(ops.real, pair.adds(*map(ops.real, own)))
        if self.proof.family.support[1] == 1:  # 1 - v swaps the statistics
            a, b = ops.select(slope < 0, b, a), ops.select(slope < 0, a, b)
        return tuple(ops.select(ops.ne(slope, 0), each, 0.0) for each in (a, b))

    def _add(self, unit: Any, added: Sequence[Any]) -> None:
        for row, value in zip((FIRST, SECOND), added, strict=True):
            builder.store(self.out, self._place(row, unit), value, adds=True)

    def _narrow(self, node: Any, applies: Any, lower: Any, upper: Any) -> None:
        def narrow(unit: Any) -> None:
            for row, limit, tighter in ((LOWER, lower, ops.maximum), (UPPER, upper, ops.minimum)):
                if limit is not None:
                    position = self._place(row, unit)
                    builder.store(self.out, position, tighter(builder.load(self.out, position), limit))

        if lower is not None or upper is not None:
            with builder.when(applies):
                self._scatter(node, narrow)

    def _scatter(self, node: Any, emit: Any) -> None:
        scope = scope_of(self.scopes, node)
        if scope == EVERY:
            emit(self.lone)
        else:
            for unit, counts in self.units(node, scope):
                self.moving_in(unit, counts, emit)


def whole_statistics(lowered: Lowered, name: str) -> Stages:
    """`(x, z, b, a)` adds to both, laid out like the unknown. A unit's `a` is at its first element."""
    graph = graph_of(lowered)
    replay = _Wholes(graph, proof_of(graph, name))
    with builder.function_body() as body:
        replay.block(graph.body)
    return staged(replay.finish("statistics", [replay.arrays, replay.counts], body))


class _Wholes(Replay):
    def __init__(self, graph: FactorGraph, proof: Proof) -> None:
        super().__init__(graph, proof.pairs)
        self.proof, self.arrays, self.counts = proof, Buffer(REAL, "b"), Buffer(REAL, "a")

    def take(self, node: Any) -> None:
        pair = self.proof.pairs[node]
        assert pair.adds is not None
        unit = node.arguments[next(iter(pair.forms))]
        into = Stored(self.arrays, [self.value(each) for each in unit.shape], self.value(unit.offset))
        a, b = pair.adds(*map(self.argument, node.arguments))
        builder.store(self.counts, into.offset, a, adds=True)
        key, value = (b.place - 1, 1.0) if isinstance(b, OneAt) else ((), b)
        into.write(key, value, adds=True)


def residuals(lowered: Lowered, names: tuple[str, ...], banded: int = 0) -> Stages:
    """`(x, z, direction, slopes, residuals, room, firsts)` lists the whitened residuals of normal unknowns.

    It gives their slopes along `direction` too, and returns how many there are. `firsts` gets the least
    unit, or row, that each depends on in the first `banded` of the unknowns.
    """
    graph = graph_of(lowered)
    replay = _Residuals(graph, names, banded)
    with builder.function_body() as body:
        replay.count = builder.cell(INT, 0)
        replay.block(graph.body)
        count = ops.real(builder.load(replay.count))
    parameters: list[Value | Buffer] = [replay.slopes.direction, *replay.outs, replay.room, replay.firsts]
    return staged(replay.finish("residuals", parameters, body, count))


class _Residuals(ScopedReplay):
    def __init__(self, graph: FactorGraph, names: tuple[str, ...], banded: int) -> None:
        self.pairs = {factor: pair for name in names for factor, pair in proof_of(graph, name).pairs.items()}
        super().__init__(usable_dependence(graph, names[0]), self.pairs)
        self.slopes = Coefficients(
            self, analysis(graph, names, True), Buffer(REAL, "direction"), moves_all=False
        )
        self.outs, self.room = (Buffer(REAL, "slopes"), Buffer(REAL, "residuals")), Value("param", INT)
        self.banded, self.firsts = [usable_dependence(graph, each) for each in names[:banded]], Buffer(INT)
        self.count: Buffer
        self.reserved: dict[Statement, tuple[For, Any]] = {}

    def _reserve(self, rows: Any) -> Any:
        first = builder.load(self.count)
        builder.store(self.count, 0, first + rows)
        return first

    def copy(self, node: Statement) -> None:
        if isinstance(node, For):  # with its rows set aside beforehand, the loop can be vectorised
            start = self.value(node.start)
            for each in node.body:
                if isinstance(each, Factor) and each in self.pairs and isinstance(each.arguments[0], Value):
                    self.reserved[each] = (
                        node,
                        self._reserve(ops.maximum(self.value(node.stop) - start, 0)) - start,
                    )
        super().copy(node)
        self.slopes.follow(node)

    def take(self, node: Any) -> None:
        residual, slope = _whitened(self, self.slopes, node, self.pairs[node])
        shape = residual.shape if isinstance(residual, Array) else ()
        if node in self.reserved:
            first = self.reserved[node][1] + self.value(self.reserved[node][0].index)
        else:
            first = self._reserve(shape[0] if shape else 1)
        with builder.when(self.room > 0):
            for buffer, values in zip(self.outs, (slope, residual), strict=True):
                Stored(buffer, shape, first)[()] = values
            if self.banded:
                least = self.unit_count
                for unit, counts in self.units(node, union(*(scope_of(each, node) for each in self.banded))):
                    least = ops.select(counts, ops.minimum(unit, least), least)
                Stored(self.firsts, shape, first)[()] = least
