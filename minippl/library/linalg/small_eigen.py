"""Eigenvalues and vectors of a small symmetric matrix, on which LAPACK spends most of its time in calls.

Householder reflections make it tridiagonal, and implicit QL steps diagonal.
Rows are padded with zeros to whole vectors.
"""

from __future__ import annotations

import math
import sys
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Stored, copy, empty, total, zeros
from minippl.compiler.ir.kernel import kernel

_NEGLIGIBLE = sys.float_info.epsilon / 2  # beside the largest element, which is scaled to 1
_TINY = 1e-140  # a length whose square is about to underflow
_WIDEST_SCALES = 1e-4
_MOST_STEPS = 30  # for each eigenvalue, which usually takes two


@kernel
def _tridiagonalise(a: Stored, turned: Stored, off: Stored) -> None:
    """The result is on the diagonal of `a` and in `off`. The reflections are also applied to `turned`."""
    size, width = a.shape
    v, p, q = zeros(width), empty(width), empty(width)
    for k in range(size - 1):
        v[:] = a[k]
        v[: k + 1] = 0.0
        first, norm = v[k + 1], ops.sqrt(total(v * v))
        off[k] = first
        if k < size - 2 and norm > _NEGLIGIBLE:
            off[k] = ops.select(first < 0, norm, -norm)
            v[k + 1] -= off[k]
            scale = 1 / (norm * (norm + abs(first)))
            p[:], q[:] = 0.0, 0.0
            for i in range(k + 1, size):
                weight = scale * v[i]
                for j in range(width):
                    p[j] += weight * a[i, j]
                    q[j] += weight * turned[i, j]
            p -= (0.5 * scale * total(p * v)) * v
            for i in range(k + 1, size):
                along, across = v[i], p[i]
                for j in range(width):
                    a[i, j] -= along * p[j] + across * v[j]
                    turned[i, j] -= along * q[j]


@kernel
def _ql_step(d: Stored, off: Stored, turned: Stored, first: int, last: int) -> None:
    """On a block with no negligible element beside its diagonal, with Wilkinson's shift."""
    g = (d[first + 1] - d[first]) / (2 * off[first])
    g = d[last] - d[first] + off[first] / (g + ops.select(g < 0, -1.0, 1.0) * ops.sqrt(g * g + 1))
    sine, cosine, shift = 1.0, 1.0, 0.0
    upper, lower = empty(turned.shape[1]), copy(turned[last])
    for i in reversed(range(first, last)):
        f, b = sine * off[i], cosine * off[i]
        length = ops.sqrt(f * f + g * g)
        off[i + 1] = length
        sine, cosine = (
            ops.select(length > _TINY, f / length, 0.0),
            ops.select(length > _TINY, g / length, 1.0),
        )
        g = d[i + 1] - shift
        r = (d[i] - g) * sine + 2 * cosine * b
        shift = sine * r
        d[i + 1] = g + shift
        g = cosine * r - b
        upper[:] = turned[i]
        turned[i + 1] = sine * upper + cosine * lower
        lower[:] = cosine * upper - sine * lower
    turned[first] = lower
    d[first] -= shift
    off[first], off[last] = g, 0.0


@kernel
def _diagonalise(d: Stored, off: Stored, turned: Stored) -> Any:
    """Whether it converged."""
    first, steps = 0, 0
    while first < len(d) and steps <= _MOST_STEPS * len(d):
        last = first
        while abs(off[last]) > _NEGLIGIBLE:
            last += 1
        if last == first:
            first += 1
        else:
            _ql_step(d, off, turned, first, last)
            steps += 1
    return first == len(d)


@kernel
def small_eigen(matrix: Stored, vectors: Stored, values: Stored) -> Any:
    """From the lower triangle. The values ascend, and each row of `vectors` belongs to one.

    Returns whether it did so. It declines a matrix whose rows differ much in scale, since its errors are
    relative to the largest element, and LAPACK often does better than that.
    """
    size, largest, least = len(matrix), 0.0, math.inf
    for i in range(size):
        least = min(least, abs(matrix[i, i]))
        for j in range(i + 1):
            largest = max(largest, abs(matrix[i, j]))
    if not least > _WIDEST_SCALES * largest:
        return False
    width = (size + 7) // 8 * 8
    a, turned, d, off = zeros(size, width), zeros(size, width), empty(size), zeros(size)
    for i in range(size):
        turned[i, i] = 1.0
        for j in range(i + 1):
            a[i, j] = a[j, i] = matrix[i, j] / largest
    _tridiagonalise(a, turned, off)
    for i in range(size):
        d[i] = a[i, i]
    if not _diagonalise(d, off, turned):
        return False
    for i in range(size):
        rank = 0
        for j in range(size):
            rank += (d[j] < d[i]) | ((d[j] == d[i]) & (j < i))
        values[rank] = d[i] * largest
        vectors[rank] = turned[i, :size]
    return True
