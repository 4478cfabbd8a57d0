"""Dividing an unknown's units into colours, so that no two of one colour share a term."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.compiler.codegen.native import run_interruptibly
from minippl.compiler.codegen.workspace import Workspace
from minippl.graph.layout import links

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound


def run_once(bound: Bound, build: Callable[..., Any], name: str, *arguments: Any) -> float | None:
    """Call a function of `layout`. The result is None if there is no such function, or if it left early."""
    function = bound.compiler.once((build, name, "built"), lambda: build(bound.lowered, name))
    if function is None:
        return None
    closure, workspace = bound.closure(_as_built, function), Workspace()
    result = run_interruptibly(workspace, lambda: closure(workspace, None, None, *arguments))
    return None if workspace.take_failure() else float(result)


def _as_built(_: Any, function: Any) -> Any:
    return function


def linked_pairs(bound: Bound, name: str) -> np.ndarray | None:
    """The pairs of units that share a term, one in each row, or None if any two may."""
    count = run_once(bound, links, name, None, 0)
    if count is None:
        return None
    pairs = np.empty((int(count), 2), np.int64)
    run_once(bound, links, name, pairs, len(pairs))
    return pairs


def is_chain(pairs: np.ndarray) -> bool:
    return bool((np.abs(pairs[:, 0] - pairs[:, 1]) == 1).all())


def colour(pairs: np.ndarray | None, count: int) -> np.ndarray:
    """The colour of each unit: the first that none of its earlier neighbours has."""
    if pairs is None:
        return np.arange(count)
    if is_chain(pairs):
        return np.arange(count) % (2 if len(pairs) else 1)
    later, earlier = np.divmod(np.unique(pairs.max(axis=1) * count + pairs.min(axis=1)), count)
    starts, neighbours = np.searchsorted(later, np.arange(count + 1)).tolist(), earlier.tolist()
    colours = [0] * count
    for unit in range(count):
        taken = {colours[each] for each in neighbours[starts[unit] : starts[unit + 1]]}
        colours[unit] = next(each for each in range(count) if each not in taken)
    return np.array(colours)
