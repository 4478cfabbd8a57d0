"""Keeping the time that LLVM spends on a long function linear in its length.

Its optimising back-end is quadratic in the values that are alive across branches, and its quick one is not.
So a long function is compiled in haste, less its loops, which become routines and are optimised one by one.
"""

from __future__ import annotations

from copy import copy

from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.nodes import Alloc, Block, Buffer, Call, For, Function, If, Loop, Statement, walk

_LONG = 6000  # statements outside loops, on which the optimising back-end would spend about a second
_LOOP = 30  # what a loop counts for among them


def outline(function: Function) -> Function:
    """The function itself, unless it is long."""
    if function.is_cold or _length(function.body) < _LONG:
        return function
    outlined = copy(function)
    outlined.body, outlined.in_haste = _with_calls(function.body), True
    return outlined


def _length(block: Block) -> int:
    return sum(
        _LOOP if isinstance(each, For | Loop) else 1 + sum(map(_length, each.blocks)) for each in block
    )


def _with_calls(block: Block) -> Block:
    return [
        If(each.condition, *map(_with_calls, each.blocks)) if isinstance(each, If) else _as_call(each)
        for each in block
    ]


def _as_call(node: Statement) -> Statement:
    if not any(map(_may_be_long, walk([node]))):
        return node
    if any(isinstance(each, Alloc) and each.again for each in walk([node])):
        return node  # a routine cannot give its caller's array new memory
    part = Function("loop", [], [node])
    captures = part.parameters = part.captures()
    part.keeps_memory = part.is_outlined = True
    arguments = [Stored(each, ()) if isinstance(each, Buffer) else each for each in captures]
    return Call(part, arguments, [each for each in captures if isinstance(each, Buffer)])


def _may_be_long(node: Statement) -> bool:
    if isinstance(node, For):
        return not (node.start.op == node.stop.op == "const" and node.stop.data - node.start.data < 4)
    return isinstance(node, Loop)
