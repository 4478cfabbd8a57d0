"""The coefficients of an unknown in an argument whose form the graph has proved.

As in the sampler, they are had by differentiating the argument and by evaluating it at a convenient value.
"""

from __future__ import annotations

from typing import Any

from minippl.library.types import REAL
from minippl.reporting.explain.algebra import Algebra
from minippl.reporting.explain.formulas import (
    ONE,
    ZERO,
    Formula,
    Quantity,
    Unsupported,
    choice,
    index,
    lengths,
    loop,
    number,
)

Gradient = dict[Formula, Algebra]


def _is_element(value: Formula, unit: Formula) -> bool:
    return value == unit or (value.op == "index" and unit.type.rank == 1 and index(*value.args[:-1]) == unit)


def reads(value: Formula, unit: Formula) -> bool:
    return any(_is_element(each, unit) for each in value.walk())


def _by_elements(value: Formula) -> Formula:
    """A dot product, or the sum of a vector, as a sum over a counter."""
    is_dot = len(value.args) == 2 and (value.op == "*" or value.data == "dot_product")
    if not (is_dot or value.data == "sum") or any(each.type.rank != 1 for each in value.args):
        return value
    counter = Quantity("").formula
    items = tuple(index(each, counter) for each in value.args)
    return Formula(
        "sum",
        (
            Formula("*", items) if is_dot else items[0],
            loop(counter, ONE, lengths(value.args[1 if is_dot else 0])[0]),
        ),
    )


def at(value: Formula, unit: Formula, level: Any) -> Algebra:
    """A scalar, where the unit or each of its elements has this value."""

    def changed(node: Formula) -> Formula:
        if not reads(node, unit):
            return node
        if _is_element(node, unit) and node.type.is_scalar:
            return number(level)
        if not node.type.is_scalar:
            raise Unsupported
        node = _by_elements(node)
        args = [changed(each) for each in node.args]
        if node.op in ("sum", "?:"):
            args = [
                Algebra.of(each).formula if each.type == REAL and each.op != "for" else each for each in args
            ]
            return choice(*args) if node.op == "?:" else ZERO if args[0] == ZERO else node.with_args(args)
        return node.with_args(args)

    return Algebra.of(changed(value))


def gradient(value: Formula, unit: Formula, anywhere: Formula) -> Gradient:
    """The coefficient of each element of the unit that a scalar reads, by its index.

    The key `anywhere`, a counter, stands for every element. It is the only key for a scalar unit.
    """
    if not reads(value, unit):
        return {}
    if _is_element(value, unit):
        return {anywhere if value == unit else value.args[-1]: Algebra.of(1)}
    value = _by_elements(value)
    op, args = value.op, value.args
    if op not in ("+", "-", "neg", "*", "/", "?:", "sum"):
        raise Unsupported
    inner = [gradient(each, unit, anywhere) for each in (args[:1] if op == "sum" else args)]
    if op == "sum":
        return _summed(inner[0], args[1:], lengths(unit)[0] if unit.type.rank else ONE, anywhere)
    if op == "?:":
        arms = {
            place: [each.get(place, Algebra()).formula for each in inner[1:]] for place in inner[1] | inner[2]
        }
        return {place: Algebra.of(choice(args[0], *each)) for place, each in arms.items()}
    first, last = map(Algebra.of, (args[0], args[-1]))
    if op == "/":
        return {place: each / last for place, each in inner[0].items()}
    scales: Any = {"+": (1, 1), "-": (1, -1), "neg": (-1,), "*": (last, first)}[op]
    return _total(
        *(
            {place: each * scale for place, each in part.items()}
            for part, scale in zip(inner, scales, strict=True)
        )
    )


def _total(*parts: Gradient) -> Gradient:
    places = dict.fromkeys(place for each in parts for place in each)
    return {place: sum((each[place] for each in parts if place in each), Algebra()) for place in places}


def _summed(inner: Gradient, clauses: tuple[Formula, ...], size: Formula, anywhere: Formula) -> Gradient:
    counter, first, last = clauses[0].args
    found = []
    for place, each in inner.items():
        if (place, first, last) == (counter, ONE, size) and len(clauses) == 1:
            found.append({anywhere: Algebra.of(each.formula.substitute({counter: anywhere}))})
        elif place.has(counter):
            picks = Formula("==", (place, anywhere), ONE.type)
            found.append({anywhere: Algebra.atom(Formula("sum", (each.formula, *clauses, picks)))})
        else:
            found.append({place: Algebra.atom(Formula("sum", (each.formula, *clauses)))})
    return _total(*found)
