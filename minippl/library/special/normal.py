"""The error function, and the standard normal's cdf and quantiles."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.codegen.vector_math import polynomial
from minippl.compiler.ir.builder import known
from minippl.compiler.ir.calls import routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import absolute, eq, exp, libm, log, real, select, sqrt, with_partials
from minippl.library.define import vectorised
from minippl.library.elementary import LOG_2, LOG_SQRT_2PI, inv_logit, log1m_exp, require_argument

_SQRT_HALF, _PEAK = math.sqrt(0.5), math.exp(-LOG_SQRT_2PI)
# (1 + 2x) exp(x^2) erfc(x) in powers of (x - 3.75) / (x + 3.75), fitted at 24 Chebyshev nodes for x >= 0.
_SCALED_ERFC = [
    1.2375126308378275, -0.14024059858554702, 0.003585415485479575, 0.08227673849014977,
    -0.10880393014246645, 0.09230432116025894, -0.05869339857631061, 0.028362277420377335,
    -0.00974657968596217, 0.001755625843431864, 0.000293714390578856, -0.00029015404203352704,
    5.164649341002877e-05, 2.2384138525656757e-05, -1.1437980374495534e-05, -9.733875167494142e-07,
    1.7419011945194367e-06, -5.741076073013916e-08, -2.4851108650210706e-07, 2.3398534313040898e-08,
    3.195398612057818e-08, -3.798189797736207e-09, -2.618520156503145e-09, 3.2052623379289157e-10,
]  # fmt: skip


def _scaled_tail(z: Any) -> Any:
    """Phi(-|z|) exp(z^2 / 2), which neither underflows nor needs a branch."""
    x = absolute(z) * _SQRT_HALF
    return polynomial(1 - 7.5 / (x + 3.75), _SCALED_ERFC) / (2 + 4 * x)


def _bell(z: Any) -> Any:
    return exp(-0.5 * z * z)


def _cdf_parts(z: Any) -> tuple[Any, Any]:
    """log Phi(z), plus z^2 / 2 if z is negative; and the slope of log Phi."""
    scaled = _scaled_tail(z)
    tail = scaled * _bell(z)
    mass = select(z < 0, scaled, 1 - tail)
    rounding = select(z < 0, 0.0, (1 - mass) - tail)  # with it, one log does the work of log1p as well
    return log(mass) + rounding, _PEAK * select(z < 0, 1.0, _bell(z)) / mass


def log_phi(z: Any) -> Any:
    if known(z) == 0:  # as in a half-normal prior
        return real(-LOG_2)
    value, slope = _cdf_parts(z)
    return with_partials(value - select(z < 0, 0.5 * z * z, 0.0), (z, slope))


def log_scaled_phi(z: Any) -> Any:
    """log Phi(z) + z^2 / 2."""
    value, slope = _cdf_parts(z)
    far_slope = polynomial(1 / (z * z), (-1, 2, -10, 74, -706)) / z  # where slope + z would cancel
    return with_partials(value + select(z < 0, 0.0, 0.5 * z * z), (z, select(z < -50, far_slope, slope + z)))


@vectorised(name="Phi")
def phi(z: Any) -> Any:
    tail = _scaled_tail(z) * _bell(z)
    return with_partials(select(eq(z, 0), 0.5, select(z < 0, tail, 1 - tail)), (z, _PEAK * _bell(z)))


@vectorised(name="Phi_approx")
def phi_approx(z: Any) -> Any:
    return inv_logit(z * (0.07056 * z * z + 1.5976))


@vectorised()
def erf(x: Any) -> Any:
    return with_partials(libm("erf", x), (x, 2 / math.sqrt(math.pi) * exp(-x * x)))


@vectorised()
def erfc(x: Any) -> Any:
    return with_partials(libm("erfc", x), (x, -2 / math.sqrt(math.pi) * exp(-x * x)))


@routine
def _lower_quantile(log_p: float) -> float:
    """For p <= 1/2: Newton's method from Hastings' approximation (Abramowitz and Stegun, 26.2.23)."""
    t = sqrt(-2 * log_p)
    z = polynomial(t, (2.515517, 0.802853, 0.010328)) / polynomial(t, (1, 1.432788, 0.189269, 0.001308)) - t
    for _ in range(3):
        z -= (log_phi(z) - log_p) / _cdf_parts(z)[1]
    return select(t == math.inf, -t, z)


@vectorised()
@kernel
def std_normal_log_qf(log_p: float) -> float:
    require_argument(log_p <= 0, "std_normal_log_qf: x", log_p, "0 or less")
    is_upper = log_p > -LOG_2
    z = select(is_upper, -1, 1) * _lower_quantile(log1m_exp(log_p) if is_upper else log_p)
    return with_partials(z, (log_p, 1 / _cdf_parts(z)[1]))


@vectorised(name=["inv_Phi", "std_normal_qf"])
@kernel
def inv_phi(p: float) -> float:
    require_argument(0 <= p <= 1, "inv_Phi: p", p, "between 0 and 1")
    z = select(p > 0.5, -1, 1) * _lower_quantile(log(min(p, 1.0 - p)))
    if abs(p - 0.5) < 0.1:  # log(p) has lost the digits that a quantile near 0 needs
        z = select(p == 0.5, 0.0, z - (0.5 * erf(z * _SQRT_HALF) - (p - 0.5)) / (_PEAK * _bell(z)))
    return with_partials(z, (p, 1 / (_PEAK * _bell(z))))


@vectorised()
def inv_erfc(x: Any) -> Any:
    require_argument((x >= 0) & (x <= 2), "inv_erfc: x", x, "between 0 and 2")
    return -_SQRT_HALF * inv_phi(0.5 * x)
