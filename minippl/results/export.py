"""A fit for other programs: strict JSON, a data frame and CSV."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from minippl.results.files import StrPath, replacing
from minippl.results.names import element_names, unused_name
from minippl.results.record import Record


def strict_json(document: Any) -> str:
    """JSON in which a figure that is not finite is `null`. NumPy's numbers and arrays are welcome."""
    return json.dumps(_finite(document), allow_nan=False)


def _finite(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {key: _finite(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(member) for member in value]
    return value


def _columns(record: Record) -> list[tuple[list[str], np.ndarray]]:
    """Blocks of columns, each with its names and a row for each draw."""
    total = math.prod(record.shape)
    blocks = [(["chain", "draw"], np.indices(record.shape).reshape(2, total).T + 1)]
    for name, variable in record.variables.items():
        names = element_names(record, name, labelled=True)
        if names in (["chain"], ["draw"]):
            names = [unused_name(name, record.variables)]
        values = variable.draws.reshape(total, len(names))
        if undefined := list(record.undefined.get(name, ())):
            names, values = np.delete(names, undefined).tolist(), np.delete(values, undefined, axis=1)
        blocks.append((names, values))
    # The language reserves names that end in two underscores, so these cannot clash.
    return blocks + [([f"{name}__"], stat.reshape(total, 1)) for name, stat in record.sample_stats.items()]


def to_dataframe(record: Record) -> Any:
    import pandas as pd

    return pd.concat([pd.DataFrame(values, columns=names) for names, values in _columns(record)], axis=1)


def write_csv(record: Record, path: StrPath) -> None:
    """Every header starts with a variable's name, so no label can become a spreadsheet's formula."""
    import csv

    blocks = [
        (names, values.view(np.int8) if values.dtype == bool else values)
        for names, values in _columns(record)
    ]
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(name for names, _ in blocks for name in names)
        for row in range(math.prod(record.shape)):
            writer.writerow(value for _, values in blocks for value in values[row].tolist())
