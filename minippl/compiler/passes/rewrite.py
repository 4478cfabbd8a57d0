"""Emitting a function again. Folding and reuse of values happen on the way; subclasses change more."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from typing import Any

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.nodes import (
    Alloc,
    Block,
    Buffer,
    Call,
    Check,
    Factor,
    For,
    Function,
    If,
    Loop,
    Print,
    Statement,
    Store,
    Value,
)


class Rewriter:
    """Copies statements into the open block, without their `Factor` marks. Buffers keep their identity."""

    def __init__(self, keeps_partials: bool = True) -> None:
        self.values: dict[Value, Value] = {}
        self.keeps_partials = keeps_partials

    def function(self, function: Function) -> Function:
        with builder.function_body() as body:
            self.block(function.body)
        result = None if function.result is None else self.value(function.result)
        exports = [self.value(each) if isinstance(each, Value) else each for each in function.exports]
        new = Function(function.name, function.parameters, body, result, exports)
        new.is_cold, new.keeps_memory = function.is_cold, function.keeps_memory
        new.is_recursive, new.in_haste = function.is_recursive, function.in_haste
        return new

    def value(self, value: Value) -> Value:
        return self.values.get(value, value)

    def capture(self, nodes: Iterable[Value | Buffer]) -> list[Value | Buffer]:
        """Name anew what another function computes, so that no folding looks into how it did."""
        found: list[Value | Buffer] = []
        for each in nodes:
            if isinstance(each, Value) and each.op != "param":
                self.values[each] = Value("param", each.type)
            found.append(self.value(each) if isinstance(each, Value) else each)
        return found

    def argument(self, argument: Value | Stored) -> Any:
        if isinstance(argument, Value):
            return self.value(argument)
        shape, strides = ([self.value(each) for each in part] for part in (argument.shape, argument.strides))
        return Stored(argument.buffer, shape, self.value(argument.offset), strides)

    def block(self, block: Block) -> None:
        for statement in block:
            self.statement(statement)

    def statement(self, node: Statement) -> None:
        value = self.value
        match node:
            case Value():
                self.values[node] = self.operation(node, [value(each) for each in node.args])
            case Store():
                builder.store(node.buffer, value(node.index), value(node.value), node.adds)
            case Alloc():
                builder.emit(Alloc(node.buffer, value(node.size), node.again, node.place))
            case Check():
                with builder.at(node.place):
                    builder.require(
                        value(node.condition), node.message, *map(value, node.values), fatal=node.fatal
                    )
            case For():
                start, stop = value(node.start), value(node.stop)
                with builder.loop(start, stop, node.backwards, node.keeps_memory) as self.values[node.index]:
                    self.block(node.body)
            case If() if value(node.condition).op == "const":
                self.block(node.then if value(node.condition).data else node.otherwise)
            case If():
                builder.branch(value(node.condition), self.nested(node.then), self.nested(node.otherwise))
            case Loop():
                builder.emit(Loop(node.again, self.nested(node.body, repeats=True), node.keeps_memory))
            case Call():
                callee = value(node.callee) if isinstance(node.callee, Value) else node.callee
                arguments = [self.argument(each) for each in node.arguments]
                builder.emit(Call(callee, arguments, node.outputs, node.result, node.adjoint, node.place))
            case Print():
                builder.emit(Print(node.channel, node.text, value(node.value)))
            case Factor():
                self.block(node.body)

    def nested(self, block: Block, repeats: bool = False) -> Block:
        with builder.block(repeats=repeats) as body:
            self.block(block)
        return body

    def operation(self, node: Value, args: list[Value]) -> Any:
        if node.op == "partials" and not self.keeps_partials:
            return args[0]
        return reemit(node, args)


class Duplicator(Rewriter):
    """Each copy declares buffers of its own, so that several copies can stand in one function."""

    def __init__(self, keeps_partials: bool = True) -> None:
        super().__init__(keeps_partials)
        self.buffers: dict[Buffer, Buffer] = {}

    def statement(self, node: Statement) -> None:
        if isinstance(node, Alloc) and not node.again:
            self.buffers[node.buffer] = copy(node.buffer)
        super().statement(self._renamed(node))

    def _buffer(self, buffer: Any) -> Any:
        return self.buffers.get(buffer, buffer)

    def _renamed(self, node: Statement) -> Statement:
        if not isinstance(node, Alloc | Store | Loop | Call):
            return node
        node = copy(node)
        if isinstance(node, Loop):
            node.again = self._buffer(node.again)
        elif isinstance(node, Call):
            node.outputs, node.result = tuple(map(self._buffer, node.outputs)), self._buffer(node.result)
        else:
            node.buffer = self._buffer(node.buffer)
        return node

    def argument(self, argument: Any) -> Any:
        found = super().argument(argument)
        if isinstance(found, Value):
            return found
        return type(found)(self._buffer(found.buffer), found.shape, found.offset, found.strides)

    def operation(self, node: Value, args: list[Value]) -> Any:
        if node.reads:
            node = Value(node.op, node.type, node.args, self._buffer(node.data))
        return super().operation(node, args)


def reemit(node: Value, args: list[Value]) -> Any:
    """The same operation on other arguments."""
    if node.op in ops.REBUILD:
        return ops.REBUILD[node.op](*args)
    match node.op:
        case "load":
            return builder.load(node.data, args[0])
        case "convert":
            return builder.convert(args[0], node.type)
        case "reserve":
            return builder.reserve(args[0])
        case "address":
            return builder.address(node.data)
    return builder.compute(node.op, node.type, *args, data=node.data)
