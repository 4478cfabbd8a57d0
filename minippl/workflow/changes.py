"""Warnings that the draws of a fit may not suit the new data of a prediction."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np

from minippl.compiler.ir.nodes import REAL
from minippl.data.dataset import Dataset
from minippl.errors import MinipplError
from minippl.graph import outcomes
from minippl.lowering.declarations import Leaf, leaves_of
from minippl.lowering.syntax import names_read
from minippl.results.names import listed
from minippl.results.record import Record
from minippl.workflow.new_data import row_sizes
from minippl.workflow.pointwise import find_points, score
from minippl.workflow.replay import Replay, State


def changes(
    record: Record, old: Replay, new: Replay, state: State | None, fresh: Collection[str]
) -> Iterator[str]:
    joint = list(_joint_outcomes(new))
    found = [*_changed_constants(old, new)]
    found = found or [f"`{name}` depends on the other rows" for name in _pooled_rows(old, new)]
    if (
        not found
        and not joint
        and state is not None
        and _rows_affect_each_other(record, old, new, state.rows(slice(1)))
    ):
        found.append("a row's distribution depends on the other rows or their number")
    if found:
        yield (
            f"With the new data, {listed(found, 5)}. The fitted draws go with the old values, so the "
            "predictions may be wrong. Give such values as data."
        )
    yield from joint
    yield from _tied_parameters(old, new, fresh)


def _tied_parameters(old: Replay, new: Replay, fresh: Collection[str]) -> Iterator[str]:
    """A latent vector with an element for each input goes with the old inputs, as in a Gaussian process."""
    roles, lowered, given = new.roles, new.bound.lowered, old.dataset.values
    rows, leaves = row_sizes(new.model), leaves_of(lowered.program.declarations("data"))
    for name, parameter in roles.parameters.items():
        sizes = roles.data_behind(roles.leaves_read(*parameter.sizes))
        for leaf in leaves if name not in fresh else ():
            before, after, own = (
                given.get(leaf.name),
                new.dataset.values[leaf.name],
                roles.leaves_read(*leaf.sizes),
            )
            if before is None or leaf.name in roles.observed or not own & sizes or (own - sizes) & rows:
                continue
            shared = tuple(slice(min(pair)) for pair in zip(before.shape, after.shape, strict=False))
            if before.ndim == after.ndim and not is_close(before[shared], after[shared]):
                yield (
                    f"`{name}` keeps its fitted draws by position, but `{leaf.name}` has changed. If it "
                    "stands for a function of those inputs, as in a Gaussian process, the predictions are "
                    "wrong: add the new rows to the data with null outcomes, and fit again."
                )
                break


def _changed_constants(old: Replay, new: Replay) -> Iterator[str]:
    """Transformed data such as `mean(age)` are worked out again."""
    program, rows = new.model.program, row_sizes(new.model)
    spoilt = new.roles.computed_from(new.dataset.missing)
    names = {
        each.name
        for each in leaves_of(program.declarations("transformed data"))
        if each.kind == REAL and each.name not in spoilt and rows.isdisjoint(names_read(each.sizes))
    }
    before = old.constants(names)
    for name, after in new.constants(names).items():
        if not is_close(before.get(name, after), after):
            values = "changes" if after.ndim else f"was {before[name]:.4g} in the fit and is {after:.4g} now"
            yield f"`{name}` {values}"


def _pooled_rows(old: Replay, new: Replay) -> Iterator[str]:
    """The transformed data that change when the first new rows take the place of the fit's last rows."""
    if old.model.program.text.split() != new.model.program.text.split():
        return
    rows, values = (
        row_sizes(new.model),
        {name: each.copy() for name, each in new.bound.dataset.values.items()},
    )
    by_row = {
        each.name: each
        for each in outcomes.constant_leaves(new.bound.lowered)
        if names_read(each.sizes[:1]) & rows
    }
    spoilt = new.roles.computed_from(new.dataset.missing)
    names = {name for name, leaf in by_row.items() if leaf.kind == REAL and name not in {*values, *spoilt}}
    if not names:
        return
    given = old.bound.dataset.values
    count = min(min(len(values[name]), len(given[name]) // 2) for name in by_row.keys() & values.keys())
    try:
        for name in values.keys() & {*rows, *by_row}:
            first, values[name] = values[name], given[name].copy()
            if name in by_row:
                values[name][len(given[name]) - count :] = first[:count]
        mixed = Replay(new.model, Dataset(values, {}, {}, seed=new.dataset.seed)).constants(names)
    except (MinipplError, ValueError):  # the rows do not stand alone, as in a ragged array
        return
    for name, own in new.constants(names).items():
        if not is_close(own[:count], mixed[name][len(mixed[name]) - count :]):
            yield name


def _rows_affect_each_other(record: Record, old: Replay, new: Replay, draw: State) -> bool:
    """Whether the first new rows get another density when they take the place of the fit's first rows.

    This finds a summary however it is written: in a function, as a loop, or as `sum(x) / N`.
    """
    if old.model.program.text.split() != new.model.program.text.split():
        return False
    program, rows = new.model.program, row_sizes(new.model)
    leaves = [*outcomes.constant_leaves(new.bound.lowered), *leaves_of(program.declarations("parameters"))]
    sizes = rows | names_read(size for leaf in leaves for size in leaf.sizes)

    def shared(leaf: Leaf, before: np.ndarray, after: np.ndarray) -> tuple[slice, ...]:
        return tuple(
            slice(min(a // 2 if names_read([size]) & rows else a, b))
            for size, a, b in zip(leaf.sizes, before.shape, after.shape, strict=False)
        )

    values = {name: each.copy() for name, each in old.bound.dataset.values.items()}
    for leaf in (each for each in leaves if each.name in values and each.name not in sizes):
        before, after = values[leaf.name], new.bound.dataset.values[leaf.name]
        at = shared(leaf, before, after)
        before[at] = after[at]
    try:
        mixed, state = (
            Replay(new.model, Dataset(values, {}, {}, seed=record.data_seed)),
            old.fitted(record, slice(1)),
        )
        if any(place.shape != old.places[name].shape for name, place in mixed.places.items()):
            return False
        for name, place in mixed.places.items():
            before, after = state.shaped(place)[0, ...], draw.shaped(new.places[name])[0, ...]
            at = shared(place.leaf, before, after)
            before[at] = after[at]
        for replay, row in ((mixed, state), (new, draw)):
            find_points(replay, row)
        scores = score(mixed, state)[0], score(new, draw)[0]
    except MinipplError:  # the rows do not stand alone, as in a ragged array
        return False
    for name in new.outcomes:
        before, after = (
            own[each.places[name].tags].reshape(each.places[name].shape)
            for each, own in zip((mixed, new), scores, strict=True)
        )
        at = shared(new.places[name].leaf, before, after)
        a, b = before[at], after[at]
        if (np.isfinite(a + b) & ~np.isclose(a, b, rtol=1e-7, atol=1e-9)).any():
            return True
    for name in new.slots().keys() - new.places.keys():
        a, b = (own[each.slots()[name]] for each, own in zip((mixed, new), scores, strict=True))
        count = min(np.count_nonzero(~np.isnan(a)) // 2, np.count_nonzero(~np.isnan(b)))
        if not np.allclose(a[:count], b[:count], rtol=1e-7, atol=1e-9):
            return True
    return False


def _joint_outcomes(replay: Replay) -> Iterator[str]:
    for term in replay.terms:
        place = replay.places.get(term.variable or "")
        rank = term.distribution and term.distribution.variate.rank
        if place and rank and rank == len(place.shape) and not term.distribution.is_discrete:
            yield (
                f"All of `{term.variable}` is one draw of {term.distribution.name}, so it is predicted "
                "from the parameters alone, with no regard to its fitted values. To interpolate, as a "
                "Gaussian process does, add the new rows to the data with null outcomes, and fit again."
            )


def is_close(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=0, equal_nan=True)
