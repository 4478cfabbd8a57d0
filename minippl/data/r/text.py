"""Parses R dumps, `dput` lists and WinBUGS lists: literals, and the few calls that only wrap them."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np

from minippl.data import arrays
from minippl.data.given import quote
from minippl.data.r.rectangular import HEADER, read_rectangle
from minippl.data.r.tokens import MINUS, NAME, NUMERAL, STRING, WORDS, Cursor, unquote
from minippl.data.r.values import NULL, Order, Value, named_list

Arguments = list[tuple[str, Value]]

_MAX_DEPTH = 40
_ASSIGNMENT = re.compile(rf"({NAME}|{STRING})\s*+(?:<-|=)")
_KEYWORD = re.compile(rf"({NAME}|{STRING})\s*+=")
_CALL = re.compile(rf"({NAME})\s*+\(")
_NUMBER = re.compile(rf"([-+−–]?)\s*+(?:({NUMERAL})L?|({'|'.join(WORDS)}))(?![\w.])")
_STRING = re.compile(STRING, re.DOTALL)
_NAME = re.compile(NAME)
_ONLY_R_WRITES = re.compile(r"[0-9](?:L\b|:)|\b(?:dim\s*=|as\.integer|NA_real_|NA_integer_)")
_COMMENT = re.compile(r"#[^\n]*")
_OLD_NAMES = {".Dim": "dim", ".Dimnames": "dimnames", ".Names": "names", ".Label": "levels"}
_NUMERIC = ("numeric", "double", "integer", "logical")
_LITERALS_ONLY = "Nothing in a data file is evaluated. Run it in R, and save the result with dump or saveRDS."


def parse(text: str, origin: str) -> list[Value]:
    """A named list of what the file defines, or one for each `list(...)` that stands by itself."""
    return _Parser(text, origin).file()


class _Parser(Cursor):
    def __init__(self, text: str, origin: str) -> None:
        super().__init__(text, origin)
        self._depth = self._room_used = 0
        self._is_dump = False
        self._is_by_r: bool | None = None

    def file(self) -> list[Value]:
        lists: list[Value] = []
        members: Arguments = []
        while not self.is_done:
            if self.peek(HEADER):
                members += read_rectangle(self)
            elif found := self.take(_ASSIGNMENT):
                self._is_dump = True
                members.append((unquote(found[1]), self._value()))
            elif self.peek(_CALL):
                self._is_dump = False
                lists.append(self._value())
            elif self.peek(_NUMBER) and not (members or lists):
                raise self.fault(
                    "these numbers have no names.",
                    "Put a header such as `x[] y[]` above the columns, and END below them.",
                )
            else:
                raise self.expected(
                    "`name <- value`, `list(...)` or a header such as `x[] y[]`",
                    _LITERALS_ONLY if members else "If this is a title or a note, start its line with #.",
                )
            self.skip(";")
        if members and len(lists) == 1:  # sizes in a list, beside a table
            members = lists.pop().members + members
        return [*lists, named_list(members)] if members else lists

    def _value(self) -> Value:
        start = self.at
        if self.peek(_NUMBER):
            first = self._number()
            return Value(
                "numbers", self._range(first, self._number()) if self.skip(":") else np.array([first])
            )
        if found := self.take(_STRING):
            return Value("strings", [unquote(found[0])])
        if found := self.take(_CALL):
            self._depth += 1
            if self._depth > _MAX_DEPTH:
                raise self.fault(f"the values are nested more than {_MAX_DEPTH} deep.")
            value = self._call(found[1], start)
            self._depth -= 1
            return value
        if found := self.take(_NAME):
            if found[0] in ("NULL", "NA_character_"):
                return NULL if found[0] == "NULL" else Value("strings", [None])
            hint = f"A missing value is written NA. {_LITERALS_ONLY}"
            raise self.fault(f"{quote(found[0])} is a name, but only values can be read.", hint, start)
        raise self.expected("a value")

    def _number(self) -> float:
        start = self.at
        if not (found := self.take(_NUMBER)):
            raise self.expected("a number", _LITERALS_ONLY)
        number = float(found[2].translate(MINUS)) if found[2] else WORDS[found[3]]
        if found[2] and np.isinf(number):
            raise self.fault(f"{quote(found[2])} is larger than the largest real, 1.7e308.", at=start)
        return number if found[1] in ("", "+") else -number

    def _range(self, first: float, last: float) -> np.ndarray:
        self._make_room(abs(last - first) + 1)
        return first + np.arange(int(abs(last - first) + 1e-10) + 1) * (1.0 if last >= first else -1.0)

    def _make_room(self, count: float) -> None:
        """A few characters can stand for any number of values."""
        if not 0 <= count <= arrays.MAX_VALUES - self._room_used:
            limit = f"{arrays.MAX_VALUES:,}"
            raise self.fault(f"the ranges in a file must be finite, and hold at most {limit} values in all.")
        self._room_used += int(count)

    def _call(self, name: str, start: int) -> Value:
        if name == "c":
            numbers = self.bare_numbers()
            return self._joined(self._arguments(), start) if numbers is None else Value("numbers", numbers)
        if name in ("list", "data.frame"):
            value = named_list(self._arguments())
            frame = {"class": Value("strings", [name])}
            return value._replace(attributes={**value.attributes, **frame})
        if name == "structure":
            return self._structure(self._arguments(), start)
        if name in ("matrix", "array"):
            return self._array(name, self._arguments(), start)
        if name.removeprefix("as.") not in (*_NUMERIC, "character") or name in ("as.character", "as.logical"):
            raise self.fault(f"{name}(...) is a call, but only values can be read.", _LITERALS_ONLY, start)
        (_, value), *others = self._arguments() or [("", Value("numbers", np.zeros(1)))]
        if others or value.kind != "numbers" or not (name.startswith("as.") or len(value.items) == 1):
            raise self.fault(f"{name}(...) must hold numbers, and nothing else.", _LITERALS_ONLY, start)
        if name.startswith("as."):
            return Value("numbers", np.trunc(value.items) if name == "as.integer" else value.items)
        self._make_room(value.items[0])
        return Value("numbers", np.zeros(int(value.items[0])))

    def _arguments(self) -> Arguments:
        arguments: Arguments = []
        while not self.skip(")"):
            if arguments and not self.skip(","):
                is_sum = self.text.startswith(tuple("+-*/^["), self.at)
                raise self.expected("a comma or a closing bracket", _LITERALS_ONLY if is_sum else None)
            keyword = self.take(_KEYWORD)
            arguments.append((unquote(keyword[1]) if keyword else "", self._value()))
        return arguments

    def _joined(self, arguments: Arguments, start: int) -> Value:
        parts = [value for _, value in arguments if value.kind != "NULL"]
        kinds = {each.kind for each in parts}
        if kinds <= {"numbers"}:
            return Value("numbers", np.concatenate([np.zeros(0), *(each.items for each in parts)]))
        if "list" in kinds:
            raise self.fault("c(...) cannot hold a list.", _LITERALS_ONLY, start)
        items = [item for each in parts for item in each.items]
        return Value(
            "strings", [e if isinstance(e, str | None) else quote(e) if e == e else None for e in items]
        )

    def _structure(self, arguments: Arguments, start: int) -> Value:
        data = [(name, value) for name, value in arguments if name in ("", ".Data")]
        if len(data) != 1:
            raise self.fault("structure(...) must hold one set of values, and named attributes.", at=start)
        ((keyword, value),) = data
        attributes = {_OLD_NAMES.get(name, name): each for name, each in arguments if name != keyword}
        for name in attributes.keys() - {"dim"}:
            if name.lstrip(".").lower() in ("dim", "dims"):
                raise self.fault(f"the dimensions are written .Dim or dim, not {name}.", at=start)
        value = value._replace(attributes={**value.attributes, **attributes})
        return self._ordered(value, bool(keyword), start) if "dim" in attributes else value

    def _ordered(self, value: Value, says_data: bool, start: int) -> Value:
        """R never writes `.Data =`, and WinBUGS always does. The two fill an array in opposite orders."""
        text = _COMMENT.sub("", self.text[start : self.previous_end])
        if self._is_by_r is None:
            self._is_by_r = bool(_ONLY_R_WRITES.search(_COMMENT.sub("", self.text)))
        order: Order = "rows" if says_data and not self._is_dump else "columns"
        if says_data and self._is_dump:
            doubt = "it has `.Data =`, as the lists of WinBUGS have, which fill by rows"
        elif says_data and self._is_by_r:
            doubt = "parts of the file were written by R, which fills by columns"
        elif not (says_data or self._is_dump or self._is_by_r):
            doubt = "nothing shows whether the list is from R, or from WinBUGS, which fills by rows"
        else:
            doubt = _laid_out_otherwise(text, value, order)
        return value._replace(
            order=order, reason=f"as {'WinBUGS' if order == 'rows' else 'R'} does", doubt=doubt
        )

    def _array(self, name: str, arguments: Arguments, start: int) -> Value:
        """As people type them. The values must fill the array, since R would repeat them in silence."""
        formals = ["data", "dim"] if name == "array" else ["data", "nrow", "ncol", "byrow"]
        given = {key: value for key, value in arguments if key and key != "dimnames"}
        unnamed = [value for key, value in arguments if not key]
        free = [each for each in formals if each not in given]
        given |= dict(zip(free, unnamed, strict=False))
        data = given.pop("data", NULL)
        is_plain = all(e.kind == "numbers" and (len(e.items) == 1 or name == "array") for e in given.values())
        if data.kind == "NULL" or not is_plain or len(unnamed) > len(free) or not given.keys() <= {*formals}:
            raise self.fault(f"{name}(...) takes {', '.join(formals)}.", at=start)
        count, first = len(data.items), {key: each.items[:1].sum() for key, each in given.items()}
        rows = first.get("nrow", count // (first.get("ncol") or 1))
        dim = Value("numbers", np.array([rows, first.get("ncol", count // (rows or 1))], float))
        attributes = {"dim": given.get("dim", NULL) if name == "array" else dim}
        order: Order = "rows" if first.get("byrow") else "columns"
        return Value(data.kind, data.items, attributes, order, f"as {name}(...) says", is_stated=True)


def _laid_out_otherwise(text: str, value: Value, order: Order) -> str:
    """People type one row to a line. R breaks its lines at a width, which is never under 60 characters."""
    shape = list(value.attributes["dim"].items)
    lines = [each for each in text.partition("c(")[2].partition(")")[0].split("\n") if each.strip()]
    if len(shape) < 2 or len(lines) < 2 or value.attributes["dim"].kind != "numbers":
        return ""
    counts = Counter(each.strip(" \t,").count(",") + 1 for each in lines)
    fastest, slowest = (shape[-1], shape[0]) if order == "rows" else (shape[0], shape[-1])
    is_typed = max(len(each.strip()) for each in lines[1:]) < 55 and len(lines) > 2
    if is_typed and fastest != slowest and counts.keys() == {slowest}:
        return f"each of its lines holds one {'column' if order == 'rows' else 'row'}"
    return ""
