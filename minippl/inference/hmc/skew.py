"""Taking the skew out of single coordinates, such as the log of a scale that may be near 0.

There the steep side sets the step size, and the long side takes many steps to cross. So trajectories move v,
where u = centre + v + skew * sqrt(width² + v²): the skewing half of Jones and Pewsey's sinh-arcsinh map. It
is linear far out on both sides, and so changes the kind of neither tail.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from minippl.compiler.ir.arrays import Stored, empty, zeros
from minippl.compiler.ir.calls import rare_routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import log, select, sqrt
from minippl.inference.hmc.vectors import padded

_MOST_SKEWED = 256
_STRENGTHS, _STRENGTH_STEP = 3, 0.22
_LEAST_GAIN = 1.2
_MOST_MISMATCH = 4.0  # beyond this a coordinate may lie along a thin ridge, which a curve would bend
_LATEST = 3  # the column that keeps v while the model is given u


class Skews(NamedTuple):
    used: np.ndarray  # one int: how many of the places
    places: np.ndarray
    shapes: Any  # a row for each place: the centre, width and skew


def new_skews(dim: int) -> Skews:
    most = min(dim, _MOST_SKEWED)
    return Skews(np.zeros(1, np.int64), np.zeros(most, np.int64), np.zeros((most, 4)))


def _shape(skews: Skews, row: int) -> list[Any]:
    return [skews.shapes[row, column] for column in range(3)]


def _u_of(v: Any, centre: Any, width: Any, skew: Any) -> Any:
    return centre + v + skew * sqrt(width * width + v * v)


def _v_of(u: Any, centre: Any, width: Any, skew: Any) -> Any:
    rest, offset = 1 - skew * skew, u - centre
    return (offset - skew * sqrt(offset * offset + rest * width * width)) / rest


def _derivatives(v: Any, centre: Any, width: Any, skew: Any) -> tuple[Any, Any]:
    """Of u by v, and of the log of that."""
    root = sqrt(width * width + v * v)
    return 1 + skew * v / root, skew * (width / root) ** 2 / (root + skew * v)


@kernel
def unskew(skews: Skews, position: Stored, gradient: Stored) -> float:
    """From u to v. Returns what this adds to the log density."""
    for row in range(skews.used[0]):
        skews.shapes[row, _LATEST] = _v_of(position[skews.places[row]], *_shape(skews, row))
    return pull_back(skews, position, gradient)


@kernel
def push_forward(skews: Skews, position: Stored) -> None:
    """From v to u, until `pull_back`."""
    for row in range(skews.used[0]):
        v = position[skews.places[row]]
        skews.shapes[row, _LATEST], position[skews.places[row]] = v, _u_of(v, *_shape(skews, row))


@kernel
def pull_back(skews: Skews, position: Stored, gradient: Stored) -> float:
    jacobian = 1.0
    for row in range(skews.used[0]):
        place, v = skews.places[row], skews.shapes[row, _LATEST]
        slope, bend = _derivatives(v, *_shape(skews, row))
        position[place], gradient[place], jacobian = v, gradient[place] * slope + bend, jacobian * slope
    return log(jacobian) if skews.used[0] > 0 else 0.0


@kernel
def reskew(skews: Skews, position: Stored, gradient: Stored) -> float:
    """From v to u. Returns what this adds to the log density."""
    jacobian = 1.0
    for row in range(skews.used[0]):
        place, shape = skews.places[row], _shape(skews, row)
        slope, bend = _derivatives(position[place], *shape)
        position[place], gradient[place] = _u_of(position[place], *shape), (gradient[place] - bend) / slope
        jacobian *= slope
    return -log(jacobian) if skews.used[0] > 0 else 0.0


@rare_routine
def fit_skews(skews: Skews, history: Stored, newest: int, count: int) -> None:
    """Fit to the last `count` draws and gradients in a ring (2, capacity, width).

    A coordinate's mismatch is the variance of its draws times that of its gradients. It is 1 for an
    independent normal, more for anything else, and what the metric leaves of the Fisher divergence.
    """
    width = padded(history.shape[2])
    shapes, sides, least, sums = zeros(3, width), zeros(width), empty(width), empty(5, width)
    shapes[0], shapes[1] = history[0, newest % history.shape[1]], 1.0
    for level in range(_STRENGTHS + 1):
        sums[:] = 0.0
        for age in range(count):
            row = (newest - age) % history.shape[1]
            for i in range(width):
                shape = shapes[0, i], shapes[1, i], sides[i] * (level * _STRENGTH_STEP)
                v = _v_of(history[0, row, i], *shape)
                slope, bend = _derivatives(v, *shape)
                gradient = history[1, row, i] * slope + bend
                for at, each in enumerate((v, v * v, gradient, gradient * gradient, v * v * v)):
                    sums[at, i] += each * (1 / count)
        for i in range(width):
            mean, square = sums[0, i], sums[1, i]
            mismatch = (square - mean * mean) * (sums[3, i] - sums[2, i] ** 2)
            if level == 0:
                sides[i] = select(sums[4, i] > mean * (3 * square - 2 * mean * mean), 1.0, -1.0)
                shapes[1, i] = sqrt(square - mean * mean)
                shapes[0, i] += mean - 0.5 * sides[i] * shapes[1, i]
                least[i] = min(mismatch / _LEAST_GAIN, _MOST_MISMATCH)
            elif 0.5 < mismatch < least[i]:
                least[i], shapes[2, i] = mismatch, sides[i] * (level * _STRENGTH_STEP)
    found = 0
    for i in range(width):
        if shapes[2, i] != 0 and found < len(skews.places):
            skews.places[found], skews.shapes[found, :3] = i, shapes[:, i]
            found += 1
    skews.used[0] = found
