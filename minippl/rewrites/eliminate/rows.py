"""Laying out the rows that a schedule uses, so that each fragment's can be evaluated in one loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minippl.compiler.ir.nodes import REAL, Value
from minippl.rewrites.eliminate.columns import distinct, hashed, starts_of
from minippl.rewrites.eliminate.fragments import Fragment, Fragments, Obstacle
from minippl.rewrites.eliminate.relations import FIRST_ROW
from minippl.rewrites.eliminate.schedule import Schedule, find_strides
from minippl.rewrites.eliminate.tabulation import Tabulation

_SHORTEST_RUN = 12  # on average, for a loop of its own to pay


class Shape(NamedTuple):
    """How the loop over a fragment's rows is compiled."""

    shared: tuple[int, ...]  # the operands that stay the same in long runs of rows, if there are such
    is_recurrent: bool  # a row may read an earlier one of its own


class Layout(NamedTuple):
    shapes: tuple[Shape | None, ...]  # of each fragment; None if it has no rows
    words: list[np.ndarray]  # [operand, row]
    runs: list[np.ndarray]  # where each begins
    value_count: int


def _indexing_keys(fragment: Fragment) -> list[int]:
    """The operands that say which unknowns a fragment reads."""
    indices: set[Value] = set()
    pending = [each.args[0] for each in fragment.statements if isinstance(each, Value) and each.op == "load"]
    while pending:
        if (value := pending.pop()) not in indices and value.type != REAL:
            indices.add(value)
            pending += value.args if value in fragment.statements else ()
    count = len(fragment.keys) + len(fragment.references)
    return [i for i in range(count) if i >= len(fragment.keys) or fragment.keys[i] in indices]


def lay_out(
    fragments: Fragments, tables: Tabulation, schedule: Schedule, *more: np.ndarray
) -> tuple[Layout, Schedule]:
    """Terms get one sequence of numbers, and intermediate values another. It renumbers its last arguments."""
    used = np.concatenate([*schedule.rows_in_use(), *more])
    turns = np.full(schedule.row_count, -1)  # when each is first used, so that lanes read rows in order
    turns[used[::-1]] = np.arange(len(used))[::-1]
    for each in reversed(tables.rows):
        references = each.words[len(each.fragment.keys) :, turns[each.numbers] >= 0]
        turns[references] = 0
    numbers, ends = np.arange(schedule.row_count), {True: FIRST_ROW, False: FIRST_ROW}
    shapes: list[Shape | None] = []
    every_words, every_runs = [], []
    is_ready = numbers < FIRST_ROW
    for fragment in fragments.all:
        old, words = _used_rows(fragment, tables, turns)
        is_recurrent = not is_ready[words[len(fragment.keys) :]].all()
        order, runs, shared = _order(fragments, fragment, words, turns[old], is_recurrent)
        is_term, words = bool(fragment.sinks), words[:, order]
        numbers[old[order]], is_ready[old] = ends[is_term] + np.arange(len(old)), True
        ends[is_term] += len(old)
        if not is_ready[words[len(fragment.keys) :]].all():
            raise Obstacle(fragments.names_in(fragment.root), "it reaches a term through a recursion")
        words[len(fragment.keys) :] = numbers[words[len(fragment.keys) :]]
        shapes.append(Shape(shared, is_recurrent) if len(old) else None)
        every_words.append(np.ascontiguousarray(words))
        every_runs.append(runs)
    sums = schedule.row_count - FIRST_ROW - sum(len(each.numbers) for each in tables.rows)
    numbers[len(numbers) - sums :] = ends[True] + np.arange(sums)
    for rows in (*schedule.rows_in_use(), *more):
        rows[:] = numbers[rows]
    find_strides(schedule.lanes)
    layout = Layout(tuple(shapes), every_words, every_runs, ends[False])
    return layout, schedule._replace(row_count=ends[True] + sums)


def _used_rows(fragment: Fragment, tables: Tabulation, turns: np.ndarray) -> Sequence[np.ndarray]:
    own = [each for each in tables.rows if each.fragment is fragment]
    width = len(fragment.keys) + len(fragment.references) + fragment.accumulates
    numbers = np.concatenate([np.zeros(0, np.int64), *(each.numbers for each in own)])
    words = np.concatenate([np.zeros((width, 0), np.int64), *(each.words for each in own)], axis=1)
    return numbers[turns[numbers] >= 0], words[:, turns[numbers] >= 0]


def _order(
    fragments: Fragments, fragment: Fragment, words: np.ndarray, turns: np.ndarray, is_recurrent: bool
) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
    """Of the rows. Where many have the same data, or read the same unknowns, work on those is done once."""
    order = np.argsort(turns * (not is_recurrent), kind="stable")
    plain = [i for i, each in enumerate(fragment.keys) if not fragments.is_tabled(each)]
    indexing = _indexing_keys(fragment)
    for keys in () if is_recurrent else (sorted({*plain, *indexing}), indexing):
        firsts, run = distinct(hashed(words[keys][:, order], len(order)))
        if keys and len(order) >= _SHORTEST_RUN * max(len(firsts), 1):
            return order[np.argsort(run, kind="stable")], starts_of(np.bincount(run)), tuple(keys)
    return order, np.zeros(1, np.int64), ()
