"""What `optimize` maximises, and the models that it has to refuse."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.nodes import INT, REAL, Buffer, Factor, Function
from minippl.compiler.passes.staging import Stages
from minippl.errors import OptionError
from minippl.graph.parts import Splitting
from minippl.graph.plated import graph_of
from minippl.inference.batches import Points, Worker
from minippl.inference.optimize.ascent import Objective, rounding
from minippl.inference.optimize.lbfgs import Climbs, Effort
from minippl.lowering.entries import with_gradient
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Term
from minippl.lowering.unknowns import Unconstrained
from minippl.results.names import listed
from minippl.runtime.bound import Bound, Part
from minippl.runtime.ground import elements_of


class _Chosen(Splitting):
    """Adds up the terms of some roles, but none that is the density of a missing element."""

    def __init__(self, lowered: Lowered, roles: Sequence[str]) -> None:
        super().__init__(lowered)
        self.roles, self.chosen = roles, builder.cell(REAL, 0.0, "chosen")

    def add(self, term: Term, value: Any) -> None:
        builder.store(self.target, 0, value, adds=True)  # which the model may read as target()
        if term.role in self.roles:
            builder.store(self.chosen, 0, value, adds=True)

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


class Problem(Objective):
    """The objective as a function of the parameters' part of u. Missing elements stay where they started."""

    def __init__(self, worker: Worker, mle: bool, start: Points) -> None:
        self._start, model = start, worker.model
        self.parameters = [each for each in model.unknowns if each.is_parameter and all(each.shape)]
        self.dim = sum(start.u[each.free].size for each in self.parameters)
        self._spheres = [each for each in self.parameters if each.leaf.declared.kind == "unit_vector"]
        super().__init__(worker, model.closure(_gradient, mle), start.z, start.u[self.dim :])

    def at(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = super().at(rows)
        for part in self._spheres:  # the length of a unit vector's u means nothing, so it is held at 1
            vectors = _vectors(rows, part)
            excess = np.square(vectors).sum(axis=2, keepdims=True) - 1
            values -= np.square(excess).sum(axis=(1, 2))
            gradients[:, part.free] -= (4 * excess * vectors).reshape(rows[:, part.free].shape)
        return values, gradients

    def climb(self, starts: np.ndarray, effort: Effort, is_free: np.ndarray | None = None) -> Climbs:
        tops = super().climb(starts, effort, is_free)
        for part in self._spheres:
            vectors = _vectors(tops.u, part)
            vectors = vectors / np.linalg.norm(vectors, axis=2, keepdims=True)
            tops.u[:, part.free] = vectors.reshape(tops.u[:, part.free].shape)
        return tops

    def _variables(self, points: Points) -> dict[str, np.ndarray]:
        model = self.worker.model
        found = model.generate_draws(*points, self.worker.workspace)
        self.worker.check()
        transformed = model.lowered.reported["transformed parameters"]
        names = [each.name for each in self.parameters] + [each.name for each in transformed]
        return {name: found[name] for name in names}

    def values(self, u: np.ndarray) -> dict[str, np.ndarray]:
        """The parameters and the transformed parameters, for each row of `u`."""
        model, points = self.worker.model, Points(self.whole(u), self.z[None].repeat(len(u), axis=0))
        found = self._variables(points)
        if points.z.size or self.dim < model.dim or model.redrawn:  # what these reach has no estimate
            other = self._variables(self._nudged(points, model.unknowns, 1))
            found = {name: np.where(each == other[name], each, np.nan) for name, each in found.items()}
        return found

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
        missing = [each for each in model.unknowns if not each.is_parameter]
        is_needed = _needed_elements(model) if missing else np.empty(0)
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


def _vectors(rows: np.ndarray, part: Part) -> np.ndarray:
    return rows[:, part.free].reshape(len(rows), math.prod(part.shape[:-1]), part.shape[-1])


def unread_coordinates(objective: Objective, starts: np.ndarray) -> np.ndarray:
    """Those in which the objective has no slope at any start, and no step either."""
    values, gradients = objective.at(starts)
    is_unread = np.count_nonzero(gradients, axis=0) == 0
    for i in np.flatnonzero(is_unread):
        shifts = np.outer([-30, -3, -1, 1, 3, 30], np.arange(len(is_unread)) == i)
        is_unread[i] = (np.abs(objective.at(starts[0] + shifts)[0] - values[0]) < rounding(values[0])).all()
    return is_unread
