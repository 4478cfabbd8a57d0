"""The function that lists which units share a term.

It follows the scopes of `dependence`, and not the finer ground graph, because an update credits each term to
every unit in its scope.
"""

from __future__ import annotations

from itertools import combinations
from typing import Any

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.nodes import INT, Buffer, Call, Check, For, Function, If, Loop, Value, walk
from minippl.compiler.passes.optimise import tidy
from minippl.graph.dependence import Dependence, usable_dependence
from minippl.graph.plated import FactorGraph, graph_of
from minippl.graph.replay import ScopedReplay
from minippl.lowering.program import Lowered


class _Static(ScopedReplay):
    """Runs without values for the unknowns, if what it needs turns out to depend on data alone."""

    def __init__(self, scopes: Dependence, wanted: Any) -> None:
        self.dynamic = scopes.graph.varying
        guards = [each for each in scopes.graph.position if isinstance(each, Check) and each.fatal]
        super().__init__(scopes, wanted, [each for each in guards if self._is_fixed(scopes.graph, each)])

    def _is_fixed(self, graph: FactorGraph, check: Check) -> bool:
        loops = (each for each in graph.around[check] if isinstance(each, For | Loop))
        return check not in self.dynamic and self.dynamic.isdisjoint(loops)

    def copy(self, node: Any) -> None:
        if isinstance(node, If) and node in self.dynamic and not self._escapes(node):
            self.block([*node.then, *node.otherwise])  # a branch that is not taken now may be later
        elif isinstance(node, Check):
            self.require(node, self.value(node.condition), fatal=False)
        elif not (isinstance(node, Call) and node in self.dynamic):
            super().copy(node)
        else:  # stands for the call, whose checks must not run
            for buffer in node.writes:
                builder.store(buffer, 0, builder.load(self.flat[INT]))

    def _escapes(self, branch: If) -> bool:
        """Whether it writes a buffer from outside that has scopes or holds ints, and so may name units."""
        written = (buffer for each in walk([branch]) if each in self.needed for buffer in each.writes)
        outer = (each for each in written if branch not in self.graph.around.get(each, ()))
        return any(each in self.scope_arrays or each.type == INT for each in outer)

    def function_of(self, name: str, parameters: list[Any], body: Any, result: Any = None) -> Function | None:
        function = tidy(self.finish(name, parameters, body, result))
        function.is_cold = True
        return None if any(each in self.flat.values() for each in _buffers_read(function)) else function


def _buffers_read(function: Function) -> set[Buffer]:
    return {buffer for each in walk(function.body) for buffer in each.reads}


def links(lowered: Lowered, name: str) -> Function | None:
    """`(x, z, pairs, room)` lists the pairs of units, or rows, that share a term, and returns their number.

    None if that cannot be told from the data.
    """
    scopes = usable_dependence(graph_of(lowered), name)
    replay = _Links(scopes, [node for node, scope in scopes.sinks.items() if len(scope) > 1])
    with builder.function_body() as body:
        replay.count = builder.cell(INT, 0)
        replay.block(replay.graph.body)
        count = ops.real(builder.load(replay.count))
    return replay.function_of("links", [replay.pairs, replay.room], body, count)


class _Links(_Static):
    pairs, room = Buffer(INT, "pairs"), Value("param", INT)
    count: Buffer

    def take(self, node: Any) -> None:
        if isinstance(node, Call):
            self.copy(node)
        for (a, has_a), (b, has_b) in combinations(self.units(node, self.scopes.sinks[node]), 2):
            with builder.when(has_a & has_b):
                count = builder.load(self.count)
                with builder.when(count < self.room):
                    builder.store(self.pairs, 2 * count, a)
                    builder.store(self.pairs, 2 * count + 1, b)
                builder.store(self.count, 0, count + 1)

    def _was_loaded(self, reference: Any, node: Any) -> bool:
        return False
