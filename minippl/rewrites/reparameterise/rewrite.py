"""Reparameterisation as a rewrite. It changes no function: each chain of NUTS takes it up in warm-up."""

from __future__ import annotations

from typing import TYPE_CHECKING

from minippl.frontend import tree
from minippl.lowering.program import Lowered
from minippl.lowering.syntax import is_density, names_read
from minippl.results.names import listed
from minippl.rewrites.frame import Rewritten
from minippl.runtime.bound import Bound

if TYPE_CHECKING:
    from minippl.rewrites.reparameterise.centring import Centring


class Reparameterised(Rewritten):
    def __init__(self, model: Bound, centring: Centring) -> None:
        names = listed([f"`{name}`" for name in centring.names])
        super().__init__(model, model, f"Warm-up chooses how far to centre {names}.")
        self.centring = centring


def reparameterise(model: Bound) -> Reparameterised | None:
    if not (model.dim > 1 and may_have_effects(model.lowered)):
        return None
    from minippl.rewrites.reparameterise.centring import Centring

    centring = Centring(model)
    return Reparameterised(model, centring) if centring.names else None


def fixed_names(lowered: Lowered) -> set[str]:
    """The data and transformed data that have no unknown elements."""
    blocks = (lowered.program.declarations(block) for block in ("data", "transformed data"))
    return {each.name for block in blocks for each in block} - lowered.unknowns.keys()


def calls_of(lowered: Lowered) -> list[tree.Call]:
    """Those that the log density may make."""
    program = lowered.program
    roots = [*program.functions, *program.blocks["transformed parameters"], *program.blocks["model"]]
    return [each for root in roots for each in root.walk() if isinstance(each, tree.Call)]


def may_have_effects(lowered: Lowered) -> bool:
    """A glance at the text, which spares most models their factor graph."""
    fixed, calls = fixed_names(lowered), calls_of(lowered)
    standard: set[str] = set()
    for call in filter(is_density, calls):
        distribution = getattr(call.overload.callee, "distribution", None)
        facts, variates = (
            getattr(distribution, "location_scale", None),
            names_read(call.arguments[:1]) - fixed,
        )
        if facts and _heads(call.arguments[0]) - fixed and names_read([call.arguments[facts.scale]]) - fixed:
            return True
        if facts or getattr(distribution, "is_standard", False):
            standard |= variates & lowered.unknowns.keys()
    standard = {
        name for name in standard if lowered.shapes[name] and not lowered.unknowns[name].leaf.declared.lower
    }
    for call in calls:
        is_own = isinstance(call.overload.callee, tree.FunctionDefinition)
        if is_own or call.operator in ("*", ".*", "/", "./"):
            moving = [names for each in call.arguments if (names := _heads(each) - fixed)]
            if len(moving) > 1 and any(names & standard for names in moving):
                return True
    return False


def _heads(node: tree.Node) -> set[str]:
    """The variables whose values an expression reads, and not those that only index them."""
    if isinstance(node, tree.Index):
        return _heads(node.base)
    return {node.name} if isinstance(node, tree.Name) else set().union(*map(_heads, node.children()))
