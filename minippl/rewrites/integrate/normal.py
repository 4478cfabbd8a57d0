"""Jointly normal unknowns. A matrix is held by rows, each entry under the colour of its column.

With K colours, K + 1 gradients give the precision. Another K + 1, at points whose mean and covariance are
right wherever two elements share a term, give the marginal density and its gradient. The density is taken as
a mean plus an entropy, which is only second-order in any rounding error of the precision.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.arrays import Array, Stored, copy, empty, total, zeros
from minippl.compiler.ir.calls import call_closure, routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.nodes import REAL
from minippl.compiler.ir.ops import log, select, sqrt
from minippl.compiler.passes.unroll import unrolled
from minippl.library import random
from minippl.rewrites.integrate.pattern import Pattern
from minippl.rewrites.integrate.split import Split, add_kept, fill

ENTROPY = 0.5 * math.log(2 * math.pi * math.e)  # of a standard normal
_NARROW = 3
_LEAST_PIVOT = 1e-10  # as a share of the diagonal element, which leaves about five digits


class Normal(NamedTuple):
    split: Split
    starts: Any
    neighbours: Any
    colours: Any
    is_repeat: Any
    corners: Any  # K + 1 rows, whose mean is 0 and whose covariance is the identity
    narrow: range | None  # of K, if that is small enough to compile for

    @property
    def width(self) -> Any:
        return len(self.narrow) if self.narrow else self.corners.shape[1]

    def each_neighbour(self, i: Any, emit: Callable[[Any, Any], None], stop: Any = None) -> None:
        """Call `emit(place, neighbour)` for each of an element's neighbours, or for the first `stop`."""
        size = self.starts[i + 1] - self.starts[i]
        if self.narrow:
            for k in range(len(self.narrow) - 1 if stop is None else stop):
                with builder.when(k < size):
                    emit(k, self.neighbours[self.starts[i] + k])
        else:
            with builder.loop(0, size if stop is None else stop) as k:
                emit(k, self.neighbours[self.starts[i] + k])


def normal_of(split: Split, pattern: Pattern) -> Normal:
    width = pattern.width
    basis = np.linalg.qr(np.hstack([np.ones((width + 1, 1)), np.eye(width + 1, width)]))[0]
    corners = np.ascontiguousarray(basis[:, 1:] * math.sqrt(width + 1))
    narrow = range(width) if width <= _NARROW and len(split.kept) else None
    return Normal(
        split, pattern.starts, pattern.neighbours, pattern.colours, pattern.is_repeat, corners, narrow
    )


def operations(pattern: Pattern) -> float:
    """About how many multiplications the algebra of one gradient is worth."""
    sizes, width = np.diff(pattern.starts) + 1.0, pattern.width
    return float((8 * sizes * width + 4 * (1 - pattern.is_repeat) * sizes**2 * width + 40).sum())


@routine
def _condition(normal: Normal, u: Stored, z: Stored, mean: Stored, factor: Stored, diagonal: Stored) -> float:
    """Find the mean, and the precision's transposed Cholesky factor, which holds its pivots' reciprocals.

    Returns the log determinant of the covariance's factor.
    """
    split, colours, count = normal.split, normal.colours, len(mean)
    base, gradient = empty(len(u)), empty(len(u))
    for i in range(count):
        u[split.slots[i]] = split.centre[i]
    log_volume = 0.0 * call_closure(split.gradient, u, z, base)
    for colour in range(normal.width):
        for i in range(count):
            u[split.slots[i]] = split.centre[i] + select(colours[i] == colour, split.step[i], 0.0)
        log_volume += 0.0 * call_closure(split.gradient, u, z, gradient)
        for i in range(count):
            factor[i, colour] = base[split.slots[i]] - gradient[split.slots[i]]
    for i in range(count):
        mean[i] = base[split.slots[i]]
        _separate(normal, factor, diagonal, i)
    for i in range(count):
        _eliminate(normal, factor, mean, i)
    for i in range(count):
        log_volume += log(factor[i, colours[i]])
    _solve(normal, factor, mean)
    mean += split.centre
    return log_volume


def _separate(normal: Normal, factor: Stored, diagonal: Stored, i: Any) -> None:
    """A probe gives a sum over the neighbours of one colour. All but one come earlier, and are taken off."""
    own, step = normal.colours[i], normal.split.step

    def emit(_: Any, j: Any) -> None:
        entry = factor[i, normal.colours[j]] = factor[i, normal.colours[j]] * (1 / step[j])
        factor[j, own] -= entry * step[i]

    diagonal[i] = factor[i, own] = factor[i, own] / step[i]
    normal.each_neighbour(i, emit)


def _eliminate(normal: Normal, factor: Stored, x: Stored, i: Any) -> None:
    colours = normal.colours
    reciprocal = factor[i, colours[i]] = 1 / sqrt(factor[i, colours[i]])
    solved = x[i] = x[i] * reciprocal

    def emit(place: Any, j: Any) -> None:
        def update(_: Any, k: Any) -> None:
            factor[k, colours[j]] -= factor[i, colours[k]] * entry

        entry = factor[i, colours[j]] = factor[i, colours[j]] * reciprocal
        x[j] -= entry * solved
        normal.each_neighbour(i, update, place + 1)

    normal.each_neighbour(i, emit)


def _substitute(normal: Normal, factor: Stored, x: Stored, i: Any, start: Any) -> None:
    rest = builder.cell(REAL, start)
    normal.each_neighbour(
        i, lambda _, j: builder.store(rest, 0, -factor[i, normal.colours[j]] * x[j], adds=True)
    )
    x[i] = builder.load(rest) * factor[i, normal.colours[i]]


def _solve(normal: Normal, factor: Stored, x: Stored) -> None:
    with builder.loop(0, x.size, backwards=True) as i:
        _substitute(normal, factor, x, i, x[i])


def _embed(normal: Normal, factor: Stored) -> Stored:
    """A column for each element, whose inner product with a neighbour's is their covariance."""
    count, width = factor.shape[0], normal.width
    vectors: Stored = empty(width, count)
    with unrolled():
        basis, fresh = empty(width, width), empty(width)
        with builder.loop(0, count, backwards=True) as i:
            with builder.when(ops.eq(normal.is_repeat[i], 0)):
                _complement(normal, vectors, i, basis, fresh)
            with builder.loop(0, width) as axis:
                _substitute(normal, factor, vectors[axis], i, fresh[axis])
    return vectors


def _complement(normal: Normal, vectors: Stored, i: Any, basis: Stored, fresh: Stored) -> None:
    """Make `fresh` a unit vector at right angles to those of an element's neighbours."""
    covered = zeros(normal.width)

    def project(vector: Stored, stop: Any) -> None:
        def emit(k: Any, _: Any) -> None:
            vector[:] -= total(vector * basis[k]) * basis[k]

        normal.each_neighbour(i, emit, stop)

    def extend(k: Any, j: Any) -> None:
        basis[k] = vectors[:, j]
        for _ in range(2):  # once is not enough for neighbours that are nearly equal
            project(basis[k], k)
        basis[k] *= 1 / sqrt(total(basis[k] ** 2) + 1e-300)
        covered[:] += basis[k] ** 2

    normal.each_neighbour(i, extend)
    best, least = _least(covered)
    fresh[:] = Array(fresh.shape, lambda axis: ops.eq(axis, best))
    project(fresh, None)
    fresh[:] *= 1 / sqrt(1 - least)


@kernel
def _least(numbers: Stored) -> tuple[Any, Any]:
    best, least = 0, math.inf
    for at in range(len(numbers)):
        best, least = select(numbers[at] < least, at, best), min(numbers[at], least)
    return best, least


@kernel
def marginal(v: Stored, z: Stored, gradient: Stored, normal: Normal) -> Any:
    split, width, points, count = normal.split, normal.width, normal.width + 1, len(normal.colours)
    u, whole, mean, factor = zeros(split.dim), empty(split.dim), empty(count), empty(count, width)
    fill(split, u, v, gradient)
    density = count * ENTROPY + _condition(normal, u, z, mean, factor, empty(count))
    if density > -math.inf:
        vectors = _embed(normal, factor)
        for point in range(points):
            values = copy(mean)
            for axis in range(width):
                values += vectors[axis] * normal.corners[point, axis]
            for i in range(count):
                u[split.slots[i]] = values[i]
            density += call_closure(split.gradient, u, z, whole) / points
            add_kept(split, gradient, whole, 1 / (1.0 * points))
    return select(abs(density) < math.inf, density, -math.inf)


@kernel
def draw_back(normal: Normal, v: Stored, z: Stored, u: Stored) -> float:
    """Returns 1 if the last precision is far from singular, as that of an improper posterior is not."""
    split, count, diagonal = normal.split, len(normal.colours), zeros(len(normal.colours))
    mean, noise, factor = empty(count), empty(count), empty(count, normal.width)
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
        is_sound = select(_LEAST_PIVOT * diagonal[i] * factor[i, normal.colours[i]] ** 2 < 1, is_sound, 0.0)
    return is_sound
