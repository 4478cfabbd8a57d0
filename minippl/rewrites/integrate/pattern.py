"""The sparsity of the Cholesky factor of a precision matrix, from the elements that each term reads."""

from __future__ import annotations

import heapq
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from minippl.graph.ground import Lists


class Pattern(NamedTuple):
    """Elements are numbered in the order of elimination. Each one's later neighbours are all linked."""

    order: np.ndarray  # their numbers before
    starts: np.ndarray  # of each one's list in `neighbours`
    neighbours: np.ndarray  # rising within a list
    colours: np.ndarray  # no two neighbours share one

    @property
    def width(self) -> int:
        """The size of the largest clique, which is also the number of colours."""
        return int(self.colours.max()) + 1

    @property
    def is_repeat(self) -> np.ndarray:
        """For each element, 1 if the next one has the same neighbours, as a level's effects often do."""
        lists = [each.tobytes() for each in np.split(self.neighbours, self.starts[1:-1])]
        return np.array([*(a == b for a, b in pairwise(lists)), False], np.int64)


def dense(count: int) -> Pattern:
    rows, columns = np.triu_indices(count, 1)
    order = np.arange(count)
    return Pattern(order, np.searchsorted(rows, np.arange(count + 1)), columns.astype(np.int64), order)


def pattern_of(reads: Lists, count: int, widest: int) -> Pattern | None:
    """By least degree first. None if some clique would have more than `widest` elements."""
    if np.diff(reads.starts).max(initial=0) > widest:
        return None
    linked: list[set[int]] = [set() for _ in range(count)]
    for first, second in _pairs(reads, count):
        linked[first].add(second)
        linked[second].add(first)
    queue = [(len(each), element) for element, each in enumerate(linked)]
    heapq.heapify(queue)
    place: dict[int, int] = {}
    while queue:
        degree, element = heapq.heappop(queue)
        if element in place or degree != len(linked[element]):
            continue
        if degree >= widest:
            return None
        place[element] = len(place)
        for other in linked[element]:
            linked[other] |= linked[element]
            linked[other] -= {element, other}
            heapq.heappush(queue, (len(linked[other]), other))
    lists = [sorted(place[other] for other in linked[element]) for element in place]
    colours = [0] * count
    for element in reversed(range(count)):
        taken = {colours[other] for other in lists[element]}
        colours[element] = next(each for each in range(widest) if each not in taken)
    starts = np.cumsum([0, *map(len, lists)])
    neighbours = [other for each in lists for other in each]
    return Pattern(*(np.array(each, np.int64) for each in (list(place), starts, neighbours, colours)))


def _pairs(reads: Lists, count: int) -> list[tuple[int, int]]:
    terms, elements, codes = reads.terms, reads.elements, np.empty(0, np.int64)
    for gap in range(1, int(np.diff(reads.starts).max(initial=0))):
        is_shared = (terms[gap:] == terms[:-gap]) & (elements[gap:] != elements[:-gap])
        codes = np.union1d(codes, (elements[gap:] * count + elements[:-gap])[is_shared])
    return [divmod(each, count) for each in codes.tolist()]
