"""Adding a formula up over the instances of a factor, in the shortest way that is right."""

from __future__ import annotations

from minippl.library.types import INT, MATRIX, VECTOR
from minippl.reporting.explain.algebra import Algebra
from minippl.reporting.explain.formulas import (
    ONE,
    ZERO,
    Formula,
    Unsupported,
    call,
    index,
    lengths,
    offset_of,
    transposed,
)
from minippl.reporting.explain.reading import Factor


def total(value: Algebra, factor: Factor) -> Algebra:
    counters = [each.args[0] for each in factor.loops]
    inner = tuple(each for each in factor.guards if each.has(*counters))
    found = _sum(value, factor.loops, inner)
    outer = [each for each in factor.guards if each not in inner]
    if not outer or found == 0:
        return found
    condition, written = outer[0], found.formula
    if not written.type.is_scalar:
        raise Unsupported
    for each in outer[1:]:
        condition = Formula("&&", (condition, each), INT)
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
    whole = None if guards else _whole(body, loops)
    if whole and body.type.is_scalar and (len(loops) == 1 or whole.type == MATRIX):
        return outside * Algebra.atom(call("sum", whole))
    return outside * Algebra.atom(Formula("sum", (body, *loops, *guards), body.type))


def _count(first: Formula, last: Formula) -> Algebra:
    count, (base, offset) = Algebra.of(last) - first + 1, offset_of(last)
    is_size = base is not None and base.op == "call" and base.data in ("size", "rows")
    least = 0 if base is None or is_size else base.data.least if base.op == "name" else None
    if first.op == "number" and least is not None and least + offset - first.data + 1 >= 0:
        return count
    return Algebra.atom(call("max", count.formula, ZERO))


def _whole(value: Formula, loops: tuple[Formula, ...]) -> Formula | None:
    """The array whose elements `value` runs through, all of them and once each."""
    counters = tuple(each.args[0] for each in loops)
    if value.op != "index" or value.args[-len(loops) :] != counters:
        return None
    found = index(*value.args[: -len(loops)])
    for axis, (_, first, last) in enumerate(each.args for each in loops):
        if first != ONE or last not in lengths(index(found, *counters[:axis])):
            return None
    return None if found.has(*counters) else found


def only_loop(factor: Factor, counter: Formula, size: Formula) -> Formula:
    """The factor's loop, if it has no other and no condition, and runs through 1:size."""
    if factor.guards or [each.args for each in factor.loops] != [(counter, ONE, size)]:
        raise Unsupported
    return factor.loops[0]


def vector(value: Algebra, over: Formula) -> tuple[Algebra, Formula]:
    """The values over a loop from 1, as a scale and a vector, which is `ONE` where they are all alike."""
    outside, inside = value.split(lambda each: each.has(over.args[0]))
    try:
        return outside, _vectorised(inside.formula, over)
    except Unsupported:
        return outside, Formula("vector", (inside.formula, over), VECTOR)


def _vectorised(value: Formula, over: Formula) -> Formula:
    if not value.has(over.args[0]):
        return value
    if whole := _whole(value, (over,)):
        if whole.type.dims:
            return call("to_vector", whole, type=VECTOR)
        return whole if whole.type == VECTOR else transposed(whole)
    if value.op in ("index", "*") and len(value.args) == 2:
        left, right = (_whole(each, (over,)) if each.has(over.args[0]) else each for each in value.args)
        if value.op == "index" and left == value.args[0] and left.type == VECTOR and right:
            return index(left, right)
        if value.op == "*" and right == value.args[1] and left and left.type == MATRIX:
            return Formula("*", (left, right), VECTOR)
    if value.op not in ("+", "-", "neg", "*", "/", "^") or not all(
        each.type.is_scalar for each in value.args
    ):
        raise Unsupported
    args = tuple(_vectorised(each, over) for each in value.args)
    scalars = [each.type.is_scalar for each in args]
    needs_dot = {"*": not any(scalars), "/": not scalars[-1], "^": True}.get(value.op, False)
    return Formula("." * needs_dot + value.op, args, VECTOR)
