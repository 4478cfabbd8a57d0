"""The factors of the graph that depend on an unknown, and their instances that hold one of its elements."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain, combinations, count, pairwise
from typing import NamedTuple

from minippl.compiler.ir.nodes import Check, Factor, For, If, Statement
from minippl.conditionals.conjugacy import factors_of, line_of
from minippl.graph.dependence import Dependence
from minippl.library.distribution import Distribution
from minippl.lowering.terms import truncation_bounds
from minippl.reporting.explain.algebra import Algebra
from minippl.reporting.explain.formulas import (
    ABSENT,
    BINDERS,
    ONE,
    ZERO,
    Formula,
    Quantity,
    Unsupported,
    bound_in,
    call,
    compare,
    excess,
    holds,
    index,
    is_at_least,
    is_single,
    loop,
    offset_of,
    ravelled,
    shifted,
    truth_of,
    written_out,
)
from minippl.reporting.explain.memory import ends_of
from minippl.reporting.explain.names import Names
from minippl.reporting.explain.recovery import LONGEST, Recovery


class Plate(NamedTuple):
    """Some instances of a statement of the graph."""

    node: Statement
    body: Formula
    loops: tuple[Formula, ...] = ()
    guards: tuple[Formula, ...] = ()
    ends: tuple[Formula, ...] = (ABSENT, ABSENT)  # of its truncation

    @property
    def distribution(self) -> Distribution | None:
        return self.node.term.distribution if self.body.op == "density" else None  # type: ignore[attr-defined, no-any-return]

    @property
    def parts(self) -> tuple[Formula, ...]:
        return (self.body, *self.loops, *self.guards, *self.ends)

    def map(self, change: Callable[[Formula], Formula]) -> Plate:
        return Plate(self.node, change(self.body), *(tuple(map(change, each)) for each in self[2:]))

    def substitute(self, changes: dict[Formula, Formula]) -> Plate:
        return self.map(lambda each: each.substitute(changes))


class Focus:
    """`plates` are the terms that depend on an unknown, and `checks` whatever else can rule a value out."""

    def __init__(self, names: Names, owned: Dependence, longest: int = LONGEST) -> None:
        self.names, self.graph, self.variable = names, names.graph, names.given[owned.variable.name]
        self.recovery = Recovery(names, owned, longest)
        self.plates, self.checks = list[Plate](), list[Statement]()
        for node in factors_of(owned):
            if isinstance(node, Check) and node.fatal:
                continue
            if isinstance(node, Factor) or (isinstance(node, Check) and node.condition.op == "const"):
                self.plates += filter(None, [self._plate(node)])
            else:
                self.checks.append(node)
        self.plates.sort(key=lambda each: not self._is_own(each))

    def _is_own(self, plate: Plate) -> bool:
        variate = plate.body.args[0] if plate.distribution else ABSENT
        return self.variable in (variate.args[0] if variate.op == "index" else variate).variables

    def _plate(self, node: Statement) -> Plate | None:
        try:
            found = self._term(node) if isinstance(node, Factor) else Plate(node, ZERO)
            path = (*self.graph.around[node], node)
            for outer, inner in pairwise(path):
                if isinstance(outer, For):
                    over = loop(self.names.counter(outer.index), *ends_of(outer, self.recovery.value))
                    found = _unflattened(found._replace(loops=(*found.loops, over)))
                elif isinstance(outer, If):
                    guard = holds(self.recovery.value(outer.condition), inner in outer.then)
                    found = found._replace(guards=(*found.guards, guard))
                else:
                    raise Unsupported
            return decided(found)
        except Unsupported:
            read = tuple(Formula("stale", (), each.type, each) for each in self.names.sources([node]))
            return Plate(node, Formula("lines", read, data=line_of(self.graph, node)))

    def _term(self, node: Factor) -> Plate:
        own, *ends = truncation_bounds(node.term, [self.recovery.of(each, node) for each in node.arguments])
        if node.term.distribution is None:
            is_log = own[0].op == "call" and own[0].data == "log"
            return Plate(node, own[0].args[0] if is_log else call("exp", own[0]))
        body = Formula("density", tuple(own), data=node.term.distribution.name)
        return Plate(node, body, ends=tuple(each or ABSENT for each in ends))

    def counter(self, size: Formula, taken: Collection[str]) -> Formula:
        """A new index, named as the model would name it."""
        usual = [self.names.usual_counters.get(size, "")]
        if size.op == "name":
            usual += [size.data.name.rpartition("_")[2][:1].lower()]
        names = chain(usual, "ijklm", (f"i{each}" for each in count(1)))
        is_free = lambda name: name[:1].isalpha() and name not in taken and name not in self.names.taken  # noqa: E731
        return Quantity(next(filter(is_free, names))).formula

    def finished(self, value: Formula, taken: Collection[str]) -> Formula:
        """With a name for each counter that no other in sight has, and only what the language can say."""
        if value.op in BINDERS:
            for place, each in enumerate(value.args):
                if each.op == "for":
                    counter, _, last = value.args[place].args
                    if not counter.data.name or counter.data.name in {*taken, *self.names.taken}:
                        own = {each.data.name for each in bound_in(value)}
                        value = value.substitute({counter: self.counter(last, {*taken, *own})})
                    taken = {*taken, value.args[place].args[0].data.name}
        return written_out(
            value.with_args([self.finished(each, taken) for each in value.args]) if value.args else value
        )

    def of_element(self, element: Sequence[Formula]) -> list[Plate]:
        """Every instance that reads the unknown at these leading indices. It reads it nowhere in disguise."""
        found: list[Plate] = []
        for plate in self.plates:
            for each in (node for part in plate.parts for node in part.walk()):
                if each.op in ("stale", "lines") or (
                    each.op == "name" and each.data in self.recovery.between
                ):
                    raise Unsupported
            places = list(
                dict.fromkeys(at for part in plate.parts for at in self._places(part, len(element)))
            )
            inner = [counter for part in plate.parts for counter in bound_in(part)]
            is_summed = any(each.has(*inner) for place in places for each in place)
            if is_summed or not all(any(map(excess, a, b)) for a, b in combinations(places, 2)):
                raise Unsupported  # one instance might read the element twice
            found += filter(None, (self._at(plate, place, element) for place in places))
        return found

    def _places(self, value: Formula, depth: int) -> Iterator[tuple[Formula, ...]]:
        base, *positions = value.args if value.op == "index" else (value,)
        is_unknown = base == self.variable.formula
        if is_unknown:
            if len(positions) < depth or not all(map(is_single, positions[:depth])):
                raise Unsupported
            yield tuple(positions[:depth])
        for each in positions if is_unknown else value.args:
            yield from self._places(each, depth)

    def _at(self, plate: Plate, place: tuple[Formula, ...], element: Sequence[Formula]) -> Plate | None:
        for axis, wanted in enumerate(element):
            base, offset = offset_of(place[axis])
            counted = next((each for each in plate.loops if each.args[0] == base), None)
            if counted:
                changes = {counted.args[0]: shifted(wanted, -offset)}
                first, last = (shifted(each, offset) for each in counted.args[1:])
                guards = [compare(wanted, ">=", first)] * (not is_at_least(ONE, first))
                guards += [compare(wanted, "<=", last)] * (not is_at_least(last, self.variable.sizes[axis]))
                plate = plate._replace(loops=tuple(each for each in plate.loops if each is not counted))
                plate = plate.substitute(changes)
                plate = plate._replace(guards=(*guards, *plate.guards))
            else:
                changes = {place[axis]: wanted} if base and base not in element else {}
                guard = compare(place[axis], "==", wanted) if base else compare(wanted, "==", place[axis])
                plate = plate.substitute(changes)
                plate = plate._replace(guards=(*plate.guards, guard))
            place = tuple(each.substitute(changes) for each in place)
        return decided(plate.map(lambda each: self._renamed(each, place, element)))

    def _renamed(self, value: Formula, place: tuple[Formula, ...], element: Sequence[Formula]) -> Formula:
        head = (self.variable.formula, *place)
        if value.op == "index" and value.args[: len(head)] == head:
            return index(head[0], *element, *value.args[len(head) :])
        args = [self._renamed(each, place, element) for each in value.args]
        return value.with_args(args) if args else value


def _unflattened(plate: Plate) -> Plate:
    """Its innermost loop as one for each axis, if that runs through all of a matrix."""
    counter, first, last = plate.loops[-1].args
    for each in (node for part in plate.parts for node in part.walk()):
        if each.op == "axis" and each.args[0] == counter and first == ONE:
            sizes, total = each.args[1:], Algebra.of(1)
            for size in sizes:
                total *= size
            if total == last:
                loops = [loop(Quantity("").formula, ONE, size) for size in sizes]
                plate = plate._replace(loops=(*plate.loops[:-1], *loops))
                return plate.substitute({counter: ravelled([each.args[0] for each in loops], sizes)})
    return plate


def decided(plate: Plate) -> Plate | None:
    """Without the conditions that plainly hold, or None if one plainly fails."""
    truths = {each: truth_of(each) for each in plate.guards}
    if False in truths.values():
        return None
    return plate._replace(guards=tuple(each for each, truth in truths.items() if truth is None))
