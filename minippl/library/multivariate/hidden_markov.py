"""Hidden Markov models, with the states summed out. A column of `log_omega` holds one observation."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, copy, elementwise, empty, stored, total, zeros
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.library.containers.log_sums import log_mixture, log_sum_exp, softmax
from minippl.library.define import function, require_same_size
from minippl.library.linalg.operands import require_square
from minippl.library.linalg.products import matmul
from minippl.library.multivariate.categorical import pick
from minippl.library.transforms.matrices import ROW_STOCHASTIC_MATRIX
from minippl.library.transforms.vectors import SIMPLEX, every

# With no rarer move, what underflows in one step is lost beside what the other states bring to the next.
_RAREST_MOVE = 1e-100


def _checked(who: str, log_omega: Array, moves: Array, start: Array) -> tuple[Stored, ...]:
    log_omega, moves, start = stored((log_omega, moves, start))
    states, count = log_omega.shape
    require_square(who, moves)
    require_same_size(who, moves.shape[0], states)
    require_same_size(who, start.shape[0], states)
    require(count > 0, f"{who}: there are no observations", fatal=True)
    require(SIMPLEX.holds(start), f"{who}: rho must be a simplex")
    is_stochastic = ops.eq(count, 1) | ROW_STOCHASTIC_MATRIX.holds(moves)
    require(is_stochastic, f"{who}: the rows of Gamma must be simplexes")
    return log_omega, moves, start  # type: ignore[return-value]


@kernel
def _scaled_forward(log_omega: Stored, moves: Stored, start: Stored) -> float:
    predicted, log_density = copy(start), 0.0
    for n in range(log_omega.shape[1]):
        logs, shift = log_omega[:, n], -1e300
        for k in range(len(logs)):  # a state that cannot be reached must not set the shift
            shift = max(shift, ops.with_partials(ops.select(predicted[k] > 0, logs[k], -math.inf)))
        weights = predicted * elementwise(lambda x: ops.exp(min(x, 700.0)), logs - shift)
        mass = total(weights)
        filtered = weights * (1 / ops.select(mass > 0, mass, 1.0))
        predicted[:] = matmul(filtered, moves)
        log_density += shift + ops.log(mass)
    return log_density


@kernel
def _log_forward(log_omega: Stored, moves: Stored, start: Stored) -> tuple[Any, Any]:
    """The log density, and the log probability of each state together with the observations up to it."""
    states, count = log_omega.shape
    forward = empty(count, states)
    forward[0] = elementwise(ops.log, start) + log_omega[:, 0]
    for n in range(1, count):
        for k in range(states):
            forward[n, k] = log_mixture(moves[:, k], forward[n - 1]) + log_omega[k, n]
    return log_sum_exp(forward[count - 1]), forward


def _possible(who: str, *arguments: Array) -> tuple[Any, ...]:
    log_omega, moves, start = _checked(who, *arguments)
    log_density, forward = _log_forward(log_omega, moves, start)
    require(ops.is_finite(log_density), f"{who}: the observations have log density {{}}", log_density)
    return log_omega, moves, forward


@function("(matrix, matrix, vector) -> real")
@kernel
def hmm_marginal(log_omega: Array, moves: Array, start: Array) -> Any:
    arguments = _checked("hmm_marginal", log_omega, moves, start)
    if every(lambda p: p > _RAREST_MOVE, arguments[1]):
        return _scaled_forward(*arguments)
    return _log_forward(*arguments)[0]


@function("(matrix, matrix, vector) -> matrix")
@kernel
def hmm_hidden_state_prob(log_omega: Array, moves: Array, start: Array) -> Any:
    logs, transitions, forward = _possible("hmm_hidden_state_prob", log_omega, moves, start)
    smoothed, backward = empty(*forward.shape), zeros(forward.shape[1])
    for n in reversed(range(len(forward))):
        smoothed[n] = softmax(forward[n] + backward)
        later = backward + logs[:, n]
        for k in range(len(backward)):
            backward[k] = log_mixture(transitions[k], later)
    return smoothed.T


@function("(matrix, matrix, vector) -> array[] int")
@kernel
def hmm_latent_rng(log_omega: Array, moves: Array, start: Array) -> Any:
    _, transitions, forward = _possible("hmm_latent_rng", log_omega, moves, start)
    last = len(forward) - 1
    path = empty(last + 1, type="int")
    path[last] = pick(softmax(forward[last]))
    for n in reversed(range(last)):
        path[n] = pick(softmax(forward[n] + elementwise(ops.log, transitions[:, path[n + 1]])))
    return path + 1
