"""Starting counts near what the data suggest.

Under vague priors a latent count may start at next to nothing, with a vast error to explain the data. That is
a mode of negligible mass but of high density, which no chain leaves and all may find. So the counts climb the
likelihood alone, as far as the prior allows.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.calls import call_closure, routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import select
from minippl.conditionals.plan import data_size

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_LEAST_GAIN = 0.5  # of a step, so that a likelihood that only levels off is not followed for ever
_PASSES, _MOST_NUMBERS, _LONGEST_STEP = 6, 2**21, 2**28
_LIKELIHOOD = 2  # among the parts


class _Climb(NamedTuple):
    parts: Any
    out: Any
    lower: Any
    upper: Any


def inform(model: Bound, workspace: Workspace, u: np.ndarray, z: np.ndarray, is_count: np.ndarray) -> None:
    """Change the counts in z, which stays possible: all together, each variable's, and then one by one."""
    places = np.flatnonzero(is_count)
    ends = [each.values.stop for each in model.unknowns if each.is_discrete]
    cuts = np.unique([0, *np.searchsorted(places, ends)]).tolist()
    runs = [(0, len(places)), *pairwise(cuts)]
    if len(places) * data_size(model) <= _MOST_NUMBERS:
        runs += [(i, i + 1) for i in range(len(places))]
    climb = _Climb(model.parts.address, np.zeros(8), model.discrete_lower, model.discrete_upper)
    native(_climb)(workspace, climb, u, z, places, np.array(runs, np.int64))


@routine
def _shifted(climb: _Climb, u: Stored, z: Stored, places: Stored, step: int, least: float) -> float:
    """Gives the log likelihood a step away, and stays there if that is above `least`."""
    is_inside, found = 1, -math.inf
    for i in range(len(places)):
        z[places[i]] += step
        is_inside = is_inside & (climb.lower[places[i]] <= z[places[i]] <= climb.upper[places[i]])
    if is_inside and call_closure(climb.parts, u, z, climb.out) > -math.inf:
        found = climb.out[_LIKELIHOOD]
    for i in range(select(found > least, 0, len(places))):
        z[places[i]] -= step
    return found


@kernel
def _climb(climb: _Climb, u: Stored, z: Stored, places: Stored, runs: Stored) -> None:
    """Along each run of the places, steps double while they gain and then halve."""
    height = _shifted(climb, u, z, places, 0, -math.inf)
    for _ in range(_PASSES):
        before = height
        for k in range(len(runs)):
            run = places[runs[k, 0] : runs[k, 1]]
            for way in range(2):
                size, grows = 1 + abs(z[run[0]]) // 16, 1
                while size > 0:
                    found = _shifted(climb, u, z, run, (1 - 2 * way) * size, height + _LEAST_GAIN)
                    has_gained = found > height + _LEAST_GAIN
                    height, grows = select(has_gained, found, height), grows & has_gained
                    size = select((grows != 0) & (size < _LONGEST_STEP), 2 * size, size // 2)
                    grows = grows & (size < _LONGEST_STEP)
        if not height > before + len(places):
            break
