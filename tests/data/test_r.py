"""R dumps, dput lists, the lists and tables of WinBUGS, and R's binary files."""

import gzip
import struct

import numpy as np
import pandas as pd
import pytest
import rdata

from minippl.data import arrays, files
from minippl.data.reading import read_starts, read_values
from minippl.data.undeclared import read_undeclared
from minippl.errors import DataError, OptionError

MATRIX = "int N; int K; matrix[N, K] X;"
BY_ROWS, BY_COLUMNS = [[1, 2, 3], [4, 5, 6]], [[1, 3, 5], [2, 4, 6]]
SIX = "c(1, 2, 3, 4, 5, 6)"


@pytest.mark.parametrize(
    ("text", "expected", "is_doubtful"),
    [
        (f'"X" <-\nstructure({SIX}, .Dim = as.integer(c(2, 3)))', BY_COLUMNS, False),
        ('`X` <- structure(1:6, dim = 2:3, dimnames = list(NULL, c("a)", "#", "c")));', BY_COLUMNS, False),
        (f"list(X = structure({SIX}, dim = 2:3))", BY_COLUMNS, False),
        (f"list(X = structure({SIX}, .Dim = c(2, 3)), n = 3L)", BY_COLUMNS, False),
        (f'structure(list(structure({SIX}, .Dim = c(2L, 3L))), .Names = "X")', BY_COLUMNS, False),
        (f"# 2:3\r\nlist(X= structure(.Data= {SIX}, .Dim=c(2, 3)))\r\n", BY_ROWS, False),
        (f"data <- list(X = matrix({SIX}, ncol = 3, byrow = TRUE))", BY_ROWS, False),
        (f"X <- matrix({SIX}, 2)", BY_COLUMNS, False),
        (f"X <- array({SIX}, c(2, 3))", BY_COLUMNS, False),
        ("list(N = 2)\nX[,1] X[ , 3]\tX[,2] # a\n1 3 2\n\n4 6 5 # b\nEND\n", BY_ROWS, False),
        (f"list(X = structure({SIX}, .Dim = c(2, 3)))", BY_COLUMNS, True),
        (f"list(X = structure(.Data = {SIX}, .Dim = c(2L, 3L)))", BY_ROWS, True),
        (f"d <- list(X = structure(.Data = {SIX}, .Dim = c(2, 3)))", BY_COLUMNS, True),
        ("list(X = structure(.Data = c(1, 2,\n3, 4,\n5, 6), .Dim = c(2, 3)))", BY_ROWS, True),
    ],
)
@pytest.mark.parametrize("name", ["d.R", "d.txt"])
def test_the_order_of_a_matrix(read, name, text, expected, is_doubtful):
    data = read(MATRIX, (name, text))
    assert data.values["X"].tolist() == expected
    assert f"fills X by {'rows' if expected is BY_ROWS else 'columns'}" in data.notes[0]
    assert ["--array-order" in each for each in data.warnings] == [True] * is_doubtful


def test_the_order_can_be_set_and_is_not_mentioned_where_it_makes_no_difference(read):
    text = f"list(X = structure({SIX}, .Dim = c(2, 3)))"
    data = read(MATRIX, ("d.dat", text), array_order="rows")
    assert data.values["X"].tolist() == BY_ROWS and not data.warnings
    data = read(MATRIX, ("d.dat", "list(X = structure(c(2, 1, 1, 3), .Dim = c(2, 2)))"))
    assert not data.notes and not data.warnings
    with pytest.raises(OptionError, match="rows or columns"):
        read(MATRIX, ("d.dat", text), array_order="C")


@pytest.mark.parametrize("seed", range(5))
def test_any_array_survives_each_format(read, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rng.integers(2, 4, 3)) * 10.0 ** rng.integers(-9, 9)
    x.flat[1] = np.nan

    def cells(values, separator=", "):
        return separator.join(map(str, values)).replace("nan", "NA")

    header = " ".join(f"x[,{j + 1},{k + 1}]" for j, k in np.ndindex(x.shape[1:]))
    rdata.write_rds("d.rds", {"x": x})
    rdata.write_rda("d.RData", {"other": "text", "x": x}, compression="xz")
    for source in [
        ("d.R", f"x <- structure(c({cells(x.ravel('F'))}), dim = c{x.shape})"),
        ("d", f"list(x = structure(.Data = c({cells(x.ravel())}), .Dim = c{x.shape}))"),
        ("d.txt", "\n".join([header, *(cells(row.ravel(), "\t") for row in x), "END"])),
        "d.rds",
        "d.RData",
    ]:
        data = read("int A, B, C; array[A] matrix[B, C] x;", source)
        np.testing.assert_array_equal(data.values["x"], x)
        assert np.flatnonzero(data.missing["x"]).tolist() == [1] and not data.warnings


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3:1", [3, 2, 1]),
        ("-1:1", [-1, 0, 1]),
        ("c(a = 1L, 2:3, NA_integer_, TRUE, F)", [1, 2, 3, np.nan, 1, 0]),
        ("c(1e+05, .5, 5., -Inf, − 2) # note", [1e5, 0.5, 5, -np.inf, -2]),
        ("numeric(0)", []),
        ("integer(2)", [0, 0]),
        ("7", [7]),
        ("structure(c(1, 2), dim = c(2L, 1L), `scaled:center` = 3)", [1, 2]),
        ('structure(c(2L, NA), .Label = c("b", "a"), class = "factor")', [2, np.nan]),
    ],
)
def test_vectors(read, text, expected):
    np.testing.assert_array_equal(read("int N; vector[N] y;", ("d.R", f"y <- {text}")).values["y"], expected)


def test_a_data_frame_is_a_table_and_its_factors_keep_their_order(read):
    text = (
        'd <- structure(list(g = structure(2:1, levels = c("poor", "fair", "tr\\u00e8s"), class = "factor"),'
        'X1 = c(1, 2), X2 = 3:4), class = "data.frame", row.names = c(NA, -2L))'
    )
    ratings = pd.Categorical(["fair", "poor"], ["poor", "fair", "très"])
    rdata.write_rds("d.rds", pd.DataFrame({"g": ratings, "X1": [1.0, 2], "X2": [3.0, 4]}))
    for source in (("d.R", text), "d.rds"):
        data = read(f"{MATRIX} int J; array[N] int<lower=1, upper=J> g;", source)
        assert data.labels == {"J": ["poor", "fair", "très"]} and data.values["g"].tolist() == [2, 1]
        assert data.values["X"].tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('y <- c(1, 2)\nsystem("ls")', ["d.R:2:1", "system(...)", "evaluated"]),
        ("y <- rep(0, 3)", ["d.R:1:6", "rep(...)"]),
        ("y <- 1/3", ["evaluated"]),
        ("y <- 1\n-2", ["d.R:2:1"]),
        ("y <- c(1, x)", ["'x' is a name"]),
        ("y <- c(1 2)", ["d.R:1:10", "comma"]),
        ("y <- c(1, 2", ["file ends"]),
        ("y <- c(1, 1e999)", ["largest real"]),
        ("y <- 1:1e12", ["250,000,000"]),
        ("y <- " + "c(" * 100, ["nested"]),
        ("y <- 1\ny <- 2", ["'y' 2 times"]),
        ("y <- structure(1:5, dim = 2:3)", ["5 values", "2 x 3"]),
        ("y <- structure(1:6, .dim = 2:3)", [".Dim"]),
        ("list(y = 1)\nlist(mu = 0)", ["2 lists"]),
        ("a <- list(y = 1)\nb <- list(y = 2)", ["'a', 'b'"]),
        ("Data\nlist(y = 1)", ["d.R:1:1", "title"]),
        ("1 2\n3 4", ["no names"]),
        ("y[] x[]\n1 2\n3\nEND", ["d.R:3:1", "2 columns", "has 1"]),
        ("y[]\n1,5\nEND", ["'1,5' is not a number"]),
        ("y[,1] y[,3]\n1 2\nEND", ["none left out"]),
        ("CDOo\0\0", ["WinBUGS document"]),
    ],
)
def test_faults_name_their_cause(refusal, text, words):
    message = refusal("int N; vector[N] y;", ("d.R", text))
    assert all(word in message for word in words), message


def test_a_title_above_a_table_is_not_taken_for_r(read):
    text = "Species list (2020)\nn = 2 plots\ny\tx\n1\t2\n3\t4\n"
    assert read("int N; vector[N] y;", ("d.txt", text)).values["y"].tolist() == [1, 3]


def compact_range(count, first, step):
    """An .rds file of `first:last`, which R saves as three numbers."""

    def symbol(name):
        return struct.pack(">4i", 2, 1, 0x40009, len(name)) + name

    kind = symbol(b"compact_intseq") + symbol(b"base") + struct.pack(">5i", 2, 13, 1, 13, 254)
    head = b"X\n" + struct.pack(">4i", 3, 0x40300, 0x30500, 5) + b"UTF-8" + struct.pack(">i", 238)
    return gzip.compress(head + kind + struct.pack(">2i3di", 14, 3, count, first, step, 254))


def test_binary_files_have_the_limits_of_others(read, refusal, monkeypatch):
    block = "int N; vector[N] y;"
    assert read(block, ("y.rds", compact_range(4, 4, -1))).values["y"].tolist() == [4, 3, 2, 1]
    assert f"{arrays.MAX_VALUES:,}" in refusal(block, ("y.rds", compact_range(2e9, 1, 1)))
    assert "not written by R" in refusal(block, ("y.rds", "y <- 1"))
    assert "damaged" in refusal(block, ("y.rds", compact_range(4, 4, -1)[:-9]))
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1000)
    assert "unpacked" in refusal(block, ("y.rds", gzip.compress(bytes(2000))))


def test_starting_values(tmp_path):
    path = tmp_path / "inits.txt"
    path.write_text('mu <- c(NA, 2)\n".RNG.name" <- "base::Super-Duper"\n.RNG.seed <- 1')
    assert list(read_values(path)) == ["mu"] and np.isnan(read_values(path)["mu"]).tolist() == [True, False]
    for text in ("list(a = 1)\nlist(a = 2)", "inits <- list(list(a = 1), list(a = 2))"):
        path.write_text(text)
        assert [each["a"] for each in read_starts([path, {"a": 3}])] == [1, 2, 3]
    with pytest.raises(DataError, match="2 sets"):
        read_values(path)


def test_without_declarations(tmp_path):
    (tmp_path / "a.R").write_text('N <- 2L\nz <- c(NA, 1)\nunused <- "text"\ninits <- list(mu = 0)')
    (tmp_path / "b.csv").write_text("y.2,y.1,MU,b1,J\n1,2,0,0,5\n3,NA,0,0,5\n")
    ranks = {"N": 0, "J": 0, "z": 1, "y": 2, "mu": 0, "b": 1, "g": 1}
    frame = pd.DataFrame({"g": pd.Categorical(["low", "high"], ["low", "high"])})
    data = read_undeclared(ranks, [tmp_path / "a.R", tmp_path / "b.csv", frame], {"N": 3})
    np.testing.assert_equal(
        data.values, {"N": 3, "J": 5, "z": [np.nan, 1], "y": [[2, 1], [np.nan, 3]], "g": [1, 2]}
    )
    assert data.values["J"].shape == () and data.missing.keys() == {"z", "y"}
    assert "not 'mu' in inits" in data.warnings[0]
    with pytest.raises(DataError, match="Code it as numbers"):
        read_undeclared(ranks, {"g": ["low", "high"]})
