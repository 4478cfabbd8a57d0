"""Sufficient statistics as a rewrite. The log density keeps its value, so there is nothing to draw back."""

from __future__ import annotations

from minippl.results.names import listed
from minippl.rewrites.frame import Rewritten
from minippl.rewrites.sufficient.regression import reduce_regressions, reduced_terms
from minippl.runtime.bound import Bound


def sufficient_statistics(model: Bound) -> Rewritten | None:
    if model.discrete_dim or not model.dim:  # most of the work is then not in the gradient
        return None
    reduced = model if reduce_regressions in model.passes else model.with_passes(reduce_regressions)
    reduced.check_data()
    terms = reduced_terms(reduced.lowered)
    if not terms:
        return None
    names = dict.fromkeys(f"`{each.variable or each.node.span.text}`" for each in terms)
    return Rewritten(model, reduced, f"Reduced the rows of {listed(list(names))} to sufficient statistics.")
