"""What `optimize` maximises, and the models that it has to refuse."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minippl.compiler.codegen.native import Closure, native
from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.arrays import Stored, copy, empty
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.nodes import INT, REAL, Buffer, Factor, Function, walk
from minippl.compiler.passes.staging import Stages
from minippl.errors import OptionError
from minippl.graph.parts import Splitting
from minippl.graph.plated import graph_of
from minippl.inference.batches import Points, Worker
from minippl.inference.optimize.ascent import Objective, rounding
from minippl.lowering.entries import generate, reads_target, with_gradient
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Term
from minippl.lowering.unknowns import Unconstrained
from minippl.results.names import listed
from minippl.rewrites.rows.rewrite import BY_ROWS
from minippl.rewrites.sufficient.regression import reduce_regressions
from minippl.runtime.bound import Bound, Part
from minippl.runtime.ground import elements_of
from minippl.runtime.outputs import blank_rows, completed

_LONGEST_STEP = 1e-4  # of a difference, on the unconstrained scale


class _Chosen(Splitting):
    """Adds up the terms of some roles, but none that is the density of a missing element."""

    def __init__(self, lowered: Lowered, roles: Sequence[str]) -> None:
        super().__init__(lowered)
        self.roles, self.chosen = roles, builder.cell(REAL, 0.0, "chosen")

    def add(self, term: Term, value: Any) -> None:
        builder.store(self.target, 0, value, adds=True)  # which the model may read as target()
        if term.role in self.roles:
            builder.store(self.chosen, 0, value, adds=True)
        elif term.role == "jacobian" and getattr(term.node, "kind", None) == "unit_vector":
            # The value is minus half the squared length of its u. That means nothing, so it is held at 1.
            builder.store(self.chosen, 0, -(2 * value + 1) * (2 * value + 1), adds=True)

    def take(self, term: Term, emit: Callable[[], None]) -> None:
        if term.within or term.role in self.roles:
            with builder.when(term.role == "prior" or ops.not_(self.is_missing)):
                emit()


def _gradient(lowered: Lowered, mle: bool) -> Stages:
    """`(u, z, gradient)` gives the log likelihood, or the log posterior with no Jacobian."""
    u, z, result = Buffer(REAL, "u"), Buffer(INT, "z"), Buffer(REAL, "gradient")
    with builder.function_body() as body:
        Stored(result, [lowered.dim])[:] = 0.0
        terms = _Chosen(lowered, ("likelihood",) if mle else ("likelihood", "prior", "neither"))
        terms.run(Unconstrained(u, z))
        total = builder.load(terms.chosen)
    return with_gradient(Function("objective", [u, z, result], body, total), terms.chosen, u, result)


def _without_jacobians(lowered: Lowered, function: Function, target: Buffer) -> Function:
    for node in list(walk(function.body)):
        if isinstance(node, Factor) and node.term.role == "jacobian":
            node.body[:] = [each for each in node.body if target not in each.writes]
    return function


def _objective(model: Bound, mle: bool) -> Closure:
    """Where it is just the log density less its Jacobian, it has the same rewrites of its rows."""
    has_sphere = any(each.leaf.declared.kind == "unit_vector" for each in model.unknowns)
    if mle or has_sphere or model.missing_elements or reads_target(model.lowered):
        return model.closure(_gradient, mle)
    return model.with_passes(_without_jacobians, reduce_regressions, BY_ROWS).gradient


@kernel
def _shortening(u: Stored, columns: Stored) -> float:
    """What the columns are divided by to make steps: as much as rounding allows, in any units."""
    found = 1e6
    for j in range(len(columns)):
        widest = 0.0
        for k in range(columns.shape[1]):
            widest = max(widest, abs(columns[j, k]))
        found = ops.select(widest > 0, min(found, max(widest / (1e-11 * abs(u[j])), 10.0)), found)
    return found


@kernel
def _spread(generator: int, u: Stored, z: Stored, columns: Stored, reals: Stored, ints: Stored) -> None:
    """The first rows get what is generated at u, and the second the lengths of the vectors of slopes."""
    call_closure(generator, u, z, reals[0], ints[0])
    moved, there, shortening = copy(u), empty(reals.shape[1]), _shortening(u, columns)
    reals[1] = 0.0
    for k in range(columns.shape[1]):
        length = shortening
        for j in range(len(columns)):
            length = max(length, abs(columns[j, k]) / (_LONGEST_STEP * max(1.0, abs(u[j]))))
        for j in range(len(columns)):
            moved[j] = u[j] + columns[j, k] / length
        there[:] = math.nan
        call_closure(generator, moved, z, there, ints[1])
        for i in range(len(there)):
            change = there[i] - reals[0, i]
            slope = ops.select(abs(change) < 1e-15 * abs(there[i]), 0.0, change * length)  # not mere rounding
            reals[1, i] += slope * slope
    ints[1] = 0
    for i in range(len(there)):
        reals[1, i] = ops.sqrt(reals[1, i])


class Problem(Objective):
    """The objective as a function of the parameters' part of u. Missing elements stay where they started."""

    def __init__(self, worker: Worker, mle: bool, start: Points) -> None:
        self._start, model = start, worker.model
        self.parameters = [each for each in model.unknowns if each.is_parameter and all(each.shape)]
        self.dim = sum(start.u[each.free].size for each in self.parameters)
        function = model.once((_objective, model, mle), lambda: _objective(model, mle))
        super().__init__(worker, function, start.z, start.u[self.dim :])

    def values(self, u: np.ndarray, directions: np.ndarray) -> dict[str, np.ndarray]:
        """The two rows that `_spread` gives, for each parameter and transformed parameter."""
        model, point = self.worker.model, Points(self.whole(u[None])[0], self.z)
        found = self._variables(point, directions)
        if self.z.size or self.dim < model.dim or model.redrawn:  # what these reach has no estimate
            other = self._variables(self._nudged(point, model.unknowns, 1), directions[:, :0])
            found = {name: np.where(each[0] == other[name][0], each, np.nan) for name, each in found.items()}
        return found

    def _variables(self, point: Points, directions: np.ndarray) -> dict[str, np.ndarray]:
        model = self.worker.model
        is_plain = model.written is model and not model.lowered.program.completions
        generator = model.closure(generate, False).address if is_plain else model.generator
        (rows, found), columns = blank_rows(model.written, 2), np.ascontiguousarray(directions)
        native(_spread)(self.worker.workspace, generator, *point, columns, rows[REAL], rows[INT])
        self.worker.check()
        found, transformed = completed(model.written, found), model.lowered.reported["transformed parameters"]
        names = [each.name for each in self.parameters] + [each.name for each in transformed]
        return {name: found[name] for name in names}

    def _nudged(self, points: Points, parts: Sequence[Part], step: int) -> Points:
        """With other values for those of the parts that are missing."""
        model, (u, z) = self.worker.model, (each.copy() for each in points)
        for part in parts:
            if not part.is_parameter and part.is_discrete:
                moved = z[..., part.values] + step
                lower, upper = model.discrete_lower[part.values], model.discrete_upper[part.values]
                z[..., part.values] = np.where((lower <= moved) & (moved <= upper), moved, moved - 2 * step)
            elif not part.is_parameter:
                u[..., part.free] += step * np.linspace(1.3, 2.9, part.shape[0])
        return Points(u, np.clip(z, model.discrete_lower, model.discrete_upper))

    def require_barren_missing(self, starts: np.ndarray) -> None:
        model = self.worker.model
        if not (missing := [each for each in model.unknowns if not each.is_parameter]):
            return
        is_needed = _needed_elements(model)
        read = [
            part
            for part in missing
            if is_needed[elements_of(model, part)].any() or any(self._may_reject(part, u) for u in starts)
        ]
        if read:
            raise OptionError(
                f"optimize cannot leave out the missing values of {listed([f'`{p.name}`' for p in read])}, "
                "because more than their own statement depends on them",
                read[0].leaf.declared.span,
                "Fill them in, or use `minippl fit`, which averages over them.",
            )

    def _may_reject(self, part: Part, u: np.ndarray) -> bool:
        point = Points(np.concatenate([u, self._start.u[self.dim :]]), self._start.z)
        others = (self._nudged(point, [part], step) for step in (1, -1))
        return (
            len({Objective(self.worker, self.function, each.z)(each.u)[0] for each in (point, *others)}) > 1
        )


def _needed_elements(model: Bound) -> np.ndarray:
    """Those that have several statements, or that a term of the objective reads."""
    ground, graph = model.ground, graph_of(model.lowered)
    data = {each.name for each in model.unknowns if not each.is_parameter}
    is_own = ground.terms_where(lambda site: isinstance(site, Factor) and graph.stated_name(site) in data)
    is_left_out = (
        is_own & (np.diff(ground.variates.starts) == ground.variate_size) & (ground.variate_size > 0)
    )
    # The terms inside a user's density follow the one that stands for it.
    is_inner = ground.terms_where(lambda site: not isinstance(site, Factor) or site.term.within)
    outer = np.maximum.accumulate(np.where(is_inner, 0, np.arange(ground.term_count)))
    is_mark = ground.terms_where(lambda site: site not in graph.position)
    is_left_out = np.where(is_inner, (is_left_out & is_mark)[outer], is_left_out)
    is_factor = ground.terms_where(lambda site: isinstance(site, Factor))
    return ground.read_by(is_factor & ~is_left_out) | ~ground.stated_once()


def unread_coordinates(objective: Objective, starts: np.ndarray) -> np.ndarray:
    """Those in which the objective has no slope at any start, and no step either."""
    values, gradients = objective.at(starts)
    is_unread = np.count_nonzero(gradients, axis=0) == 0
    for i in np.flatnonzero(is_unread):
        shifts = np.outer([-30, -3, -1, 1, 3, 30], np.arange(len(is_unread)) == i)
        is_unread[i] = (np.abs(objective.at(starts[0] + shifts)[0] - values[0]) < rounding(values[0])).all()
    return is_unread
