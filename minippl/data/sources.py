"""Finds the values of a model's variables in files, mappings and data frames."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from minippl.data.arrays import library_of
from minippl.data.dataset import Dataset
from minippl.data.files import read_json
from minippl.data.given import Found, Given
from minippl.data.variables import Variable
from minippl.errors import DataError
from minippl.frontend import tree

_TABLES = (".csv", ".tsv", ".tab", ".txt")
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".r", ".rds", ".rdata", ".parquet", ".dta", ".sav", ".zip", ".gz")


def find(source: Any, variables: list[Variable]) -> Found:
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.suffix.lower() in _TABLES:
            from minippl.data.tables import read_table

            return read_table(path, variables)
        if path.suffix.lower() in _OTHER_FORMATS:
            raise DataError(
                f"{path}: {path.suffix} files are not read.", hint="Save the data as CSV or JSON."
            )
        content = read_json(path, {each.declaration.name for each in variables})
        return find_in_mapping(content, variables, str(path), nan_is_missing=False)
    if isinstance(source, Dataset):
        masked = {name: np.ma.array(source.values[name], mask=mask) for name, mask in source.missing.items()}
        content = {**source.values, **masked, **source.labels}
        return find_in_mapping(content, variables, nan_is_missing=False)
    if isinstance(source, Mapping):
        return find_in_mapping(source, variables)
    if library_of(source) and type(source).__name__ != "LazyFrame" and hasattr(source, "columns"):
        from minippl.data.columns import read_frame

        return read_frame(source, variables)
    raise DataError(f"Data must be a path, a dict or a DataFrame, but this is a {type(source).__name__}.")


def find_in_mapping(
    content: Mapping[str, Any], variables: list[Variable], origin: str = "", nan_is_missing: bool = True
) -> Found:
    values = {}
    for variable in variables:
        name, root = variable.name, variable.declaration.name
        if name in content:
            values[name] = Given(name, content[name], origin, nan_is_missing)
        elif root in content:
            leaf = _project(Given(root, content[root], origin), variable.path, variable.declaration.declared)
            values[name] = Given(name, leaf, origin, nan_is_missing)
    return Found(values, [str(each) for each in content])


def _project(given: Given, path: tuple[tuple[int, int], ...], declared: tree.SizedType) -> Any:
    """One leaf of a value made of tuples, with the arrays around it kept."""
    if not path:
        return given.value
    (dims, position), value, count = path[0], given.value, len(declared.items)
    if dims and isinstance(value, list | tuple):
        inner = ((dims - 1, position), *path[1:])
        return [
            _project(given._replace(name=f"{given.name}[{index}]", value=each), inner, declared)
            for index, each in enumerate(value, 1)
        ]
    if isinstance(value, Mapping) and set(map(str, value)) == {str(each + 1) for each in range(count)}:
        value = [item for _, item in sorted(value.items(), key=lambda pair: int(pair[0]))]
    if dims or not isinstance(value, list | tuple) or len(value) != count:
        wanted = "a list of tuples" if dims else f'a tuple of {count} items, as in {{"1": ..., "2": ...}}'
        raise DataError(f"{given} must be {wanted}.")
    item = given._replace(name=f"{given.name}.{position}", value=value[position - 1])
    return _project(item, path[1:], declared.items[position - 1])
