"""A distribution between bounds: its mass there, and draws from it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minippl.ir.kernel import kernel
from minippl.library.elementary import LOG_2, log_diff_exp

Tail = Callable[[Any], Any]


@kernel
def log_mass(lcdf: Tail, lccdf: Tail, lower: Any, upper: Any, is_discrete: bool) -> float:
    """log P(lower <= Y <= upper), from whichever tail keeps its digits. A bound may be None."""
    if lower is None:
        return 0.0 if upper is None else lcdf(upper)
    before = lower - 1 if is_discrete else lower
    if upper is None:
        return lccdf(before)
    below = lcdf(before)
    if below < -LOG_2:
        return log_diff_exp(lcdf(upper), below)
    return log_diff_exp(lccdf(before), lccdf(upper))
