"""The predictive checks, by what their figures hold."""

import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats
from support.fits import fit_of

import minippl
from minippl.errors import OptionError
from minippl.reporting.checks import Sample, draw_checks, kaplan_meier, samples
from minippl.resources import folder
from minippl.results.record import Datum

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def closed():
    yield
    pyplot.close("all")


def axis_of(observed, replicates, is_prior=False):
    sample = Sample("y", observed, replicates, np.zeros(observed.size, bool))
    return draw_checks([sample], is_prior).axes[0]


def test_counts_keep_a_bar_for_zero_however_long_their_tail():
    observed = np.r_[RNG.poisson(3, 99), 500]
    axis = axis_of(observed, RNG.poisson(3, (60, 100)))
    heights = [each.get_height() for each in axis.patches]
    assert heights == np.bincount(observed.clip(max=39)).tolist()
    assert "root" in axis.get_ylabel() and "39 or more" in axis.get_xlabel()


def test_a_binary_outcome_gets_a_calibration_curve_where_its_probability_varies():
    p = np.linspace(0.05, 0.95, 3000)
    axis = axis_of(RNG.binomial(1, p**2), RNG.binomial(1, p, (200, p.size)))
    (curve,) = [each for each in axis.lines if each.get_label() == "observed"]
    np.testing.assert_allclose(curve.get_ydata(), curve.get_xdata() ** 2, atol=4 * 0.5 / 300**0.5)
    assert len(axis_of(RNG.binomial(1, 0.3, 100), RNG.binomial(1, 0.3, (200, 100))).patches) == 2


@pytest.mark.parametrize("is_prior", [False, True])
@pytest.mark.parametrize("observed", [np.array([1.5]), np.zeros(5), np.zeros(5, int), np.array([-3, 10**9])])
def test_odd_outcomes_and_wild_replicates_can_be_drawn(observed, is_prior):
    wild = RNG.standard_cauchy((50, observed.size)) ** 3
    for replicates in (
        np.zeros_like(wild),
        wild,
        np.where(wild > 1, 1e18 if observed.dtype == int else np.inf, 0),
    ):
        with np.errstate(all="ignore"):
            low, high = axis_of(observed, replicates.astype(observed.dtype), is_prior).get_xlim()
        assert low <= observed.min() <= observed.max() <= high


def test_kaplan_meier_agrees_with_scipy():
    times, censored = RNG.poisson(6, 80), RNG.random(80) < 0.3
    distinct, surviving = kaplan_meier(times, censored)
    theirs = stats.ecdf(stats.CensoredData.right_censored(times, censored)).sf
    np.testing.assert_allclose(surviving, theirs.evaluate(distinct))


def test_groups_and_missing_outcomes():
    y, g = np.arange(12.0).reshape(6, 2), np.array([1, 2, 1, 2, 2, 3])
    record = fit_of({"data": {"y": Datum(y, (), True, y == 1), "g": Datum(g)}})._record
    panels, _ = samples(record, {"y": np.zeros((1, 9, 6, 2))}, None, [], "g")
    found = {each.title: each.observed.tolist() for each in panels}
    assert found == {"y, g = 1": [0, 4, 5], "y, g = 2": [2, 3, 6, 7, 8, 9], "y, g = 3": [10, 11]}
    with pytest.raises(OptionError, match="can be split by: g"):
        samples(record, {"y": np.zeros((1, 9, 6, 2))}, None, [], "h")


def test_both_checks_of_a_fit_by_its_labelled_groups():
    fit = minippl.fit(
        folder("models") / "hierarchical.ppl", folder("models") / "hierarchical.csv", draws=50, progress=False
    )
    ((_, labels),) = fit._record.labels.items()
    (by,) = [name for name, each in fit._record.data.items() if each.values.dtype == int and each.values.ndim]
    for kind in ("ppc", "prior"):
        titles = [each.get_title().partition(" = ")[2] for each in fit.plot(kind, by=by).axes]
        assert titles == list(labels)


@pytest.mark.parametrize(
    ("parameter", "model"),
    [
        ("", "for (n in 1:6) if (c[n]) target += exponential_lccdf(t[n] | r); else t[n] ~ exponential(r);"),
        ("", "seen ~ exponential(r); target += exponential_lccdf(left | r);"),
        ("vector<lower=left>[2] rest;", "seen ~ exponential(r); rest ~ exponential(r);"),
    ],
)
def test_censored_times_get_a_survival_curve_however_the_model_spells_them(parameter, model):
    data = {"t": [1, 2, 3, 4, 5, 6], "c": [0, 1, 0, 0, 1, 0], "seen": [1, 3, 4, 6], "left": [2, 5]}
    fit = minippl.fit(
        minippl.Model(
            "data { vector[6] t; array[6] int c; vector[4] seen; vector[2] left; }"
            f"parameters {{ real<lower=0> r; {parameter} }} model {{ r ~ gamma(2, 4); {model} }}"
        ),
        data, chains=1, draws=20, warmup=50, progress=False,
    )  # fmt: skip
    for kind in ("ppc", "prior"):
        (axis,) = fit.plot(kind).axes
        (curve,) = [each for each in axis.lines if "Kaplan" in each.get_label()]
        np.testing.assert_allclose(curve.get_ydata(), [1, 5 / 6, 5 / 6, 5 / 8, 5 / 12, 5 / 12, 0])
