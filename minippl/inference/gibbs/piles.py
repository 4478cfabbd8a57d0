"""Ints that pile up against a declared bound which cuts their prior short."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.conditionals.plan import statements_of
from minippl.conditionals.scores import ONE_CHANGED, scores
from minippl.graph.roles import roles_of
from minippl.results.names import element_names
from minippl.results.record import Record

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound, Part

_FEWEST_VALUES, _LEAST_SHARE = 6, 0.01
_TESTED_ELEMENTS, _TESTED_DRAWS = 3, 12


def piles(model: Bound, record: Record) -> Iterator[str]:
    """A warning for each variable whose posterior would go on beyond a bound."""
    if not all(each.name in record.variables for each in model.unknowns):
        return
    for part in model.unknowns:
        if part.is_discrete and not part.is_missing and math.prod(part.shape) > 0:
            found = (_pile(model, record, part, side) for side in ("upper", "lower"))
            yield from [each for each in found if each][:1]


def _pile(model: Bound, record: Record, part: Part, side: str) -> str | None:
    lower, upper = model.discrete_lower[part.values], model.discrete_upper[part.values]
    ends, step = (upper, 1) if side == "upper" else (lower, -1)
    is_at_end = record.variables[part.name].draws.reshape(*record.shape, -1) == ends
    # A few values, or none below 0 or 1, are what the model means.
    is_doubtful = (upper - 1.0 * lower >= _FEWEST_VALUES) & ((step > 0) | (lower > 1))
    shares = is_at_end.mean(axis=(0, 1)) * is_doubtful
    if shares.max() < _LEAST_SHARE or not _is_counted(model, part, side):
        return None
    for unit in np.argsort(-shares, kind="stable")[: min(_TESTED_ELEMENTS, np.count_nonzero(shares))]:
        draws = np.argwhere(is_at_end[..., unit])
        some = draws[np.linspace(0, len(draws) - 1, _TESTED_DRAWS).astype(int)]
        odds = np.mean([_odds_beyond(model, part, unit, step, *recorded(model, record, *at)) for at in some])
        if shares[unit] * odds > _LEAST_SHARE / 2:
            return (
                f"{shares[unit]:.0%} of the draws of {element_names(record, part.name, True)[unit]} are "
                f"at its declared {side} bound of {ends[unit]:,}, which cuts off values that its prior and "
                "the data allow. The results depend on that bound: widen it, or leave it out. If the cut is "
                "meant, write it as a truncation, T[a, b]."
            )
    return None


def recorded(model: Bound, record: Record, chain: int, draw: int) -> tuple[np.ndarray, np.ndarray]:
    """x and z at one draw of a record that has every unknown."""
    x, z = np.zeros(model.constrained_dim), np.zeros(model.discrete_dim, np.int64)
    for part in model.unknowns:
        drawn = record.variables[part.name].draws[chain, draw].ravel()
        (z if part.is_discrete else x)[part.values] = drawn[model.recorded_at(part)]
    return x, z


def _is_counted(model: Bound, part: Part, side: str) -> bool:
    """Whether it has a prior on the number line. Labels have none, and a bound from the data is no prior."""
    terms = [each.term for each in statements_of(model, part.name) if each.term.distribution]
    has_prior = any(all(each.rank == 0 for each in term.distribution.domains.values()) for term in terms)
    return has_prior and side not in roles_of(model.lowered).observed_bounds.get(part.name, ())


def _odds_beyond(model: Bound, part: Part, unit: int, step: int, x: np.ndarray, z: np.ndarray) -> float:
    """Of the next value, up to 1. A score function does not check the declared bounds."""
    score, workspace, found = model.closure(scores, part.name), Workspace(), []
    for _ in range(2):
        out = np.zeros(math.prod(part.shape))
        found.append(score(workspace, x, z, out, ONE_CHANGED, unit) + float(out[unit]))
        z[part.values][unit] += step
    is_possible = workspace.take_failure() is None and math.isfinite(sum(found))
    return math.exp(min(found[1] - found[0], 0)) if is_possible else 0.0
