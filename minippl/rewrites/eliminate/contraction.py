"""The kernels that follow a schedule: the log of the sum with each row's expected count, and the exact draw.

They know nothing of the model. The trees are summed as scaled numbers. The pass back shows whether anything
that underflowed could have mattered, and then they are summed again as logs.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from minippl.compiler.ir import arrays
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import exp, log, log1p, select
from minippl.conditionals.weights import LOWEST, pick
from minippl.rewrites.eliminate.schedule import Kept, Lanes, Schedule, Trees

_FAINTEST = -690.0  # a potential's entries are raised to this log, so that no path is cut unseen
_MOST_SENSITIVE = 1e250  # a derivative by a slot, beyond which an error of 1e-300 in it might show


@kernel
def _add_rows(logs: Stored, plan: Schedule) -> None:
    first = plan.row_count - plan.sums.shape[1]
    for i in range(plan.sums.shape[1]):
        logs[first + i] = logs[plan.sums[0, i]] + logs[plan.sums[1, i]]


@kernel
def _sum_scaled(logs: Stored, trees: Trees, slots: Stored, expected: Stored) -> float:
    """`expected` gets the count of each potential's slot. The result is NaN if it cannot be trusted."""
    count, products, shifts = len(trees.rows), trees.products, arrays.empty(len(trees.rows))
    own, shares = slots[1 : 1 + count], expected[1 : 1 + count]
    for i in range(count):
        own[i] = logs[trees.rows[i]]
    for table in range(len(trees.potentials) - 1):
        i, stop, largest = trees.potentials[table] - 1, trees.potentials[table + 1] - 1, LOWEST
        for j in range(i, stop):
            largest = max(largest, own[j])
        while i < stop:
            shifts[i], i = largest, i + 1
    for i in range(count):
        own[i] = select(own[i] > -math.inf, exp(max(own[i] - shifts[i], _FAINTEST)), 0.0)
    slots[0], expected[:] = 1.0, 0.0
    total, start, scales = 0.0, 1 + count, arrays.empty(len(trees.scalings))
    for s in range(len(scales)):
        first, stop = trees.scalings[s, 0], trees.scalings[s, 1]
        for slot in range(start, stop):
            i, end, value = trees.bounds[slot], trees.bounds[slot + 1], 0.0
            while i < end:  # most sums are too short for vectors to pay
                value, i = value + slots[products[0, i]] * slots[products[1, i]], i + 1
            slots[slot] = value
        largest = 1e-300
        for i in range(first, stop):
            largest = max(largest, slots[i])
        slots[first:stop] = slots[first:stop] * (1 / largest)
        scales[s], start = largest, stop
    for s in range(len(scales)):
        total += trees.scalings[s, 2] * log(scales[s])
    for i in range(trees.totals.shape[1]):
        total += trees.totals[1, i] * log(slots[trees.totals[0, i]])
    for i in range(trees.totals.shape[1]):
        expected[trees.totals[0, i]] = trees.totals[1, i] / slots[trees.totals[0, i]]
    for s in reversed(range(len(scales))):
        first, stop = trees.scalings[s, 0], trees.scalings[s, 1]
        start = select(s > 0, trees.scalings[max(s - 1, 0), 1], 1 + count)
        for slot in reversed(range(start, stop)):
            i, end, derivative = trees.bounds[slot], trees.bounds[slot + 1], expected[slot]
            if (derivative * slots[slot] < trees.negligible) & (slots[slot] > 1 / _MOST_SENSITIVE):
                end = i
            derivative = derivative / scales[s] if slot >= first else derivative
            while i < end:
                left, right, i = products[0, i], products[1, i], i + 1
                expected[left] += derivative * slots[right]
                expected[right] += derivative * slots[left]
    is_safe = arrays.total(expected[1:]) < _MOST_SENSITIVE
    for i in range(count):
        share = shares[i] * own[i]
        shares[i] = share
        total += select(share > 0, share * shifts[i], 0.0)
    return select(is_safe, total, math.nan)


@kernel
def _sum_logs(logs: Stored, trees: Trees, slots: Stored, expected: Stored) -> float:
    count, products, total = len(trees.rows), trees.products, 0.0
    slots[0], slots[1 + count :], expected[:] = 0.0, -math.inf, 0.0
    for i in range(count):
        slots[1 + i] = logs[trees.rows[i]]
    for i in range(products.shape[1]):
        before, term = slots[products[2, i]], slots[products[0, i]] + slots[products[1, i]]
        if term > -math.inf:
            slots[products[2, i]] = max(before, term) + log1p(exp(-abs(before - term)))
    for i in range(trees.totals.shape[1]):
        total += trees.totals[1, i] * slots[trees.totals[0, i]]
        expected[trees.totals[0, i]] = float(trees.totals[1, i])
    for i in reversed(range(products.shape[1])):
        left, right, out = products[0, i], products[1, i], products[2, i]
        if expected[out] > 0:
            share = expected[out] * exp(slots[left] + slots[right] - slots[out])
            expected[left] += share
            expected[right] += share
    return total


class _Summed(NamedTuple):
    total: Any
    slots: Any
    are_logs: Any
    expected: Any


@kernel
def _sum_trees(logs: Stored, trees: Trees) -> _Summed:
    slots, expected = arrays.empty(len(trees.ranks)), arrays.empty(len(trees.ranks))
    total = _sum_scaled(logs, trees, slots, expected)
    are_logs = total != total
    if are_logs:
        total = _sum_logs(logs, trees, slots, expected)
    return _Summed(total, slots, are_logs, expected)


@kernel
def _weigh_lanes(logs: Stored, rows: Stored, strides: Stored) -> Any:
    """The weight of each value in each lane, with the lanes' totals and log scales."""
    terms, values, count = rows.shape
    weights, largest, totals = arrays.zeros(values, count), arrays.full(LOWEST, count), arrays.zeros(count)
    for k in range(values):
        for term in range(terms):
            first, stride = rows[term, k, 0], strides[term, k]
            if stride == 0:
                weights[k] += logs[first]
            elif stride == 1:
                weights[k] += logs[first : first + count]
            else:
                for i in range(count):
                    weights[k, i] += logs[rows[term, k, i]]
        for i in range(count):
            largest[i] = max(largest[i], weights[k, i])
    for k in range(values):
        for i in range(count):
            weight = exp(weights[k, i] - largest[i])
            weights[k, i] = weight
            totals[i] += weight
    return weights, totals, largest


def _view(array: Stored, start: Any, *shape: Any) -> Stored:
    return Stored(array.buffer, shape, array.offset + start)


@kernel
def _sum_lanes(logs: Stored, counts: Stored, lanes: Lanes) -> float:
    total, row, column, lane = 0.0, 0, 0, 0
    for g in range(len(lanes.groups)):
        terms, values, count = lanes.groups[g, 0], lanes.groups[g, 1], lanes.groups[g, 2]
        rows, strides = (
            _view(lanes.rows, row, terms, values, count),
            _view(lanes.columns, column, terms, values),
        )
        weights, shares, largest = _weigh_lanes(logs, rows, strides)
        for i in range(count):
            total += lanes.copies[lane + i] * (log(shares[i]) + largest[i])
            shares[i] = lanes.copies[lane + i] / shares[i]
        for k in range(values):
            whole = 0.0
            for i in range(count):
                weight = weights[k, i] * shares[i]
                weights[k, i] = weight
                whole += weight
            for term in range(terms):
                first, stride = rows[term, k, 0], strides[term, k]
                if stride == 0:
                    counts[first] += whole
                elif stride == 1:
                    counts[first : first + count] += weights[k]
                else:
                    for i in range(count):
                        counts[rows[term, k, i]] += weights[k, i]
        row, column, lane = row + terms * values * count, column + terms * values, lane + count
    return total


@kernel
def _look_up(logs: Stored, counts: Stored, z: Stored, kept: Kept) -> float:
    total = 0.0
    for table in range(len(kept.offsets)):
        place = kept.offsets[table]
        for i in range(kept.elements.shape[1]):
            place += z[kept.elements[table, i]] * kept.strides[table, i]
        row = kept.rows[min(max(place, 0), len(kept.rows) - 1)]
        total += logs[row]
        counts[row] += 1.0
    return total


@kernel
def contract(logs: Stored, counts: Stored, z: Stored, plan: Schedule) -> float:
    """`counts` gets how often each row is expected to be a term, which is the derivative by its log."""
    _add_rows(logs, plan)
    counts[: plan.row_count] = 0.0
    total, _, _, expected = _sum_trees(logs, plan.trees)
    for i in range(len(plan.trees.rows)):
        counts[plan.trees.rows[i]] += expected[1 + i]
    total += _sum_lanes(logs, counts, plan.lanes)
    total += _look_up(logs, counts, z, plan.kept)
    for i in range(len(plan.constants)):
        total += plan.constants[i, 1] * logs[plan.constants[i, 0]]
        counts[plan.constants[i, 0]] += float(plan.constants[i, 1])
    first = plan.row_count - plan.sums.shape[1]
    for i in reversed(range(plan.sums.shape[1])):
        count = counts[first + i]
        counts[plan.sums[0, i]] += count
        counts[plan.sums[1, i]] += count
    return select(total < math.inf, total, -math.inf)


@kernel
def _draw_trees(logs: Stored, z: Stored, lower: Stored, trees: Trees) -> None:
    """From each total down, one of a slot's products is picked, and then the same in its two factors."""
    _, slots, are_logs, _ = _sum_trees(logs, trees)
    products, waiting = trees.products, arrays.empty(len(slots), type="int")
    for c in range(len(trees.components)):
        waiting[0], count = trees.components[c, 0], 1
        while count > 0:
            slot, count = waiting[count - 1], count - 1
            chosen, stop = trees.bounds[slot], trees.bounds[slot + 1]
            if stop > chosen + 1:
                weights, total, i = arrays.empty(stop - chosen), 0.0, chosen
                while i < stop:
                    left, right = slots[products[0, i]], slots[products[1, i]]
                    weight = exp(left + right - slots[slot]) if are_logs else left * right
                    weights[i - chosen], total, i = weight, total + weight, i + 1
                chosen += pick(weights, total)
            for side in (0, 1):
                waiting[count] = products[side, chosen]
                count += products[side, chosen] > len(trees.rows)
            if trees.ranks[slot] >= 0:
                element = trees.elements[trees.components[c, 1] + trees.ranks[slot]]
                if element >= 0:
                    z[element] = lower[element] + products[3, chosen]


@kernel
def _draw_lanes(logs: Stored, z: Stored, lower: Stored, lanes: Lanes) -> None:
    row, column, digit, user = 0, 0, 0, 0
    for g in range(len(lanes.groups)):
        terms, values, count, users = (
            lanes.groups[g, 0],
            lanes.groups[g, 1],
            lanes.groups[g, 2],
            lanes.groups[g, 3],
        )
        rows, strides = (
            _view(lanes.rows, row, terms, values, count),
            _view(lanes.columns, column, terms, values),
        )
        weights, totals, _ = _weigh_lanes(logs, rows, strides)
        for i in range(user, user + users):
            element, lane = lanes.elements[i, 0], lanes.elements[i, 1]
            z[element] = (
                lower[element] + lanes.digits[digit + pick(weights[:, lane], totals[lane]) * count + lane]
            )
        row, column = row + terms * values * count, column + terms * values
        digit, user = digit + values * count, user + users


@kernel
def draw(logs: Stored, z: Stored, plan: Schedule) -> None:
    _add_rows(logs, plan)
    _draw_trees(logs, z, plan.lower, plan.trees)
    _draw_lanes(logs, z, plan.lower, plan.lanes)
    for i in range(len(plan.fixed)):
        z[plan.fixed[i, 0]] = plan.fixed[i, 1]
