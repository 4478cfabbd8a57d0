"""Predictive checks: the observed outcomes among simulated ones, in the form that suits their type."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.errors import OptionError
from minippl.reporting.panels import grid, shortened
from minippl.results.names import listed
from minippl.results.record import Datum, Record

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from minippl.workflow.censoring import Censoring

_MOST_PANELS, _MOST_BARS, _CURVES = 12, 40, 50
_BAND = (0.05, 0.5, 0.95)
_OBSERVED, _SIMULATED = "observed", "simulated: median and 90%"


class Sample(NamedTuple):
    """The observed elements of an outcome, or those in one group."""

    title: str
    observed: np.ndarray
    replicates: np.ndarray  # (draw, element)
    censored: np.ndarray  # which observed values are only lower bounds

    def where(self, kept: np.ndarray, title: str) -> Sample:
        return Sample(title, self.observed[kept], self.replicates[:, kept], self.censored[kept])


def samples(
    record: Record,
    replicates: Mapping[str, np.ndarray],
    censoring: Censoring | None,
    wanted: list[str],
    by: str | None,
) -> tuple[list[Sample], list[str]]:
    """One for each panel, and notes on what was left out."""
    censored, notes = dict(censoring.bounds if censoring else {}), []
    if censoring and not censoring.is_complete:
        notes.append("The simulated values are uncensored, and this plot does not allow for all censoring.")
    for name, host in censoring.hosts.items() if censoring else ():
        if name in replicates and host in replicates:
            record, replicates = _joined(record, dict(replicates), censored, name, host)
    outcomes = [
        name
        for name, draws in replicates.items()
        if name in record.data and draws.shape[2:] == record.data[name].values.shape
    ]
    if unknown := [name for name in wanted if name not in outcomes]:
        raise OptionError(
            f"`{unknown[0]}` is not an outcome", hint=f"The outcomes are: {listed(outcomes, 20)}."
        )
    found = []
    for name in wanted or outcomes:
        datum, bounds = record.data[name], np.ravel(censored.get(name, np.nan))
        is_censored = np.broadcast_to(~np.isnan(bounds), datum.values.size)
        values = np.where(is_censored, bounds, datum.values.ravel()).astype(datum.values.dtype)
        draws = replicates[name].reshape(np.prod(replicates[name].shape[:2]), values.size)
        kept = ~np.isnan(draws).any(axis=0) & np.isfinite(values)
        kept[datum.missing_elements] &= is_censored[datum.missing_elements]
        kept[list(datum.ignored)] = False
        whole = Sample(name, values, draws, is_censored)
        parts = {name: kept} if by is None else _groups(record, name, by, kept)
        found += [whole.where(rows, title) for title, rows in parts.items() if rows.any()]
    if not found:
        raise OptionError(
            "there is no predictive check of this fit: no observed outcome has predictive draws"
        )
    if len(found) <= _MOST_PANELS:
        return found, notes
    largest = np.argsort([-each.observed.size for each in found], kind="stable")[:_MOST_PANELS]
    return [found[at] for at in sorted(largest)], [
        *notes,
        f"Showing the {_MOST_PANELS} largest of {len(found):,}.",
    ]


def _joined(
    record: Record, replicates: dict[str, np.ndarray], censored: dict[str, np.ndarray], name: str, host: str
) -> tuple[Record, dict[str, np.ndarray]]:
    """With the censored values, which the model keeps apart, put after the others."""
    datum, bounds = record.data[host], censored.pop(name)
    draws = [each.reshape(*each.shape[:2], -1) for each in (replicates[host], replicates.pop(name))]
    replicates[host] = np.concatenate(draws, axis=2)
    censored[host] = np.append(censored.get(host, np.full(datum.values.size, np.nan)), bounds)
    values = np.append(datum.values, np.zeros(bounds.size, datum.values.dtype))
    joined = Datum(values, (), True, np.isin(np.arange(values.size), datum.missing_elements))
    return record._replace(data={**record.data, host: joined}), replicates


def _groups(record: Record, outcome: str, by: str, kept: np.ndarray) -> dict[str, np.ndarray]:
    """The elements that have each value of `by`, or each quarter of its range if it is a measurement."""
    shape = record.data[outcome].values.shape
    suitable = [
        name
        for name, each in record.data.items()
        if name != outcome and each.values.ndim and each.values.shape == shape[: each.values.ndim]
    ]
    if by not in suitable:
        raise OptionError(
            f"`{outcome}` cannot be split by `{by}`, which must be data with a value for each of its rows",
            hint=f"It can be split by: {listed(suitable, 20)}.",
        )
    values = record.data[by].values.astype(float)
    values.flat[[*record.data[by].missing_elements, *record.data[by].ignored]] = np.nan
    values = np.broadcast_to(values.reshape(values.shape + (1,) * (len(shape) - values.ndim)), shape).ravel()
    distinct = np.unique(values[kept & ~np.isnan(values)])
    if record.data[by].values.dtype.kind == "f" and distinct.size > _MOST_PANELS:
        cuts = np.unique(np.nanquantile(values[kept], np.linspace(0, 1, 5)))
        quarter = np.where(np.isnan(values), -1, np.digitize(values, cuts[1:-1]))
        return {
            f"{outcome}, {by} {cuts[at]:.3g} to {cuts[at + 1]:.3g}": kept & (quarter == at)
            for at in range(cuts.size - 1)
        }
    labels = _labels(record, by)
    return {
        f"{outcome}, {by} = {labels[int(each) - 1] if labels else f'{each:g}'}": kept & (values == each)
        for each in distinct
    }


def _labels(record: Record, name: str) -> list[str]:
    """Those of the size that bounds an index."""
    if not (record.labels and record.source):
        return []
    from minippl.data.variables import variables_of
    from minippl.runtime.source import Source, source_of

    model = source_of(record.source, record.model_name)
    declared = variables_of(model.program.declarations("data")) if isinstance(model, Source) else []
    size = next((each.index_size for each in declared if each.name == name), None)
    return list(record.labels.get(size or "", ()))


def draw_checks(panels: list[Sample], is_prior: bool) -> Figure:
    figure, axes = grid(len(panels))
    entries: dict[str, Artist] = {}
    for axis, sample in zip(axes, panels, strict=True):
        values, is_int = sample.observed, sample.observed.dtype.kind == "i"
        is_binary = is_int and min(values.min(), sample.replicates.min()) >= 0 and _highest(sample) <= 1
        if sample.censored.any():
            _survival(axis, sample)
        elif is_prior and (not is_int or _highest(sample) - values.min() > _MOST_BARS):
            _distribution_functions(axis, sample)
        elif is_prior and is_binary:
            _shares(axis, sample)
        elif not (is_binary and _calibration(axis, sample)):
            _frequencies(axis, sample)
        axis.set_title(shortened(sample.title), fontsize=11)
        axis.spines[["top", "right"]].set_visible(False)
        handles, labels = axis.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    place: Any = "outside lower center"  # which Matplotlib's types lack
    figure.legend(entries.values(), entries.keys(), loc=place, ncols=3, frameon=False)
    return figure


def _highest(sample: Sample) -> float:
    return float(max(sample.observed.max(), sample.replicates.max()))


def _frequencies(axis: Axes, sample: Sample) -> None:
    """A histogram, which for counts is a rootogram: on the scale of square roots, the tails show."""
    from matplotlib.ticker import MaxNLocator

    values, is_int = sample.observed, sample.observed.dtype.kind == "i"
    ends = np.quantile(sample.replicates, [0.005, 0.995], method="nearest")
    reach = 3 * float(np.ptp(values) or max(abs(values[0]), 10))  # the observed values must stay visible
    low, high = np.clip(ends, values.min() - reach, values.max() + reach)
    low, high = min(low, values.min()), max(high, values.max())
    replicates, notes = sample.replicates, []
    if is_int and high - low >= _MOST_BARS and np.quantile(values, 0.9) < low + _MOST_BARS - 1:
        high = low + _MOST_BARS - 1  # wider bars would hide an excess of zeros for the sake of a thin tail
        values, replicates = np.minimum(values, high), np.minimum(replicates, high)
        notes.append(f"the last bar is {high:.0f} or more")
    if is_int:
        step = int(high - low) // _MOST_BARS + 1
        edges = np.arange(low, high + step + 1, step) - 0.5
        axis.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    else:
        edges = np.histogram_bin_edges([low, high], int(np.clip(2 * values.size ** (1 / 3), 6, _MOST_BARS)))
    middles, width = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0]
    counts = np.array([np.histogram(each, edges)[0] for each in replicates])
    axis.bar(middles, np.histogram(values, edges)[0], 0.9 * width, color="0.78", label=_OBSERVED)
    _with_band(axis, middles, counts)
    if is_root := is_int and middles.size > 6:
        axis.set_yscale("function", functions=(lambda y: np.sqrt(np.maximum(y, 0)), np.square))
        roots = MaxNLocator(6, integer=True).tick_values(0, np.sqrt(axis.get_ylim()[1]))
        axis.set_yticks([each**2 for each in roots if each**2 <= axis.get_ylim()[1]])
    else:
        axis.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axis.set(ylim=(0, None), ylabel="frequency (root scale)" if is_root else "frequency")
    if (outside := 1 - counts.sum() / sample.replicates.size) > 0.02:
        notes.append(f"{outside:.0%} of simulated values lie outside")
    axis.set_xlabel("\n".join(notes))


def _with_band(axis: Axes, at: np.ndarray, simulated: np.ndarray) -> None:
    low, middle, high = np.quantile(simulated, _BAND, axis=0)
    axis.errorbar(
        at,
        middle,
        [middle - low, high - middle],
        fmt="o",
        linewidth=1,
        color="C0",
        markersize=3.5,
        label=_SIMULATED,
    )


def _calibration(axis: Axes, sample: Sample) -> bool:
    """The share of ones against the predicted probability, if that varies by more than its own noise."""
    # Half the draws sort the rows, as the band of those same draws would be too steep.
    sorting, others = sample.replicates[::2], sample.replicates[1::2]
    probability = sorting.mean(axis=0)
    noise = (probability * (1 - probability)).mean() / len(sorting)
    if probability.size < 20 or probability.var() <= 2 * noise:
        return False
    bins = np.array_split(np.argsort(probability, kind="stable"), min(10, max(3, probability.size // 15)))
    simulated = np.stack([others[:, each].mean(axis=1) for each in bins], axis=1)
    predicted = simulated.mean(axis=0)
    axis.axline((0, 0), slope=1, color="0.8", linewidth=1)
    _with_band(axis, predicted, simulated)
    shares = [sample.observed[each].mean() for each in bins]
    axis.plot(predicted, shares, "D-", color="black", markersize=4, linewidth=1, label=_OBSERVED, zorder=3)
    axis.set(xlabel="predicted probability", ylabel="share of ones")
    return True


def _shares(axis: Axes, sample: Sample) -> None:
    axis.hist(sample.replicates.mean(axis=1), 20, range=(0, 1), color="C0", alpha=0.6, label="simulated")
    axis.axvline(sample.observed.mean(), color="black", label=_OBSERVED)
    axis.set(xlabel="share of ones", ylabel="simulated data sets")


def _curves(axis: Axes, sample: Sample, falls: bool) -> None:
    shares = np.linspace(0, 1, min(sample.observed.size, 300) + 1)
    picked = sample.replicates[:: max(1, len(sample.replicates) // _CURVES)].clip(-1e300, 1e300)
    for at, points in enumerate(np.quantile(picked, shares, axis=1, method="inverted_cdf").T):
        label = "simulated" if at == 0 else None
        heights = 1 - shares if falls else shares
        axis.step(points, heights, "C0", where="post", alpha=0.3, linewidth=0.8, label=label)


def _distribution_functions(axis: Axes, sample: Sample) -> None:
    """A prior's data sets can differ by orders of magnitude, which no one set of bars could show."""
    _curves(axis, sample, falls=False)
    values = np.sort(sample.observed)
    heights = np.arange(values.size + 1) / values.size
    axis.step([values[0], *values], heights, "black", where="post", label=_OBSERVED)
    size = float(np.abs(values).max()) or 1.0
    low, high = np.quantile(sample.replicates.clip(-1e12 * size, 1e12 * size), [0.025, 0.975])
    if max(-low, high) > 5 * size:
        axis.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(np.abs(values).mean() or 1.0)))
        axis.xaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]
    low, high = min(low, values[0]), max(high, values[-1])
    axis.set(xlim=(low - 0.05 * (abs(low) or min(size, 1)), high + 0.02 * size), ylabel="share at or below")


def kaplan_meier(times: np.ndarray, censored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times, and the estimated probability of outliving each."""
    distinct, position, counts = np.unique(times, return_inverse=True, return_counts=True)
    at_risk = counts[::-1].cumsum()[::-1]
    return distinct, np.cumprod(1 - np.bincount(position, ~censored) / at_risk)


def _survival(axis: Axes, sample: Sample) -> None:
    """The simulated times are not censored, so the curves estimate the same thing."""
    _curves(axis, sample, falls=True)
    times, surviving = kaplan_meier(sample.observed, sample.censored)
    start = min(0, times[0]) if times[0] < np.ptp(times) else times[0]
    axis.step([start, *times], [1, *surviving], "black", where="post", label=f"{_OBSERVED} (Kaplan-Meier)")
    marked = np.isin(times, sample.observed[sample.censored])
    axis.plot(times[marked], surviving[marked], "k|", markersize=8, label="censored")
    axis.set(
        xlim=(start, times[-1] + 0.05 * (times[-1] - start or 1)), ylim=(0, 1.02), ylabel="share surviving"
    )
