"""The mixture that `laplace` and `pathfinder` draw from: their normals, with heavier tails."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# Along each scale of a hierarchy: how far some of the draws are stretched, and their share of all.
_STRETCHES, _SHARES = np.array([2.5, 7.0]), np.array([0.25, 0.1])


class Normal(NamedTuple):
    """Once each coordinate is divided by its `scale`, it is standard but along the orthonormal `axes`."""

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray  # (dim, rank)
    factor: np.ndarray  # of the covariance along them

    @property
    def log_volume(self) -> float:
        return float(np.log(self.scale).sum() + np.linalg.slogdet(self.factor)[1])

    def coloured(self, white: np.ndarray) -> np.ndarray:
        return self.mean + self.scale * self._mapped(white, self.factor)

    def whitened(self, u: np.ndarray) -> np.ndarray:
        return self._mapped((u - self.mean) / self.scale, np.linalg.inv(self.factor))

    def directions(self, places: np.ndarray) -> np.ndarray:
        """For each of these coordinates, the unit row of white noise that moves it most."""
        rows = self._mapped(1.0 * (places[:, None] == np.arange(len(self.mean))), self.factor.T)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def _mapped(self, rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        return rows + rows @ self.axes @ (self.axes @ (matrix - np.eye(len(matrix)))).T


class Proposal:
    """Student's tails tame the weights of a skewed target, but with many unknowns they must be light.

    The log of a scale has a long tail however many effects there are. So some draws are stretched along one
    of the `scales`, which lets the weights, and Pareto k, see what is there.
    """

    def __init__(self, normals: Sequence[Normal], shares: np.ndarray, scales: np.ndarray) -> None:
        self._normals, self._shares, self._dim = normals, shares, len(normals[0].mean)
        self._freedom = 4.0 + 2 * self._dim
        # Each normal has a variant for each scale and stretch, and a last one that is plain.
        self._stretches = np.append(np.tile(_STRETCHES, len(scales)), 1.0)
        chances = np.tile(_SHARES, len(scales)) / max(len(scales), 1)
        self._chances = np.append(chances, 1 - chances.sum())
        self._directions = [
            np.vstack([each.directions(scales).repeat(len(_STRETCHES), axis=0), np.zeros(self._dim)])
            for each in normals
        ]

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        u = rng.standard_normal((count, self._dim))
        u *= np.sqrt(self._freedom / rng.chisquare(self._freedom, (count, 1)))
        chosen = rng.choice(len(self._normals), count, p=self._shares)
        for position, (normal, directions) in enumerate(zip(self._normals, self._directions, strict=True)):
            white = u[chosen == position]
            variants = rng.choice(len(directions), len(white), p=self._chances)
            along = directions[variants]
            white += ((self._stretches[variants] - 1) * np.vecdot(white, along))[:, None] * along
            u[chosen == position] = normal.coloured(white)
        return u

    def log_density(self, u: np.ndarray) -> np.ndarray:
        freedom, dim, terms = self._freedom, self._dim, []
        for normal, share, directions in zip(self._normals, self._shares, self._directions, strict=True):
            white = normal.whitened(u)
            undone = (1 - self._stretches[:, None] ** -2) * np.square(directions @ white.T)
            squares = np.vecdot(white, white) - undone
            heights = np.log(share * self._chances / self._stretches) - normal.log_volume
            terms.append(heights[:, None] - (freedom + dim) / 2 * np.log1p(squares / freedom))
        constant = math.lgamma((freedom + dim) / 2) - math.lgamma(freedom / 2)
        return constant - dim / 2 * math.log(freedom * math.pi) + np.logaddexp.reduce(np.vstack(terms))
