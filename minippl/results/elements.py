"""The rows of a summary, sorted into kinds, for choosing which to warn about or to plot."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from minippl.results.names import listed, select
from minippl.results.record import Record

if TYPE_CHECKING:
    from minippl.results.summary import Summary


class Elements:
    """Each array has an entry for each row of the summary."""

    def __init__(self, record: Record, summary: Summary) -> None:
        self.record, self.figures, self.spans, self._summary = (
            record,
            summary._figures,
            summary._rows,
            summary,
        )
        sizes = np.array([len(span) for span in self.spans.values()], int)
        roles = np.array([variable.role for variable in record.variables.values()], str)
        self.defined = summary._is_defined
        self.owner = np.array(list(record.variables), object).repeat(sizes)
        self.siblings = sizes.repeat(sizes)
        self.real = np.array([v.draws.dtype.kind == "f" for v in record.variables.values()], bool).repeat(
            sizes
        )
        self.parameter = (roles == "parameter").repeat(sizes) & self.defined
        self.unknown = self.parameter | (roles == "missing data").repeat(sizes)
        # A value that is constant but for rounding, such as a simplex's sum, has nothing to converge to.
        size = np.abs(self.figures["mean"])
        rounding = np.where(self.unknown, 1e-15 * size, 1e-13 * np.maximum(size, 0.1))
        self.varies = ~(self.figures["sd"] <= rounding) & self.defined

    def row(self, name: str, position: int) -> int:
        return self.spans[name][position]

    def select(self, wanted: Iterable[str]) -> np.ndarray:
        chosen = select(self.record, wanted)
        return np.array([self.row(name, i) for name, positions in chosen.items() for i in positions], int)

    def draws(self, rows: np.ndarray) -> np.ndarray:
        """Of shape (element, chain, draw)."""
        found = []
        for row, name in zip(rows, self.owner[rows], strict=True):
            draws = self.record.variables[name].draws
            found.append(draws[(..., *np.unravel_index(row - self.spans[name].start, draws.shape[2:]))])
        return np.array(found, float)

    def worst(self, mask: np.ndarray, badness: np.ndarray) -> np.ndarray:
        """The rows in `mask`: unknowns before what is derived from them, and the worst first."""
        rows = np.flatnonzero(mask)
        return rows[np.lexsort([-badness[rows], ~self.unknown[rows]])]

    def from_each_variable(self, rows: np.ndarray, most: int) -> np.ndarray:
        """The first rows, taking variables in turn so that a long vector does not crowd out a scalar."""
        turn, owners = np.empty(rows.size, int), self.owner[rows]
        for name in set(owners):
            turn[owners == name] = np.arange(np.count_nonzero(owners == name))
        return rows[np.argsort(turn, kind="stable")[:most]]

    def name(self, row: int) -> str:
        return self._summary._labelled[row]

    def names(self, rows: np.ndarray) -> str:
        return listed([self.name(row) for row in rows])
