"""One run of particles from the prior, or from a stand-in for it, to the posterior."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from minippl.errors import InferenceError, OptionError
from minippl.inference.batches import Points, Worker
from minippl.inference.optimize.modes import find_modes
from minippl.inference.particles.moves import GAIN, Cloud, Mover, Path
from minippl.inference.particles.weights import effective_size, log_mean, power_for, resample
from minippl.inference.starts import UNBOUNDED, find_start
from minippl.results.record import Estimate

MOST_DIMENSIONS = 1000
MOST_SWEEPS = 100
_MOST_STAGES = 2000
_KEPT_SHARE = 0.7  # of the effective size, at each rise in temperature
_FIRST_DRAWS = 50  # for each particle, at most
_FEWEST_SURVIVORS = 20
_WIDENING = 5.0


class Tempered(NamedTuple):
    points: Points
    log_evidence: Estimate | None  # its error holds if the moves mix perfectly
    stages: int
    sweeps: int
    memory: float  # how correlated the last moves left the particles with where they began
    spreading: float  # the share that they took beyond where 98% had been, on the worst axis


def require_few_dimensions(worker: Worker, purpose: str, most: int) -> None:
    if (count := worker.model.dim + worker.model.discrete_dim) > most:
        raise OptionError(
            f"{purpose} takes up to {most:,} unknowns, but this model has {count:,}.",
            hint="Use --method auto (the default).",
        )


def temper(worker: Worker, count: int, most_sweeps: int = MOST_SWEEPS) -> Tempered:
    path, cloud, evidence, survivors = _first_cloud(worker, count)
    mover, temperature, stages = Mover(worker, path, most_sweeps), 0.0, 0
    estimate, variance = evidence.estimate, evidence.se**2
    if survivors < 0.99 * count:
        mover.mix(cloud, 0.0)
    while temperature < 1:
        if (stages := stages + 1) > _MOST_STAGES:
            raise InferenceError(
                f"After {_MOST_STAGES:,} stages the particles' temperature was {temperature:.3g}, not 1.",
                hint="The posterior may be improper, or the priors far too vague.",
            )
        gains = cloud.levels[:, GAIN]
        rise = power_for(gains, _KEPT_SHARE * count, 1 - temperature)
        temperature = 1.0 if rise == 1 - temperature else temperature + rise
        ratio = log_mean(rise * gains)
        estimate, variance = estimate + ratio.estimate, variance + ratio.se**2
        worker.status = "Tempering", temperature**0.2
        cloud = cloud.take(resample(rise * gains, count, worker.rng))
        before = np.hstack([cloud.u, cloud.z])
        memory = mover.mix(cloud, temperature)
    (low, high), after = np.quantile(before, [0.01, 0.99], axis=0), np.hstack([cloud.u, cloud.z])
    spreading = ((after < low) | (after > high)).mean(axis=0).max(initial=0)
    found = Estimate(estimate, math.sqrt(variance)) if path.centres is None else None
    return Tempered(Points(cloud.u, cloud.z), found, stages, mover.sweeps, memory, float(spreading))


def _first_cloud(worker: Worker, count: int) -> tuple[Path, Cloud, Estimate, float]:
    """Particles at a temperature just above 0, and the share of the prior that the data leave possible."""
    if worker.model.prior_draw is not None:
        path = Path(worker.model.parts.address)
        cloud, share, survivors = _survivors(worker, path, count)
        if survivors >= _FEWEST_SURVIVORS:
            return path, cloud, share, survivors
    for widening in (_WIDENING, 1.0, 0.01):
        path = _stand_in(worker, widening)
        cloud, share, survivors = _survivors(worker, path, count)
        if survivors >= _FEWEST_SURVIVORS:
            return path, cloud, share, survivors
    raise InferenceError(
        f"The model rules out nearly all of {_FIRST_DRAWS * count:,} first draws, so no particles can start.",
        hint="Declare the bounds that the data imply, or use --method auto (the default).",
    )


def _survivors(worker: Worker, path: Path, count: int) -> tuple[Cloud, Estimate, float]:
    clouds: list[Cloud] = []
    log_weights, kept = np.empty(0), np.empty(0)
    while len(clouds) < _FIRST_DRAWS and effective_size(kept) < 0.999 * count:
        if path.centres is None:
            points, weights = worker.from_prior(count)
            base, gain = worker.parts(points, weights > -math.inf)
        else:
            (points, base), weights = _from_stand_in(worker, path, count), np.zeros(count)
            gain = worker.log_density(points) - base
        is_alive = np.isfinite(gain)
        clouds.append(Cloud(*points, np.column_stack([base, gain])).take(is_alive))
        log_weights, kept = np.append(log_weights, weights), np.append(kept, weights[is_alive])
    cloud, size = Cloud(*map(np.concatenate, zip(*clouds, strict=True))), effective_size(kept)
    if not size:
        return cloud, Estimate(-math.inf, math.inf), size
    log_share = log_mean(kept, len(log_weights)).estimate - log_mean(log_weights).estimate
    share = Estimate(log_share, math.sqrt(max(0.0, -math.expm1(log_share)) / size))
    return cloud.take(resample(kept, count, worker.rng)), share, size


def _stand_in(worker: Worker, widening: float) -> Path:
    """Independent Cauchy distributions that cover the modes. An int with a finite range is uniform."""
    model = worker.model
    if model.dim:
        peaks, ints, _ = find_modes(worker)
        places = np.array([each.u for each in peaks if each.is_regular] or [peaks[0].u])
        widths = [np.linalg.norm(p.factor, axis=1) for p in peaks if p.is_regular and p.factor is not None]
        centres = places.mean(axis=0)
        scales = np.ptp(places, axis=0) + np.max(widths or [np.ones(model.dim)], axis=0)
    else:
        centres, ints = scales, _ = find_start(worker.model, worker.workspace)
    is_open = (model.discrete_lower <= -UNBOUNDED) | (model.discrete_upper >= UNBOUNDED)
    inverse_scales = np.append(1 / scales, is_open / (2.0 + np.abs(ints))) / widening
    return Path(model.density.address, np.append(centres, ints), inverse_scales)


def _from_stand_in(worker: Worker, path: Path, count: int) -> tuple[Points, np.ndarray]:
    model, rng = worker.model, worker.rng
    values = path.centres + rng.standard_cauchy((count, len(path.centres))) / path.inverse_scales
    lower, upper = np.maximum(model.discrete_lower, -UNBOUNDED), np.minimum(model.discrete_upper, UNBOUNDED)
    anywhere = rng.integers(lower, upper + 1, (count, len(lower)))
    near = np.rint(np.clip(values[:, model.dim :], -UNBOUNDED, UNBOUNDED))
    values[:, model.dim :] = np.where(path.inverse_scales[model.dim :] > 0, near, anywhere)
    base = -np.log1p(np.square((values - path.centres) * path.inverse_scales)).sum(axis=1)
    return Points(values[:, : model.dim].copy(), values[:, model.dim :].astype(np.int64)), base
