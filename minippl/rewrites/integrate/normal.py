"""Jointly normal unknowns. A matrix is held by rows, each entry under the colour of its column.

With K colours, K + 1 gradients give the precision. Another K + 1, at points whose mean and covariance are
right wherever two elements share a term, give the marginal density and its gradient. The density is taken as
a mean plus an entropy, which is only second-order in any rounding error of the precision.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from minippl.compiler.ir.arrays import Stored, empty, total, zeros
from minippl.compiler.ir.calls import call_closure, routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import log, select, sqrt
from minippl.library import random
from minippl.rewrites.integrate.pattern import Pattern
from minippl.rewrites.integrate.split import Split, add_kept, fill

ENTROPY = 0.5 * math.log(2 * math.pi * math.e)  # of a standard normal
_LEAST_PIVOT = 1e-10  # as a share of the diagonal element, which leaves about five digits


class Normal(NamedTuple):
    split: Split
    starts: Any
    neighbours: Any
    colours: Any
    is_repeat: Any
    corners: Any  # K + 1 rows, whose mean is 0 and whose covariance is the identity


def normal_of(split: Split, pattern: Pattern) -> Normal:
    width = pattern.width
    basis = np.linalg.qr(np.hstack([np.ones((width + 1, 1)), np.eye(width + 1, width)]))[0]
    corners = np.ascontiguousarray(basis[:, 1:] * math.sqrt(width + 1))
    return Normal(split, pattern.starts, pattern.neighbours, pattern.colours, pattern.is_repeat, corners)


def operations(pattern: Pattern) -> float:
    """About how many multiplications the algebra of one gradient takes."""
    sizes = np.diff(pattern.starts) + 1.0
    return float(
        (4 * sizes * pattern.width + 2 * (1 - pattern.is_repeat) * sizes**2 * pattern.width + 40).sum()
    )


@routine
def _condition(normal: Normal, u: Stored, z: Stored, mean: Stored, factor: Stored, diagonal: Stored) -> float:
    """Find the mean, and the precision's transposed Cholesky factor, whose log determinant is the result."""
    split, colours, neighbours, starts = normal.split, normal.colours, normal.neighbours, normal.starts
    count, width = factor.shape
    base, gradient = empty(len(u)), empty(len(u))
    for i in range(count):
        u[split.slots[i]] = split.centre[i]
    density = call_closure(split.gradient, u, z, base)
    for colour in range(width):
        for i in range(count):
            u[split.slots[i]] = split.centre[i] + select(colours[i] == colour, split.step[i], 0.0)
        density += call_closure(split.gradient, u, z, gradient)
        for i in range(count):
            factor[i, colour] = base[split.slots[i]] - gradient[split.slots[i]]
    # An entry is a sum over the neighbours of one colour. All but one of these come earlier.
    for i in range(count):
        mean[i] = base[split.slots[i]]
        diagonal[i] = factor[i, colours[i]] / split.step[i]
        factor[i, colours[i]] = diagonal[i]
        for at in range(starts[i], starts[i + 1]):
            j = neighbours[at]
            factor[i, colours[j]] /= split.step[j]
            factor[j, colours[i]] -= factor[i, colours[j]] * split.step[i]
    half = 0.0 * density
    for i in range(count):
        pivot = sqrt(factor[i, colours[i]])
        factor[i, colours[i]] = pivot
        half += log(pivot)
        mean[i] /= pivot
        for at in range(starts[i], starts[i + 1]):
            j = neighbours[at]
            entry = factor[i, colours[j]] / pivot
            factor[i, colours[j]] = entry
            mean[j] -= entry * mean[i]
            for earlier in range(starts[i], at + 1):
                k = neighbours[earlier]
                factor[k, colours[j]] -= factor[i, colours[k]] * entry
    _solve(normal, factor, mean)
    mean += split.centre
    return half


@kernel
def _solve(normal: Normal, factor: Stored, x: Stored) -> None:
    for back in range(len(x)):
        i = len(x) - 1 - back
        rest = x[i]
        for at in range(normal.starts[i], normal.starts[i + 1]):
            rest -= factor[i, normal.colours[normal.neighbours[at]]] * x[normal.neighbours[at]]
        x[i] = rest / factor[i, normal.colours[i]]


@kernel
def _embed(normal: Normal, factor: Stored) -> Stored:
    """A vector for each element, whose inner product with a neighbour's is their covariance."""
    count, width = factor.shape
    vectors, basis, fresh = empty(count, width), empty(width, width), empty(width)
    for back in range(count):
        i = count - 1 - back
        first, size = normal.starts[i], normal.starts[i + 1] - normal.starts[i]
        if normal.is_repeat[i] == 0:
            for k in range(size):
                basis[k] = vectors[normal.neighbours[first + k]]
                _orthonormalise(basis[k], basis[:k])
            best, least = 0, 2.0
            for axis in range(width):
                covered = total(basis[:size, axis] ** 2)
                best, least = select(covered < least, axis, best), min(covered, least)
            fresh[:] = 0.0
            fresh[best] = 1.0
            _orthonormalise(fresh, basis[:size])
        for axis in range(width):
            rest = fresh[axis]
            for k in range(size):
                j = normal.neighbours[first + k]
                rest -= factor[i, normal.colours[j]] * vectors[j, axis]
            vectors[i, axis] = rest / factor[i, normal.colours[i]]
    return vectors


@kernel
def _orthonormalise(vector: Stored, basis: Stored) -> None:
    for twice in range(2 * len(basis)):  # once is not enough for neighbours that are nearly equal
        row = basis[twice % len(basis)]
        overlap = total(vector * row)
        vector -= overlap * row
    vector *= 1 / sqrt(total(vector**2) + 1e-300)


@kernel
def marginal(v: Stored, z: Stored, gradient: Stored, normal: Normal) -> Any:
    split, (points, width), count = normal.split, normal.corners.shape, len(normal.colours)
    u, whole, mean, factor = zeros(split.dim), empty(split.dim), empty(count), empty(count, width)
    fill(split, u, v, gradient)
    density = count * ENTROPY - _condition(normal, u, z, mean, factor, empty(count))
    if density > -math.inf:
        vectors = _embed(normal, factor)
        for point in range(points):
            for i in range(count):
                u[split.slots[i]] = mean[i]
            for axis in range(width):
                for i in range(count):
                    u[split.slots[i]] += vectors[i, axis] * normal.corners[point, axis]
            density += call_closure(split.gradient, u, z, whole) / points
            add_kept(split, gradient, whole, 1 / (1.0 * points))
    return select(abs(density) < math.inf, density, -math.inf)


@kernel
def draw_back(normal: Normal, v: Stored, z: Stored, u: Stored) -> float:
    """Returns 1 if the last precision is far from singular, as that of an improper posterior is not."""
    split, count, diagonal = normal.split, len(normal.colours), zeros(len(normal.colours))
    mean, noise, factor = empty(count), empty(count), empty(count, normal.corners.shape[1])
    for row in range(len(v)):
        changed = select(row == 0, 1, 0)
        for k in range(len(split.kept)):
            changed += v[row, k] != v[max(row - 1, 0), k]
        fill(split, u[row], v[row], None)
        if changed:
            _condition(normal, u[row], z, mean, factor, diagonal)
        for i in range(count):
            noise[i] = random.normal()
        _solve(normal, factor, noise)
        for i in range(count):
            u[row, split.slots[i]] = mean[i] + noise[i]
    is_sound = 1.0
    for i in range(count):
        is_sound = select(factor[i, normal.colours[i]] ** 2 > _LEAST_PIVOT * diagonal[i], is_sound, 0.0)
    return is_sound
