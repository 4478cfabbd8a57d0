"""A distribution to fit to a posterior: a mixture of Student-t distributions, with tables for the ints."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from minippl.inference.batches import Points

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

FEW_VALUES = 32
_MOST_COMPONENTS = 8
_ROUNDS = 12
_GUARD_SHARE = 0.08
_LARGEST_INT = 2.0**31 - 1


class Space:
    """Where a mixture lives. An int with few values is a label, which indexes one long table.

    Any other int joins the reals, spread evenly over the unit interval around it. That keeps every integral.
    """

    def __init__(self, model: Bound) -> None:
        sizes = model.discrete_upper.astype(float) - model.discrete_lower + 1
        self._dim, self._is_label = model.dim, sizes <= FEW_VALUES
        self.sizes = sizes[self._is_label].astype(np.int64)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self._shift = self.starts - model.discrete_lower[self._is_label]
        self.dim = model.dim + int(np.count_nonzero(~self._is_label))
        self.even_table = np.repeat(1 / self.sizes, self.sizes)

    def enter(self, points: Points, rng: np.random.Generator) -> Points:
        wide = points.z[:, ~self._is_label]
        reals = np.hstack([points.u, wide + rng.uniform(-0.5, 0.5, wide.shape)])
        return Points(reals, points.z[:, self._is_label] + self._shift)

    def table_at(self, z: np.ndarray) -> np.ndarray:
        """A table that all but fixes the labels at their values in `z`."""
        table = 1e-3 * self.even_table
        table[z[self._is_label] + self._shift] += 1 - 1e-3
        return table

    def leave(self, sample: Points) -> Points:
        z = np.empty((len(sample.u), len(self._is_label)), np.int64)
        z[:, self._is_label] = sample.z - self._shift
        z[:, ~self._is_label] = np.rint(np.clip(sample.u[:, self._dim :], -_LARGEST_INT, _LARGEST_INT))
        return Points(np.ascontiguousarray(sample.u[:, : self._dim]), z)


class Component(NamedTuple):
    weight: float
    mean: np.ndarray
    factor: np.ndarray  # factor @ factor.T is the scale matrix
    freedom: float
    table: np.ndarray  # the chances of each label's values

    def log_density(self, sample: Points) -> np.ndarray:
        """With its weight."""
        dim, freedom = len(self.mean), self.freedom
        whitened = (sample.u - self.mean) @ np.linalg.inv(self.factor).T
        constant = math.lgamma((freedom + dim) / 2) - math.lgamma(freedom / 2) + math.log(self.weight)
        constant -= dim / 2 * math.log(freedom * math.pi) + np.linalg.slogdet(self.factor)[1]
        falloff = (freedom + dim) / 2 * np.log1p(np.einsum("ij,ij->i", whitened, whitened) / freedom)
        return constant - falloff + np.log(self.table)[sample.z].sum(axis=1)

    def draw(self, space: Space, count: int, rng: np.random.Generator) -> Points:
        stretch = np.sqrt(self.freedom / rng.chisquare(self.freedom, (count, 1)))
        reals = self.mean + stretch * (rng.standard_normal((count, space.dim)) @ self.factor.T)
        # Each label's chances add up to 1, so label j owns the stretch from j to j + 1 of the running sum.
        chances = np.arange(len(space.sizes)) + rng.random((count, len(space.sizes)))
        labels = np.searchsorted(np.cumsum(self.table), chances)
        return Points(reals, np.clip(labels, space.starts, space.starts + space.sizes - 1))

    def refitted(self, space: Space, sample: Points, weights: np.ndarray) -> Component:
        """With the weighted points' moments, shrunk towards its own as far as the points are few."""
        weight = weights.sum()
        weights = weights / weight
        size = 1 / (weights @ weights)
        trust, mean = size / (size + space.dim + 1), weights @ sample.u
        rows = np.sqrt(trust * weights * (1 - 1 / self.freedom))[:, None] * (sample.u - mean)
        factor = square_root(rows.T @ rows + (1 - trust) * self.factor @ self.factor.T, mean)
        counts = np.bincount(sample.z.ravel(), np.repeat(weights, sample.z.shape[1]), len(self.table))
        table = (size * counts + space.even_table) / (size + 1)
        return Component(weight, mean, factor, self.freedom, table)


def square_root(covariance: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """A Cholesky factor, even where the covariance is singular or has overflowed."""
    if not np.isfinite(covariance).all():
        return 1e100 * np.eye(len(mean))
    floor = 1e-12 * np.diag(covariance) + np.square(1e-15 * mean) + 1e-200
    return np.linalg.cholesky(covariance + np.diag(floor))


def freedom_for(space: Space) -> float:
    """Heavy tails waste more draws the more dimensions there are."""
    return 5 + space.dim / 2


class Mixture:
    def __init__(self, space: Space, components: Sequence[Component]) -> None:
        total = sum(each.weight for each in components)
        self.space, self.components = space, [c._replace(weight=c.weight / total) for c in components]

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        sample = Points(np.empty((count, self.space.dim)), np.empty((count, len(self.space.sizes)), np.int64))
        owners = rng.choice(len(self.components), count, p=[each.weight for each in self.components])
        for position, component in enumerate(self.components):
            rows = np.flatnonzero(owners == position)
            sample.u[rows], sample.z[rows] = component.draw(self.space, len(rows), rng)
        return sample

    def log_density(self, sample: Points) -> np.ndarray:
        return self._shares(sample)[0]

    def _shares(self, sample: Points) -> tuple[np.ndarray, np.ndarray]:
        """The log density, and each component's share of it."""
        terms = np.array([each.log_density(sample) for each in self.components])
        top = terms.max(axis=0)
        shares = np.exp(terms - top)
        total = shares.sum(axis=0)
        return top + np.log(total), np.nan_to_num(shares / total)

    def refitted(self, sample: Points, weights: np.ndarray) -> Mixture:
        """One step of expectation-maximisation. A component that explains next to nothing is dropped."""
        pairs = zip(self.components, self._shares(sample)[1] * weights, strict=True)
        kept = [each.refitted(self.space, sample, own) for each, own in pairs if own.sum() > 1e-9]
        return Mixture(self.space, kept) if kept else self

    def guarded(self) -> Mixture:
        """With a wide, heavy-tailed copy of each component, which keeps importance weights bounded."""
        widening = 1 + 2 / math.sqrt(self.space.dim + 3)
        evenness = 2 / (len(self.space.sizes) + 3)
        copies = [
            Component(
                _GUARD_SHARE * (each.weight + 1 / len(self.components)) / 2, each.mean,
                widening * each.factor, 2.0, (1 - evenness) * each.table + evenness * self.space.even_table,
            )
            for each in self.components
        ]  # fmt: skip
        return Mixture(self.space, [*self.components, *copies])


def fit_mixture(
    space: Space, sample: Points, rng: np.random.Generator, most: int = _MOST_COMPONENTS
) -> Mixture:
    """To equally weighted points, with as many components as they can support."""
    count, spread = len(sample.u), sample.u.std(axis=0)
    parameters = 5 + space.dim * (space.dim + 3) // 2 + len(space.even_table) - len(space.sizes)
    owners, distances = np.zeros(count, int), np.full(count, 1e300)
    for position in range(max(1, min(most, count // (4 * parameters)))):  # as in k-means++
        if not distances.sum() > 0:
            break
        centre = sample.take(rng.choice(count, p=distances / distances.sum()))
        apart = np.nansum(np.square((sample.u - centre.u) / spread), axis=1) + (sample.z != centre.z).sum(
            axis=1
        )
        owners[apart < distances], distances = position, np.minimum(apart, distances)
    mean = sample.u.mean(axis=0)
    first = Component(1, mean, square_root(np.diag(spread**2), mean), freedom_for(space), space.even_table)
    mixture = Mixture(
        space, [first.refitted(space, sample, (owners == k) / count) for k in np.unique(owners)]
    )
    # Every round takes the scale further from the diagonal, which only enough points can justify.
    for _ in range(_ROUNDS if owners.any() else min(4, count // (20 * space.dim + 1))):
        mixture = mixture.refitted(sample, np.full(count, 1 / count))
    return mixture
