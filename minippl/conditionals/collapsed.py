"""A sweep that watches its plain updates in warm-up, and adds joint and collapsed ones if they are slow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.kernel import kernel
from minippl.conditionals import statistics
from minippl.conditionals.groups import Group, funnel_scales, groups_for
from minippl.conditionals.plan import plan_for
from minippl.conditionals.scores import scores
from minippl.conditionals.sweep import Block, Sweep
from minippl.conditionals.updates.steps import Step

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound, Part

_FEWEST_WATCHED, _MOST_WATCHED = 40, 1000  # sweeps
_WATCHED_REALS, _WATCHED_INTS = 8, 64  # of each unknown
_SLOW_CORRELATION = 0.8  # between one sweep and the next
_SLOW_CHANGES = 0.01  # of an int, in a sweep


class CollapsedSweep(Sweep):
    """Call `judge` after `until_judged` sweeps, or `add_steps` once `is_slow` has been restored."""

    def __init__(
        self,
        bound: Bound,
        x: np.ndarray,
        z: np.ndarray,
        warmup: int,
        scan: str = "fixed",
        blocks: Sequence[Block | None] = (),
    ) -> None:
        self._plan, self._groups = plan_for(bound), groups_for(bound)
        super().__init__(bound, self._plan.values(), x, z, warmup, scan, len(self._groups), blocks)
        self._slots = self.steps.addresses[len(self.steps.addresses) - len(self._groups) :]
        self._governors = [
            {name: self.new_widths(self._plan[name]) for name in group.governors} for group in self._groups
        ]
        self.is_slow = np.zeros(len(self._plan), np.int64)
        self._added: list[Step] = []
        self._left_when_judged, watched = warmup // 2, min(warmup * 2 // 5, _MOST_WATCHED)
        self._watch: Step | None = None
        if self._groups and watched >= _FEWEST_WATCHED:
            self._columns = [_watched(each.part) for each in self._plan.values()]
            places = np.concatenate(self._columns)
            self._trace = np.zeros((watched, len(places)))
            self._watch = Step(_record, (0.0,), x, z, places, self._trace, np.zeros(1, np.int64))
            self._slots[0] = self._watch.address

    @property
    def until_judged(self) -> float:
        return self.warmup_left - self._left_when_judged if self._watch else math.inf

    def state(self) -> list[np.ndarray]:
        return [*super().state(), self.is_slow]

    def judge(self) -> None:
        scales = {name for group in self._groups for name in funnel_scales(self.bound, group)}
        traces = np.split(self._trace, np.cumsum(list(map(len, self._columns)))[:-1], axis=1)
        for at, (update, trace) in enumerate(zip(self._plan.values(), traces, strict=True)):
            self.is_slow[at] = update.part.name in scales or (trace.size and _is_slow(trace, update.part))
        self.add_steps()

    def add_steps(self) -> None:
        if self._added:
            return
        self._watch, self._slots[:] = None, 0
        slow = {name for name, flag in zip(self._plan, self.is_slow, strict=True) if flag}
        for at, (group, widths) in enumerate(zip(self._groups, self._governors, strict=True)):
            collapsed, first = (
                {name: widths[name] for name in widths if name in slow},
                self._plan[group.names[0]],
            )
            drawn_whole = first.block or (() if first.is_coupled else group.names[:1])
            if collapsed or (slow.intersection(group.names) and set(group.names) != set(drawn_whole)):
                self._slots[at] = self._group_step(group, collapsed).address

    def _group_step(self, group: Group, collapsed: dict[str, np.ndarray]) -> Step:
        from minippl.conditionals.updates.banded import draw_system

        system, addresses = self.system(group), []
        for name, widths in collapsed.items():
            score, update = self.collapsed_score(system, name), self._plan[name]
            update = update._replace(colours=np.arange(update.shape[0]))  # the integral links all its units
            if update.kind == "enumeration":
                step = self.step(update, score.address)
            else:
                step = self.step(update._replace(kind="slice"), score.address, widths)
            self._added += [score, step]
            addresses.append(step.address)
        self._added.append(Step(draw_system, (0.0,), system, self.x, self.z, np.array(addresses, np.int64)))
        return self._added[-1]

    def collapsed_score(self, system: Any, name: str) -> Step:
        from minippl.conditionals.updates.banded import collapsed_score

        passed = np.empty(0), np.empty(0, np.int64), np.empty(0), 0, 0
        return Step(collapsed_score, passed, self.bound.closure(scores, name).address, system)

    def system(self, group: Group) -> Any:
        from minippl.conditionals.updates.banded import System

        banded, full = (
            [np.arange(len(self.x))[self._plan[name].part.values] for name in each]
            for each in (group.banded, group.full)
        )
        places = np.concatenate([np.array(banded, np.int64).T.ravel(), *full])
        count, rows = sum(map(len, banded)), sum(map(len, full)) + 1
        residuals = self.bound.closure(statistics.residuals, group.names, len(group.banded)).address
        factors = np.zeros((count, group.width)), np.zeros((rows, count)), np.zeros((rows, rows))
        return System(residuals, self.direction, places, group.stride, *factors)


def _watched(part: Part) -> np.ndarray:
    """Places spread over an unknown. Those in z are negative."""
    start, stop = part.values.start, part.values.stop
    places = np.linspace(
        start, stop - 1, min(stop - start, _WATCHED_INTS if part.is_discrete else _WATCHED_REALS)
    )
    return (-1 - places.round() if part.is_discrete else places.round()).astype(np.int64)


@kernel
def _record(_: float, x: Stored, z: Stored, places: Stored, trace: Stored, count: Stored) -> None:
    """`trace` is a ring. Its one false step, from the newest row to the oldest, hardly matters."""
    for i in range(len(places)):
        trace[count[0] % len(trace), i] = x[places[i]] if places[i] >= 0 else float(z[-1 - places[i]])
    count[0] += 1


def _is_slow(trace: np.ndarray, part: Part) -> bool:
    if part.is_discrete:
        return bool((trace[1:] != trace[:-1]).mean() < _SLOW_CHANGES)
    trace = trace[:, trace.min(axis=0) < trace.max(axis=0)]  # a type may fix some elements
    ranks = trace.argsort(axis=0).argsort(axis=0) - (len(trace) - 1) / 2
    return bool(((ranks[1:] * ranks[:-1]).sum(axis=0) > _SLOW_CORRELATION * (ranks**2).sum(axis=0)).any())
