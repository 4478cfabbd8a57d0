"""A jump of an int that takes a block of reals with it (Green, 2003, "Trans-dimensional MCMC").

The block's conditional is approximated by Laplace's method at both values of the int, and the block keeps its
standardised position. Where the conditional is normal, that is the same as integrating the block out.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from minippl.compiler.ir.arrays import Stored, empty, total
from minippl.compiler.ir.calls import call_closure, routine
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import eq, log, select, sqrt
from minippl.conditionals.updates.block import factorise
from minippl.conditionals.weights import pick
from minippl.library import random

FEW_VALUES = 8  # an int with more has its range cut into this many parts, which share a start for Newton
LARGEST_BLOCK = 64
# What warm-up counts for each lead. The last two are its changes by other updates, and its latest value.
SWEEPS, LOWEST, CHANGED, _LATEST = range(4)
_MOST_STEPS, _MOST_HALVINGS = 40, 30
_CLOSE_ENOUGH = 0.3  # the squared length of a last Newton step, in standard deviations
_SHARP = 1e3
_SWAPS, _ALONE = 0.5, 0.15  # shares of the tries


class Jumps(NamedTuple):
    gradient: Any
    lower: Any  # of all of z
    upper: Any
    leads: Any  # the places in z of the ints that jump
    starts: Any  # where each lead's block begins in `places`
    places: Any  # in u
    is_governed: Any  # for each of `places`: or else it only makes room for those that are
    governors: Any  # for each real, the place in z of its switch, or -1
    dormant: Any  # for each real, a bit for each value of its switch at which it affects no other
    anchors: Any  # [part of the range, real] is where Newton's method starts
    widths: Any  # likewise, the latest standard deviation given all else
    weights: Any  # for each of the first leads, how often to propose each part of its range
    peaks: Any  # likewise, the best value in each part, which gets half of its proposals
    usual: Any  # each lead's commonest value
    rates: Any  # the probability of trying each lead in a sweep: at its usual value, and at any other
    tallies: Any  # [count, lead]


@kernel
def _row(jumps: Jumps, z: Stored, lead: int, place: int) -> int:
    at = select(jumps.governors[place] >= 0, jumps.governors[place], lead)
    count = jumps.upper[at] - jumps.lower[at] + 1
    return (z[at] - jumps.lower[at]) * min(count, FEW_VALUES) // count


@kernel
def _factorise_at(gradient: int, u: Stored, z: Stored, block: Stored, slope: Stored, factor: Stored) -> None:
    """Where the density is not concave, the size of each real's own curvature has to do."""
    precision, moved = empty(len(block), len(block)), empty(len(u))
    for j in range(len(block)):
        present = u[block[j]]
        step = 1e-6 * (abs(present) + 0.01)
        u[block[j]] = present + step
        call_closure(gradient, u, z, moved)
        u[block[j]] = present
        for i in range(j, len(block)):
            precision[i, j] = (slope[i] - moved[block[i]]) / step
        if present == 0 and precision[j, j] > _SHARP:  # a corner, as a lasso prior has, if the slope stays so
            fall = precision[j, j] * step
            u[block[j]] = 1 / fall
            call_closure(gradient, u, z, moved)
            u[block[j]] = present
            if abs(slope[j] - moved[block[j]] - fall) < 0.1 * fall:
                precision[j, j] = 0.5 * fall * fall
    if not factorise(precision, factor):
        for i in range(len(block)):
            factor[i, :i] = 0.0
            factor[i, i] = sqrt(select(abs(precision[i, i]) > 1e-12, abs(precision[i, i]), 1.0))


@routine
def _newton_step(factor: Stored, slope: Stored, step: Stored) -> float:
    """Gives the step's squared length, in standard deviations."""
    for i in range(len(step)):
        step[i] = (slope[i] - total(factor[i, :i] * step[:i])) / factor[i, i]
    length = total(step * step)
    unwhiten(factor, step)
    return length


@kernel
def whiten(factor: Stored, point: Stored, mode: Stored, out: Stored) -> None:
    for i in range(len(out)):
        out[i] = total(factor[i:, i] * (point[i:] - mode[i:]))


@kernel
def unwhiten(factor: Stored, vector: Stored) -> None:
    for i in reversed(range(len(vector))):
        solved = vector[i] / factor[i, i]
        vector[i] = solved
        vector[:i] -= solved * factor[i, :i]


@routine
def approximate(gradient: int, u: Stored, z: Stored, block: Stored, mode: Stored, factor: Stored) -> float:
    """Climb from `mode`, and leave the mode there and the Cholesky factor of the precision in `factor`.

    The result is the log density at the mode, or minus infinity. The block's part of `u` is overwritten.
    """
    size, whole = len(block), empty(len(u))
    slope, step = empty(size), empty(size)
    step[:] = 0.0
    height, length, steps = -math.inf, math.inf, 0
    while steps < _MOST_STEPS and not length < _CLOSE_ENOUGH:
        found, halvings = -math.inf, 0
        while halvings < select(steps > 0, _MOST_HALVINGS, 1):
            for i in range(size):
                u[block[i]] = mode[i] + step[i]
            found = call_closure(gradient, u, z, whole)
            if found > height and found < math.inf:
                break
            step[:] = step * 0.3
            found, halvings = -math.inf, halvings + 1
        if found == -math.inf:
            return height
        for i in range(size):
            mode[i], slope[i] = u[block[i]], whole[block[i]]
        # The last factor will do if the step has risen as a parabola would.
        is_parabola = abs(found - height - 0.5 * length) < 0.1 * length
        if is_parabola:
            length = _newton_step(factor, slope, step)
        if not (is_parabola and length < _CLOSE_ENOUGH):
            _factorise_at(gradient, u, z, block, slope, factor)
            length = _newton_step(factor, slope, step)
        height, steps = found, steps + 1
    if length < _CLOSE_ENOUGH:
        mode[:] = mode + step
        height += 0.5 * length
    return height


@routine
def log_volume(factor: Stored) -> float:
    result = 0.0
    for i in range(len(factor)):
        result -= log(factor[i, i])
    return result


@routine
def _from_anchors(
    jumps: Jumps, u: Stored, z: Stored, lead: int, block: Stored, mode: Stored, factor: Stored, learns: int
) -> int:
    """The approximation must not depend on the block's present values, or the jump could not be reversed."""
    for i in range(len(block)):
        mode[i] = jumps.anchors[_row(jumps, z, lead, block[i]), block[i]]
    is_found = approximate(jumps.gradient, u, z, block, mode, factor) > -math.inf
    if learns:
        for i in range(len(block)):
            row = _row(jumps, z, lead, block[i])
            jumps.anchors[row, block[i]] = select(is_found, mode[i], 0.0)
            if is_found:
                jumps.widths[row, block[i]] = 1 / sqrt(total(factor[i, : i + 1] * factor[i, : i + 1]))
    return is_found


@kernel
def _propose(jumps: Jumps, j: int, z: Stored) -> float:
    """Give the lead another value. The result is the log of the backward over the forward probability."""
    lead = jumps.leads[j]
    least, count = jumps.lower[lead], jumps.upper[lead] - jumps.lower[lead] + 1
    if count <= FEW_VALUES:
        z[lead] = least + (z[lead] - least + 1 + int(random.uniform() * (count - 1))) % count
        return 0.0
    parts = min(count, jumps.weights.shape[1])
    weights = jumps.weights[j, :parts]
    old, new = (z[lead] - least) * parts // count, pick(weights, total(weights))
    backward = weights[old] * _chance(jumps, j, old, parts, z[lead])
    z[lead] = least + _first(new, parts, count) + int(random.uniform() * _width(new, parts, count))
    z[lead] = select(random.uniform() < 0.5, _peak(jumps, j, new, parts), z[lead])
    return log(backward / (weights[new] * _chance(jumps, j, new, parts, z[lead])))


@kernel
def _peak(jumps: Jumps, j: int, part: int, parts: int) -> int:
    """Kept within its part, as the range may have changed since it was found."""
    least, count = jumps.lower[jumps.leads[j]], jumps.upper[jumps.leads[j]] - jumps.lower[jumps.leads[j]] + 1
    first, stop = least + _first(part, parts, count), least + _first(part + 1, parts, count)
    return min(max(jumps.peaks[j, part], first), stop - 1)


@kernel
def _chance(jumps: Jumps, j: int, part: int, parts: int, value: int) -> float:
    """Of proposing a value, given its part."""
    count = jumps.upper[jumps.leads[j]] - jumps.lower[jumps.leads[j]] + 1
    return 0.5 / _width(part, parts, count) + select(value == _peak(jumps, j, part, parts), 0.5, 0.0)


def _first(part: Any, parts: Any, count: Any) -> Any:
    return (part * count + parts - 1) // parts


def _width(part: Any, parts: Any, count: Any) -> Any:
    return _first(part + 1, parts, count) - _first(part, parts, count)


@kernel
def _partner(jumps: Jumps, j: int) -> int:
    """Now and then the switch of a correlated real, with which the lead is to swap values. Else the lead."""
    lead, first, count = jumps.leads[j], jumps.starts[j], jumps.starts[j + 1] - jumps.starts[j]
    own = total(jumps.is_governed[first : first + count])
    at = first + own + int((count - own) * random.uniform() ** 3)  # the most correlated come first
    other = jumps.governors[jumps.places[at]] if count > own else -1
    other = select((other >= 0) & (random.uniform() < _SWAPS), other, lead)
    is_alike = (jumps.lower[other] == jumps.lower[lead]) & (jumps.upper[other] == jumps.upper[lead])
    return select(is_alike, other, lead)


@kernel
def _gather(jumps: Jumps, j: int, partner: int, z: Stored, block: Stored) -> int:
    """The same reals must be chosen on the way back, so only ints that stay as they are have a say."""
    lead, size, is_alone = jumps.leads[j], 0, random.uniform() < _ALONE
    for k in range(jumps.starts[j], jumps.starts[j + 1]):
        place = jumps.places[k]
        governor = select(jumps.governors[place] >= 0, jumps.governors[place], lead)
        is_moving = (jumps.is_governed[k] != 0) | ((governor == partner) & (partner != lead))
        is_dormant = (governor != lead) & ((jumps.dormant[place] >> _row(jumps, z, lead, place) & 1) != 0)
        if is_moving or not (is_alone or is_dormant):
            block[size] = place
            size += 1
    return size


def _rate(jumps: Jumps, j: Any, z: Stored) -> Any:
    return select(eq(z[jumps.leads[j]], jumps.usual[j]), jumps.rates[0, j], jumps.rates[1, j])


@kernel
def _jump(jumps: Jumps, j: int, u: Stored, z: Stored, present: float, learns: int) -> float:
    """Gives the log density afterwards."""
    lead, partner, room = jumps.leads[j], _partner(jumps, j), empty(LARGEST_BLOCK, type="int")
    before, partner_before = z[lead], z[partner]
    size = _gather(jumps, j, partner, z, room)
    if partner != lead and before == partner_before:
        return present
    block, kept, mode, factor = room[:size], empty(size), empty(size), empty(size, size)
    standard, whole, proposed = empty(size), empty(len(u)), -math.inf
    for i in range(size):
        kept[i] = u[block[i]]
    log_ratio = -present - log(_rate(jumps, j, z))
    if _from_anchors(jumps, u, z, lead, block, mode, factor, learns):
        whiten(factor, kept, mode, standard)
        log_ratio -= log_volume(factor)
        if partner == lead:
            log_ratio += _propose(jumps, j, z)
        else:
            z[lead], z[partner] = partner_before, before
        if _from_anchors(jumps, u, z, lead, block, mode, factor, learns):
            unwhiten(factor, standard)
            for i in range(size):
                u[block[i]] = mode[i] + standard[i]
            proposed = call_closure(jumps.gradient, u, z, whole)
            log_ratio += log_volume(factor) + log(_rate(jumps, j, z))
    is_taken = (proposed < math.inf) & (-random.exponential() < proposed + log_ratio)
    if not is_taken:
        z[lead], z[partner] = before, partner_before
        for i in range(size):
            u[block[i]] = kept[i]
    return select(is_taken, proposed, present)


@kernel
def jump_each(u: Stored, z: Stored, present: float, learns: int, jumps: Jumps, dim: int) -> float:
    """Takes and gives the log density."""
    leads, tallies = jumps.leads, jumps.tallies
    for j in range(len(leads) * learns):
        tallies[SWEEPS, j] += 1
        tallies[LOWEST, j] += z[leads[j]] == jumps.lower[leads[j]]
        tallies[CHANGED, j] += z[leads[j]] != tallies[_LATEST, j]
    for j in range(len(leads)):
        is_in_range = (z[leads[j]] >= jumps.lower[leads[j]]) & (z[leads[j]] <= jumps.upper[leads[j]])
        if is_in_range and random.uniform() < _rate(jumps, j, z):
            present = _jump(jumps, j, u[:dim], z, present, learns)
    for j in range(len(leads) * learns):
        tallies[_LATEST, j] = z[leads[j]]
    return present


@kernel
def _best_within(gradient: int, u: Stored, z: Stored, lead: int, first: int, stop: int) -> None:
    """Move the lead uphill by ever shorter steps."""
    slope, step = empty(len(u)), stop - first
    height = call_closure(gradient, u, z, slope)
    while step > 1:
        step, centre = (step + 1) // 2, z[lead]
        for sign in (-1, 1):
            best, z[lead] = z[lead], min(max(centre + sign * step, first), stop - 1)
            found = call_closure(gradient, u, z, slope)
            z[lead], height = select(found > height, z[lead], best), select(found > height, found, height)


@kernel
def profile(jumps: Jumps, j: int, u: Stored, z: Stored, block: Stored, out: Stored) -> None:
    """A row of `out` gets the log mass of each part's peak, the density at its mode, and the mode."""
    size, lead = len(block), jumps.leads[j]
    least, count = jumps.lower[lead], jumps.upper[lead] - jumps.lower[lead] + 1
    start, factor = empty(size), empty(size, size)
    for i in range(size):
        start[i] = u[block[i]]
    for k in range(len(out)):
        first, stop = least + _first(k, len(out), count), least + _first(k + 1, len(out), count)
        z[lead], out[k, 2:] = first + (stop - first) // 2, start
        out[k, 1] = approximate(jumps.gradient, u, z, block, out[k, 2:], factor)
        if stop > first + 1 and out[k, 1] > -math.inf:
            _best_within(jumps.gradient, u, z, lead, first, stop)
            out[k, 1] = approximate(jumps.gradient, u, z, block, out[k, 2:], factor)
        out[k, 0], jumps.peaks[j, k] = -math.inf, z[lead]
        if out[k, 1] > -math.inf:
            out[k, 0], start[:] = out[k, 1] + log_volume(factor), out[k, 2:]
