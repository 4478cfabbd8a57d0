"""The method that `auto` stands for."""

from __future__ import annotations

from typing import TYPE_CHECKING

from minippl.inference.backend import Backend
from minippl.inference.registry import find_backend

if TYPE_CHECKING:
    from minippl.posterior import Posterior


def choose(posterior: Posterior) -> tuple[Backend, str]:
    """A back-end, and one line that tells the user which and why. The same posterior gets the same choice."""
    if posterior.native.discrete_dim:
        return find_backend("mh"), "Sampling with mh, as the model has discrete unknowns."
    return find_backend("nuts"), "Sampling with nuts, as every unknown is continuous."
