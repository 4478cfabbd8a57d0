"""Draws of elements from their conjugate conditionals. The kernel rejects if one is improper."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.conditionals.statistics import FIRST, LOWER, SECOND, UPPER
from minippl.conditionals.updates.steps import Site
from minippl.library import conditional_draws
from minippl.library.conjugacy import Family


@kernel
def draw_elements(_: float, family: Family, gather: int, site: Site, sums: Stored, moves: Any) -> None:
    """`moves` is a direction laid out like x, and the unknown's own part of it."""
    direction, own = moves
    for colour in range(len(site.starts) - 1):
        members = site.members[site.starts[colour] : site.starts[colour + 1]]
        for j in range(len(members)):
            unit = members[j]
            sums[FIRST, unit], sums[SECOND, unit], own[unit] = 0.0, 0.0, 1.0
            sums[LOWER, unit], sums[UPPER, unit] = site.lower[unit], site.upper[unit]
        require(call_closure(gather, site.x, site.z, sums, direction, members[0]) == 0, "")
        for j in range(len(members)):
            unit = members[j]
            site.values[unit] = conditional_draws.draw(
                family,
                sums[FIRST, unit],
                sums[SECOND, unit],
                site.values[unit],
                sums[LOWER, unit],
                sums[UPPER, unit],
            )
            own[unit] = 0.0
