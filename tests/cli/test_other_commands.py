import json
from pathlib import Path

from minippl.resources import folder

MODELS = folder("models")


def test_check_shows_how_the_data_were_read(minippl):
    status, out, _ = minippl("check", MODELS / "hierarchical.ppl", MODELS / "hierarchical.csv")
    assert status == 0 and "size 36, from 1 to 8" in out and "'Ash', 'Birch'" in out
    found = json.loads(minippl("check", "coin.ppl", "--set", "y=[1,null,1]", "--json").out)
    assert found["data"]["y"] == {"shape": [3], "missing": 1, "min": 1, "max": 1}


def test_check_without_data_says_so_and_warns_of_slips(minippl):
    Path("m.ppl").write_text("data { real y; } parameters { real idle; real m; } model { y ~ normal(m, 1); }")
    status, _, err = minippl("check", "m.ppl")
    assert status == 0 and "only the model" in err and "idle" in err


def test_check_runs_transformed_data(minippl):
    Path("m.ppl").write_text('data { int K; }\ntransformed data { if (K > 2) reject("too many"); }')
    status, _, err = minippl("check", "m.ppl", "--set", "K=3")
    assert status == 2 and "m.ppl:2" in err and "too many" in err


def test_summary_of_chosen_elements_with_their_labels(minippl):
    minippl("fit", MODELS / "hierarchical.ppl", MODELS / "hierarchical.csv", "--draws", 20, "-o", "h.nc")
    table = minippl("summary", "h.nc", "--var", "mu,farm_mean[2]").out
    assert [line.split()[0] for line in table.splitlines()[3:]] == ["mu", "farm_mean[Birch]"]
    document = json.loads(minippl("summary", "h.nc", "--var", "z[2]", "--var", "mu", "--json").out)
    assert set(document["summary"]) == {"mu", "z[2]"}
    assert minippl("summary", "h.nc", "--var", "nu").status == 2


def test_plot_and_report(minippl):
    minippl("fit", "coin.ppl", "coin.json", "--draws", 50)
    assert minippl("plot", "coin.nc")[:2] == (0, "coin-trace.png\n")
    assert Path("coin-trace.png").read_bytes().startswith(b"\x89PNG")
    assert minippl("plot", "coin.nc", "--report")[:2] == (0, "coin.html\n")
    page = Path("coin.html").read_text("utf-8")
    assert "bernoulli(theta)" in page and "<svg" in page
    assert minippl("plot", "coin.nc", "--report", "coin.nc").status == 2


def test_example_lists_and_copies_but_never_overwrites(minippl):
    assert len(minippl("example").out.splitlines()) == len([*MODELS.glob("*.ppl"), *MODELS.glob("*.bug")])
    assert minippl("example", "robust").out.split() == ["robust.ppl", "robust.csv"]
    assert Path("robust.csv").read_bytes() == (MODELS / "robust.csv").read_bytes()
    assert minippl("example", "robust").status == 0
    Path("robust.csv").write_text("mine")
    assert minippl("example", "robust").status == 2 and Path("robust.csv").read_text() == "mine"
    assert "robust" in minippl("example", "robsut").err
