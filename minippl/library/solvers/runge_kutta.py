"""One step of an ODE, by an explicit or an implicit Runge-Kutta method of order 5."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, empty, flat, table, zeros
from minippl.compiler.ir.kernel import kernel
from minippl.library.linalg import lu
from minippl.library.linalg.operands import settled
from minippl.library.linalg.products import matmul
from minippl.library.solvers.detached import Staged, fill_jacobian


class Method(NamedTuple):
    """`attempt(f, t, h, pair, measure, notes, after)` steps two nearby states, and returns what `measure`
    makes of their errors. `advance(f, t, h, y, notes)` repeats that step on `y`, for the gradient."""

    attempt: Staged
    advance: Staged
    notes: Staged  # given the number of states, room for what `advance` takes over from `attempt`
    error_order: int  # the power of the step size in the estimated error
    is_stiff: bool


def _table(rows: list[list[float]]) -> Any:
    width = max(map(len, rows))
    padded = [float(each) for row in rows for each in (*row, *[0] * (width - len(row)))]
    return Stored(table(padded).buffer, (len(rows), width))


def _mix(weights: Any, rows: Array, count: int) -> Any:
    """A weighted sum of the first rows, in one pass."""
    return Array(rows.shape[1:], lambda *i: sum(weights[j] * rows[(j, *i)] for j in range(count)))


# Dormand and Prince's pair. The last stage is at the result, and serves only the estimate of the error.
_TIMES = [0.0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1.0, 1.0]
_STAGES: list[list[float]] = [
    [],
    [1 / 5],
    [3 / 40, 9 / 40],
    [44 / 45, -56 / 15, 32 / 9],
    [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729],
    [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656],
    [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
]
_ERROR = [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40]


@kernel
def _slopes(f: Staged, t: float, h: float, states: Array, count: int) -> Any:
    times, stages = table(_TIMES), _table(_STAGES)
    slopes = zeros(count, *states.shape)
    for stage in range(count):
        for k in range(len(states)):
            at = states[k] + h * _mix(stages[stage], slopes[:, k], count - 1)
            slopes[stage, k] = f(t + times[stage] * h, at)
    return slopes


def _attempt_explicit(
    f: Staged, t: Any, h: Any, pair: Stored, measure: Staged, _: None, after: Stored
) -> Any:
    slopes = _slopes(f, t, h, pair, 7)
    after[:] = pair + h * _mix(_STAGES[-1], slopes, 6)
    return measure(h * _mix(_ERROR, slopes, 7))


def _alone(y: Array) -> Array:
    return Array((1, *y.shape), lambda _, i: y[i])


def _advance_explicit(f: Staged, t: Any, h: Any, y: Stored, _: None) -> None:
    y[:] = y + h * _mix(_STAGES[-1], _slopes(f, t, h, _alone(y), 6)[:, 0], 6)


# Radau IIA with three stages, and the estimate of the error in Hairer and Wanner's section IV.8.
_ROOT = math.sqrt(6)
_NODES = [(4 - _ROOT) / 10, (4 + _ROOT) / 10, 1.0]
_COLLOCATION = [
    [(88 - 7 * _ROOT) / 360, (296 - 169 * _ROOT) / 1800, (-2 + 3 * _ROOT) / 225],
    [(296 + 169 * _ROOT) / 1800, (88 + 7 * _ROOT) / 360, (-2 - 3 * _ROOT) / 225],
    [(16 - _ROOT) / 36, (16 + _ROOT) / 36, 1 / 9],
]
_EIGENVALUE = 1 / (3 + 3 ** (2 / 3) - 3 ** (1 / 3))  # the real one of that matrix
_EIGENVECTOR = [0.0944387624889752, 0.2502131229653333, 1.0]
_GAP = [(-13 - 7 * _ROOT) / 3, (-13 + 7 * _ROOT) / 3, -1 / 3]
_MOST_ITERATIONS = 10
_NEWTON_TOLERANCES = (1e-3, 3e-2)  # as shares of the errors allowed


@kernel
def _correction(f: Staged, t: float, h: float, y: Array, moves: Stored, inverse: Stored) -> Any:
    """One iteration of Newton's method for the moves from `y` to the three stages."""
    nodes, slopes, residual = table(_NODES), empty(*moves.shape), empty(*moves.shape)
    for stage in range(3):
        at = y + moves[stage]
        slopes[stage] = f(t + nodes[stage] * h, at)
    for stage in range(3):
        residual[stage] = h * _mix(_table(_COLLOCATION)[stage], slopes, 3) - moves[stage]
    return matmul(inverse, settled(flat(residual)))


@kernel
def _attempt_implicit(
    f: Staged, t: float, h: float, pair: Stored, measure: Staged, notes: Any, after: Stored
) -> Any:
    inverse, iterations = notes
    n = pair.shape[1]
    slopes, jacobian, collocation = empty(2, n), empty(n, n), _table(_COLLOCATION)
    for k in range(2):
        slopes[k] = f(t, pair[k])
    fill_jacobian(lambda y: f(t, y), pair[0], slopes[0], jacobian)
    for i in range(3 * n):
        for stage in range(3):
            inverse[i, stage * n : stage * n + n] = -h * collocation[i // n, stage] * jacobian[i % n]
        inverse[i, i] += 1.0
    inverse[:] = lu.inverse(inverse)

    moves, change = zeros(2, 3, n), empty(2, 3 * n)
    left, previous = [math.inf, math.inf], (0.0, 0.0)
    iterations[0] = 0
    while iterations[0] < _MOST_ITERATIONS and (left[0] > 1 or left[1] > 1):
        for k in range(2):
            change[k] = _correction(f, t, h, pair[k], moves[k], inverse)
        flat(moves)[:] += flat(change)
        sizes = measure(change[:, 2 * n :])
        left = [_still_to_go(*each) for each in zip(sizes, previous, _NEWTON_TOLERANCES, strict=True)]
        previous = sizes
        iterations[0] += 1
    after[:] = pair + moves[:, 2]

    # Along the eigenvector, `inverse` is that of 1 - h * eigenvalue * jacobian, which damps stiff errors.
    spread, errors = empty(3, n), empty(2, n)
    for k in range(2):
        for stage in range(3):
            spread[stage] = (
                table(_EIGENVECTOR)[stage] * _EIGENVALUE * (h * slopes[k] + _mix(_GAP, moves[k], 3))
            )
        errors[k] = matmul(inverse[2 * n :], flat(spread))
    return [ops.select(rest > 1, math.inf, error) for rest, error in zip(left, measure(errors), strict=True)]


def _still_to_go(size: Any, previous: Any, tolerance: float) -> Any:
    """The corrections to come, if they shrink as the last one did, as a multiple of the tolerance."""
    return ops.select(2 * size < previous, size / (previous - size), 1.0) * size / tolerance


@kernel
def _advance_implicit(f: Staged, t: float, h: float, y: Stored, notes: Any) -> None:
    inverse, iterations = notes
    moves = zeros(3, len(y))
    for _ in range(iterations[0]):
        flat(moves)[:] += _correction(f, t, h, y, moves, settled(inverse))
    y += moves[2]


EXPLICIT = Method(_attempt_explicit, _advance_explicit, lambda _: None, 5, is_stiff=False)
IMPLICIT = Method(
    _attempt_implicit,
    _advance_implicit,
    lambda n: (empty(3 * n, 3 * n), empty(1, type="int")),
    4,
    is_stiff=True,
)
