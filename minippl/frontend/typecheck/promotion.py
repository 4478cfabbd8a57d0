"""Stan's one implicit conversion: int to real, also inside arrays and tuples."""

from __future__ import annotations

from collections.abc import Sequence

from minippl.library.types import Type


def promotions(given: Type, wanted: Type) -> int | None:
    """How many promotions turn `given` into `wanted`; None if none do."""
    if given == wanted:
        return 0
    if given.dims != wanted.dims:
        return None
    if given.base == wanted.base == "tuple":
        return total_promotions(given.items, wanted.items)
    return 1 if (given.base, wanted.base) == ("int", "real") else None


def total_promotions(given: Sequence[Type], wanted: Sequence[Type]) -> int | None:
    if len(given) != len(wanted):
        return None
    counts = [count for count in map(promotions, given, wanted) if count is not None]
    return sum(counts) if len(counts) == len(given) else None


def promotes(given: Type, wanted: Type) -> bool:
    return promotions(given, wanted) is not None


def common_type(first: Type, second: Type) -> Type | None:
    """The narrowest type that both promote to."""
    if first.base == second.base == "tuple" and first.dims == second.dims:
        items = tuple(filter(None, map(common_type, first.items, second.items)))
        return first._replace(items=items) if len(items) == len(first.items) == len(second.items) else None
    return second if promotes(first, second) else first if promotes(second, first) else None
