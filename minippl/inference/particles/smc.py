"""`smc`: independent runs of particles, each tempered from the prior to the posterior."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from minippl.inference.backend import BuiltIn, Option, Run, whole_number
from minippl.results.record import Estimate

if TYPE_CHECKING:
    from minippl.inference.batches import Worker
    from minippl.inference.particles.tempering import Tempered
    from minippl.results.record import Record
    from minippl.runtime.bound import Bound

_PARTICLES = 2000
_STUCK = 0.9  # the correlation of particles before and after their last moves
_SPREADING = 0.12  # of the particles, where 0.02 is expected
_DISAGREEMENT = 0.5  # the sd of the runs' log evidence


class SequentialMonteCarlo(BuiltIn):
    name = "smc"
    options = (
        Option("particles", whole_number(100, 10**7), None, "in each run (default: --draws, at least 2000)"),
        Option("sweeps", whole_number(1), 100, "the most sweeps of MCMC moves at one temperature"),
    )

    def sample(self, model: Bound, run: Run) -> Record:
        from minippl.inference.batches import joined, record_draws, work_on
        from minippl.inference.particles.evidence import observed_share
        from minippl.inference.particles.tempering import MOST_DIMENSIONS, require_few_dimensions, temper

        count = run.options["particles"] or max(run.draws, _PARTICLES)

        def work(worker: Worker) -> Tempered:
            found = temper(worker, count, run.options["sweeps"])
            return found._replace(
                points=found.points.take(np.resize(worker.rng.permutation(count), run.draws))
            )

        def check(worker: Worker) -> Estimate | str:
            require_few_dimensions(worker, "smc", MOST_DIMENSIONS)
            return observed_share(worker, 0.005)

        [share] = work_on(model, run, check)
        no_evidence = [share] if isinstance(share, str) else []
        runs = work_on(model, run, work, run.chains)
        estimates = [each.log_evidence for each in runs if each.log_evidence and not no_evidence]
        evidence = None
        if len(estimates) == len(runs) and not isinstance(share, str):
            pooled = _pooled(estimates)
            evidence = Estimate(pooled.estimate + share.estimate, math.hypot(pooled.se, share.se))
        diagnostics = {
            "particles": count,
            "stages": [r.stages for r in runs],
            "sweeps": [r.sweeps for r in runs],
        }
        return record_draws(
            model, run, joined([each.points for each in runs]), layout="runs", diagnostics=diagnostics,
            log_evidence=evidence,
            warnings=no_evidence + list(_warnings(runs, estimates, count, run, not no_evidence)),
        )  # fmt: skip


def _pooled(estimates: Sequence[Estimate]) -> Estimate:
    """The mean evidence. A few runs may agree by chance, so its error is at least what the weights imply."""
    from minippl.inference.particles.weights import log_mean

    values, errors = np.transpose(estimates)
    variance = max(np.square(errors).mean(), values.var(ddof=1) if len(values) > 1 else 0)
    return log_mean(values)._replace(se=math.sqrt(variance / len(values)))


def _warnings(
    runs: Sequence[Tempered], estimates: Sequence[Estimate], count: int, run: Run, has_prior: bool
) -> Iterator[str]:
    if has_prior and len(estimates) < len(runs):
        yield (
            "There is no log evidence: the data rule out nearly all draws of the prior, so the particles "
            "started near the modes instead. Try --method importance."
        )
    if (
        len(estimates) > 1
        and (spread := np.std([each.estimate for each in estimates], ddof=1)) > _DISAGREEMENT
    ):
        yield (
            f"The runs disagree on the log evidence (their sd is {spread:.2g}), so neither it nor the draws "
            "can be trusted: the particles are not keeping up with the temperature. Raise --particles and "
            "--sweeps."
        )
    if (spreading := np.median([each.spreading for each in runs])) > _SPREADING:
        yield (
            f"The particles were still spreading at the end: the last moves took {spreading:.0%} of them "
            "beyond the rest. Check that the posterior is proper; if so, raise --particles and --sweeps."
        )
    if (memory := max(each.memory for each in runs)) > _STUCK:
        yield (
            f"The last moves hardly mixed the particles (a correlation of {memory:.2f} is left). Separate "
            "modes can do that and no harm; otherwise raise --sweeps. Check that several runs agree."
        )
    if count < run.draws:
        yield f"{count:,} particles are too few for {run.draws:,} draws, so draws repeat. Raise --particles."
    if len(runs) == 1:
        yield "One run cannot show its own Monte Carlo error or a missed mode. Ask for several with --chains."
