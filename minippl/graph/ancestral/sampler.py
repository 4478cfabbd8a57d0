"""Drawing elements in the order of their dependence, whatever the order of the statements.

The model runs in passes. An element that is still to be drawn holds a stand-in, and a tag that spreads to
all that is computed from it. A statement draws its variate as soon as its arguments have no tag.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Array, Stored
from minippl.compiler.ir.builder import const, known
from minippl.compiler.ir.nodes import (
    CONTEXT,
    INT,
    REAL,
    Block,
    Call,
    Check,
    Factor,
    Loop,
    Statement,
    walk,
)
from minippl.compiler.passes.prune import keep
from minippl.graph.ancestral import proposals
from minippl.graph.ancestral.guards import with_guards
from minippl.graph.tracing import Tracer
from minippl.library.special.gamma import log_factorial
from minippl.lowering.frame import Places
from minippl.lowering.terms import Term

# What is known of an element. FREE: no statement has been met; OPTIONAL: likewise, but it has a value to keep
# if none is; VAGUE: only statements that cannot draw it; WAITING: for the arguments of one; HELD: for the
# rest of its vector.
DRAWN, FREE, OPTIONAL, VAGUE, WAITING, HELD = range(6)
# After a pass that drew nothing, the next goes further: to flat and vague draws, then to breaking circles.
STRICT, LENIENT, DESPERATE = range(3)
_SORTED_KINDS = ("ordered", "positive_ordered")
_IMPROPER = "has no prior statement and is not bounded on both sides, so the prior is improper"
_PARTLY = ", or is in a multivariate variate of which the rest is given"
_UNREACHED = "is not the variate of any statement, so it cannot be drawn"


class Target(NamedTuple):
    """A variable to draw. It is the term of the mark that stands for its declaration, if it has one."""

    name: str
    view: Stored  # its part of the reals or of the ints
    node: Any  # where a failure points
    leaf: Any = None  # of a parameter: its declaration restricts it
    is_outcome: bool = False  # so that only its own distribution will do
    is_implied: bool = False  # some term is a prior for it, though not a statement of its own


class Ancestor(Tracer):
    """`program` has a mark for each statement, and one for each declaration with its view and two bounds.

    `states` has a place for nothing, then one for each of the reals, then one for each of the ints.
    """

    insists = True  # on drawing the elements, if only vaguely; or else it rejects

    def __init__(
        self,
        program: Block,
        values: Mapping[str, Stored],
        states: Stored,
        targets: Sequence[Target],
        places: Places,
    ) -> None:
        self.store, self.states, self.places = values, states, places
        self.firsts = {REAL: const(1), INT: 1 + values[REAL].size}
        self.targets = {each.name: each for each in targets}
        marks = [each for each in walk(program) if isinstance(each, Factor)]
        self.program = keep(program, with_guards(program, marks))
        self.terms = [each.term for each in marks if isinstance(each.term, Term)]
        super().__init__(self.program, {values[kind].buffer: self._root(kind) for kind in values})
        self.declarations: dict[str, Factor] = {}
        self.log_density, self.level, self.progress = (
            builder.cell(REAL, 0.0),
            builder.cell(INT, STRICT),
            builder.cell(INT),
        )
        self.fingerprints = arrays.empty(states.size)  # of the distributions that held elements came from

    def _root(self, kind: str) -> Callable[[Any], Any]:
        return lambda i: ops.select(
            ops.eq(self.states[self.firsts[kind] + i], DRAWN), 0, self.firsts[kind] + i
        )

    def run(self) -> Any:
        """Draw every element that is FREE, and give the log density of the draw."""
        with builder.repeat() as again:
            builder.store(self.progress, 0, 0)
            self.block(self.program)
            if any(each.is_outcome for each in self.targets.values()):
                self._keep_optional()
            level = ops.select(builder.load(self.progress), STRICT, builder.load(self.level) + 1)
            builder.store(self.level, 0, level)
            is_left = arrays.total(self.states) > 0
            with builder.when(is_left & (level > DESPERATE)):
                self._give_up()
            builder.store(again, 0, is_left)
        return builder.load(self.log_density)

    def _keep_optional(self) -> None:
        with (
            builder.when(self._allows(LENIENT)),
            builder.loop(1, self.states.size) as i,
            builder.when(ops.eq(self.states[i], OPTIONAL)),
        ):
            self._release(self.states[i : i + 1])

    def _give_up(self) -> None:
        first = builder.cell(INT, 0)  # the element with the lowest state is the likeliest cause
        with builder.loop(1, self.states.size) as i:
            best = builder.load(first)
            is_better = (self.states[i] > DRAWN) & (ops.eq(best, 0) | (self.states[i] < self.states[best]))
            builder.store(first, 0, ops.select(is_better, i, best))
        tag = builder.load(first)
        for target in self.targets.values():
            position = tag - self._first_tag(target)
            name = f"element {{}} of `{target.name}`" if target.view.ndim else f"`{target.name}`"
            faults = {
                FREE: _UNREACHED if target.is_outcome else _IMPROPER,
                VAGUE: "has no distribution that can be drawn from" + _PARTLY * target.is_outcome,
                WAITING: "depends on itself, so it cannot be drawn",
            }
            with self.places.at(target.node), builder.when((position >= 0) & (position < target.view.size)):
                for state, fault in faults.items():
                    is_other = ops.ne(ops.minimum(self.states[tag], WAITING), state)
                    builder.require(is_other, f"{name} {fault}", position + 1, fatal=self.insists)

    def _first_tag(self, target: Target) -> Any:
        return self.firsts[target.view.type] + target.view.offset

    def _allows(self, level: int) -> Any:
        return builder.load(self.level) >= level

    def _set(self, tag: Any, kind: str, value: Any, state: int = DRAWN) -> None:
        self.store[kind][tag - self.firsts[kind]] = value
        self.states[tag] = state
        builder.store(self.progress, 0, 1)

    def _count(self, log_density: Any) -> None:
        builder.store(self.log_density, 0, log_density, adds=True)

    def _is_open(self, tag: Any) -> Any:
        state = self.states[ops.maximum(tag, 0)]
        return (state > DRAWN) & (state < HELD)

    def statement(self, node: Statement) -> None:
        if isinstance(node, Check) and not node.fatal and known(self.joined([node.condition])) != 0:
            # To reject because of a stand-in would bias the draws without a word.
            with builder.at(node.place):
                holds = self.value(node.condition) | ops.eq(self.joined([node.condition]), 0)
                builder.require(holds, "this needs values that have not been drawn yet", fatal=self.insists)
        super().statement(node)

    def call(self, node: Call, tag: Any) -> None:
        gives_reals = all(each.type == REAL for each in node.writes if each is not CONTEXT)
        with builder.when(ops.eq(tag, 0) | (not gives_reals)):
            super().call(node, tag)

    def repeats(self, node: Loop, tag: Any) -> None:
        """A loop might never end on stand-ins. It is cut short, unless it could leave indices unset."""
        if all(
            each.type == REAL or each.kind == "cell" for inner in walk(node.body) for each in inner.writes
        ):
            builder.store(node.again, 0, ops.select(ops.eq(tag, 0), builder.load(node.again), 0))

    def factor(self, node: Factor) -> None:
        if isinstance(node.term, Target):
            self.declarations[node.term.name] = node
            self._declaration(node.term)
            return
        target, tags = self.targets[node.term.variable], self.tags_of(node.arguments[0])
        with self.places.at(node.term.node):
            if not self._can_draw(node.term, target):
                self._claim(tags, VAGUE)
            elif isinstance(tags, Array):
                self._multivariate(node, target, arrays.stored(tags))
            else:
                self._univariate(node, target, tags)

    def _can_draw(self, term: Term, target: Target) -> bool:
        is_discrete = term.distribution.is_discrete if term.distribution else term.node.name.endswith("_lpmf")  # type: ignore[attr-defined]
        if not proposals.has_generator(term) or is_discrete != (target.view.type == INT):
            return False
        return (
            not (target.is_outcome and term.within)
            if target.leaf is None
            else proposals.fills(term, target.leaf)
        )

    def _claim(self, tags: Any, state: Any) -> None:
        with arrays.loops(getattr(tags, "shape", ())) as indices:
            tag = arrays.element_of(tags, indices)
            with builder.when(self._is_open(tag)):
                self.states[tag] = ops.maximum(self.states[tag], state)

    def _bounds(self, target: Target, position: Any) -> tuple[Any, Any, Any]:
        """The declared bounds of an element, infinite where it has none, and whether they can be trusted."""
        ends, tag = [], const(0)
        for each in self.declarations[target.name].arguments[1:]:
            if isinstance(each, Stored):
                ends.append(builder.load(each.buffer, position))
                tag = self.join(tag, self.tag_at(each.buffer, position))
            else:
                ends.append(self.value(each))
                tag = self.join(tag, self.tag(each))
        return ends[0], ends[1], ops.eq(tag, 0)

    def _univariate(self, node: Factor, target: Target, tag: Any) -> None:
        arguments = [self.argument(each) for each in node.arguments]
        with builder.when(self._is_open(tag)):
            self.states[tag] = WAITING
            is_ready, lower, upper = ops.eq(self.joined(node.arguments[1:]), 0), None, None
            if target.leaf:
                *bounds, are_known = self._bounds(target, tag - self._first_tag(target))
                is_ready &= are_known | self._allows(LENIENT)
                widest = (2**31 - 1) if target.view.type == INT else math.inf
                lower, upper = [
                    None if known(bound) == sign * math.inf else ops.select(are_known, bound, sign * widest)
                    for bound, sign in zip(bounds, (-1, 1), strict=True)
                ]
            with builder.when(is_ready):
                value, log_density = proposals.from_statement(
                    node.term,
                    arguments,
                    lower,
                    upper,
                )
                self._count(log_density)
                if target.view.type == INT:  # with no cdf it may lie outside, and it may be an index
                    for holds in (lower is None or value >= lower, upper is None or value <= upper):
                        builder.require(holds, f"`{target.name}` was drawn outside its bounds")
                is_sorted = bool(target.leaf) and target.leaf.declared.kind in _SORTED_KINDS
                self._set(tag, target.view.type, value, HELD if is_sorted else DRAWN)
                if is_sorted:
                    family = sum(map(ord, node.term.distribution.name)) + node.term.has_lower
                    self.fingerprints[tag] = sum(
                        (each * math.pi**i for i, each in enumerate(arguments[1:], 1)), family
                    )

    def _multivariate(self, node: Factor, target: Target, tags: Stored) -> None:
        is_whole = ops.eq(arrays.total(arrays.elementwise(self._is_open, tags, type=INT)), tags.size)
        self._claim(tags, ops.select(is_whole, WAITING, VAGUE))
        kind = target.view.type

        with builder.when(is_whole & (tags.size > 0) & ops.eq(self.joined(node.arguments[1:]), 0)):
            arguments = [self.argument(each) for each in node.arguments]
            value, log_density = proposals.from_statement(node.term, arguments)
            self._count(log_density)
            with arrays.loops(tags.shape) as indices:
                self._set(tags.at(*indices), kind, value.at(*indices))

    def _declaration(self, target: Target) -> None:
        """Draw what no statement will, and finish the vectors whose elements hang together."""
        terms = [each for each in self.terms if each.variable == target.name]
        drawing = [each for each in terms if self._can_draw(each, target)]
        kind = target.leaf.declared.kind if target.leaf else "real"
        if target.leaf and target.leaf.transform:
            with arrays.loops(target.view.shape[: len(target.leaf.dims)]) as indices:
                item = target.view[indices]
                states = Stored(self.states.buffer, [item.size], self.firsts[REAL] + item.offset)
                if kind in proposals.BOUNDED_KINDS:
                    self._bounded_kind(target, item, states, bool(drawing))
                elif kind in _SORTED_KINDS:
                    self._sort(item, states)
                elif kind == "sum_to_zero_vector":
                    self._balance(item, states)
        if kind in proposals.ELEMENTWISE_KINDS:
            is_hard = any(
                each not in drawing or not each.distribution or each.distribution.variate.rank
                for each in terms
            )
            may_be_vague = (is_hard or target.is_implied) and self.insists
            with (
                builder.when(self._allows(LENIENT) | (not terms)),
                builder.loop(0, target.view.size) as position,
            ):
                self._without_statement(target, position, may_be_vague and target.view.type == REAL)

    def _without_statement(self, target: Target, position: Any, may_be_vague: bool) -> None:
        tag, kind = self._first_tag(target) + position, target.view.type
        lower, upper, are_known = self._bounds(target, position)
        is_bounded = ops.is_finite(lower) & ops.is_finite(upper)
        is_due = self._is_open(tag) & are_known & ((self.states[tag] < WAITING) | self._allows(DESPERATE))
        choices = []
        if known(ops.is_finite(lower)) is not False and known(ops.is_finite(upper)) is not False:
            least, most = (ops.truncate(each) if kind == INT else each for each in (lower, upper))
            choices.append((is_due & is_bounded, lambda: proposals.flat(least, most, kind == INT)))
        if may_be_vague:
            is_vague = (
                is_due
                & ops.not_(is_bounded)
                & ops.eq(ops.maximum(self.states[tag], VAGUE * target.is_implied), VAGUE)
            )
            choices.append((is_vague, lambda: proposals.vague(lower, upper)))
        for condition, draw in choices:
            with builder.when(condition):
                value, log_density = draw()
                self._count(log_density)
                self._set(tag, kind, value)

    def _release(self, states: Stored) -> None:
        states[:] = DRAWN
        builder.store(self.progress, 0, 1)

    def _bounded_kind(self, target: Target, item: Stored, states: Stored, has_statement: bool) -> None:
        most = ops.select(self._allows(DESPERATE), WAITING, VAGUE)
        due = arrays.total(arrays.elementwise(lambda each: (each > DRAWN) & (each <= most), states))
        with builder.when(ops.eq(due, item.size) & (due > 0) & (self._allows(LENIENT) | (not has_statement))):
            self._count(proposals.fill_bounded_kind(target.leaf, item))
            self._release(states)

    def _sort(self, item: Stored, states: Stored) -> None:
        """Draws from one distribution are sorted. Others weigh nothing if they fell out of order."""
        from minippl.library.registry import lookup

        held = arrays.total(arrays.elementwise(ops.eq, states, HELD))
        with builder.when((held > 0) & (ops.eq(held, item.size) | self._allows(LENIENT))):
            prints = Stored(self.fingerprints.buffer, states.shape, states.offset)
            alike = arrays.total(arrays.elementwise(ops.eq, prints, prints[0]))
            with builder.when(ops.eq(held, item.size) & ops.eq(alike, item.size)):
                item[:] = arrays.copy(lookup("sort_asc")[0].build(item))
                self._count(log_factorial(item.size))
            states[:] = arrays.elementwise(lambda each: ops.select(ops.eq(each, HELD), DRAWN, each), states)
            builder.store(self.progress, 0, 1)

    def _balance(self, item: Stored, states: Stored) -> None:
        """The last element is whatever makes the sum zero."""
        last = item.size - 1
        with builder.when(states[last] > DRAWN):
            states[last] = HELD
            with builder.when(ops.eq(arrays.total(states[:last]), DRAWN)):
                item[last] = -arrays.total(item[:last])
                self._count(-0.5 * ops.log(item.size))
                self._release(states)
