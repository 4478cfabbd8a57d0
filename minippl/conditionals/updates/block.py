"""One draw of several jointly normal unknowns."""

from __future__ import annotations

from minippl.compiler.ir.arrays import Stored, empty, total
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import sqrt
from minippl.library import random

LEAST_PIVOT = 1e-11  # of its diagonal element; below this, rounding has taken most of its digits


@kernel
def gather_block(
    residuals: int, x: Stored, z: Stored, places: Stored, direction: Stored, precision: Stored, pull: Stored
) -> None:
    """Fill the precision's lower triangle, and the gradient of the log density, for these places of x."""
    rows = int(call_closure(residuals, x, z, direction, pull, pull, 0, places))
    require(rows >= 0, "")
    slopes, values = empty(len(places), rows), empty(rows)
    for i in range(len(places)):
        direction[places[i]] = 1.0
        call_closure(residuals, x, z, direction, slopes[i], values, rows, places)
        direction[places[i]] = 0.0
        pull[i] = -total(slopes[i] * values)
        for j in range(i + 1):
            precision[i, j] = total(slopes[i] * slopes[j])


@kernel
def draw_block(_: float, residuals: int, x: Stored, z: Stored, places: Stored, direction: Stored) -> None:
    """It rejects if the conditional is improper."""
    size = len(places)
    precision, factor, pull, step = empty(size, size), empty(size, size), empty(size), empty(size)
    gather_block(residuals, x, z, places, direction, precision, pull)
    if factorise(precision, factor):
        for i in range(size):
            step[i] = (pull[i] - total(factor[i, :i] * step[:i])) / factor[i, i]
        for i in range(size):
            step[i] += random.normal()
        for i in reversed(range(size)):
            solved = step[i] / factor[i, i]
            step[:i] -= solved * factor[i, :i]
            x[places[i]] += solved
    else:  # one at a time is still exact
        for i in range(size):
            require(precision[i, i] > 0, "")
            mean = (pull[i] - total(precision[i, :i] * step[:i])) / precision[i, i]
            step[i] = mean + random.normal() / sqrt(precision[i, i])
            x[places[i]] += step[i]


@kernel
def factorise(precision: Stored, factor: Stored) -> int:
    """Cholesky's factor, row by row. The result says whether every pivot kept its digits."""
    is_sound = 1
    for i in range(len(precision)):
        for j in range(i):
            factor[i, j] = (precision[i, j] - total(factor[i, :j] * factor[j, :j])) / factor[j, j]
        pivot = precision[i, i] - total(factor[i, :i] * factor[i, :i])
        is_sound = is_sound & (pivot > LEAST_PIVOT * precision[i, i])
        factor[i, i] = sqrt(pivot)
    return is_sound
