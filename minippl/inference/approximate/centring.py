"""How far to centre each effect, learnt from gradients around the mode (see `reparameterise/weights.py`).

A chain learns this from its draws, by an identity that holds only for draws of the posterior.
"""

from __future__ import annotations

import math
from itertools import compress

import numpy as np

from minippl.inference.optimize.ascent import Objective, rounding
from minippl.inference.optimize.lbfgs import Effort
from minippl.rewrites.coordinates import Coordinates
from minippl.rewrites.reparameterise.centring import Centring
from minippl.rewrites.reparameterise.weights import GRADIENT, PRECISION, READINGS, ROWS, Reading, conditional

_ROUNDS = 5
_ROUGH = Effort(gain=1e-3, gradients=300)
_MOST_PAIRS, _FEWEST_PAIRS = 128, 8  # of opposite points in a round
_MOST_NUMBERS = 2**19
_FURTHEST_TARGET = 3.0  # from the points, in standard deviations of the observation
_MOST_SCALES = 32


class Mapped:
    """The objective in the coordinates that some weights give. `u` is a point on the model's own scale."""

    def __init__(self, written: Objective, centring: Centring, weights: np.ndarray) -> None:
        self._written, self._centring, self.weights = written, centring, weights
        self.coordinates: Coordinates = centring.coordinates(
            weights, written.function, written.worker.workspace
        )
        self._objective = Objective(written.worker, self.coordinates.gradient, written.z)

    def improved(self, u: np.ndarray) -> tuple[Mapped, np.ndarray] | None:
        """With weights that suit the mode nearest to u, and that mode."""
        top = self._objective.climb(self.coordinates.enter(u, self._written.z)[None], _ROUGH)
        if top.value[0] == -math.inf:
            return None
        noise = _balanced_noise(len(u), self._written.worker.rng)
        v = top.u + np.minimum(np.sqrt(top.variance), 1) * noise
        values, gradients = self._objective.at(v)
        kept, slots, weights = values > -math.inf, np.flatnonzero(self._centring.turns), self.weights.copy()
        points = self._left(v[kept])
        reading = Reading(*self._readings(points)[:READINGS, :, slots])
        sd = conditional(reading, *weights[PRECISION:, slots])[1]
        own = (each[:, slots] for each in (points, gradients[kept], noise[kept]))
        weights[PRECISION:, slots] = _observations(reading, sd, *own)
        return Mapped(self._written, self._centring, weights), self._left(top.u)[0]

    def scales(self, u: np.ndarray) -> np.ndarray:
        """The coordinates of the unknowns on which the map's Jacobian depends, the shortest ones first."""
        written, weights = self._written, self.weights.copy()
        weights[PRECISION, weights[PRECISION] == 0] = 1.0  # or a non-centred effect would stay as it is
        mapped = Mapped(written, self._centring, weights)
        reals = (each for each in written.worker.model.unknowns if not each.is_discrete)
        parts = sorted((np.arange(len(u))[each.free].ravel() for each in reals), key=len)
        parts = [each for each in parts if not self._centring.turns[each].any()]
        v = np.tile(mapped.coordinates.enter(u, written.z), (len(parts) + 1, 1))
        for row, part in zip(v, parts, strict=False):
            row[part] += written.worker.rng.uniform(0.05, 0.1, len(part))
        values = written.at(mapped._left(v))[0]
        jacobians = mapped._objective.at(v)[0] - values
        is_scale = np.abs(jacobians - jacobians[-1]) > [rounding(each) for each in values]
        return np.array([at for part in compress(parts, is_scale) for at in part][:_MOST_SCALES], np.int64)

    def _left(self, v: np.ndarray) -> np.ndarray:
        u = np.empty(v.shape)
        self.coordinates.leave(np.ascontiguousarray(v), np.tile(self._written.z, (len(v), 1)), u)
        return u

    def _readings(self, points: np.ndarray) -> np.ndarray:
        """By figure, point and coordinate."""
        written, centring, (count, dim) = self._written, self._centring, points.shape
        found, passes = np.zeros((count, ROWS, dim + 1)), int(centring.turns.max())
        found[:, GRADIENT, :dim] = written.at(points)[1]
        for u, rows in zip(points, found, strict=True):
            centring.inverse(
                written.worker.workspace, u, written.z, np.empty(dim), self.weights, rows, 0.0, passes
            )
        return found.swapaxes(0, 1)


def best_centred(written: Objective, centring: Centring, u: np.ndarray) -> tuple[Mapped, np.ndarray] | None:
    """With its mode. It starts with no centring, since the mode of a centred hierarchy is down its funnel."""
    weights = np.stack([centring.turns, *np.zeros((2, len(u) + 1))])
    found: tuple[Mapped, np.ndarray] | None = Mapped(written, centring, weights), u
    for _ in range(_ROUNDS):
        found = found and found[0].improved(found[1])
    return found


def _balanced_noise(dim: int, rng: np.random.Generator) -> np.ndarray:
    """Standard normal rows in opposite pairs, with orthogonal columns if there are enough rows."""
    half = rng.standard_normal((min(max(_MOST_NUMBERS // dim, _FEWEST_PAIRS), _MOST_PAIRS), dim))
    if dim <= len(half):
        half = np.linalg.qr(half)[0] * math.sqrt(len(half))
    return np.vstack([half, -half])


def _observations(
    reading: Reading, sd: np.ndarray, values: np.ndarray, gradients: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """The precision and the target of each element, from the pull that the rest of the model has on it.

    The pull is regressed on what is observed. The element's own noise is the instrument, since whatever else
    moves the pull may move the element too.
    """
    is_given = np.isfinite(reading.pull)
    pull = np.where(is_given, reading.pull, (gradients / sd - reading.score) / reading.multiplier)
    seen = reading.shift + reading.multiplier * values
    instrument = np.where(is_given, seen, noise)
    instrument -= instrument.sum(axis=0) / len(seen)
    centre, mean_pull = seen.sum(axis=0) / len(seen), pull.sum(axis=0) / len(seen)
    precision = (instrument * (mean_pull - pull)).sum(axis=0) / (instrument * (seen - centre)).sum(axis=0)
    reach = _FURTHEST_TARGET / np.sqrt(precision)
    target = centre + np.clip(mean_pull / precision, -reach, reach)
    return np.where((precision > 0) & np.isfinite(precision + target), [precision, target], 0.0)
