"""The usual order of the passes."""

from __future__ import annotations

from minippl.compiler.ir.nodes import Function
from minippl.compiler.passes.hoist import hoist
from minippl.compiler.passes.localise import localise
from minippl.compiler.passes.merge import merge_additions
from minippl.compiler.passes.prune import prune
from minippl.compiler.passes.rewrite import Rewriter


def tidy(function: Function) -> Function:
    """Drop what only gradients need, fold, and remove dead code. Code generation takes the result."""
    return prune(Rewriter(keeps_partials=False).function(function))


def optimise(function: Function) -> Function:
    local = localise(tidy(function))
    return prune(local) if function.in_haste else merge_additions(prune(hoist(local)))
