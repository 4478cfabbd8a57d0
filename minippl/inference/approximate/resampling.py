"""What `laplace` and `pathfinder` share: draws from their normals, weighed by PSIS and resampled."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.diagnostics.pareto import psis
from minippl.errors import InferenceError, OptionError
from minippl.inference.backend import BuiltIn, Option, Run, Values, whole_number
from minippl.inference.batches import Points, Worker, record_draws, work_on
from minippl.inference.optimize.ascent import Objective
from minippl.inference.outputs import Outputs
from minippl.inference.particles.weights import effective_size, log_mean, normalised, resample, tail_shape
from minippl.inference.starts import find_start
from minippl.results.names import listed
from minippl.results.record import Record, Weighted
from minippl.rewrites.coordinates import Coordinates
from minippl.rewrites.frame import apply
from minippl.rewrites.integrate.rewrite import Integrable, integrate
from minippl.rewrites.reparameterise.rewrite import reparameterise
from minippl.runtime.bound import Bound

if TYPE_CHECKING:
    from minippl.rewrites.eliminate.plan import Eliminated

PROPOSALS = Option(
    "proposals", whole_number(100, 10**8), None, "how many to weigh (default: enough for the draws)"
)
_MOST_BLOCKS = 4
_ENOUGH = 400
_CLOSE_FIT = 0.25  # the weights' ESS, as a share of the proposals


class Normal(NamedTuple):
    """Once each coordinate is divided by its `scale`, it is standard but along the orthonormal `axes`."""

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray  # (dim, rank)
    factor: np.ndarray  # of the covariance along them

    @property
    def log_volume(self) -> float:
        return float(np.log(self.scale).sum() + np.linalg.slogdet(self.factor)[1])

    def coloured(self, white: np.ndarray) -> np.ndarray:
        return self.mean + self.scale * self._mapped(white, self.factor)

    def whitened(self, u: np.ndarray) -> np.ndarray:
        return self._mapped((u - self.mean) / self.scale, np.linalg.inv(self.factor))

    def _mapped(self, rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        return rows + rows @ self.axes @ (self.axes @ (matrix - np.eye(len(matrix)))).T


class Approximation(BuiltIn, ABC):
    has_starts = True

    @abstractmethod
    def normals(self, objective: Objective, starts: np.ndarray, run: Run) -> list[tuple[Normal, float]]:
        """Each with the log of the mass that it stands for."""

    @abstractmethod
    def start_count(self, run: Run) -> int: ...

    def sample(self, model: Bound, run: Run) -> Record:
        if not model.dim:
            raise OptionError(f"{self.name} needs a continuous unknown.", hint="Use --method auto.")
        summed = self._summed(model) if model.discrete_dim else None

        def work(worker: Worker) -> tuple[Points, dict[str, Any]]:
            inits: Sequence[Values | None] = run.init or [None] * self.start_count(run)
            starts = [find_start(model, worker.workspace, each, not model.discrete_dim) for each in inits]
            rows, z = np.array([u for u, _ in starts]), starts[0][1]
            coordinates = _integrated(worker, rows[0]) or Coordinates((summed or model).gradient)
            objective = Objective(worker, coordinates.gradient, z)
            normals = self.normals(objective, np.array([coordinates.enter(u, z) for u in rows]), run)
            v, log_weights, count = _weigh(objective, normals, run)
            points = Points(np.empty((len(v), model.dim)), np.tile(z, (len(v), 1)))
            coordinates.leave(v, points.z, points.u)
            if summed:
                worker.each_row(summed.redraw, *points, is_random=True)
            return self._resampled(worker, run, points, log_weights, count, v.shape == points.u.shape)

        [(draws, fields)] = work_on(model, run, work)
        return record_draws(model, run, draws, layout="independent", **fields)

    def _summed(self, model: Bound) -> Eliminated:
        from minippl.inference.gibbs.marginal import summed_out

        found = summed_out(model).model
        if found and found.is_eliminated.all() and not found.windows.is_open.any():
            return found
        names = ", ".join(each.name for each in model.unknowns if each.is_discrete)
        raise OptionError(
            f"{self.name} needs gradients, and the discrete unknowns ({names}) are not summed out.",
            hint="Use --method auto (the default) or --method gibbs.",
        )

    def _resampled(
        self,
        worker: Worker,
        run: Run,
        points: Points,
        log_weights: np.ndarray,
        count: int,
        is_normalised: bool,
    ) -> tuple[Points, dict[str, Any]]:
        if not len(log_weights):
            raise InferenceError(
                f"The posterior density is zero at all of {count:,} draws of the approximation.",
                hint="Use --method auto.",
            )
        smoothed, size, (k, is_heavy) = (
            psis(log_weights)[0],
            effective_size(log_weights),
            tail_shape(log_weights),
        )
        rows = worker.rng.permutation(resample(smoothed, run.chains * run.draws, worker.rng))
        warnings, evidence = list(self._warnings(count, size, k if is_heavy else None)), None
        if is_normalised and not warnings and size < _CLOSE_FIT * count:
            warnings += _funnels(worker.model)
        if is_normalised and not warnings and worker.model.prior_draw is not None:
            from minippl.inference.particles.evidence import evidence_from

            evidence = evidence_from(worker, log_mean(log_weights, count))[0]
        return points.take(rows), {
            "weighted": Weighted(worker.variables(points, run.keep), smoothed),
            "diagnostics": {"proposals": count, "weight_ess": size, "pareto_k": k},
            "warnings": warnings,
            "log_evidence": evidence,
        }

    def _warnings(self, count: int, size: float, k: float | None) -> Iterator[str]:
        if k is not None:
            figure = f"{k:.2f}" if math.isfinite(k) else "infinite"
            yield (
                f"Pareto k is {figure}, above 0.7: the posterior is too far from the normal that {self.name} "
                "fitted, so a few draws dominate and the results cannot be trusted. Use --method auto."
            )
        elif size < _ENOUGH:
            yield (
                f"The effective sample size (ESS) of the weights is only {size:.0f} of {count:,} proposals, "
                "so the results are imprecise and the draws repeat. Raise --proposals, or use --method auto."
            )


def _funnels(model: Bound) -> Iterator[str]:
    """A normal may fit one slice of a funnel, and Pareto k cannot tell of the parts that no draw reaches."""
    found = reparameterise(model)
    if found and found.centring.centred:
        effects = listed([f"`{name}`" for name in found.centring.centred])
        yield (
            f"The approximation fits poorly, and the scale of {effects} is unknown, which may make a funnel. "
            "Much of it can be missed whatever Pareto k says. Use --method auto."
        )


def _integrated(worker: Worker, start: np.ndarray) -> Coordinates | None:
    """A hierarchy is far from normal, and its mode is in a funnel. Without its effects it is neither."""
    model = worker.model
    found = apply(integrate, model) if model.may_be_rewritten else model
    if not isinstance(found, Integrable) or not (integration := found.integration).plan:
        return None
    probes = np.stack([start, np.ones(model.dim)])
    for _ in range(3):  # towards the units of the effects
        coordinates = integration.coordinates(probes, model.gradient, worker.workspace)
        if (draws := coordinates.draws(start, 8)) is None:
            return None
        probes = integration.probes(draws)
    return coordinates


def _weigh(
    objective: Objective, normals: Sequence[tuple[Normal, float]], run: Run
) -> tuple[np.ndarray, np.ndarray, int]:
    """The possible ones among some draws, their log weights, and how many were made.

    By default there is block after block, until the weights are worth the draws that were asked for.
    """
    worker, wanted, count = objective.worker, run.chains * run.draws, run.options["proposals"]
    block = count or max(2 * wanted, 4000)
    Outputs(worker.model, run.keep).require_room(1, block)
    # An approximate mass may be far too low, so each normal that may matter gets a fair share.
    masses = np.array([mass for _, mass in normals])
    shares = normalised(np.maximum(masses - masses.max(), -2.0))[masses > masses.max() - 20]
    kept = [normal for normal, mass in normals if mass > masses.max() - 20]
    batches, log_weights, made = [], np.empty(0), 0
    while made < (count or _MOST_BLOCKS * block) and (count or effective_size(log_weights) < wanted):
        worker.status = "Weighing proposals", made / (count or _MOST_BLOCKS * block)
        for first in range(0, block, worker.batch_rows):
            u, log_density = _draw(
                kept, shares / shares.sum(), min(worker.batch_rows, block - first), worker.rng
            )
            z = np.tile(objective.z, (len(u), 1))
            more = worker.each_row(objective.function, u, z, np.empty(u.shape)) - log_density
            batches.append(u[np.isfinite(more)])
            log_weights = np.append(log_weights, more[np.isfinite(more)])
        made += block
        if effective_size(log_weights) < 10:  # no number of blocks would do
            break
    return np.vstack(batches), log_weights, made


def _draw(
    normals: Sequence[Normal], shares: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draws of the mixture and their log density. Student's tails tame the weights of a skewed target."""
    dim = len(normals[0].mean)
    freedom, chosen = 4.0 + 2 * dim, rng.choice(len(normals), count, p=shares)
    u = rng.standard_normal((count, dim)) * np.sqrt(freedom / rng.chisquare(freedom, (count, 1)))
    for position, normal in enumerate(normals):
        u[chosen == position] = normal.coloured(u[chosen == position])
    terms = []
    for normal, share in zip(normals, shares, strict=True):
        white = normal.whitened(u)
        falloff = (freedom + dim) / 2 * np.log1p(np.vecdot(white, white) / freedom)
        terms.append(math.log(share) - normal.log_volume - falloff)
    constant = (
        math.lgamma((freedom + dim) / 2) - math.lgamma(freedom / 2) - dim / 2 * math.log(freedom * math.pi)
    )
    return u, constant + np.logaddexp.reduce(terms)
