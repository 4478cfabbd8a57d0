"""Warnings that the draws of a fit may not suit the new data of a prediction."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from minippl.compiler.ir.nodes import REAL
from minippl.data.dataset import Dataset
from minippl.errors import MinipplError
from minippl.frontend import tree
from minippl.graph import outcomes
from minippl.lowering.declarations import Leaf, leaves_of
from minippl.lowering.origins import names_read
from minippl.results.names import listed
from minippl.results.record import Record
from minippl.runtime.source import source_of
from minippl.workflow.gaps import computed_from, root
from minippl.workflow.new_data import row_sizes
from minippl.workflow.pointwise import find_points, score
from minippl.workflow.replay import Replay, State, dataset_of
from minippl.workflow.simulation import MODEL_BLOCKS

# Functions whose value for one row depends on the other rows.
_POOLING = ("mean", "sd", "variance", "quantile", "min", "max", "qr_thin_Q", "qr_thin_R", "qr_Q", "qr_R")


def changes(record: Record, new: Replay, state: State) -> Iterator[str]:
    old = Replay(source_of(record.source, record.model_name), dataset_of(record))
    joint = list(_joint_outcomes(new))
    found = [*_changed_constants(old, new)]
    if not found and not joint and _rows_affect_each_other(record, old, new, state.rows(slice(1))):
        found.append("a row's distribution depends on the other rows or their number")
    if found:
        yield (
            f"With the new data, {listed(found, 5)}. The fitted draws go with the old values, so the "
            "predictions may be wrong. Give such values as data."
        )
    yield from joint


def _changed_constants(old: Replay, new: Replay) -> Iterator[str]:
    """Transformed data such as `mean(age)` are worked out again, and so is such a call anywhere else."""
    program, rows = new.model.program, row_sizes(new.model)
    spoilt = computed_from(program, new.dataset.missing)
    names = {
        each.name
        for each in leaves_of(program.declarations("transformed data"))
        if each.kind == REAL and root(each.name) not in spoilt and rows.isdisjoint(names_read(each.sizes))
    }
    before = old.constants(names)
    for name, after in new.constants(names).items():
        if not _is_close(before.get(name, after), after):
            values = "changes" if after.ndim else f"was {before[name]:.4g} in the fit and is {after:.4g} now"
            yield f"`{name}` {values}"
    given = old.dataset.values
    moved = {name for name, each in new.dataset.values.items() if not _is_close(given.get(name, each), each)}
    moved = computed_from(program, moved) - {*spoilt, *new.outcomes}
    unknown = {each.name for block in MODEL_BLOCKS[:2] for each in program.declarations(block)}
    for statement in (
        each for block in ("transformed data", *MODEL_BLOCKS[1:]) for each in program.blocks[block]
    ):
        for node in statement.walk() if getattr(statement, "name", None) not in names else ():
            read = _pooled(node, statement in program.declarations("transformed data"))
            if read & moved and read.isdisjoint(unknown):
                yield f"`{node.span.text}` ({node.span}) changes"


def _pooled(node: tree.Node, defines_a_whole: bool) -> set[str]:
    """The variables that a node sums up in a value for all the rows, as `mean(x)` or `x - x[1]` do."""
    if isinstance(node, tree.Call) and node.name in _POOLING and not node.arguments[0].type.is_scalar:
        return names_read(node.arguments[:1])
    if (
        defines_a_whole
        and isinstance(node, tree.Index)
        and node.type.is_scalar
        and not names_read(node.indices)
    ):
        return names_read([node.base])
    return set()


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


def _is_close(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=0, equal_nan=True)
