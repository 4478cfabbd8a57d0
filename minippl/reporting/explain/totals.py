"""Adding a formula up over the instances of a factor, in the shortest way that is right."""

from __future__ import annotations

from minippl.library.types import INT, MATRIX, VECTOR
from minippl.reporting.explain.algebra import Algebra
from minippl.reporting.explain.formulas import (
    ONE,
    ZERO,
    Formula,
    call,
    offset_of,
)
from minippl.reporting.explain.gathering import as_type, gathered, part
from minippl.reporting.explain.instances import Plate


def total(value: Algebra, plate: Plate) -> Algebra:
    counters = [each.args[0] for each in plate.loops]
    inner = tuple(each for each in plate.guards if each.has(*counters))
    found = _sum(value, plate.loops, inner)
    outer = [each for each in plate.guards if each not in inner]
    if not outer or found == 0:
        return found
    condition, written = outer[0], found.formula
    for each in outer[1:]:
        condition = Formula("&&", (condition, each), INT)
    if not written.type.is_scalar:
        return Algebra.atom(condition) * found
    return Algebra.atom(Formula("?:", (condition, written, ZERO)))


def _sum(value: Algebra, loops: tuple[Formula, ...], guards: tuple[Formula, ...]) -> Algebra:
    if not loops or value == 0:
        return value
    if len(value.terms) == 2 and not guards:
        parts = sum((_sum(Algebra([each]), loops, ()) for each in value.terms.items()), Algebra())
        if not any(each.op == "sum" for each in parts.formula.walk()):
            return parts
    outside, inside = value.split(lambda each: each.has(*(each.args[0] for each in loops)))
    body = inside.formula
    for each in loops[::-1]:
        others = tuple(other for other in loops if other is not each)
        is_used = any(part.has(each.args[0]) for part in (body, *guards, *others))
        if not is_used and not each.has(*(other.args[0] for other in others)):
            outside, loops = _count(*each.args[1:]) * outside, others
    if not loops:
        return outside * inside
    if body == ONE and guards:
        body, guards = guards[-1], guards[:-1]
    whole = None if guards else part(body, loops)
    is_whole = whole and not any(each.op == "range" for each in whole.args)
    if whole and is_whole and body.type.is_scalar and (len(loops) == 1 or whole.type == MATRIX):
        return outside * Algebra.atom(call("sum", whole))
    return outside * Algebra.atom(Formula("sum", (body, *loops, *guards), body.type))


def _count(first: Formula, last: Formula) -> Algebra:
    count, (base, offset) = Algebra.of(last) - first + 1, offset_of(last)
    is_size = base is not None and base.op == "call" and base.data in ("size", "rows")
    least = 0 if base is None or is_size else base.data.least if base.op == "name" else None
    if first.op == "number" and least is not None and least + offset - first.data + 1 >= 0:
        return count
    return Algebra.atom(call("max", count.formula, ZERO))


def vector(value: Algebra, over: Formula) -> tuple[Algebra, Formula]:
    """The values over a loop from 1, as a scale and a vector, which is `ONE` where they are all alike."""
    outside, inside = value.split(lambda each: each.has(over.args[0]))
    return outside, ONE if inside == 1 else as_type(gathered(inside.formula, [over]), VECTOR)
