"""R's values, whether they came from text or from a binary file, and the arrays that they stand for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from minippl.data.arrays import Factor
from minippl.data.given import Given
from minippl.errors import DataError

Order = Literal["rows", "columns"]


class Value(NamedTuple):
    """A vector of numbers (NaN for NA), of strings (None for NA) or, for a list, of values."""

    kind: str  # "numbers", "strings", "list", or words for what holds no data, as in "a function"
    items: Any = ()
    attributes: Mapping[str, Value] = {}
    order: Order = "columns"  # in which the items fill an array
    reason: str = "as R does"
    doubt: str = ""  # what speaks for the other order
    is_stated: bool = False  # the file says which order it has, so no option changes it

    def strings(self, attribute: str) -> list[str]:
        found = self.attributes.get(attribute)
        return [each or "" for each in found.items] if found and found.kind == "strings" else []

    @property
    def members(self) -> list[tuple[str, Value]]:
        """The named items of a list."""
        pairs = zip(self.strings("names"), self.items if self.kind == "list" else (), strict=False)
        return [(name, item) for name, item in pairs if name and item.kind != "NULL"]

    @property
    def is_frame(self) -> bool:
        return self.kind == "list" and "data.frame" in self.strings("class")


NULL = Value("NULL")


def named_list(members: list[tuple[str, Value]]) -> Value:
    names = Value("strings", [name for name, _ in members])
    return Value("list", [item for _, item in members], {"names": names})


class Converter:
    """Turns the values of one file into what `to_array` takes, and keeps track of the orders used."""

    def __init__(self, origin: str, order: Order | None) -> None:
        self._origin, self._order = origin, order
        self._filled: dict[tuple[str, str], list[str]] = {}
        self._doubts: dict[tuple[str, str], list[str]] = {}
        self._factors: list[str] = []

    def convert(self, name: str, value: Value) -> Any:
        given = Given(name, None, self._origin)
        if value.kind == "list":
            items = [self.convert(name, each) for each in value.items]
            return self._matrix(given, items) if value.is_frame else items
        if value.kind not in ("numbers", "strings") or "integer64" in value.strings("class"):
            kind = "of class integer64" if value.kind == "numbers" else value.kind
            raise DataError(f"{given} is {kind}, which cannot be read as data.")
        array = self._shaped(given, value)
        if levels := value.strings("levels"):
            if value.kind != "numbers" or not np.isin(array[array == array], range(1, len(levels) + 1)).all():
                raise DataError(f"{given} is a factor whose codes do not match its {len(levels)} levels.")
            self._factors.append(name)
            return Factor(array, tuple(levels), "ordered" in value.strings("class"))
        return array if value.kind == "numbers" else array.tolist()

    def _matrix(self, given: Given, columns: list[Any]) -> np.ndarray:
        """A data frame that stands for one variable."""
        if not columns or not all(isinstance(each, np.ndarray) for each in columns):
            raise DataError(f"{given} is a data frame, whose columns must all be numbers to make a matrix.")
        if len({np.atleast_1d(each).shape[0] for each in columns}) > 1 or max(e.ndim for e in columns) > 2:
            raise DataError(f"The columns of the data frame {given} differ in length.")
        return np.column_stack(columns)

    def _shaped(self, given: Given, value: Value) -> np.ndarray:
        flat = value.items if value.kind == "numbers" else np.array(value.items, object)
        if (dim := value.attributes.get("dim", NULL)).kind == "NULL":
            return flat.reshape(()) if flat.size == 1 else flat
        sizes = dim.items.tolist() if dim.kind == "numbers" else []
        if not 0 < len(sizes) <= 32 or not all(0 <= each < 2**31 and each % 1 == 0 for each in sizes):
            raise DataError(f"The dimensions of {given} must be from 1 to 32 whole numbers.")
        shape = tuple(map(int, sizes))
        if math.prod(shape) != flat.size or math.prod(each or 1 for each in shape) >= 2**59:
            raise DataError(
                f"{given} has {flat.size:,} values, but its dimensions, {' x '.join(map(str, shape))}, "
                f"call for {math.prod(shape):,}."
            )
        order, reason, doubt = value.order, value.reason, value.doubt
        if self._order and not value.is_stated:
            order, reason, doubt = self._order, "as asked", ""
        arrays = {"rows": flat.reshape(shape), "columns": flat.reshape(shape, order="F")}
        if not np.array_equal(arrays["rows"], arrays["columns"], equal_nan=value.kind == "numbers"):
            self._filled.setdefault((order, reason), []).append(given.name)
            if doubt:
                self._doubts.setdefault((order, doubt), []).append(given.name)
        return arrays[order]

    @property
    def notes(self) -> tuple[str, ...]:
        fastest = {"rows": "last", "columns": "first"}
        notes = [
            f"{self._origin} fills {_names(names)} by {order} ({fastest[order]} index fastest), {reason}."
            for (order, reason), names in self._filled.items()
        ]
        if self._factors:
            notes.append(f"{self._origin}: a factor is read as its codes, from 1: {_names(self._factors)}.")
        return tuple(notes)

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(
            f"{self._origin}: {_names(names)} may be filled in the wrong order. It was read by {order}, but "
            f"{doubt}. Say which is meant with --array-order rows or --array-order columns "
            "(array_order= in Python)."
            for (order, doubt), names in self._doubts.items()
        )


def _names(names: list[str]) -> str:
    return ", ".join(dict.fromkeys(names))
