"""The ground graph of a model and its data."""

from __future__ import annotations

from functools import partial

import numpy as np

from minippl.graph.ground import Ground
from minippl.graph.grounding import grounding, sites_of
from minippl.graph.plated import graph_of, outputs_of
from minippl.runtime.binding import Binding, Part


def ground_of(model: Binding, of_outputs: bool = False) -> Ground:
    """That of the log density, or else of the transformed parameters and generated quantities."""

    def make() -> Ground:
        fill = partial(model.run_once, model.closure(grounding, of_outputs))
        sites = sites_of((outputs_of if of_outputs else graph_of)(model.lowered))
        return Ground(sites, model.constrained_dim + model.discrete_dim, fill)

    return model.once((ground_of, of_outputs), make)


def elements_of(model: Binding, part: Part) -> slice:
    """An unknown's place among the elements of the ground graph."""
    first = model.constrained_dim if part.is_discrete else 0
    return slice(first + part.values.start, first + part.values.stop)


def element_name(model: Binding, part: Part, position: int) -> str:
    """Such as `y[2,1]`, for a position among the unknown's own elements."""
    shape = part.shape
    if part.is_missing:
        position, shape = (
            model.missing_elements[part.name][0][position],
            model.dataset.values[part.name].shape,
        )
    index = ",".join(str(i + 1) for i in np.unravel_index(position, shape))
    return f"{part.name}[{index}]" if index else part.name
