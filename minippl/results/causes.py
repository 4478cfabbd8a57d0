"""Looking through the draws for the parameters behind a failure of sampling."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from minippl.diagnostics.convergence import ess, unit
from minippl.diagnostics.ranks import normal_scores
from minippl.results.estimates import element_blocks
from minippl.results.record import Record

_FEWEST_FOR_A_NECK = 400
# Set on hierarchies with known answers, between the fits that missed the neck and those that had none.
_STEEP_TOP, _RISING_TOP, _RISE, _STEEP_OUTLIER = 1.7, 0.9, 1.25, 28.0


class Suspect(NamedTuple):
    """An element of a parameter, and the mean of its normal scores over the divergent draws."""

    variable: str
    position: int
    shift: float


@np.errstate(all="ignore")
def in_neck(record: Record) -> np.ndarray:
    """Marks the draws in the neck of a funnel, if the chains have touched one.

    Where a posterior is densest its gradient is usually small. In a neck it grows with the density, which
    shows long before a step diverges, and also when the chains have hardly entered.
    """
    marked, stats = np.zeros(record.shape, bool), record.sample_stats
    if "steepness" not in stats or marked.size < _FEWEST_FOR_A_NECK:
        return marked
    # Each chain has its own coordinates and metric.
    densest = np.argsort(_median(stats["lp"])[:, None] - stats["lp"], axis=None)[: marked.size // 10]
    steepness = stats["steepness"] / _median(stats["steepness"])[:, None]
    slopes, top = steepness.ravel()[densest], max(len(densest) // 10, 20)
    usual = _median(slopes)
    if _median(slopes[:top]) > min(_STEEP_TOP, max(_RISING_TOP, _RISE * usual)):
        marked.flat[densest[:top]] = True
    elif np.count_nonzero(is_steep := slopes > _STEEP_OUTLIER * usual) > marked.size // 5000:
        marked.flat[densest[is_steep]] = True
    return marked


def _median(rows: np.ndarray) -> np.ndarray:
    """NumPy's own imports its masked arrays, which takes longer than a small fit."""
    return np.sort(rows)[..., rows.shape[-1] // 2]


def divergence_suspects(record: Record, marked: np.ndarray | None = None) -> list[Suspect]:
    """The real parameters that are unusually low or high in the divergent or marked draws, clearest first."""
    diverging = np.ravel(record.sample_stats.get("diverging", ()) if marked is None else marked).astype(bool)
    divergent, regular = _spread(np.flatnonzero(diverging), 200), _spread(np.flatnonzero(~diverging), 800)
    if not divergent.size or not regular.size:
        return []
    picked = np.unravel_index(np.concatenate([divergent, regular]), record.shape)
    found = []
    for name, variable in record.variables.items():
        if variable.role == "parameter" and variable.draws.dtype.kind == "f":
            for where, block in element_blocks(variable.draws[picked], 1):
                shifts = normal_scores(block)[:, : divergent.size].mean(axis=1)
                found += [Suspect(name, where.start + i, shift) for i, shift in enumerate(shifts.tolist())]
    found.sort(key=lambda suspect: -abs(suspect.shift))
    if not found:
        return []
    # The largest of many chance shifts grows with their number.
    chance = math.sqrt(2 * math.log(10 * len(found)) / divergent.size)
    least = max(0.4, chance, 0.6 * abs(found[0].shift))
    return [suspect for suspect in found if abs(suspect.shift) > least]


def _spread(indices: np.ndarray, most: int) -> np.ndarray:
    return indices[:: max(1, math.ceil(indices.size / most))]


def wandering(draws: np.ndarray) -> np.ndarray:
    """For draws (element, chain, draw): whether chains roam like a random walk, rather than sit in modes."""
    count, chains, length = draws.shape
    scores = normal_scores(draws.reshape(count * chains, length))
    return (np.median(ess(scores[:, None]).reshape(count, chains), axis=1) < 8) & (length >= 200)


@np.errstate(all="ignore")
def on_ridge(draws: np.ndarray, owners: list[str]) -> np.ndarray:
    """Which elements are part of a sum or product that varies far less than they do.

    `owners` names each element's variable: elements of one variable may be tied by its type alone.
    """
    rows = draws.reshape(len(draws), -1)
    tied = _nearly_dependent(rows / unit(rows)[:, None])
    if not tied.any():
        tied = _nearly_dependent(np.log(np.abs(rows)))
        tied &= len({owner for owner, is_tied in zip(owners, tied, strict=True) if is_tied}) > 1
    return tied


def _nearly_dependent(rows: np.ndarray) -> np.ndarray:
    standard = (rows - rows.mean(axis=1, keepdims=True)) / rows.std(axis=1, keepdims=True)
    usable = np.isfinite(standard).all(axis=1)
    tied = np.zeros(len(rows), bool)
    # Few distinct draws lie near a plane by chance.
    if usable.sum() > 1 and np.unique(standard[usable][0]).size > 10 * len(rows):
        directions, spreads, _ = np.linalg.svd(standard[usable] / math.sqrt(rows.shape[1]), False)
        narrow = (spreads < 0.02) & (spreads > 1e-12)  # an exact tie is a constraint, such as a simplex's
        tied[usable] = np.square(directions[:, narrow]).sum(axis=1) > 0.01
    return tied
