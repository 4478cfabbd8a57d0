"""Dividing an unknown's units into colours, so that no two of one colour share a term."""

from __future__ import annotations

import numpy as np


def is_chain(pairs: np.ndarray) -> bool:
    return bool((np.abs(pairs[:, 0] - pairs[:, 1]) == 1).all())


def colour(pairs: np.ndarray | None, count: int) -> np.ndarray:
    """The colour of each unit: the first that none of its earlier neighbours has."""
    if pairs is None:
        return np.arange(count)
    if is_chain(pairs):
        return np.arange(count) % (2 if len(pairs) else 1)
    later, earlier = np.divmod(np.unique(pairs.max(axis=1) * count + pairs.min(axis=1)), count)
    starts, neighbours = np.searchsorted(later, np.arange(count + 1)).tolist(), earlier.tolist()
    colours = [0] * count
    for unit in range(count):
        taken = {colours[each] for each in neighbours[starts[unit] : starts[unit + 1]]}
        colours[unit] = next(each for each in range(count) if each not in taken)
    return np.array(colours)
