"""Transforms of one real: bounds, and offset and multiplier. An absent bound is None.

Each case is a `select`, which folds away when the bounds are constants, so one `exp` serves them all.
"""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.ops import select


def _bounds(lower: Any, upper: Any) -> tuple[Any, Any, Any, Any]:
    """The bounds as reals, and whether each applies."""
    both_given = lower is not None and upper is not None
    lower = ops.real(-math.inf if lower is None else lower)
    upper = ops.real(math.inf if upper is None else upper)
    if both_given:
        require(
            lower < upper, "the lower bound is {}, but must be less than the upper bound, {}", lower, upper
        )
    return lower, upper, ops.ne(lower, -math.inf), ops.ne(upper, math.inf)


def constrain(u: Any, lower: Any, upper: Any) -> tuple[Any, Any]:
    """The value within the bounds, and the log Jacobian."""
    lower, upper, has_lower, has_upper = _bounds(lower, upper)
    u, both = ops.real(u), has_lower & has_upper

    def by_case(interval: Any, above: Any, below: Any, free: Any) -> Any:
        return select(both, interval, select(has_lower, above, select(has_upper, below, free)))

    width, distance, is_high = upper - lower, ops.absolute(u), u > 0
    step = ops.exp(select(both, -distance, u))
    # An interval's point is measured from its nearer end, where the digits matter.
    far = 1 / (1 + step)
    near = step * far
    rising, falling = select(is_high, far, near), select(is_high, near, far)
    inside = select(is_high, upper - width * near, lower + width * near)
    x = ops.with_partials(
        by_case(inside, lower + step, upper - step, u),
        (u, by_case(width * near * far, step, -step, 1.0)),
        (lower, by_case(falling, 1.0, 0.0, 0.0)),
        (upper, by_case(rising, 0.0, 1.0, 0.0)),
    )
    per_width = select(both, 1 / width, 0.0)
    logistic = ops.with_partials(-distance - 2 * ops.log1p(step), (u, falling - rising))
    log_width = ops.with_partials(select(both, ops.log(width), 0.0), (lower, -per_width), (upper, per_width))
    return x, by_case(logistic, u, u, 0.0) + log_width


def unconstrain(x: Any, lower: Any, upper: Any) -> Any:
    lower, upper, has_lower, has_upper = _bounds(lower, upper)
    x = ops.real(x)
    require((lower <= x) & (x <= upper), "a value is {}, but must be between {} and {}", x, lower, upper)
    above, below = ops.log(x - lower), ops.log(upper - x)
    return select(has_lower, select(has_upper, above - below, above), select(has_upper, below, x))


def _affine(offset: Any, multiplier: Any) -> tuple[Any, Any]:
    offset = ops.real(0 if offset is None else offset)
    multiplier = ops.real(1 if multiplier is None else multiplier)
    require(ops.is_finite(offset), "the offset is {}, but must be finite", offset)
    is_positive = (multiplier > 0) & (multiplier < math.inf)
    require(is_positive, "the multiplier is {}, but must be positive and finite", multiplier)
    return offset, multiplier


def scale(u: Any, offset: Any, multiplier: Any) -> tuple[Any, Any]:
    """The shifted and scaled value, and the log Jacobian."""
    offset, multiplier = _affine(offset, multiplier)
    return offset + multiplier * u, ops.log(multiplier)


def unscale(x: Any, offset: Any, multiplier: Any) -> Any:
    offset, multiplier = _affine(offset, multiplier)
    return (x - offset) / multiplier
