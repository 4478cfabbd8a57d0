"""Functions of scalars and their derivatives, against mpmath."""

import math
from math import inf, nan

import mpmath as mp
import numpy as np
import pytest
from scipy.special import betaincinv
from support.scalars import REJECTS, Calls, assert_same, precisely

import minippl

LINE = [-30.0, -2.3, -0.39, -1e-9, 0.2, 0.41, 1.7, 25.0]
POSITIVE = [1e-12, 0.3, 1.6, 7.9, 8.1, 150.0]
UNIT = [1e-12, 0.2, 0.5 + 1e-9, 0.55, 0.9, 1 - 1e-9]
POLES = [-20.3, -1.5, -1e-3, *POSITIVE]
PAIRS = [(0.3, 2.5), (9.0, 0.01), (12.0, 40.0)]
ORDERS = [(0, 0.4), (1, 7.5), (-3, 2.0), (12, 0.7), (12, 11.5), (5, 90.0), (40, 300.0)]


def expit(x):
    return 1 / (1 + mp.exp(-x))


def quantile(log_p):
    return mp.findroot(lambda z: mp.log(mp.ncdf(z)) - log_p, -mp.sqrt(-2 * log_p) + 1, solver="newton")


def inc_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def inv_inc_beta(a, b, p):
    start = mp.mpf(betaincinv(float(a), float(b), float(p)))
    return mp.findroot(lambda x: inc_beta(a, b, x) / p - 1, (start, start * (1 + 1e-12)))


def owens_t(h, a):
    part = mp.quad(lambda x: mp.exp(-h * h * x * x / 2) / (1 + x * x), [0, a / 8, a], method="gauss-legendre")
    return part * mp.exp(-h * h / 2) / (2 * mp.pi)


def lgamma(x):
    return mp.re(mp.loggamma(x))


def lmgamma(n, x):
    return n * (n - 1) * mp.log(mp.pi) / 4 + sum(lgamma(x - j / 2) for j in range(n))


TABLE = {
    "exp": (mp.exp, LINE), "exp2": (lambda x: 2**x, LINE), "expm1": (mp.expm1, LINE),
    "log": (mp.log, POSITIVE), "log2": (lambda x: mp.log(x, 2), POSITIVE), "log10": (mp.log10, POSITIVE),
    "log1p": (mp.log1p, [-0.9, *POSITIVE]), "log1m": (lambda x: mp.log1p(-x), UNIT),
    "sqrt": (mp.sqrt, POSITIVE), "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), LINE),
    "square": (lambda x: x * x, LINE), "inv": (lambda x: 1 / x, LINE), "abs": (abs, LINE),
    "inv_sqrt": (lambda x: x**-0.5, POSITIVE), "inv_square": (lambda x: x**-2, LINE),
    "sin": (mp.sin, LINE), "cos": (mp.cos, LINE), "tan": (mp.tan, LINE), "atan": (mp.atan, LINE),
    "asin": (mp.asin, UNIT), "acos": (mp.acos, UNIT), "atanh": (mp.atanh, UNIT),
    "sinh": (mp.sinh, LINE), "cosh": (mp.cosh, LINE), "tanh": (mp.tanh, [0.0, *LINE]),
    "asinh": (mp.asinh, LINE), "acosh": (mp.acosh, [1.001, 40.0]),
    "atan2": (mp.atan2, [(1.0, -2.0), (-0.3, 0.5)]), "hypot": (mp.hypot, [(3.0, -4.0), (1e200, 1e200)]),
    "inv_logit": (expit, [0.0, *LINE]), "logit": (lambda p: mp.log(p / (1 - p)), [0.5, *UNIT]),
    "log1p_exp": (lambda x: mp.log1p(mp.exp(x)), [0.0, 800.0, *LINE]),
    "log_inv_logit": (lambda x: mp.log(expit(x)), [0.0, -800.0, *LINE]),
    "log1m_inv_logit": (lambda x: mp.log(expit(-x)), LINE),
    "inv_cloglog": (lambda x: -mp.expm1(-mp.exp(x)), LINE[:-1]),
    "log1m_exp": (lambda x: mp.log(-mp.expm1(x)), LINE[:4]),
    "log_sum_exp": (lambda a, b: mp.log(mp.exp(a) + mp.exp(b)), [(1.0, 1.0), (900.0, 903.0), (-1.0, -20.0)]),
    "log_diff_exp": (lambda a, b: mp.log(mp.exp(a) - mp.exp(b)), [(903.0, 900.0), (1e-9, 0.0), (0.0, -40.0)]),
    "log_inv_logit_diff": (lambda a, b: mp.log(expit(a) - expit(b)), [(1.0, -2.0), (41.0, 40.0)]),
    "log_mix": (
        lambda p, a, b: mp.log(p * mp.exp(a) + (1 - p) * mp.exp(b)),
        [(0.3, -1.0, -1.0), (0.3, -900.0, -902.0), (0.99, -5.0, 2.0), (0.0, -1.0, -2.0), (1.0, -3.0, -2.0)],
    ),
    "lmultiply": (lambda a, b: a * mp.log(b), [(0.0, 2.0), *PAIRS]),
    "binary_log_loss": (lambda y, p: -mp.log(p if y else 1 - p), [(0, 0.2), (1, 0.2)]),
    "fmin": (min, PAIRS), "fmax": (max, PAIRS), "fdim": (lambda a, b: max(a - b, 0), PAIRS),
    "fmod": (lambda a, b: a - b * int(a / b), [(7.5, 2.0), (-7.5, 2.0)]),
    "fma": (lambda a, b, c: a * b + c, [(2.0, -3.5, 0.25)]),
    "ldexp": (mp.ldexp, [(1.5, 3), (-3.0, -1000)]),
    "floor": (mp.floor, [-2.3, 1.7]), "ceil": (mp.ceil, [-2.3, 1.7]), "trunc": (int, [-2.7, 1.7]),
    "round": (mp.nint, [-2.7, 0.49999999999999994, 1.2]), "step": (lambda x: int(x > 0), [-1.0, 2.0]),
    "erf": (mp.erf, LINE[1:-1]), "erfc": (mp.erfc, LINE[1:]),
    "Phi": (mp.ncdf, [0.0, -8.0, 5.0, *LINE[:-1]]),
    "Phi_approx": (lambda x: expit(0.07056 * x**3 + 1.5976 * x), LINE[1:-1]),
    "inv_Phi": (lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1), [0.5, *UNIT]),
    "std_normal_qf": (lambda p: quantile(mp.log(p)), [1e-300]),
    "std_normal_log_qf": (quantile, [-1e5, -40.0, -2.0, -0.1]),
    "inv_erfc": (lambda x: mp.erfinv(1 - x), [1e-9, 0.9, 1.7]),
    "owens_t": (owens_t, [(0.0, 1.0), (0.5, -0.3), (-2.0, 5.0), (9.0, 0.8), (1.0, 1e-9), (1.0, 0.0)]),
    "lgamma": (lgamma, [1e200, *POLES]), "tgamma": (mp.gamma, POLES),
    "digamma": (mp.digamma, POLES), "trigamma": (lambda x: mp.polygamma(1, x), POLES),
    "lmgamma": (lmgamma, [(3, 2.2)]),
    "beta": (mp.beta, PAIRS),
    "lbeta": (lambda a, b: mp.log(mp.beta(a, b)), [(1e15, 2.5), (3.0, 3.0), *PAIRS]),
    "lchoose": (lambda n, k: mp.log(mp.binomial(n, k)), [(9.0, 5.5), (1e12, 3.0), (5.5, 5.9), (6.0, 0.0)]),
    "choose": (mp.binomial, [(0, 0), (5, 7), (33, 16), (60_000, 59_998)]),
    "rising_factorial": (mp.rf, [(2.5, 0), (2.5, 6), (-2.0, 4)]),
    "falling_factorial": (mp.ff, [(2.5, 6), (7.0, 3)]),
    "log_rising_factorial": (lambda x, n: mp.log(mp.rf(x, n)), [(1e14, 3.0), (5.0, -4.5), (2.0, 0.0)]),
    "log_falling_factorial": (lambda x, n: mp.log(mp.ff(x, n)), [(1e14, 3.0), (5.0, 5.5), (2.0, -1.5)]),
    "gamma_p": (lambda a, x: mp.gammainc(a, 0, x, regularized=True), [(2.0, 1.0), (2.0, 3.0), *PAIRS]),
    "gamma_q": (lambda a, x: mp.gammainc(a, x, regularized=True), [(3.0, 200.0), (500.0, 490.0), *PAIRS]),
    "inc_beta": (inc_beta, [(2.0, 3.0, 0.2), (0.3, 0.5, 0.9), (400.0, 250.0, 0.6), (1.0, 1.0, 0.5)]),
    "inv_inc_beta": (inv_inc_beta, [(2.0, 3.0, 0.2), (0.3, 0.5, 0.9), (40.0, 25.0, 1e-30), (0.05, 9.0, 0.1)]),
    "bessel_first_kind": (mp.besselj, [(3, -2.0), (1, 0.0), *ORDERS]),
    "bessel_second_kind": (mp.bessely, ORDERS[:4]),
    "modified_bessel_first_kind": (mp.besseli, [(3, -2.0), (1, 0.0), *ORDERS]),
    "modified_bessel_second_kind": (mp.besselk, [(1, 1e-9), *ORDERS[:4], ORDERS[-1]]),
    "log_modified_bessel_first_kind": (
        lambda v, x: mp.log(mp.besseli(v, x)),
        [(0.0, 1e-5), (-0.5, 2.0), (2.5, 33.0), (2.5, 33.2), (300.0, 2.0), (90.0, 2000.0), (1.0, 1e9)],
    ),
    "lambert_w0": (mp.lambertw, [-0.36787, -0.3, -0.2, 0.0, 1e300, *POSITIVE]),
    "lambert_wm1": (lambda x: mp.lambertw(x, -1), [-0.36787, -0.3, -0.24, -1e-200]),
    "hypergeometric_1F0": (lambda a, z: mp.hyper([a], [], z), [(2.5, -0.4)]),
    "hypergeometric_2F1": (
        mp.hyp2f1,
        [(1.5, 0.7, 2.2, 0.9), (1.5, 0.7, 2.2, -30.0), (-3.0, 2.0, 1.5, 0.4),
         (0.0, 2.0, 1.5, 0.4), (1.0, 1.0, 2.0, 0.0)],
    ),
    "hypergeometric_3F2([{}, {}, {}]', [{}, {}]', {})": (mp.hyp3f2, [(1.0, 2.5, 0.3, 4.0, 1.2, -0.6)]),
    "hypergeometric_pFq([{}]', [{}, {}]', {})": (mp.hyp1f2, [(1.5, 0.4, 3.0, 60.0), (1.5, -2.5, 3.0, -4.0)]),
}  # fmt: skip

EDGES = [
    ("log_sum_exp", (-inf, -inf), -inf), ("log_sum_exp", (-inf, 2.0), 2), ("log_sum_exp", (inf, inf), inf),
    ("log_sum_exp", (1.0, nan), nan), ("log_diff_exp", (1.0, 1.0), -inf), ("log_diff_exp", (1.0, -inf), 1),
    ("log_diff_exp", (-inf, -inf), -inf), ("log_diff_exp", (1.0, 2.0), nan), ("log1m_exp", (0.0,), -inf),
    ("log_mix", (0.0, 0.0, -2000.0), -2000), ("log_mix", (0.5, -inf, -inf), -inf),
    ("log_mix", (0.5, -inf, 0.0), -math.log(2)), ("log_mix", (1.5, 0.0, 0.0), REJECTS),
    ("lmultiply", (0.0, 0.0), 0), ("log1m", (2.0,), REJECTS), ("log1p", (-1.0,), -inf), ("log", (-1.0,), nan),
    ("logit", (0.0,), -inf), ("logit", (1.0,), inf), ("logit", (1.5,), nan), ("logit", (-0.5,), nan),
    ("inv_logit", (-inf,), 0), ("inv_logit", (inf,), 1), ("expm1", (-inf,), -1), ("tanh", (inf,), 1),
    ("tanh", (nan,), nan), ("fmin", (nan, 2.0), 2), ("fmax", (2.0, nan), 2), ("step", (0.0,), 1),
    ("round", (2.5,), 3), ("round", (-0.5,), -1), ("round", (inf,), inf), ("int_step", (0.0,), 0),
    ("is_nan", (nan,), 1), ("is_inf", (-inf,), 1), ("is_inf", (nan,), 0), ("abs({}) %/% 2", (-7,), 3),
    ("to_int({} / 2.0)", (-7,), -3), ("to_int({} * 1e9)", (7,), REJECTS), ("choose", (34, 17), REJECTS),
    ("Phi", (-inf,), 0), ("Phi", (inf,), 1), ("inv_Phi", (0.0,), -inf), ("inv_Phi", (1.0,), inf),
    ("inv_Phi", (1.5,), REJECTS), ("std_normal_log_qf", (0.0,), inf), ("lgamma", (0.0,), inf),
    ("lgamma", (-3.0,), inf), ("lgamma", (inf,), inf), ("lgamma", (1.0,), 0), ("lgamma", (nan,), nan),
    ("digamma", (-1.0,), nan), ("tgamma", (0.0,), REJECTS), ("lbeta", (0.0, 1.0), inf),
    ("lchoose", (3.0, 4.0), -inf), ("lchoose", (3.0, -1.0), -inf), ("lchoose", (3.0, 5.0), REJECTS),
    ("gamma_p", (2.0, 0.0), 0), ("gamma_q", (2.0, inf), 0), ("gamma_q", (nan, 1.0), nan),
    ("inc_beta", (2.0, 3.0, 0.0), 0), ("inc_beta", (2.0, 3.0, 1.0), 1), ("inv_inc_beta", (2.0, 3.0, 1.0), 1),
    ("owens_t", (0.0, inf), 0.25), ("lambert_w0", (-math.exp(-1),), -1), ("lambert_wm1", (0.5,), REJECTS),
    ("bessel_first_kind", (2, nan), nan), ("modified_bessel_second_kind", (2, nan), nan),
    ("log_modified_bessel_first_kind", (0.0, 0.0), 0), ("hypergeometric_2F1", (1.0, 1.0, 2.0, 1.5), REJECTS),
    ("hypergeometric_2F1", (-2.0, 1.0, 1.0, 3.0), 4), ("hypergeometric_2F1", (1.0, 1.0, 6.0, 1.0), 1.25),
    ("hypergeometric_pFq([{}]', [{}, {}]', {})", (1.5, 0.4, 3.0, -900.0), REJECTS),
    ("pi", (), math.pi), ("e", (), math.e), ("log2", (), math.log(2)), ("negative_infinity", (), -inf),
]  # fmt: skip


def points_of(name):
    return [each if isinstance(each, tuple) else (each,) for each in TABLE[name][1]]


CALLS = Calls([(name, points_of(name)[0]) for name in TABLE] + [each[:2] for each in EDGES])


@pytest.mark.parametrize("name", TABLE)
def test_values_and_derivatives_equal_mpmath(name):
    for point in points_of(name):
        (value, slopes), (exact, exact_slopes) = CALLS(name, *point), precisely(TABLE[name][0], point)
        assert value == pytest.approx(exact, rel=1e-12, abs=0 if exact else 1e-14), point
        assert slopes == pytest.approx(exact_slopes, rel=1e-10, abs=1e-18 * min(abs(exact) or 1e4, 1e4)), (
            point
        )


@pytest.mark.parametrize(("name", "point", "expected"), EDGES)
def test_edges(name, point, expected):
    assert_same(CALLS(name, *point)[0], expected)


def test_a_vector_loop_agrees_with_single_calls():
    names = ["lgamma", "digamma", "Phi", "tanh", "log1p_exp", "expm1"]
    terms = " + ".join(f"sum({name}(x))" for name in names)
    model = minippl.Model(f"data {{ int N; }} parameters {{ vector[N] x; }} model {{ target += {terms}; }}")
    x = np.random.default_rng(0).normal(0, 4, 21)
    value, gradient = model.condition({"N": len(x)}).log_density_gradient(x)
    singles = [[CALLS(name, each) for name in names] for each in x.tolist()]
    assert value == pytest.approx(sum(each[0] for row in singles for each in row), rel=1e-12)
    assert gradient == pytest.approx([sum(each[1][0] for each in row) for row in singles], rel=1e-12)
