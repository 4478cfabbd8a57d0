"""The plots of a fit, limited to as many elements as stay readable."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.diagnostics.convergence import FEWEST_DRAWS
from minippl.errors import OptionError
from minippl.reporting.checks import draw_checks, samples
from minippl.reporting.panels import FOREST_PROBABILITIES, Intervals, forest, literal, shortened
from minippl.results import arviz_lines
from minippl.results.causes import divergence_suspects
from minippl.results.elements import Elements
from minippl.results.files import StrPath, format_of, replacing
from minippl.results.groups import Array, Group
from minippl.results.record import Record
from minippl.results.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KINDS = ("trace", "rank", "posterior", "forest", "pair", "energy", "autocorr", "ppc", "prior")
CHECKS = ("ppc", "prior")

# How many elements a plot shows: by default, and at most when the user chooses them.
_LIMITS = {"trace": (8, 30), "forest": (120, 450), "pair": (5, 10)}
_GRID_LIMITS = (12, 48)
_REPLICATES, _REPLICATED_VALUES = (50, 400), 10**7  # the fewest and most data sets; and in all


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
    if kind in CHECKS and not any(datum.outcome for datum in record.data.values()):
        return "the model has no observed outcome"
    return None


def save_plot(
    fit: Result, kind: str, path: StrPath, variables: Iterable[str] | None = None, by: str | None = None
) -> None:
    """Write a plot as PNG, SVG or PDF, by the suffix of `path`."""
    image = render(fit, kind, format_of(path), variables, by)
    with replacing(path) as scratch:
        scratch.write_bytes(image)


def render(
    fit: Result, kind: str, image_format: str, variables: Iterable[str] | None = None, by: str | None = None
) -> bytes:
    from matplotlib import pyplot

    figure, image = plot(fit, kind, variables, by), io.BytesIO()
    try:
        with _quietly():
            figure.savefig(image, format=image_format)
    finally:
        pyplot.close(figure)
    return image.getvalue()


def usual_kind(fit: Result) -> str:
    return "posterior" if unsuited(fit, "trace") else "trace"


def plot(fit: Result, kind: str, variables: Iterable[str] | None = None, by: str | None = None) -> Figure:
    """An open figure of some variables (`alpha`), elements or slices. `by` splits a predictive check."""
    from matplotlib import pyplot

    if reason := unsuited(fit, kind):
        raise OptionError(f"there is no {kind} plot of this fit: {reason}")
    if by is not None and kind not in CHECKS:
        raise OptionError(f"only the predictive checks ({', '.join(CHECKS)}) can be split by a group")
    wanted = [variables] if isinstance(variables, str) else list(variables or ())
    open_before, figure = set(pyplot.get_fignums()), None
    try:
        with _quietly():
            figure, notes = _figure(fit, kind, wanted, by)
            figure.set_layout_engine("constrained")
            if notes:
                figure.suptitle(literal("\n".join(notes)), fontsize=10, color="0.35", wrap=True)
    finally:
        for number in set(pyplot.get_fignums()) - open_before - {getattr(figure, "number", None)}:
            pyplot.close(number)
    return figure


@contextmanager
def _quietly() -> Iterator[None]:
    """ArviZ's remarks on layout and bandwidth are nothing that our user can act on."""
    import matplotlib
    from matplotlib import pyplot

    pyplot.draw_if_interactive()  # loads the back-end. A notebook's changes settings then, which must last
    style: Any = {"text.parse_math": True, "text.usetex": False, "interactive": False, "figure.dpi": 100}
    with matplotlib.rc_context(style), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def _figure(fit: Result, kind: str, wanted: list[str], by: str | None) -> tuple[Figure, list[str]]:
    if kind in CHECKS:
        from minippl.workflow.censoring import right_censoring

        record, replicates = fit._record, _replicates(fit._record, kind)
        censoring = right_censoring(record) if record.method != "simulation" else None
        panels, notes = samples(record, replicates, censoring, wanted, by)
        title = f"{'Prior' if kind == 'prior' else 'Posterior'} predictive check."
        return draw_checks(panels, kind == "prior"), [" ".join([title, *notes])]
    if kind == "forest":
        elements = Elements(fit._record, fit.summary())
        rows, notes = _chosen(elements, kind, wanted)
        return forest(
            [_intervals(elements, rows, name) for name in dict.fromkeys(elements.owner[rows])]
        ), notes
    groups, notes = _posterior_groups(fit, kind, wanted)
    return arviz_lines.draw(kind, arviz_lines.to_arviz(groups)), notes


def _intervals(elements: Elements, rows: np.ndarray, name: str) -> Intervals:
    rows = rows[elements.owner[rows] == name]
    points = np.quantile(elements.draws(rows), FOREST_PROBABILITIES, axis=(1, 2))
    return Intervals([elements.name(row) for row in rows], points)


def _group(arrays: Mapping[str, np.ndarray]) -> Group:
    members = {name: Array(name, ("chain", "draw"), values) for name, values in arrays.items()}
    sizes = {dim: size for a in members.values() for dim, size in zip(a.dims, a.values.shape, strict=True)}
    return Group(members, {dim: np.arange(size) for dim, size in sizes.items()}, {})


def _title(name: str) -> str:
    """Short enough for a panel, and none of the names that ArviZ gives its own dimensions."""
    return shortened(name) + " "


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


def _replicates(record: Record, kind: str) -> dict[str, np.ndarray]:
    """Simulated outcomes, fewer where the data are long."""
    from minippl.workflow.predictive import posterior_predictive
    from minippl.workflow.simulation import prior_of

    size = sum(each.values.size for each in record.data.values() if each.outcome)
    count = int(np.clip(_REPLICATED_VALUES // max(size, 1), *_REPLICATES))
    if kind == "ppc":
        return posterior_predictive(Result(_thinned(record, count)))
    prior = Result(prior_of(_thinned(record, count * record.shape[0]), True))
    return {name: prior[name] for name in prior}


def _thinned(record: Record, count: int) -> Record:
    chains, length = record.shape
    picked = np.linspace(0, length - 1, min(length, -(-count // chains)), dtype=int)
    variables = {name: v._replace(draws=v.draws[:, picked]) for name, v in record.variables.items()}
    stats = {name: stat[:, picked] for name, stat in record.sample_stats.items()}
    return record._replace(variables=variables, sample_stats=stats)
