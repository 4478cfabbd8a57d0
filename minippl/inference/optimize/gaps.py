"""Which missing data `optimize` can leave out. One that only its own statement mentions integrates to 1."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Array
from minippl.compiler.ir.builder import const
from minippl.compiler.ir.calls import leaves
from minippl.compiler.ir.nodes import (
    INT,
    REAL,
    Block,
    Buffer,
    Check,
    Factor,
    For,
    Function,
    If,
    Statement,
    walk,
)
from minippl.compiler.passes.optimise import optimise
from minippl.compiler.passes.prune import keep, needed_by
from minippl.graph.tracing import Marks, Tracer
from minippl.lowering.entries import DENSITY_BLOCKS
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Term
from minippl.lowering.unknowns import Constrained


class _EveryTerm(Marks):
    """A user's density is marked as a whole."""

    def bare(self, term: Term, value: Any) -> None:
        builder.emit(Factor(term, [const(0.0), const(value)], []))

    def user_density(self, term: Term, arguments: Sequence[Any], lower_body: Callable[[], None]) -> None:
        builder.emit(Factor(term, list(leaves(tuple(arguments))), []))


class _Counter(Tracer):
    """Adds 1 for a missing element in a variate that is wholly missing, and infinity for any other use."""

    def __init__(self, program: Block, roots: dict[Buffer, Callable[[Any], Any]]) -> None:
        super().__init__(program, roots)
        self.count = builder.cell(REAL, 0.0)

    def _add(self, value: Any) -> None:
        builder.store(self.count, 0, value, adds=True)

    def factor(self, node: Factor) -> None:
        tags = self.tags_of(node.arguments[0])
        if isinstance(tags, Array):
            size = tags.size
            gaps = arrays.total(arrays.elementwise(lambda tag: ops.select(tag > 0, 1, 0), tags, type=INT))
        else:
            size, gaps = 1, ops.select(tags > 0, 1, 0)
        others = ops.select(ops.eq(self.joined(node.arguments), 0), 0.0, math.inf)
        self._add(ops.select(ops.eq(gaps, size), ops.real(gaps), others))

    def statement(self, node: Statement) -> None:
        # A term that is passed over leaves no mark, but still depends on what decided that.
        if isinstance(node, If | For) and any(isinstance(each, Factor) for each in walk([node])):
            deciding = [node.condition] if isinstance(node, If) else [node.start, node.stop]
            self._add(ops.select(ops.eq(self.joined(deciding), 0), 0.0, math.inf))
        super().statement(node)


def uses_of_gaps(lowered: Lowered) -> Function:
    """`(x, z, is_x_traced, is_z_traced)` counts how often the density uses the traced missing elements."""
    x, z = Buffer(REAL, "x"), Buffer(INT, "z")
    flags = {x: Buffer(INT, "is_x_traced"), z: Buffer(INT, "is_z_traced")}
    with builder.function_body() as body:
        with builder.block(repeats=True) as program:
            lowered.start(Constrained(x, z), _EveryTerm(lambda term: True), *DENSITY_BLOCKS)
        guards = [each for each in walk(program) if isinstance(each, Factor | Check)]
        program = keep(program, needed_by(program, guards))
        counter = _Counter(program, {each: partial(builder.load, flags[each]) for each in flags})
        counter.block(program)
        count = builder.load(counter.count)
    return optimise(Function("uses_of_gaps", [x, z, *flags.values()], body, count))
