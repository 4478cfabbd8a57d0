"""The method that `auto` stands for."""

from __future__ import annotations

from typing import TYPE_CHECKING

from minippl.inference.backend import Backend
from minippl.inference.registry import find_backend

if TYPE_CHECKING:
    from minippl.binding.bound import Bound
    from minippl.posterior import Posterior


def choose(posterior: Posterior) -> tuple[Backend, str]:
    """A back-end, and one line that tells the user which and why. The same posterior gets the same choice."""
    method, reason = _choice(posterior)
    return find_backend(method), f"Sampling with {method}, as {reason}."


def _choice(posterior: Posterior) -> tuple[str, str]:
    model = posterior.native
    if not model.discrete_dim:
        return "nuts", "every unknown is continuous"
    if not model.dim:
        return "gibbs", "every unknown is discrete"
    if _is_conjugate(model):
        return "gibbs", "every continuous unknown has a conjugate conditional"
    return "composite", "the discrete unknowns need Gibbs updates and the others suit NUTS"


def _is_conjugate(model: Bound) -> bool:
    from minippl.conditionals.plan import proof_for

    return not any(
        isinstance(proof_for(model, each.name), str) for each in model.unknowns if not each.is_discrete
    )
