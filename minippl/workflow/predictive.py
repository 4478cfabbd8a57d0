"""Posterior predictive draws for the fitted data."""

from __future__ import annotations

import math

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.nodes import INT
from minippl.graph import points
from minippl.graph.roles import Roles
from minippl.graph.scoring import variate_text
from minippl.results.names import listed
from minippl.results.result import Result
from minippl.workflow import leaks
from minippl.workflow.replay import Replay, State
from minippl.workflow.rows import batches, call_rows, require_room

_CHECKED_DRAWS = 100
_AVERAGED = 400
_STREAM = 5  # tells these random numbers from others with the fit's seed


def posterior_predictive(fit: Result) -> dict[str, np.ndarray]:
    """Each point is drawn given the parameters and the observed values of the outcomes that it depends on."""
    record = fit._record
    replay = Replay.of_fit(record, "a posterior predictive draw")
    for leak in leaks.into_replicates(replay.roles):
        raise leak.fault("a posterior predictive draw")
    count, workspace = math.prod(record.shape), Workspace((record.seed, _STREAM))
    require_room(count, replay.tag_count)
    found: dict[str, np.ndarray] = {}
    for rows in batches(count, replay.tag_count):
        for name, draws in replicate(replay, replay.fitted(record, rows), workspace).items():
            if name not in found:
                found[name] = np.empty((count, *draws.shape[1:]), draws.dtype)
            found[name][rows] = draws
    return {name: each.reshape(*record.shape, *each.shape[1:]) for name, each in found.items()}


def censoring_warnings(roles: Roles) -> list[str]:
    names = dict.fromkeys([*(each.variable or variate_text(each) for each in roles.tails), *roles.censored])
    names = dict.fromkeys(each.partition("'")[0] for each in names)  # BUGS's `t` has its limits in `t'above`
    quoted = listed([f"`{name}`" for name in names]) if names else ""
    return [f"Where {quoted} is censored, the draws are of the value before censoring."] if names else []


def require_one_statement_each(replay: Replay, state: State) -> None:
    """An outcome is drawn from the first statement that can, which is right only if it has no other."""
    sample = state.rows(slice(_CHECKED_DRAWS))
    out = np.full((len(sample.reals), replay.tag_count), np.nan)
    call_rows(replay.bound, replay.bound.closure(points.replicates), Workspace(), *sample, np.array([0]), out)


def expectations(
    replay: Replay, state: State, workspace: Workspace, warnings: list[str]
) -> dict[str, np.ndarray]:
    """The mean of each point given the state. Where no formula gives it, that of many draws."""
    total, again = (replicate(replay, state, workspace, True) for _ in range(2))
    if names := [name for name in total if not np.array_equal(total[name], again[name], equal_nan=True)]:
        for _ in range(_AVERAGED - 1):
            more = replicate(replay, state, workspace, True)
            total |= {name: total[name] + more[name] for name in names}
        total |= {name: total[name] / _AVERAGED for name in names}
        quoted = listed([f"`{name}`" for name in names])
        warnings.append(
            f"No formula gives the expectation of {quoted}, so each is the mean of {_AVERAGED} draws."
        )
    return total


def replicate(
    replay: Replay, state: State, workspace: Workspace, as_means: bool = False
) -> dict[str, np.ndarray]:
    """Draws of each outcome, in which an element that is no variate stays as it is, and of other variates."""
    drawn, found = (
        replay.by_slot(replay.bound.closure(points.replicates, *[True] * as_means), state, workspace),
        {},
    )
    for name, slots in replay.slots().items():
        values, is_unset = drawn[:, slots], np.isnan(drawn[:, slots])
        if name in replay.roles.censored and is_unset.all():
            continue
        if place := replay.places.get(name):
            values = np.where(is_unset, state.of(place), values).reshape(len(values), *place.shape)
            found[name] = values.astype(np.int64) if place.leaf.kind == INT and not as_means else values
        elif not is_unset.all():
            found[name] = values[:, ~is_unset.all(axis=0)]
    return found
