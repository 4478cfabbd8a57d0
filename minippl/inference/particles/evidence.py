"""The evidence: the integral of the joint density, divided by that of the prior."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from minippl.diagnostics.convergence import ess
from minippl.errors import ModelError
from minippl.graph.ancestral.priors import unobserved_draw
from minippl.graph.ancestral.proposals import has_generator
from minippl.inference.backend import Run
from minippl.inference.batches import Points, Worker, work_on
from minippl.inference.particles.mixture import Space, fit_mixture
from minippl.inference.particles.weights import effective_size, log_mean, tail_shape
from minippl.inference.threads import cores
from minippl.results.names import listed
from minippl.results.record import Estimate, Record

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_PRIOR_BLOCK = 20_000
_PRIOR_NUMBERS = 2**21  # the most to draw, unless one block has more
_FEWEST_PRIOR_DRAWS = 100  # effective ones; ten times as many if their weights have a heavy tail
_MOST_DRAWS = 20_000  # for each half of a bridge
_LEAST_OVERLAP = 10.0  # draws; with fewer, a bridge's error means nothing


def prior_mass(worker: Worker, error: float) -> Estimate | str:
    """The log integral of the prior, to about this error. Or else why there is no evidence.

    A bound that is an observation does not cut the prior off.
    """
    model = worker.model

    def unobserved(count: int) -> np.ndarray:
        x, z = np.zeros((count, model.constrained_dim)), worker.blank(count).z
        return worker.each_row(model.closure(unobserved_draw), x, z, is_random=True)

    try:
        model.require_proper_prior("it")
        model.prior.require_statements("it", ())
        return _mass(worker, error, unobserved if _is_cut_off(model) else None)
    except ModelError as fault:
        return f"There is no log evidence: {fault.message}{f' ({fault.span})' if fault.span else ''}."


def observed_share(worker: Worker, error: float) -> Estimate | str:
    """The log of the prior's probability within the bounds that are observations."""
    whole = prior_mass(worker, error if _is_cut_off(worker.model) else math.inf)
    if isinstance(whole, str) or not _is_cut_off(worker.model):
        return whole if isinstance(whole, str) else Estimate(0.0, 0.0)
    within = _mass(worker, error, None)
    if isinstance(within, str):
        return within
    return Estimate(within.estimate - whole.estimate, math.hypot(within.se, whole.se))


def _is_cut_off(model: Bound) -> bool:
    return bool(model.compiler.roles.observed_bounds or model.compiler.roles.observed_checks)


def _mass(worker: Worker, error: float, draw: Callable[[int], np.ndarray] | None) -> Estimate | str:
    model, worker.status = worker.model, ("Normalising the prior", 0.0)
    block, log_weights = min(_PRIOR_BLOCK, worker.batch_rows), np.empty(0)
    while len(log_weights) * (model.dim + model.discrete_dim + 2) < _PRIOR_NUMBERS:
        log_weights = np.append(log_weights, draw(block) if draw else worker.from_prior(block)[1])
        mass = log_mean(log_weights)
        if mass.se <= max(error, 1e-6) and _is_enough(log_weights):
            break
    return mass if _is_enough(log_weights) else _why_not_normalised(model)


def _is_enough(log_weights: np.ndarray) -> bool:
    size = effective_size(log_weights)
    if size >= min(10 * _FEWEST_PRIOR_DRAWS, len(log_weights) / 2):
        return True
    return size >= _FEWEST_PRIOR_DRAWS and not tail_shape(log_weights)[1]


def _why_not_normalised(model: Bound) -> str:
    roles = model.compiler.roles
    undrawn = {each.variable for each in roles.terms if each.role == "prior" and not has_generator(each)}
    if names := [f"`{name}`" for name in roles.parameters if name in undrawn | roles.implied]:
        cause = f"the prior of {listed(names)} may be improper, as its draws do not settle on a mass"
    else:
        cause = "the prior could not be normalised, as its statements and bounds leave too few of its draws"
    return f"There is no log evidence: {cause}."


def evidence_from(worker: Worker, integral: Estimate) -> tuple[Estimate | None, list[str]]:
    """The log evidence, given the log integral of the joint density, and any warning about it."""
    worker = copy.copy(worker)
    worker.model = worker.model.unnarrowed or worker.model
    mass = prior_mass(worker, integral.se / 2)
    if isinstance(mass, str):
        return None, [mass]
    return Estimate(integral.estimate - mass.estimate, math.hypot(integral.se, mass.se)), []


def with_bridge(record: Record, model: Bound, u: np.ndarray, z: np.ndarray) -> Record:
    """With the log evidence from chains of shape (chain, draw, ...), or a warning that says why not."""

    def work(worker: Worker) -> tuple[Estimate | None, list[str]]:
        if u.shape[1] >= 20 and (integral := _bridge(worker, u, z)).se < math.inf:
            return evidence_from(worker, integral)
        return None, [
            "There is no log evidence: the draws are too few for bridge sampling in a posterior of this "
            "size and shape. Raise --draws, or try --method smc."
        ]

    [(evidence, remarks)] = work_on(model, Run(1, 1, None, record.seed, {}, cores()), work)
    return record._replace(log_evidence=evidence, warnings=[*record.warnings, *remarks])


def _bridge(worker: Worker, u: np.ndarray, z: np.ndarray) -> Estimate:
    """Meng and Wong's (1996) bridge, from a mixture fitted to the chains' first halves to their second."""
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
