"""Fitting a mixture to the posterior: to its modes and to particles, and then to its own weighted draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minippl.inference.batches import Points, Worker
from minippl.inference.optimize.ascent import Peak
from minippl.inference.optimize.modes import find_modes, modes_of_each_state
from minippl.inference.particles.mixture import (
    FEW_VALUES,
    Component,
    Mixture,
    Space,
    fit_mixture,
    freedom_for,
)
from minippl.inference.particles.tempering import require_few_dimensions, temper
from minippl.inference.particles.weights import effective_size, normalised, power_for

MOST_DIMENSIONS = 300
_FEW_DIMENSIONS = 4  # up to here particles cost little, and may find what the modes do not show
_GOOD_EFFICIENCY = 0.25
_PARTICLES = 2000
_PILOT_SWEEPS = 30
_ROUNDS = 10


class Fitted(NamedTuple):
    mixture: Mixture
    pilot: Points | None  # unless the modes alone were enough


def laplace(space: Space, peaks: Sequence[tuple[Peak, np.ndarray]], freedom: float) -> Mixture | None:
    """A component at each regular peak, weighted by its mass. A peak comes with the labels that it is for."""
    regular = [(peak, peak.factor, z) for peak, z in peaks if peak.is_regular and peak.factor is not None]
    if not regular:
        return None
    masses = normalised(np.array([peak.value + np.linalg.slogdet(factor)[1] for peak, factor, _ in regular]))
    components = [
        Component(mass, peak.u, factor, freedom, space.table_at(z))
        for mass, (peak, factor, z) in zip(masses, regular, strict=True)
        if mass > 1e-12
    ]
    return Mixture(space, components)


def weighed_draws(worker: Worker, mixture: Mixture, count: int) -> tuple[Points, np.ndarray]:
    """Draws in the mixture's space, and their log weights."""
    sample = mixture.draw(count, worker.rng)
    log_weights = worker.log_density(mixture.space.leave(sample)) - mixture.log_density(sample)
    return sample, np.where(log_weights < math.inf, log_weights, -math.inf)


def pilot_draws(worker: Worker, count: int = _PARTICLES) -> Points:
    """Rough draws of the posterior."""
    return temper(worker, count, _PILOT_SWEEPS).points


def fitted_mixture(worker: Worker) -> Fitted:
    require_few_dimensions(worker, "A fitted proposal", MOST_DIMENSIONS)
    model, space, found = worker.model, Space(worker.model), []
    if model.dim and not model.discrete_dim:
        modes = find_modes(worker)
        at_modes = laplace(space, [(each, modes.ints) for each in modes.peaks], freedom_for(space))
        if at_modes and model.dim > _FEW_DIMENSIONS:
            at_modes, efficiency = _adapted(worker, at_modes)
            # Even weights say nothing of a mode that is never proposed.
            if efficiency > _GOOD_EFFICIENCY and modes.is_complete:
                return Fitted(at_modes, None)
        found += at_modes.components if at_modes else []
    elif model.dim and np.prod(model.discrete_upper - model.discrete_lower.astype(float) + 1) <= FEW_VALUES:
        # Particles desert a state in which the reals have a narrow peak before they reach it.
        at_modes = laplace(space, modes_of_each_state(worker), freedom_for(space))
        found += at_modes.components if at_modes else []
    pilot = pilot_draws(worker)
    found += fit_mixture(space, space.enter(pilot, worker.rng), worker.rng).components
    return Fitted(_adapted(worker, Mixture(space, found))[0], pilot)


def _adapted(worker: Worker, mixture: Mixture) -> tuple[Mixture, float]:
    """The best of some rounds of refitting to its own weighted draws, and its effective share of them."""
    dim = mixture.space.dim
    count = min(max(5000, 15 * dim**2, 2000 * len(mixture.components)), 40_000)
    best, best_efficiency, idle = mixture, 0.0, 0
    for done in range(_ROUNDS):
        worker.status = "Fitting the proposal", done / _ROUNDS
        sample, log_weights = weighed_draws(worker, mixture.guarded(), count)
        efficiency = effective_size(log_weights) / count
        idle = 0 if efficiency > 1.05 * best_efficiency else idle + 1
        if efficiency > best_efficiency:
            best, best_efficiency = mixture, efficiency
        if not efficiency or idle == (1 if best_efficiency > _GOOD_EFFICIENCY else 3):
            break
        sample, log_weights = sample.take(log_weights > -math.inf), log_weights[log_weights > -math.inf]
        # Flattened weights move the fit part of the way, where the true ones would collapse it.
        power = power_for(log_weights, min(count / 50 + 10 * dim, len(log_weights) / 2))
        mixture = mixture.refitted(sample, normalised(power * log_weights))
    return best, best_efficiency
