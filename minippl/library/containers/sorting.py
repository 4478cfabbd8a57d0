"""Order: sorting, ranks and quantiles."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, elementwise, empty, stored, total
from minippl.compiler.ir.builder import loop, require
from minippl.compiler.ir.calls import routine
from minippl.library.containers.reductions import require_elements
from minippl.library.containers.slicing import position
from minippl.library.define import function

_SORTABLE = "array[] int|array[] real|vector|row_vector"


@routine
def _merge_sort(keys: Stored, order: Stored, direction: str) -> None:
    """Equal keys keep their order."""
    size, width = len(keys), 1
    order[:] = Array([size], lambda i: i, "int")
    merged = empty(size, type="int")
    while width < size:
        for pair in range((size + 2 * width - 1) // (2 * width)):
            start = 2 * width * pair
            middle, end = min(start + width, size), min(start + 2 * width, size)
            i, j = start, middle
            for k in range(start, end):
                first, second = order[min(i, size - 1)], order[min(j, size - 1)]
                overtakes = keys[second] < keys[first] if direction == "asc" else keys[second] > keys[first]
                takes_second = (i == middle) | ((j < end) & overtakes)
                merged[k] = ops.select(takes_second, second, first)
                i, j = i + (not takes_second), j + takes_second
        order[:] = merged
        width *= 2


def _order(keys: Stored, direction: str) -> Any:
    order = empty(keys.size, type="int")
    _merge_sort(keys, order, direction)
    return order


def _sorted(who: str, x: Array, direction: str) -> Array:
    x = stored(x)
    with loop(0, x.size) as i:
        require(ops.eq(x[i], x[i]), f"{who}: element {{}} is not a number", i + 1)
    order = _order(stored(x), direction)
    return Array(x.shape, lambda i: x[order[i]], x.type)


def _define(direction: str) -> None:
    name = f"sort_{direction}"
    function(f"({_SORTABLE}) -> $1", name=name)(lambda x: _sorted(name, x, direction))
    indices = function(f"({_SORTABLE}) -> array[] int", name=f"sort_indices_{direction}")
    indices(lambda x: _order(stored(x), direction) + 1)


_define("asc")
_define("desc")


@function(f"({_SORTABLE}, int) -> int")
def rank(x: Array, index: Any) -> Any:
    return total(elementwise(ops.lt, x, x[position("rank", index, x.size)]))


@function("(V, real|array[] real) -> $2")
def quantile(x: Array, probabilities: Any) -> Any:
    """Interpolated between order statistics: Hyndman and Fan's type 7."""
    require_elements("quantile", x)
    ordered = _sorted("quantile", x, "asc")

    def at(p: Any) -> Any:
        require((p >= 0) & (p <= 1), "quantile: the probability is {}, but must be between 0 and 1", p)
        place = p * (x.size - 1)
        low, high = (ordered[ops.truncate(rounded(place))] for rounded in (ops.floor, ops.ceil))
        share = place - ops.floor(place)
        return ops.select(ops.eq(share, 0), low, (1 - share) * low + share * high)

    return stored(elementwise(at, probabilities, type="real"))
