"""Both real branches of Lambert's W, the inverse of w exp(w)."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.codegen.vector_math import polynomial
from minippl.compiler.ir.calls import routine
from minippl.compiler.ir.ops import exp, log, log1p, select, sqrt, with_partials
from minippl.library.define import vectorised
from minippl.library.elementary import require_argument

_BRANCH_POINT = -math.exp(-1)
_NEAR_BRANCH_POINT = (-1, 1, -1 / 3, 11 / 72, -43 / 540, 769 / 17280)


@routine
def _solve(x: float, side: float) -> float:
    """By Newton's method on w + log(w / x). `side` is 1 for the principal branch and -1 for the other."""
    distance = sqrt(2 * math.e * (x - _BRANCH_POINT))
    if x < -0.25:
        w = polynomial(side * distance, _NEAR_BRANCH_POINT)
    else:
        w = log1p(x) if side > 0 else log(-x) - log(-log(-x))
    if distance > 2e-3 and x != 0 and x < math.inf:
        for _ in range(6):
            w *= (1 + log(x / w)) / (1 + w)
    return select(x == 0 and side < 0, -math.inf, w)


def _branch(x: Any, side: float) -> Any:
    w = _solve(with_partials(x), side)
    return with_partials(w, (x, exp(-w) / (1 + w)))


@vectorised()
def lambert_w0(x: Any) -> Any:
    require_argument(x >= _BRANCH_POINT, "lambert_w0: x", x, "-1/e or more")
    return _branch(x, 1.0)


@vectorised()
def lambert_wm1(x: Any) -> Any:
    require_argument((x >= _BRANCH_POINT) & (x <= 0), "lambert_wm1: x", x, "between -1/e and 0")
    return _branch(x, -1.0)
