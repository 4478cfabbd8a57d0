"""Finding the discrete parameters that belong to a few observations, so that they can be summed out."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from minippl.codegen.workspace import Workspace
from minippl.ir.nodes import INT
from minippl.lowering import points
from minippl.results.record import Record
from minippl.workflow.replay import Replay, State

_MOST_POINTS, _MOST_SETTINGS = 50, 300  # of a group
_NARROW = 32  # a declared range up to this wide is summed whole


class Groups(NamedTuple):
    """A group is some discrete elements, and all the terms that depend on them."""

    slots: np.ndarray  # of the terms, group after group
    starts: np.ndarray  # where each group's begin
    of_slot: np.ndarray
    points: np.ndarray  # which of `slots` were observed
    settings: np.ndarray  # how many joint values each group has
    columns: np.ndarray  # of the elements, in the ints of a state
    lower: np.ndarray
    widths: np.ndarray
    strides: np.ndarray
    names: set[str]

    def values(self, setting: int) -> np.ndarray:
        return self.lower + setting // self.strides % self.widths


def survey(replay: Replay, sample: State, followed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row and slot: a number for the variate, and the tag of the followed element it depends on."""
    closure = replay.bound.closure(points.survey, replay.scored_roles)
    flags, sources = points.FOLLOWED * followed + points.GAP * replay.gaps, np.empty(0, np.int64)

    def more() -> tuple[np.ndarray, ...]:
        nonlocal sources
        sources = np.zeros((len(sample.reals), replay.slot_count), np.int64)
        return flags, sources

    variates = replay.by_slot(closure, sample, Workspace(), more)
    variates[:, 0], sources[:, 0] = np.nan, 0
    return variates, sources


def _idle_gaps(replay: Replay, sample: State) -> np.ndarray:
    """The slots of missing elements, if nothing reads those: their terms then sum to one."""
    sources = survey(replay, sample, replay.gaps)[1]
    is_idle = ((sources == 0) | (sources == np.arange(replay.slot_count))).all()
    return replay.padded(replay.gaps) & is_idle


def _ranges(replay: Replay, record: Record, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """The values to sum over: all of a narrow range, or else those drawn and as many again on each side."""
    lower, upper = replay.bound.discrete_lower.copy(), replay.bound.discrete_upper.copy()
    for part in (each for each in replay.bound.unknowns if each.is_discrete):
        draws, at = record.variables[part.name].draws, part.values
        least, most = draws.min(axis=(0, 1)).ravel(), draws.max(axis=(0, 1)).ravel()
        margin, is_narrow = reach * (most - least + 5), upper[at] - _NARROW < lower[at]
        lower[at] = np.where(is_narrow, lower[at], np.maximum(lower[at], least - margin))
        upper[at] = np.where(is_narrow, upper[at], np.minimum(upper[at], most + margin))
    return lower, upper


def find_groups(
    replay: Replay, record: Record, sample: State, is_point: np.ndarray, reach: int
) -> tuple[Groups, set[str]]:
    """The groups that are small enough, and the parameters that points depend on outside them."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size, conditioned, links = replay.slot_count, set(), {}
    for name in (each for each in replay.parameters if replay.places[each].leaf.kind == INT):
        followed = np.zeros(replay.tag_count, bool)
        followed[replay.places[name].tags] = True
        sources = survey(replay, sample, followed)[1]
        if (sources != points.SEVERAL).all():
            links[name] = np.nonzero(sources)[1], sources[sources != 0]
        elif sources[:, is_point].any():
            conditioned.add(name)
    # A graph of the slots, and then of the elements by their tags.
    slots, tags = (np.concatenate([np.empty(0, int), *(each[i] for each in links.values())]) for i in (0, 1))
    count, group = connected_components(
        coo_array((np.ones(len(slots)), (slots, size + tags)), (2 * size,) * 2), False
    )
    slots, tags = np.unique(slots), np.unique(tags)
    slots = slots[~_idle_gaps(replay, sample)[slots]]
    columns = tags - 1 - sample.reals.shape[1]
    lower, upper = (each[columns] for each in _ranges(replay, record, reach))
    widths, strides, settings = upper - lower + 1, np.ones(len(tags), int), np.ones(count, int)
    for i, own in enumerate(group[size + tags]):
        strides[i], settings[own] = settings[own], min(settings[own] * widths[i], _MOST_SETTINGS + 1)
    observed = np.bincount(group[slots[is_point[slots]]], minlength=count)
    is_small = (observed > 0) & (observed <= _MOST_POINTS) & (settings <= _MOST_SETTINGS)
    conditioned |= {name for name, (own, _) in links.items() if (is_point[own] & ~is_small[group[own]]).any()}
    slots = slots[is_small[group[slots]]]
    slots, chosen = slots[np.argsort(group[slots], kind="stable")], is_small[group[size + tags]]
    kept, starts, of_slot = np.unique(group[slots], return_index=True, return_inverse=True)
    names = {name for name, (own, _) in links.items() if is_small[group[own]].any()}
    found = Groups(
        slots, starts, of_slot, np.flatnonzero(is_point[slots]), settings[kept],
        columns[chosen], lower[chosen], widths[chosen], strides[chosen], names,
    )  # fmt: skip
    return found, conditioned
