"""Writing a function of the IR as LLVM assembly, one scalar at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from minippl.compiler.codegen import workspace as ws
from minippl.compiler.codegen.instructions import TYPES, instruction, literal
from minippl.compiler.codegen.jit import HASTE
from minippl.compiler.codegen.module import Module
from minippl.compiler.ir.builder import MOST_MESSAGE_VALUES
from minippl.compiler.ir.nodes import (
    BOOL,
    CONTEXT,
    INT,
    NOWHERE,
    OPTIONAL_REASON,
    REAL,
    Alloc,
    Block,
    Buffer,
    Call,
    Check,
    For,
    Function,
    If,
    Loop,
    Print,
    Statement,
    Store,
    Value,
    walk,
)

_LIKELY = '!prof !{!"branch_weights", i32 9999, i32 1}'
_UNLIKELY = '!prof !{!"branch_weights", i32 1, i32 9999}'
_NO_MEMORY = f"out of memory asking for {{}} numbers (a chain may use {ws.MOST_BYTES >> 30} GiB at most)"


class ScalarWriter:
    """An entry takes the context and its closure's table, then its parameters; a routine has no table."""

    def __init__(self, module: Module, function: Function) -> None:
        self.module, self.function = module, function
        self.names: dict[Any, str] = {CONTEXT: "%ctx"}
        self.lines: list[str] = []
        self._stack: list[str] = []
        self._count = self._depth = 0
        self._moving = {each.buffer for each in walk(function.body) if isinstance(each, Alloc) and each.again}

    def write(self, name: str, captures: Sequence[Value | Buffer] | None) -> None:
        function = self.function
        parameters = ["ptr %ctx"] if captures is None else ["ptr %ctx", "ptr %table"]
        for position, each in enumerate(function.parameters):
            self.names[each] = f"%a{position}"
            parameters.append(f"{_type_of(each)} %a{position}")
        if captures is not None:
            self.line(f"store i64 0, ptr {self.context(ws.FAILED)}")
            for position, each in enumerate(captures, 1):
                self.names[each] = self.put(f"load {_type_of(each)}, ptr {self.offset('%table', position)}")
        frees = not (function.exports or function.keeps_memory) and any(map(allocates, walk(function.body)))
        mark = self.put(f"load i64, ptr {self.context(ws.TOP)}")
        if function.is_recursive:
            self._poll()
        self.block(function.body)
        for position, each in enumerate(function.exports, 1 + len(captures or ())):
            text = self.name(each) if isinstance(each, Value) else self.pointer(each)
            self.line(f"store {_type_of(each)} {text}, ptr {self.offset('%table', position)}")
        kind = REAL if function.result is None else function.result.type
        result = literal(REAL, 0.0) if function.result is None else self.name(function.result)
        for label, returned in ((None, result), ("leave", literal(kind, -math.inf if kind == REAL else -1))):
            if label:
                self.label(label)
            if frees:
                self.call("void", "release", ["ptr %ctx", f"i64 {mark}"])
            self.line(f"ret {TYPES[kind]} {returned}")
        attributes = '"min-legal-vector-width"="512"'
        attributes += f" {HASTE}" if function.is_cold or function.in_haste else ""
        linkage = "internal " if captures is None else ""
        header = f"define {linkage}{TYPES[kind]} {name}({', '.join(parameters)}) nounwind {attributes} {{"
        self.module.definitions.append("\n".join([header, *self._stack, *self.lines, "}"]))

    # Text

    def fresh(self) -> str:
        self._count += 1
        return f"n{self._count}"

    def line(self, text: str) -> None:
        self.lines.append(text)

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")

    def put(self, text: str) -> str:
        name = "%" + self.fresh()
        self.lines.append(f"{name} = {text}")
        return name

    def call(self, result: str, name: str, arguments: Sequence[str], attributes: str = "") -> str:
        self.module.declare(result, name, arguments, attributes)
        text = f"call {result} @{name}({', '.join(arguments)})"
        if result != "void":
            return self.put(text)
        self.line(text)
        return ""

    def variable(self, type: str) -> str:
        name = "%" + self.fresh()
        self._stack.append(f"{name} = alloca {type}")
        return name

    def name(self, value: Value) -> str:
        return literal(value.type, value.data) if value.op == "const" else self.names[value]

    def offset(self, pointer: str, words: object) -> str:
        return self.put(f"getelementptr i64, ptr {pointer}, i64 {words}")

    def context(self, slot: int) -> str:
        return self.offset("%ctx", slot)

    def pointer(self, buffer: Buffer) -> str:
        if len(buffer.table):
            return self.module.table(buffer)
        return (
            self.put(f"load ptr, ptr {self.names[buffer]}") if buffer in self._moving else self.names[buffer]
        )

    def element(self, buffer: Buffer, index: str) -> str:
        if buffer.kind == "cell":
            return self.names[buffer]
        if buffer.kind == "absolute":
            return self.put(f"inttoptr i64 {self.put(f'shl i64 {index}, 3')} to ptr")
        return self.offset(self.pointer(buffer), index)

    def as_real(self, kind: str, name: str) -> str:
        return (
            name
            if kind == REAL
            else self.put(f"{'u' if kind == BOOL else 's'}itofp {TYPES[kind]} {name} to double")
        )

    # Control

    @contextmanager
    def when(self, condition: str, is_rare: bool = False) -> Iterator[None]:
        inside, after = self.fresh(), self.fresh()
        self.line(f"br i1 {condition}, label %{inside}, label %{after}" + f", {_UNLIKELY}" * is_rare)
        self.label(inside)
        yield
        self.line(f"br label %{after}")
        self.label(after)

    @contextmanager
    def leaving_unless(self, condition: str) -> Iterator[None]:
        after, failing = self.fresh(), self.fresh()
        self.line(f"br i1 {condition}, label %{after}, label %{failing}, {_LIKELY}")
        self.label(failing)
        yield
        self.line("br label %leave")
        self.label(after)

    @contextmanager
    def counting(self, start: str, stop: str, step: int) -> Iterator[str]:
        """A loop from `start` that runs while its index has not reached `stop`."""
        test = "icmp slt" if step > 0 else "icmp sgt"
        counter, top, after = self.variable("i64"), self.fresh(), self.fresh()
        self.line(f"store i64 {start}, ptr {counter}")
        self.line(f"br i1 {self.put(f'{test} i64 {start}, {stop}')}, label %{top}, label %{after}")
        self.label(top)
        index = self.put(f"load i64, ptr {counter}")
        yield index
        following = self.put(f"add i64 {index}, {step}")
        self.line(f"store i64 {following}, ptr {counter}")
        self.line(f"br i1 {self.put(f'{test} i64 {following}, {stop}')}, label %{top}, label %{after}")
        self.label(after)

    def fail(self, message: str, values: Sequence[str], fatal: bool, place: int) -> None:
        padded = [*values, *["undef"] * (MOST_MESSAGE_VALUES - len(values))]
        head = ["ptr %ctx", f"i64 {ws.FATAL if fatal else ws.REJECTED}", f"ptr {self.module.string(message)}"]
        self.call("void", "fail", [*head, f"i64 {place}", *(f"double {each}" for each in padded)])

    def _poll(self) -> None:
        stop = self.put(f"load volatile i64, ptr {self.context(ws.STOP)}")
        with self.leaving_unless(self.put(f"icmp eq i64 {stop}, 0")):
            self.line(f"store i64 {stop}, ptr {self.context(ws.FAILED)}")

    def _serve(self, request: int, text: str, number: str = "undef") -> str:
        service = self.put(f"load ptr, ptr {self.context(ws.SERVICE)}")
        return self.put(
            f"call i64 {service}(ptr %ctx, i64 {request}, ptr {self.module.string(text)}, double {number})"
        )

    # Statements

    def block(self, block: Block) -> None:
        for statement in block:
            getattr(self, f"write_{type(statement).__name__}")(statement)

    def write_Value(self, node: Value) -> None:
        args = [self.name(each) for each in node.args]
        if node.op == "load":
            result = self.put(f"load {TYPES[node.type]}, ptr {self.element(node.data, args[0])}")
        elif node.op in ("reserve", "address"):
            pointer = self.allocate(args[0]) if node.op == "reserve" else self.pointer(node.data)
            result = self.put(f"lshr i64 {self.put(f'ptrtoint ptr {pointer} to i64')}, 3")
        else:
            result = instruction(node, args, 1, self.put, self.call)
        self.names[node] = result

    def allocate(self, words: str, place: int = NOWHERE) -> str:
        pointer = self.call("ptr", "allocate", ["ptr %ctx", f"i64 {words}"])
        with self.leaving_unless(self.put(f"icmp ne ptr {pointer}, null")):
            self.fail(_NO_MEMORY, [self.as_real(INT, words)], True, place)
        return pointer

    def write_Alloc(self, node: Alloc) -> None:
        buffer = node.buffer
        if buffer.kind == "cell":
            self.names[buffer] = self.variable(TYPES[buffer.type])
        elif buffer in self._moving:
            if not node.again:
                self.names[buffer] = self.variable("ptr")
            self.line(
                f"store ptr {self.allocate(self.name(node.size), node.place)}, ptr {self.names[buffer]}"
            )
        else:
            self.names[buffer] = self.allocate(self.name(node.size), node.place)

    def write_Store(self, node: Store) -> None:
        target = self.element(node.buffer, self.name(node.index))
        self.store(node.buffer.type, target, self.name(node.value), node.adds)

    def store(self, kind: str, target: str, value: str, adds: bool) -> None:
        if adds:
            before = self.put(f"load {TYPES[kind]}, ptr {target}")
            value = self.put(f"{'fadd contract' if kind == REAL else 'add'} {TYPES[kind]} {before}, {value}")
        self.line(f"store {TYPES[kind]} {value}, ptr {target}")

    def write_If(self, node: If) -> None:
        self.branch(node, self.block)

    def branch(self, node: If, write_arm: Callable[[Block], None]) -> None:
        labels, after = (self.fresh(), self.fresh()), self.fresh()
        self.line(f"br i1 {self.name(node.condition)}, label %{labels[0]}, label %{labels[1]}")
        for label, block in zip(labels, node.blocks, strict=True):
            self.label(label)
            write_arm(block)
            self.line(f"br label %{after}")
        self.label(after)

    def write_For(self, node: For) -> None:
        self._scalar_loop(node)

    def _scalar_loop(self, node: For, start: str = "") -> None:
        with self.stepping(node, start):
            if self._depth < 2 and any(isinstance(each, For | Call | Print) for each in walk(node.body)):
                self._poll()
            self._iteration(node)

    @contextmanager
    def stepping(self, loop: For, start: str = "") -> Iterator[None]:
        """The loop, one index at a time."""
        start, stop = start or self.name(loop.start), self.name(loop.stop)
        if loop.backwards:
            start, stop = self.put(f"sub i64 {stop}, 1"), self.put(f"sub i64 {start}, 1")
        with self.counting(start, stop, -1 if loop.backwards else 1) as self.names[loop.index]:
            yield

    def write_Loop(self, node: Loop) -> None:
        top, after = self.fresh(), self.fresh()
        self.line(f"br label %{top}")
        self.label(top)
        self._poll()
        self._iteration(node)
        again = self.put(f"load i64, ptr {self.names[node.again]}")
        self.line(f"br i1 {self.put(f'icmp ne i64 {again}, 0')}, label %{top}, label %{after}")
        self.label(after)

    def _iteration(self, loop: For | Loop) -> None:
        self._depth += 1
        with self.freeing(loop):
            self.block(loop.body)
        self._depth -= 1

    @contextmanager
    def freeing(self, loop: For | Loop, apart_from: Collection[Statement] = ()) -> Iterator[None]:
        frees = not loop.keeps_memory and _memory_ends_with(
            [each for each in loop.body if each not in apart_from]
        )
        mark = self.put(f"load i64, ptr {self.context(ws.TOP)}") if frees else ""
        yield
        if frees:
            self.call("void", "release", ["ptr %ctx", f"i64 {mark}"])

    def write_Check(self, node: Check) -> None:
        with self.leaving_unless(self.name(node.condition)):
            values = [self.as_real(each.type, self.name(each)) for each in node.values]
            self.fail(node.message, values, node.fatal, node.place)

    def write_Print(self, node: Print) -> None:
        verbose = self.put(f"load i64, ptr {self.context(ws.VERBOSE)}")
        with self.when(self.put(f"icmp ne i64 {verbose}, 0") if node.channel == OPTIONAL_REASON else "true"):
            self._serve(node.channel, node.text, self.as_real(node.value.type, self.name(node.value)))

    def write_Call(self, node: Call) -> None:
        arguments = []
        for each in node.arguments:
            if not isinstance(each, Value):
                arguments.append(f"ptr {self.element(each.buffer, self.name(each.offset))}")
                if isinstance(node.callee, Function):
                    arguments += [f"i64 {self.name(part)}" for part in (*each.shape, *each.strides)]
            elif isinstance(node.callee, str):
                reference = self.variable(TYPES[each.type])
                self.store(each.type, reference, self.name(each), adds=False)
                arguments.append(f"ptr {reference}")
            else:
                arguments.append(f"{TYPES[each.type]} {self.name(each)}")
        if isinstance(node.callee, str):
            self.line(f"call void {self._foreign(node.callee, node.place)}({', '.join(arguments)})")
            return
        kind = REAL if node.result is None else node.result.type
        if isinstance(node.callee, Function):
            callee = self.module.routine(node.callee)
            result = self.put(f"call {TYPES[kind]} {callee}({', '.join(['ptr %ctx', *arguments])})")
            failed = self.put(f"load i64, ptr {self.context(ws.FAILED)}")
            with self.leaving_unless(self.put(f"icmp eq i64 {failed}, 0")):
                if node.place != NOWHERE:
                    self.line(f"store i64 {node.place}, ptr {self.context(ws.PLACE)}")
        else:
            table = self.put(f"inttoptr i64 {self.name(node.callee)} to ptr")
            callee = self.put(f"load ptr, ptr {table}")
            result = self.put(f"call double {callee}({', '.join(['ptr %ctx', f'ptr {table}', *arguments])})")
            self.line(f"store i64 0, ptr {self.context(ws.FAILED)}")
            self._poll()
        if node.result is not None:
            self.store(kind, self.names[node.result], result, adds=False)

    def _foreign(self, name: str, place: int) -> str:
        slot = self.module.foreign_slot(name)
        with self.when(self.put(f"icmp eq i64 {self.put(f'load i64, ptr {slot}')}, 0")):
            self.line(f"store i64 {self._serve(ws.RESOLVE, name)}, ptr {slot}")
        address = self.put(f"load ptr, ptr {slot}")
        with self.leaving_unless(self.put(f"icmp ne ptr {address}, null")):
            self.fail(f"{name} could not be loaded", [], True, place)
        return address


def _type_of(node: Value | Buffer) -> str:
    return TYPES[node.type] if isinstance(node, Value) else "ptr"


def allocates(statement: Any) -> bool:
    if isinstance(statement, Call):
        return isinstance(statement.callee, Function) and statement.callee.keeps_memory
    if isinstance(statement, Alloc):
        return statement.buffer.kind != "cell"
    return isinstance(statement, Value) and statement.op == "reserve"


def _memory_ends_with(body: Block) -> bool:
    """Whether an iteration allocates, and only for itself."""
    statements = list(walk(body))
    declared = {each.buffer for each in statements if isinstance(each, Alloc) and not each.again}
    if any(isinstance(each, Alloc) and each.buffer not in declared for each in statements):
        return False
    return any(map(allocates, statements))
