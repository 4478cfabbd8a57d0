"""Containers made from a few numbers: repeats, ranges and diagonals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, checked_size, copy, element_of, stored, zeros
from minippl.compiler.ir.builder import const, loop, require
from minippl.library.define import function, require_same_size


def _lazy(shape: tuple[Any, ...], element: Callable[..., Any], type: str = "real") -> Array:
    checked_size(shape)
    return Array(shape, element, type)


@function("(T, int) -> array[] T", "(T, int, int) -> array[,] T", "(T, int, int, int) -> array[,,] T")
@function("(real, int) -> vector", name="rep_vector")
@function("(real, int) -> row_vector", name="rep_row_vector")
@function("(real, int, int) -> matrix", name="rep_matrix")
def rep_array(x: Any, *sizes: Any) -> Array:
    x = stored(x) if isinstance(x, Array) else const(x)
    shape = (*sizes, *x.shape) if isinstance(x, Array) else sizes
    return _lazy(shape, lambda *i: element_of(x, i[len(sizes) :]), "real" if x.type == "real" else "int")


function("(row_vector, int) -> matrix", name="rep_matrix")(rep_array)


@function("(vector, int) -> matrix", name="rep_matrix")
def _repeat_column(column: Array, count: Any) -> Any:
    return rep_array(column, count).T


def _define_family(prefix: str, parameters: str, build: Callable[..., Array]) -> None:
    """Define PREFIX_vector, PREFIX_row_vector, PREFIX_array and PREFIX_int_array."""
    for suffix, result in {"vector": "vector", "row_vector": "row_vector", "array": "array[] real"}.items():
        _define_member(f"{prefix}_{suffix}", f"({parameters}) -> {result}", "real", build)
    signature = f"({parameters.replace('real', 'int')}) -> array[] int"
    _define_member(f"{prefix}_int_array", signature, "int", build)


def _define_member(name: str, signature: str, type: str, build: Callable[..., Array]) -> None:
    function(signature, name=name)(lambda *arguments: build(name, type, *map(const, arguments)))


def _one_hot(who: str, type: str, size: Any, hot: Any) -> Array:
    require((hot >= 1) & (hot <= size), f"{who}: position {{}} must be between 1 and {{}}", hot, size)
    return _lazy((size,), lambda i: ops.eq(i + 1, hot), type)


def _linspaced(who: str, type: str, size: Any, low: Any, high: Any) -> Array:
    """A single element is the upper end. Ints are evenly spaced, so they may stop short or repeat."""
    in_order = ops.is_finite(low) & ops.is_finite(high) & (low <= high)
    require(in_order, f"{who}: the ends are {{}} and {{}}, but must be finite and in order", low, high)
    steps, width = ops.maximum(size - 1, 1), high - low
    if type == "real":
        return _lazy((size,), lambda i: ops.select(i + 1 < size, low + i * (width / steps), high))
    stride, repeats = ops.maximum(width // steps, 1), (size + width) // (width + 1)
    return _lazy((size,), lambda i: ops.select(size > 1, low + i // repeats * stride, high), type)


_define_family("zeros", "int", lambda who, type, size: _lazy((size,), lambda i: 0, type))
_define_family("ones", "int", lambda who, type, size: _lazy((size,), lambda i: 1, type))
_define_family("one_hot", "int, int", _one_hot)
_define_family("linspaced", "int, real, real", _linspaced)


@function("(int) -> vector")
def uniform_simplex(size: Any) -> Array:
    require(size > 0, "uniform_simplex: the size is {}, but must be positive", size)
    return rep_array(1 / size, size)


@function("(int) -> matrix")
def identity_matrix(size: Any) -> Array:
    return _lazy((size, size), ops.eq)


@function("(vector) -> matrix")
def diag_matrix(x: Array) -> Any:
    return _add_to_diagonal(zeros(x.size, x.size), x)


@function("(matrix, real|vector|row_vector) -> matrix")
def add_diag(matrix: Array, addend: Any) -> Any:
    if isinstance(addend, Array):
        require_same_size("add_diag", ops.minimum(*matrix.shape), addend.size)
    return _add_to_diagonal(copy(matrix), addend)


def _add_to_diagonal(matrix: Any, addend: Any) -> Any:
    with loop(0, ops.minimum(*matrix.shape)) as i:
        matrix.write((i, i), element_of(addend, [i]), adds=True)
    matrix.buffer.is_settled = True
    return matrix
