"""Each univariate distribution as SciPy has it, with arguments to try."""

import math
from typing import NamedTuple

from scipy import special, stats


class Family(NamedTuple):
    scipy: object
    arguments: list
    has_tails: bool = True

    @property
    def is_discrete(self):
        return hasattr(self.scipy(*self.arguments[0]), "pmf")


def _neg_binomial_2(mu, phi):
    return stats.nbinom(phi, phi / (mu + phi))


def _skew_laplace(mu, sigma, tau):
    return stats.laplace_asymmetric(math.sqrt(tau / (1 - tau)), mu, sigma / (2 * math.sqrt(tau * (1 - tau))))


class _BetaNegativeBinomial(stats.rv_discrete):
    """SciPy's own takes only a whole number of successes."""

    def _logpmf(self, n, r, a, b):
        ways = special.gammaln(n + r) - special.gammaln(r) - special.gammaln(n + 1)
        return ways + special.betaln(a + r, b + n) - special.betaln(a, b)

    def _pmf(self, n, r, a, b):
        return math.e ** self._logpmf(n, r, a, b)


PLACES = [(0.3, 1.7), (-20.0, 0.05)]
SHAPES = [(0.4, 2.5), (1.0, 0.3), (37.0, 9.0)]
FREEDOM = [(0.7,), (2.0,), (55.0,)]
FAMILIES = {
    "std_normal": Family(stats.norm, [()]),
    "normal": Family(stats.norm, PLACES),
    "lognormal": Family(lambda mu, sigma: stats.lognorm(sigma, 0, math.exp(mu)), [(0.3, 1.7), (-2.0, 0.05)]),
    "student_t": Family(stats.t, [(0.6, 1.0, 2.0), (4.0, 0.0, 1.0), (300.0, -3.0, 0.2)]),
    "cauchy": Family(stats.cauchy, PLACES),
    "double_exponential": Family(stats.laplace, PLACES),
    "skew_double_exponential": Family(_skew_laplace, [(0.3, 1.7, 0.2), (-2.0, 0.4, 0.9)]),
    "logistic": Family(stats.logistic, PLACES),
    "gumbel": Family(stats.gumbel_r, PLACES),
    "skew_normal": Family(
        lambda xi, omega, alpha: stats.skewnorm(alpha, xi, omega),
        [(0.3, 1.7, 0.6), (1.0, 0.5, -8.0), (0.0, 1.0, 0.0), (0.0, 1.0, 30.0)],
    ),
    "exp_mod_normal": Family(
        lambda mu, sigma, rate: stats.exponnorm(1 / (sigma * rate), mu, sigma),
        [(0.3, 1.7, 0.1), (-1.0, 2.0, 6.0)],
    ),
    # Its draws lie around mu, as SciPy's do, but its tails start from -pi.
    "von_mises": Family(lambda mu, k: stats.vonmises(k, mu), [(0.3, 0.6), (2.0, 4.0), (1.0, 40.0)], False),
    "exponential": Family(lambda rate: stats.expon(0, 1 / rate), FREEDOM),
    "gamma": Family(lambda a, b: stats.gamma(a, 0, 1 / b), SHAPES),
    "inv_gamma": Family(lambda a, b: stats.invgamma(a, 0, b), SHAPES),
    "chi_square": Family(stats.chi2, FREEDOM),
    "inv_chi_square": Family(lambda nu: stats.invgamma(nu / 2, 0, 0.5), FREEDOM),
    "scaled_inv_chi_square": Family(lambda nu, s: stats.invgamma(nu / 2, 0, nu * s * s / 2), SHAPES),
    "weibull": Family(lambda a, s: stats.weibull_min(a, 0, s), SHAPES),
    "frechet": Family(lambda a, s: stats.invweibull(a, 0, s), SHAPES),
    "rayleigh": Family(lambda s: stats.rayleigh(0, s), FREEDOM),
    "loglogistic": Family(lambda a, b: stats.fisk(b, 0, a), SHAPES),
    "pareto": Family(lambda least, a: stats.pareto(a, 0, least), SHAPES),
    "pareto_type_2": Family(lambda mu, s, a: stats.lomax(a, mu, s), [(-1.0, 2.0, 0.7), (3.0, 0.5, 6.0)]),
    "uniform": Family(lambda a, b: stats.uniform(a, b - a), [(-1.0, 2.5)]),
    "beta": Family(stats.beta, [(0.4, 2.5), (0.6, 0.8), (1.0, 1.0), (370.0, 90.0)]),
    "beta_proportion": Family(lambda mu, k: stats.beta(mu * k, (1 - mu) * k), [(0.2, 3.0), (0.7, 80.0)]),
    "bernoulli": Family(stats.bernoulli, [(0.3,), (0.9,)]),
    "bernoulli_logit": Family(lambda a: stats.bernoulli(special.expit(a)), [(-1.2,), (0.0,), (2.0,)], False),
    "binomial": Family(stats.binom, [(7, 0.3), (60, 0.9), (25, 0.45), (100_000, 0.7)]),
    "binomial_logit": Family(lambda n, a: stats.binom(n, special.expit(a)), [(7, -1.0), (200, 0.4)], False),
    "beta_binomial": Family(stats.betabinom, [(9, 0.4, 0.7), (150, 20.0, 6.5)]),
    "hypergeometric": Family(lambda n, a, b: stats.hypergeom(a + b, a, n), [(5, 9, 4), (40, 15, 70)], False),
    "discrete_range": Family(lambda low, high: stats.randint(low, high + 1), [(-3, 4)]),
    "poisson": Family(stats.poisson, [(0.4,), (9.5,), (10.5,), (30_000.0,)]),
    "poisson_log": Family(lambda a: stats.poisson(math.exp(a)), [(-0.5,), (4.0,)], False),
    "neg_binomial": Family(lambda a, b: stats.nbinom(a, b / (1 + b)), SHAPES),
    "neg_binomial_2": Family(_neg_binomial_2, [(2.5, 0.4), (80.0, 7.5), (6.0, 300.0)]),
    "neg_binomial_2_log": Family(lambda eta, phi: _neg_binomial_2(math.exp(eta), phi), SHAPES[:2], False),
    "beta_neg_binomial": Family(_BetaNegativeBinomial(), [(2.5, 4.0, 1.5), (12.0, 30.0, 45.0)]),
    "yule_simon": Family(stats.yulesimon, [(2.2,), (6.0,)]),
}
