"""The mixture that Laplace and Pathfinder draw from, against SciPy's multivariate t."""

import numpy as np
from scipy import stats

from minippl.inference.approximate.proposal import Normal, Proposal


def test_a_stretch_widens_a_scale_and_keeps_the_rest_given_it():
    rng, dim, scales = np.random.default_rng(0), 4, np.array([0, 2])
    axes = np.linalg.qr(rng.normal(size=(dim, 2)))[0]
    normal = Normal(rng.normal(size=dim), np.array([0.1, 1, 3, 20]), axes, np.array([[0.5, 0], [1, 2]]))
    root = normal.coloured(np.eye(dim)) - normal.mean
    plain = root.T @ root
    parts = [(0.65, plain)] + [
        (share / 2, plain + (stretch**2 - 1) * np.outer(plain[at], plain[at]) / plain[at, at])
        for at in scales
        for stretch, share in ((2.5, 0.25), (7, 0.1))
    ]
    proposal = Proposal([normal], np.ones(1), scales)
    u = proposal.draw(20_000, rng)
    density = sum(share * stats.multivariate_t.pdf(u, normal.mean, shape, 12) for share, shape in parts)
    np.testing.assert_allclose(proposal.log_density(u), np.log(density), atol=1e-8)
    weights = stats.multivariate_normal.pdf(u, normal.mean, plain) / density
    assert abs(weights.mean() - 1) < 4 * stats.sem(weights)
