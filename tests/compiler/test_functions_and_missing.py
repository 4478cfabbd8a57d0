"""Recursion and missing data, against closed forms."""

import math

import numpy as np
import pytest
from scipy import stats

import minippl

RECURSIVE = """
functions {
  int fib(int n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
  real power(real x, int n) { if (n == 0) return 1; return x * power(x, n - 1); }
  int is_odd(int n);
  int is_even(int n) { return n == 0 ? 1 : is_odd(n - 1); }
  int is_odd(int n) { return n == 0 ? 0 : is_even(n - 1); }
  vector doubled(vector v, int n) { if (n == 0) return v; return doubled(append_row(v, 2 * v), n - 1); }
  tuple(real, int) halve(real x) {
    if (x < 0.1) return (x, 0);
    tuple(real, int) r = halve(x / 2);
    return (r.1, r.2 + 1);
  }
  void add_lp(real x, int n) { if (n > 0) { target += n * x; add_lp(x, n - 1); } }
}
transformed data { int f = fib(15); }
parameters { real x; vector[2] v; }
model {
  target += f + is_even(7) + power(x, 5) + dot_self(doubled(v, 3)) + halve(x).1 + halve(x).2;
  add_lp(x, 3);
}
"""


def test_recursive_functions_and_their_gradients():
    x, v = 1.3, np.array([0.5, -2.0])
    value, gradient = minippl.Model(RECURSIVE).condition().log_density_gradient([x, *v])
    assert value == pytest.approx(610 + x**5 + 125 * v @ v + x / 16 + 4 + 6 * x)
    np.testing.assert_allclose(gradient, [5 * x**4 + 1 / 16 + 6, *(250 * v)])


def test_runaway_recursion_is_an_error_with_its_line():
    source = "functions {\n real f(real x) { return f(x) + 1; } }\n"
    source += "parameters { real x; } model { target += f(x); }"
    with pytest.raises(minippl.ModelError, match=r"(?s):2:.*called itself"):
        minippl.Model(source).condition().log_density([0.0])


def test_a_missing_element_ranges_over_its_own_support():
    posterior = minippl.Model("""
    data { vector<upper=1>[3] y; array[2] int n; array[2] int k; real w; }
    parameters { real m; int<lower=0, upper=1> z; }
    model {
      y[1] ~ lognormal(m, 1);
      y[2:3] ~ normal(m, 1) T[-1, 2];
      k ~ binomial(n, 0.5);
      if (z) w ~ exponential(1); else w ~ uniform(1, 3);
    }""").condition({"y": [None, 0.5, None], "n": [4, 7], "k": [1, None], "w": None})
    values = posterior.constrain([0, 1, 0, 2], {"z": 1, "k": [1, 3]})
    np.testing.assert_allclose([*values["y"], values["w"]], [math.e, 0.5, 0.5, math.e**2])
    assert [list(posterior.native.discrete_lower), list(posterior.native.discrete_upper)] == [[0, 0], [1, 7]]
    expected = stats.lognorm.logpdf(math.e, 1) + 2 * stats.truncnorm.logpdf(0.5, -1, 2) - math.e**2
    assert posterior.log_joint(values) == pytest.approx(
        expected + stats.binom.logpmf([1, 3], [4, 7], 0.5).sum()
    )


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        (
            "parameters { real m; } model { y[1] ~ normal(m + y[2, 1], 1); }",
            r"`y\[2,1\]` is missing, but no statement",
        ),
        (
            "parameters { real m; } model { log(y[2]) ~ normal(m, 1); }",
            r"`y\[2,1\]` is missing, but no statement",
        ),
        (
            "transformed data { real s = sum(y); } model { y[2] ~ normal(s, 1); }",
            r"`y\[2,1\]` is missing, but a size",
        ),
        (
            "transformed data { matrix[2, 2] w = y; } model { y[2] ~ normal(w[2], 1); }",
            r"`y\[2,1\]` is missing",
        ),
        ("parameters { real<lower=y[2, 1]> m; } model { y[2] ~ normal(m, 1); }", "a bound cannot read it"),
    ],
)
def test_a_null_with_no_meaning_is_refused(blocks, message):
    with pytest.raises(minippl.DataError, match=message):
        minippl.Model("data { matrix[2, 2] y; }" + blocks).condition({"y": [[1, 2], [None, 4]]})


def test_transformed_data_may_read_the_observed_elements_and_the_size():
    source = """data { vector[2] y; } transformed data { real c = y[1] + size(y); }
    model { y[2] ~ normal(c, 1); }"""
    posterior = minippl.Model(source).condition({"y": [1, None]})
    assert posterior.log_density([3.5]) == pytest.approx(stats.norm.logpdf(0.5))


@pytest.mark.parametrize("flag", [0, 1])
def test_a_function_returns_one_of_two_vectors_as_the_data_decide(flag):
    source = """
    functions {
      vector either(vector w, int flag) {
        if (flag) return 3 * w;
        vector[rows(w)] r = reverse(w);
        r[1] = 0;
        return r;
      }
    }
    data { int N; int flag; } parameters { vector[N] v; } model { either(v, flag) ~ std_normal(); }"""
    v = np.linspace(1, 2, 5000)
    gradient = minippl.Model(source).condition(N=len(v), flag=flag).log_density_gradient(v)[1]
    np.testing.assert_allclose(gradient, -9 * v if flag else -np.r_[v[:-1], 0])


@pytest.mark.parametrize("root", ["sqrt({})", "pow({}, 0.5)", "pow({}, 0.3)", "cbrt({})", "hypot({}, 0)"])
def test_the_root_of_what_has_underflowed_has_no_slope(root):
    """Spectral densities of Gaussian processes do this at high frequencies."""
    term = root.format("exp(-square(x))")
    model = minippl.Model(f"parameters {{ real x; }} model {{ target += {term} - x; }}")
    assert model.condition().log_density_gradient([40.0])[1] == [-1]
