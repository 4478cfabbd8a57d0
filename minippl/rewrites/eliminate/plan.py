"""A model with discrete unknowns eliminated: its gradient, and their exact draw."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from minippl.compiler.codegen.native import Closure
from minippl.conditionals.updates.steps import Step
from minippl.results.names import listed
from minippl.rewrites.eliminate import contraction, marginal
from minippl.rewrites.eliminate.attempts import Task, attempt, first_windows, ranges_of
from minippl.rewrites.eliminate.rows import lay_out
from minippl.rewrites.eliminate.schedule import Schedule, schedule_of
from minippl.rewrites.eliminate.windows import Windows
from minippl.rewrites.frame import Rewritten
from minippl.runtime.bound import Bound, Part

_REALS, _INTS = np.empty(0), np.empty(0, np.int64)


class Eliminated(Rewritten):
    """Its `gradient` is of the density summed over the elements of z in `is_eliminated`, which it ignores.

    They keep their places in z, for `redraw(u, z)` to fill. The other functions are those of the original.
    """

    def __init__(self, task: Task) -> None:
        schedule, self.is_eliminated = schedule_of(tables := task.tabulate(), task.windows.lower, task.places)
        self._layout, self.schedule = lay_out(task.fragments, tables, schedule)
        self._task, self.windows, self.names = task, task.windows, list(task.fragments.names)
        way = _way(self.schedule, bool(self.windows.is_open.any()))
        line = f"{listed([f'`{each}`' for each in self.names])} can be summed out {way}"
        super().__init__(task.model, task.model, line, dict.fromkeys(self.names, way))
        self.redraw, self.entry_count = self._drawing(False), sum(len(each.rows) for each in tables.relations)
        self.mixed_counts, self.choosing_counts = task.mixed_counts, task.choosing_counts
        self.has_plain_counts = task.has_plain_counts

    @cached_property
    def gradient(self) -> Closure:  # type: ignore[override]
        kernel = Step(contraction.contract, (_REALS, _REALS, _INTS), self.schedule)
        return self._task.closure(self._layout, self.schedule.row_count, kernel, marginal.gradient)

    @cached_property
    def draw_block(self) -> Closure:
        """`(x, z)` is `redraw` for a sweep, which works on the unknowns' own scale."""
        return self._drawing(True)

    def _drawing(self, is_constrained: bool) -> Closure:
        kernel = Step(contraction.draw, (_REALS, _INTS), self.schedule)
        return self._task.closure(
            self._layout, self.schedule.row_count, kernel, marginal.redraw, is_constrained
        )

    def sums_all_of(self, part: Part) -> bool:
        return part.is_discrete and bool(self.is_eliminated[part.values].all())


def _way(schedule: Schedule, has_windows: bool) -> str:
    is_linked = any((each.ranks > 0).any() for each in schedule.forests)
    way = "along a junction tree" if is_linked else "element by element"
    way += ", with each count in a window that is checked as the chain runs" if has_windows else ""
    return way + (
        ", except where too many elements depend on one another" if len(schedule.kept.offsets) else ""
    )


class Attempt(NamedTuple):
    model: Eliminated | None
    kept: Mapping[str, str]  # why each discrete unknown that stays does so


def eliminate(model: Bound, kept: frozenset[str] = frozenset(), windows: Windows | None = None) -> Attempt:
    """Every discrete unknown but the `kept` ones goes, unless it costs too much."""

    def make() -> Attempt:
        return Attempt(*attempt(model, kept, windows or first_windows(model, *ranges_of(model)), Eliminated))

    return model.once((eliminate, kept, windows and windows.key), make)


def whole_ranges(model: Bound) -> Windows:
    """In place of windows, for counts that have two bounds."""
    return Windows(*ranges_of(model) * 2)
