"""A fit's summary and warnings as HTML, for notebooks and the report."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from minippl.results.record import Record
from minippl.results.table import MOST_ROWS, headline, table_cells

if TYPE_CHECKING:
    from minippl.results.summary import Summary

# Notebooks would otherwise typeset whatever a label has between dollar signs.
_NO_MATHS = 'class="tex2jax_ignore mathjax_ignore"'


def table_html(summary: Summary, rows: int | None = MOST_ROWS) -> str:
    header, *body = table_cells(summary, None, rows)
    lines = []
    for name, *figures in body:
        if figures:
            cells = "".join(f"<td>{figure}</td>" for figure in figures)
            lines.append(f'<tr><th style="text-align:left">{escape(name)}</th>{cells}</tr>')
        else:
            lines.append(f'<tr><td colspan="{len(header)}" style="text-align:left">{escape(name)}</td></tr>')
    head = "".join(f"<th>{column}</th>" for column in header)
    return f"<table {_NO_MATHS}><thead><tr>{head}</tr></thead><tbody>{''.join(lines)}</tbody></table>"


def warnings_html(warnings: Sequence[str]) -> str:
    style = "border-left:4px solid #d97706;padding:0.3em 0.8em"
    return "".join(f'<p style="{style}">{escape(warning)}</p>' for warning in warnings)


def evidence_html(record: Record) -> str:
    evidence = record.log_evidence
    return f"<p>Log evidence: {evidence.estimate:.3f} ± {evidence.se:.3f}</p>" if evidence else ""


def fit_html(record: Record, summary: Summary, warnings: Sequence[str]) -> str:
    title = f"<p><strong>{escape(headline(record))}</strong></p>"
    table = table_html(summary, 30)
    return f"<div {_NO_MATHS}>{title}{warnings_html(warnings)}{table}{evidence_html(record)}</div>"
