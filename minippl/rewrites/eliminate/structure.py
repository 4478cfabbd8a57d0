"""Whether a model's one discrete unknown can be summed out, and how."""

from __future__ import annotations

from typing import Any, NamedTuple

from minippl.compiler.ir import builder
from minippl.compiler.ir.nodes import (
    INT,
    Alloc,
    Check,
    Factor,
    For,
    Loop,
    Print,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.graph.dependence import EVERY, UNIT, Dependence, Scope, Shadowed, dependence
from minippl.graph.plated import FactorGraph, graph_of
from minippl.lowering.program import Lowered


class Switch(NamedTuple):
    """A loop that sees a scalar only in `comparison`, which is `early` while `index < scalar + shift`."""

    loop: For
    comparison: Value
    early: bool
    shift: int


class Structure(NamedTuple):
    owned: Dependence
    single: list[Statement]  # the terms and checks that depend on one element
    paired: dict[Value, list[Statement]]  # those that depend on two neighbours, by the later one
    switches: list[Switch]

    @property
    def description(self) -> str:
        if self.paired:
            return "by the forward algorithm"
        return "by running sums" if self.switches else "term by term"

    @property
    def has_slow_loops(self) -> bool:
        """Whether each further value of the unknown costs a pass over some loop."""
        return any(isinstance(each, For) for node in self.single for each in self.owned.graph.around[node])


def structure_of(lowered: Lowered) -> Structure | None:
    discrete = [each for each in lowered.unknowns.values() if each.is_discrete]
    if len(discrete) != 1 or discrete[0].gaps:
        return None
    graph = graph_of(lowered)
    owned = dependence(graph, discrete[0].leaf.name)
    if any(isinstance(each, Shadowed) for each in owned.buffers.values()) or not _is_plain(graph, owned):
        return None
    if owned.variable.is_single:
        switches = [found for each in graph.body if isinstance(each, For) and (found := _switch(owned, each))]
        inside = {each for switch in switches for each in walk(switch.loop.body)}
        return Structure(owned, [each for each in owned.sinks if each not in inside], {}, switches)
    structure = Structure(owned, [], {}, [])
    for node, owners in owned.sinks.items():
        loaded = {
            owner
            for load, owner in owned.loads
            if graph.spans_over(load, node) and graph.is_before(load, node)
        }
        if (
            owners == EVERY
            or len(owners) > 2
            or any(each.slot != UNIT or each not in loaded for each in owners)
        ):
            return None
        if len(owners) == 2 and _difference(owners[0].value, owners[1].value) not in (-1, 1):
            return None
        (structure.paired.setdefault(later(owners), []) if len(owners) == 2 else structure.single).append(
            node
        )
    return structure


def later(owners: Scope) -> Value:
    """The index of the later of two neighbours, or of a lone element."""
    first, last = owners[0].value, owners[-1].value
    index: Value = first if _difference(first, last) > 0 else last
    return index


def _is_plain(graph: FactorGraph, owned: Dependence) -> bool:
    """Whether going on after a failed check is harmless, so that the check can become minus infinity."""
    for node in graph.position:
        if isinstance(node, Print) or (isinstance(node, Value) and graph.target in node.reads):
            return False
        if isinstance(node, Loop) and node.again in owned.buffers:
            return False
        is_load = isinstance(node, Factor) or (isinstance(node, Value) and node.op == "load")
        if isinstance(node, Statement) and owned.variable.buffer in node.reads and not is_load:
            return False
    return all(
        isinstance(node, Store) or (isinstance(node, Check) and (node.fatal or _is_in_factor(graph, node)))
        for node in owned.sinks
    )


def _is_in_factor(graph: FactorGraph, node: Statement) -> bool:
    return bool(graph.around[node]) and isinstance(graph.around[node][-1], Factor)


def _difference(a: Value, b: Value) -> Any:
    with builder.function_body():
        return builder.known(a - b)


def _is_shifted(owned: Dependence, node: Statement) -> bool:
    if not (isinstance(node, Value) and node.op == "add" and node.type == INT):
        return False
    return any(_difference(node, load) is not None for load, _ in owned.loads)


def _switch(owned: Dependence, loop: For) -> Switch | None:
    inside = list(walk(loop.body))
    own = {
        owned.graph.target,
        *(each.buffer for each in inside if isinstance(each, Alloc) and not each.again),
    }
    if any(buffer not in own for each in inside for buffer in each.writes) or any(
        map(owned.of, loop.operands)
    ):
        return None
    # A shifted copy of the scalar, as in `t <= z - 1`, counts as the scalar itself.
    members = {each for each in inside if not _is_shifted(owned, each)}
    entries = [
        each
        for each in members
        if any(owned.of(operand) and operand not in members for operand in each.operands)
        or any(
            buffer not in own and (buffer in owned.buffers or buffer is owned.variable.buffer)
            for buffer in each.reads
        )
    ]
    if (
        len(entries) != 1
        or not isinstance(comparison := entries[0], Value)
        or comparison.op not in ("lt", "le")
    ):
        return None
    for early, (counter, scalar) in ((True, comparison.args), (False, comparison.args[::-1])):
        if counter.type == scalar.type == "int" and (lead := _difference(counter, loop.index)) is not None:
            for load, _ in owned.loads:
                if (lag := _difference(scalar, load)) is not None:
                    return Switch(loop, comparison, early, lag - lead + ((comparison.op == "le") == early))
    return None
