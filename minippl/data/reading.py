"""Reads the data for a model: the way in to this package."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from minippl.data.arrays import Array, to_array
from minippl.data.checking import checked, with_rank, with_ranks
from minippl.data.dataset import Dataset
from minippl.data.files import DataFile, Text
from minippl.data.given import Given, listing, near_match, quote
from minippl.data.labels import encode, is_label_list, is_only_sorted
from minippl.data.sources import open_file, search, with_options
from minippl.data.variables import DataVariable, names_in, variables_of
from minippl.data.wanted import Declared
from minippl.errors import DataError
from minippl.frontend import tree


def read_data(
    declarations: list[tree.Declaration],
    sources: Any,
    settings: Mapping[str, Any] | None = None,
    fallback: Callable[[DataVariable, Mapping[str, int]], Any] | None = None,
    by_columns: Collection[str] = (),
) -> Dataset:
    """The data for a type-checked data block.

    `sources` is None, one source or a list of them: paths, mappings, data frames or datasets. Sources must
    agree where they overlap, and `settings` override them all. For a variable that is absent, `fallback`
    gives a value or None, knowing the single ints so far. The matrices `by_columns` are held in that order.
    """
    variables = variables_of(declarations)
    sources, settings = with_options(sources, settings, Declared(variables).names)
    try:
        arrays, listed, names, dataset = _gather(variables, sources, settings, by_columns)
        labelled = {each: arrays[each.name] for each in variables if each.index_size and each.name in arrays}
        labels = encode(variables, arrays, listed)
        sorted_sizes = [
            size
            for size, order in labels.items()
            if size not in listed
            and is_only_sorted(order, [array for each, array in labelled.items() if each.index_size == size])
        ]
        del labelled
        dataset = dataset._replace(sorted_sizes=(*dataset.sorted_sizes, *sorted_sizes))
        arrays = with_ranks(variables, arrays)
        if fallback:
            _fall_back(variables, arrays, fallback)
        if absent := [each for each in variables if each.name not in arrays]:
            raise _lacking(absent, variables, arrays, names, bool(sources))
        dataset.labels.update(labels)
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


def read_values(source: str | os.PathLike[str] | Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Values for parameters, from a file or a mapping, as float64 arrays with NaN in any missing elements."""
    values, *others = read_starts(source)
    if others:
        raise DataError(f"{len(others) + 1} sets of values were given, where one is needed.")
    return values


def read_starts(source: Any) -> list[dict[str, np.ndarray]]:
    """Sets of values, such as one for each chain, from a mapping, a file or a list of these."""
    if isinstance(source, Mapping):
        return [_values(source, "")]
    if isinstance(source, list | tuple) and source:
        return [values for each in source for values in read_starts(each)]
    if not isinstance(source, str | os.PathLike):
        raise DataError(f"Values must be a dict or the path of a file, not a {type(source).__name__}.")
    file = DataFile.of(source)
    content, _ = open_file(file, ())
    if isinstance(content, dict):
        return [_values(content, str(file))]
    if isinstance(content, Text):
        raise DataError(f"{file} must be JSON, an R dump or a list such as list(mu = 0), and not a table.")
    from minippl.data.r.reading import sets_of_values

    sets, doubts = sets_of_values(content, file)
    for each in doubts:
        print(f"warning: {each}", file=sys.stderr)
    return [_values(each, str(file)) for each in sets]


def _values(content: Mapping[str, Any], origin: str) -> dict[str, np.ndarray]:
    values: dict[str, np.ndarray] = {}
    for name, value in content.items():
        if isinstance(value, Mapping):  # a tuple
            values |= _values({f"{name}.{position}": item for position, item in value.items()}, origin)
        elif not str(name).startswith(".RNG."):  # the state of JAGS's generator
            array = to_array(Given(str(name), value, origin))
            array.refuse_labels()
            values[name] = array.numbers
    return values


def _gather(
    variables: list[DataVariable],
    sources: list[Any],
    settings: Mapping[str, Any],
    by_columns: Collection[str],
) -> tuple[dict[str, Array], dict[str, Given], list[str], Dataset]:
    """The arrays, the sizes given as lists of labels, all names in the sources, and the remarks on them."""
    wanted, remarks = Declared(variables), Dataset({}, {}, {})
    declared = wanted.names
    for name in sorted(set(settings) - declared):
        close = near_match(name, declared)
        raise DataError(
            f"{quote(name)} is set, but the model's data block does not declare it.",
            hint=close and f"Did you mean {close}?",
        )
    overrides = wanted.pick(settings, "as set")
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
        else:
            add_array(arrays, to_array(given, given.name in indices, given.name in by_columns))

    for source in sources:
        found = search(source, wanted)
        names += found.names
        if isinstance(source, Dataset):
            remarks = remarks._replace(sorted_sizes=source.sorted_sizes, seed=source.seed)
        remarks = remarks.remarking(found.notes, found.warnings)
        for name in list(found.values):
            given = found.values.pop(name)  # so that a long list is freed once it is an array
            if name not in overrides:
                add(given)
                if found.guessed_encoding:
                    labels = given.value if name in listed else arrays[name].labels
                    remarks = remarks.remarking((), _guessed(labels, given.origin, found.guessed_encoding))
    for given in overrides.values():
        add(given)
    return arrays, listed, names, remarks


def _guessed(labels: Iterable[str], origin: str, encoding: str) -> list[str]:
    if not (affected := [each for each in labels if not each.isascii() or "\\x" in each]):
        return []
    code_page = "Windows-1252 (cp1252)" if "1252" in encoding else encoding
    return [
        f"{origin} is not valid UTF-8, and was read as {code_page}, which is a guess. If the labels "
        f"{listing(affected, 3)} look wrong, name its code page, as in --encoding cp1250 "
        "(encoding= in Python)."
    ]


def add_array(arrays: dict[str, Array], array: Array) -> None:
    """Sources must agree where they overlap."""
    if not _same(earlier := arrays.setdefault(array.given.name, array), array):
        raise _conflict(earlier.given, array.given)


def _fall_back(variables: list[DataVariable], arrays: dict[str, Array], fallback: Callable[..., Any]) -> None:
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
    absent: list[DataVariable],
    variables: list[DataVariable],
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
