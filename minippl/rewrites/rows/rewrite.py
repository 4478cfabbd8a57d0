"""The passes over rows that the data choose. The log density keeps its value, so nothing is drawn back."""

from __future__ import annotations

from typing import TYPE_CHECKING

from minippl.lowering.entries import Pass
from minippl.results.names import listed
from minippl.rewrites.frame import Rewritten
from minippl.runtime.binding import Binding
from minippl.runtime.bound import Bound, Choice

if TYPE_CHECKING:
    from minippl.rewrites.rows.merging import Merger

# The elements that the data's largest variable must have, for a look at the rows to be worth its time.
_FEWEST_TO_MERGE, _FEWEST_TO_CUT = 32, 8192


def _has(model: Binding, fewest: int) -> bool:
    if model.discrete_dim or not model.dim:  # most of the work is then not in the gradient
        return False
    return any(each.size >= fewest for each in model.dataset.values.values())


def _mergers(model: Binding, before: tuple[Pass, ...]) -> list[Merger]:
    if not _has(model, _FEWEST_TO_MERGE):
        return []
    from minippl.rewrites.rows.merging import mergers

    return model.once((mergers, before), lambda: mergers(model, before))


def _passes(model: Binding, before: tuple[Pass, ...]) -> tuple[Pass, ...]:
    passes = before
    if found := _mergers(model, before):
        from minippl.rewrites.rows.merging import Merge

        passes = (*passes, Merge(before, tuple(each.number for each in found)))
    if _has(model, _FEWEST_TO_CUT):
        from minippl.rewrites.rows.chunks import Cut, cuts

        if numbers := model.once((cuts, passes), lambda: cuts(model, passes)):
            passes = (*passes, Cut(passes, numbers))
    return passes[len(before) :]


BY_ROWS = Choice(_passes)  # they drop the marks of the factors, so they come last


def identical_rows(model: Bound) -> Rewritten | None:
    before = tuple(each for each in model.passes if not isinstance(each, Choice))
    if not (found := _mergers(model, before)):
        return None
    parts = [f"the {each.rows:,} rows of {_subject(each)} into {each.distinct:,}" for each in found]
    line = f"Merged {listed(parts)} distinct ones, weighted by their counts."
    return Rewritten(model, model.with_passes(*before, BY_ROWS), line)


def _subject(merger: Merger) -> str:
    names = dict.fromkeys(f"`{each.variable}`" for each in merger.terms if each.variable)
    return listed(list(names)) if names else f"line {min(each.node.span.line for each in merger.terms)}"
