"""The functions that draw from the prior.

Each gives a log weight: that of the prior, as written, over the density that the draw came from.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Array, Stored
from minippl.compiler.ir.nodes import INT, REAL, Block, Buffer, Check, Factor, Function
from minippl.compiler.passes.optimise import optimise
from minippl.graph.ancestral.sampler import DRAWN, FREE, Ancestor, Target
from minippl.graph.parts import Splitting
from minippl.graph.roles import roles_of
from minippl.graph.tracing import Marks
from minippl.library import random
from minippl.lowering.declarations import limits
from minippl.lowering.entries import DENSITY_BLOCKS
from minippl.lowering.frame import Frame
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Site, Term
from minippl.lowering.unknowns import Constrained, Unconstraining, Unknown, free_view


class Declaring(Constrained):
    """Takes the unknowns as they stand, and leaves a mark with the bounds of each that is to be drawn."""

    def __init__(self, x: Buffer, z: Buffer, targets: Sequence[Target]) -> None:
        self.reals, self.ints, self.targets = x, z, {each.name: each for each in targets}

    def value(self, frame: Frame, unknown: Unknown) -> Any:
        view = unknown.view(frame, self.ints if unknown.is_discrete else self.reals)
        if target := self.targets.get(unknown.leaf.name):
            builder.emit(Factor(target, [view, *bounds_of(frame, unknown, view.shape)], []))
        return view if view.ndim else view.at()


def bounds_of(frame: Frame, unknown: Unknown, shape: Sequence[Any]) -> list[Any]:
    """Each is a scalar, or a fresh array with the unknown's shape."""
    if unknown.missing_elements and not unknown.is_parameter:
        return [unknown.missing_elements.lower, unknown.missing_elements.upper]
    declared, found = unknown.leaf.declared, []
    for name, absent in (
        ("lower", 0.0 if declared.kind == "positive_ordered" else -math.inf),
        ("upper", math.inf),
    ):
        node = getattr(declared, name)
        if node is None or node.type.is_scalar:
            found.append(
                builder.const(absent) if node is None else limits(frame, unknown.leaf, (), [name])()[0]
            )
        elif unknown.missing_elements:
            ends = getattr(unknown.missing_elements, name)
            found.append(arrays.copy(arrays.elementwise(ops.truncate, ends)) if unknown.is_discrete else ends)
        else:
            limit = limits(frame, unknown.leaf, shape, [name])
            found.append(arrays.copy(Array(shape, lambda *i, limit=limit: limit(*i)[0], unknown.leaf.kind)))
    return found


class _PriorOnly(Splitting):
    """Passes over what was observed or is fixed, and over its checks. The `given` terms count as prior."""

    follows_densities = True

    def __init__(self, lowered: Lowered, fixed: Collection[str], given: Collection[Site]) -> None:
        super().__init__(lowered)
        self.fixed, self.given, self.about = set(fixed), given, roles_of(lowered).about

    def _is_fixed(self, term: Term) -> bool:
        about = self.about.get(term.site)
        return not term.within and (term.variable in self.fixed or bool(about and about <= self.fixed))

    def take(self, term: Term, emit: Callable[[], None]) -> None:
        if not self._is_fixed(term):
            with builder.when(term.role != "likelihood" or self.is_missing):
                emit()

    def bare(self, term: Term, value: Any) -> None:
        if term.role == "jacobian" or not self._is_fixed(term):
            super().bare(term._replace(role="prior") if term.site in self.given else term, value)

    def held(self, term: Term, arguments: Sequence[Any], compute: Callable[[], Any]) -> Any:
        return builder.const(0.0) if term.role == "likelihood" and term.site not in self.given else compute()


def draw(
    lowered: Lowered,
    x: Stored,
    z: Stored,
    states: Stored,
    fixed: Collection[str],
    make: type[Ancestor] = Ancestor,
    trusts_generators: bool = False,
    dropped: Collection[int] = (),
) -> Any:
    """Gives the log density of the draw."""
    values, targets = {REAL: x, INT: z}, []
    for name, unknown in lowered.unknowns.items():
        view = Stored(values[unknown.leaf.kind].buffer, lowered.shapes[name], unknown.offset)
        if name not in fixed:
            leaf, is_implied = (
                unknown.leaf if unknown.is_parameter else None,
                name in roles_of(lowered).implied,
            )
            targets.append(Target(name, view, unknown.leaf.declared, leaf, is_implied=is_implied))
    with builder.loop(0, x.size) as i:
        x[i] = ops.select(ops.eq(states[1 + i], DRAWN), x[i], 0.5)
    with builder.loop(0, z.size) as i:
        stand_in = ops.minimum(ops.maximum(1, lowered.discrete_range[0, i]), lowered.discrete_range[1, i])
        z[i] = ops.select(ops.eq(states[1 + x.size + i], DRAWN), z[i], stand_in)
    with builder.block(repeats=True) as program:
        marks = Marks(lambda term: any(term.variable == each.name for each in targets))
        marks.draws = trusts_generators  # a user's density may lack its constant, which only a mass needs
        lowered.start(Declaring(x.buffer, z.buffer, targets), marks, *DENSITY_BLOCKS)
    _drop_checks(program, dropped)
    return make(program, values, states, targets, lowered.places).run()


def _drop_checks(block: Block, places: Collection[int]) -> None:
    block[:] = [
        each for each in block if not (isinstance(each, Check) and not each.fatal and each.place in places)
    ]
    for inner in (inner for each in block for inner in each.blocks):
        _drop_checks(inner, places)


def _weight(
    lowered: Lowered,
    log_density: Any,
    fixed: Collection[str],
    source: Constrained,
    given: Collection[Site] = (),
) -> Any:
    prior, jacobian, _ = _PriorOnly(lowered, fixed, given).run(source)
    weight = prior + jacobian - log_density
    return ops.select(weight < math.inf, weight, -math.inf)


def prior_draw(lowered: Lowered) -> Function:
    """`(u, z)` fills both."""
    u, z = Buffer(REAL, "u"), Stored(Buffer(INT, "z"), [lowered.discrete_range.shape[1]])
    with builder.function_body() as body:
        x = arrays.zeros(lowered.constrained_dim)
        states = arrays.full(FREE, 1 + x.size + z.size)
        states[0] = DRAWN
        weight = _weight(lowered, draw(lowered, x, z, states, ()), (), Unconstraining(x.buffer, z.buffer, u))
        for name, unknown in lowered.unknowns.items():
            if (
                unknown.leaf.declared.kind == "unit_vector" and not unknown.missing_elements
            ):  # u has a length as well
                free = free_view(unknown, lowered.shapes[name], u)
                with arrays.loops(free.shape[:-1]) as indices:
                    free[indices] = free[indices] * ops.sqrt(2 * random.gamma(0.5 * free.shape[-1]))
    return optimise(Function("prior_draw", [u, z.buffer], body, weight))


def completion(lowered: Lowered, fixed: frozenset[str]) -> Function:
    """`(x, z, wanted)` draws the elements of x and then z whose flag is 1, given the others.

    The statements of the `fixed` variables are left out.
    """
    with builder.function_body() as body:
        x, z, states, parameters = partly_wanted(lowered)
        weight = _weight(lowered, draw(lowered, x, z, states, fixed), fixed, Constrained(x.buffer, z.buffer))
    return optimise(Function("completion", parameters, body, weight))


def _without_observed_bounds(lowered: Lowered, kept: Collection[str] = ()) -> Lowered:
    changed = copy.copy(lowered)
    changed.unknowns = dict(lowered.unknowns)
    for name, unknown in lowered.unknowns.items():
        sides = roles_of(lowered).observed_bounds.get(name, ())
        declared = copy.copy(unknown.leaf.declared)
        for side in () if name in kept else sides:
            setattr(declared, side, None)
        changed.unknowns[name] = unknown._replace(leaf=unknown.leaf._replace(declared=declared))
    return changed


def unobserved_draw(lowered: Lowered) -> Function:
    """`(x, z)` fills both, with no regard to the bounds that are observations."""
    lowered = _without_observed_bounds(lowered)
    x = Stored(Buffer(REAL, "x"), [lowered.constrained_dim])
    z = Stored(Buffer(INT, "z"), [lowered.discrete_range.shape[1]])
    with builder.function_body() as body:
        states = arrays.full(FREE, 1 + x.size + z.size)
        states[0] = DRAWN
        log_density = draw(lowered, x, z, states, (), dropped=roles_of(lowered).observed_checks)
        weight = _weight(lowered, log_density, (), Constrained(x.buffer, z.buffer))
    _drop_checks(body, roles_of(lowered).observed_checks)
    return optimise(Function("unobserved_draw", [x.buffer, z.buffer], body, weight))


def simulation(lowered: Lowered, fixed: frozenset[str], keeps_censoring: bool) -> Function:
    """As `completion`, with no regard to observations. If the censoring is kept, the draws are given that."""
    roles = roles_of(lowered)
    lowered = _without_observed_bounds(lowered, roles.censored if keeps_censoring else ())
    with builder.function_body() as body:
        x, z, states, parameters = partly_wanted(lowered)
        log_density = draw(
            lowered, x, z, states, fixed, trusts_generators=True, dropped=roles.observed_checks
        )
        given = roles.censoring if keeps_censoring else ()
        weight = _weight(lowered, log_density, fixed, Constrained(x.buffer, z.buffer), given)
    _drop_checks(body, roles.observed_checks)
    return optimise(Function("simulation", parameters, body, weight))


def partly_wanted(lowered: Lowered) -> tuple[Stored, Stored, Stored, list[Any]]:
    x = Stored(Buffer(REAL, "x"), [lowered.constrained_dim])
    z, wanted = Stored(Buffer(INT, "z"), [lowered.discrete_range.shape[1]]), Buffer(INT, "wanted")
    states = arrays.full(DRAWN, 1 + x.size + z.size)
    states[1:] = Stored(wanted, [x.size + z.size])
    return x, z, states, [x.buffer, z.buffer, wanted]
