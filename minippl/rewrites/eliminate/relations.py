"""Many sparse tables over discrete variables, in a few arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minippl.rewrites.eliminate.columns import starts_of

NONE = -1  # pads a scope
NOUGHT, IMPOSSIBLE, FIRST_ROW = range(3)  # the first two rows stand for 0 and minus infinity


class Relation(NamedTuple):
    """Tables as lists of entries, without those that are impossible."""

    scopes: np.ndarray  # [table, position]: variables in rising order, and then NONE
    tables: np.ndarray  # of each entry
    digits: np.ndarray  # [entry, position]: which value the variable has, from 0
    rows: np.ndarray

    def where(self, wanted: np.ndarray) -> Relation:
        return Relation(self.scopes, self.tables[wanted], self.digits[wanted], self.rows[wanted])


def stacked(relations: Sequence[Relation]) -> Relation:
    width = max([1, *(each.scopes.shape[1] for each in relations)])
    firsts = starts_of(np.array([len(each.scopes) for each in relations], np.int64))
    nothing = np.zeros((0, width), np.int32), np.zeros(0, np.int64)

    def padded(columns: np.ndarray, fill: int) -> np.ndarray:
        return np.pad(columns, [(0, 0), (0, width - columns.shape[1])], constant_values=fill)

    return Relation(
        np.concatenate([nothing[0], *(padded(each.scopes, NONE) for each in relations)]),
        np.concatenate(
            [nothing[1], *(each.tables + at for each, at in zip(relations, firsts, strict=False))]
        ),
        np.concatenate([nothing[0], *(padded(each.digits, 0) for each in relations)]),
        np.concatenate([nothing[1], *(each.rows for each in relations)]),
    )


def only_tables(relation: Relation, wanted: np.ndarray) -> Relation:
    scopes, tables, digits, rows = relation.where(wanted[relation.tables])
    return Relation(scopes[wanted], (np.cumsum(wanted) - 1)[tables], digits, rows)


def entry_starts(relation: Relation) -> np.ndarray:
    return starts_of(np.bincount(relation.tables, minlength=len(relation.scopes)))
