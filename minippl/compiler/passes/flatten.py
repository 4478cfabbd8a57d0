"""Dissolving the outermost branches that data decide, as in `if (!prior_only) { ... }`.

What they hold can then be staged and collapsed like any other code. On the side not taken, loops are empty
and checks hold.
"""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.nodes import (
    CONTEXT,
    Alloc,
    Block,
    Buffer,
    Check,
    Factor,
    For,
    Function,
    If,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.staging import dependents


def flatten_branches(function: Function) -> Function:
    """In place, and with the `Factor` marks kept."""
    if any(isinstance(each, If) for each in function.body):
        flattener = _Flattener(dependents(function.body, [CONTEXT, *function.parameters]))
        with builder.function_body() as body:
            for node in function.body:
                if flattener.dissolves(node):
                    flattener.statement(node, builder.TRUE)
                else:
                    body.append(node)
        function.body = body
    return function


class _Flattener:
    def __init__(self, dynamic: set[Any]) -> None:
        self.dynamic = dynamic
        self.declared: dict[Buffer, Value] = {}  # the cells of the dissolved branches, with their conditions

    def dissolves(self, node: Statement) -> bool:
        if not isinstance(node, If) or node in self.dynamic:
            return False
        inside = list(walk([node]))
        is_raw = any(buffer.kind == "absolute" for each in inside for buffer in each.reads)
        return not is_raw and any(isinstance(each, For) for each in inside)

    def block(self, block: Block, taken: Value) -> None:
        for node in block:
            self.statement(node, taken)

    def statement(self, node: Statement, taken: Value) -> None:
        if isinstance(node, If) and self.dissolves(node):
            self.block(node.then, taken & node.condition)
            self.block(node.otherwise, taken & ops.not_(node.condition))
        else:
            builder.emit(node if self._disarm(node, taken) else If(taken, [node], []))

    def _disarm(self, node: Statement, taken: Value) -> bool:
        """Make a statement harmless where it would not have run, if that can be done without a branch."""
        match node:
            case Value(op="load") if node.data.kind != "cell":  # every array has room for one element
                node.args = (ops.select(taken, node.args[0], 0),)
            case Value():
                pass
            case Check():
                node.condition = node.condition | ops.not_(taken)
            case For():
                node.stop = ops.select(taken, node.stop, node.start)
            case Alloc(again=False) if node.buffer.kind == "cell":
                self.declared[node.buffer] = taken
            case Alloc(again=False):
                node.size = ops.select(taken, node.size, 0)
            case Store(adds=True) if node.buffer.kind == "cell":
                node.value = ops.select(taken, node.value, builder.convert(0, node.value.type))
            case Store():
                return self.declared.get(node.buffer) is taken
            case Factor():
                with builder.block() as body:
                    self.block(node.body, taken)
                node.body = body
            case _:
                return False
        return True
