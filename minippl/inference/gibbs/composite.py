"""NUTS for the continuous unknowns. The discrete ones are summed out and drawn back, or swept by Gibbs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from minippl.compiler.codegen.native import Closure
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.conditionals.plan import Update, discrete_updates, plan_for
from minippl.conditionals.sweep import Steps, Sweep, sweep_once
from minippl.conditionals.updates.steps import Step
from minippl.errors import OptionError
from minippl.inference.backend import Run
from minippl.inference.chain import Batch, Chain, ChainBackend, Standing
from minippl.inference.gibbs.coordinates import Coordinates
from minippl.inference.gibbs.discontinuities import jumping
from minippl.inference.gibbs.joint import JointMoves, is_due, switches_of
from minippl.inference.gibbs.marginal import block_among, summed_out, within_windows
from minippl.inference.gibbs.sampler import SCAN
from minippl.inference.hierarchies import AdaptiveChain, prepare_rewrites
from minippl.inference.hmc.nuts import Nuts, NutsChain, compile_kernel
from minippl.lowering import entries
from minippl.rewrites.eliminate.plan import Eliminated
from minippl.runtime.bound import Bound, Part

_TUNING_SWEEPS = 150  # at most; the updates of ints must be fixed by the time that warm-up ends
_PILOT = 60  # iterations before warm-up, which learn the scales of what the switches govern

# A mixture over ints has regions of high curvature that warm-up seldom sees, where long steps stick.
_DEFAULTS = {"target_accept": 0.9}


class Composite(ChainBackend):
    name = "composite"
    needs = ("conditionals",)
    options = (
        *(each._replace(default=_DEFAULTS.get(each.name, each.default)) for each in Nuts.options),
        SCAN,
    )
    stats = Nuts.stats
    has_trials = True

    def prepare(self, model: Bound, run: Run) -> None:
        if not _places_without(model, jumping(model)).size:
            raise OptionError(
                "composite needs a continuous unknown for its NUTS steps, at which there is no jump.",
                hint="Use --method gibbs.",
            )
        compile_kernel((summed_out(model).model or model).gradient)
        prepare_rewrites(model)
        self.chain(model, run, Workspace(), np.zeros(model.dim), np.zeros(model.discrete_dim, np.int64))

    def smooth_density(self, model: Bound) -> Closure | None:
        found = summed_out(model).model
        return found.gradient if found and found.is_eliminated.all() and not jumping(model) else None

    def chain(self, model: Bound, run: Run, workspace: Workspace, u: np.ndarray, z: np.ndarray) -> Chain:
        make = partial(_CompositeChain, model, run, workspace, u, z)
        return within_windows(summed_out(model).model, workspace, make)


class _CompositeChain(AdaptiveChain):
    """Before each transition of NUTS come a sweep over what it does not move, and the joint moves."""

    def __init__(
        self,
        model: Bound,
        run: Run,
        workspace: Workspace,
        u: np.ndarray,
        z: np.ndarray,
        found: Eliminated | None,
    ) -> None:
        held, governors = jumping(model), switches_of(model).governors
        self._model, self._run, self._own_workspace, self._coordinates = model, run, workspace, None
        self._pilot = _PILOT if (governors >= 0).any() and run.warmup != 0 else 0
        if held or (governors >= 0).any():
            self._coordinates = Coordinates(model, u, z, _places_without(model, held), governors)
            u, z = self._coordinates.u, self._coordinates.z
        tuning = self._pilot + (_TUNING_SWEEPS if run.warmup is None else min(run.warmup, _TUNING_SWEEPS))
        ints = [each for each in discrete_updates(model) if not (found and found.sums_all_of(each.part))]
        swept = [*ints, *(_alone(plan_for(model)[name]) for name in sorted(held))]
        self._moves = JointMoves(model, ints, tuning, summed_out(model).model)  # in the first windows
        self._sweep = _SweepOfU(model, swept, z, tuning, run.options["scan"]) if swept else None
        redraw, sweep = found.redraw.address if found else 0, self._sweep.step.address if self._sweep else 0
        self._between = None
        if sweep or self._moves.address:
            self._between = Step(_between, (u, z), redraw, sweep, self._moves.address, self._moves.counts)
        gradient = (found or model).gradient
        self._hooks: Any = gradient, self._between, found and found.redraw
        if self._coordinates:
            self._hooks = self._coordinates.hooks(gradient, getattr(self._between, "address", 0), redraw)
        self._begin(u, z, run.warmup)

    def _begin(self, u: np.ndarray, z: np.ndarray, warmup: int | None) -> None:
        (gradient, *hooks), options = self._hooks, dict(self._run.options)
        if self._coordinates:
            u, z = self._coordinates.position(), self._coordinates.ints
        if self._pilot and options["metric"] == "auto":  # correlations come and go with the switches
            options["metric"] = "diagonal"
        model = None if self._coordinates else self._model
        super().__init__(NutsChain, model, gradient, u, z, self._own_workspace, warmup, options, *hooks)

    def warm_up(self, count: int) -> int:
        if self._pilot and self._coordinates and self._moves.jumps and not self._moves.rounds:
            own = self._coordinates
            self._begin(own.u, own.z, self._pilot)
            self._moves.warm_up(self._pilot, super().warm_up)
            own.move_to(super().position()[0])
            self._coordinates.standardise(*self._moves.jumps.standards)
            self._begin(own.u, own.z, self._run.warmup)
        return self._moves.warm_up(count, super().warm_up)

    def position(self) -> tuple[np.ndarray, np.ndarray]:
        if not (own := self._coordinates):
            return super().position()
        own.move_to(super().position()[0])
        return own.u.copy(), own.z.copy()

    def standing(self) -> Standing:
        found = super().standing()
        if not (own := self._coordinates):
            return found
        return found._replace(log_mass=found.log_mass + own.log_jacobian, margin=12 + 2 * len(own.ints))

    def draw(self, batch: Batch) -> None:
        if self._coordinates:
            self._coordinates.draw(batch, super().draw)
        else:
            super().draw(batch)
        if self._sweep:  # it shows a funnel beside the log density, which here moves with the sweep
            batch.stats[:, list(Nuts.stats).index("steepness")] = np.nan

    def state(self) -> Sequence[np.ndarray]:
        parts = (each for each in (self._sweep, self._moves, self._coordinates) if each)
        return [*super().state(), *(array for each in parts for array in each.state())]


def _places_without(model: Bound, names: frozenset[str]) -> np.ndarray:
    is_kept = np.ones(model.dim, bool)
    for each in model.unknowns:
        is_kept[each.free] &= each.name not in names
    return np.flatnonzero(is_kept)


def _alone(update: Update) -> Update:
    return update._replace(kind="slice", block=()) if update.block else update


class _SweepOfU:
    """A sweep works on x, so u has to follow."""

    def __init__(self, model: Bound, updates: list[Update], z: np.ndarray, warmup: int, scan: str) -> None:
        x, names = np.zeros(model.constrained_dim), {each.part.name for each in updates}
        self._sweep = Sweep(model, updates, x, z, warmup, scan, blocks=[block_among(model, updates)])
        moving = np.array([_is_moving(model, each, names) for each in model.unknowns], np.int64)
        overlay = model.closure(entries.overlay).address if moving.any() else 0
        constrain = model.closure(entries.constrain).address
        self.step = Step(_sweep_u, (x, z), self._sweep.steps, constrain, overlay, x, moving)
        self.state = self._sweep.state


def _is_moving(model: Bound, part: Part, swept: set[str]) -> bool:
    """Whether a sweep may change this real, or the map to it from u."""
    declared = part.leaf.declared
    ends = [each for each in (declared.lower, declared.upper, declared.offset, declared.multiplier) if each]
    is_bound = not part.is_missing and model.lowered.varies(*ends)
    return not part.is_discrete and (is_bound or part.name in swept)


@kernel
def _sweep_u(
    u: Stored, z: Stored, steps: Steps, constrain: int, overlay: int, x: Stored, moving: Stored
) -> None:
    call_closure(constrain, u, z, x)
    sweep_once(steps)
    if overlay != 0:
        call_closure(overlay, x, z, u, moving)


@kernel
def _between(u: Stored, z: Stored, redraw: int, sweep: int, moves: int, counts: Stored) -> float:
    """Both need the ints that NUTS has summed out. The result is 0 if nothing has changed."""
    is_moving = moves != 0 and is_due(counts)
    if redraw != 0 and (is_moving or sweep != 0):
        call_closure(redraw, u, z)
    if sweep != 0:
        call_closure(sweep, u, z)
    if is_moving:
        call_closure(moves, u, z)
    return 1.0 if sweep != 0 or is_moving else 0.0
