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
NO_MATHS = 'class="tex2jax_ignore mathjax_ignore"'


def table_html(summary: Summary, rows: int | None = MOST_ROWS) -> str:
    return cells_html(table_cells(summary, None, rows))


def cells_html(table: list[list[str]]) -> str:
    header, *body = table
    lines = []
    for name, *figures in body:
        if figures:
            cells = "".join(f"<td>{figure}</td>" for figure in figures)
            lines.append(f'<tr><th style="text-align:left">{escape(name)}</th>{cells}</tr>')
        else:
            lines.append(f'<tr><td colspan="{len(header)}" style="text-align:left">{escape(name)}</td></tr>')
    head = "".join(f"<th>{column}</th>" for column in header)
    return f"<table {NO_MATHS}><thead><tr>{head}</tr></thead><tbody>{''.join(lines)}</tbody></table>"


def warnings_html(warnings: Sequence[str]) -> str:
    style = "border-left:4px solid #d97706;padding:0.3em 0.8em"
    return "".join(f'<p style="{style}">{escape(warning)}</p>' for warning in warnings)


def evidence_html(record: Record) -> str:
    evidence = record.log_evidence
    return f"<p>Log evidence: {evidence.estimate:.3f} ± {evidence.se:.3f}</p>" if evidence else ""


def framed_html(table: list[list[str]], warnings: Sequence[str], title: str = "", after: str = "") -> str:
    heading = title and f"<p><strong>{escape(title)}</strong></p>"
    ending = after and f"<p>{escape(after)}</p>"
    return f"<div {NO_MATHS}>{heading}{warnings_html(warnings)}{cells_html(table)}{ending}</div>"


def fit_html(record: Record, summary: Summary, warnings: Sequence[str]) -> str:
    return framed_html(table_cells(summary, None, 30), warnings, headline(record)) + evidence_html(record)
