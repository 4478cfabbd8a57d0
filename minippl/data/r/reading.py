"""Finds a model's variables among the objects of an R or WinBUGS file."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from minippl.data.arrays import Factor
from minippl.data.files import DataFile, Text
from minippl.data.given import Found, listing, quote
from minippl.data.r import text
from minippl.data.r.rectangular import HEADER
from minippl.data.r.tokens import NAME, STRING
from minippl.data.r.values import Converter, Value, named_list
from minippl.data.wanted import Wanted
from minippl.errors import DataError

_OPENING = re.compile(
    rf"(?:{NAME}|{STRING}) *+<-|(?:\w++ *+=? *+)??list *+\(\s*+(?:$|#|list *+\(|(?:{NAME}|{STRING}) *+=)"
    r"|structure\(list\("
)


def is_r_text(lines: Iterable[str]) -> bool:
    """Whether any line starts as only those of R and WinBUGS do."""
    return any(_OPENING.match(line := each.strip()) or HEADER.match(line) for each in lines)


def parse_text(content: Text) -> list[Value]:
    origin = str(content.file)
    if not (objects := text.parse(re.sub(r"\r\n?", "\n", "".join(content)), origin)):
        raise DataError(f"{origin} is empty.")
    return objects


def parse_binary(file: DataFile) -> list[Value]:
    from minippl.data.r import binary

    value = binary.parse(file.read_bytes(), str(file))
    return [value if value.kind == "list" else named_list([(file.path.stem, value)])]


def find_in_objects(objects: list[Value], file: DataFile, wanted: Wanted) -> Found:
    origin = str(file)
    if len(objects) > 1:
        raise DataError(
            f"{origin} holds {len(objects)} lists, and nothing says which are data.",
            hint="Keep starting values in a file of their own, and each list of data too.",
        )
    if not objects[0].members and (objects[0].kind != "list" or objects[0].items):
        raise DataError(f"The values in {origin} have no names.", hint="Write list(N = 2, y = c(1, 0)).")
    holder, warnings = _holder(objects[0], origin, wanted)
    converter = Converter(origin, file.array_order)
    names = [name for name, _ in holder.members]
    if holder.is_frame:
        columns = {
            name: [_column(converter.convert(*holder.members[each])) for each in positions]
            for name, positions in wanted.match(names, origin).items()
        }
        values = wanted.assemble(columns, origin)
    else:
        members = _distinct([each for each in holder.members if each[0] in wanted.names], origin)
        values = wanted.pick({name: converter.convert(name, each) for name, each in members}, origin)
    return Found(values, names, converter.notes, (*warnings, *converter.warnings))


def _column(value: Any) -> Any:
    """In a data frame of one row, a column is still a vector."""
    if isinstance(value, Factor):
        return Factor(np.atleast_1d(value.codes), value.levels, value.ordered)
    return value if isinstance(value, list) else np.atleast_1d(value)


def _holder(top: Value, origin: str, wanted: Wanted) -> tuple[Value, tuple[str, ...]]:
    """The file's own variables, or else the one list or data frame among them that has the model's."""

    def held(value: Value) -> set[str]:
        names = [name for name, _ in value.members]
        return set(wanted.candidates(names) if value.is_frame else wanted.names.intersection(names))

    inner = {name: each for name, each in top.members if name not in wanted.names and held(each)}
    if held(top) or not inner:
        return top, tuple(
            f"{origin}: only its own variables were read, and not {listing(sorted(held(each)))} in {name}."
            for name, each in inner.items()
        )
    if len(inner) > 1:
        raise DataError(
            f"{origin} has the model's variables in more than one list: {listing(inner)}.",
            hint="Save the one that holds the data by itself.",
        )
    return next(iter(inner.values())), ()


def _distinct(members: list[tuple[str, Value]], origin: str) -> list[tuple[str, Value]]:
    for name, count in Counter(name for name, _ in members).most_common(1):
        if count > 1:
            raise DataError(f"{origin} defines {quote(name)} {count} times.", hint="Keep only one of them.")
    return members


def sets_of_values(objects: list[Value], file: DataFile) -> tuple[list[dict[str, Any]], tuple[str, ...]]:
    """Each named list, be it wrapped as in `inits <- list(list(a = 1), list(a = 2))`, and the warnings."""

    def lists_in(value: Value) -> list[Value]:
        items = value.items if value.kind == "list" else []
        if items and all(each.kind == "list" and (each.members or lists_in(each)) for each in items):
            return [found for each in items for found in lists_in(each)]
        return [value] if value.members else []

    origin, found = str(file), [found for each in objects for found in lists_in(each)]
    if not found:
        raise DataError(f"The values in {origin} have no names.", hint="Write list(mu = 0, sigma = 1).")
    converter = Converter(origin, file.array_order)
    return [
        {name: converter.convert(name, value) for name, value in _distinct(each.members, origin)}
        for each in found
    ], converter.warnings
