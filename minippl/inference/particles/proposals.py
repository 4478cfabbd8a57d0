"""What `importance` and `rejection` draw from. A log weight is the model's density over the proposal's."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.compiler.ir import builder
from minippl.compiler.ir.nodes import INT, REAL, Buffer, Function
from minippl.errors import InferenceError, OptionError
from minippl.inference.batches import Points, Worker, joined
from minippl.inference.optimize.modes import find_modes
from minippl.inference.particles.adaptation import (
    MOST_DIMENSIONS,
    fitted_mixture,
    laplace,
    pilot_draws,
    weighed_draws,
)
from minippl.inference.particles.mixture import Mixture, Space
from minippl.inference.particles.tempering import require_few_dimensions
from minippl.inference.particles.weights import log_mean
from minippl.inference.starts import UNBOUNDED
from minippl.lowering import entries
from minippl.lowering.unknowns import Constrained

if TYPE_CHECKING:
    from minippl.compiler.passes.staging import Stages
    from minippl.lowering.program import Lowered

Draw = Callable[[int], tuple[Points, np.ndarray]]

_NEARLY_NORMAL = 1e6  # degrees of freedom
_FEW_UNKNOWNS = 12  # up to here a search for what a proposal misses costs little
_SCOUTS = 500
_MISSED = 0.01


class Proposal(NamedTuple):
    worker: Worker
    draw_batch: Draw
    weigh: Callable[[Points], np.ndarray]  # the log weights that these points would have
    is_suspect: bool = False  # so that it is worth searching for what it misses, even in many dimensions
    pilot: Points | None = None  # rough draws of the posterior, if some are at hand

    def draw(self, count: int) -> tuple[Points, np.ndarray]:
        """Those of `count` draws that are possible, and their log weights."""
        batches, log_weights, size = [], [], self.worker.batch_rows
        for first in range(0, count, size):
            points, weights = self.draw_batch(min(size, count - first))
            batches.append(points.take(np.isfinite(weights)))
            log_weights.append(weights[np.isfinite(weights)])
        return joined(batches), np.concatenate(log_weights)

    def missed(self, log_total: float) -> list[str]:
        """Weights cannot show a region that was never proposed, so rough draws of the posterior must.

        A draw lies in one if its own weight would rival `log_total`, that of all the proposals together.
        """
        model, pilot = self.worker.model, self.pilot
        most = MOST_DIMENSIONS if self.is_suspect else _FEW_UNKNOWNS
        if pilot is None and model.dim + model.discrete_dim <= most:
            with suppress(InferenceError):  # the proposal may succeed where particles cannot start
                pilot = pilot_draws(self.worker, _SCOUTS)
        if pilot is None or not len(pilot.u):
            return []
        log_weights = self.weigh(pilot)
        share = np.mean(log_weights > log_total - math.log(10))
        if share < _MISSED and math.inf not in log_weights:
            return []
        return [
            f"The proposal misses part of the posterior: a search with particles put {100 * share:.2g}% of "
            "the mass where it seldom or never draws, and the results leave that out. Use a proposal that "
            "covers it, or --method smc."
        ]


def make_proposal(worker: Worker, choice: Any) -> Proposal:
    if not isinstance(choice, str):
        users = _UsersProposal(worker, choice)
        return Proposal(worker, users.draw, users.weigh, is_suspect=True)
    return {"adaptive": _adaptive, "laplace": _laplace, "prior": _prior, "uniform": _uniform}[choice](worker)


def nothing_possible(count: int) -> InferenceError:
    return InferenceError(
        f"The posterior density is zero at all of {count:,} proposals.",
        hint="The proposal misses the posterior: try --proposal adaptive, or --method smc.",
    )


def _from_mixture(worker: Worker, mixture: Mixture, **fields: Any) -> Proposal:
    def draw(count: int) -> tuple[Points, np.ndarray]:
        sample, log_weights = weighed_draws(worker, mixture, count)
        return mixture.space.leave(sample), log_weights

    def weigh(points: Points) -> np.ndarray:
        return worker.log_density(points) - mixture.log_density(mixture.space.enter(points, worker.rng))

    return Proposal(worker, draw, weigh, **fields)


def _adaptive(worker: Worker) -> Proposal:
    mixture, pilot = fitted_mixture(worker)
    # With no pilot the search for modes was complete, and no other is needed.
    return _from_mixture(worker, mixture.guarded(), pilot=worker.blank(0) if pilot is None else pilot)


def _laplace(worker: Worker) -> Proposal:
    require_few_dimensions(worker, "The laplace proposal", MOST_DIMENSIONS)
    if names := [each.name for each in worker.model.unknowns if each.is_discrete and all(each.shape)]:
        raise OptionError(
            f"The laplace proposal needs gradients, but `{names[0]}` is discrete.",
            hint="Use --proposal adaptive.",
        )
    modes = find_modes(worker)
    mixture = laplace(Space(worker.model), [(each, modes.ints) for each in modes.peaks], _NEARLY_NORMAL)
    if mixture is None:
        raise InferenceError(
            "The posterior has no smooth mode to put a Laplace approximation at.",
            hint="Use --proposal adaptive.",
        )
    return _from_mixture(worker, mixture, is_suspect=not modes.is_complete)


def _prior(worker: Worker) -> Proposal:
    worker.model.require_proper_prior("the prior as a proposal")

    def draw(count: int) -> tuple[Points, np.ndarray]:
        points, log_weights = worker.from_prior(count)
        return points, log_weights + worker.parts(points, log_weights > -math.inf)[1]

    def weigh(points: Points) -> np.ndarray:
        """Roughly: the prior's own weight at a given point is not known, so its mean stands in."""
        mass = log_mean(worker.from_prior(len(points.u))[1]).estimate
        return mass + worker.parts(points, np.ones(len(points.u), bool))[1]

    return Proposal(worker, draw, weigh)


def _uniform(worker: Worker) -> Proposal:
    """A logistic draw on the unconstrained scale is a uniform one between the bounds."""
    from minippl.inference.driver import is_bounded

    model = worker.model
    for part in model.unknowns:
        if not is_bounded(model, part):
            message = f"the uniform proposal needs bounded support, but `{part.name}` is unbounded"
            raise OptionError(
                message, part.leaf.declared.span, "Give it both bounds, or use another --proposal."
            )
    log_states = np.log(model.discrete_upper - model.discrete_lower + 1.0).sum()

    def weigh(points: Points) -> np.ndarray:
        log_density = -(np.logaddexp(0, points.u) + np.logaddexp(0, -points.u)).sum(axis=1) - log_states
        return worker.log_density(points) - log_density

    def draw(count: int) -> tuple[Points, np.ndarray]:
        u = worker.rng.logistic(size=(count, model.dim))
        z = worker.rng.integers(model.discrete_lower, model.discrete_upper + 1, (count, model.discrete_dim))
        return Points(u, z), weigh(Points(u, z))

    return Proposal(worker, draw, weigh)


def _declared_density(lowered: Lowered) -> Stages:
    """`(x, z)` gives the log density on the declared scale, the model's `jacobian +=` included."""
    x, z = Buffer(REAL, "x"), Buffer(INT, "z")
    with builder.function_body() as body:
        target, total = entries.log_density_body(lowered, Constrained(x, z))
    return entries.staged(Function("declared_density", [x, z], body, total), [target])


class _UsersProposal:
    """A draw is a row of all the unknowns' elements, on their declared scale and in their declared order."""

    def __init__(self, worker: Worker, distribution: Any) -> None:
        self._worker, self._distribution, model = worker, distribution, worker.model
        for part in model.unknowns:
            if not part.is_discrete and np.arange(model.dim)[part.free].size != math.prod(part.shape):
                message = (
                    f"a proposal of your own cannot draw `{part.name}`, whose elements are tied together"
                )
                raise OptionError(message, part.leaf.declared.span, "Use a built-in proposal.")
        self._is_int = np.array(
            [p.is_discrete for p in model.unknowns for _ in range(math.prod(p.shape))], bool
        )
        if not hasattr(distribution, "logpdf") and not self._is_int.all():
            raise OptionError("The proposal has only a logpmf, but the model has real unknowns.")

    def _rows(self, count: int) -> np.ndarray:
        rows = np.asarray(self._distribution.rvs(size=count, random_state=self._worker.rng), float)
        if rows.size != count * len(self._is_int) or (count > 1 and len(rows) != count):
            raise OptionError(
                f"The proposal's rvs(size={count}) has shape {rows.shape}, not {(count, len(self._is_int))}.",
                hint="A draw holds every element of the parameters, and then the missing data.",
            )
        return rows

    def _log_density(self, rows: np.ndarray) -> np.ndarray:
        function = getattr(self._distribution, "logpdf", None) or self._distribution.logpmf
        values = np.asarray(function(rows), float).ravel()
        if values.size != len(rows):
            raise OptionError(f"The proposal gave {values.size:,} log densities for {len(rows):,} draws.")
        return values

    def draw(self, count: int) -> tuple[Points, np.ndarray]:
        worker, rows = self._worker, self._rows(max(count, 2))
        log_density, rows = self._log_density(rows)[:count], rows.reshape(len(rows), -1)[:count]
        if not np.isfinite(log_density).all():
            raise OptionError("The proposal's log density is not finite at one of its own draws.")
        ints = rows[:, self._is_int]
        if (ints != np.rint(ints)).any():
            raise OptionError("The proposal must draw whole numbers for the discrete unknowns.")
        x = np.ascontiguousarray(rows[:, ~self._is_int])
        z, u = np.ascontiguousarray(np.clip(ints, -UNBOUNDED, UNBOUNDED), np.int64), np.zeros(x.shape)
        values = worker.log_density(Points(x, z), worker.model.closure(_declared_density))
        worker.each_row(worker.model.closure(entries.unconstrain), x, z, u)
        return Points(u, z), values - log_density

    def weigh(self, points: Points) -> np.ndarray:
        worker, shape = self._worker, self._rows(2).shape[1:]
        x, rows = np.zeros(points.u.shape), np.empty((len(points.u), len(self._is_int)))
        worker.each_row(worker.model.closure(entries.constrain), *points, x)
        rows[:, ~self._is_int], rows[:, self._is_int] = x, points.z
        values = worker.log_density(Points(x, points.z), worker.model.closure(_declared_density))
        return values - self._log_density(rows.reshape(len(rows), *shape))
