"""Fits made of simulated draws, for testing what happens after sampling."""

import numpy as np

from minippl.api.fit import Fit
from minippl.results.record import Datum, Drawn, Estimate, Record, Weighted


def fit_of(record=None, **draws):
    """A fit of these arrays (parameters) or Variables. `record` holds any other fields."""
    variables = {name: d if isinstance(d, Drawn) else Drawn(d) for name, d in draws.items()}
    return Fit(Record(**{"variables": variables, "method": "nuts", "seed": 1, **(record or {})}))


def autoregressive(rng, shape, phi):
    """Stationary standard normal chains, along the second axis."""
    draws = rng.normal(size=shape)
    for t in range(1, shape[1]):
        draws[:, t] = phi * draws[:, t - 1] + np.sqrt(1 - np.square(phi)) * draws[:, t]
    return draws


def varied_fit(**changes):
    """A little of everything: labels, gaps, a square matrix, names that clash, an empty variable."""
    rng, shape = np.random.default_rng(5), (2, 60)
    gaps = np.array([[False, True], [False, False], [True, False]])
    record = {
        "model_name": "radon <b>",
        "source": "data { int<lower=0> J; } // é </pre><script>alert(1)</script>\n",
        "seed": 2**70,
        "data": {
            "J": Datum(np.array(3)),
            "x": Datum(np.array([0.5, 1.5, np.inf]), ("J",)),
            "none": Datum(np.empty((0, 2)), ("Z", None)),
            "y": Datum(np.array([4, 0, 6]), ("J",), True, np.array([False, True, False])),
            "W": Datum(np.where(gaps, 0, [[1.0, 2], [3, 4], [5, 6]]), ("J", None), True, gaps),
        },
        "labels": {"J": ["Cook", "$a_b^$ <i>", "Saint-Étienne"]},
        "settings": {"warmup": 400, "max_depth": 10},
        "sample_stats": {"diverging": rng.random(shape) < 0.05, "energy": rng.gamma(9, size=shape)},
        "diagnostics": {"step_size": [0.5, 0.25]},
        "warnings": ["A <note> from the method."],
        "seconds": {"compile": 0.25, "sample": 0.5},
        "log_evidence": Estimate(-12.5, 0.125),
        "resume": {"rng": np.array([[2**64 - 1, 2]], np.uint64), "step": np.array(0.5)},
        "dropped": ["big"],
    }
    return fit_of(
        record | changes,
        mu=rng.normal(size=shape),
        alpha=Drawn(rng.normal(size=(*shape, 3)), dims=("J",)),
        k=rng.integers(0, 2, shape),
        S=Drawn(rng.normal(size=(*shape, 3, 3)), "transformed parameter", ("J", "J")),
        draw=Drawn(rng.poisson(3, shape), "generated quantity"),
        empty=Drawn(np.empty((*shape, 0)), "generated quantity", ("Z",)),
        y=Drawn(rng.poisson(5, (*shape, 1)), "missing data", ("J",)),
        W=Drawn(rng.normal(size=(*shape, 2)), "missing data", ("J", None)),
        **{"t.1": Drawn(rng.normal(size=(*shape, 2)), "generated quantity")},
    )


def importance_fit(rng, points=4000, **changes):
    """normal(1, 1), weighted from normal(0, 2)."""
    theta = rng.normal(0, 2, points)
    weighted = Weighted({"theta": theta}, theta**2 / 8 - (theta - 1) ** 2 / 2)
    record = {"method": "importance", "layout": "independent", "weighted": weighted}
    return fit_of(record | changes, theta=rng.choice(theta, (2, 100), p=weighted.weights))
