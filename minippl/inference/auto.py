"""The method that `auto` stands for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from minippl.inference.backend import Method
from minippl.inference.gibbs.discontinuities import jumping
from minippl.inference.registry import find_backend
from minippl.results.names import listed

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound, Part


class Choice(NamedTuple):
    method: str
    reason: str
    summed: Mapping[str, str] = {}  # how each discrete unknown is summed out, if it is

    def __str__(self) -> str:
        return f"Sampling with {self.method}, as {self.reason}."


def choose(model: Bound) -> tuple[Method, str]:
    """A back-end, and one line that tells the user which and why."""
    choice = choice_for(model)
    return find_backend(choice.method), str(choice)


def choice_for(model: Bound) -> Choice:
    """The same model and data always get the same choice."""
    if held := jumping(model):
        names = listed([f"`{each}`" for each in sorted(held)])
        reason = f"the density jumps as {names} changes, which gradients do not see"
        rest = [each for each in model.unknowns if not each.is_discrete and each.name not in held]
        return Choice("gibbs" if _are_conjugate(model, rest) else "composite", reason)
    if not model.discrete_dim:
        return Choice("nuts", "every unknown is continuous")
    if not model.dim:
        return Choice("gibbs", "every unknown is discrete")
    from minippl.inference.gibbs.marginal import summed_out

    if found := summed_out(model).model:
        return Choice("composite", f"{found.line}, and drawn back after each NUTS step", found.updates)
    if _are_conjugate(model, [each for each in model.unknowns if not each.is_discrete]):
        return Choice("gibbs", "every continuous unknown has a conjugate conditional")
    return Choice("composite", "the discrete unknowns need Gibbs updates and the others suit NUTS")


def _are_conjugate(model: Bound, parts: list[Part]) -> bool:
    from minippl.conditionals.plan import proof_for

    return not any(isinstance(proof_for(model, each.name), str) for each in parts)
