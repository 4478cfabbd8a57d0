"""`importance`: self-normalised importance sampling."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.inference.backend import BuiltIn, Option, Run, one_of, whole_number
from minippl.results.record import Record, Weighted

if TYPE_CHECKING:
    from minippl.inference.batches import Points, Worker
    from minippl.inference.particles.proposals import Proposal
    from minippl.runtime.bound import Bound

_FEWEST_PROPOSALS = 20_000
_MOST_BLOCKS = 16
_MOST_NUMBERS = 2**23  # in the weighted points, which are saved, unless the user asks for more
_ENOUGH = 400


def _proposal(given: Any) -> Any:
    if isinstance(given, str):
        return one_of("adaptive", "laplace", "prior", "uniform")(given)
    if not (hasattr(given, "rvs") and (hasattr(given, "logpdf") or hasattr(given, "logpmf"))):
        raise ValueError("it must be a name, or an object with rvs and logpdf")
    return given


PROPOSAL = Option("proposal", _proposal, "adaptive", "adaptive, laplace, prior or uniform")


class Importance(BuiltIn):
    name = "importance"
    options = (
        PROPOSAL,
        Option(
            "proposals", whole_number(100, 10**8), None, "how many to weigh (default: enough for the draws)"
        ),
    )

    def sample(self, model: Bound, run: Run) -> Record:
        from minippl.inference.batches import record_draws, work_on

        [(draws, fields)] = work_on(model, run, lambda worker: _sample(worker, run))
        return record_draws(model, run, draws, layout="independent", **fields)


def _sample(worker: Worker, run: Run) -> tuple[Points, dict[str, Any]]:
    from minippl.inference.particles.evidence import evidence_from
    from minippl.inference.particles.proposals import make_proposal, nothing_possible
    from minippl.inference.particles.weights import effective_size, log_mean, resample, tail_shape

    proposal = make_proposal(worker, run.options["proposal"])
    points, log_weights, count = _weigh(proposal, run)
    if not len(log_weights):
        raise nothing_possible(count)
    size, (k, is_heavy) = effective_size(log_weights), tail_shape(log_weights)
    integral, doubts = (
        log_mean(log_weights, count),
        list(_warnings(run, count, size, k if is_heavy else None)),
    )
    evidence, remarks = evidence_from(worker, integral)
    doubts = doubts or proposal.missed(integral.estimate + math.log(count))
    rows = worker.rng.permutation(resample(log_weights, run.chains * run.draws, worker.rng))
    return points.take(rows), {
        "weighted": Weighted(worker.variables(points, run.keep), log_weights),
        "diagnostics": {"proposals": count, "weight_ess": size, "pareto_k": k},
        "warnings": doubts + remarks,
        "log_evidence": evidence,
    }


def _weigh(proposal: Proposal, run: Run) -> tuple[Points, np.ndarray, int]:
    """By default, block after block until the weights are worth twice the draws that were asked for."""
    from minippl.inference.batches import joined
    from minippl.inference.outputs import Outputs
    from minippl.inference.particles.weights import effective_size

    worker, wanted, count = proposal.worker, 2 * run.chains * run.draws, run.options["proposals"]
    outputs = Outputs(worker.model, run.keep)
    if count:
        outputs.require_room(1, count)
    width = 1 + sum(each.size for each in outputs.allocate(1).values())
    block = count or max(_FEWEST_PROPOSALS, 3 * wanted // 2)
    most = 1 if count else min(max(_MOST_NUMBERS // (block * width), 1), _MOST_BLOCKS)
    batches: list[Points] = []
    log_weights = np.empty(0)
    while len(batches) < most and (size := effective_size(log_weights)) < wanted:
        worker.status = "Weighing proposals", max(size / wanted, len(batches) / most)
        points, more = proposal.draw(block)
        batches.append(points)
        log_weights = np.append(log_weights, more)
    return joined(batches), log_weights, block * len(batches)


def _warnings(run: Run, count: int, size: float, k: float | None) -> Iterator[str]:
    is_adaptive = isinstance(run.options["proposal"], str) and run.options["proposal"] == "adaptive"
    instead = (
        "--method auto or smc, and check that the posterior is proper"
        if is_adaptive
        else "--proposal adaptive"
    )
    if k is not None:
        figure = f"{k:.2f}" if math.isfinite(k) else "infinite"
        yield (
            f"Pareto k is {figure}, above 0.7: a few weights dominate, so the estimates, the evidence and "
            "their errors cannot be trusted. The proposal is narrower than the posterior, or misses it. "
            f"Try {instead}."
        )
    if size < _ENOUGH:
        yield (
            f"The effective sample size (ESS) of the weights is only {size:.0f} of {count:,} proposals, so "
            f"the results are imprecise and the draws repeat. Raise --proposals, or try {instead}."
        )
