"""Calls of the user's functions, which are inlined so that every pass sees through them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minippl.compiler.ir import arrays
from minippl.compiler.ir.flow import Flow
from minippl.frontend import tree
from minippl.lowering.frame import Frame


def enter(
    caller: Frame, definition: tree.FunctionDefinition, arguments: Sequence[Any], node: tree.Call | None
) -> Frame:
    """The frame of a function's body, with its parameters bound."""
    assert definition.body is not None
    names = [each.name for each in definition.parameters]
    loops = (
        each for each in definition.body.walk() if isinstance(each, tree.For | tree.ForEach | tree.While)
    )
    returns_from_loops = any(
        isinstance(each, tree.Jump) and each.kind == "return" for loop in loops for each in loop.walk()
    )
    flow = Flow(dict(zip(names, map(arrays.stored, arguments), strict=True)), returns_from_loops)
    frame = Frame(caller.places, flow, [definition.body], caller.collector)
    frame.path = (*caller.path, node)
    frame.calls, frame.within = (*caller.calls, definition), caller.within
    frame.changing, frame.routines, frame.depth = caller.changing, caller.routines, caller.depth
    return frame


def call_user_function(
    caller: Frame, definition: tree.FunctionDefinition, arguments: Sequence[Any], node: tree.Call | None
) -> Any:
    from minippl.lowering.statements import run_function_body

    if not caller.places.inlining.is_inlined(definition):
        from minippl.lowering.recursion import call_recursive

        return call_recursive(caller, definition, arguments)
    return run_function_body(enter(caller, definition, arguments, node), definition)
