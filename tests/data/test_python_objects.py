from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import xarray as xr

VECTOR = "int N; vector[N] y;"


@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", "i8", "u8", "f2", ">f4", "f8", "g", "O", "U5"])
@pytest.mark.parametrize("kind", ["int", "real"])
def test_any_dtype_and_layout(read, dtype, kind):
    given = np.array([[1, 0], [1, 1], [0, 1]]).astype(dtype).T[::-1]
    value = read(f"array[2, 3] {kind} a;", {"a": given}).values["a"]
    assert value.tolist() == [[0, 1, 1], [1, 1, 0]]
    assert value.dtype == (np.int64 if kind == "int" else np.float64)
    assert value.flags.c_contiguous and not value.flags.writeable


def test_the_callers_array_is_neither_changed_nor_kept(read):
    given = np.ma.array([1.0, 2.0], mask=[False, True])
    data = read(VECTOR, {"y": given})
    assert given.data.tolist() == [1, 2]
    given[:] = 9
    assert (data.values["y"][0], data.missing["y"].tolist()) == (1, [False, True])


@pytest.mark.parametrize(
    "y",
    [
        [1, None, 3],
        (np.int8(1), float("nan"), np.array(3.0)),
        [Decimal(1), pd.NA, Fraction(3)],
        [1, np.ma.masked, 3],
        np.array([1, np.nan, 3]),
        np.array([1, None, 3]),
        np.ma.array([1, -999, 3], mask=[0, 1, 0]),
        pd.Series([1, None, 3], index=[5, 3, 1]),
        pd.Series([1, None, 3], dtype="Int64"),
        pd.Series([1, None, 3], dtype="category"),
        xr.DataArray([1, np.nan, 3]),
    ],
    ids=lambda y: type(y).__name__,
)
def test_every_kind_of_gap(read, y):
    data = read("array[3] int y;", {"y": y})
    assert (data.values["y"].tolist(), data.missing["y"].tolist()) == ([1, 0, 3], [False, True, False])


@pytest.mark.parametrize("y", [[1, None, 3], [1.0, float("nan"), 3.0]])
def test_the_gaps_of_polars(read, y):
    test_every_kind_of_gap(read, pytest.importorskip("polars").Series(y))


def test_masks_survive_in_a_list_of_rows(read):
    rows = [np.ma.array([1, 2], mask=[0, 1]), range(2)]
    assert read("matrix[2, 2] X;", {"X": rows}).missing["X"].tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize("name", ["pandas", "polars"])
def test_frames(read, name):
    library = pytest.importorskip(name)
    frame = library.DataFrame({"Y": [1.5, None], "ok": [True, None], "note": ["a", "b"]})
    data = read(VECTOR + "array[N] int ok;", frame)
    assert (data.values["y"][0], data.values["ok"][0], list(data.missing)) == (1.5, 1, ["y", "ok"])
    matrix = library.DataFrame({"a": [1, 2], "b": [3.5, 4]})
    assert read("matrix[2, 2] X;", {"X": matrix}).values["X"].tolist() == [[1, 3.5], [2, 4]]


def test_a_dataset_keeps_nan_apart_from_missing(read):
    first = read(VECTOR, ("d.json", '{"y": [NaN, null]}'))
    assert read(VECTOR, first).missing["y"].tolist() == [False, True]


def nested_in_itself():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("y", "word"),
    [
        (np.array([1j]), "complex"),
        (np.array(["2020-01-01"], "M8[ns]"), "dates"),
        (pd.Series(pd.to_timedelta([1, 2], "D")), "durations"),
        ({1, 2}, "not a number"),
        (nested_in_itself(), "nested"),
        (np.broadcast_to(0.0, 10**12), "limit"),
        (range(10**12), "limit"),
        ([[0] * 10**5] * 10**5, "limit"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_refusals(refusal, y, word):
    assert word in refusal(VECTOR, {"y": y})


def test_a_source_of_another_kind(refusal):
    assert "ndarray" in refusal(VECTOR, np.zeros(3))
