"""ODEs, roots, integrals and maps, with their gradients, against closed forms and SciPy."""

from functools import cache

import numpy as np
import pytest
from scipy import integrate, optimize, special

import minippl

FUNCTIONS = """
vector decay(real t, vector y, real rate, real level) { return rate * (level - y); }
vector spring(real t, vector y, tuple(real, real) p) { return [y[2], -p.1 * y[1] + p.2 * sin(t)]'; }
vector drain(real t, vector y, real rate) { return -rate * sqrt(y); }
vector blow_up(real t, vector y, real rate) { return rate * square(y); }
vector dosed(real t, vector y, real rate, array[] real starts, real length) {
  real inflow = 0;
  for (start in starts) if (t - start >= 0 && t < start + length) inflow += 1 / length;
  return inflow - rate * y;
}
vector daily(real t, vector y, real rate, real day) { return 100 * (fmod(t, day) > day - 0.01) - rate * y; }
vector listed(real t, vector y, real rate, vector inflow) { return inflow[to_int(t) + 1] - rate * y; }
vector short(real t, vector y) { return y[2:]; }
array[] real robertson(real t, array[] real y, array[] real k, array[] real x_r, array[] int x_i) {
  real slow = 0.04 * k[1] * y[1] - 1e4 * k[2] * y[2] * y[3];
  real fast = 3e7 * k[3] * y[2]^2;
  return {-slow, slow - fast, fast};
}
vector curves(vector y, real a, real b) { return [y[1]^2 + y[2]^2 - 9 * a, exp(y[1]) - b * y[2]]'; }
vector flat(vector y, vector theta, array[] real x_r, array[] int x_i) { return atan(y - 20 * theta); }
vector unlike(vector y, real a, real b) { return [y[1] - 1e7 * a, log(y[2]) + 15 * b]'; }
vector rootless(vector y, real a) { return square(y) + a; }
real bell(real x, real xc, array[] real p, array[] real x_r, array[] int x_i) {
  return p[3] * exp(normal_lpdf(x | p[1], p[2]));
}
real poles(real x, real xc, array[] real p, array[] real x_r, array[] int x_i) {
  return x^(p[1] - 1) * (x > 0.5 ? xc : 1 - x)^(p[2] - 1);
}
real part(array[] real slice, int first, int last, real a) { return a * dot_self(slice) + first + 10 * last; }
vector job(vector shared, vector own, array[] real x_r, array[] int x_i) {
  return rep_vector(shared[1] * own[1] + x_r[1], x_i[1]);
}
"""
NONE = "rep_array(0.0, 0), rep_array(0, 0)"
INFINITY = "positive_infinity()"


def decay(y0, t, rate, level):
    return level + (y0 - level) * np.exp(-rate * t)


def infused(t, rate, starts, length):
    """What is left of unit doses."""
    return sum(np.expm1(rate * length) / (rate * length) * np.exp(rate * (each - t)) for each in starts)


def spring(a, b, c):
    def slope(t, y):
        return [y[1], -a * y[0] + b * np.sin(t)]

    y = integrate.solve_ivp(slope, (0, 20), [c, 0], "DOP853", [1, 20], rtol=1e-13, atol=1e-13).y
    return y[0, 0] + y[1, 1]


def robertson(a, b, c):
    def slope(t, y):
        slow, fast = 0.04 * a * y[0] - 1e4 * b * y[1] * y[2], 3e7 * c * y[1] ** 2
        return [-slow, slow - fast, fast]

    y = integrate.solve_ivp(slope, (0, 4e6), [1, 0, 0], "LSODA", [0.4, 4e6], rtol=1e-12, atol=1e-18).y
    return 1e4 * y[1, 0] + np.log(y[0, 1])


def crossing(a, b, c):
    return optimize.brentq(lambda x: x**2 + (np.exp(x) / b) ** 2 - 9 * a, 0, 3, xtol=1e-15)


def bell(low, high, mean, sd):
    return special.ndtr((high - mean) / sd) - special.ndtr((low - mean) / sd)


# The statements, the same in Python, and the relative error allowed in the value and in the gradient.
POINT = a0, b0, c0 = 1.25, 0.75, 0.5
CASES = {
    "times": (
        "target += sum(ode_rk45(decay, [c]', -c, {b, b, 2 * a}, a, b)[2:, 1]);",
        lambda a, b, c: decay(c, b + c, a, b) + decay(c, 2 * a + c, a, b),
        (1e-6, 1e-4),
    ),
    "at rest": (
        "target += sum(ode_ckrk(decay, [b]', 0, {2, 500}, a, c + 0.25)[:, 1]);",
        lambda a, b, c: decay(b, 2, a, c + 0.25) + c + 0.25,
        (1e-6, 1e-4),
    ),
    "stiff at rest": (
        "target += sum(ode_bdf(decay, [b]', 0, {2, 1e9}, a, c + 0.25)[:, 1]);",
        lambda a, b, c: decay(b, 2, a, c + 0.25) + c + 0.25,
        (1e-9, 1e-5),
    ),
    "forced": (
        """array[2] vector[2] y = ode_adams_tol(spring, [c, 0]', 0, {1, 20}, 1e-9, 1e-9, 1000, (a, b));
        target += y[1, 1] + y[2, 2];""",
        spring,
        (1e-7, 1e-6),
    ),
    "adjoint": (
        """array[2] vector[2] y = ode_adjoint_tol_ctl(spring, [c, 0]', 0, {1, 20}, 1e-9, [1e-9, 1e-9]',
          1e-9, [1e-9, 1e-9]', 1e-9, 1e-9, 10000, 100, 1, 2, 2, (a, b)); target += y[1, 1] + y[2, 2];""",
        spring,
        (1e-6, 1e-5),
    ),
    "trial steps leave the domain": (
        "target += ode_rk45(drain, [a]', 0, {2.9}, b)[1, 1] + c;",
        lambda a, b, c: (np.sqrt(a) - 1.45 * b) ** 2 + c,
        (1e-5, 1e-4),
    ),
    "robertson": (
        f"""array[2, 3] real y = integrate_ode_bdf(robertson, {{1, 0, 0}}, 0, {{0.4, 4e6}}, {{a, b, c}},
          {NONE}, 1e-8, 1e-14, 500); target += 1e4 * y[1, 2] + log(y[2, 1]);""",
        robertson,
        (1e-7, 1e-4),
    ),
    "short doses": (
        "target += ode_rk45(dosed, [0]', 0, {40}, a / 20, {9 * b, 30}, c / 100)[1, 1];",
        lambda a, b, c: infused(40, a / 20, [9 * b, 30], c / 100),
        (1e-6, 1e-5),
    ),
    "repeated doses": (
        "target += ode_bdf(daily, [0]', 0, {70}, a / 20, 30 * b)[1, 1];",
        lambda a, b, c: infused(70, a / 20, 30 * b * np.arange(1, 4) - 0.01, 0.01),
        (1e-8, 1e-6),
    ),
    "a table of doses": (
        "target += ode_rk45(listed, [0]', 0, {50, 99}, a / 20, b * one_hot_vector(100, 51))[2, 1];",
        lambda a, b, c: b * infused(99, a / 20, [50], 1),
        (1e-6, 1e-5),
    ),
    "newton": ("target += solve_newton(curves, [1, 1]', a, b)[1];", crossing, (1e-12, 1e-7)),
    "newton alone would diverge": (
        f"target += sum(algebra_solver(flat, [0, 0]', [a, b * c]', {NONE}, 1e-10, 1e-8, 1e3));",
        lambda a, b, c: 20 * (a + b * c),
        (1e-12, 1e-7),
    ),
    "unknowns of unlike sizes": (
        "target += sum(log(solve_newton(unlike, [0, 1]', a, b)));",
        lambda a, b, c: np.log(1e7 * a) - 15 * b,
        (1e-10, 1e-7),
    ),
    "finite limits": (
        f"target += integrate_1d(bell, -c, 2 * c, {{a, b, 1}}, {NONE});",
        lambda a, b, c: bell(-c, 2 * c, a, b),
        (1e-10, 1e-7),
    ),
    "infinite limits": (
        f"""for (limits in {{[c, {INFINITY}], [-{INFINITY}, b], [-{INFINITY}, {INFINITY}], [a, a]}})
          target += integrate_1d(bell, limits[1], limits[2], {{a, b, c}}, {NONE}, 1e-10);""",
        lambda a, b, c: c * (bell(c, np.inf, a, b) + bell(-np.inf, b, a, b) + 1),
        (1e-10, 1e-7),
    ),
    "zero integrand": (
        f"target += integrate_1d(bell, 0, 1, {{a, b, c - 0.5}}, {NONE});",
        lambda a, b, c: (c - 0.5) * bell(0, 1, a, b),
        (1e-10, 1e-7),
    ),
    "poles": (
        f"target += integrate_1d(poles, 0, 1, {{c / 2, b / 3}}, {NONE});",
        lambda a, b, c: special.beta(c / 2, b / 3),
        (1e-10, 1e-6),
    ),
    "reduce_sum": (
        "target += reduce_sum(part, {b, c}, 1, a) + reduce_sum_static(part, rep_array(b, 0), 1, a);",
        lambda a, b, c: a * (b**2 + c**2) + 21,
        (1e-14, 1e-8),
    ),
    "map_rect": (
        """vector[6] y = map_rect(job, [a]', {[b]', [c]', [b * c]', [a]'}, {{1.}, {2.}, {3.}, {4.}},
          {{0}, {1}, {4}, {1}}); target += [1, 2, 3, 4, 5, 6] * y;""",
        lambda a, b, c: a * c + 2 + 14 * (a * b * c + 3) + 6 * (a * a + 4),
        (1e-14, 1e-8),
    ),
}
REJECTED = {
    "infinite solution": "target += ode_rk45(blow_up, [1]', 0, {2}, a)[1];",
    "too many steps": "target += ode_rk45_tol(decay, [1]', 0, {1000}, 1e-6, 1e-6, 10, a, b)[1];",
    "times out of order": "target += ode_rk45(decay, [1]', 0, {a, b}, a, b)[1];",
    "no root": "target += solve_powell(rootless, [1]', a);",
    "no root by Newton": "target += solve_newton(rootless, [1]', a);",
    "divergent integral": f"target += integrate_1d(poles, 0, 1, {{a - 1.25, b}}, {NONE});",
    "limits out of order": f"target += integrate_1d(poles, a, b, {{a, b}}, {NONE});",
}
BODIES = {name: case[0] for name, case in CASES.items()} | REJECTED
BODIES["wrong size"] = "target += ode_rk45(short, [a, b]', 0, {1})[1];"


@cache
def posterior_of(name):
    source = (
        f"functions {{ {FUNCTIONS} }} parameters {{ real a; real b; real c; }} model {{ {BODIES[name]} }}"
    )
    return minippl.Model(source).condition({})


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient(name):
    _, exact, (value_error, gradient_error) = CASES[name]
    point = np.array(POINT)
    value, gradient = posterior_of(name).log_density_gradient(point)
    slopes = np.array([(exact(*point + step) - exact(*point - step)) / 4e-5 for step in 2e-5 * np.eye(3)])
    assert value == pytest.approx(exact(*point), rel=value_error)
    np.testing.assert_allclose(gradient, slopes, atol=gradient_error * np.abs(slopes).max(), rtol=0)


@pytest.mark.parametrize("name", REJECTED)
def test_a_solver_that_fails_rejects_the_point(name):
    assert posterior_of(name).log_density(np.array(POINT)) == -np.inf


@pytest.mark.parametrize("name", ["times", "robertson", "newton", "finite limits"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_arguments_that_are_not_finite_reject_the_point(name, value):
    assert posterior_of(name).log_density_gradient(np.array([value, b0, c0]))[0] == -np.inf


def test_a_system_of_the_wrong_size_ends_the_run():
    with pytest.raises(minippl.MinipplError, match="returned 1 values, but there are 2 unknowns"):
        posterior_of("wrong size").log_density(np.array(POINT))
