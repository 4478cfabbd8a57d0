"""A value as the user gave it, and the words that messages use to point into it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Given(NamedTuple):
    name: str
    value: Any
    origin: str = ""  # a file's name, or nothing for a Python object
    nan_is_missing: bool = True
    lines: Sequence[int] = ()  # of a table's rows

    def __str__(self) -> str:
        return f"{self.name} ({self.origin})" if self.origin else self.name

    def element(self, position: int, shape: tuple[int, ...]) -> str:
        """Names the element at a position in C order, as in `y[3] (data.csv, line 4)`."""
        if not shape:
            return str(self)
        index = np.unravel_index(position, shape)
        name = f"{self.name}[{','.join(str(each + 1) for each in index)}]"
        origin = f"{self.origin}, line {self.lines[int(index[0])]}" if self.lines else self.origin
        return str(self._replace(name=name, origin=origin))


class Found(NamedTuple):
    """What one source holds."""

    values: dict[str, Given]  # for the model's variables
    names: list[str]  # all its keys or columns
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    guessed_encoding: str | None = None


def read_real(numeral: str) -> float | str:
    """One that is too large stays text, so that it cannot pass for infinity."""
    number = float(numeral)
    return numeral if math.isinf(number) and "n" not in numeral.lower() else number


def quote(value: str | float) -> str:
    """A short rendering of a user's value, with control characters escaped."""
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0").replace("nan", "NaN")
    text = repr(str(value))
    return text if len(text) <= 60 else f"{text[:57]}..."


def listing(items: Iterable[str | float], most: int = 10) -> str:
    quoted = [quote(each) for each in items]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def near_match(name: str, candidates: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    by_folded = {each.casefold(): each for each in candidates}
    found = get_close_matches(name.casefold(), by_folded, n=1)
    return by_folded[found[0]] if found else None
