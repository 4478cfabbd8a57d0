"""The metric of NUTS: a linear map T under which the posterior is nearly a standard normal.

T is a diagonal of scales, plus a correction that is absent, of low rank, or dense. It is fitted to draws x
and gradients g so as to minimise the Fisher divergence, the mean of |T⁻¹x + Tᵀg|² (Seyboldt, Carlson and
Carpenter, arXiv 2603.18845). Along any one direction the best scale is (var x / var g)^(1/4). So the axes
are scaled first, and then, one at a time, the directions in which the two variances still differ most.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from minippl.compiler.ir.arrays import Stored, empty, zeros
from minippl.compiler.ir.calls import rare_routine, routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import log, select, sqrt
from minippl.errors import OptionError
from minippl.inference.hmc import vectors
from minippl.inference.hmc.skew import Skews, new_skews, reskew, unskew
from minippl.inference.hmc.vectors import BLOCK, add_product, as_matrix, dot, padded
from minippl.library.random import uniform

FORMS = ("auto", "diagonal", "dense", "low-rank")
FORWARD, BACKWARD = 0, 1  # T and its transpose

_MOST_RANK = 32
_WIDEST_CHOSEN_DENSE = 128
_WIDEST_CORRECTED = 2048
_FEWEST_DRAWS = 6
_POWER_STEPS = 8
_STRONG_STRETCH = 2.0
_MILD_STRETCH = 1.25  # a correction with none stronger costs more time than it saves in steps
_CREEPING = 0.87  # the correlation of successive draws
_MOST_GROWTH = 10.0  # a scale beyond this many sd of the draws comes from a gradient that is nearly constant


class Metric(NamedTuple):
    scale: Any
    rank: np.ndarray  # one int: the rows of the correction, which is dense if they are as many as the scales
    corrections: Any  # two matrices (rank, width): a dense one's transpose and itself, or else two factors
    most_rank: int  # beyond which a correction is dense
    most_directions: int
    least_useful_stretch: float
    dim: int
    skews: Skews  # which come before T


def new_metric(dim: int, form: str) -> Metric:
    width = padded(max(dim, 1))
    if form in ("dense", "low-rank") and width > _WIDEST_CORRECTED:
        raise OptionError(f"A {form} metric takes up to {_WIDEST_CORRECTED:,} unknowns, not {dim:,}.")
    if form == "diagonal" or dim < 2 or width > _WIDEST_CORRECTED:
        most_rank = directions = rows = 0
    elif form == "dense" or (form == "auto" and width <= _WIDEST_CHOSEN_DENSE):
        break_even = width * width // (4 * width + 128)  # where the two forms take about as many cycles
        most_rank, directions, rows = (0 if form == "dense" else break_even), 3 * dim, width
    else:
        most_rank = directions = rows = min(_MOST_RANK, width - 1)
    scale, corrections = vectors.aligned_zeros((width,), (2, rows, width))
    useful = _MILD_STRETCH if form == "auto" else 0.0
    return Metric(
        scale, np.zeros(1, np.int64), corrections, most_rank, directions, useful, dim, new_skews(dim)
    )


def form_of(metric: Metric) -> str:
    rank = metric.rank[0]
    return "diagonal" if rank == 0 else "dense" if rank == len(metric.scale) else "low-rank"


def log_volume(metric: Metric) -> float:
    """The log of the determinant of T."""
    rank, dim, scale = metric.rank[0], metric.dim, metric.scale[: metric.dim]
    volume = np.log(scale).sum()
    if rank:
        forward, backward = metric.corrections[:, :rank, :dim]
        change = forward[:dim] / scale if rank == len(metric.scale) else backward @ (forward / scale).T
        volume += np.linalg.slogdet(np.eye(len(change)) + change)[1]
    return float(volume)


@routine
def add_correction(out: Stored, factor: float, metric: Metric, way: int, x: Stored) -> None:
    """Add `factor` times the correction, or its transpose, applied to `x`."""
    if metric.rank[0] == len(x):
        add_product(out, factor, x, metric.corrections[way, : len(x), : len(x)])
    else:
        for k in range(metric.rank[0]):
            out += (factor * dot(x, metric.corrections[1 - way, k])) * metric.corrections[way, k]


@rare_routine
def fit_metric(metric: Metric, history: Stored, newest: int, count: int, corrects: int) -> float:
    """Fit to the last `count` draws and gradients in a ring (2, capacity, width).

    Returns the root mean square change in the logs of the scales. It is infinite if the draws only crept
    along some direction, since the posterior may then reach much further than they have.
    """
    width, rows = padded(len(metric.scale)), padded(count)
    corrects = corrects != 0 and metric.most_directions > 0 and count >= _FEWEST_DRAWS
    window, sd = zeros(2, rows if corrects else 0, width), zeros(2, width)
    mean, squares = empty(width), empty(width)
    for age in range(count):
        unskew(metric.skews, *_draw_and_gradient(history, newest - age))
    for kind in range(2):
        mean[:] = 0.0
        squares[:] = 0.0
        for centred in range(2):
            for age in range(count):
                row = history[kind, (newest - age) % history.shape[1]]
                if centred:
                    for i in range(width):
                        squares[i] += (row[i] - mean[i]) ** 2
                    if corrects:
                        window[kind, age] = row - mean
                else:
                    mean += row * (1 / count)
        for i in range(width):
            sd[kind, i] = sqrt(squares[i] * (1 / count))
    for age in range(count):
        reskew(metric.skews, *_draw_and_gradient(history, newest - age))
    change, shift, factors = 0.0, 0.0, empty(2, width)
    for i in range(width):
        before = metric.scale[i]
        scale = _best_scale(sd[0, i], sd[1, i], before)
        scale = select((sd[0, i] > 0) & (scale > 1e-100) & (scale < 1e100), scale, before)
        moved = select(before > 0, log(scale / before), 0.0)
        change, shift, metric.scale[i] = change + moved * moved, shift + moved, scale
    if metric.rank[0] > 0:  # the scales before may hold a common factor from `_rescale`
        change = max(0.0, change - shift * shift / metric.dim)
    metric.rank[0] = 0
    if corrects:
        for i in range(width):
            factors[0, i] = select(metric.scale[i] > 0, 1 / metric.scale[i], 0.0)
        factors[1] = metric.scale
        for kind in range(2):
            for age in range(count):
                for i in range(width):
                    window[kind, age, i] *= factors[kind, i] * (1 / sqrt(count))
        if _fit_correction(metric, as_matrix(window, 2 * rows, width), count) > _CREEPING:
            change = math.inf
    return sqrt(change / width)


def _draw_and_gradient(history: Stored, number: int) -> list[Stored]:
    return [history[kind, number % history.shape[1]] for kind in range(2)]


@kernel
def _best_scale(draws_sd: float, gradients_sd: float, present: float) -> float:
    return min(max(_MOST_GROWTH * draws_sd, present), sqrt(draws_sd / gradients_sd))


@kernel
def _fit_correction(metric: Metric, window: Stored, count: int) -> float:
    """`window` has the scaled draws above the scaled gradients, and is whitened further at each step.

    Returns the highest correlation of successive draws along the directions that were found.
    """
    width, half, most = window.shape[1], len(window) >> 1, padded(metric.most_directions)
    # The map so far is the identity plus the sum of the outer products images[k] directions[k]ᵀ.
    directions, images = empty(most, width), empty(most, width)
    along, overlaps, image = empty(2 * half), zeros(most), empty(width)
    least_stretch = 1.07 + min(0.35, 0.15 * sqrt(width / count))  # what noise or the cost would outweigh
    found, correlation, strongest = 0, 0.0, 1.0
    while found < metric.most_directions:
        if found % BLOCK == 0:
            vectors.clear(images[found : found + BLOCK])
        direction = _most_mismatched(window, along)
        vectors.multiply(along, window, direction)
        draws, gradients = along[:half], along[half:]
        stretch = _best_scale(sqrt(dot(draws, draws)), sqrt(dot(gradients, gradients)), 1.0)
        if not least_stretch < max(stretch, 1 / stretch) < 1e8:
            break
        jumps = 0.0
        for age in range(count - 1):
            jumps += (draws[age + 1] - draws[age]) ** 2
        correlation = max(correlation, 1 - 0.5 * jumps / dot(draws, draws))
        for j in range(2 * half):
            along[j] *= select(j < half, 1 / stretch, stretch) - 1
        vectors.add_outer(window, along, direction)
        vectors.multiply(overlaps, directions[:found], direction)
        vectors.combine_rows(image, overlaps, images[: padded(found)])
        images[found] = (stretch - 1) * (direction + image)
        directions[found] = direction
        found, strongest = found + 1, max(strongest, max(stretch, 1 / stretch))
        if max(stretch, 1 / stretch) > _STRONG_STRETCH:
            _rescale(metric, window)
    _store(metric, directions, images, select(strongest > metric.least_useful_stretch, found, 0))
    return correlation


@kernel
def _rescale(metric: Metric, window: Stored) -> None:
    """A strong direction skews the scales of all the axes alike, which shows once it has been taken out."""
    half, draws, gradients = len(window) >> 1, 0.0, 0.0
    for j in range(half):
        draws += dot(window[j], window[j])
        gradients += dot(window[half + j], window[half + j])
    factor = sqrt(sqrt(draws / gradients))
    if 1.05 < max(factor, 1 / factor) < 1e8:
        for i in range(len(metric.scale)):
            metric.scale[i] *= factor
        for j in range(2 * half):
            for i in range(padded(window.shape[1])):
                window[j, i] *= select(j < half, 1 / factor, factor)


@kernel
def _most_mismatched(window: Stored, along: Stored) -> Stored:
    """A unit vector near the leading eigenvector of cov(draws) - cov(gradients), by power iteration."""
    width, half = window.shape[1], len(window) >> 1
    direction, following = empty(width), empty(width)
    for i in range(width):
        direction[i] = uniform() - 0.5
    for step in range(_POWER_STEPS):
        vectors.multiply(along, window, direction)
        for j in range(padded(half)):
            along[half + j] *= -1.0
        vectors.combine_rows(following, along, window)
        length = sqrt(dot(following, following))
        cosine = dot(following, direction) / length
        # Eigenvalues of equal size and opposite signs would take turns for ever; a shift favours one.
        shift = select(step < _POWER_STEPS - 2, 0.0, select(cosine > 0, 1.0, -1.0))
        norm = 1 / sqrt(1 + shift * (shift + 2 * cosine))
        for i in range(width):
            direction[i] = (following[i] * (1 / length) + shift * direction[i]) * norm
        if step > 0 and not abs(cosine) < 0.995:
            break
    return direction


@kernel
def _store(metric: Metric, directions: Stored, images: Stored, found: int) -> None:
    width, forward, backward = directions.shape[1], metric.corrections[FORWARD], metric.corrections[BACKWARD]
    is_dense = found > metric.most_rank
    metric.rank[0] = select(is_dense, width, found)
    if is_dense:
        vectors.clear(forward)
        vectors.clear(backward)
    for k in range(found):
        images[k] *= metric.scale
        if is_dense:
            vectors.add_outer(forward, directions[k], images[k])
            vectors.add_outer(backward, images[k], directions[k])
        else:
            forward[k, :width] = images[k]
            backward[k, :width] = directions[k]
