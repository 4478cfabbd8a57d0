"""Predictions against closed forms. The draws of each fit are given, so that these are known."""

import json

import numpy as np
import pytest
from scipy import stats
from support.draws import fit_from

import minippl
from minippl.cli import main
from minippl.workflow.predictive import posterior_predictive

COUNT = 4000
GROUPS = """
data { int N; int J; real s; vector[N] x; array[N] int<lower=1, upper=J> g; vector[N] y; }
parameters { real mu; vector[J] a; real b; }
model { mu ~ normal(0, 1); b ~ normal(0, 1); a ~ normal(mu, 3); y ~ normal(a[g] + b * x, s); }
"""


def assert_normal(values, mean, variance):
    assert stats.kstest(np.ravel(values), stats.norm(mean, variance**0.5).cdf).pvalue > 1e-4


@pytest.fixture(scope="module")
def fit():
    random, data = np.random.default_rng(1), {"s": 1, "x": [0, 1], "g": ["east", "west"], "y": [0, 50]}
    a = random.normal([-5, 5], 1, (COUNT, 2))
    return fit_from(GROUPS, data, mu=random.normal(1, 1, COUNT), a=a, b=random.normal(2, 1, COUNT))


def test_replicates_of_the_fitted_data(fit):
    replicates = fit.to_arviz(posterior_predictive=True).posterior_predictive["y"].values
    assert_normal(replicates[..., 0], -5, 2)
    assert_normal(replicates[..., 1] - fit["a"][..., 1] - fit["b"], 0, 1)


def test_new_inputs_keep_the_labels_and_score_given_outcomes(fit):
    prediction = fit.predict({"x": [2, 0, 1], "g": ["west"] * 3, "y": [None, 4, None]}, seed=1)
    for row, (mean, variance) in enumerate([(9, 6), (5, 2), (7, 3)]):
        assert_normal(prediction["y"][..., row], mean, variance)
    assert prediction.log_density["y"] == pytest.approx([np.log(stats.norm.pdf(4, fit["a"][..., 1]).mean())])
    assert prediction.warnings == ["The new data lack s, so the values in the fit are used."]


def test_new_groups(fit):
    data = {"s": 1, "x": [0, 0, 0], "g": ["up", "down", "sideways"]}
    assert "new groups of `J`" in fit.predict(data).warnings[0]
    prediction = fit.predict(data, new="a", seed=1)
    assert_normal(prediction["y"] - fit["mu"][..., None], 0, 10)
    assert prediction.log_density == {}

    mixed = fit.predict(data | {"g": ["up", "west", "up"]}, seed=1)
    assert_normal(mixed["y"][..., 0], 1, 11)
    assert_normal(mixed["y"][..., 1], 5, 2)

    more = {"s": 1, "x": [0, 0], "g": [2, 3], "J": 3}
    coded = minippl.Fit(fit._record._replace(labels={}))
    with pytest.raises(minippl.DataError, match="the fit has numbers"):
        coded.predict({"s": 1, "x": [0, 0], "g": ["east", "west"]})
    with pytest.raises(minippl.OptionError, match=r"`a` changes size from \[2\] to \[1\]"):
        coded.predict(more | {"g": [1, 1], "J": 1})
    prediction = coded.predict(more, keep=["a"], seed=1)
    assert np.array_equal(prediction["a"][..., :2], fit["a"])
    assert_normal(prediction["y"][..., 1], 1, 11)


def test_a_parameter_for_each_row_must_be_named_and_is_drawn_given_the_rest():
    source = """
        data { int J; vector[J] y; } transformed data { int K = J; } parameters { real mu; vector[K] theta; }
        model { theta ~ normal(mu, 1); theta ~ normal(0, 1); y ~ normal(theta, 1); }"""
    fit = fit_from(source, {"y": [1]}, mu=np.full(COUNT, 1.0), theta=np.full((COUNT, 1), 9.0))
    with pytest.raises(minippl.OptionError, match="`theta` has a value for each row"):
        fit.predict({"J": 1})
    assert_normal(fit.predict({"J": 1}, keep="theta", seed=1)["y"], 9, 1)
    fresh = fit.predict({"J": 1}, new="theta", seed=1)
    assert_normal(fresh["theta"], 0.5, 0.5)
    assert "by weight" in fresh.warnings[0]


def test_a_forecast_builds_on_its_own_draws():
    source = (
        "data { int T; vector[T] y; } parameters { real r; } model { y[2:T] ~ normal(r * y[1:T - 1], 1); }"
    )
    fit = fit_from(source, {"y": [4, 8, 0]}, r=np.full(COUNT, 0.5))
    assert_normal(fit.predict({"y": [8, None, None]}, seed=1)["y"][..., 2], 2, 1.25)
    replicates = posterior_predictive(fit)["y"]
    assert (replicates[..., 0] == 4).all()
    assert_normal(replicates[..., 2], 4, 1)


def test_variates_that_are_computed_and_summaries_that_change():
    source = """
        data { int N; vector[N] x; vector<lower=0>[N] y; vector<lower=0>[N] w; }
        transformed data { real centre = mean(x); vector[N] log_y = log(y); }
        parameters { real b; }
        model { log_y ~ normal(b * (x - centre), 1); log(w) ~ normal(b * x / sd(x), 1); }"""
    data = {"x": [0, 2], "y": [1, 1], "w": [1, 1]}
    fit = fit_from(source, data, b=np.ones(COUNT))
    assert fit.predict(data).warnings == []
    prediction = fit.predict({"x": [0, 3, 6]}, seed=1)
    assert_normal(prediction["log_y"][..., 2], 5, 1)
    assert_normal(prediction["log(w)"][..., 2], 6 / 2**0.5, 1)
    assert prediction.log_density == {}
    [warning] = prediction.warnings
    assert "`centre` and `sd(x)`, so the values in the fit are used" in warning


def test_new_outcomes_are_standardised_as_the_fitted_ones_were():
    source = """
        data { int N; vector[N] y; } transformed data { vector[N] z = (y - CENTRE) / sd(y); }
        parameters { real m; } model { z ~ normal(m, 1); }"""
    old, new = {"y": [0, 2, 4]}, {"y": [6, 8]}
    prediction = fit_from(source.replace("CENTRE", "mean(y)"), old, m=[1.0, 1.0]).predict(new)
    assert prediction.log_density["z"] == pytest.approx(stats.norm.logpdf([2, 3], 1))
    prediction = fit_from(source.replace("CENTRE", "sum(y) / N"), old, m=[1.0, 1.0]).predict(new)
    assert "`z` depends on the other rows" in prediction.warnings[-1]


@pytest.mark.parametrize(
    ("centred", "cause"), [("shifted(x)", "other rows"), ("x - x[1]", "`c`"), ("x - 1", None)]
)
def test_a_summary_is_found_however_it_is_written(centred, cause):
    source = """
        functions { vector shifted(vector v) { return v - sum(v) / rows(v); } }
        data { int N; vector[N] x; vector[N] y; } transformed data { vector[N] c = CENTRED; }
        parameters { real b; } model { y[2:N] ~ normal(b * c[2:N] + y[1:N - 1], 1); }"""
    fit = fit_from(source.replace("CENTRED", centred), {"x": np.arange(6), "y": np.ones(6)}, b=[1.0, 2.0])
    warnings = fit.predict({"x": [7, 9], "y": [3, None]}).warnings
    assert cause in warnings[0] if cause else not warnings


def test_values_for_each_group_are_never_paired_with_other_labels():
    source = """
        data { int N; int J; vector[J] u; array[N] int<lower=1, upper=J> g; vector[N] y; }
        parameters { vector[J] a; } model { a ~ normal(0, 1); y ~ normal(a[g] + u[g], 1); }"""
    data = {"J": ["p", "q"], "u": [0, 100], "g": ["p", "q"], "y": [0, 100]}
    fit = fit_from(source, data, a=np.zeros((COUNT, 2)))
    with pytest.raises(minippl.DataError, match="must start with those of the fit"):
        fit.predict({"J": ["q", "p"], "u": [100, 0], "g": ["q"]})
    with pytest.raises(minippl.DataError, match="list of all its labels"):
        fit.predict({"u": [0, 100, 50], "g": ["r"]}, keep="a")
    more = {"J": ["p", "q", "r"], "u": [0, 100, 50], "g": ["r"]}
    assert_normal(fit.predict(more, keep="a", seed=1)["y"], 50, 2)


def test_a_statement_that_its_own_variate_chooses_is_refused():
    source = """
        data { array[2] int y; } parameters { real<lower=0, upper=1> p; }
        model {
          for (n in 1:2) if (y[n] == 0) 1 ~ bernoulli(p); else { 0 ~ bernoulli(p); y[n] ~ poisson(2) T[1, ]; }
        }"""
    with pytest.raises(minippl.ModelError, match="its own variate"):
        posterior_predictive(fit_from(source, {"y": [0, 3]}, p=[0.5, 0.5]))


def test_a_joint_outcome_is_said_not_to_interpolate():
    source = """
        data { int N; vector[N] y; } parameters { real m; }
        model { y ~ multi_normal(rep_vector(m, N), add_diag(rep_matrix(1, N, N), 1)); }"""
    prediction = fit_from(source, {"y": [9, 9]}, m=np.ones(COUNT)).predict({"N": 3}, seed=1)
    assert_normal(prediction["y"].sum(axis=2), 3, 12)
    assert "no regard to its fitted values" in prediction.warnings[0]


def test_numbers_are_labels_where_the_labels_look_like_numbers(fit):
    numbered = fit.with_labels(J=["2", "1"])
    prediction = numbered.predict({"s": 1, "x": [0, 0, 0], "g": [1, 2, 7]}, expected=True, seed=1)
    assert np.array_equal(prediction["y"][..., :2], fit["a"][..., ::-1])
    assert_normal(prediction["y"][..., 2] - fit["mu"], 0, 9)


def test_centred_inputs_keep_the_means_of_the_fit():
    source = """
        data { int N; matrix[N, 2] X; array[N] int y; vector[N] w; }
        transformed data {
          matrix[N, 2] Xc; vector[2] means;
          for (k in 1:2) { means[k] = mean(X[:, k]); Xc[:, k] = X[:, k] - means[k]; }
        }
        parameters { vector[2] b; }
        model { target += poisson_log_glm_lpmf(y | Xc, 0, b);
          for (n in 1:N) w[n] ~ normal(b[1], 1) T[1, ]; }"""
    fit = fit_from(source, {"X": [[0, 2], [2, 4]], "y": [1, 1], "w": [2, 2]}, b=np.ones((100, 2)))
    prediction = fit.predict({"X": [[1, 3], [2, 4], [0, 0]]}, expected=True, seed=1)
    assert prediction["y"][0, 0] == pytest.approx(np.exp([0, 2, -4]))
    error = stats.halfnorm.std() / (400 * 300) ** 0.5
    assert prediction["w"].mean() == pytest.approx(stats.halfnorm.mean(1), abs=4.5 * error)
    assert [each.split("`")[1] for each in prediction.warnings] == ["means", "w"]


def test_a_latent_function_is_not_reused_in_silence_and_needs_no_generator():
    source = """
        functions { real own_lpdf(vector y, vector f) { return -dot_self(y - f); } }
        data { int N; array[N] real x; vector[N] y; } parameters { vector[N] eta; }
        transformed parameters { vector[N] f = cholesky_decompose(gp_exp_quad_cov(x, 1.0, 1.0)) * eta; }
        model { eta ~ std_normal(); y ~ own(f); }"""
    fit = fit_from(source, {"x": [0, 90], "y": [1, 2]}, eta=np.ones((2, 2)))
    same, other = (fit.predict({"x": x}, keep="eta") for x in ([0, 90], [0, 70]))
    assert same["f"] == pytest.approx(1)
    assert [each.split(":")[0] for each in same.warnings] == ["The outcomes are not predicted"]
    assert "`eta` keeps its fitted draws by position, but `x` has changed" in other.warnings[1]


def test_new_quantities_for_an_old_fit(fit):
    more = GROUPS.replace("real s;", "real s; real at;") + "generated quantities { real line = mu + b * at; }"
    again = minippl.Model(more).generate_quantities(fit, {"at": 3})
    assert again["line"] == pytest.approx(fit["mu"] + 3 * fit["b"])
    assert np.array_equal(again["a"], fit["a"]) and "a[west]" in str(again.summary())
    assert not again._record.warnings
    other = minippl.Model(more.replace("normal(mu, 3)", "normal(mu, 4)")).generate_quantities(fit, {"at": 3})
    assert "differs in the model block" in other._record.warnings[0]


def test_the_groups_of_the_prior(fit):
    groups = fit.to_arviz(prior=True, prior_predictive=True)
    prior, y = groups["prior"], groups["prior_predictive"]["y"].values
    assert set(prior.data_vars) == {"mu", "a", "b"}
    assert_normal(y[..., 1] - prior["a"].sel(J="west").values - prior["b"].values, 0, 1)
    assert_normal(fit.to_arviz(prior=True)["prior"]["a"].values[..., 0], 0, 10)


def test_the_command(fit, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fit.save("fit.nc")
    (tmp_path / "m.ppl").write_text(GROUPS)
    (tmp_path / "new.csv").write_text("x,g,y\n1,west,7\n0,east,\n")
    assert main(["predict", "m.ppl", "new.csv", "fit.nc", "--json", "--seed", "1", "-o", "out.nc"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document["summary"]["y[2]"]["q95"] == pytest.approx(stats.norm.ppf(0.95, -5, 2**0.5), abs=0.2)
    assert document["log_predictive_density"]["total"] == pytest.approx(
        stats.norm.logpdf(0, 0, 3**0.5), abs=0.05
    )
    assert minippl.load("out.nc")["y"].shape == (2, COUNT // 2, 2)
    (tmp_path / "more.ppl").write_text(GROUPS + "generated quantities { real twice = 2 * b; }")
    assert main(["predict", "more.ppl", "fit.nc", "--quantities", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["summary"]["twice"]["mean"] == pytest.approx(
        2 * fit["b"].mean()
    )
    assert main(["predict", "m.ppl", "new.csv", "out.nc"]) == 2
    assert "needs a fit" in capsys.readouterr().err
