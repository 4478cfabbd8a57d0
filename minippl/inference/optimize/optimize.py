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
from minippl.inference.optimize.extremes import Top, examine, highest
from minippl.inference.optimize.lbfgs import Effort
from minippl.inference.optimize.objective import Problem, unread_coordinates
from minippl.inference.optimize.report import MOST_FOR_HESSIAN, TIE, Optimum, Report
from minippl.inference.starts import find_start
from minippl.rewrites.frame import apply
from minippl.rewrites.prune.rewrite import drop_unused

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_FEW = 100  # parameters, up to which more starts cost little
_SMALL_DATA = 500  # numbers
_SCREENED = 500
_ROUGH = Effort(gain=1e-3, gradients=600)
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
    radii = np.array([1.0] * 4 + ([2, 3, 5, 8, 12, 16] if dim <= 10 else []))
    guesses = radii[:, None] * rng.uniform(-2, 2, (len(radii), dim))
    starts = np.vstack([first, np.stack([guesses, -guesses], axis=1).reshape(-1, dim)])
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


def _optimize(worker: Worker, mle: bool, init: Mapping[str, Any] | None) -> Optimum:
    first = Points(*find_start(worker.model, worker.workspace, init, gradient=not worker.model.discrete_dim))
    problem = Problem(worker, mle, first)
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
    rough = problem.climb(starts, _ROUGH)
    best = highest(problem, rough.u[rough.value.argmax()])
    if problem.dim > MOST_FOR_HESSIAN:
        return report.unchecked(best.u[0], best.value[0], best.has_ended[0])
    is_bounded = np.zeros(problem.dim, bool)
    for part in problem.parameters:
        is_bounded[part.free] = has_limit(part)
    top = examine(problem, best, is_bounded)
    elsewhere = ~is_on(top.peak, rough.u) & (np.arange(len(starts)) != rough.value.argmax())
    if top.peak.value == math.inf or not elsewhere.any():
        return report.of(top, None)
    more = np.vstack([rough.u[elsewhere], spare, _screened(problem)])
    return report.of(*_with_rival(problem, top, more, is_bounded))


def _screened(problem: Problem) -> np.ndarray:
    """The highest of many guesses. In a few dimensions that finds a hill too narrow for a climb to hit."""
    count, rng = _SCREENED if problem.dim <= 5 else 0, problem.worker.rng
    guesses = np.geomspace(1, 16, count)[:, None] * rng.uniform(-2, 2, (count, problem.dim))
    return guesses[np.argsort(-problem.at(guesses)[0])[:8]]


def _with_rival(
    problem: Problem, top: Top, starts: np.ndarray, is_bounded: np.ndarray
) -> tuple[Top, Peak | None]:
    """The highest top once these starts are climbed too, and the next peak if there is one."""
    ends = problem.climb(starts, _ROUGH._replace(gain=1e-6))
    places, heights = ends.u[ends.has_ended], ends.value[ends.has_ended]
    if ends.value.max() > top.peak.value + TIE:
        places, heights = np.vstack([places, top.peak.u]), np.append(heights, top.peak.value)
        top = examine(problem, highest(problem, ends.u[ends.value.argmax()]), is_bounded)
    # Level ground beside a boundary, or along a ridge, is no other peak: a valley must lie between.
    lines = places + np.array([0.01, 0.1, 0.5])[:, None, None] * (top.peak.u - places)
    valleys = problem.at(lines.reshape(-1, problem.dim))[0].reshape(3, -1).min(axis=0)
    rivals = [Peak(places[row], heights[row], None) for row in np.flatnonzero(valleys < heights - 10 * TIE)]
    return top, max(rivals, key=lambda each: each.value, default=None)
