"""Every call and command takes a BUGS model, and a saved fit rebuilds it from its text and data."""

import pickle

import numpy as np
import pytest

import minippl

LINE = """
model {
  for (i in 1:N) {
    y.obs[i] ~ dnorm(mu[i], 4)
    mu[i] <- b.0 + slope * (x[i] - x.bar / 2 - mean(x[]) / 2) + shift[group[i]]
  }
  x.bar <- mean(x[])
  shift[1] <- 0
  shift[2] ~ dnorm(0, 1)
  b.0 ~ dnorm(0, 1)
  slope ~ dnorm(0, 1)
}
"""
X, GROUP = np.arange(1.0, 9), np.array([1, 2] * 4)
Y = np.array([-1.6, -0.4, -0.9, 0.5, 0.4, 1.3, 1.1, 2.6])
INPUTS = {"N": 8, "x": X, "group": GROUP}
DESIGN = np.column_stack([np.ones(8), X - 4.5, GROUP == 2])
COVARIANCE = np.linalg.inv(4 * DESIGN.T @ DESIGN + np.eye(3))
MEAN = COVARIANCE @ (4 * DESIGN.T @ Y)


@pytest.fixture(scope="module")
def model():
    return minippl.Model(LINE)


@pytest.fixture(scope="module")
def fit(model, tmp_path_factory):
    keep = ["b.0", "slope", "shift", "mu", "x.bar", "deviance"]
    made = model.condition({**INPUTS, "y.obs": Y}).sample(seed=1, keep=keep, progress=False, jobs=1)
    made.save(path := tmp_path_factory.mktemp("bugs") / "line.nc")
    return minippl.load(path)


def test_a_fit_holds_the_nodes_and_the_deviance(fit):
    summary = fit.summary()
    for name, mean in zip(["b.0", "slope", "shift[2]"], MEAN, strict=True):
        assert summary[name]["mean"] == pytest.approx(mean, abs=5 * summary[name]["mcse"])
    assert (fit["shift"][..., 0] == 0).all() and (fit["x.bar"] == 4.5).all() and fit.warnings == []
    deviance = (4 * (Y - fit["mu"]) ** 2 + np.log(2 * np.pi / 4)).sum(axis=-1)
    np.testing.assert_allclose(fit["deviance"], deviance)
    assert set(fit._record.data) == {*INPUTS, "y.obs"}


def test_a_second_fit_with_the_deviance_translates_nothing(model, monkeypatch):
    posterior = model.condition({**INPUTS, "y.obs": Y})
    options = {"keep": "deviance", "draws": 10, "seed": 1, "progress": False}
    first = posterior.sample(**options)
    monkeypatch.setattr("minippl.runtime.source.translated", lambda *_: pytest.fail("translated again"))
    np.testing.assert_array_equal(posterior.sample(**options)["deviance"], first["deviance"])


def test_a_saved_fit_resumes_and_scores_its_observations(model, fit):
    posterior = pickle.loads(pickle.dumps(model.condition({**INPUTS, "y.obs": Y})))
    longer = posterior.sample(resume=fit, draws=10, progress=False, jobs=1)
    np.testing.assert_array_equal(longer["deviance"][:, :1000], fit["deviance"])
    pointwise = fit.to_arviz(log_likelihood=True)["log_likelihood"]["y.obs"]
    np.testing.assert_allclose(-2 * np.asarray(pointwise).sum(axis=-1), fit["deviance"])


def test_a_prediction_centres_new_rows_as_the_fit_did(fit):
    prediction = fit.predict({"x": [10.0, 20.0], "group": [1, 2]}, seed=1)
    expected = fit["b.0"] + fit["slope"] * (20 - 4.5) + fit["shift"][..., 1]
    np.testing.assert_allclose(prediction["mu"][..., 1], expected)
    assert (prediction["y.obs"][..., 1] - expected).std() == pytest.approx(0.5, abs=0.03)
    assert any("x.bar" in each for each in prediction.warnings)


def test_simulated_data_can_be_fitted(model):
    simulation = model.simulate(INPUTS, draws=2000, fix={"slope": 2}, seed=1)
    assert (simulation["y.obs"] - simulation["mu"]).std() == pytest.approx(0.5, abs=0.02)
    assert (simulation["shift"][..., 0] == 0).all()
    data = simulation.data_set(3)
    assert data["y.obs"] == simulation["y.obs"][0, 3].tolist()
    assert model.condition(data).dim == 4


def test_calibration_and_what_is_said_of_the_model(model):
    calibration = model.calibrate(
        INPUTS, simulations=10, draws=100, warmup=100, seed=1, progress=False, jobs=1
    )
    assert "slope" in str(calibration) and "shift[1]" not in str(calibration)
    assert '"x.bar" -> "mu"' in model.graph() and "b.0" in repr(model)
    assert "b.0" in str(model.condition({**INPUTS, "y.obs": Y}).explain())
