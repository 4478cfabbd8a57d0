"""The posterior mode and the maximum likelihood estimate, with standard errors."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.errors import InferenceError, OptionError
from minippl.inference.backend import Option, Run, whole_number
from minippl.inference.batches import Points, Worker, has_limit, work_on
from minippl.inference.optimize.ascent import Peak, is_on
from minippl.inference.optimize.extremes import THOROUGH, Top, examine, highest, proper_peak
from minippl.inference.optimize.lbfgs import Climbs, Effort
from minippl.inference.optimize.objective import Problem, unread_coordinates
from minippl.inference.optimize.report import MOST_FOR_HESSIAN, TIE, Optimum, Report
from minippl.inference.starts import find_start, furthest_start
from minippl.rewrites.frame import apply
from minippl.rewrites.prune.rewrite import drop_unused

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_FEW = 100  # parameters, up to which more starts cost little
_SMALL_DATA = 500  # numbers
_RADII = np.array([1.0, 1, 1, 1, 2, 3, 5, 8, 12, 16])
_SCREENED = 500
_ROUGH = Effort(gain=1e-3, gradients=600, highest_gain=THOROUGH.gain, tie=0.05)
_CAREFUL = Effort(gain=1e-6, gradients=600)
_SEED = Option("seed", whole_number(0, 2**63 - 1), 0, "")


def optimize(model: Bound, mle: bool, seed: Any, init: Any) -> Optimum:
    model = apply(drop_unused, model)
    for part in model.unknowns:
        if part.is_discrete and part.is_parameter and all(part.shape):
            raise OptionError(
                f"optimize cannot take the discrete parameter `{part.name}`",
                part.leaf.declared.span,
                "Use `minippl fit`, or sum it out of the model.",
            )
    if mle:
        model.require_split("maximum likelihood")
    if init is not None:
        from minippl.data.reading import read_values

        init = read_values(init)
    run = Run(1, 1, None, _SEED.read(seed), {})
    return work_on(model, run, lambda worker: _optimize(worker, bool(mle), init))[0]


def _starts(problem: Problem, first: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those that are always climbed from, and those that are kept for when the first ones disagree.

    They come in opposite pairs: near zero and, with few parameters, ever further out.
    """
    dim, rng = problem.dim, problem.worker.rng
    radii = np.minimum(_RADII if dim <= 10 else _RADII[:4], furthest_start(problem.worker.model))
    guesses = radii[:, None] * rng.uniform(-2, 2, (len(radii), dim))
    starts = np.empty((2 * len(radii) + 1, dim))
    starts[0], starts[1::2], starts[2::2] = first, guesses, -guesses
    if dim <= 10 and sum(each.size for each in problem.worker.model.dataset.values.values()) <= _SMALL_DATA:
        count = len(starts)
    else:
        count = 3 if dim <= _FEW else 2
    sure = starts[:count][problem.at(starts[:count])[0] > -math.inf]
    if len(sure) < 2:
        guesses = rng.uniform(-2, 2, (100, dim))
        sure = np.vstack([sure, guesses[problem.at(guesses)[0] > -math.inf][:3]])
    if not len(sure):
        raise InferenceError(
            "No starting values with a finite gradient were found.", hint="Give some with --init."
        )
    return sure, starts[count : len(starts) if dim <= _FEW else count + 1]


def _problem(worker: Worker, mle: bool, init: Mapping[str, Any] | None) -> tuple[Problem, Points]:
    """With a possible point. A plain guess mostly is one, which spares compiling the model's own density."""
    model = worker.model
    if model.dim and not init and all(each.is_parameter and not each.is_discrete for each in model.unknowns):
        guess = Points(worker.rng.uniform(-2, 2, model.dim), np.empty(0, np.int64))
        if (problem := Problem(worker, mle, guess))(guess.u[: problem.dim])[0] > -math.inf:
            return problem, guess
    first = Points(*find_start(model, worker.workspace, init, gradient=not model.discrete_dim))
    return Problem(worker, mle, first), first


def _optimize(worker: Worker, mle: bool, init: Mapping[str, Any] | None) -> Optimum:
    problem, first = _problem(worker, mle, init)
    if not problem.dim:
        raise OptionError("The model has no parameters to optimize.")
    starts, spare = _starts(problem, first.u[: problem.dim])
    problem.require_barren_missing(starts[:3])
    report = Report(problem, starts[0])
    if mle and (is_unread := unread_coordinates(problem, starts)).any():
        raise OptionError(
            f"There is no maximum likelihood estimate of {report.moved_by(starts[0], is_unread[:, None])}: "
            "no likelihood statement depends on it.",
            hint="Leave out --mle for the posterior mode, which its prior decides.",
        )
    if init:
        starts, spare = starts[:1], spare[:0]
    is_bounded = np.zeros(problem.dim, bool)
    for part in problem.parameters:
        is_bounded[part.free] = has_limit(part)
    ends = problem.climb(starts, _ROUGH)
    best = ends.only(row := _best(ends))
    best = highest(problem, best if best.has_ended[0] else problem.climb(best.u, THOROUGH), is_bounded)
    if problem.dim > MOST_FOR_HESSIAN:
        return report.unchecked(best.u[0], best.value[0], best.has_ended[0])
    top, rival = examine(problem, best, is_bounded), None
    elsewhere = ~is_on(top.peak, ends.u)
    elsewhere[row] = False
    if top.peak.value < math.inf and elsewhere.any():
        again = problem.climb(ends.u[elsewhere], _CAREFUL)  # they may only have stopped short
        if not is_on(top.peak, again.u).all():
            top, rival = _with_rival(
                problem, top, np.vstack([again.u, spare, _screened(problem)]), is_bounded
            )
    if top.is_unlimited(problem) and not init:
        others = problem.climb(np.vstack([ends.u, spare]), _CAREFUL)
        if proper := proper_peak(problem, others, is_bounded):
            return report.beside_pole(proper, top)
    return report.of(top, rival)


def _best(ends: Climbs) -> int:
    """The highest of those that were made thoroughly, which no other beats by much."""
    best = 0
    for row, value in enumerate(values := ends.value.tolist()):
        best = row if value > max(values[:row], default=math.inf) + _ROUGH.gain else best
    return best


def _screened(problem: Problem) -> np.ndarray:
    """The highest of many guesses. In a few dimensions that finds a hill too narrow for a climb to hit."""
    count, rng = _SCREENED if problem.dim <= 5 else 0, problem.worker.rng
    guesses = np.geomspace(1, 16, count)[:, None] * rng.uniform(-2, 2, (count, problem.dim))
    return guesses[np.argsort(-problem.at(guesses)[0])[:8]]


def _with_rival(
    problem: Problem, top: Top, starts: np.ndarray, is_bounded: np.ndarray
) -> tuple[Top, Peak | None]:
    """The highest top once these starts are climbed too, and the next peak if there is one."""
    ends = problem.climb(starts, _CAREFUL)
    places, heights = ends.u[ends.has_ended], ends.value[ends.has_ended]
    if ends.value.max() > top.peak.value + TIE:
        places, heights = np.vstack([places, top.peak.u]), np.append(heights, top.peak.value)
        best = problem.climb(ends.u[None, ends.value.argmax()], THOROUGH)
        top = examine(problem, highest(problem, best, is_bounded), is_bounded)
    # Level ground beside a boundary, or along a ridge, is no other peak: a valley must lie between.
    lines = places + np.array([0.01, 0.1, 0.5])[:, None, None] * (top.peak.u - places)
    valleys = problem.at(lines.reshape(-1, problem.dim))[0].reshape(3, -1).min(axis=0)
    rivals = [Peak(places[row], heights[row], None) for row in np.flatnonzero(valleys < heights - 10 * TIE)]
    return top, max(rivals, key=lambda each: each.value, default=None)
