"""The functions that treat each point of the likelihood on its own.

What they find goes in the point's slot, which is the tag of the first element of its variates. A variate
that is an expression has a stream of slots instead: the streams follow the tags, each with room for
`room[0]` slots. Slot 0 gets the room that was needed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Array
from minippl.compiler.ir.builder import known
from minippl.compiler.ir.nodes import INT, REAL, Block, Buffer, Factor, Function
from minippl.compiler.passes.optimise import optimise
from minippl.errors import ModelError
from minippl.graph.ancestral import proposals
from minippl.graph.outcomes import Scene
from minippl.graph.roles import Roles
from minippl.graph.scoring import Holds, Point, Scoring, points_of, variate_text
from minippl.graph.tracing import Tracer
from minippl.lowering.entries import DENSITY_BLOCKS
from minippl.lowering.program import Lowered
from minippl.lowering.syntax import family
from minippl.lowering.terms import Term

_READ = -(2**40)
_SELF_CHOSEN = "whether this statement runs depends on its own variate, so it cannot make predictions"
_UNPAIRED = "cannot tell which points this tail probability goes with"


def stream_names(roles: Roles) -> list[str]:
    expressions = [variate_text(each) for each in roles.variate_terms if each.variable is None]
    named = [each.stream for each in points_of(roles).values() if each.stream is not None]
    return list(dict.fromkeys([*expressions, *named]))


def _roots(scene: Scene) -> dict[Buffer, Callable[[Any], Any]]:
    reals, ints = scene.buffers
    return {reals: lambda i: 1 + i, ints: lambda i: 1 + scene.values[REAL].size + i}


class _Slots(Tracer):
    """A value that holds a density has minus the first tag of its variate. One that only reads outcomes has
    `_READ` plus the last of their tags."""

    def __init__(self, scene: Scene, program: Block, room: Buffer, out: Buffer) -> None:
        super().__init__(program, _roots(scene))
        self.scene, self.program, self.room, self.out = scene, program, room, out
        self.counters = {name: builder.cell(INT, 0) for name in stream_names(scene.roles)}

    def run(self) -> None:
        self.block(self.program)
        needed = builder.const(0)
        for counter in self.counters.values():
            needed = ops.maximum(needed, builder.load(counter))
        builder.store(self.out, 0, needed)

    def join(self, a: Any, b: Any) -> Any:
        a, b = self._read(a), self._read(b)
        if known(a) == 0 or known(b) == 0:
            return b if known(a) == 0 else a
        return ops.select(ops.eq(a, 0) | ops.eq(b, 0), a + b, ops.maximum(a, b))

    def _read(self, tag: Any) -> Any:
        if known(tag) == 0:
            return tag
        return ops.select(tag > 0, ops.select(self.scene.is_outcome(tag), _READ + tag, 0), tag)

    def next_in(self, stream: str, is_taken: Any = True) -> Any:
        """The next slot of a stream, or 0 if there is no room."""
        room, position = builder.load(self.room), builder.load(self.counters[stream])
        builder.store(self.counters[stream], 0, position + builder.convert(is_taken, INT))
        start = self.scene.tag_count + list(self.counters).index(stream) * room
        return ops.select(position < room, start + position, 0)


class _Placing(_Slots):
    """Finds the slots of the marks that `Scoring` leaves, and adds up the log density in each."""

    def __init__(self, scene: Scene, program: Block, room: Buffer, out: Buffer) -> None:
        super().__init__(scene, program, room, out)
        size = scene.tag_count + len(self.counters) * builder.load(room)
        # For each normaliser: the slots of its hosts, how many of them it has had, and how many there are.
        self.queues = {
            site: (arrays.full(0, size), builder.cell(INT, 0), builder.cell(INT, 0))
            for site in scene.roles.normalisers
        }

    def run(self) -> None:
        super().run()
        for site, (_, first, end) in self.queues.items():
            if self.scene.roles.normalisers[site][1] == "each":
                with self.scene.lowered.places.at(site[-2]):  # type: ignore[arg-type]
                    builder.require(ops.eq(builder.load(first), builder.load(end)), _UNPAIRED, fatal=True)

    def factor(self, node: Factor) -> None:
        if isinstance(node.term, Holds):
            self.block(node.body)
            self.hold(node)
            return
        point, value = node.term, self.argument(node.arguments[0])
        with self.scene.lowered.places.at(point.node):
            if not point.is_whole and point.sites <= self.queues.keys():
                self._normalise(point, value)
            else:
                self._place(point, self.join(self.tags_of(node.arguments[0]), 0), value)

    def hold(self, node: Factor) -> Any:
        """Gives the tag of the variate's first element, or 0."""
        tags, cell = self.tags_of(node.arguments[0]), builder.cell(INT, 0)
        if node.term.term.variable is not None:
            with builder.when(tags.size > 0 if isinstance(tags, Array) else True):
                builder.store(cell, 0, arrays.element_of(tags, [0] * getattr(tags, "ndim", 0)))
        tag = ops.maximum(builder.load(cell), 0)
        if node.term.cell in self.shadows:
            builder.store(self.shadows[node.term.cell].elements, 0, -tag)
        return tag

    def _place(self, point: Point, tag: Any, value: Any) -> None:
        is_held = tag > _READ // 2
        slot = ops.select(is_held, -tag, tag - _READ if point.is_whole else 0)
        if point.stream is None:
            builder.require(
                (slot > 0) | ops.eq(value, 0), "cannot tell which elements this variate is", fatal=True
            )
        else:
            slot = ops.select(slot > 0, slot, self.next_in(point.stream, ops.eq(slot, 0)))
        self.add(slot, value, point)
        for site, (slots, first, end) in self.queues.items():
            hosts, pairing = self.scene.roles.normalisers[site]
            if not hosts.isdisjoint(point.sites):
                position = builder.load(first if pairing == "last" else end)
                slots[position % slots.size] = slot
                builder.store(end, 0, position + 1)

    def _normalise(self, point: Point, value: Any) -> None:
        [site] = point.sites
        (slots, first, end), pairing = self.queues[site], self.scene.roles.normalisers[site][1]
        start, stop = builder.load(first), builder.load(end)
        builder.require((start < stop) | (pairing == "all"), _UNPAIRED, fatal=True)
        stop = stop if pairing == "all" else start + 1
        with builder.loop(start, stop) as i:
            self.add(slots[i % slots.size], value / ops.real(stop - start), None)
        builder.store(first, 0, stop)

    def add(self, slot: Any, value: Any, point: Point | None) -> None:
        before, value = builder.load(self.out, slot), ops.select(ops.is_nan(value), -math.inf, value)
        builder.store(self.out, slot, ops.select(ops.is_nan(before), 0.0, before) + value)


class _Describing(_Placing):
    """Writes a number for each variate."""

    def __init__(self, scene: Scene, program: Block, room: Buffer, out: Buffer, flags: Buffer) -> None:
        super().__init__(scene, program, room, out)
        self.flags, self.latest = flags, builder.cell(REAL, 0.0)

    def hold(self, node: Factor) -> Any:
        tags, variate, total = (
            self.tags_of(node.arguments[0]),
            self.argument(node.arguments[1]),
            builder.cell(REAL, 0.0),
        )
        with arrays.loops(getattr(tags, "shape", ())) as indices:
            is_missing = builder.load(self.flags, ops.maximum(arrays.element_of(tags, indices), 0))
            element = arrays.element_of(variate, indices) * (1 + sum(indices))
            builder.store(total, 0, ops.select(is_missing, math.inf, element), adds=True)
        builder.store(
            self.latest, 0, ops.select(ops.is_nan(builder.load(total)), math.inf, builder.load(total))
        )
        builder.store(self.out, super().hold(node), builder.load(self.latest))

    def add(self, slot: Any, value: Any, point: Point | None) -> None:
        with builder.when((slot >= self.scene.tag_count) & (point is not None)):
            builder.store(self.out, slot, builder.load(self.latest))


class _Replicating(_Slots):
    as_means = False

    def factor(self, node: Factor) -> None:
        term, tags = node.term, self.tags_of(node.arguments[0])
        if not proposals.has_generator(term):
            hint = (
                None
                if term.distribution
                else f"Write `{family(term.node)}_rng`, with the arguments after the variate."
            )
            message = "predictions need a distribution that can be drawn from, but this is not one"
            raise ModelError(message, term.node.span, hint)
        with self.scene.lowered.places.at(term.node):
            arguments = [self.argument(each) for each in node.arguments]
            mean = term.distribution.mean if self.as_means and term.distribution else None
            if mean and not (term.has_lower or term.has_upper):
                value = mean(*arguments[1:])
                builder.require(
                    ops.not_(ops.is_nan(arrays.element_of(value, [0] * getattr(value, "ndim", 0)))),
                    f"{term.distribution.name} has no mean here",
                    fatal=True,
                )
            else:
                value, _ = proposals.from_statement(term, arguments)
            with arrays.loops(getattr(tags, "shape", ())) as indices:
                slot = arrays.element_of(tags, indices) if term.variable else self.next_in(variate_text(term))
                if term.variable is not None:
                    builder.require(slot > 0, "cannot tell which elements this variate is", fatal=True)
                    builder.require(ops.ne(self.control, _READ + slot), _SELF_CHOSEN, fatal=True)
                    message = f"an element of `{term.variable}` is a variate twice, so it cannot be drawn"
                    builder.require(ops.is_nan(builder.load(self.out, slot)), message, fatal=True)
                builder.store(self.out, slot, arrays.element_of(value, indices))


def _scored(scene: Scene) -> Block:
    with builder.block(repeats=True) as program:
        scene.run(Scoring(scene.roles, scene.bounds), *DENSITY_BLOCKS)
    return program


def scores(lowered: Lowered) -> Function:
    """`(reals, ints, room, out)` adds to `out`, where NaN counts as 0, the log density of each point."""
    room, out = Buffer(INT, "room"), Buffer(REAL, "out")
    with builder.function_body() as body:
        scene = Scene(lowered)
        _Placing(scene, _scored(scene), room, out).run()
    return optimise(Function("scores", [*scene.buffers, room, out], body))


def survey(lowered: Lowered) -> Function:
    """`(reals, ints, room, out, flags)` gives each point a sum that stands for its variate.

    That is infinity if the variate has a missing element, which `flags` mark by tag.
    """
    room, out, flags = Buffer(INT, "room"), Buffer(REAL, "out"), Buffer(INT)
    with builder.function_body() as body:
        scene = Scene(lowered)
        _Describing(scene, _scored(scene), room, out, flags).run()
    return optimise(Function("survey", [*scene.buffers, room, out, flags], body))


def is_upper_tail(term: Term) -> bool:
    return getattr(term.node, "name", "").endswith("_lccdf")


def replicates(lowered: Lowered, as_means: bool = False, only_upper_tails: bool = False) -> Function:
    """`(reals, ints, room, out)` draws each point afresh, given the state. Each element has its own slot.

    With `as_means`, a distribution that declares its mean gives that instead.
    """
    room, out = Buffer(INT, "room"), Buffer(REAL, "out")
    with builder.function_body() as body:
        scene = Scene(lowered)
        roles = scene.roles
        censored = [each for each in roles.terms if each.variable in roles.censored]
        drawn = [each for each in roles.variate_terms if each.site not in roles.literals]
        if only_upper_tails:
            drawn, censored = list(filter(is_upper_tail, drawn)), []
        slots = _Replicating(
            scene, scene.marked([*drawn, *filter(proposals.has_generator, censored)]), room, out
        )
        slots.as_means = as_means
        slots.run()
    return optimise(Function("replicates", [*scene.buffers, room, out], body))
