"""Sums of exponentials, shifted so that they neither overflow nor vanish."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, elementwise, empty, flat, loops, stored, total
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.library import elementary
from minippl.library.containers.reductions import OF_REALS
from minippl.library.define import function, require_same_size


def _shift(largest: Any) -> Any:
    """The result does not depend on the shift, so no gradient goes through it."""
    return ops.with_partials(ops.select(ops.is_finite(largest), largest, 0.0))


@kernel
def _largest(x: Array) -> float:
    largest = -math.inf
    for i in range(len(x)):
        largest = max(largest, ops.with_partials(x[i]))
    return largest


def _log(mass: Any) -> Any:
    """An impossible state of a chain or mixture has no mass, and must not make the gradient NaN."""
    return ops.with_partials(ops.log(mass), (mass, ops.select(ops.eq(mass, 0), 0.0, 1 / mass)))


def _of_many(x: Array) -> Any:
    shift = _shift(_largest(x))
    return shift + _log(total(elementwise(ops.exp, x - shift)))


@function(OF_REALS)
@kernel
def log_sum_exp(x: Array) -> float:
    items = flat(stored(x))
    return elementary.log_sum_exp(items[0], items[1]) if len(items) == 2 else _of_many(items)


@function("(vectors) -> $1")
def softmax(x: Array) -> Any:
    x, result = stored(x), empty(*x.shape)
    with loops(x.shape[:-1]) as i:
        weights = stored(elementwise(ops.exp, x[i] - _shift(_largest(x[i]))))
        result[i] = weights * (1 / total(weights))
    return result


@function("(vectors) -> $1")
def log_softmax(x: Array) -> Any:
    x, result = stored(x), empty(*x.shape)
    with loops(x.shape[:-1]) as i:
        shifted = x[i] - _shift(_largest(x[i]))
        result[i] = shifted - ops.log(total(elementwise(ops.exp, shifted)))
    return result


@function("(array[] real|vector|row_vector, array[] real|vectors) -> real")
@kernel
def log_mix(weights: Array, log_densities: Array) -> float:
    """With an array of vectors, the sum over its mixtures."""
    require_same_size("log_mix", len(weights), log_densities.shape[-1])
    shares, logs = weights, log_densities
    for k in range(len(shares)):
        message = "log_mix: weight {} is {}, but must be between 0 and 1"
        require(0 <= shares[k] <= 1, message, k + 1, shares[k])
    if logs.ndim == 1:
        return log_mixture(shares, logs)
    result = 0.0
    for n in range(len(logs)):
        result += log_mixture(shares, logs[n])
    return result


def log_mixture(shares: Array, logs: Array) -> Any:
    # A component without weight must not set the shift, nor overflow under it.
    shift = _shift(_largest(elementwise(lambda p, x: ops.select(p > 0, x, -math.inf), shares, logs)))
    terms = elementwise(lambda p, x: p * ops.exp(ops.minimum(x - shift, 700.0)), shares, logs)
    return shift + _log(total(terms))
