"""`Fit`, its kin, and `load`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.results.names import checked_labels
from minippl.results.record import Record
from minippl.results.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from minippl.workflow.comparison import Comparison


class Fit(Result):
    """The result of `sample`. `fit["theta"]` has shape (chain, draw, *declared shape)."""

    def with_labels(self, **labels: Sequence[Any]) -> Fit:
        """The same fit with named positions along dimensions: `fit.with_labels(J=counties)`."""
        record = self._record
        return Fit(record._replace(labels={**record.labels, **checked_labels(record, labels)}))

    def to_arviz(
        self,
        *,
        log_likelihood: bool = False,
        posterior_predictive: bool = False,
        prior: bool = False,
        prior_predictive: bool = False,
    ) -> Any:
        """ArviZ's container for the fit. Any option compiles the model again."""
        from minippl.results.arviz_lines import to_arviz
        from minippl.results.groups import fit_groups, pointwise_group

        groups = fit_groups(self._record)
        if log_likelihood:
            from minippl.workflow import pointwise

            groups["log_likelihood"] = pointwise_group(self._record, pointwise.log_likelihood(self))
        if posterior_predictive:
            from minippl.workflow import predictive

            groups["posterior_predictive"] = pointwise_group(
                self._record, predictive.posterior_predictive(self)
            )
        if prior or prior_predictive:
            from minippl.workflow.replay import model_of, roles_in
            from minippl.workflow.simulation import prior_of

            drawn = prior_of(self._record, prior_predictive)
            outcomes = roles_in(model_of(drawn)).outcomes if prior_predictive else ()
            rest = {name: each for name, each in drawn.variables.items() if name not in outcomes}
            if prior:
                groups["prior"] = fit_groups(drawn._replace(variables=rest))["posterior"]
            if prior_predictive:
                arrays = {name: each.draws for name, each in drawn.variables.items() if name in outcomes}
                groups["prior_predictive"] = pointwise_group(self._record, arrays)
        return to_arviz(groups)

    def plot(
        self, kind: str | None = None, variables: str | Sequence[str] | None = None, *, by: str | None = None
    ) -> Figure:
        """A Matplotlib figure, of one of the kinds of `minippl plot`. `by` splits a predictive check."""
        from matplotlib import pyplot

        from minippl.reporting.plots import plot, usual_kind

        figure = plot(self, kind or usual_kind(self), variables, by)
        if "inline" in pyplot.get_backend():  # a notebook would show it as an open figure, and as a result
            pyplot.close(figure)
        return figure

    def criteria(self) -> Comparison:
        """LOO, and then WAIC and DIC. It compiles the model again."""
        from minippl.workflow.comparison import assess

        return assess(self)

    def predict(
        self,
        new_data: Any = None,
        /,
        *,
        new: Any = (),
        keep: Any = (),
        seed: int | None = None,
        expected: bool = False,
        encoding: str | None = None,
        array_order: str | None = None,
    ) -> Prediction:
        """Draws of the outcomes for new inputs. The parameters named in `new` are drawn afresh as well.

        With `expected`, each draw of an outcome is its mean given the parameters: a fitted curve.
        """
        from minippl.data.files import DataFile
        from minippl.workflow.prediction import predict

        new_data = DataFile.among(new_data, encoding, array_order)
        return Prediction(*predict(self._record, None, new_data, {}, new, keep, seed, expected))


class Simulation(Fit):
    """Draws from the prior, in one chain. `simulation["y"]` holds the simulated outcomes."""

    def data_set(self, draw: int = 0) -> dict[str, Any]:
        """Data for `condition`, with the outcomes that the parameters `simulation[name][0, draw]` gave."""
        from minippl.workflow.simulation import data_set

        return data_set(self, draw)


class Prediction(Fit):
    """Draws of the outcomes, the new parameters and what is derived from them.

    `log_density` has the log predictive density of each outcome that was given, by the outcome's name.
    """

    def __init__(self, record: Record, predicted: list[str], log_density: dict[str, np.ndarray]) -> None:
        super().__init__(record)
        self._predicted, self.log_density = predicted, log_density

    @property
    def warnings(self) -> list[str]:  # type: ignore[override]
        return list(self._record.warnings)


def load(path: str | os.PathLike[str]) -> Fit:
    """A saved fit. Nothing in the file is compiled or run."""
    from minippl.results.netcdf import read_netcdf

    return Fit(read_netcdf(path))
