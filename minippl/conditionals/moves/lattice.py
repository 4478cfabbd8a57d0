"""Good whole steps under a normal approximation in which some coordinates are ints."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

_SLOW = 5.0  # sweeps, for single changes to forget where they were along a direction
_LEAST_EIGENVALUE = 1e-7
_LEAST_GAIN = 2.5  # in squared length, over the longest single change that a vector is made of
_MOST_ROUNDS = 12


class Lattice:
    """The first `reals` coordinates are real. Where the ints are given, they follow at their best."""

    def __init__(self, curvature: np.ndarray, reals: int) -> None:
        self._scales, self._reals = np.sqrt(np.diag(curvature)), reals
        values, self._vectors = np.linalg.eigh(curvature / np.outer(self._scales, self._scales))
        # At a single point, a flat direction may as well curve slightly the wrong way.
        self._values = np.maximum(np.abs(values), _LEAST_EIGENVALUE)
        precision = (self._vectors * self._values) @ self._vectors.T * np.outer(self._scales, self._scales)
        self._follow = -np.linalg.solve(precision[:reals, :reals], precision[:reals, reals:])
        metric = precision[reals:, reals:] + precision[reals:, :reals] @ self._follow
        self._basis, self._gram = _reduced(metric)
        self._singles = np.diag(precision)[reals:]

    def slow_directions(self, most: int) -> Iterator[tuple[np.ndarray, float]]:
        """Each is one standard deviation long, and comes with the sweeps that it would take to cross."""
        for k in np.argsort(self._values)[:most]:
            if self._values[k] < 1 / _SLOW:
                yield self._vectors[:, k] / self._scales / np.sqrt(self._values[k]), 1 / self._values[k]

    def short_vectors(self) -> Iterator[np.ndarray]:
        """Changes of a few ints that cost far less than changing each alone."""
        lengths = np.diag(self._gram)
        gains = ((self._basis != 0) * self._singles).max(axis=1) / lengths
        for k in np.argsort(-gains, kind="stable")[: np.count_nonzero(gains > _LEAST_GAIN)]:
            yield self._completed(self._basis[k])

    def reduced_axes(self) -> np.ndarray:
        """Each real alone, and then the reduced basis of the ints."""
        axes = np.eye(len(self._scales))
        axes[self._reals :, self._reals :] = self._basis
        return axes

    def nearest(self, targets: np.ndarray) -> np.ndarray:
        """For each row, a whole step near it. Each rounding makes up for the earlier ones (Babai, 1986)."""
        factor = np.linalg.cholesky(self._gram + 1e-9 * np.diag(np.diag(self._gram)))
        wanted = np.linalg.solve(self._basis.T, targets[:, self._reals :].T)
        errors = np.zeros_like(wanted)
        for i in reversed(range(len(wanted))):
            errors[i] = np.round(wanted[i] - factor[i + 1 :, i] @ errors[i + 1 :] / factor[i, i]) - wanted[i]
        return self._completed(np.round(wanted + errors).T @ self._basis)

    def _completed(self, ints: np.ndarray) -> np.ndarray:
        return np.concatenate([ints @ self._follow.T, ints], axis=-1)


def _reduced(metric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A basis of the whole steps in which no vector shortens another, and its Gram matrix."""
    basis, gram = np.eye(len(metric)), metric.copy()
    for _ in range(_MOST_ROUNDS):
        has_changed = False
        for i in range(len(gram)):
            multiples = np.round(gram[i] / gram.diagonal())
            multiples[i] = 0
            savings = multiples * (2 * gram[i] - multiples * gram.diagonal())
            j = savings.argmax()
            if 0.1 * gram[i, i] < savings[j] < gram[i, i]:
                basis[i] -= multiples[j] * basis[j]
                gram[i] -= multiples[j] * gram[j]
                gram[:, i] -= multiples[j] * gram[:, j]
                has_changed = True
        if not has_changed:
            break
    return basis, gram
