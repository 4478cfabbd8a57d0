"""The terms that read an array of reals only by comparing an element with data."""

from __future__ import annotations

from minippl.compiler.ir.nodes import Statement, Value
from minippl.graph.plated import FactorGraph, graph_of
from minippl.rewrites.frame import Rewritten
from minippl.runtime.bound import Bound, Part


def intervals_as_bounds(model: Bound) -> Rewritten | None:
    """BUGS's intervals are bounds already."""
    parts = [each for each in model.unknowns if _can_take_bounds(model, each)]
    if not parts or model.lowered.program.translated:
        return None
    graph = model.compiler.once(graph_of, lambda: graph_of(model.lowered))
    if not (parts := [each for each in parts if comparisons(graph, each.name)]):
        return None
    from minippl.rewrites.intervals.bounded import bounded

    return bounded(model, parts)


def _can_take_bounds(model: Bound, part: Part) -> bool:
    declared = part.leaf.declared
    is_plain = not (part.is_discrete or part.is_missing or part.leaf.transform)
    is_plain = is_plain and not (declared.offset or declared.multiplier)
    ends = [each for each in (declared.lower, declared.upper) if each]
    is_array = bool(part.shape) and 0 not in part.shape and isinstance(part.free, slice)
    return is_plain and is_array and not model.lowered.varies(*ends)


def comparisons(graph: FactorGraph, name: str) -> dict[Statement, int]:
    """Those that the user wrote of one element, with the side on which it stands."""
    buffer, found = graph.variables[name].buffer, dict[Statement, int]()
    for node in graph.position:
        if isinstance(node, Value) and node.op in ("lt", "le") and not graph.factor_of(node):
            sides = [each.op == "load" and each.data is buffer for each in node.args]
            if sum(sides) == 1:
                found[node] = sides.index(True)
    return found
