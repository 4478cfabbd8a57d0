import numpy as np
import pytest
from support.fits import autoregressive, fit_of

from minippl.results.arviz_lines import import_arviz
from minippl.results.record import Drawn

SHAPE = (4, 1000)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def warned(fit, *words):
    return any(all(word in warning for word in words) for warning in fit.warnings)


def test_a_sound_fit_has_no_warnings(rng):
    simplex = rng.dirichlet([1, 2, 3], SHAPE)
    correlation = np.ones((*SHAPE, 2, 2))
    correlation[..., 0, 1] = correlation[..., 1, 0] = rng.uniform(-1, 1, SHAPE)
    stats = {
        "diverging": np.zeros(SHAPE, bool),
        "energy": rng.gamma(5, size=SHAPE),
        "tree_depth": np.ones(SHAPE),
    }
    fit = fit_of(
        {"sample_stats": stats},
        simplex=simplex,
        correlation=correlation,
        huge=rng.normal(3e30, 1e29, SHAPE),
        labels=(rng.random((*SHAPE, 5)) < [0, 0.001, 0.5, 0.999, 1]).astype(int),
        certain=np.full(SHAPE, 7),
        constant=Drawn(np.full(SHAPE, 0.1), "generated quantity"),
        rounding=Drawn(1 + 2e-16 * (autoregressive(rng, SHAPE, 0.999) > 0), "generated quantity"),
    )
    assert fit.warnings == []


def test_chains_in_different_modes(rng):
    fit = fit_of(good=rng.normal(size=SHAPE), mu=rng.normal([[0], [0], [0], [9]], 1, SHAPE))
    assert warned(fit, "R-hat", "mu", "several modes")
    assert not warned(fit, "good") and not warned(fit, "improper")


def test_low_ess(rng):
    assert warned(fit_of(mu=autoregressive(rng, SHAPE, 0.92)), "ESS", "mu", "--draws")


def test_divergences_name_the_parameters_involved(rng):
    tau = rng.gamma(2, size=SHAPE)
    diverging = (tau < 0.4) & (rng.random(SHAPE) < 0.2)
    fit = fit_of({"sample_stats": {"diverging": diverging}}, other=rng.normal(size=(*SHAPE, 200)), tau=tau)
    assert warned(fit, f"{diverging.sum()} of 4,000", "mostly where tau is low.")


def test_scattered_divergences_blame_nothing(rng):
    fit = fit_of({"sample_stats": {"diverging": rng.random(SHAPE) < 0.01}}, x=rng.normal(size=(*SHAPE, 20)))
    assert warned(fit, "diverged.")


def test_tree_depth_follows_the_setting(rng):
    stats, x = {"tree_depth": rng.integers(5, 8, SHAPE)}, rng.normal(size=SHAPE)
    assert warned(fit_of({"sample_stats": stats, "settings": {"max_depth": 7}}, x=x), "tree depth of 7")
    assert fit_of({"sample_stats": stats}, x=x).warnings == []


def test_e_bfmi_equals_arviz(rng):
    energy = autoregressive(rng, SHAPE, 0.95)
    fit = fit_of({"sample_stats": {"energy": energy}}, x=rng.normal(size=SHAPE))
    np.testing.assert_allclose(fit.diagnostics["e_bfmi"], import_arviz().bfmi(energy))
    assert warned(fit, "E-BFMI", "4 of 4")


def test_chains_stuck_at_different_values(rng):
    k = np.array([[0], [1], [1], [0]]).repeat(1000, axis=1)
    fit = fit_of(k=k, x=rng.normal(size=SHAPE), twice=Drawn(2.0 * k, "generated quantity"))
    assert warned(fit, "stuck at different values of k,") and not warned(fit, "R-hat")


def test_a_real_parameter_that_never_moves(rng):
    x = rng.normal(size=(*SHAPE, 2))
    x[2] = 0.3
    assert warned(fit_of(x=x), "never moved in x[1] and x[2]")
    assert warned(fit_of(x=np.ones((*SHAPE, 2))), "never moved")
    assert warned(fit_of(x=np.ones(SHAPE), y=rng.normal(size=SHAPE)), "never moved in x.")


def test_a_drifting_parameter_is_named(rng):
    walk, good = rng.normal(size=SHAPE).cumsum(axis=1), rng.normal(size=SHAPE)
    for draws in (walk, np.exp(rng.uniform(600, 709, SHAPE))):
        assert warned(fit_of(good=good, flat=draws), "draws of flat drift", "improper")
    assert warned(fit_of(good=good, n=np.abs(walk).astype(int)), "draws of n drift")


def test_an_unidentified_sum_or_product_is_named(rng):
    a, b, other = 1000 * rng.normal(size=(3, *SHAPE)).cumsum(axis=2)
    noise = rng.normal(size=SHAPE)
    assert warned(fit_of(a=a, b=b, c=noise - a - b, other=other), "a, b and c move together")
    assert warned(fit_of(a=np.exp(a / 1e4), b=np.exp(noise / 100 - a / 1e4)), "a and b move together")


def test_a_slow_simplex_is_not_called_unidentified(rng):
    weights = np.exp(autoregressive(rng, (*SHAPE, 3), 0.98))
    fit = fit_of(p=weights / weights.sum(axis=2, keepdims=True))
    assert warned(fit, "ESS") and not warned(fit, "ridge")


def test_nan_partial_and_tiny_runs(rng):
    assert warned(fit_of(g=Drawn(np.full(SHAPE, np.nan), "generated quantity")), "draws of g are NaN")
    assert warned(fit_of({"partial": True}, x=np.empty((4, 0))), "partial")
    assert warned(fit_of(x=rng.normal(size=(4, 3))), "too few")


def test_runs_that_disagree(rng):
    assert fit_of({"layout": "runs"}, x=np.sort(rng.normal(size=SHAPE))).warnings == []
    assert warned(fit_of({"layout": "runs"}, x=rng.normal([[0], [0], [2], [0]], 1, SHAPE)), "disagree on x")


def test_any_draws_can_be_judged_and_printed():
    rng = np.random.default_rng(1)
    values = np.array([0, 1, -1, 0.1, 1e308, -1e308, 1e-320, np.inf, -np.inf, np.nan])
    for _ in range(150):
        shape = (rng.integers(1, 4), rng.choice([0, 1, 4, 5, 61, 200]))
        pool = rng.choice(values, rng.integers(1, 4))
        stats = {"diverging": rng.random(shape) < rng.choice([0.1, 1]), "energy": rng.choice(pool, shape)}
        fit = fit_of(
            {"sample_stats": stats, "layout": rng.choice(["chains", "chains", "runs", "independent"])},
            x=np.sort(rng.choice(pool, (*shape, rng.integers(0, 3))), axis=1),
            k=rng.choice([0, 2**62, -(2**62), 5], shape),
        )
        with np.errstate(all="raise", under="ignore"):
            assert warned(fit, "diverged") == stats["diverging"].any()
            assert len(str(fit.summary()).split("\n")) == 1 + len(fit.summary())


def test_one_high_r_hat_in_a_long_variable_needs_more_than_chance(rng):
    def fit(shift, count, size):
        draws = rng.normal(size=(4, 500, size))
        draws -= draws.mean(axis=1, keepdims=True)
        draws[0, :, :count] += shift
        return fit_of(a=draws)

    slight = 0.37  # which gives an R-hat near 1.013
    assert warned(fit(slight, 1, 10), "R-hat") and not warned(fit(slight, 1, 1500), "R-hat")
    assert warned(fit(slight, 5, 200), "R-hat") and warned(fit(2 * slight, 1, 200), "R-hat")
