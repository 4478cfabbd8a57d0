"""The summary as rows of text."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from minippl.results.names import select
from minippl.results.record import Record

if TYPE_CHECKING:
    from minippl.results.summary import Summary

MOST_ROWS = 100
_CHAIN_COLUMNS = ("ess_bulk", "ess_tail", "r_hat")


def headline(record: Record) -> str:
    """`coin by nuts: 4 chains of 1,000 draws, seed 1`."""
    chains, length = record.shape
    if record.layout == "independent":
        draws = f"{chains * length:,} draws"
        if record.weighted is not None:
            draws += f" resampled from {record.weighted.log_weights.size:,} weighted points"
    else:
        draws = f"{chains} {record.layout if chains != 1 else record.layout[:-1]} of {length:,} draws"
    return (
        f"{record.model_name} by {record.method}: {draws}{' (partial)' * record.partial}, seed {record.seed}"
    )


def table_cells(summary: Summary, variables: Iterable[str] | None, most: int | None) -> list[list[str]]:
    """The header, then the rows. A row of one cell is a note on what was left out."""
    record, figures = summary._record, summary._figures
    chosen: dict[str, Sequence[int]] = {
        name: np.array(rows)[summary._is_defined[rows.start : rows.stop]].tolist()
        if name in record.undefined
        else rows
        for name, rows in summary._rows.items()
    }
    if variables is not None:
        wanted = select(record, [variables] if isinstance(variables, str) else variables)
        chosen = {name: [summary._rows[name][i] for i in positions] for name, positions in wanted.items()}
    columns = [c for c in figures.dtype.names or () if record.layout == "chains" or c not in _CHAIN_COLUMNS]
    sizes = [len(rows) for rows in chosen.values()]
    cells = [["", *columns]]
    for name, rows in chosen.items():
        shown = list(rows)
        if most is not None and sum(sizes) > most and len(rows) > max(6, most // len(sizes)):
            worst = rows[int(np.nan_to_num(figures["r_hat"][shown]).argmax())]
            shown = list(dict.fromkeys([*rows[:5], worst]))
        whole = record.variables[name].draws.dtype.kind == "i"
        for row in shown:
            cells.append([summary._labelled[row], *(_cell(figures[row], c, whole) for c in columns)])
        if len(shown) < len(rows):
            note = f"... and {len(rows) - len(shown):,} more of {name}"
            cells.append([note + ", none with a higher r_hat" * ("r_hat" in columns)])
    return cells


def _cell(figures: np.void, column: str, whole: bool) -> str:
    value, sd = float(figures[column]), float(figures["sd"])
    if not math.isfinite(value):
        return "-" if math.isnan(value) else str(value)
    if column in _CHAIN_COLUMNS:
        return f"{value:.0f}" if column != "r_hat" else f"{value:.3f}" if value < 100 else f"{value:.1e}"
    if value == 0 or (whole and column.startswith("q") and value.is_integer()):
        return f"{value:.0f}"
    if not 0 < sd < math.inf:
        return f"{value:.6g}"
    # Figures go as far as the third digit of the sd, and the error has two digits of its own.
    place = _magnitude(value) - 1 if column == "mcse" else _magnitude(sd) - 2
    if place >= -7 and abs(value) < 1e9:
        return f"{value:z.{max(0, -place)}f}"
    return f"{value:.{min(max(_magnitude(value) - place, 1), 8)}e}"


def _magnitude(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def text_table(cells: list[list[str]]) -> str:
    full = [row for row in cells if len(row) > 1]
    widths = [max(map(len, column)) for column in zip(*full, strict=True)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in cells
    ]
    return "\n".join(lines)
