"""One kind of container as another. Matrices are read by columns, and arrays by rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, as_real, checked_size, dense, flat
from minippl.library.define import function, require_same_size
from minippl.library.types import Type

_SEQUENCES = "matrix|vector|row_vector|array[] real"


@function(f"({_SEQUENCES}) -> vector", name="to_vector")
@function(f"({_SEQUENCES}) -> row_vector", name="to_row_vector")
@function("(matrix|vector|row_vector) -> array[] real", name="to_array_1d")
def _by_columns(x: Array) -> Any:
    if (
        x.ndim == 2 and isinstance(x, Stored) and x.buffer.is_partly_missing
    ):  # a copy would hide which are missing
        return Array([x.size], lambda i: x.at(i % x.shape[0], i // x.shape[0]))
    return as_real(x if x.ndim == 1 else flat(x.T))


class _ArrayOfScalars:
    def __call__(self, types: Sequence[Type]) -> tuple[Sequence[Type], Type] | None:
        fits = len(types) == 1 and types[0].dims and types[0].element.is_scalar
        return (types, types[0].element.array()) if fits else None

    def __str__(self) -> str:
        return "(array[...] int|array[...] real) -> array[] int|array[] real"


@function(_ArrayOfScalars())
def to_array_1d(x: Array) -> Any:
    return flat(x)


@function("(matrix|array[] row_vector|array[,] real) -> matrix", name="to_matrix")
@function("(matrix) -> array[,] real", name="to_array_2d")
@function("(matrix) -> array[] row_vector", name="to_row_vector_array")
def _unchanged(x: Array) -> Any:
    return as_real(x)


@function("(array[] vector) -> matrix", name="to_matrix")
@function("(matrix) -> array[] vector", name="to_vector_array")
def _as_columns(x: Array) -> Any:
    return x.T


@function("(vector) -> matrix", name="to_matrix")
def one_column(x: Array) -> Array:
    return Array((x.size, 1), lambda i, _: x[i])


@function("(row_vector) -> matrix", name="to_matrix")
def one_row(x: Array) -> Any:
    return one_column(x).T


@function(f"({_SEQUENCES}, int, int) -> matrix", f"({_SEQUENCES}, int, int, int) -> matrix")
def to_matrix(x: Array, rows: Any, columns: Any, by_columns: Any = 1) -> Any:
    require_same_size("to_matrix", x.size, checked_size((rows, columns)))
    items = dense(_by_columns(x))
    strides = (ops.select(by_columns, 1, columns), ops.select(by_columns, rows, 1))
    return Stored(items.buffer, (rows, columns), items.offset, strides)
