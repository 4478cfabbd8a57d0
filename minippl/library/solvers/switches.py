"""When an ODE's right-hand side next switches with time, as it does at the start or end of a dose.

Nothing in the solution warns of such a switch, so a solver could step over it. The function is therefore run
with forward derivatives by time, and each comparison and each rounding says how soon its result will change.
That is exact where they are piecewise linear in time, and elsewhere it is a step of Newton's method.
"""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.nodes import REAL, Alloc, Buffer, Call, Check, Statement, Store, Value, walk
from minippl.compiler.passes.activity import reached_from, sources
from minippl.compiler.passes.derivatives import pull_back
from minippl.compiler.passes.prune import needed_by
from minippl.compiler.passes.rewrite import Rewriter
from minippl.library.solvers.detached import Staged

_COMPARISONS, _ROUNDINGS = ("lt", "le"), ("floor", "ceil", "truncate")


def time_to_switch(slope: Staged, t: Any, y: Stored) -> Any:
    """How long from `t`, which may be for ever, with its gradient. None if the function has no switches."""
    with builder.block(repeats=True) as body:
        time = ops.with_partials(t, (t, 1.0))  # a value of its own, from which to follow the flow
        result = slope(time, y)
        with builder.loop(0, result.shape[0]) as i:
            builder.store(out := Buffer(REAL), i, result[i])
    nodes, timed = list(walk(body)), reached_from(body, [time])
    # What follows the state cannot be foreseen, and what has no derivative cannot be followed.
    opaque = [each for each in nodes if isinstance(each, Value) and each.op == "libm"]
    outputs = [buffer for each in nodes if isinstance(each, Call) for buffer in each.writes]
    hidden, used = reached_from(body, [y.buffer, *opaque, *outputs]), needed_by(body, [out])
    switches = {
        each
        for each in nodes
        if isinstance(each, Value) and each in used and _is_switch(each)
        if not timed.isdisjoint(each.args) and hidden.isdisjoint(each.args)
    }
    if not switches:
        return None
    indices = [each for each in nodes if isinstance(each, Check) and each.fatal]
    watch = _Watch(time, timed - hidden, switches, needed_by(body, [*switches, *indices]))
    watch.block(body)
    return builder.load(watch.soonest)


def _is_switch(node: Value) -> bool:
    return node.op in _COMPARISONS + _ROUNDINGS or (node.op == "libm" and node.data == "fmod")


class _Watch(Rewriter):
    def __init__(self, time: Value, timed: set[Any], switches: set[Value], needed: set[Any]) -> None:
        super().__init__()
        self.timed, self.switches, self.needed = timed, switches, needed
        self.rates: dict[Value, Any] = {time: builder.const(1.0)}
        self.shadows = {each: Buffer(REAL, "rates", each.kind) for each in timed if isinstance(each, Buffer)}
        self.soonest = builder.cell(REAL, math.inf)

    def statement(self, node: Statement) -> None:
        if node not in self.needed:
            return
        super().statement(node)
        if isinstance(node, Alloc) and node.buffer in self.shadows:
            builder.emit(Alloc(self.shadows[node.buffer], self.value(node.size), node.again, node.place))
        elif isinstance(node, Store) and node.buffer in self.shadows:
            builder.store(
                self.shadows[node.buffer], self.value(node.index), self._rate(node.value), node.adds
            )
        elif isinstance(node, Value) and node in self.switches:
            wait, soonest = self._wait(node), builder.load(self.soonest)
            builder.store(self.soonest, 0, ops.select((wait >= 0) & (wait < soonest), wait, soonest))
        elif isinstance(node, Value) and node in self.timed and node not in self.rates:
            self.rates[node] = self._derivative(node)

    def _rate(self, node: Value) -> Any:
        return self.rates.get(node, builder.const(0.0))

    def _derivative(self, node: Value) -> Any:
        if node.op == "load":
            return builder.load(self.shadows[node.data], self.value(node.args[0]))
        if node.op == "partials":  # which need not have derivatives of their own
            pairs = zip(node.args[1::2], node.args[2::2], strict=True)
            return sum(
                self.rates[x] * ops.with_partials(self.value(by)) for x, by in pairs if x in self.rates
            )
        own = enumerate(sources(node), node.op == "select")
        return sum(pull_back(node, at, self.rates[x], self.value) for at, x in own if x in self.rates)

    def _wait(self, node: Value) -> Any:
        (x, *rest), (rate, *others) = map(self.value, node.args), map(self._rate, node.args)
        if node.op in _COMPARISONS:
            return (rest[0] - x) / (rate - others[0])
        if rest:  # a remainder jumps where the quotient is whole
            x, rate = x / rest[0], (rate - x / rest[0] * others[0]) / rest[0]
        return (ops.select(rate > 0, ops.ceil(x), ops.floor(x)) - x) / rate
