"""The statements that take only scalars, from which arrays are built. Elsewhere, import them from `nodes`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

INT, REAL, BOOL = "int", "real", "bool"
# Channels of `Print`. Text sent to REASON starts the next failure's message; OPTIONAL_REASON does too,
# but only in a verbose workspace, since a rejection must be cheap.
OUTPUT, REASON, OPTIONAL_REASON = range(3)
NOWHERE = -1  # the place of a statement that comes from no line of a model


class Buffer:
    """Memory that no other buffer overlaps. `kind` is array, cell, or absolute (indexed by word address)."""

    __slots__ = (
        "data_shape",
        "is_partly_missing",
        "is_selection",
        "is_settled",
        "kind",
        "name",
        "skipped",
        "table",
        "type",
    )

    def __init__(self, type: str, name: str = "", kind: str = "array", table: Sequence[Any] = ()) -> None:
        self.type, self.name, self.kind = type, name, kind
        self.table = table  # the contents of a constant array
        self.is_partly_missing = False  # data with missing elements, which are told by their positions in it
        self.skipped: tuple[Buffer, Value] | None = None  # a mask of terms to leave out, and an offset in it
        self.data_shape: tuple[Value, ...] = ()  # of the variable that it holds, if that is data
        self.is_selection = False  # lists some rows of the data, so what is read through it is worth a table
        self.is_settled = False  # known not to be written by any statement still to come


CONTEXT = Buffer(INT, "context")  # the running thread's workspace


class Statement:
    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def operands(self) -> Sequence[Value]: ...
        @property
        def reads(self) -> Sequence[Buffer]: ...
        @property
        def writes(self) -> Sequence[Buffer]: ...
        @property
        def blocks(self) -> Sequence[Block]: ...
    else:  # every pass asks these of every statement
        operands = reads = writes = blocks = ()


Block = list[Statement]


# What Python's operators do to a value. `ops` enters them, since they fold and emit.
OPERATIONS: dict[str, Callable[..., Any]] = {}


def _operator(name: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def apply(self: Any, other: Any) -> Any:
        if not isinstance(other, Value | int | float):
            return NotImplemented
        return OPERATIONS[name](other, self) if reflected else OPERATIONS[name](self, other)

    return apply


class Value(Statement):
    """A scalar, and the statement that computes it. `==` is identity here; `ops.eq` compares at run time.

    Constants, function parameters and loop indices (`op` const, param and index) stand in no block.
    """

    __slots__ = ("args", "data", "op", "type")

    def __init__(self, op: str, type: str, args: tuple[Value, ...] = (), data: Any = None) -> None:
        self.op, self.type, self.args, self.data = op, type, args, data

    operands = property(attrgetter("args"))

    @property
    def reads(self) -> Sequence[Buffer]:
        return (self.data,) if self.op in ("load", "address") else ()

    def __bool__(self) -> bool:
        raise TypeError("a staged value has no truth in plain Python; branch on it in a @kernel")

    def __neg__(self) -> Any:
        return OPERATIONS["neg"](self)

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
