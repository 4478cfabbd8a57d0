"""Hidden Markov models, with the states summed out. A column of `log_omega` holds one observation."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, copy, elementwise, empty, stored, total
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.library.define import function, require_same_size
from minippl.library.linalg.operands import require_square
from minippl.library.linalg.products import matmul
from minippl.library.multivariate.categorical import pick
from minippl.library.transforms.matrices import ROW_STOCHASTIC_MATRIX
from minippl.library.transforms.vectors import SIMPLEX


@kernel
def _filter(who: str, log_omega: Array, moves: Stored, start: Stored) -> tuple[float, Any]:
    """The log density, and for each observation the chances of the states given those up to it."""
    states, count = log_omega.shape
    require_square(who, moves)
    require_same_size(who, len(moves), states)
    require_same_size(who, len(start), states)
    require(count > 0, f"{who}: there are no observations", fatal=True)
    require(SIMPLEX.holds(start), f"{who}: rho must be a simplex")
    require(count == 1 or ROW_STOCHASTIC_MATRIX.holds(moves), f"{who}: the rows of Gamma must be simplexes")
    filtered, predicted, log_density = empty(count, states), copy(start), 0.0
    for n in range(count):
        logs, shift = log_omega[:, n], -1e300
        for k in range(states):  # a state that cannot be reached must not set the shift
            shift = max(shift, ops.with_partials(ops.select(predicted[k] > 0, logs[k], -math.inf)))
        weights = predicted * elementwise(lambda x: ops.exp(min(x, 700.0)), logs - shift)
        mass = total(weights)
        filtered[n] = weights * (1 / ops.select(mass > 0, mass, 1.0))
        predicted[:] = matmul(filtered[n], moves)
        log_density += shift + ops.log(mass)
    return log_density, filtered


def _possible(who: str, *arguments: Array) -> Any:
    log_density, filtered = _filter(who, *stored(arguments))
    require(ops.is_finite(log_density), f"{who}: the observations have log density {{}}", log_density)
    return filtered


@function("(matrix, matrix, vector) -> real")
def hmm_marginal(*arguments: Array) -> Any:
    return _filter("hmm_marginal", *stored(arguments))[0]


@function("(matrix, matrix, vector) -> matrix")
@kernel
def hmm_hidden_state_prob(log_omega: Array, moves: Array, start: Array) -> Any:
    filtered = _possible("hmm_hidden_state_prob", log_omega, moves, start)
    smoothed = copy(filtered)
    for n in reversed(range(len(filtered) - 1)):
        predicted = matmul(filtered[n], moves)
        ratios = smoothed[n + 1] / elementwise(lambda p: ops.select(p > 0, p, 1.0), predicted)
        smoothed[n] = filtered[n] * matmul(moves, ratios)
    return smoothed.T


@function("(matrix, matrix, vector) -> array[] int")
@kernel
def hmm_latent_rng(log_omega: Array, moves: Array, start: Array) -> Any:
    filtered = _possible("hmm_latent_rng", log_omega, moves, start)
    last = len(filtered) - 1
    path = empty(last + 1, type="int")
    path[last] = pick(filtered[last])
    for n in reversed(range(last)):
        path[n] = pick(filtered[n] * moves[:, path[n + 1]])
    return path + 1
