"""Exact draws of ints with finite ranges, by weighing every value."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir.arrays import Stored, empty
from minippl.compiler.ir.calls import call_closure, routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, select
from minippl.conditionals.scores import MANY_CHANGED, ONE_CHANGED
from minippl.conditionals.updates.steps import Site
from minippl.conditionals.weights import normalise, pick
from minippl.library import random


def _usable(score: Any) -> Any:
    return select(score < math.inf, score, -math.inf)  # NaN and infinity count as impossible


@kernel
def weigh_one(score: int, site: Site, unit: int, out: Stored, weights: Stored) -> None:
    """Fill `weights` with the log density of each value in one unit's range."""
    present = site.values[unit]
    for k in range(site.upper[unit] - site.lower[unit] + 1):
        site.values[unit], out[unit] = site.lower[unit] + k, 0.0
        shared = call_closure(score, site.x, site.z, out, ONE_CHANGED, unit)
        weights[k] = _usable(shared + out[unit])
    site.values[unit] = present


@routine
def _draw_each(score: int, site: Site, members: Stored, out: Stored, most: int) -> None:
    weights = empty(most)
    for j in range(len(members)):
        unit = members[j]
        own = weights[: site.upper[unit] - site.lower[unit] + 1]
        weigh_one(score, site, unit, out, own)
        if normalise(own, own) > -math.inf:
            site.values[unit] = site.lower[unit] + pick(own, 1.0)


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
        candidate = select(is_uniform != 0, site.lower[0] + k, members[0])
        shared = call_closure(score, site.x, site.z, table[k], MANY_CHANGED, candidate)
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
def enumerate_in_turn(_: float, score: int, site: Site, table: Stored, work: Stored) -> None:
    """For units that all share terms. One call scores them all, so that of the present values is reused."""
    known, shares, weights = work[0], empty(len(table)), empty(len(table))
    known[:] = 0.0
    shared = call_closure(score, site.x, site.z, known, ONE_CHANGED, site.members[0])
    for j in range(len(site.members)):
        unit = site.members[j]
        least, count = site.lower[unit], site.upper[unit] - site.lower[unit] + 1
        present = site.values[unit] - least
        for k in range(count):
            if k == present:
                shares[k], table[k] = shared, known
            else:
                site.values[unit], table[k] = least + k, 0.0
                shares[k] = call_closure(score, site.x, site.z, table[k], ONE_CHANGED, unit)
            weights[k] = _usable(shares[k] + table[k, unit])
        if normalise(weights[:count], weights[:count]) > -math.inf:
            present = pick(weights[:count], 1.0)
        site.values[unit], shared, known[:] = least + present, shares[present], table[present]
