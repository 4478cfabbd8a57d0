"""Reads the cells of a table as numbers, with either decimal mark, and refuses to guess between them."""

from __future__ import annotations

import marshal
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from minippl.data.given import quote, read_real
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

# A column's values under each decimal mark that suits it, or under "" where the mark makes no difference.
Readings = dict[str, Any]


class Column:
    """The text of a column's cells, packed: as separate strings they take 60 bytes more each."""

    def __init__(self) -> None:
        self._batches: list[bytes] = []

    def extend(self, cells: list[str]) -> None:
        self._batches.append(marshal.dumps(cells))

    def cells(self) -> list[str]:
        return [cell for batch in self._batches for cell in marshal.loads(batch)]


def read_columns(
    columns: dict[int, Column], header: list[str], delimiter: str, origin: str, lines: Sequence[int]
) -> dict[int, Any]:
    """Each column as an array of numbers, or as a list that may also hold labels and None."""
    readings = {position: _read(column.cells()) for position, column in columns.items()}
    proven = {mark for each in readings.values() if len(each) == 1 for mark in each if mark}
    values = {}
    for position, column in columns.items():
        choices, subject = readings[position], f"The column {quote(header[position])} of {origin}"
        if not choices:
            raise _mixed_marks(subject, column.cells(), lines)
        if len(choices) == 1:
            (mark,) = choices
        elif len(proven) == 1:
            (mark,) = proven
        elif proven or delimiter == ";" or any("," in cell for cell in column.cells()):
            raise _ambiguous(subject, column.cells(), lines, choices)
        else:
            mark = "."
        values[position] = choices[mark]
    return values


def _read(cells: list[str]) -> Readings:
    return _read_plain(cells) or _read_any(cells)


def _read_plain(cells: list[str]) -> Readings | None:
    """The quick way, for bare numbers among which some show that their mark does not group thousands."""
    text = "\n".join(cells)
    mark = "," if "," in text else "." if "." in text else ""
    if re.search(rf"[^0-9eE+\nNA{mark}-]", text):
        return None
    if mark and not re.search(rf"(?m)[{mark}](?!\d\d\d$)|(^[+-]?0?|\d\d\d\d)[{mark}]", text):
        return None
    with suppress(ValueError):
        numerals = ("nan" if cell in ("", "NA") else cell.replace(",", ".") for cell in cells)
        numbers = np.fromiter(map(float, numerals), np.float64, len(cells))
        return None if np.isinf(numbers).any() else {mark: numbers}
    return None


def _read_any(cells: list[str]) -> Readings:
    distinct = set(cells)
    read = {mark: {cell: _read_cell(cell.strip(), mark) for cell in distinct} for mark in _OTHER}
    if read["."] == read[","]:
        return {"": [read["."][cell] for cell in cells]}
    return {
        mark: [read[mark][cell] for cell in cells]
        for mark in _OTHER
        if not any(_proves(_OTHER[mark], cell) for cell in distinct)
    }


def _read_cell(text: str, mark: str) -> float | str | None:
    if text in _MISSING:
        return None
    if not _NUMERALS[mark].fullmatch(text):
        return text
    return read_real(text.translate(_TO_PYTHON[mark]))


def _proves(mark: str, cell: str) -> bool:
    """Whether the cell is a number only under this decimal mark."""
    text = cell.strip()
    return bool(_NUMERALS[mark].fullmatch(text)) and not _NUMERALS[_OTHER[mark]].fullmatch(text)


def _mixed_marks(subject: str, cells: list[str], lines: Sequence[int]) -> DataError:
    point, comma = (
        next(f"{quote(cell)} on line {lines[row]}" for row, cell in enumerate(cells) if _proves(mark, cell))
        for mark in ".,"
    )
    return DataError(f"{subject} mixes a decimal point, {point}, with a decimal comma, {comma}.")


def _ambiguous(subject: str, cells: list[str], lines: Sequence[int], choices: Readings) -> DataError:
    point, comma = choices["."], choices[","]
    row = next(row for row in range(len(cells)) if point[row] != comma[row])
    return DataError(
        f"{subject} has {quote(cells[row])} on line {lines[row]}, which could be "
        f"{quote(point[row])} or {quote(comma[row])}.",
        hint="Save the table without thousands separators, or with other than three decimals.",
    )
