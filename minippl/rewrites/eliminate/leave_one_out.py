"""The density of each observation given all the others, with the discrete unknowns summed out.

Each entry of an observation's table gets a row of its own. Its marginal probability divided by its value is
its weight without the observation, so one contraction serves all the observations.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from minippl.compiler.ir import arrays
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, log, select
from minippl.conditionals.updates.steps import Step
from minippl.conditionals.weights import LOWEST
from minippl.rewrites.eliminate import marginal
from minippl.rewrites.eliminate.attempts import Task
from minippl.rewrites.eliminate.columns import distinct, expand, hashed, starts_of
from minippl.rewrites.eliminate.contraction import contract
from minippl.rewrites.eliminate.relations import NONE, Relation, entry_starts, only_tables, stacked
from minippl.rewrites.eliminate.rows import lay_out
from minippl.rewrites.eliminate.schedule import Schedule, schedule_of
from minippl.rewrites.eliminate.tabulation import Terms

# The rows of the output. MISMATCH comes in as each observation's log density at the draw, and goes out as its
# distance from the nearest entry, which shows whether the table is the whole of that observation.
LOG_DENSITY, AT_RIM, MISMATCH = range(3)
_LEAST_LOG = -300.0  # an entry that the observation rules out is raised to this, so that it has a weight


class _Points(NamedTuple):
    rows: Any  # that are added to make the entries
    entries: Any  # which each of those goes to
    starts: Any  # of each point's entries
    is_at_rim: Any
    first_row: Any  # of the entries


class LeaveOneOut:
    """`closure(x, z, out)` has a column for each of `slots`, which `label` gives the terms, or else NONE."""

    def __init__(self, task: Task, label: Callable[[list[Terms]], np.ndarray]) -> None:
        tables, self.task = task.tabulate(keeps_terms=True), task
        terms, slots = stacked([each.tables for each in tables.terms]), label(tables.terms)
        is_point = _has_one_scope(slots, terms.scopes)
        self.missed = np.unique(slots[~is_point & (slots != NONE)])
        points, (self.slots, firsts, numbers) = only_tables(terms, is_point), _numbered(slots[is_point])
        starts = entry_starts(points)
        point, position = expand(sizes := np.diff(starts)[firsts])
        rows = tables.add_rows(len(point))
        own = Relation(points.scopes[firsts], point, points.digits[starts[firsts][point] + position], rows)
        tables.relations += [tables.possible(only_tables(terms, ~is_point)), own]
        schedule, self.is_eliminated = schedule_of(tables, task.windows.lower, task.places)
        added, first = np.ascontiguousarray(points.rows), rows[:1].copy()
        layout, schedule = lay_out(task.fragments, tables, schedule, added, first)
        entries = starts_of(sizes)[numbers[points.tables]] + np.arange(len(added)) - starts[points.tables]
        plan = _Points(added, entries, starts_of(sizes), _at_rim(task, own), int(first.sum()))
        reals, ints = np.empty(0), np.empty(0, np.int64)
        schedule = schedule._replace(
            forests=tuple(each._replace(negligible=0.0) for each in schedule.forests)
        )
        step = Step(_leave_out, (reals, ints, reals), schedule, plan)
        self.closure = task.closure(layout, schedule.row_count, step, marginal.cavities)


def _numbered(slots: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    firsts, numbers = distinct(slots)
    return slots[firsts], firsts, numbers


def _has_one_scope(slots: np.ndarray, scopes: np.ndarray) -> np.ndarray:
    """The terms of a point, such as the arms of a branch, are added if they read the same variables."""
    _, firsts, numbers = _numbered(slots)
    marks = hashed(scopes.T, len(scopes))
    return (slots != NONE) & (np.bincount(numbers, marks != marks[firsts][numbers], len(firsts)) == 0)[
        numbers
    ]


def _at_rim(task: Task, points: Relation) -> np.ndarray:
    windows, variables = task.windows, points.scopes[points.tables]
    is_element = (variables != NONE) & (variables < len(windows.lower))
    own = windows.at(np.where(is_element, variables, 0))
    return (own.is_at_rim(own.lower + points.digits) & is_element).any(axis=1).astype(float)


@kernel
def _leave_out(logs: Stored, z: Stored, out: Stored, plan: Schedule, points: _Points) -> None:
    count, size = len(points.starts) - 1, len(points.is_at_rim)
    found, entries = Stored(out.buffer, (3, count)), logs[points.first_row : points.first_row + size]
    counts, tops, weights = arrays.empty(plan.row_count), arrays.empty(count), arrays.empty(size)
    entries[:] = 0.0
    for i in range(len(points.rows)):
        entries[points.entries[i]] += logs[points.rows[i]]
    for point in range(count):
        top, nearest = LOWEST, math.inf
        for i in range(points.starts[point], points.starts[point + 1]):
            top, nearest = max(top, entries[i]), min(nearest, abs(entries[i] - found[MISMATCH, point]))
        for i in range(points.starts[point], points.starts[point + 1]):
            entries[i] = max(entries[i] - top, _LEAST_LOG)
        tops[point], found[MISMATCH, point] = top, nearest
    is_possible = contract(logs, counts, z, plan) > -math.inf
    for i in range(size):
        weights[i] = counts[points.first_row + i] * exp(-entries[i])
    for point in range(count):
        whole, at_rim = 0.0, 0.0
        for i in range(points.starts[point], points.starts[point + 1]):
            whole += weights[i]
            at_rim += weights[i] * points.is_at_rim[i]
        found[LOG_DENSITY, point] = select(is_possible, tops[point] - log(whole), math.nan)
        found[AT_RIM, point] = at_rim / whole
