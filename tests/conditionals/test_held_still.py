"""Models in which two unknowns pin each other, so that changing one at a time gets nowhere."""

import pickle

import numpy as np
import pytest
from scipy import integrate, stats
from support.moments import assert_follows, assert_mean

import minippl
from minippl.rewrites.order import rewritten


def sample(source, data=None, method="auto", **options):
    return minippl.Model(source).condition(data).sample(method, seed=1, progress=False, **options)


OCCUPANCY = """
data { int N, J; array[N, J] int y; }
parameters { array[N] int<lower=0, upper=1> z; real<lower=0, upper=1> psi; }
model { z ~ bernoulli(psi); for (i in 1:N) y[i] ~ bernoulli(z[i] * 0.8); }
generated quantities { int seen = sum(y[N]); }
"""
SURVEYS = {"y": [[1] * 15] * 3 + [[0] * 15] * 2 + [[None] * 15]}


@pytest.mark.parametrize("method", ["auto", "gibbs", "slice", "mh"])
def test_a_site_that_was_not_surveyed_is_free_to_change(method):
    fit = sample(OCCUPANCY, SURVEYS, method, draws=3000)
    assert_mean(fit["z"][..., -1], 4 / 7)
    assert_mean(fit["seen"], 12 * 4 / 7)
    assert_follows(fit["psi"], stats.beta(4, 3))
    assert (fit["seen"] == fit["y"][:, :, -1].sum(axis=2)).all() and not fit["seen"][
        fit["z"][..., -1] == 0
    ].any()


def test_leaving_out_changes_nothing_about_seeds_resuming_or_pickling():
    posterior = minippl.Model(OCCUPANCY).condition(SURVEYS)
    whole, first = (posterior.sample(seed=1, draws=draws, progress=False) for draws in (40, 15))
    assert np.array_equal(posterior.sample(resume=first, draws=25, jobs=1, progress=False)["y"], whole["y"])
    assert posterior.native.discrete_dim == 21
    assert pickle.loads(pickle.dumps(rewritten(posterior.native))).discrete_dim == 6


@pytest.mark.parametrize("method", ["nuts", "importance", "grid"])
def test_a_gap_that_nothing_reads_leaves_the_posterior_as_it_was(method):
    source = """data { int N; array[N] int y; vector[N] x; } parameters { real b; }
    model { b ~ std_normal(); y ~ poisson_log(3 + b * x); }"""
    fit = sample(source, {"y": [30, None], "x": [1, 4]}, method)
    b = np.linspace(-2, 2, 4001)
    assert_mean(
        fit["b"], np.average(b, weights=stats.norm.pdf(b) * stats.poisson.pmf(30, np.exp(3 + b))), 500
    )
    rates = np.exp(3 + 4 * fit["b"])
    assert_mean((fit["y"][..., 1] - rates) ** 2 / rates, 1)


def test_a_missing_scalar_is_left_out():
    source = """data { real y; } parameters { int<lower=0, upper=1> k; }
    model { k ~ bernoulli(0.3); y ~ normal(100 * k, 1); }"""
    assert_mean(sample(source, {"y": None})["y"] > 50, 0.3)


def test_a_count_that_cannot_be_drawn_gets_a_warning():
    source = """data { array[2] int y; } parameters { real<lower=0, upper=1> p; }
    model { y ~ poisson([p, p - 0.5]'); }"""
    assert any("could not be drawn" in each for each in sample(source, {"y": [1, None]}).warnings)


@pytest.mark.parametrize("method", ["mh", "slice"])
def test_a_method_that_stays_in_the_spike_says_so(method):
    source = """parameters { int<lower=0, upper=1> g; real b; }
    model { b ~ normal(0, g ? 3 : 1e-9); 2 ~ normal(b, 1); }"""
    assert any("stuck" in each for each in sample(source, None, method, init={"g": 0, "b": 0}).warnings)


def test_a_network_with_a_deterministic_node():
    source = """parameters { int<lower=0, upper=1> a, b, either; }
    model { a ~ bernoulli(0.05); b ~ bernoulli(0.1); either ~ bernoulli(a || b);
            1 ~ bernoulli(either ? 0.98 : 0.05); }"""
    assert_mean(sample(source)["b"], 0.1 * 0.98 / (0.145 * 0.98 + 0.855 * 0.05))


def test_a_species_comes_and_goes_with_all_its_sites():
    source = """
    parameters { array[2] int<lower=0, upper=1> w; array[2, 30] int<lower=0, upper=1> z;
                 real<lower=0, upper=0.1> p; }
    model { for (i in 1:2) { z[i] ~ bernoulli(0.5 * w[i]);
                             for (j in 1:30) (i + j == 2) ~ bernoulli(z[i, j] * p); } }"""
    present, absent = (integrate.quad(lambda p, n=n: p * (1 - p / 2) ** n, 0, 0.1)[0] for n in (59, 29))
    assert_mean(sample(source)["w"][..., 1], present / (present + absent))


def test_an_int_that_is_bounded_by_another_is_enumerated():
    source = "parameters { int<lower=1, upper=4> a; int<lower=a + 1, upper=9 - a> b; } model { }"
    posterior = minippl.Model(source).condition()
    found = posterior.conditional("b", {"a": 3, "b": 5})
    assert (found.family, found.lower, found.upper) == ("categorical", 2, 8)
    assert found.parameters[0] == pytest.approx(np.array([0, 0, 1, 1, 1, 0, 0]) / 3)
    assert_mean(posterior.sample(seed=1, progress=False)["a"] == 1, 7 / 16)


def test_an_int_that_picks_the_bounds_of_a_real():
    source = """parameters { int<lower=0, upper=1> g; real<lower=(g ? 0 : -3), upper=(g ? 3 : 0)> b; }
    model { 1 ~ student_t(3, b, 1); }"""
    below, above = np.diff(stats.t.cdf([-3, 0, 3], 3, 1))
    assert_mean(sample(source)["g"], above / (above + below))


@pytest.mark.parametrize(("y", "is_stuck"), [(1.18, True), (9, False)])
def test_a_switch_that_never_moves_is_stuck_if_its_other_side_has_mass(y, is_stuck):
    """The switch governs so many effects that no redraw of them is accepted."""
    source = """data { vector[200] y; } parameters { int<lower=0, upper=1> g; vector[200] u; }
    model { u ~ normal(0, g ? 1 : 1e-4); y ~ student_t(1e6, u, 1); }"""
    data = {"y": np.resize([-y, y], 200)}
    fit = sample(source, data, init={"g": int(not is_stuck), "u": data["y"] * 0.5 * (not is_stuck)})
    assert np.ptp(fit["g"]) == 0 and any("stuck" in each for each in fit.warnings) == is_stuck


def test_a_model_whose_only_unknowns_are_left_out():
    fit = sample("data { array[2] int y; } model { y ~ poisson(3); }", {"y": [None, 2]})
    assert_follows(fit["y"][..., 0], stats.poisson(3))
    assert fit.warnings == []


def switch_over_counts(seen_if_on):
    source = """data { array[10] int y; real seen_if_on; }
    parameters { int<lower=0, upper=1> on; real<lower=0> few, many; array[10] int<lower=0> N; }
    model {
      few ~ gamma(8, 2); many ~ gamma(200, 2);
      N ~ poisson(on ? many : few);
      y ~ binomial(N, on ? seen_if_on : 0.25);
    }"""
    y = np.array([1, 0, 2, 1, 0, 1, 3, 0, 1, 1])
    # Thinned counts are Poisson, and their total under a gamma rate is negative binomial.
    off, on = (stats.nbinom.pmf(y.sum(), a, 2 / (2 + 10 * p)) for a, p in [(8, 0.25), (200, seen_if_on)])
    return sample(source, {"y": y, "seen_if_on": seen_if_on}), on / (on + off)


def test_a_switch_that_counts_hold_still_is_right_or_warns():
    fit, chance = switch_over_counts(0.01)
    assert 0.3 < chance < 0.7
    if not any("stuck" in each or "R-hat" in each for each in fit.warnings):
        assert_mean(fit["on"], chance)


def test_a_switch_that_the_data_decide_is_not_called_stuck():
    fit, chance = switch_over_counts(0.2)
    assert chance < 1e-20 and not fit["on"].any() and not fit.warnings
