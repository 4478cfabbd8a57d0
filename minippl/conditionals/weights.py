"""Normalising log weights, and picking by weight."""

from __future__ import annotations

from minippl.compiler.ir.arrays import Array, Stored
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, log, select
from minippl.library.random import uniform

LOWEST = -1e300  # stands for the largest of terms that are all minus infinity


@kernel
def normalise(logs: Array, chances: Stored) -> float:
    """Fill `chances` from log weights, and give the log of their total."""
    largest, total = LOWEST, 0.0
    for k in range(len(logs)):
        largest = max(largest, logs[k])
    for k in range(len(logs)):
        weight = exp(logs[k] - largest)
        chances[k] = weight
        total += weight
    for k in range(len(logs)):
        chances[k] *= select(total > 0, 1 / total, 0.0)
    return largest + log(total)


@kernel
def pick(weights: Array, total: float) -> int:
    """Never a value of weight 0, whatever the rounding."""
    left, chosen = uniform() * total, 0
    for k in range(len(weights)):
        chosen = select((left > 0) & (weights[k] > 0), k, chosen)
        left -= weights[k]
    return chosen
