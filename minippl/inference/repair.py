"""Walking to a possible point where nearly all are impossible, by making terms fail less and less."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.calls import call_closure, routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, select
from minippl.conditionals.failures import DISTANCE, FAILED, PASSED, SITES, failures, site_numbers
from minippl.library import random

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_REJECTED, _EACH_PASSED = 1e14, 1e5  # more than any other cost, and what each check on the way takes off
_PER_DISTANCE = 0.25
_FEW_VALUES = 16
_LEAST_TRIES, _PATIENT_SWEEPS, _MOST_NUMBERS = 400_000, 1000, 2 * 10**9


class _Walk(NamedTuple):
    failures: Any
    counts: Any
    lower: Any
    upper: Any
    is_given: Any  # for z and then u


def repaired(
    model: Bound, workspace: Workspace, guesses: Iterable[tuple[np.ndarray, np.ndarray]], is_given: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Starts from the best of the guesses. If it gets nowhere it gives up, in at most a few seconds."""
    counts = np.zeros(SITES + len(site_numbers(model.lowered)))
    walk = _Walk(
        model.closure(failures).address,
        counts,
        model.discrete_lower,
        model.discrete_upper,
        is_given.astype(np.int64),
    )
    u, z = min(guesses, key=lambda point: abs(native(_search)(workspace, walk, *point, 0, 0)))
    count = len(u) + len(z)
    size = 50 + count + sum(map(np.size, model.dataset.values.values()))
    native(_search)(workspace, walk, u, z, max(_LEAST_TRIES, _PATIENT_SWEEPS * count), _MOST_NUMBERS // size)
    return u, z


@routine
def _cost(walk: _Walk, u: Stored, z: Stored) -> float:
    walk.counts[:] = 0.0
    is_rejected = call_closure(walk.failures, u, z, walk.counts) == -math.inf
    cost = walk.counts[FAILED] + _PER_DISTANCE * walk.counts[DISTANCE]
    return cost + select(is_rejected, _REJECTED - _EACH_PASSED * walk.counts[PASSED], 0.0)


@kernel
def _search(walk: _Walk, u: Stored, z: Stored, patience: int, most: int) -> float:
    """Each unknown in turn tries a value. One that is no worse stays, unless it is needlessly far out."""
    cost, count, tried, improved = _cost(walk, u, z), len(u) + len(z), 0, 0
    least = cost
    while cost > 0 and count > 0 and tried < min(most, improved + patience):
        i, spread = tried % count, exp(8 * random.uniform() ** 2)
        # Once it has long stood still, a rare step for the worse may lead out of a dead end.
        may_rise = (2 * (tried - improved) > patience) & (random.uniform() * count < 0.05)
        if walk.is_given[i]:
            pass
        elif i < len(z):
            present, origin = z[i], min(max(0, walk.lower[i]), walk.upper[i])
            is_few = walk.upper[i] - 1.0 * walk.lower[i] < _FEW_VALUES
            step = int(spread * random.normal() + random.normal())
            anywhere = walk.lower[i] + int(random.uniform() * (walk.upper[i] - 1.0 * walk.lower[i] + 1))
            wanted = select(is_few, anywhere, select(random.uniform() < 0.5, present, origin) + step)
            z[i] = min(max(wanted, walk.lower[i]), walk.upper[i])
            found = _cost(walk, u, z)
            is_near = is_few | (abs(z[i] - origin) < abs(present - origin) + 2)
            if _is_kept(found - cost, is_near, may_rise):
                cost = found
            else:
                z[i] = present
        else:
            before = u[i - len(z)]
            u[i - len(z)] = select(random.uniform() < 0.5, before, 0.0) + 0.3 * spread * random.normal()
            found = _cost(walk, u, z)
            if _is_kept(found - cost, abs(u[i - len(z)]) < max(abs(before), 2.0), may_rise):
                cost = found
            else:
                u[i - len(z)] = before
        tried += 1
        improved, least = select(cost < least, tried, improved), min(cost, least)
    return cost


def _is_kept(rise: Any, is_near: Any, may_rise: Any) -> Any:
    return (rise < 0) | (is_near & (rise <= select(may_rise, 2.0, 0.0)))
