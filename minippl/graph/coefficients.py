"""Forward derivatives, from which the coefficient of an unknown in an argument is read."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.arrays import Array, Stored
from minippl.compiler.ir.builder import const, known
from minippl.compiler.ir.nodes import (
    REAL,
    Alloc,
    Argument,
    Buffer,
    Call,
    Statement,
    Store,
    Value,
)
from minippl.graph.linearity import Analysis
from minippl.graph.replay import Replay


class Coefficients:
    """Follows a replay. The unknowns move along `direction`, which is laid out like x, or else all by one."""

    def __init__(self, replay: Replay, forms: Analysis, direction: Buffer, moves_all: bool) -> None:
        self.replay, self.forms, self.direction, self.moves_all = replay, forms, direction, moves_all
        self.moving = {each.variable.buffer: each.variable for each in forms.scopes}
        self.buffers = {
            buffer: Buffer(REAL, "coefficients", buffer.kind)
            for buffer in forms.buffers
            if buffer not in self.moving and buffer.type == REAL
        }
        self._coefficients: dict[Value, Value] = {}

    def of(self, node: Argument) -> Any:
        """Of a value or an array of the joint."""
        if isinstance(node, Value):
            return self._coefficients.get(node, const(0.0))
        view = self.replay.argument(node)
        buffer = self.direction if node.buffer in self.moving else self.buffers.get(node.buffer)
        if buffer is None:
            return Array(view.shape, lambda *_: 0.0)
        return Stored(buffer, view.shape, view.offset, view.strides)

    def of_unknown(self, buffer: Buffer, index: Value) -> Value:
        position = self.moving[buffer].unknown.offset + index
        return const(1.0) if self.moves_all else builder.load(self.direction, position)

    def follow(self, node: Statement) -> None:
        """Emit the derivative of a statement that has just been copied."""
        value = self.replay.value
        if isinstance(node, Value):
            if node.type == REAL and self.forms.depends(node):
                self._coefficients[node] = self._derivative(node)
        elif isinstance(node, Alloc) and node.buffer in self.buffers:
            coefficients = self.buffers[node.buffer]
            builder.emit(Alloc(coefficients, value(node.size), node.again, node.place))
        elif isinstance(node, Store) and node.buffer in self.buffers:
            builder.store(self.buffers[node.buffer], value(node.index), self.of(node.value), node.adds)
        elif isinstance(node, Call) and not self.buffers.keys().isdisjoint(node.writes):
            self._follow_call(node)

    def _follow_call(self, node: Call) -> None:
        """Either it is a product that is linear in the unknown, or its results do not depend on that."""
        if any(map(self.forms.depends, node.arguments[:2])):
            left, right = (
                self.of(each) if self.forms.depends(each) else self.replay.argument(each)
                for each in node.arguments[:2]
            )
            result = self.of(node.arguments[2])
            builder.emit(Call(node.callee, [left, right, result], [result.buffer], place=node.place))
            return
        for each in node.arguments:
            if isinstance(each, Stored) and each.buffer in node.outputs and each.buffer in self.buffers:
                self.of(each)[()] = 0.0
        if node.result in self.buffers:
            builder.store(self.buffers[node.result], 0, 0.0)

    def _derivative(self, node: Value) -> Value:
        args, result = [self.replay.value(each) for each in node.args], self.replay.value(node)
        if node.op == "load":
            if node.data in self.moving:
                return self.of_unknown(node.data, args[0])
            return builder.load(self.buffers[node.data], args[0])
        first, second = self.of(node.args[0]), self.of(node.args[min(1, len(args) - 1)])
        match node.op:
            case "add" | "sub":
                return ops.REBUILD[node.op](first, second)
            case "neg":
                return -first
            case "select":
                return ops.select(args[0], second, self.of(node.args[2]))
            case "mul":
                return _times(first, args[1]) + _times(second, args[0])
            case "div":
                return _times(first - _times(second, result), 1 / args[1])
            case "sqrt" | "pow":
                exponent = args[1] if node.op == "pow" else 0.5
                return ops.select(ops.eq(first, 0), 0.0, exponent * first * result / args[0])
        return first


def _times(coefficient: Value, factor: Value) -> Value:
    return const(0.0) if known(coefficient) == 0 else coefficient * factor
