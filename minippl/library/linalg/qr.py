"""The QR decomposition by Householder reflections. As in Stan, the diagonal of R is not negative."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, copy, total, zeros
from minippl.compiler.ir.kernel import kernel
from minippl.library.containers.reductions import norm2
from minippl.library.define import function


@kernel
def _reflect(vectors: Stored, normal: Stored) -> None:
    for j in range(len(vectors)):
        vector = vectors[j]
        vector -= normal * (2 * total(normal * vector))


@kernel
def _reduce(matrix: Array) -> Any:
    """R without its signs, and the mirrors' unit normals. Columns are worked on as adjacent elements."""
    columns, normals = copy(matrix.T), zeros(min(*matrix.shape), len(matrix))
    for k in range(len(normals)):
        direction = copy(columns[k, k:])
        length = norm2(direction)
        if length != 0:
            direction[0] += ops.select(direction[0] < 0, -length, length)
            normals[k, k:] = direction / norm2(direction)
            _reflect(columns[k:, k:], normals[k, k:])
    return columns.T, normals


@kernel
def _orthogonal(r: Stored, normals: Stored, width: int) -> Any:
    columns = zeros(width, len(r))
    for k in range(width):
        columns[k, k] = 1.0
    for k in reversed(range(len(normals))):
        columns[k, k] = ops.select(r[k, k] < 0, -1.0, 1.0)
        _reflect(columns[k:, k:], normals[k, k:])
    return columns.T


def _upper(r: Stored, width: Any) -> Array:
    def element(i: Any, j: Any) -> Any:
        return ops.select(j < i, 0.0, ops.select(r[i, ops.minimum(i, j)] < 0, -r[i, j], r[i, j]))

    return Array((width, r.shape[1]), element)


def _define(name: str, is_thin: bool) -> None:
    def width(matrix: Array) -> Any:
        return ops.minimum(*matrix.shape) if is_thin else matrix.shape[0]

    @function("(matrix) -> tuple(matrix, matrix)", name=name)
    def both(matrix: Array) -> Any:
        r, normals = _reduce(matrix)
        return _orthogonal(r, normals, width(matrix)), _upper(r, width(matrix))

    function("(matrix) -> matrix", name=f"{name}_Q")(lambda matrix: both(matrix)[0])
    function("(matrix) -> matrix", name=f"{name}_R")(lambda matrix: _upper(_reduce(matrix)[0], width(matrix)))


_define("qr", is_thin=False)
_define("qr_thin", is_thin=True)
