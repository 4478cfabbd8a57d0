import pytest

from minippl.frontend.typecheck.signatures import match, read_type


@pytest.mark.parametrize(
    ("signature", "arguments", "expected"),
    [
        ("() -> real", "", " -> real"),
        ("(real) -> real", "int", "real -> real"),
        ("(int) -> int", "real", None),
        ("(real) -> real", "real; real", None),
        ("(real|int) -> $1", "int", "int -> int"),
        ("(reals, ints) -> $1", "array[] int; int", "array[] real; int -> array[] real"),
        ("(reals) -> real", "matrix", None),
        ("(reals|matrix) -> real", "matrix", "matrix -> real"),
        ("(vectors) -> array[] $1", "array[] row_vector", "array[] row_vector -> array[,] row_vector"),
        ("(T, T) -> T", "int; real", "real; real -> real"),
        ("(T, T) -> T", "vector; row_vector", None),
        ("(T) -> T", "tuple(int, int)", None),
        ("(array[] T, T) -> T", "array[,] int; array[] real", "array[,] real; array[] real -> array[] real"),
        ("(array[,] T) -> T", "array[] int", None),
        ("(V, V) -> V", "array[] int; array[] real", "array[] real; array[] real -> array[] real"),
        ("(V, V) -> V", "vector; array[] real", None),
        ("(V) -> V", "real", None),
        ("(vector|matrix) -> tuple($1, array[,] int)", "matrix", "matrix -> tuple(matrix, array[,] int)"),
        ("(tuple(real, int)) -> int", "tuple(int, int)", "tuple(real, int) -> int"),
        (
            "(function, real, ...) -> real",
            "function; int; int; vector",
            "function; real; int; vector -> real",
        ),
        ("(function, real, ...) -> real", "function", None),
    ],
)
def test_match(signature, arguments, expected):
    found = match(signature, [read_type(each) for each in arguments.split("; ") if each])
    assert (found and f"{'; '.join(map(str, found[0]))} -> {found[1]}") == expected
