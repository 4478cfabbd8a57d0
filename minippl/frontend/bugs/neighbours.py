"""The map of an intrinsic autoregression, from WinBUGS's lists of neighbours."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from minippl.errors import DataError
from minippl.frontend.bugs.order import components
from minippl.frontend.bugs.syntax import Relation


def pairs_of(
    relation: Relation, adjacent: np.ndarray, weights: np.ndarray, counts: np.ndarray
) -> Sequence[np.ndarray]:
    if (
        not len(adjacent) == len(weights) == counts.sum()
        or not np.isin(adjacent, np.arange(len(counts)) + 1).all()
    ):
        hint = "adj lists each area's neighbours in turn, with one weight each, and num counts them."
        raise DataError("the neighbours of `car.normal` do not fit together", relation.span, hint)
    first, second = np.repeat(np.arange(len(counts)), counts.astype(int)), adjacent.astype(int) - 1
    listed = dict(zip(zip(first.tolist(), second.tolist(), strict=True), weights.tolist(), strict=True))
    for (i, j), weight in listed.items():
        if listed.get((j, i)) != weight:
            message = (
                f"area {i + 1} has the neighbour {j + 1}, but not the other way round with the same weight"
            )
            raise DataError(message, relation.span)
    return first[first < second], second[first < second], weights[first < second]


def count_islands(areas: int, first: np.ndarray, second: np.ndarray) -> int:
    neighbours: dict[int, list[int]] = {each: [] for each in range(areas)}
    for i, j in zip(first.tolist(), second.tolist(), strict=True):
        neighbours[i].append(j)
        neighbours[j].append(i)
    return len(components(neighbours))
