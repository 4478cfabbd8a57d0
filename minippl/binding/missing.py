"""The supports of missing elements."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from minippl.binding.bound import Bound


def settle_supports(bound: Bound) -> None:
    """Narrow `bound.gaps` and the discrete ranges; refuse an element that no statement gives a distribution."""
