"""The stretches of values over which counts with no bound are summed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

UNBOUNDED = 2**31  # a bound beyond this is none
_FIRST_WIDTH = 24
_DEVIATIONS, _LEAST_MARGIN = 5, 3  # between the values that a trial drew and a window's end
_RIM = 0.1  # the share of a window, at each open end, that no draw may reach


@dataclass(frozen=True, eq=False)
class Windows:
    """For each element of z, the range that it has, and the part of it that is summed over."""

    least: np.ndarray
    most: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def first(cls, least: np.ndarray, most: np.ndarray, is_count: np.ndarray) -> Windows:
        lower = np.where(least < -UNBOUNDED, np.minimum(most, _FIRST_WIDTH // 2) - _FIRST_WIDTH, least)
        return cls(least, most, lower, np.where(is_count, np.minimum(lower + _FIRST_WIDTH, most), most))

    @property
    def is_open(self) -> np.ndarray:
        return (self.lower > self.least) | (self.upper < self.most)

    @property
    def key(self) -> bytes:
        return self.lower.tobytes() + self.upper.tobytes()

    def _reaching(self, lower: np.ndarray, upper: np.ndarray) -> Windows:
        lower, upper = np.where(self.is_open, lower, self.lower), np.where(self.is_open, upper, self.upper)
        return Windows(self.least, self.most, np.maximum(lower, self.least), np.minimum(upper, self.most))

    def only(self, wanted: np.ndarray) -> Windows:
        """The other elements get one value."""
        return Windows(*(each * wanted for each in (self.least, self.most, self.lower, self.upper)))

    def at(self, elements: np.ndarray) -> Windows:
        return Windows(*(each[elements] for each in (self.least, self.most, self.lower, self.upper)))

    def widened(self, factor: float) -> Windows:
        return self.extended(
            np.ceil((factor - 1) * (self.upper - self.lower) * self.is_open).astype(np.int64)
        )

    def extended(self, more: np.ndarray | int) -> Windows:
        return self._reaching(self.lower - more, self.upper + more)

    def around(self, z: np.ndarray, share: float = 1) -> Windows:
        """With room to spare on both sides of these draws. A count's tail is longer the larger it is."""
        spread = np.maximum(z.std(axis=0), 0.5)
        margin = np.ceil(share * _DEVIATIONS * spread + _LEAST_MARGIN).astype(np.int64)
        return self._reaching(z.min(axis=0) - margin, z.max(axis=0) + margin)

    def spanning(self, places: Iterable[slice]) -> Windows:
        """In each place they run from the least value, if there is one, to the highest end of any."""
        lower, upper = self.lower.copy(), self.upper.copy()
        for place in (each for each in places if self.is_open[each].any()):
            lower[place] = np.where(self.least[place] < -UNBOUNDED, lower[place].min(), self.least[place])
            upper[place] = upper[place][self.is_open[place]].max()
        return self._reaching(lower, np.maximum(upper, self.upper))

    def is_at_rim(self, z: np.ndarray) -> np.ndarray:
        """For each element of each draw."""
        rim = np.ceil(_RIM * (self.upper - self.lower) * self.is_open)
        is_low = (z < self.lower + rim) & (self.lower > self.least)
        return is_low | ((z > self.upper - rim) & (self.upper < self.most))
