"""Non-centred moves of counts that feed one another, as those of an epidemic do.

Each count keeps its quantile in its own distribution while the reals move, or some get new quantiles, and all
later counts follow (Papaspiliopoulos, Roberts and Sköld, 2007). Only the data can then refuse the move.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored, empty, total
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.nodes import INT, REAL, Buffer, Factor, Function, Value
from minippl.compiler.ir.ops import exp, select, sqrt
from minippl.compiler.passes.optimise import optimise
from minippl.conditionals.moves.switches import neighbours, smallest_variables
from minippl.conditionals.plan import Update, dependence_for, statements_of
from minippl.conditionals.updates.block import factorise
from minippl.conditionals.updates.steps import MOVE, Step
from minippl.graph.ancestral import priors
from minippl.graph.ancestral.sampler import WAITING, Ancestor, Target
from minippl.library import random
from minippl.lowering import entries
from minippl.lowering.program import Lowered
from minippl.lowering.terms import truncation_bounds

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_MOST_REALS, _FEWEST_COUNTS, _MOST_COUNTS = 12, 4, 1000
_TRIES, _ACCEPTANCE = 24, 0.25
_EXTREME = 1e-9  # further out, a quantile does not keep enough digits to give its count back
_LONGEST_SEARCH = 20_000


def accumulating(bound: Bound, counts: list[Update]) -> list[Update]:
    """Counts with running totals, in which a change of one reaches all that come later."""

    def has_quantiles(update: Update) -> bool:
        terms = [each.term for each in statements_of(bound, update.part.name)]
        return bool(terms) and all(each.distribution and each.distribution.log_cdf for each in terms)

    own = [each for each in counts if has_quantiles(each)]
    is_running = any(each.shape[0] > 1 and dependence_for(bound, each.part.name).is_entangled for each in own)
    return own if is_running and _FEWEST_COUNTS <= sum(each.shape[0] for each in own) <= _MOST_COUNTS else []


@kernel
def _quantile(distribution: Any, rest: Any, count: int) -> float:
    mass = exp(distribution.log_density(count, *rest))
    return exp(distribution.log_cdf(count, *rest)) - random.uniform() * mass


@kernel
def _count_at(distribution: Any, rest: Any, quantile: float, near: int, least: int, most: int) -> int:
    count, steps = min(max(near, least), most), 0
    below = exp(distribution.log_cdf(count, *rest))
    rises = below < quantile
    while steps < _LONGEST_SEARCH and select(rises, count < most, count > least):
        count += rises
        below += select(rises, 1.0, -1.0) * exp(distribution.log_density(count, *rest))
        if select(rises, below >= quantile, below < quantile):
            break
        count, steps = count - (not rises), steps + 1
    builder.require(steps < _LONGEST_SEARCH, "")
    return count


def carry(lowered: Lowered, names: frozenset[str]) -> Function:
    """`(x, z, wanted, quantiles, keeps)` sets the wanted counts from quantiles, and gives their mass.

    If `keeps`, it draws the quantiles from the counts instead.
    """
    quantiles, keeps = Buffer(REAL, "quantiles"), Value("param", INT)

    class Carrying(Ancestor):
        insists = False

        def _univariate(self, node: Factor, target: Target, tag: Any) -> None:
            distribution = node.term.distribution
            rest = tuple(
                truncation_bounds(node.term, [self.argument(each) for each in node.arguments])[0][1:]
            )
            with builder.when(self._is_open(tag)):
                self.states[tag] = WAITING
                with builder.when(ops.eq(self.joined(node.arguments[1:]), 0)):
                    with distribution.instances(rest, list(distribution.domains.values())[1:]) as instance:
                        instance.check()
                    place = tag - self.firsts[INT]
                    count = _carried(distribution, rest, Stored(quantiles, [], place), present[place], keeps)
                    self._count(distribution.log_density(count, *rest))
                    self._set(tag, INT, count)

    with builder.function_body() as body:
        x, z, states, parameters = priors.partly_wanted(lowered)
        present = arrays.copy(z)
        log_density = priors.draw(lowered, x, z, states, lowered.unknowns.keys() - names, Carrying)
    return optimise(Function("carry", [*parameters, quantiles, keeps], body, log_density))


@kernel
def _carried(distribution: Any, rest: Any, quantile: Stored, count: int, keeps: Any) -> int:
    if keeps:
        quantile[()] = _quantile(distribution, rest, count)
        builder.require(_EXTREME < quantile[()] < 1 - _EXTREME, "")
    else:
        least, most = distribution.limits(*rest)
        ends = -(2**31) if least is None else int(least), 2**31 if most is None else int(most)
        count = _count_at(distribution, rest, quantile[()], count, *ends)
    return count


class _Carrier(NamedTuple):
    carry: Any
    constrain: Any
    density: Any
    x: Any
    wanted: Any  # flags for x and then z
    counts: Any  # their places in z
    reals: Any  # places in u
    factor: Any  # of the covariance of the reals' steps
    numbers: Any  # how many quantiles to draw afresh, and the tries that warm-up has made
    dim: Any


class Quantiles:
    def __init__(self, bound: Bound, updates: list[Update]) -> None:
        shared = np.concatenate([neighbours(bound, each.part) for each in updates])
        reals, first = smallest_variables(bound, shared, _MOST_REALS), bound.constrained_dim
        wanted = np.zeros(first + bound.discrete_dim, np.int64)
        for each in updates:
            wanted[first:][each.part.values] = bound.ground.stated_once()[first:][each.part.values]
        self._carrier = _Carrier(
            bound.closure(carry, frozenset(each.part.name for each in updates)).address,
            bound.closure(entries.constrain).address,
            bound.density.address,
            np.zeros(first),
            wanted,
            np.flatnonzero(wanted[first:]),
            reals,
            0.05 * np.eye(len(reals)),
            np.array([3.0, 0.0]),
            bound.dim,
        )
        self.step, self.is_active = Step(_move, MOVE, self._carrier), bool(wanted.any())

    def state(self) -> list[np.ndarray]:
        return [self._carrier.factor, self._carrier.numbers]

    def tune(self, u: np.ndarray, z: np.ndarray, is_first: bool) -> None:
        """The steps adapt as it goes. What they learnt on the way to the posterior is soon forgotten."""
        self._carrier.numbers[1] = min(self._carrier.numbers[1], 50)


@kernel
def _adapt(factor: Stored, step: Stored, length: float, change: float) -> None:
    """Vihola's robust adaptive Metropolis: the covariance grows or shrinks along the step just tried."""
    size = len(step)
    covariance, changed = empty(size, size), empty(size, size)
    for i in range(size):
        for j in range(i + 1):
            covariance[i, j] = (
                total(factor[i, : j + 1] * factor[j, : j + 1]) + change * step[i] * step[j] / length
            )
    if factorise(covariance, changed):
        for i in range(size):
            factor[i, : i + 1] = changed[i, : i + 1]


@kernel
def _move(u: Stored, z: Stored, present: float, learns: int, own: _Carrier) -> float:
    size, ints = len(own.reals), z[: len(own.wanted) - len(own.x)]
    quantiles, tried, kept = empty(len(ints)), empty(len(ints)), empty(len(ints), type="int")
    moved, noise, step = empty(own.dim), empty(size), empty(size)
    kept[:] = ints
    call_closure(own.constrain, u, z, own.x)
    prior = call_closure(own.carry, own.x, z, own.wanted, quantiles, 1)
    ints[:] = kept
    for turn in range(select((prior > -math.inf) & (len(own.counts) > 0), _TRIES, 0)):
        moves_reals = (size > 0) & (turn % 3 > 0)
        moved[:], tried[:] = u[: own.dim], quantiles
        for i in range(size * moves_reals):
            noise[i] = random.normal()
            step[i] = total(own.factor[i, : i + 1] * noise[: i + 1])
            moved[own.reals[i]] += step[i]
        for _ in range(select(moves_reals, 0, 1 + int(own.numbers[0] * random.exponential()))):
            tried[own.counts[int(random.uniform() * len(own.counts))]] = random.uniform()
        call_closure(own.constrain, moved, z, own.x)
        carried = call_closure(own.carry, own.x, z, own.wanted, tried, 0)
        proposed = call_closure(own.density, moved, z) if carried > -math.inf else -math.inf
        log_ratio = select(abs(proposed) < math.inf, proposed - carried - present + prior, -math.inf)
        if -random.exponential() < log_ratio:
            u[: own.dim], quantiles[:], kept[:], present, prior = moved, tried, ints, proposed, carried
        ints[:] = kept
        if learns:
            own.numbers[1] += 1
            change = (exp(min(log_ratio, 0.0)) - _ACCEPTANCE) * min(1.0, 4 / sqrt(own.numbers[1]))
            if moves_reals:
                _adapt(own.factor, step, total(noise * noise), change)
            else:
                own.numbers[0] = min(max(own.numbers[0] * exp(change), 0.2), len(own.counts))
    return present
