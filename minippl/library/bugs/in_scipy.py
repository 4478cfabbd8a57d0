"""The distributions of BUGS on plain numbers, for a `data` block that draws from one or evaluates one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def _stats() -> Any:
    from scipy import stats

    return stats


UNIVARIATE: dict[str, Callable[..., Any]] = {
    "dbern": lambda p: _stats().bernoulli(p),
    "dbin": lambda p, n: _stats().binom(n, p),
    "dbetabin": lambda a, b, n: _stats().betabinom(n, a, b),
    "dhyper": lambda n1, n2, m1, psi: _stats().nchypergeom_fisher(n1 + n2, n1, m1, psi),
    "dnegbin": lambda p, r: _stats().nbinom(r, p),
    "dpois": lambda rate: _stats().poisson(rate),
    "dbeta": lambda a, b: _stats().beta(a, b),
    "dchisqr": lambda k: _stats().chi2(k),
    "dnchisqr": lambda k, delta: _stats().ncx2(k, delta),
    "ddexp": lambda mu, tau: _stats().laplace(mu, 1 / tau),
    "dexp": lambda rate: _stats().expon(scale=1 / rate),
    "df": lambda n, m: _stats().f(n, m),
    "dgamma": lambda r, rate: _stats().gamma(r, scale=1 / rate),
    "dgen.gamma": lambda r, rate, b: _stats().gengamma(r, b, scale=1 / rate),
    "dscaled.gamma": lambda s, df: _stats().f(df, 1, scale=s**-2.0),
    "dlnorm": lambda mu, tau: _stats().lognorm(tau**-0.5, scale=np.exp(mu)),
    "dlogis": lambda mu, tau: _stats().logistic(mu, 1 / tau),
    "dnorm": lambda mu, tau: _stats().norm(mu, tau**-0.5),
    "dnt": lambda mu, tau, k: _stats().nct(k, mu * tau**0.5, scale=tau**-0.5),
    "dpar": lambda alpha, c: _stats().pareto(alpha, scale=c),
    "dt": lambda mu, tau, k: _stats().t(k, mu, tau**-0.5),
    "dunif": lambda a, b: _stats().uniform(a, b - a),
    "dweib": lambda v, rate: _stats().weibull_min(v, scale=rate ** (-1 / v)),
}


def _mixture(random: np.random.Generator, mu: np.ndarray, tau: np.ndarray, p: np.ndarray) -> Any:
    k = random.choice(len(p), p=p / p.sum())
    return random.normal(mu[k], tau[k] ** -0.5)


# Each takes a generator and one instance's arguments, and draws.
WITH_ARRAYS: dict[str, Callable[..., Any]] = {
    "dcat": lambda random, p: 1 + random.choice(p.size, p=p.ravel() / p.sum()),
    "dnormmix": _mixture,
    "dordered.logit": lambda random, mu, cuts: 1 + np.sum(cuts < random.logistic(mu)),
    "dordered.probit": lambda random, mu, cuts: 1 + np.sum(cuts < random.normal(mu)),
    "ddirch": lambda random, alpha: random.dirichlet(alpha),
    "dmulti": lambda random, p, n: random.multinomial(int(n), p / p.sum()),
    "dmnorm": lambda random, mu, omega: random.multivariate_normal(
        mu, np.linalg.inv(omega), method="cholesky"
    ),
    "dmnorm.vcov": lambda random, mu, sigma: random.multivariate_normal(mu, sigma, method="cholesky"),
    "dmt": lambda random, mu, omega, k: _stats().multivariate_t(mu, np.linalg.inv(omega), k).rvs(1, random),
    "dwish": lambda random, r, k: _stats().wishart(k, np.linalg.inv(r)).rvs(1, random),
}
