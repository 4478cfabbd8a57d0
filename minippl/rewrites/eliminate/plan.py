"""Deciding, once there are data, whether to sum out."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from minippl.compiler.codegen.native import Closure
from minippl.conditionals.regeneration import governs
from minippl.errors import DataError
from minippl.rewrites.eliminate import marginal
from minippl.rewrites.eliminate.structure import Structure, structure_of

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

_MOST_PASSES = 256  # over a loop, for each gradient
_MOST_ENTRIES = 2**25  # of a table


class Summed(NamedTuple):
    name: str
    description: str
    gradient: Closure
    redraw: Closure


def summable(bound: Bound) -> Structure | None:
    """The structure, if the model has one discrete unknown and summing it out is affordable."""
    if not (bound.discrete_dim and bound.dim and bound.may_be_rewritten):
        return None
    structure: Structure | None = bound.compiler.once(structure_of, lambda: structure_of(bound.lowered))
    if structure is None or _governs_a_parameter(bound, structure.owned.variable.name):
        return None
    count = int(bound.discrete_upper.max()) - int(bound.discrete_lower.min()) + 1
    passes = count**2 if structure.paired else count
    is_cheap = passes <= _MOST_PASSES or (not structure.has_slow_loops and not structure.paired)
    return structure if count > 0 and is_cheap and passes * bound.discrete_dim <= _MOST_ENTRIES else None


def _governs_a_parameter(bound: Bound, name: str) -> bool:
    """The sum would be a mixture of priors, such as a spike and a slab, between which NUTS cannot cross."""
    parameters = {each.name: each for each in bound.unknowns if not each.is_missing}
    parent = parameters.pop(name)
    return any(governs(bound, parent, each) for each in parameters.values())


def summed(bound: Bound) -> Summed | None:
    structure = summable(bound)
    if structure is None:
        return None
    try:
        closures = bound.closure(marginal.gradient), bound.closure(marginal.redraw)
    except DataError:  # an index is out of range at some value that the prior may rule out
        return None
    return Summed(structure.owned.variable.name, structure.description, *closures)
