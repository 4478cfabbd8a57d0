"""Data that have been checked against a model's data block."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Dataset(NamedTuple):
    """The variables of a data block. A tuple `t` is held as its leaves, "t.1", "t.2" and so on."""

    values: dict[str, np.ndarray]  # private and read-only; int64 or float64; by rows, or by columns
    missing: dict[
        str, np.ndarray
    ]  # a mask for each variable with missing elements, where `values` has NaN or 0
    labels: dict[str, list[str]]  # by the name of a size: what the indices from 1 to that size stand for
    notes: tuple[str, ...] = ()  # how the files were read, for `check` to print
    warnings: tuple[str, ...] = ()  # what had to be guessed
    sorted_sizes: tuple[str, ...] = ()  # those whose labels are in an order that nobody chose
    seed: int = 0  # of the random numbers in transformed data

    def remarking(self, notes: Iterable[str] = (), warnings: Iterable[str] = ()) -> Dataset:
        return self._replace(
            notes=tuple(dict.fromkeys([*self.notes, *notes])),
            warnings=tuple(dict.fromkeys([*self.warnings, *warnings])),
        )
