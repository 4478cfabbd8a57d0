"""A model's graph as DOT or Mermaid text."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from itertools import count

from minippl.errors import OptionError
from minippl.frontend import tree
from minippl.frontend.bugs.syntax import Script
from minippl.reporting.diagram import Node, diagram_of

FORMATS = ("dot", "mermaid", "svg")
_DOT_STYLES = {
    "parameter": "shape=ellipse",
    "outcome": "shape=ellipse, style=filled, fillcolor=lightgrey",
    "computed": "shape=box",
    "input": 'shape=box, style="rounded,filled", fillcolor=lightgrey',
    "term": "shape=box, style=dashed",
}
_MERMAID_SHAPES = {
    "parameter": "([{}])",
    "outcome": "([{}]):::given",
    "computed": "[{}]",
    "input": "({}):::given",
    "term": "[[{}]]",
}


def draw_graph(program: tree.Program | Script, kind: str) -> str:
    if kind not in FORMATS:
        raise OptionError(f"a graph is drawn as {', '.join(FORMATS[:-1])} or {FORMATS[-1]}, not as {kind!r}")
    nodes = diagram_of(program)
    if kind == "svg":
        from minippl.reporting.picture import svg

        return svg(nodes)
    return "\n".join(_dot(nodes) if kind == "dot" else _mermaid(nodes))


def _nested(
    nodes: list[Node],
    line: Callable[[Node], str],
    opening: Callable[[int, str], str],
    closing: str,
    numbers: Iterator[int],
    depth: int = 0,
) -> Iterator[str]:
    """The nodes, inside their plates. `opening` takes a plate's number and its size."""
    indent = "  " * (depth + 1)
    yield from (indent + line(node) for node in nodes if len(node.plates) == depth)
    for size in dict.fromkeys(node.plates[depth] for node in nodes if len(node.plates) > depth):
        yield indent + opening(next(numbers), size)
        yield from _nested(
            [node for node in nodes if node.plates[depth : depth + 1] == (size,)],
            line,
            opening,
            closing,
            numbers,
            depth + 1,
        )
        yield indent + closing


def _dot(nodes: list[Node]) -> Iterator[str]:
    def quoted(text: str) -> str:
        return json.dumps(text, ensure_ascii=False)

    def line(node: Node) -> str:
        label = "\n".join(filter(None, [node.name, node.caption]))
        return f"{quoted(node.name)} [label={quoted(label)}, {_DOT_STYLES[node.kind]}];"

    def opening(number: int, size: str) -> str:
        return f"subgraph cluster_{number} {{ label={quoted(size)}; labelloc=b; labeljust=r; style=rounded;"

    yield "digraph model {"
    yield from _nested(nodes, line, opening, "}", count(1))
    yield from (f"  {quoted(parent)} -> {quoted(node.name)};" for node in nodes for parent in node.parents)
    yield "}"


def _mermaid(nodes: list[Node]) -> Iterator[str]:
    keys = {node.name: f"n{number}" for number, node in enumerate(nodes, 1)}  # a name may be a keyword

    def quoted(*lines: str) -> str:
        safe = (
            "".join(c if c.isalnum() or c in " ,~" else f"#{ord(c)};" for c in each) for each in lines if each
        )
        return f'"{"<br>".join(safe)}"'

    def line(node: Node) -> str:
        return keys[node.name] + _MERMAID_SHAPES[node.kind].format(quoted(node.name, node.caption))

    yield "flowchart TD"
    yield from _nested(
        nodes, line, lambda number, size: f"subgraph plate{number} [{quoted(size)}]", "end", count(1)
    )
    yield from (f"  {keys[parent]} --> {keys[node.name]}" for node in nodes for parent in node.parents)
    yield "  classDef given fill:#ddd"
