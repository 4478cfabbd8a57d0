import pytest

MATRIX = "int N; int K; matrix[N, K] X;"


@pytest.mark.parametrize(
    ("block", "given", "sizes"),
    [
        (MATRIX, {"X": [[1, 2, 3], [4, 5, 6]]}, {"N": 2, "K": 3}),
        (MATRIX, {"X": [[], []]}, {"N": 2, "K": 0}),
        (MATRIX, {"N": 3, "X": []}, {"K": 0}),
        (MATRIX + "vector[N] y;", {"X": [], "y": [1, 2]}, {"N": 2, "K": 0}),
        (MATRIX + "vector[K] b;", {"X": [], "b": [1, 2]}, {"N": 0, "K": 2}),
        ("int K; cov_matrix[K] S;", {"S": [[1, 0], [0, 1]]}, {"K": 2}),
        ("int K; ordered[K - 1] c;", {"c": [1, 2]}, {"K": 3}),
        ("int A; int B; vector[A * B] v; vector[2 * A] w;", {"v": [0] * 6, "w": [0] * 4}, {"A": 2, "B": 3}),
    ],
)
def test_sizes_are_read_off_arrays(read, block, given, sizes):
    values = read(block, given).values
    assert {name: values[name] for name in sizes} == sizes


@pytest.mark.parametrize(
    ("sizes", "shape"), [("0, 2, 3", (0, 2, 3)), ("2, 0, 3", (2, 0, 3)), ("2, 3, 0", (2, 3, 0))]
)
def test_an_empty_list_is_any_empty_shape(read, sizes, shape):
    assert read(f"array[{sizes}] int a;", {"a": []}).values["a"].shape == shape


def test_integer_arithmetic_is_stans(read):
    assert read("int N; vector[5 + N %/% 2 + N % 4] y;", {"N": -3, "y": [1]}).values["y"].shape == (1,)


def test_sizes_that_need_the_model_are_left_to_it(read):
    assert read("array[2] int n; vector[sum(n)] y;", {"n": [1, 1], "y": [1, 2, 3]}).values["y"].size == 3


@pytest.mark.parametrize(
    ("block", "given", "words"),
    [
        ("int N; vector[N] y;", {"N": 17, "y": [1, 2]}, ["y has 2 values", "N is 17", "m.ppl:1"]),
        ("int N; vector[N] x; vector[N] y;", {"x": [1, 2, 3], "y": [1, 2]}, ["y has 2", "off x", "3"]),
        ("vector[3] y;", {"y": 1}, ["never repeated"]),
        ("vector[2] y;", {"y": []}, ["0 values"]),
        ("vector[0] y;", {"y": [1]}, ["1 value"]),
        ("vector[2] y;", {"y": [[1, 2]]}, ["1 x 2", "1 dimension"]),
        ("real s;", {"s": [1, 2]}, ["single number"]),
        ("real s;", {"s": []}, ["single number"]),
        ("matrix[2, 2] X;", {"X": [1, 2, 3, 4]}, ["list of its rows"]),
        ("matrix[3, 2] X;", {"X": [[1, 2, 3], [4, 5, 6]]}, ["transposed"]),
        ("matrix[3, 0] X;", {"X": [[], []]}, ["2 x 0"]),
        ("matrix[2, 2] X;", {"X": [[1, 2], [3]]}, ["X[2] has length 1", "X[1] has length 2"]),
        (MATRIX, {"N": 0, "X": []}, ["lack K"]),
        ("int N; vector[N %/% 2] y;", {"y": [1]}, ["lack N"]),
        ("int N; vector[N] y;", {"N": -1, "y": []}, ["size N", "-1"]),
        ("int N; vector[N * N] y;", {"N": 2**16, "y": []}, ["4294967296"]),
        ("int N; array[0, N, N, N] real y;", {"N": 2**30, "y": []}, ["too large"]),
        ("int N; vector[N] y;", {"N": None, "y": []}, ["N is missing", "size of y"]),
        ("real a; real<lower=a> b;", {"a": None, "b": 1}, ["a is missing", "bound of b"]),
        ("array[2] int k;", {"k": [3, 1.5]}, ["k[2] is 1.5", "whole"]),
        ("int k;", {"k": 2**31}, ["2147483648", "real"]),
        ("int k;", {"k": float("inf")}, ["inf"]),
        ("array[2] int<lower=1> g;", {"g": [1, 0]}, ["g[2] is 0", "start at 1"]),
        ("int J; array[1, 2] int<upper=J + 1> g;", {"J": 2, "g": [[1, 4]]}, ["g[1,2] is 4", "J + 1 = 3"]),
        ("real<lower=-0.5> x;", {"x": -1}, ["at least -0.5"]),
        ("array[2] int n; array[2] int<upper=n> k;", {"n": [5, 2], "k": [3, 3]}, ["k[2] is 3", "n = 2"]),
        ("vector<lower=0>[1] y;", ("d.json", '{"y": [NaN]}'), ["y[1]", "NaN", "null"]),
        ("int N; vector[N] height;", {"heigth": [1]}, ["lack height (m.ppl:1).", "'heigth'"]),
        ("int J; array[2] int<lower=1, upper=J> g;", {"g": [1, 7]}, ["lack J", "--set J=7"]),
    ],
)
def test_faults(refusal, block, given, words):
    message = refusal(block, given)
    assert all(word in message for word in words), message


def test_no_data_is_never_a_run_of_the_prior(read, refusal):
    assert "needs y" in refusal("int N; vector[N] y;")
    assert read("").values == {}


def test_sources_combine_and_settings_override(read):
    block = "int N; int K; vector[N] x; vector[N] y;"
    data = read(block, ("a.json", '{"K": 1, "N": 2}'), ("b.csv", "x\n1\n2"), {"y": [3, 4], "N": [2.0]}, K=3)
    assert {name: each.tolist() for name, each in data.values.items()} == {
        "N": 2,
        "K": 3,
        "x": [1, 2],
        "y": [3, 4],
    }


def test_sources_must_agree(refusal):
    message = refusal("vector[2] y;", ("a.json", '{"y": [1, 2]}'), ("b.csv", "y\n1\n3"))
    assert "a.json" in message and "b.csv" in message


def test_a_setting_must_be_declared(refusal):
    assert "Did you mean K?" in refusal("int K;", {"K": 1}, k=3)


def test_a_dimension_of_size_one_may_be_left_out(read, refusal):
    block = "int N; int K; matrix[N, K] X;"
    assert read(block, {"K": 1, "X": [1, 2, 3]}).values["X"].tolist() == [[1], [2], [3]]
    assert read(block, {"N": 1, "X": [1, 2, 3]}).values["X"].tolist() == [[1, 2, 3]]
    assert read("int N; array[N, 1, 2] int z;", {"z": [[1, 2], [3, 4]]}).values["z"].shape == (2, 1, 2)
    assert "2 dimensions" in refusal(block, {"N": 2, "K": 2, "X": [1, 2, 3, 4]})
    assert "2 dimensions" in refusal(block, {"X": [1, 2, 3]})
