"""Matches the columns of a table or a data frame to the variables that they fill."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from minippl.data.arrays import to_array
from minippl.data.given import Given, listing
from minippl.data.variables import DataVariable
from minippl.errors import DataError


def fold(name: str) -> str:
    """The form in which `Body mass` and `body_mass` are the same."""
    return re.sub(r"[\s._-]+", "_", name.strip().casefold())


def candidates(header: Sequence[str], variables: list[DataVariable]) -> dict[str, list[int]]:
    """The positions of the columns that could fill each variable."""
    names = [each.strip() for each in header]
    declared = {each.name for each in variables}
    spare = [(position, fold(name)) for position, name in enumerate(names) if name not in declared]
    found = {}
    for variable in variables:
        positions = [position for position, name in enumerate(names) if name == variable.name]
        # A column `n` is no evidence about a size `N`.
        if not positions and (variable.sizes or not variable.is_int):
            numbered = r"[_\[]?\d{1,9}\]?" if len(variable.sizes) == 2 else ""
            pattern = re.compile(re.escape(fold(variable.name)) + numbered)
            positions = [position for position, name in spare if pattern.fullmatch(name)]
        if positions:
            found[variable.name] = positions
    return found


def match(header: Sequence[str], variables: list[DataVariable], origin: str) -> dict[str, list[int]]:
    """The column of each variable or, for a matrix `X`, its columns `X1`, `X2` and so on."""
    found = candidates(header, variables)
    owners: dict[int, str] = {}
    for variable in variables:
        positions = found.get(variable.name, [])
        names = [header[each].strip() for each in positions]
        if len(variable.sizes) == 2 and variable.name not in names:
            positions[:] = in_numbered_order(variable.name, positions, names, origin)
        elif len(positions) > 1:
            raise DataError(
                f"{origin} has {len(names)} columns for {variable.name}: {listing(names)}.",
                hint="Rename or remove all but one.",
            )
        for position, name in zip(positions, names, strict=True):
            if (owner := owners.setdefault(position, variable.name)) != variable.name:
                raise DataError(
                    f"The column {listing([name])} of {origin} could be {owner} or {variable.name}.",
                    hint="Spell it exactly as the model does.",
                )
    return found


def in_numbered_order(variable: str, positions: list[int], names: list[str], origin: str) -> list[int]:
    numbers = [int(re.findall(r"\d+", fold(each)[len(fold(variable)) :])[-1]) for each in names]
    if sorted(numbers) != list(range(1, len(numbers) + 1)):
        raise DataError(
            f"The columns of {variable} in {origin} must be numbered 1, 2, 3 and so on, "
            f"but are {listing(names)}."
        )
    return [position for _, position in sorted(zip(numbers, positions, strict=True))]


def assemble(
    variables: list[DataVariable], columns: dict[str, list[Any]], origin: str, lines: Sequence[int] = ()
) -> dict[str, Given]:
    """The values of the variables, from the columns that `match` found for each."""
    present = [each for each in variables if each.name in columns]
    values = {}
    for variable in present:
        row_counts = {each.sizes[0].span.text for each in present if each.sizes and each is not variable}
        size = variable.index_size
        if size and row_counts == {size} and len(variable.sizes) == 1 and variable.sizes[0].span.text != size:
            # The table has a row for each group, and this column says which.
            if labels := _row_labels(Given(variable.name, columns[variable.name][0], origin, lines=lines)):
                values[size] = Given(size, labels, origin)
        else:
            values.setdefault(variable.name, _fill(variable, columns[variable.name], origin, lines))
    return values


def _row_labels(given: Given) -> list[str]:
    array = to_array(given)
    numbers = array.numbers.ravel()
    if (odd := numbers != np.arange(1, numbers.size + 1)).any():  # labels are numbered as they first appear
        raise DataError(
            f"{array.first(odd)}, but each row of this table must stand for the next group.",
            hint="Give each row a label of its own, or number the rows 1, 2, 3 and so on.",
        )
    return list(array.labels)


def _fill(variable: DataVariable, columns: list[Any], origin: str, lines: Sequence[int]) -> Given:
    given = Given(variable.name, columns[0], origin, lines=lines)
    if len(variable.sizes) == 2:
        return stacked(given, columns)
    if not variable.sizes:
        array = to_array(given)
        array.refuse_labels()
        if len(distinct := np.unique(array.numbers[~array.missing]).tolist()) > 1:
            raise DataError(
                f"{variable.name} is declared as a single number ({variable.place}), but its column "
                f"in {origin} holds several: {listing(distinct, 4)}."
            )
        return Given(variable.name, distinct[0] if distinct else None, origin)
    return given


def stacked(given: Given, columns: list[Any]) -> Given:
    """The matrix that has these columns."""
    arrays = [to_array(given._replace(value=each)) for each in columns]
    for array in arrays:
        array.refuse_labels()
    if len(arrays) > 1 and any(array.numbers.shape != arrays[0].numbers.shape[:1] for array in arrays):
        raise DataError(f"Each cell in the columns of {given} must hold a single number.")
    return given._replace(value=np.column_stack([array.numbers for array in arrays]))
