"""The plain records that a fit is made of. They hold no logic beyond looking things up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

Role = Literal["parameter", "transformed parameter", "generated quantity", "missing data"]

# What the first axis of the draws means. "chains": Markov chains. "runs": independent runs, within which
# the order means nothing. "independent": only a shape, for independent or resampled draws.
Layout = Literal["chains", "runs", "independent"]

# For each declared axis, the name of its size (`J`), or None. Empty where no axis has a name.
Dims = tuple[str | None, ...]

NO_INT = -(2**31)  # in the place of NaN
_EMPTY: Mapping[str, Any] = {}


class Estimate(NamedTuple):
    """A Monte Carlo estimate and its standard error."""

    estimate: float
    se: float


class Drawn(NamedTuple):
    """Draws of shape (chain, draw, *declared shape), float64 or int64.

    Missing data have shape (chain, draw, element), in the order of `Datum.missing_elements`.
    """

    draws: np.ndarray
    role: Role = "parameter"
    dims: Dims = ()


class Datum(NamedTuple):
    """A variable of the data block. What `values` holds where `missing` is true is ignored."""

    values: np.ndarray
    dims: Dims = ()
    outcome: bool = False
    missing: np.ndarray | None = None
    ignored: Sequence[int] = ()  # the flat indices of the nulls that nothing reads, which are no unknowns

    @property
    def missing_elements(self) -> np.ndarray:
        """The row-major flat indices of the missing elements, ascending."""
        nulls = np.flatnonzero(self.missing if self.missing is not None else [])
        return np.setdiff1d(nulls, self.ignored, assume_unique=True) if len(self.ignored) else nulls


class Weighted(NamedTuple):
    """The points, each of shape (point, *shape), from which a fit's draws were resampled.

    A variable that is left out is summarised from the resampled draws. `exact` marks the weights of a
    grid or an enumeration, which have no Monte Carlo error: leave out whatever is random given the point.
    """

    draws: Mapping[str, np.ndarray]
    log_weights: np.ndarray
    exact: bool = False

    @property
    def weights(self) -> np.ndarray:
        weights = np.exp(self.log_weights - self.log_weights.max())
        return weights / weights.sum()


class Record(NamedTuple):
    """All that a fit knows, and all that is saved. `settings` and `diagnostics` must suit JSON."""

    variables: Mapping[str, Drawn]
    method: str
    seed: int
    model_name: str = "model"
    source: str = ""
    data: Mapping[str, Datum] = _EMPTY
    labels: Mapping[str, Sequence[str]] = _EMPTY  # by the name of a dimension
    settings: Mapping[str, Any] = _EMPTY
    sample_stats: Mapping[str, np.ndarray] = _EMPTY  # (chain, draw), under ArviZ's names
    diagnostics: Mapping[str, Any] = _EMPTY
    warnings: Sequence[str] = ()  # the method's own
    seconds: Mapping[str, float] = _EMPTY  # "compile" and "sample"
    log_evidence: Estimate | None = None
    layout: Layout = "chains"
    weighted: Weighted | None = None
    partial: bool = False
    resume: Mapping[str, np.ndarray] = _EMPTY  # the method's own state, to carry on from
    dropped: Sequence[str] = ()  # variables that the user chose not to keep
    data_seed: int = 0  # of the random numbers in transformed data
    undefined: Mapping[str, Sequence[int]] = _EMPTY  # the flat indices of elements with no value and no row
    warmup: Mapping[str, np.ndarray] = _EMPTY  # the variables in warm-up, if they were saved

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws in each."""
        for draws in (*(variable.draws for variable in self.variables.values()), *self.sample_stats.values()):
            return draws.shape[0], draws.shape[1]
        return 0, 0

    def whole(self, name: str, draws: np.ndarray) -> np.ndarray:
        """`draws` of a variable in its declared shape: missing data among the observed values."""
        if self.variables[name].role != "missing data":
            if name not in self.undefined:
                return draws
            is_undefined = np.zeros(self.variables[name].draws.shape[2:], bool)
            is_undefined.flat[list(self.undefined[name])] = True
            return np.where(is_undefined, np.nan, draws)
        datum, leading = self.data[name], draws.shape[:-1]
        whole = np.empty(
            (*leading, datum.values.size),
            float if len(datum.ignored) else np.result_type(datum.values, draws),
        )
        whole[...] = datum.values.ravel()
        whole[..., datum.missing_elements] = draws
        if len(datum.ignored):
            whole[..., datum.ignored] = np.nan
        return whole.reshape(*leading, *datum.values.shape)
