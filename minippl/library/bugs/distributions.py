"""Distributions of BUGS that Stan lacks, or has only in a form that loses an edge or a conjugate prior."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, elementwise, stored, total, zeros
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, log, select, sqrt
from minippl.library import random
from minippl.library.conjugacy import COMPLEMENT, IDENTITY, Family
from minippl.library.containers.log_sums import log_sum_exp, softmax
from minippl.library.define import require_same_size
from minippl.library.distribution import (
    ANY,
    COUNT,
    FINITE,
    FINITE_NON_NEGATIVE,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    Distribution,
    Domain,
    Staged,
)
from minippl.library.elementary import LOG_2, LOG_SQRT_2PI, lmultiply, lmultiply1m, log1p_exp, square
from minippl.library.multivariate import covariance
from minippl.library.multivariate.categorical import pick
from minippl.library.multivariate.domains import (
    CHANCES,
    COUNTS,
    COVARIANCE,
    FINITE_VECTOR,
    POSITIVE_REAL,
    POSITIVE_VECTOR,
)
from minippl.library.multivariate.normal import factor_of, log_diagonal
from minippl.library.special.gamma import (
    lmgamma,
    log_beta,
    log_choose,
    log_factorial,
    log_rising,
    positive_lgamma,
)
from minippl.library.special.incomplete import log_beta_tail, log_gamma_tail
from minippl.library.special.normal import log_phi
from minippl.library.univariate.count_draws import poisson_draw
from minippl.library.univariate.gamma import chi_square
from minippl.library.univariate.normal import normal
from minippl.library.univariate.shared import hazard_tail, inside, safe_log

_SUCCESS = PROBABILITY._replace(holds=lambda p: (p > 0) & (p <= 1), description="above 0, and 1 at most")


def _private(**domains: Domain) -> Callable[[Staged], Distribution]:
    def define(log_density: Staged) -> Distribution:
        staged = kernel(log_density)
        staged.__name__ = f"bugs.{log_density.__name__}"
        return Distribution(staged, domains)

    return define


@_private(y=NON_NEGATIVE, v=POSITIVE, lambda_=POSITIVE)
def weib(y: float, v: float, rate: float) -> float:
    return log(v) + log(rate) + lmultiply(v - 1, y) - rate * select(y > 0, exp(v * safe_log(y)), 0.0)


weib.conjugate_power(2, 1, lambda y, v, c: (1, c * y**v))
weib.tails(lambda is_upper, y, v, rate: hazard_tail(is_upper, log(rate) + v * log(y)))
weib.rng(lambda v, rate: exp((log(random.exponential()) - log(rate)) / v))


@_private(n=COUNT, p=_SUCCESS, r=POSITIVE)
def negbin(n: int, p: float, r: float) -> float:
    return log_rising(r, n) - log_factorial(n) + r * log(p) + lmultiply1m(n, p)


negbin.conjugate(Family.BETA, 1, (IDENTITY, COMPLEMENT), lambda n, _, r: (r, n))
negbin.tails(lambda is_upper, n, p, r: log_beta_tail(is_upper, r, n + 1, p, 1 - p))
negbin.rng(lambda p, r: poisson_draw("dnegbin", random.gamma(r) * (1 - p) / p))


@_private(y=POSITIVE, r=POSITIVE, lambda_=POSITIVE, b=POSITIVE)
def gen_gamma(y: float, r: float, rate: float, b: float) -> float:
    return log(b) + b * r * log(rate) + (b * r - 1) * log(y) - exp(b * log(rate * y)) - positive_lgamma(r)


gen_gamma.tails(lambda is_upper, y, r, rate, b: log_gamma_tail(is_upper, r, exp(b * log(rate * y))))
gen_gamma.rng(lambda r, rate, b: exp(random.log_gamma(r) / b) / rate)


@_private(y=POSITIVE, n=POSITIVE, m=POSITIVE, scale=POSITIVE)
def f(y: float, n: float, m: float, scale: float) -> float:
    log_odds = log(y) + log(n / (m * scale))
    return 0.5 * n * log_odds - 0.5 * (n + m) * log1p_exp(log_odds) - log(y) - log_beta(0.5 * n, 0.5 * m)


f.tails(lambda is_upper, y, n, m, scale: log_beta_tail(is_upper, 0.5 * n, 0.5 * m, n * y, m * scale))
f.rng(lambda n, m, scale: scale * m / n * exp(random.log_gamma(0.5 * n) - random.log_gamma(0.5 * m)))


def _poisson_mixture(term: Staged, y: Any, k: Any, delta: Any) -> Any:
    """The log of a Poisson mixture over the degrees of freedom k + 2j, to far beyond its largest term."""
    reach = 0.5 * ops.maximum(delta, sqrt(delta * y))
    count = ops.truncate(ops.minimum(reach + 10 * sqrt(reach) + 30, 1e6))
    mean = ops.maximum(0.5 * delta, 1e-300)
    return log_sum_exp(
        stored(Array([count], lambda j: j * log(mean) - mean - log_factorial(j) + term(y, k + 2 * j)))
    )


@_private(y=POSITIVE, k=POSITIVE, delta=FINITE_NON_NEGATIVE)
def nchisqr(y: float, k: float, delta: float) -> float:
    return _poisson_mixture(chi_square.log_density, y, k, delta)


@nchisqr.tails
def _nchisqr_tail(is_upper: bool, y: float, k: float, delta: float) -> float:
    return _poisson_mixture(lambda x, freedom: chi_square.tail(is_upper, x, freedom), y, k, delta)


nchisqr.rng(lambda k, delta: 2 * random.gamma(0.5 * k + poisson_draw("dnchisqr", 0.5 * delta)))


def _over_spread(term: Staged, t: Any, k: Any, delta: Any) -> Any:
    """The log of E exp(term(S)) for S = sqrt(chi-square / k), by the trapezoidal rule in a sinh of log S.

    The points crowd around the mode of the density's integrand.
    """
    count, step, curvature = 321, 0.04, k + t * t
    mode = (t * delta + sqrt(square(t * delta) + 4 * curvature * (k + 1))) / (2 * curvature)
    width = 1 / sqrt(curvature * mode * mode + k + 1)

    def point(i: Any) -> Any:
        rising = exp(step * (i - 200))
        u = ops.minimum(log(mode) + width * 0.5 * (rising - 1 / rising), 50.0)
        return (
            term(exp(u), u) + k * u - 0.5 * k * exp(2 * u) + log(step * width * 0.5 * (rising + 1 / rising))
        )

    return (
        log_sum_exp(stored(Array([count], point))) + LOG_2 + 0.5 * k * log(0.5 * k) - positive_lgamma(0.5 * k)
    )


@_private(y=FINITE, k=POSITIVE, mu=FINITE, sigma=POSITIVE)
def nt(y: float, k: float, mu: float, sigma: float) -> float:
    t, delta = y / sigma, mu / sigma
    return _over_spread(lambda s, u: u - 0.5 * square(t * s - delta), t, k, delta) - log(sigma) - LOG_SQRT_2PI


@nt.tails
def _nt_tail(is_upper: bool, y: float, k: float, mu: float, sigma: float) -> float:
    t, delta, side = y / sigma, mu / sigma, -1.0 if is_upper else 1.0
    return _over_spread(lambda s, _: log_phi(side * (t * s - delta)), t, k, delta)


nt.rng(lambda k, mu, sigma: (mu + sigma * random.normal()) * sqrt(0.5 * k / random.gamma(0.5 * k)))


def _hyper_limits(n1: Any, n2: Any, m1: Any, _: Any) -> tuple[Any, Any]:
    return ops.maximum(m1 - n2, 0), ops.minimum(n1, m1)


def _hyper_weights(n1: Any, n2: Any, m1: Any, psi: Any, least: Any, most: Any) -> Any:
    def weight(i: Any) -> Any:
        return log_choose(n1, least + i) + log_choose(n2, m1 - least - i) + (least + i) * log(psi)

    return stored(Array([most - least + 1], weight))


def _hyper_mass(n1: Any, n2: Any, m1: Any, psi: Any, first: Any, last: Any) -> Any:
    everything = _hyper_weights(n1, n2, m1, psi, *_hyper_limits(n1, n2, m1, psi))
    return log_sum_exp(_hyper_weights(n1, n2, m1, psi, first, last)) - log_sum_exp(everything)


@_private(n=COUNT, n1=COUNT, n2=COUNT, m1=COUNT, psi=POSITIVE)
def hyper(n: int, n1: int, n2: int, m1: int, psi: float) -> float:
    least, most = _hyper_limits(n1, n2, m1, psi)
    nearest = min(max(n, least), most)
    return _hyper_mass(n1, n2, m1, psi, nearest, nearest) + inside(nearest == n)


hyper.support(_hyper_limits)


@hyper.requires
def _hyper_urn(n1: int, n2: int, m1: int, psi: float) -> None:
    require(m1 <= n1 + n2, "dhyper: m1 is {}, but must be at most n1 + n2, which is {}", m1, n1 + n2)


@hyper.tails
def _hyper_tail(is_upper: bool, n: int, n1: int, n2: int, m1: int, psi: float) -> float:
    least, most = _hyper_limits(n1, n2, m1, psi)
    return _hyper_mass(n1, n2, m1, psi, n + 1 if is_upper else least, most if is_upper else n)


@hyper.rng
def _hyper_draw(n1: int, n2: int, m1: int, psi: float) -> int:
    least, most = _hyper_limits(n1, n2, m1, psi)
    return least + pick(stored(softmax(_hyper_weights(n1, n2, m1, psi, least, most))))


@_private(y=ANY, mu=FINITE_VECTOR, sigma=POSITIVE_VECTOR, p=CHANCES)
def normmix(y: float, mu: Array, sigma: Array, p: Array) -> float:
    terms = elementwise(
        lambda m, s, w: log(ops.maximum(w, 1e-320)) + normal.log_density(y, m, s), mu, sigma, p
    )
    return log_sum_exp(stored(terms))


@normmix.rng
def _normmix_draw(mu: Array, sigma: Array, p: Array) -> float:
    k = pick(p)
    return mu[k] + sigma[k] * random.normal()


@_private(y=COUNTS._replace(upper=1), p=POSITIVE_VECTOR)
def sample(y: Array, p: Array) -> float:
    """As JAGS's density: the product of the weights picked, among all picks of as many."""
    require_same_size("dsample", len(y), len(p))
    picked, sums, mean = total(y), zeros(len(y) + 1, len(y) + 1), total(p) / len(p)
    sums[:, 0] = 1.0
    for i in range(len(p)):
        for j in range(i + 1):
            sums[i + 1, j + 1] = sums[i, j + 1] + p[i] / mean * sums[i, j]
    return total(elementwise(lambda n, w: n * log(w / mean), y, p)) - log(sums[len(y), min(picked, len(y))])


@_private(W=COVARIANCE, s=POSITIVE_VECTOR, df=POSITIVE_REAL)
def scaled_wishart(w: Array, s: Array, df: float) -> float:
    """Huang and Wand (2013): a Wishart with a gamma scale for each row, and those integrated out."""
    size, factor = len(s), factor_of("dscaled.wishart", w, s)
    k = df + size - 1
    rows = total(Array([size], lambda i: log(s[i]) + 0.5 * (k + 1) * log(df * w[i, i] + 1 / square(s[i]))))
    constant = size * (0.5 * k * log(df) + positive_lgamma(0.5 * (k + 1)) - 0.5 * math.log(math.pi))
    return (k - size - 1) * log_diagonal(factor) - rows + constant - lmgamma(size, 0.5 * k)


scaled_wishart.kinds = ("cov_matrix",)


@scaled_wishart.rng
def _scaled_wishart_draw(s: Array, df: float) -> Any:
    scale = zeros(len(s), len(s))
    for i in range(len(s)):
        scale[i, i] = 1 / (2 * df * random.gamma(0.5) * square(s[i]))
    return covariance.wishart.draw(df + len(s) - 1, scale)  # type: ignore[misc]


_AREAS = Domain("array[] int", rank=1)


@_private(
    x=FINITE_VECTOR,
    first=_AREAS,
    second=_AREAS,
    weights=FINITE_VECTOR,
    freedom=FINITE._replace(signature="real"),
    tau=POSITIVE_REAL,
)
def pairs(x: Array, first: Array, second: Array, weights: Array, freedom: float, tau: float) -> float:
    """An intrinsic autoregression on the differences between neighbours. The front end checks the indices."""
    squares = total(
        elementwise(lambda i, j, weight: weight * square(x[i - 1] - x[j - 1]), first, second, weights)
    )
    return freedom * (0.5 * log(tau) - LOG_SQRT_2PI) - 0.5 * tau * squares


pairs.kinds = ("sum_to_zero_vector",)
