"""The log likelihood of each point at each draw of a fit."""

from __future__ import annotations

import math
from itertools import islice
from typing import NamedTuple

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.nodes import INT
from minippl.errors import ModelError
from minippl.graph import points
from minippl.results.names import listed
from minippl.results.record import Record
from minippl.results.result import Result
from minippl.workflow import leaks
from minippl.workflow.replay import Replay, State, model_of, sources_of_derived
from minippl.workflow.rows import batches, require_room

OWN_NAME = "log_lik"
_SURVEYED_DRAWS = 40
_POINTS_FOR_EACH = 10  # a discrete element that is shared by this many points is like any other parameter


class Pointwise(NamedTuple):
    arrays: dict[str, np.ndarray]  # (chain, draw, ...), by the outcome's name or the variate's text
    observed: np.ndarray | None  # a number for each point that tells its variate from others
    warnings: list[str]
    deviance: np.ndarray  # (chain, draw): -2 times the log likelihood, with no unknown summed out


def log_likelihood(fit: Result) -> dict[str, np.ndarray]:
    return pointwise(fit._record).arrays


def pointwise(record: Record) -> Pointwise:
    if OWN_NAME in record.variables and record.variables[OWN_NAME].role != "parameter":
        return _own(record)
    replay = Replay.of_fit(record, "the pointwise log likelihood")
    count = math.prod(record.shape)
    sample = replay.fitted(record, np.linspace(0, count - 1, min(count, _SURVEYED_DRAWS), dtype=int))
    variates, is_point = find_points(replay, sample)
    require_room(count, replay.slot_count)
    scores = np.empty((count, replay.slot_count))
    for rows in batches(count, replay.slot_count):
        scores[rows] = score(replay, replay.fitted(record, rows))
    is_point &= ~np.isnan(scores).all(axis=0)
    if np.isnan(scores[:, replay.tag_count :][:, is_point[replay.tag_count :]]).any():
        raise _unsteady(replay)
    np.copyto(scores, 0.0, where=np.isnan(scores))  # a statement that did not run in that draw
    deviance = -2 * scores.sum(axis=1, where=is_point).reshape(record.shape)
    has_ints = any(
        replay.places[name].leaf.kind == INT for name in (*replay.parameters, *replay.dataset.missing)
    )
    warnings = _sum_out(replay, record, is_point, scores) if has_ints else []
    if _has_partial_points(replay, variates):
        warnings.append("Observations that are partly missing have no log likelihood, and are left out.")
    warnings += _leak_warnings(replay)
    arrays = by_name(replay, scores, is_point)
    observed = [variates[slots][is_point[slots]] for _, slots in sorted(replay.slots().items())]
    shaped = {name: each.reshape(*record.shape, *each.shape[1:]) for name, each in arrays.items()}
    return Pointwise(shaped, np.concatenate(observed), warnings, deviance)


def _leak_warnings(replay: Replay) -> list[str]:
    roles = replay.roles
    summed = [name for name, leaf in roles.parameters.items() if leaf.kind == INT and leaf.sizes]
    found = [
        f"`{name}` is censored, but its distribution has no tails, so it is left out."
        for name in sorted(roles.censored.keys() - roles.integrable)
    ]
    for leak in islice(leaks.into_left_out_points(replay, summed), 1):
        found.append(
            f"`{leak.name}` ({leak.span}) is taken from all the outcomes, so a point that is left out still "
            "shapes the fit, and LOO may be too high whatever Pareto k says."
        )
    return found


def _sum_out(replay: Replay, record: Record, is_point: np.ndarray, scores: np.ndarray) -> list[str]:
    from minippl.workflow.latent import sum_out

    names, advice = (
        sum_out(replay, record, is_point, scores),
        f"Sum it out in the model, or write your own `{OWN_NAME}`.",
    )
    return _bias_warnings(record, names, int(is_point.sum()), "which could not be summed out", advice)


def _own(record: Record) -> Pointwise:
    draws, conditioned = record.variables[OWN_NAME].draws.astype(float, copy=False), []
    for name, variable in record.variables.items():
        if variable.role == "parameter" and variable.draws.dtype.kind == "i" and record.source:
            sources = sources_of_derived(model_of(record))
            conditioned += [name] * (name in sources[OWN_NAME].names)
    cause = f"which `{OWN_NAME}` reads"
    advice = f"Remove `{OWN_NAME}` to have it summed out where that is possible."
    warnings = _bias_warnings(record, conditioned, math.prod(draws.shape[2:]), cause, advice)
    return Pointwise({OWN_NAME: draws}, None, warnings, -2 * draws.reshape(*record.shape, -1).sum(axis=2))


def _bias_warnings(record: Record, names: list[str], points: int, cause: str, advice: str) -> list[str]:
    sizes = {name: math.prod(record.variables[name].draws.shape[2:]) for name in names}
    local = [name for name, size in sizes.items() if _POINTS_FOR_EACH * size > points]
    lead = f"The log likelihood is conditional on {listed(local)}, {cause}"
    return [f"{lead}, so LOO may be biased whatever Pareto k says. {advice}"] if local else []


def _has_partial_points(replay: Replay, variates: np.ndarray) -> bool:
    """Whether a multivariate point has both missing and observed elements."""
    is_reached = ~np.isnan(variates[: replay.tag_count])
    starts = np.maximum.accumulate(np.where(is_reached, np.arange(replay.tag_count), 0))
    multivariate = {
        each.variable for each in replay.terms if each.distribution and each.distribution.variate.rank
    }
    is_lost = np.isinf(variates[starts]) & ~replay.is_missing
    return any(is_lost[replay.places[name].tags].any() for name in replay.outcomes if name in multivariate)


def find_points(replay: Replay, sample: State) -> tuple[np.ndarray, np.ndarray]:
    """For each slot: a number for its variate, and whether it may hold a point that was observed."""
    closure, missing = replay.bound.closure(points.survey), replay.is_missing.astype(np.int64)
    variates = np.fmax.reduce(replay.by_slot(closure, sample, Workspace(), missing))
    variates[0] = np.nan
    is_point = np.zeros(replay.slot_count, bool)
    for slots in replay.slots().values():
        is_point[slots] = True
    return variates, is_point & ~np.isinf(variates) & ~replay.padded(replay.is_missing)


def score(replay: Replay, state: State) -> np.ndarray:
    """The log density in each slot, or NaN. The room for streams is settled beforehand by `find_points`."""
    room = replay.room
    scores = replay.by_slot(replay.bound.closure(points.scores), state, Workspace())
    if replay.room != room:
        raise _unsteady(replay)
    return scores


def _unsteady(replay: Replay) -> ModelError:
    term = min(replay.roles.terms, key=lambda each: (each.role != "likelihood", each.variable is not None))
    message = "the pointwise log likelihood needs the same points in every draw, but their number changes"
    return ModelError(
        message, term.node.span, "Give the variate a name in the data block, or write `log_lik`."
    )


def by_name(replay: Replay, values: np.ndarray, is_point: np.ndarray) -> dict[str, np.ndarray]:
    """The columns that are points: over their outcome's leading axes if they fill those, or else flat."""
    found = {}
    for name, slots in replay.slots().items():
        chosen = is_point[slots]
        if not chosen.any():
            continue
        columns = values[:, slots] if chosen.all() else values[:, slots][:, chosen]
        shape = replay.places[name].shape if name in replay.places else (int(chosen.sum()),)
        for rank in range(len(shape) + 1):
            if math.prod(shape[:rank]) == chosen.sum() and chosen[:: math.prod(shape[rank:])].all():
                columns = columns.reshape(len(values), *shape[:rank])
        found[name] = columns
    return found
