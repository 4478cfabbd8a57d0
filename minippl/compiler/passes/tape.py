"""How the reverse sweep gets at values of the forward sweep.

A block is *live* if its reverse runs straight after it, in the same scope, so that its values are still
in sight. A value of any other block is recomputed if that is cheap, and saved otherwise. A loop saves
into memory that it reserves on entry, whose address is a value like any other, so nests need no stack.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.builder import ONE, ZERO, const, convert
from minippl.compiler.ir.nodes import (
    BOOL,
    INT,
    REAL,
    Alloc,
    Block,
    Buffer,
    For,
    If,
    Loop,
    Statement,
    Store,
    Value,
)


@contextmanager
def inserted(block: Block, position: int) -> Iterator[None]:
    """Emit into the middle of a finished block."""
    with builder.function_body() as statements:
        yield
    block[position:position] = statements


class Region:
    """A block of the forward sweep, and the state of its reverse."""

    def __init__(self, forward: Block, tape: Tape | None = None, start: int = 0) -> None:
        self.forward, self.tape = forward, tape  # a live block has no tape
        self.start = start  # the position of the outermost statement around it that is not live
        self.reverse: Block = forward
        self.adjoints: dict[Value, Any] = {}  # what statements of this block itself have contributed
        self.cells: dict[Value | Buffer, Buffer] = {}  # what nested blocks add to

    def adjoint_cell(self, node: Value | Buffer) -> Buffer:
        if node not in self.cells:
            cell = self.cells[node] = Buffer(REAL, "adjoint", "cell")
            self.reverse[:0] = [Alloc(cell, ONE), Store(cell, ZERO, const(0.0))]
        return self.cells[node]


class Tape:
    """Where a statement that is not live saves values. This one, for a branch of a live block, uses cells."""

    def __init__(self, statement: Statement, parent: Region) -> None:
        self.statement, self.parent = statement, parent
        self.saved: dict[Value, tuple[Buffer, int, Block]] = {}

    def recall(self, value: Value, block: Block, primal: Any) -> Any:
        if value not in self.saved:
            kind = "cell" if isinstance(self.statement, If) else "absolute"
            self.saved[value] = (
                Buffer(INT if value.type == BOOL else value.type, "tape", kind),
                len(self.saved),
                block,
            )
        buffer, slot, _ = self.saved[value]
        return convert(builder.load(buffer, self.position(slot, primal)), value.type)

    def position(self, slot: int, primal: Any) -> Any:
        return ZERO

    def finish(self) -> None:
        """Add the saving to the forward sweep, once it is known what the reverse needs."""
        for value, (buffer, slot, block) in self.saved.items():
            with inserted(block, len(block)):
                builder.store(buffer, self.position(slot, lambda each: each), value)
            if buffer.kind == "cell":
                with self._before():
                    builder.emit(Alloc(buffer, ONE))

    def _before(self) -> Any:
        return inserted(self.parent.forward, self.parent.forward.index(self.statement))


class ForTape(Tape):
    """An array for each value, so that both sweeps vectorise."""

    statement: For

    def __init__(self, statement: For, parent: Region) -> None:
        super().__init__(statement, parent)
        statement.keeps_memory = True
        with self._before():
            self.count = ops.maximum(statement.stop - statement.start, 0)
            self.base = builder.reserve(0)

    def position(self, slot: int, primal: Any) -> Any:
        first = primal(self.base) + slot * primal(self.count) - primal(self.statement.start)
        return first + primal(self.statement.index)

    def finish(self) -> None:
        with inserted(self.parent.forward, self.parent.forward.index(self.base)):
            self.base.args = (self.count * len(self.saved),)
        super().finish()


class LoopTape(Tape):
    """A frame for each iteration, which starts with the address of the one before."""

    def __init__(self, statement: Loop, parent: Region) -> None:
        super().__init__(statement, parent)
        statement.keeps_memory = True
        self.links = Buffer(INT, "links", "absolute")
        with self._before():
            latest = builder.cell(INT, 0)
        with inserted(statement.body, 0):
            self.frame = builder.reserve(0)
            builder.store(self.links, self.frame, builder.load(latest))
            builder.store(latest, 0, self.frame)
        with inserted(parent.forward, parent.forward.index(statement) + 1):
            self.last_frame = builder.load(latest)

    def position(self, slot: int, primal: Any) -> Any:
        return primal(self.frame) + (slot + 1)

    def finish(self) -> None:
        self.frame.args = (const(len(self.saved) + 1),)
        super().finish()
