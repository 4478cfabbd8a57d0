"""Reads a rectangular table of WinBUGS: a header such as `x[] Y[,1] Y[,2]`, rows, and END."""

from __future__ import annotations

import math
import re
from array import array

import numpy as np

from minippl.data.given import listing, quote
from minippl.data.r.tokens import MINUS, NAME, NUMERAL, WORDS, Cursor
from minippl.data.r.values import Value

_COLUMN = re.compile(rf"({NAME})[^\S\n]*+\[[^\S\n]*+((?:,[^\S\n]*+[0-9]{{1,9}}[^\S\n]*+)*+)\]")
HEADER = re.compile(rf"(?:{_COLUMN.pattern}[^\S\n]*+)++(?=#|\n|$)")
_LINE = re.compile(r"([^\n#]*+)[^\n]*+")
_NUMBER = re.compile(rf"[-+]?{NUMERAL}")


def read_rectangle(cursor: Cursor) -> list[tuple[str, Value]]:
    start, header = cursor.at, ""
    while found := cursor.take(HEADER):  # a long header may be wrapped
        header += found[0]
    columns = [(name, tuple(map(int, re.findall(r"\d+", at)))) for name, at in _COLUMN.findall(header)]
    table = _rows(cursor, len(columns))
    positions: dict[str, dict[tuple[int, ...], int]] = {}
    for position, (name, index) in enumerate(columns):
        if positions.setdefault(name, {}).setdefault(index, position) != position:
            raise cursor.fault(f"the header has {_written(name, index)} twice.", at=start)
    members = []
    for name, by_index in positions.items():
        shape = tuple(map(max, zip(*by_index, strict=False)))
        is_regular = all(len(each) == len(shape) and 0 not in each for each in by_index)
        if not is_regular or math.prod(shape) != len(by_index):
            raise cursor.fault(
                f"the columns of {name} must be numbered from 1 with none left out, but are "
                f"{listing(_written(name, each) for each in by_index)}.",
                at=start,
            )
        numbers = table[:, [by_index[each] for each in sorted(by_index)]].ravel()
        dim = {"dim": Value("numbers", np.array([len(table), *shape], float))}
        members.append((name, Value("numbers", numbers, dim, "rows", "as its header says", is_stated=True)))
    return members


def _rows(cursor: Cursor, width: int) -> np.ndarray:
    numbers = array("d")
    while not cursor.is_done:
        start, line = cursor.at, cursor.take(_LINE)
        assert line
        cells = line[1].translate(MINUS).split()
        if has_ended := cells[-1].upper() == "END":
            cells.pop()
        for cell in cells:
            if not (cell in WORDS or (_NUMBER.fullmatch(cell) and math.isfinite(float(cell)))):
                hint = "Write a missing value as NA, decimals with a point, and notes after #."
                raise cursor.fault(f"{quote(cell)} is not a number.", hint, start)
            numbers.append(WORDS[cell] if cell in WORDS else float(cell))
        if cells and len(cells) != width:
            hint = "Give each row a line of its own, with NA for a missing value."
            raise cursor.fault(f"the header has {width} columns, but this row has {len(cells)}.", hint, start)
        if has_ended:
            break
    if not numbers:
        raise cursor.fault("the table has no rows below its header.")
    return np.array(numbers).reshape(-1, width)


def _written(name: str, index: tuple[int, ...]) -> str:
    return f"{name}[{''.join(f',{each}' for each in index)}]"
