"""The IR: scalars in single-assignment form, flat buffers, and structured control flow.

A value is visible in the rest of its own block and in the blocks nested there. Whatever has to
outlive a block goes through a buffer; a *cell* is a buffer of one scalar that lives in a register.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.scalars import (
    BOOL,
    CONTEXT,
    INT,
    NOWHERE,
    OPTIONAL_REASON,
    OUTPUT,
    REAL,
    REASON,
    Alloc,
    Block,
    Buffer,
    Check,
    For,
    If,
    Loop,
    Print,
    Statement,
    Store,
    Value,
)

__all__ = [
    "BOOL", "CONTEXT", "INT", "NOWHERE", "OPTIONAL_REASON", "OUTPUT", "REAL", "REASON",
    "Alloc", "Argument", "Block", "Buffer", "Call", "Check", "Factor", "For", "Function", "If", "Loop",
    "Node", "Print", "Statement", "Store", "Value", "walk",
]  # fmt: skip

Node = Statement | Buffer  # what an analysis can say something of
Argument = Value | Stored


class Call(Statement):
    """Calls a function of the IR, a closure (by its address) or a foreign function (by its name).

    A scalar result goes to the cell `result`. `adjoint(*arguments, *their_adjoints)` emits the derivative.
    """

    __slots__ = ("adjoint", "arguments", "callee", "outputs", "place", "result")

    def __init__(
        self,
        callee: Function | Value | str,
        arguments: Sequence[Argument],
        outputs: Sequence[Buffer],
        result: Buffer | None = None,
        adjoint: Callable[..., Any] | None = None,
        place: int = NOWHERE,
    ) -> None:
        self.callee, self.arguments, self.outputs = callee, tuple(arguments), tuple(outputs)
        self.result, self.adjoint, self.place = result, adjoint, place

    @property
    def operands(self) -> Sequence[Value]:
        address = [self.callee] if isinstance(self.callee, Value) else []
        return address + _scalars_of(self.arguments)

    @property
    def reads(self) -> Sequence[Buffer]:
        return [each.buffer for each in self.arguments if not isinstance(each, Value)]

    @property
    def writes(self) -> Sequence[Buffer]:
        return (*self.outputs, self.result) if self.result else self.outputs


class Factor(Statement):
    """Marks `body` as adding one term of the log density: `term` at `arguments`, the variate first.

    Conditionals are derived from these marks. Every other pass sees only the body.
    """

    __slots__ = ("arguments", "body", "term")

    def __init__(self, term: Any, arguments: Sequence[Argument], body: Block) -> None:
        self.term, self.arguments, self.body = term, tuple(arguments), body

    operands = property(lambda self: _scalars_of(self.arguments))
    reads = property(lambda self: [each.buffer for each in self.arguments if not isinstance(each, Value)])
    blocks = property(lambda self: (self.body,))


def _scalars_of(arguments: Iterable[Argument]) -> list[Value]:
    found: list[Value] = []
    for each in arguments:
        found += [each] if isinstance(each, Value) else [each.offset, *each.shape, *each.strides]
    return found


class Function:
    """What it uses but neither defines nor takes as a parameter, it captures from its closure.

    `exports` are handed back to Python, and then the memory that the function allocated stays alive.
    """

    def __init__(
        self,
        name: str,
        parameters: Sequence[Value | Buffer],
        body: Block,
        result: Value | None = None,
        exports: Sequence[Value | Buffer] = (),
    ) -> None:
        self.name, self.parameters, self.body = name, list(parameters), body
        self.result, self.exports = result, list(exports)
        self.is_cold = False  # runs once, so it is not worth optimising
        self.in_haste = False  # runs seldom, so it has vectors but LLVM spends little time on it
        self.is_outlined = False  # cut out of a function that has had its passes
        self.is_recursive = False
        # Of a routine `(matrix, vector, result)`: gives the results for all the columns of a second matrix.
        self.for_columns: Callable[[Stored, Stored], Stored] | None = None
        self.keeps_memory = False  # its caller goes on to use what it allocated

    def captures(self) -> list[Value | Buffer]:
        defined: set[Any] = {CONTEXT, *self.parameters}
        used: dict[Any, None] = {}
        for statement in walk(self.body):
            used.update(dict.fromkeys([*statement.operands, *statement.reads, *statement.writes]))
            if isinstance(statement, For):
                defined.add(statement.index)
            else:
                defined.add(statement.buffer if isinstance(statement, Alloc) else statement)
        used.update(dict.fromkeys([*self.exports, *([] if self.result is None else [self.result])]))
        return [each for each in used if each not in defined and not _is_literal(each)]


def _is_literal(node: Value | Buffer) -> bool:
    return node.op == "const" if isinstance(node, Value) else node.kind == "absolute" or len(node.table) > 0


def walk(block: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement in the order of the text, a compound one before its blocks."""
    pending = [iter(block)]
    while pending:
        for statement in pending[-1]:
            yield statement
            if statement.blocks:
                pending.extend(iter(each) for each in reversed(statement.blocks))
                break
        else:
            pending.pop()
