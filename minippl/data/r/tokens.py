"""Steps through the text of an R or WinBUGS data file."""

from __future__ import annotations

import re
import unicodedata
from contextlib import suppress

import numpy as np

from minippl.data.given import quote
from minippl.errors import DataError

NAME = r"(?:[^\W\d_]|\.(?!\d))[\w.]*+"
STRING = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`[^`\n]*+`|“[^”\n]*+”)"""
# Word processors and PDFs turn a minus into these.
MINUS = str.maketrans("−–", "--")
NUMERAL = r"(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+−–]?[0-9]++)?"
WORDS = dict.fromkeys(["NA", "NA_real_", "NA_integer_", "NaN"], np.nan) | {
    "TRUE": 1.0,
    "T": 1.0,
    "FALSE": 0.0,
    "F": 0.0,
    "Inf": np.inf,
}
_BLANK = re.compile(r"(?:[\s\ufeff\u200b\x1a]++|#[^\n]*+)*+")
_BARE_NUMBERS = re.compile(r"(?:[0-9eE+.,\t\n -]++|(?<![\w.+-])NA\b|(?<=[0-9])L\b(?![-+.]))++(?=\))")
_ESCAPE = re.compile(r"\\(?:[uU]\{?([0-9a-fA-F]{4}|000[0-9a-fA-F]{5})\}?|(.))", re.DOTALL)


class Cursor:
    """A place in a text, which is never inside white space or a comment."""

    def __init__(self, text: str, origin: str) -> None:
        self.text, self.origin = text, origin
        self.move_to(0)

    def move_to(self, position: int) -> None:
        blank = _BLANK.match(self.text, position)
        assert blank
        self.previous_end, self.at = position, blank.end()

    @property
    def is_done(self) -> bool:
        return self.at == len(self.text)

    def peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.at)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := self.peek(pattern):
            self.move_to(found.end())
        return found

    def skip(self, sign: str) -> bool:
        if found := self.text.startswith(sign, self.at):
            self.move_to(self.at + len(sign))
        return found

    def bare_numbers(self) -> np.ndarray | None:
        """The quick way through the inside of `c(...)`, where it holds nothing but numbers."""
        if found := self.peek(_BARE_NUMBERS):
            with suppress(ValueError):
                cells = found[0].replace("NA", "nan").replace("L", "").split(",")
                numbers = np.fromiter(map(float, cells), np.float64, len(cells))
                if not np.isinf(numbers).any():
                    self.move_to(found.end() + 1)
                    return numbers
        return None

    def line(self, position: int) -> int:
        return self.text.count("\n", 0, position) + 1

    def fault(self, message: str, hint: str | None = None, at: int | None = None) -> DataError:
        at = self.at if at is None else at
        column = at - self.text.rfind("\n", 0, at)
        return DataError(f"{self.origin}:{self.line(at)}:{column}: {message}", hint=hint)

    def expected(self, what: str, hint: str | None = None) -> DataError:
        if self.is_done:
            hint = "A closing bracket is missing, or the file was cut short."
            return self.fault(f"expected {what}, but the file ends.", hint)
        rest = self.text[self.at : self.at + 30].partition("\n")[0]
        if not rest[0].isascii():
            hint = f"The character here is U+{ord(rest[0]):04X} {unicodedata.name(rest[0], '')}; retype it."
        return self.fault(f"expected {what}, but found {quote(rest)}.", hint)


def unquote(token: str) -> str:
    def character(escape: re.Match[str]) -> str:
        return chr(int(escape[1], 16)) if escape[1] else {"n": "\n", "t": "\t"}.get(escape[2], escape[2])

    return _ESCAPE.sub(character, token[1:-1]) if token[0] in "\"'`“" else token
