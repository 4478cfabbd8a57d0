"""`rejection`: independent draws under an envelope, which is checked at every proposal."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.errors import InferenceError, OptionError
from minippl.inference.backend import BuiltIn, Option, Run, between, whole_number
from minippl.inference.particles.importance import PROPOSAL
from minippl.results.record import Record

if TYPE_CHECKING:
    from minippl.inference.batches import Points, Worker
    from minippl.runtime.bound import Bound

_PILOT = 50_000
_MARGIN = 0.1  # of the log constant, above the greatest log weight seen
_ROUNDING = 1e-9


class Rejection(BuiltIn):
    name = "rejection"
    options = (
        PROPOSAL,
        Option(
            "constant", between(0, math.inf), None, "M, with joint density <= M x proposal (default: found)"
        ),
        Option("log_constant", between(-math.inf, math.inf), None, "the log of M"),
        Option("max_proposals", whole_number(1, 10**12), 10**8, "give up if more than this would be needed"),
    )

    def sample(self, model: Bound, run: Run) -> Record:
        from minippl.inference.batches import record_draws, work_on

        given = run.options["log_constant"]
        if run.options["constant"] is not None:
            if given is not None:
                raise OptionError("Give constant or log_constant, not both.")
            given = math.log(run.options["constant"])
        [(draws, fields)] = work_on(model, run, lambda worker: _sample(worker, run, given))
        return record_draws(model, run, draws, layout="independent", **fields)


def _sample(worker: Worker, run: Run, given: float | None) -> tuple[Points, dict[str, Any]]:
    """A proposal is accepted if its height, weight / uniform, is above the constant.

    When the constant has to rise, the heights tell which of the earlier draws still stand.
    """
    from minippl.inference.batches import joined
    from minippl.inference.particles.evidence import evidence_from
    from minippl.inference.particles.proposals import make_proposal, nothing_possible
    from minippl.inference.particles.weights import log_mean, tail_shape

    proposal, wanted = make_proposal(worker, run.options["proposal"]), run.chains * run.draws
    pilot = proposal.draw(_PILOT)[1]
    if not len(pilot):
        raise nothing_possible(_PILOT)
    integral = log_mean(pilot, _PILOT)
    margin = _MARGIN if np.count_nonzero(pilot > pilot.max() - _ROUNDING) < 20 else 0.0
    first = bound = pilot.max() + margin if given is None else given
    kept, heights, tried, log_weights = worker.blank(0), np.empty(0), 0, pilot
    while True:
        if log_weights.max(initial=-math.inf) > bound + _ROUNDING:
            bound = log_weights.max() + _MARGIN
        kept, heights = kept.take(heights > bound), heights[heights > bound]
        if len(heights) >= wanted:
            break
        rate = len(heights) / tried if len(heights) > 30 else math.exp(integral.estimate - bound)
        needed = (wanted - len(heights)) / max(rate, 1e-300)
        _require_hope(run, rate, tried + needed, given is not None and bound > pilot.max() + 1)
        worker.status = "Proposing", len(heights) / wanted
        count = int(min(1.05 * needed + 100, 4 * worker.batch_rows))
        points, log_weights = proposal.draw(count)
        more = log_weights + worker.rng.exponential(size=len(log_weights))
        kept, heights, tried = joined([kept, points]), np.append(heights, more), tried + count
    k, is_heavy = tail_shape(pilot)
    doubts = _warnings(
        first, bound, given is not None, k if is_heavy and (given is None or bound > first) else 0
    )
    return kept.take(slice(wanted)), {
        "diagnostics": {
            "acceptance_rate": len(heights) / tried,
            "proposals": tried,
            "log_constant": float(bound),
        },
        "warnings": [*doubts, *proposal.missed(integral.estimate + math.log(_PILOT + tried))],
        "log_evidence": evidence_from(worker, integral)[0],
    }


def _require_hope(run: Run, rate: float, needed: float, is_loose: bool) -> None:
    if needed > run.options["max_proposals"]:
        cause = (
            "the constant is far above every weight" if is_loose else "the proposal is unlike the posterior"
        )
        raise InferenceError(
            f"Rejection sampling is hopeless here: {cause}. The acceptance rate is at most about "
            f"{rate:.1g}, so the draws would take {needed:.1g} proposals, and the limit is "
            f"{run.options['max_proposals']:,}.",
            hint="Try a closer --proposal, fewer --draws or a higher --max-proposals; or use --method auto.",
        )


def _warnings(first: float, bound: float, is_given: bool, k: float) -> Iterator[str]:
    if bound > first:
        yield (
            f"The envelope was violated: the log constant {'given' if is_given else 'found'}, {first:.6g}, "
            f"was too low. It was raised to {bound:.6g}, and all proposals were judged by that. The draws "
            "are exact only if no rarer proposal would violate it again."
        )
    if k:
        yield (
            f"The weights have a heavy tail (Pareto k is {k:.2f}), so there may be no constant that bounds "
            "them, and the draws may lack part of the posterior. Use a proposal with wider tails."
        )
