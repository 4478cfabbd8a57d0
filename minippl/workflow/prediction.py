"""Predictions for new inputs, from the draws of a fit."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from minippl.codegen.workspace import Workspace
from minippl.data.dataset import Dataset
from minippl.data.variables import variables_of
from minippl.errors import DataError, OptionError
from minippl.ir.nodes import REAL
from minippl.lowering import outcomes
from minippl.lowering.declarations import Leaf, leaves_of
from minippl.lowering.origins import names_read
from minippl.lowering.points import variate_text
from minippl.model import Model
from minippl.results.fit import Fit
from minippl.results.names import listed, unknown_variable
from minippl.results.record import Record, Variable
from minippl.syntax import tree
from minippl.workflow.gaps import computed_from, observed_names, read_with_gaps, root, stale_reads
from minippl.workflow.pointwise import by_name, find_points, score
from minippl.workflow.predictive import replicate
from minippl.workflow.prior import Completer
from minippl.workflow.replay import Replay, State, dataset_of, likelihood_terms, model_of, require_posterior
from minippl.workflow.rows import call_every_row, require_room, seed_or_random
from minippl.workflow.simulation import MODEL_BLOCKS, require_drawable, stale_fault

_PURPOSE = "prediction"
# Functions whose value for one row depends on the other rows.
_POOLING = ("mean", "sd", "variance", "quantile", "min", "max", "qr_thin_Q", "qr_thin_R", "qr_Q", "qr_R")


class Prediction(Fit):
    """Draws of the outcomes, the new parameters and what is derived from them.

    `log_density` has the log predictive density of each outcome that was given, by the outcome's name.
    """

    def __init__(self, record: Record, predicted: list[str], log_density: dict[str, np.ndarray]) -> None:
        super().__init__(record)
        self._predicted, self.log_density = predicted, log_density

    @property
    def warnings(self) -> list[str]:  # type: ignore[override]
        return list(self._record.warnings)


def predict(
    record: Record,
    model: Model | None,
    data: Any,
    settings: Mapping[str, Any],
    new: Any,
    keep: Any,
    seed: Any,
) -> Prediction:
    seed, (new, keep) = seed_or_random(seed), (_names(new), _names(keep))
    require_posterior(record, _PURPOSE)
    fitted_model = model_of(record.source, record.model_name)
    model = model or fitted_model
    program, terms, warnings = model._program, likelihood_terms(model), []
    if program.text.split() != record.source.split():
        warnings.append("The model is not the one that was fitted. Its parameters are matched by name.")
    parameters = leaves_of(program.declarations("parameters"))
    _require_parameters(parameters, new, keep)
    rows = _row_sizes(model)
    dataset = _read(record, model, data, settings, rows, new, warnings)
    replay = Replay(model, dataset)
    replay.bound.require_split(_PURPOSE)
    for name in dataset.missing:
        if root(name) not in observed_names(program, terms):
            raise DataError(f"`{name}` has missing elements, but no statement gives it a distribution")
    for read in stale_reads(program, terms, dataset.missing, MODEL_BLOCKS):
        raise stale_fault(read, _PURPOSE)
    require_drawable(replay, dataset.missing, _PURPOSE)
    spoilt = computed_from(program, dataset.missing)
    for name in (each for each in replay.outcomes if each not in dataset.values and root(each) in spoilt):
        replay.gaps[replay.places[name].tags] = True
    warnings += _changed_summaries(Replay(fitted_model, dataset_of(record)), replay, rows, spoilt)
    warnings += _joint_outcomes(replay)

    state, drawn = _parameters(record, replay, rows, new, keep, seed, warnings)
    workspace = Workspace((seed, 3))
    if replay.gaps.any():
        closure = replay.bound.closure(outcomes.draw_outcomes)
        call_every_row(replay.bound, closure, workspace, *state, replay.gaps.astype(np.int64))
    variables = _outcomes(replay, state, workspace, record.shape) | replay.variables(
        state, drawn, record.shape
    )
    predicted = list(variables)
    blocks: tuple[str, ...] = ("transformed parameters", "generated quantities")
    if any(stale_reads(program, terms, dataset.missing, blocks[1:])):
        blocks = blocks[:1]
    variables |= replay.derived(state, blocks, workspace, record.shape, warnings)
    made = replay.bound.record({}, method=_PURPOSE, seed=seed, layout=record.layout, warnings=warnings)
    inputs = {name: datum for name, datum in made.data.items() if name not in {*variables, *dataset.missing}}
    return Prediction(
        made._replace(variables=variables, data=inputs), predicted, _density(replay, state, spoilt)
    )


def _names(given: Any) -> set[str]:
    return {each.strip() for each in (given.split(",") if isinstance(given, str) else given or ())}


def _require_parameters(parameters: list[Leaf], new: set[str], keep: set[str]) -> None:
    names = list(dict.fromkeys(root(each.name) for each in parameters))
    for name in sorted((new | keep) - set(names)):
        raise OptionError(f"`{name}` is not a parameter", hint=f"The parameters are {listed(names, 20)}.")
    for name in sorted(new & keep):
        raise OptionError(f"`{name}` cannot be both new and kept")


def _row_sizes(model: Model) -> set[str]:
    """The names in the first size of each outcome."""
    program, terms = model._program, likelihood_terms(model)
    names = observed_names(program, terms) | {root(each.variable) for each in terms if each.variable}
    leaves = outcomes.constant_leaves(model._compiler(frozenset()).lowered)
    return names_read(size for leaf in leaves if root(leaf.name) in names for size in leaf.sizes[:1])


def _read(
    record: Record,
    model: Model,
    data: Any,
    settings: Mapping[str, Any],
    rows: set[str],
    new: set[str],
    warnings: list[str],
) -> Dataset:
    """Labels keep the fit's coding, and data that do not go with the rows default to the fit's."""
    program = model._program
    parameters, variables = (
        leaves_of(program.declarations("parameters")),
        variables_of(program.declarations("data")),
    )
    kept = names_read(size for leaf in parameters if root(leaf.name) not in new for size in leaf.sizes)
    renewed = names_read(size for leaf in parameters if root(leaf.name) in new for size in leaf.sizes) - kept
    indexed = {each.index_size for each in variables}
    labels = {dim: list(each) for dim, each in record.labels.items() if dim in indexed and dim not in renewed}
    changing = rows | renewed
    defaults = {
        each.name: record.data[each.name].values
        for each in variables
        if each.name in record.data
        and each.name not in changing
        and changing.isdisjoint(names_read(each.sizes))
    }
    dataset, defaulted = read_with_gaps(
        program, likelihood_terms(model), data, {**labels, **settings}, defaults
    )
    for dim, old in labels.items():
        shared = min(len(old), len(given := dataset.labels.get(dim, old)))
        if dim in kept and given[:shared] != old[:shared]:
            raise DataError(
                f"the labels of `{dim}` must start with those of the fit, in order: {listed(old, 10)}"
            )
    if reused := [
        name for name in defaulted if name not in names_read(each.declared for each in variables) | kept
    ]:
        warnings.append(f"The new data lack {listed(reused, 10)}, so the values in the fit are used.")
    return dataset


def _changed_summaries(old: Replay, new: Replay, rows: set[str], spoilt: Collection[str]) -> Iterator[str]:
    """Transformed data such as `mean(age)` are worked out again, and the fitted draws may not suit them."""
    program = new.model._program
    leaves = leaves_of(program.declarations("transformed data"))
    names = {
        each.name
        for each in leaves
        if each.kind == REAL and root(each.name) not in spoilt and rows.isdisjoint(names_read(each.sizes))
    }
    before, after = old.constants(names), new.constants(names)
    changed = [name for name in after if name in before and not _is_close(before[name], after[name])]
    changes = [
        f"`{name}` was {before[name]:.4g} in the fit and is {after[name]:.4g} now"
        if not after[name].ndim
        else f"`{name}` changes"
        for name in changed
    ]
    values = old.dataset.values
    moved = {name for name, each in new.dataset.values.items() if not _is_close(values.get(name, each), each)}
    moved = computed_from(program, moved) - {*spoilt, *new.outcomes}
    parameters = {
        each.name
        for block in ("parameters", "transformed parameters")
        for each in program.declarations(block)
    }
    for statement in (
        each for block in ("transformed data", *MODEL_BLOCKS[1:]) for each in program.blocks[block]
    ):
        if getattr(statement, "name", None) not in names:
            changes += [
                f"`{node.span.text}` ({node.span}) changes"
                for node in statement.walk()
                if isinstance(node, tree.Call)
                and node.name in _POOLING
                and _pools_rows(node, moved, parameters)
            ]
    if changes:
        yield (
            f"With the new data, {listed(changes, 5)}. The fitted draws go with the old values, so the "
            "predictions may be wrong. Give such values as data."
        )


def _joint_outcomes(replay: Replay) -> Iterator[str]:
    for term in replay.terms:
        place, rank = (
            replay.places.get(term.variable or ""),
            term.distribution and term.distribution.variate.rank,
        )
        if place and rank and rank == len(place.shape) and not term.distribution.is_discrete:
            yield (
                f"All of `{term.variable}` is one draw of {term.distribution.name}, so it is predicted "
                "from the parameters alone, with no regard to its fitted values. To interpolate, as a "
                "Gaussian process does, add the new rows to the data with null outcomes, and fit again."
            )


def _pools_rows(call: tree.Call, moved: set[str], parameters: set[str]) -> bool:
    read = names_read(call.arguments[:1])
    return not call.arguments[0].type.is_scalar and bool(read & moved) and read.isdisjoint(parameters)


def _is_close(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=0, equal_nan=True)


def _parameters(
    record: Record,
    replay: Replay,
    rows: set[str],
    new: set[str],
    keep: set[str],
    seed: int,
    warnings: list[str],
) -> tuple[State, list[str]]:
    """A state for each draw, and the parameters that are at least partly new."""
    count = math.prod(record.shape)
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
        if root(name) not in keep and (old != place.shape or names_read(place.leaf.sizes) & rows):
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
    drawn = [name for name in replay.parameters if wanted[replay.places[name].tags].any()]
    if drawn:
        fixed = set(replay.parameters) - set(drawn)
        replay.bound.prior.require_statements("drawing new parameters", fixed)
        Completer(replay, wanted, fixed, seed).each(state, warnings)
    return state, drawn


def _outcomes(
    replay: Replay, state: State, workspace: Workspace, shape: tuple[int, int]
) -> dict[str, Variable]:
    """Those that were absent are in the state already. Those that were given are drawn now."""
    variables = replay.variables(state, replay.outcomes, shape)
    if replay.streams or not all(replay.gaps[replay.places[name].tags].all() for name in replay.outcomes):
        for name, draws in replicate(replay, state, workspace).items():
            draws = draws.reshape(*shape, *draws.shape[1:])
            if place := replay.places.get(name):
                np.copyto(variables[name].draws, draws, where=~replay.gaps[place.tags].reshape(place.shape))
            else:
                variables[name] = Variable(draws, "generated quantity")
    return variables


def _density(replay: Replay, state: State, spoilt: set[str]) -> dict[str, np.ndarray]:
    _, is_point = find_points(replay, state.rows(slice(1)))
    for term in replay.terms:
        if term.variable is None and names_read(term.node.arguments[:1]) & spoilt:  # type: ignore[attr-defined]
            is_point[replay.slots()[variate_text(term)]] = False
    if not is_point.any():
        return {}
    scores = score(replay, state)
    is_point &= ~np.isnan(scores).all(axis=0)
    means = np.logaddexp.reduce(np.where(np.isnan(scores), 0.0, scores)) - math.log(len(scores))
    return {name: each[0] for name, each in by_name(replay, means[None], is_point).items()}
