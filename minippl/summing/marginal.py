"""The gradient of the density with its discrete unknown summed out, and the exact draw of that unknown."""

from __future__ import annotations

import math
from typing import Any

from minippl.conditionals.markov import LOWEST, draw_path, filtered, normalise, pick, smoothed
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


def _held(table: Array) -> Array:
    """The same numbers, with no gradient through them."""
    return arrays.elementwise(with_partials, table)


@kernel
def _chances(single: Array) -> Any:
    """The table as weights, with each element's total and log scale. The long axis is innermost."""
    count, size = single.shape
    largest, totals, weights = arrays.full(LOWEST, size), arrays.zeros(size), arrays.empty(count, size)
    for k in range(count):
        for i in range(size):
            largest[i] = max(largest[i], single[k, i])
    for k in range(count):
        for i in range(size):
            weight = exp(single[k, i] - largest[i])
            weights[k, i] = weight
            totals[i] += weight
    return weights, totals, largest


def _edges(single: Stored, paired: Stored) -> Array:
    return Array(paired.shape, lambda j, k, t: single[k, t] + select(t & 1, paired[j, k, t], paired[k, j, t]))


@kernel
def _summed(tables: Tables, is_scalar: bool) -> Any:
    """The log of the sum, the terms in it, and the chance of each: its partial derivative."""
    single, paired = tables.single, tables.paired
    if is_scalar:
        chances = arrays.empty(len(single))
        return normalise(_held(single[:, 0]), chances), single[:, 0], chances
    if paired is None:
        weights, totals, largest = _chances(_held(single))
        total, shares = arrays.total(arrays.elementwise(log, totals) + largest), arrays.copy(1 / totals)
        return total, single, Array(single.shape, lambda k, i: weights[k, i] * shares[i])
    edges = _edges(single, paired)
    chain = filtered(_held(edges))
    ends = smoothed(chain)
    return chain.log_total, edges, Array(edges.shape, lambda j, k, t: chain.back[j, k, t] * ends[k, t])


@kernel
def _draw(tables: Tables, is_scalar: bool, z: Stored) -> None:
    if is_scalar:
        chances = arrays.empty(len(tables.single))
        normalise(tables.single[:, 0], chances)
        z[0] = tables.least + pick(chances, 1.0)
    elif tables.paired is None:
        weights, left, _ = _chances(tables.single)
        for i in range(len(z)):
            left[i] *= uniform()
        for k in range(len(weights)):
            for i in range(len(z)):
                z[i] = select((left[i] > 0) & (weights[k, i] > 0), tables.least + k, z[i])
                left[i] -= weights[k, i]
    else:
        draw_path(filtered(_edges(tables.single, tables.paired)), tables.least, z)


def gradient(lowered: Lowered) -> Stages:
    """`(u, z, gradient)`, as `entries.gradient` is, except that z is not read."""
    structure = structure_of(lowered)
    assert structure is not None
    u, z, result = Buffer(REAL, "u"), Buffer(INT, "z"), Buffer(REAL, "gradient")
    with builder.function_body() as body:
        Stored(result, [lowered.dim])[:] = 0.0
        x, target = _constrained(lowered, u, z)
        add_other_terms(structure, x, target)
        summed, terms, chances = _summed(tables_of(lowered, structure, x), structure.owned.variable.is_single)
        builder.store(target, 0, summed, adds=True)
        with arrays.loops(terms.shape) as at:
            builder.store(target, 0, with_partials(0.0, (terms[at], chances[at])), adds=True)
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
