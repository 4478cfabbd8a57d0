"""Results go to standard output with `print`; everything else goes to standard error through here."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from minippl.api.fit import Fit
    from minippl.workflow.comparison import Comparison


def print_json(document: Any) -> None:
    from minippl.results.export import strict_json

    print(strict_json(document))


def summary_rows(fit: Fit, variables: list[str], interval: float | None = None) -> dict[str, Any]:
    from minippl.results.names import element_names, select

    chosen = [(element_names(fit._record, name), at) for name, at in select(fit._record, variables).items()]
    summary = fit.summary(interval)
    return {names[at]: summary[names[at]] for names, each in chosen for at in each}


def print_fit(
    fit: Fit,
    as_json: bool,
    variables: list[str] | None = None,
    every_row: bool = False,
    interval: float | None = None,
    criteria: Comparison | None = None,
) -> None:
    from minippl.results.table import MOST_ROWS, headline

    record, summary = fit._record, fit.summary(interval)
    if as_json:
        document = fit_document(fit)
        document["summary"] = summary if variables is None else summary_rows(fit, variables, interval)
        if criteria:
            document["criteria"] = {**criteria[record.model_name], "note": criteria.note}
            document["warnings"] = [*fit.warnings, *criteria.warnings]
        print_json(document)
    else:
        table = summary.table(variables, None if every_row or variables else MOST_ROWS)
        print(f"{headline(record)}\n\n{table}")
        if evidence := fit.log_evidence:
            print(f"\nlog evidence {evidence.estimate:.3f}, standard error {evidence.se:.2g}")
        if criteria:
            print(f"\n{criteria}")
    warn([*fit.warnings, *(criteria.warnings if criteria else ())])


def note(message: str) -> None:
    sys.stdout.flush()  # keeps the order where both streams go to one place
    print(message, file=sys.stderr)


def warn(warnings: Iterable[object]) -> None:
    for each in warnings:
        note(f"warning: {each}")


def fit_document(fit: Fit) -> dict[str, Any]:
    """What `fit --json` prints, once passed through `strict_json`."""
    record = fit._record
    document = {
        "method": record.method,
        "seed": record.seed,
        "summary": fit.summary(),
        "log_evidence": record.log_evidence and record.log_evidence._asdict(),
        "diagnostics": fit.diagnostics,
        "warnings": fit.warnings,
        "seconds": record.seconds,
    }
    extras = {"partial": record.partial, "labels": record.labels}
    return document | {key: value for key, value in extras.items() if value}
