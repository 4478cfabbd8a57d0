"""Leaving out the missing outcomes that nothing reads, and drawing them afresh for each kept draw.

Their terms sum to one. Left in, such an outcome and its latent class can hold each other still.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.arrays import Stored, empty
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.nodes import Factor, Value
from minippl.conditionals.conjugacy import factors_of
from minippl.conditionals.plan import graph_for
from minippl.conditionals.updates.steps import Step
from minippl.graph.ancestral import priors, proposals
from minippl.graph.dependence import dependence
from minippl.lowering import entries
from minippl.results.names import listed
from minippl.results.record import Record
from minippl.runtime import outputs
from minippl.runtime.bound import Bound
from minippl.runtime.compiler import Compiler

_NO_INT = -(2**31)


def without_idle_gaps(bound: Bound) -> Bound:
    idle = frozenset(each.name for each in bound.unknowns if each.is_missing and _is_idle(bound, each.name))
    return Observed(bound, idle) if idle else bound


def _is_idle(bound: Bound, name: str) -> bool:
    owned = dependence(graph_for(bound), name)

    def only_draws_it(node: Any) -> bool:
        if not isinstance(node, Factor) or node in owned.controlled:
            return False
        term, (variate, *others) = node.term, node.arguments
        is_plain = isinstance(variate, Value) and variate.op == "load" and variate.data.has_gaps
        is_own = term.variable == name and term.within is None and proposals.has_generator(term)
        return is_plain and is_own and not any(map(owned.of, others))

    return name in bound.stated_once and all(map(only_draws_it, factors_of(owned)))


class Observed(Bound):
    """Its unknowns lack the idle gaps, and its draws and records have them."""

    def __init__(self, whole: Bound, idle: frozenset[str]) -> None:
        self.whole, program = whole, whole.lowered.program
        compiler = whole.compiler.once(idle, lambda: Compiler(program, whole.dataset.missing, idle))
        super().__init__(compiler, whole.dataset, whole.name)
        gaps = [each for each in whole.unknowns if each.name in idle]
        is_gap = [_covered(whole.dim, [each.free for each in gaps])]
        for size, is_discrete in ((whole.constrained_dim, False), (whole.discrete_dim, True)):
            is_gap.append(_covered(size, [each.values for each in gaps if each.is_discrete == is_discrete]))
        fixed = frozenset(whole.lowered.unknowns) - idle
        closures = _Closures(
            self.closure(entries.constrain).address,
            whole.closure(priors.completion, fixed).address,
            whole.closure(entries.overlay).address,
            whole.generate.address,
        )
        flags = np.array([each.name in idle for each in whole.unknowns], np.int64)
        passed = (np.empty(0), np.empty(0, np.int64)) * 2
        self._generate = Step(_generate, passed, closures, *is_gap, np.concatenate(is_gap[1:]), flags)

    def __reduce__(self) -> tuple[Any, ...]:
        return without_idle_gaps, (self.whole,)

    compile_seconds = property(lambda self: self.compiler.seconds + self.whole.compile_seconds)

    def generate_draws(
        self, u: np.ndarray, z: np.ndarray, workspace: Workspace, faults: list[str] | None = None
    ) -> dict[str, np.ndarray]:
        draws = outputs.generate_draws(self.whole, self._generate.address, u, z, workspace, faults)
        undrawn = [name for name in self.lowered.skipped if (draws[name] == _NO_INT).any()]
        if undrawn and faults is not None:  # reals are NaN there, which has a warning of its own
            faults.append(
                f"In some draws the missing values of {listed(sorted(undrawn))} could not be drawn, and are "
                f"{_NO_INT}. Check that the arguments of their distribution are valid."
            )
        return draws

    def record(self, draws: Mapping[str, np.ndarray], **fields: Any) -> Record:
        return self.whole.record(draws, **fields)


class _Closures(NamedTuple):
    constrain: int
    complete: int
    overlay: int
    generate: int


def _covered(size: int, places: list[Any]) -> np.ndarray:
    flags = np.zeros(size, np.int64)
    for each in places:
        flags[each] = 1
    return flags


@kernel
def _spread(values: Stored, is_gap: Stored, whole: Stored, fill: Any) -> None:
    taken = 0
    for i in range(len(is_gap)):
        if is_gap[i]:
            whole[i] = fill
        else:
            whole[i] = values[taken]
            taken += 1


@kernel
def _generate(
    u: Stored, z: Stored, reals: Stored, ints: Stored, closures: _Closures,
    u_gaps: Stored, x_gaps: Stored, z_gaps: Stored, wanted: Stored, flags: Stored,
) -> float:  # fmt: skip
    x, whole_u, whole_x = empty(len(x_gaps)), empty(len(u_gaps)), empty(len(x_gaps))
    whole_z = empty(len(z_gaps), type="int")
    call_closure(closures.constrain, u, z, x)
    _spread(u, u_gaps, whole_u, math.nan)
    _spread(x, x_gaps, whole_x, math.nan)
    _spread(z, z_gaps, whole_z, _NO_INT)
    if call_closure(closures.complete, whole_x, whole_z, wanted) > -math.inf:
        call_closure(closures.overlay, whole_x, whole_z, whole_u, flags)
    else:
        _spread(z, z_gaps, whole_z, _NO_INT)
    return call_closure(closures.generate, whole_u, whole_z, reals, ints)
