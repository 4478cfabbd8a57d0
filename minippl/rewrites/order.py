"""Which rewrites each method gets, and in what order."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from minippl.rewrites.frame import Rewrite, applied, apply
from minippl.rewrites.integrate.rewrite import integrate, integrate_all
from minippl.rewrites.intervals.rewrite import intervals_as_bounds
from minippl.rewrites.prune.rewrite import drop_unused, prune, prune_missing
from minippl.rewrites.reparameterise.rewrite import reparameterise
from minippl.rewrites.rows.rewrite import identical_rows
from minippl.rewrites.sufficient.rewrite import sufficient_statistics
from minippl.runtime.bound import Bound

_NUTS = ("auto", "nuts")
_FREE = (*_NUTS, "laplace", "pathfinder")  # these may sample any equivalent model


class _Entry(NamedTuple):
    rewrite: Rewrite  # its module is imported by every fit, so it leaves heavy imports until it applies
    only: Collection[str] | None = None  # the methods that get it; by default, all that are built in
    never: Collection[str] = ()


_ORDER = (
    _Entry(prune, only=_FREE),
    _Entry(prune_missing, never=_FREE),
    _Entry(intervals_as_bounds, only=_FREE),
    _Entry(sufficient_statistics, never=("gibbs",)),
    _Entry(identical_rows, never=("gibbs",)),
    _Entry(integrate_all, only=("auto",)),
    _Entry(integrate, only=_NUTS),
    _Entry(reparameterise, only=_NUTS),
)


def rewritten(model: Bound, method: str = "auto", as_written: bool = False) -> Bound:
    """The model that a built-in method samples."""
    if as_written:
        return apply(drop_unused, model.literally())
    for rewrite, only, never in _ORDER:
        if (only is None or method in only) and method not in never:
            model = apply(rewrite, model)
    return model


def lines(model: Bound) -> list[str]:
    """What the rewrites did, in a sentence each."""
    return [each.line for each in applied(model)]


def updates(model: Bound) -> dict[str, str]:
    """What became of each unknown that is not sampled."""
    return {name: update for each in applied(model) for name, update in each.updates.items()}
