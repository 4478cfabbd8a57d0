"""`Summary`: the figures of every element of a fit, as a mapping that prints as a table."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from minippl.errors import OptionError
from minippl.results.estimates import COLUMNS, element_figures, element_quantiles
from minippl.results.names import UnknownVariableError, element_names, listed
from minippl.results.record import Record
from minippl.results.table import MOST_ROWS, table_cells, text_table


class Summary(Mapping[str, dict[str, float | None]]):
    """`summary["alpha[3]"]["mean"]`. A figure that is not finite, or does not apply, is None."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._figures = element_figures(record)
        sizes = [math.prod(variable.draws.shape[2:]) for variable in record.variables.values()]
        spans = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        self._rows = {name: range(*span) for name, span in zip(record.variables, spans, strict=True)}
        self._is_defined = np.ones(len(self._figures), bool)  # the other elements have figures, but no row
        for name in record.undefined.keys() & self._rows.keys():
            self._is_defined[self._rows[name].start + np.array(record.undefined[name], int)] = False

    def with_interval(self, width: float) -> Summary:
        """The same, with the ends of this central interval in place of `q5` and `q95`."""
        if not (isinstance(width, int | float) and 0 < width < 1):
            raise OptionError(f"An interval must be between 0 and 1, such as 0.95, not {width!r}.")
        ends = (1 - width) / 2, (1 + width) / 2
        names = dict(zip(("q5", "q95"), (f"q{100 * each:.10g}" for each in ends), strict=True))
        if "q50" in names.values():
            raise OptionError(f"An interval of {width} is too narrow to tell from the median.")
        other = copy.copy(self)
        other._figures = self._figures.astype([(names.get(each, each), float) for each in COLUMNS])
        for name, values in zip(names.values(), element_quantiles(self._record, ends), strict=True):
            other._figures[name] = values
        return other

    def to_dataframe(self) -> Any:
        """A pandas frame with a row for each element, and NaN for a figure that does not apply."""
        import pandas as pd

        return pd.DataFrame(self._figures, self._labelled)[self._is_defined]

    @cached_property
    def _positions(self) -> dict[str, int]:
        names = (element for name in self._rows for element in element_names(self._record, name))
        return {element: row for row, element in enumerate(names) if self._is_defined[row]}

    @cached_property
    def _labelled(self) -> list[str]:
        return [element for name in self._rows for element in element_names(self._record, name, True)]

    def __getitem__(self, element: str) -> dict[str, float | None]:
        if element in self._positions:
            row = self._positions[element]
        elif element in self._labelled and self._is_defined[self._labelled.index(element)]:
            row = self._labelled.index(element)
        else:
            hint = f"Its rows are {listed(list(self))}."
            raise UnknownVariableError(f"the summary has no row `{element}`", hint=hint)
        figures = zip(self._figures.dtype.names or (), self._figures[row].item(), strict=True)
        return {column: value if math.isfinite(value) else None for column, value in figures}

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return int(self._is_defined.sum())

    def table(self, variables: Iterable[str] | None = None, rows: int | None = MOST_ROWS) -> str:
        """The table, for some variables or elements, shortened to about `rows` rows unless that is None."""
        return text_table(table_cells(self, variables, rows))

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        from minippl.results.html import table_html

        return table_html(self)
