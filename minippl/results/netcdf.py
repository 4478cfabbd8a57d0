"""A fit as a NetCDF-4 file in ArviZ's layout. docs/fit-format.md describes it.

NetCDF-4 is HDF5 with dimension scales. Going through h5py directly is several times quicker than h5netcdf.
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from minippl.errors import DataError
from minippl.results.files import StrPath, replacing
from minippl.results.groups import Array, Group, fit_groups, log_weight_name, state_group
from minippl.results.record import Datum, Drawn, Estimate, Record, Weighted
from minippl.version import VERSION

FORMAT_VERSION = 1
_INT_FILL = -(2**63)  # unlike NetCDF's default, it survives xarray's trip through floats
_SLAB = 2**16  # elements
_PLAIN_FIELDS = (
    *("method", "seed", "model_name", "labels", "settings", "diagnostics"),
    *("warnings", "seconds", "layout", "partial", "dropped"),
)


def write_netcdf(record: Record, path: StrPath) -> None:
    groups = {**fit_groups(record), "resume_state": state_group(record)}
    manifest = {field: getattr(record, field) for field in _PLAIN_FIELDS} | {
        "data_seed": record.data_seed,
        "undefined": record.undefined,
        "ignored": {name: d.ignored for name, d in record.data.items() if len(d.ignored)},
        "log_evidence": record.log_evidence,
        "exact_weights": record.weighted is not None and record.weighted.exact,
        "variables": {name: [v.role, v.dims] for name, v in record.variables.items()},
        "data": {name: [d.outcome, d.dims, d.missing is not None] for name, d in record.data.items()},
        "contents": {
            title: {name: _entry(array) for name, array in group.arrays.items()}
            for title, group in groups.items()
        },
    }
    attributes = {
        "minippl_format_version": FORMAT_VERSION,
        "minippl_version": VERSION,
        "model_source": record.source,
        "minippl_manifest": json.dumps(manifest, default=_plain),
    }
    with replacing(path) as scratch:
        _try_the_disk(scratch, 4 * len(str(attributes)) + sum(map(_size_bound, groups.values())))
        # The 1.8 file format has checksums on its metadata and room for long attributes.
        with h5py.File(scratch, "w", libver=("v108", "v108"), track_order=True) as file:
            _set_attributes(file, attributes)
            for title, group in groups.items():
                if any(array.values.size for array in group.arrays.values()):
                    _write_group(file.create_group(title, track_order=True), group)


def _try_the_disk(scratch: Path, size: int) -> None:
    """Meet a full disk here: after a failed write, HDF5 crashes the process."""
    zeros = bytes(min(size, 1 << 20))
    with scratch.open("wb") as file:
        for _ in range(0, size, len(zeros)):
            file.write(zeros)


def _size_bound(group: Group) -> int:
    arrays = [*(array.values for array in group.arrays.values()), *group.coordinates.values()]
    labels = sum(4 * len(label) + 48 for array in arrays if array.dtype == object for label in array)
    return labels + sum(8 * array.size + 4096 for array in arrays) + 4096


def _entry(array: Array) -> list[Any]:
    values, _ = _filled(array)
    crc = 0
    for rows in _slabs(values):
        crc = zlib.crc32(values[rows].ravel().data, crc)
    return [array.name, values.shape, values.dtype.str, crc]


def _slabs(values: np.ndarray) -> list[Any]:
    """Keys that cover an array, so that one which is held by columns is never copied whole."""
    if values.flags.c_contiguous:
        return [...]
    step = max(_SLAB // values[0].size, 1)
    return [slice(start, start + step) for start in range(0, len(values), step)]


def _plain(value: Any) -> Any:
    """What JSON lacks. An object among the settings, such as a proposal, leaves only its description."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else repr(value)


def _set_attributes(node: h5py.HLObject, attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        if isinstance(value, str):  # of fixed length, since HDF5 keeps no checksum of other strings
            text = value.encode(errors="replace")
            value = np.array(text, h5py.string_dtype(length=max(1, len(text))))
        node.attrs[name] = value


def _write_group(node: h5py.Group, group: Group) -> None:
    _set_attributes(node, group.attributes)
    scales = {}
    for dim, coordinates in group.coordinates.items():
        dtype = h5py.string_dtype() if coordinates.dtype == object else None
        scales[dim] = node.create_dataset(dim, data=coordinates, dtype=dtype)
        scales[dim].make_scale(dim)
    for array in group.arrays.values():
        values, fill = _filled(array)
        if not values.size:
            continue
        is_bool = values.dtype == bool
        values = values.view(np.int8) if is_bool else values
        dataset = node.create_dataset(array.name, values.shape, values.dtype, fillvalue=fill)
        for rows in _slabs(values):
            dataset[rows] = values[rows]
        if is_bool:
            _set_attributes(dataset, {"dtype": "bool"})  # xarray's convention
        if fill is not None:
            dataset.attrs["_FillValue"] = np.array([fill], values.dtype)
        for axis, dim in enumerate(array.dims):
            h5py.h5ds.attach_scale(dataset.id, scales[dim].id, axis)


def _filled(array: Array) -> tuple[np.ndarray, Any]:
    if array.missing is None:
        return np.asarray(array.values), None
    fill = np.float64(np.nan) if array.values.dtype.kind == "f" else np.int64(_INT_FILL)
    return np.where(array.missing, fill, array.values), fill


def read_netcdf(path: StrPath) -> Record:
    """A saved fit. Nothing in the file is compiled or run."""
    name, location = os.fspath(path), Path(path).expanduser()
    try:
        with location.open("rb") as stream:
            signature = stream.read(4)
    except OSError as error:
        raise DataError(f"cannot read the fit {name}: {error.strerror}") from error
    if signature != b"\x89HDF":
        raise DataError(
            f"{name} is not a saved fit, or is damaged: it is not a NetCDF-4 file",
            hint="A fit is the .nc file that `minippl fit` writes. A CSV file of draws cannot be loaded.",
        )
    try:
        # Through a stream, HDF5 takes no lock and shares nothing with another reader of the file.
        with location.open("rb") as stream, h5py.File(stream) as file:
            _check_version(name, file.attrs.get("minippl_format_version"))
            return _read_record(file)
    except (
        OSError,
        RuntimeError,
        LookupError,
        ValueError,
        TypeError,
        AttributeError,
        OverflowError,
    ) as error:
        raise DataError(
            f"the fit {name} is damaged or was changed by another program: {error}",
            hint="Restore it from a copy, or fit the model again.",
        ) from error
    except MemoryError as error:
        raise DataError(f"the fit {name} is too large for this machine's memory") from error


def _check_version(name: str, version: Any) -> None:
    if version is None:
        raise DataError(f"{name} is a NetCDF file, but not a fit that minippl saved")
    if np.asarray(version).item() > FORMAT_VERSION:
        raise DataError(
            f"{name} has format version {version}, but minippl {VERSION} reads only up to {FORMAT_VERSION}",
            hint="It was saved by a newer minippl: upgrade to open it.",
        )


def _text(file: h5py.File, attribute: str) -> str:
    value = np.asarray(file.attrs[attribute]).item()
    return value.decode() if isinstance(value, bytes) else value


def _read_record(file: h5py.File) -> Record:
    manifest = json.loads(_text(file, "minippl_manifest"))
    arrays = {
        title: {name: _read_array(file, title, *entry) for name, entry in entries.items()}
        for title, entries in manifest["contents"].items()
    }
    variables = {
        name: Drawn(arrays["posterior"][name], role, tuple(dims))
        for name, (role, dims) in manifest["variables"].items()
    }
    data = {}
    for name, (outcome, dims, has_gaps) in manifest["data"].items():
        values = arrays["observed_data" if outcome else "constant_data"][name]
        missing = np.asarray(np.isnan(values) | (values == _INT_FILL)) if has_gaps else None
        data[name] = Datum(
            values if missing is None else np.where(missing, 0, values),
            tuple(dims),
            outcome,
            missing,
            manifest.get("ignored", {}).get(name, ()),
        )
    weighted = None
    if points := arrays.get("weighted_draws"):
        log_weights = points.pop(log_weight_name(variables))
        weighted = Weighted(points, log_weights, manifest["exact_weights"])
    return Record(
        variables=variables,
        source=_text(file, "model_source"),
        data=data,
        sample_stats=arrays["sample_stats"],
        log_evidence=manifest["log_evidence"] and Estimate(*manifest["log_evidence"]),
        weighted=weighted,
        warmup=arrays.get("warmup_posterior", {}),
        data_seed=manifest.get("data_seed", 0),
        undefined=manifest.get("undefined", {}),
        resume=arrays["resume_state"],
        **{field: manifest[field] for field in _PLAIN_FIELDS},
    )


def _read_array(file: h5py.File, title: str, name: str, shape: list[int], dtype: str, crc: int) -> np.ndarray:
    if 0 in shape:
        return np.empty(shape, dtype)
    dataset = file[title][name]
    if dataset.shape != tuple(shape):
        raise ValueError(f"{title}/{name} has shape {dataset.shape}, not {tuple(shape)}")
    values = np.asarray(dataset[()])
    if values.dtype.kind == "f" and np.dtype(dtype).kind == "i":  # as xarray saves ints with a fill value
        values = np.where(np.isnan(values), _INT_FILL, values)  # what NaN casts to depends on the processor
    with np.errstate(invalid="ignore"):  # the checksum judges the result
        values = np.asarray(values, dtype)
    if zlib.crc32(values.ravel().data) != crc:
        raise ValueError(f"the values of {title}/{name} do not match their checksum")
    return values
