"""The instances of the model's factors that hold one element of an unknown."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, combinations, count
from operator import eq, ge, gt, le, lt, ne

from minippl.reporting.explain.formulas import (
    ONE,
    Formula,
    Unsupported,
    Variable,
    compare,
    excess,
    index,
    is_single,
    lengths,
    offset_of,
    shifted,
)
from minippl.reporting.explain.reading import LONGEST, Factor, Reading, loop

_COMPARISONS = {"==": eq, "!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge}
_DEEPEST = 20  # definitions within definitions


class Focus:
    """The factors that depend on one unknown, with what lies between it and them written out."""

    def __init__(self, reading: Reading, variable: Variable, longest: int = LONGEST) -> None:
        self.reading, self.variable, self._longest = reading, variable, longest
        self._values: dict[Variable, Formula | None] = {}
        found = [each for each in reading.factors if variable in reading.reach(each.variables)]
        self.factors = [each.map(self._written_out) for each in found]
        self.factors.sort(key=lambda each: not self._is_own(each))

    def _is_own(self, factor: Factor) -> bool:
        if factor.body.op != "density":
            return False
        variate = factor.body.args[0]
        return self.variable in (variate.args[0] if variate.op == "index" else variate).variables

    def is_between(self, variable: Variable) -> bool:
        return variable.is_computed and self.variable in self.reading.ancestors(variable)

    def _written_out(self, value: Formula) -> Formula:
        for _ in range(_DEEPEST):
            new = self._inlined(value)
            if new == value or sum(1 for _ in new.walk()) > max(self._longest, 2 * LONGEST):
                break
            value = new
        return value

    def _inlined(self, value: Formula) -> Formula:
        base, *positions = value.args if value.op == "index" else (value,)
        if base.op == "name" and (found := self._value(base.data)):
            counters = base.data.definition[0]
            given, rest = positions[: len(counters)], positions[len(counters) :]
            if len(given) == len(counters) and all(map(is_single, given)):
                return index(found.substitute(dict(zip(counters, given, strict=True))), *rest)
        return value.with_args([self._inlined(each) for each in value.args]) if value.args else value

    def _value(self, variable: Variable) -> Formula | None:
        """Its definition, unless its name will do."""
        if variable not in self._values:
            self._values[variable] = None
            if variable.definition and (self.is_between(variable) or not variable.is_nameable):
                found = self._written_out(variable.definition[1])
                if sum(1 for _ in found.walk()) <= self._longest and not any(
                    each.op == "stale" for each in found.walk()
                ):
                    self._values[variable] = found
        return self._values[variable]

    def counter(self, size: Formula, taken: Collection[str]) -> Formula:
        """A new index, named as the model would name it."""
        usual = [self.reading.counters.get(size, "")]
        if size.op == "name":
            usual += [size.data.name.rpartition("_")[2][:1].lower()]
        names = chain(usual, "ijklm", (f"i{each}" for each in count(1)))
        is_free = lambda name: name[:1].isalpha() and name not in taken and name not in self.reading.names  # noqa: E731
        return Variable(next(filter(is_free, names))).formula

    def of_element(self, element: Sequence[Formula]) -> list[Factor]:
        """Every instance that reads the unknown at these leading indices. It reads it nowhere in disguise."""
        found: list[Factor] = []
        for factor in map(self._one_by_one, self.factors):
            for each in (node for part in factor.parts for node in part.walk()):
                is_vague = each.op == "name" and (self.is_between(each.data) or not each.data.is_nameable)
                if each.op == "stale" or is_vague:
                    raise Unsupported
            places = list(
                dict.fromkeys(at for part in factor.parts for at in self._places(part, len(element)))
            )
            if not all(any(map(excess, a, b)) for a, b in combinations(places, 2)):
                raise Unsupported  # one instance might read the element twice
            found += filter(None, (self._at(factor, place, element) for place in places))
        return [self._named(each, element) for each in found]

    def _one_by_one(self, factor: Factor) -> Factor:
        """A vectorised density as a loop."""
        body, domains = factor.body, getattr(factor.distribution, "domains", None)
        if not domains or len(domains) != len(body.args):
            return factor
        are_many = [
            each.type.rank > domain.rank for each, domain in zip(body.args, domains.values(), strict=True)
        ]
        args, variate = list(body.args), body.args[0]
        if are_many[0] and not any(are_many[1:]) and variate.op == "call" and variate.data == "to_vector":
            args[0] = variate.args[0]  # in whatever order
        while any(are_many):
            sizes = [
                size for each, many in zip(args, are_many, strict=True) if many for size in lengths(each)
            ]
            size = min(sizes, key=lambda each: (each not in self.variable.sizes, each.op == "call"))
            counter = Variable("").formula
            args = [index(each, counter) if many else each for each, many in zip(args, are_many, strict=True)]
            factor = factor._replace(loops=(*factor.loops, loop(counter, ONE, size)))
            are_many = [args[0].type.rank > factor.distribution.variate.rank] + [False] * len(args[1:])
        return factor._replace(body=body.with_args(args)).map(self._written_out)

    def _places(self, value: Formula, depth: int) -> Iterator[tuple[Formula, ...]]:
        base, *positions = value.args if value.op == "index" else (value,)
        is_unknown = base == self.variable.formula
        if is_unknown:
            if len(positions) < depth or not all(map(is_single, positions[:depth])):
                raise Unsupported
            yield tuple(positions[:depth])
        for each in positions if is_unknown else value.args:
            yield from self._places(each, depth)

    def _at(self, factor: Factor, place: tuple[Formula, ...], element: Sequence[Formula]) -> Factor | None:
        for axis, wanted in enumerate(element):
            base, offset = offset_of(place[axis])
            counted = next((each for each in factor.loops if each.args[0] == base), None)
            if counted:
                changes = {counted.args[0]: shifted(wanted, -offset)}
                first, last = (shifted(each, offset) for each in counted.args[1:])
                guards = [compare(wanted, ">=", first)] * (not _is_at_least(ONE, first))
                guards += [compare(wanted, "<=", last)] * (not _is_at_least(last, self.variable.sizes[axis]))
                factor = factor._replace(loops=tuple(each for each in factor.loops if each is not counted))
                factor = factor.substitute(changes)
                factor = factor._replace(guards=(*guards, *factor.guards))
            else:
                changes = {place[axis]: wanted} if base and base not in element else {}
                guard = compare(place[axis], "==", wanted) if base else compare(wanted, "==", place[axis])
                factor = factor.substitute(changes)
                factor = factor._replace(guards=(*factor.guards, guard))
            place = tuple(each.substitute(changes) for each in place)
        return decided(factor.map(lambda each: self._renamed(each, place, element)))

    def _renamed(self, value: Formula, place: tuple[Formula, ...], element: Sequence[Formula]) -> Formula:
        head = (self.variable.formula, *place)
        if value.op == "index" and value.args[: len(head)] == head:
            return index(head[0], *element, *value.args[len(head) :])
        return (
            value.with_args([self._renamed(each, place, element) for each in value.args])
            if value.args
            else value
        )

    def _named(self, factor: Factor, element: Sequence[Formula]) -> Factor:
        taken, changes = {each.data.name for each in element if each.op == "name"}, {}
        own = {each.args[0].data.name for each in factor.loops}
        for counter, _, last in (each.args for each in factor.loops):
            if not counter.data.name or counter.data.name in {*taken, *self.reading.names}:
                changes[counter] = self.counter(last, taken | own)
            taken.add(changes.get(counter, counter).data.name)
        return factor.substitute(changes)


def _is_at_least(left: Formula, right: Formula) -> bool:
    difference = excess(left, right)
    return difference is not None and difference >= 0


def decided(factor: Factor) -> Factor | None:
    """Without the conditions that plainly hold, or None if one plainly fails."""
    guards = []
    for guard in dict.fromkeys(factor.guards):
        difference = excess(*guard.args) if guard.op in _COMPARISONS else None
        if difference is None:
            guards.append(guard)
        elif not _COMPARISONS[guard.op](difference, 0):
            return None
    return factor._replace(guards=tuple(guards))
