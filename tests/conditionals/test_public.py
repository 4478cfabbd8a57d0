"""`Posterior.conditional` as a user meets it."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import minippl
from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.conditionals.plan import plan_for
from minippl.conditionals.sweep import Sweep, sweep_once
from minippl.conditionals.updates import steps

SOURCE = """
data { vector[4] y; }
parameters { vector[2] mu; real<lower=0> shape; simplex[2] w; array[4] int<lower=1, upper=2> z;
             ordered[2] o; }
model { mu ~ normal(0, 1); shape ~ exponential(1); 500 ~ gamma(shape, 0.01); z ~ categorical(w);
        y ~ normal(mu[z], 1); o ~ std_normal(); }
"""
VALUES = {"mu": [0, 1], "shape": 1, "w": [0.5, 0.5], "z": [1, 1, 2, 1], "o": [-1, 2], "y": [1, 2, 3, 4]}


@pytest.fixture(scope="module")
def posterior():
    return minippl.Model(SOURCE).condition({"y": [1, None, 3, 4]})


def test_an_element_an_array_and_a_missing_value(posterior):
    assert posterior.conditional("mu[2]", VALUES).parameters == pytest.approx((1.5, 0.5**0.5))
    assert_allclose(posterior.conditional("mu", VALUES).parameters, [[7 / 4, 1.5], [0.5, 0.5**0.5]])
    assert posterior.conditional("y[2]", VALUES).parameters == (0, 1)
    assert posterior.conditional("z", VALUES).sample(np.random.default_rng(0)).dtype == np.int64


def test_a_neighbour_cuts_it_off(posterior):
    found, rng = posterior.conditional("o[2]", VALUES), np.random.default_rng(0)
    assert (found.family, found.lower, found.upper) == ("normal", -1, np.inf)
    assert found.logpdf(-1.5) == -np.inf
    assert (
        stats.kstest([found.sample(rng) for _ in range(500)], stats.truncnorm(-1, np.inf).cdf).pvalue > 1e-4
    )


def test_without_a_closed_form(posterior):
    found, rng = posterior.conditional("shape", VALUES), np.random.default_rng(0)
    assert (found.family, found.parameters) == (None, ())
    grid = np.linspace(1e-6, 20, 2000)
    logs = stats.gamma.logpdf(500, grid, scale=100) - grid
    assert found.logpdf(grid[900]) - found.logpdf(grid[50]) == pytest.approx(logs[900] - logs[50])
    cdf = integrate.cumulative_trapezoid(np.exp(logs), grid, initial=0)
    draws = [found.sample(rng) for _ in range(500)]
    assert stats.kstest(draws, lambda x: np.interp(x, grid, cdf / cdf[-1])).pvalue > 1e-4


def test_its_own_value_does_not_matter(posterior):
    without = {name: each for name, each in VALUES.items() if name != "w"}
    assert_allclose(posterior.conditional("w", without).parameters[0], [4, 2])
    wanted = posterior.conditional("z[1]", VALUES).parameters
    assert_allclose(posterior.conditional("z[1]", VALUES | {"z": [10**9, 1, 2, 1]}).parameters, wanted)


@pytest.mark.parametrize(
    ("name", "x"), [("w", [0.2, 0.2]), ("z[1]", 1.5), ("z[1]", 3), ("shape", -1), ("mu[1]", np.nan)]
)
def test_outside_the_support(posterior, name, x):
    assert posterior.conditional(name, VALUES).logpdf(x) == -np.inf


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("mus", {}, "Did you mean `mu`"),
        (3, {}, "no unknown 3"),
        ("mu[3]", {}, r"has shape \(2,\)"),
        ("mu[0]", {}, "there is no"),
        ("w[1]", {}, "part of a simplex"),
        ("y[1]", {}, "is observed"),
        ("o", {}, "one element at a time"),
        ("mu[1]", {"z": [10**9, 1, 1, 1]}, "impossible"),
        ("mu[1]", {"w": [1, 2, 3]}, "must have shape"),
    ],
)
def test_faults(posterior, name, changes, message):
    with pytest.raises(minippl.MinipplError, match=message):
        posterior.conditional(name, VALUES | changes)


def test_a_sweep_outlives_the_cache_of_its_code():
    """When two threads compile one kernel at once, the cache drops the code that the first is using."""
    bound = minippl.Model("parameters { real m; } model { m ~ normal(50, 1); }").condition().native
    sweep = Sweep(bound, plan_for(bound).values(), np.zeros(1), np.zeros(0, np.int64), 0)
    steps._compiled.cache_clear()
    gc.collect()
    native(sweep_once)(Workspace(), sweep.steps)
    assert abs(sweep.x[0] - 50) < 6
