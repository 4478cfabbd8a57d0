"""Trying to eliminate a model's discrete unknowns, and leaving out each one that proves to cost too much."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from minippl.compiler.codegen.native import Closure, run_interruptibly
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir import builder
from minippl.compiler.ir.nodes import BOOL, Factor, For, Function, If, Statement, Value, walk
from minippl.conditionals.plan import discrete_updates, graph_for
from minippl.conditionals.updates.steps import Step
from minippl.errors import DataError
from minippl.lowering.program import Lowered
from minippl.lowering.syntax import names_read
from minippl.rewrites.eliminate import marginal
from minippl.rewrites.eliminate.fragments import Fragments, Obstacle
from minippl.rewrites.eliminate.potentials import Impossible
from minippl.rewrites.eliminate.recording import Kind, recorder
from minippl.rewrites.eliminate.rows import Layout
from minippl.rewrites.eliminate.tabulation import Tabulation, TooCostly
from minippl.rewrites.eliminate.windows import UNBOUNDED, Windows
from minippl.runtime.bound import Bound
from minippl.runtime.compiler import Build

Made = TypeVar("Made")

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


class Task(NamedTuple):
    """Some unknowns to eliminate, and the values to sum them over."""

    model: Bound
    compiled: _Compiled
    windows: Windows

    @property
    def fragments(self) -> Fragments:
        return self.compiled.inputs.fragments

    @property
    def places(self) -> np.ndarray:
        return _origins(self.model, self.fragments.names) > 0

    @property
    def mixed_counts(self) -> list[slice]:
        """The places of those that may have several modes: by a label, or a prior written out by hand."""
        parts = {each.name: each.values for each in self.model.unknowns if each.is_discrete}
        counts = {name for name in self.fragments.names if self.windows.is_open[parts[name]].any()}
        mixed = set[str]()
        for root in (each.root for each in self.fragments.terms):
            own, term = set(self.fragments.names_in(root)), root.term if isinstance(root, Factor) else None
            if own - counts or (term and term.role == "prior" and (term.within or not term.distribution)):
                mixed |= own
        return [parts[name] for name in counts & mixed]

    @property
    def choosing_counts(self) -> list[slice]:
        """The places of those that choose between terms or arguments, as a change point does."""
        fragments, graph = self.fragments, self.fragments.graph
        nodes = (
            each for each in walk(graph.body) if each in fragments.discrete and not graph.factor_of(each)
        )
        names = {name for each in nodes if _chooses(each, fragments) for name in fragments.names_in(each)}
        places = (each.values for each in self.model.unknowns if each.name in names)
        return [each for each in places if self.windows.is_open[each].any()]

    @property
    def has_plain_counts(self) -> bool:
        """Whether only distributions of counts read them, as a Poisson prior and binomial data do."""
        terms = (each.root.term if isinstance(each.root, Factor) else None for each in self.fragments.terms)
        return not (self.mixed_counts or self.choosing_counts) and all(
            t and t.distribution and t.distribution.is_discrete for t in terms
        )

    def tabulate(self, keeps_terms: bool = False) -> Tabulation:
        model, (_, record, kinds), windows = self
        recording = model.once(record, lambda: _record(model, record, self.fragments.names))
        sizes, origins = windows.upper - windows.lower + 1, _origins(model, self.fragments.names)
        for has_thresholds in (not keeps_terms, False):
            tables = Tabulation(windows.lower, sizes, origins, windows.is_open, has_thresholds, keeps_terms)
            tables.run(*recording, kinds)
            if tables.thresholds_stand_alone():
                break
        return tables

    def closure(
        self, layout: Layout, row_count: int, kernel: Step, build: Build, *options: Hashable
    ) -> Closure:
        """A function of `marginal.py`, for this layout of the rows, which hands them to a kernel."""
        model, inputs = self.model, self.compiled.inputs
        main, setup, handed = model.compiler.unit(build, inputs, layout.shapes, *options)
        environment = model.environment | {inputs.kernel: kernel.address, inputs.row_count: row_count}
        environment[inputs.value_count] = layout.value_count
        for view, array in zip([*inputs.words, *inputs.runs], [*layout.words, *layout.runs], strict=True):
            environment |= {view.buffer: array.ctypes.data, view.shape[-1]: array.shape[-1]}
        words = model.run_once(Closure(setup, environment)) if setup else []
        return Closure(main, environment | dict(zip(handed, words, strict=True)), (model, layout, kernel))


def _chooses(node: Statement, fragments: Fragments) -> bool:
    if isinstance(node, Value):
        return node.type != BOOL and any(
            each.type == BOOL and each in fragments.discrete for each in node.args
        )
    return isinstance(node, For | If) and not fragments.discrete.isdisjoint(node.operands)


def attempt(
    model: Bound, kept: frozenset[str], windows: Windows, make: Callable[[Task], Made]
) -> tuple[Made | None, dict[str, str]]:
    """What `make` gives for as many unknowns as it can, and why each of the others stays."""
    names = [each.name for each in model.unknowns if each.is_discrete and 0 not in each.shape]
    reasons = dict.fromkeys(names[_MOST_NAMES:], "the model has too many") | dict.fromkeys(kept, "")
    while names := [each for each in names if each not in reasons]:
        try:
            return _try(model, names, windows, make), reasons
        except Obstacle as obstacle:
            reasons |= dict.fromkeys(obstacle.names, obstacle.reason)
    return None, reasons


def _try(model: Bound, names: list[str], windows: Windows, make: Callable[[Task], Made]) -> Made:
    compiled = model.compiler.once((_compile, *names), lambda: _compile(model, names))
    if isinstance(compiled, Obstacle):
        raise compiled
    windows = windows.only(_origins(model, names) > 0)
    while True:
        _require_few_values(model, compiled.inputs.fragments, windows)
        try:
            return make(Task(model, compiled, windows))
        except Impossible:
            if not windows.is_open.any():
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


def _require_few_values(model: Bound, fragments: Fragments, windows: Windows) -> None:
    loops = (each for fragment in fragments.terms for each in fragment.statements if isinstance(each, For))
    ended = (each for each in loops if each in fragments.discrete and not fragments.graph.factor_of(each))
    ending = {name for each in ended for name in fragments.names_in(each)}
    for part in (each for each in model.unknowns if each.name in fragments.names):
        widths = windows.upper[part.values] - (windows.lower[part.values] - 1.0)
        most = np.where(windows.is_open[part.values], _WIDEST_WINDOW, _MOST_VALUES)
        most = np.minimum(most, _MOST_LOOP_ENDS) if part.name in ending else most
        if (widths < 1).any() or (widths > most).any() or widths.sum() > _MOST_VALUES:
            raise Obstacle([part.name], "it has too many values")


def _origins(model: Bound, names: Sequence[str]) -> np.ndarray:
    """For each element of z, the bit of its name, or 0."""
    found = np.zeros(model.discrete_dim, np.int64)
    for part in (each for each in model.unknowns if each.name in names):
        found[part.values] = 1 << names.index(part.name)
    return found


def ranges_of(model: Bound) -> tuple[np.ndarray, np.ndarray]:
    """Of the elements of z, as their bounds and their own distributions leave them."""
    least, most = model.discrete_lower.copy(), model.discrete_upper.copy()
    for update in discrete_updates(model):
        least[update.part.values], most[update.part.values] = update.lower, update.upper
    return least, most


def first_windows(model: Bound, least: np.ndarray, most: np.ndarray) -> Windows:
    factors = (each for each in walk(graph_for(model).body) if isinstance(each, Factor))
    counts = {each.term.variable for each in factors if _has_no_greatest_value(each)}
    is_wide = (
        _origins(model, [each.name for each in model.unknowns if each.is_discrete and each.name in counts])
        > 0
    )
    is_unbounded = (most > UNBOUNDED) | (least < -UNBOUNDED)
    return Windows.first(least, most, is_unbounded | (is_wide & (most - 1.0 * least > _SHORT_RANGE)))


def _has_no_greatest_value(node: Factor) -> bool:
    distribution = node.term.distribution
    if distribution is None or not distribution.is_discrete or distribution.variate.rank:
        return False
    with builder.function_body():
        return distribution.limits(*node.arguments[1 : len(distribution.domains)])[1] is None


def _as_built(_: Lowered, function: Function) -> Function:
    return function


def _record(model: Bound, function: Function, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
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
