import tracemalloc

import numpy as np
import pytest

XY = "int N; vector[N] x; array[N] int y;"


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1.5,3\n-2000.25,4\n",
        "x,y\r\n1.5,3\r\n-2000.25,4",
        "x,y\r1.5,3\r-2000.25,4\r",
        "\ufeffx,y\n1.5,3\n-2000.25,4\n",
        "x;y\n1,5;3\n-2000,25;4\n",
        "sep=;\nx;y\n1,5;3\n-2.000,25;4\n",
        "x;y\n1.5;3\n-2000.25;4\n",
        "x;y\n1,50;3\n−2\u202f000,25;4\n",
        "x\ty\n1.5\t3\n-2000.25\t4\n",
        "x\ty\r\n1,5\t3\r\n-2000,25\t4\r\n".encode("utf-16"),
        "x,y,côté\n1.5,3,é\n-2000.25,4,ü\n".encode("cp1252"),
        '"x","y"\n"1.5","3"\n"-2,000.25","4"\n',
        'x,y\n"1,5",3\n"-2000,25",4\n',
        " X , Y \n 1.5 , 3 \n -2000.25 , 4 \n",
        "\nx,y\n\n1.5,3\n,\n-2000.25,4\n\n\n",
        "Results for y; by x\nx,,\n\nid,y,x\na,3,1.5\nb,4,-2000.25\n",
        ",x,y,\n0,1.5,3.0,\n1,-2.00025E+03,+4\n",
        'x,y,note\n1.5,3,"two\nlines, ""quoted"""\n-2000.25,4,\n',
    ],
)
def test_tables_as_people_save_them(read, text):
    data = read(XY, ("d.csv", text))
    assert {name: each.tolist() for name, each in data.values.items()} == {
        "N": 2,
        "x": [1.5, -2000.25],
        "y": [3, 4],
    }


@pytest.mark.parametrize("gap", ["", " ", "NA", "NaN", "#N/A", '""'])
def test_missing_cells(read, gap):
    data = read(XY, ("d.csv", f"x,y\n{gap},1\n2,{gap}\n"))
    assert {name: each.tolist() for name, each in data.missing.items()} == {"x": [1, 0], "y": [0, 1]}


def test_a_single_column(read):
    data = read("vector[4] y;", ("d.csv", 'y\n1,5\nNA\n""\n2\n\n'))
    assert data.missing["y"].tolist() == [0, 1, 1, 0]
    assert data.values["y"][[0, 3]].tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("text", "x", "y"),
    [
        ("x;y\n0,5;1.234\n", 0.5, 1234),
        ('x,y\n0.5,"1,234"\n', 0.5, 1234),
        ("x\ty\n1.234\t1\n", 1.234, 1),
        ("x;y\n0,125;TRUE\n", 0.125, 1),
    ],
)
def test_the_table_settles_its_decimal_mark(read, text, x, y):
    values = read(XY, ("d.csv", text)).values
    assert (values["x"][0], values["y"][0]) == (x, y)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x;y\n1.234;1\n", ["line 2", "1.234 or 1234"]),
        ('x,y\n"1,234",1\n', ["line 2", "1234 or 1.234"]),
        ("x;y\n1.5;1\n2,5;1\n", ["'1.5' on line 2", "'2,5' on line 3"]),
        ("x,y\n1,5,3\n", ["line 2", "decimal comma"]),
        ("x,y\n1,2\nSource: a survey\n", ["line 3", "note"]),
        ("id,x,y\na,1,2\nb,1,2\nTotal,2,4\n", ["line 4", "'Total'"]),
        ("x,y\n1,2\nx,y\n1,2\n", ["line 3", "repeated"]),
        ("x,y,y\n1,2,3\n", ["2 columns for y"]),
        ('x,y\n1,2\n"3,4\n5,6\n', ["line 3", "quotation"]),
        ("t\n\nx,y\n1,2\n12%,2\n", ["x[2] (d.csv, line 5)", "'12%'"]),
        ("x,y\n1_0,2\n", ["'1_0'"]),
        ("x,y\n1,2\n\n1,2.5\n", ["y[2] (d.csv, line 4)", "whole"]),
        ("x,y\n1,yes\n2,no\n", ["'yes'", "whole numbers"]),
        ("x\n1\n\n2\n", ["line 3", "NA"]),
        ("1,2\n3,4\n", ["header"]),
        ("x y\n1 2\n", ["commas, semicolons or tabs"]),
        ("x,yy\n1,2\n", ["lack y", "'yy'"]),
        ("x,y\n1,2\n3,1e999\n", ["line 3", "'1e999'"]),
        ("x,y\n", ["no rows"]),
        ("\n\n", ["empty"]),
        (bytes(range(256)), ["d.csv"]),
    ],
)
def test_what_is_ambiguous_is_refused(refusal, text, words):
    message = refusal(XY, ("d.csv", text))
    assert all(word in message for word in words), message


def test_names_that_differ_in_case_stay_apart(read):
    values = read("int N; array[N] int n; vector[N] body_mass;", ("d.csv", "n,Body mass\n7,1\n8,2")).values
    assert (values["N"], values["n"].tolist(), values["body_mass"].tolist()) == (2, [7, 8], [1, 2])
    assert read("int N; vector[N] y;", ("d.csv", "n,y\n7,1\n7,2")).values["N"] == 2


@pytest.mark.parametrize("header", ["X2,X1", "x_2,x_1", "X.2,X.1", "X[2],X[1]"])
def test_numbered_columns_fill_a_matrix(read, header):
    values = read("int N; int K; matrix[N, K] X;", ("d.csv", f"{header}\n1,2\n3,4\n5,6")).values
    assert values["X"].tolist() == [[2, 1], [4, 3], [6, 5]]


def test_a_gap_in_the_numbering_is_refused(refusal):
    assert "'X3'" in refusal("int N; int K; matrix[N, K] X;", ("d.csv", "X1,X3\n1,2"))


def test_a_column_of_one_value_fills_a_scalar(read, refusal):
    assert read("real s; vector[3] y;", ("d.csv", "s,y\n2,1\n2,1\n,1")).values["s"] == 2
    assert "several" in refusal("real s;", ("d.csv", "s\n1\n2"))


def test_a_long_table_is_not_held_as_a_string_for_each_cell(read):
    numbers = np.random.default_rng(0).normal(size=(5000, 8))
    text = "\n".join([",".join(f"X{k}" for k in range(1, 9)), *(",".join(map(str, row)) for row in numbers)])
    block = "int N; int K; matrix[N, K] X;"
    assert (read(block, ("d.csv", text)).values["X"] == numbers).all()
    tracemalloc.start()
    read(block, "d.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * len(text)


def test_labels_that_depend_on_a_guessed_code_page_are_pointed_out(read, refusal):
    block, text = "int N; int J; array[N] int<lower=1, upper=J> g;", "g,note\nŘím,x\nBrno,y\n"
    table = ("d.csv", text.encode("cp1250"))
    (warning,) = read(block, table).warnings
    assert "1252" in warning and "--encoding" in warning
    data = read(block, table, encoding="cp1250")
    assert data.labels == {"J": ["Brno", "Řím"]} and not data.warnings
    assert not read(block, ("d.csv", text)).warnings
    assert not read(block, ("d.csv", "g,note\nBrno,Řím\n".encode("cp1250"))).warnings
    assert "not text in the encoding utf-8" in refusal(block, table, encoding="utf-8")
    assert read("int encoding;", encoding=3).values["encoding"] == 3
