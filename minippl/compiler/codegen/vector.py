"""Writing a loop whose iterations are independent as vector code: one loop, whose last vector is masked.

LLVM's own vectoriser gives up at a check or a scattered addition, and is slow to run. Loops nested
in it run for all lanes at once, which pays if they are short. An element of an iteration's own array is a
whole vector. Where the length of those loops is looked up for each row, the lanes of each length take turns.
"""

from __future__ import annotations

from typing import Any

from minippl.compiler.codegen.instructions import TYPES, instruction, literal, suffix, type_name
from minippl.compiler.codegen.lanes import LONGEST_NESTED_LOOP, Shapes
from minippl.compiler.codegen.scalar import ScalarWriter
from minippl.compiler.codegen.vector_math import INLINE
from minippl.compiler.ir import builder
from minippl.compiler.ir.nodes import (
    BOOL,
    INT,
    REAL,
    Alloc,
    Block,
    Buffer,
    Check,
    For,
    If,
    Store,
    Value,
    walk,
)


class VectorLoop:
    def __init__(self, writer: ScalarWriter, loop: For, shapes: Shapes) -> None:
        self.writer, self.loop, self.lanes = writer, loop, writer.module.lanes
        self.shapes = shapes
        self.vectors: dict[Any, str] = {}
        self.sums: dict[tuple[Buffer, Value], str] = {}
        self.flags = type_name(BOOL, self.lanes)
        self.running = literal(BOOL, 1, self.lanes)  # the lanes that stand for an iteration
        self.lasting: set[Buffer] = set()  # the private memory that lanes outside `running` still need

    def write(self, stop: str, is_whole: bool, resume: str) -> None:
        """A ragged loop stops at its first long row, and stores in `resume` the index that it reached."""
        writer, loop, after = self.writer, self.loop, self.writer.fresh()
        for node in self.shapes.statements:
            if isinstance(node, Store) and self._is_sum(node) and (node.buffer, node.index) not in self.sums:
                total = self.sums[node.buffer, node.index] = writer.variable(self.type(node.buffer.type))
                writer.line(f"store {self.type(node.buffer.type)} zeroinitializer, ptr {total}")
        for node in self.shapes.statements:  # spread once what comes from outside
            for operand in node.operands:
                if operand not in self.shapes.inner and operand is not loop.index and operand.op != "const":
                    self.vectors[operand] = self.vector(operand)
        start, ints = writer.name(loop.start), self.type(INT)
        limit = self.spread(INT, stop)
        with writer.counting(start, stop, self.lanes) as first:
            writer.names[loop.index] = first
            index = self.vectors[loop.index] = self._counted_from(self.spread(INT, first))
            if not is_whole:
                self.running = writer.put(f"icmp slt {ints} {index}, {limit}")
            with writer.freeing(loop):
                if self.shapes.size is None:
                    self.block(loop.body, self.running)
                else:
                    self._ragged_body(self.shapes.size, resume, after)
        writer.line(f"br label %{after}")
        writer.label(after)
        for (buffer, position), total in self.sums.items():
            with writer.when(
                writer.put(f"icmp slt i64 {start}, {stop}") if buffer.kind != "cell" else "true"
            ):
                lanes = writer.put(f"load {self.type(buffer.type)}, ptr {total}")
                target = writer.element(buffer, writer.name(position))
                writer.store(buffer.type, target, self._reduce(buffer.type, lanes), adds=True)

    def _ragged_body(self, size: Value, resume: str, give_up: str) -> None:
        writer, body, ints = self.writer, self.loop.body, self.type(INT)
        before, rest = body[: body.index(size)], body[body.index(size) + 1 :]
        self.block(before, self.running)
        sizes = self.load(size.data, size.args[0], self.running)
        with writer.when(self._any(self._long_lanes({size: sizes}))):
            writer.line(f"store i64 {writer.name(self.loop.index)}, ptr {resume}")
            writer.line(f"br label %{give_up}")
            writer.label(writer.fresh())
        self.lasting = self.shapes.private - {each.buffer for each in walk(rest) if isinstance(each, Alloc)}
        waiting, top, after = writer.variable(self.flags), writer.fresh(), writer.fresh()
        writer.line(f"store {self.flags} {self.running}, ptr {waiting}")
        writer.line(f"br label %{top}")
        writer.label(top)
        left = writer.put(f"load {self.flags}, ptr {waiting}")
        lane = self._lowest(self._bits(left))
        writer.names[size] = writer.put(f"extractelement {ints} {sizes}, i{self.lanes} {lane}")
        agree = writer.put(f"icmp eq {ints} {sizes}, {self.vector(size)}")
        self.running = writer.put(f"and {self.flags} {left}, {agree}")
        self.block(rest, self.running)
        left = writer.put(f"xor {self.flags} {left}, {self.running}")
        writer.line(f"store {self.flags} {left}, ptr {waiting}")
        writer.line(f"br i1 {self._any(left)}, label %{top}, label %{after}")
        writer.label(after)

    def _long_lanes(self, known: dict[Value, str]) -> str:
        put, ints = self.writer.put, self.type(INT)

        def in_lanes(node: Value) -> str:
            if node in self.shapes.sized and node not in known:
                args = list(map(in_lanes, node.args))
                known[node] = instruction(node, args, self.lanes, put, self.writer.call)
            return known.get(node) or self.vector(node)

        found, most = "zeroinitializer", literal(INT, LONGEST_NESTED_LOOP, self.lanes)
        for each in self.shapes.ragged:
            length = put(f"sub {ints} {in_lanes(each.stop)}, {in_lanes(each.start)}")
            found = put(f"or {self.flags} {found}, {put(f'icmp sgt {ints} {length}, {most}')}")
        return put(f"and {self.flags} {found}, {self.running}")

    def _any(self, mask: str) -> str:
        return self.writer.put(f"icmp ne i{self.lanes} {self._bits(mask)}, 0")

    def _counted_from(self, vector: str) -> str:
        steps = ", ".join(f"i64 {lane}" for lane in range(self.lanes))
        return self.writer.put(f"add {self.type(INT)} {vector}, <{steps}>")

    def _widened(self, words: Value) -> str:
        return self.writer.put(f"mul i64 {self.writer.name(words)}, {self.lanes}")

    def _is_sum(self, node: Store) -> bool:
        """Whether every iteration adds to one place, which is known before the loop and sure to exist."""
        if not node.adds or node.buffer in self.shapes.private:
            return False
        is_outer = node.index not in self.shapes.inner and node.index is not self.loop.index
        return node.buffer.kind == "cell" or (is_outer and node in self.shapes.always)

    def _reduce(self, kind: str, lanes: str) -> str:
        typed, name = f"{self.type(kind)} {lanes}", suffix(kind, self.lanes)
        if kind == INT:
            return self.writer.call("i64", f"llvm.vector.reduce.add.{name}", [typed])
        arguments = ["double -0.0", typed]
        self.writer.module.declare("double", f"llvm.vector.reduce.fadd.{name}", arguments)
        return self.writer.put(f"call reassoc double @llvm.vector.reduce.fadd.{name}({', '.join(arguments)})")

    def type(self, kind: str) -> str:
        return type_name(kind, self.lanes)

    def spread(self, kind: str, scalar: str) -> str:
        vector = self.type(kind)
        first = self.writer.put(f"insertelement {vector} poison, {TYPES[kind]} {scalar}, i64 0")
        return self.writer.put(
            f"shufflevector {vector} {first}, {vector} poison, <{self.lanes} x i32> zeroinitializer"
        )

    def vector(self, value: Value) -> str:
        if value.op == "const":
            return literal(value.type, value.data, self.lanes)
        return self.vectors.get(value) or self.spread(value.type, self.writer.name(value))

    def _bits(self, mask: str) -> str:
        return self.writer.put(f"bitcast {self.flags} {mask} to i{self.lanes}")

    def _lowest(self, bits: str) -> str:
        kind = f"i{self.lanes}"
        return self.writer.call(kind, f"llvm.cttz.{kind}", [f"{kind} {bits}", "i1 1"])

    def block(self, block: Block, mask: str) -> None:
        """A block runs only if some lane is in it, so what is the same in all lanes needs no mask."""
        writer = self.writer
        for node in block:
            if isinstance(node, Value):
                self.value(node, mask)
            elif not self.shapes.pointers.isdisjoint(node.writes):
                writer.block([node])
            elif isinstance(node, Store):
                self.store(node, mask)
            elif isinstance(node, Alloc) and node.buffer.kind != "cell":
                writer.names[node.buffer] = writer.allocate(self._widened(node.size), node.place)
            elif isinstance(node, Alloc):
                self.vectors[node.buffer] = writer.variable(self.type(node.buffer.type))
                writer.line(
                    f"store {self.type(node.buffer.type)} zeroinitializer, ptr {self.vectors[node.buffer]}"
                )
            elif isinstance(node, Check):
                self.check(node, mask)
            elif isinstance(node, For):
                with writer.stepping(node):
                    self.block(node.body, mask)
            elif isinstance(node, If):
                for arm, holds in ((node.then, True), (node.otherwise, False)):
                    if arm:
                        narrowed = self.narrow(mask, node.condition, holds)
                        with writer.when(self._any(narrowed)):
                            self.block(arm, narrowed)

    def narrow(self, mask: str, condition: Value, holds: bool) -> str:
        flags = self.vector(condition)
        if not holds:
            flags = self.writer.put(f"xor {self.flags} {flags}, {literal(BOOL, 1, self.lanes)}")
        return self.writer.put(f"and {self.flags} {mask}, {flags}")

    def check(self, node: Check, mask: str) -> None:
        writer = self.writer
        failing = self._bits(self.narrow(mask, node.condition, False))
        with writer.leaving_unless(writer.put(f"icmp eq i{self.lanes} {failing}, 0")):
            lane = f"i{self.lanes} {self._lowest(failing)}"
            picked = (
                writer.put(f"extractelement {self.type(each.type)} {self.vector(each)}, {lane}")
                for each in node.values
            )
            values = [writer.as_real(each.type, name) for each, name in zip(node.values, picked, strict=True)]
            writer.fail(node.message, values, node.fatal, node.place)

    def value(self, node: Value, mask: str) -> None:
        writer, shapes = self.writer, self.shapes
        if node.op == "reserve":
            address = writer.put(f"ptrtoint ptr {writer.allocate(self._widened(node.args[0]))} to i64")
            writer.names[node] = writer.put(f"udiv i64 {address}, {8 * self.lanes}")
        elif node not in shapes.varying or node in shapes.consecutive:
            writer.write_Value(node)  # of a consecutive value, this is its first lane
        if node not in shapes.varying:
            return
        if node.op == "load":
            self.vectors[node] = self.load(node.data, node.args[0], mask)
        elif node.op in INLINE:
            with builder.function_body() as steps:
                result = INLINE[node.op](*node.args)
            for step in steps:
                assert isinstance(step, Value)
                self.compute(step)
            self.vectors[node] = self.vector(result)
        else:
            self.compute(node)

    def compute(self, node: Value) -> None:
        args = [self.vector(each) for each in node.args]
        self.vectors[node] = instruction(node, args, self.lanes, self.writer.put, self.writer.call)

    def _positions(self, buffer: Buffer, index: Value) -> str:
        if buffer not in self.shapes.private:
            return self.vector(index)
        width = literal(INT, self.lanes, self.lanes)
        return self._counted_from(self.writer.put(f"mul {self.type(INT)} {self.vector(index)}, {width}"))

    def _own(self, buffer: Buffer, index: Value) -> str | None:
        """Where the vector lies that holds this element for all lanes, if there is one."""
        if buffer not in self.shapes.private or index in self.shapes.varying:
            return None
        is_cell = buffer.kind == "cell"
        return self.vectors[buffer] if is_cell else self.writer.element(buffer, self._widened(index))

    def _addresses(self, buffer: Buffer, index: Value) -> str:
        pointers, positions = f"<{self.lanes} x ptr>", f"{self.type(INT)} {self._positions(buffer, index)}"
        if buffer.kind == "absolute":
            shifted = self.writer.put(f"shl {positions}, {literal(INT, 3, self.lanes)}")
            return f"{pointers} align 8 " + self.writer.put(
                f"inttoptr {self.type(INT)} {shifted} to {pointers}"
            )
        return f"{pointers} align 8 " + self.writer.put(
            f"getelementptr i64, ptr {self.writer.pointer(buffer)}, {positions}"
        )

    def load(self, buffer: Buffer, index: Value, mask: str) -> str:
        writer, vector, name = self.writer, self.type(buffer.type), suffix(buffer.type, self.lanes)
        if own := self._own(buffer, index):
            return writer.put(f"load {vector}, ptr {own}")
        # Idle lanes hold ones, which no operation is slow on.
        rest = [f"{self.flags} {mask}", f"{vector} {literal(buffer.type, 1, self.lanes)}"]
        if index in self.shapes.consecutive and buffer not in self.shapes.private:
            source = f"ptr align 8 {writer.element(buffer, writer.name(index))}"
            return writer.call(vector, f"llvm.masked.load.{name}.p0", [source, *rest])
        return writer.call(
            vector, f"llvm.masked.gather.{name}.v{self.lanes}p0", [self._addresses(buffer, index), *rest]
        )

    def store(self, node: Store, mask: str) -> None:
        writer, buffer, index, kind = self.writer, node.buffer, node.index, node.buffer.type
        vector, value, name = self.type(kind), self.vector(node.value), suffix(kind, self.lanes)
        add = "fadd contract" if kind == REAL else "add"
        own = self._own(buffer, index)
        if own or self._is_sum(node):
            variable = own or self.sums[buffer, index]
            before = writer.put(f"load {vector}, ptr {variable}")
            after = writer.put(f"{add} {vector} {before}, {value}") if node.adds else value
            if not (own and mask == self.running) or buffer in self.lasting:
                after = writer.put(f"select {self.flags} {mask}, {vector} {after}, {vector} {before}")
            writer.line(f"store {vector} {after}, ptr {variable}")
        elif index in self.shapes.consecutive and buffer not in self.shapes.private:
            if node.adds:
                value = writer.put(f"{add} {vector} {self.load(buffer, index, mask)}, {value}")
            target = f"ptr align 8 {writer.element(buffer, writer.name(index))}"
            writer.call(
                "void", f"llvm.masked.store.{name}.p0", [f"{vector} {value}", target, f"{self.flags} {mask}"]
            )
        elif node.adds and index not in self.shapes.varying:
            taken = writer.put(f"select {self.flags} {mask}, {vector} {value}, {vector} zeroinitializer")
            writer.store(kind, writer.element(buffer, writer.name(index)), self._reduce(kind, taken), True)
        else:
            self._scatter(node, value, mask)

    def _scatter(self, node: Store, value: str, mask: str) -> None:
        """Lane by lane, since two lanes may go to one place."""
        writer, kind, bits = self.writer, node.buffer.type, f"i{self.lanes}"
        spilled = []
        for each, name in ((INT, self._positions(node.buffer, node.index)), (kind, value)):
            spilled.append(writer.variable(self.type(each)))
            writer.line(f"store {self.type(each)} {name}, ptr {spilled[-1]}")
        remaining, top, after = writer.variable(bits), writer.fresh(), writer.fresh()
        writer.line(f"store {bits} {self._bits(mask)}, ptr {remaining}")
        writer.line(f"br label %{top}")
        writer.label(top)
        before = writer.put(f"load {bits}, ptr {remaining}")
        lane = writer.put(f"zext {bits} {self._lowest(before)} to i64")
        index = writer.put(f"load i64, ptr {writer.offset(spilled[0], lane)}")
        scalar = writer.put(f"load {TYPES[kind]}, ptr {writer.offset(spilled[1], lane)}")
        writer.store(kind, writer.element(node.buffer, index), scalar, node.adds)
        left = writer.put(f"and {bits} {before}, {writer.put(f'sub {bits} {before}, 1')}")
        writer.line(f"store {bits} {left}, ptr {remaining}")
        writer.line(f"br i1 {writer.put(f'icmp ne {bits} {left}, 0')}, label %{top}, label %{after}")
        writer.label(after)
