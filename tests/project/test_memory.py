"""A model holds its data once. Only a matrix that is multiplied row by row gets a copy by columns."""

import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import stats

import minippl
from minippl.lowering.syntax import design_matrices

STAN = """data {{ int N, K; matrix[N, K] X; array[N] int y; }} parameters {{ vector[K] b; }}
model {{ b ~ normal(0, 1); {} }}"""
BUGS = """model { for (n in 1:N) { y[n] ~ dpois(exp(inprod(X[n, ], b))) }
for (k in 1:K) { b[k] ~ dnorm(0, 1) } }"""
BY_COLUMNS = ["y ~ poisson_log(X * b);", "y ~ poisson_log_glm(X, rows(X) - N, b);"]
BY_ROWS = "for (n in 1:N) y[n] ~ poisson_log(X[n] * b);"


def simulated(rows, columns):
    rng = np.random.default_rng(1)
    return {"N": rows, "K": columns, "X": rng.normal(size=(rows, columns)) / 4, "y": rng.poisson(1, rows)}


@pytest.mark.parametrize(
    ("source", "copies"),
    [*((STAN.format(each), 1) for each in BY_COLUMNS), (STAN.format(BY_ROWS), 2), (BUGS, 2)],
)
def test_the_copies_that_a_posterior_holds(source, copies):
    model, data = minippl.Model(source), simulated(20_000, 40)
    model.condition(data)  # compiles
    tracemalloc.start()  # it sees NumPy's arrays, and so the native code's memory too
    try:
        posterior = model.condition(data)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < (copies + 0.5) * data["X"].nbytes
    b = np.linspace(-1, 1, 40)
    expected = stats.poisson.logpmf(data["y"], np.exp(data["X"] @ b)).sum() + stats.norm.logpdf(b).sum()
    assert posterior.log_density_gradient(b)[0] == pytest.approx(expected)


def test_only_what_is_never_indexed_is_held_by_columns():
    bodies = [*BY_COLUMNS, BY_ROWS, BY_COLUMNS[0] + BY_ROWS, "target += sum(X * X');", ""]
    found = [design_matrices(minippl.Model(STAN.format(each))._source.program) for each in bodies]
    assert found == [{"X"}] * 2 + [set()] * 4


def test_the_order_in_memory_shows_nowhere(tmp_path, monkeypatch):
    monkeypatch.setattr("minippl.results.netcdf._SLAB", 20)
    model, data = minippl.Model(STAN.format(BY_COLUMNS[0])), simulated(50, 3)
    posterior = pickle.loads(pickle.dumps(model.condition(data | {"X": data["X"].tolist()})))
    posterior.sample(chains=1, draws=20, seed=1, progress=False).save(tmp_path / "fit.nc")
    fit = minippl.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(fit.to_arviz().constant_data["X"], data["X"])
    expected = stats.poisson.logpmf(data["y"], np.exp(fit["b"] @ data["X"].T))
    np.testing.assert_allclose(fit.to_arviz(log_likelihood=True).log_likelihood["y"], expected)
