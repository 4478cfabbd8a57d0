"""Comparing draws with a known distribution, to within their Monte Carlo error."""

import numpy as np

from minippl.diagnostics.convergence import ess

SIGMAS = 4.5


def assert_mean(draws, wanted, least_ess=100):
    """`draws` has shape (chain, draw). The floor on the ESS keeps a stuck sampler from passing."""
    draws = np.asarray(draws, float)
    error = draws.std() / np.sqrt(size := float(ess(draws[None])[0]))
    assert size > least_ess
    assert abs(draws.mean() - wanted) < SIGMAS * error, (draws.mean(), wanted, error)


def assert_follows(draws, distribution):
    """The share of draws below some of a SciPy distribution's quantiles, which tests centre and tails."""
    for point in np.unique(distribution.ppf([0.05, 0.25, 0.5, 0.75, 0.95])):
        if distribution.cdf(point) < 0.99:
            assert_mean(draws <= point, distribution.cdf(point))
