"""Operations on long columns of integers that NumPy lacks."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)  # of SplitMix64


def hashed(columns: Iterable[np.ndarray], count: int) -> np.ndarray:
    """64 bits for each row. Among a million distinct rows, two agree about once in 40 million times."""
    found = np.full(count, 0x9E3779B97F4A7C15, np.uint64)
    for column in columns:
        found += column.astype(np.int64, copy=False).view(np.uint64)
        for shift, multiplier in zip((30, 27), _MULTIPLIERS, strict=True):
            found ^= found >> np.uint64(shift)
            found *= multiplier
        found ^= found >> np.uint64(31)
    return found.view(np.int64)


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each key first stands, in that order, and the number of each among them."""
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return firsts[order], inverse(order)[numbers]


def inverse(order: np.ndarray) -> np.ndarray:
    found = np.empty_like(order)
    found[order] = np.arange(len(order))
    return found


def starts_of(sizes: np.ndarray) -> np.ndarray:
    """Of consecutive stretches, with the end of the last."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def expand(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each place in consecutive stretches, its stretch and its position in that."""
    stretch = np.repeat(np.arange(len(sizes)), sizes)
    return stretch, np.arange(len(stretch)) - starts_of(sizes)[stretch]


def sums_by(group: np.ndarray, words: np.ndarray, count: int) -> np.ndarray:
    """They wrap around, so sums of hashes are hashes of sets."""
    found = np.zeros(count, np.int64)
    np.add.at(found, group, words)
    return found


def components(count: int, firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """For each vertex of a graph with these edges, the least that it is connected to."""
    labels = np.arange(count)
    while len(firsts):
        firsts, seconds = labels[firsts], labels[seconds]
        firsts, seconds = (each[firsts != seconds] for each in (firsts, seconds))
        np.minimum.at(labels, np.maximum(firsts, seconds), np.minimum(firsts, seconds))
        while (labels != (further := labels[labels])).any():
            labels = further
    return labels
