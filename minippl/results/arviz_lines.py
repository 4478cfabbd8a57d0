"""All that differs between ArviZ 0.23 (Python 3.11) and ArviZ 1 (Python 3.12 and later)."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from minippl.results.groups import Group


def import_arviz() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces its successor once a day
        import arviz
    return arviz


def is_legacy() -> bool:
    return import_arviz().__version__.startswith("0.")


def to_arviz(groups: Mapping[str, Group]) -> Any:
    """An `InferenceData`, or in ArviZ 1 a `DataTree`, equal to what ArviZ reads from the saved fit."""
    import xarray

    datasets = {}
    for title, group in groups.items():
        variables = {
            name: (dims, values if missing is None else np.where(missing, np.nan, values))
            for name, dims, values, missing in group.arrays.values()
            if values.size
        }
        if variables:
            datasets[title] = xarray.Dataset(variables, group.coordinates, group.attributes)
    if not is_legacy():
        return xarray.DataTree.from_dict(datasets)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*not defined in the InferenceData scheme")
        return import_arviz().InferenceData(**datasets)


def _loo(data: Any) -> Any:
    """ArviZ 1 raises where a point's largest weights are all equal, as discrete unknowns make them."""
    if not is_legacy():
        group = data["log_likelihood"]
        for name, scores in list(group.data_vars.items()):
            is_tied = (scores == scores.min(("chain", "draw"))).sum(("chain", "draw")) > 1
            noise = np.random.default_rng(0).random(scores.shape)
            group[name] = scores + 1e-10 * (1 + abs(scores)) * noise * is_tied
    return import_arviz().loo(data, pointwise=True)


def loo(data: Any) -> tuple[dict[str, float], np.ndarray]:
    """The figures of one fit, and its Pareto k for each point."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        found = _loo(data)
    elpd, penalty = (found.elpd_loo, found.p_loo) if is_legacy() else (found.elpd, found.p)
    return {"elpd": float(elpd), "se": float(found.se), "p_loo": float(penalty)}, np.asarray(found.pareto_k)


def compare(fits: Mapping[str, Any]) -> tuple[dict[str, dict[str, float]], dict[str, np.ndarray]]:
    """The figures of ArviZ's comparison, the best fit first, and each fit's Pareto k for each point."""
    arviz = import_arviz()
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):  # we word our own
        scores = {name: _loo(data) for name, data in fits.items()}
        table = arviz.compare(scores) if is_legacy() else arviz.compare(scores, round_to="none")
    table = table.rename(columns={"elpd_loo": "elpd", "p": "p_loo"})
    table["elpd_diff"] = -table["elpd_diff"].abs()  # the two lines differ in its sign
    figures = table[["elpd", "se", "p_loo", "elpd_diff", "dse", "weight"]].astype(float)
    return figures.to_dict("index"), {name: np.asarray(each.pareto_k) for name, each in scores.items()}


def draw(kind: str, data: Any) -> Any:
    """A matplotlib figure of ArviZ's plot, from data whose posterior holds only scalars."""
    return (_draw_legacy if is_legacy() else _draw_current)(import_arviz(), kind, data)


def _panels(count: int) -> tuple[tuple[int, int], tuple[float, float]]:
    """The rows and columns of a grid, and its size in inches."""
    columns = count if count <= 3 else 2 if count == 4 else 3
    rows = math.ceil(count / columns)
    return (rows, columns), (max(6, 4 * columns), max(3.5, 2.5 * rows))


def _size(kind: str, count: int) -> tuple[float, float]:
    side = max(5, 1.9 * count)
    special = {
        "trace": (12, 0.5 + 1.7 * count),
        "pair": (side, side),
        "energy": (9, 4),
    }
    return special.get(kind, _panels(count)[1])


def _draw_legacy(arviz: Any, kind: str, data: Any) -> Any:
    from matplotlib.ticker import MaxNLocator

    names = list(data.posterior.data_vars)
    diverging = "sample_stats" in data and "diverging" in data.sample_stats
    grid = {"grid": _panels(len(names))[0], "textsize": 10}
    calls: dict[str, tuple[Any, dict[str, Any]]] = {
        "trace": (arviz.plot_trace, {"compact": False, "divergences": "bottom" if diverging else None}),
        "rank": (arviz.plot_rank, {}),
        "posterior": (arviz.plot_posterior, {"hdi_prob": 0.9, "round_to": 3, **grid}),
        "pair": (
            arviz.plot_pair,
            {
                "divergences": diverging,
                "marginals": True,
                "textsize": 10,
                "scatter_kwargs": {"alpha": 0.2, "rasterized": True},
                "divergences_kwargs": {"markersize": 3, "color": "C3", "markeredgewidth": 0},
            },
        ),
        "energy": (arviz.plot_energy, {"textsize": 10}),
        "autocorr": (
            arviz.plot_autocorr,
            {"combined": True, "max_lag": min(50, data.posterior.sizes["draw"]), **grid},
        ),
    }
    function, options = calls[kind]
    if kind == "rank":
        options = {"ax": _rank_axes(len(names))}
    with arviz.rc_context({"plot.max_subplots": None}):
        axes = function(data, figsize=_size(kind, len(names)), backend="matplotlib", show=False, **options)
    figure = next(axis for axis in np.ravel(axes) if axis is not None).figure
    for axis in figure.axes:
        for text in axis.texts:  # the figures stand on the curve
            text.set_bbox({"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 1})
        if kind == "rank":  # which takes no text size
            axis.tick_params(labelsize=10)
            for text in axis.title, axis.xaxis.label, axis.yaxis.label:
                text.set_fontsize(11)
        if len(axis.get_xticks()) > (5 if kind == "pair" else 12):  # an int gets a tick for every value
            axis.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    return figure


def _rank_axes(count: int) -> Any:
    from matplotlib import pyplot

    shape, size = _panels(count)
    figure = pyplot.figure(figsize=size)
    return np.array([figure.add_subplot(*shape, i + 1) for i in range(count)])


def _draw_current(arviz: Any, kind: str, data: Any) -> Any:
    variables = data["posterior"].data_vars
    wrap = {"col_wrap": _panels(len(variables))[0][1]}
    whole = any(values.dtype.kind == "i" for values in variables.values())
    diverging = "sample_stats" in data and "diverging" in data["sample_stats"]
    divergence = {"color": "C3", "size": 9} if diverging else False
    calls: dict[str, tuple[Any, dict[str, Any]]] = {
        "trace": (arviz.plot_trace_dist, {"compact": False}),
        "rank": (arviz.plot_rank, wrap),
        "posterior": (arviz.plot_dist, {"ci_prob": 0.9, **wrap}),
        "pair": (
            arviz.plot_pair,
            {"visuals": {"divergence": divergence, "scatter": {"alpha": 0.2, "size": 9, "rasterized": True}}},
        ),
        "energy": (arviz.plot_energy, {}),
        "autocorr": (arviz.plot_autocorr, wrap),
    }
    function, options = calls[kind]
    if whole and kind in ("trace", "posterior", "pair"):
        options = {**options, "stats": {"dist": _densities(variables, kind == "trace")}}
    size = {"figsize": _size(kind, len(variables))}
    with arviz.rc_context({"plot.max_subplots": None}):
        return function(data, backend="matplotlib", figure_kwargs=size, **options).viz["figure"].item()


def _densities(variables: Any, by_chain: bool) -> Any:
    """With a bin centred on each value of an int. ArviZ 1's own bins merge its two highest values."""
    import xarray

    dims, densities = ["draw"] if by_chain else ["chain", "draw"], []
    for name, draws in variables.items():
        if draws.dtype.kind == "i":
            edges = np.arange(int(draws.min()) - 1.5, int(draws.max()) + 2)
            edges = np.tile(edges, (draws.sizes["chain"], 1)) if by_chain else edges
            density = draws.azstats.histogram(dim=dims, bins=edges, density=True).assign_attrs(kind="hist")
        else:
            density = draws.azstats.kde(dim=dims).assign_attrs(kind="kde")
        densities.append(density.rename(name))
    return xarray.merge(densities, compat="override", join="outer")
