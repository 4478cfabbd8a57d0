"""Exact draws of ints with finite ranges, by weighing every value."""

from __future__ import annotations

import math
from typing import Any

from minippl.conditionals.scores import CHAINED, MANY_CHANGED, ONE_CHANGED
from minippl.conditionals.updates.steps import Site
from minippl.ir.arrays import Stored, empty
from minippl.ir.calls import call_closure, routine
from minippl.ir.kernel import kernel
from minippl.ir.ops import exp, select
from minippl.library import random

_FAINTEST = 1e-100  # a step this unlikely may depend on paths that have underflowed


def _usable(score: Any) -> Any:
    return select(score < math.inf, score, -math.inf)  # NaN and infinity count as impossible


@kernel
def weigh_one(score: int, site: Site, unit: int, out: Stored, weights: Stored) -> None:
    """Fill `weights` with the log density of each value in one unit's range."""
    present = site.values[unit]
    for k in range(site.upper[unit] - site.lower[unit] + 1):
        site.values[unit], out[unit] = site.lower[unit] + k, 0.0
        shared = call_closure(score, site.x, site.z, out, ONE_CHANGED, 0)
        weights[k] = _usable(shared + out[unit])
    site.values[unit] = present


@kernel
def _exponentiate(weights: Stored) -> float:
    """From logs to weights of which the greatest is 1. The result is their sum: NaN if none is possible."""
    highest, mass = -math.inf, 0.0
    for k in range(len(weights)):
        highest = max(highest, weights[k])
    for k in range(len(weights)):
        weight = exp(weights[k] - highest)
        weights[k] = weight
        mass += weight
    return mass


@kernel
def _pick(weights: Any, mass: float) -> int:
    spot, reached, chosen = random.uniform() * mass, 0.0, 0
    for k in range(len(weights) - 1):
        reached += weights[k]
        chosen += select(reached < spot, 1, 0)
    return chosen


@routine
def _draw_each(score: int, site: Site, members: Stored, out: Stored, most: int) -> None:
    weights = empty(most)
    for j in range(len(members)):
        unit = members[j]
        own = weights[: site.upper[unit] - site.lower[unit] + 1]
        weigh_one(score, site, unit, out, own)
        mass = _exponentiate(own)
        if mass > 0:
            site.values[unit] = site.lower[unit] + _pick(own, mass)


@kernel
def _weigh_together(score: int, is_uniform: int, site: Site, members: Stored, table: Stored) -> int:
    """Fill the table's row k with the scores of every member's k-th value. It fails if a call rejects."""
    kept, succeeds = empty(len(members), type="int"), 1
    if not is_uniform:
        for j in range(len(members)):
            kept[j] = site.values[members[j]]
    for k in range(len(table)):
        table[k] = 0.0
        if not is_uniform:
            for j in range(len(members)):
                site.values[members[j]] = min(site.lower[members[j]] + k, site.upper[members[j]])
        shared = call_closure(score, site.x, site.z, table[k], MANY_CHANGED, site.lower[0] + k)
        succeeds = succeeds & (shared > -math.inf)
    if not is_uniform:
        for j in range(len(members)):
            site.values[members[j]] = kept[j]
    return succeeds


@kernel
def _draw_columns(table: Stored, site: Site, members: Stored, work: Stored) -> None:
    """Every loop runs along the units, so that it is vectorised. Other colours' columns are passed over."""
    count, highest, spots, chosen = table.shape[1], work[0], work[1], work[2]
    highest[:] = -math.inf
    for k in range(len(table)):
        for i in range(count):
            value = select(site.lower[i] + k <= site.upper[i], _usable(table[k, i]), -math.inf)
            table[k, i], highest[i] = value, max(highest[i], value)
    spots[:], chosen[:] = 0.0, 0.0
    for k in range(len(table)):
        for i in range(count):
            reached = spots[i] + exp(table[k, i] - highest[i])
            table[k, i], spots[i] = reached, reached
    for j in range(len(members)):
        spots[members[j]] *= random.uniform()
    for k in range(len(table) - 1):
        for i in range(count):
            chosen[i] += select(table[k, i] < spots[i], 1.0, 0.0)
    for j in range(len(members)):
        unit = members[j]
        if highest[unit] > -math.inf:
            site.values[unit] = site.lower[unit] + int(chosen[unit])


@kernel
def enumerate_units(_: float, score: int, uniform: int, site: Site, table: Stored, work: Stored) -> None:
    """`uniform` is 0, or a score function that gives one value to all units at once."""
    for colour in range(len(site.starts) - 1):
        members = site.members[site.starts[colour] : site.starts[colour + 1]]
        together = select(uniform != 0, uniform, score)
        if len(members) > 1 and _weigh_together(together, uniform, site, members, table):
            _draw_columns(table, site, members, work)
        else:
            _draw_each(score, site, members, work[0], len(table))


@kernel
def sample_chain(_: float, score: int, site: Site, table: Stored) -> None:
    """Forward filtering and backward sampling, for units with one range that each touch only their neighbours.

    `table[a, b, t]` gets the terms that end at unit t, while the even units are at a and the odd ones at b.
    """
    states, count, least = len(table), table.shape[2], site.lower[0]
    kept, succeeds = empty(count, type="int"), 1
    kept[:] = site.values
    for a in range(states):
        for b in range(states):
            for t in range(count):
                site.values[t], table[a, b, t] = least + select(t & 1, b, a), 0.0
            shared = call_closure(score, site.x, site.z, table[a, b], CHAINED, 0)
            succeeds = succeeds & (shared > -math.inf)
    site.values[:] = kept
    forward = empty(count, states)
    if succeeds and _filter(table, forward):
        weights = empty(states)
        for t in reversed(range(count)):
            mass, following = 0.0, site.values[min(t + 1, count - 1)] - least
            for k in range(states):
                weights[k] = forward[t, k] * (_link(table, t + 1, k, following) if t + 1 < count else 1.0)
                mass += weights[k]
            site.values[t] = least + _pick(weights, mass)
    else:
        _draw_each(score, site, site.members, table[0, 0], states)


def _link(table: Stored, t: Any, earlier: Any, present: Any) -> Any:
    return table[select(t & 1, earlier, present), select(t & 1, present, earlier), t]


@kernel
def _filter(table: Stored, forward: Stored) -> int:
    """Turn the table into weights and fill `forward`. It fails where a weight could underflow."""
    states, count = len(table), table.shape[2]
    highest, faint = empty(count), 0
    highest[:] = -math.inf
    for pair in range(states * states):
        row = table[pair // states, pair % states]
        for t in range(count):
            highest[t] = max(highest[t], _usable(row[t]))
    for pair in range(states * states):
        row = table[pair // states, pair % states]
        for t in range(count):
            row[t] = exp(_usable(row[t]) - highest[t])
    scale = 1.0
    for t in range(count):
        mass = 0.0
        for k in range(states):
            reaching = 0.0
            for earlier in range(states):
                before = forward[t - 1, earlier] if t > 0 else select(earlier == 0, 1.0, 0.0)
                reaching += before * _link(table, t, earlier, k)
            forward[t, k] = reaching * scale
            mass += reaching * scale
        scale = 1 / mass
        faint += select(mass > _FAINTEST, 0, 1)
    return faint == 0
