"""One fixed rule for the integrals that define some tails."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, with_partials

_STEP, _FIRST, _LAST = 0.125, -30, 310


@kernel
def falling_integral(integrand: Callable[[Any], Any], length: float, scale: float) -> float:
    """From 0 to `length`, which may be infinite, of a smooth function that starts to fall at about `scale`.

    It is the trapezoid rule after a change of variable that makes both ends die away.
    """
    total = 0.0
    for k in range(_FIRST, _LAST):
        crowding = exp(-_STEP * k)
        reach = with_partials(scale) * exp(_STEP * k - crowding)
        shrink = 1 / (1 + reach * (1 / length))
        total += integrand(reach * shrink) * (reach * (1 + crowding) * shrink * shrink)
    return _STEP * total
