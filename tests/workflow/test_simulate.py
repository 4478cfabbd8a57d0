import json
import math

import numpy as np
import pytest
from scipy import stats

import minippl
from minippl.cli import main
from minippl.workflow import prior

REGRESSION = """
data { int N; int J; vector[N] x; array[N] int<lower=1, upper=J> g; vector[N] y; }
parameters { vector[J] a; real b; real<lower=0> sigma; }
model { y ~ normal(a[g] + b * x, sigma); a ~ normal(0, 2); b ~ normal(1, 1); sigma ~ normal(0, 1); }
generated quantities { real top = max(y); }
"""
INPUTS = {"x": [0, 1, 2], "g": ["north", "south", "north"]}


def assert_follows(values, distribution):
    assert stats.kstest(np.ravel(values), distribution).pvalue > 1e-4


@pytest.fixture(scope="module")
def regression():
    return minippl.Model(REGRESSION)


def test_parameters_and_absent_outcomes_follow_the_model(regression):
    drawn = regression.simulate(INPUTS, draws=2000, seed=1)
    a, b, sigma, y = (drawn[name][0] for name in ("a", "b", "sigma", "y"))
    assert_follows(sigma, stats.halfnorm.cdf)
    assert_follows((y - a[:, [0, 1, 0]] - np.outer(b, INPUTS["x"])) / sigma[:, None], stats.norm.cdf)
    assert np.array_equal(drawn["top"][0], y.max(axis=1))
    assert np.array_equal(regression.simulate(INPUTS, draws=2000, seed=1)["y"], drawn["y"])


def test_a_data_set_with_fixed_parameters_is_read_back(regression):
    drawn = regression.simulate(INPUTS | {"y": [9, 9, 9]}, draws=3, fix={"sigma": 1e-6, "a": 2}, seed=1)
    data = drawn.data_set(2)
    assert data["y"] == pytest.approx(2 + drawn["b"][0, 2] * np.arange(3), abs=1e-4)
    assert regression.condition(data).native.dataset.labels == {"J": ["north", "south"]}
    with pytest.raises(minippl.OptionError, match="`y`: it is not a parameter"):
        regression.simulate(INPUTS, fix={"y": 1})
    with pytest.raises(minippl.MinipplError, match="`sigma` is -1"):
        regression.simulate(INPUTS, fix={"sigma": -1})


def test_outcomes_feed_later_statements():
    model = minippl.Model("""
        data { int T; vector[T] y; array[T] int n; array[2] vector[2] w; real cut; }
        model {
          vector[T] spread;
          for (t in 2:T) { if (y[t - 1] > 0) spread[t] = 3; else spread[t] = 1; }
          n ~ poisson(exp(tanh(y)));
          y[2:T] ~ normal(0.5 * y[1:T - 1], spread[2:T]);
          w ~ multi_normal([y[T], 0]', [[1, 0.5], [0.5, 1]]);
          cut ~ normal(0, 1) T[1, ];
        }""")
    drawn = model.simulate({"y": [4, None, None, None]}, draws=2000, seed=1)
    y, w = drawn["y"][0], drawn["w"][0]
    assert (y[:, 0] == 4).all()
    assert_follows((y[:, 1:] - 0.5 * y[:, :-1]) / np.where(y[:, :-1] > 0, 3, 1), stats.norm.cdf)
    assert_follows((w[:, :, 0] - y[:, 3:] + w[:, :, 1]) / math.sqrt(3), stats.norm.cdf)
    assert_follows(drawn["cut"], stats.truncnorm(1, np.inf).cdf)
    rates = np.exp(np.tanh(y))
    assert abs((drawn["n"][0] - rates).sum()) < 4.5 * math.sqrt(rates.sum())
    with pytest.raises(minippl.ModelError, match="element 1 of `y` is not the variate"):
        model.simulate({"T": 4})
    with pytest.raises(minippl.DataError, match="--set T="):
        model.simulate({})


def test_a_bound_that_cuts_off_mass_moves_the_parameters_above(monkeypatch):
    model = minippl.Model(
        "parameters { real a; real<lower=0> b; } model { a ~ normal(0, 1); b ~ normal(a, 1); }"
    )
    exact = model.simulate(draws=4000, seed=1)
    assert_follows(exact["a"], stats.skewnorm(1).cdf)
    assert not exact.warnings
    assert abs(model.simulate(draws=4000, fix={"a": -1}, seed=1)["b"].mean() - 0.5251) < 0.03

    monkeypatch.setattr(prior, "_MOST_POOL", 1)
    narrow = minippl.Model("parameters { real a; } model { a ~ normal(0, 3); a ~ normal(2, 0.5); }")
    resampled = narrow.simulate(draws=4000, seed=1)
    assert "resampled" in resampled.warnings[0]
    assert abs(resampled["a"].mean() - 2 * 9 / 9.25) < 0.07


def test_a_solver_that_only_the_outcomes_need_never_sees_stand_ins():
    source = """
        functions { vector grow(real t, vector y, real r) { return r > 0.2 ? -1e6 * y : r * y; } }
        data { real y; } parameters { real<lower=0, upper=0.1> r; }
        transformed parameters { real level = ode_rk45_tol(grow, [1]', 0, {1}, 1e-6, 1e-6, 50, r)[1, 1]; }
        model { y ~ normal(level, 1); }"""
    drawn = minippl.Model(source).simulate(draws=5, seed=1)
    assert drawn["level"] == pytest.approx(np.exp(drawn["r"]), rel=1e-4)


def test_a_vague_prior_is_not_called_improper():
    assert (
        not minippl.Model("parameters { real v; } model { v ~ normal(0, 1e60); }").simulate(seed=1).warnings
    )


def test_draws_that_overflow_are_replaced_with_a_warning():
    model = minippl.Model(
        "data { int n; } parameters { real a; } model { a ~ normal(0, 30); n ~ poisson_log(a); }"
    )
    drawn = model.simulate(draws=200, seed=1)
    assert "too vague" in drawn.warnings[0]
    assert drawn["n"].min() >= 0


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("data { real y; } parameters { real m; } model { y ~ normal(m, 1); }", "`m` has no prior"),
        ("data { real y; } model {\n log(y) ~ normal(0, 1); }", r":2:\d+: .* an expression"),
        (
            "data { vector[3] y; } transformed data { real s = sd(y); } model {\n y ~ normal(0, s); }",
            ":2:.*`s`",
        ),
        ("data { real y; } model { y ~ normal(0, 1);\n y ~ normal(5, 1); }", ":2:.*a variate twice"),
        (
            "data { real x; } parameters { real m; } "
            "model { real c = x; x ~ normal(0, 1);\n m ~ normal(c, 1); }",
            ":2:.*`x` is taken from",
        ),
        ("data { array[2] int y; } model { y ~ multinomial([0.5, 0.5]'); }", "number of trials"),
        (
            "functions { real f_lpdf(real y) { return -y^2; } } data { real y; } model { y ~ f(); }",
            "drawn from",
        ),
    ],
)
def test_refusals_name_the_line(source, message):
    with pytest.raises(minippl.ModelError, match=message):
        minippl.Model(source).simulate()


def test_outcomes_outside_their_declaration_are_not_written():
    drawn = minippl.Model("data { vector<lower=0>[40] y; } model { y ~ normal(0, 1); }").simulate(
        draws=1, seed=1
    )
    with pytest.raises(minippl.DataError, match="truncate"):
        drawn.data_set()


def test_the_command_writes_data_and_draws(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.ppl").write_text(REGRESSION)
    (tmp_path / "in.csv").write_text("x,g\n0,north\n1,south\n")
    assert (
        main(["simulate", "m.ppl", "in.csv", "--fix", "b=7", "--write-data", "out.json", "-o", "p.nc"]) == 0
    )
    assert "b = 7" in capsys.readouterr().out
    assert json.loads((tmp_path / "out.json").read_text())["y"] == minippl.load("p.nc")["y"][0, 0].tolist()
    assert main(["simulate", "m.ppl", "out.json", "--write-data", "out.json"]) == 2
    assert "overwrite" in capsys.readouterr().err
