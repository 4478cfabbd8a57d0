"""Identical rows as a rewrite. The log density keeps its value, so there is nothing to draw back."""

from __future__ import annotations

from typing import TYPE_CHECKING

from minippl.lowering.entries import Pass
from minippl.results.names import listed
from minippl.rewrites.frame import Rewritten
from minippl.runtime.binding import Binding
from minippl.runtime.bound import Bound, Choice

if TYPE_CHECKING:
    from minippl.rewrites.identical.census import Merger

_FEWEST_ELEMENTS = 32  # in the largest variable of the data, for a look at the rows to be worth its time


def _mergers(model: Binding, before: tuple[Pass, ...]) -> list[Merger]:
    sizes = (each.size for each in model.dataset.values.values())
    if model.discrete_dim or not model.dim or max(sizes, default=0) < _FEWEST_ELEMENTS:
        return []
    from minippl.rewrites.identical.census import choose

    return model.once((choose, before), lambda: choose(model, before))


def _passes(model: Binding, before: tuple[Pass, ...]) -> tuple[Pass, ...]:
    if not (found := _mergers(model, before)):
        return ()
    from minippl.rewrites.identical.merging import Merge

    return (Merge(before, tuple(each.number for each in found)),)


MERGE_ROWS = Choice(_passes)  # it drops the marks of the factors, so it comes last


def identical_rows(model: Bound) -> Rewritten | None:
    before = tuple(each for each in model.passes if not isinstance(each, Choice))
    if not (found := _mergers(model, before)):
        return None
    parts = [f"the {each.rows:,} rows of {_subject(each)} into {each.distinct:,}" for each in found]
    line = f"Merged {listed(parts)} distinct ones, weighted by their counts."
    return Rewritten(model, model.with_passes(*before, MERGE_ROWS), line)


def _subject(merger: Merger) -> str:
    names = dict.fromkeys(f"`{each.variable}`" for each in merger.terms if each.variable)
    return listed(list(names)) if names else f"line {min(each.node.span.line for each in merger.terms)}"
