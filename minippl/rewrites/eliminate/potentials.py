"""From the terms' tables to potentials: values ruled out, equal components found, equal scopes merged."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from minippl.rewrites.eliminate.columns import components, distinct, expand, hashed, starts_of, sums_by
from minippl.rewrites.eliminate.relations import (
    IMPOSSIBLE,
    NONE,
    NOUGHT,
    Relation,
    entry_starts,
    only_tables,
    stacked,
)

_MOST_ROUNDS = 64  # narrowing may stop early: what it leaves costs time and nothing else


class Impossible(Exception):
    """No values within the ranges agree with the data."""


class Domains:
    """The values that each variable can still take."""

    def __init__(self, sizes: np.ndarray) -> None:
        self.sizes, self._starts = sizes, starts_of(sizes)
        self._variables, self._digits = expand(sizes)
        self._is_left = np.ones(self._starts[-1] + 1, bool)  # the last is the one value of NONE

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self._variables[self._is_left[:-1]], minlength=len(self.sizes))

    def left(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The variable and the digit of each value that the wanted variables have left."""
        chosen = self._is_left[:-1] & wanted[self._variables]
        return self._variables[chosen], self._digits[chosen]

    def allow(self, relation: Relation) -> np.ndarray:
        return self._is_left[self._starts[relation.scopes][relation.tables] + relation.digits].all(axis=1)

    def narrow(self, relation: Relation) -> Relation:
        """Arc consistency: a value goes if some table has no possible entry with it."""
        scopes = relation.scopes.ravel()
        sizes = np.where(scopes == NONE, 1, self.sizes[scopes])
        place, digit = expand(sizes)
        values, starts = self._starts[scopes][place] + digit, starts_of(sizes)[:-1]
        starts = starts.reshape(relation.scopes.shape)
        for _ in range(_MOST_ROUNDS):
            is_supported = np.zeros(len(values), bool)
            is_supported[starts[relation.tables] + relation.digits] = True
            if not self._is_left[values[~is_supported]].any():
                break
            self._is_left[values[~is_supported]] = False
            relation = relation.where(self.allow(relation))
        if not self._is_left[-1] or not np.diff(entry_starts(relation)).all():
            raise Impossible
        return relation

    def simplified(self, relation: Relation) -> Relation:
        """Variables with one value leave the scopes, and those in no table get a flat one."""
        counts = np.append(self.counts, 1)
        is_fixed = counts[relation.scopes] == 1
        order = np.argsort(is_fixed, axis=1, kind="stable")
        scopes = np.take_along_axis(np.where(is_fixed, NONE, relation.scopes), order, axis=1)
        digits = np.take_along_axis(
            relation.digits * ~is_fixed[relation.tables], order[relation.tables], axis=1
        )
        is_alone = counts > 1
        is_alone[scopes] = False
        variables, own = self.left(is_alone)
        alone, tables = np.unique(variables, return_inverse=True)
        flat = Relation(alone[:, None], tables, own[:, None], np.full(len(tables), NOUGHT))
        return stacked([Relation(scopes, relation.tables, digits, relation.rows), flat])


def without_constants(relation: Relation) -> tuple[Relation, np.ndarray]:
    """A table with one row throughout keeps only its support. Also gives those rows, with their counts."""
    firsts = relation.rows[entry_starts(relation)[:-1]]
    is_level = np.bincount(relation.tables, relation.rows != firsts[relation.tables], len(firsts)) == 0
    relation = relation._replace(rows=np.where(is_level[relation.tables], NOUGHT, relation.rows))
    constants = np.transpose(np.unique(firsts[is_level], return_counts=True))
    return only_tables(relation, relation.scopes[:, 0] != NONE), constants


class Components(NamedTuple):
    """Sets of variables that share no table. Those with equal tables have one *representative*."""

    of_table: np.ndarray
    members: np.ndarray  # the variables, component by component
    starts: np.ndarray  # of each component among them
    ranks: np.ndarray  # of each variable in its component
    representatives: np.ndarray
    likeness: np.ndarray  # of each component, which representative it has


def find_components(relation: Relation, count: int) -> Components:
    """Every table has a variable."""
    scopes = relation.scopes
    tables, positions = np.nonzero(scopes[:, 1:] != NONE)
    labels = components(count, scopes[tables, 0], scopes[tables, 1 + positions])
    variables = np.flatnonzero(np.bincount(scopes[scopes != NONE], minlength=count))
    own = np.zeros(count, np.int64)
    own[variables] = np.unique(labels[variables], return_inverse=True)[1]
    members, sizes = variables[np.argsort(own[variables], kind="stable")], np.bincount(own[variables])
    ranks = np.full(count + 1, NONE)
    ranks[members] = expand(sizes)[1]
    of_table, marks = own[scopes[:, 0]], hashed([contents_of(relation), *ranks[scopes].T], len(scopes))
    return Components(
        of_table, members, starts_of(sizes), ranks, *distinct(sums_by(of_table, marks, len(sizes)))
    )


def contents_of(relation: Relation, with_rows: bool = True) -> np.ndarray:
    """A hash of each table."""
    marks = hashed([*relation.digits.T, relation.rows * with_rows], len(relation.rows))
    return sums_by(relation.tables, marks, len(relation.scopes))


def with_running_sums(
    relation: Relation, thresholds: np.ndarray, sizes: np.ndarray, first_sum: int
) -> tuple[Relation, np.ndarray]:
    """The tables of a change point's thresholds become two of its own. The rest is as for `merged`."""
    made, variables, steps = thresholds
    numbers = np.full(len(sizes) + 1, NONE)
    numbers[made] = np.arange(len(made))
    is_own = numbers[relation.scopes[:, 0]] != NONE
    own = only_tables(relation, is_own)
    sides = np.full((2, len(own.scopes)), IMPOSSIBLE)
    sides[own.digits[:, 0], own.tables] = own.rows
    variables, steps = (each[numbers[own.scopes[:, 0]]] for each in (variables, steps))
    order = np.lexsort([steps, variables])
    sums, found = [np.zeros((2, 0), np.int64)], [only_tables(relation, ~is_own)]
    for terms in np.split(order, 1 + np.flatnonzero(np.diff(variables[order]))) if len(order) else ():
        digits = np.arange(sizes[variables[terms[0]]])
        passed = np.searchsorted(steps[terms], digits, "right")
        for rows, taken in (sides[1, terms], passed), (sides[0, terms[::-1]], len(terms) - passed):
            totals = np.append(NOUGHT, first_sum + np.arange(len(rows)))
            sums.append(np.array([totals[:-1], rows]))
            found.append(Relation(variables[terms[:1], None], 0 * digits, digits[:, None], totals[taken]))
            first_sum += len(rows)
    return stacked(found), np.concatenate(sums, axis=1)


def merged(relation: Relation, first_sum: int) -> tuple[Relation, np.ndarray]:
    """One table for each scope, and the pairs of rows whose sums are the new rows from `first_sum` on.

    Rows are added in a balanced tree, and equal sums are made once. Neighbouring values of a change point
    then differ in only a few of them.
    """
    firsts, groups = distinct(hashed(relation.scopes.T, len(relation.scopes)))
    group = groups[relation.tables]
    order = np.lexsort([*relation.digits.T[::-1], group])
    group, digits, rows = group[order], relation.digits[order], relation.rows[order]
    is_new = np.append(True, (np.diff(group) != 0) | (np.diff(digits, axis=0) != 0).any(axis=1))[: len(group)]
    heads = np.flatnonzero(is_new)
    sizes = np.diff(np.append(heads, len(group)))
    is_possible = sizes == np.bincount(groups)[group[heads]]
    rows, heads, sizes = rows[np.repeat(is_possible, sizes)], heads[is_possible], sizes[is_possible]
    sums = [np.zeros((2, 0), np.int64)]
    while (sizes > 1).any():
        entry, position = expand(sizes)
        lefts = np.flatnonzero(position % 2 == 0)
        has_partner = position[lefts] + 1 < sizes[entry[lefts]]
        pairs = np.sort(
            [rows[lefts], np.where(has_partner, np.append(rows, NOUGHT)[lefts + 1], NOUGHT)], axis=0
        )
        rows, is_sum = pairs[1], pairs[0] != NOUGHT
        new, numbers = distinct(hashed(pairs[:, is_sum], int(is_sum.sum())))
        sums.append(pairs[:, is_sum][:, new])
        rows[is_sum], first_sum, sizes = first_sum + numbers, first_sum + len(new), (sizes + 1) // 2
    found = Relation(relation.scopes[firsts], group[heads], digits[heads], rows)
    if not np.diff(entry_starts(found)).all():
        raise Impossible
    return found, np.concatenate(sums, axis=1)
