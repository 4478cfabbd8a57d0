"""A fit laid out in ArviZ's groups, with named dimensions: the same for a file and for `to_arviz`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from minippl.results.names import axes, axis_labels, dimension_sizes, unused_name
from minippl.results.record import Datum, Dims, Record
from minippl.version import VERSION

_SAMPLE = ("chain", "draw")


class Array(NamedTuple):
    name: str  # in the group, where it may have gained an underscore
    dims: tuple[str, ...]
    values: np.ndarray
    missing: np.ndarray | None = None


class Group(NamedTuple):
    arrays: dict[str, Array]  # by their names in the fit
    coordinates: dict[str, np.ndarray]
    attributes: dict[str, Any]


def fit_groups(record: Record) -> dict[str, Group]:
    layout = _Layout(record)
    unknowns = {name: variable.draws for name, variable in record.variables.items()}
    groups = {
        "posterior": layout.group(layout.unknowns(unknowns, _SAMPLE), _provenance(record)),
        "sample_stats": layout.group(
            Array(name, _SAMPLE, stat) for name, stat in record.sample_stats.items()
        ),
    }
    for title, outcome in (("observed_data", True), ("constant_data", False)):
        groups[title] = layout.group(
            Array(name, layout.dims(name, datum.values.shape, datum.dims), datum.values, datum.missing)
            for name, datum in record.data.items()
            if datum.outcome == outcome
        )
    if warmup := {name: draws for name, draws in record.warmup.items() if name in record.variables}:
        groups["warmup_posterior"] = layout.group(layout.unknowns(warmup, _SAMPLE))
    if record.weighted is not None:
        point = (unused_name("point", layout.sizes),)
        weights = Array(log_weight_name(record.variables), point, record.weighted.log_weights)
        groups["weighted_draws"] = layout.group([*layout.unknowns(record.weighted.draws, point), weights])
    return groups


def log_weight_name(variables: Iterable[str]) -> str:
    return unused_name("log_weight", set(variables))


def pointwise_group(record: Record, arrays: Mapping[str, np.ndarray]) -> Group:
    """Arrays of shape (chain, draw, ...) over the leading dimensions of the data they are named after."""
    layout, found = _Layout(record), []
    for name, values in arrays.items():
        shape, declared = values.shape[2:], []
        if datum := record.data.get(name):
            declared = axes(datum.values.shape, datum.dims)
        elif variable := record.variables.get(name):
            declared = axes(variable.draws.shape[2:], variable.dims)
        if tuple(size for _, size in declared[: len(shape)]) == shape:
            dims = layout.dims(name, shape, tuple(dim for dim, _ in declared[: len(shape)]))
        elif datum and datum.missing is not None and shape == (np.count_nonzero(~datum.missing),):
            dims = (unused_name(f"{name}_observed", layout.sizes),)
            layout.coordinates[dims[0]] = _indices(datum, missing=False)
        else:
            dims = layout.dims(f"{name}_point", shape, ())
        found.append(Array(name, _SAMPLE + dims, values))
    return layout.group(found)


def state_group(record: Record) -> Group:
    """The state to resume from, which only minippl reads."""
    layout = _Layout(record)
    states = {name: np.asarray(state) for name, state in record.resume.items()}
    return layout.group(Array(name, layout.dims(name, s.shape, ()), s) for name, s in states.items())


def _indices(datum: Datum, missing: bool) -> np.ndarray:
    """Of the missing or the observed elements, from 1: numbers for one axis, text such as `2,1` for more."""
    chosen = np.atleast_1d(datum.missing == missing)
    chosen.flat[list(datum.ignored)] = False
    found = np.argwhere(chosen) + 1
    if found.shape[1] == 1:
        return found[:, 0]
    return np.array([",".join(map(str, index)) for index in found.tolist()], object)


def _provenance(record: Record) -> dict[str, Any]:
    attributes = {
        "inference_library": "minippl",
        "inference_library_version": VERSION,
        "model": record.model_name,
        "method": record.method,
        "seed": record.seed if abs(record.seed) < 2**63 else str(record.seed),
    }
    if record.layout == "runs" or record.weighted is not None:
        attributes |= {
            "resampled": 1,
            "note": "These draws are resampled: ESS and R-hat are not valid on them.",
        }
    if record.partial:
        attributes["partial"] = 1
    return attributes


class _Layout:
    """Gives each axis a dimension, so that one name always means one set of coordinates."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.coordinates: dict[str, np.ndarray] = {}
        self.sizes = dimension_sizes(record)

    def dims(self, name: str, shape: tuple[int, ...], declared: Dims) -> tuple[str, ...]:
        dims, seen = [], []
        for axis, (size_name, size) in enumerate(axes(shape, declared)):
            seen.append(size_name)
            if size_name is None or size_name in _SAMPLE or self.sizes.get(size_name) != size:
                dim = unused_name(f"{name}_dim_{axis}", self.sizes)
            elif seen.count(size_name) > 1:  # xarray needs the axes of a square matrix to differ
                dim = unused_name(f"{size_name}_{seen.count(size_name)}", self.sizes)
            else:
                dim = size_name
            if (labels := axis_labels(self.record, size_name, size)) is not None:
                self.coordinates[dim] = np.array(labels, object)
            dims.append(dim)
        return tuple(dims)

    def unknowns(self, draws: Mapping[str, np.ndarray], leading: tuple[str, ...]) -> list[Array]:
        arrays = []
        for name, values in draws.items():
            variable = self.record.variables[name]
            if variable.role == "missing data":
                dims: tuple[str, ...] = (unused_name(f"{name}_missing", self.sizes),)
                self.coordinates[dims[0]] = _indices(self.record.data[name], missing=True)
            else:
                dims = self.dims(name, variable.draws.shape[2:], variable.dims)
            arrays.append(Array(name, leading + dims, values))
        return arrays

    def group(self, members: Iterable[Array], attributes: dict[str, Any] | None = None) -> Group:
        arrays = {array.name: array for array in members}
        coordinates = {
            dim: self.coordinates[dim] if dim in self.coordinates else np.arange(1, size + 1)
            for array in arrays.values()
            if array.values.size  # NetCDF takes a dimension of size zero for an unlimited one
            for dim, size in zip(array.dims, array.values.shape, strict=True)
        }
        dimensions = {*_SAMPLE, *coordinates}
        taken = {*dimensions, *arrays}
        for name in sorted(dimensions & set(arrays)):
            arrays[name] = arrays[name]._replace(name=unused_name(name, taken))
            taken.add(arrays[name].name)
        return Group(arrays, coordinates, attributes or {})
