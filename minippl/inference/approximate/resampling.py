"""What `laplace` and `pathfinder` share: draws from their normals, weighed by PSIS and resampled."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.diagnostics.pareto import psis
from minippl.errors import InferenceError, OptionError
from minippl.inference.approximate.coordinates import choose_coordinates
from minippl.inference.approximate.proposal import Normal, Proposal
from minippl.inference.backend import BuiltIn, Option, Run, Values, whole_number
from minippl.inference.batches import Points, Worker, record_draws, work_on
from minippl.inference.optimize.ascent import Objective
from minippl.inference.outputs import Outputs
from minippl.inference.particles.weights import effective_size, log_mean, normalised, resample, tail_shape
from minippl.inference.starts import find_start
from minippl.results.names import listed
from minippl.results.record import Record, Weighted
from minippl.rewrites.reparameterise.rewrite import reparameterise
from minippl.runtime.bound import Bound

if TYPE_CHECKING:
    from minippl.rewrites.eliminate.plan import Eliminated

PROPOSALS = Option(
    "proposals", whole_number(100, 10**8), None, "how many to weigh (default: enough for the draws)"
)
_MOST_BLOCKS = 4
_ENOUGH = 400
_NEGLIGIBLE = 1e-6  # as a share of all the weight
_CLOSE_FIT, _FAIR_FIT = 0.25, 0.05  # the weights' ESS, as a share of the proposals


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
            coordinates, rewritten, scales = choose_coordinates(
                worker, (summed or model).gradient, rows[0], z
            )
            objective = Objective(worker, coordinates.gradient, z)
            normals = self.normals(objective, np.array([coordinates.enter(u, z) for u in rows]), run)
            v, log_weights, count = _weigh(objective, _mixture(normals, scales), run)
            points = Points(np.empty((len(v), model.dim)), np.tile(z, (len(v), 1)))
            coordinates.leave(v, points.z, points.u)
            if summed:
                worker.each_row(summed.redraw, *points, is_random=True)
            return self._resampled(worker, run, points, log_weights, count, rewritten)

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
        rewritten: Mapping[str, list[str]],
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
        if not warnings:
            warnings += _funnels(worker.model, rewritten, size / count)
        if "integrated" not in rewritten and not warnings and worker.model.prior_draw is not None:
            from minippl.inference.particles.evidence import evidence_from

            evidence = evidence_from(worker, log_mean(log_weights, count))[0]
        kept = _weighty(smoothed)
        return points.take(rows), {
            "weighted": Weighted(worker.variables(points.take(kept), run.keep), smoothed[kept]),
            "diagnostics": {"proposals": count, "weight_ess": size, "pareto_k": k, **rewritten},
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


def _weighty(log_weights: np.ndarray) -> np.ndarray:
    """The rows that count. The others may lie so far out that their generated quantities overflow."""
    order = np.argsort(log_weights)
    return np.sort(order[np.cumsum(normalised(log_weights[order])) > _NEGLIGIBLE])


def _funnels(model: Bound, rewritten: Mapping[str, list[str]], fit: float) -> Iterator[str]:
    """A normal may fit one slice of a funnel, and Pareto k cannot tell of the parts that no draw reaches."""
    names = rewritten.get("reparameterised") if fit < _FAIR_FIT else None
    if not rewritten and fit < _CLOSE_FIT and (found := reparameterise(model)):
        names = found.centring.centred
    if names:
        effects = listed([f"`{name}`" for name in names])
        yield (
            f"The approximation fits poorly, and the scale of {effects} is unknown, which may make a funnel. "
            "Much of it can be missed whatever Pareto k says. Use --method auto."
        )


def _mixture(normals: Sequence[tuple[Normal, float]], scales: np.ndarray) -> Proposal:
    """An approximate mass may be far too low, so each normal that may matter gets a fair share."""
    highest = max(mass for _, mass in normals)
    kept = [(normal, max(mass - highest, -2.0)) for normal, mass in normals if mass > highest - 20]
    return Proposal([normal for normal, _ in kept], normalised(np.array([mass for _, mass in kept])), scales)


def _weigh(objective: Objective, proposal: Proposal, run: Run) -> tuple[np.ndarray, np.ndarray, int]:
    """The possible ones among some draws, their log weights, and how many were made.

    By default there is block after block, until the weights are worth the draws that were asked for.
    """
    worker, wanted, count = objective.worker, run.chains * run.draws, run.options["proposals"]
    block = count or max(2 * wanted, 4000)
    Outputs(worker.model, run.keep).require_room(1, block)
    batches, log_weights, made = [], np.empty(0), 0
    while made < (count or _MOST_BLOCKS * block) and (count or effective_size(log_weights) < wanted):
        worker.status = "Weighing proposals", made / (count or _MOST_BLOCKS * block)
        for first in range(0, block, worker.batch_rows):
            u = proposal.draw(min(worker.batch_rows, block - first), worker.rng)
            z = np.tile(objective.z, (len(u), 1))
            more = worker.each_row(objective.function, u, z, np.empty(u.shape)) - proposal.log_density(u)
            batches.append(u[np.isfinite(more)])
            log_weights = np.append(log_weights, more[np.isfinite(more)])
        made += block
        if effective_size(log_weights) < 10:  # no number of blocks would do
            break
    return np.vstack(batches), log_weights, made
