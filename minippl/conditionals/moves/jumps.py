"""The jumps of one chain: which ints make them, with which reals, and how often."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.conditionals.moves import laplace
from minippl.conditionals.moves.laplace import CHANGED, FEW_VALUES, LOWEST, SWEEPS
from minippl.conditionals.moves.switches import Switch, Switches, neighbours, smallest_variables
from minippl.conditionals.plan import data_size
from minippl.conditionals.updates.steps import MOVE, Step

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

Ranges = tuple[np.ndarray, np.ndarray]  # the least and greatest values that each int may jump to

MOST_PROFILED, _MOST_NEIGHBOURS, WIDEST_RANGE = 8, 24, 2**20
_PARTS = 128  # of the range of an int with many values
_LEAST_LOG_MASS, _LEAST_HIDDEN = -7.0, 7.0
_FEW_GRADIENTS, _MOST_NUMBERS = 300, 2**19  # in a sweep
_SPARE_GRADIENTS, _LEAST_RATE = 12, 0.03
_ENOUGH_CHANGES = 0.4  # of the sweeps that find a switch at an unusual value


def few_ints(bound: Bound, switches: Switches, ranges: Ranges) -> list[Switch]:
    """Ints such as change points, of which there are few. Each value may put their neighbours elsewhere."""
    found, spans = [], ranges[1] - 1.0 * ranges[0]
    for part in bound.unknowns:
        count = math.prod(part.shape)
        if part.is_discrete and not part.is_missing and count <= MOST_PROFILED and bound.dim:
            places = [i for i in range(part.values.start, part.values.stop) if 0 < spans[i] < WIDEST_RANGE]
            if places and part.name not in switches.names:
                reals = smallest_variables(bound, neighbours(bound, part), _MOST_NEIGHBOURS)
                found += [Switch(place, reals, reals[:0]) for place in places if reals.size]
    return found[:MOST_PROFILED]


class Jumps:
    """A switch always jumps. One of the `few` ints does if warm-up finds mass that the reals hide from it."""

    def __init__(self, bound: Bound, switches: Switches, few: list[Switch], ranges: Ranges) -> None:
        self._bound, self._few, every = bound, few, [*few, *switches.each]
        blocks = [np.concatenate([each.governed, each.companions]) for each in every]
        sizes = np.array(list(map(len, blocks)))
        self._jumps = laplace.Jumps(
            gradient=bound.gradient.address,
            lower=ranges[0],
            upper=ranges[1],
            leads=np.array([each.place for each in every], np.int64),
            starts=np.concatenate([[0], np.cumsum(sizes)]),
            places=np.concatenate(blocks),
            is_governed=np.concatenate(
                [np.arange(size) < len(each.governed) for size, each in zip(sizes, every, strict=True)]
            ).astype(np.int64),
            governors=switches.governors,
            dormant=switches.dormant,
            anchors=np.zeros((FEW_VALUES, bound.dim)),
            widths=np.ones((FEW_VALUES, bound.dim)),
            weights=np.ones((len(few), _PARTS)),
            peaks=np.zeros((len(few), _PARTS), np.int64),
            usual=np.zeros(len(every), np.int64),
            rates=np.zeros((2, len(every))),
            tallies=np.zeros((4, len(every)), np.int64),
        )
        self._profiles = np.zeros((len(few), _PARTS))
        self._gradients = 2 * (sizes + 3.0)[len(few) :]
        self._set_rates(np.ones((2, len(switches.each))), 0.0)
        self.step = Step(laplace.jump_each, MOVE, self._jumps, bound.dim)

    @property
    def is_active(self) -> bool:
        return bool(self._jumps.rates.any())

    @property
    def standards(self) -> tuple[np.ndarray, np.ndarray]:
        """Each real's centre and scale, for each value of its switch."""
        return self._jumps.anchors, self._jumps.widths

    def state(self) -> list[np.ndarray]:
        return [
            self._jumps.anchors,
            self._jumps.weights,
            self._jumps.peaks,
            self._jumps.usual,
            self._jumps.rates,
        ]

    def tune(self, u: np.ndarray, z: np.ndarray, is_first: bool) -> None:
        if is_first:  # the chain was still on its way
            self._jumps.tallies[: CHANGED + 1] = 0
        else:
            self._tune_rates()
        for j, each in enumerate(self._few):
            if is_first or len(self._few) > 1 or len(each.governed) < len(u):
                self._profile(j, u.copy(), z.copy())
        # With several change points, a good place for one is likely to suit another.
        jumps, own = self._jumps, slice(len(self._few))
        ends = np.stack([jumps.lower, jumps.upper], axis=1)[jumps.leads[own]]
        is_alike = (ends[:, None] == ends).all(axis=2)
        pooled = is_alike @ self._profiles
        jumps.weights[:] = pooled + 0.1 * pooled.mean(axis=1, keepdims=True) + 1e-300
        jumps.rates[:, own] = (is_alike * jumps.rates[0, own]).max(axis=1, initial=0)

    def _tune_rates(self) -> None:
        """Make up for what the other updates lack. A rare value needs few tries to enter, many to leave."""
        jumps, own = self._jumps, slice(len(self._few), None)
        tallies, leads = jumps.tallies[:, own], jumps.leads[own]
        lowest = tallies[LOWEST] / np.maximum(tallies[SWEEPS], 1)
        jumps.usual[own] = np.where(lowest > 0.5, jumps.lower[leads], jumps.upper[leads])
        rare = np.where(jumps.upper[leads] - jumps.lower[leads] > 1, 0.5, np.minimum(lowest, 1 - lowest))
        lack = 1 - tallies[CHANGED] / (2 * rare * tallies[SWEEPS] + 8) / _ENOUGH_CHANGES
        least = max(_LEAST_RATE, _SPARE_GRADIENTS / max(self._gradients.sum(), _SPARE_GRADIENTS))
        self._set_rates(np.clip([8 * (rare + 0.02) * np.maximum(lack, 0) ** 2, 1.5 * lack], least, 1), rare)

    def _set_rates(self, rates: np.ndarray, rare: np.ndarray | float) -> None:
        affordable = max(_FEW_GRADIENTS, _MOST_NUMBERS / data_size(self._bound))
        wanted = (rates[0] + rare * (rates[1] - rates[0])) @ self._gradients
        self._jumps.rates[:, len(self._few) :] = rates * min(1, affordable / max(wanted, 1))

    def _profile(self, j: int, u: np.ndarray, z: np.ndarray) -> None:
        """Weigh values across the whole range, each with the reals at their best for it."""
        jumps, (lead, block, _) = self._jumps, self._few[j]
        least, count = jumps.lower[lead], jumps.upper[lead] - jumps.lower[lead] + 1
        parts = min(count, _PARTS)
        out, workspace = np.full((parts, 2 + len(block)), -np.inf), Workspace()
        native(laplace.profile)(workspace, jumps, j, u, z, block, out)
        steps = jumps.peaks[j] - least
        best = int(np.argmax(np.nan_to_num(out[:, 0], nan=-np.inf)))
        failure = workspace.take_failure()  # an index may be out of range where the prior rules a value out
        if (failure and failure.is_fatal) or not out[best, 0] > -np.inf:
            return
        with np.errstate(invalid="ignore"):
            masses = np.nan_to_num(out[:, 0] - out[best, 0], nan=-np.inf)
        order = np.argsort(masses, kind="stable")[np.count_nonzero(~(out[:, 0] > -np.inf)) :]
        jumps.anchors[(steps[order] * min(count, FEW_VALUES) // count)[:, None], block] = out[order, 2:]
        # A peak does not tell the mass of its part, so the weights are flattened.
        weights = np.exp(masses * (0.7 if parts == count else 0.3))
        self._profiles[j, :parts] += weights / weights.sum()
        u[block], slope = out[best, 2:], np.empty(len(u))
        for k in np.flatnonzero(masses > _LEAST_LOG_MASS * (1 if parts == count else 3)):
            z[lead] = least + steps[k]
            seen = self._bound.gradient(workspace, u, z, slope) - out[best, 1]
            jumps.rates[:, j] = max(jumps.rates[0, j], masses[k] - seen > _LEAST_HIDDEN)
