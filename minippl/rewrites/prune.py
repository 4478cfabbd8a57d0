"""Leaving out the missing outcomes that nothing reads, and drawing them afresh for each kept draw.

Their terms sum to one. Left in, such an outcome and its latent class can hold each other still.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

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
from minippl.rewrites.frame import Rewritten
from minippl.runtime.bound import Bound
from minippl.runtime.compiler import Compiler

_NO_INT = -(2**31)


def prune(bound: Bound) -> Rewritten | None:
    idle = frozenset(each.name for each in bound.unknowns if each.is_missing and _is_idle(bound, each.name))
    return Observed(bound, idle) if idle else None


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


class Observed(Rewritten):
    """Its unknowns lack the idle gaps, and its draws and records have them."""

    def __init__(self, whole: Bound, idle: frozenset[str]) -> None:
        program = whole.lowered.program
        compiler = whole.compiler.once(idle, lambda: Compiler(program, whole.dataset.missing, idle))
        sampled = Bound(compiler, whole.dataset, whole.name, passes=whole.passes)
        line = f"Left out the missing values of {listed(sorted(idle))}, which nothing else reads."
        update = "left out, as nothing else reads it, then drawn exactly"
        super().__init__(whole, sampled, line, dict.fromkeys(idle, update))
        gaps = [each for each in whole.unknowns if each.name in idle]
        is_gap = [_covered(whole.dim, [each.free for each in gaps])]
        for size, is_discrete in ((whole.constrained_dim, False), (whole.discrete_dim, True)):
            is_gap.append(_covered(size, [each.values for each in gaps if each.is_discrete == is_discrete]))
        fixed = frozenset(whole.lowered.unknowns) - idle
        closures = _Closures(
            self.closure(entries.constrain).address,
            whole.closure(priors.completion, fixed).address,
            whole.closure(entries.overlay).address,
        )
        flags = np.array([each.name in idle for each in whole.unknowns], np.int64)
        passed = (np.empty(0), np.empty(0, np.int64)) * 2
        self._draw_back = Step(_draw_back, passed, closures, *is_gap, np.concatenate(is_gap[1:]), flags)

    @property
    def draw_back(self) -> int:
        return self._draw_back.address

    def check_draws(self, draws: Mapping[str, np.ndarray]) -> list[str]:
        faults = super().check_draws(draws)
        undrawn = [name for name in self.lowered.skipped if (draws[name] == _NO_INT).any()]
        if undrawn:  # reals are NaN there, which has a warning of its own
            faults.append(
                f"In some draws the missing values of {listed(sorted(undrawn))} could not be drawn, and are "
                f"{_NO_INT}. Check that the arguments of their distribution are valid."
            )
        return faults


class _Closures(NamedTuple):
    constrain: int
    complete: int
    overlay: int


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
def _draw_back(
    u: Stored, z: Stored, whole_u: Stored, whole_z: Stored, closures: _Closures,
    u_gaps: Stored, x_gaps: Stored, z_gaps: Stored, wanted: Stored, flags: Stored,
) -> None:  # fmt: skip
    x, whole_x = empty(len(x_gaps)), empty(len(x_gaps))
    call_closure(closures.constrain, u, z, x)
    _spread(u, u_gaps, whole_u, math.nan)
    _spread(x, x_gaps, whole_x, math.nan)
    _spread(z, z_gaps, whole_z, _NO_INT)
    if call_closure(closures.complete, whole_x, whole_z, wanted) > -math.inf:
        call_closure(closures.overlay, whole_x, whole_z, whole_u, flags)
    else:
        _spread(z, z_gaps, whole_z, _NO_INT)
