"""The method that `auto` stands for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from minippl.inference.backend import Method
from minippl.inference.gibbs.discontinuities import jumping
from minippl.inference.registry import find_backend
from minippl.results.names import listed

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound, Part

_SWITCHES = "NUTS could not cross between the parts of the mixture"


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
    """The same model and data always get the same choice.

    Ints are summed out wherever elimination finds that affordable, since NUTS then mixes as if they were not
    there. Otherwise exact draws of the reals cost less than NUTS, and NUTS less than slices.
    """
    held = jumping(model)
    if not (model.discrete_dim or held):
        return Choice("nuts", "every unknown is continuous")
    if not model.dim:
        return Choice("gibbs", "every unknown is discrete")
    from minippl.inference.gibbs.marginal import summed_out

    smooth = [each for each in model.unknowns if not each.is_discrete and each.name not in held]
    found, kept = summed_out(model) if model.discrete_dim and smooth else (None, {})
    causes = [f"the density jumps with {_quoted(held)}, which gradients do not see"] if held else []
    for reason in dict.fromkeys(kept.values()):
        names = [name for name, each in kept.items() if each == reason]
        causes.append(f"{_quoted(names)} cannot be summed out ({reason or _SWITCHES})")
    if found:
        causes.insert(0, f"{found.line}, and drawn back after each NUTS step")
        return Choice("composite", "; ".join(causes), found.updates)
    others = "other " * bool(held)
    if _are_conjugate(model, smooth):
        rest = [f"every {others}continuous unknown has a conjugate conditional"] * bool(smooth)
        return Choice("gibbs", ", and ".join([*causes, *rest]))
    causes = causes or ["the discrete unknowns need Gibbs updates"]
    return Choice("composite", ", and ".join([*causes, f"the {others}continuous unknowns suit NUTS"]))


def _quoted(names: Iterable[str]) -> str:
    return listed([f"`{each}`" for each in sorted(names)])


def _are_conjugate(model: Bound, parts: list[Part]) -> bool:
    from minippl.conditionals.plan import proof_for

    return not any(isinstance(proof_for(model, each.name), str) for each in parts)
