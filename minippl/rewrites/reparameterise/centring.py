"""A model's effects with its data: the order in which they are mapped, and whether mapping them pays."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.arrays import Stored, empty
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.conditionals.updates.steps import Step
from minippl.errors import Span
from minippl.rewrites.coordinates import POINT, Addressed, Coordinates, Recent
from minippl.rewrites.reparameterise.effects import Prior, effects_of
from minippl.rewrites.reparameterise.weights import (
    GRADIENT,
    MET,
    PRECISION,
    READINGS,
    ROWS,
    TURN,
    Fitted,
    Reading,
    conditional,
    fit,
)
from minippl.runtime.bound import Bound

_MOST_PASSES = 6
_TRIAL_VALUES = (0.1, -1.0, 1.0)  # of all of u, until the locations and scales can be computed
_MOST_NUMBERS = 2**21  # in one figure of the readings
_STRONG_DATA = 4.0  # the information about a non-centred effect, as a multiple of its prior's
_LEAST_COUPLING, _GREAT_COUPLING = 1.5, 4.5
_FEW_GROUPS = 12.0


class Centring:
    def __init__(self, model: Bound) -> None:
        self.model = model
        self.effects = model.compiler.once("effects", lambda: effects_of(model.lowered)).found
        self.slots = {name: slots for name in self.effects if len(slots := self._free_slots(name))}
        self.names = list(self.slots)
        self.centred = [name for name in self.names if self.effects[name].standard is None]

    def _free_slots(self, name: str) -> np.ndarray:
        """The places in u of those elements whose transform is the one that the map expects."""
        part = next(each for each in self.model.unknowns if each.name == name)
        slots = np.arange(self.model.dim)[part.free]
        if part.is_missing:
            _, lower, upper = self.model.missing_elements[name]
            slots = slots[(lower == (0 if self.effects[name].is_log else -np.inf)) & (upper == np.inf)]
        return slots

    def line_of(self, name: str) -> Span:
        """Where a centred effect is first stated."""
        site = self.effects[name].sites[0]
        assert isinstance(site, Prior)
        span: Span = site.anchor.term.node.span
        return span

    def prepare(self) -> None:
        """Compile what is likely to be used. Few effects that are written non-centred need to be moved."""
        if self.centred and self.turns.any():
            self._forward(self.centred)

    @property
    def inverse(self) -> Any:
        from minippl.rewrites.reparameterise import maps  # most non-centred models never need them

        return self.model.closure(maps.inverse, not self.model.discrete_dim)

    @cached_property
    def turns(self) -> np.ndarray:
        """The pass in which each element can be mapped, or 0."""
        names = list(self.names)
        while names:
            turns = self._find_turns(names)
            late = [name for name in names if (turns[self.slots[name]] < 0).any()]
            if not late:
                return turns
            names.remove(late[0])  # what waited for it may be ready once it is left as written
        return np.zeros(self.model.dim + 1)

    def _find_turns(self, names: list[str]) -> np.ndarray:
        dim, workspace = self.model.dim, Workspace()
        z, v = np.zeros(self.model.discrete_dim + 1, np.int64), np.empty(dim)
        for value in _TRIAL_VALUES:
            u, weights, readings = (
                np.full(dim, value),
                np.zeros((3, dim + 1)),
                np.zeros((ROWS, dim + 1)),
            )
            outcome = self.inverse(workspace, u, z, v, weights, readings, 0.0, 1)
            for name in names:
                slots = self.slots[name]
                # Two priors of one element would each claim it. A non-centred one is placed at a pass's end.
                weights[TURN, slots[readings[MET, slots] == 1]] = -1
            outcome += self.inverse(workspace, u, z, v, weights, readings, np.nan, _MOST_PASSES)
            workspace.take_failure()
            if outcome == 0:
                return weights[TURN]
        return np.full(dim + 1, -1.0)

    def _forward(self, names: list[str]) -> Any:
        from minippl.rewrites.reparameterise import maps

        turns = {name: set(self.turns[self.slots[name]].tolist()) for name in self.names if name in names}
        last = int(max(map(max, turns.values())))
        schedule = tuple(tuple(name for name in turns if turn in turns[name]) for turn in range(1, last + 1))
        return self.model.closure(maps.forward, schedule)

    def mapped(self, weights: np.ndarray) -> list[str]:
        return [name for name in self.names if (weights[TURN, self.slots[name]] > 0).any()]

    def coordinates(self, weights: np.ndarray, gradient: Addressed, workspace: Workspace) -> Coordinates:
        forward = self._forward([*self.centred, *self.mapped(weights)])
        tied = _Map(
            forward.address, self.inverse.address, weights.ravel(), self.model.dim, int(self.turns.max())
        )
        return _Mapped(tied, gradient, workspace)

    def non_centred(self, weights: np.ndarray) -> np.ndarray:
        """The same weights, but with the effects that are written centred not centred at all."""
        found = weights.copy()
        for name in self.centred:
            found[PRECISION:, self.slots[name]] = 0.0
        return found

    def propose(
        self, weights: np.ndarray, recent: Recent, u: np.ndarray, z: np.ndarray, workspace: Workspace
    ) -> np.ndarray | None:
        """Better weights than those that some draws were made with, if there are any."""
        names = [name for name in self.names if self._may_gain(name, weights, recent)]
        names = [name for name in names if self.turns[self.slots[name]].any()]
        if not names:
            return None
        count = max(20, _MOST_NUMBERS // self.model.dim)
        u, gradients = u[-count:], recent.gradients[-count:]
        reading = np.zeros((len(u), ROWS, self.model.dim + 1))
        every = np.stack([self.turns, *np.zeros((2, len(self.turns)))])
        tied = _Map(0, self.inverse.address, every.ravel(), self.model.dim, int(self.turns.max()))
        gradient = self.model.gradient.address if any(self.effects[name].is_field for name in names) else 0
        native(_read)(workspace, tied, gradient, u, z, reading)
        groups = [self.slots[name][self.turns[self.slots[name]] > 0] for name in names]
        slots, proposal = np.concatenate(groups), weights.copy()
        own, is_mapped = (
            Reading(*(reading[:, row].take(slots, axis=1) for row in range(READINGS))),
            weights[TURN] > 0,
        )
        mean, sd = conditional(own, *weights[PRECISION:, slots]) if is_mapped.any() else (0.0, 1.0)
        mean, sd = np.where(is_mapped[slots], mean, 0.0), np.where(is_mapped[slots], sd, 1.0)
        fitted = fit(own, u.take(slots, axis=1), gradients.take(slots, axis=1), mean, sd)
        proposal[:, slots] = self.turns[slots], fitted.precision, fitted.target
        first = 0
        for name, group in zip(names, groups, strict=True):
            part, first = Fitted(*(each[first : first + len(group)] for each in fitted)), first + len(group)
            if is_mapped[group[0]] and _refutes(part, weights[PRECISION, group]):
                return proposal
            is_centred = name in self.centred and not is_mapped[group[0]]
            if _is_too_centred(part) if is_centred else part.coupling.sum() > _LEAST_COUPLING:
                return proposal
        return None

    def _may_gain(self, name: str, weights: np.ndarray, recent: Recent) -> bool:
        standard, slots = self.effects[name].standard, self.slots[name]
        if standard is None or weights[TURN, slots].any():
            return True
        return bool(recent.gradients[:, slots].var(axis=0).mean() * standard[1] ** 2 > _STRONG_DATA)


def _is_too_centred(fitted: Fitted) -> bool:
    """The sum of squared centrings is how many groups' worth the data tell about a scale.

    If that is few, the scale may well go near 0, though a short run has not taken it there.
    """
    worth, count = (fitted.centring**2).sum(), len(fitted.centring)
    return bool(
        worth < max(0.4 * count, min(_FEW_GROUPS, 0.85 * count)) or fitted.coupling.sum() > _GREAT_COUPLING
    )


def _refutes(fitted: Fitted, earlier: np.ndarray) -> bool:
    """Precisions that are wrong may do no harm at the scales seen so far, and yet cut off larger ones."""
    margin = fitted.doubt + 0.6 * np.maximum(earlier, fitted.precision)
    return bool(np.mean(np.abs(earlier - fitted.precision) > margin) > 0.2)


class _Map(NamedTuple):
    forward: int
    inverse: int
    weights: Any
    dim: int
    passes: int


class _Mapped(Coordinates):
    cost = 1.3

    def __init__(self, tied: _Map, gradient: Addressed, workspace: Workspace) -> None:
        self._map, self._workspace, self._inner = tied, workspace, gradient
        self.gradient = Step(_gradient, (*POINT, POINT[0]), tied, gradient.address)

    def enter(self, u: np.ndarray, z: np.ndarray) -> np.ndarray:
        v = np.empty_like(u)
        native(_standardise)(self._workspace, self._map, u, z, v)
        return v

    def leave(self, v: np.ndarray, z: np.ndarray, u: np.ndarray) -> None:
        native(_restore)(self._workspace, self._map, v, z, u)

    def around(self, update: Addressed) -> Addressed:
        return Step(_around, POINT, self._map, update.address)


@kernel
def _gradient(v: Stored, z: Stored, gradient: Stored, tied: _Map, inner: int) -> Any:
    return call_closure(tied.forward, v, z, gradient, empty(tied.dim), tied.weights, inner)


@kernel
def _standardise(tied: _Map, u: Stored, z: Stored, v: Stored) -> None:
    call_closure(tied.inverse, u, z, v, tied.weights, empty(ROWS, tied.dim + 1), 0.0, tied.passes)


@kernel
def _restore(tied: _Map, v: Stored, z: Stored, u: Stored) -> None:
    unused = empty(tied.dim)
    for row in range(len(v)):
        call_closure(tied.forward, v[row], z[row], unused, u[row], tied.weights, 0)


@kernel
def _around(v: Stored, z: Stored, tied: _Map, update: int) -> float:
    """The map reads no discrete unknown, so an update that is valid on the declared scale is valid here."""
    u, before, moved = empty(tied.dim), empty(tied.dim), 0
    call_closure(tied.forward, v, z, before, u, tied.weights, 0)
    before[:] = u
    result: float = call_closure(update, u, z)
    for i in range(tied.dim):
        moved += u[i] != before[i]
    if moved:
        _standardise(tied, u, z, v)
    return result


@kernel
def _read(tied: _Map, gradient: int, u: Stored, z: Stored, readings: Stored) -> None:
    unused = empty(tied.dim)
    for row in range(len(u)):
        if gradient != 0:
            call_closure(gradient, u[row], z, readings[row, GRADIENT])
        call_closure(tied.inverse, u[row], z, unused, tied.weights, readings[row], 0.0, tied.passes)
