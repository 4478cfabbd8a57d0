"""Densities and tails: against SciPy in the bulk, against mpmath far out, and at the edges."""

import math
from math import inf

import mpmath as mp
import numpy as np
import pytest
from scipy import stats
from support.distributions import FAMILIES
from support.scalars import REJECTS, Calls, assert_same, precisely, real_positions

import minippl
from minippl.library.registry import lookup


def forms(name):
    family = FAMILIES[name]
    found = {"_lpmf": "logpmf"} if family.is_discrete else {"_lpdf": "logpdf"}
    return found | ({"_lcdf": "logcdf", "_lccdf": "logsf"} if family.has_tails else {})


def gamma_tail(a, x, is_upper):
    return mp.log(mp.gammainc(a, *((x, mp.inf) if is_upper else (0, x)), regularized=True))


def beta_tail(a, b, x):
    return mp.log(mp.betainc(a, b, 0, x, regularized=True))


def neg_binomial_2(n, mu, phi):
    return mp.log(mp.binomial(n + phi - 1, n) * (mu / (mu + phi)) ** n * (phi / (mu + phi)) ** phi)


def student_t(y, nu, mu, sigma):
    return -(nu + 1) / 2 * mp.log1p(((y - mu) / sigma) ** 2 / nu) - mp.log(
        mp.beta(nu / 2, 0.5) * nu**0.5 * sigma
    )


def beta_binomial(n, trials, a, b):
    return mp.binomial(trials, n) * mp.beta(n + a, trials - n + b) / mp.beta(a, b)


def beta_neg_binomial(n, r, a, b):
    return mp.binomial(n + r - 1, n) * mp.beta(a + r, b + n) / mp.beta(a, b)


def overshoot(y, mu, sigma, rate):
    return mp.exp(rate * (mu - y) + (rate * sigma) ** 2 / 2) * mp.ncdf((y - mu) / sigma - rate * sigma)


def skew_normal_cdf(y, xi, omega, alpha):
    z = (y - xi) / omega
    steps = [each / (abs(z) * (1 + alpha**2)) for each in (0, 5, 200)]
    top = mp.npdf(z) * mp.ncdf(alpha * z)
    relative = mp.quad(
        lambda t: mp.npdf(z - t) * mp.ncdf(alpha * (z - t)) / top, steps, method="gauss-legendre"
    )
    return mp.log(2 * top * relative)


def von_mises_arc(start, stop, mu, kappa):
    top = max(mp.cos(start - mu), mp.cos(stop - mu))
    area = mp.quad(lambda t: mp.exp(kappa * (mp.cos(t - mu) - top)), [start, stop], method="gauss-legendre")
    return mp.log(area / (2 * mp.pi * mp.besseli(0, kappa))) + kappa * top


def wiener(y, alpha, tau, beta, delta, sd=0):
    t, gap = y - tau, alpha * (1 - beta)
    images = sum((gap + 2 * k * alpha) * mp.npdf((gap + 2 * k * alpha) / mp.sqrt(t)) for k in range(-60, 60))
    drift = (sd**2 * gap**2 + 2 * gap * delta - delta**2 * t) / (2 * (1 + sd**2 * t))
    return mp.log(images / t**1.5 / mp.sqrt(1 + sd**2 * t)) + drift


FAR = [
    ("normal_lcdf", lambda *a: mp.log(mp.ncdf(*a)), [(-45.0, 0.0, 1.0), (9.0, 0.5, 1.0), (-1e6, 0.0, 2.0)]),
    ("normal_lccdf", lambda y, m, s: mp.log(mp.ncdf(m, y, s)), [(45.0, 0.0, 1.0), (1.0, 1.0, 2.0)]),
    ("lognormal_lcdf", lambda y, m, s: mp.log(mp.ncdf(mp.log(y), m, s)), [(1e-200, 0.0, 1.0)]),
    ("student_t_lpdf", student_t, [(1.5, 1e12, 0.0, 1.0), (1e100, 0.01, 0.0, 1.0), (-1e250, 3.0, 0.0, 2.0)]),
    (
        "student_t_lccdf",
        lambda y, nu, m, s: beta_tail(nu / 2, 0.5, nu / (nu + ((y - m) / s) ** 2)) - mp.log(2),
        [(1e100, 3.0, 0.0, 1.0), (60.0, 2000.0, 0.0, 1.0), (1e-9, 5.0, 0.0, 1.0), (1e250, 2.5, 1.0, 3.0)],
    ),
    ("cauchy_lpdf", lambda y, m, s: student_t(y, mp.mpf(1), m, s), [(1e250, 0.0, 2.0)]),
    (
        "cauchy_lcdf",
        lambda y, m, s: mp.log(mp.atan2(s, m - y) / mp.pi),
        [(-1e18, 0.0, 1.0), (1e18, 0.0, 2.0), (-1e250, 0.0, 3.0)],
    ),
    (
        "logistic_lccdf",
        lambda y, m, s: -mp.log1p(mp.exp((y - m) / s)),
        [(900.0, 0.0, 1.0), (-50.0, 0.0, 1.0)],
    ),
    ("gumbel_lccdf", lambda y, m, s: mp.log(-mp.expm1(-mp.exp((m - y) / s))), [(900.0, 0.0, 1.0)]),
    (
        "weibull_lcdf",
        lambda y, a, s: mp.log(-mp.expm1(-((y / s) ** a))),
        [(1e-9, 50.0, 1.0), (30.0, 1.0, 1.0)],
    ),
    ("exponential_lcdf", lambda y, b: mp.log(-mp.expm1(-y * b)), [(1e-30, 2.0), (20.0, 2.0)]),
    (
        "gamma_lcdf",
        lambda y, a, b: gamma_tail(a, y * b, False),
        [(1e-8, 90.0, 1.0), (0.5, 1e-3, 1.0), (60.0, 3.0, 1.0)],
    ),
    (
        "gamma_lccdf",
        lambda y, a, b: gamma_tail(a, y * b, True),
        [(1e9, 2.0, 3.0), (0.5, 1e-3, 1.0), (3000.0, 3000.0, 1.0), (0.8, 1e-20, 1.0), (0.01, 9e-7, 2.0)],
    ),
    ("inv_gamma_lcdf", lambda y, a, b: gamma_tail(a, b / y, True), [(1e-4, 3.0, 2.0)]),
    ("poisson_lcdf", lambda n, rate: gamma_tail(n + 1, rate, True), [(2, 5000.0)]),
    ("poisson_lccdf", lambda n, rate: gamma_tail(n + 1, rate, False), [(900, 2.0)]),
    (
        "beta_lcdf",
        lambda x, a, b: beta_tail(a, b, x),
        [(1e-9, 80.0, 3.0), (1e-9, 2.0, 1e9), (0.3, 1e-3, 2e-3)],
    ),
    (
        "beta_lccdf",
        lambda x, a, b: beta_tail(b, a, 1 - x),
        [(0.9, 3.0, 900.0), (1e-12, 2.0, 3.0), (0.2, 1e-20, 1.5), (0.4, 2e-7, 0.3)],
    ),
    (
        "binomial_lcdf",
        lambda n, trials, p: beta_tail(trials - n, n + 1, 1 - p),
        [(3, 5000, 0.5), (0, 9, 1e-20)],
    ),
    ("bernoulli_lpmf", lambda y, p: mp.log1p(-p), [(0, 1e-20), (0, 3e-9)]),
    ("bernoulli_logit_lpmf", lambda y, a: -mp.log1p(mp.exp(-a)), [(1, -800.0), (1, 50.0)]),
    (
        "neg_binomial_2_lpmf",
        neg_binomial_2,
        [(7, 3.0, 1e16), (7, 3.0, 1e-12), (0, 1e-9, 2.0), (5, 1e12, 2.0)],
    ),
    (
        "neg_binomial_2_lcdf",
        lambda n, mu, phi: mp.log(sum(mp.exp(neg_binomial_2(k, mu, phi)) for k in range(n + 1))),
        [(7, 3.0, 1e16), (2, 3.0, 1e16), (4, 1e7, 200.0)],
    ),
    ("beta_binomial_lpmf", lambda *a: mp.log(beta_binomial(*a)), [(3, 10, 2e13, 5e13)]),
    (
        "beta_binomial_lccdf",
        lambda n, trials, a, b: mp.log(sum(beta_binomial(k, trials, a, b) for k in range(n + 1, trials + 1))),
        [(990, 1000, 2.0, 800.0), (3, 10, 2e9, 5e9), (0, 10, 0.01, 0.02)],
    ),
    (
        "beta_neg_binomial_lccdf",
        lambda n, r, a, b: mp.log(1 - sum(beta_neg_binomial(k, r, a, b) for k in range(n + 1))),
        [(150, 2.0, 12.0, 1.5), (40, 3.0, 0.05, 2.0)],
    ),
    ("skew_normal_lcdf", skew_normal_cdf, [(-12.0, 0.0, 1.0, 5.0)]),
    (
        "exp_mod_normal_lpdf",
        lambda *a: mp.log(a[3] * overshoot(*a)),
        [(0.5, 0.0, 1.0, 3e3), (1e6, 0.0, 1.0, 2.0)],
    ),
    (
        "exp_mod_normal_lcdf",
        lambda *a: mp.log(mp.ncdf(*a[:3]) - overshoot(*a)),
        [(-60.0, 0.0, 1.0, 0.5), (30.0, 0.0, 1.0, 1.0), (0.7, 0.0, 2.0, 1e-20), (-400.0, 0.0, 1.0, 1e-3)],
    ),
    (
        "von_mises_lpdf",
        lambda y, mu, k: k * mp.cos(y - mu) - mp.log(2 * mp.pi * mp.besseli(0, k)),
        [(1e-4, 0.0, 1e8), (7.0, 0.0, 29.0), (1.0, 0.0, 0.0)],
    ),
    ("von_mises_lcdf", lambda y, *a: von_mises_arc(-mp.pi, y, *a), [(1.0, 0.0, 2.0), (-2.0, 7.0, 90.0)]),
    ("von_mises_lccdf", lambda y, *a: von_mises_arc(y, mp.pi, *a), [(-2.5, -1.0, 0.5), (0.5, 0.5, 9.0)]),
    ("wiener_lpdf", wiener, [(y, 1.3, 0.2, 0.3, 0.8) for y in (0.201, 0.6, 1.04, 1.05, 9.0)]),
    ("wiener_lpdf", wiener, [(0.9, 2.0, 0.1, 0.8, -1.5, 0.7)]),
]

EDGES = [
    ("binomial_lpmf", (4, 4, 1.0), 0, [4]),
    ("binomial_lpmf", (0, 4, 0.0), 0, [-4]),
    ("binomial_lpmf", (0, 0, 0.5), 0, [0]),
    ("poisson_lpmf", (0, 0.0), 0, [-1]),
    ("poisson_log_lpmf", (0, -inf), 0, [0]),
    ("bernoulli_lpmf", (0, 0.0), 0, [-1]),
    ("bernoulli_lpmf", (1, 1.0), 0, [1]),
    ("bernoulli_logit_lpmf", (1, inf), 0, [0]),
    ("exponential_lpdf", (0.0, 2.0), math.log(2), [-2, 0.5]),
    ("student_t_lcdf", (0.0, 1.0, 0.0, 1.0), -math.log(2), [2 / math.pi, 0, -2 / math.pi, 0]),
    ("cauchy_lccdf", (0.0, 0.0, 1.0), -math.log(2), [-2 / math.pi, 2 / math.pi, 0]),
    ("double_exponential_lcdf", (0.0, 0.0, 1.0), -math.log(2), [1, -1, 0]),
    ("normal_lcdf", (inf, 0.0, 1.0), 0, [0, 0, 0]),
    ("skew_normal_lcdf", (-1e5, 0.0, 1.0, 3e4), -5e9 * (1 + 9e8), None),
    ("gamma_lccdf", (0.0, 2.0, 3.0), 0, [0, 0, 0]),
    ("weibull_lccdf", (0.0, 0.5, 3.0), 0, [0, 0, 0]),
    ("weibull_lcdf", (1e30, 20.0, 3.0), 0, [0, 0, 0]),
    ("binomial_lcdf", (4, 4, 0.3), 0, [0]),
    ("binomial_lccdf", (-1, 4, 0.3), 0, [0]),
    ("binomial_lcdf", (2, 4, 0.0), 0, [0]),
    ("poisson_lcdf", (2, 0.0), 0, [0]),
    ("beta_lpdf", (0.0, 1.0, 3.0), math.log(3), None),
    ("beta_lpdf", (1.0, 3.0, 1.0), math.log(3), None),
    ("chi_square_lpdf", (0.0, 2.0), -math.log(2), None),
    ("weibull_lpdf", (0.0, 1.0, 3.0), -math.log(3), None),
    ("uniform_lpdf", (2.0, 0.0, 2.0), -math.log(2), None),
    ("von_mises_lcdf", (math.pi, 1.0, 2.0), 0, None),
]
IMPOSSIBLE = [
    ("binomial_lpmf", (3, 4, 1.0)), ("poisson_lpmf", (1, 0.0)), ("poisson_lpmf", (1, inf)),
    ("poisson_log_lpmf", (1, inf)), ("bernoulli_lpmf", (1, 0.0)), ("beta_binomial_lpmf", (5, 4, 1.0, 1.0)),
    ("discrete_range_lpmf", (5, 1, 4)), ("uniform_lpdf", (3.0, 0.0, 2.0)), ("normal_lpdf", (inf, 0.0, 1.0)),
    ("lognormal_lpdf", (0.0, 0.0, 1.0)), ("inv_gamma_lpdf", (-1.0, 2.0, 1.0)), ("beta_lpdf", (0.0, 2.0, 2.0)),
    ("pareto_lpdf", (1.0, 2.0, 1.0)), ("weibull_lpdf", (-1.0, 2.0, 1.0)), ("gamma_lcdf", (0.0, 2.0, 1.0)),
    ("normal_lccdf", (inf, 0.0, 1.0)), ("poisson_lcdf", (-1, 2.0)), ("binomial_lccdf", (4, 4, 0.5)),
    ("binomial_lcdf", (2, 4, 1.0)), ("poisson_lccdf", (2, 0.0)), ("poisson_lcdf", (2, inf)),
]  # fmt: skip
REFUSED = [
    ("normal_lpdf", (0.0, 0.0, 0.0)), ("normal_lpdf", (math.nan, 0.0, 1.0)), ("normal_lcdf", (0.0, inf, 1.0)),
    ("lognormal_lpdf", (-1.0, 0.0, 1.0)), ("exponential_lpdf", (-1.0, 1.0)), ("beta_lpdf", (1.1, 1.0, 1.0)),
    ("uniform_lpdf", (1.0, 1.0, 1.0)), ("uniform_lcdf", (1.0, 2.0, 1.0)), ("bernoulli_lpmf", (2, 0.5)),
    ("binomial_lpmf", (5, 4, 0.5)), ("poisson_lpmf", (-1, 1.0)), ("discrete_range_lpmf", (1, 2, 1)),
    ("gamma_lpdf", (0.0, 1.0, 1.0)), ("von_mises_lcdf", (4.0, 3.0, 1.0)),
    ("hypergeometric_lpmf", (0, 5, 9, 4)), ("wiener_lpdf", (0.1, 1.0, 0.2, 0.5, 0.0)),
]  # fmt: skip

CALLS = Calls(
    [
        (name + suffix, (0 if family.is_discrete else 0.0, *family.arguments[0]))
        for name, family in FAMILIES.items()
        for suffix in forms(name)
    ]
    + [(name, points[0]) for name, _, points in FAR]
    + [("gamma_cdf", (0.0, 0.0, 0.0))]
)


def differences(function, point):
    def moved(i, step):
        return function(*point[:i], point[i] + step, *point[i + 1 :])

    steps = {i: 1e-6 * (abs(point[i]) or 1) for i in real_positions(point)}
    return [(moved(i, step) - moved(i, -step)) / (2 * step) for i, step in steps.items()]


@pytest.mark.parametrize("name", FAMILIES)
def test_values_and_gradients_equal_scipy(name):
    family = FAMILIES[name]
    for arguments in family.arguments:
        variates = (
            family.scipy(*arguments).ppf([0.01, 0.4, 0.93]).astype(int if family.is_discrete else float)
        )
        for suffix, method in forms(name).items():

            def reference(y, *rest, method=method):
                return getattr(family.scipy(*rest), method)(y)

            for y in set(variates.tolist()):
                point = (y, *arguments)
                value, slopes = CALLS(name + suffix, *point)
                assert value == pytest.approx(reference(*point), rel=1e-9, abs=1e-12), (suffix, point)
                if value > -inf:
                    expected = differences(reference, point)
                    assert slopes == pytest.approx(expected, rel=2e-4, abs=2e-7), (suffix, point)


@pytest.mark.parametrize(("name", "reference", "points"), FAR, ids=[each[0] for each in FAR])
def test_far_tails_and_limits_equal_mpmath(name, reference, points):
    for point in points:
        (value, slopes), (exact, exact_slopes) = CALLS(name, *point), precisely(reference, point)
        assert value == pytest.approx(exact, rel=1e-10, abs=0), point
        # A slope matters in proportion to its argument, which a sampler moves on the log scale.
        sizes = np.abs([point[i] or 1 for i in real_positions(point)])
        floor = 1e-11 * min(abs(exact), 10)
        assert slopes * sizes == pytest.approx(exact_slopes * sizes, rel=1e-7, abs=floor), point


@pytest.mark.parametrize(("name", "point", "value", "slopes"), EDGES)
def test_edges_of_the_support(name, point, value, slopes):
    found, gradient = CALLS(name, *point)
    assert_same(found, value)
    assert np.isfinite(gradient).all()
    assert slopes is None or gradient == pytest.approx(slopes, abs=1e-12)


def test_what_is_impossible_and_what_is_refused():
    assert [each for each in IMPOSSIBLE if CALLS(each[0], *each[1])[0] != -inf] == []
    assert [each for each in REFUSED if CALLS(each[0], *each[1])[0] != REJECTS] == []


def test_half_distributions_have_a_known_mass():
    calls = "normal_lccdf(0 | 0, s) + student_t_lcdf(1 | s, 1, 2.5) + cauchy_lccdf(0 | 0, s)"
    model = minippl.Model(f"parameters {{ real s; }} model {{ target += {calls}; }}")
    value, gradient = model.condition({}).log_density_gradient([2.0])
    assert (value, gradient[0]) == pytest.approx((-3 * math.log(2), 0))


def scattered(domain, rng):
    """A value in a domain, of any size from 1e-6 to 1e6."""
    size = float(10 ** rng.uniform(-6, 6))
    if "int" in domain.signature:
        return int(min(max(size**0.5, domain.lower), domain.upper))
    return (
        size / (1 + size) if domain.upper == 1 else size * (1 if domain.lower == 0 else rng.choice([-1, 1]))
    )


@pytest.mark.parametrize("name", [name for name in FAMILIES if FAMILIES[name].has_tails])
def test_tails_add_up_to_one_at_scattered_arguments(name):
    rng, domains = np.random.default_rng(0), lookup(name + "_lcdf")[0].distribution.domains.values()
    for _ in range(25):
        point = [scattered(each, rng) for each in domains]
        if name in ("uniform", "discrete_range"):
            point[1:] = sorted(point[1:])
        tails = [CALLS(name + suffix, *point) for suffix in ("_lcdf", "_lccdf")]
        assert sum(math.exp(value) for value, _ in tails) == pytest.approx(1, rel=1e-9), point
        assert all(np.isfinite(slopes).all() for value, slopes in tails if value > -1e290), point


def test_a_cdf_is_the_exp_of_its_log():
    expected = FAMILIES["gamma"].scipy(2.0, 3.0).cdf(0.5)
    assert CALLS("gamma_cdf", 0.5, 2.0, 3.0)[0] == pytest.approx(expected, rel=1e-13)


NARROW = {  # as s grows, each tends to a power of y
    "normal(1, s)": 0,
    "student_t(3, -1, s)": 0,
    "double_exponential(0.5, s)": 0,
    "lognormal(0, s)": -1,
    "weibull(1 / s, 2)": -1,
    "gamma(1 / s, 1 / s)": -1,
}


@pytest.mark.parametrize(("statement", "power"), NARROW.items())
def test_a_truncation_far_narrower_than_the_scale(statement, power):
    source = f"parameters {{ real<lower=0> s; }} model {{ 0.3 ~ {statement} T[0.1, 0.9]; }}"
    posterior = minippl.Model(source).condition({})
    limit = -math.log(0.3 * math.log(9) if power else 0.8)
    for log_scale in (12.0, 15.0, 19.0, 24.0, 37.0, 200.0):
        value, gradient = posterior.log_density_gradient([log_scale])
        assert (value - log_scale, gradient[0] - 1) == pytest.approx(
            (limit, 0), abs=1e-8 + math.exp(-log_scale)
        )


def test_draws_within_a_narrow_truncation():
    model = minippl.Model(
        "parameters { real<lower=1, upper=50> a; } model { a ~ lognormal(0, 1e30) T[1, 50]; }"
    )
    shares = np.log(model.simulate(draws=400, seed=1)["a"].ravel()) / math.log(50)
    assert stats.kstest(shares, "uniform").pvalue > 1e-4
