"""`grid`: the posterior normalised on a grid, with the discrete unknowns enumerated."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.inference.backend import BuiltIn, Option, Run, whole_number
from minippl.results.record import Estimate, Record, Weighted

if TYPE_CHECKING:
    from minippl.inference.batches import Points, Worker
    from minippl.inference.particles.quadrature import Integral, Sum
    from minippl.runtime.bound import Bound

_UNSETTLED = 0.02
_TRIES = 8


class Grid(BuiltIn):
    name = "grid"
    options = (
        Option("points", whole_number(4), None, "on each real axis (default: refined until the sums agree)"),
        Option("max_points", whole_number(1, 2**28), 2**22, "the limit for the whole grid"),
    )

    def sample(self, model: Bound, run: Run) -> Record:
        from minippl.inference.batches import record_draws, work_on

        [(draws, fields)] = work_on(model, run, lambda worker: _sample(worker, run))
        return record_draws(model, run, draws, layout="independent", **fields)


def _sample(worker: Worker, run: Run) -> tuple[Points, dict[str, Any]]:
    from minippl.inference.particles.evidence import evidence_from
    from minippl.inference.particles.quadrature import integrate

    integral = integrate(worker, run.options["points"], run.options["max_points"])
    finest = integral.finest
    evidence, remarks = evidence_from(worker, Estimate(finest.log_total, integral.error))
    draws = _draws(worker, finest, run.chains * run.draws)
    diagnostics = {"points": finest.lattice.count}
    if worker.model.dim:
        diagnostics["points_per_axis"] = finest.lattice.steps
    return draws, {
        "weighted": Weighted(_summed_variables(worker, run, finest), finest.log_masses, exact=True),
        "diagnostics": diagnostics,
        "warnings": [*_warnings(integral), *remarks],
        "log_evidence": evidence,
    }


def _draws(worker: Worker, finest: Sum, count: int) -> Points:
    """A cell by inverse CDF, and then a point in it that the model does not rule out."""
    cumulative = np.cumsum(np.exp(finest.log_masses - finest.log_total))
    cells = finest.cells[np.searchsorted(cumulative, (1 - worker.rng.random(count)) * cumulative[-1])]
    draws, waiting = finest.lattice.middles(cells)[0], np.arange(count)
    for _ in range(_TRIES if worker.model.dim else 0):
        tried = finest.lattice.anywhere_in(cells[waiting], worker.rng)
        is_possible = worker.log_density(tried) > -math.inf
        draws.u[waiting[is_possible]], waiting = tried.u[is_possible], waiting[~is_possible]
    return draws


def _summed_variables(worker: Worker, run: Run, finest: Sum) -> dict[str, np.ndarray]:
    """Those whose means the grid gives with no Monte Carlo error. The rest are summarised from the draws.

    What is derived from reals may jump within a cell, and a generated quantity may be random.
    """
    lowered, points = worker.model.lowered, finest.lattice.middles(finest.cells)[0]
    names = [name for name in lowered.unknowns if name not in worker.model.redrawn]
    if not (worker.model.dim or worker.model.redrawn):
        names += [leaf.name for leaf in lowered.reported["transformed parameters"]]
        before = worker.workspace.random_state.copy()
        worker.variables(points, [])
        if (before == worker.workspace.random_state).all():
            names += [leaf.name for leaf in lowered.reported["generated quantities"]]
    return worker.variables(points, [name for name in names if run.keep is None or name in run.keep])


def _warnings(integral: Integral) -> Iterator[str]:
    if integral.cut_mass > 1e-4:
        yield (
            f"The grid cuts off an unbounded discrete unknown, with {integral.cut_mass:.2g} of the mass near "
            "the cut and an unknown share beyond. Raise --max-points, and check that the posterior is proper."
        )
    elif max(integral.error, integral.shift) > _UNSETTLED:
        yield (
            "The grid is too coarse: its last refinement still changed the log integral by "
            f"{integral.error:.2g} and the moments by {integral.shift:.2g} sd. Raise --points or "
            "--max-points, or use --method auto; and check that the posterior is proper."
        )
