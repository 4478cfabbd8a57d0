"""Comparing fits to the same observations, by PSIS-LOO and by their evidence."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from minippl.diagnostics.pareto import is_constant
from minippl.errors import MinipplError, OptionError
from minippl.graph.scoring import variate_text
from minippl.results import arviz_lines
from minippl.results.groups import fit_groups, pointwise_group
from minippl.results.html import framed_html
from minippl.results.record import Record
from minippl.results.result import Result
from minippl.results.table import text_table
from minippl.workflow.criteria import NOTE, information_criteria, waic_warnings
from minippl.workflow.pointwise import Pointwise, pointwise
from minippl.workflow.replay import model_of, roles_in

_FEWEST_DRAWS = 100
_FORMATS = {
    "elpd": ".1f", "se": ".1f", "p_loo": ".1f", "elpd_diff": "z.1f", "dse": ".1f", "weight": ".2f",
    "max_k": ".2f", "log_evidence": ".2f", "log_bayes_factor": "z.2f", "bayes_factor_se": ".2g",
}  # fmt: skip
_CRITERIA = dict.fromkeys(("waic", "p_waic", "dic", "p_dic"), ".1f")


class Comparison(Mapping[str, dict[str, float | None]]):
    """The figures of each fit, the best by LOO first. It prints as a table."""

    def __init__(self, rows: dict[str, dict[str, float | None]], warnings: list[str]) -> None:
        self._rows, self.warnings = rows, warnings

    def __getitem__(self, name: str) -> dict[str, float | None]:
        return self._rows[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def note(self) -> str:
        """How to read WAIC and DIC, if it has them."""
        return NOTE if any("dic" in row for row in self.values()) else ""

    def _cells(self) -> list[list[str]]:
        formats = {
            c: f
            for c, f in (_FORMATS | _CRITERIA).items()
            if any(r.get(c) is not None for r in self.values())
        }
        rows = [
            [name, *("-" if row[c] is None else format(row[c], f) for c, f in formats.items())]
            for name, row in self.items()
        ]
        return [["", *formats], *rows]

    def to_dataframe(self) -> Any:
        """A pandas frame with a row for each fit, and NaN for a figure that it lacks."""
        import pandas as pd

        return pd.DataFrame.from_dict(self._rows, orient="index", dtype=float)

    def __repr__(self) -> str:
        return f"{text_table(self._cells())}\n\n{textwrap.fill(self.note, 100)}".rstrip()

    def _repr_html_(self) -> str:
        return framed_html(self._cells(), self.warnings, after=self.note)


def _scores(name: str, fit: Result) -> Pointwise:
    if math.prod(fit._record.shape) < _FEWEST_DRAWS:
        raise OptionError(f"{name} has too few draws to compare: LOO needs at least {_FEWEST_DRAWS}")
    try:
        return pointwise(fit._record)
    except MinipplError as fault:
        raise type(fault)(f"in {name}, {fault.message}", fault.span, fault.hint) from None


def _criteria(record: Record, scores: Pointwise, flat: np.ndarray) -> dict[str, float | None]:
    return information_criteria(flat, scores.deviance, record.layout == "chains" and record.shape[1] > 1)


def assess(fit: Result) -> Comparison:
    """LOO, WAIC and DIC of one fit."""
    record, name = fit._record, fit._record.model_name
    flat = _flat(name, scores := _scores(name, fit))
    figures, shapes = arviz_lines.loo(_for_arviz(record, flat))
    shapes = np.where(is_constant(flat), 0.0, shapes)
    row = {**figures, "max_k": float(shapes.max()), **_criteria(record, scores, flat)}
    pareto = _pareto_warnings(shapes, math.prod(record.shape))
    return Comparison({name: row}, [*scores.warnings, *pareto, *waic_warnings(flat)])


def compare(*fits: Result | Mapping[str, Result], criteria: bool = False) -> Comparison:
    """Compare fits, named after their models or by a mapping. `criteria` adds WAIC and DIC."""
    named = _named(fits)
    scores = {name: _scores(name, fit) for name, fit in named.items()}
    flat = {name: _flat(name, each) for name, each in scores.items()}
    first, *others = named
    for name in others:
        if reason := _difference(*((named[n]._record, scores[n], flat[n].shape[2]) for n in (first, name))):
            raise OptionError(
                f"{first} and {name} are not fits to the same observations: {reason}",
                hint="Both must model the same values, in the same order and on the same scale.",
            )
    table, shapes = arviz_lines.compare({name: _for_arviz(named[name]._record, flat[name]) for name in named})
    shapes = {name: np.where(is_constant(flat[name]), 0.0, each) for name, each in shapes.items()}
    evidence = {name: fit.log_evidence for name, fit in named.items() if fit.log_evidence}
    rescaled = _scale_warnings(named) if any(each.observed is None for each in scores.values()) else []
    best = max(evidence, key=lambda name: evidence[name].estimate, default=None)
    rows, warnings = {}, list(rescaled)
    for name, figures in table.items():
        rows[name] = dict.fromkeys(_FORMATS) | figures | {"max_k": float(shapes[name].max())}
        if best and name in evidence:
            rows[name]["log_evidence"] = evidence[name].estimate
        if best and name in evidence and len(evidence) > 1 and not rescaled:
            rows[name]["log_bayes_factor"] = evidence[name].estimate - evidence[best].estimate
            rows[name]["bayes_factor_se"] = math.hypot(evidence[name].se, evidence[best].se) * (name != best)
        found = [*scores[name].warnings, *_pareto_warnings(shapes[name], math.prod(flat[name].shape[:2]))]
        if criteria:
            rows[name] |= _criteria(named[name]._record, scores[name], flat[name])
            found += waic_warnings(flat[name])
        if named[name].warnings:
            found.append("The fit itself has warnings, which `minippl summary` shows.")
        warnings += [f"{name}: {each}" for each in found]
    return Comparison(rows, warnings)


def _named(fits: Any) -> dict[str, Result]:
    if len(fits) == 1 and isinstance(fits[0], Mapping | list | tuple):
        fits = fits[0]
    pairs = list(fits.items()) if isinstance(fits, Mapping) else [(None, each) for each in fits]
    if len(pairs) < 2 or not all(isinstance(fit, Result) for _, fit in pairs):
        raise OptionError("compare takes two or more fits, or a dict of them by name")
    names = [fit._record.model_name if name is None else str(name) for name, fit in pairs]
    return {
        f"{name} ({i + 1})" if names.count(name) > 1 else name: fit
        for i, (name, (_, fit)) in enumerate(zip(names, pairs, strict=True))
    }


def _flat(name: str, scores: Pointwise) -> np.ndarray:
    parts = [each.reshape(*each.shape[:2], -1) for _, each in sorted(scores.arrays.items())]
    if sum(each.shape[2] for each in parts) < 2:
        raise OptionError(
            f"{name} has fewer than two points to leave out", hint="Write a `log_lik` with one for each."
        )
    flat = np.concatenate(parts, axis=2)
    if not np.isfinite(flat).all():
        raise OptionError(f"the log likelihood of {name} is not finite in some draws")
    return flat


def _difference(*both: tuple[Record, Pointwise, int]) -> str | None:
    records, (a, b), counts = zip(*both, strict=True)
    if counts[0] != counts[1]:
        return f"they have {counts[0]:,} and {counts[1]:,} points"
    if a.observed is not None and b.observed is not None:
        is_same = np.isclose(a.observed, b.observed, rtol=1e-9, atol=0) | np.isnan(a.observed - b.observed)
        return None if is_same.all() else "the values of their variates differ"
    # A user's `log_lik` says nothing of its points, so the data have to.
    outcomes = [_variates(each)[0] for each in records]
    shared = records[0].data.keys() & records[1].data.keys()
    names = (
        [sorted((outcomes[0] | outcomes[1]) & shared)] * 2
        if outcomes[0] | outcomes[1] <= shared
        else outcomes
    )
    values = [
        np.concatenate([[], *(np.ravel(record.data[name].values) for name in sorted(own))])
        for record, own in zip(records, names, strict=True)
    ]
    is_same = not all(each.size for each in values) or np.array_equal(values[0], values[1], equal_nan=True)
    return None if is_same else "their outcomes differ"


def _variates(record: Record) -> tuple[set[str], set[str]]:
    """The data that the variates are made of, and the text of those variates that are not plain data."""
    names = {name for name, datum in record.data.items() if datum.outcome}
    if not record.source:
        return names, set()
    model = model_of(record)
    roles = roles_in(model)
    terms = [
        each for each in roles.variate_terms if each.site not in roles.literals and each not in roles.tails
    ]
    computed = {each.variable or variate_text(each) for each in terms if each.variable not in record.data}
    return names | (roles.observed & record.data.keys()), computed


def _scale_warnings(fits: Mapping[str, Result]) -> list[str]:
    """Only its author knows the scale of a `log_lik`. The evidence is on that of the variates as written."""
    computed = {name: _variates(fit._record)[1] for name, fit in fits.items()}
    odd = [
        (name, text)
        for name, own in computed.items()
        for text in sorted(own - set.intersection(*computed.values()))
    ]
    return [
        f"{name} models `{text}`, and another fit does not. If their scales differ, LOO compares them only "
        "where each `log_lik` includes its Jacobian. No Bayes factor is given."
        for name, text in odd[:1]
    ]


def _for_arviz(record: Record, scores: np.ndarray) -> Any:
    """The posterior is there for its effective sample size, which a NaN would spoil."""
    variables = {name: each for name, each in record.variables.items() if np.isfinite(each.draws).all()}
    record = record._replace(variables=variables, weighted=None)
    likelihood = pointwise_group(record, {"all points": scores})
    return arviz_lines.to_arviz({"posterior": fit_groups(record)["posterior"], "log_likelihood": likelihood})


def _pareto_warnings(shapes: np.ndarray, draws: int) -> Iterator[str]:
    limit = min(1 - 1 / math.log10(draws), 0.7)
    if (high := np.flatnonzero(shapes > limit)).size:
        worst = high[np.argmax(shapes[high])]
        yield (
            f"Pareto k is above {limit:.2g} for {high.size:,} of {shapes.size:,} points "
            f"({shapes[worst]:.2f} at point {worst + 1}), so its LOO is unreliable. The fit leans heavily on "
            "those observations: check them, or try a likelihood with heavier tails."
        )
