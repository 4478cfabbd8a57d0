"""Finds the values of a model's variables in files, mappings and data frames."""

from __future__ import annotations

import os
from collections.abc import Container, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.data.arrays import library_of
from minippl.data.dataset import Dataset
from minippl.data.files import DataFile, Text, read_json
from minippl.data.given import Found
from minippl.data.variables import DataVariable
from minippl.data.wanted import Declared, Wanted
from minippl.errors import DataError

if TYPE_CHECKING:
    from minippl.data.r.values import Value

OPTIONS = ("encoding", "array_order")
_TABLES = (".csv", ".tsv", ".tab", ".txt")
_R_BINARY = (".rds", ".rdata", ".rda")
_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".dta", ".sav", ".zip", ".gz", ".odc")


def with_options(
    sources: Any, settings: Mapping[str, Any] | None, names: Container[str]
) -> tuple[list[Any], dict[str, Any]]:
    """The sources as a list, and the settings. Those that say how to read files are moved to the files."""
    if not isinstance(sources, list | tuple) or isinstance(sources, Dataset):
        sources = [] if sources is None else [sources]
    rest = dict(settings or {})
    options = {name: rest.pop(name) for name in OPTIONS if name in rest and name not in names}
    return DataFile.among(list(sources), **options), rest


def find(source: Any, variables: list[DataVariable]) -> Found:
    return search(source, Declared(variables))


def search(source: Any, wanted: Wanted) -> Found:
    if isinstance(source, str | os.PathLike):
        return _search_file(DataFile.of(source), wanted)
    if isinstance(source, Dataset):
        masked = {name: np.ma.array(source.values[name], mask=mask) for name, mask in source.missing.items()}
        content = {**source.values, **masked, **source.labels}
        return Found(wanted.pick(content, nan_is_missing=False), list(content), source.notes, source.warnings)
    if isinstance(source, Mapping):
        return Found(wanted.pick(source), [str(each) for each in source])
    if library_of(source) and type(source).__name__ != "LazyFrame" and hasattr(source, "columns"):
        origin, labels = "the data frame", list(source.columns)
        header = [str(each) for each in labels]
        found = wanted.match(header, origin)
        columns = {name: [source[labels[position]] for position in each] for name, each in found.items()}
        return Found(wanted.assemble(columns, origin), header)
    raise DataError(f"Data must be a path, a dict or a DataFrame, but this is a {type(source).__name__}.")


def _search_file(file: DataFile, wanted: Wanted) -> Found:
    content, guess = open_file(file, wanted.names)
    if isinstance(content, dict):
        return Found(wanted.pick(content, str(file), nan_is_missing=False), list(content))
    if isinstance(content, Text):
        from minippl.data.tables import read_table

        found = read_table(content, wanted)
    else:
        from minippl.data.r.reading import find_in_objects

        found = find_in_objects(content, file, wanted)
    return found._replace(guessed_encoding=guess)


def open_file(
    file: DataFile, names: Container[str]
) -> tuple[dict[str, Any] | list[Value] | Text, str | None]:
    """The variables of JSON, the objects of R or the text of a table, and the code page if it is a guess.

    WinBUGS's files have no suffix of their own, so text is told by its first lines.
    """
    suffix = file.path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        hint = "In WinBUGS, copy the data to a plain text file." if suffix == ".odc" else None
        raise DataError(f"{file}: {suffix} files are not read.", hint=hint or "Save the data as CSV or JSON.")
    if suffix == ".json":
        return read_json(file, file.read_bytes(), names), None
    from minippl.data.r import reading

    if suffix in _R_BINARY:
        return reading.parse_binary(file), None
    text = Text(file)
    opening = "".join(text.top).lstrip()[:1]
    if suffix not in _TABLES and opening in ("{", "[", ""):
        return read_json(file, text.content, names), None
    if suffix in _TABLES and (suffix == ".csv" or not reading.is_r_text(text.top)):
        return text, text.guessed_encoding
    return reading.parse_text(text), text.guessed_encoding
