"""The evidence: the integral of the joint density, divided by that of the prior."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from minippl.errors import ModelError
from minippl.inference.backend import Run
from minippl.inference.batches import Points, Worker, work_on
from minippl.inference.threads import cores
from minippl.inference.weighted.mixture import Space, fit_mixture
from minippl.inference.weighted.weights import effective_size, log_mean
from minippl.results.convergence import ess
from minippl.results.record import Estimate

if TYPE_CHECKING:
    from minippl.binding.bound import Bound
    from minippl.posterior import Posterior

_PRIOR_BLOCK = 20_000
_PRIOR_NUMBERS = 2**21  # the most to draw, unless one block has more
_FEWEST_PRIOR_DRAWS = 100  # effective ones
_MOST_DRAWS = 20_000  # for each half of a bridge
_LEAST_OVERLAP = 10.0  # draws; with fewer, a bridge's error means nothing


def why_no_evidence(model: Bound) -> list[str]:
    try:
        model.require_proper_prior("it")
    except ModelError as fault:
        return [f"There is no log evidence: {fault.message}{f' ({fault.span})' if fault.span else ''}."]
    return []


def evidence_from(worker: Worker, integral: Estimate) -> tuple[Estimate | None, list[str]]:
    """The log evidence, given the log integral of the joint density, and any warning about it."""
    if reasons := why_no_evidence(worker.model):
        return None, reasons
    worker.status = "Normalising the prior", 0.0
    width = worker.model.dim + worker.model.discrete_dim
    block, log_weights = min(_PRIOR_BLOCK, worker.batch_rows), np.empty(0)
    mass = Estimate(0.0, math.inf)
    while mass.se > max(integral.se / 2, 1e-6) and len(log_weights) * (width + 2) < _PRIOR_NUMBERS:
        log_weights = np.append(log_weights, worker.from_prior(block)[1])
        mass = log_mean(log_weights)
    if effective_size(log_weights) < min(_FEWEST_PRIOR_DRAWS, len(log_weights) / 2):
        return None, [
            "There is no log evidence: the prior could not be normalised, as its statements and bounds leave too "
            "few of its draws standing."
        ]
    return Estimate(integral.estimate - mass.estimate, math.hypot(integral.se, mass.se)), []


def bridge(posterior: Posterior, u: np.ndarray, z: np.ndarray, seed: int) -> Estimate:
    """From Markov chains of shape (chain, draw, ...). The error is infinite if the estimate means nothing."""

    def work(worker: Worker) -> Estimate:
        integral = _bridge(worker, u, z)
        return evidence_from(worker, integral)[0] or Estimate(math.nan, math.inf)

    if u.shape[1] < 20:
        return Estimate(math.nan, math.inf)
    return work_on(posterior, Run(1, 1, None, seed, {}, cores()), work)[0]


def _bridge(worker: Worker, u: np.ndarray, z: np.ndarray) -> Estimate:
    """Meng and Wong's (1996) optimal bridge from a mixture fitted to the first half of each chain to the second."""
    space, rng, chains = Space(worker.model), worker.rng, len(u)
    middle, step = u.shape[1] // 2, -(-chains * u.shape[1] // (2 * _MOST_DRAWS))
    earlier, later = (
        Points(np.concatenate(u[:, rows]), np.concatenate(z[:, rows]))
        for rows in (slice(0, middle, step), slice(middle, None, step))
    )
    mixture = fit_mixture(space, space.enter(earlier, rng), rng, 4)
    proposed = mixture.draw(min(4 * len(later.u), 2 * _MOST_DRAWS), rng)
    at_proposed = worker.log_density(space.leave(proposed)) - mixture.log_density(proposed)
    at_draws = worker.log_density(later) - mixture.log_density(space.enter(later, rng))
    log_odds = math.log(_chain_size(at_draws, chains) / len(at_proposed))
    estimate = float(np.median(at_draws))
    for _ in range(1000):
        # Each is the log chance that a point came from the other side.
        outward = -np.logaddexp(0, estimate - log_odds - at_proposed)
        inward = -np.logaddexp(0, at_draws + log_odds - estimate)
        change = log_mean(outward).estimate - log_mean(inward).estimate - log_odds
        estimate += change
        if not abs(change) > 1e-9:
            break
    inflation = len(inward) / _chain_size(np.exp(inward - inward.max()), chains)
    error = math.sqrt(log_mean(outward).se ** 2 + inflation * log_mean(inward).se ** 2)
    return Estimate(estimate, error if np.exp(outward).sum() > _LEAST_OVERLAP else math.inf)


def _chain_size(values: np.ndarray, chains: int) -> float:
    size = float(ess(values.reshape(1, chains, -1))[0])
    return min(size, len(values)) if size > 0 else len(values)
