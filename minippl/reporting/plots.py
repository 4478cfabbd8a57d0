"""ArviZ's plots of a fit, limited to as many elements as stay readable."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from minippl.diagnostics.convergence import FEWEST_DRAWS
from minippl.errors import OptionError
from minippl.results import arviz_lines
from minippl.results.causes import divergence_suspects
from minippl.results.elements import Elements
from minippl.results.files import StrPath, format_of, replacing
from minippl.results.groups import Array, Group
from minippl.results.names import listed
from minippl.results.record import Record
from minippl.results.result import Result

KINDS = ("trace", "rank", "posterior", "forest", "pair", "energy", "autocorr", "ppc")

# How many elements a plot shows: by default, and at most when the user chooses them.
_LIMITS = {"trace": (8, 30), "forest": (50, 300), "pair": (5, 10)}
_GRID_LIMITS = (12, 48)
_REPLICATES = 50


def unsuited(fit: Result, kind: str) -> str | None:
    """Why this fit can have no plot of this kind, if so."""
    record = fit._record
    if kind not in KINDS:
        return f"the kinds of plot are {', '.join(KINDS)}"
    if record.shape[1] < FEWEST_DRAWS:
        return "it has too few draws"
    if kind in ("trace", "rank", "autocorr") and record.layout != "chains":
        return f"the draws of {record.method} are not a Markov chain"
    if kind == "rank" and record.shape[0] < 2:
        return "it compares chains, and there is only one"
    if kind == "energy" and "energy" not in record.sample_stats:
        return f"{record.method} has no energy, which only NUTS records"
    if kind == "ppc" and not any(datum.outcome for datum in record.data.values()):
        return "the model has no observed outcome"
    return None


def save_plot(fit: Result, kind: str, path: StrPath, variables: Iterable[str] | None = None) -> None:
    """Write a plot as PNG, SVG or PDF, by the suffix of `path`."""
    image = render(fit, kind, format_of(path), variables)
    with replacing(path) as scratch:
        scratch.write_bytes(image)


def render(fit: Result, kind: str, image_format: str, variables: Iterable[str] | None = None) -> bytes:
    """The bytes of a plot of some variables (`alpha`) or elements (`alpha[3]`)."""
    import matplotlib
    from matplotlib import pyplot

    if reason := unsuited(fit, kind):
        raise OptionError(f"there is no {kind} plot of this fit: {reason}")
    wanted = [variables] if isinstance(variables, str) else list(variables or ())
    if kind == "ppc":
        from minippl.workflow.predictive import posterior_predictive

        groups, notes = predictive_groups(fit._record, posterior_predictive(_thinned(fit._record)), wanted)
    else:
        groups, notes = _posterior_groups(fit, kind, wanted)
    image, open_before = io.BytesIO(), set(pyplot.get_fignums())
    style: Any = {"text.parse_math": True, "text.usetex": False, "interactive": False, "figure.dpi": 100}
    try:
        # ArviZ's remarks on layout and bandwidth are nothing that our user can act on.
        with (
            matplotlib.rc_context(style),
            warnings.catch_warnings(action="ignore"),
            np.errstate(all="ignore"),
        ):
            figure = arviz_lines.draw(kind, arviz_lines.to_arviz(groups))
            figure.set_layout_engine("constrained")
            if notes:
                figure.suptitle(_literal("\n".join(notes)), fontsize=10, color="0.35", wrap=True)
            figure.savefig(image, format=image_format)
    finally:
        for number in set(pyplot.get_fignums()) - open_before:
            pyplot.close(number)
    return image.getvalue()


def _group(arrays: Mapping[str, np.ndarray], leading: tuple[str, ...] = ("chain", "draw")) -> Group:
    members = {
        name: Array(name, (*leading, f"{name} point")[: values.ndim], values)
        for name, values in arrays.items()
    }
    sizes = {dim: size for a in members.values() for dim, size in zip(a.dims, a.values.shape, strict=True)}
    return Group(members, {dim: np.arange(size) for dim, size in sizes.items()}, {})


def _title(name: str) -> str:
    """Short enough for a panel, and none of the names that ArviZ gives its own dimensions."""
    return _literal(f"{name} " if len(name) <= 36 else f"{name[:22]}…{name[-13:]} ")


def _literal(text: str) -> str:
    """Matplotlib would typeset what stands between dollar signs, even with `parse_math` off."""
    return text.replace("$", r"\$")


def _posterior_groups(fit: Result, kind: str, wanted: list[str]) -> tuple[dict[str, Group], list[str]]:
    record, elements = fit._record, Elements(fit._record, fit.summary())
    stats = {
        name: record.sample_stats[name] for name in ("diverging", "energy") if name in record.sample_stats
    }
    if kind == "energy":
        return {"posterior": _group({"energy": stats["energy"]}), "sample_stats": _group(stats)}, []
    rows, notes = _chosen(elements, kind, wanted)
    arrays: dict[str, np.ndarray] = {}
    for row, draws in zip(rows, elements.draws(rows), strict=True):
        title = _title(elements.name(row))
        while title in arrays:
            title += " "
        # A bar for each value reads well only where the values are few.
        arrays[title] = draws.astype(int) if not elements.real[row] and np.ptp(draws) <= 100 else draws
    if kind == "rank":
        return {"posterior": _group({title: _for_ranking(draws) for title, draws in arrays.items()})}, notes
    return {"posterior": _group(arrays), "sample_stats": _group(stats)}, notes


def _for_ranking(draws: np.ndarray) -> np.ndarray:
    """Thinned, as ArviZ 1 takes quadratic time. An int's ties are broken, or sound chains look uneven."""
    draws = draws[:, :: -(-draws.shape[1] // 1000)]
    if draws.dtype.kind != "i":
        return draws
    return draws + np.random.default_rng(abs(int(draws.sum()))).random(draws.shape)


def _chosen(elements: Elements, kind: str, wanted: list[str]) -> tuple[np.ndarray, list[str]]:
    """The rows of the summary to plot, and notes on what was left out."""
    usual, most = _LIMITS.get(kind, _GRID_LIMITS)
    fewest, notes = 2 if kind == "pair" else 1, []
    finite = np.isfinite(elements.figures["sd"])
    drawable = finite if kind == "forest" and wanted else finite & elements.varies
    if wanted:
        rows = elements.select(wanted)
        if (flat := rows[~drawable[rows]]).size:
            notes.append(f"Left out as constant or not finite: {elements.names(flat)}.")
        rows = rows[drawable[rows]]
    else:
        rows = np.flatnonzero(drawable & elements.parameter)
        labels = ~elements.real[rows] & (elements.siblings[rows] > usual)
        if (~labels).sum() >= fewest:  # a long array of labels would crowd out what users look for
            rows = rows[~labels]
        if rows.size < fewest:
            rows = np.flatnonzero(drawable)
    if rows.size < fewest:
        needs = "two elements that vary" if kind == "pair" else "an element that varies"
        raise OptionError(f"the {kind} plot needs {needs}", hint=notes[0] if notes else None)
    limit = most if wanted else usual
    total = rows.size if wanted else max(rows.size, int((drawable & elements.parameter).sum()))
    if rows.size > limit:
        rows = np.sort(elements.from_each_variable(_by_interest(elements, kind, rows), limit))
    if rows.size < total:
        notes.append(f"Showing {rows.size} of {total:,} elements; choose others with --var.")
    return rows, notes


def _by_interest(elements: Elements, kind: str, rows: np.ndarray) -> np.ndarray:
    """In their order, except that a diagnostic plot starts with the elements in trouble."""
    trouble = np.zeros(len(elements.figures))
    if kind in ("trace", "rank", "autocorr", "pair"):
        trouble = np.where(elements.figures["r_hat"] > 1.01, elements.figures["r_hat"], 0)
    if kind == "pair":
        for name, position, shift in divergence_suspects(elements.record):
            trouble[elements.row(name, position)] += 10 + abs(shift)
    return rows[np.argsort(-trouble[rows], kind="stable")]


def _thinned(record: Record) -> Result:
    """A few evenly spaced draws, so that simulating from them stays quick with many rows of data."""
    chains, length = record.shape
    picked = np.linspace(0, length - 1, min(length, -(-_REPLICATES // chains)), dtype=int)
    variables = {name: v._replace(draws=v.draws[:, picked]) for name, v in record.variables.items()}
    stats = {name: stat[:, picked] for name, stat in record.sample_stats.items()}
    return Result(record._replace(variables=variables, sample_stats=stats))


def predictive_groups(
    record: Record, replicates: Mapping[str, np.ndarray], wanted: list[str]
) -> tuple[dict[str, Group], list[str]]:
    """Each outcome's observed elements, flat, beside the replicates of them."""
    outcomes = [
        name
        for name, draws in replicates.items()
        if name in record.data and draws.shape[2:] == record.data[name].values.shape
    ]
    if unknown := [name for name in wanted if name not in outcomes]:
        raise OptionError(
            f"`{unknown[0]}` is not an outcome", hint=f"The outcomes are: {listed(outcomes, 20)}."
        )
    observed, predicted = {}, {}
    for name in wanted or outcomes:
        values, draws = record.data[name].values.ravel(), replicates[name]
        draws = draws.reshape(draws.shape[0] * draws.shape[1], values.size)
        kept = np.isfinite(draws).all(axis=0) & np.isfinite(values)
        kept[record.data[name].gaps] = False
        if kept.any():
            observed[_title(name)], predicted[_title(name)] = values[kept], draws[None][:, :, kept]
    if not observed:
        raise OptionError("there is no ppc plot of this fit: no observed outcome has predictive draws")
    return {"observed_data": _group(observed, ()), "posterior_predictive": _group(predicted)}, []
