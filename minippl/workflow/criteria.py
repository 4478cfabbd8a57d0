"""WAIC and DIC, on the scale of the deviance, for those who must report them beside LOO."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

NOTE = (
    "elpd is by leave-one-out, and higher is better; trust it first. For waic and dic, lower is better. "
    "p_waic sums the posterior variance of each point's log likelihood. dic is the mean deviance plus p_dic, "
    "which is half the variance of the deviance, as in R2jags (pV), and not the pD of WinBUGS or of JAGS."
)
_MOST_VARIANCE = 0.4  # Vehtari, Gelman and Gabry (2017)


def information_criteria(scores: np.ndarray, deviance: np.ndarray, by_chain: bool) -> dict[str, float | None]:
    """From the log likelihood (chain, draw, point) and the deviance (chain, draw)."""
    highest = scores.max(axis=(0, 1))
    density = highest + np.log(np.exp(scores - highest).mean(axis=(0, 1)))
    penalty = scores.var(axis=(0, 1), ddof=1)
    spread = deviance.var(axis=1, ddof=1).mean() if by_chain else deviance.var(ddof=1)
    figures = {
        "waic": -2 * (density - penalty).sum(),
        "p_waic": penalty.sum(),
        "dic": deviance.mean() + spread / 2,
        "p_dic": spread / 2,
    }
    return {name: float(value) if math.isfinite(value) else None for name, value in figures.items()}


def waic_warnings(scores: np.ndarray) -> Iterator[str]:
    if count := int((scores.var(axis=(0, 1), ddof=1) > _MOST_VARIANCE).sum()):
        yield (
            f"The log likelihood has a posterior variance above {_MOST_VARIANCE} at {count:,} of "
            f"{scores.shape[2]:,} points, so its WAIC is unreliable."
        )
