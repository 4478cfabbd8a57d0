"""`slice`: Neal's (2003) stepping-out slice sampler, on one coordinate after another."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.calls import call_closure, routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import select
from minippl.inference.backend import Run
from minippl.inference.chain import Batch, Chain, ChainBackend, Point
from minippl.inference.starts import UNBOUNDED
from minippl.library.random import exponential, uniform

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_WARMUP = 500
_MOST_STEPS = 200
_MOST_SHRINKS = 2200  # by then the interval is one double wide
_FEW_VALUES = 32  # an int with at most this many has them all in its first interval, so no gap stops it
_LOG_DENSITY, _SWEEPS = range(2)


class Slice(ChainBackend):
    name = "slice"
    stats: Mapping[str, type] = {"lp": float}

    def prepare(self, model: Bound, run: Run) -> None:
        nowhere = np.zeros(model.dim), np.zeros(model.discrete_dim, np.int64)
        _SliceChain(model, Workspace(), *nowhere, 0).warm_up(0)

    def chain(self, model: Bound, run: Run, workspace: Workspace, u: np.ndarray, z: np.ndarray) -> Chain:
        return _SliceChain(model, workspace, u, z, _WARMUP if run.warmup is None else run.warmup)


class _State(NamedTuple):
    density: Any
    u: Any
    z: Any
    lower: Any
    upper: Any
    widths: Any  # of the reals and then the ints
    numbers: Any  # the log density, and the sweeps of warm-up so far


class _SliceChain(Chain):
    def __init__(self, model: Bound, workspace: Workspace, u: np.ndarray, z: np.ndarray, warmup: int) -> None:
        lower, upper = (
            np.maximum(model.discrete_lower, -UNBOUNDED),
            np.minimum(model.discrete_upper, UNBOUNDED),
        )
        widths = np.full(len(u) + len(z), 2.0)
        self._state = _State(model.density.address, u, z, lower, upper, widths, np.zeros(2))
        self._workspace, self._left = workspace, warmup

    def warm_up(self, count: int) -> int:
        state, count = self._state, min(count, self._left)
        rows = min(count, 1)
        room = np.empty((rows, len(state.u))), np.empty((rows, len(state.z)), np.int64), np.empty((rows, 1))
        native(_iterate)(self._workspace, state, Batch(*room, count), 1)
        self._left -= count
        return self._left

    def draw(self, batch: Batch) -> None:
        native(_iterate)(self._workspace, self._state, batch, 0)

    def position(self) -> Point:
        return self._state.u.copy(), self._state.z.copy()

    def state(self) -> Sequence[np.ndarray]:
        return [self._state.u, self._state.z, self._state.widths]


@kernel
def _iterate(state: _State, batch: Batch, adapts: int) -> None:
    for row in range(len(batch.u)):
        state.numbers[_LOG_DENSITY] = call_closure(state.density, state.u, state.z)
        for _ in range(batch.thin):
            state.numbers[_SWEEPS] += adapts
            gain = adapts / (2 + state.numbers[_SWEEPS] / 8)
            for i in range(len(state.widths)):
                wanted = max(3 * _update(state, i), select(i < len(state.u), 1e-300, 4.0))
                state.widths[i] += gain * (min(wanted, 1e100) - state.widths[i])
        batch.u[row] = state.u
        batch.z[row] = state.z
        batch.stats[row, 0] = state.numbers[_LOG_DENSITY]


@routine
def _move_to(state: _State, i: int, x: float) -> float:
    """Set a coordinate and give the log density. The int n owns the interval from n to n + 1."""
    if i < len(state.u):
        state.u[i] = x
    else:
        j = i - len(state.u)
        if not state.lower[j] <= x < state.upper[j] + 1:
            return -math.inf
        state.z[j] = int(x) - select(x < int(x), 1, 0)
    value = call_closure(state.density, state.u, state.z)
    return select(value < math.inf, value, -math.inf)


@kernel
def _update(state: _State, i: int) -> float:
    """Returns how far the coordinate moved."""
    level, width, j = state.numbers[_LOG_DENSITY] - exponential(), state.widths[i], i - len(state.u)
    start = state.u[i] if j < 0 else state.z[j] + uniform()
    left = start - width * uniform()
    right = left + width
    if j >= 0 and state.upper[j] - state.lower[j] < _FEW_VALUES:
        left, right = float(state.lower[j]), state.upper[j] + 1.0
    else:
        leftward = int(_MOST_STEPS * uniform())
        rightward = _MOST_STEPS - 1 - leftward
        while leftward > 0 and _move_to(state, i, left) > level:
            left, leftward = left - width, leftward - 1
        while rightward > 0 and _move_to(state, i, right) > level:
            right, rightward = right + width, rightward - 1
    for _ in range(_MOST_SHRINKS):
        x = left + (right - left) * uniform()
        value = _move_to(state, i, x)
        if value >= level:
            state.numbers[_LOG_DENSITY] = value
            return abs(x - start)
        left, right = select(x < start, x, left), select(x < start, right, x)
    _move_to(state, i, start)
    return 0.0
