import contextlib
import csv
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats
from support.fits import autoregressive, fit_of, importance_fit, varied_fit

from minippl.cli.output import fit_document
from minippl.errors import MinipplError, OptionError
from minippl.results.export import strict_json
from minippl.results.names import select
from minippl.results.record import Drawn, Weighted


def test_elements_are_named_as_in_the_model():
    fit = varied_fit()
    summary = fit.summary()
    assert list(summary)[:8] == ["mu", "alpha[1]", "alpha[2]", "alpha[3]", "k", "S[1,1]", "S[1,2]", "S[1,3]"]
    assert list(summary)[-6:] == ["draw", "y[2]", "W[1,2]", "W[3,1]", "t.1[1]", "t.1[2]"]
    assert summary["S[2,1]"]["mean"] == pytest.approx(fit["S"][:, :, 1, 0].mean())
    assert summary["W[3,1]"]["mean"] == pytest.approx(fit["W"][:, :, 2, 0].mean())
    assert "y[1]" not in summary


def test_missing_data_come_whole():
    y = varied_fit()["y"]
    assert y.shape == (2, 60, 3) and y.dtype == np.int64
    assert (y[:, :, [0, 2]] == [4, 6]).all() and y[:, :, 1].std() > 0


def test_an_absent_variable_is_explained():
    with pytest.raises(KeyError, match="Did you mean `alpha`"):
        varied_fit()["alpah"]
    with pytest.raises(MinipplError, match="`big` was not kept"):
        varied_fit()["big"]


def test_labels_name_rows():
    summary = varied_fit().with_labels(J=["a", 1, "b,c"]).summary()
    assert [line.split()[0] for line in summary.table(["alpha"]).split("\n")[1:]] == [
        "alpha[a]",
        "alpha['1']",
        "alpha['b,c']",
    ]
    assert summary["alpha[a]"] == summary["alpha[1]"] != summary["alpha['1']"]
    assert summary.table(["S[a, a]"]) == summary.table(["S[1,1]"])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"K": "abc"}, "no dimension `K`"),
        ({"J": "ab"}, "3 positions, but 2"),
        ({"J": "aba"}, "'a' is repeated"),
    ],
)
def test_unsuitable_labels_are_refused(labels, message):
    with pytest.raises(OptionError, match=message):
        varied_fit().with_labels(**labels)


def test_a_long_table_is_shortened_but_shows_the_worst_row():
    draws = np.random.default_rng(0).normal(size=(2, 20, 3000))
    draws[0, :, 1233] += 50 + np.arange(20)
    draws[1, :, 1233] += np.arange(20)
    summary = fit_of(x=draws, last=draws[..., 0]).summary()
    assert all(text in str(summary) for text in ("x[1234]", "2,994 more of x", "last"))
    assert len(str(summary).split("\n")) == 9
    assert len(summary.table(rows=None).split("\n")) == 3002


@pytest.mark.parametrize(("mean", "sd"), [(0, 1), (1900, 0.01), (1e-12, 1e-13), (3e20, 1e18), (5e4, 2e3)])
def test_the_table_shows_enough_digits(mean, sd):
    summary = fit_of(x=np.random.default_rng(1).normal(mean, sd, (2, 100))).summary()
    shown = dict(zip(summary["x"], map(float, str(summary).split("\n")[1].split()[1:]), strict=True))
    for column in ("mean", "sd", "mcse", "q5", "q95"):
        assert shown[column] == pytest.approx(summary["x"][column], abs=0.01 * sd)


def test_the_json_document_is_strict():
    fit = varied_fit(diagnostics={"pareto_k": np.float64("inf"), "counts": np.arange(2)})
    document = json.loads(strict_json(fit_document(fit)), parse_constant=pytest.fail)
    assert document["summary"] == dict(fit.summary())
    assert document["log_evidence"] == {"estimate": -12.5, "se": 0.125}
    assert document["diagnostics"]["pareto_k"] is None
    assert document["diagnostics"]["divergences"] == fit._record.sample_stats["diverging"].sum()
    assert (document["method"], document["seed"], document["warnings"]) == ("nuts", 2**70, fit.warnings)


def test_csv_holds_the_data_frame(tmp_path):
    fit = varied_fit()
    frame = fit.to_dataframe()
    assert frame.loc[61, ["chain", "draw", "alpha[Cook]"]].tolist() == [2, 2, fit["alpha"][1, 1, 0]]
    assert frame["draw_"].tolist() == fit["draw"].ravel().tolist() and frame["k"].dtype == np.int64
    fit.save(tmp_path / "draws.CSV")
    header, *rows = csv.reader((tmp_path / "draws.CSV").read_text(encoding="utf-8").splitlines())
    assert header == list(frame.columns)
    np.testing.assert_array_equal(np.array(rows, float), frame.to_numpy(float))


def test_notebook_display_escapes_text():
    page = varied_fit()._repr_html_()
    assert "alpha[$a_b^$ &lt;i&gt;]" in page and "&lt;note&gt;" in page and "radon &lt;b&gt;" in page


def test_a_fit_pickles():
    fit = fit_of(x=np.arange(20.0).reshape(2, 10))
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary()
    assert pickle.loads(pickle.dumps(fit.summary())) == fit.summary()


def test_the_fast_path_imports_nothing_heavy(tmp_path):
    varied_fit().save(tmp_path / "fit.nc")
    script = (
        "import sys, minippl; fit = minippl.load('fit.nc'); print(fit.summary(), fit.warnings);"
        "fit.save('again.nc');"
        "sys.exit(str({'arviz', 'xarray', 'pandas', 'scipy', 'matplotlib', 'llvmlite'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-X", "utf8", "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stderr.strip() == b"set()"


def independent_fit(rng):
    return fit_of({"layout": "independent"}, theta=rng.normal(1, 1, (2, 100)))


def runs_fit(rng):
    return fit_of({"layout": "runs"}, theta=rng.normal(rng.normal(1, 0.3, (30, 1)), 1, (30, 10)))


def chains_fit(rng):
    return fit_of(theta=1 + autoregressive(rng, (4, 200), 0.6))


def resampled_only_fit(rng):
    fit = importance_fit(rng, 300)
    return fit_of(fit._record._asdict() | {"weighted": fit._record.weighted._replace(draws={})})


@pytest.mark.parametrize("make", [importance_fit, independent_fit, runs_fit, chains_fit])
def test_the_stated_error_is_the_real_one(make):
    rng = np.random.default_rng(2)
    rows = [make(rng).summary()["theta"] for _ in range(200)]
    z = np.array([(row["mean"] - 1) / row["mcse"] for row in rows])
    assert z.std() == pytest.approx(1, abs=0.25)  # four standard errors, and a t distribution's excess
    assert (rows[0]["r_hat"] is None) == (rows[0]["ess_bulk"] is None) == (make is not chains_fit)


def test_a_variable_known_only_from_resampling_has_the_larger_error():
    rng = np.random.default_rng(3)
    rows = [resampled_only_fit(rng).summary()["theta"] for _ in range(200)]
    assert np.std([(row["mean"] - 1) / row["mcse"] for row in rows]) == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize("make", [importance_fit, independent_fit, runs_fit, chains_fit])
def test_expectation_agrees_with_the_summary(make):
    fit = make(np.random.default_rng(4))
    row = fit.summary()["theta"]
    assert fit.expectation(lambda draw: draw["theta"]) == pytest.approx((row["mean"], row["mcse"]))
    above = fit.expectation(lambda draw: draw["theta"] > 0.5)
    assert above.estimate == pytest.approx(stats.norm.cdf(0.5), abs=4 * above.se)


def test_weighted_quantiles():
    row = importance_fit(np.random.default_rng(5), 200_000).summary()["theta"]
    expected = [1, *stats.norm.ppf([0.05, 0.5, 0.95], 1)]
    assert [row[c] for c in ("sd", "q5", "q50", "q95")] == pytest.approx(expected, abs=0.025)


def test_exact_weights_have_no_error():
    rng = np.random.default_rng(6)
    points = {"k": np.array([1, 2, 3, 9]), "root": np.array([1, 2, 3, np.nan])}
    weighted = Weighted(points, np.array([*np.log([0.1, 0.6, 0.3]), -np.inf]), exact=True)
    k = rng.choice([1, 2, 3], (2, 50), p=[0.1, 0.6, 0.3])
    derived = {"root": Drawn(k + 0.0, "transformed parameter")}
    derived["noisy"] = Drawn(rng.normal(k), "generated quantity")
    fit = fit_of({"layout": "independent", "weighted": weighted}, k=k, **derived)
    assert list(fit.summary()["k"].values())[:6] == pytest.approx([2.2, 0.6, 0, 1, 2, 3])
    assert fit.summary()["root"]["mean"] == pytest.approx(2.2)
    assert fit.expectation(lambda draw: draw["k"] == 3) == pytest.approx((0.3, 0))
    noisy = fit.summary()["noisy"]
    assert fit.expectation(lambda draw: draw["noisy"]) == pytest.approx((noisy["mean"], noisy["sd"] / 10))


def test_expectation_of_an_array_and_of_nonsense():
    fit = varied_fit()
    found = fit.expectation(lambda draw: draw["W"])
    np.testing.assert_allclose(found.estimate, fit["W"].mean(axis=(0, 1)))
    assert (found.se > 0).tolist() == [[False, True], [False, False], [True, False]]
    with pytest.raises(OptionError, match="must return a number"):
        fit.expectation(lambda draw: None)


def test_an_interval_of_any_width():
    x = np.random.default_rng(0).normal(size=(2, 50, 3))
    fit = fit_of(x=x)
    frame = fit.summary(0.89).to_dataframe()
    np.testing.assert_allclose(frame[["q5.5", "q94.5"]].T, np.quantile(x, [0.055, 0.945], (0, 1)))
    assert list(frame.index) == list(fit.summary()) and "q2.5" in repr(fit.summary(0.95))
    weighted = importance_fit(np.random.default_rng(0))
    assert weighted.summary(0.9).to_dataframe().round(9).equals(weighted.summary().to_dataframe().round(9))
    with pytest.raises(OptionError, match="between 0 and 1"):
        fit.summary(95)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("M[2, 2:3]", [5, 6]),
        ("M[,4]", [3, 7]),
        ("M[2]", [4, 5, 6, 7]),
        ("M[:1,3:]", [2, 3]),
        ("M[3:9]", None),
    ],
)
def test_slices(text, expected):
    record = fit_of(M=np.zeros((1, 2, 2, 4)))._record
    with contextlib.nullcontext() if expected else pytest.raises(OptionError, match="no element"):
        assert select(record, [text]) == {"M": expected}
