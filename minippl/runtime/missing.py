"""What each null in the data is: an unknown with the support of its statement, or padding, or a fault."""

from __future__ import annotations

import numpy as np

from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.nodes import Factor
from minippl.errors import DataError
from minippl.graph.ground import Ground
from minippl.graph.plated import FactorGraph, graph_of
from minippl.lowering.program import REPORTED_BLOCKS, UNBOUNDED
from minippl.lowering.syntax import names_read
from minippl.runtime.binding import Binding, Part
from minippl.runtime.ground import element_name, elements_of, ground_of
from minippl.runtime.omission import stand_ins, without


def settled(model: Binding) -> Binding:
    """The model with the support of each missing element, and without the nulls that nothing reads."""
    graph = model.compiler.once(graph_of, lambda: graph_of(model.lowered))
    _require_supported(graph)
    ground, parts = ground_of(model), [each for each in model.unknowns if each.is_missing]
    lower, upper = ground.supports_of_elements()
    is_ignored = np.zeros(ground.element_count, bool)
    for part in parts:
        place = elements_of(model, part)
        is_ignored[place] = np.isnan(lower[place])
        lower[place], upper[place] = np.fmax(lower[place], -np.inf), np.fmin(upper[place], np.inf)
        model.missing_elements[part.name][1][:], model.missing_elements[part.name][2][:] = (
            lower[place],
            upper[place],
        )
        if part.is_discrete:
            model.discrete_lower[part.values] = np.clip(np.ceil(lower[place]), -UNBOUNDED, UNBOUNDED)
            model.discrete_upper[part.values] = np.clip(np.floor(upper[place]), -UNBOUNDED, UNBOUNDED)
    if not is_ignored.any():
        return model
    is_read, blocks = ground.read_by(), model.lowered.program.blocks
    reported = names_read(each for block in REPORTED_BLOCKS[1:] for each in blocks[block])
    if any(
        model.lowered.program.root(part.name) in reported and is_ignored[elements_of(model, part)].any()
        for part in parts
    ):
        is_read |= ground_of(model, of_outputs=True).read_by()
    for part in parts:
        for position in np.flatnonzero((is_ignored & is_read)[elements_of(model, part)])[:1]:
            raise _without_statement(graph, ground, part, element_name(model, part, position))
    return without(model, is_ignored, np.zeros_like(is_ignored), stand_ins(model, lower, upper))


def _require_supported(graph: FactorGraph) -> None:
    for node in graph.position:
        if isinstance(node, Factor) and (distribution := node.term.distribution):
            is_missing = graph.stated_by(node) in graph.completed and isinstance(node.arguments[0], Stored)
            if is_missing and not distribution.allows_partly_missing:
                cause = f"has missing elements, which {distribution.name} does not support"
                raise DataError(f"`{graph.stated_name(node)}` {cause}", node.term.node.span)


def _without_statement(graph: FactorGraph, ground: Ground, part: Part, element: str) -> DataError:
    is_own = ground.terms_where(
        lambda site: isinstance(site, Factor) and graph.stated_name(site) == part.name
    )
    if (is_own & (ground.variate_size == 0)).any():
        message = f"`{element}` is missing, but a parameter decides which statement it belongs to"
        hint = "Loop over all the data, and let the parameter pick the arguments: `t <= k ? a : b`."
    else:
        message = f"`{element}` is missing, but no statement gives it a distribution"
        example = f"`{part.name} ~ normal(mu, sigma);`"
        hint = f"Fill it in, or give it a model, such as {example}, and it is inferred."
    return DataError(message, part.leaf.declared.span, hint)
