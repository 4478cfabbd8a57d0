"""The sizes of containers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minippl.compiler.ir.arrays import Array, empty
from minippl.compiler.ir.builder import ONE
from minippl.library.define import function
from minippl.library.types import INT, Type


class _ArrayOfTuples:
    def __call__(self, types: Sequence[Type]) -> tuple[Sequence[Type], Type] | None:
        return (types, INT) if len(types) == 1 and types[0].base == "tuple" and types[0].dims else None

    def __str__(self) -> str:
        return "(array[] tuple(...)) -> int"


@function("(vector|matrix) -> int", name="rows")
@function("(array[] T) -> int", _ArrayOfTuples(), name="size")
def _first_size(x: Any) -> Any:
    return _first_size(x[0]) if isinstance(x, tuple) else x.shape[0]


@function("(row_vector|matrix) -> int", name="cols")
def _last_size(x: Array) -> Any:
    return x.shape[-1]


@function("(row_vector) -> int", name="rows")
@function("(vector) -> int", name="cols")
def _one(x: Array) -> Any:
    return ONE


@function("(T) -> int")
@function("(int|real|vector|row_vector|matrix) -> int", name="size")
def num_elements(x: Any) -> Any:
    return x.size if isinstance(x, Array) else ONE


def _listed(sizes: Sequence[Any]) -> Any:
    result = empty(len(sizes), type="int")
    for position, size in enumerate(sizes):
        result[position] = size
    return result


class _Dims:
    """Stan counts a vector as a matrix of one column, also inside arrays, so the base type matters."""

    def __init__(self, *bases: str) -> None:
        self.bases = bases

    def __call__(self, types: Sequence[Type]) -> tuple[Sequence[Type], Type] | None:
        return (types, INT.array()) if len(types) == 1 and types[0].base in self.bases else None

    def __str__(self) -> str:
        return f"({'|'.join(self.bases)}, or any array of them) -> array[] int"


@function(_Dims("int", "real", "matrix"))
def dims(x: Any) -> Any:
    return _listed(x.shape if isinstance(x, Array) else ())


@function(_Dims("vector"), name="dims")
def _dims_of_vectors(x: Array) -> Any:
    return _listed((*x.shape, 1))


@function(_Dims("row_vector"), name="dims")
def _dims_of_row_vectors(x: Array) -> Any:
    return _listed((*x.shape[:-1], 1, x.shape[-1]))
