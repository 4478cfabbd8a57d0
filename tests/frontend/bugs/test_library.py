"""The distributions and functions of BUGS against SciPy and NumPy, in compiled code and on data."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import minippl
from minippl.compiler.codegen.workspace import Workspace

# The arguments, a value, and the same in SciPy.
UNIVARIATE = {
    "bern": ("0.3", 0, stats.bernoulli(0.3)),
    "bin": ("0.3, 7", 2, stats.binom(7, 0.3)),
    "betabin": ("2, 3, 7", 2, stats.betabinom(7, 2, 3)),
    "hyper": ("5, 6, 4, 2", 2, stats.nchypergeom_fisher(11, 5, 4, 2)),
    "negbin": ("0.3, 2.5", 4, stats.nbinom(2.5, 0.3)),
    "pois": ("2.5", 4, stats.poisson(2.5)),
    "beta": ("2, 3", 0.3, stats.beta(2, 3)),
    "chisqr": ("3", 1.3, stats.chi2(3)),
    "nchisqr": ("3, 2", 1.3, stats.ncx2(3, 2)),
    "dexp": ("1, 4", 1.3, stats.laplace(1, 0.25)),
    "exp": ("4", 1.3, stats.expon(scale=0.25)),
    "f": ("3, 5", 1.3, stats.f(3, 5)),
    "gamma": ("3, 4", 1.3, stats.gamma(3, scale=0.25)),
    "gen.gamma": ("2, 4, 0.7", 1.3, stats.gengamma(2, 0.7, scale=0.25)),
    "scaled.gamma": ("2, 3", 1.3, stats.f(3, 1, scale=0.25)),
    "lnorm": ("1, 4", 1.3, stats.lognorm(0.5, scale=np.e)),
    "logis": ("1, 4", 1.3, stats.logistic(1, 0.25)),
    "norm": ("1, 4", 1.3, stats.norm(1, 0.5)),
    "nt": ("2, 4, 5", 1.3, stats.nct(5, 4, scale=0.5)),
    "par": ("3, 0.5", 1.3, stats.pareto(3, scale=0.5)),
    "t": ("1, 4, 3", 1.3, stats.t(3, 1, 0.5)),
    "unif": ("1, 4", 1.3, stats.uniform(1, 3)),
    "weib": ("2, 4", 1.3, stats.weibull_min(2, scale=0.5)),
}
V, W = np.array([0.7, -1.5, 0.2]), np.array([1.0, 2.0, 5.0])
M, A = np.array([[2.0, 0.5, 0], [0.5, 1, 0.3], [0, 0.3, 3]]), np.arange(12.0).reshape(2, 3, 2)
B = np.arange(6.0).reshape(2, 3)
FUNCTIONS = {
    "-2^2 + 2^-1 + 2^3^0 + 7/2 * v[1]": -4 + 0.5 + 2 + 3.5 * 0.7,
    "c(1:3 - 1, round(v[2] - 1), trunc(v[2])) ": [0, 1, 2, -2, -1],
    "c(step(v[1] - v[1]), equals(v[1], 0.7 + 1e-15), v[1] == 0.7 + 1e-15)": [1, 1, 0],
    "c(v > 0, v[1] < 1 && v[2] > 0 || v[3] > 0, ifelse(v > 0, w, -1))": [1, 0, 1, 1, 1, -1, 5],
    "c(rank(v), order(v), sort(v), rank(v, 3), ranked(v, 3))": [3, 1, 2, 2, 3, 1, -1.5, 0.2, 0.7, 2, 0.7],
    "c(sum(v, w, 1), prod(w), min(v, -2), max(M, v))": [V.sum() + 9, 10, -2, 3],
    "c(mean(A), sd(v), logdet(M))": [5.5, V.std(ddof=1), np.log(np.linalg.det(M))],
    "c(B %*% v, v %*% M, v %*% w, inprod(M[, 2], v))": [*B @ V, *V @ M, V @ W, M[1] @ V],
    "t(B %*% inverse(M)) * 2": 2 * (B @ np.linalg.inv(M)).T,
    "A * A / 2 + exp(-A)": A * A / 2 + np.exp(-A),
    "c(A[, 2, ], B[c(2, 1), 3], 1 / w, w / w, pow(w, v))": [2, 8, 3, 9, 5, 2, *1 / W, 1, 1, 1, *W**V],
    "c(rep(v[1:2], 2), rep(v, c(2, 0, 1)), length(A), dim(B))": [0.7, -1.5] * 2 + [0.7, 0.7, 0.2, 12, 2, 3],
    "c(interp.lin(3, w, v), interp.lin(9, w, v))": [-1.5 + 1.7 / 3, 0.2],
    "c(dinterval(2, w), dround(v[1] / 3, 2))": [1, 0.23],
    "c(logit(v[1]), ilogit(v[1]), probit(v[1]), phi(v[1]), cloglog(v[1]), icloglog(v[1]))": [
        *(f(0.7) for f in (special.logit, special.expit, special.ndtri, special.ndtr)),
        np.log(-np.log(0.3)),
        1 - np.exp(-np.exp(0.7)),
    ],
    "c(loggam(w[3]), logfact(w[3]), arcsin(v[1]), atanh(v[1]), abs(v[2]), (w[1] > 1) * log(w[1] - 1))": [
        *np.log([24, 120]), np.arcsin(0.7), np.arctanh(0.7), 1.5, 0
    ],
}  # fmt: skip
DATA = {"v": V, "w": W, "M": M, "A": A, "B": B}


def nodes(formulas, data=None):
    """Their values in the compiled model."""
    body = "\n".join(f"n{i} <- {each}" for i, each in enumerate(formulas))
    bound = minippl.Model(f"model {{ {body}\n {data or ''} }}").condition(DATA if data else {}).native
    draws = bound.generate_draws(np.zeros((1, 0)), np.zeros((1, 0), int), Workspace())
    return [draws[f"n{i}"][0] for i in range(len(formulas))]


def in_data_block(formulas):
    body = "\n".join(f"n{i} <- {each}" for i, each in enumerate(formulas))
    read = " ".join(f"m{i} <- n{i}" for i in range(len(formulas)))
    source = minippl.Model(f"data {{ {body} }} model {{ {read} }}")._source
    values = source.for_data(source.read(DATA))[1].values
    return [values[f"n{i}"] for i in range(len(formulas))]


def observed_arrays():
    """What is worked out from an observed node is never taken for a constant."""
    loops = {"v": "i in 1:3", "w": "i in 1:3", "M": "i in 1:3", "B": "i in 1:2", "A": "i in 1:2"}
    inner = {"M": "for (j in 1:3) { M[i, j] ~ dflat() }", "B": "for (j in 1:3) { B[i, j] ~ dflat() }"}
    inner["A"] = "for (j in 1:3) { for (k in 1:2) { A[i, j, k] ~ dflat() } }"
    return "\n".join(
        f"for ({over}) {{ {inner.get(name, name + '[i] ~ dflat()')} }}" for name, over in loops.items()
    )


@pytest.mark.parametrize("work_out", [in_data_block, lambda formulas: nodes(formulas, observed_arrays())])
def test_functions(work_out):
    for (formula, expected), found in zip(FUNCTIONS.items(), work_out(FUNCTIONS), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14, err_msg=formula)


@pytest.mark.parametrize("work_out", [in_data_block, nodes])
def test_univariate_distributions(work_out):
    expected = {}
    for name, (arguments, y, law) in UNIVARIATE.items():
        density = law.logpmf if hasattr(law.dist, "logpmf") else law.logpdf
        expected[f"logdensity.{name}({y}, {arguments})"] = density(y)
        if name not in (
            "beta",
            "chisqr",
            "lnorm",
            "logis",
            "par",
            "t",
            "betabin",
            "dexp",
        ):  # the library's own
            expected[f"p{name}({y}, {arguments})"] = law.cdf(y)
        if name in ("norm", "pois", "weib"):
            expected[f"q{name}(0.8, {arguments})"] = law.ppf(0.8)
    expected["dgamma(-1, 2, 2)"] = 0
    for (formula, value), found in zip(expected.items(), work_out(expected), strict=True):
        assert found == pytest.approx(value, rel=1e-7), formula


def test_distributions_with_arrays():
    inverse, shares = np.linalg.inv(M), W / 8

    def scaled_wishart(g):  # of size 1
        return stats.gamma(0.5, scale=4).pdf(g) * stats.gamma(1.5, scale=1 / (3 * g)).pdf(0.7)

    expected = {
        "cat(2, w)": np.log(0.25),
        "multi(c(1, 0, 2), w, 3)": stats.multinomial(3, shares).logpmf([1, 0, 2]),
        "dirch(w / 8, w)": stats.dirichlet(W).logpdf(shares),
        "mnorm(v, w, M)": stats.multivariate_normal(W, inverse).logpdf(V),
        "mnorm.vcov(v, w, M)": stats.multivariate_normal(W, M).logpdf(V),
        "mt(v, w, M, 4)": stats.multivariate_t(W, inverse, 4).logpdf(V),
        "wish(M, M, 5)": stats.wishart(5, inverse).logpdf(M),
        "scaled.wishart(0.7, 2, 3)": np.log(integrate.quad(scaled_wishart, 0, np.inf)[0]),
        "normmix(0.3, v, w, w)": np.log(shares @ stats.norm(V, W**-0.5).pdf(0.3)),
        "ordered.logit(2, 0.5, w)": np.log(special.expit(1.5) - special.expit(0.5)),
        "ordered.probit(4, 0.5, w)": stats.norm.logsf(4.5),
        "sample(c(1, 0, 1), w, 2)": np.log(5 / (2 + 5 + 10)),
    }
    found = nodes([f"logdensity.{each}" for each in expected], "u <- 1")
    np.testing.assert_allclose(found, list(expected.values()), rtol=1e-7)
