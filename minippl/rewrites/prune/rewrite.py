"""The three extents of pruning. Most models have nothing to prune, which the plated graph shows."""

from __future__ import annotations

import numpy as np

from minippl.compiler.ir.nodes import Factor
from minippl.graph.plated import graph_of
from minippl.rewrites.frame import Rewritten
from minippl.runtime.bound import Bound
from minippl.runtime.coverage import reads_every_element


def drop_unused(model: Bound) -> Rewritten | None:
    """This is what the language means by unused elements, so even a model as written gets it."""
    return _pruned(model, of_missing=False, of_parameters=False)


def prune_missing(model: Bound) -> Rewritten | None:
    return _pruned(model, of_missing=True, of_parameters=False)


def prune(model: Bound) -> Rewritten | None:
    return _pruned(model, of_missing=True, of_parameters=True)


def _pruned(model: Bound, of_missing: bool, of_parameters: bool) -> Rewritten | None:
    if not (model.missing_elements or of_parameters or any(each.shape for each in model.unknowns)):
        return None
    graph = model.compiler.once(graph_of, lambda: graph_of(model.lowered))
    factors = [each for each in graph.position if isinstance(each, Factor)]
    observed = [each for each in factors if graph.stated_by(each) not in graph.by_buffer]
    # Whoever samples a prior alone wants to see the method at work.
    of_parameters = of_parameters and any(each.term.role != "jacobian" for each in observed)
    if not model.missing_elements and reads_every_element(
        model, graph, observed if of_parameters else factors
    ):
        return None
    from minippl.rewrites.prune.elements import barren_elements, unused_elements
    from minippl.rewrites.prune.pruned import Pruned
    from minippl.runtime.omission import ranges

    unused = unused_elements(model)
    barren = barren_elements(model, of_parameters) if of_missing else np.zeros_like(unused)
    if barren.any() or (unused.any() and np.less(*ranges(model))[unused].any()):  # else all are constants
        return Pruned(model, unused, barren)
    return None
