"""Every model in models/ fits, and finds the values from which its data were simulated."""

import itertools
import json

import pytest
from scipy.stats import bernoulli

from minippl.resources import folder

MODELS = folder("models")
TRUTH = {
    "ar1": {"level": 2, "rho": 0.7, "sigma": 0.5},
    "change_point": {"change": 31, "before": 5, "after": 2},
    "coin": {"theta": 0.7},
    "gp": {"sigma": 0.3},
    "growth": {"initial": 3, "rate": 0.45, "capacity": 60, "sigma": 0.1},
    "hidden_markov": {"rate[1]": 1.5, "rate[2]": 8, "transition[1,1]": 0.87},
    "hierarchical": {"mu": 5, "tau": 0.7, "sigma": 0.9},
    "linear": {"intercept": 1, "slope": 2, "sigma": 0.8},
    "logistic": {"intercept": -0.3, "beta[1]": 1.2, "beta[2]": -0.8, "beta[3]": 0},
    "missing": {"intercept": 1, "slope": 1.5, "sigma": 0.6},
    "mixture": {"mu[1]": -1.5, "mu[2]": 2.5, "sigma": 0.9, "weight[2]": 0.35},
    "network": {},
    "occupancy": {"occupancy": 0.6, "detection": 0.35},
    "ordinal": {"slope": 1.1, "cut[1]": -1.2, "cut[3]": 1.5},
    "poisson": {"baseline": 0.7, "effect": -0.5},
    "robust": {"intercept": 1, "slope": 2, "sigma": 0.5},
    "survival": {"shape": 1.5, "baseline": 2.3, "effect": 0.5},
}


def fit(minippl, name):
    (data,) = (path for path in MODELS.glob(f"{name}.*") if path.suffix != ".ppl")
    status, out, err = minippl("fit", MODELS / f"{name}.ppl", data, "--seed", 1, "--json")
    assert status == 0, err
    return json.loads(out)["summary"]


def test_every_model_is_listed_here_and_described():
    models = sorted(MODELS.glob("*.ppl"))
    assert [path.stem for path in models] == list(TRUTH)
    assert all(path.read_text("utf-8").startswith("// ") for path in models)


@pytest.mark.parametrize("name", [name for name in TRUTH if TRUTH[name]])
def test_the_simulated_values_are_recovered(minippl, name):
    summary = fit(minippl, name)
    for element, truth in TRUTH[name].items():
        row = summary[element]
        assert abs(row["mean"] - truth) < 4 * row["sd"] < 6 * max(1, abs(truth)), element
        assert row["r_hat"] < 1.05, element


def test_the_network_agrees_with_enumeration(minippl):
    weights = {
        (cold, flat, empty): bernoulli.pmf([cold, flat, empty], [0.3, 0.2 if cold else 0.05, 0.1]).prod()
        * (0.3 if flat else 0.95)
        * (0.95 if flat or empty else 0.05)
        for cold, flat, empty in itertools.product((0, 1), repeat=3)
    }
    summary = fit(minippl, "network")
    for position, name in enumerate(["cold_night", "flat_battery", "empty_tank"]):
        exact = sum(state[position] * weight for state, weight in weights.items()) / sum(weights.values())
        assert abs(summary[name]["mean"] - exact) < 4.5 * summary[name]["mcse"] + 1e-9
