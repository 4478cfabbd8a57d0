import pandas as pd
import pytest

GROUPS = "int N; int J; array[N] int<lower=1, upper=J> g;"


@pytest.mark.parametrize(
    "source",
    [
        ("d.csv", "g\nsite10\n Site2\nsite10\nNA\nZoë\n"),
        ("d.csv", "g,x\nsite10,1\nSite2,1\nsite10,1\n,1\nZoë,1\n".encode("cp1252")),
        ("d.json", '{"g": ["site10", "Site2", "site10", null, "Zoë"]}'),
        {"g": ["site10", "Site2", "site10", float("nan"), "Zoë"]},
        pd.DataFrame({"g": ["site10", "Site2", "site10", None, "Zoë"]}),
    ],
)
def test_labels_become_codes_in_sorted_order(read, source):
    data = read(GROUPS, source)
    assert data.labels == {"J": ["Site2", "site10", "Zoë"]}
    assert (data.values["J"], data.values["g"].tolist()) == (3, [2, 1, 2, 0, 3])
    assert data.missing["g"].tolist() == [0, 0, 0, 1, 0]


@pytest.mark.parametrize(
    "source",
    [
        {"g": pd.Categorical(["high", "low"], categories=["low", "mid", "high"])},
        {"g": ["high", "low"], "J": ["low", "mid", "high"]},
    ],
)
def test_a_stated_order_is_kept(read, source):
    data = read(GROUPS, source)
    assert (data.labels, data.values["g"].tolist()) == ({"J": ["low", "mid", "high"]}, [3, 1])
    again = read(GROUPS, data)
    assert (again.labels, again.values["g"].tolist()) == (data.labels, [3, 1])


def test_the_labels_of_polars(read):
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"g": ["site10", "Site2", "site10", None, "Zoë"]})
    test_labels_become_codes_in_sorted_order(read, frame.cast(pl.Categorical))
    frame = pl.DataFrame({"g": ["high", "low"]})
    test_a_stated_order_is_kept(read, frame.cast(pl.Enum(["low", "mid", "high"])))


def test_variables_with_one_size_share_their_codes(read):
    data = read(GROUPS + "array[N] int<lower=1, upper=J> h;", ("d.csv", "g,h\nb,c\nc,a\n"))
    assert (data.values["g"].tolist(), data.values["h"].tolist()) == ([2, 3], [3, 1])


def test_an_accent_is_the_same_however_it_is_encoded(read):
    assert read(GROUPS, {"g": ["Zoe\u0308", "Zo\u00eb", "A+", "A-"]}).labels == {"J": ["A+", "A-", "Zoë"]}


def test_numeric_categories_are_labels_only_for_an_index(read):
    frame = pd.DataFrame({"g": [30, 10], "x": [30, 10]}).astype("category")
    data = read(GROUPS + "vector[N] x;", frame)
    assert (data.values["g"].tolist(), data.values["x"].tolist()) == ([2, 1], [30, 10])


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ({"g": ["a", "b"], "J": 3}, ["J is 3", "'a', 'b'"]),
        ({"g": ["a", "c"], "J": ["a", "b"]}, ["g[2] is 'c'", "not among"]),
        ({"g": ["a"], "J": ["a", "a"]}, ["2 times"]),
        ({"g": ["North", "north"]}, ["letter case"]),
        ({"g": ["Old Oak", "Old\tOak."]}, ["differ only"]),
        ({"x": [1]}, ["lack g (m.ppl:1)."]),
        ({"g": [None]}, ["lack J", "missing"]),
        (("d.csv", "g\n1\n2\n?\n"), ["g[3]", "'?'"]),
    ],
)
def test_faults(refusal, source, words):
    message = refusal(GROUPS, source)
    assert all(word in message for word in words), message


def test_a_table_of_groups_gives_their_order(read, refusal):
    block, rows = GROUPS + "vector[J] area;", ("rows.csv", "g\na\nb\na\n")
    data = read(block, rows, ("groups.csv", "g,area\nc,30\nb,20\na,10\n"))
    assert data.labels == {"J": ["c", "b", "a"]}
    assert data.values["area"][data.values["g"] - 1].tolist() == [10, 20, 10]
    assert read(block, {"g": [2]}, pd.DataFrame({"g": [1, 2], "area": [5, 6]})).values["J"] == 2
    assert "which order" in refusal(block, rows, {"area": [20, 10]})
    assert "line 3" in refusal(block, rows, ("groups.csv", "g,area\na,1\na,2\n"))
    assert "line 2" in refusal(block, {"g": [2]}, ("groups.csv", "g,area\n2,1\n1,2\n"))


def test_any_size_may_be_given_as_labels(read):
    data = read("int J; int K; vector[J] y;", {"J": ["x", "w"], "K": ["2"], "y": [1, 2]})
    assert (data.labels, data.values["J"], data.values["K"]) == ({"J": ["x", "w"]}, 2, 2)


def test_a_count_is_never_taken_for_an_index(refusal):
    assert "lower=1" in refusal("int M; array[2] int<lower=0, upper=M> k;", {"k": ["some", "none"]})
