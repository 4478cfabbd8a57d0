import itertools
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from support.draws import fit_from

import minippl
from minippl.inference.hierarchies import centred_hierarchies
from minippl.reporting.diagram import diagram_of
from minippl.resources import folder

MODEL = """
data { int N; int J; real unused; array[N] int g; vector[N] x; array[N, J < 2 ? 1 : J] real y; }
transformed data { vector[N] centred = x - mean(x); }
parameters { real<lower=0> tau; vector[J] raw; real end; int<lower=0, upper=1> k; }
transformed parameters { vector[J] a = tau * raw; }
model {
  vector[N] m = a[g];
  if (k) m += end * centred;
  raw ~ std_normal();
  for (n in 1:N) y[n] ~ normal(m[n], 1);
  target += -tau;
}
"""


def test_edges_pass_through_locals_and_conditions():
    nodes = {node.name: node for node in diagram_of(minippl.Model(MODEL)._program)}
    assert set(nodes) == {"g", "x", "y", "tau", "raw", "end", "k", "a", "line 11"}
    assert nodes["y"][1:] == ("outcome", "~ normal", ("N", "J < 2 ? 1 : J"), ("g", "x", "end", "k", "a"))
    assert nodes["a"][1:] == ("computed", "", ("J",), ("tau", "raw"))
    assert nodes["line 11"].parents == ("tau",)


def test_dot_and_mermaid_nest_plates_and_keep_text_as_text():
    model = minippl.Model(MODEL)
    dot, mermaid = model.graph(), model.graph("mermaid")
    assert re.search(r'label="N".*"x".*label="J < 2 \? 1 : J".*"y" [^}]*}\s*}', dot, re.DOTALL)
    assert dot.count("->") == mermaid.count("-->") == 8
    assert "J #60; 2" in mermaid
    assert mermaid.count("subgraph") == len(re.findall(r"^\s*end$", mermaid, re.MULTILINE)) == 3
    with pytest.raises(minippl.OptionError, match="mermaid"):
        model.graph("png")


def test_no_node_of_a_picture_overlaps_another():
    for model in [minippl.Model(MODEL), *map(minippl.Model.from_file, folder("models").glob("*.ppl"))]:
        boxes = [
            [float(each.get(key)) for key in ("x", "y", "width")]
            for each in ElementTree.fromstring(model.graph("svg")).findall("{*}rect")
            if each.get("fill") != "none"
        ]
        assert len(boxes) == len(diagram_of(model._program))
        for (x0, y0, width), (x1, y1, _) in itertools.combinations(sorted(boxes), 2):
            assert y0 != y1 or x0 + width <= x1


def test_a_divergent_funnel_gets_a_form_that_does_not_diverge():
    source = """
        data { int J; vector[J] y; }
        parameters { real mu; real<lower=0> tau; vector[J] theta; }
        model { mu ~ normal(0, 5); tau ~ normal(0, 2);
          theta ~ normal(mu, tau);
          y ~ normal(theta, 10); }"""
    data, options = {"y": np.linspace(-3, 3, 8)}, {"method": "nuts", "seed": 1, "progress": False}
    hint = minippl.Model(source).condition(data).sample(**options).warnings[0]
    assert "<model>:5, where tau is the scale of theta" in hint
    declared, *computed, statement = (line[27:] for line in hint.splitlines()[1:])
    source = source.replace(
        "vector[J] theta; }", f"{declared} }} transformed parameters {{ {' '.join(computed)} }}"
    )
    mended = minippl.Model(source.replace("theta ~ normal(mu, tau);", statement)).condition(data)
    assert not any(
        "centred hierarchy" in each for each in mended.sample(**options, target_accept=0.95).warnings
    )


@pytest.mark.parametrize(
    ("declaration", "statement", "form"),
    [
        (
            "array[2] real t",
            "t ~ student_t(4, 1 + m, s)",
            "for (i in 1:size(t)) t[i] = (1 + m) + s * t_raw[i];",
        ),
        ("vector<lower=0>[2] t", "for (j in 1:2) t[j] ~ lognormal(0, s)", "t[j] = exp(s * t_raw[j]);"),
        (
            "vector[2] t",
            "t ~ multi_normal_cholesky([m, m]', s * identity_matrix(2))",
            "(s * identity_matrix(2)) * t_raw",
        ),
        ("vector[2] t", "t ~ normal(s, 1)", None),
    ],
)
def test_the_non_centred_forms(declaration, statement, form):
    model = minippl.Model(
        f"parameters {{ real m; real<lower=0> s; {declaration}; }} model {{ {statement}; }}"
    )
    scales = np.random.default_rng(1).exponential(size=400)
    record = fit_from(model, None, s=scales)._record
    record = record._replace(sample_stats={"diverging": (scales < 0.1).reshape(2, 200)})
    hints = centred_hierarchies(record, model._program)
    assert form in hints[0] if form else not hints
