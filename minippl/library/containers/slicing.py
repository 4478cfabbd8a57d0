"""Parts of containers, and containers joined from parts. Positions count from 1."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, empty
from minippl.compiler.ir.builder import require, when
from minippl.library.define import function, require_same_size


def _span(who: str, first: Any, count: Any, size: Any) -> slice:
    fits = (count >= 0) & (first >= 1) & (count <= size - (first - 1))
    message = f"{who}: cannot take {{}} from position {{}} when there are {{}}"
    require(fits, message, count, first, size, fatal=True)
    return slice(first - 1, first - 1 + count)


def position(who: str, index: Any, size: Any) -> Any:
    message = f"{who}: index {{}} is out of range; it must be between 1 and {{}}"
    require((index >= 1) & (index <= size), message, index, size, fatal=True)
    return index - 1


@function("(vector|row_vector|array[] T, int) -> $1")
def head(x: Array, count: Any) -> Any:
    return x[_span("head", 1, count, x.shape[0])]


@function("(vector|row_vector|array[] T, int) -> $1")
def tail(x: Array, count: Any) -> Any:
    return x[_span("tail", x.shape[0] - count + 1, count, x.shape[0])]


@function("(vector|row_vector|array[] T, int, int) -> $1")
def segment(x: Array, first: Any, count: Any) -> Any:
    return x[_span("segment", first, count, x.shape[0])]


@function("(matrix, int) -> row_vector")
def row(x: Array, i: Any) -> Any:
    return x[position("row", i, x.shape[0])]


@function("(matrix, int) -> vector")
def col(x: Array, j: Any) -> Any:
    return x[:, position("col", j, x.shape[1])]


@function("(matrix, int, int, int) -> row_vector")
def sub_row(x: Array, i: Any, j: Any, count: Any) -> Any:
    return x[position("sub_row", i, x.shape[0]), _span("sub_row", j, count, x.shape[1])]


@function("(matrix, int, int, int) -> vector")
def sub_col(x: Array, i: Any, j: Any, count: Any) -> Any:
    return x[_span("sub_col", i, count, x.shape[0]), position("sub_col", j, x.shape[1])]


@function("(matrix, int, int, int, int) -> matrix")
def block(x: Array, i: Any, j: Any, rows: Any, columns: Any) -> Any:
    return x[_span("block", i, rows, x.shape[0]), _span("block", j, columns, x.shape[1])]


@function("(matrix) -> vector")
def diagonal(x: Array) -> Array:
    return Array([ops.minimum(*x.shape)], lambda i: x[i, i])


@function("(vector|row_vector|array[] T) -> $1")
def reverse(x: Array) -> Array:
    return Array(x.shape, lambda i, *rest: x.at(x.shape[0] - 1 - i, *rest), x.type)


def _as_row(x: Any) -> Array:
    """The same value with a first axis of size 1."""
    return Array((1, *x.shape), lambda _, *i: x.at(*i)) if isinstance(x, Array) else Array([1], lambda _: x)


def _stack(result: Any, first: Array, second: Array) -> None:
    result[: first.shape[0]] = first
    result[first.shape[0] :] = second


@function("(vector, vector|real) -> vector", "(real, vector) -> vector", name="append_row")
@function(
    "(row_vector, row_vector|real) -> row_vector", "(real, row_vector) -> row_vector", name="append_col"
)
def _append_elements(*parts: Any) -> Any:
    first, second = (each if isinstance(each, Array) else _as_row(each) for each in parts)
    result = empty(first.size + second.size)
    _stack(result, first, second)
    return result


@function("(matrix|row_vector, matrix|row_vector) -> matrix")
def append_row(*parts: Array) -> Any:
    first, second = (each if each.ndim == 2 else _as_row(each) for each in parts)
    require_same_size("append_row", first.shape[1], second.shape[1])
    result = empty(first.shape[0] + second.shape[0], first.shape[1])
    _stack(result, first, second)
    return result


@function("(matrix|vector, matrix|vector) -> matrix")
def append_col(*parts: Array) -> Any:
    first, second = (each if each.ndim == 2 else _as_row(each).T for each in parts)
    require_same_size("append_col", first.shape[0], second.shape[0])
    result = empty(first.shape[0], first.shape[1] + second.shape[1])
    result[:, : first.shape[1]] = first
    result[:, first.shape[1] :] = second
    return result


@function("(array[] T, array[] T) -> array[] T")
def append_array(first: Array, second: Array) -> Any:
    """An empty array takes on the other's inner sizes."""
    pairs = list(zip(first.shape[1:], second.shape[1:], strict=True))
    with when((first.shape[0] > 0) & (second.shape[0] > 0)):
        for pair in pairs:
            require_same_size("append_array", *pair)
    inner = (ops.select(first.shape[0] > 0, *pair) for pair in pairs)
    result = empty(first.shape[0] + second.shape[0], *inner, type=first.type)
    _stack(result, first, second)
    return result
