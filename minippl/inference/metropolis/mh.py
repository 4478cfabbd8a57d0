"""`mh`: random-walk Metropolis-Hastings, whose proposal is adapted during warm-up and then fixed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.arrays import empty, total
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, select, sqrt
from minippl.errors import OptionError
from minippl.inference.backend import Option, Run, between
from minippl.inference.chain import Batch, Chain, ChainBackend, Point
from minippl.library.random import exponential, normal, uniform

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_WIDEST_COVARIANCE = 200  # beyond this, only the variances are adapted
_WINDOW_NUMBERS = 2**20
_FINAL_SHARE = 0.1  # of warm-up, in which only the sizes of the steps are tuned
_FEW_VALUES = 16  # an int with at most this many may jump to any of them
_STEP, _LOG_DENSITY = range(2)


def _function(given: Any) -> Any:
    if not callable(given):
        raise ValueError("for mh it must be a Python function of (values, rng)")
    return given


class MetropolisHastings(ChainBackend):
    name = "mh"
    options = (
        Option("proposal", _function, None, "in Python only: a function of (values, rng)"),
        Option("step_size", between(0, math.inf), None, "the sd of a step, fixed (default: adapted)"),
    )
    stats: Mapping[str, type] = {"lp": float, "acceptance_rate": float}

    def prepare(self, model: Bound, run: Run) -> None:
        if run.options["proposal"] is None:
            nowhere = np.zeros(model.dim), np.zeros(model.discrete_dim, np.int64)
            _RandomWalk(model, Workspace(), *nowhere, 0, None).draw(_room(*nowhere, 0, 1))

    def chain(self, model: Bound, run: Run, workspace: Workspace, u: np.ndarray, z: np.ndarray) -> Chain:
        if run.options["proposal"] is None:
            return _RandomWalk(model, workspace, u, z, run.warmup, run.options["step_size"])
        if run.options["step_size"]:
            raise OptionError("step_size is for mh's own random walk, not for a proposal of yours.")
        from minippl.inference.metropolis.proposal import UsersWalk

        return UsersWalk(model, workspace, u, z, run.warmup, run.options["proposal"])


class _Walk(NamedTuple):
    density: Any
    u: Any
    z: Any
    numbers: Any  # the size of a step in u, and the log density
    factor: Any  # the upper Cholesky factor of the steps' covariance, or one row of standard deviations
    lower: Any
    upper: Any
    strides: Any  # the mean size of a step in each int
    moves: int  # of u, for each sweep over z
    adapts_step: float  # 1, or 0 if the user has fixed it


def _room(u: np.ndarray, z: np.ndarray, rows: int, thin: int) -> Batch:
    return Batch(np.zeros((rows, len(u))), np.empty((rows, len(z)), np.int64), np.empty((rows, 2)), thin)


class _RandomWalk(Chain):
    def __init__(
        self,
        model: Bound,
        workspace: Workspace,
        u: np.ndarray,
        z: np.ndarray,
        warmup: int | None,
        step_size: float | None,
    ) -> None:
        dim = len(u)
        # A sweep evaluates the density once for each int, so the reals can afford as many moves.
        moves = min(max(1, len(z)), 10 * dim)
        factor = np.eye(dim) if dim <= _WIDEST_COVARIANCE else np.ones((1, dim))
        self._walk = _Walk(
            model.density.address, u, z, np.array([step_size or 0.1, np.nan]), factor,
            model.discrete_lower, model.discrete_upper, np.ones(len(z)), moves, float(step_size is None),
        )  # fmt: skip
        self._workspace, self._done, self._window = workspace, 0, _room(u, z, 0, 1)
        own_length = max(500, min(1000 * (dim + 1) + 50 * dim**2, 100_000) // max(moves, 1))
        self._length = own_length if warmup is None else warmup

    def warm_up(self, count: int) -> int:
        """A window is a quarter of all before it, and gives the next its covariance."""
        walk, end = self._walk, min(self._done + count, self._length)
        last_fit = int(self._length * (1 - _FINAL_SHARE))
        while self._done < end:
            size = max(self._done // 4, 20, 15 * len(walk.u) // max(walk.moves, 1))
            if self._done + 2 * size > last_fit:
                size = (last_fit if self._done < last_fit else self._length) - self._done
            thin = -(-size // min(1000, max(1, _WINDOW_NUMBERS // (1 + len(walk.u) + len(walk.z)))))
            window = _room(walk.u, walk.z, size // thin, thin)
            if native(_iterate)(self._workspace, walk, window, 1) < 0:
                break
            self._done, self._window = self._done + size, window
            if self._done <= last_fit and walk.u.size and walk.adapts_step:
                self._fit_covariance(window.u, window.stats[:, 1].mean() * size * walk.moves)
        return self._length - self._done

    @np.errstate(all="ignore")
    def _fit_covariance(self, draws: np.ndarray, accepted: float) -> None:
        """The window's covariance, shrunk towards the one that the present steps would suit."""
        walk, dim = self._walk, draws.shape[1]
        best_step = 2.38 / np.sqrt(dim)
        present, centred = walk.factor * (walk.numbers[_STEP] / best_step), draws - draws.mean(axis=0)
        trust = accepted / (accepted + 3 * dim)
        rows = np.vstack([np.sqrt(trust / len(draws)) * centred, np.sqrt(1 - trust) * present])
        if not np.abs(rows).max() < 1e100:
            return
        # QR gives the factor without forming the covariance, whose condition may be beyond a double.
        walk.factor[:] = np.linalg.qr(rows, "r") if len(present) == dim else np.linalg.norm(rows, axis=0)
        walk.numbers[_STEP] = best_step

    def draw(self, batch: Batch) -> None:
        native(_iterate)(self._workspace, self._walk, batch, 0)

    def position(self) -> Point:
        return self._walk.u.copy(), self._walk.z.copy()

    def last_points(self) -> Point:
        return self._window.u, self._window.z

    def state(self) -> Sequence[np.ndarray]:
        walk = self._walk
        return [walk.u, walk.z, walk.numbers, walk.factor, walk.strides]


@kernel
def _iterate(walk: _Walk, batch: Batch, adapts: int) -> None:
    for row in range(len(batch.u)):
        if not walk.numbers[_LOG_DENSITY] > -1e308:
            walk.numbers[_LOG_DENSITY] = call_closure(walk.density, walk.u, walk.z)
        accepted = 0.0
        for repeat in range(batch.thin):
            gain = adapts / sqrt(1.0 + row * batch.thin + repeat)
            of_ints, of_reals = _sweep_ints(walk, gain), 0.0
            for _ in range(walk.moves):
                of_reals += _move_reals(walk, walk.adapts_step * gain / walk.moves) / walk.moves
            accepted += select(walk.moves > 0, of_reals, of_ints)
        batch.u[row] = walk.u
        batch.z[row] = walk.z
        batch.stats[row, 0], batch.stats[row, 1] = walk.numbers[_LOG_DENSITY], accepted / batch.thin


@kernel
def _accepts(walk: _Walk, log_density: float) -> Any:
    accepts = -exponential() < log_density - walk.numbers[_LOG_DENSITY] < 1e308
    if accepts:
        walk.numbers[_LOG_DENSITY] = log_density
    return accepts


@kernel
def _move_reals(walk: _Walk, gain: float) -> float:
    dim, step = len(walk.u), walk.numbers[_STEP]
    noise, proposed = empty(dim), empty(dim)
    for i in range(dim):
        noise[i] = step * normal()
    if len(walk.factor) == dim:
        for i in range(dim):
            proposed[i] = walk.u[i] + total(walk.factor[: i + 1, i] * noise[: i + 1])
    else:
        proposed[:] = walk.u + walk.factor[0] * noise
    accepted = 0.0
    if _accepts(walk, call_closure(walk.density, proposed, walk.z)):
        walk.u[:] = proposed
        accepted = 1.0
    if gain > 0:  # the best rate falls from 0.44 in one dimension to 0.234 in many
        walk.numbers[_STEP] = min(step * exp(gain * (accepted - 0.234 - 0.206 / dim)), 1e10)
    return accepted


@kernel
def _sweep_ints(walk: _Walk, gain: float) -> float:
    """Propose a new value for each in turn. Returns the share accepted."""
    count = 0.0
    for i in range(len(walk.z)):
        present, lower, upper = walk.z[i], max(walk.lower[i], -(2**31) + 1), min(walk.upper[i], 2**31 - 1)
        values, chance, accepted = upper - lower + 1, uniform(), 0.0
        if values <= _FEW_VALUES:
            # Now and then it rests, or else two ints that accept every flip would flip in step for ever.
            others = int(uniform() * (values - 1))
            proposed = select(chance < 0.1, present, lower + (present - lower + 1 + others) % values)
        elif chance < 0.1 and values < 2**30:
            proposed = lower + int(uniform() * values)
        else:
            stride = select(chance < 0.2, 1.0, walk.strides[i])
            proposed = present + select(uniform() < 0.5, 1, -1) * (1 + int(stride * exponential()))
        if proposed != present and lower <= proposed <= upper:
            walk.z[i] = proposed
            if _accepts(walk, call_closure(walk.density, walk.u, walk.z)):
                accepted = 1.0
            else:
                walk.z[i] = present
        if gain > 0:
            walk.strides[i] = min(max(walk.strides[i] * exp(gain * (accepted - 0.35)), 0.1), 1e9)
        count += accepted
    return count / max(len(walk.z), 1)
