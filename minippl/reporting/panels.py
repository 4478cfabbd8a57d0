"""What our own plots share: text that stays text, grids of panels, and the forest plot."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FOREST_PROBABILITIES = (0.05, 0.25, 0.5, 0.75, 0.95)
_ROWS_IN_A_COLUMN, _MOST_COLUMNS = 30, 3
_ROW, _AXIS = 0.2, 0.45  # inches


def literal(text: str) -> str:
    """Matplotlib would typeset what stands between dollar signs, even with `parse_math` off."""
    return text.replace("$", r"\$")


def shortened(name: str) -> str:
    return literal(name if len(name) <= 36 else f"{name[:22]}…{name[-13:]}")


def grid(count: int) -> tuple[Figure, list[Axes]]:
    from matplotlib import pyplot

    columns = count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4
    rows = math.ceil(count / columns)
    figure = pyplot.figure(figsize=(max(7, 3.4 * columns), max(4.5, 2.7 * rows + 0.8)))
    return figure, [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


class Intervals(NamedTuple):
    """Of the elements of one variable."""

    names: list[str]
    points: np.ndarray  # (probability, element), at the FOREST_PROBABILITIES


def forest(variables: Sequence[Intervals]) -> Figure:
    """Each variable has a scale of its own, and a long one runs on in further columns."""
    from matplotlib import pyplot

    columns = [min(_MOST_COLUMNS, math.ceil(len(each.names) / _ROWS_IN_A_COLUMN)) for each in variables]
    lengths = [math.ceil(len(each.names) / count) for each, count in zip(variables, columns, strict=True)]
    figure = pyplot.figure(
        figsize=(max(8, 4 * max(columns)), 0.8 + _ROW * sum(lengths) + _AXIS * len(lengths))
    )
    across = math.lcm(*columns)
    cells = figure.add_gridspec(len(variables), across, height_ratios=[each + 0.4 for each in lengths])
    for row, (variable, count, length) in enumerate(zip(variables, columns, lengths, strict=True)):
        axis, width = None, across // count
        for column in range(count):
            axis = figure.add_subplot(cells[row, column * width : (column + 1) * width], sharex=axis)
            part = slice(column * length, (column + 1) * length)
            _intervals(axis, variable.names[part], variable.points[:, part])
            axis.set_ylim(length - 0.3, -0.7)
    figure.supxlabel("Medians, with central intervals of 50% (thick) and 90% (thin)", fontsize=10)
    return figure


def _intervals(axis: Axes, names: list[str], points: np.ndarray) -> None:
    heights = np.arange(len(names))
    lowest, low, median, high, highest = points.clip(-1e300, 1e300)  # Matplotlib's margins would overflow
    axis.hlines(heights, lowest, highest, "C0", linewidth=1.2)
    axis.hlines(heights, low, high, "C0", linewidth=3.5)
    axis.plot(median, heights, "o", color="C0", markerfacecolor="white", markersize=4.5)
    axis.set_yticks(heights, [shortened(each) for each in names])
    axis.tick_params(labelsize=9)
    axis.tick_params(axis="y", length=0)
    axis.grid(axis="x", color="0.9")
    axis.set_axisbelow(True)
    axis.spines[["top", "right", "left"]].set_visible(False)
