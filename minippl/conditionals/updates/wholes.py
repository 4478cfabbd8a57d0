"""Draws of simplexes and covariance matrices from their conjugate conditionals."""

from __future__ import annotations

from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.conditionals.updates.steps import Site
from minippl.library.conditional_draws import draw_whole
from minippl.library.conjugacy import Family


@kernel
def draw_wholes(_: float, family: Family, gather: int, site: Site, a: Stored, b: Stored) -> None:
    """It rejects if a conditional is improper."""
    a[:], b[:] = 0.0, 0.0
    require(call_closure(gather, site.x, site.z, b, a) == 0, "")
    for j in range(len(site.members)):
        unit = site.members[j]
        draw_whole(family, site.values[unit], a[unit], b[unit])
