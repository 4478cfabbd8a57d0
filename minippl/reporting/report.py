"""One self-contained HTML page about a fit, to send to a colleague."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterable
from html import escape

from minippl.errors import MinipplError
from minippl.reporting.plots import render, unsuited
from minippl.results.files import StrPath, replacing
from minippl.results.html import evidence_html, table_html, warnings_html
from minippl.results.names import select
from minippl.results.result import Result
from minippl.results.table import headline
from minippl.version import VERSION

_CAPTIONS = {
    "posterior": "Posterior distributions, with their means and 90% intervals.",
    "forest": "The parameters side by side, each variable on a scale of its own.",
    "trace": "Each chain's draws. Sound chains overlap, and show no trend.",
    "pair": "Pairs of parameters. Any divergent transitions are in red.",
    "energy": "Energy. The two distributions are alike where NUTS explores well.",
    "ppc": "The observed outcomes, among data sets simulated from the posterior.",
}
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff; max-width: 60rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { margin-bottom: 0 }
h2 { margin-top: 2rem; border-bottom: 1px solid #d1d9e0 }
pre { background: #f6f8fa; padding: 1rem; overflow-x: auto; font-size: 14px }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: 0.15rem 0.7rem; text-align: right }
tbody tr:nth-child(odd) { background: #f6f8fa }
figure { margin: 2rem 0 }
img { max-width: 100% }
figcaption, footer { color: #59636e }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def write_report(
    fit: Result,
    path: StrPath,
    graph_svg: str | None = None,
    conditionals: str | None = None,
    variables: Iterable[str] | None = None,
) -> None:
    """`graph_svg` is a whole `<svg>` element and `conditionals` plain text; `variables` are those to plot."""
    record = fit._record
    wanted = [variables] if isinstance(variables, str) else list(variables or ())
    select(record, wanted)  # a mistyped name is an error, not a page without plots
    sections = {
        "Warnings": warnings_html(fit.warnings) or "<p>None.</p>",
        "Summary": f'<div class="scroll">{table_html(fit.summary(), 300)}</div>{evidence_html(fit._record)}',
        "Model": f"<pre>{escape(record.source)}</pre>",
        "Graph": graph_svg and f'<div class="scroll">{graph_svg}</div>',
        "Full conditionals": conditionals and f"<pre>{escape(conditionals)}</pre>",
        "Plots": "".join(_figure(fit, kind, wanted) for kind in _CAPTIONS if not unsuited(fit, kind)),
    }
    body = "\n".join(f"<h2>{title}</h2>\n{content}" for title, content in sections.items() if content)
    page = f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>{escape(record.model_name)}</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>{escape(record.model_name)}</h1>
<p>{escape(headline(record))}</p>
{body}
<footer>Made by minippl {VERSION}.</footer>
</body>
</html>
"""
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")


def _figure(fit: Result, kind: str, variables: list[str]) -> str:
    try:
        image = b64encode(render(fit, kind, "png", None if kind == "ppc" else variables)).decode()
    except MinipplError as error:  # only the lack of a predictive check needs explaining
        return f"<p>No posterior predictive check: {escape(error.message)}.</p>" if kind == "ppc" else ""
    source = f"data:image/png;base64,{image}"
    return (
        f'<figure><figcaption>{_CAPTIONS[kind]}</figcaption><img alt="{kind} plot" src="{source}"></figure>'
    )
