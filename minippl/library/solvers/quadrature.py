"""`integrate_1d`, by the trapezoid rule after Takahasi and Mori's double exponential change of variable."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, is_finite, select
from minippl.library.define import function
from minippl.library.solvers.detached import Staged, bound, detached, require_positive
from minippl.library.types import REAL

_REACH = 6  # beyond this, a node's distance from a limit underflows
_EDGE = 2.5  # beyond this, a node may round to a limit or overflow the integrand, and is then left out
_NEGLIGIBLE = 1e-20
_FEWEST_NODES, _MOST_NODES, _NODES_TO_BELIEVE_ZERO = 2**3, 2**15, 2**9  # for each unit of the new variable
_START = "function, real, real, array[] real, array[] real, array[] int"


def _term(f: Staged, a: Any, b: Any, t: Any) -> Any:
    """The integrand in the new variable. At most one limit is infinite."""
    rising = exp(t)
    inner, speed = math.pi / 4 * (rising - 1 / rising), math.pi / 4 * (rising + 1 / rising)
    is_bounded = is_finite(a) & is_finite(b)
    power = exp(select(is_bounded, -2 * ops.absolute(inner), inner))
    distance = select(is_bounded, b - a, 1.0) * select(is_bounded, power / (1 + power), power)
    is_from_a = select(is_bounded, t < 0, is_finite(a))
    to_limit = select(is_from_a, -distance, distance)
    value = f(select(is_from_a, a, b) - to_limit, select(is_bounded, to_limit, math.nan))
    return value * (distance * speed * select(is_bounded, 2 / (1 + power), 1.0))


@kernel
def _grid(f: Staged, a: float, b: float, tolerance: float) -> Any:
    """Halve the spacing until the sum settles. Returns the nodes to a unit, and the range that counts."""
    density, area, mass, low, high = 1, 0.0, 0.0, math.inf, -math.inf
    while True:
        # Only the odd nodes are new, after the first round.
        coarse, least, stride = area, _NEGLIGIBLE * mass, min(density, 2)
        area, mass = 0.5 * area, 0.5 * mass
        for k in range(2 * _REACH * density // stride + 2 - stride):
            t = (stride * k + stride - 1) / density - _REACH
            term = _term(f, a, b, t)
            require(
                is_finite(term) or abs(t) > _EDGE, "integrate_1d: the integrand is {} inside the limits", term
            )
            if is_finite(term):
                area, mass = area + term / density, mass + abs(term) / density
                if abs(term) > least:
                    low, high = min(low, t), max(high, t)
        error = abs(area - coarse)
        if density >= (_FEWEST_NODES if mass > 0 else _NODES_TO_BELIEVE_ZERO) and error <= tolerance * mass:
            break
        message = "integrate_1d: the estimated relative error is {}, but must be at most {}"
        require(density < _MOST_NODES, message, error / mass, tolerance)
        density *= 2
    # An integrand that is zero everywhere may still have a derivative.
    return (density, low, high) if mass > 0 else (2 * _FEWEST_NODES, -3.0, 3.0)


@function(
    f"({_START}) -> real",
    f"({_START}, real) -> real",
    callback=lambda types: ([REAL, REAL, *types[3:6]], REAL),
)
@kernel
def integrate_1d(
    integrand: Staged, a: float, b: float, theta: Any, x_r: Any, x_i: Any, tolerance: float = 2.0**-26
) -> float:
    message = "integrate_1d: the limits are {} and {}, but must be in order and not the same infinity"
    require(a <= b and a < math.inf and b > -math.inf, message, a, b)
    require_positive("integrate_1d", relative_tolerance=tolerance)
    f, fixed = bound(integrand, (theta, x_r, x_i))
    result, splits = 0.0, a < 0 < b  # as in Stan, where it decides what the integrand's `xc` means
    for piece in range(1 + splits):
        start, end = select(piece > 0, 0.0, a), select(splits and piece == 0, 0.0, b)
        density, low, high = _grid(fixed, detached(start), detached(end), detached(tolerance))
        for k in range(int(low * density), int(high * density) + 1):
            result += _term(f, start, end, k / density) / density
    require(is_finite(result), "integrate_1d: the integral is {}", result)
    return result
