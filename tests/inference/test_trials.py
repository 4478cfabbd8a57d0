"""Which modes the chains end up in, and what is said of the others."""

import numpy as np
import pytest
from inference.known import model, sample, warned
from scipy import stats
from support.moments import assert_follows

from minippl.inference import trials
from minippl.inference.metropolis.slice import Slice

TWO_MODES = """
data { int D; vector[2] log_mass; vector[2] centre; vector[2] width; }
parameters { vector[D] x; }
model {
  target += log_sum_exp(log_mass[1] + normal_lpdf(x | centre[1], width[1]),
                        log_mass[2] + normal_lpdf(x | centre[2], width[2]));
}"""


def two_modes(size, log_mass, centre, width, **options):
    data = {"D": size, "log_mass": log_mass, "centre": centre, "width": width}
    return sample(model(TWO_MODES).condition(data), "nuts", **{"chains": 16, "draws": 200, **options})


def test_chains_caught_in_a_negligible_mode_start_again():
    """Half of the starts lead to each mode."""
    fit = two_modes(1, [0, -40], [-1, 1], [0.01, 0.01])
    assert any(fit.diagnostics["restarts"])
    assert_follows(fit["x"][..., 0], stats.norm(-1, 0.01))
    assert np.array_equal(two_modes(1, [0, -40], [-1, 1], [0.01, 0.01], jobs=2)["x"], fit["x"])


def test_modes_of_comparable_mass_are_reported_and_not_hidden():
    fit = two_modes(1, [0, -3], [-1, 1], [0.01, 0.01])
    assert "restarts" not in fit.diagnostics and warned(fit, "several modes")


def test_a_mode_that_is_low_but_wide_is_not_abandoned():
    """The masses are equal, and the densities differ by 46 nats."""
    fit = two_modes(10, [0, 0], [-1, 1], [0.001, 0.1], init=[{"x": [-1] * 10}, {"x": [1] * 10}] * 8)
    assert "restarts" not in fit.diagnostics and (fit["x"] > 0).mean() == 0.5


@pytest.mark.parametrize("seed", range(3))
def test_a_mode_that_no_chain_starts_near_is_found(seed):
    fit = two_modes(1, [-30, 0], [0, 7], [0.1, 0.1], chains=4, draws=1000, seed=seed)
    assert fit.warnings == []
    assert_follows(fit["x"][..., 0], stats.norm(7, 0.1))


@pytest.mark.parametrize("seed", range(3))
def test_a_mode_that_matters_and_has_no_chain_is_reported(seed):
    fit = two_modes(1, [0, 0], [0, 7], [0.1, 0.1], chains=1, draws=4000, seed=seed, init={"x": [0]})
    assert warned(fit, "another mode, where x[1] is near")


def test_a_slight_mode_and_one_that_the_chains_cross_to_raise_no_warning():
    assert two_modes(1, [0, -12], [0, 7], [0.1, 0.1], chains=4, draws=1000).warnings == []
    assert not warned(two_modes(1, [0, 0], [-1, 1], [0.4, 0.4], chains=1, draws=4000), "another mode")


def test_a_far_start_climbs_its_own_hill_and_not_the_one_by_the_origin():
    data = {"D": 1, "log_mass": [0, 0], "centre": [0, 4], "width": [0.3, 0.3]}
    posterior = model(TWO_MODES).condition(data)
    for seed in range(20):
        fit = sample(posterior, "nuts", chains=1, draws=4000, seed=seed, init={"x": [0]})
        assert warned(fit, "another mode") or (fit["x"] > 2).any()


UNTRIED = ["gibbs", "mh", "slice"]

# The data tell the size of `root` and not its sign.
LABELLED = """
data { array[6] real y; }
parameters { real root; array[6] int<lower=0, upper=1> z; }
model {
  root ~ normal(0, 5);
  z ~ bernoulli(0.8);
  for (n in 1:6) y[n] ~ normal(square(root) + z[n], 0.3);
}"""


def from_one_mode(method, size, log_mass, centre=(0, 7), **options):
    data = {"D": size, "log_mass": log_mass, "centre": list(centre), "width": [0.1, 0.1]}
    options = {"chains": 2, "draws": 2000, "init": {"x": [centre[0]] * size}, **options}
    return sample(model(TWO_MODES).condition(data), method, **options)


@pytest.mark.parametrize("method", UNTRIED)
@pytest.mark.parametrize(("size", "centre"), [(2, (0, 7)), (12, (-1, 1.5))])
def test_methods_with_no_trials_report_a_mode_that_matters_and_no_slight_one(method, size, centre):
    fit = from_one_mode(method, size, [0, 0], centre)
    assert fit["x"].max() < 1 and warned(fit, "another mode, where x[")
    assert not warned(from_one_mode(method, size, [0, -12], centre), "another mode")


@pytest.mark.parametrize("method", UNTRIED)
def test_a_mode_that_such_chains_cross_to_raises_no_warning(method):
    fit = from_one_mode(method, 1, [0, 0], (0, 0.5))
    assert fit["x"].max() > 0.5 and not warned(fit, "another mode")


@pytest.mark.parametrize("method", ["gibbs", "mh"])
def test_the_search_sums_out_the_ints_and_needs_no_draws_of_them(method):
    posterior = model(LABELLED).condition({"y": [26.1, 25.8, 25.0, 26.2, 25.9, 26.0]})
    fit = sample(posterior, method, chains=1, draws=4000, init={"root": 5}, keep=["root"])
    assert fit["root"].min() > 0 and warned(fit, "another mode, where root is near -")


@pytest.mark.parametrize("method", UNTRIED)
def test_the_search_changes_no_draw_and_is_made_again_on_resuming(method, monkeypatch):
    fit = from_one_mode(method, 2, [0, 0])
    data = {"D": 2, "log_mass": [0, 0], "centre": [0, 7], "width": [0.1, 0.1]}
    resumed = sample(model(TWO_MODES).condition(data), method, resume=fit)
    monkeypatch.setattr("minippl.inference.unvisited.smooth_density", lambda model: None)
    unsearched = from_one_mode(method, 2, [0, 0], draws=4000)
    assert warned(resumed, "another mode") and not warned(unsearched, "another mode")
    assert np.array_equal(resumed["x"], unsearched["x"])


def test_a_fault_that_only_the_search_meets_does_not_cost_the_draws():
    source = """
        parameters { real x; }
        model { x ~ normal(0, 0.1); if (abs(x) > 6) fatal_error("too far"); }"""
    fit = sample(source, "mh", init={"x": 0}, step_size=0.2)
    assert warned(fit, "search for other modes was given up") and warned(fit, "too far")
    assert_follows(fit["x"], stats.norm(0, 0.1))


def test_no_search_is_made_where_a_far_start_may_loop_for_ever():
    source = """
        parameters { real x; }
        model { real left = exp(x); while (left > 5) left -= 1; x ~ normal(left / 100, 0.1); }"""
    assert Slice().smooth_density(model(source).condition({}).native) is None


def test_no_climb_starts_where_an_ode_would_be_stiff(monkeypatch):
    source = """
        functions { vector decay(real t, vector y, real rate) { return -rate * y; } }
        parameters { real<lower=0> rate; }
        model { rate ~ lognormal(0, 0.1); ode_rk45(decay, [1]', 0, {1.0}, rate)[1] ~ normal(0.4, 0.1); }"""
    starts, climb = [], trials.climb
    monkeypatch.setattr(
        trials, "climb", lambda *each, **named: starts.extend(each[2]) or climb(*each, **named)
    )
    sample(model(source).condition({}), "nuts", chains=2, draws=200)
    assert len(starts) >= 16 and np.abs(starts).max() < 3
