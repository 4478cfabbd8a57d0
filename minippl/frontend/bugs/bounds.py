"""The ends of an unknown's support that depend on other nodes."""

from __future__ import annotations

import numpy as np

from minippl.frontend import tree
from minippl.frontend.bugs.graph import Graph
from minippl.frontend.bugs.names import spelling_of
from minippl.frontend.bugs.nodes import Statement
from minippl.frontend.bugs.syntax import Relation, Term, references


def _candidates(relation: Relation, side: int) -> list[Term]:
    spelling = spelling_of(relation)
    end = (spelling.lower, spelling.upper)[side]
    arguments = dict(zip(spelling.arguments, relation.distribution.arguments, strict=True))
    own = [arguments[end]] if isinstance(end, str) else [] if callable(end) or np.isinf(end) else [end]
    return [*own, *filter(None, [(relation.lower, relation.upper)[side]])]


def tightest_bound(statement: Statement, side: int) -> tree.Expression:
    """The tightest of the support's end and the statement's own bound."""
    span = statement.relation.span
    ends = [
        each if isinstance(each, tree.Expression) else tree.Literal(span, float(each))
        for each in _candidates(statement.relation, side)
    ]
    return tree.Call(span, ("max", "min")[side], ends) if len(ends) > 1 else ends[0]


def moving_bounds(graph: Graph, statement: Statement) -> list[tree.Expression | None]:
    """Each end of an unknown's support, if it depends on another node."""
    return [
        tightest_bound(statement, side)
        if any(
            isinstance(each, tree.Node) and not graph.is_fixed(statement, each)
            for each in _candidates(statement.relation, side)
        )
        else None
        for side in (0, 1)
    ]


def is_declarable(graph: Graph, statement: Statement) -> bool:
    """Whether a scalar's moving bounds read only data and other scalar parameters."""
    reads = [
        graph.reads[statement].get(each)
        for end in moving_bounds(graph, statement)
        if end
        for each in references(end)
    ]
    return not graph.nodes.of(statement).shape and all(
        read and (graph.is_constant(read) or (not read.variable.shape and graph.unknown(read.variable).all()))
        for read in reads
    )
