"""Finding where each element's indicators rule it out, and the model with those bounds.

The indicators stay in the density, so the bounds only leave out values of density 0.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from minippl.compiler.codegen.native import run_interruptibly
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.arrays import Stored, empty
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.nodes import REAL, Buffer, Check, Factor, Function, Loop, Statement, Store, Value
from minippl.compiler.passes.optimise import tidy
from minippl.conditionals.updates.steps import Step
from minippl.graph.dependence import EVERY, dependence
from minippl.graph.plated import FactorGraph, graph_of
from minippl.graph.replay import ScopedReplay
from minippl.lowering import entries
from minippl.lowering.program import Lowered
from minippl.results.names import listed
from minippl.rewrites.frame import Rewritten
from minippl.rewrites.intervals.rewrite import comparisons
from minippl.runtime.bound import Bound, Part
from minippl.runtime.omission import ranges, stand_ins, without

_MOST_STEPS = 16  # thresholds that are passed, from each side
_FURTHEST = 1e6  # a threshold beyond this is likely a guard, and as a bound would cost precision


class Bounded(Rewritten):
    def __init__(self, original: Bound, ends: dict[str, np.ndarray]) -> None:
        none = np.zeros(original.constrained_dim + original.discrete_dim, bool)
        binding = without(original, none, none, stand_ins(original, *ranges(original)), tabled=ends)
        for name, (lower, upper) in ends.items():
            binding.missing_elements[name][1][:], binding.missing_elements[name][2][:] = lower, upper
        line = f"Turned the intervals of {listed([f'`{each}`' for each in ends])} into bounds."
        super().__init__(original, original.with_binding(binding), line)
        self._names = list(ends)

    @property
    def unnarrowed(self) -> Bound:
        return self.original

    @property
    def draw_back(self) -> int:
        return self._draw_back.address

    @cached_property
    def _draw_back(self) -> Step:
        original, places = self.original, np.zeros(self.dim, np.int64)
        for old, new in zip(original.unknowns, self.unknowns, strict=True):
            if not old.is_discrete:
                places[old.free] = np.arange(self.dim)[new.free]
        flags = np.array([each.name in self._names for each in original.unknowns], np.int64)
        maps = self.closure(entries.constrain).address, original.closure(entries.overlay).address
        passed = (np.empty(0), np.empty(0, np.int64)) * 2
        return Step(_draw_back, passed, *maps, places, flags, self.constrained_dim, self.discrete_dim)


@kernel
def _draw_back(
    u: Stored, z: Stored, whole_u: Stored, whole_z: Stored, constrain: int, overlay: int,
    places: Stored, flags: Stored, reals: int, ints: int,
) -> None:  # fmt: skip
    for i in range(len(places)):
        whole_u[i] = u[places[i]]
    whole_z[:ints], x = z[:ints], empty(reals)
    call_closure(constrain, u, z, x)
    call_closure(overlay, x, z, whole_u, flags)


def bounded(model: Bound, parts: list[Part]) -> Bounded | None:
    graph, found = graph_of(model.lowered), {}
    for part in (each for each in parts if _indicators(graph, each.name)):
        declared = np.array([each[part.values] for each in ranges(model)])
        ends = np.array([_end(model, part, *pair) for pair in zip(declared, (1, -1), strict=True)])
        if (ends != declared).any() and (ends[0] < ends[1]).all():
            found[part.name] = ends
    return Bounded(model, found) if found else None


def _end(model: Bound, part: Part, declared: np.ndarray, sign: int) -> np.ndarray:
    """Walk in from one side. Nothing changes before the next threshold that an element was compared with."""
    probe, workspace, end = model.closure(_probe, part.name, sign), Workspace(), declared.copy()
    x, z = np.zeros(model.constrained_dim), np.zeros(model.discrete_dim, np.int64)
    for _ in range(_MOST_STEPS):
        x[part.values] = np.nextafter(end, sign * np.inf)
        logs, nearest = np.zeros(len(end)), np.full(len(end), np.inf)
        run_interruptibly(workspace, lambda: probe(workspace, x, z, logs, nearest))  # noqa: B023
        is_moving = (logs == -np.inf) & (abs(nearest) < _FURTHEST)
        if workspace.take_failure() or not is_moving.any():
            break
        end[is_moving] = sign * nearest[is_moving]
    return end


def _indicators(graph: FactorGraph, name: str) -> list[Statement]:
    """The terms and checks that read one element, only in comparisons with data, and no other unknown."""
    scopes, compared = dependence(graph, name), comparisons(graph, name)
    own = graph.variables[name].buffer

    def is_plain(node: Statement) -> bool:
        if node in compared:
            assert isinstance(node, Value)
            return not scopes.of(node.args[1 - compared[node]])
        if isinstance(node, Value) and node.op == "load" and node.data is own:
            return not scopes.of(node.args[0])
        reads_element = any(each.op == "load" and each.data is own for each in node.operands)
        is_bare = reads_element and not isinstance(node, Factor)
        return not (is_bare or isinstance(node, Loop) or any(each in graph.by_buffer for each in node.reads))

    def is_indicator(sink: Statement) -> bool:
        is_soft = isinstance(sink, Store) or (isinstance(sink, Check) and not sink.fatal)
        inputs = [each for each in graph.slices.backward([sink]) if not isinstance(each, Buffer)]
        return is_soft and all(map(is_plain, [sink, *inputs]))

    single = (sink for sink, scope in scopes.sinks.items() if len(scope) == 1 and scope != EVERY)
    return list(filter(is_indicator, single))


def _probe(lowered: Lowered, name: str, sign: int) -> Function:
    """`(x, z, logs, nearest)` adds up each element's indicators, and finds its next threshold, signed."""
    replay = _Probe(graph_of(lowered), name, sign)
    with builder.function_body() as body:
        replay.block(replay.graph.body)
    function = tidy(replay.finish("intervals", [replay.logs, replay.nearest], body))
    function.is_cold = True
    return function


class _Probe(ScopedReplay):
    def __init__(self, graph: FactorGraph, name: str, sign: int) -> None:
        super().__init__(dependence(graph, name), _indicators(graph, name))
        self.compared, self.sign = comparisons(graph, name), sign
        self.logs, self.nearest = Buffer(REAL, "logs"), Buffer(REAL, "nearest")

    def copy(self, node: Any) -> None:
        super().copy(node)
        if node in self.compared:
            element, other = (node.args[side] for side in (self.compared[node], 1 - self.compared[node]))
            unit, threshold = self.value(element.args[0]), self.sign * self.value(other)
            with builder.when(threshold >= self.sign * self.value(element)):
                builder.store(self.nearest, unit, ops.minimum(builder.load(self.nearest, unit), threshold))

    def take(self, node: Any) -> None:
        is_check = isinstance(node, Check)
        term = ops.select(self.value(node.condition), 0.0, -math.inf) if is_check else self.value(node.value)
        for unit, counts in self.units(node, self.scopes.sinks[node]):
            with builder.when(counts):
                builder.store(self.logs, unit, term, adds=True)
