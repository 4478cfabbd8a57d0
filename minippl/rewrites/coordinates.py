"""Coordinates that a chain of NUTS may move in instead of u. The base class is u itself."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from minippl.lowering.program import Lowered
from minippl.lowering.syntax import names_read

POINT = np.empty(0), np.empty(0, np.int64)  # stands for `(u, z)` where only their types matter


def read_by_transforms(lowered: Lowered) -> set[str]:
    """The variables in bounds, offsets and multipliers, whose part in u the factor graph does not show."""
    declared = [each.leaf.declared for each in lowered.unknowns.values()]
    ends = (end for each in declared for end in (each.lower, each.upper, each.offset, each.multiplier))
    return names_read(filter(None, ends))


class Addressed(Protocol):
    """A native closure."""

    address: int


class Recent(NamedTuple):
    """A stretch of warm-up, in the coordinates that it was made in."""

    draws: np.ndarray  # a row for each, the newest last
    gradients: np.ndarray
    steps: float  # leapfrogs for each draw
    diverged: int


class Coordinates:
    cost = 1.0  # of a leapfrog, roughly, as a multiple of one in u
    log_volume = 0.0  # what to add to a chain's estimate of its region's mass, to compare it with one in u

    def __init__(self, gradient: Addressed) -> None:
        self.gradient = gradient  # `(v, z, gradient)`

    def enter(self, u: np.ndarray, z: np.ndarray) -> np.ndarray:
        return u

    def leave(self, v: np.ndarray, z: np.ndarray, u: np.ndarray) -> None:
        """Fill each row of u. This may use the chain's random numbers."""
        u[:] = v

    def around(self, update: Addressed) -> Addressed:
        """A closure `(v, z)` that does what the closure `(u, z)` does."""
        return update
