"""Functions of each suffix, overloading, recursion and truncation, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import stats
from support.expressions import Table

PLAIN = """
real kind(int a) { return 1; }
real kind(real a) { return 2; }
real kind(vector a) { return 3; }
real kind(array[] real a) { return 4; }
real kind(int a, real b) { return 5; }
real kind(real a, real b) { return 6; }
real kind(tuple(real, real) a) { return a.1 / 2; }
real half(real a) { return a / 2; }
real three() { return 3; }
real exp(real a, real b) { return a * exp(b); }
vector doubled(vector a) { vector[size(a)] b = a; b *= 2; return b; }
vector same(vector a) { return a; }
real first_above(vector a, real limit) { for (each in a) if (each > limit) return each; return limit; }
tuple(real, vector) split(vector a) { return (a[1], a[2:]); }
void check(real a) { if (a < 99) return; reject("large"); }
real power(real a, int n) { return n == 0 ? 1 : a * power(a, n - 1); }
int is_odd(int n);
int is_even(int n) { return n == 0 || is_odd(n - 1); }
int is_odd(int n) { return n != 0 && is_even(n - 1); }
vector backwards(vector a) { if (size(a) < 2) return a; return append_row(backwards(a[2:]), a[1]); }
tuple(real, real) turned(real a, real b, int n) {
  if (n == 0) return (a, b);
  tuple(real, real) c = turned(a, b, n - 1);
  return (c.2, -c.1);
}
real endless(real a) { return endless(a + 1); }
"""
CALLS = {
    "{kind(N), kind(s), kind(u), kind(k), kind(N, M), kind(s, M), kind((N, M))}": "[1, 2, 3, 4, 5, 6, 1.5]",
    "{half(N), three() / 2, exp(s, t), exp(s)}": "[1.5, 1.5, s * exp(t), exp(s)]",
    "doubled(u) + u": "3 * u",
    "vector[N] a = u; vector[N] b = same(a); a[1] = 0; a[2:3] = same(a[1:2]); a + b": "u + r_[0, 0, u[1]]",
    "{first_above(u, min(u)), first_above(u, 99 + s)}": "[u[u > min(u)][0], 99 + s]",
    "real a; vector[M] b; (a, b) = split(u); check(a); a * b": "u[0] * u[1:]",
    "power(s, N) + is_even(N + 7)": "s**3 + 1",
    "backwards(u .* v)": "(u * v)[::-1]",
    "turned(s, t, 41).1 * s": "t * s",  # its gradient once took 2^41 steps
}
CALL_FAULTS = {"check(100 + exp(s)); s": None, "endless(s)": "more than 2000 deep"}

SUFFIXED = """
real wait_lpdf(real y, real rate) { return log(rate) - rate * y; }
real wait_lpdf(vector y, real rate) { return exponential_lupdf(y | rate); }
real wait_lcdf(real y, real rate) { return log1m_exp(-rate * y); }
real wait_lccdf(real y, real rate) { return -rate * y; }
real count_lpmf(int n, real rate) { if (n < 0) return negative_infinity(); return poisson_lupmf(n | rate); }
real count_lcdf(int n, real rate) { return poisson_lcdf(n | rate); }
real count_lccdf(int n, real rate) { return poisson_lccdf(n | rate); }
real unit_lpdf(real y) { return -0.5 * y^2; }
real shifted_lp(real a, real b) { a ~ normal(b, 2); target += b; return a - b; }
void chain_lp(vector a) { if (size(a) > 1) { a[2] ~ normal(a[1], 1); chain_lp(a[2:]); } }
real part_lpdf(array[] real a, int start, int end, vector b) { return normal_lupdf(a | b[start:end], 1); }
"""
DENSITIES = {
    "exp(s) ~ wait(exp(t)); 0": "t - exp(s + t)",
    "exp(u) ~ wait(2); wait_lupdf(1 | exp(s))": "sum(log(2) - 2 * exp(u)) + s - exp(s)",
    "s ~ unit(); s ~ unit(); N ~ count(exp(t)); unit_lpdf(t)": "-s * s - t * t / 2 + count(t).logpmf(3)",
    "N > 0 ? 3 * shifted_lp(s, t) : shifted_lp(t, s)": "st.norm(t, 2).logpdf(s) + t + 3 * (s - t)",
    "chain_lp(u); 0": "st.norm.logpdf(diff(u)).sum()",
    "reduce_sum(part_lupdf, x, 1, u)": "st.norm.logpdf(x - u).sum()",
    "1 ~ wait(exp(t)) T[0.5, 2]; 0": "between(st.expon(0, exp(-t)), 1, 0.5, 2)",
    "N ~ count(exp(t)) T[M, 5]; 0": "between(count(t), 3, 1, 5)",
    "N ~ count(exp(t)) T[M, ]; 0": "between(count(t), 3, 1, inf)",
    "s ~ normal(t, 2) T[s - exp(t), 9]; 0": "between(st.norm(t, 2), s, s - exp(t), 9)",
    "u ~ normal(s, 2) T[, 4]; 0": "between(st.norm(s, 2), u, -inf, 4)",
    "u ~ normal(v, 2) T[-4, 4]; 0": "between(st.norm(v, 2), u, -4, 4)",
    "s ~ normal(v, 2) T[-4, ]; 0": "between(st.norm(v, 2), s, -4, inf)",
    "{M, N} ~ poisson(exp(w)) T[M, N]; 0": "between(count(w), array([2, 3]), 1, 3)",
    "41 ~ normal(s, 1) T[40, 42]; 0": "st.truncnorm(40 - s, 42 - s, s).logpdf(41)",
}
OUTSIDE = ["u ~ normal(0, 1) T[max(u), ]; 0", "N ~ poisson(1) T[, M]; 0", "3 ~ wait(1) T[1, 2]; 0"]


def between(law, y, before, upper):
    log_density = law.logpmf if hasattr(law.dist, "pmf") else law.logpdf
    return np.sum(log_density(y) - np.log(law.cdf(upper) - law.cdf(before)))


TABLES = [
    Table(CALLS, CALL_FAULTS, functions=PLAIN),
    Table(
        DENSITIES,
        OUTSIDE,
        functions=SUFFIXED,
        st=stats,
        between=between,
        count=lambda log_rate: stats.poisson(np.exp(log_rate)),
    ),
]


@pytest.mark.parametrize(("table", "case"), [(table, case) for table in TABLES for case in table.cases])
def test_value_and_gradient(table, case):
    table.check(case, 3, 2)


@pytest.mark.parametrize("case", CALL_FAULTS)
def test_fault(case):
    TABLES[0].check_fault(case, CALL_FAULTS[case])


@pytest.mark.parametrize("case", OUTSIDE)
def test_a_variate_outside_its_truncation_is_impossible(case):
    TABLES[1].check_fault(case, None)
