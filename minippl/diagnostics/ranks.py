"""Quantiles and normal scores of many rows of draws at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

import numpy as np

PROBABILITIES = (0.05, 0.5, 0.95)


def normal_quantile(p: np.ndarray) -> np.ndarray:
    """The standard normal quantile for 1e-15 < p < 1 - 1e-15, without the cost of importing SciPy."""
    knots = np.linspace(-8, 0, 2049)
    cdf = np.array([math.erfc(-knot / math.sqrt(2)) / 2 for knot in knots.tolist()])
    tail = np.minimum(p, 1 - p)
    nearest = np.searchsorted(cdf, tail)
    z = knots[nearest]
    u = (tail - cdf[nearest]) * math.sqrt(2 * math.pi) * np.exp(z * z / 2)
    # Taylor series of the inverse function about the knot.
    z = z + u * (1 + u * (z / 2 + u * ((1 + 2 * z * z) / 6 + u * z * (7 + 6 * z * z) / 24)))
    return np.where(p > 0.5, -z, z)


def sort_rows(rows: np.ndarray) -> np.ndarray:
    if rows.dtype.kind == "i" and rows.min() >= -(2**15) and rows.max() < 2**15:
        return np.sort(rows.astype(np.int16), axis=1, kind="stable").astype(np.int64)  # a radix sort
    return np.sort(rows, axis=1)


def quantiles(ordered: np.ndarray, probabilities: Sequence[float] = PROBABILITIES) -> np.ndarray:
    """The linearly interpolated quantiles (probability, row) of sorted rows; NaN if a row has one."""
    below, share = np.divmod(np.array(probabilities) * (ordered.shape[1] - 1), 1)
    low, high = ordered[:, below.astype(int)], ordered[:, below.astype(int) + (share > 0)]
    between = np.where(low == high, low, (1 - share) * low + share * high)
    return np.where(np.isnan(ordered[:, -1]), np.nan, between.T)


def normal_scores(rows: np.ndarray) -> np.ndarray:
    """Each value replaced by the normal quantile of its rank within its row. Ties share their mean rank."""
    if rows.dtype.kind == "i":
        low = rows.min(axis=1, keepdims=True)
        width = int(rows.max()) - int(low.min()) + 1
        if width <= rows.shape[1]:  # counting is several times quicker than sorting
            codes = rows + (width * np.arange(len(rows))[:, None] - low)
            counts = np.bincount(codes.ravel(), minlength=width * len(rows)).reshape(-1, width)
            half_ranks = 2 * counts.cumsum(axis=1) - counts - 1
            return _scores_by_half_rank(rows.shape[1]).take(half_ranks, mode="clip").take(codes)
    order = _flat_order(rows)
    return _scores_in_place(rows.take(order), order)


def bulk_and_folded_scores(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of rows of even length: the scores, those of the distances from the median, and the sorted rows."""
    middle = rows.shape[1] // 2
    order = None if rows.dtype.kind == "i" else _flat_order(rows)
    ordered = sort_rows(rows) if order is None else rows.take(order)
    twice_median = ordered[:, middle - 1, None] + ordered[:, middle, None]
    if order is None:
        return normal_scores(rows), normal_scores(np.abs(2 * rows - twice_median)), ordered
    median = twice_median / 2
    distances = np.where(ordered == median, 0.0, np.abs(ordered - median))  # the median may be infinite
    merged = _flat_order(distances, kind="stable")  # two sorted runs, which it merges in linear time
    folded = _scores_in_place(distances.take(merged), order.take(merged))
    return _scores_in_place(ordered, order), folded, ordered


def _flat_order(rows: np.ndarray, kind: Literal["stable"] | None = None) -> np.ndarray:
    order = np.argsort(rows, axis=1, kind=kind)
    order += rows.shape[1] * np.arange(len(rows))[:, None]
    return order


def _scores_in_place(ordered: np.ndarray, order: np.ndarray) -> np.ndarray:
    """The scores of sorted rows, put back at the flat positions that they came from."""
    size, values = ordered.shape[1], ordered.ravel()
    table = _scores_by_half_rank(size)
    scores = np.empty(ordered.size)
    scores[order] = table[::2]
    repeats = np.zeros(values.size + 1, bool)  # whether a value equals the one before it in its row
    np.equal(values[1:], values[:-1], out=repeats[1:-1])
    repeats[::size] = False
    first, last = np.flatnonzero(repeats[1:] != repeats[:-1]).reshape(-1, 2).T
    tied = order.ravel()[repeats[1:] | repeats[:-1]]
    scores[tied] = table[first % size + last % size].repeat(last - first + 1)
    return scores.reshape(ordered.shape)


@lru_cache(maxsize=2)
def _scores_by_half_rank(size: int) -> np.ndarray:
    """Blom's scores for the ranks 1, 1.5, 2, ..., size."""
    return normal_quantile((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))
