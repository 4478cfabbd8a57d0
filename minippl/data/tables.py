"""Reads CSV and TSV files as spreadsheets save them. The model's names tell where the header is."""

from __future__ import annotations

import csv
import re
from array import array
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from minippl.data.files import DataFile, Text
from minippl.data.given import Found, listing, quote
from minippl.data.numerals import Column, read_columns
from minippl.data.wanted import Wanted
from minippl.errors import DataError

_DELIMITERS = "\t,;|"  # in a single column a tab wins, which keeps decimal commas whole
_HEADER_WITHIN = 50  # lines
_ROWS_AT_ONCE = 256
_SUMMARY_ROW = re.compile(r"(grand |sub-?)?(totals?|sum|mean|average)\W*", re.IGNORECASE)


def read_table(text: Text, wanted: Wanted) -> Found:
    path = text.file
    start, delimiter = _locate_header(text.top[:_HEADER_WITHIN], wanted)
    rows = _rows(islice(text, start, None), delimiter, start, path)
    _, header = next(rows, (0, []))
    if not any(cell.strip() for cell in header):
        raise DataError(f"{path} is empty.")
    found = wanted.match(header, str(path))
    if not found and wanted.names:
        raise DataError(
            f"{path} has no column for any of the model's data: {listing(sorted(wanted.names))}. "
            f"Its columns seem to be {listing(header)}.",
            hint="A table needs a header that names its columns, separated by commas, semicolons or tabs.",
        )
    columns = {position: Column() for each in found.values() for position in each}
    lines, records = array("q"), _records(rows, header, path)
    while batch := list(islice(records, _ROWS_AT_ONCE)):
        lines.extend([line for line, _ in batch])
        for position, column in columns.items():
            column.extend([row[position] for _, row in batch])
    if not lines:
        raise DataError(f"{path} has no rows below its header.")
    values = read_columns(columns, header, delimiter, str(path), lines)
    by_name = {name: [values[position] for position in each] for name, each in found.items()}
    return Found(wanted.assemble(by_name, str(path), lines), [cell.strip() for cell in header])


def _locate_header(top: list[str], wanted: Wanted) -> tuple[int, str]:
    """The line and the delimiter that name the most variables, and then the most columns."""
    best, best_score = (0, ","), (0, 0)
    for start in range(len(top)):
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                cells = next(csv.reader(top[start:], delimiter=delimiter, skipinitialspace=True))
                named = sum(bool(cell.strip()) for cell in cells)
                score = (len(wanted.candidates(cells)), named + (len(cells) > 1))
                if score > best_score:
                    best, best_score = (start, delimiter), score
    return best


def _rows(
    text: Iterator[str], delimiter: str, skipped: int, path: DataFile
) -> Iterator[tuple[int, list[str]]]:
    """Each row, with the line on which it starts."""
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            yield line, row
            line = skipped + reader.line_num + 1
    except csv.Error as cause:
        raise DataError(
            f"{path}, line {line}: cannot split this row into cells: {cause}.",
            hint="Look for a quotation mark that is not closed, or for text straight after a closing one.",
        ) from None


def _records(
    rows: Iterator[tuple[int, list[str]]], header: list[str], path: DataFile
) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold data. Anything else is skipped if blank, and refused otherwise."""
    width = max(position for position, cell in enumerate(header, 1) if cell.strip())
    blank, count = None, 0
    last: tuple[int, list[str]] = (0, [])
    for line, row in rows:
        # In a single column, "" is a missing value, and an empty line may be one.
        if not "".join(row).strip() and not (len(header) == 1 and row == [""]):
            blank = blank or line
            continue
        if blank and len(header) == 1:
            raise DataError(
                f"{path}, line {blank}: in a table of one column, this empty line may be a missing value.",
                hint="Write NA there, or delete the line.",
            )
        if len(row) != len(header) and (len(row) < width or "".join(row[len(header) :]).strip()):
            raise DataError(
                f"{path}, line {line}: the header has {len(header)} cells, but this row has {len(row)}: "
                f"{listing(row, 6)}.",
                hint="Delete the row if it is a note. Otherwise give it a cell for each column."
                if len(row) < width
                else "Put quotes around a cell that holds the separator, such as a decimal comma.",
            )
        if row == header and width > 1:
            raise DataError(f"{path}, line {line}: the header is repeated.", hint="Delete this row.")
        count += 1
        yield (last := (line, row))
    if count > 1 and (word := next((cell for cell in last[1] if _SUMMARY_ROW.fullmatch(cell.strip())), None)):
        raise DataError(
            f"{path}, line {last[0]}: the last row is marked {quote(word)}, so it may sum up the others.",
            hint="Delete the row or, if it is an observation, move it up.",
        )
