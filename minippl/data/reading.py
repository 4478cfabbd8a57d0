"""Reads the data for a model: the way in to this package."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from minippl.data.arrays import Array, to_array
from minippl.data.checking import checked, infer_sizes, with_rank
from minippl.data.dataset import Dataset
from minippl.data.files import read_json
from minippl.data.given import Given, listing, near_match, quote
from minippl.data.labels import encode, is_label_list
from minippl.data.sources import find, find_in_mapping
from minippl.data.variables import Variable, names_in, variables_of
from minippl.errors import DataError
from minippl.frontend import tree


def read_data(
    declarations: list[tree.Declaration],
    sources: Any,
    settings: Mapping[str, Any] | None = None,
    fallback: Callable[[Variable, Mapping[str, int]], Any] | None = None,
) -> Dataset:
    """The data for a type-checked data block.

    `sources` is None, one source or a list of them: paths, mappings, data frames or datasets. Sources must
    agree where they overlap, and `settings` override them all. For a variable that is absent, `fallback`
    gives a value or None, knowing the single ints so far.
    """
    variables = variables_of(declarations)
    if not isinstance(sources, list | tuple) or isinstance(sources, Dataset):
        sources = [] if sources is None else [sources]
    try:
        arrays, listed, names = _gather(variables, sources, settings or {})
        labels = encode(variables, arrays, listed)
        arrays = {each.name: with_rank(each, arrays[each.name]) for each in variables if each.name in arrays}
        infer_sizes(variables, arrays)
        if fallback:
            _fall_back(variables, arrays, fallback)
        if absent := [each for each in variables if each.name not in arrays]:
            raise _lacking(absent, variables, arrays, names, bool(sources))
        dataset = Dataset({}, {}, labels)
        for variable in variables:
            array = checked(variable, arrays[variable.name], dataset.values, arrays)
            arrays[variable.name] = array
            array.numbers.flags.writeable = array.missing.flags.writeable = False
            dataset.values[variable.name] = array.numbers
            if array.missing.any():
                dataset.missing[variable.name] = array.missing
    except MemoryError:
        raise DataError("There is not enough memory to read the data.") from None
    return dataset


def read_values(source: str | os.PathLike | Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Values for parameters, from a JSON file or a mapping, as float64 arrays with NaN in any gaps."""
    if isinstance(source, Mapping):
        origin, content = "", source
    elif isinstance(source, str | os.PathLike):
        origin, content = os.fspath(source), read_json(Path(source), ())
    else:
        raise DataError(f"Values must be a dict or the path of a JSON file, not a {type(source).__name__}.")
    values: dict[str, np.ndarray] = {}
    for name, value in content.items():
        if isinstance(value, Mapping):  # a tuple
            values |= read_values({f"{name}.{position}": item for position, item in value.items()})
            continue
        array = to_array(Given(str(name), value, origin))
        array.refuse_labels()
        values[name] = array.numbers
    return values


def _gather(
    variables: list[Variable], sources: Any, settings: Mapping[str, Any]
) -> tuple[dict[str, Array], dict[str, Given], list[str]]:
    """The arrays, the sizes that were given as lists of labels, and all the names that the sources hold."""
    declared = {each.name for each in variables} | {each.declaration.name for each in variables}
    for name in sorted(set(settings) - declared):
        close = near_match(name, declared)
        raise DataError(
            f"{quote(name)} is set, but the model's data block does not declare it.",
            hint=close and f"Did you mean {close}?",
        )
    overrides = find_in_mapping(settings, variables, "as set").values
    counts = {each.name for each in variables if each.is_int and not each.sizes}
    bounds = {each.index_size for each in variables}
    indices = {each.name for each in variables if each.index_size}
    arrays: dict[str, Array] = {}
    listed: dict[str, Given] = {}
    names: list[str] = []

    def add(given: Given) -> None:
        if given.name in counts and is_label_list(given, given.name in bounds):
            if list(listed.setdefault(given.name, given).value) != list(given.value):
                raise _conflict(listed[given.name], given)
        elif not _same(arrays.setdefault(given.name, array := to_array(given, given.name in indices)), array):
            raise _conflict(arrays[given.name].given, given)

    for source in sources:
        found = find(source, variables)
        names += found.names
        for name in list(found.values):
            given = found.values.pop(name)  # so that a long list is freed once it is an array
            if name not in overrides:
                add(given)
    for given in overrides.values():
        add(given)
    return arrays, listed, names


def _fall_back(variables: list[Variable], arrays: dict[str, Array], fallback: Callable[..., Any]) -> None:
    known: dict[str, int] = {}
    for each in variables:
        if each.name not in arrays and (value := fallback(each, known)) is not None:
            arrays[each.name] = with_rank(each, to_array(Given(each.name, value)))
        if each.name in arrays and each.is_int and not each.sizes and np.isfinite(arrays[each.name].numbers):
            known[each.name] = int(arrays[each.name].numbers)


def _same(one: Array, other: Array) -> bool:
    return one is other or (
        one.labels == other.labels
        and np.array_equal(one.numbers.squeeze(), other.numbers.squeeze(), equal_nan=True)
        and np.array_equal(one.missing.squeeze(), other.missing.squeeze())
    )


def _conflict(one: Given, other: Given) -> DataError:
    places = " and in ".join(each.origin or "a Python object" for each in (one, other))
    return DataError(f"{one.name} has different values in {places}.", hint="Give it only once.")


def _lacking(
    absent: list[Variable],
    variables: list[Variable],
    arrays: dict[str, Array],
    names: list[str],
    any_source: bool,
) -> DataError:
    # A size would have been read off an array that is itself absent, so that array is what to ask for.
    implied = {name for each in absent for size in each.sizes for name in names_in(size)}
    implied |= {each.index_size for each in absent if each.index_size}
    absent = [each for each in absent if each.name not in implied]
    unused = [name for name in names if name not in {each.declaration.name for each in variables}]
    hints = []
    for variable in absent:
        name = variable.declaration.name
        codes = [
            arrays[each.name].numbers for each in variables if each.index_size == name and each.name in arrays
        ]
        largest = max((float(np.nan_to_num(each).max(initial=0)) for each in codes), default=0)
        if close := near_match(name, unused):
            hints.append(f"They have {quote(close)}: should that be {name}?")
        elif largest > 0:
            hints.append(f"If {name} is its largest index, add --set {name}={quote(largest)}.")
        elif codes:
            hints.append(f"{name} cannot be counted from labels, as every index that it bounds is missing.")
        elif not variable.sizes and not variable.path and any_source:
            hints.append(f"A single number can be given as --set {name}=VALUE.")
    if not hints and unused:
        hints.append(f"They have these, which the model does not use: {listing(unused)}.")
    wanted = ", ".join(dict.fromkeys(f"{each.declaration.name} ({each.place})" for each in absent))
    opening = "The data lack" if any_source else "No data were given, but the model needs"
    return DataError(f"{opening} {wanted}.", hint="\n".join(dict.fromkeys(hints)) or None)
