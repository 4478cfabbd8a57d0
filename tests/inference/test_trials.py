"""Which modes the chains end up in, and what is said of the others."""

import numpy as np
import pytest
from inference.known import model, sample, warned
from scipy import stats
from support.moments import assert_follows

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
