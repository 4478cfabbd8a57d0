"""The gradient of the density with its discrete unknown summed out, and the exact draw of that unknown."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir import arrays, builder
from minippl.compiler.ir.arrays import Array, Stored
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.nodes import INT, REAL, Buffer, Function
from minippl.compiler.ir.ops import exp, is_nan, log, select
from minippl.compiler.passes.staging import Stages
from minippl.conditionals.markov import LOWEST, draw_path, filtered, normalise, pick, smoothed
from minippl.library.random import uniform
from minippl.lowering.declarations import value_of
from minippl.lowering.entries import staged, with_gradient
from minippl.lowering.frame import Frame
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Collector
from minippl.lowering.unknowns import Unconstrained, Unknown
from minippl.rewrites.eliminate.structure import structure_of
from minippl.rewrites.eliminate.tables import Tables, add_other_terms, add_slopes, tables_of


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


def _edges(tables: Tables) -> Array:
    return Array(tables.paired.shape, lambda j, k, t: tables.single[k, t] + tables.paired[j, k, t])


@kernel
def _summed(tables: Tables, is_scalar: bool) -> Any:
    """The log of the sum, and the chance of each entry of the tables."""
    if is_scalar:
        chances = arrays.empty(*tables.single.shape)
        return normalise(tables.single[:, 0], chances[:, 0]), Tables(tables.least, chances, None)
    if tables.paired is None:
        weights, totals, largest = _chances(tables.single)
        shares = arrays.copy(1 / totals)
        chances = Array(weights.shape, lambda k, i: weights[k, i] * shares[i])
        return arrays.total(arrays.elementwise(log, totals) + largest), Tables(tables.least, chances, None)
    chain = filtered(_edges(tables))
    chances = smoothed(chain)
    pairs = Array(chain.back.shape, lambda j, k, t: chain.back[j, k, t] * chances[k, t])
    return chain.log_total, Tables(tables.least, chances, pairs)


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
        draw_path(filtered(_edges(tables)), tables.least, z)


def gradient(lowered: Lowered) -> Stages:
    """`(u, z, gradient)`, as `entries.gradient` is, except that z is not read."""
    structure = structure_of(lowered)
    assert structure is not None
    u, z, result = Buffer(REAL, "u"), Buffer(INT, "z"), Buffer(REAL, "gradient")
    with builder.function_body() as body:
        Stored(result, [lowered.dim])[:] = 0.0
        x, target = _constrained(lowered, u, z)
        add_other_terms(structure, x, target)
        summed, chances = _summed(tables_of(lowered, structure, x), structure.owned.variable.is_single)
        builder.store(target, 0, summed, adds=True)
        add_slopes(structure, x, chances, target)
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
