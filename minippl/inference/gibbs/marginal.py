"""Elimination for a chain: a trial places the windows of its counts, and a draw at a rim widens them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from minippl.compiler.codegen.native import run_interruptibly
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.conditionals.moves.jumps import MOST_PROFILED
from minippl.conditionals.plan import Update, data_size, discrete_updates, governs
from minippl.conditionals.sweep import Block
from minippl.conditionals.updates.steps import Step
from minippl.errors import InferenceError
from minippl.inference.chain import Batch, Chain, Standing
from minippl.inference.gibbs.joint import switches_of
from minippl.inference.optimize.lbfgs import Effort, climb
from minippl.inference.starts import any_point
from minippl.results.names import listed
from minippl.rewrites.eliminate.plan import Attempt, Eliminated, eliminate, whole_ranges
from minippl.rewrites.eliminate.windows import Windows
from minippl.runtime.bound import Bound

_TRIAL_DRAWS, _TRIAL_STARTS, _PRIOR_DRAWS = 30, 20, 500
_LOW_MODE = 7.0  # below the highest, in log density
_WIDENING = 1.25
_MIXES_PRIORS = "the sum would be a mixture whose parts NUTS cannot cross between"
_CHEAP_ENTRIES, _FURTHEST, _SCAN_WORK = 2**16, 16_000, 2**23  # of a scan: its tables, a window, its climbs
_FAR, _SCANNED_VALUES = 2**11, 2**17  # what a count that is not plain may have, and all of them
_SWEPT_IF_PLAIN, _SWEPT_ENTRIES = 2**10, 2**18  # in the tables of a draw in every sweep
_MOST_NEGLECTED = 1e-4  # of the log density at the mode


def summed_out(model: Bound) -> Attempt:
    """What NUTS need not see. The same model and data always get the same windows."""

    def settle(kept: frozenset[str]) -> Attempt:
        attempt, workspace = eliminate(model, kept), Workspace(0)
        u = np.zeros(model.dim)
        while (found := attempt.model) and found.windows.is_open.any():
            z = run_interruptibly(workspace, lambda: _trial(found, u, workspace))
            if z is not None and not found.windows.is_at_rim(z).any():
                return attempt._replace(model=_placed(found, u, z, workspace) or found)
            attempt = eliminate(model, kept, found.windows.widened(2))
        return attempt

    if not model.may_be_rewritten:
        return Attempt(None, {})
    settled = model.once(summed_out, list[Attempt])  # the trial's threads need the lock that `once` holds
    if not settled:
        kept = _mixing_priors(model)
        found, reasons = settle(kept)
        settled.append(Attempt(found, {**reasons, **dict.fromkeys(kept, _MIXES_PRIORS)}))
    return settled[0]


def _placed(found: Eliminated, u: np.ndarray, z: np.ndarray, workspace: Workspace) -> Eliminated | None:
    """Between the modes of a count no draw nears a rim, so far wider windows show where they are."""
    far = _scanning(found, found.windows.around(z).spanning(found.mixed_counts), found.has_plain_counts)
    more = _trial(far, u, workspace, _SCAN_WORK // max(far.entry_count, 1)) if far else None
    if more is not None and found.windows.around(z).is_at_rim(more).any():
        z = more
    windows = found.windows.around(z).spanning(found.mixed_counts)
    windows = _with_prior(windows, far, workspace) if far else windows
    while (placed := _within(found, windows)) and far and windows.is_open.any():
        near, whole = (each.gradient(workspace, u, z[-1], np.empty_like(u)) for each in (placed, far))
        if not (whole - near > _MOST_NEGLECTED or windows.is_at_rim(z).any()):
            break
        windows = windows.widened(1.5)
    return placed or far


def _with_prior(windows: Windows, far: Eliminated, workspace: Workspace) -> Windows:
    """Each value of a change point puts the reals elsewhere, so it keeps all that its prior allows."""
    model, lower, upper = far.original, windows.lower.copy(), windows.upper.copy()
    if not (places := [each for each in far.choosing_counts if each.stop - each.start <= MOST_PROFILED]):
        return windows
    guess = windows.extended(data_size(model))  # if the prior cannot be drawn from
    draws = np.resize([guess.lower, guess.upper], (_PRIOR_DRAWS, model.discrete_dim))
    for each in draws if model.prior_draw else ():
        model.prior_draw(workspace, np.zeros(model.dim), each)  # type: ignore[misc]
        workspace.take_failure()
    prior = windows.around(np.clip(draws, far.windows.lower, far.windows.upper), share=0.2)
    for place in places:
        lower[place] = np.minimum(lower, prior.lower)[place]
        upper[place] = np.maximum(upper, prior.upper)[place]
    return replace(windows, lower=lower, upper=upper)


def widest(model: Bound) -> Eliminated | None:
    """With windows that also hold counts far from those of the mode, such as another switch's would be."""
    found = summed_out(model).model
    if found is None or not found.windows.is_open.any():
        return found
    windows = found.windows.spanning(each.values for each in model.unknowns if each.is_discrete)
    return _scanning(found, windows, False) or found


def _scanning(found: Eliminated, least: Windows, is_plain: bool) -> Eliminated | None:
    """With windows as far beyond the `least` as is cheap. Counts that are not plain may cost more."""
    is_open = found.windows.is_open
    present, width = (int((each.upper - each.lower)[is_open].mean()) for each in (found.windows, least))
    reach = min(present * _CHEAP_ENTRIES // max(found.entry_count, 1), _FURTHEST)
    if not is_plain:
        reach = max(reach, min(_SCANNED_VALUES // is_open.sum(), _FAR), present, width)
    while reach > (width if is_plain else width // 4):
        if far := _within(found, least.extended(reach)):
            return far
        reach //= 2
    return None


def _within(found: Eliminated, windows: Windows) -> Eliminated | None:
    """The same elements summed over other windows, unless that costs too much."""
    kept = frozenset(each.name for each in found.unknowns).difference(found.names)
    other = eliminate(found.original, kept, windows).model
    return other if other and np.array_equal(other.is_eliminated, found.is_eliminated) else None


def _mixing_priors(model: Bound) -> frozenset[str]:
    """Summing these would leave a mixture of priors, such as a spike and a slab, which NUTS cannot cross."""
    reals = [each for each in model.unknowns if not (each.is_discrete or each.is_missing)]
    ints = (each for each in model.unknowns if each.is_discrete)
    governing = (each.name for each in ints if any(governs(model, each, real) for real in reals))
    return frozenset([*governing, *switches_of(model).names])


def block_among(model: Bound, updates: Sequence[Update]) -> Block | None:
    """An exact draw of ints that depend on one another. Counts with no bound are left to other moves."""
    few = [each for each in updates if each.kind == "enumeration" and each.shape[0]]
    if len(few) < 2 and not any(each.is_coupled for each in few):
        return None
    kept = {each.name for each in model.unknowns if each.is_discrete} - {each.part.name for each in few}
    found = eliminate(model, frozenset(kept), whole_ranges(model)).model
    if found is None:
        return None
    return Block(found.draw_block.address, [each.part.name for each in few if found.sums_all_of(each.part)])


def window_block(model: Bound) -> Block | None:
    """Slices do not cross between the modes of a count, so it also gets an exact draw within its window."""
    if (found := in_windows(model)) is None:
        return None
    own = found.windows.at(elements := np.flatnonzero(found.windows.is_open))
    tied = found.draw_block.address, elements, own.lower, own.upper
    return Block(
        model.once(window_block, lambda: Step(_draw_within, (np.empty(0), elements), *tied)).address, []
    )


def summed_slices(model: Bound) -> Eliminated | None:
    """The sum, if it takes in an int that Gibbs would move by slices."""
    sliced = [each.part for each in discrete_updates(model) if each.kind == "slice"]
    found = summed_out(model).model if sliced else None
    return found if found and any(map(found.sums_all_of, sliced)) else None


def in_windows(model: Bound) -> Eliminated | None:
    """The counts that Gibbs draws exactly. It spends more on those that may have several modes."""
    found = summed_slices(model)
    is_cheap = found and found.entry_count <= (_SWEPT_IF_PLAIN if found.has_plain_counts else _SWEPT_ENTRIES)
    return found if is_cheap else None


@kernel
def _draw_within(x: Stored, z: Stored, draw: int, elements: Stored, lower: Stored, upper: Stored) -> None:
    """From outside the windows there would be no way back, so there nothing changes."""
    outside = 0
    for i in range(len(elements)):
        outside += (z[elements[i]] < lower[i]) | (z[elements[i]] > upper[i])
    if outside == 0:
        call_closure(draw, x, z)


def _trial(model: Eliminated, u: np.ndarray, workspace: Workspace, gradients: int = 0) -> np.ndarray | None:
    """Draws of z near the modes, the highest of which is left in `u`. None if no possible point was found.

    It climbs from further starts as far as the `gradients` last.
    """
    rng, z = np.random.default_rng(0), np.clip(0, model.discrete_lower, model.discrete_upper)
    if not model.is_eliminated.all() and (point := any_point(model.original, workspace)):
        z = point[1]
    radii = np.resize([2, 8] if gradients else [2], (_TRIAL_STARTS, 1))
    starts = np.vstack([u, radii * rng.uniform(-1, 1, (_TRIAL_STARTS, len(u)))])
    effort = Effort(gain=0.1, gradients=80, total=max(len(starts), gradients))
    tops = climb(model.gradient, workspace, starts if len(u) else starts[:1], z, effort)
    workspace.take_failure()
    if tops.value.max() == -math.inf:
        return None
    u[:] = tops.u[tops.value.argmax()]
    is_high = tops.has_ended & (tops.value > tops.value.max() - _LOW_MODE)
    modes = tops.u[is_high & (gradients > 0) | (np.arange(len(is_high)) == tops.value.argmax())]
    draws = np.tile(z, (len(modes), _TRIAL_DRAWS, 1))
    for mode, own in zip(modes, draws, strict=True):
        for each in own:
            model.redraw(workspace, mode, each)
    return draws.reshape(-1, len(z))


def within_windows(model: Eliminated | None, workspace: Workspace, make: Callable[[Any], Chain]) -> Chain:
    """`make(model)` gives a chain of a model with some unknowns eliminated, or of None."""
    return _WindowedChain(model, workspace, make) if model and model.windows.is_open.any() else make(model)


class _WindowedChain(Chain):
    """From a draw at a window's rim on, it runs in wider ones. So what lies beyond is never seen."""

    def __init__(self, model: Eliminated, workspace: Workspace, make: Callable[[Eliminated], Chain]) -> None:
        self._models, self._workspace, self._make = [model], workspace, make
        self._chain, self._widenings = make(model), np.zeros(1, np.int64)
        self.trial_length = self._chain.trial_length

    def warm_up(self, count: int) -> int:
        return self._chain.warm_up(count)

    def position(self) -> tuple[np.ndarray, np.ndarray] | None:
        return self._chain.position()

    def standing(self) -> Standing | None:
        return self._chain.standing()

    def state(self) -> Sequence[np.ndarray]:
        return [*self._chain.state(), self._widenings]

    def diagnostics(self) -> Mapping[str, Any]:
        return {**self._chain.diagnostics(), "widenings": int(self._widenings[0])}

    def draw(self, batch: Batch) -> None:
        while len(batch.u):
            self._widen()
            before = self._snapshot()
            batch.z[:] = (self._models[-1].windows.lower + self._models[-1].windows.upper) // 2
            self._chain.draw(batch)
            at_rim = np.flatnonzero(self._models[-1].windows.is_at_rim(batch.z).any(axis=1))
            if not at_rim.size:
                return
            # Back to just after that draw, so that the draws do not depend on the length of the batch.
            self._restore(before)
            self._chain.draw(batch.rows(slice(at_rim[0] + 1)))
            batch = batch.rows(slice(at_rim[0] + 1, None))
            self._widenings += 1

    def _widen(self) -> None:
        while len(self._models) <= self._widenings[0]:
            last = self._models[-1]
            if (wider := _within(last, last.windows.widened(_WIDENING))) is None:
                raise InferenceError(
                    f"The values of {listed(last.names)} have too long a tail to be summed over.",
                    hint="The posterior may be improper. Give a firmer prior, or use --as-written.",
                )
            self._models.append(wider)
            self._restore(self._snapshot())

    def _snapshot(self) -> list[np.ndarray]:
        return [each.copy() for each in (*self._chain.state(), self._workspace.random_state)]

    def _restore(self, state: Sequence[np.ndarray]) -> None:
        """Only a fresh chain takes a state: one that has changed its coordinates hands out a copy."""
        self._chain = self._make(self._models[-1])
        for source, target in zip(state, [*self._chain.state(), self._workspace.random_state], strict=True):
            target[...] = source
