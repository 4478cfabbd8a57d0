"""Integration as a rewrite. It changes no function: each chain of NUTS takes it up where it pays."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from minippl.frontend import tree
from minippl.lowering.program import Lowered
from minippl.lowering.syntax import is_density, names_read
from minippl.results.names import listed
from minippl.rewrites.frame import Rewritten, applied
from minippl.rewrites.reparameterise.rewrite import calls_of, fixed_names, may_have_effects
from minippl.runtime.bound import Bound

if TYPE_CHECKING:
    from minippl.rewrites.integrate.integration import Integration


class Integrable(Rewritten):
    def __init__(self, model: Bound, integration: Integration) -> None:
        names = listed([f"`{each.name}`" for each in model.unknowns if each.name in integration.names])
        line, updates = f"If NUTS is slow, warm-up tries integrating out {names}.", {}
        if integration.is_total:
            line = f"Integrated out {names}. The posterior is normal, so the draws are independent."
            updates = dict.fromkeys(integration.names, "drawn exactly, together with every other unknown")
        super().__init__(model, model, line, updates)
        self.integration = integration


def integrate_all(model: Bound) -> Rewritten | None:
    """For a posterior that is normal, so that NUTS has nothing left to move."""
    if model.discrete_dim or not model.dim or not _may_be_normal(model.lowered):
        return None
    from minippl.rewrites.integrate.integration import Integration

    found = Integration(model)
    return Integrable(model, found) if found.is_total and found.exact_probes is not None else None


def integrate(model: Bound) -> Rewritten | None:
    if model.discrete_dim or model.dim < 3 or any(isinstance(each, Integrable) for each in applied(model)):
        return None
    if not _may_have_hierarchy(model.lowered):
        return None
    from minippl.rewrites.integrate.integration import Integration

    found = Integration(model)
    count = sum(math.prod(each.shape) for each in model.unknowns if each.name in found.names)
    return Integrable(model, found) if 3 * count > model.dim and not found.is_total else None


def _may_be_normal(lowered: Lowered) -> bool:
    declared = [each.leaf for each in lowered.unknowns.values() if not each.missing_elements]
    if any(each.transform or each.declared.lower or each.declared.upper for each in declared):
        return False
    fixed, calls = fixed_names(lowered), [each for each in calls_of(lowered) if is_density(each)]

    def is_normal(call: tree.Call) -> bool:
        distribution = getattr(call.overload.callee, "distribution", None)
        facts = getattr(getattr(distribution, "base", distribution), "location_scale", None)
        if facts is None:
            return bool(getattr(distribution, "is_standard", False))
        return bool(facts.is_normal) and not names_read(call.arguments[-1:]) & lowered.unknowns.keys() - fixed

    return bool(calls) and all(map(is_normal, calls))


def _may_have_hierarchy(lowered: Lowered) -> bool:
    """A glance at the text: whether there are effects, or some array's prior reads other unknowns."""
    fixed = fixed_names(lowered)
    bounded = {
        name for name, each in lowered.unknowns.items() if lowered.shapes[name] and each.leaf.declared.lower
    }
    return may_have_effects(lowered) or any(
        names_read(call.arguments[:1]) & bounded and names_read(call.arguments[1:]) - fixed
        for call in calls_of(lowered)
        if is_density(call)
    )
