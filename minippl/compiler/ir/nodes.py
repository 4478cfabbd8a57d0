"""The IR: scalars in single-assignment form, flat buffers, and structured control flow.

A value is visible in the rest of its own block and in the blocks nested there. Whatever has to
outlive a block goes through a buffer; a *cell* is a buffer of one scalar that lives in a register.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from minippl.compiler.ir.arrays import Stored

INT, REAL, BOOL = "int", "real", "bool"
# Channels of `Print`. Text sent to REASON starts the next failure's message; OPTIONAL_REASON does too,
# but only in a verbose workspace, since a rejection must be cheap.
OUTPUT, REASON, OPTIONAL_REASON = range(3)
NOWHERE = -1  # the place of a statement that comes from no line of a model


class Buffer:
    """Memory that no other buffer overlaps. `kind` is array, cell, or absolute (indexed by word address)."""

    __slots__ = ("data_shape", "has_gaps", "is_settled", "kind", "name", "skipped", "table", "type")

    def __init__(self, type: str, name: str = "", kind: str = "array", table: Sequence[Any] = ()) -> None:
        self.type, self.name, self.kind = type, name, kind
        self.table = table  # the contents of a constant array
        self.has_gaps = False  # data with missing elements, which are told by their positions in it
        self.skipped: tuple[Buffer, Value] | None = None  # a mask of terms to leave out, and an offset in it
        self.data_shape: tuple[Value, ...] = ()  # of the variable that it holds, if that is data
        self.is_settled = False  # known not to be written by any statement still to come


CONTEXT = Buffer(INT, "context")  # the running thread's workspace


class Statement:
    __slots__ = ()

    @property
    def operands(self) -> Sequence[Value]:
        return ()

    @property
    def reads(self) -> Sequence[Buffer]:
        return ()

    @property
    def writes(self) -> Sequence[Buffer]:
        return ()

    @property
    def blocks(self) -> Sequence[Block]:
        return ()


Block = list[Statement]


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def apply(self: Any, other: Any) -> Any:
        from minippl.compiler.ir import ops

        if not isinstance(other, Value | int | float):
            return NotImplemented
        return getattr(ops, name)(other, self) if reflected else getattr(ops, name)(self, other)

    return apply


class Value(Statement):
    """A scalar, and the statement that computes it. `==` is identity here; `ops.eq` compares at run time.

    Constants, function parameters and loop indices (`op` const, param and index) stand in no block.
    """

    __slots__ = ("args", "data", "op", "type")

    def __init__(self, op: str, type: str, args: tuple[Value, ...] = (), data: Any = None) -> None:
        self.op, self.type, self.args, self.data = op, type, args, data

    @property
    def operands(self) -> Sequence[Value]:
        return self.args

    @property
    def reads(self) -> Sequence[Buffer]:
        return (self.data,) if self.op in ("load", "address") else ()

    def __bool__(self) -> bool:
        raise TypeError("a staged value has no truth in plain Python; branch on it in a @kernel")

    def __neg__(self) -> Any:
        from minippl.compiler.ir import ops

        return ops.neg(self)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __floordiv__, __rfloordiv__ = _operator("quotient"), _operator("quotient", True)
    __mod__, __rmod__ = _operator("remainder"), _operator("remainder", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__, __rand__ = _operator("and_"), _operator("and_", True)
    __or__, __ror__ = _operator("or_"), _operator("or_", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", True)
    __rshift__ = _operator("shift_right")
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)


class Alloc(Statement):
    """Declares a buffer, with undefined contents. With `again`, it gives an outer buffer new memory."""

    __slots__ = ("again", "buffer", "place", "size")

    def __init__(self, buffer: Buffer, size: Value, again: bool = False, place: int = NOWHERE) -> None:
        self.buffer, self.size, self.again, self.place = buffer, size, again, place

    operands = property(lambda self: (self.size,))
    writes = property(lambda self: (self.buffer,))


class Store(Statement):
    """`buffer[index] = value`, or `+=`. Additions to one buffer may be reordered."""

    __slots__ = ("adds", "buffer", "index", "value")

    def __init__(self, buffer: Buffer, index: Value, value: Value, adds: bool = False) -> None:
        self.buffer, self.index, self.value, self.adds = buffer, index, value, adds

    operands = property(lambda self: (self.index, self.value))
    writes = property(lambda self: (self.buffer,))


class If(Statement):
    __slots__ = ("condition", "otherwise", "then")

    def __init__(self, condition: Value, then: Block, otherwise: Block) -> None:
        self.condition, self.then, self.otherwise = condition, then, otherwise

    operands = property(lambda self: (self.condition,))
    blocks = property(lambda self: (self.then, self.otherwise))


class For(Statement):
    """Runs `body` for `start <= index < stop`. An iteration frees its memory, unless `keeps_memory`."""

    __slots__ = ("backwards", "body", "index", "keeps_memory", "start", "stop")

    def __init__(self, index: Value, start: Value, stop: Value, body: Block, backwards: bool = False) -> None:
        self.index, self.start, self.stop, self.body, self.backwards = index, start, stop, body, backwards
        self.keeps_memory = False

    operands = property(lambda self: (self.start, self.stop))
    blocks = property(lambda self: (self.body,))


class Loop(Statement):
    """Runs `body`, and again while the int cell `again` is not zero."""

    __slots__ = ("again", "body", "keeps_memory")

    def __init__(self, again: Buffer, body: Block, keeps_memory: bool = False) -> None:
        self.again, self.body, self.keeps_memory = again, body, keeps_memory

    reads = property(lambda self: (self.again,))
    blocks = property(lambda self: (self.body,))


class Check(Statement):
    """Leaves the function unless `condition` holds. `values` fill the `{}` of `message`.

    An ordinary failure rejects the point; a fatal one, such as an index out of range, ends the run.
    """

    __slots__ = ("condition", "fatal", "message", "place", "values")

    def __init__(
        self, condition: Value, message: str, values: Sequence[Value], fatal: bool, place: int
    ) -> None:
        self.condition, self.message, self.values = condition, message, tuple(values)
        self.fatal, self.place = fatal, place

    operands = property(lambda self: (self.condition, *self.values))


class Print(Statement):
    """Sends `text`, with `value` in its `{}`, to a channel."""

    __slots__ = ("channel", "text", "value")

    def __init__(self, channel: int, text: str, value: Value) -> None:
        self.channel, self.text, self.value = channel, text, value

    operands = property(lambda self: (self.value,))


class Call(Statement):
    """Calls a function of the IR, a closure (by its address) or a foreign function (by its name).

    A scalar result goes to the cell `result`. `adjoint(*arguments, *their_adjoints)` emits the derivative.
    """

    __slots__ = ("adjoint", "arguments", "callee", "outputs", "place", "result")

    def __init__(
        self,
        callee: Function | Value | str,
        arguments: Sequence[Value | Stored],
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

    def __init__(self, term: Any, arguments: Sequence[Value | Stored], body: Block) -> None:
        self.term, self.arguments, self.body = term, tuple(arguments), body

    operands = property(lambda self: _scalars_of(self.arguments))
    reads = property(lambda self: [each.buffer for each in self.arguments if not isinstance(each, Value)])
    blocks = property(lambda self: (self.body,))


def _scalars_of(arguments: Iterable[Value | Stored]) -> list[Value]:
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
        self.is_recursive = False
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
