"""The usual order of the passes."""

from __future__ import annotations

from minippl.ir.nodes import Function
from minippl.passes.hoist import hoist
from minippl.passes.localise import localise
from minippl.passes.merge import merge_additions
from minippl.passes.prune import prune
from minippl.passes.rewrite import Rewriter


def tidy(function: Function) -> Function:
    """Drop what only gradients need, fold, and remove dead code. Code generation takes the result."""
    return prune(Rewriter(keeps_partials=False).function(function))


def optimise(function: Function) -> Function:
    return merge_additions(prune(hoist(localise(tidy(function)))))
