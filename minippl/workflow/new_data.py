"""Reading the data for a prediction, so that they mean what the data of the fit meant."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from minippl.compiler.ir.nodes import INT
from minippl.data.arrays import Factor, to_array
from minippl.data.dataset import Dataset
from minippl.data.given import Given, listing
from minippl.data.labels import is_label_list
from minippl.data.sources import find
from minippl.data.variables import DataVariable, variables_of
from minippl.errors import DataError
from minippl.graph import outcomes
from minippl.lowering.declarations import leaves_of
from minippl.lowering.syntax import names_read
from minippl.results.names import listed
from minippl.results.record import Record
from minippl.runtime.source import Source
from minippl.workflow.absent import read_with_absent_outcomes
from minippl.workflow.replay import roles_in


def row_sizes(model: Source) -> set[str]:
    """The names in the first size of each outcome, and the ints of transformed data that follow from them."""
    roles, leaves = roles_in(model), outcomes.constant_leaves(model.compiler(frozenset()).lowered)
    names = roles.observed | roles.outcomes
    found = names_read(size for leaf in leaves if leaf.name in names for size in leaf.sizes[:1])
    computed = roles.computed_from(found)
    return found | {
        leaf.name for leaf in leaves if leaf.name in computed and leaf.kind == INT and not leaf.sizes
    }


def group_sizes(model: Source) -> set[str]:
    """The sizes that bound an index in the data."""
    return {each.index_size for each in variables_of(model.program.declarations("data")) if each.index_size}


def read_new_data(
    record: Record,
    model: Source,
    data: Any,
    settings: Mapping[str, Any],
    new: set[str],
    keep: set[str],
    warnings: list[str],
) -> Dataset:
    """Labels keep the fit's coding, and data that do not go with the rows default to the fit's.

    Labels that the fit has not seen follow its own.
    """
    program, root = model.program, model.program.root
    parameters = leaves_of(program.declarations("parameters"))
    variables = variables_of(program.declarations("data"))
    growing, renewed, steady = (
        names_read(size for leaf in parameters if root(leaf.name) in names for size in leaf.sizes)
        for names in (keep, new, {root(leaf.name) for leaf in parameters} - new - keep)
    )
    renewed -= growing | steady
    coded = group_sizes(model) - renewed
    sources = data if isinstance(data, list | tuple) and not isinstance(data, Dataset) else [data]
    given = [find(each, variables).values for each in (*sources, settings) if each is not None]
    numbered = {
        each.name: _as_labels(values[each.name], record.labels[each.index_size])
        for values in given
        for each in variables
        if each.name in values and each.index_size in coded & record.labels.keys()
    }
    settings = {**settings, **{name: each for name, each in numbered.items() if each is not None}}
    given = [
        {**each, **{name: each[name]._replace(value=numbered[name]) for name in each if numbered.get(name)}}
        for each in given
    ]
    labels = {
        dim: _labels(dim, list(old), variables, given)
        for dim, old in record.labels.items()
        if dim in coded and not any(dim in each and is_label_list(each[dim], True) for each in given)
    }
    changing = row_sizes(model) | renewed
    defaults = {
        each.name: record.data[each.name].values
        for each in variables
        if each.name in record.data
        and each.name not in changing
        and changing.isdisjoint(names_read(each.sizes))
    }
    dataset, defaulted = read_with_absent_outcomes(
        program, roles_in(model).observed, data, {**labels, **settings}, defaults
    )
    for dim in sorted(coded & dataset.labels.keys()):
        if dim not in record.labels:
            raise DataError(
                f"The new data have labels for `{dim}`, but the fit has numbers.",
                hint=f"Give the same numbers here, or name them in Python with fit.with_labels({dim}=...).",
            )
        if any(a != b for a, b in zip(record.labels[dim], dataset.labels[dim], strict=False)):
            raise DataError(
                f"The labels of `{dim}` must start with those of the fit, in order: "
                f"{listing(list(record.labels[dim]))}."
            )
    sizes = names_read(each.declared for each in variables) | growing | steady
    if reused := [name for name in defaulted if name not in sizes]:
        warnings.append(f"The new data lack {listed(reused, 10)}, so the values in the fit are used.")
    return dataset


def _as_labels(given: Given, labels: Sequence[str]) -> Factor | None:
    """Where the fit's labels look like numbers, numbers are labels too, and never positions."""
    by_number = {float(each): each for each in labels if re.fullmatch(r"[-+]?\d+(\.\d*)?", each)}
    array = to_array(given, True)
    if not by_number or array.labels:
        return None
    numbers = np.unique(array.numbers[~array.missing])
    codes = np.where(array.missing, np.nan, np.searchsorted(numbers, array.numbers) + 1)
    return Factor(codes, tuple(by_number.get(each, f"{each:.15g}") for each in numbers.tolist()), False)


def _labels(
    dim: str, old: list[str], variables: list[DataVariable], given: list[dict[str, Given]]
) -> list[str]:
    """The fit's labels of a size, followed by those that only the new data have."""
    indices = [
        values[each.name]
        for values in given
        for each in variables
        if each.index_size == dim and each.name in values
    ]
    found = list(dict.fromkeys([*old, *(label for each in indices for label in to_array(each, True).labels)]))
    if len(found) > len(old) and any(dim in names_read(each.sizes) for each in variables):
        raise DataError(
            f"The fit has not seen these labels of `{dim}`: {listing(found[len(old) :])}.",
            hint=f"Other data have a value for each, so give {dim} as the list of all its labels, in order.",
        )
    return found
