"""What a notebook shows of a model and of its explanation."""

from __future__ import annotations

import re
from base64 import b64encode
from html import escape

from minippl.frontend.bugs.syntax import Script
from minippl.frontend.tree import Program
from minippl.reporting.drawing import draw_graph
from minippl.reporting.explain.explanation import Explanation
from minippl.reporting.explain.latex import as_latex
from minippl.reporting.explain.text import as_text
from minippl.results.html import NO_MATHS


class Explained:
    """The result of `Posterior.explain`. It prints as text, and a notebook typesets its formulas."""

    def __init__(self, explanation: Explanation) -> None:
        self._explanation = explanation

    def __repr__(self) -> str:
        return as_text(self._explanation)

    def _repr_markdown_(self) -> str:
        """A notebook typesets what stands between dollar signs, and no other LaTeX."""
        paragraphs = []
        for entry in self._explanation.entries:
            latex = as_latex(self._explanation._replace(entries=[entry]))
            for rows in re.findall(r"\\begin\{align\*\}(.+?)\\end\{align\*\}", latex, re.DOTALL):
                paragraphs += [rf"$$\begin{{aligned}}{rows}\end{{aligned}}$$"] * bool(rows.strip())
            paragraphs.append(_plain(f"{entry.name}: {'; '.join(entry.notes)}."))
        return "\n\n".join(
            [*paragraphs, *map(_plain, [*self._explanation.rewrites, self._explanation.choice])]
        )


def _plain(text: str) -> str:
    return re.sub(r"[]\\*_$<>&|~[]", lambda sign: f"&#{ord(sign[0])};", text.replace("`", ""))


def model_html(program: Program | Script, name: str) -> str:
    """The picture is an image, since notebooks strip an inline SVG from output that they do not trust."""
    source = f"data:image/svg+xml;base64,{b64encode(draw_graph(program, 'svg').encode()).decode()}"
    picture = f'<img alt="the graph of the model" style="background:#fff;max-width:100%" src="{source}">'
    return (
        f'<div {NO_MATHS}><p><b>{escape(name)}</b></p><div style="display:flex;flex-wrap:wrap;gap:2em;'
        f'align-items:flex-start"><pre>{escape(program.text)}</pre>{picture}</div></div>'
    )
