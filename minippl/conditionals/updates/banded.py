"""Jointly normal unknowns whose precision is a band and a few full rows: drawing and integrating them.

A chain in time is a band, and so are the effects of a hierarchy. Both cost O(N) here, and the draw of a chain
is forward filtering with backward sampling. The residuals are factorised as one more full row.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from minippl.compiler.ir.arrays import Stored, empty, total
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.calls import call_closure, routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import log, select, sqrt
from minippl.conditionals.updates.block import LEAST_PIVOT, factorise
from minippl.library import random


class System(NamedTuple):
    residuals: Any  # the address of `statistics.residuals`
    direction: Any
    places: Any  # in x: first those of the band, in order
    stride: Any  # the places for each unit that `residuals` names
    band: Any  # [i, d] is the precision, and then its Cholesky factor, at (i, i - d)
    edge: Any  # the same for the full rows, in the band's columns
    corner: Any  # the factor in the other columns


@kernel
def _gather(system: System, x: Stored, z: Stored, products: Stored) -> None:
    """Places that are the band's width apart share no residual, so one pass finds all their slopes."""
    band, edge, direction, places = system.band, system.edge, system.direction, system.places
    (count, width), full = band.shape, len(edge) - 1
    rows = int(call_closure(system.residuals, x, z, direction, products[0], products[0], 0, places))
    require(rows >= 0, "")
    slopes, firsts = empty(width + full + 1, rows), empty(rows, type="int")
    for c in range(width + full):
        start = select(c < width, c, count + c - width)
        moving = select(c < width, (count - c + width - 1) // max(width, 1), 1)
        for k in range(moving):
            direction[places[start + k * width]] = 1.0
        call_closure(system.residuals, x, z, direction, slopes[c], slopes[width + full], rows, firsts)
        for k in range(moving):
            direction[places[start + k * width]] = 0.0
    band[:], edge[:] = 0.0, 0.0
    for d in range(width):
        for row in range(rows):
            first = firsts[row] * system.stride
            i = first + (d + width - first % width) % width
            if i < count:
                for j in range(first, i + 1):
                    band[i, i - j] += slopes[d, row] * slopes[d + j - i + select(d + j < i, width, 0), row]
                for k in range(full + 1):
                    edge[k, i] += slopes[d, row] * slopes[width + k, row]
    for i in range(full + 1):
        for j in range(i + 1):
            products[i, j] = total(slopes[width + i] * slopes[width + j])


@routine
def _factorise(system: System, x: Stored, z: Stored) -> float:
    """The log of the density's integral over the places, relative to its present value, up to a constant.

    It is minus infinity if rounding has taken too many digits.
    """
    band, edge, corner = system.band, system.edge, system.corner
    (count, width), full = band.shape, len(edge) - 1
    products, wholes, is_sound, result = empty(full + 1, full + 1), empty(full), 1, 0.0
    _gather(system, x, z, products)
    for i in range(count):
        first = max(i - width + 1, 0)
        for j in range(first, i + 1):
            left = band[i, i - j]
            for k in range(first, j):
                left -= band[i, i - k] * band[j, j - k]
            is_sound = is_sound & ((j < i) | (left > LEAST_PIVOT * band[i, 0]))
            band[i, i - j] = left / band[j, 0] if j < i else sqrt(left)
        for k in range(full + 1):
            left = edge[k, i]
            for j in range(first, i):
                left -= band[i, i - j] * edge[k, j]
            edge[k, i] = left / band[i, 0]
    for i in range(count):
        result += 0.5 * edge[full, i] ** 2 - log(band[i, 0])
    products[full, full] = 2 * products[full, full] + 1  # the last pivot is not used, and must not fail
    for i in range(full):
        wholes[i] = products[i, i]
    for i in range(full + 1):
        for j in range(i + 1):
            products[i, j] -= total(edge[i] * edge[j])
    is_sound = is_sound & factorise(products, corner)
    for i in range(full):
        result += 0.5 * corner[full, i] ** 2 - log(corner[i, i])
        is_sound = is_sound & (corner[i, i] ** 2 > LEAST_PIVOT * wholes[i])
    return select(is_sound != 0, result, -math.inf)


@kernel
def collapsed_score(
    x: Stored, z: Stored, out: Stored, mode: int, member: int, score: int, system: System
) -> float:
    """Like the function `score`, but with the system's unknowns integrated out."""
    shared = call_closure(score, x, z, out, mode, member)
    return shared + _factorise(system, x, z) if shared + out[member] > -math.inf else -math.inf


@kernel
def draw_system(gain: float, system: System, x: Stored, z: Stored, collapsed: Stored) -> None:
    """First run steps that have the system integrated out. All keep to where it can be factorised."""
    if len(collapsed) == 0 or _factorise(system, x, z) > -math.inf:
        for i in range(len(collapsed)):
            call_closure(collapsed[i], gain)
        if _factorise(system, x, z) > -math.inf:
            _draw(system, x)


@kernel
def _draw(system: System, x: Stored) -> None:
    band, edge, corner = system.band, system.edge, system.corner
    (count, width), full = band.shape, len(edge) - 1
    step = empty(count + full)
    for i in range(count):
        step[i] = random.normal() - edge[full, i]
    for i in range(full):
        step[count + i] = random.normal() - corner[full, i]
    for i in reversed(range(full)):
        solved = step[count + i] / corner[i, i]
        step[count : count + i] -= solved * corner[i, :i]
        step[:count] -= solved * edge[i]
        x[system.places[count + i]] += solved
    for i in reversed(range(count)):
        solved = step[i] / band[i, 0]
        for j in range(max(i - width + 1, 0), i):
            step[j] -= solved * band[i, i - j]
        x[system.places[i]] += solved
