import json
import math
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from minippl.data import files
from minippl.data.reading import read_values
from minippl.errors import DataError

VECTOR = "int<lower=0> N; vector[N] y;"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"N": 2, "y": [1.5, -2]}', [1.5, -2]),
        ('{"N": 1, "y": 0.7}', [0.7]),
        ('{"N": [2], "y": [1, 2]}', [1, 2]),
        ('{"N": 2.0, "y": [3e2, 1E-1]}', [300, 0.1]),
        ('{"y": [true, false]}', [1, 0]),
        ('{"y": [NaN, Infinity, -Infinity]}', [math.nan, math.inf, -math.inf]),
        ('{"y": ["NaN", "Inf", "-inf", "+Infinity"]}', [math.nan, math.inf, -math.inf, math.inf]),
        ('{"y": ["1.5", 2]}', [1.5, 2]),
        ('{"y": []}', []),
        ('\ufeff{"y": [1],\r\n "note": {"any": ["thing"]}}', [1]),
        ('{"y": [1, 2]}'.encode("utf-16"), [1, 2]),
        ('[{"y": 1, "id": "a"}, {"y": 2}]', [1, 2]),
    ],
)
def test_spellings(read, text, expected):
    data = read(VECTOR, ("d.json", text))
    assert_array_equal(data.values["y"], np.array(expected, float), strict=True)
    assert_array_equal(data.values["N"], np.array(len(expected), np.int64), strict=True)
    assert not data.missing


@pytest.mark.parametrize("gap", ["null", '"NA"'])
def test_null_is_missing_and_nan_is_not(read, gap):
    data = read(
        "array[2] int<lower=1> k; vector[2] y;", ("d.json", f'{{"k": [{gap}, 4], "y": [NaN, {gap}]}}')
    )
    assert data.values["k"].tolist() == [0, 4]
    assert {name: mask.tolist() for name, mask in data.missing.items()} == {"k": [1, 0], "y": [0, 1]}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"y": [1], "y": [2]}', ["'y' 2 times"]),
        ('{"y": [1, 1e999]}', ["y[2]", "'1e999'", "1.7e308"]),
        ('{"y": ["-1e999"]}', ["y[1]", "'-1e999'"]),
        ('{"Y": [1]}', ["lack y", "'Y'"]),
        ('{"y": [1,\n 2,]}', ["d.json:2:", "comma"]),
        ("{'y': [1]}", ["double quotes"]),
        ("{“y”: [1]}", ["double quotes"]),
        ('{"y": [−1]}', ["MINUS SIGN"]),
        ('{"y": [1, NA]}', ["null"]),
        ('{"y": [.5]}', ["0.5"]),
        ('{"y": [1] // one\n}', ["comments"]),
        ('{"y": [1, 2', ["ends too soon"]),
        ("", ["empty"]),
        ("[1, 2]", ["JSON object"]),
        ("y\n1\n", [".csv"]),
        (b'{"caf\xe9": 1}', ["UTF-8"]),
        pytest.param('{"y": ' + "[" * 100_000, ["nested"], id="deep"),
        pytest.param('{"y": [' + "9" * 5000 + "]}", ["digits"], id="digits"),
        pytest.param('{"y": [' + "9" * 400 + "]}", ["too large"], id="large"),
        ('{"y": [1, "2 kg"]}', ["y[2]", "'2 kg'"]),
        ('{"y": ["a", "b"]}', ["y[1]", "'a'"]),
        ('{"y": [1, [2, 3]]}', ["y[2]", "length 2", "y[1]"]),
        ('{"y": {"0": 1, "1": 2}}', ["object"]),
    ],
)
def test_faults_name_their_cause(refusal, text, words):
    message = refusal(VECTOR, ("d.json", text))
    assert all(word in message for word in words), message


def test_files_that_cannot_be_read(refusal, tmp_path, monkeypatch):
    assert "No such file" in refusal(VECTOR, "absent.json")
    assert str(tmp_path) in refusal(VECTOR, tmp_path)
    assert "CSV or JSON" in refusal(VECTOR, ("d.xlsx", "PK"))
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 5)
    assert "limit" in refusal(VECTOR, ("d.json", '{"y": [1]}'))


def test_paths_with_spaces_and_accents(read):
    assert read(VECTOR, ("mes données.JSON", '{"y": [4]}')).values["y"].tolist() == [4]


def test_tuples_become_leaves(read):
    block = "int N; array[N] tuple(int, tuple(real, vector[2])) t; tuple(real, array[N] int) u;"
    pairs = [{"1": n, "2": {"2": [n, -n], "1": n / 2}} for n in (1, 2, 3)]
    data = read(block, ("d.json", json.dumps({"t": pairs, "u": {"1": 7, "2": [4, 5, 6]}})))
    assert {name: value.tolist() for name, value in data.values.items()} == {
        "N": 3,
        "t.1": [1, 2, 3],
        "t.2.1": [0.5, 1, 1.5],
        "t.2.2": [[1, -1], [2, -2], [3, -3]],
        "u.1": 7,
        "u.2": [4, 5, 6],
    }
    assert read(block, data).values["t.2.2"].shape == (3, 2)
    assert read(block, {"t": [], "u": (1, [])}).values["t.2.2"].shape == (0, 2)


def test_malformed_tuples(refusal):
    assert "t[2]" in refusal("array[2] tuple(int, int) t;", {"t": [(1, 2), {"1": 1, "3": 2}]})
    assert "list of tuples" in refusal("array[2] tuple(int, int) t;", {"t": 3})


def test_a_long_file_needs_little_more_memory_than_its_parse(read):
    text = json.dumps({"y": np.random.default_rng(0).normal(size=100_000).round(4).tolist()})
    read(VECTOR, ("d.json", text))
    tracemalloc.start()
    json.loads(text)
    parse = tracemalloc.get_traced_memory()[1]
    tracemalloc.reset_peak()
    read(VECTOR, "d.json")
    whole = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert whole < 1.6 * parse


def test_values_for_parameters(tmp_path):
    path = tmp_path / "init.json"
    path.write_text('{"mu": 1, "M": [[1, 2]], "t": {"1": 2, "2": [3]}}')
    found = {name: value.tolist() for name, value in read_values(path).items()}
    assert found == {"mu": 1, "M": [[1, 2]], "t.1": 2, "t.2": [3]}
    with pytest.raises(DataError, match="mu is 'high'"):
        read_values({"mu": "high"})
