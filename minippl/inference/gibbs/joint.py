"""The joint moves that a model gets, and their tuning in one chain's warm-up."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from minippl.compiler.codegen.native import run_interruptibly
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import select
from minippl.conditionals.moves.jumps import WIDEST_RANGE, Jumps, Ranges, few_ints
from minippl.conditionals.moves.leaps import leaps_for
from minippl.conditionals.moves.quantiles import Quantiles, accumulating
from minippl.conditionals.moves.shifts import Shifts, counts_among
from minippl.conditionals.moves.switches import Switch, Switches, candidates, find_switches, no_switches
from minippl.conditionals.moves.totals import Totals, Transfers, find_totals, may_have_totals
from minippl.conditionals.plan import Update
from minippl.conditionals.updates.steps import Step
from minippl.inference.gibbs.discontinuities import jumping
from minippl.inference.starts import any_point
from minippl.results.names import listed

if TYPE_CHECKING:
    from minippl.rewrites.eliminate.plan import Eliminated
    from minippl.runtime.bound import Bound, Part

Found = TypeVar("Found")

_TUNINGS = (0.1, 0.35, 0.8)  # shares of warm-up
_SHORTEST_WARM_UP = 20
_DONE, _WARMUP, _ACTIVE = range(3)


class Move(Protocol):
    step: Step  # is passed `steps.MOVE`, and gives the log density afterwards

    @property
    def is_active(self) -> bool: ...

    def state(self) -> list[np.ndarray]: ...

    def tune(self, u: np.ndarray, z: np.ndarray, is_first: bool) -> None: ...


def _probed(model: Bound, find: Callable[..., Found]) -> Found | None:
    """What `find` makes of the model at some point of positive density, if there is one."""
    workspace = Workspace()

    def probe() -> Found | None:
        point = model.once(any_point, lambda: any_point(model, workspace))
        return point and find(model, workspace, *point)

    found: Found | None = run_interruptibly(workspace, lambda: model.once(find, probe))
    return found


def switches_of(model: Bound) -> Switches:
    has_candidates = model.once(candidates, lambda: candidates(model))
    return (_probed(model, find_switches) if has_candidates else None) or no_switches(model)


def totals_of(model: Bound, swept: list[Update]) -> Totals | None:
    return _probed(model, find_totals) if may_have_totals(model, swept) else None


def _jump_ranges(model: Bound, summed: Eliminated | None) -> Ranges:
    """Jumps keep within the windows of a sum. A plain count with no bound gets none."""
    lower, upper = model.discrete_lower, model.discrete_upper
    if summed is None:
        return lower, upper
    is_cut = summed.windows.is_open & ((upper - 1.0 * lower < WIDEST_RANGE) | (not summed.has_plain_counts))
    return np.where(is_cut, summed.windows.lower, lower), np.where(is_cut, summed.windows.upper, upper)


def moves_of(model: Bound, swept: list[Update], part: Part, summed: Eliminated | None) -> Iterator[str]:
    """In words, the joint moves that an unknown leads."""
    if not part.is_discrete:
        return
    switches, own = switches_of(model), range(part.values.start, part.values.stop)

    def governed(leads: list[Switch]) -> str:
        places = np.zeros(model.dim, bool)
        for each in leads:
            places[each.governed] |= each.place in own
        return listed(
            [each.name for each in model.unknowns if not each.is_discrete and places[each.free].any()]
        )

    if any(each.place in own and each.governed.size for each in switches.each):
        yield f"a jump that takes {governed(switches.each)} along, by Laplace's approximation"
    few = few_ints(model, switches, _jump_ranges(model, summed))
    if any(each.place in own for each in few):
        yield f"a jump with {governed(few)}, if warm-up finds other modes"
    if (totals := totals_of(model, swept)) and np.diff(totals.column_starts)[part.values].any():
        yield "changes of several ints that keep their totals"
    counts = counts_among(model, swept)
    if any(each.part.name == part.name for each in counts):
        yield "shifts of many counts with the reals, where warm-up finds single changes slow"
    if any(each.part.name == part.name for each in accumulating(model, counts)):
        yield "non-centred moves, in which each count keeps its quantile"


class _Round(NamedTuple):
    density: Any
    addresses: Any
    counts: Any  # the rounds made, those of warm-up, and whether any move is in use
    u: Any  # where warm-up last was
    z: Any


class JointMoves:
    """Native code calls `address` with u and z. The result is not 0 if they may have changed.

    `swept` are the updates of the ints that are not summed out.
    """

    def __init__(
        self, model: Bound, swept: list[Update], warmup: int, summed: Eliminated | None = None
    ) -> None:
        self._moves: list[Move] = []
        switches, ranges = switches_of(model), _jump_ranges(model, summed)
        few = few_ints(model, switches, ranges)
        self.jumps = Jumps(model, switches, few, ranges) if few or switches.each else None
        if self.jumps:
            self._moves.append(self.jumps)
        self._moves += leaps_for(model, jumping(model))
        if totals := totals_of(model, swept):
            self._moves.append(Transfers(model, totals))
        if counts := counts_among(model, swept):
            self._moves.append(Shifts(model, counts))
        if running := accumulating(model, counts):
            self._moves.append(Quantiles(model, running))
        self._counts, self.address = np.array([0, warmup, self._is_active], np.int64), 0
        self._tunings = [int(each * warmup) for each in _TUNINGS if warmup >= _SHORTEST_WARM_UP]
        if self._moves:
            addresses = np.array([each.step.address for each in self._moves], np.int64)
            point = np.zeros(model.dim), np.zeros(model.discrete_dim, np.int64)
            self._round = _Round(model.density.address, addresses, self._counts, *point)
            self._step = Step(_move, point, self._round)
            self.address = self._step.address

    @property
    def _is_active(self) -> bool:
        return any(each.is_active for each in self._moves)

    @property
    def counts(self) -> np.ndarray:
        """For `is_due`."""
        return self._counts

    @property
    def rounds(self) -> int:
        """Of warm-up, so far."""
        return int(self._counts[_DONE])

    def state(self) -> list[np.ndarray]:
        return [self._counts, *(array for each in self._moves for array in each.state())] * bool(self._moves)

    def warm_up(self, count: int, iterate: Callable[[int], int]) -> int:
        """Make `count` iterations, stopping to tune where that is due. Both give the iterations left."""
        for tuning in self._tunings if self._moves else ():
            if 0 < (first := tuning - self.rounds) <= count:
                left, count = iterate(first), count - first
                if self.rounds != tuning:  # a fault, or Ctrl-C
                    return left
                for each in self._moves:
                    with np.errstate(all="ignore"):
                        each.tune(self._round.u.copy(), self._round.z.copy(), tuning == self._tunings[0])
                self._counts[_ACTIVE] = self._is_active
        return iterate(count)


def is_due(counts: Stored) -> Any:
    """Whether a round of moves would do anything."""
    return (counts[_ACTIVE] > 0) | (counts[_DONE] < counts[_WARMUP])


@kernel
def _move(u: Stored, z: Stored, moves: _Round) -> float:
    learns = select(moves.counts[_DONE] < moves.counts[_WARMUP], 1, 0)
    before = call_closure(moves.density, u, z) if moves.counts[_ACTIVE] else -math.inf
    present = before
    if before > -math.inf:
        for i in range(len(moves.addresses)):
            present = call_closure(moves.addresses[i], u, z, present, learns)
    if learns:
        moves.u[:], moves.z[:] = u[: len(moves.u)], z[: len(moves.z)]
        moves.counts[_DONE] += 1
    return select(present != before, 1.0, 0.0)
