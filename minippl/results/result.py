"""Draws with their summary and warnings: all of a `Fit` that needs no compiler."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.results.names import unknown_variable
from minippl.results.record import Estimate, Record

if TYPE_CHECKING:
    from minippl.results.summary import Summary


class Result:
    """The result of `sample`. `fit["theta"]` has shape (chain, draw, *declared shape)."""

    def __init__(self, record: Record) -> None:
        self._record = record

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._record.variables:
            raise unknown_variable(self._record, name)
        return self._record.whole(name, self._record.variables[name].draws)

    def __contains__(self, name: object) -> bool:
        return name in self._record.variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._record.variables)

    @property
    def method(self) -> str:
        return self._record.method

    @property
    def seed(self) -> int:
        return self._record.seed

    @property
    def partial(self) -> bool:
        """Whether the run was stopped before it had all its draws."""
        return self._record.partial

    @property
    def log_evidence(self) -> Estimate | None:
        return self._record.log_evidence

    @cached_property
    def diagnostics(self) -> dict[str, Any]:
        """The method's own figures, such as `divergences` or `pareto_k`."""
        from minippl.results.warnings import sampler_figures

        return {**sampler_figures(self._record), **self._record.diagnostics}

    @cached_property
    def warnings(self) -> list[str]:
        """Reasons to distrust the draws, each with what to try next."""
        from minippl.results.warnings import find_warnings

        return find_warnings(self._record, self.summary())

    @cached_property
    def _summary(self) -> Summary:
        from minippl.results.summary import Summary

        return Summary(self._record)

    def summary(self, interval: float | None = None) -> Summary:
        """A mapping from each element's name to its mean, sd, quantiles and diagnostics.

        `interval=0.95` gives `q2.5` and `q97.5` in place of `q5` and `q95`.
        """
        return self._summary if interval is None else self._summary.with_interval(interval)

    def expectation(self, function: Callable[[Mapping[str, Any]], Any]) -> Estimate:
        """The posterior mean of `function(draw)`, where `draw[name]` is one draw of a variable."""
        from minippl.results.estimates import expectation

        return expectation(self._record, function)

    def to_dataframe(self) -> Any:
        """A pandas frame with a row for each draw: `chain`, `draw`, then a column for each element."""
        from minippl.results.export import to_dataframe

        return to_dataframe(self._record)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write NetCDF, or only the draws if the name ends in `.csv`. A failure leaves `path` as it was."""
        if os.fspath(path).lower().endswith(".csv"):
            from minippl.results.export import write_csv

            write_csv(self._record, path)
        else:
            from minippl.results.netcdf import write_netcdf

            write_netcdf(self._record, path)

    def __repr__(self) -> str:
        from minippl.results.table import headline

        return f"<Fit of {headline(self._record)}>"

    def _repr_html_(self) -> str:
        from minippl.results.html import fit_html

        return fit_html(self._record, self.summary(), self.warnings)
