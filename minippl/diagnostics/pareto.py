"""Pareto-smoothed importance weights, after Vehtari, Simpson, Gelman, Yao and Gabry (2024)."""

from __future__ import annotations

import math

import numpy as np


def pareto_k(log_weights: np.ndarray) -> float:
    """The shape of the weights' upper tail. Above 0.7, estimates from them cannot be trusted.

    As in ArviZ it is infinite where fewer than five weights stand above the rest, and so also where the
    largest weights are all equal, which is harmless.
    """
    return psis(log_weights)[1]


def is_constant(log_likelihood: np.ndarray) -> np.ndarray:
    """For (chain, draw, point): the points that are left out exactly, and so have no Pareto k."""
    return np.ptp(log_likelihood, axis=(0, 1)) <= 1e-9 * (1 + np.abs(log_likelihood[0, 0]))


@np.errstate(all="ignore")
def psis(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    """The normalised log weights with their upper tail smoothed, and Pareto k."""
    smoothed = np.ravel(log_weights) - float(np.max(log_weights))
    size, k = smoothed.size, math.inf
    body = max(0, size - math.ceil(min(size / 5, 3 * math.sqrt(size))) - 1)
    threshold = max(np.partition(smoothed, body)[body], math.log(np.finfo(float).tiny))
    tail = np.flatnonzero(smoothed > threshold)
    if tail.size >= 5:
        tail = tail[np.argsort(smoothed[tail])]
        k, scale = _fit_generalised_pareto(np.exp(smoothed[tail]) - math.exp(threshold))
        if math.isfinite(k):
            exponential = -np.log1p(-(np.arange(tail.size) + 0.5) / tail.size)
            excess = scale * (np.expm1(k * exponential) / k if k else exponential)
            smoothed[tail] = np.minimum(np.log(excess + math.exp(threshold)), 0)
    return smoothed - np.log(np.exp(smoothed).sum()), math.inf if math.isnan(k) else k


def _fit_generalised_pareto(excess: np.ndarray) -> tuple[float, float]:
    """Zhang and Stephens' (2009) shape and scale for sorted values, the shape shrunk a little to 0.5."""
    size = excess.size
    points = 30 + math.isqrt(size)
    quartile = excess[int(size / 4 + 0.5) - 1]
    theta = 1 / excess[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-np.outer(theta, excess)).mean(axis=1)
    profile = size * (np.log(-theta / shapes) - shapes - 1)
    support = np.exp(profile - profile.max())
    best = theta @ support / support.sum()
    k = np.log1p(-best * excess).mean()
    return float((size * k + 5) / (size + 10)), float(-k / best)
