"""Metropolis-Hastings with a proposal that the user wrote in Python."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.errors import OptionError
from minippl.inference.chain import Batch, Chain, Point
from minippl.inference.threads import check
from minippl.lowering import entries
from minippl.runtime import points

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_WARM_UP = 1000


class UsersWalk(Chain):
    """`propose(values, rng)` returns new values for some or all of the unknowns, on their declared scale.

    If it is not symmetric it returns a pair: those values, and log q(old | new) - log q(new | old).
    """

    def __init__(
        self,
        model: Bound,
        workspace: Workspace,
        u: np.ndarray,
        z: np.ndarray,
        warmup: int | None,
        propose: Callable[..., Any],
    ) -> None:
        self._model, self._workspace, self._propose = model, workspace, propose
        self._x, self._z = points.constrain(model, u, z), z
        self._joint = model.closure(entries.joint)
        self._log_joint = np.array([self._joint(workspace, self._x, z)])
        self._left = _WARM_UP if warmup is None else warmup

    def warm_up(self, count: int) -> int:
        for _ in range(min(count, self._left)):
            self._step()
            self._left -= 1
        return self._left

    def draw(self, batch: Batch) -> None:
        for row in range(len(batch.u)):
            accepted = sum(self._step() for _ in range(batch.thin))
            batch.u[row], batch.z[row] = points.unconstrain(self._model, self._x, self._z), self._z
            batch.stats[row] = self._log_joint[0], accepted / batch.thin

    def position(self) -> Point:
        return points.unconstrain(self._model, self._x, self._z), self._z.copy()

    def state(self) -> Sequence[np.ndarray]:
        return [self._x, self._z, self._log_joint]

    def _step(self) -> bool:
        # Each step's generator follows from the last one's, so the workspace holds all of the random state.
        model, seed = self._model, self._workspace.random_state
        rng = np.random.default_rng(seed.view(np.uint64))
        seed[:] = rng.bit_generator.random_raw(len(seed)).view(np.int64)
        answer = self._propose(points.named(model, self._x, self._z), rng)
        values, correction = answer if isinstance(answer, tuple) and len(answer) == 2 else (answer, 0.0)
        if not isinstance(values, Mapping) or np.ndim(correction) or math.isnan(correction):
            raise OptionError(
                "The proposal must return a dict of new values, or that and the log of the Hastings ratio."
            )
        x, z = self._x.copy(), self._z.copy()
        points.fill(model, values, x, z, ())
        log_joint = self._joint(self._workspace, x, z)
        check(self._model, self._workspace)
        accepts = bool(
            -rng.exponential() < log_joint - self._log_joint[0] + correction and log_joint < math.inf
        )
        if accepts:
            self._x[:], self._z[:], self._log_joint[0] = x, z, log_joint
        return accepts
