"""Posterior means, quantiles and their Monte Carlo errors, from chains, runs or weighted points."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from minippl.diagnostics.convergence import diagnose, ess, unit
from minippl.diagnostics.ranks import PROBABILITIES, quantiles, sort_rows
from minippl.errors import OptionError
from minippl.results.names import UnknownVariableError, unknown_variable
from minippl.results.record import Estimate, Record

COLUMNS = ("mean", "sd", "mcse", "q5", "q50", "q95", "ess_bulk", "ess_tail", "r_hat")
_QUANTILES = ("q5", "q50", "q95")
_BLOCK_VALUES = 1 << 15  # small enough to stay in the processor's cache


def element_figures(record: Record) -> np.ndarray:
    """A structured array with the `COLUMNS`, and a row for each element of each variable in order."""
    sizes = [math.prod(variable.draws.shape[2:]) for variable in record.variables.values()]
    figures = np.full(sum(sizes), np.nan, [(column, float) for column in COLUMNS])
    if 0 in record.shape:
        return figures
    weighted = record.weighted
    for (name, variable), size, end in zip(record.variables.items(), sizes, np.cumsum(sizes), strict=True):
        rows = figures[end - size : end]
        for where, block in element_blocks(variable.draws, 2):
            _fill(rows[where], _from_draws(record, block))
        if weighted is not None and name in weighted.draws:
            weights = weighted.weights
            for where, block in element_blocks(weighted.draws[name], 1):
                _fill(rows[where], _from_points(block, weights, weighted.exact))
    return figures


@np.errstate(all="ignore")
def element_quantiles(record: Record, probabilities: Sequence[float]) -> np.ndarray:
    """Of shape (probability, element), found as those in `element_figures` are."""
    parts, weighted = [np.empty((len(probabilities), 0))], record.weighted
    for name, variable in record.variables.items():
        if 0 in record.shape:
            parts.append(np.full((len(probabilities), math.prod(variable.draws.shape[2:])), np.nan))
        elif (
            weighted and name in weighted.draws and not (weighted.exact and variable.draws.dtype.kind == "f")
        ):
            weights = weighted.weights
            for _, block in element_blocks(weighted.draws[name], 1):
                parts.append(_weighted_quantiles(block[:, weights > 0], weights[weights > 0], probabilities))
        else:
            for _, block in element_blocks(variable.draws, 2):
                parts.append(quantiles(sort_rows(block.reshape(len(block), -1)), probabilities))
    return np.concatenate(parts, axis=1)


def element_blocks(draws: np.ndarray, leading: int) -> Iterator[tuple[slice, np.ndarray]]:
    """A few elements at a time, with the element first and the `leading` axes contiguous."""
    flat = draws.reshape(*draws.shape[:leading], math.prod(draws.shape[leading:]))
    size = max(1, math.prod(flat.shape[:-1]))
    step = max(8 if size < 2**20 else 1, _BLOCK_VALUES // size)  # eight values fill a line of the cache
    for start in range(0, flat.shape[-1], step):
        where = slice(start, start + step)
        yield where, np.ascontiguousarray(np.moveaxis(flat[..., where], -1, 0))


def _fill(rows: np.ndarray, figures: Mapping[str, np.ndarray]) -> None:
    for column, values in figures.items():
        rows[column] = values


@np.errstate(all="ignore")
def _from_draws(record: Record, draws: np.ndarray) -> dict[str, np.ndarray]:
    if record.layout == "chains":
        found = diagnose(draws)
        figures = _moments(record, draws, found.ess_mean)
        figures |= {"r_hat": found.r_hat, "ess_bulk": found.ess_bulk, "ess_tail": found.ess_tail}
        points = found.quantiles
    else:
        figures, points = _moments(record, draws), quantiles(sort_rows(draws.reshape(len(draws), -1)))
    return figures | dict(zip(_QUANTILES, points, strict=True))


def _scaled(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`rows` as `scale * (origin + deviations)`, which keeps constants exact and huge values finite."""
    scale = unit(rows)
    deviations = rows / scale[:, None]
    origin = np.nan_to_num(deviations[:, 0], posinf=0, neginf=0)
    deviations -= origin[:, None]
    return scale, origin, deviations


@np.errstate(all="ignore")
def _moments(record: Record, draws: np.ndarray, ess_mean: np.ndarray | None = None) -> dict[str, np.ndarray]:
    count, chains, length = draws.shape
    scale, origin, deviations = _scaled(draws.reshape(count, -1))
    mean = deviations.mean(axis=1)
    deviations -= mean[:, None]
    sd = np.sqrt(np.vecdot(deviations, deviations) / (chains * length - 1))
    if record.layout == "chains":
        mcse = sd / np.sqrt(ess(draws) if ess_mean is None else ess_mean)
    elif record.layout == "runs":
        runs = deviations.reshape(draws.shape).mean(axis=2)
        mcse = np.sqrt(np.vecdot(runs, runs) / (chains * (chains - 1)))
        mcse = np.maximum(mcse, sd / math.sqrt(chains * length))  # a few runs may agree by chance
    else:
        share = 1 / (chains * length)
        if record.weighted is not None and not record.weighted.exact:  # resampling adds to the weights' error
            share += np.square(record.weighted.weights).sum()
        mcse = sd * math.sqrt(share)
    return {"mean": scale * (origin + mean), "sd": scale * sd, "mcse": scale * mcse}


@np.errstate(all="ignore")
def _from_points(points: np.ndarray, weights: np.ndarray, exact: bool) -> dict[str, np.ndarray]:
    points, weights = points[:, weights > 0], weights[weights > 0]  # an impossible point may hold anything
    scale, origin, deviations = _scaled(points)
    mean = deviations @ weights
    squares = np.square(deviations - mean[:, None])
    figures = {
        "mean": scale * (origin + mean),
        "sd": scale * np.sqrt(squares @ weights),
        "mcse": np.zeros(len(points)) if exact else scale * np.sqrt(squares @ np.square(weights)),
    }
    if exact and points.dtype.kind == "f":
        return figures  # a grid's quantiles would snap to its points, which the draws do not
    return figures | dict(zip(_QUANTILES, _weighted_quantiles(points, weights, PROBABILITIES), strict=True))


def _weighted_quantiles(
    points: np.ndarray, weights: np.ndarray, probabilities: Sequence[float]
) -> np.ndarray:
    order = np.argsort(points, axis=1)
    cdf, rows = weights[order].cumsum(axis=1), np.arange(len(points))
    found = [points[rows, order[rows, (cdf[:, :-1] < p).sum(axis=1)]] for p in probabilities]
    return np.where(np.isnan(points).any(axis=1), np.nan, found)


class _Draw(Mapping[str, Any]):
    """One draw, which builds only the variables that are read."""

    def __init__(self, record: Record, arrays: Mapping[str, np.ndarray], index: tuple[int, ...]) -> None:
        self._record, self._arrays, self._index = record, arrays, index

    def __getitem__(self, name: str) -> Any:
        if name not in self._arrays:
            raise unknown_variable(self._record, name)
        return self._record.whole(name, self._arrays[name][self._index].copy())

    def __iter__(self) -> Iterator[str]:
        return iter(self._record.variables)

    def __len__(self) -> int:
        return len(self._record.variables)


def expectation(record: Record, function: Callable[[Mapping[str, Any]], Any]) -> Estimate:
    """The mean of `function` and its error: floats, or arrays where it returns an array."""
    if 0 in record.shape:
        raise OptionError("the fit has no draws to average over")
    weighted = record.weighted
    # A grid is exact for a sum over ints, but not for the integral of a function with a jump.
    if weighted is not None and not (weighted.exact and _has_real_parameters(record)):
        weights = weighted.weights
        draws = (_Draw(record, weighted.draws, (point,)) for point in np.flatnonzero(weights).tolist())
        try:
            values = _evaluated(function, draws)
        except UnknownVariableError:
            pass  # it reads a variable that only the resampled draws hold
        else:
            points = values.reshape(len(values), -1).T
            return _estimate(_from_points(points, weights[weights > 0], weighted.exact), values.shape[1:])
    arrays = {name: variable.draws for name, variable in record.variables.items()}
    values = _evaluated(function, (_Draw(record, arrays, index) for index in np.ndindex(record.shape)))
    block = values.reshape(len(values), -1).T.reshape(-1, *record.shape)
    return _estimate(_moments(record, block), values.shape[1:])


def _has_real_parameters(record: Record) -> bool:
    unknowns = (v for v in record.variables.values() if v.role in ("parameter", "missing data"))
    return any(variable.draws.dtype.kind == "f" for variable in unknowns)


def _evaluated(function: Callable[[Mapping[str, Any]], Any], draws: Iterator[_Draw]) -> np.ndarray:
    values = np.array([function(draw) for draw in draws])
    if values.dtype.kind not in "biuf":
        raise OptionError(f"the function must return a number or an array of numbers, not {values[0]!r}")
    return values.astype(float)


def _estimate(figures: Mapping[str, np.ndarray], shape: tuple[int, ...]) -> Estimate:
    both: list[Any] = [figures[column].reshape(shape) for column in ("mean", "mcse")]
    return Estimate(*(both if shape else map(float, both)))
