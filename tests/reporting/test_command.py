"""`minippl explain`, in each of its forms."""

import io
import json
import re
import shutil
import subprocess
import sys

import pytest

import minippl
from minippl.cli import main
from minippl.reporting.description import describe_model
from minippl.reporting.explain.explanation import explain
from minippl.reporting.explain.latex import as_latex
from minippl.reporting.explain.text import WIDTH, as_text, show
from minippl.resources import folder


def files(name):
    return [str(folder("models") / f"{name}.{suffix}") for suffix in ("ppl", "json")]


@pytest.fixture
def run(capsys):
    def run(*words, status=0):
        assert main(["explain", *words]) == status
        return capsys.readouterr()[bool(status)]

    return run


def explained(source, data=None):
    return explain(minippl.Model(source).condition(data).native, "gibbs")


def test_text(run):
    assert run(*files("coin")).splitlines() == [
        "theta | rest  ~  beta(2 + sum(y), 2 + N - sum(y))",
        "    depends on: y",
        "    update: NUTS",
        "",
        "Sampling with nuts, as every unknown is continuous.",
    ]


def test_json_gives_the_updates_of_the_method(run):
    gibbs = json.loads(run(*files("mixture"), "--json", "--method", "gibbs"))
    found = gibbs["conditionals"]
    families = {"weight": "dirichlet", "mu": "normal", "sigma": None, "component": "categorical"}
    assert {name: each["family"] for name, each in found.items()} == families
    assert found["weight"] == {"family": "dirichlet", "depends_on": ["component"], "update": "exact draw"}
    assert found["mu"]["depends_on"] == ["y", "sigma", "component"]
    assert re.match(r"slice, as sigma is .* \(line \d+\)", found["sigma"]["update"])
    assert "enumeration" in found["component"]["update"]
    auto = json.loads(run(*files("mixture"), "--json"))
    assert (gibbs["method"], auto["method"]) == ("gibbs", "composite")
    assert auto["conditionals"]["sigma"]["update"] == "NUTS"
    assert auto["conditionals"]["component"]["update"].startswith("summed out")


def test_a_conditional_depends_only_on_what_is_in_it(run):
    found = json.loads(run(*files("change_point"), "--json"))["conditionals"]
    assert found["before"]["depends_on"] == ["count", "change"]
    assert found["change"]["depends_on"] == ["count", "before", "after"]


def test_a_method_that_fit_would_refuse_is_refused(run):
    assert "discrete" in run(*files("mixture"), "--method", "nuts", status=2)
    assert "continuous" in run(*files("network"), "--method", "composite", status=2)


def test_the_graph_needs_no_data(run):
    model = minippl.Model.from_file(files("mixture")[0])
    assert run(files("mixture")[0], "--graph") == model.graph("dot") + "\n"
    assert run(*files("mixture"), "--graph", "mermaid") == model.graph("mermaid") + "\n"


@pytest.mark.parametrize(
    ("encoding", "sign"), [("ascii", "propto"), ("cp1252", "propto"), ("utf-8", "\u221d")]
)
def test_any_encoding_will_do(monkeypatch, encoding, sign):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    assert main(["explain", *files("mixture")]) == 0
    assert f"sigma | rest  {sign}  exponential(sigma | 1)" in sys.stdout.buffer.getvalue().decode(encoding)


TANGLED = """functions {
  real checked(real x) { if (x > 3) reject("too large"); return x; }
  void shrink_lp(real x) { x ~ normal(0, 2); }
}
parameters {
  real a_b; real sigma_x_2; real c; real d; real e; tuple(real, real<lower=0>) pair;
  array[2] simplex[2] share; vector[3] mu_all; int<lower=0> n;
}
transformed parameters { real unused = checked(e); }
model {
  int i = 0;
  while (i < 2) { a_b ~ normal(i, 1); i += 1; }
  shrink_lp(sigma_x_2);
  c ~ cauchy(0, 1e-12) T[-1, ];
  d ~ normal(n % 2 ? 1 : -c^2, 1);
  if (!(d > 0 && c < 4)) reject("no");
  e ~ std_normal();
  pair.1 ~ normal(0, pair.2);
  n ~ poisson(3);
  target += log(share[1, 1]) - dot_self(mu_all .* [1, 2, n %/% 2]');
}"""


@pytest.fixture(scope="module")
def tangled():
    return explained(TANGLED)


@pytest.mark.parametrize(
    "line",
    [
        "a_b | rest  \u221d  (the terms of line 12)",
        "sigma_x_2 | rest  ~  normal(0, 2)",
        "* (0 if !(d > 0 && c < 4))",
        "cauchy(c | 0, 1e-12) T[-1, ]",
        "std_normal(e) * (0 if e > 3)",
        "pair.2 | rest  \u221d  normal(pair.1 | 0, pair.2)",
        "exp(log(share[1, 1]) - dot_self(",
    ],
)
def test_no_term_is_left_out(tangled, line):
    assert line in as_text(tangled)


def test_latex_escapes_names_and_is_balanced(tangled):
    latex = as_latex(tangled)
    assert r"a_{\mathrm{b}} \mid" in latex and r"\sigma_{\mathrm{x\_2}}" in latex
    assert r"\mathrm{dot\_self}" in latex and r"1 \times 10^{-12}" in latex
    assert latex.isascii() and not re.search(r"(?<!\\)(%|#|_(?!\{))", latex)
    assert latex.count("{") == latex.count("}") and latex.count(r"\left") == latex.count(r"\right")


def test_latex_of_a_restricted_sum(run):
    count = r"\sum_{n = 1}^{N} [\mathit{component}_{n} = k]"
    assert rf"\alpha_{{k}} &= 2 + {count}" in run(*files("mixture"), "--latex")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(run, tangled, tmp_path):
    body = as_latex(tangled) + "\n\n" + run(*files("mixture"), "--latex")
    (tmp_path / "a.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-1000:]


def test_long_formulas_are_wrapped_and_nothing_is_lost():
    terms = " + ".join(f"{at} * y^{at}" for at in range(2, 30))
    doubling = "".join(f"real a{at + 1} = sin(a{at}) * cos(a{at});" for at in range(40))
    source = f"""data {{ real y; }} parameters {{ real a0; real m; }}
        model {{ {doubling} y ~ normal(a40, 1); y ~ normal(m + {terms}, 1); }}"""
    found = explained(source, {"y": 0.5})
    text = as_text(found)
    assert max(map(len, text.splitlines())) <= WIDTH and len(text) < 5000
    assert show(found.entries[1].laws[0].definitions[1][1]) in " ".join(text.split())
    assert "a0 enters through" in text


def test_the_report_shows_the_updates_of_its_fit():
    fit = minippl.fit(*files("coin"), method="gibbs", draws=10, chains=1, seed=1, progress=False)
    assert (
        "beta(2 + sum(y), 2 + N - sum(y))\n    depends on: y\n    update: exact draw"
        in describe_model(fit)[1]
    )
