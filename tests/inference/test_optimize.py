"""Modes and maximum likelihood estimates against closed forms."""

import json

import numpy as np
import pytest
from inference.known import model, warned
from numpy.testing import assert_allclose
from scipy import stats
from support.command import minippl  # noqa: F401

from minippl import OptionError

LINEAR = """
    data { int N; matrix[N, 3] X; vector[N] y; }
    parameters { vector[3] b; real<lower=0> sigma; }
    model { b ~ normal(0, 0.1); y ~ normal(X * b, sigma); }"""


@pytest.mark.parametrize("missing", [0, 4])
def test_least_squares_with_its_standard_errors(missing):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(40, 3)) * [1, 1000, 0.001], rng.normal(size=40)
    y[:missing] = np.nan
    found = model(LINEAR).condition({"X": x, "y": y}).optimize(mle=True)
    x, y = x[missing:], y[missing:]
    b, [squares] = np.linalg.lstsq(x, y)[:2]
    sigma = np.sqrt(squares / len(y))
    errors = sigma * np.sqrt([*np.diag(np.linalg.inv(x.T @ x)), 0.5 / len(y)])
    assert found.converged and not found.warnings
    assert_allclose(list(found.estimate.values()), [*b, sigma], rtol=1e-5)
    assert_allclose(list(found.se.values()), errors, rtol=1e-3)


def test_the_mode_has_no_jacobian(minippl):  # noqa: F811
    with open("rate.ppl", "w") as file:
        file.write("parameters { real<lower=0> r; } model { r ~ gamma(3, 2); 4 ~ poisson(r); }")
    assert json.loads(minippl("optimize", "rate.ppl", "--json").out)["estimate"] == pytest.approx({"r": 2})
    assert " 4 " in minippl("optimize", "rate.ppl", "--mle").out


def optimum(source, data=None, mle=False):
    return model(source).condition(data).optimize(mle)


def test_a_boundary():
    found = optimum("parameters { real<lower=0, upper=1> p; } model { 5 ~ binomial(5, p); }")
    assert (found.estimate, found.se, found.boundary) == ({"p": 1}, {"p": None}, ["p"])


def test_a_pole_does_not_hide_a_proper_peak():
    source = """parameters { real<lower=0> s; }
    model { target += log_sum_exp(lognormal_lpdf(s | 2, 0.5), -0.5 * log(s) - 5 * s); }"""
    found = optimum(source)
    assert found.converged and warned(found, "without limit at an extreme of `s`")
    assert found.estimate["s"] == pytest.approx(np.exp(1.75), rel=1e-5) and found.se["s"] > 0
    assert warned(model(source).condition({}).optimize(init={"s": 0.01}), "there is no mode")


def test_separation_puts_the_optimum_at_infinity():
    found = optimum("parameters { real b; } model { {0, 1} ~ bernoulli_logit([-1, 2]' * b); }")
    assert (found.estimate, found.infinite, found.converged) == ({"b": np.inf}, ["b"], False)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("parameters { real a, b; } model { 1 ~ normal(a + b, 1); }", "not identified"),
        ("parameters { real a; } model { 4 ~ normal(a * a, 1); }", "another peak"),
        ("parameters { real a; real<lower=0> s; } model { a ~ normal(0, s); 1 ~ normal(a, 1); }", "`s`"),
    ],
)
def test_an_optimum_that_is_not_single_or_not_a_peak(source, words):
    assert warned(optimum(source), words)


@pytest.mark.parametrize(
    ("source", "data", "mle"),
    [
        ("parameters { int<lower=0, upper=3> bad; real a; } model { 1 ~ normal(a + bad, 1); }", {}, False),
        ("parameters { real a, bad; } model { a ~ normal(bad, 1); 1 ~ normal(a, 1); }", {}, True),
        (
            "data { real bad; } parameters { real a; } model { bad ~ normal(a, 1); 1 ~ normal(bad, 1); }",
            {"bad": None},
            False,
        ),
    ],
)
def test_refusals_name_the_variable(source, data, mle):
    with pytest.raises(OptionError, match="`bad`"):
        optimum(source, data, mle)


@pytest.mark.parametrize(
    ("statements", "is_taken"),
    [
        ("y[1] ~ own(m); for (n in 2:3) y[n] ~ own(y[n - 1]);", True),
        ("y ~ normal(m, 1); m ~ own(y[2]);", False),
        ("y ~ normal(m, 1); y[2] ~ normal(0, 1);", False),
        ("y ~ normal(m, 1); if (y[2] > 50) m ~ normal(0, 1);", False),
    ],
)
def test_missing_values_are_left_out_only_if_they_sum_to_one(statements, is_taken):
    source = f"""functions {{ real own_lpdf(real y, real m) {{ return normal_lpdf(y | m, 1); }} }}
    data {{ vector[3] y; }} parameters {{ real m; }} model {{ {statements} }}"""
    if is_taken:
        assert optimum(source, {"y": [1, None, None]}).estimate == pytest.approx({"m": 1})
    else:
        with pytest.raises(OptionError, match="missing values of `y`"):
            optimum(source, {"y": [1, None, None]})


@pytest.mark.parametrize("seed", range(4))
def test_least_squares_in_any_units(seed):
    rng = np.random.default_rng(seed)
    units, unit = 10.0 ** rng.uniform(-8, 8, 3), 10.0 ** rng.uniform(-9, 9)
    x = 1 + rng.normal(size=(30, 3))
    y = x @ [1, 2, 3] + rng.normal(size=30)
    found = model(LINEAR).condition({"X": x * units, "y": y * unit}).optimize(mle=True, seed=seed)
    assert found.converged and not found.warnings
    assert_allclose(found.values["b"] * units / unit, np.linalg.lstsq(x, y)[0], rtol=1e-5)


@pytest.mark.parametrize("start", [1e-14, 1 - 1e-14])
def test_an_inner_optimum_is_found_from_the_plateau_of_a_bound(start):
    source = "parameters { real<lower=0, upper=1> p; } model { 0.3 ~ normal(p, 1); }"
    found = model(source).condition({}).optimize(init={"p": start})
    assert found.converged and not found.boundary and not found.infinite
    assert found.estimate["p"] == pytest.approx(0.3)


def test_a_scale_of_zero_is_left_where_that_is_only_a_saddle():
    """With s at 0 the slope in each parameter vanishes, but not the gain from moving both."""
    source = "parameters { real<lower=0> s; real z; } model { {s, z} ~ std_normal(); 3 ~ normal(s * z, 1); }"
    found = model(source).condition({}).optimize(init={"s": 1e-12, "z": 1e-3})
    assert found.converged and found.estimate == pytest.approx({"s": 2**0.5, "z": 2**0.5})


@pytest.mark.parametrize("link", [0.0, 0.5])
def test_standard_errors_of_many_effects(link):
    """Without the link the effects do not interact, and share one difference of the gradient."""
    source = """data { vector[70] y; real link; } parameters { real mu; vector[70] a; }
    model { a ~ normal(mu, 2); y ~ normal(a, 1); link * (a[2:] - a[:69]) ~ std_normal(); }"""
    y = np.random.default_rng(0).normal(size=70)
    rows = [np.c_[-np.ones(70), np.eye(70)] / 2, np.eye(71)[1:], link * np.diff(np.eye(71)[1:], axis=0)]
    covariance = np.linalg.inv(sum(each.T @ each for each in rows))
    found = optimum(source, {"y": y, "link": link})
    assert_allclose(list(found.estimate.values()), covariance[:, 1:] @ y, atol=1e-6)
    assert_allclose(list(found.se.values()), np.sqrt(np.diag(covariance)), rtol=1e-4)


def test_a_unit_vector():
    found = optimum("parameters { unit_vector[2] v; } model { target += [3, 4] * v; }")
    assert found.converged and found.values["v"] == pytest.approx([0.6, 0.8])


@pytest.mark.parametrize("seed", range(4))
def test_the_highest_of_many_narrow_peaks(seed):
    source = """parameters { real w; }
    model { w ~ normal(0, 5); for (t in 1:12) sin(2.3 * t) ~ normal(sin(w * t), 0.3); }"""
    found = model(source).condition({}).optimize(seed=seed)
    assert found.estimate["w"] == pytest.approx(2.3, abs=1e-3) and warned(found, "lower peaks")


@pytest.mark.parametrize(("centre", "sd"), [(1e9, 1.0), (1e-9, 1e-11), (-3.0, 1e4)])
def test_standard_errors_of_transformed_parameters_in_any_units(centre, sd):
    source = """data { real centre, sd; } parameters { real a, b; }
    transformed parameters { real inverse = 1 / a; }
    model { a ~ normal(centre, sd); b ~ normal((a - centre) / sd, 1); }"""
    found = optimum(source, {"centre": centre, "sd": sd})
    assert_allclose(list(found.se.values()), [sd, 2**0.5, sd / centre**2], rtol=1e-3)


def test_no_kind_of_constraint_leaves_its_jacobian():
    source = """functions { real squared_jacobian(real x) { jacobian += log(2 * x); return x * x; } }
    parameters {
      simplex[3] p; ordered[2] o; positive_ordered[2] q; cov_matrix[2] S; cholesky_factor_corr[2] L;
      corr_matrix[2] R; real<lower=0> s; real<lower=-s, upper=s> t; real<multiplier=s> m;
    }
    transformed parameters { real v = squared_jacobian(s); }
    model {
      p ~ dirichlet([2, 3, 4]'); o ~ normal([-1, 1], 1); q ~ normal([1, 2], 1);
      S ~ wishart(5, [[1, 0.5], [0.5, 1]]); {L[2, 1], R[2, 1], t, m} ~ normal(0.4, 1); v ~ normal(4, 1);
    }"""
    posterior = model(source).condition({})
    found = posterior.optimize()
    expected = {"p[1]": 1 / 6, "o[2]": 1, "q[1]": 1, "S[1,2]": 1, "L[2,1]": 0.4, "R[1,2]": 0.4, "s": 2}
    expected |= {"t": 0.4, "m": 0.4}
    assert found.converged and {name: found.estimate[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("n", [200, 50_000])
def test_rows_that_are_merged_reduced_or_cut_keep_their_weight(n):
    source = """data { int N; array[N] int k; vector[N] y, w; }
    parameters { real<lower=0> rate, sigma; real mu; real<lower=0> decay; }
    model { k ~ poisson(rate); y ~ normal(mu, sigma); w ~ weibull(1, decay); }"""
    rng = np.random.default_rng(0)
    k, y, w = rng.poisson(2, n), rng.normal(size=n), rng.exponential(size=n)
    found = optimum(source, {"k": k, "y": y, "w": w})
    assert_allclose(list(found.estimate.values()), [k.mean(), y.std(), y.mean(), w.mean()], rtol=1e-5)
    variances = np.array([k.mean(), y.var() / 2, y.var(), w.mean() ** 2]) / n
    assert_allclose(list(found.se.values()), np.sqrt(variances), rtol=1e-4)
    height = stats.poisson.logpmf(k, k.mean()).sum() + stats.norm.logpdf(y, y.mean(), y.std()).sum()
    height += stats.expon.logpdf(w, scale=w.mean()).sum()
    assert found.log_density == pytest.approx(height)


def test_many_parameters_in_an_array_of_tuples():
    source = """parameters { array[20] tuple(real, real) t; }
    model { for (i in 1:20) { t[i].1 ~ normal(i, 1); t[i].2 ~ normal(t[i].1, 2); } }"""
    found = optimum(source)
    assert found.converged and sorted(found.se.values()) == pytest.approx([1] * 20 + [5**0.5] * 20, rel=1e-4)


@pytest.mark.parametrize(("declared", "wall"), [("real", 100.0), ("real", 1e9), ("real<lower=0>", 1e7)])
def test_a_wall_far_from_zero_is_not_taken_for_infinity(declared, wall):
    source = f"parameters {{ {declared} a; }} model {{ a ~ uniform(-1, {wall}); target += a / {wall}; }}"
    found = optimum(source)
    assert (found.infinite, found.boundary) == ([], ["a"]) and found.estimate["a"] == pytest.approx(wall)


def test_a_ridge_is_not_taken_for_infinity_where_numbers_overflow_along_it():
    source = """parameters { real a, b; }
    model { a ~ normal(40, 1); b ~ double_exponential(a, 1); target += -exp(100 * (a - 60)); }"""
    assert optimum(source).infinite == []


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_sharp_peak_far_out_on_the_log_scale_is_no_pole(unit):
    """The slope that rounding leaves at its top is as steep as that of a pole."""
    source = """data { real unit; } parameters { real<lower=0> s; }
    model { target += -1e12 * (log(s) + 0.5 * square(unit / s)); }"""
    for seed in range(4):
        found = model(source).condition({"unit": unit}).optimize(seed=seed)
        assert not found.boundary and not found.infinite and found.estimate["s"] / unit == pytest.approx(1)
