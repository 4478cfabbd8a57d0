"""The cells of a grid. They cover the whole unconstrained space, and are narrow where the mass is."""

from __future__ import annotations

import math

import numpy as np

from minippl.inference.batches import Points
from minippl.inference.particles.mixture import Mixture, square_root

_SPREAD = 2.5  # an axis has half its cells within this many standard deviations of a mode


class Axes:
    """The posterior's principal coordinates, each mapped to (0, 1) by a Cauchy mixture's CDF.

    The stretch is smooth and flattens the tails, so the midpoint rule converges faster than any power.
    """

    def __init__(self, mixture: Mixture | None, dim: int) -> None:
        self.dim, self._origin, self._factor = dim, np.zeros(dim), np.eye(dim)
        if mixture is None:
            return
        weights = np.array([each.weight for each in mixture.components])
        means = np.array([each.mean[:dim] for each in mixture.components])
        factors = np.array([each.factor[:dim] for each in mixture.components])
        self._origin = weights @ means
        within = np.einsum("k,kij,klj->il", weights, factors, factors)
        self._factor = square_root(within, self._origin)
        inverse = np.linalg.inv(self._factor)
        self._centres = inverse @ (means - self._origin).T  # a row for each axis
        self._scales = _SPREAD * np.linalg.norm(inverse @ factors, axis=2).T
        self._weights = np.sqrt(weights) / np.sqrt(weights).sum()  # a minor mode needs cells too

    def stretch(self, axis: int, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The principal coordinate at each share of an axis, and the log of its derivative."""
        centres, scales = self._centres[axis], self._scales[axis]
        each = centres + scales * np.tan(math.pi * (shares[:, None] - 0.5))
        low, high = each.min(axis=1), each.max(axis=1)
        for _ in range(64 if len(centres) > 1 else 1):
            middle = (low + high) / 2
            distances = (middle[:, None] - centres) / scales
            is_low = 0.5 + np.arctan(distances) @ self._weights / math.pi < shares
            low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
        return middle, -np.log(1 / (math.pi * scales * (1 + distances**2)) @ self._weights)

    def place(self, principal: np.ndarray) -> np.ndarray:
        return self._origin + principal @ self._factor.T

    def principal(self, u: np.ndarray) -> np.ndarray:
        return (u - self._origin) @ np.linalg.inv(self._factor).T

    @property
    def log_volume(self) -> float:
        return float(np.log(np.diag(self._factor)).sum())


class Lattice:
    """Numbered cells: `steps` on each real axis, for each value of the ints from `lower` to `upper`."""

    def __init__(self, axes: Axes, steps: int, lower: np.ndarray, upper: np.ndarray) -> None:
        self.axes, self.steps, self.lower, self.upper = axes, steps, lower, upper
        self._sizes = [*[steps] * axes.dim, *(upper - lower + 1).tolist()]
        self.count = math.prod(self._sizes)
        self._middles = [axes.stretch(axis, (np.arange(steps) + 0.5) / steps) for axis in range(axes.dim)]

    def _indices(self, cells: np.ndarray) -> np.ndarray:
        indices = np.empty((len(cells), len(self._sizes)), np.int64)
        for axis, size in enumerate(self._sizes):
            cells, indices[:, axis] = np.divmod(cells, size)
        return indices

    def middles(self, cells: np.ndarray) -> tuple[Points, np.ndarray]:
        """The middle of each cell, and the log of its volume."""
        indices, dim = self._indices(cells), self.axes.dim
        principal = np.empty((len(cells), dim))
        log_volumes = np.full(len(cells), self.axes.log_volume - dim * math.log(self.steps))
        for axis, (places, log_slopes) in enumerate(self._middles):
            principal[:, axis] = places[indices[:, axis]]
            log_volumes += log_slopes[indices[:, axis]]
        return Points(self.axes.place(principal), indices[:, dim:] + self.lower), log_volumes

    def anywhere_in(self, cells: np.ndarray, rng: np.random.Generator) -> Points:
        indices, dim = self._indices(cells), self.axes.dim
        principal = (indices[:, :dim] + rng.random((len(cells), dim))) / self.steps
        for axis in range(dim):
            principal[:, axis] = self.axes.stretch(axis, principal[:, axis])[0]
        return Points(self.axes.place(principal), indices[:, dim:] + self.lower)
