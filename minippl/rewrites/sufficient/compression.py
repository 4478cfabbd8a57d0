"""Replacing each group of rows by the triangular factor of its QR decomposition. Native code calls this."""

from __future__ import annotations

import contextlib
import ctypes
from typing import Any

import numpy as np

_CHUNK = 2**20  # elements factorised at a time
_NEGLIGIBLE = 1e-14  # what is left of a column that the earlier ones span, as a share of its length
_LEAST_SCALE = 1e-140  # of a column whose squares do not underflow
_FEW_COLUMNS = 16
_INTS, _REALS = ctypes.POINTER(ctypes.c_int64), ctypes.POINTER(ctypes.c_double)


@ctypes.CFUNCTYPE(None, _REALS, _INTS, _INTS, _INTS, _INTS, _INTS, _INTS)
def compress(
    table: Any, width: Any, room: Any, keys: Any, key_count: Any, scale_keys: Any, count: Any
) -> None:
    """The first `count` rows, in place. Any that cannot be compressed stay as they are, and are right."""
    if count[0] <= width[0]:
        return
    columns = np.ctypeslib.as_array(table, (width[0], room[0]))[:, : count[0]]
    labels = np.ctypeslib.as_array(keys, (max(key_count[0], 1), room[0]))[: key_count[0], : count[0]]
    with contextlib.suppress(MemoryError), np.errstate(all="ignore"):
        rows, sources, weights = compressed(
            columns[:-1], columns[-1], labels, has_one_scale=scale_keys[0] == 0
        )
        if len(weights) < count[0] and np.isfinite(rows).all():
            labels[:, : len(weights)] = labels[:, sources]
            columns[:-1, : len(weights)], columns[-1, : len(weights)] = rows, weights
            count[0] = len(weights)


def compressed(
    columns: np.ndarray, counts: np.ndarray, keys: np.ndarray, has_one_scale: bool
) -> tuple[np.ndarray, ...]:
    """Fewer rows with the same cross-products in each group; for each, a row of its group and a weight."""
    unchanged = columns, np.arange(columns.shape[1]), counts
    if any(0 < np.abs(each).max() < _LEAST_SCALE for each in columns):
        return unchanged
    if len(keys) == 0:
        rows = _triangle(columns)
        return rows, np.zeros(rows.shape[1], int), np.r_[counts.sum(), np.zeros(rows.shape[1] - 1)]
    order = np.lexsort(keys)
    starts = np.flatnonzero(np.r_[True, (np.diff(keys[:, order]) != 0).any(axis=0)])
    sizes = np.diff(np.r_[starts, len(order)])
    if len(columns) > _FEW_COLUMNS and 2 * np.minimum(sizes, len(columns)).sum() > len(order):
        return unchanged  # the work, which grows with the square of the columns, would save too little
    remainder, blocks = columns[:, order], []
    groups: list[np.ndarray] = []
    for pivot, length in enumerate([_lengths(each, starts) for each in remainder]):
        # Modified Gram-Schmidt, in all groups at once. Its triangular factor is as accurate as Householder's.
        left = _lengths(remainder[pivot], starts)
        kept = ~(left <= _NEGLIGIBLE * length)
        if pivot == len(columns) - 1:  # each group needs a row, to carry its weight
            kept[np.setdiff1d(np.arange(len(starts)), np.concatenate([[], *groups]))] = True
        direction = remainder[pivot] * np.repeat(np.where(kept & (left > 0), 1 / left, 0), sizes)
        row = np.zeros((len(columns), len(starts)))
        row[pivot] = left
        for later in range(pivot + 1, len(columns)):
            row[later] = np.add.reduceat(direction * remainder[later], starts)
            remainder[later] -= direction * np.repeat(row[later], sizes)
        blocks.append(row[:, kept])
        groups.append(np.flatnonzero(kept))
    if has_one_scale:  # then what no unknown explains is one row, whatever its group
        blocks[-1], groups[-1] = np.linalg.norm(blocks[-1], axis=1, keepdims=True), np.zeros(1, int)
    group = np.concatenate(groups)
    weights = np.zeros(len(group))
    if has_one_scale:
        weights[0] = counts.sum()
    else:
        weights[np.unique(group, return_index=True)[1]] = np.add.reduceat(counts[order], starts)
    return np.concatenate(blocks, axis=1), order[starts[group]], weights


def _lengths(column: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.sqrt(np.add.reduceat(column * column, starts))


def _triangle(columns: np.ndarray) -> np.ndarray:
    step = max(_CHUNK // len(columns), 2 * len(columns))
    triangle: Any = np.empty((0, len(columns)))
    for start in range(0, columns.shape[1], step):
        triangle = np.linalg.qr(np.concatenate([triangle, columns[:, start : start + step].T]), mode="r")
    return triangle.T
