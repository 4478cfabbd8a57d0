"""The coordinates that NUTS moves in `composite`, where they are not simply u.

Reals at which the density jumps are left out. A real that a switch governs is standardised for the switch's
present value, so that one step size suits both a spike and a slab.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.native import Closure
from minippl.compiler.ir.arrays import Stored, empty
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import select
from minippl.conditionals.moves.laplace import FEW_VALUES
from minippl.conditionals.updates.steps import Step
from minippl.inference.chain import Batch

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_REALS, _INTS = np.empty(0), np.empty(0, np.int64)


class _Map(NamedTuple):
    u: Any
    places: Any  # in u, of each coordinate
    governors: Any  # the place in z of its switch, or -1
    lower: Any  # of z
    centres: Any  # [value of the switch, coordinate]
    scales: Any


class Coordinates:
    """NUTS takes `ints` for z. They end in the bits of u, so that it records both with each draw."""

    def __init__(
        self, model: Bound, u: np.ndarray, z: np.ndarray, places: np.ndarray, governors: np.ndarray
    ) -> None:
        self.ints = np.concatenate([z, u.view(np.int64)])
        self.z, self.u = self.ints[: len(z)], self.ints[len(z) :].view(float)
        shape = FEW_VALUES, len(places)
        self._map = _Map(
            self.u, places, governors[places], model.discrete_lower, np.zeros(shape), np.ones(shape)
        )

    def state(self) -> list[np.ndarray]:
        return [self._map.centres, self._map.scales]

    def standardise(self, centres: np.ndarray, scales: np.ndarray) -> None:
        """Both have a row for each value of a switch, and a column for each of u."""
        own, is_governed = self._map, self._map.governors >= 0
        own.centres[:, is_governed] = centres[:, own.places[is_governed]]
        own.scales[:, is_governed] = scales[:, own.places[is_governed]]

    @property
    def _present(self) -> tuple[np.ndarray, np.ndarray]:
        """The centres and scales at the switches' present values."""
        own = self._map
        rows = np.append(self.z - own.lower, 0)[own.governors], np.arange(len(own.places))
        return own.centres[rows], own.scales[rows]

    @property
    def log_jacobian(self) -> float:
        return float(np.log(self._present[1]).sum())

    def position(self) -> np.ndarray:
        centres, scales = self._present
        return np.array((self.u[self._map.places] - centres) / scales)

    def move_to(self, position: np.ndarray) -> None:
        centres, scales = self._present
        self.u[self._map.places] = centres + scales * position

    def hooks(self, gradient: Closure, between: int, redraw: int) -> tuple[Any, Any, Any]:
        """The three closures that NUTS calls, from those that take u."""
        return (
            Step(_gradient, (_REALS, _INTS, _REALS), self._map, gradient.address),
            Step(_around, (_REALS, _INTS), self._map, between, 1),
            Step(_around, (_REALS, _INTS), self._map, redraw, 0),
        )

    def draw(self, batch: Batch, fill: Callable[[Batch], None]) -> None:
        rows, ints = len(batch.u), np.zeros((len(batch.u), len(self.ints)), np.int64)
        fill(batch._replace(u=np.empty((rows, len(self._map.places))), z=ints))
        batch.z[:], batch.u[:] = ints[:, : len(self.z)], ints[:, len(self.z) :].view(float)


@kernel
def _row(own: _Map, z: Stored, i: int) -> int:
    at = max(own.governors[i], 0)
    return z[at] - own.lower[at] if own.governors[i] >= 0 else 0


@kernel
def _place(own: _Map, position: Stored, z: Stored) -> None:
    for i in range(len(own.places)):
        row = _row(own, z, i)
        own.u[own.places[i]] = own.centres[row, i] + own.scales[row, i] * position[i]


@kernel
def _gradient(position: Stored, z: Stored, out: Stored, own: _Map, gradient: int) -> float:
    whole = empty(len(own.u))
    _place(own, position, z)
    result = call_closure(gradient, own.u, z, whole)
    for i in range(len(own.places)):
        out[i] = own.scales[_row(own, z, i), i] * whole[own.places[i]]
    return result


@kernel
def _around(position: Stored, z: Stored, own: _Map, update: int, may_move: int) -> float:
    _place(own, position, z)
    if update != 0:
        call_closure(update, own.u, z)
    for i in range(select(may_move != 0, len(own.places), 0)):
        row = _row(own, z, i)
        position[i] = (own.u[own.places[i]] - own.centres[row, i]) / own.scales[row, i]
    return 1.0
