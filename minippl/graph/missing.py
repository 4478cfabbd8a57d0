"""Missing data: refusing reads that have no meaning, and finding the support of each missing element."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import const
from minippl.compiler.ir.nodes import INT, REAL, Buffer, Check, Factor, Function, If, Statement, Value, walk
from minippl.compiler.passes.optimise import tidy
from minippl.compiler.passes.rewrite import Rewriter
from minippl.compiler.passes.staging import dependents
from minippl.errors import DataError
from minippl.lowering.entries import DENSITY_BLOCKS
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Collector, Term, truncation_bounds
from minippl.lowering.unknowns import Constrained

# For each element of a variable: the ends of its support under the statements that always run, and
# under those that run only for some values of the parameters. NaN where there is no such statement.
# Then how many statements it has, where each branch that a parameter decides counts half.
ALWAYS, SOMETIMES, COUNT = range(3)


class _Variates(Collector):
    """Leaves only marks: each has a variate's buffer, its position, and the limits on it in pairs."""

    def __init__(self) -> None:
        super().__init__()
        self.completed: Mapping[Buffer, str] = {}

    def bare(self, term: Term, value: Any) -> None:
        pass

    def instance(self, term: Term, arguments: Sequence[Any], check: Callable[[], None]) -> None:
        own, lower, upper = truncation_bounds(term, arguments)
        distribution, variate = term.distribution, term.distribution.variate
        if (
            isinstance(own[0], Stored)
            and own[0].buffer in self.completed
            and not distribution.allows_partly_missing
        ):
            name = self.completed[own[0].buffer]
            raise DataError(
                f"`{name}` has missing elements, which {distribution.name} does not support", term.node.span
            )
        limits = () if variate.rank else distribution.limits(*own[1:])
        self.mark(term, own[0], [variate.lower, variate.upper, lower, upper, *limits])

    def user_density(self, term: Term, arguments: Sequence[Any], lower_body: Callable[[], None]) -> None:
        self.mark(term, arguments[0], truncation_bounds(term, arguments)[1:])
        lower_body()

    def mark(self, term: Term, variate: Any, limits: Sequence[Any]) -> None:
        ends = [
            ops.real((-math.inf, math.inf)[i % 2] if each is None else each) for i, each in enumerate(limits)
        ]
        if isinstance(variate, Stored) and variate.buffer in self.completed:
            with arrays.loops(variate.shape) as indices:
                builder.emit(Factor(self.completed[variate.buffer], [variate.position(*indices), *ends], []))
        elif isinstance(variate, Value) and variate.op == "load" and variate.data in self.completed:
            builder.emit(Factor(self.completed[variate.data], [variate.args[0], *ends], []))


class _Prober(Rewriter):
    """Keeps what data alone decide, goes down both arms of any other branch, and records the marks."""

    def __init__(self, changing: set[Any], results: Mapping[str, Stored]) -> None:
        super().__init__(keeps_partials=False)
        self.unknown: set[Any] = {each for each in changing if isinstance(each, Buffer)}
        self.results, self.kind, self.share = results, ALWAYS, 1.0

    def statement(self, node: Statement) -> None:
        is_known = self.unknown.isdisjoint((*node.operands, *node.reads, *node.writes))
        if isinstance(node, Factor) and node.arguments[0] not in self.unknown:
            self.record(node)
        elif is_known and not (isinstance(node, Check) and not node.fatal and self.kind == SOMETIMES):
            super().statement(node)
        elif isinstance(node, If):
            outer, self.kind, self.share = (self.kind, self.share), SOMETIMES, self.share / 2
            self.block([*node.then, *node.otherwise])
            self.kind, self.share = outer
        else:
            self.unknown.add(node)
            for each in walk([node]):
                if isinstance(each, Factor):  # it may be that of any element
                    self.results[each.term][0, COUNT, 1] = 1.0  # type: ignore[index]

    def record(self, node: Factor) -> None:
        position, *limits = node.arguments
        found = self.results[node.term][self.value(position), self.kind]  # type: ignore[arg-type]
        count = self.results[node.term][self.value(position), COUNT]  # type: ignore[arg-type]
        count[0] = ops.maximum(0.0, count[0]) + self.share
        for side, (narrower, wider) in enumerate(((ops.maximum, ops.minimum), (ops.minimum, ops.maximum))):
            end = const((-math.inf, math.inf)[side])
            for each in limits[side::2]:
                end = end if each in self.unknown else narrower(end, self.value(each))  # type: ignore[arg-type]
            found[side] = (narrower if self.kind == ALWAYS else wider)(end, found[side])


def supports(lowered: Lowered) -> Function:
    """Takes an array of shape (element, 3, 2) for each variable with gaps, filled with NaN."""
    x, z = Buffer(REAL, "x"), Buffer(INT, "z")
    with builder.function_body() as body:
        collector = _Variates()
        frame = lowered.start(Constrained(x, z), collector)
        collector.completed = frame.completed
        lowered.run(frame, *DENSITY_BLOCKS)
    results = {name: Stored(Buffer(REAL, name), [0, 3, 2]) for name in frame.missing}
    function = Function("supports", [each.buffer for each in results.values()], body)
    function.is_cold = True
    return tidy(_Prober(dependents(body, [x, z]), results).function(function))
