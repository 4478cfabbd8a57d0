"""Reasons to distrust a fit, in plain words, each with what to try next."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.diagnostics.convergence import FEWEST_DRAWS
from minippl.results.causes import divergence_suspects, in_neck, on_ridge, wandering
from minippl.results.elements import Elements
from minippl.results.names import element_names, listed
from minippl.results.record import Record

if TYPE_CHECKING:
    from minippl.results.summary import Summary

R_HAT_LIMIT = 1.01
_ESS_PER_CHAIN = 100
_E_BFMI_LIMIT = 0.3
_MOST_SUSPECTS = 12
_NEARLY_GREATEST_INT = 0.9 * 2**31


def find_warnings(record: Record, summary: Summary) -> list[str]:
    """The method's own warnings, then the gravest of ours first."""
    found = list(record.warnings)
    chains, length = record.shape
    if record.partial:
        advice = "Carry on with --resume." if record.resume else "Fit again for a full run."
        found.append(f"This fit is partial: the run stopped after {length:,} draws a chain. {advice}")
    if chains * length == 0:
        return found
    elements = Elements(record, summary)
    found += _not_numbers(elements)
    if record.method != "simulation":  # whose prior is proper, however vague
        found += _improper(elements)
    found += _sampler_warnings(record)
    if record.layout == "chains":
        found += _chain_warnings(elements)
    elif record.layout == "runs":
        found += _run_warnings(elements)
    return found


def _not_numbers(elements: Elements) -> Iterator[str]:
    rows = np.flatnonzero(np.isnan(elements.figures["q50"]) & elements.defined)
    if rows.size:
        yield (
            f"Some draws of {elements.names(rows)} are NaN. Look for a variable that is never assigned, "
            "or for arithmetic such as 0 / 0 or the log of a negative number."
        )


def _improper(elements: Elements) -> Iterator[str]:
    """Parameters that run off, roam or slide along a ridge."""
    figures = elements.figures
    roomy = elements.parameter & (elements.real | (figures["sd"] > 5))  # a label has nowhere to drift to
    reach = np.maximum(np.abs(figures["q5"]), np.abs(figures["q95"]))
    slow = roomy & elements.varies & ((figures["r_hat"] > 1.05) | (figures["ess_bulk"] < 100))
    drifting = roomy & ((reach > 1e50) | (slow & (figures["sd"] > 1e12)))
    if (drifting & np.isinf(reach)).any():  # beside such a one, the others' terms are lost in rounding
        drifting &= np.isinf(reach)
    if drifting.any():  # they hold up the others, which are not to blame
        slow &= drifting
    # Only the range of the type stops an int with an improper posterior, and within it the chains mix well.
    vast = np.flatnonzero(roomy & ~elements.real & (figures["sd"] > 1e6))[:_MOST_SUSPECTS]
    drifting[vast] |= np.array(
        [np.abs(each).max() > _NEARLY_GREATEST_INT for each in elements.draws(vast)], bool
    )
    suspects = elements.from_each_variable(elements.worst(slow, -figures["ess_bulk"]), _MOST_SUSPECTS)
    ridge = suspects[:0]
    if suspects.size:
        draws = elements.draws(suspects)
        ridge = np.sort(suspects[on_ridge(draws, list(elements.owner[suspects]))])
        drifting[np.setdiff1d(suspects[wandering(draws)], ridge)] = True
    if ridge.size:
        yield (
            f"{elements.names(ridge)} move together along a narrow ridge, so the data may identify only a "
            "combination of them. Give each a proper prior, drop a redundant one, or centre the predictors."
        )
    if drifting.any():
        rows = elements.worst(drifting, reach)
        extent = f" (as far as {reach[rows[0]]:.2g} from zero)" if reach[rows[0]] > 1 else ""
        yield (
            f"The draws of {elements.names(rows)} drift without settling{extent}. "
            "The posterior may be improper or unidentified: check that each has a proper prior "
            "or is pinned down by the data. If so, the sampler is too slow here and needs a far longer run."
        )


def _chain_warnings(elements: Elements) -> Iterator[str]:
    figures, (chains, length) = elements.figures, elements.record.shape
    if length < FEWEST_DRAWS:
        yield f"There are too few draws to check convergence: {length} a chain. Ask for more with --draws."
        return
    stuck = _stuck(elements)
    if (rows := np.flatnonzero(stuck & ~elements.real)).size:
        yield (
            f"The chains are stuck at different values of {elements.names(rows)}, so the summary reflects "
            "where they started. Changing one unknown at a time may not connect the possible states. "
            "Try --method smc or grid, or sum these unknowns out of the model."
        )
    if (rows := np.flatnonzero(stuck & elements.real)).size:
        yield (
            f"At least one chain is stuck: it never moved in {elements.names(rows)}. "
            "Try other starting values (--init), a longer --warmup or another --method."
        )
    # What is derived from stuck unknowns is stuck too, and needs no second warning.
    judged = elements.varies & ~stuck & ~(stuck.any() & np.isinf(figures["r_hat"]))
    unmixed = elements.worst(_beyond_chance(elements, judged), figures["r_hat"])
    if unmixed.size:
        highest = figures["r_hat"][unmixed].max()
        advice = (
            "The chains do not quite agree yet: run longer with --draws."
            if highest < 1.05
            else "The chains disagree, so do not use these results. Run longer with --warmup and --draws; "
            "if that does not help, look in `minippl plot` for several modes or swapped labels."
        )
        yield f"R-hat is above {R_HAT_LIMIT} for {elements.names(unmixed)} (up to {highest:.3f}). {advice}"
    # The tail ESS of an int says little: its 5% and 95% quantiles are often its only values.
    size = np.where(elements.real, np.minimum(figures["ess_bulk"], figures["ess_tail"]), figures["ess_bulk"])
    enough = _ESS_PER_CHAIN * min(chains, 4)
    scarce = elements.worst(judged & (size < enough), -size)
    if scarce.size:
        yield (
            f"The effective sample size (ESS) is below {enough} for {elements.names(scarce)} (as low as "
            f"{size[scarce].min():.0f}), so means and intervals are imprecise. Run longer with --draws."
        )


def _beyond_chance(elements: Elements, judged: np.ndarray) -> np.ndarray:
    """The elements whose R-hat is too high. In a long variable a few pass the limit by chance.

    The greatest of many chance excesses grows as the log of their number.
    """
    r_hat = elements.figures["r_hat"]
    is_high = judged & (r_hat > R_HAT_LIMIT)
    for span in elements.spans.values():
        rows = slice(span.start, span.stop)
        if 0 < 100 * np.count_nonzero(is_high[rows]) <= (size := np.count_nonzero(judged[rows])):
            is_high[rows] &= r_hat[rows] > 1 + (R_HAT_LIMIT - 1) * np.log10(size) / 2
    return is_high


def _stuck(elements: Elements) -> np.ndarray:
    """The unknowns that should have moved and did not. One that is rightly constant is not among them."""
    stuck = elements.unknown & np.isinf(elements.figures["r_hat"])
    real_parameters = elements.real & elements.parameter
    for name, variable in elements.record.variables.items():
        rows = list(elements.spans[name])
        if variable.role != "parameter" or variable.draws.dtype.kind != "f" or variable.draws.shape[1] < 50:
            continue
        draws = variable.draws
        still = (draws.min(axis=1) == draws.max(axis=1)).any(axis=0).ravel()
        # A type may fix some elements, such as a correlation matrix's diagonal, but never a scalar.
        nothing_moved = draws.ndim == 2 or not elements.varies[real_parameters].any()
        stuck[rows] |= still & (elements.varies[rows] | nothing_moved)
    return stuck


def _run_warnings(elements: Elements) -> Iterator[str]:
    runs, length = elements.record.shape
    with np.errstate(all="ignore"):
        disagreement = elements.figures["mcse"] * np.sqrt(runs) / elements.figures["sd"]
    rows = elements.worst(elements.varies & (disagreement > max(0.25, 4 / np.sqrt(length))), disagreement)
    if rows.size:
        yield (
            f"The independent runs disagree on {elements.names(rows)}: their means spread over "
            f"{disagreement[rows].max():.2f} posterior sd. Use more particles, or more runs (--chains)."
        )


@np.errstate(all="ignore")
def sampler_figures(record: Record) -> dict[str, Any]:
    """What the statistics of each iteration add up to."""
    stats = {name: values for name, values in record.sample_stats.items() if values.size}
    figures: dict[str, Any] = {}
    if "diverging" in stats:
        figures["divergences"] = int(np.count_nonzero(stats["diverging"]))
    if "tree_depth" in stats:
        figures["max_depth_hits"] = int((stats["tree_depth"] >= _max_depth(record)).sum())
    if "energy" in stats and stats["energy"].shape[1] > 1 and np.ptp(stats["energy"]) > 0:
        energy = stats["energy"]
        figures["e_bfmi"] = (np.square(np.diff(energy)).mean(axis=1) / energy.var(axis=1, ddof=1)).tolist()
    if "acceptance_rate" in stats:
        figures["acceptance_rate"] = float(stats["acceptance_rate"].mean())
    return figures


def _max_depth(record: Record) -> int:
    return record.settings.get("max_depth") or 10


def _where(record: Record, marked: np.ndarray | None) -> str:
    places = [
        f"{element_names(record, name, True)[position]} is {'low' if shift < 0 else 'high'}"
        for name, position, shift in divergence_suspects(record, marked)[:3]
    ]
    return f", mostly where {listed(places)}" if places else ""


def _sampler_warnings(record: Record) -> Iterator[str]:
    figures, (chains, length) = sampler_figures(record), record.shape
    total = chains * length
    if count := figures.get("divergences"):
        yield (
            f"{count:,} of {total:,} transitions diverged{_where(record, None)}. The sampler could not "
            "follow the posterior there, so the results may be biased. Raise --target-accept towards 0.99; "
            "if divergences remain, reparameterise (a non-centred form for a hierarchy), declare every "
            "bound, or use firmer priors."
        )
    elif (neck := in_neck(record)).any():
        yield (
            f"The posterior narrows like a funnel{_where(record, neck)}. The chains seldom enter the neck, "
            "so the results may give it too little weight or too much. Reparameterise (a non-centred form "
            "for a hierarchy), or use a prior that keeps the scale away from zero."
        )
    if figures.get("max_depth_hits", 0) > 0.01 * total:
        yield (
            f"{figures['max_depth_hits']:,} of {total:,} transitions reached the maximum tree depth of "
            f"{_max_depth(record)}, which makes sampling slow rather than wrong. Centre and scale the "
            "predictors, look for parameters that the data cannot tell apart, or raise --max-depth."
        )
    low = [value for value in figures.get("e_bfmi", ()) if value < _E_BFMI_LIMIT]
    if low and length >= 50:
        yield (
            f"E-BFMI is below {_E_BFMI_LIMIT} in {len(low)} of {chains} chains (as low as {min(low):.2f}), "
            "so the tails may be unexplored. Reparameterise heavy tails and hierarchies, or firm up priors."
        )
