"""The log density in parts: the prior, the Jacobian, and the likelihood of what was observed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.nodes import INT, REAL, Buffer, Function, Value
from minippl.compiler.passes.staging import Stages
from minippl.lowering.entries import DENSITY_BLOCKS, staged
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Collector, Term
from minippl.lowering.unknowns import Constrained, Unconstrained

PARTS = ("prior", "jacobian", "likelihood")


def log_vague(x: Any) -> Any:
    """The Cauchy density that stands in where no distribution can draw an element."""
    return -ops.log1p(x * x) - math.log(math.pi)


class Splitting(Collector):
    """Adds each term to the cell of its part. The term of a missing element belongs to the prior.

    A variate that is only partly missing stays in the likelihood. Its nulls get a vague prior, which the
    likelihood gives back, so that the parts still add up and the prior keeps its mass.
    """

    def __init__(self, lowered: Lowered) -> None:
        super().__init__()
        self.lowered = lowered
        self.sums = {part: builder.cell(REAL, 0.0, part) for part in PARTS}
        self.masks: dict[Buffer, Buffer | None] = {}
        self.is_missing: Any = False

    def run(self, source: Constrained) -> list[Any]:
        """Emit the model, and give its parts."""
        frame = self.lowered.start(source, self)
        self.masks = {buffer: self.lowered.inputs[name].mask for buffer, name in frame.completed.items()}
        self.lowered.run(frame, *DENSITY_BLOCKS)
        builder.state.memory.clear()
        totals = [builder.load(cell) for cell in self.sums.values()]
        return [ops.select(ops.is_nan(each), -math.inf, each) for each in totals]

    def add(self, term: Term, value: Any) -> None:
        super().add(term, value)
        if term.role == "likelihood":
            builder.store(self.sums["prior"], 0, ops.select(self.is_missing, value, 0.0), adds=True)
            value = ops.select(self.is_missing, 0.0, value)
        builder.store(self.sums["prior" if term.role == "neither" else term.role], 0, value, adds=True)

    def instance(self, term: Term, arguments: Sequence[Any], check: Callable[[], None]) -> None:
        with self._variate(term, arguments[0]):
            self.take(term, lambda: Collector.instance(self, term, arguments, check))

    def user_density(self, term: Term, arguments: Sequence[Any], lower_body: Callable[[], None]) -> None:
        with self._variate(term, arguments[0]):
            self.take(term, lower_body)

    def take(self, term: Term, emit: Callable[[], None]) -> None:
        emit()

    @contextmanager
    def _variate(self, term: Term, variate: Any) -> Iterator[None]:
        outer = self.is_missing
        if term.within is None:
            self.is_missing = self._is_missing(variate)
        yield
        self.is_missing = outer

    def _is_missing(self, variate: Any) -> Any:
        if isinstance(variate, Value):
            mask = self.masks.get(variate.data) if variate.op == "load" else None
            return False if mask is None else ops.truth(builder.load(mask, variate.args[0]))
        mask = self.masks.get(variate.buffer) if isinstance(variate, Stored) else None
        if mask is None:
            return False
        flags = Stored(mask, variate.shape, variate.offset, variate.strides)
        is_whole = ops.eq(arrays.total(flags), flags.size)
        with builder.when(ops.not_(is_whole)):
            lent = arrays.total(
                arrays.elementwise(ops.select, flags, arrays.elementwise(log_vague, variate), 0.0)
            )
            builder.store(self.sums["prior"], 0, lent, adds=True)
            builder.store(self.sums["likelihood"], 0, -lent, adds=True)
        return is_whole


def parts(lowered: Lowered) -> Stages:
    """`(u, z, out)` gives the log density and writes its `PARTS`, which a rejection makes minus infinity."""
    u, z, out = Buffer(REAL, "u"), Buffer(INT, "z"), Stored(Buffer(REAL, "out"), [len(PARTS)])
    with builder.function_body() as body:
        out[:] = -math.inf
        splitting = Splitting(lowered)
        values = splitting.run(Unconstrained(u, z))
        for position, value in enumerate(values):
            out[position] = value
        total = values[0] + values[1] + values[2]
    return staged(Function("parts", [u, z, out.buffer], body, total), list(splitting.sums.values()))
