"""The gradient of the density with its discrete unknown summed out, and the exact draw of that unknown."""

from __future__ import annotations

import math
from typing import Any

from minippl.ir import arrays, builder
from minippl.ir.arrays import Array, Stored
from minippl.ir.kernel import kernel
from minippl.ir.nodes import INT, REAL, Buffer, Function
from minippl.ir.ops import exp, is_nan, log, select, with_partials
from minippl.library.random import uniform
from minippl.lowering.declarations import value_of
from minippl.lowering.entries import staged, with_gradient
from minippl.lowering.frame import Frame
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Collector
from minippl.lowering.unknowns import Unconstrained, Unknown
from minippl.passes.staging import Stages
from minippl.summing.structure import structure_of
from minippl.summing.tables import Tables, add_other_terms, tables_of

_LOWEST = -1e300  # stands for the largest of terms that are all minus infinity


class _Continuous(Unconstrained):
    def value(self, frame: Frame, unknown: Unknown) -> Any:
        if not unknown.is_discrete:
            return super().value(frame, unknown)
        return unknown.view(frame, self.ints)[()]  # no bound reads it


def _constrained(lowered: Lowered, u: Buffer, z: Buffer) -> tuple[Buffer, Buffer]:
    """Emit x; the result is its buffer, and a target that holds the log Jacobian."""
    collector = Collector()
    frame, x = (
        lowered.start(_Continuous(u, z), collector),
        arrays.empty(lowered.constrained_dim, name="x").buffer,
    )
    for name, unknown in lowered.unknowns.items():
        if not unknown.is_discrete:
            unknown.view(frame, x)[()] = (
                frame.missing[name] if unknown.gaps else value_of(frame, unknown.leaf)
            )
    return x, collector.target


@kernel
def _log_sum(terms: Array) -> float:
    largest = _LOWEST
    for k in range(len(terms)):
        largest = max(largest, with_partials(terms[k]))
    return largest + log(arrays.total(arrays.elementwise(lambda term: exp(term - largest), terms)))


@kernel
def _weights(single: Stored) -> Any:
    """The table as weights, with each element's total and log scale. The long axis is innermost."""
    count, size = single.shape
    largest, totals, weights = arrays.full(_LOWEST, size), arrays.zeros(size), arrays.empty(count, size)
    for k in range(count):
        for i in range(size):
            largest[i] = max(largest[i], with_partials(single[k, i]))
    for k in range(count):
        for i in range(size):
            weight = exp(single[k, i] - largest[i])
            weights[k, i] = weight
            totals[i] += weight
    return weights, totals, largest


def _arrivals(paired: Stored, forward: Stored, i: Any, k: Any) -> Array:
    """The log weight of each value of element i - 1, where element i has the value k."""
    return Array(
        paired.shape[:1], lambda j: forward[i - 1, j] + paired[select(i & 1, j, k), select(i & 1, k, j), i]
    )


@kernel
def _forward(single: Stored, paired: Stored) -> Any:
    forward = arrays.copy(single.T)
    for i in range(1, len(forward)):
        for k in range(len(single)):
            forward[i, k] += _log_sum(_arrivals(paired, forward, i, k))
    return forward


@kernel
def _summed(tables: Tables, is_scalar: bool) -> float:
    size = tables.single.shape[1]
    if is_scalar:
        return _log_sum(tables.single[:, 0])
    if tables.paired is not None:
        return _log_sum(_forward(tables.single, tables.paired)[size - 1]) if size > 0 else 0.0
    _, totals, largest = _weights(tables.single)
    return arrays.total(arrays.elementwise(log, totals) + largest)


@kernel
def _pick(weights: Array, total: float) -> int:
    left, chosen = uniform() * total, 0
    for k in range(len(weights)):
        chosen = select((left > 0) & (weights[k] > 0), k, chosen)
        left -= weights[k]
    return chosen


@kernel
def _pick_by_logs(terms: Array) -> int:
    normaliser = _log_sum(terms)
    weights = arrays.elementwise(lambda term: exp(term - normaliser), terms)
    return _pick(weights, 1.0)


@kernel
def _draw(tables: Tables, is_scalar: bool, z: Stored) -> None:
    if is_scalar:
        z[0] = tables.least + _pick_by_logs(tables.single[:, 0])
    elif tables.paired is None:
        weights, totals, _ = _weights(tables.single)
        for i in range(len(z)):
            z[i] = tables.least + _pick(weights[:, i], totals[i])
    elif len(z) > 0:
        forward = _forward(tables.single, tables.paired)
        k = _pick_by_logs(forward[len(z) - 1])
        z[len(z) - 1] = tables.least + k
        for i in reversed(range(1, len(z))):
            k = _pick_by_logs(_arrivals(tables.paired, forward, i, k))
            z[i - 1] = tables.least + k


def gradient(lowered: Lowered) -> Stages:
    """`(u, z, gradient)`, as `entries.gradient` is, except that z is not read."""
    structure = structure_of(lowered)
    assert structure is not None
    u, z, result = Buffer(REAL, "u"), Buffer(INT, "z"), Buffer(REAL, "gradient")
    with builder.function_body() as body:
        Stored(result, [lowered.dim])[:] = 0.0
        x, target = _constrained(lowered, u, z)
        add_other_terms(structure, x, target)
        summed = _summed(tables_of(lowered, structure, x), structure.owned.variable.is_single)
        builder.store(target, 0, summed, adds=True)
        total = builder.load(target)
        total = select(is_nan(total), -math.inf, total)
    return with_gradient(Function("summed", [u, z, result], body, total), target, u, result)


def redraw(lowered: Lowered) -> Stages:
    """`(u, z)` draws z from its distribution given u."""
    structure = structure_of(lowered)
    assert structure is not None
    u, z = Buffer(REAL, "u"), Buffer(INT, "z")
    with builder.function_body() as body:
        tables = tables_of(lowered, structure, _constrained(lowered, u, z)[0])
        _draw(tables, structure.owned.variable.is_single, Stored(z, [lowered.discrete_range.shape[1]]))
    return staged(Function("redraw", [u, z], body))
