"""Owen's T function: the integral of exp(-h^2 (1 + x^2) / 2) / (2 pi (1 + x^2)) over x from 0 to a."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir.calls import routine
from minippl.compiler.ir.ops import absolute, exp, log, select, with_partials
from minippl.library.define import vectorised
from minippl.library.elementary import BINARY, LOG_SQRT_2PI, sign
from minippl.library.special.normal import erf
from minippl.library.special.quadrature import falling_integral


def log_integrand(h: Any, x: Any) -> Any:
    return -0.5 * h * h * (1 + x * x) - log(2 * math.pi * (1 + x * x))


@routine
def log_owens_part(h: float, start: float, length: float) -> float:
    """The log of the integral over `length` from `start`. All three are 0 or more."""
    scale = 1 / (h * h * start + h + 1 / (1 + start) + 1 / length)
    relative = falling_integral(
        lambda t: exp(-0.5 * h * h * t * (2 * start + t)) / (1 + t * (2 * start + t) / (1 + start * start)),
        length,
        scale,
    )
    return select(scale == 0, -math.inf, log_integrand(h, start) + log(relative))


@vectorised(BINARY)
def owens_t(h: Any, a: Any) -> Any:
    value = sign(a) * exp(log_owens_part(with_partials(absolute(h)), 0.0, with_partials(absolute(a))))
    by_h = -0.5 * exp(-0.5 * h * h - LOG_SQRT_2PI) * erf(a * h * math.sqrt(0.5))
    return with_partials(value, (h, by_h), (a, exp(log_integrand(h, a))))
