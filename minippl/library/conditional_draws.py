"""Exact draws of the conjugate families, and of the scalar ones between any bounds, however far out.

Each of those is log-concave on its own scale (log, logit or plain), so one rejection sampler serves all.
"""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir.arrays import Stored, total
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, is_finite, libm, log, log1p, select, sqrt
from minippl.library import random
from minippl.library.conjugacy import Family
from minippl.library.elementary import log1p_exp

_HUGE, _TINY, _GAP = 1e300, 1e-300, 2.3e-16
_IMPROPER = "a conditional is improper"


@kernel
def draw(family: Family, a: float, b: float, present: float, lower: float, upper: float) -> float:
    """From the family with the statistics (a, b). It rejects if that is improper."""
    if family == Family.NORMAL:
        value = _normal(a, b, present, lower, upper)
    elif family == Family.BETA:
        lower, upper = max(lower, 0.0), min(upper, 1.0)
        alpha, beta = family.parameters(a, b)
        value = _beta(alpha, beta, lower, upper)
    elif family == Family.GAMMA:
        lower = max(lower, 0.0)
        shape, rate = family.parameters(a, b)
        value = _gamma(shape, rate, lower, upper)
    else:
        lower = max(lower, 0.0)
        shape, scale = family.parameters(a, b)
        value = 1 / _gamma(shape, scale, 1 / upper, 1 / abs(lower))
    return strictly_between(value, lower, upper)


@kernel
def strictly_between(value: float, lower: float, upper: float) -> float:
    """A value that has rounded to a bound would have no place on the unconstrained scale."""
    lower, upper = max(lower, -_HUGE), min(upper, _HUGE)
    return min(max(value, lower + max(abs(lower) * _GAP, _TINY)), upper - max(abs(upper) * _GAP, _TINY))


@kernel
def _normal(precision: float, pull: float, present: float, lower: float, upper: float) -> float:
    variance = 1 / precision
    mean = present + select(pull == 0, 0.0, pull * variance)
    value = mean + random.normal() * sqrt(variance)
    if not (lower <= value <= upper and is_finite(value)):
        mode = min(max(mean, lower), upper)
        slope = select(mode == mean, 0.0, pull - precision * (mode - present))
        value = mode + _step_from_mode(lambda d: d * (slope - 0.5 * precision * d), mode, lower, upper)
    return value


@kernel
def _gamma(shape: float, rate: float, lower: float, upper: float) -> float:
    value = random.gamma(shape) / rate if shape > 0 and rate > 0 else math.nan
    if not lower <= value <= upper:
        peak = select(shape > 0, shape / rate, select((shape == 0) & (rate == 0), 1.0, 0.0))
        mode = min(max(peak, lower), upper)
        step = _step_from_mode(
            lambda d: shape * d - select(rate > 0, rate * mode * libm("expm1", d), 0.0),
            log(mode), log(lower), log(upper),
        )  # fmt: skip
        value = mode * exp(step)
    return value


@kernel
def _beta(first: float, second: float, lower: float, upper: float) -> float:
    value = random.beta(first, second) if first > 0 and second > 0 else math.nan
    if not lower <= value <= upper:
        both = first + second
        require(both >= 0, _IMPROPER)
        mode = min(max(select(first > 0, first / max(both, first), 0.0), lower), upper)
        odds = _logit(mode)
        step = _step_from_mode(
            lambda d: first * d - both * _growth(mode, odds, d), odds, _logit(lower), _logit(upper)
        )
        value = 1 / (1 + exp(-(odds + step)))
    return value


def _logit(p: Any) -> Any:
    return log(p) - log1p(-p)


@kernel
def _growth(p: float, odds: float, step: float) -> float:
    """log(1 + exp(odds + step)) - log(1 + exp(odds)), where `odds` is the logit of p."""
    return log1p(p * libm("expm1", step)) if abs(step) < 1 else log1p_exp(odds + step) - log1p_exp(odds)


@kernel
def _step_from_mode(drop: Any, mode: float, lower: float, upper: float) -> float:
    """A draw of d with the concave log density `drop(d)`, which is highest at `drop(0) = 0`.

    The envelope is flat until the log density has dropped by 1 or more, and follows the chord from there.
    """
    require(is_finite(mode) & (lower <= upper), _IMPROPER)
    left, left_fall, left_tail = _flank(lambda d: drop(-d), mode - lower)
    right, right_fall, right_tail = _flank(drop, upper - mode)
    while True:
        spot = random.uniform() * (left_tail + left + right + right_tail) - left_tail - left
        step, envelope = spot, 0.0
        if spot < -left or spot > right:
            fall = select(spot < 0, left_fall, right_fall)
            beyond = 1 + random.exponential() / fall
            step, envelope = select(spot < 0, -left, right) * beyond, -fall * beyond
        if lower - mode <= step <= upper - mode and not drop(step) < envelope - random.exponential():
            return step


@kernel
def _flank(drop: Any, room: float) -> Any:
    """The length of the envelope's flat part on one side, the fall at its end, and the mass beyond it."""
    reach = min(1.0, room)
    while reach < min(room, _HUGE) and drop(reach) > -1:
        reach = min(2 * reach, room)
    while reach > _TINY and drop(reach / 2) < -1:
        reach /= 2
    require(reach < _HUGE, _IMPROPER)
    fall = -drop(reach)
    return reach, fall, select((reach < room) & (fall > 0), reach * exp(-fall) / fall, 0.0)


@kernel
def draw_whole(family: Family, out: Stored, a: Stored, b: Stored) -> None:
    """Fill a simplex or a covariance matrix. `a` is laid out like it, and counts in its first element."""
    if family == Family.DIRICHLET:
        _dirichlet(out, *family.parameters(0.0, b))
    else:
        out[:] = _covariance(family, *family.parameters(a[0, 0], b, a.shape[0]))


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


def _covariance(family: Family, freedom: Any, scale: Any) -> Any:
    from minippl.library.linalg.cholesky import inverse_spd
    from minippl.library.multivariate import covariance

    require(freedom > scale.shape[0] - 1, "")
    return getattr(covariance, family).draw(freedom, inverse_spd(scale) if family.inverts_scale else scale)
