"""Censoring, truncation, mixtures and weights, as people write them, against SciPy."""

import numpy as np
import pytest
from scipy import integrate, special, stats
from support.draws import fit_from

import minippl
from minippl.workflow.pointwise import pointwise
from minippl.workflow.predictive import posterior_predictive
from minippl.workflow.simulation import Simulator, read_inputs

Y = np.array([0.4, 1.9, 1.2, 0.7])
COUNT = 2000
NORMAL = stats.norm(1, 1)


def at_one(body, data, declared="", functions="", parameters="", **draws):
    """A fit in which `m` is always 1."""
    source = f"""functions {{ {functions} }} data {{ int N; vector[N] y; {declared} }}
        parameters {{ real m; {parameters} }} model {{ m ~ normal(0, 2); {body} }}"""
    return fit_from(source, {"y": Y} | data, m=np.ones(COUNT), **draws)


def first_points(fit):
    return {name: each[0, 0] for name, each in pointwise(fit._record).arrays.items()}


def assert_follows(values, cdf):
    assert stats.kstest(np.ravel(values), cdf).pvalue > 1e-4


def test_censoring_of_each_kind_with_weights():
    body = """for (n in 1:N) {
        if (how[n] == 0) target += w[n] * normal_lpdf(y[n] | m, 1);
        else if (how[n] == 1) target += w[n] * normal_lccdf(y[n] | m, 1);
        else if (how[n] == -1) target += w[n] * normal_lcdf(y[n] | m, 1);
        else target += w[n] * log_diff_exp(normal_lcdf(end[n] | m, 1), normal_lcdf(y[n] | m, 1));
      }
      target += M * normal_lccdf(limit | m, 1);"""
    data = {"how": [0, 1, -1, 2], "w": [2, 1, 3, 1], "end": Y + 1, "M": 2, "limit": 3}
    fit = at_one(body, data, "array[N] int how; vector[N] w, end; int M; real limit;")
    found = first_points(fit)
    chances = [NORMAL.pdf(0.4), NORMAL.sf(1.9), NORMAL.cdf(1.2), NORMAL.cdf(1.7) - NORMAL.cdf(0.7)]
    assert found.pop("y") == pytest.approx(np.log(chances) * data["w"])
    assert found.pop("limit") == pytest.approx(NORMAL.logsf([3, 3]))
    assert not found
    assert_follows(posterior_predictive(fit)["y"], NORMAL.cdf)
    prediction = fit.predict(data, seed=1)
    assert_follows(prediction["y"], NORMAL.cdf)
    assert "before censoring" in prediction.warnings[-1]


def test_a_censored_parameter_is_integrated_out_of_its_point():
    fit = at_one(
        "y ~ normal(m, 1); below ~ normal(m, 1);", {"c": [1, 2]}, "vector[2] c;",
        parameters="vector<lower=0, upper=c>[2] below;", below=np.full((COUNT, 2), 0.5),
    )  # fmt: skip
    assert first_points(fit)["below"] == pytest.approx(stats.truncnorm.logcdf([1, 2], -1, np.inf, 1))
    assert_follows(posterior_predictive(fit)["below"], NORMAL.cdf)


@pytest.mark.parametrize(
    ("body", "lower", "upper"),
    [
        ("target += normal_lpdf(y | m, 1) - N * normal_lccdf(0.1 | m, 1);", 0.1, np.inf),
        ("y ~ normal(m, 1); target += -normal_lcdf(end | m, 1);", -np.inf, Y + 1),
        (
            "for (n in 1:N) target += normal_lpdf(y[n] | m, 1)"
            " - log_diff_exp(normal_lcdf(end[n] | m, 1), normal_lcdf(0.1 | m, 1));",
            0.1, Y + 1,
        ),
    ],
)  # fmt: skip
def test_a_subtracted_tail_truncates_its_density(body, lower, upper):
    fit, truncated = at_one(body, {"end": Y + 1}, "vector[N] end;"), stats.truncnorm(lower - 1, upper - 1, 1)
    assert first_points(fit)["y"] == pytest.approx(truncated.logpdf(Y))
    assert_follows(truncated.cdf(posterior_predictive(fit)["y"]), stats.uniform.cdf)


@pytest.mark.parametrize(
    "body",
    [
        "for (n in 1:N) target += log_mix(0.3, normal_lpdf(y[n] | m, 1), normal_lpdf(y[n] | 5 * m, 1));",
        """vector[2] w = [0.3, 0.7]'; vector[2] parts;
        for (n in 1:N) { parts = log(w); for (k in 1:2) parts[k] += normal_lpdf(y[n] | (4 * k - 3) * m, 1);
          target += log_sum_exp(parts); }""",
    ],
)
def test_mixtures_are_scored_and_drawn(body):
    fit = at_one(body, {})
    assert first_points(fit)["y"] == pytest.approx(np.log(0.3 * NORMAL.pdf(Y) + 0.7 * stats.norm.pdf(Y, 5)))
    assert_follows(
        fit.predict({"N": 3}, seed=1)["y"], lambda y: 0.3 * NORMAL.cdf(y) + 0.7 * stats.norm.cdf(y, 5)
    )


def test_a_term_that_is_no_mixture_is_not_drawn_from():
    fit = at_one("for (n in 1:N) target += log_mix(0.3, -2, normal_lpdf(y[n] | m, 1));", {})
    with pytest.raises(minippl.ModelError, match="no mixture"):
        fit.predict({"N": 1})


def test_a_branch_that_the_outcome_chooses_is_one_point():
    source = """
        data { array[3, 2] int y; } parameters { real<lower=0, upper=1> psi, p; }
        model { for (i in 1:3) {
          if (sum(y[i]) > 0) { target += log(psi); y[i] ~ bernoulli(p); }
          else target += log_sum_exp(log(psi) + bernoulli_lpmf(y[i] | p), log1m(psi));
        } }"""
    fit = fit_from(source, {"y": [[0, 1], [0, 0], [1, 1]]}, psi=[0.6, 0.6], p=[0.3, 0.3])
    assert first_points(fit)["y"] == pytest.approx(np.log([0.6 * 0.21, 0.6 * 0.49 + 0.4, 0.6 * 0.09]))


def test_generated_code_simulates_outcomes_even_with_its_likelihood_off():
    model = minippl.Model("""
        functions {
          real spread_lpdf(real x, real a) { return -abs(x - a) - log(2); }
          real spread_rng(real a) { return double_exponential_rng(a, 1); }
        }
        data { int N; vector[N] y; matrix[N, 1] X; int prior_only; }
        parameters { vector[1] b; real a; real<lower=0> sigma; }
        transformed parameters {
          real lprior = 0;
          lprior += normal_lpdf(b | 0, 1) + spread_lpdf(a | 3);
          lprior += normal_lpdf(log(sigma) | 0, 1) - log(sigma);
        }
        model { if (!prior_only) target += normal_id_glm_lpdf(y | X, a, b, sigma); target += lprior; }""")
    drawn = model.simulate({"y": [9], "X": [[2]], "prior_only": 1}, seed=1)
    assert_follows(drawn["a"], stats.laplace(3).cdf)
    assert_follows(np.log(drawn["sigma"]), stats.norm.cdf)
    assert_follows(
        (drawn["y"][..., 0] - drawn["a"] - 2 * drawn["b"][..., 0]) / drawn["sigma"], stats.norm.cdf
    )


def test_an_improper_term_is_not_simulated_from():
    with pytest.raises(minippl.ModelError, match="`s` may be improper"):
        minippl.Model("parameters { real<lower=0> s; } model { target += -0.5 * log(s); }").simulate(seed=1)


@pytest.mark.parametrize(
    ("method", "declared"),
    [
        ("grid", "real<lower=max(y)> top;"),
        ("smc", "real<lower=0> top; } transformed parameters { real<lower=0> room = top - max(y);"),
    ],
)
def test_the_evidence_counts_a_bound_from_the_outcomes_as_observed(method, declared):
    source = f"""data {{ vector[4] y; }} parameters {{ {declared} }}
        model {{ log(top) ~ normal(0, 1); target += -log(top); y ~ uniform(0, top); }}"""
    exact = np.log(integrate.quad(lambda t: stats.lognorm.pdf(t, 1) / t**4, Y.max(), np.inf)[0])
    found = minippl.Model(source).condition(y=Y).sample(method, seed=1, progress=False).log_evidence
    assert found.estimate == pytest.approx(exact, abs=4.5 * found.se)


OCCUPANCY = """
    data { int S; array[S, 2] int y; }
    transformed data { array[S] int seen; for (s in 1:S) seen[s] = max(y[s]); }
    parameters { real<lower=0, upper=1> psi; array[S] int<lower=seen, upper=1> z; }
    model { z ~ bernoulli(psi); for (s in 1:S) y[s] ~ bernoulli(0.4 * z[s]); }
    generated quantities { int hidden = sum(z) - sum(seen); int occupied = sum(z); }"""


def test_a_bound_carries_no_outcome_into_a_simulation_or_a_left_out_point():
    data = {"y": [[1, 0], [1, 1]]}
    drawn = minippl.Model(OCCUPANCY).simulate(data, seed=1)
    assert_follows(drawn["psi"], stats.uniform.cdf)
    assert "occupied" in drawn and "hidden" not in drawn and "`seen`" in drawn.warnings[0]
    fit = fit_from(OCCUPANCY, data, psi=[0.5, 0.5], z=np.ones((2, 2), int))
    assert first_points(fit)["y"][0, 0] == pytest.approx(np.log(0.5 * 0.4 * 0.6 / (0.5 * 0.6 + 0.5)))


def test_a_summary_of_the_outcomes_is_refused_or_named():
    fit = at_one("m ~ normal(mean(y), 1); y ~ normal(m, 1);", {})
    assert "`y`" in pointwise(fit._record).warnings[0]
    with pytest.raises(minippl.ModelError, match="`y` is taken from"):
        minippl.Model(fit._record.source).simulate({"y": Y})


def test_a_prior_may_read_an_element_that_is_never_drawn():
    source = (
        """data { vector[2] y; } parameters { real m; } model { m ~ normal(y[1], 1); y[2] ~ normal(m, 1); }"""
    )
    assert_follows(
        minippl.Model(source).simulate({"y": [5, 0]}, seed=1)["y"][..., 1], stats.norm(5, 2**0.5).cdf
    )
    with pytest.raises(minippl.ModelError, match="`y` is taken from"):
        minippl.Model(source.replace("y[1]", "y[2]")).simulate({"y": [5, 0]})


def test_padding_is_passed_over():
    model = minippl.Model("""
        data { array[2] int n; array[2, 2] real x; array[2, 2] int y; } parameters { array[2, 2] real b; }
        model { for (i in 1:2) for (j in 1:n[i]) { b[i, j] ~ normal(x[i, j], 1); y[i, j] ~ poisson(2); } }""")
    inputs, is_padding = {"n": [2, 1], "x": [[1, 2], [3, None]]}, [[False, False], [False, True]]
    drawn = model.simulate(inputs, seed=1)
    assert_follows(drawn["b"][0, :, 1, 0], stats.norm(3).cdf)
    assert np.isnan(drawn["b"][0, 0]).tolist() == np.isnan(drawn["y"][0, 0]).tolist() == is_padding
    data = drawn.data_set()
    assert data["x"] == inputs["x"] and data["y"][1][1] is None
    fit = model.condition(data).sample(draws=10, seed=1, progress=False)
    assert first_points(fit)["y"] == pytest.approx(stats.poisson.logpmf([*data["y"][0], data["y"][1][0]], 2))
    assert np.isnan(fit.predict(inputs, new="b")["y"][0, 0]).tolist() == is_padding


def test_calibration_is_given_the_censored_values():
    model = minippl.Model("""data { real y; real c; } parameters { real m; real<upper=c> below; }
        model { m ~ normal(0, 1); y ~ normal(m, 1); below ~ normal(m, 1);
          target += normal_lccdf(c | m, 1); }""")
    state = Simulator(
        model._source, read_inputs(model._source, {"c": 0}, {}, 1), "calibration", keeps_censoring=True
    ).draw(COUNT, {}, 1)
    assert_follows(special.ndtr(state.reals[:, 0]), stats.beta(2, 2).cdf)
    assert (state.reals[:, 1] < 0).all()
