"""Turns nested lists, NumPy arrays and pandas or polars objects into one kind of array."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np

from minippl.data.given import Given, quote, read_real
from minippl.errors import DataError

MAX_VALUES = 250_000_000  # in one variable: 2 GB
_MAX_RANK = 32
_NESTED = (list, tuple, range, np.ndarray)
_PLAIN = {int, float, bool}
_NUMBER = r"(?ai)[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)"
_TRUTHS = {"true": 1.0, "false": 0.0}
_TEXT_HINT = (
    "Write numbers without units, and no larger than 1.7e308. "
    "A missing value is null in JSON, and NA or empty in a table."
)


class Factor:
    """As in R: codes from 1, with NaN for NA, and the labels that they stand for."""

    def __init__(self, codes: np.ndarray, levels: tuple[str, ...], ordered: bool) -> None:
        self.codes, self.levels, self.ordered = codes, levels, ordered


class Array(NamedTuple):
    """Where there are `labels`, the numbers are codes from 1 into them."""

    given: Given
    numbers: np.ndarray  # a float64 copy, with NaN in the missing elements
    missing: np.ndarray
    labels: tuple[str, ...] = ()
    has_own_order: bool = False  # the labels are the categories of a categorical
    is_ordinal: bool = False  # and that categorical says that their order matters

    def reshape(self, shape: tuple[int, ...]) -> Array:
        return self._replace(numbers=self.numbers.reshape(shape), missing=self.missing.reshape(shape))

    def first(self, where: np.ndarray) -> str:
        """Says what the first marked element is, as in `y[2] is 1.5`."""
        position = int(np.argmax(where))
        number = float(self.numbers.flat[position])
        value = self.labels[int(number) - 1] if self.labels and number > 0 else number
        return f"{self.given.element(position, self.numbers.shape)} is {quote(value)}"

    def refuse_labels(self, hint: str = _TEXT_HINT) -> None:
        if self.labels:
            raise DataError(f"{self.first(~self.missing)}, which is not a number.", hint=hint)


def tidy(label: str) -> str:
    """An accent is the same whether it is part of its letter or follows it."""
    return unicodedata.normalize("NFC", label.strip())


def library_of(value: object) -> str:
    """Tells pandas and polars objects, subclasses included, without importing either."""
    homes = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    return next(iter(homes & {"pandas", "polars"}), "")


def to_array(given: Given, is_index: bool = False, by_columns: bool = False) -> Array:
    """For an index, the categories of a categorical become its labels."""
    try:
        return _to_array(given, is_index, "F" if by_columns else "C")
    except ArithmeticError:
        raise DataError(
            f"{given} holds a number that is too large, or otherwise has no value as a real."
        ) from None


def _to_array(given: Given, is_index: bool, order: Literal["C", "F"]) -> Array:
    value = given.value
    if isinstance(value, Factor):
        coded = to_array(given._replace(value=value.codes))
        levels = tuple(map(tidy, value.levels))
        return (
            coded._replace(labels=levels, has_own_order=True, is_ordinal=value.ordered) if is_index else coded
        )
    if is_index and (categories := _categories(value)) is not None:
        codes = {each: code for code, each in enumerate(categories, 1)}
        coded = to_array(given._replace(value=[codes.get(each) for each in _unwrap(value)]))
        return coded._replace(
            labels=tuple(tidy(str(each)) for each in categories),
            has_own_order=True,
            is_ordinal=getattr(value.dtype, "ordered", True),
        )
    value = _unwrap(value)
    labels: tuple[str, ...] = ()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        _check_count(given, value.shape)
        numbers = np.array(value, dtype=np.float64, order=order)
        missing = np.zeros(value.shape, bool) if type(value) is np.ndarray else np.ma.getmaskarray(value)
    else:
        items, shape = _flatten(given, value)
        numbers, missing, labels = _convert(given, items, shape)
        numbers, missing = np.asarray(numbers.reshape(shape), order=order), missing.reshape(shape)
    missing = np.array(missing | np.isnan(numbers) if given.nan_is_missing else missing, order="C")
    numbers[missing] = np.nan
    return Array(given._replace(value=None), numbers, missing, labels)


def is_categorical(value: Any) -> bool:
    return _categories(value) is not None


def _categories(value: Any) -> list[Any] | None:
    library, dtype = library_of(value), getattr(value, "dtype", None)
    # A polars Categorical has no order of its own, unlike its Enum.
    if (library, type(dtype).__name__) in (("pandas", "CategoricalDtype"), ("polars", "Enum")):
        return value.dtype.categories.to_list()
    return None


def _unwrap(value: Any) -> Any:
    """A NumPy array or a list for whatever stands for one, with None for a library's own missing value."""
    library = library_of(value)
    if library == "pandas":
        import pandas as pd

        if not hasattr(value, "to_numpy") or not hasattr(value, "shape"):
            return None if value is pd.NA else value
        plain = value.to_numpy()
        return plain if plain.dtype != object else np.where(pd.isna(plain), None, plain)  # type: ignore
    if library == "polars" and hasattr(value, "to_numpy"):
        return value.to_numpy()
    if hasattr(value, "__array__") and not isinstance(value, np.ndarray):
        return np.asarray(value)
    return value


def _check_count(given: Given, shape: tuple[int, ...]) -> None:
    if (count := math.prod(shape)) > MAX_VALUES:
        raise DataError(f"{given} has {count:,} values; the limit for one variable is {MAX_VALUES:,}.")


def _length(item: Any) -> int | None:
    return len(item) if isinstance(item, _NESTED) and getattr(item, "ndim", 1) != 0 else None


def _flatten(given: Given, value: Any) -> tuple[Any, tuple[int, ...]]:
    """The scalars in C order, and the shape. One level at a time, so that the loops run in C."""
    items: Any = [value]
    shape: tuple[int, ...] = ()
    while not (kinds := set(map(type, items))) <= {*_PLAIN, str, type(None)}:
        if kinds != {list}:
            items = [_unwrap(each) for each in items]
        lengths = list(map(len if kinds == {list} else _length, items))
        if lengths.count(length := lengths[0]) != len(lengths):
            odd = next(position for position, each in enumerate(lengths) if each != length)
            one, other = (
                f"{given.element(at, shape)} "
                + (f"has length {lengths[at]}" if lengths[at] is not None else "is not a list")
                for at in (odd, 0)
            )
            raise DataError(f"{one}, but {other}.", hint="All the rows of an array must be equally long.")
        if length is None:
            break
        shape = (*shape, length)
        _check_count(given, shape)
        if len(shape) > _MAX_RANK:
            raise DataError(f"{given} is nested more than {_MAX_RANK} lists deep.")
        if kinds != {list}:
            items = [_rows(given, each) for each in items]
        items = items[0] if len(items) == 1 else list(chain.from_iterable(items))
    return items, shape


def _rows(given: Given, item: Any) -> Any:
    if not isinstance(item, np.ndarray):
        return item
    _check_count(given, item.shape)
    if item.dtype.kind in "mM":  # as lists these would pass for ints
        raise DataError(f"{given} holds dates or durations.", hint="Give them as numbers, such as days.")
    return item.tolist()


def _convert(given: Given, items: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, tuple]:
    kinds = set(map(type, items))
    labels: dict[str, int] = {}
    if not kinds <= {*_PLAIN, type(None)}:
        words = {text: _read_text(text) for text in {each for each in items if type(each) is str}}
        items = [
            words[each] if type(each) is str else _scalar(given, each, position, shape)
            for position, each in enumerate(items)
        ]
        if any(isinstance(each, str) for each in items):
            _refuse_mixture(given, items, shape)
            items = [labels.setdefault(e, len(labels) + 1) if isinstance(e, str) else None for e in items]
    numbers = np.array(items, dtype=np.float64)
    if kinds <= _PLAIN:
        return numbers, np.zeros(len(items), bool), ()
    return numbers, np.array([each is None for each in items], bool), tuple(labels)


def _refuse_mixture(given: Given, items: list[Any], shape: tuple[int, ...]) -> None:
    number = next(
        (at for at, each in enumerate(items) if isinstance(each, int | float) and each == each), None
    )
    if number is not None:
        text = next(at for at, each in enumerate(items) if isinstance(each, str))
        raise DataError(
            f"{given.element(text, shape)} is {quote(items[text])}, which is not a number, "
            f"although {given.element(number, shape)} is one.",
            hint=_TEXT_HINT,
        )


def _scalar(given: Given, item: Any, position: int, shape: tuple[int, ...]) -> float | str | None:
    """A number, a label or None."""
    if isinstance(item, np.ndarray) and item.dtype.kind not in "mM":
        item = item.tolist()
    if item is None or isinstance(item, int | float):
        return item
    if isinstance(item, str):
        return _read_text(item)
    if hasattr(item, "as_integer_ratio"):  # Decimal, Fraction and NumPy's long double
        with suppress(TypeError, ValueError):
            return float(item)
    kind = "an object with keys" if isinstance(item, Mapping) else f"of type {type(item).__name__}"
    raise DataError(
        f"{given.element(position, shape)} is {kind}, which is not a number or a list of numbers."
    )


def _read_text(text: str) -> float | str | None:
    if (text := tidy(text)) in ("", "NA"):
        return None
    return read_real(text) if re.fullmatch(_NUMBER, text) else _TRUTHS.get(text.lower(), text)
