"""Finding the discrete unknowns that belong to a few observations, so that they can be summed out."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.nodes import INT
from minippl.conditionals.plan import plan_for
from minippl.graph import points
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
    of_element: np.ndarray
    is_cut: np.ndarray  # (2, element): whether its range goes on below, and above
    names: set[str]

    def values(self, setting: int) -> np.ndarray:
        return self.lower + setting // self.strides % self.widths

    def are_at_a_cut(self, setting: int) -> np.ndarray:
        is_end = self.values(setting) == [self.lower, self.lower + self.widths - 1]
        return np.bincount(self.of_element, (is_end & self.is_cut).any(axis=0), len(self.starts)) > 0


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


def _flags(replay: Replay, name: str) -> np.ndarray:
    """By tag: the elements of a parameter, or the missing ones of an outcome."""
    flags = np.zeros(replay.tag_count, bool)
    flags[replay.places[name].tags] = True
    return flags if name in replay.parameters else flags & replay.gaps


def _ranges(replay: Replay, record: Record, reach: int, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """By side and tag: the ends of the values to sum over, and whether they are cuts.

    That is all of a narrow range, or else the values drawn and `reach` times as many on each side.
    """
    ends, is_cut = np.zeros((2, replay.tag_count), int), np.zeros((2, replay.tag_count), bool)
    for name in names:
        draws, tags = record.variables[name].draws, _flags(replay, name)
        lower, upper = _support(replay, name)
        least, most = draws.min(axis=(0, 1)).ravel(), draws.max(axis=(0, 1)).ravel()
        margin = np.where(upper - _NARROW < lower, _NARROW, reach * (most - least + 5))
        ends[:, tags] = np.maximum(lower, least - margin), np.minimum(upper, most + margin)
        is_cut[:, tags] = ends[:, tags] != [lower, upper]
    return ends, is_cut


def _support(replay: Replay, name: str) -> tuple[np.ndarray, np.ndarray]:
    if name not in replay.parameters:
        update = plan_for(replay.model.bind(replay.dataset))[name]
        return update.lower, update.upper
    at = next(each.values for each in replay.bound.unknowns if each.name == name)
    observed = replay.roles.observed_bounds.get(name, ())  # which would tell of the point that is left out
    lower, upper = replay.bound.discrete_lower[at], replay.bound.discrete_upper[at]
    statements = [each.distribution for each in replay.roles.terms if each.variable == name]
    ends = [(each.variate.lower, each.variate.upper) if each else (-np.inf, np.inf) for each in statements]
    least, most = np.clip(
        [min(e[0] for e in ends), max(e[1] for e in ends)] if ends else [-np.inf, np.inf], -(2**31), 2**31
    ).astype(int)
    return (
        np.full_like(lower, least) if "lower" in observed else lower,
        np.full_like(upper, most) if "upper" in observed else upper,
    )


def find_groups(
    replay: Replay, record: Record, sample: State, is_point: np.ndarray, reach: int
) -> tuple[Groups, set[str]]:
    """The groups that are small enough, and the unknowns that points depend on outside them."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size, conditioned, links = replay.slot_count, set(), {}
    is_idle = np.zeros(size, bool)  # the terms of missing elements that nothing reads, which sum to one
    for name in (*replay.parameters, *replay.dataset.missing):
        is_int, is_missing = replay.places[name].leaf.kind == INT, name not in replay.parameters
        if not (is_int or is_missing):
            continue
        sources = survey(replay, sample, _flags(replay, name))[1]
        if is_missing and ((sources == 0) | (sources == np.arange(size))).all():
            is_idle |= replay.padded(_flags(replay, name))
        elif is_int and (sources != points.SEVERAL).all():
            links[name] = np.nonzero(sources)[1], sources[sources != 0]
        elif is_int and sources[:, is_point].any():
            conditioned.add(name)
    # A graph of the slots, and then of the elements by their tags.
    slots, tags = (np.concatenate([np.empty(0, int), *(each[i] for each in links.values())]) for i in (0, 1))
    count, group = connected_components(
        coo_array((np.ones(len(slots)), (slots, size + tags)), (2 * size,) * 2), False
    )
    slots, tags = np.unique(slots), np.unique(tags)
    slots = slots[~is_idle[slots]]
    columns = tags - 1 - sample.reals.shape[1]
    (lower, upper), is_cut = (each[:, tags] for each in _ranges(replay, record, reach, list(links)))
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
        columns[chosen], lower[chosen], widths[chosen], strides[chosen],
        np.searchsorted(kept, group[size + tags][chosen]), is_cut[:, chosen], names,
    )  # fmt: skip
    return found, conditioned
