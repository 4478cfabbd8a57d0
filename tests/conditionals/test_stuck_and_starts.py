"""Starting where nearly everything is impossible, and saying so when the chains cannot get around."""

import numpy as np
import pytest
from scipy import stats
from support.moments import assert_mean

import minippl
from minippl.compiler.codegen.workspace import Workspace
from minippl.inference.starts import find_start
from minippl.runtime.points import constrain

SPRINKLER = """
parameters { int<lower=0, upper=1> rain; int<lower=0, upper=1> hose; int<lower=0, upper=1> wet; REAL }
model { rain ~ bernoulli(0.3); hose ~ bernoulli(0.4); wet ~ bernoulli(rain || hose ? 1 - LEAK : LEAK); }
""".replace("REAL", "real<lower=0, upper=1> other;")


def fit(source, data=None, method="gibbs", **options):
    return minippl.Model(source).condition(data).sample(method, seed=3, progress=False, **options)


def is_stuck(result):
    return any("stuck" in each for each in result.warnings)


@pytest.mark.parametrize(("method", "keep"), [("slice", None), ("mh", None), ("mh", ["other"])])
def test_chains_that_all_start_on_one_side_of_a_barrier(method, keep):
    posterior = minippl.Model("data { real leak; }" + SPRINKLER.replace("LEAK", "leak"))

    def run(leak, value):
        options = {"init": dict.fromkeys(["rain", "hose", "wet"], value), "keep": keep}
        return posterior.condition({"leak": leak}).sample(method, seed=1, progress=False, **options)

    assert all(is_stuck(run(leak, value)) for leak in (0, 1e-9) for value in (0, 1))
    assert not is_stuck(run(0.2, 0))


@pytest.mark.parametrize(
    ("statement", "start"),
    [
        ("sum(z) ~ discrete_range(15, 15);", [0, 1] * 15),
        ("for (n in 2:30) z[n] ~ bernoulli(z[1]);", [0] * 30),
    ],
)
def test_many_ints_that_are_tied_together(statement, start):
    source = f"parameters {{ array[30] int<lower=0, upper=1> z; }} model {{ {statement} }}"
    assert is_stuck(fit(source, method="slice", init={"z": start}))
    together = fit(source, init={"z": start})
    assert together.warnings == []
    assert abs(together["z"].mean(axis=(0, 1)) - 0.5).max() < 5 * 0.5 / 4000**0.5


CAPTURES = """
data { int N; int T; array[N, T] int seen; array[N, T] int found_dead; }
parameters { array[N, T] int<lower=0, upper=1> alive; real<lower=0, upper=1> phi; real<lower=0, upper=1> p; }
model {
  for (n in 1:N) for (t in 1:T) {
    alive[n, t] ~ bernoulli(t == 1 ? 1 : phi * alive[n, t - 1]);
    seen[n, t] ~ bernoulli(p * alive[n, t]);
    found_dead[n, t] ~ bernoulli(0.5 * (1 - alive[n, t]));
  }
}
"""


def test_states_that_the_data_fix_both_ways_are_found_and_raise_no_warning():
    rng = np.random.default_rng(0)
    alive = np.cumprod(np.c_[np.ones(60), rng.random((60, 7)) < 0.8], axis=1).astype(int)
    seen, found = alive * (rng.random(alive.shape) < 0.6), (1 - alive) * (rng.random(alive.shape) < 0.5)
    result = fit(CAPTURES, {"seen": seen, "found_dead": found})
    assert (result["alive"][..., seen == 1] == 1).all() and (result["alive"][..., found == 1] == 0).all()
    assert result["alive"].dtype == np.int64
    assert result.warnings == []


def test_each_total_lies_in_a_window_of_its_own():
    source = """
    data { int N; array[N] int least; array[N] int most; }
    parameters { array[N] int<lower=0> total; vector[N] centre; }
    model {
      least ~ binomial(total, 0.9); total ~ binomial(most, 0.9);
      for (n in 1:N) least[n] ~ uniform(centre[n] - 3, centre[n] + 3);
    }"""
    least = np.random.default_rng(1).integers(0, 60, 25)
    result = fit(source, {"least": least, "most": least + 5}, draws=50, chains=2)
    assert (result["total"] >= least).all() and (abs(result["centre"] - least) <= 3).all()


def test_an_impossible_model_is_still_refused_with_its_line():
    with pytest.raises(minippl.MinipplError, match="no starting values") as caught:
        fit("parameters { int<lower=0, upper=4> n; }\nmodel { 5 ~ binomial(n, 0.5); }")
    assert ":2:" in str(caught.value)


def test_vague_priors_whose_draws_underflow_still_fit():
    source = """
    parameters { vector<lower=0>[3] rate; vector<lower=0, upper=1>[2] p; simplex[3] w; real<lower=0> v; }
    model {
      rate ~ gamma(0.001, 0.001); {0, 3} ~ poisson(rate[:2]); v ~ inv_gamma(0.001, 0.001);
      p ~ beta(0.001, 0.001); {0, 5} ~ binomial(5, p);
      w ~ dirichlet(rep_vector(0.001, 3)); {0, 9, 0} ~ multinomial(w);
    }"""
    result = fit(source)
    row = result.summary()["rate[2]"]
    assert abs(row["mean"] - 3.001 / 1.001) < 5 * row["mcse"]
    assert np.median(result["p"][..., 1]) > 1 - 1e-9 and np.median(result["w"][..., 0]) < 1e-100
    assert not any("double" in each for each in result.warnings)


def test_an_underflow_that_another_unknown_depends_on_is_reported():
    source = """
    data { array[20] int y; } parameters { vector<lower=0, upper=1>[20] p; real<lower=0> b; }
    model { b ~ exponential(1); p ~ beta(1, b); y ~ binomial(30, p); }"""
    warnings = fit(source, {"y": [30] * 19 + [10]}).warnings
    assert any("than a double can hold, which biases b" in each for each in warnings)


def test_latent_counts_start_near_the_data_and_not_in_a_mode_of_no_mass():
    source = """data { vector[8] y; } parameters { real<lower=0> rate, tau; array[8] int<lower=0> n; }
    model { rate ~ gamma(0.001, 0.001); tau ~ gamma(0.001, 0.001); n[1] ~ poisson(rate);
            n[2:] ~ poisson(n[:7]); y ~ normal(n, inv_sqrt(tau)); }"""
    y = 1e4 + np.random.default_rng(0).normal(0, 300, 8)
    assert abs(fit(source, {"y": y}, draws=100)["n"] - y).max() < 3000


def test_starting_values_may_have_holes_which_alone_are_repaired():
    source = """parameters { array[3] int<lower=0> n; real<lower=0> a; vector<lower=a>[2] b; }
    model { n ~ poisson(3); 1 ~ bernoulli(sum(n) == 5000); a ~ exponential(1); b ~ normal(0, 100); }"""
    model = minippl.Model(source).condition().native
    u, z = find_start(model, Workspace(1), {"n": [40, None, None], "a": 50, "b": [None, 60]})
    x = constrain(model, u, z)
    assert (z[0], z.sum()) == (40, 5000) and x[[0, 2]] == pytest.approx([50, 60]) and 50 < x[1] < 58


@pytest.mark.parametrize(
    ("declared", "rate", "warns"),
    [
        ("lower=0, upper=30", 60, "upper"),
        ("lower=70", 60, "lower"),
        ("lower=0, upper=300", 60, None),
        ("lower=20", 1, None),  # the data rule out what that bound does
    ],
)
def test_an_int_piled_against_a_bound_that_cuts_its_prior(declared, rate, warns):
    source = f"parameters {{ int<{declared}> n; }} model {{ n ~ poisson({rate}); 20 ~ binomial(n, 0.3); }}"
    found = [each for each in fit(source).warnings if "bound" in each]
    assert [f"{warns} bound" in each for each in found] == [True] * bool(warns)


def test_an_int_piled_at_the_end_of_its_own_distribution_or_of_an_array_is_not_cut():
    source = """parameters { int<lower=1, upper=9> k, j; }
    model { k ~ discrete_range(1, 9); 12 ~ normal(k, 1); j ~ poisson(20);
            9 ~ normal(linspaced_vector(9, 1, 9)[j], 5); }"""
    assert fit(source).warnings == []


def test_a_total_with_weights_is_drawn_exactly_if_it_is_small_and_else_reported():
    source = """parameters { int<lower=0> a, b; } model { a ~ poisson(RATE); b ~ poisson(RATE);
                1 ~ bernoulli(2 * a + 3 * b == 5 * RATE); }"""
    assert set(fit(source.replace("RATE", "5"), init={"a": 2, "b": 7})["a"].ravel()) == {2, 5, 8, 11}
    assert is_stuck(fit(source.replace("RATE", "500"), init={"a": 497, "b": 502}))


@pytest.mark.parametrize(("method", "scale"), [("gibbs", 1000), ("mh", 1), ("slice", 1)])
def test_a_far_mode_of_an_int_that_every_chain_missed_is_reported(method, scale):
    source = f"""parameters {{ int<lower=0, upper={scale * 300 + 2000}> n; }}
                 model {{ {scale * 100} ~ normal(abs(n - {scale * 150}), 0.1); }}"""
    assert is_stuck(fit(source, method=method, init={"n": scale * 50}, draws=100))


def test_a_real_leaps_across_a_gap():
    source = "parameters { real x; } model { x ~ normal(1, 10); 1 ~ bernoulli(abs(x) > 15); }"
    sides = stats.norm.sf([14, 16], 0, 10)
    assert_mean(fit(source, init={"x": 20})["x"] > 0, sides[0] / sides.sum())


@pytest.mark.parametrize(("coupling", "is_ordered"), [(0.1, True), (0.01, False)])
def test_a_field_that_stays_in_one_phase_is_reported(coupling, is_ordered):
    source = """data { real J; } parameters { array[30] int<lower=0, upper=1> z; }
                model { for (i in 1:30) for (j in 1:i - 1) target += 2 * J * (z[i] == z[j]); }"""
    assert is_stuck(fit(source, {"J": coupling}, init={"z": [1] * 30})) == is_ordered


def test_an_int_with_only_negative_values():
    source = "parameters { real m; int<upper=-500> n; } model { m ~ logistic(0, 1); n ~ normal(m - 900, 5); }"
    assert_mean(fit(source, method="composite")["n"], -900)
