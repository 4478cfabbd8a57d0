"""Terms and shapes of tail that several distributions share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from minippl.compiler.ir.builder import known
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, log, real, select
from minippl.library.elementary import LOG_2, log1m_exp


def standardised(y: Any, mu: Any, sigma: Any) -> Any:
    gap = real(y - mu)
    return gap if known(gap) == 0 else gap * (1 / sigma)  # the division can then leave a loop


def inside(holds: Any) -> Any:
    """The term of a log density that limits its support."""
    return select(holds, 0.0, -math.inf)


def safe_log(y: Any) -> Any:
    """log(y), or 0 where y is outside a positive support, so that the other terms stay finite."""
    return log(select(y > 0, y, 1.0))


@kernel
def unless_other(is_other: Any, log_p: float) -> float:
    """A log probability, or that of its complement."""
    return log1m_exp(log_p) if is_other else log_p


def symmetric_tail(is_upper: bool, z: Any, log_beyond: Callable[[Any], Any]) -> Any:
    """A tail of a distribution symmetric about 0, from the log of its mass beyond a distance."""
    if known(z) == 0:  # as in a half-t prior, which then has no special function to compile
        return -LOG_2
    return unless_other(z < 0 if is_upper else z >= 0, log_beyond(select(z < 0, -z, z)))


@kernel
def hazard_tail(is_survival: bool, log_hazard: float) -> float:
    """The log of exp(-H), or of 1 - exp(-H), for a cumulative hazard H that may underflow."""
    if is_survival:
        return -exp(log_hazard)
    return log_hazard if log_hazard < -40 else log1m_exp(-exp(min(log_hazard, 700.0)))
