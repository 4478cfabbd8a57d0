"""The kernels that follow a schedule: the log of the sum with each row's expected count, and the exact draw.

They know nothing of the model. The trees are summed as scaled numbers. The pass back shows whether anything
that underflowed could have mattered, and then they are summed again as logs. A slot is one
number, or else has one for each lane; the same code serves both.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from minippl.compiler.ir import arrays, builder
from minippl.compiler.ir.arrays import Stored, elementwise, flat
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.nodes import REAL
from minippl.compiler.ir.ops import exp, log, log1p, maximum, select
from minippl.conditionals.weights import LOWEST, normalise, pick
from minippl.library.random import uniform
from minippl.rewrites.eliminate.schedule import WIDTH, Kept, Lanes, Schedule, Trees

_FAINTEST = -690.0  # a potential's entries are raised to this log, so that no path is cut unseen
_MOST_SENSITIVE = 1e250  # a derivative by a slot, beyond which an error of 1e-300 in it might show
_FAR_FROM_UNDERFLOW = 1e-150  # even in a product of two
_FEW_PRODUCTS = 4  # of a slot, which cost less than a loop of its own


@kernel
def _add_rows(logs: Stored, plan: Schedule) -> None:
    """A running sum stays in a register."""
    lefts, rights, sums = plan.sums[0], plan.sums[1], logs[plan.row_count - plan.sums.shape[1] :]
    for run in range(len(plan.runs)):
        i, stop = plan.runs[run, 0], plan.runs[run, 1]
        last = logs[lefts[i]]
        if plan.runs[run, 2]:
            while i < stop:
                last += logs[rights[i]]
                sums[i], i = last, i + 1
        while i < stop:
            sums[i], i = logs[lefts[i]] + logs[rights[i]], i + 1


@kernel
def _share_rows(counts: Stored, plan: Schedule) -> None:
    lefts, rights, sums = plan.sums[0], plan.sums[1], counts[plan.row_count - plan.sums.shape[1] :]
    for run in reversed(range(len(plan.runs))):
        start, i, count = plan.runs[run, 0], plan.runs[run, 1], 0.0
        if plan.runs[run, 2]:
            while i > start:
                count, i = count + sums[i - 1], i - 1
                counts[rights[i]] += count
            counts[lefts[start]] += count
        while i > start:
            count, i = sums[i - 1], i - 1
            left, right = lefts[i], rights[i]
            counts[left] += count
            counts[right] += count


def _lane_shape(trees: Trees) -> tuple[int, ...]:
    return (WIDTH,) * (trees.rows.ndim - 1)


def _by_slot(array: Stored, trees: Trees) -> Stored:
    """With the number of lanes known while compiling."""
    return Stored(array.buffer, (array.shape[0], *_lane_shape(trees)))


def _spare_slot(trees: Trees) -> Stored:
    shape = _lane_shape(trees)
    return arrays.empty(*shape) if shape else Stored(builder.cell(REAL), ())


def _lane(array: Stored, lane: Any) -> Stored:
    found: Stored = array[:, lane] if array.ndim > 1 else array
    return found


@kernel
def _set_potentials(logs: Stored, trees: Trees, slots: Stored) -> float:
    """Each is divided by its largest entry. Gives the log of all that was taken out."""
    rows, uses, own = _by_slot(trees.rows, trees), _by_slot(trees.uses, trees), slots[1 : 1 + len(trees.rows)]
    largest, total, entries = _spare_slot(trees), _spare_slot(trees), flat(own)
    total[()] = 0.0
    for table in range(len(uses)):
        i, j, stop = trees.potentials[table], trees.potentials[table], trees.potentials[table + 1]
        largest[()] = LOWEST
        while i < stop:  # most tables and sums are too short for vectors to pay
            own[i] = elementwise(logs.at, rows[i])
            largest[()], i = elementwise(maximum, largest[()], own[i]), i + 1
        while j < stop:
            own[j] -= largest[()]
            j += 1
        total[()] += largest[()] * uses[table]
    for i in range(len(entries)):
        entries[i] = select(entries[i] > -math.inf, exp(max(entries[i], _FAINTEST)), 0.0)
    return arrays.total(total[()])


@kernel
def _pass_on(trees: Trees, slots: Stored, scales: Stored) -> float:
    products, value, start = trees.products, _spare_slot(trees), 1 + len(trees.rows)
    slots[0] = 1.0
    for s in range(len(scales)):
        first, stop = trees.scalings[s, 0], trees.scalings[s, 1]
        for slot in range(start, stop):
            i, end = trees.bounds[slot], trees.bounds[slot + 1]
            value[()] = slots[products[0, i]] * slots[products[1, i]]
            while i + 1 < end:
                i += 1
                value[()] += slots[products[0, i]] * slots[products[1, i]]
            slots[slot] = value[()]
        value[()], start = 1e-300, stop
        for i in range(first, stop):
            value[()] = elementwise(maximum, value[()], slots[i])
        scales[s] = 1 / value[()]
        for i in range(first, stop):
            slots[i] = slots[i] * scales[s]
    totals = arrays.empty(len(trees.totals), *_lane_shape(trees))
    for i in range(len(totals)):
        totals[i] = slots[trees.totals[i]]
    found = arrays.total(flat(_by_slot(trees.copies, trees)) * elementwise(log, flat(totals)))
    return found - arrays.total(flat(_by_slot(trees.scaled, trees)) * elementwise(log, flat(scales)))


@kernel
def _pass_back(trees: Trees, slots: Stored, scales: Stored, expected: Stored) -> Any:
    """`expected` gets the count of each potential's slot. The result is whether it can be trusted."""
    products, derivative, count = trees.products, _spare_slot(trees), len(trees.rows)
    expected[:] = 0.0
    for i in range(len(trees.totals)):
        expected[trees.totals[i]] += _by_slot(trees.copies, trees)[i] / slots[trees.totals[i]]
    for s in reversed(range(len(scales))):
        first, stop = trees.scalings[s, 0], trees.scalings[s, 1]
        for slot in reversed(range(select(s > 0, trees.scalings[max(s - 1, 0), 1], 1 + count), stop)):
            i, end, derivative[()] = trees.bounds[slot], trees.bounds[slot + 1], expected[slot]
            if slots.ndim == 1 and end > i + _FEW_PRODUCTS:
                is_idle = (derivative[()] * slots[slot] < trees.negligible) & (
                    slots[slot] > 1 / _MOST_SENSITIVE
                )
                end = select(is_idle, i, end)
            if slot >= first:
                derivative[()] = derivative[()] * scales[s]
            while i < end:
                left, right, i = products[0, i], products[1, i], i + 1
                expected[left] += derivative[()] * slots[right]
                expected[right] += derivative[()] * slots[left]
    is_safe, shares = arrays.total(expected[1:]) < _MOST_SENSITIVE, flat(expected[1 : 1 + count])
    shares[:] = shares * flat(slots[1 : 1 + count])
    return is_safe


@kernel
def _sum_logs(logs: Stored, trees: Trees, lane: int, slots: Stored, expected: Stored) -> float:
    """For one lane."""
    count, products, copies, total = len(trees.rows), trees.products, _lane(trees.copies, lane), 0.0
    slots[0], slots[1 + count :], expected[:] = 0.0, -math.inf, 0.0
    for i in range(count):
        slots[1 + i] = logs[_lane(trees.rows, lane)[i]]
    for i in range(products.shape[1]):
        before, term = slots[products[2, i]], slots[products[0, i]] + slots[products[1, i]]
        if term > -math.inf:
            slots[products[2, i]] = max(before, term) + log1p(exp(-abs(before - term)))
    for i in range(len(copies)):
        total += copies[i] * slots[trees.totals[i]]
        expected[trees.totals[i]] += copies[i]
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
def _sum_trees(logs: Stored, trees: Trees, needs_counts: bool) -> _Summed:
    slots, expected, scales = (
        arrays.empty(len(each), *_lane_shape(trees)) for each in (trees.ranks, trees.ranks, trees.scalings)
    )
    total, are_logs = _set_potentials(logs, trees, slots) + _pass_on(trees, slots, scales), False
    if needs_counts or arrays.total(elementwise(_is_faint, flat(slots))) > 0:
        are_logs = not _pass_back(trees, slots, scales, expected)
    if are_logs or total != total:
        total, are_logs = 0.0, True
        for lane in range(math.prod(_lane_shape(trees))):
            total += _sum_logs(logs, trees, lane, _lane(slots, lane), _lane(expected, lane))
    return _Summed(total, slots, are_logs, expected)


def _is_faint(value: Any) -> Any:
    return select(value > _FAR_FROM_UNDERFLOW, 0.0, 1.0)


@kernel
def _add_terms(logs: Stored, rows: Stored, strides: Stored, out: Stored) -> None:
    shared = 0.0
    for term in range(len(rows)):
        if strides[term] == 0:
            shared += logs[rows[term, 0]]
    out[:] = shared
    for term in range(len(rows)):
        if strides[term] == 1:
            out[:] += logs[rows[term, 0] : rows[term, 0] + len(out)]
        elif strides[term] != 0:
            for i in range(len(out)):
                out[i] += logs[rows[term, i]]


@kernel
def _share_terms(counts: Stored, rows: Stored, strides: Stored, shares: Stored, whole: float) -> None:
    for term in range(len(rows)):
        first = rows[term, 0]
        if strides[term] == 0:
            counts[first] += whole
        elif strides[term] == 1:
            counts[first : first + len(shares)] += shares
        else:
            for i in range(len(shares)):
                counts[rows[term, i]] += shares[i]


@kernel
def _weigh_lanes(logs: Stored, rows: Stored, strides: Stored) -> Any:
    """The weight of each value in each lane, with the lanes' totals and log scales."""
    _, values, count = rows.shape
    weights, largest, totals = arrays.empty(values, count), arrays.full(LOWEST, count), arrays.zeros(count)
    for k in range(values):
        _add_terms(logs, rows[:, k], strides[:, k], weights[k])
        for i in range(count):
            largest[i] = max(largest[i], weights[k, i])
    for k in range(values):
        for i in range(count):
            weight = exp(weights[k, i] - largest[i])
            weights[k, i] = weight
            totals[i] += weight
    return weights, totals, largest


@kernel
def _weigh_values(logs: Stored, rows: Stored, strides: Stored) -> Any:
    """The chances of a variable that runs alone, and the log of their total."""
    chances = arrays.empty(rows.shape[1])
    _add_terms(logs, rows, strides, chances)
    return chances, normalise(chances, chances)


def _view(array: Stored, start: Any, *shape: Any) -> Stored:
    return Stored(array.buffer, shape, array.offset + start)


@kernel
def _sum_group(logs: Stored, counts: Stored, rows: Stored, strides: Stored, copies: Stored) -> float:
    (weights, shares, largest), total = _weigh_lanes(logs, rows, strides), 0.0
    for i in range(len(shares)):
        total += copies[i] * (log(shares[i]) + largest[i])
        shares[i] = copies[i] / shares[i]
    for k in range(len(weights)):
        whole = 0.0
        for i in range(len(shares)):
            weight = weights[k, i] * shares[i]
            weights[k, i] = weight
            whole += weight
        _share_terms(counts, rows[:, k], strides[:, k], weights[k], whole)
    return total


@kernel
def _sum_lanes(logs: Stored, counts: Stored, lanes: Lanes) -> float:
    total, row, column, lane = 0.0, 0, 0, 0
    for g in range(len(lanes.groups)):
        terms, values, count = lanes.groups[g, 0], lanes.groups[g, 1], lanes.groups[g, 2]
        rows, strides = (
            _view(lanes.rows, row, terms, values, count),
            _view(lanes.columns, column, terms, values),
        )
        if count > 1:
            total += _sum_group(logs, counts, rows, strides, lanes.copies[lane:])
        else:
            own, copies = _view(rows, 0, terms, values), lanes.copies[lane]
            chances, found = _weigh_values(logs, own, strides[:, 0])
            chances[:], total = chances * copies, total + copies * found
            _share_terms(counts, own, strides[:, 0], chances, copies)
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
    total = _sum_lanes(logs, counts, plan.lanes)
    for trees in plan.forests:
        found, rows = _sum_trees(logs, trees, True), flat(_by_slot(trees.rows, trees))
        total, i = total + found.total, 0
        while i < len(rows):
            counts[rows[i]] += flat(found.expected[1:])[i]
            i += 1
    total += _look_up(logs, counts, z, plan.kept)
    for i in range(len(plan.constants)):
        total += plan.constants[i, 1] * logs[plan.constants[i, 0]]
        counts[plan.constants[i, 0]] += float(plan.constants[i, 1])
    _share_rows(counts, plan)
    return select(total < math.inf, total, -math.inf)


@kernel
def _pick_product(trees: Trees, slots: Stored, slot: int, are_logs: Any, room: Stored) -> int:
    first, last = trees.bounds[slot], trees.bounds[slot + 1] - 1
    left, right = lambda i: slots[trees.products[0, i]], lambda i: slots[trees.products[1, i]]
    if last <= first + 1 and not are_logs:  # with no branch that chance decides
        weight = left(first) * right(first)
        return select(uniform() * (weight + left(last) * right(last)) < weight, first, last)
    total, i = 0.0, first
    while i <= last:
        weight = exp(left(i) + right(i) - slots[slot]) if are_logs else left(i) * right(i)
        room[i - first], total, i = weight, total + weight, i + 1
    return first + pick(room[: i - first], total)


@kernel
def _draw_trees(logs: Stored, z: Stored, lower: Stored, trees: Trees) -> None:
    """From each total down, one of a slot's products is picked, and then the same in its two factors.

    The components take turns in a queue, so that the processor can work on several at once.
    """
    _, slots, are_logs, _ = _sum_trees(logs, trees, False)
    room, queue = arrays.empty(trees.most_products), arrays.empty(trees.queue_mask + 1, 2, type="int")
    head, tail = 0, len(trees.components)
    for c in range(tail):
        queue[c, 0], queue[c, 1] = trees.components[c, 0], c
    while head < tail:
        slot, c, head = queue[head & trees.queue_mask, 0], queue[head & trees.queue_mask, 1], head + 1
        chosen = _pick_product(trees, _lane(slots, trees.components[c, 2]), slot, are_logs, room)
        for side in (0, 1):
            following = trees.choices[trees.products[side, chosen]]
            queue[tail & trees.queue_mask, 0], queue[tail & trees.queue_mask, 1] = following, c
            tail += following > 0
        if trees.ranks[slot] >= 0:
            element = trees.elements[trees.components[c, 1] + trees.ranks[slot]]
            if element >= 0:
                z[element] = lower[element] + trees.products[3, chosen]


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
        elements, digits = lanes.elements[user : user + users], _view(lanes.digits, digit, values, count)
        if count > 1:
            weights, totals, _ = _weigh_lanes(logs, rows, strides)
            for i in range(users):
                element, lane = elements[i, 0], elements[i, 1]
                z[element] = lower[element] + digits[pick(weights[:, lane], totals[lane]), lane]
        else:
            chances, _ = _weigh_values(logs, _view(rows, 0, terms, values), strides[:, 0])
            for i in range(users):
                z[elements[i, 0]] = lower[elements[i, 0]] + digits[pick(chances, 1.0), 0]
        row, column = row + terms * values * count, column + terms * values
        digit, user = digit + values * count, user + users


@kernel
def draw(logs: Stored, z: Stored, plan: Schedule) -> None:
    _add_rows(logs, plan)
    for trees in plan.forests:
        _draw_trees(logs, z, plan.lower, trees)
    _draw_lanes(logs, z, plan.lower, plan.lanes)
    for i in range(len(plan.fixed)):
        z[plan.fixed[i, 0]] = plan.fixed[i, 1]
