"""The functions that treat each point of the likelihood on its own.

A point is one instance of a statement. What they find goes in its slot, which is the tag of its variate's
first element. A variate that is an expression has a stream of slots instead: the streams follow the
tags, each with room for `room[0]` slots. Slot 0 gets the room that was needed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Array
from minippl.compiler.ir.builder import known
from minippl.compiler.ir.calls import leaves
from minippl.compiler.ir.nodes import INT, REAL, Block, Buffer, Check, Factor, Function, Statement, Value
from minippl.compiler.passes.optimise import optimise
from minippl.compiler.passes.rewrite import Rewriter
from minippl.errors import ModelError
from minippl.graph.ancestral import proposals
from minippl.graph.outcomes import Scene
from minippl.graph.tracing import Marks, Tracer
from minippl.lowering.entries import DENSITY_BLOCKS
from minippl.lowering.origins import names_read
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Collector, Term, log_density

FOLLOWED, GAP = 1, 2  # the bits of an element's flags
SEVERAL = 2**40  # in place of the tag of the one followed element that a value depends on


def variate_text(term: Term) -> str:
    return str(term.node.arguments[0].span.text)  # type: ignore[attr-defined]


def stream_names(terms: Sequence[Term]) -> list[str]:
    return list(dict.fromkeys(variate_text(each) for each in terms if each.variable is None))


def is_literal(term: Term) -> bool:
    return not names_read(term.node.arguments[:1])  # type: ignore[attr-defined]


class _Softening(Rewriter):
    """Notes in a cell that a check failed, and carries on."""

    def __init__(self) -> None:
        super().__init__()
        self.holds = builder.cell(INT, 1)

    def statement(self, node: Statement) -> None:
        if isinstance(node, Check) and not node.fatal:
            builder.store(self.holds, 0, ops.select(self.value(node.condition), builder.load(self.holds), 0))
        else:
            super().statement(node)


class _Scoring(Collector):
    """Leaves a mark with each point's variate and log density. An impossible point spoils no other."""

    def __init__(self, roles: Sequence[str]) -> None:
        super().__init__()
        self.roles, self.point = roles, self.target

    def add(self, term: Term, value: Any) -> None:
        builder.store(self.point, 0, value, adds=True)

    def bare(self, term: Term, value: Any) -> None:
        if term.within:
            self.add(term, value)

    def density(self, term: Term, arguments: Sequence[Any]) -> None:
        if term.role in self.roles:
            super().density(term, arguments)

    def instance(self, term: Term, arguments: Sequence[Any], check: Callable[[], None]) -> None:
        def score() -> None:
            softening = _Softening()
            with builder.block() as checks:
                check()
            softening.block(checks)
            with builder.when(ops.truth(builder.load(softening.holds))):
                with builder.block() as body:
                    self.add(term, log_density(term, arguments))
                (Rewriter() if term.distribution.variate.rank else softening).block(body)
            self.add(term, ops.select(builder.load(softening.holds), 0.0, -math.inf))

        self.user_density(term, arguments, score)

    def user_density(self, term: Term, arguments: Sequence[Any], lower_body: Callable[[], None]) -> None:
        if term.within:
            lower_body()
        elif term.role in self.roles:
            self.point = builder.cell(REAL, 0.0)
            lower_body()
            value = builder.load(self.point)
            variate = next(leaves((arguments[0],)))
            builder.emit(Factor(term, [variate, ops.select(ops.is_nan(value), -math.inf, value)], []))


class _Slots(Tracer):
    """A value that is computed from one followed element has minus its tag; other elements leave no trace."""

    def __init__(self, scene: Scene, program: Block, is_followed: Callable[[Any], Any]) -> None:
        reals, ints = scene.buffers
        super().__init__(program, {reals: lambda i: 1 + i, ints: lambda i: 1 + scene.values[REAL].size + i})
        self.scene, self.program, self.is_followed = scene, program, is_followed
        self.room, self.out = Buffer(INT, "room"), Buffer(REAL, "out")
        self.counters = {name: builder.cell(INT, 0) for name in stream_names(scene.terms)}

    def run(self) -> None:
        self.block(self.program)
        needed = builder.const(0)
        for counter in self.counters.values():
            needed = ops.maximum(needed, builder.load(counter))
        builder.store(self.out, 0, needed)

    def join(self, a: Any, b: Any) -> Any:
        a, b = self._source(a), self._source(b)
        if known(a) == 0 or known(b) == 0:
            return b if known(a) == 0 else a
        return ops.select(ops.eq(a, 0) | ops.eq(a, b), b, ops.select(ops.eq(b, 0), a, -SEVERAL))

    def _source(self, tag: Any) -> Any:
        if known(tag) == 0:
            return tag
        followed = self.is_followed(ops.maximum(tag, 0))
        return ops.select(tag > 0, ops.select(followed, -tag, 0), tag)

    def slot(self, term: Term, tag: Any) -> Any:
        """That of an element with this tag, or else the next of the term's stream. 0 if there is no room."""
        if term.variable is not None:
            with self.scene.lowered.places.at(term.node):
                builder.require(tag > 0, "cannot tell which elements this variate is", fatal=True)
            return tag
        name, room = variate_text(term), builder.load(self.room)
        position = builder.load(self.counters[name])
        builder.store(self.counters[name], 0, position + 1)
        start = self.scene.tag_count + list(self.counters).index(name) * room
        return ops.select(position < room, start + position, 0)

    def factor(self, node: Factor) -> None:
        tags = self.tags_of(node.arguments[0])
        if not isinstance(tags, Array):
            self.point(node, self.slot(node.term, tags))
            return
        with builder.when(tags.size > 0):
            self.point(node, self.slot(node.term, tags.at(*[0] * tags.ndim)))

    def point(self, node: Factor, slot: Any) -> None:
        raise NotImplementedError


class _Scores(_Slots):
    def join(self, a: Any, b: Any) -> Any:
        return builder.const(0)

    def point(self, node: Factor, slot: Any) -> None:
        before = builder.load(self.out, slot)
        term = node.arguments[1]
        assert isinstance(term, Value)
        builder.store(self.out, slot, ops.select(ops.is_nan(before), 0.0, before) + self.value(term))


class _Survey(_Slots):
    def __init__(self, scene: Scene, program: Block) -> None:
        self.flags, self.sources = Buffer(INT, "flags"), Buffer(INT, "sources")
        super().__init__(scene, program, lambda tag: ops.truth(builder.load(self.flags, tag) & FOLLOWED))

    def point(self, node: Factor, slot: Any) -> None:
        source = self.join(-builder.load(self.sources, slot), self.joined(node.arguments))
        builder.store(self.sources, slot, -source)
        variate, tags, total = (
            self.argument(node.arguments[0]),
            self.tags_of(node.arguments[0]),
            builder.cell(REAL, 0.0),
        )
        with arrays.loops(getattr(tags, "shape", ())) as indices:
            is_gap = builder.load(self.flags, ops.maximum(arrays.element_of(tags, indices), 0)) & GAP
            element = arrays.element_of(variate, indices) * (1 + sum(indices))
            builder.store(total, 0, ops.select(is_gap, math.inf, element), adds=True)
        builder.store(
            self.out, slot, ops.select(ops.is_nan(builder.load(total)), math.inf, builder.load(total))
        )


class _Replicating(_Slots):
    def factor(self, node: Factor) -> None:
        term, tags = node.term, self.tags_of(node.arguments[0])
        if not proposals.has_generator(term):
            raise ModelError(
                "predictions need a distribution that can be drawn from, but this is not one", term.node.span
            )
        with self.scene.lowered.places.at(term.node):
            value, _ = proposals.from_statement(term, [self.argument(each) for each in node.arguments])
            with arrays.loops(getattr(tags, "shape", ())) as indices:
                slot = self.slot(term, arrays.element_of(tags, indices))
                message = (
                    "whether this statement runs depends on its own variate, so it cannot make predictions"
                )
                builder.require(ops.ne(self.control, -slot) | (term.variable is None), message, fatal=True)
                if term.variable is not None:
                    message = f"an element of `{term.variable}` is a variate twice, so it cannot be drawn"
                    builder.require(ops.is_nan(builder.load(self.out, slot)), message, fatal=True)
                builder.store(self.out, slot, arrays.element_of(value, indices))


def _marked(scene: Scene, collector: Collector) -> Block:
    with builder.block(repeats=True) as program:
        scene.run(collector, *DENSITY_BLOCKS)
    return program


def scores(lowered: Lowered, roles: tuple[str, ...]) -> Function:
    """`(reals, ints, room, out)` adds to `out`, where NaN counts as 0, the log density of each point."""
    with builder.function_body() as body:
        scene = Scene(lowered)
        slots = _Scores(scene, _marked(scene, _Scoring(roles)), lambda tag: False)
        slots.run()
    return optimise(Function("scores", [*scene.buffers, slots.room, slots.out], body))


def survey(lowered: Lowered, roles: tuple[str, ...]) -> Function:
    """`(reals, ints, room, out, flags, sources)` describes each point. `flags` go by tag.

    `out` gets a sum that stands for the variate, or infinity if that has a gap. `sources`, which start at
    0, get the tag of the followed element that the point depends on, or `SEVERAL`.
    """
    with builder.function_body() as body:
        scene = Scene(lowered)
        slots = _Survey(scene, _marked(scene, _Scoring(roles)))
        slots.run()
    return optimise(
        Function("survey", [*scene.buffers, slots.room, slots.out, slots.flags, slots.sources], body)
    )


def replicates(lowered: Lowered) -> Function:
    """`(reals, ints, room, out)` draws each point afresh, given the state. Each element has its own slot."""
    with builder.function_body() as body:
        scene = Scene(lowered)
        marks = Marks(lambda term: term.role == "likelihood" and not is_literal(term))
        reals, dim = scene.values[REAL].size, lowered.constrained_dim

        def is_outcome(tag: Any) -> Any:
            return ((tag > dim) & (tag <= reals)) | (tag > reals + lowered.discrete_range.shape[1])

        slots = _Replicating(scene, _marked(scene, marks), is_outcome)
        slots.run()
    return optimise(Function("replicates", [*scene.buffers, slots.room, slots.out], body))
