"""Arithmetic on log weights, of which some may be minus infinity."""

from __future__ import annotations

import math

import numpy as np

from minippl.diagnostics.pareto import pareto_k
from minippl.results.record import Estimate

_K_LIMIT = 0.7


def normalised(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def effective_size(log_weights: np.ndarray) -> float:
    if not log_weights.max(initial=-math.inf) > -math.inf:
        return 0.0
    return float(1 / np.square(normalised(log_weights)).sum())


def tail_shape(log_weights: np.ndarray) -> tuple[float, bool]:
    """Pareto k, and whether it is cause for alarm. It is none where many draws share the largest weight."""
    k = pareto_k(log_weights)
    return k, k > _K_LIMIT and int(np.count_nonzero(log_weights > log_weights.max() - 1e-6)) < 20


def log_mean(log_weights: np.ndarray, count: int | None = None) -> Estimate:
    """The log of the mean weight. `count` includes the zero weights that were left out."""
    count, top = count or len(log_weights), log_weights.max(initial=-math.inf)
    if top == -math.inf:
        return Estimate(-math.inf, math.inf)
    weights = np.exp(log_weights - top)
    mean = weights.sum() / count
    squares = np.square(weights / mean - 1).sum() + (count - len(weights))
    return Estimate(float(top + math.log(mean)), math.sqrt(squares) / count)


def resample(log_weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Rows by systematic resampling, in ascending order."""
    cumulative = np.cumsum(normalised(log_weights))
    return np.searchsorted(cumulative, (np.arange(count) + 1 - rng.random()) / count * cumulative[-1])


def power_for(log_weights: np.ndarray, size: float, most: float = 1.0) -> float:
    """The greatest power, up to `most`, of weights that leaves them this effective size."""
    if effective_size(most * log_weights) >= size:
        return most
    low, high = -720.0, math.log(most)
    for _ in range(18):
        middle = (low + high) / 2
        low, high = (
            (middle, high) if effective_size(math.exp(middle) * log_weights) >= size else (low, middle)
        )
    return math.exp(low)
