"""Simulated data for each model in models/. The first argument after `rng` is the size."""

from pathlib import Path

import numpy as np

MODELS = Path(__file__).resolve().parent / "models"


def _design(rng, rows):
    X = rng.normal(size=(rows, 5)) + 0.7 * rng.normal(size=(rows, 1)) + 0.5
    return {"N": rows, "K": 5, "X": X}, 0.3 + X @ [0.5, -0.4, 0.2, 0, -0.1]


def _tosses(rng, log_odds):
    return rng.binomial(1, 1 / (1 + np.exp(-log_odds)))


def linear(rng, rows=500):
    data, mean = _design(rng, rows)
    return data | {"y": rng.normal(mean, 0.8)}


def logistic(rng, rows=3000):
    data, log_odds = _design(rng, rows)
    return data | {"y": _tosses(rng, log_odds)}


def counts(rng, rows=300):
    data, log_mean = _design(rng, rows)
    return data | {"y": rng.poisson(rng.gamma(3, np.exp(1 + log_mean) / 3))}


def groups(rng, rows=1000, count=80):
    group, x = rng.integers(count, size=rows), rng.normal(size=rows)
    y = rng.normal(rng.normal(1.5, 0.6, count)[group] - 0.7 * x, 0.8)
    return {"N": rows, "J": count, "group": group + 1, "x": x, "y": y}


def conjugate(rng):
    return groups(rng)


def studies(rng, count=12):
    error = rng.uniform(0.3, 0.8, count)
    return {"J": count, "estimate": rng.normal(rng.normal(0.4, 0.3, count), error), "error": error}


def items(rng, people=80, questions=15):
    person, item = np.divmod(np.arange(people * questions), questions)
    right = _tosses(rng, rng.normal(size=people)[person] - rng.normal(size=questions)[item])
    sizes = {"N": len(right), "P": people, "Q": questions}
    return sizes | {"person": person + 1, "item": item + 1, "right": right}


def smoothing(rng, length=200):
    shocks = 0.5 * rng.standard_t(5, length)
    return {"T": length, "y": 2 + shocks + 0.3 * (np.cumsum(shocks) - shocks)}


def curve(rng, points=30):
    x = np.sort(rng.uniform(0, 8, points))
    return {"N": points, "x": x, "y": rng.normal(np.sin(x), 0.3)}


def mixture(rng, rows=300):
    centres = np.array([-3.0, 0.0, 3.0])
    return {
        "N": rows,
        "K": 3,
        "guess": centres,
        "y": rng.normal(rng.choice(centres, rows, p=[0.3, 0.5, 0.2])),
    }


def shift(rng, length=100):
    return {"T": length, "count": rng.poisson(np.where(np.arange(length) < 0.4 * length, 4, 2))}


def sites(rng, count=200):
    cover = rng.normal(size=count)
    return {"S": count, "V": 4, "cover": cover, "seen": rng.binomial(4, 0.35 * _tosses(rng, 0.2 + cover))}


def rates(rng, count=20):
    exposure = rng.uniform(1, 20, count)
    return {"J": count, "exposure": exposure, "events": rng.poisson(rng.gamma(2, 0.5, count) * exposure)}


def regimes(rng, length=200):
    centres = np.array([-1.0, 1.0])
    return {"T": length, "guess": centres, "y": rng.normal(centres[np.cumsum(rng.random(length) < 0.1) % 2])}


def simulate(case, *sizes):
    return case(np.random.default_rng(1), *sizes)


def source(case, suffix="ppl"):
    return MODELS / f"{case.__name__}.{suffix}"


# Stan's language has no discrete parameters, so JAGS is the peer for those. It monitors these names.
CONTINUOUS = [linear, logistic, counts, groups, studies, items, smoothing, curve]
MONITORED = {
    conjugate: ["mu", "slope", "between", "within", "level"],
    rates: ["shape", "rate", "lambda"],
    mixture: ["weight", "mu", "variance"],
    shift: ["early", "late"],
    sites: ["alpha", "beta", "detection"],
    regimes: ["move", "mu"],
}
