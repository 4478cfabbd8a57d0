"""What the ranks of a calibration say: a verdict for each parameter, and a plot."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from minippl.results.files import StrPath, format_of, replacing
from minippl.results.names import listed
from minippl.results.table import text_table

LIKELIHOOD = "log likelihood"
LEVEL = 0.01  # the chance that a right method fails anywhere
_MOST_ROWS, _MOST_PANELS = 40, 12


def _tests(ranks: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """For each column: the p-value of being uniform, from three exact tests, and what the strongest says."""
    from scipy import stats

    count, scores = len(ranks), stats.norm.ppf(ranks)
    shift, spread = scores.sum(axis=0) / math.sqrt(count), scores.var(axis=0) * count
    distance = (
        np.abs(np.sort(ranks, axis=0) - (np.arange(count)[:, None] + 0.5) / count).max(axis=0) + 0.5 / count
    )
    p_values = [
        2 * stats.norm.sf(np.abs(shift)),
        2 * np.minimum(stats.chi2.sf(spread, count - 1), stats.chi2.cdf(spread, count - 1)),
        stats.kstwo.sf(distance, count),
    ]
    findings = [
        np.where(shift > 0, "too low", "too high"),
        np.where(spread > count, "too narrow", "too wide"),
        np.full(len(shift), "wrong shape"),
    ]
    return np.minimum(3 * np.min(p_values, axis=0), 1), np.choose(
        np.argmin(p_values, axis=0), findings
    ).tolist()


def _holm(p_values: np.ndarray) -> np.ndarray:
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(p_values), 0, -1))
    return np.minimum(adjusted, 1)


class Calibration(Mapping[str, dict[str, Any]]):
    """`calibration["mu"]` has the `verdict`, its `p_value` among all the tests, and the `ranks` from 0 to 1.

    A verdict is "ok", or says how the method's posterior is off: "too high", "too low", "too narrow",
    "too wide" or "wrong shape".
    """

    def __init__(
        self,
        name: str,
        method: str,
        seed: int,
        elements: Mapping[str, list[str]],
        ranks: np.ndarray,
        warnings: list[str],
    ) -> None:
        self._name, self._elements, self._count = name, elements, len(ranks)
        self.method, self.seed, self.warnings = method, seed, warnings
        p_values, findings = _tests(ranks)
        names = [each for own in elements.values() for each in own]
        self._evidence = dict(zip(names, p_values, strict=True))
        self._rows = {
            name: {"verdict": finding if p < LEVEL else "ok", "p_value": float(p), "ranks": column}
            for name, p, finding, column in zip(names, _holm(p_values), findings, ranks.T, strict=True)
        }

    def __getitem__(self, element: str) -> dict[str, Any]:
        return self._rows[element]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def passed(self) -> bool:
        return all(row["verdict"] == "ok" for row in self.values())

    def _shown(self, most: int) -> list[str]:
        """All if they are few, or else the worst of each variable and then those that failed."""
        if len(self) <= most:
            return list(self)
        worst = [min(own, key=self._evidence.__getitem__) for own in self._elements.values() if own]
        failed = [name for name in self if self[name]["verdict"] != "ok"]
        chosen = [
            *sorted(worst, key=self._evidence.__getitem__),
            *sorted(failed, key=self._evidence.__getitem__),
        ]
        kept = set(list(dict.fromkeys(chosen))[:most])
        return [name for name in self if name in kept]

    def __repr__(self) -> str:
        shown = self._shown(_MOST_ROWS)
        cells = [
            ["", "p_value", "verdict"],
            *([n, f"{self[n]['p_value']:.2g}", self[n]["verdict"]] for n in shown),
        ]
        if len(shown) < len(self):
            cells.append([f"... and {len(self) - len(shown):,} more; the worst of each variable is shown"])
        failed = [name for name in self if self[name]["verdict"] != "ok"]
        ending = f"Failed for {listed(failed)}." if failed else "Passed: the ranks look uniform."
        headline = f"{self._name} by {self.method}: {self._count:,} simulations, seed {self.seed}"
        return f"{headline}\n\n{text_table(cells)}\n\n{ending}"

    def plot(self, path: StrPath) -> None:
        """Write histograms of the ranks as PNG, SVG or PDF. The band holds 99% of a right method's bars."""
        from matplotlib.figure import Figure
        from scipy import stats

        shown, bins = self._shown(_MOST_PANELS), int(np.clip(self._count // 20, 4, 20))
        columns = min(len(shown), 2 if len(shown) == 4 else 3)
        rows = math.ceil(len(shown) / columns)
        figure = Figure(figsize=(max(6, 3.6 * columns), 2.4 * rows + 0.6), layout="constrained")
        for position, name in enumerate(shown, 1):
            axis, verdict = figure.add_subplot(rows, columns, position), self[name]["verdict"]
            axis.axhspan(*stats.binom.interval(0.99, self._count, 1 / bins), color="0.88")
            axis.hist(
                self[name]["ranks"],
                bins,
                range=(0, 1),
                color="C0" if verdict == "ok" else "C3",
                alpha=0.75,
                rwidth=0.94,
            )
            axis.axhline(self._count / bins, color="0.3", linewidth=1)
            axis.set(title=f"{name}: {verdict}", xlim=(0, 1))
        figure.supxlabel("Share of the draws below the true value", fontsize=11)
        figure.supylabel("Simulations", fontsize=11)
        with replacing(path) as scratch:
            figure.savefig(scratch, format=format_of(path))
