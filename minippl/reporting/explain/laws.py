"""What is written of one unknown: a distribution where one can be derived, and otherwise its factors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from typing import NamedTuple

from minippl.reporting.explain.closed_forms import ClosedForm, closed_form
from minippl.reporting.explain.formulas import (
    ABSENT,
    ONE,
    ZERO,
    Formula,
    Unsupported,
    Variable,
    call,
    compare,
    index,
    number,
    shifted,
)
from minippl.reporting.explain.instances import Focus
from minippl.reporting.explain.reading import Factor, Reading
from minippl.runtime.bound import Part

_FEW = 30  # elements that may each have a law of their own
_SHORT = 40  # nodes in a definition that is written out among factors
_ORDERED = ("ordered", "positive_ordered")
_SUPPORTS = {"beta": (0, 1), "gamma": (0, math.inf), "inv_gamma": (0, math.inf)}

Range = tuple[Formula, Formula]


class Conjugacy(NamedTuple):
    """What the analysis of the joint density has proved."""

    family: str
    lines: set[int | None]  # of the checks that bound the unknown


class Law(NamedTuple):
    subject: Formula
    density: Formula | None = None
    definitions: Sequence[tuple[Formula, Formula]] = ()  # of names in the density
    factors: Sequence[Formula] = ()  # if there is no density
    limits: Sequence[Formula] = ()
    through: Sequence[Variable] = ()  # those that depend on the unknown, and are not written out

    @property
    def formulas(self) -> list[Formula]:
        values = [value for _, value in self.definitions]
        return [*([self.density] if self.density else self.factors), *values, *self.limits]


def laws(reading: Reading, part: Part, proved: Conjugacy | None) -> list[Law]:
    variable = reading.given[part.name.partition(".")[0]]
    writer = _Writer(Focus(reading, variable), part, proved)
    if variable.name == part.name:
        is_whole = (
            bool(part.leaf.transform) and not part.is_missing and part.leaf.declared.kind not in _ORDERED
        )
        deepest = variable.type.dims if is_whole else variable.type.rank
        attempts = [(writer.closed, deepest), (writer.closed, deepest - 1)][
            : 1 + (deepest > 0 and not part.is_missing and not is_whole)
        ]
        for write, depth in attempts + [(writer.product, each) for each in range(deepest, 0, -1)]:
            with suppress(Unsupported):
                return [write(each) for each in writer.elements(depth)]
    return [_Writer(Focus(reading, variable, _SHORT), part, proved).product(())]


class _Writer:
    def __init__(self, focus: Focus, part: Part, proved: Conjugacy | None) -> None:
        self.focus, self.variable, self.part, self.proved = focus, focus.variable, part, proved
        self.kind, reading = part.leaf.declared.kind, focus.reading
        self.others = [
            (owner, limit)
            for owner, limit in reading.limits
            if owner is not self.variable and self.variable in reading.reach(limit.variables)
        ]

    def elements(self, depth: int) -> list[tuple[Formula, ...]]:
        """Indices that stand for any element, unless the model numbers those of a short vector."""
        sizes, name = self.variable.sizes[:depth], self.variable.formula
        nodes = (node for each in self.focus.factors for part in each.parts for node in part.walk())
        places = (each.args[1] for each in nodes if each.op == "index" and each.args[0] == name)
        is_short = depth == 1 and sizes[0].op == "number" and 0 < sizes[0].data <= _FEW
        if is_short and not self.part.is_missing and any(each.op == "number" for each in places):
            return [(number(each + 1),) for each in range(int(sizes[0].data))]
        found: list[Formula] = []
        for size in sizes:
            found.append(self.focus.counter(size, [each.data.name for each in found]))
        return [tuple(found)]

    def closed(self, element: tuple[Formula, ...]) -> Law:
        unit, factors = index(self.variable.formula, *element), self.focus.of_element(element)
        others = self.others
        if self.proved:
            lines = {self.variable.line, *(owner.line for owner, _ in others)}
            if not self.proved.lines <= lines:
                raise Unsupported  # something other than a declaration restricts it
            others = others if self.proved.lines else []
        if len(factors) == 1 and _is_just_of(factors[0], unit):
            body = factors[0].body
            found = ClosedForm(body.with_args([ABSENT, *body.args[1:]]), [], [factors[0].ends])
            support = _support(factors, unit)
        elif self.proved:
            found = closed_form(self.focus, self.proved.family, unit, factors)
            support = _SUPPORTS.get(self.proved.family, (-math.inf, math.inf))
        else:
            raise Unsupported
        ends = _tightest([self._declared(element), *found.cuts], support)
        is_marked = ends != (ABSENT, ABSENT) and unit.type.is_scalar
        density = Formula("T", (found.density, *ends)) if is_marked else found.density
        limits = (
            ([] if is_marked else _within(unit, ends))
            + self._constraint(element, found.density.data)
            + [each for _, each in others]
        )
        return Law(unit, density, found.definitions, (), limits, self._through(limits))

    def product(self, element: tuple[Formula, ...]) -> Law:
        unit = index(self.variable.formula, *element)
        factors = self.focus.of_element(element) if element else self.focus.factors
        ends = _tightest([self._declared(element)], _support(factors, unit))
        if self.part.is_discrete and ends != (ABSENT, ABSENT):
            ends = self._declared(element)
        limits, written = (
            _within(unit, ends) + self._constraint(element) + [each for _, each in self.others],
            list(map(_written, factors)),
        )
        subject = unit if self.variable.name == self.part.name else Variable(self.part.name).formula
        return Law(subject, None, (), written or [ONE], limits, self._through([*written, *limits]))

    def _through(self, formulas: Sequence[Formula]) -> list[Variable]:
        return [each for formula in formulas for each in formula.variables if self.focus.is_between(each)]

    def _declared(self, element: tuple[Formula, ...]) -> Range:
        """Declared bounds check only the observed values of data."""
        lower, upper = (ABSENT, ABSENT) if self.part.is_missing else self.focus.reading.bounds[self.variable]
        lower = ZERO if self.kind == "positive_ordered" and not self.part.is_missing else lower
        rank = self.variable.type.rank  # a bound may have just the last axes, or none
        return index(lower, *element[rank - lower.type.rank :]), index(
            upper, *element[rank - upper.type.rank :]
        )

    def _constraint(self, element: tuple[Formula, ...], family: str = "") -> list[Formula]:
        name = self.variable.formula
        if self.part.is_missing or not self.part.leaf.transform or self.variable.name != self.part.name:
            return []
        if self.kind not in _ORDERED or len(element) < self.variable.type.rank:
            is_implied = family.startswith(("dirichlet", "lkj", "wishart", "inv_wishart"))
            return [] if is_implied else [Formula("is", (index(name, *element),), data=self.kind)]
        *row, last = element
        steps = [-1] * (last != ONE) + [0] + [1] * (last != self.variable.sizes[-1])
        return [
            Formula("ascending", tuple(index(name, *row, shifted(last, each)) for each in steps), data="<")
        ]


def _is_just_of(factor: Factor, unit: Formula) -> bool:
    """Whether the factor is one draw of the unit from a built-in distribution, given other things."""
    if factor.distribution is None or factor.loops or factor.guards or factor.body.args[0] != unit:
        return False
    is_one = factor.distribution.variate.rank == unit.type.rank
    return is_one and not any(each.has(unit) for each in (*factor.body.args[1:], *factor.ends))


def _support(factors: Sequence[Factor], unit: Formula) -> tuple[float, float]:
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


def _written(factor: Factor) -> Formula:
    body = factor.body if factor.ends == (ABSENT, ABSENT) else Formula("T", (factor.body, *factor.ends))
    return Formula("prod", (body, *factor.loops, *factor.guards)) if factor.loops or factor.guards else body
