import itertools
import re
from xml.etree import ElementTree

import pytest

import minippl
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


def test_a_bugs_model_needs_no_data_either():
    source = "model { for (i in 1:N) { y[i] ~ dpois(m[i]); log(m[i]) <- b.x * x[i] }; b.x ~ dnorm(0, 1) }"
    model = minippl.Model(source)
    nodes = {node.name: node[1:] for node in diagram_of(model._program)}
    assert nodes == {
        "x": ("input", "", (), ()),
        "y": ("outcome", "~ dpois", ("N",), ("m",)),
        "m": ("computed", "", ("N",), ("x", "b.x")),
        "b.x": ("parameter", "~ dnorm", (), ()),
    }
    assert model.graph().count("->") == 3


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
