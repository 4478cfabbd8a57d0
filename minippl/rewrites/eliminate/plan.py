"""Deciding, once there are data, which discrete unknowns to eliminate, and tying the result to the model."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.native import Closure, run_interruptibly
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir import builder
from minippl.compiler.ir.nodes import Buffer, Factor, For, Function, Statement, Value, walk
from minippl.conditionals.plan import graph_for, plan_for
from minippl.conditionals.updates.steps import Step
from minippl.errors import DataError
from minippl.lowering.program import Lowered
from minippl.lowering.syntax import names_read
from minippl.results.names import listed
from minippl.rewrites.eliminate import contraction, marginal
from minippl.rewrites.eliminate.fragments import Fragments, Obstacle
from minippl.rewrites.eliminate.potentials import Impossible
from minippl.rewrites.eliminate.recording import Kind, recorder
from minippl.rewrites.eliminate.relations import NONE
from minippl.rewrites.eliminate.rows import Layout, lay_out
from minippl.rewrites.eliminate.schedule import Schedule, schedule_of
from minippl.rewrites.eliminate.tabulation import Tabulation, TooCostly
from minippl.rewrites.eliminate.windows import Windows
from minippl.rewrites.frame import Rewritten
from minippl.runtime.bound import Bound, Part

_UNBOUNDED = 2**31
_MOST_VALUES = 2**25  # of all the elements together
_WIDEST_WINDOW = 2**14
_SHORT_RANGE = 64  # a count with a declared bound beyond this gets a window all the same
_MOST_LOOP_ENDS = 256  # values of an int that ends a loop, as each costs a pass over it
_FIRST_ROOM, _MOST_ROOM = 2**16, 2**27  # words of a recording
_MOST_NAMES = 62


class _Compiled(NamedTuple):
    inputs: marginal.Inputs
    record: Function
    kinds: list[Kind]


class Eliminated(Rewritten):
    """Its `gradient` is of the density summed over the elements of z in `is_eliminated`, which it ignores.

    They keep their places in z, for `redraw(u, z)` to fill. The other functions are those of the original.
    """

    def __init__(
        self, original: Bound, compiled: _Compiled, windows: Windows, kept: Mapping[str, str]
    ) -> None:
        names = list(compiled.inputs.fragments.names)
        tables = _tabulate(original, compiled, windows)
        schedule, self.is_eliminated = schedule_of(tables, windows.lower, _places(original, names))
        layout, self.schedule = lay_out(compiled.inputs.fragments, tables, schedule)
        way = _way(self.schedule, windows.is_open.any())
        line = f"{listed([f'`{each}`' for each in names])} can be summed out {way}"
        super().__init__(original, original, line, dict.fromkeys(names, way))
        self.names, self.windows, self.kept = names, windows, kept  # why each of the others stays
        self._inputs, self._layout = compiled.inputs, layout
        self.redraw = self._tied(marginal.redraw, False)

    @cached_property
    def gradient(self) -> Closure:  # type: ignore[override]
        return self._tied(marginal.gradient)

    @cached_property
    def draw_block(self) -> Closure:
        """`(x, z)` is `redraw` for a sweep, which works on the unknowns' own scale."""
        return self._tied(marginal.redraw, True)

    def sums_all_of(self, part: Part) -> bool:
        return part.is_discrete and bool(self.is_eliminated[part.values].all())

    @cached_property
    def _steps(self) -> tuple[Step, Step]:
        reals, ints = np.empty(0), np.empty(0, np.int64)
        return (
            Step(contraction.contract, (reals, reals, ints), self.schedule),
            Step(contraction.draw, (reals, ints), self.schedule),
        )

    def _tied(self, build: Any, *options: Any) -> Closure:
        """As `closure`, for a function that also captures this layout of the rows."""
        inputs, layout = self._inputs, self._layout
        main, setup, handed = self.compiler.unit(build, inputs, layout.shapes, *options)
        environment = self.environment | _captures(inputs, layout, self.schedule, self._steps)
        words = self.run_once(Closure(setup, environment)) if setup else []
        return Closure(
            main, environment | dict(zip(handed, words, strict=True)), (self.original, layout, self._steps)
        )


def _captures(
    inputs: marginal.Inputs, layout: Layout, schedule: Schedule, steps: tuple[Step, Step]
) -> dict[Value | Buffer, int]:
    found: dict[Value | Buffer, int] = {inputs.contract: steps[0].address, inputs.draw: steps[1].address}
    found |= {inputs.row_count: schedule.row_count, inputs.value_count: layout.value_count}
    for view, array in zip([*inputs.words, *inputs.runs], [*layout.words, *layout.runs], strict=True):
        found |= {view.buffer: array.ctypes.data, view.shape[-1]: array.shape[-1]}
    return found


def _way(schedule: Schedule, has_windows: bool) -> str:
    trees = schedule.trees
    is_linked = (trees.ranks != NONE).sum() > trees.totals.shape[1]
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
        names = [each.name for each in model.unknowns if each.is_discrete and 0 not in each.shape]
        reasons = dict.fromkeys(names[_MOST_NAMES:], "the model has too many") | dict.fromkeys(kept, "")
        while names := [each for each in names if each not in reasons]:
            try:
                return Attempt(_attempt(model, names, windows, reasons), reasons)
            except Obstacle as obstacle:
                reasons |= dict.fromkeys(obstacle.names, obstacle.reason)
        return Attempt(None, reasons)

    return (
        model.once((eliminate, kept, windows and windows.key), make)
        if model.discrete_dim
        else Attempt(None, {})
    )


def _attempt(model: Bound, names: list[str], windows: Windows | None, kept: Mapping[str, str]) -> Eliminated:
    compiled = model.compiler.once((_compile, *names), lambda: _compile(model, names))
    if isinstance(compiled, Obstacle):
        raise compiled
    windows = _windows(model, compiled.inputs.fragments, windows)
    while True:
        try:
            return Eliminated(model, compiled, windows, kept)
        except Impossible:
            if not 0 < (windows.upper - windows.lower)[windows.is_open].max(initial=0) < _WIDEST_WINDOW:
                raise Obstacle(names, "no values were found that agree with the data") from None
            windows = windows.widened(2)
        except TooCostly as cost:
            culprits = [name for bit, name in enumerate(names) if cost.origins >> bit & 1]
            raise Obstacle(culprits or names, cost.reason) from None
        except DataError:
            raise Obstacle(names, "a check fails at values that the prior may rule out") from None


def _compile(model: Bound, names: list[str]) -> _Compiled | Obstacle:
    lowered = model.lowered
    try:
        fragments = Fragments(graph_for(model), names, lowered.places.inlining.may_not_end)
        _require_fixed_transforms(lowered, names)
    except Obstacle as obstacle:
        return obstacle
    return _Compiled(marginal.Inputs(fragments), *recorder(fragments, lowered.discrete_range.shape[1]))


def _require_fixed_transforms(lowered: Lowered, names: list[str]) -> None:
    for name, unknown in lowered.unknowns.items():
        bounding = names_read([unknown.leaf.declared]).intersection(names)
        if bounding and not unknown.is_discrete:
            raise Obstacle(bounding, f"it bounds {name}")


def _places(model: Bound, names: Any) -> np.ndarray:
    found = np.zeros(model.discrete_dim, bool)
    for part in (each for each in model.unknowns if each.name in names):
        found[part.values] = True
    return found


def _has_no_greatest_value(node: Statement) -> bool:
    distribution = node.term.distribution if isinstance(node, Factor) else None
    if distribution is None or not distribution.is_discrete or distribution.variate.rank:
        return False
    with builder.function_body():
        return distribution.limits(*node.arguments[1 : len(distribution.domains)])[1] is None  # type: ignore[attr-defined]


def _windows(model: Bound, fragments: Fragments, given: Windows | None) -> Windows:
    least, most, is_count = (np.zeros(model.discrete_dim, np.int64) for _ in range(3))
    counts = {each.term.variable for each in walk(fragments.graph.body) if _has_no_greatest_value(each)}
    ends = {
        name
        for fragment in fragments.terms
        for each in fragment.statements
        if isinstance(each, For) and each in fragments.discrete and not fragments.graph.factor_of(each)
        for name in fragments.names_in(each)
    }
    for name in fragments.names:
        update = plan_for(model)[name]
        own, width = update.part.values, update.upper - 1.0 * update.lower
        if (update.lower < -_UNBOUNDED).any() or (name in ends and width.max() > _MOST_LOOP_ENDS):
            raise Obstacle([name], "it has too many values")
        least[own], most[own] = update.lower, update.upper
        is_count[own] = (update.upper > _UNBOUNDED) | ((width > _SHORT_RANGE) & (name in counts))
    found = Windows.first(least, most, is_count > 0)
    if given is not None:
        lower, upper = (
            np.where(found.is_open, *pair) for pair in ((given.lower, least), (given.upper, most))
        )
        found = Windows(least, most, np.maximum(lower, least), np.minimum(upper, most))
    widths = found.upper - found.lower + 1.0
    if (widths < 1).any() or widths.sum() > _MOST_VALUES or (widths[found.is_open] > _WIDEST_WINDOW).any():
        raise Obstacle(fragments.names, "it has too many values")
    return found


def whole_ranges(model: Bound) -> Windows:
    """In place of windows, for counts that have two bounds."""
    return Windows(*[model.discrete_lower, model.discrete_upper] * 2)


def _as_built(_: Lowered, function: Function) -> Function:
    return function


def _tabulate(model: Bound, compiled: _Compiled, windows: Windows) -> Tabulation:
    names, origins = compiled.inputs.fragments.names, np.zeros(model.discrete_dim, np.int64)
    for bit, name in enumerate(names):
        origins[_places(model, [name])] = 1 << bit
    recording = model.once(compiled.record, lambda: _record(model, compiled.record, names))

    def tabulate(has_thresholds: bool) -> Tabulation:
        sizes = windows.upper - windows.lower + 1
        tables = Tabulation(windows.lower, sizes, origins, windows.is_open, has_thresholds)
        tables.run(*recording, compiled.kinds)
        return tables

    tables = tabulate(True)
    return tables if tables.thresholds_stand_alone() else tabulate(False)


def _record(model: Bound, function: Function, names: Any) -> tuple[np.ndarray, np.ndarray]:
    record, workspace, room = model.closure(_as_built, function), Workspace(), _FIRST_ROOM
    while room <= _MOST_ROOM:
        nodes, words = np.zeros((1 + model.discrete_dim + room, 3), np.int64), np.zeros(room, np.int64)
        count = run_interruptibly(workspace, lambda: record(workspace, nodes, words, room))  # noqa: B023
        if workspace.take_failure():
            raise Obstacle(names, "a check fails at values that the prior may rule out")
        if count > 0:
            return nodes[:count], words
        room = max(2 * room, -count)
    raise Obstacle(names, "the tables of its terms would be too large")
