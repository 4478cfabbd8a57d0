"""The constrained vector and matrix types, each with Stan's transform."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

TOLERANCE = 1e-8  # how far a sum, a length or a diagonal may be from its value, as in Stan


class Transform(NamedTuple):
    """Staged functions between a 1-d array `u` of free values and a constrained vector or matrix `x`."""

    description: str
    free_size: Callable[..., Any]  # given the sizes of x
    constrain: Callable[[Any, Any], Any]  # (u, x): fills x, and returns the log Jacobian
    unconstrain: Callable[[Any, Any], None]  # (x, u): fills u, for an x that holds
    holds: Callable[[Any], Any]


def transform(kind: str) -> Transform:
    home = "matrices" if "matrix" in kind or "factor" in kind else "vectors"
    found: Transform = getattr(import_module(f"minippl.library.transforms.{home}"), kind.upper())
    return found
