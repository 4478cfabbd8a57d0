"""Outcomes that the data leave out: reading such data, and standing in for their values."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from minippl.data.dataset import Dataset
from minippl.data.reading import read_data
from minippl.data.variables import DataVariable, evaluate, names_in, variables_of
from minippl.errors import DataError
from minippl.frontend import tree
from minippl.graph.ancestral.proposals import PLAIN_KINDS


def read_with_absent_outcomes(
    program: tree.Program,
    observed: Collection[str],
    data: Any,
    settings: Mapping[str, Any],
    defaults: Mapping[str, Any],
) -> tuple[Dataset, list[str]]:
    """Outcomes that are absent count as missing, and other data take `defaults`. Also, which did that."""
    if program.translated:  # the translation has seen to it
        return data, []
    defaulted: list[str] = []

    def absent(variable: DataVariable, known: Mapping[str, Any]) -> Any:
        if variable.name in observed:
            shape = [evaluate(size, known) for size in variable.sizes]
            for size in (size for size, each in zip(variable.sizes, shape, strict=True) if each is None):
                unset = [name for name in names_in(size) if name not in known]
                hint = (
                    f"Add --set {unset[0]}=VALUE." if unset else f"Give {variable.name} as a list of nulls."
                )
                raise DataError(
                    f"The data lack {variable.name}, and do not tell its size {size.span.text}.", hint=hint
                )
            return np.broadcast_to(np.nan, [max(each, 0) for each in shape])
        defaulted.extend([variable.name] * (variable.name in defaults))
        return defaults.get(variable.name)

    return read_data(program.declarations("data"), data, settings, absent), defaulted


def with_stand_ins(program: tree.Program, dataset: Dataset) -> Dataset:
    """The data with values for their nulls that are as declared, and that nothing should depend on."""
    values = dict(dataset.values)
    for variable in variables_of(program.declarations("data")):
        if (nulls := dataset.missing.get(variable.name)) is not None:
            given = values[variable.name]
            if variable.declared.kind not in PLAIN_KINDS and not nulls.all():
                nulls = np.broadcast_to(nulls.any(axis=-1, keepdims=True), nulls.shape)
            filled = np.where(nulls, _stand_in(variable, nulls.shape, values), given)
            values[variable.name] = np.array(filled, given.dtype, order="C")
    return Dataset(values, {}, dataset.labels)


def _stand_in(variable: DataVariable, shape: tuple[int, ...], known: Mapping[str, Any]) -> Any:
    kind = variable.declared.kind
    if kind.startswith(("cov", "corr", "cholesky")):
        return np.eye(shape[-2], shape[-1])
    if kind == "simplex" or "stochastic" in kind:
        return 1 / shape[-2 if kind.startswith("column") else -1]
    if "ordered" in kind or kind == "unit_vector":
        return np.arange(shape[-1]) + 1 if "ordered" in kind else shape[-1] ** -0.5
    lower, upper = (evaluate(each, known) for each in (variable.declared.lower, variable.declared.upper))
    start = 0 if "zero" in kind else 1 if variable.is_int else 0.5
    return np.clip(start, -np.inf if lower is None else lower, np.inf if upper is None else upper)
