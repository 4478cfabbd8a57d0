"""What is written of one unknown: a distribution where one can be derived, and otherwise its factors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

from minippl.compiler.ir.nodes import Factor, Statement
from minippl.conditionals.conjugacy import Proof
from minippl.graph.dependence import dependence
from minippl.reporting.explain.bugs import InBugs
from minippl.reporting.explain.closed_forms import ClosedForm, Range, closed_form
from minippl.reporting.explain.formulas import (
    ABSENT,
    ONE,
    ZERO,
    Formula,
    Quantity,
    Unsupported,
    call,
    compare,
    index,
    number,
    shifted,
)
from minippl.reporting.explain.instances import Focus, Plate
from minippl.reporting.explain.names import Home, Names

_FEW = 30  # elements that may each have a law of their own
_SHORT = 40  # nodes in a definition that is written out among factors
_ORDERED = ("ordered", "positive_ordered")


class Law(NamedTuple):
    subject: Formula
    density: Formula | None = None
    definitions: Sequence[tuple[Formula, Formula]] = ()  # of names in the density
    factors: Sequence[Formula] = ()  # if there is no density
    limits: Sequence[Formula] = ()
    through: Sequence[Quantity] = ()  # those that depend on the unknown, and are not written out

    @property
    def formulas(self) -> list[Formula]:
        values = [value for _, value in self.definitions]
        return [*([self.density] if self.density else self.factors), *values, *self.limits]


def laws(names: Names, name: str, proof: Proof | None) -> list[Law]:
    owned = dependence(names.graph, name)
    writer = _Writer(Focus(names, owned), proof)
    kind, is_whole = writer.variable.type, owned.variable.is_whole
    deepest = kind.dims if is_whole else kind.rank
    attempts = [(writer.closed, deepest), (writer.closed, deepest - 1)]
    attempts = attempts[: 1 + (deepest > 0 and not writer.is_missing and not is_whole)]
    for write, depth in attempts + [(writer.product, each) for each in range(deepest, 0, -1)]:
        with suppress(Unsupported):
            return [write(each) for each in writer.elements(depth)]
    return [_Writer(Focus(names, owned, _SHORT), proof).product(())]


class _Writer:
    def __init__(self, focus: Focus, proof: Proof | None) -> None:
        self.focus, self.variable, self.proof = focus, focus.variable, proof
        self.home = focus.names.homes[focus.variable]
        self.kind, self.is_missing = self.home.leaf.declared.kind, self.home.block == "data"

    def elements(self, depth: int) -> list[tuple[Formula, ...]]:
        """Indices that stand for any element, unless the model numbers those of a short vector."""
        sizes, name = self.variable.sizes[:depth], self.variable.formula
        nodes = (node for each in self.focus.plates for part in each.parts for node in part.walk())
        places = (each.args[1] for each in nodes if each.op == "index" and each.args[0] == name)
        is_short = depth == 1 and sizes[0].op == "number" and 0 < sizes[0].data <= _FEW
        if is_short and not self.is_missing and any(each.op == "number" for each in places):
            return [(number(each + 1),) for each in range(int(sizes[0].data))]
        found: list[Formula] = []
        for size in sizes:
            found.append(self.focus.counter(size, [each.data.name for each in found]))
        return [tuple(found)]

    def closed(self, element: tuple[Formula, ...]) -> Law:
        unit, plates = index(self.variable.formula, *element), self.focus.of_element(element)
        only = plates[0].distribution if len(plates) == 1 and _is_just_of(plates[0], unit) else None
        if only:
            body = plates[0].body
            found = ClosedForm(body.with_args([ABSENT, *body.args[1:]]), [], [plates[0].ends])
            support = _support(plates, unit)
        elif self.proof:
            found, support = closed_form(self.focus, self.proof, unit, plates), self.proof.family.support
        else:
            raise Unsupported
        ends = _tightest([self._declared(element), *found.cuts], support)
        is_marked = ends != (ABSENT, ABSENT) and unit.type.is_scalar
        density = Formula("T", (found.density, *ends)) if is_marked else found.density
        is_implied = self.kind in only.kinds if only else self.kind not in _ORDERED
        limits = ([] if is_marked else _within(unit, ends)) + (
            [] if is_implied else self._constraint(element)
        )
        limits += self._limits(self.proof.bounds if self.proof else self.focus.checks)
        return self._finished(Law(unit, density, found.definitions, (), limits))

    def product(self, element: tuple[Formula, ...]) -> Law:
        unit = index(self.variable.formula, *element)
        plates = self.focus.of_element(element) if element else self.focus.plates
        ends = _tightest([self._declared(element)], _support(plates, unit))
        if self.variable.type.base == "int" and ends != (ABSENT, ABSENT):
            ends = self._declared(element)
        limits = _within(unit, ends) + self._constraint(element) + self._limits(self.focus.checks)
        written = list(dict.fromkeys(each.body for each in plates if each.body.op == "lines"))
        written[:0] = [_written(each) for each in plates if each.body.op != "lines"]
        return self._finished(Law(unit, None, (), written or [ONE], limits))

    def _finished(self, law: Law) -> Law:
        heads = [law.subject, *(name for name, _ in law.definitions)]
        taken = {variable.name for each in heads for variable in each.variables}

        def finished(value: Formula) -> Formula:
            return self.focus.finished(value, taken)

        law = Law(
            law.subject,
            law.density and finished(law.density),
            [(name, finished(value)) for name, value in law.definitions],
            list(map(finished, law.factors)),
            list(map(finished, law.limits)),
        )
        shown = {variable for each in law.formulas for variable in each.variables}
        law = law._replace(through=list(shown & self.focus.recovery.between))
        return _in_bugs(law, self.focus.names) if self.focus.names.is_bugs else law

    def _limits(self, checks: Sequence[Statement]) -> list[Formula]:
        """Those of other variables' declarations, and the domains of functions that are not in sight."""
        declared = {each.leaf.declared.span: each for each in self.focus.names.homes.values()}
        parts = (node for plate in self.focus.plates for each in plate.parts for node in each.walk())
        found, shown = [], {str(each.data) for each in parts if each.op == "call"}
        terms = {each.node.term.node.span for each in self.focus.plates if isinstance(each.node, Factor)}
        for span in dict.fromkeys(self.focus.graph.spans[each.place] for each in checks):  # type: ignore[attr-defined]
            if (home := declared.get(span)) is None:
                function = span.text.partition("(")[0]
                if function not in shown and span not in terms and not self.focus.recovery.between:
                    what = f"{function} in " * function.isidentifier()
                    found.append(Formula("is", data=f"the domain of {what}line {span.line}"))
            elif home is not self.home:
                name = home.variable.formula
                self.focus.recovery.between |= {home.variable} if home.variable.is_computed else set()
                is_kind = Formula("is", (name,), data=home.leaf.declared.kind)
                found += [is_kind] if home.leaf.transform else _within(name, self._bounds(home))
        return list(dict.fromkeys(found))

    def _bounds(self, home: Home) -> Range:
        ends = home.leaf.declared.lower, home.leaf.declared.upper
        return tuple(self.focus.recovery.declared(each) if each else ABSENT for each in ends)

    def _declared(self, element: tuple[Formula, ...]) -> Range:
        """Declared bounds check only the observed values of data."""
        lower, upper = (ABSENT, ABSENT) if self.is_missing else self._bounds(self.home)
        lower = ZERO if self.kind == "positive_ordered" and not self.is_missing else lower
        rank = self.variable.type.rank  # a bound may have just the last axes, or none
        return tuple(index(each, *element[rank - each.type.rank :]) for each in (lower, upper))

    def _constraint(self, element: tuple[Formula, ...]) -> list[Formula]:
        name = self.variable.formula
        if self.is_missing or not self.home.leaf.transform:
            return []
        if self.kind not in _ORDERED or len(element) < self.variable.type.rank:
            return [Formula("is", (index(name, *element),), data=self.kind)]
        *row, last = element
        steps = [-1] * (last != ONE) + [0] + [1] * (last != self.variable.sizes[-1])
        return [
            Formula("ascending", tuple(index(name, *row, shifted(last, each)) for each in steps), data="<")
        ]


def _in_bugs(law: Law, names: Names) -> Law:
    spelt = InBugs(names)
    return law._replace(
        subject=spelt(law.subject),
        density=law.density and spelt(law.density),
        definitions=[(name, spelt(value)) for name, value in law.definitions],
        factors=list(map(spelt, law.factors)),
        limits=list(map(spelt, law.limits)),
        through=[spelt(each.formula).data for each in law.through],
    )


def _is_just_of(plate: Plate, unit: Formula) -> bool:
    """Whether the factor is one draw of the unit from a built-in distribution, given other things."""
    if plate.distribution is None or plate.loops or plate.guards or plate.body.args[0] != unit:
        return False
    is_one = plate.distribution.variate.rank == unit.type.rank
    return is_one and not any(each.has(unit) for each in (*plate.body.args[1:], *plate.ends))


def _support(factors: Sequence[Plate], unit: Formula) -> tuple[float, float]:
    """The range outside which the factors are plainly zero."""
    own = [
        each.distribution.variate
        for each in factors
        if each.distribution and each.body.args[0] == unit and not each.guards and not each.loops
    ]
    return max([-math.inf, *(each.lower for each in own)]), min([math.inf, *(each.upper for each in own)])


def _tightest(ranges: Sequence[Range], support: tuple[float, float]) -> Range:
    found = []
    for side, (pick, name) in enumerate([(max, "fmax"), (min, "fmin")]):
        ends = list(dict.fromkeys(each[side] for each in ranges if each[side] != ABSENT))
        tightest = pick([support[side], *(each.data for each in ends if each.op == "number")])
        ends = [each for each in ends if each.op != "number" or each.data == tightest != support[side]]
        found.append(reduce(lambda a, b, name=name: call(name, a, b), ends) if ends else ABSENT)  # type: ignore[misc]
    return found[0], found[1]


def _within(unit: Formula, ends: Range) -> list[Formula]:
    lower, upper = ends
    if ABSENT not in ends:
        return [Formula("ascending", (lower, unit, upper), data="<=")]
    return [compare(unit, op, end) for op, end in ((">=", lower), ("<=", upper)) if end != ABSENT]


def _written(plate: Plate) -> Formula:
    body = plate.body if plate.ends == (ABSENT, ABSENT) else Formula("T", (plate.body, *plate.ends))
    return Formula("prod", (body, *plate.loops, *plate.guards)) if plate.loops or plate.guards else body
