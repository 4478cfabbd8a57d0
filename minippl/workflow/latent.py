"""Pointwise log likelihoods with the discrete unknowns summed out, as leave-one-out needs them."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.nodes import Factor, Statement, walk
from minippl.conditionals.plan import dependence_for, graph_for
from minippl.graph.scoring import variate_text
from minippl.results.record import Record
from minippl.rewrites.eliminate.attempts import Task, attempt, first_windows, ranges_of
from minippl.rewrites.eliminate.fragments import Fragment
from minippl.rewrites.eliminate.leave_one_out import AT_RIM, LOG_DENSITY, MISMATCH, LeaveOneOut
from minippl.rewrites.eliminate.relations import NONE
from minippl.rewrites.eliminate.tabulation import Terms
from minippl.runtime.bound import Bound, Part
from minippl.workflow.replay import Replay
from minippl.workflow.rows import batches, call_every_row

_MOST_MASS_AT_RIMS, _WIDENINGS = 1e-3, 3
_PROBED_DRAWS = 20


def sum_out(replay: Replay, record: Record, is_point: np.ndarray, scores: np.ndarray) -> list[str]:
    """Replace scores by each point's density given the others. Gives the unknowns that some still rest on."""
    model = replay.model.bind(replay.dataset)
    read = [each.name for each in model.unknowns if each.is_discrete and _is_read(model, each.name)]
    if not read:
        return []
    draws = _Draws(replay, record, model)
    windows = first_windows(model, *_unobserved_ranges(replay, model)).around(draws.at(slice(None))[1])
    probed = np.linspace(0, len(scores) - 1, _PROBED_DRAWS, dtype=int)

    def make(task: Task) -> LeaveOneOut:
        task = task._replace(windows=task.windows.spanning(task.mixed_counts))
        return LeaveOneOut(task, partial(_slots, replay, task, is_point))

    for _ in range(_WIDENINGS):
        found, _ = attempt(model, frozenset(), windows, make)
        if found is None:
            return read
        out = draws.leave_out(found, probed, scores)
        if not (is_cut := out[:, AT_RIM].mean(axis=0) > _MOST_MASS_AT_RIMS).any():
            break
        windows = found.task.windows.widened(2)
    assert found is not None
    is_whole = (out[:, MISMATCH] <= 1e-6 * (1 + abs(out[:, LOG_DENSITY]))).all(axis=0) & ~is_cut
    for rows in batches(len(scores), 3 * replay.slot_count):
        scores[rows, found.slots[is_whole]] = draws.leave_out(found, rows, scores)[:, LOG_DENSITY, is_whole]
    is_complete = is_whole.all() and not found.missed.size and _are_all_placed(replay, found.task)
    parts = (each for each in model.unknowns if each.name in read)
    return [each.name for each in parts if not (is_complete and found.is_eliminated[each.values].all())]


def _is_read(model: Bound, name: str) -> bool:
    """Whether the likelihood depends on it other than as a variate."""
    own = dependence_for(model, name)
    factors = (each for each in walk(graph_for(model).body) if isinstance(each, Factor))
    return any(
        each in own.controlled or any(map(own.of, each.arguments[bool(each.term.distribution) :]))
        for each in factors
        if each.term.role == "likelihood"
    )


class _Draws:
    def __init__(self, replay: Replay, record: Record, model: Bound) -> None:
        self._replay, self._record, self._model = replay, record, model

    def at(self, rows: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of x and z."""
        model, shape = self._model, self._record.shape
        picked = np.unravel_index(np.arange(math.prod(shape))[rows], shape)
        x, z = (
            np.zeros((len(picked[0]), model.constrained_dim)),
            np.zeros((len(picked[0]), model.discrete_dim), int),
        )
        for part in model.unknowns:
            values = self._record.variables[part.name].draws[picked].reshape(len(x), -1)
            (z if part.is_discrete else x)[:, part.values] = values[:, model.recorded_at(part)]
        return x, np.clip(z, model.discrete_lower, model.discrete_upper)

    def leave_out(self, found: LeaveOneOut, rows: slice | np.ndarray, scores: np.ndarray) -> np.ndarray:
        x, z = self.at(rows)
        out = np.full((len(x), 3, len(found.slots)), np.nan)
        out[:, MISMATCH] = scores[rows][:, found.slots]
        call_every_row(self._model, found.closure, Workspace(), x, z, out.reshape(len(x), -1))
        return out


def _unobserved_ranges(replay: Replay, model: Bound) -> tuple[np.ndarray, np.ndarray]:
    """Without the bounds that come from outcomes, which would tell of the point that is left out."""
    ranges = ranges_of(model)
    for part in (each for each in model.unknowns if each.is_discrete):
        for side, ends in zip(("lower", "upper"), ranges, strict=True):
            if (
                side in replay.roles.observed_bounds.get(part.name, ())
                and part.name not in replay.roles.censored
            ):
                ends[part.values] = _end_of_support(replay, part, side)
    return ranges


def _end_of_support(replay: Replay, part: Part, side: str) -> int:
    widest, sign = (min, -1) if side == "lower" else (max, 1)
    statements = [each.distribution for each in replay.roles.terms if each.variable == part.name]
    ends = [getattr(each.variate, side) if each else sign * math.inf for each in statements]
    return int(np.clip(widest(ends, default=sign * math.inf), -(2**62), 2**62))


def _place(replay: Replay, task: Task, fragment: Fragment) -> str | None:
    """The outcome that some terms are of, or else the text of their variate."""
    slots = replay.slots()
    term = fragment.root.term if isinstance(fragment.root, Factor) else None
    if term is None or term.role != "likelihood":
        return None
    if term.distribution and not term.within:
        name = term.variable or variate_text(term)
        is_scalar = name in replay.places and not replay.places[name].shape
        return (
            name
            if name in slots and (fragment.variate is not None or is_scalar or not term.variable)
            else None
        )
    name = None if fragment.variate is None else task.fragments.outcomes[fragment.variate.data]
    return name if name in slots else None


def _are_all_placed(replay: Replay, task: Task) -> bool:
    def is_likelihood(root: Statement) -> bool:
        inside = [*walk([root]), *task.fragments.graph.around[root]]
        return any(isinstance(each, Factor) and each.term.role == "likelihood" for each in inside)

    own = (each for each in task.fragments.terms if is_likelihood(each.root))
    return all(_place(replay, task, each) for each in own)


def _slots(replay: Replay, task: Task, is_point: np.ndarray, terms: list[Terms]) -> np.ndarray:
    """Of each instance. Those of an expression take its slots in the order that they run."""
    names = np.repeat(
        [_place(replay, task, each.fragment) or "" for each in terms], [len(each.nodes) for each in terms]
    )
    nodes, positions = (np.concatenate([each[column] for each in terms]) for column in (1, 2))
    found = np.full(len(nodes), NONE)
    for name, slots in replay.slots().items():
        own = np.flatnonzero(names == name)
        places = positions[own] if name in replay.places else nodes[own].argsort().argsort()
        found[own] = np.where(places < slots.stop - slots.start, slots.start + places, NONE)
    return np.where(is_point[found] & (found != NONE), found, NONE)
