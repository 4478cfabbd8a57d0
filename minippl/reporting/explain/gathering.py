"""From a formula for each element back to one for the whole vector or matrix."""

from __future__ import annotations

from collections.abc import Sequence

from minippl.library.types import MATRIX, ROW_VECTOR, VECTOR, Type
from minippl.reporting.explain.formulas import (
    ABSENT,
    ELEMENTWISE,
    ONE,
    Formula,
    Unsupported,
    call,
    index,
    lengths,
    number,
    offset_of,
    shifted,
    transposed,
)

_MOST_LISTED = 3  # elements along an axis that is written out
_WHOLE_AXIS = Formula("range", (ABSENT, ABSENT))


def gathered(value: Formula, loops: Sequence[Formula]) -> Formula:
    """The values over loops from 1. Unless they are a part of an array, they make a vector or a matrix."""
    sizes = [each.args[2] for each in loops]
    if found := part(value, loops):
        return found
    if len(loops) > 2:
        raise Unsupported
    kind = VECTOR if len(loops) == 1 else MATRIX
    if not value.has(*(each.args[0] for each in loops)):
        return call(f"rep_{kind.base}", value, *sizes, type=kind).sized(sizes)
    try:
        return _vectorised(value, loops, kind).sized(sizes)
    except Unsupported:
        if all(each.op == "number" and 0 < each.data <= _MOST_LISTED for each in sizes):
            return _listed(value, loops).sized(sizes)
        if len(loops) == 1:
            return Formula("vector", (value, *loops), VECTOR).sized(sizes)
        row = as_type(gathered(value, loops[1:]), ROW_VECTOR)
        return Formula("rows", (row, loops[0]), MATRIX).sized(sizes)


def _listed(value: Formula, loops: Sequence[Formula]) -> Formula:
    counter, _, size = loops[0].args
    items = [value.substitute({counter: number(each + 1)}) for each in range(int(size.data))]
    if len(loops) == 1:
        return transposed(Formula("list", tuple(items), ROW_VECTOR, "["))
    return Formula("list", tuple(transposed(_listed(each, loops[1:])) for each in items), MATRIX, "[")


def as_type(value: Formula, kind: Type | None) -> Formula:
    """The same elements as a vector, a row vector or a matrix, if that is what is wanted."""
    if kind is None or kind.dims or value.type == kind or kind.base not in ("vector", "row_vector", "matrix"):
        return value
    if value.type.dims:
        return call(f"to_{kind.base}", value, type=kind).sized(lengths(value)[:1])
    return transposed(value)


def part(value: Formula, loops: Sequence[Formula]) -> Formula | None:
    """The array, or the slice of one, whose elements `value` runs through."""
    counters = {each.args[0]: each for each in loops}
    if value.op != "index" or value.args[0].has(*counters):
        return None
    base, places, order = value.args[0], list(value.args[1:]), []
    for axis, place in enumerate(value.args[1:]):
        counter, offset = offset_of(place)
        if counter in counters:
            first, last = (shifted(each, offset) for each in counters[counter].args[1:])
            is_whole = first == ONE and last in lengths(base, axis)
            places[axis] = _WHOLE_AXIS if is_whole else Formula("range", (first, last))
            order.append(counter)
        elif len(loops) == 1 and (picked := part(place, loops)):
            places[axis] = picked
            order += counters
        elif place.has(*counters):
            return None
    while places and places[-1] == _WHOLE_AXIS:
        places.pop()
    found = index(base, *places)
    if order == list(counters):
        return found
    return transposed(found) if order == list(counters)[::-1] and found.type == MATRIX else None


def _vectorised(value: Formula, loops: Sequence[Formula], kind: Type) -> Formula:
    counters = [each.args[0] for each in loops]
    if not value.has(*counters):
        return value
    if found := part(value, loops):
        return as_type(found, kind)
    if value.op == "*" and value.args[0].type == ROW_VECTOR and not value.args[1].has(*counters):
        rows = part(value.args[0], loops)
        if rows and rows.type == MATRIX and kind == VECTOR:
            return Formula("*", (rows, value.args[1]), VECTOR)
    is_function = value.op == "call" and value.data in ELEMENTWISE
    is_operator = value.op in ("+", "-", "neg", "*", "/", "^")
    if not (is_function or is_operator) or not all(each.type.is_scalar for each in value.args):
        raise Unsupported
    args = tuple(_vectorised(each, loops, kind) for each in value.args)
    scalars = [each.type.is_scalar for each in args]
    needs_dot = {"*": not any(scalars), "/": not scalars[-1], "^": True}.get(value.op, False)
    return Formula("." * needs_dot + value.op, args, kind, value.data)
