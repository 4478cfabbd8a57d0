"""NUTS for the continuous unknowns. The discrete ones are summed out and drawn back, or swept by Gibbs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.conditionals.plan import discrete_updates
from minippl.conditionals.regeneration import families
from minippl.conditionals.sweep import Steps, Sweep, sweep_once
from minippl.conditionals.updates.steps import Step
from minippl.errors import OptionError
from minippl.inference.backend import Run
from minippl.inference.chain import Chain, ChainBackend
from minippl.inference.gibbs.sampler import SCAN
from minippl.inference.hmc.nuts import Nuts, NutsChain, compile_kernel
from minippl.lowering import entries
from minippl.rewrites.eliminate.plan import summed
from minippl.runtime.bound import Bound, Part

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_TUNING_SWEEPS = 100  # at most; the slice widths of ints must be fixed by the time that warm-up ends


class Composite(ChainBackend):
    name = "composite"
    needs = ("conditionals",)
    options = (*Nuts.options, SCAN)
    stats = Nuts.stats

    def prepare(self, model: Bound, run: Run) -> None:
        if not model.dim:
            raise OptionError(
                "composite needs a continuous unknown for its NUTS steps.", hint="Use --method gibbs."
            )
        compile_kernel((summed(model) or model).gradient)
        self.chain(model, run, Workspace(), np.zeros(model.dim), np.zeros(model.discrete_dim, np.int64))

    def chain(self, model: Bound, run: Run, workspace: Workspace, u: np.ndarray, z: np.ndarray) -> Chain:
        if found := summed(model):
            return NutsChain(found.gradient, u, z, workspace, run.warmup, run.options, redraw=found.redraw)
        return _CompositeChain(model, run, workspace, u, z)


class _CompositeChain(NutsChain):
    def __init__(self, model: Bound, run: Run, workspace: Workspace, u: np.ndarray, z: np.ndarray) -> None:
        tuning = _TUNING_SWEEPS if run.warmup is None else min(run.warmup, _TUNING_SWEEPS)
        x = np.zeros(model.constrained_dim)
        moves = families(model)
        self._sweep = Sweep(model, discrete_updates(model), x, z, tuning, run.options["scan"], families=moves)
        redrawn = {child.name for each in moves for child in each.children if not child.is_discrete}
        moving = np.array([_has_moving_scale(model, each, redrawn) for each in model.unknowns], np.int64)
        overlay = model.closure(entries.overlay).address if moving.any() else 0
        constrain = model.closure(entries.constrain).address
        between = Step(_between, (u, z), self._sweep.steps, constrain, overlay, x, moving)
        super().__init__(model.gradient, u, z, workspace, run.warmup, run.options, between)  # type: ignore[arg-type]

    def state(self) -> Sequence[np.ndarray]:
        return [*super().state(), *self._sweep.state()]


def _has_moving_scale(model: Bound, part: Part, redrawn: set[str]) -> bool:
    """Whether a sweep may change this unknown, or the map to it from u."""
    declared = part.leaf.declared
    ends = [each for each in (declared.lower, declared.upper, declared.offset, declared.multiplier) if each]
    is_bound = not (part.is_discrete or part.is_missing) and model.lowered.varies(*ends)
    return is_bound or part.name in redrawn


@kernel
def _between(
    u: Stored, z: Stored, steps: Steps, constrain: int, overlay: int, x: Stored, moving: Stored
) -> None:
    """The sweep works on x, so u has to follow."""
    call_closure(constrain, u, z, x)
    sweep_once(steps)
    if overlay != 0:
        call_closure(overlay, x, z, u, moving)
