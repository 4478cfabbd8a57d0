"""Metropolis moves for a cloud of particles at one temperature. Each half is guided by the other."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.native import native
from minippl.compiler.ir.arrays import Stored, empty, total
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.nodes import INT
from minippl.compiler.ir.ops import exp, log1p, select, sqrt
from minippl.inference.batches import Worker
from minippl.inference.particles.mixture import square_root
from minippl.inference.starts import UNBOUNDED
from minippl.library.random import exponential, gamma, normal, uniform

BASE, GAIN = range(2)
_FREEDOM = 8.0
_FEW_VALUES = 16
_MIXED = 0.5  # the correlation with the start below which the particles have moved enough; squared at the end
_ACCEPTANCE = 0.3


class Cloud(NamedTuple):
    """A particle's log density is `levels[BASE] + temperature * levels[GAIN]`."""

    u: Any
    z: Any
    levels: Any

    def take(self, rows: Any) -> Cloud:
        return Cloud(self.u[rows], self.z[rows], self.levels[rows])


class Path(NamedTuple):
    """From the prior, if `function` is the model's `parts`; or else from independent Cauchy distributions."""

    function: Any
    centres: Any = None  # of the reals and then the ints
    inverse_scales: Any = None


class _Guide(NamedTuple):
    u: Any
    z: Any
    mean: Any
    factor: Any
    inverse: Any
    lower: Any
    upper: Any


class Mover:
    def __init__(self, worker: Worker, path: Path, most_sweeps: int) -> None:
        self._worker, self._path, self._most_sweeps = worker, path, most_sweeps
        self._step, self.sweeps = 0.7, 0

    def mix(self, cloud: Cloud, temperature: float) -> float:
        """Move until the particles forget where they were, or stop forgetting. Gives the correlation left."""
        middle = len(cloud.u) // 2
        halves = cloud.take(slice(middle)), cloud.take(slice(middle, None))
        # A proposal fitted to the very particles that it moves would bias the evidence.
        guides = [self._guide(each) for each in reversed(halves)]
        start, done, memories = _traits(cloud), 0, [1.0, 1.0]
        enough = _MIXED if temperature < 1 else _MIXED**2
        while done < self._most_sweeps:
            sweeps, accepted = min(max(2, done // 2), self._most_sweeps - done), 0.0
            for half, guide in zip(halves, guides, strict=True):
                arguments = self._path, float(temperature), half, guide, self._step, sweeps
                accepted += native(_sweep)(self._worker.workspace, *arguments)
                self._worker.check()
            rate = accepted / (sweeps * len(cloud.u))
            self._step = min(max(self._step * math.exp(1.5 * (rate - _ACCEPTANCE)), 0.02), 1.5)
            done += sweeps
            memories.append(float((start * _traits(cloud)).mean(axis=0).max()))
            # Slow mixing gains as much again in twice the time. Separate modes never do.
            if memories[-1] < enough or (done > 10 and 1 - memories[-1] < 1.15 * (1 - memories[-3])):
                break
        self.sweeps += done
        return memories[-1]

    def _guide(self, half: Cloud) -> _Guide:
        model, (count, dim) = self._worker.model, half.u.shape
        mean = half.u.mean(axis=0)
        covariance = (half.u - mean).T @ (half.u - mean) / count
        doubt = min(1.0, 2 * dim / count) ** 4
        factor = square_root((1 - doubt) * covariance + doubt * np.diag(np.diag(covariance)), mean)
        ranges = np.maximum(model.discrete_lower, -UNBOUNDED), np.minimum(model.discrete_upper, UNBOUNDED)
        return _Guide(half.u.copy(), half.z.copy(), mean, factor, np.linalg.inv(factor), *ranges)


def _traits(cloud: Cloud) -> np.ndarray:
    """Each coordinate and the gain, squashed so that no outlier rules a correlation, and standardised."""
    columns = np.hstack([cloud.u, cloud.z, cloud.levels[:, GAIN:]])
    low, middle, high = np.quantile(columns[:: max(1, len(columns) // 200)], [0.1, 0.5, 0.9], axis=0)
    columns = np.tanh((columns - middle) / np.where(high > low, high - low, 1))
    columns -= columns.mean(axis=0)
    return columns / np.maximum(columns.std(axis=0), 1e-9)


@kernel
def _sweep(path: Path, temperature: float, cloud: Cloud, guide: _Guide, step: float, sweeps: int) -> float:
    """Returns how many of the correlated moves were accepted."""
    dim, accepted = cloud.u.shape[1], 0.0
    u, z = empty(dim), empty(cloud.z.shape[1], type=INT)
    for i in range(len(cloud.u)):
        for _ in range(sweeps):
            for move in range(select(dim > 0, 0, 1), 2 + len(z) + (dim + 2) // 3):
                u[:], z[:], correction = cloud.u[i], cloud.z[i], 0.0
                a, b = int(uniform() * len(guide.u)), int(uniform() * len(guide.u))
                if move == 0:
                    correction = _crank_nicolson(guide, u, min(1.0, step * exp(0.5 * normal())))
                elif move == 1:
                    correction = _along_difference(guide, u, z, a, b)
                elif move < 2 + len(z):
                    correction = _change_int(guide, z, move - 2, a, b)
                else:
                    j = int(uniform() * dim)
                    u[j] += 2 * exp(-1.5 * exponential()) * (guide.u[a, j] - guide.u[b, j])
                if correction > -math.inf:
                    base, gain = _levels(path, u, z)
                    rise = base - cloud.levels[i, BASE] + temperature * (gain - cloud.levels[i, GAIN])
                    if -exponential() < rise + correction < math.inf:
                        cloud.u[i], cloud.z[i] = u, z
                        cloud.levels[i, BASE], cloud.levels[i, GAIN] = base, gain
                        accepted += select(move == 0, 1.0, 0.0)
    return accepted


@kernel
def _levels(path: Path, u: Stored, z: Stored) -> Any:
    if path.centres is None:
        parts = empty(3)
        call_closure(path.function, u, z, parts)
        return parts[0] + parts[1], parts[2]
    base = 0.0
    for j in range(len(u)):
        base -= log1p(((u[j] - path.centres[j]) * path.inverse_scales[j]) ** 2)
    for j in range(len(z)):
        base -= log1p(((z[j] - path.centres[len(u) + j]) * path.inverse_scales[len(u) + j]) ** 2)
    return base, call_closure(path.function, u, z) - base


@kernel
def _crank_nicolson(guide: _Guide, u: Stored, step: float) -> float:
    """A move that keeps the guide's Student-t distribution; a step of 1 is a fresh draw from it."""
    dim = len(u)
    white = empty(dim)
    for j in range(dim):
        white[j] = total(guide.inverse[j] * (u - guide.mean))
    before, power = total(white * white), (dim + _FREEDOM) / 2
    spread, keep = step * sqrt((_FREEDOM + before) / (2 * gamma(power))), sqrt(1 - step * step)
    for j in range(dim):
        white[j] = keep * white[j] + spread * normal()
    for j in range(dim):
        u[j] = guide.mean[j] + total(guide.factor[j] * white)
    return power * (log1p(total(white * white) / _FREEDOM) - log1p(before / _FREEDOM))


@kernel
def _along_difference(guide: _Guide, u: Stored, z: Stored, a: int, b: int) -> float:
    """Part of the way between two other particles, or all of it, which leaps from one mode to another."""
    correction, share = 0.0, 1.0
    if len(u) > 0 and uniform() < 0.6:
        share = 2.5 / sqrt(1.0 * len(u)) * exp(-exponential())
    else:
        for j in range(len(z)):
            z[j] += guide.z[a, j] - guide.z[b, j]
            if not guide.lower[j] <= z[j] <= guide.upper[j]:
                correction = -math.inf
    u += share * (guide.u[a] - guide.u[b])
    return correction


@kernel
def _change_int(guide: _Guide, z: Stored, j: int, a: int, b: int) -> float:
    present, lower, chance = z[j], guide.lower[j], uniform()
    values = guide.upper[j] - lower + 1
    if values <= _FEW_VALUES and chance < 0.8:
        z[j] = lower + (present - lower + 1 + int(uniform() * (values - 1))) % values
    elif chance < 0.1 and values < 2**30:
        z[j] = lower + int(uniform() * values)
    elif chance < 0.4:
        z[j] += select(uniform() < 0.5, 1, -1) * (1 + int(exponential()))
    else:
        z[j] += guide.z[a, j] - guide.z[b, j]
    return 0.0 if z[j] != present and lower <= z[j] <= guide.upper[j] else -math.inf
