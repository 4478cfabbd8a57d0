"""Back-ends written against the public protocol alone."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from inference import known
from inference.known import assert_near, sample
from project.examples import ROOT, blocks

import minippl

BUILD = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
MODULES = '[tool.hatch.build]\ninclude = ["langevin.py"]\n'


def test_the_manuals_plug_in_installs_and_runs_from_the_command_line(tmp_path):
    pytest.importorskip("hatchling")
    first = {each.language: each.code for each in reversed(list(blocks(ROOT / "docs/extending.md")))}
    (package := tmp_path / "package").mkdir()
    (package / "langevin.py").write_text(first["python"])
    (package / "pyproject.toml").write_text(BUILD + MODULES + first["toml"])
    (tmp_path / "coin.ppl").write_text(
        "parameters { real<lower=0, upper=1> p; } model { p ~ beta(2, 3); 7 ~ binomial(10, p); }"
    )

    def python(*words):
        environment = os.environ | {"PYTHONPATH": f"{tmp_path / 'site'}{os.pathsep}{ROOT}"}
        done = subprocess.run(
            [sys.executable, "-m", *words], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    python("pip", "install", "--no-index", "--no-build-isolation", "--target", "site", "./package")
    assert "[langevin] the size of a step" in python("minippl", "fit", "--help")
    found = json.loads(
        python("minippl", "fit", "coin.ppl", "--method=langevin", "--step=0.7", "--seed=1", "--json")
    )
    assert found["method"] == "langevin"
    assert_near((found["summary"]["p"]["mean"], found["summary"]["p"]["mcse"]), 9 / 15)


class PlainGibbs(minippl.Backend):
    needs = ("conditionals",)

    def sample(self, posterior, run):
        rng, draws = np.random.default_rng(run.seed), []
        values = {"change": 3, "rate": 1.0, "y": np.array([1, 2, 0, 3, 6, 7])}
        for _ in range(run.chains * run.draws):
            for name in ("change", "rate"):
                values[name] = posterior.conditional(name, values).sample(rng)
            values["y"][3] = posterior.conditional("y[4]", values).sample(rng)
            draws.append({name: np.copy(each) for name, each in values.items()})
        return {
            name: np.reshape([each[name] for each in draws], (run.chains, run.draws, *np.shape(value)))
            for name, value in values.items()
        }


def test_an_object_that_draws_from_the_conditionals():
    case = known.change_with_gap()
    fit = sample(case.posterior, PlainGibbs(), chains=2, draws=400)
    assert fit.method == "PlainGibbs" and fit["change"].dtype.kind == "i"
    for name, mean in case.means.items():
        assert_near((fit.summary()[name]["mean"], fit.summary()[name]["mcse"]), mean)


@pytest.mark.parametrize(
    ("need", "name"), [("gradients", "count"), ("proper prior", "level"), ("bounded support", "level")]
)
def test_an_unmet_need_is_an_error_before_sampling(need, name):
    source = "parameters { int<lower=0, upper=2> count; real level; } model { 1 ~ normal(level, 1 + count); }"
    with pytest.raises(minippl.MinipplError, match=name):
        sample(source, type("Needy", (minippl.Backend,), {"needs": (need,)}))


def test_draws_of_the_wrong_shape():
    backend = type("Short", (minippl.Backend,), {"sample": lambda *_: np.zeros((4, 10, 1))})
    with pytest.raises(minippl.InferenceError, match=r"\(4, 10, 1\), not \(4, 1000, 1\)"):
        sample(known.beta_binomial().posterior, backend)


class Counting(minippl.Backend):
    """Each chain counts up from its start."""

    def sample(self, posterior, run):
        starts = np.array([posterior.unconstrain(each) for each in run.init])
        return starts[:, None] + np.arange(1, run.draws + 1)[:, None]


def test_a_plug_in_gets_whole_starts_and_is_thinned():
    source = "parameters { real a, b; } model { {a, b} ~ std_normal(); }"
    fit = sample(source, Counting, chains=2, draws=3, thin=5, init=[{"a": 100}, {"a": 200}])
    assert fit["a"].tolist() == [[105, 110, 115], [205, 210, 215]]
    assert (np.abs(fit["b"] - [5, 10, 15]) <= 2).all()
    with pytest.raises(minippl.OptionError, match="2 sets of starting values, for 4 chains"):
        sample(source, Counting, init=[{"a": 100}, {"a": 200}])
