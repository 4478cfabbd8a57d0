"""Quantiles and normal scores of many rows of draws at once."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np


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


def quantile(ordered: np.ndarray, p: float) -> np.ndarray:
    """The linearly interpolated quantile of each sorted row; NaN for a row that holds one."""
    below, share = divmod(p * (ordered.shape[1] - 1), 1)
    low, high = ordered[:, int(below)], ordered[:, int(below) + (share > 0)]
    between = np.where(low == high, low, (1 - share) * low + share * high)
    return np.where(np.isnan(ordered[:, -1]), np.nan, between)


def normal_scores(rows: np.ndarray) -> np.ndarray:
    """Each value replaced by the normal quantile of its rank within its row. Ties share their mean rank."""
    size = rows.shape[1]
    scores = _scores_by_half_rank(size)
    if rows.dtype.kind == "i":
        low = rows.min(axis=1, keepdims=True)
        width = int(rows.max()) - int(low.min()) + 1
        if width <= size:  # counting is several times quicker than sorting
            codes = rows + (width * np.arange(len(rows))[:, None] - low)
            counts = np.bincount(codes.ravel(), minlength=width * len(rows)).reshape(-1, width)
            return scores.take(2 * counts.cumsum(axis=1) - counts - 1, mode="clip").take(codes)
    order = (np.argsort(rows, axis=1) + size * np.arange(len(rows))[:, None]).ravel()
    ordered = rows.take(order)
    is_first = np.ones(rows.size + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:-1])
    is_first[::size] = True
    edges = np.flatnonzero(is_first)
    half_ranks = edges[:-1] + edges[1:] - 1 - 2 * size * (edges[:-1] // size)
    result = np.empty(rows.size)
    result[order] = scores.take(half_ranks).repeat(np.diff(edges))
    return result.reshape(rows.shape)


@lru_cache(maxsize=2)
def _scores_by_half_rank(size: int) -> np.ndarray:
    """Blom's scores for the ranks 1, 1.5, 2, ..., size."""
    return normal_quantile((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))
