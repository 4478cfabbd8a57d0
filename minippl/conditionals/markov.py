"""The forward algorithm for a chain of discrete units, and the two passes back: smoothing and sampling."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from minippl.compiler.ir import arrays
from minippl.compiler.ir.arrays import Array, Stored
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, log, select
from minippl.library.random import uniform

LOWEST = -1e300  # stands for the largest of terms that are all minus infinity
_FAINTEST = 1e-100  # the product of three such numbers is still far from underflow


class Filtered(NamedTuple):
    log_total: Any
    last: Any  # the chance of each value of the last unit
    back: Any  # [j, k, t] is the chance that unit t - 1 is j, given that unit t is k


@kernel
def filtered(edges: Array) -> Filtered:
    """`edges[j, k, t]` is the log weight of unit t - 1 at j with unit t at k. At t = 0 only j = 0 counts."""
    last, back = arrays.empty(len(edges)), arrays.empty(*edges.shape)
    log_total = _filter_weights(edges, last, back)
    if not log_total > -math.inf:
        log_total = _filter_logs(edges, last, back)
    return Filtered(log_total, last, back)


@kernel
def _filter_weights(edges: Array, present: Stored, back: Stored) -> float:
    """The fast way. It gives minus infinity if a path may have been lost to underflow."""
    states, count = len(edges), edges.shape[2]
    highest, faint = arrays.full(LOWEST, count), 0
    for j in range(states):
        for k in range(states):
            for t in range(count):
                highest[t] = max(highest[t], edges[j, k, t])
    for j in range(states):
        for k in range(states):
            for t in range(count):
                level = edges[j, k, t] - highest[t]
                back[j, k, t] = exp(level)
                faint += (level > -math.inf) & (level < math.log(_FAINTEST))
    forward, masses, scale = arrays.empty(states, count + 1), arrays.empty(count), 1.0
    for k in range(states):
        forward[k, 0] = select(k == 0, 1.0, 0.0)
    for t in range(count):
        mass = 0.0
        for k in range(states):
            reaching = 0.0
            for j in range(states):
                reaching += forward[j, t] * back[j, k, t]
            forward[k, t + 1] = reaching * scale
            mass += reaching * scale
        masses[t], scale = mass, 1 / mass
    for k in range(states):
        present[k] = forward[k, count] * scale
        for j in range(states):
            for t in range(count):
                arriving = forward[k, t + 1] * (masses[t - 1] if t > 0 else 1.0)
                back[j, k, t] = select(arriving > 0, forward[j, t] * back[j, k, t] / arriving, 0.0)
                faint += (forward[k, t + 1] > 0) & (forward[k, t + 1] < _FAINTEST)
    return select(faint > 0, -math.inf, arrays.total(arrays.elementwise(log, masses) + highest))


@kernel
def _filter_logs(edges: Array, present: Stored, back: Stored) -> float:
    states, earlier = len(edges), arrays.empty(len(edges))
    for k in range(states):
        present[k] = select(k == 0, 0.0, -math.inf)
    for t in range(edges.shape[2]):
        earlier[:] = present
        for k in range(states):
            present[k] = normalise(earlier + edges[:, k, t], back[:, k, t])
    earlier[:] = present
    return normalise(earlier, present)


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
def smoothed(chain: Filtered) -> Any:
    """[k, t] is the chance that unit t is k, given all the terms."""
    states, _, count = chain.back.shape
    chances = arrays.empty(states, count)
    chances[:, count - 1] = chain.last
    for t in reversed(range(1, count)):
        for j in range(states):
            chance = 0.0
            for k in range(states):
                chance += chain.back[j, k, t] * chances[k, t]
            chances[j, t - 1] = chance
    return chances


@kernel
def draw_path(chain: Filtered, least: int, values: Stored) -> None:
    k = pick(chain.last, 1.0)
    values[len(values) - 1] = least + k
    for t in reversed(range(1, len(values))):
        k = pick(chain.back[:, k, t], 1.0)
        values[t - 1] = least + k


@kernel
def pick(weights: Array, total: float) -> int:
    """Never a value of weight 0, whatever the rounding."""
    left, chosen = uniform() * total, 0
    for k in range(len(weights)):
        chosen = select((left > 0) & (weights[k] > 0), k, chosen)
        left -= weights[k]
    return chosen
