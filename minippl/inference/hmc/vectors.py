"""Linear algebra for samplers. Sizes are padded with zeros to whole vectors, so that loops need no masks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minippl.compiler.ir.arrays import Stored, total
from minippl.compiler.ir.calls import routine
from minippl.compiler.ir.kernel import kernel

BLOCK = 8


def padded(size: Any) -> Any:
    """The next multiple of BLOCK, in a form in which the compiler sees that it is one."""
    return ((size + (BLOCK - 1)) >> 3) * BLOCK


def aligned_zeros(*shapes: tuple[int, ...]) -> list[np.ndarray]:
    """Arrays that each begin on a cache line."""
    sizes = [math.prod(shape) for shape in shapes]
    memory = np.zeros(sum(sizes) + BLOCK * len(sizes))
    first, arrays = -memory.ctypes.data // 8 % BLOCK, []
    for shape, size in zip(shapes, sizes, strict=True):
        arrays.append(memory[first : first + size].reshape(shape))
        first += padded(size)
    return arrays


def as_matrix(vector: Stored, rows: Any, columns: Any) -> Stored:
    return Stored(vector.buffer, (rows, columns), vector.offset)


def dot(a: Any, b: Any) -> Any:
    return total(a[: padded(a.shape[0])] * b)


@kernel
def add_product(out: Stored, factor: float, x: Stored, matrix: Stored) -> None:
    """Add `factor * x @ matrix`, eight rows at a time so that the sum mostly stays in registers."""
    for block in range(len(matrix) >> 3):
        first = block * BLOCK
        for i in range(padded(matrix.shape[1])):
            terms = [x[first + k] * matrix[first + k, i] for k in (0, 1, 2, 3, 4, 5, 6, 7)]
            out[i] += factor * (sum(terms[1:4], terms[0]) + sum(terms[5:], terms[4]))


@routine
def add_outer(matrix: Stored, column: Stored, row: Stored) -> None:
    for j in range(len(matrix)):
        for i in range(padded(len(row))):
            matrix[j, i] += column[j] * row[i]


@routine
def multiply(out: Stored, matrix: Stored, x: Stored) -> None:
    for j in range(len(matrix)):
        out[j] = dot(x, matrix[j])


@routine
def combine_rows(out: Stored, weights: Stored, matrix: Stored) -> None:
    """Set `out` to `weights @ matrix`."""
    out[: padded(len(out))] = 0.0
    add_product(out, 1.0, weights, matrix)


@routine
def clear(matrix: Stored) -> None:
    for j in range(len(matrix)):
        matrix[j, : padded(matrix.shape[1])] = 0.0
