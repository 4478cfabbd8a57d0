"""Predictions for new inputs, from the draws of a fit."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.data.dataset import Dataset
from minippl.data.given import listing
from minippl.errors import ModelError, OptionError
from minippl.graph import outcomes
from minippl.graph.scoring import variate_text
from minippl.lowering.declarations import leaves_of
from minippl.lowering.syntax import names_read
from minippl.results.names import listed, unknown_variable
from minippl.results.record import Drawn, Record
from minippl.runtime.source import BugsSource, Source
from minippl.workflow import leaks
from minippl.workflow.changes import changes
from minippl.workflow.new_data import group_sizes, read_new_data, row_sizes
from minippl.workflow.pointwise import by_name, find_points, score
from minippl.workflow.predictive import (
    censoring_warnings,
    expectations,
    replicate,
    require_one_statement_each,
)
from minippl.workflow.prior import Completer
from minippl.workflow.replay import (
    Place,
    Replay,
    State,
    dataset_of,
    model_of,
    require_posterior,
    roles_in,
    sources_of_derived,
)
from minippl.workflow.rows import call_every_row, require_room, seed_or_random
from minippl.workflow.simulation import require_drawable, require_no_leaks
from minippl.workflow.summaries import summaries, with_constants

_PURPOSE = "prediction"


class Predicted(NamedTuple):
    record: Record
    names: list[str]
    log_density: dict[str, np.ndarray]


def predict(
    record: Record,
    model: Source | BugsSource | None,
    data: Any,
    settings: Mapping[str, Any],
    new: Any,
    keep: Any,
    seed: Any,
    expected: bool = False,
) -> Predicted:
    seed, (new, keep) = seed_or_random(seed), (_names(new), _names(keep))
    require_posterior(record, _PURPOSE)
    model = model or model_of(record)
    warnings: list[str] = []
    if not isinstance(model, Source) or model.program.translated:
        model, data = _translated(record, model, data, settings, warnings)
    program = model.program
    root = program.root
    if program.text.split() != record.source.split():
        warnings.append("The model is not the one that was fitted. Its parameters are matched by name.")
    parameters = leaves_of(program.declarations("parameters"))
    _require_parameters([root(each.name) for each in parameters], new, keep)
    new |= {root(name) for name in roles_in(model).censored} - keep  # they are outcomes, in effect
    dataset = (
        data if program.translated else read_new_data(record, model, data, settings, new, keep, warnings)
    )
    old = Replay(model_of(record), dataset_of(record))
    replay = Replay(model, dataset := dataset._replace(seed=record.data_seed))
    held, changed = summaries(old, replay)
    replay = Replay(with_constants(model, held), dataset) if held else replay
    dataset = replay.dataset
    if changed:
        names = listed([f"`{name}`" for name in changed])
        warnings.append(
            f"The new rows would change {names}, so the values in the fit are used: the draws go with them."
        )
    require_no_leaks(replay, [each for each in replay.parameters if root(each) in new], _PURPOSE)
    spoilt = replay.roles.computed_from(dataset.missing)
    for name in (each for each in replay.outcomes if each not in dataset.values and each in spoilt):
        replay.is_missing[replay.places[name].tags] = True

    state, drawn = _parameters(record, replay, new, keep, seed, warnings)
    workspace, stale = Workspace((seed, 3)), leaks.stale(replay.roles, dataset.missing)
    try:
        variables = _outcomes(replay, state, workspace, record.shape, expected, warnings)
    except ModelError as fault:  # the model's own quantities may be all that is wanted
        if all(each.names & spoilt for each in sources_of_derived(model).values()):
            raise
        variables, stale = {}, spoilt
        warnings.append(f"The outcomes are not predicted: {fault.message} ({fault.span}).")
    is_scored = bool(variables)
    warnings += changes(
        record, old, replay, state if is_scored else None, [each for each in drawn if root(each) in new]
    )
    variables |= replay.variables(state, drawn, record.shape)
    derived = replay.derived(state, stale, workspace, record.shape, warnings)
    predicted, variables = list(variables if is_scored else variables | derived), variables | derived
    made = replay.record(variables, method=_PURPOSE, seed=seed, layout=record.layout, warnings=warnings)
    named = {"outcomes": replay.outcomes} if program.translated else {}  # which only data tell in BUGS
    return Predicted(
        made._replace(settings=named),
        predicted,
        _density(replay, state, spoilt) if is_scored else {},
    )


def _translated(
    record: Record, model: Source | BugsSource, data: Any, settings: Mapping[str, Any], warnings: list[str]
) -> tuple[Source, Dataset]:
    from minippl.workflow.bugs import for_prediction

    old = model_of(record)
    if not old.program.translated:
        raise OptionError("A BUGS model cannot predict from the fit of a model in Stan's language.")
    bugs = model if isinstance(model, BugsSource) else BugsSource(model.program.translated.script, model.name)
    outcomes, given = roles_in(old).observed, bugs.read(data, settings)
    return for_prediction(bugs, (old, dataset_of(record)), outcomes, row_sizes(old), given, warnings)


def _names(given: Any) -> set[str]:
    return {each.strip() for each in (given.split(",") if isinstance(given, str) else given or ())}


def _require_parameters(parameters: list[str], new: set[str], keep: set[str]) -> None:
    names = list(dict.fromkeys(parameters))
    for name in sorted((new | keep) - set(names)):
        raise OptionError(f"`{name}` is not a parameter", hint=f"The parameters are {listed(names, 20)}.")
    for name in sorted(new & keep):
        raise OptionError(f"`{name}` cannot be both new and kept")


def _parameters(
    record: Record,
    replay: Replay,
    new: set[str],
    keep: set[str],
    seed: int,
    warnings: list[str],
) -> tuple[State, list[str]]:
    """A state for each draw, and the parameters that are at least partly new."""
    count, rows, root = math.prod(record.shape), row_sizes(replay.model), replay.roles.root
    require_room(count, replay.tag_count)
    state, wanted = replay.blank(count), np.zeros(replay.tag_count, np.int64)
    for name in replay.parameters:
        place = replay.places[name]
        flags = wanted[place.tags].reshape(place.shape)
        flags[...] = 1
        if root(name) in new:
            continue
        if name not in record.variables:
            raise unknown_variable(record, name)
        draws = record.variables[name].draws
        old = draws.shape[2:]
        grown = _grown(replay, place, old) if root(name) not in keep else []
        for dim in grown:
            first, labels = (
                old[[size.span.text for size in place.leaf.sizes].index(dim)],
                replay.dataset.labels.get(dim),
            )
            which = listing(labels[first:]) if labels else f"those after {first}"
            warnings.append(f"`{name}` is drawn from its prior for the new groups of `{dim}`: {which}.")
        if (
            not grown
            and root(name) not in keep
            and (old != place.shape or names_read(place.leaf.sizes) & rows)
        ):
            reason = (
                "has a value for each row"
                if old == place.shape
                else f"changes size from {list(old)} to {list(place.shape)}"
            )
            hint = f"Use --new {root(name)} to draw it afresh, or --keep {root(name)} to keep its draws."
            raise OptionError(f"`{name}` {reason}, so say what becomes of it", place.leaf.declared.span, hint)
        own = slice(len(place.leaf.dims), None)
        if len(old) != len(place.shape) or (place.leaf.transform and old[own] != place.shape[own]):
            raise OptionError(
                f"`{name}` cannot be kept, since the size of a {place.leaf.declared.kind} changes"
            )
        shared = tuple(slice(min(pair)) for pair in zip(old, place.shape, strict=True))
        values = np.zeros((count, *place.shape), draws.dtype)
        values[:, *shared] = draws.reshape(count, *old)[:, *shared]
        state.of(place)[:], flags[shared] = values.reshape(count, -1), 0
    if wanted.any():
        replay.set_padding()
        blank, is_unused = replay.blank(1), replay.undefined & (wanted > 0)
        for place in (replay.places[name] for name in replay.parameters):
            np.copyto(state.of(place), blank.of(place), where=is_unused[place.tags])
        wanted[is_unused] = 0
    drawn = [name for name in replay.parameters if wanted[replay.places[name].tags].any()]
    if drawn:
        fixed = set(replay.parameters) - set(drawn)
        replay.bound.prior.require_statements("drawing new parameters", fixed)
        Completer(replay, wanted, fixed, seed).each(state, warnings)
    return state, drawn


def _grown(replay: Replay, place: Place, old: tuple[int, ...]) -> list[str]:
    """The sizes that count groups and have grown, if a parameter's shape changes in no other way."""
    groups, rows = group_sizes(replay.model), row_sizes(replay.model)
    if len(old) != len(place.shape) or names_read(place.leaf.sizes) & rows:
        return []
    changed = [
        (size.span.text, b > a)
        for size, a, b in zip(place.leaf.sizes, old, place.shape, strict=True)
        if a != b
    ]
    return [dim for dim, _ in changed] if all(dim in groups and grows for dim, grows in changed) else []


def _outcomes(
    replay: Replay,
    state: State,
    workspace: Workspace,
    shape: tuple[int, int],
    expected: bool,
    warnings: list[str],
) -> dict[str, Drawn]:
    """Those that are absent are drawn in order, into the state. Those that were given are drawn given it."""
    require_drawable(replay, _PURPOSE)
    for leak in leaks.into_replicates(replay.roles):
        raise leak.fault(_PURPOSE)
    if replay.is_missing.any():
        closure = replay.bound.closure(outcomes.draw_outcomes)
        call_every_row(replay.bound, closure, workspace, *state, replay.is_missing.astype(np.int64))
        require_one_statement_each(replay, state)
    variables, found = replay.variables(state, replay.outcomes, shape), {}
    is_expression = any(each.variable is None for each in replay.terms)
    if expected:
        found = expectations(replay, state, workspace, warnings)
    elif is_expression or not all(
        replay.is_missing[replay.places[name].tags].all() for name in replay.outcomes
    ):
        found = replicate(replay, state, workspace)
    for name, draws in found.items():
        draws, place = draws.reshape(*shape, *draws.shape[1:]), replay.places.get(name)
        if place is None:
            variables[name] = Drawn(draws, "generated quantity")
        elif name in variables and expected:
            variables[name] = variables[name]._replace(draws=draws)
        elif name in variables:
            np.copyto(variables[name].draws, draws, where=~replay.is_missing[place.tags].reshape(place.shape))
    warnings += censoring_warnings(replay.roles)
    return variables


def _density(replay: Replay, state: State, spoilt: set[str]) -> dict[str, np.ndarray]:
    _, is_point = find_points(replay, state.rows(slice(1)))
    roles = replay.roles
    for variate in (each for entry in roles.entries for each in roles.variates(entry)):
        slots = replay.slots().get(variate_text(variate.term))
        if slots and variate.variate and variate.variate.names & spoilt and not roles.term(variate).variable:
            is_point[slots] = False
    if not is_point.any():
        return {}
    scores = score(replay, state)
    is_point &= ~np.isnan(scores).all(axis=0)
    means = np.logaddexp.reduce(np.where(np.isnan(scores), 0.0, scores)) - math.log(len(scores))
    return {name: each[0] for name, each in by_name(replay, means[None], is_point).items()}
