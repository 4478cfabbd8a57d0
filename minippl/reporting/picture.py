"""A model's graph as SVG. It is laid out here, so that a report needs no Graphviz."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from html import escape

from minippl.reporting.diagram import Node

_ROW, _HEIGHT, _GAP, _PADDING = 104, 42, 22, 11
_FILLS = {"outcome": "#d9dde2", "input": "#d9dde2"}


@dataclass
class _Item:
    """A node, or a plate around some items. It takes up its rows, from `left` within its own plate."""

    label: str
    width: float
    rows: range
    node: Node | None = None
    items: list[_Item] = field(default_factory=list)
    left: float = 0

    def walk(self, origin: float = 0) -> Iterator[tuple[_Item, float]]:
        yield self, origin + self.left
        for each in self.items:
            yield from each.walk(origin + self.left)

    def centres(self) -> dict[str, float]:
        return {each.label: left + each.width / 2 for each, left in self.walk() if each.node}

    @property
    def depth(self) -> int:
        return 1 + max((each.depth for each in self.items), default=-1)


def _rows(nodes: list[Node]) -> dict[str, int]:
    """Each node is just above its highest child. A circle is broken where it is met."""
    heights: dict[str, int] = {}

    def height(name: str) -> int:
        if name not in heights:
            heights[name] = -1
            heights[name] = 1 + max((height(each.name) for each in nodes if name in each.parents), default=-1)
        return heights[name]

    top = max((height(node.name) for node in nodes), default=0)
    return {name: top - each for name, each in heights.items()}


def _plate(label: str, nodes: list[Node], rows: Mapping[str, int], depth: int) -> _Item:
    """From the bottom up, each item goes as near as it can to the nodes that it is joined to."""
    items = [
        _Item(
            node.name,
            max(44, 8.5 * len(node.name) + 26, 6.2 * len(node.caption) + 30),
            range(rows[node.name], rows[node.name] + 1),
            node,
        )
        for node in nodes
        if len(node.plates) == depth
    ]
    for size in dict.fromkeys(node.plates[depth] for node in nodes if len(node.plates) > depth):
        items.append(
            _plate(
                size, [each for each in nodes if each.plates[depth : depth + 1] == (size,)], rows, depth + 1
            )
        )
    edges = [
        pair
        for node in nodes
        for parent in node.parents
        for pair in ((node.name, parent), (parent, node.name))
    ]
    placed: list[_Item] = []
    centres: dict[str, float] = {}
    for item in sorted(items, key=lambda each: (-each.rows.stop, -len(each.rows))):
        own = item.centres()
        pulls = [centres[b] - own[a] for a, b in edges if a in own and b in centres]
        wish = sum(pulls) / len(pulls) if pulls else 0.0
        rivals = [each for each in placed if set(each.rows) & set(item.rows)]
        spots = [wish, *(x for e in rivals for x in (e.left + e.width + _GAP, e.left - item.width - _GAP))]
        free = [
            x for x in spots if all(x > e.left + e.width + 1 or x + item.width + 1 < e.left for e in rivals)
        ]
        item.left = min(free, key=lambda x: abs(x - wish))
        placed.append(item)
        centres |= item.centres()
    shift = _PADDING - min((each.left for each in items), default=0)
    for item in items:
        item.left += shift
    width = max([7 * len(label), *(each.left + each.width for each in items)]) + _PADDING
    spanned = [row for each in items for row in each.rows] or [0]
    return _Item(label, width, range(min(spanned), max(spanned) + 1), items=items)


def _middle(row: int) -> float:
    return _ROW * (row + 0.5)


def _text(x: float, y: float, text: str, size: int, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" font-size="{size}" text-anchor="{anchor}">{escape(text)}</text>'


def _shape(item: _Item, left: float) -> str:
    top, bottom = _middle(item.rows[0]) - _HEIGHT / 2, _middle(item.rows[-1]) + _HEIGHT / 2
    style, node = 'rx="6" fill="none" stroke="#8c959f"', item.node
    if node is None:
        top, bottom = top - 6 * item.depth, bottom + 20 * item.depth
        words = _text(left + item.width - 6, bottom - 6, item.label, 12, "end")
    else:
        corner = {"parameter": _HEIGHT / 2, "outcome": _HEIGHT / 2, "input": 5}.get(node.kind, 0)
        style = f'rx="{corner}" fill="{_FILLS.get(node.kind, "#fff")}" stroke="#1f2328"'
        style += ' stroke-dasharray="4 3"' * (node.kind == "term")
        words = _text(left + item.width / 2, top + (18 if node.caption else 26), node.name, 14)
        words += _text(left + item.width / 2, top + 33, node.caption, 11)
    box = f'x="{left:.0f}" y="{top:.0f}" width="{item.width:.0f}" height="{bottom - top:.0f}"'
    return f"<rect {box} {style}/>{words}"


def _arrow(start: _Item, end: _Item, centres: Mapping[str, float], others: list[_Item]) -> str:
    """It bends round any node that is in its way."""
    x0, x1, first, last = centres[start.label], centres[end.label], start.rows[0], end.rows[0]
    side = math.copysign(_HEIGHT / 2, last - first)
    x1 += max(-1, min(1, (x0 - x1) / 250)) * (end.width / 2 - 14)
    points = [(x0, _middle(first) + side)]
    for row in range(first + 1, last):
        x = x0 + (x1 - x0) * (row - first) / (last - first)
        for each in others:
            if row in each.rows and abs(x - centres[each.label]) < each.width / 2 + _GAP / 2:
                x = centres[each.label] + math.copysign(each.width / 2 + _GAP / 2, x - centres[each.label])
                points += [(x, _middle(row) - side), (x, _middle(row) + side)]
                break
    path = " ".join(f"{x:.0f},{y:.0f}" for x, y in [*points, (x1, _middle(last) - side)])
    return f'<polyline points="{path}" fill="none" stroke="#59636e" marker-end="url(#tip)"/>'


def svg(nodes: list[Node]) -> str:
    whole = _plate("", nodes, _rows(nodes), 0)
    _, *parts = whole.walk()
    shown, centres = {each.label: each for each, _ in parts if each.node}, whole.centres()
    arrows = [
        _arrow(shown[parent], shown[node.name], centres, list(shown.values()))
        for node in nodes
        for parent in node.parents
    ]
    size = f'width="{whole.width:.0f}" height="{_ROW * len(whole.rows) + 20}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" role="img">',
            "<title>The graph of the model</title>",
            '<marker id="tip" refX="9" refY="4" markerWidth="9" markerHeight="8" orient="auto">',
            '<path d="M0,0 9,4 0,8z" fill="#59636e"/></marker>',
            *arrows,
            *(_shape(each, left) for each, left in parts),
            "</svg>",
        ]
    )
