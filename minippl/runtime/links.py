"""Which units of an unknown share a term, for one data set."""

from __future__ import annotations

import numpy as np

from minippl.compiler.codegen.native import run_interruptibly
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir.nodes import Function
from minippl.graph.links import links
from minippl.lowering.program import Lowered
from minippl.runtime.binding import Binding


def linked_pairs(model: Binding, name: str) -> np.ndarray | None:
    """One pair in each row, or None if any two may be linked."""
    function = model.compiler.once((links, name), lambda: links(model.lowered, name))
    if function is None:
        return None
    closure, workspace = model.closure(_as_built, function), Workspace()
    count = run_interruptibly(workspace, lambda: closure(workspace, None, None, None, 0))
    if workspace.take_failure():
        return None
    pairs = np.empty((int(count), 2), np.int64)
    run_interruptibly(workspace, lambda: closure(workspace, None, None, pairs, len(pairs)))
    return pairs


def _as_built(_: Lowered, function: Function) -> Function:
    return function
