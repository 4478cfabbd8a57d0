"""Reading the data for a prediction, so that they mean what the data of the fit meant."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from minippl.compiler.ir.nodes import INT
from minippl.data.arrays import to_array
from minippl.data.dataset import Dataset
from minippl.data.given import Given, listing
from minippl.data.labels import is_label_list
from minippl.data.sources import find
from minippl.data.variables import Variable, variables_of
from minippl.errors import DataError
from minippl.graph import outcomes
from minippl.graph.roles import root
from minippl.lowering.declarations import leaves_of
from minippl.lowering.syntax import names_read
from minippl.results.names import listed
from minippl.results.record import Record
from minippl.runtime.source import Source
from minippl.workflow.absent import read_with_gaps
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


def read_new_data(
    record: Record,
    model: Source,
    data: Any,
    settings: Mapping[str, Any],
    new: set[str],
    keep: set[str],
    warnings: list[str],
) -> Dataset:
    """Labels keep the fit's coding, and data that do not go with the rows default to the fit's."""
    program = model.program
    parameters = leaves_of(program.declarations("parameters"))
    variables = variables_of(program.declarations("data"))
    growing, renewed, steady = (
        names_read(size for leaf in parameters if root(leaf.name) in names for size in leaf.sizes)
        for names in (keep, new, {root(leaf.name) for leaf in parameters} - new - keep)
    )
    renewed -= growing | steady
    coded = {each.index_size for each in variables if each.index_size} - renewed
    sources = data if isinstance(data, list | tuple) and not isinstance(data, Dataset) else [data]
    given = [find(each, variables).values for each in (*sources, settings) if each is not None]
    labels = {
        dim: _labels(dim, list(old), variables, given, dim in growing)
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
    dataset, defaulted = read_with_gaps(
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


def _labels(
    dim: str, old: list[str], variables: list[Variable], given: list[dict[str, Given]], may_grow: bool
) -> list[str]:
    """The fit's labels of a size, followed by those that only the new data have."""
    indices = [
        values[each.name]
        for values in given
        for each in variables
        if each.index_size == dim and each.name in values
    ]
    found = list(dict.fromkeys([*old, *(label for each in indices for label in to_array(each, True).labels)]))
    if len(found) > len(old) and any(dim in names_read(each.sizes) for each in variables) and may_grow:
        hint = f"Other data have a value for each, so give {dim} as the list of all its labels, in order."
    elif len(found) > len(old) and not may_grow:
        hint = (
            f"Name the parameters of size {dim} in --keep to draw values for the further labels only, "
            "or in --new to draw all of them afresh."
        )
    else:
        return found
    raise DataError(f"The fit has not seen these labels of `{dim}`: {listing(found[len(old) :])}.", hint=hint)
