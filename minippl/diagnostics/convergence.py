"""R-hat and effective sample sizes, after Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

Every function takes draws of shape (element, chain, draw) and gives a figure for each element.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from minippl.diagnostics.ranks import bulk_and_folded_scores, quantiles, sort_rows

FEWEST_DRAWS = 4


class Convergence(NamedTuple):
    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    ess_mean: np.ndarray
    quantiles: np.ndarray  # (3, element): they come with the ranks, at no further cost


@np.errstate(all="ignore")
def diagnose(draws: np.ndarray) -> Convergence:
    """Rank-normalised split R-hat, and the ESS of the bulk, the tails and the mean."""
    count, _, length = draws.shape
    rows = draws.reshape(count, -1)
    if length < FEWEST_DRAWS:
        unknown = np.full(count, np.nan)
        return Convergence(unknown, unknown, unknown, unknown, quantiles(sort_rows(rows)))
    halves = _split(draws)
    if draws.dtype.kind == "i" and int(rows.max()) - int(rows.min()) <= 1:
        return _diagnose_two_valued(rows, halves)
    bulk, folded, ordered = bulk_and_folded_scores(halves.reshape(count, -1))
    bulk, folded = bulk.reshape(halves.shape), folded.reshape(halves.shape)
    if length % 2:
        ordered = sort_rows(rows)
    points = quantiles(ordered)
    tails = [_ess(halves <= point[:, None, None]) for point in points[::2]]
    scaled = halves / unit(ordered[:, [0, -1]])[:, None, None]
    figures = np.fmax(_r_hat(bulk), _r_hat(folded)), _ess(bulk), np.minimum(*tails), _ess(scaled)
    r_hat, ess_bulk, ess_tail, ess_mean = np.where(np.isnan(points[1]), np.nan, figures)
    return Convergence(r_hat, ess_bulk, ess_tail, ess_mean, points)


def _diagnose_two_valued(rows: np.ndarray, halves: np.ndarray) -> Convergence:
    """Ranks, distances and indicators of two values are linear in them, or constant: one ESS serves all."""
    size, points = _ess(halves), quantiles(sort_rows(rows))
    tails = np.where(points[::2] < rows.max(axis=1), size, halves[0].size)
    return Convergence(_r_hat(halves), size, tails.min(axis=0), size, points)


@np.errstate(all="ignore")
def ess(draws: np.ndarray) -> np.ndarray:
    """The effective sample size for the mean."""
    if draws.shape[2] < FEWEST_DRAWS:
        return np.full(len(draws), np.nan)
    return _ess(_split(draws) / unit(draws.reshape(len(draws), -1))[:, None, None])


def unit(rows: np.ndarray) -> np.ndarray:
    """For each row, a power of two to divide it by so that squares neither overflow nor vanish."""
    largest = np.maximum(np.abs(rows.min(axis=1).astype(float)), rows.max(axis=1))
    return np.ldexp(0.5, np.frexp(largest)[1])


def _split(draws: np.ndarray) -> np.ndarray:
    count, chains, length = draws.shape
    if length % 2:
        draws = np.delete(draws, length // 2, axis=2)
    return draws.reshape(count, 2 * chains, length // 2)


def _centred(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chains less their means, and the variance of those means. A constant chain gives exact zeros."""
    first = chains[:, :, :1]
    centred = np.subtract(chains, first, dtype=float)
    offsets = centred.mean(axis=2, keepdims=True)
    centred -= offsets
    means = np.subtract(first, first[:, :1], dtype=float) + offsets
    return centred, means[:, :, 0].var(axis=1, ddof=1)


def _r_hat(chains: np.ndarray) -> np.ndarray:
    length = chains.shape[2]
    centred, between = _centred(chains)
    within = np.vecdot(centred, centred).mean(axis=1) / (length - 1)
    return np.sqrt(between / within + (length - 1) / length)


def _ess(chains: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence estimator, over as few lags as each element needs."""
    count, number, length = chains.shape
    centred, between = _centred(chains)
    total, all_lags = number * length, 2 * max(0, (length - 3) // 2) + 2
    sizes, pending = np.empty(count), np.arange(count)
    for lags in (min(8, all_lags), min(40, all_lags), all_lags):
        covariance = _autocovariance(centred, lags)
        variance = covariance[:, :1] + between[pending, None]
        rho = 1 - (covariance[:, :1] * length / (length - 1) - covariance) / variance
        rho[:, 0] = 1
        pairs = rho[:, ::2] + rho[:, 1::2]
        ends = ~(pairs > 0)
        ends[:, -1] |= lags == all_lags
        rows, end = np.arange(len(pending)), ends.argmax(axis=1)
        kept = np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=np.arange(lags // 2) < end[:, None])
        last = rho[rows, 2 * end]
        time = 2 * kept - 1 + np.where(pairs[rows, end] >= 0, last, np.maximum(last, 0))
        size = total / np.maximum(time, 1 / math.log10(total))
        sizes[pending] = np.where(variance[:, 0] > 0, size, np.where(variance[:, 0] == 0, total, np.nan))
        unfinished = ~ends.any(axis=1)
        if not unfinished.any():
            break
        pending, centred = pending[unfinished], centred[unfinished]
    return sizes


def _autocovariance(centred: np.ndarray, lags: int) -> np.ndarray:
    """At the first `lags` lags, averaged over the chains."""
    length = centred.shape[2]
    if lags <= 40:  # dot products beat the Fourier transform
        products = [np.vecdot(centred[:, :, : length - lag], centred[:, :, lag:]) for lag in range(lags)]
        return np.mean(products, axis=2).T / length
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(centred, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    return np.fft.irfft(power, padded)[:, :lags] / length
