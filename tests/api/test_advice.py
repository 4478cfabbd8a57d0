"""What a fit says of slips in its model and of guesses about its data."""

import errno
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.command import minippl as command  # noqa: F401

import minippl
from minippl.api.advice import data_warnings
from minippl.data.reading import read_data

QUICK = {"chains": 1, "draws": 20, "warmup": 20, "progress": False}
WORDS = ["poor", "fair", "good"]


def order_warnings(model, labels=WORDS, **settings):
    program = minippl.Model(
        "functions { real f_lpmf(int k, real e) { return k * e; } real at(vector v, int j) { return v[j]; } }"
        "data { int N, K; array[N] int<lower=1, upper=K> g; }"
        "parameters { real b; vector[K] a; ordered[K] up; ordered[K - 1] c; simplex[K] p; }"
        f"model {{ {model} }}"
    )._source.program
    return data_warnings(program, read_data(program.declarations("data"), {"g": labels}, settings))


@pytest.mark.parametrize(
    "model",
    [
        "g ~ ordered_probit(rep_vector(b, N), c);",
        "for (n in 1:N) g[n] ~ f(b);",
        "for (k in g) target += b * k;",
        "for (n in 1:N) { int k = g[n]; if (k > 1) target += b; }",
        "target += b * (g[1] == 1);",
        "target += up[g];",
        "target += a[g]; for (k in 2:K) a[k] ~ normal(a[k - 1], 1);",
        "vector[K] steps = cumulative_sum(p); target += steps[g];",
    ],
)
def test_a_model_that_depends_on_the_order_of_sorted_labels(model):
    (warning,) = order_warnings(model)
    assert "alphabetical order: 'fair', 'good', 'poor'" in warning and "--set K=" in warning
    assert order_warnings(model, pd.Categorical(WORDS))
    assert not order_warnings(model, K=WORDS)
    assert not order_warnings(model, pd.Categorical(WORDS, WORDS))
    assert not order_warnings(model, pd.Categorical(WORDS, ordered=True))


@pytest.mark.parametrize(
    "model",
    [
        "g ~ categorical(p);",
        "g ~ categorical_logit_glm([b], a, to_matrix(a'));",
        "a ~ normal(0, 1); target += a[g] / size(g);",
        "for (n in 1:N) { int k = g[n]; target += a[k] + at(a, g[n]) + (g[n] == g[1]); }",
    ],
)
def test_a_model_for_which_labels_are_only_names(model):
    assert not order_warnings(model)


def test_a_fit_keeps_what_changes_its_answer_and_prints_the_rest(command):  # noqa: F811
    Path("m.ppl").write_text(
        "data { int n; matrix[2, 2] X; } parameters { real a; } model { X[1, 2] ~ normal(a + n / 2, 1); }"
    )
    Path("d.txt").write_text("list(n = 3, X = structure(c(1, 2, 3, 4), .Dim = c(2, 2)))")
    for words in (["check"], ["fit", "--draws", 20]):
        status, _, err = command(*words, "m.ppl", "d.txt")
        assert status == 0 and [err.count(each) for each in ("no prior", "divides", "wrong order")] == [1] * 3
    kept = " ".join(minippl.load("m.nc").warnings)
    assert "divides" in kept and "--array-order" in kept and "no prior" not in kept
    _, out, err = command("check", "m.ppl", "d.txt", "--array-order", "rows")
    assert "fills X by rows" in out and "--array-order" not in err


@pytest.mark.parametrize(
    "source", ["// nothing", "parameters { } model { }", "transformed data { int n = 1; }"]
)
def test_a_model_with_nothing_to_fit(command, source):  # noqa: F811
    Path("m.ppl").write_text(source)
    assert "nothing to fit" in command("check", "m.ppl").err
    posterior = minippl.Model(source).condition()
    for run in (posterior.sample, posterior.optimize):
        with pytest.raises(minippl.ModelError, match="nothing to fit"):
            run()


def test_transformed_data_follow_the_seed_of_the_run(tmp_path):
    posterior = minippl.Model(
        "data { vector[2] y; } transformed data { real shift = normal_rng(0, 1); } parameters { real a; }"
        "model { a ~ normal(0, 1); y ~ normal(a + shift, 1); } generated quantities { real seen = shift; }"
    ).condition({"y": [0.0, 1.0]})
    fits = [posterior.sample(seed=seed, **QUICK) for seed in (1, 1, 2, None)]
    shifts = [each["seen"][0, 0] for each in fits]
    assert shifts[0] == shifts[1] and len(set(shifts)) == 3
    fits[3].save(tmp_path / "fit.nc")
    fit = posterior.sample(resume=minippl.load(tmp_path / "fit.nc"), progress=False)
    assert (fit["seen"] == shifts[3]).all()
    expected = stats.norm.logpdf([0, 1], fit["a"][..., None] + shifts[3])
    np.testing.assert_allclose(fit.to_arviz(log_likelihood=True)["log_likelihood"]["y"], expected)


def test_draws_outlive_an_output_that_cannot_be_replaced(command, monkeypatch):  # noqa: F811
    replace = Path.replace

    def held_open(scratch, target):
        if target.name == "coin.nc":
            raise PermissionError(errno.EACCES, "another program has it open")
        return replace(scratch, target)

    monkeypatch.setattr(Path, "replace", held_open)
    status, out, err = command("fit", "coin.ppl", "coin.json", "--draws", 20)
    (kept,) = Path().glob("coin-*.nc")
    assert (
        status == 2 and "theta" in out and kept.name in err and minippl.load(kept)["theta"].shape == (4, 20)
    )


def test_the_commonest_cause_of_many_rejections():
    def warnings(bound):
        source = (
            f"parameters {{ real{bound} s; real a; }}\nmodel {{ s ~ normal(0, 1); a ~ normal(0, 1);\n"
            'if (a > 3.5) reject("far");\n target += 0.01 * normal_lpdf(0 | 0, s); }'
        )
        fit = minippl.Model(source).condition().sample("nuts", chains=1, draws=200, seed=1, progress=False)
        return [each for each in fit.warnings if "commonest cause" in each]

    (warning,) = warnings("")
    assert "<model>:4:" in warning and "positive" in warning
    assert not warnings("<lower=0>")


def test_check_and_fit_of_bugs_say_how_the_data_were_read(command):  # noqa: F811
    Path("m.bug").write_text("model { X[1, 2] ~ dnorm(a, 1)\n a ~ dnorm(0, 1) }")
    Path("d.txt").write_text("list(X = structure(c(1, 2, NA, 4), .Dim = c(2, 2)))")
    status, out, err = command("check", "m.bug", "d.txt")
    assert status == 0 and "2 x 2, from 1 to 4, 1 missing" in out and "by columns" in out
    assert "wrong order" in err and command("check", "m.bug").status == 0
    assert "wrong order" in minippl.fit("m.bug", "d.txt", **QUICK).warnings[0]


def test_a_file_of_winbugs_may_start_each_chain(command):  # noqa: F811
    Path("inits.txt").write_text("list(theta = 0.001)\nlist(theta = 0.999)")
    words = ["fit", "coin.ppl", "coin.json", "--init", "inits.txt", "--method", "slice", "--draws", 5]
    assert command(*words, "--chains", 2).status == 0
    assert "2 sets of starting values, for 3 chains" in command(*words, "--chains", 3).err
