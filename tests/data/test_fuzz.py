"""Damaged data give either a dataset that suits the declarations or a DataError.

`MINIPPL_FUZZ_ROUNDS` makes the run longer.
"""

import contextlib
import gzip
import json
import os
import random
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import rdata

from minippl.data import arrays
from minippl.data.reading import read_data, read_starts
from minippl.data.undeclared import read_undeclared
from minippl.data.variables import variables_of
from minippl.errors import DataError

pytestmark = pytest.mark.filterwarnings("error")

ROUNDS = int(os.environ.get("MINIPPL_FUZZ_ROUNDS", 1500))
BLOCKS = [
    "int<lower=0> N; int J; array[N] int<lower=1, upper=J> g; vector<lower=-1.5>[N] y;",
    "int N; int K; matrix[N, K] X; real s; vector<upper=s * 2>[N] y;",
    "int N; int K; array[N] int g; array[N] real<upper=g> y; cov_matrix[K] X; vector[N %/% K] v;",
    "int N; array[N] tuple(int, vector[N - 1]) t; real<lower=1.0 / N> s; array[max(N, 1)] int g;",
    "int N; int J; array[N] int<upper=J> g; vector[J] y;",
    "int J; int<upper=J> K; array[J, K] int<upper=J> X; vector[J * K] v;",
]
GOOD = {
    "N": 2,
    "J": 2,
    "K": 2,
    "s": 4.5,
    "g": [2, 1],
    "y": [0.5, 1],
    "v": [1],
    "X": [[1, 2], [2, 1]],
    "t": [{"1": 1, "2": [1]}, {"1": 2, "2": [3]}],
}
TABLE = 'Title\ng,y,X1,X2,s\na,0.5,1,2,4\n"b",1,2,1,4\n'
TEXTS = {
    "json": json.dumps(GOOD),
    "csv": TABLE,
    "R": 'g <-\nstructure(2:1, levels = c("a", "b"), class = "factor")\n"y" <- c(0.5, NA); s = 4.5\n'
    "X <- structure(c(1L, 2L, 2L, 1L), dim = c(2L, 2L))\nv <- matrix(numeric(1), 1, byrow = TRUE)",
    "dat": "list(J = 2, g = c(2, 1), y = c(.5, 1.0E+0), s = 4, "
    "X = structure(.Data = c(1, 2,\n2, 1), .Dim = c(2, 2)))",
    "txt": "list(s = 4, J = 2)\ng[] y[] X[,1] X[,2]\n2 0.5 1 2\n1 NA 2 1 # a\nEND\n",
}
R_PIECES = [*"()()=#'`L", "<-", "c(", "list(", "NULL", "Inf", "1e12", "0:", '"a"', "END", "list()", "dim="]
PIECES = [*'0123456789,,;;..\t\n\r""[]{}:-+eE NXgy_\0é−\ufeff', "null", "NA", "NaN", "1e999", "true", "1,234"]
SCALARS = [
    None,
    0,
    1,
    2,
    -1,
    2**31 - 1,
    2**63,
    10**400,
    0.5,
    float("nan"),
    float("inf"),
    True,
    "",
    "a",
    "A",
    "2",
]
ODDITIES = [1j, b"a", Decimal("sNaN"), pd.NA, pd.NaT, np.ma.masked, np.datetime64("2020"), range(10**30), int]
WRAPPERS = [np.array, np.ma.masked_invalid, pd.Series, pd.Categorical, pd.DataFrame, tuple, set]


def any_value(rng, depth=0):
    choice = rng.random()
    if choice < 0.4 or depth > 2:
        return rng.choice(ODDITIES if choice < 0.04 else SCALARS)
    if choice < 0.5:
        return {key: any_value(rng, depth + 1) for key in "12"}
    if choice < 0.55:
        return np.zeros([rng.randrange(3) for _ in range(rng.randrange(4))], rng.choice("?idOUSM"))
    items = [any_value(rng, depth + 1) for _ in range(rng.choice([0, 1, 2, 2]))]
    try:
        return rng.choice(WRAPPERS)(items) if choice > 0.85 else items
    except Exception:  # the wrapper does not take such items
        return items


def damaged(rng, text):
    pieces = list(text)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(pieces))
        pieces[at : at + rng.randrange(3)] = rng.choices(
            rng.choice([PIECES, PIECES, R_PIECES]), k=rng.randrange(3)
        )
    return "".join(pieces).encode(rng.choice(["utf-8"] * 8 + ["utf-16", "cp1252"]), "ignore")


def any_source(rng, folder):
    kind = rng.choice([*TEXTS, "dict", "dict", "dict"])
    if kind != "dict":
        path = folder / f"d.{kind}"
        path.write_bytes(damaged(rng, TEXTS[kind]))
        return path
    source = {name: value for name, value in GOOD.items() if rng.random() < (0.6 if name in "NJK" else 0.97)}
    source |= {name: any_value(rng) for name in rng.sample(list(GOOD), rng.randrange(4))}
    if rng.random() < 0.1:
        return pd.DataFrame({name: pd.Series([value] * 2, dtype=object) for name, value in source.items()})
    return source


def test_only_data_errors_come_out(declare, tmp_path):
    blocks = [declare(each) for each in BLOCKS]
    accepted = 0
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        block, sources = rng.choice(blocks), [any_source(rng, tmp_path) for _ in range(rng.choice([1, 1, 2]))]
        try:
            data = read_data(block, sources)
        except DataError:
            continue
        except Exception as fault:
            pytest.fail(f"seed {seed}: {fault!r}")
        accepted += 1
        for variable in variables_of(block):
            value = data.values[variable.name]
            assert value.ndim == len(variable.sizes) and value.flags.c_contiguous, seed
            assert value.dtype == (np.int64 if variable.is_int else np.float64), seed
    assert accepted > ROUNDS / 50


def test_without_declarations_too(tmp_path):
    ranks, accepted = {"N": 0, "s": 0, "g": 1, "y": 1, "X": 2}, 0
    for seed in range(ROUNDS // 2):
        source = any_source(random.Random(seed), tmp_path)
        with contextlib.suppress(DataError):
            read_starts(source)
        with contextlib.suppress(DataError):
            data = read_undeclared(ranks, source)
            accepted += 1
            for name, value in data.values.items():
                assert np.array_equal(np.isnan(value), data.missing.get(name, np.zeros(value.shape))), seed
    assert accepted > ROUNDS / 50


def test_damaged_binary_files_of_r(declare, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_VALUES", 1000)
    path, block, accepted = tmp_path / "d.rds", declare(BLOCKS[1]), 0
    content = {"X": np.eye(2), "s": 4.5, "y": np.array([0.5, 1]), "g": pd.Categorical(["a", "b"])}
    rdata.write_rds(path, content, compression=None)
    whole = path.read_bytes()
    for seed in range(ROUNDS // 5):
        rng, changed = random.Random(seed), bytearray(whole)
        at = rng.randrange(len(whole))
        changed[at : at + rng.choice([1, 1, 1, 4])] = [rng.choice([0, 1, 2, 13, 14, 16, 19, 128, 254, 255])]
        path.write_bytes(gzip.compress(changed)[: rng.choice([None, None, None, at])])
        with contextlib.suppress(DataError):
            accepted += read_data(block, path).values["X"].ndim == 2
    assert accepted
