"""The function that says, at an impossible point, which statements fail and by how much."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.nodes import (
    BOOL,
    INT,
    REAL,
    Block,
    Buffer,
    Check,
    Factor,
    Function,
    If,
    Loop,
    Print,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.optimise import tidy
from minippl.compiler.passes.rewrite import Rewriter
from minippl.graph.grounding import sites_of
from minippl.graph.plated import graph_of
from minippl.lowering.entries import log_density_body
from minippl.lowering.program import Lowered
from minippl.lowering.terms import truncation_bounds
from minippl.lowering.unknowns import Unconstrained

# The terms that fail, how far they are from holding, and the other checks that held. Then each site.
FAILED, DISTANCE, PASSED, SITES = range(4)
FURTHEST = 1e9
_THROUGH = ("and", "or", "not", "xor", "convert", "select", "mul", "log", "add", "sub")


def site_key(site: Statement) -> Any:
    """The same in every lowering."""
    return site.term.site or site.term.node if isinstance(site, Factor) else getattr(site, "place", None)


def site_numbers(lowered: Lowered) -> dict[Any, int]:
    """Where in the counts each site's failures go."""
    keys = dict.fromkeys(map(site_key, sites_of(graph_of(lowered))))
    return {key: SITES + i for i, key in enumerate(keys)}


def failures(lowered: Lowered) -> Function:
    """`(u, z, counts)` adds to the counts. It ends at a failed check that may guard what follows."""
    u, z = Buffer(REAL, "u"), Buffer(INT, "z")
    with builder.function_body() as body:
        log_density_body(lowered, Unconstrained(u, z))
    counter = _Counter(site_numbers(lowered), any(isinstance(each, Loop) for each in walk(body)))
    return tidy(counter.function(Function("failures", [u, z, counter.counts], body)))


class _Counter(Rewriter):
    def __init__(self, numbers: dict[Any, int], has_loops: bool) -> None:
        super().__init__(keeps_partials=False)
        self.counts, self.numbers, self.has_loops = Buffer(REAL, "counts"), numbers, has_loops
        self.conditions: list[Value] = []  # of the branches around the present statement

    def statement(self, node: Statement) -> None:
        if isinstance(node, Factor):
            self._term(node, node.body)
        elif isinstance(node, Check):
            self._check(node)
        elif isinstance(node, If):
            self.conditions.append(node.condition)
            super().statement(node)
            self.conditions.pop()
        elif not isinstance(node, Print):
            super().statement(node)

    def _check(self, node: Check) -> None:
        """A `reject` guards nothing, unless it is what ends a loop."""
        with builder.when(ops.not_(self.value(node.condition))):
            self._fail(node, self._distance([node.condition, *self.conditions[-1:]]))
        if node.fatal or node.condition.op != "const" or self.has_loops:
            builder.require(self.value(node.condition), "")
            builder.store(self.counts, PASSED, 1.0, adds=True)

    def _term(self, factor: Factor, body: Block) -> None:
        for position, node in enumerate(body):
            if isinstance(node, Check):
                with builder.when(ops.not_(self.value(node.condition))):
                    self._fail(factor, self._distance([node.condition]))
                with builder.when(self.value(node.condition)):
                    self._term(factor, body[position + 1 :])
                return
            self.statement(node)
        if body and isinstance(body[-1], Store):
            with builder.when(ops.not_(ops.is_finite(self.value(body[-1].value)))):
                scalars = [each for each in factor.arguments if isinstance(each, Value)]
                self._fail(factor, self._distance([*scalars, *self.conditions[-1:]]) + self._outside(factor))

    def _fail(self, site: Statement, distance: Any) -> None:
        builder.store(self.counts, FAILED, 1.0, adds=True)
        builder.store(self.counts, DISTANCE, ops.select(distance < FURTHEST, distance, FURTHEST), adds=True)
        if number := self.numbers.get(site_key(site)):
            builder.store(self.counts, number, 1.0, adds=True)

    def _outside(self, factor: Factor) -> Any:
        """How far the variate is from its support."""
        distribution, result = factor.term.distribution, builder.const(0.0)
        if distribution is None or not all(isinstance(each, Value) for each in factor.arguments):
            return result
        (variate, *rest), *cuts = truncation_bounds(factor.term, list(map(self.argument, factor.arguments)))
        for ends in (distribution.limits(*rest), cuts):
            for sign, end in zip((1, -1), ends, strict=True):
                result += 0.0 if end is None else ops.maximum(sign * (ops.real(end) - variate), 0.0)
        return result

    def _distance(self, roots: Iterable[Value]) -> Any:
        """The gaps between the sides of the comparisons that these values come from (Korel, 1990)."""
        pending, seen, result = list(roots), set(), builder.const(0.0)
        while pending:
            if (node := pending.pop()) in seen:
                continue
            seen.add(node)
            if node.op in ("lt", "le", "eq", "ne") and node.args[0].type != BOOL:
                if all(each.op != "const" or abs(each.data) < FURTHEST for each in node.args):
                    left, right = (ops.real(self.value(each)) for each in node.args)
                    result += ops.absolute(left - right)
                pending += (each for each in node.args if each.op in ("convert", "select"))
            elif node.op in _THROUGH:
                pending += node.args
        return result
