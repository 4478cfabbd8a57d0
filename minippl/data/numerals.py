"""Reads the cells of a table as numbers, with either decimal mark, and refuses to guess between them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from minippl.data.given import quote
from minippl.errors import DataError

_MISSING = ("", "NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>")
_SPACES = " '’\u00a0\u202f\u2009"  # between thousands, with either mark
_OTHER = {".": ",", ",": "."}
_NUMERALS = {
    mark: re.compile(
        rf"[+−-]?(([1-9]\d?\d?([{other}{_SPACES}]\d\d\d)+|\d+)([{mark}]\d*)?|[{mark}]\d+)(e[+−-]?\d+)?"
        r"|[+−-]?inf(inity)?",
        re.ASCII | re.IGNORECASE,
    )
    for mark, other in _OTHER.items()
}
_TO_PYTHON = {mark: str.maketrans(f"{mark}−", ".-", other + _SPACES) for mark, other in _OTHER.items()}

Reading = dict[str, Any]  # the value of each distinct cell: a number, a label or None


def read_columns(
    columns: dict[int, list[str]], header: list[str], delimiter: str, origin: str, lines: Sequence[int]
) -> dict[int, Any]:
    """Each column as an array of numbers, or as a list that may also hold labels and None."""
    if delimiter == ",":
        with suppress(ValueError):  # the quick way, for a table of plain numbers
            if all("_" not in "".join(cells) for cells in columns.values()):
                return {position: np.array(cells, dtype=np.float64) for position, cells in columns.items()}
    readings = {position: _readings(set(cells)) for position, cells in columns.items()}
    proven = {mark for each in readings.values() if len(each) == 1 for mark in each if mark}
    values = {}
    for position, cells in columns.items():
        marks = set(choices := readings[position])
        if not marks:
            raise _mixed_marks(cells, f"The column {quote(header[position])} of {origin}", lines)
        if len(marks) == 2 and len(proven) == 1:
            marks = proven
        elif len(marks) == 2:
            row = next(row for row, cell in enumerate(cells) if choices["."][cell] != choices[","][cell])
            if delimiter == ";" or proven or any("," in cell for cell in choices["."]):
                cell = cells[row]
                raise DataError(
                    f"{origin}, line {lines[row]}: {quote(cell)} in the column {quote(header[position])} "
                    f"could be {quote(choices['.'][cell])} or {quote(choices[','][cell])}.",
                    hint="Save the table without thousands separators, or with other than three decimals.",
                )
            marks = {"."}
        values[position] = list(map(choices[min(marks)].__getitem__, cells))
    return values


def _readings(cells: set[str]) -> dict[str, Reading]:
    """The readings of a column by decimal mark, or under "" where the mark makes no difference."""
    readings = {mark: {cell: _read(cell.strip(), mark) for cell in cells} for mark in ".,"}
    if readings["."] == readings[","]:
        return {"": readings["."]}
    return {
        mark: readings[mark]
        for mark, other in _OTHER.items()
        if not any(
            isinstance(readings[mark][cell], str) and isinstance(readings[other][cell], float)
            for cell in cells
        )
    }


def _mixed_marks(cells: list[str], subject: str, lines: Sequence[int]) -> DataError:
    point, comma = (
        next(
            f"{quote(cell)} on line {line}"
            for cell, line in zip(cells, lines, strict=True)
            if _NUMERALS[mark].fullmatch(cell.strip()) and not _NUMERALS[other].fullmatch(cell.strip())
        )
        for mark, other in _OTHER.items()
    )
    return DataError(f"{subject} mixes a decimal point, {point}, with a decimal comma, {comma}.")


def _read(text: str, mark: str) -> float | str | None:
    if text in _MISSING:
        return None
    if _NUMERALS[mark].fullmatch(text):
        return float(text.translate(_TO_PYTHON[mark]))
    return text
