"""The support of each missing element, which the statement that it is the variate of decides."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from minippl.errors import DataError
from minippl.graph.missing import ALWAYS, COUNT, SOMETIMES, supports
from minippl.lowering.program import UNBOUNDED

if TYPE_CHECKING:
    from minippl.runtime.binding import Binding


def settle_supports(bound: Binding) -> None:
    """Narrow `bound.gaps` and the discrete ranges; refuse an element that has no distribution."""
    parts = [each for each in bound.unknowns if each.is_missing]
    found = [np.full((bound.dataset.values[each.name].size, 3, 2), np.nan) for each in parts]
    bound.run_once(bound.closure(supports), *found)
    for part, every in zip(parts, found, strict=True):
        positions, lower, upper = bound.gaps[part.name]
        ends = every[positions]
        lower[:], upper[:] = np.where(np.isnan(ends[:, ALWAYS]), ends[:, SOMETIMES], ends[:, ALWAYS]).T
        for position in positions[np.isnan(lower)][:1]:
            index = ",".join(
                str(i + 1) for i in np.unravel_index(position, bound.dataset.values[part.name].shape)
            )
            element = f"{part.name}[{index}]" if index else part.name
            message = f"`{element}` is missing, but no statement gives it a distribution"
            example = f"`{part.name} ~ normal(mu, sigma);`"
            hint = f"Fill it in, or give it a model, such as {example}, and it is inferred."
            if not np.isnan(every[0, COUNT, 1]):
                message = f"`{element}` is missing, but a parameter decides which statement it belongs to"
                hint = "Loop over all the data, and let the parameter pick the arguments: `t <= k ? a : b`."
            raise DataError(message, part.leaf.declared.span, hint)
        if (ends[:, COUNT, 0] == 1).all() and np.isnan(every[0, COUNT, 1]):
            bound.stated_once.add(part.name)
        if part.is_discrete:
            bound.discrete_lower[part.values] = np.clip(np.ceil(lower), -UNBOUNDED, UNBOUNDED)
            bound.discrete_upper[part.values] = np.clip(np.floor(upper), -UNBOUNDED, UNBOUNDED)
