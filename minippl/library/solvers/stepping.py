"""Choosing the steps of an ODE solver.

The gradient is that of the steps taken. A state at rest would allow any step, however fast its sensitivities
move, so a neighbouring solution is followed too, and the error of their difference is also kept small.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, copy, empty
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import select
from minippl.library.solvers.detached import Staged, detached, length
from minippl.library.solvers.runge_kutta import Method
from minippl.library.solvers.switches import time_to_switch

_MOST_STEPS, _MOST_STATES_KEPT = 10**6, 10**7  # in one solution, since the gradient keeps every step
_DISTANCE = 1e-5  # to the neighbour, relative to the state
_TIGHTEST_SENSITIVITY = 1e-6
_MOST_STEPS_FOR_SENSITIVITY = 2000  # between two output times
_MARGIN = 1e-13  # by which a step keeps clear of a switch, relative to the times


class Controls(NamedTuple):
    relative: Any
    absolute: Any  # one for all states, or one for each
    most_steps: Any  # between two output times


def _estimated(method: Method, tolerance: Any) -> Any:
    """The tolerance for the estimated error, which the implicit method overstates: it is of lower order."""
    return 0.1 * tolerance ** (2 / 3) if method.is_stiff else tolerance


def _size(x: Array) -> Any:
    return length(x) * (1 / ops.sqrt(x.size))


def _growth(method: Method, error: Any) -> Any:
    wanted = 0.9 * ops.exp(ops.log(error) * (-1 / method.error_order))
    return ops.minimum(ops.maximum(0.2, wanted), 10.0)


@kernel
def _place_neighbour(pair: Stored, y: Array, scales: Stored, nearest: float, excess: float) -> float:
    """Keep the direction from one state to the other, at a distance that is small but not lost in rounding.

    `excess` is how many times further away the neighbour would be if left alone. Returns its new value.
    """
    gap = (pair[1] - pair[0]) / scales
    distance = _size(gap)
    unchecked = distance * excess
    if not 0 < distance < math.inf:
        gap[:] = Array(gap.shape, lambda i: 1 + (i * 37 % 59) / 59)  # unequal, to have a part in every mode
        distance, unchecked = _size(gap), _DISTANCE
    pair[0] = y
    pair[1] = y + gap * scales * (min(max(unchecked, nearest), _DISTANCE) / distance)
    return max(unchecked * (1 / _DISTANCE), 1.0)


@kernel
def solve(
    who: str,
    method: Method,
    slope: Staged,
    fixed_slope: Staged,
    y0: Array,
    t0: float,
    times: Stored,
    controls: Controls,
    result: Stored,
) -> None:
    """Fill in the state at each time. `fixed_slope` is `slope` without a gradient."""
    n = len(y0)
    y, t = copy(y0), t0
    pair, after, scales = empty(2, n), empty(2, n), empty(n)
    pair[:] = 0.0
    allowed = _estimated(method, controls.relative)
    allowed_gap = _DISTANCE * _estimated(method, max(controls.relative, _TIGHTEST_SENSITIVITY))
    # An explicit method must stay stable for sensitivities that have died down.
    nearest = 0.0 if method.is_stiff else 10 * allowed_gap
    h, all_steps, excess = 0.01 * detached(times[0] - t0), 0, 1.0
    crossings = 0  # of switches, in the last steps
    for i in range(len(times)):
        shortest = detached(times[i] - t) / min(0.25 * controls.most_steps, _MOST_STEPS_FOR_SENSITIVITY)
        steps = 0
        while True:
            steps, all_steps = steps + 1, all_steps + 1
            message = f"{who}: {{}} steps did not reach time {{}}"
            require(steps <= controls.most_steps, message, steps - 1, times[i])
            require(all_steps <= min(_MOST_STEPS, _MOST_STATES_KEPT // n), message, all_steps - 1, times[i])
            scales[:] = abs(detached(y)) + controls.absolute / controls.relative
            excess = _place_neighbour(pair, detached(y), scales, nearest, excess)
            span, is_last, is_crossing = times[i] - t, True, False
            wait = time_to_switch(slope, t, pair[0])
            if wait is not None:
                # One step ends just short of a switch, and the next just past it, however rounding blurs it.
                margin = detached(_MARGIN * (abs(t) + abs(times[i])) * (1 + crossings * crossings))
                is_crossing = wait <= 2 * margin
                reach = wait + select(is_crossing, margin, -margin)
                span, is_last = select(reach < span, reach, span), not reach < span
                crossings = select(is_crossing, crossings + 1, 0)
            now, left = detached((t, span))
            notes, taken = method.notes(n), 0.0
            while True:
                taken = min(h, left)
                error, gap_error = method.attempt(
                    fixed_slope,
                    now,
                    taken,
                    pair,
                    lambda e: (_size(e[0] / scales) / allowed, _size((e[1] - e[0]) / scales) / allowed_gap),
                    notes,
                    after,
                )
                # The neighbour may be where the equation jumps or is undefined, so its say is limited.
                gap_error = select(ops.is_nan(gap_error), 0.0, gap_error)
                growth = min(_growth(method, error), max(_growth(method, gap_error), shortest / taken))
                is_accurate = error <= 1 and (gap_error <= 1 or taken <= 1.01 * shortest)
                if is_accurate or (is_crossing and error < math.inf):
                    h = select(taken < h, max(h, taken * growth), taken * growth)
                    break
                h = taken * growth
                require(now + h > now, f"{who}: the solution is not finite or not smooth at time {{}}", now)
            pair[:] = after
            step, arrives = select(taken >= left, span, taken), (taken >= left) & is_last
            method.advance(slope, t, step, y, notes)
            t = select(arrives, times[i], t + step)
            if arrives:
                break
        result[i] = y
