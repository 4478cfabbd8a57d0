"""Emitting statements into the block under construction, reusing values that it already has."""

from __future__ import annotations

import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from minippl.compiler.ir.scalars import (
    BOOL,
    INT,
    NOWHERE,
    REAL,
    Alloc,
    Block,
    Buffer,
    Check,
    For,
    If,
    Loop,
    Statement,
    Store,
    Value,
)

MOST_MESSAGE_VALUES = 4


class _State(threading.local):
    def __init__(self) -> None:
        self.block: Block = []
        self.body = self.block  # the function's outermost block
        self.known: list[dict[Any, Value]] = [{}]  # values by what they compute, for each open block
        self.memory: dict[Buffer, dict[Value, Value]] = {}  # contents known at this point
        self.place = NOWHERE
        self.notes: dict[Any, list[Any]] | None = None


state = _State()
_CONSTANTS: dict[Any, Value] = {}


def const(number: Any) -> Value:
    """The one value that stands for a number, so that equal constants are identical."""
    if isinstance(number, Value):
        return number
    if isinstance(number, float):
        return _intern(struct.pack("d", number), REAL, float(number))
    if isinstance(number, int):
        kind = BOOL if isinstance(number, bool) else INT
        wrapped = number if kind == BOOL else (number + 2**63) % 2**64 - 2**63
        return _intern((kind, wrapped), kind, wrapped)
    raise TypeError(f"expected a scalar, not {type(number).__name__}")


def _intern(key: Any, kind: str, number: Any) -> Value:
    found = _CONSTANTS.get(key)
    return _CONSTANTS.setdefault(key, Value("const", kind, (), number)) if found is None else found


ZERO, ONE, TRUE, FALSE = const(0), const(1), const(True), const(False)


def known(value: Any) -> Any:
    """The number that a scalar is known to be while compiling, or None."""
    if isinstance(value, Value):
        return value.data if value.op == "const" else None
    return value


def compute(op: str, kind: str, *args: Value, data: Any = None) -> Value:
    """Emit a pure operation, unless its value is in sight already."""
    key = (op, kind, args, data)
    for scope in reversed(state.known):
        found = scope.get(key)
        if found is not None:
            return found
    value = state.known[-1][key] = Value(op, kind, args, data)
    state.block.append(value)
    return value


def emit(statement: Statement) -> None:
    for buffer in statement.writes:
        state.memory.pop(buffer, None)
    if statement.blocks:
        state.memory = {}
    state.block.append(statement)


@contextmanager
def block(into: Block | None = None, repeats: bool = False) -> Iterator[Block]:
    """Collect what is emitted in a nested block, which the caller then puts in a statement."""
    outer, memory = state.block, state.memory
    state.block = [] if into is None else into
    state.known.append({})
    state.memory = {} if repeats or into is not None else {key: dict(each) for key, each in memory.items()}
    try:
        yield state.block
    finally:
        state.known.pop()
        state.block, state.memory = outer, memory


@contextmanager
def function_body() -> Iterator[Block]:
    """Collect the body of a function, which sees nothing of the one being built around it."""
    outer = dict(vars(state))
    vars(state).update(block=[], known=[{}], memory={}, place=NOWHERE)
    state.body = state.block
    try:
        yield state.block
    finally:
        vars(state).update(outer)


@contextmanager
def outermost() -> Iterator[None]:
    """Emit ahead of every loop and branch that is open, and so only from what is in sight there."""
    inner = dict(vars(state))
    vars(state).update(block=state.body, known=state.known[:1], memory={})
    try:
        yield
    finally:
        vars(state).update(inner)


@contextmanager
def noting(notes: dict[Any, list[Any]]) -> Iterator[None]:
    """Keep what `note` is told inside, so that the IR can be printed in the model's own terms."""
    outer, state.notes = state.notes, notes
    try:
        yield
    finally:
        state.notes = outer


def note(subject: Any, fact: Any) -> None:
    if state.notes is not None:
        state.notes.setdefault(subject, []).append(fact)


@contextmanager
def at(place: int) -> Iterator[None]:
    """Attribute the checks emitted inside to a place in the model."""
    outer, state.place = state.place, place
    try:
        yield
    finally:
        state.place = outer


@contextmanager
def loop(start: Any, stop: Any, backwards: bool = False, keeps_memory: bool = False) -> Iterator[Any]:
    start, stop = const(start), const(stop)
    index = Value("index", INT, data=(start, stop))
    with block(repeats=True) as body:
        yield index
    if body and not (start.op == stop.op == "const" and start.data >= stop.data):
        statement = For(index, start, stop, body, backwards)
        statement.keeps_memory = keeps_memory
        emit(statement)


@contextmanager
def repeat() -> Iterator[Buffer]:
    """A loop that runs again whenever its body leaves the yielded cell at other than zero."""
    again = cell(INT)
    with block(repeats=True) as body:
        yield again
    emit(Loop(again, body))


@contextmanager
def when(condition: Any) -> Iterator[None]:
    with block() as body:
        yield
    branch(const(condition), body, [])


def branch(condition: Value, then: Block, otherwise: Block) -> None:
    if condition.op == "const":
        for statement in then if condition.data else otherwise:
            emit(statement)
    elif then or otherwise:
        emit(If(condition, then, otherwise))


def allocate(kind: str, size: Any, name: str = "") -> Buffer:
    buffer = Buffer(kind, name)
    emit(Alloc(buffer, const(size), place=state.place))
    return buffer


def cell(kind: str, initial: Any = None, name: str = "") -> Buffer:
    buffer = Buffer(kind, name, "cell")
    emit(Alloc(buffer, ONE))
    if initial is not None:
        store(buffer, ZERO, initial)
    return buffer


def load(buffer: Buffer, index: Any = 0) -> Any:
    index = const(index)
    if len(buffer.table) and index.op == "const" and 0 <= index.data < len(buffer.table):
        return const(buffer.table[index.data])
    contents = state.memory.setdefault(buffer, {})
    if index not in contents:
        contents[index] = Value("load", buffer.type, (index,), buffer)
        state.block.append(contents[index])
    return contents[index]


def store(buffer: Buffer, index: Any, value: Any, adds: bool = False) -> None:
    index, value = const(index), convert(value, buffer.type)
    if adds and known(value) == 0:
        return
    emit(Store(buffer, index, value, adds))
    if not adds:
        state.memory[buffer] = {index: value}


def reserve(words: Any) -> Any:
    """The word address of fresh memory, for an absolute buffer."""
    value = Value("reserve", INT, (const(words),))
    state.block.append(value)
    return value


def address(buffer: Buffer) -> Any:
    """The word address of an array's memory."""
    value = Value("address", INT, (), buffer)
    state.block.append(value)
    return value


def convert(value: Any, kind: str) -> Any:
    """Widen bool to int to real, or test against zero. A real never narrows to an int by itself."""
    value = const(value)
    if value.type == kind:
        return value
    if kind == INT and value.type == REAL:
        raise TypeError("a real where an int is expected (start a real variable as 0.0, not 0)")
    if value.op == "const":
        return const({BOOL: bool, INT: int, REAL: float}[kind](value.data))
    if value.op == "convert":
        return convert(value.args[0], kind)
    if kind == BOOL:
        return compute("ne", BOOL, value, convert(0, value.type))
    return compute("convert", kind, value)


def require(condition: Any, message: str, *values: Any, fatal: bool = False) -> None:
    """Reject the point, or end the run if `fatal`, unless the condition holds."""
    condition = convert(condition, BOOL)
    assert len(values) <= MOST_MESSAGE_VALUES
    if condition is TRUE or any(("checked", condition) in scope for scope in state.known):
        return
    state.known[-1]["checked", condition] = condition
    state.block.append(Check(condition, message, [const(each) for each in values], fatal, state.place))
