"""The function that scores each unit of one unknown by the terms that depend on it."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.builder import TRUE
from minippl.compiler.ir.nodes import INT, REAL, Buffer, Call, Check, Factor, For, Loop, Store, Value, walk
from minippl.compiler.passes.hoist import sum_of, terms
from minippl.compiler.passes.staging import Stages
from minippl.graph.dependence import EVERY, Dependence, usable_dependence
from minippl.graph.plated import graph_of
from minippl.graph.replay import ScopedReplay
from minippl.lowering.entries import staged
from minippl.lowering.program import Lowered

# How a score function is asked. With one unit changed it can fail just as the joint would. With many, a
# failed check becomes minus infinity for its owners; or, if that is unsafe, the whole call rejects.
ONE_CHANGED, MANY_CHANGED = range(2)


def scores(lowered: Lowered, name: str, is_uniform: bool = False) -> Stages:
    """`(x, z, out, mode, candidate)` adds to `out[unit]` its log density, and returns what all units share.

    Terms that the unknown does not change are left out. If `is_uniform`, every unit is taken to be
    `candidate`; otherwise that is a unit which has changed.
    """
    replay = _Scores(usable_dependence(graph_of(lowered), name), is_uniform)
    with builder.function_body() as body:
        replay.shared = builder.cell(REAL, 0.0)
        replay.start(replay.candidate)
        total = builder.load(replay.shared)
    return staged(replay.finish("scores", [replay.out, replay.mode, replay.candidate], body, total))


class _Scores(ScopedReplay):
    def __init__(self, scopes: Dependence, is_uniform: bool) -> None:
        super().__init__(scopes, scopes.sinks)
        self.out, self.mode, self.candidate = Buffer(REAL, "out"), Value("param", INT), Value("param", INT)
        self.is_uniform, self.is_lockstep = is_uniform, not scopes.is_entangled
        self.shared: Buffer
        self.passed: Any = TRUE  # whether the present factor's checks have held so far
        # A loop may rely on an earlier `reject` to end.
        self.has_loops = any(
            isinstance(each, Loop) and each.again in scopes.buffers and not self.graph.factor_of(each)
            for each in self.needed
        )

    def operation(self, node: Value, args: list[Value]) -> Any:
        if node.op == "load" and self.is_uniform and node.data is self.variable.buffer:
            return self.candidate
        if node.op == "load" and node.data.kind == "array" and self.scopes.of(node.args[0]):
            args = [ops.select(self.passed, args[0], 0)]
        return super().operation(node, args)

    def copy(self, node: Any) -> None:
        if isinstance(node, Factor) and self.is_lockstep:
            self._guarded(node.body, node.body[-1])
            self.passed = TRUE
        else:
            super().copy(node)

    def _guarded(self, body: list[Any], term: Any) -> None:
        """Emit the rest of a factor so that it is harmless once one of its checks has failed."""
        for position, node in enumerate(body):
            if isinstance(node, Check) and node in self.wanted and not node.fatal:
                self._soften(node)
                self.passed &= self.value(node.condition)
            elif self.passed is not TRUE and node in self.needed and _may_harm(node):
                passed, self.passed = self.passed, TRUE
                with builder.when(ops.not_(passed)):
                    self._add(node, -math.inf, self._scope_of_checks(body[:position]))
                with builder.when(passed):
                    self._guarded(body[position:], term)
                return
            elif node is term and node not in self.wanted and self.passed is not TRUE:
                self._add(node, ops.select(self.passed, 0.0, -math.inf), self._scope_of_checks(body))
            elif node is term and node in self.wanted:
                self._take_term(node, self._scope_of_checks(body))
            else:
                self.statement(node)

    def _scope_of_checks(self, body: list[Any]) -> Any:
        checks = (each for each in body if isinstance(each, Check))
        return tuple(
            dict.fromkeys(reference for each in checks for reference in self.scopes.sinks.get(each, ()))
        )

    def _soften(self, node: Check) -> None:
        self.require(node, self.value(node.condition) | ops.ne(self.mode, ONE_CHANGED), fatal=False)

    def take(self, node: Any) -> None:
        if isinstance(node, Store):
            self._take_term(node, ())
        elif isinstance(node, Call) or not self.is_lockstep:
            self.copy(node)
        elif node.fatal:  # it may only follow from another unit's rejection
            self.require(node, self.value(node.condition) | ops.eq(self.mode, ONE_CHANGED), fatal=False)
            self.copy(node)
        elif self.has_loops or self.graph.factor_of(node):
            self.copy(node)
        else:
            self._soften(node)
            with builder.when(ops.not_(self.value(node.condition))):
                self._add(node, -math.inf, self.scopes.sinks[node])

    def _take_term(self, node: Store, checked: Any) -> None:
        if self.graph.target in self.needed:  # `target()` reads it
            self.copy(node)
        scope = self.scopes.sinks[node]
        if self.passed is not TRUE and not set(checked) <= set(scope):
            self._add(node, ops.select(self.passed, 0.0, -math.inf), checked)
        changing = [
            (sign, self.value(each))
            for sign, each in terms(node.value)
            if node in self.scopes.controlled or self.scopes.of(each)
        ]
        self._add(node, ops.select(self.passed, sum_of(changing), -math.inf), scope)

    def _add(self, node: Any, value: Any, scope: Any) -> None:
        if scope == EVERY or self.variable.is_single:
            builder.store(self.shared, 0, value, adds=True)
            return
        units = self.units(node, scope)
        for unit, counts in units:
            self.moving_in(unit, counts, lambda at: builder.store(self.out, at, value, adds=True))


def _may_harm(node: Any) -> bool:
    return any(isinstance(each, For | Loop | Call | Check) or _is_array_store(each) for each in walk([node]))


def _is_array_store(node: Any) -> bool:
    return any(each.kind != "cell" for each in node.writes)
