"""Matching arguments against the signatures of built-in functions.

A signature such as "(vector|matrix, int) -> $1" uses Stan's unsized types, and:

    a|b       either type
    reals     real, array[] real, vector or row_vector
    ints      int or array[] int
    vectors   vector, row_vector, or an array[] of either
    T         any type but a tuple, the same throughout after promotion; also `array[] T`
    V         vector, row_vector or array[] real, the same throughout
    $1, $2    in the result, the promoted type of that parameter
    function  the name of a user's function
    ...       at the end, any further arguments
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from minippl.frontend.typecheck.promotion import common_type, promotions
from minippl.library.registry import Signature
from minippl.library.types import REAL, ROW_VECTOR, VECTOR, Type

_FAMILIES = {
    "reals": "real|array[] real|vector|row_vector",
    "ints": "int|array[] int",
    "vectors": "vector|row_vector|array[] vector|array[] row_vector",
}
_VARIABLES = ("T", "V")


class _Pattern(NamedTuple):
    parameters: list[list[Type]]  # the alternatives for each
    is_variadic: bool
    result: Type


def match(signature: Signature, arguments: Sequence[Type]) -> tuple[tuple[Type, ...], Type] | None:
    """The types that the arguments are promoted to and the type of the result, if the signature applies."""
    if not isinstance(signature, str):
        found = signature(arguments)
        return None if found is None else (tuple(found[0]), found[1])
    pattern = _read_signature(signature)
    count = len(pattern.parameters)
    if len(arguments) < count or (len(arguments) > count and not pattern.is_variadic):
        return None
    bound: dict[str, Type] = {}
    chosen = []
    for argument, alternatives in zip(arguments, pattern.parameters, strict=False):
        choice = _nearest(argument, alternatives) or _bind(argument, alternatives, bound)
        if choice is None:
            return None
        chosen.append(choice)
    parameters = (*(_substitute(each, bound) for each in chosen), *arguments[count:])
    bound |= {f"${number}": each for number, each in enumerate(parameters, 1)}
    return parameters, _substitute(pattern.result, bound)


def _nearest(argument: Type, alternatives: Sequence[Type]) -> Type | None:
    costs = {each: cost for each in alternatives if (cost := promotions(argument, each)) is not None}
    return min(costs, key=costs.__getitem__, default=None)


def _bind(argument: Type, alternatives: list[Type], bound: dict[str, Type]) -> Type | None:
    """The alternative whose variable can stand for the argument, widening what it is bound to."""
    if argument.base in ("tuple", "function"):
        return None
    for each in alternatives:
        if each.base in _VARIABLES and argument.dims >= each.dims:
            inner = argument.array(-each.dims)
            value = inner if each.base == "T" else _nearest(inner, (VECTOR, ROW_VECTOR, REAL.array()))
            if value and (widened := common_type(bound.get(each.base, value), value)):
                bound[each.base] = widened
                return each
    return None


def _substitute(pattern: Type, bound: dict[str, Type]) -> Type:
    if pattern.base in bound:
        return bound[pattern.base].array(pattern.dims)
    return pattern._replace(items=tuple(_substitute(item, bound) for item in pattern.items))


@cache
def _read_signature(signature: str) -> _Pattern:
    listed, result = (side.strip() for side in signature.split("->"))
    parameters = _split(listed[1:-1])
    is_variadic = parameters[-1:] == ["..."]
    return _Pattern(
        [_read_alternatives(each) for each in parameters if each != "..."], is_variadic, read_type(result)
    )


def _read_alternatives(text: str) -> list[Type]:
    names = "|".join(_FAMILIES.get(each.strip(), each) for each in text.split("|"))
    return [read_type(each.strip()) for each in names.split("|")]


def read_type(text: str) -> Type:
    if text.startswith("array["):
        commas, element = text.split("]", 1)
        return read_type(element.strip()).array(commas.count(",") + 1)
    if text.startswith("tuple("):
        return Type("tuple", 0, tuple(map(read_type, _split(text.removeprefix("tuple(")[:-1]))))
    return Type(text)


def _split(text: str) -> list[str]:
    """The parts between the commas that no bracket encloses."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts if part.strip()]
