"""The function that lists a model's terms for one data set."""

from __future__ import annotations

import math
from collections.abc import Sequence

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ONE, ZERO, const
from minippl.compiler.ir.nodes import INT, REAL, Buffer, Check, Factor, Function, Statement, Value, walk
from minippl.compiler.passes.optimise import tidy
from minippl.compiler.passes.prune import keep, needed_by
from minippl.graph.dependence import may_fail
from minippl.graph.plated import FactorGraph, graph_of, outputs_of
from minippl.graph.provenance import FIRST_ELEMENT, KNOWN, Nodes, Table
from minippl.graph.undecided import Rehearsal
from minippl.lowering.program import Lowered
from minippl.lowering.terms import truncation_bounds

# The columns of the table of terms. VARIATE and OTHERS are nodes; VARIATE is 0 where the variate is just
# some elements or data, and SIZE then counts them.
SITE, ARM, GUARD, VARIATE, OTHERS, SIZE = range(6)
# The width and type of each table that the function fills: joins, branches, terms, supports and variates.
TABLES = ((2, INT), (1, INT), (6, INT), (2, REAL), (2, INT))


def sites_of(graph: FactorGraph) -> list[Statement]:
    """The statements that have terms: factors, users' densities, and whatever else may reject."""
    own = (
        each
        for each in walk(graph.body)
        if isinstance(each, Factor) or (may_fail(each) and graph.factor_of(each) is None)
    )
    return [*own, *(mark for marks in graph.user_densities.values() for mark in marks)]


class _Grounder(Rehearsal):
    def __init__(self, lowered: Lowered, graph: FactorGraph) -> None:
        super().__init__(lowered, graph)
        self.terms, self.supports, self.variates = (Table(*each) for each in TABLES[2:])
        self.numbers = {site: number for number, site in enumerate(sites_of(graph))}
        self.reads_target = any(graph.target in each.reads for each in walk(graph.body))

    def statement(self, node: Statement) -> None:
        for mark in self.graph.user_densities.get(node, ()):  # its body says what it reads
            self._state(mark, ())
        super().statement(node)

    def term(self, site: Statement, nodes: Nodes) -> None:
        self._append(site, KNOWN, self.joined(nodes), ZERO, (-math.inf, math.inf))

    def factor(self, node: Factor) -> None:
        self._state(node, tuple(n for each in node.arguments[1:] for n in self.of_argument(each)))

    def _append(
        self, site: Statement, variate: Value, others: Value, size: Value, support: Sequence[Value | float]
    ) -> None:
        self.terms.append([self.numbers[site], self.arm, self.guard, variate, others, size])
        self.supports.append(support)
        if self.reads_target:
            self.spoil(self.graph.target, self.joined([self.guard, variate, others]))

    def _state(self, node: Factor, others: Nodes) -> None:
        variate, buffer = node.arguments[0], self.graph.stated_by(node)
        if buffer is None:
            computed = self.joined(self.of_argument(variate))
            self._append(node, computed, self.joined(others), ZERO, self._support(node))
            return
        if isinstance(variate, Value):
            is_known, view = (
                self.is_known(self.of(*variate.args)),
                Stored(buffer, (), self.value(variate.args[0])),
            )
        else:
            is_known, view = self.is_known(self.of_layout(variate)), self.argument(variate)
        unclear = builder.cell(INT, 0)
        with builder.when(is_known), arrays.loops(view.shape) as indices:
            element = self.joined(self.at(buffer, view.position(*indices)))
            self.variates.append(
                [builder.load(self.terms.count), element - FIRST_ELEMENT], element >= FIRST_ELEMENT
            )
        if self.reads_target:
            self.spoil(self.graph.target, self.joined(self.of_argument(variate)))
        with builder.when(ops.not_(is_known)):
            builder.store(unclear, 0, self.joined(self.of_argument(variate)))
        size = ops.select(is_known, view.size if view.ndim else ONE, 0)
        self._append(node, builder.load(unclear), self.joined(others), size, self._support(node))

    def _support(self, node: Factor) -> list[Value]:
        """The ends of the variate's support, as far as data decide them."""
        own, *limits = truncation_bounds(node.term, node.arguments)
        if distribution := node.term.distribution:
            limits += [distribution.variate.lower, distribution.variate.upper]
            with builder.function_body() as steps:
                moving = () if distribution.variate.rank else distribution.limits(*own[1:])
            if all(isinstance(each, Value) for each in steps):
                self.block(steps)
                limits += moving
        ends = [const(-math.inf), const(math.inf)]
        for position, limit in enumerate(limits):
            if limit is not None and not isinstance(limit, Stored):
                side, limit = position % 2, const(limit)
                narrowed = (ops.maximum, ops.minimum)[side](ends[side], self.value(limit))
                ends[side] = ops.select(self.is_known(self.of(limit)), narrowed, ends[side])
        return ends


def grounding(lowered: Lowered, of_outputs: bool) -> Function:
    """`(counts, table, room, ...)` fills each of the `TABLES` as far as it has room, and counts its rows."""
    counts = Buffer(INT, "counts")
    with builder.function_body() as body:
        grounder = _Grounder(lowered, outputs_of(lowered) if of_outputs else graph_of(lowered))
        grounder.run()
        tables = grounder.joins, grounder.branches, grounder.terms, grounder.supports, grounder.variates
        for position, table in enumerate(tables):
            builder.store(counts, position, builder.load(table.count))
    parameters = [counts, *(part for each in tables for part in (each.rows.buffer, each.room))]
    checks = [each for each in walk(body) if isinstance(each, Check)]
    function = tidy(Function("grounding", parameters, keep(body, needed_by(body, [*parameters, *checks]))))
    function.is_cold = True
    return function
