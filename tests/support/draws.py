"""A fit made from given draws, so that what is computed from a fit can be tested without a sampler."""

import numpy as np

import minippl


def fit_from(source, data, **draws):
    """Each variable's draws are a flat sequence, which becomes two chains."""
    model = source if isinstance(source, minippl.Model) else minippl.Model(source)
    chains = {
        name: np.reshape(each, (2, len(each) // 2, *np.shape(each)[1:])) for name, each in draws.items()
    }
    return minippl.Fit(model.condition(data).native.record(chains, method="exact", seed=1))
