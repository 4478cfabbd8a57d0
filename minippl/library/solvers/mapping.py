"""`reduce_sum` and `map_rect`, in series: the cores already run a chain each."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir.arrays import Array, copy, stored, zeros
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.flow import Slot
from minippl.compiler.ir.kernel import kernel
from minippl.library.define import function, require_same_size
from minippl.library.types import INT, REAL, VECTOR


@function(
    "(function, array[] T, int, ...) -> real",
    name=("reduce_sum", "reduce_sum_static"),
    callback=lambda types: ([types[1], INT, INT, *types[3:]], REAL),
)
@kernel
def reduce_sum(partial_sum: Any, x: Array, grainsize: int, *shared: Any) -> float:
    require(grainsize > 0, "reduce_sum: grainsize is {}, but must be positive", grainsize)
    return partial_sum(x, 1, len(x), *shared) if len(x) > 0 else 0.0


@function(
    "(function, vector, array[] vector, array[,] real, array[,] int) -> vector",
    callback=lambda _: ([VECTOR, VECTOR, REAL.array(), INT.array()], VECTOR),
)
@kernel
def map_rect(job: Any, shared: Array, parameters: Array, reals: Array, ints: Array) -> Any:
    require_same_size("map_rect", len(parameters), len(reals))
    require_same_size("map_rect", len(parameters), len(ints))
    shared, room, used = stored(shared), Slot(), 0
    room.set(zeros(0))
    for j in range(len(parameters)):
        part = job(shared, parameters[j], reals[j], ints[j])
        if used + len(part) > len(room.get()):
            # The jobs to come mostly return as many values as this one.
            earlier = copy(room.get()[:used])
            room.set(zeros(used + len(part) * (len(parameters) - j)))
            room.get()[:used] = earlier
        room.get()[used : used + len(part)] = part
        used += len(part)
    return copy(room.get()[:used])
