"""Models whose posterior means and evidence are known without minippl, and how to judge a fit by them."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate, special, stats

import minippl

WEIGHTED = ["importance", "rejection", "grid", "smc"]


class Known(NamedTuple):
    posterior: Any
    means: dict
    log_evidence: float


@cache
def model(source):
    return minippl.Model(source)


def sample(posterior, method, seed=1, **options):
    if isinstance(posterior, str):
        posterior = model(posterior).condition({})
    return posterior.sample(method, seed=seed, progress=False, **{"jobs": 1, **options})


def warned(fit, words):
    return any(words in each for each in fit.warnings)


def assert_near(found, expected):
    """Within five of its own errors, which must be small enough to mean something."""
    estimate, se = found
    assert se < 0.1 * max(1, abs(expected))
    assert abs(estimate - expected) < 5 * se + 1e-4 * max(1, abs(expected))


def assert_matches(fit, known):
    for name, mean in known.means.items():
        row = fit.summary()[name]
        assert_near((row["mean"], row["mcse"]), mean)
    assert_near(fit.log_evidence, known.log_evidence)


def assert_calibrated(estimates, truth, least=1.0):
    """The errors are neither too small nor, beyond the factor `least`, too large; and there is no bias."""
    values, errors = np.transpose(estimates)
    z, count = (values - truth) / errors, len(values)
    low, high = stats.chi2.ppf([1e-4, 1 - 1e-4], count)
    assert least**2 * low < z @ z < high
    assert abs(z.mean()) < 4 / math.sqrt(count)


@cache
def beta_binomial():
    source = """
        parameters { real<lower=0, upper=1> p; }
        model { p ~ beta(2, 3); 7 ~ binomial(10, p); }"""
    return Known(model(source).condition({}), {"p": 9 / 15}, stats.betabinom.logpmf(7, 10, 2, 3))


@cache
def normal_gamma():
    source = """
        data { int N; vector[N] y; }
        parameters { real mu; real<lower=0> tau; }
        model { tau ~ gamma(3, 2); mu ~ normal(1, inv_sqrt(0.5 * tau)); y ~ normal(mu, inv_sqrt(tau)); }"""
    y = np.array([2.1, 0.4, 3.3, 1.7, 2.8, 1.1])
    shape = np.eye(len(y)) + 1 / 0.5
    rate = 2 + (y - 1) @ np.linalg.solve(shape, y - 1) / 2
    means = {"mu": (0.5 + y.sum()) / (0.5 + len(y)), "tau": (3 + len(y) / 2) / rate}
    evidence = stats.multivariate_t(np.ones(len(y)), 2 / 3 * shape, df=6).logpdf(y)
    return Known(model(source).condition({"y": y}), means, evidence)


@cache
def regression(width=20):
    source = """
        data { int N; int K; matrix[N, K] X; vector[N] y; }
        parameters { vector[K] b; }
        model { b ~ normal(0, 1); y ~ normal(X * b, 2); }"""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, width)) + 0.5 * rng.normal(size=(30, 1))
    y = x @ rng.normal(size=width) + 2 * rng.normal(size=30)
    mean = np.linalg.solve(x.T @ x + 4 * np.eye(width), x.T @ y)
    evidence = stats.multivariate_normal(cov=x @ x.T + 4 * np.eye(30)).logpdf(y)
    means = {f"b[{i + 1}]": each for i, each in enumerate(mean)}
    return Known(model(source).condition({"X": x, "y": y}), means, evidence)


@cache
def cut_prior():
    """The mass that the bound cuts from `x` depends on `m`, which changes the prior of `m` too."""
    source = """
        parameters { real m; real<lower=0> x; }
        model { m ~ normal(0, 1.5); x ~ normal(m, 1); 0.3 ~ normal(x, 0.7); }"""

    def joint(x):
        return stats.norm.pdf(x, 0, math.sqrt(3.25)) * stats.norm.pdf(0.3, x, 0.7)

    mass = integrate.quad(joint, 0, 20)[0]
    mean = integrate.quad(lambda x: x * joint(x), 0, 20)[0] / mass
    return Known(model(source).condition({}), {"x": mean, "m": mean * 2.25 / 3.25}, math.log(mass / 0.5))


@cache
def change_with_gap():
    """A discrete parameter, a real one and a missing count."""
    source = """
        data { int T; array[T] int y; }
        parameters { int<lower=1, upper=T> change; real<lower=0> rate; }
        model { rate ~ gamma(4, 2); for (t in 1:T) y[t] ~ poisson(t < change ? rate : 3 * rate); }"""
    y, times = np.array([1, 2, 0, 6, 7]), np.array([1, 2, 3, 5, 6])
    changes = np.arange(1, 7)
    factors = np.where(times < changes[:, None], 1, 3)
    shape, rates = 4 + y.sum(), 2 + factors.sum(axis=1)
    logs = np.log(factors) @ y - special.gammaln(y + 1).sum() - math.log(6)
    logs += special.gammaln(shape) - shape * np.log(rates) + 4 * math.log(2) - special.gammaln(4)
    chances = special.softmax(logs)
    means = {
        "change": chances @ changes,
        "rate": chances @ (shape / rates),
        "y[4]": chances @ (shape / rates * np.where(changes > 4, 1, 3)),
    }
    return Known(model(source).condition({"y": [1, 2, 0, None, 6, 7]}), means, special.logsumexp(logs))


@cache
def truncated_gap():
    """A missing real ranges over the support of its statement, and leaves the rest as it was."""
    source = """
        data { real y; real w; }
        parameters { real m; }
        model { m ~ normal(0, 1); w ~ normal(m, 1); y ~ normal(m, 1) T[0, ]; }"""
    expected = stats.norm(0.5, 0.5**0.5).expect(
        lambda m: m + math.exp(stats.norm.logpdf(m) - stats.norm.logcdf(m)), lb=-6, ub=7
    )
    posterior = model(source).condition({"y": None, "w": 1})
    return Known(posterior, {"m": 0.5, "y": expected}, stats.norm.logpdf(1, 0, 2**0.5))


@cache
def signs(count):
    """2 ** count modes, with nothing between them."""
    source = """
        data { int K; }
        parameters { vector[K] a; }
        model { a ~ normal(0, 3); for (k in 1:K) 4 ~ normal(square(a[k]), 0.2); }"""
    half = integrate.quad(lambda a: stats.norm.pdf(a, 0, 3) * stats.norm.pdf(4, a * a, 0.2), 1, 3)[0]
    means = {f"a[{k + 1}]": 0 for k in range(count)}
    return Known(model(source).condition({"K": count}), means, count * math.log(2 * half))
