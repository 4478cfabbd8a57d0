"""Reads the data for a model that declares none, as in BUGS."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minippl.data.arrays import Array, Factor, is_categorical, to_array
from minippl.data.columns import in_numbered_order, stacked
from minippl.data.dataset import Dataset
from minippl.data.given import Given, listing, near_match, quote
from minippl.data.reading import add_array
from minippl.data.sources import search, with_options
from minippl.errors import DataError

_NUMBERED = re.compile(r"(.+?)(?:[._]?\d{1,9}|\[,?\d{1,9}\])")


def read_undeclared(
    ranks: Mapping[str, int], sources: Any, settings: Mapping[str, Any] | None = None
) -> Dataset:
    """Whatever the sources hold of the model's names, as float64 arrays with NaN in the missing elements.

    `ranks` has the number of indices that the model writes on each name. A factor is its codes.
    """
    wanted = Undeclared(ranks)
    sources, settings = with_options(sources, settings, ranks)
    for name in sorted(settings.keys() - ranks.keys()):
        close = near_match(name, ranks)
        raise DataError(
            f"{quote(name)} is set, but the model does not use it.", hint=close and f"Did you mean {close}?"
        )
    dataset, overrides = Dataset({}, {}, {}), wanted.pick(settings, "as set")
    arrays: dict[str, Array] = {}
    try:
        for source in sources:
            found = search(source, wanted)
            dataset = dataset.remarking(found.notes, found.warnings)
            for name in found.values.keys() - overrides.keys():
                add_array(arrays, _numbers(found.values[name]))
        arrays |= {name: _numbers(given) for name, given in overrides.items()}
    except MemoryError:
        raise DataError("There is not enough memory to read the data.") from None
    for name in filter(arrays.__contains__, ranks):
        numbers = arrays[name].numbers
        dataset.values[name], missing = numbers, np.asarray(np.isnan(numbers))
        numbers.flags.writeable = missing.flags.writeable = False
        if missing.any():
            dataset.missing[name] = missing
    return dataset


def _numbers(given: Given) -> Array:
    array = to_array(given)
    if array.labels and is_categorical(given.value):
        return to_array(given, is_index=True)._replace(labels=())
    array.refuse_labels("Code it as numbers from 1, or give it as a factor of R or a categorical of pandas.")
    return array


class Undeclared:
    """The names of a model. Some are unknowns, so a column fills one only if it is spelt the same."""

    def __init__(self, ranks: Mapping[str, int]) -> None:
        self._ranks, self.names = ranks, frozenset(ranks)

    def pick(
        self, content: Mapping[str, Any], origin: str = "", nan_is_missing: bool = True
    ) -> dict[str, Given]:
        return {name: Given(name, content[name], origin) for name in self._ranks if name in content}

    def candidates(self, header: Sequence[str]) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for position, cell in enumerate(header):
            if (name := cell.strip().removesuffix("[]")) in self.names:
                found.setdefault(name, []).append(position)
            elif (numbered := _NUMBERED.fullmatch(name)) and self._ranks.get(numbered[1]) == 2:
                found.setdefault(numbered[1], []).append(position)
        return found

    def match(self, header: Sequence[str], origin: str) -> dict[str, list[int]]:
        found = self.candidates(header)
        for name, positions in found.items():
            cells = [header[each].strip() for each in positions]
            if not {name, f"{name}[]"}.intersection(cells):
                found[name] = in_numbered_order(name, positions, cells, origin)
            elif len(cells) > 1:
                raise DataError(
                    f"{origin} has {len(cells)} columns for {name}: {listing(cells)}.",
                    hint="Rename or remove all but one.",
                )
        return found

    def assemble(
        self, found: dict[str, list[Any]], origin: str, lines: Sequence[int] = ()
    ) -> dict[str, Given]:
        values = {}
        for name, columns in found.items():
            given = Given(name, columns[0], origin, lines=lines)
            if self._ranks[name] == 2:
                given = stacked(given, columns)
            elif self._ranks[name] == 0 and not isinstance(given.value, Factor):
                numbers = _numbers(given).numbers
                if len(distinct := np.unique(numbers[~np.isnan(numbers)])) == 1:
                    given = Given(name, distinct[0], origin)
            values[name] = given
        return values
