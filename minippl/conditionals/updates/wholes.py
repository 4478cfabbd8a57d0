"""Draws of simplexes and covariance matrices from their conjugate conditionals."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir.arrays import Stored, total
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp
from minippl.conditionals.table import parameters
from minippl.conditionals.updates.steps import Site
from minippl.library import random

_TINY = 1e-300


@kernel
def draw_wholes(_: float, family: str, gather: int, site: Site, a: Stored, b: Stored) -> None:
    """It rejects if a conditional is improper."""
    a[:], b[:] = 0.0, 0.0
    require(call_closure(gather, site.x, site.z, b, a) == 0, "")
    for j in range(len(site.members)):
        unit = site.members[j]
        if family == "dirichlet":
            _dirichlet(site.values[unit], *parameters(family, 0.0, b[unit]))
        else:
            site.values[unit] = _covariance(family, *parameters(family, a[unit, 0, 0], b[unit], a.shape[1]))


@kernel
def _dirichlet(out: Stored, alpha: Any) -> None:
    least, highest = math.inf, -math.inf
    for k in range(len(out)):
        least = min(least, alpha[k])
    require(least > 0, "")
    for k in range(len(out)):
        out[k] = random.log_gamma(alpha[k]) if least < 1 else random.gamma(alpha[k])
        highest = max(highest, out[k])
    if least < 1:  # all the gamma draws could round to 0
        for k in range(len(out)):
            out[k] = exp(out[k] - highest)
    scale = 1 / total(out)
    for k in range(len(out)):
        out[k] = max(out[k] * scale, _TINY)


def _covariance(family: str, freedom: Any, scale: Any) -> Any:
    from minippl.library.linalg.cholesky import inverse_spd
    from minippl.library.multivariate import covariance

    require(freedom > scale.shape[0] - 1, "")
    return getattr(covariance, family).draw(freedom, inverse_spd(scale) if family == "wishart" else scale)
