"""Writing a loop whose iterations are independent as vector code.

LLVM's own vectoriser gives up at a check or a scattered addition, and is slow to run. Loops nested
in it run for all lanes at once, which pays if they are short. An element of an iteration's own array is a
whole vector. Where the length of those loops is looked up for each row, the lanes of each length take turns.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, TypeVar

from minippl.compiler.codegen import products
from minippl.compiler.codegen.instructions import (
    LIBRARY_CALLS,
    TYPES,
    instruction,
    literal,
    suffix,
    type_name,
)
from minippl.compiler.codegen.lanes import LONGEST_NESTED_LOOP, Shapes
from minippl.compiler.codegen.module import CONSTANTS
from minippl.compiler.codegen.scalar import ScalarWriter, allocates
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
    Statement,
    Store,
    Value,
    walk,
)

_DEEPEST_SCALAR_INDEX = 4
Made = TypeVar("Made")


class VectorLoop:
    def __init__(self, writer: ScalarWriter, loop: For, shapes: Shapes, lanes: int) -> None:
        self.writer, self.loop, self.shapes, self.lanes = writer, loop, shapes, lanes
        self.vectors: dict[Any, str] = {}
        self.sums: dict[tuple[Buffer, Value], str] = {}
        self.flags = type_name(BOOL, self.lanes)
        self.every = literal(BOOL, 1, self.lanes)
        self.running = self.every  # the lanes whose turn it is
        self.lasting: set[Buffer] = set()  # the private memory that lanes outside `running` still need
        self.logs: dict[Value, products.Summand] = {}
        self.products: dict[Value, tuple[str, str]] = {}  # a vector of them, and the logarithms set aside
        self.made_once: set[Statement] = set()
        self.constants = ""

    def write(self, stop: str, is_whole: bool, resume: str) -> None:
        """A ragged loop stops at its first long row, and stores in `resume` the index that it reached."""
        writer, loop, after = self.writer, self.loop, self.writer.fresh()
        if self.shapes.is_costly:
            # Too many for the registers. LLVM would take two instructions to fetch each, if it knew them.
            hidden = writer.variable("ptr")
            writer.line(f"store ptr {CONSTANTS}, ptr {hidden}")
            self.constants = writer.put(f"load volatile ptr, ptr {hidden}")
        for node in self.shapes.statements:
            if isinstance(node, Store) and self._is_sum(node) and (node.buffer, node.index) not in self.sums:
                self.sums[node.buffer, node.index] = self._variable(node.buffer.type, 0)
        for node in self.shapes.statements:  # spread once what comes from outside
            for operand in node.operands:
                if operand not in self.shapes.inner and operand is not loop.index and operand.op != "const":
                    self.vectors[operand] = self.vector(operand)
        limit = self.spread(INT, stop)
        # What comes before the size is done again if the loop gives up.
        early = loop.body[: loop.body.index(self.shapes.size)] if self.shapes.size is not None else []
        with writer.freeing(loop), self._with_products(loop, self.every, early):
            self._allocate_once()
            with writer.counting(writer.name(loop.start), stop, self.lanes) as first:
                writer.names[loop.index] = first
                index = self.vectors[loop.index] = self._counted_from(self.spread(INT, first))
                if not is_whole:
                    self.running = writer.put(f"icmp slt {self.type(INT)} {index}, {limit}")
                with writer.freeing(loop, self.made_once):
                    if self.shapes.size is None:
                        self.block(loop.body, self.running)
                    else:
                        self._ragged_body(self.shapes.size, resume, after)
            writer.line(f"br label %{after}")
            writer.label(after)
        for (buffer, position), total in self.sums.items():
            lanes = writer.put(f"load {self.type(buffer.type)}, ptr {total}")
            target = writer.element(buffer, writer.name(position))
            writer.store(buffer.type, target, self._reduce(buffer.type, lanes), adds=True)

    def _variable(self, kind: str, initial: float) -> str:
        name = self.writer.variable(self.type(kind))
        self.writer.line(f"store {self.type(kind)} {literal(kind, initial, self.lanes)}, ptr {name}")
        return name

    def _allocate_once(self) -> None:
        """The arrays that every iteration makes, at one size, can all use the same memory."""
        once = [
            each for each in self.loop.body if allocates(each) and self.shapes.inner.isdisjoint(each.operands)
        ]
        self.block(once, self.every)
        self.made_once.update(once)

    def _multiply(self, log: Value, mask: str) -> None:
        """In place of a logarithm that is only summed."""
        writer, reals, (variable, _) = self.writer, self.type(REAL), self.products[log]
        empty = literal(REAL, products.EMPTY[log.op], self.lanes)
        product, x = Value("param", REAL), Value("param", REAL)
        self.vectors[product] = writer.put(f"load {reals}, ptr {variable}")
        self.vectors[x] = self._where(mask, REAL, self.vector(log.args[0]), empty)
        only_grows = log.op == "log1p" and log.args[0].op == "exp"
        longer, is_kept = self._expanded(lambda: products.times(log.op, product, x, only_grows))
        writer.line(f"store {reals} {self.vector(longer)}, ptr {variable}")
        with writer.when(writer.put(f"icmp ne i{self.lanes} {self._bits(self.vector(is_kept))}, -1"), True):
            self._set_aside(log, self.vectors[product])
            self._set_aside(log, self.vectors[x])
            writer.line(f"store {reals} {empty}, ptr {variable}")
        self.vectors[log] = literal(REAL, 0.0, self.lanes)

    def _set_aside(self, log: Value, vector: str) -> None:
        writer, reals = self.writer, self.type(REAL)
        room, aside = writer.variable(reals), self.products[log][1]
        writer.line(f"store {reals} {vector}, ptr {room}")
        routine = writer.module.routine(products.logarithms(log.op, self.lanes))
        writer.put(f"call double {routine}(ptr %ctx, ptr {room})")
        before, more = (writer.put(f"load {reals}, ptr {each}") for each in (aside, room))
        writer.line(f"store {reals} {writer.put(f'fadd {reals} {before}, {more}')}, ptr {aside}")

    @contextmanager
    def _with_products(self, loop: For, mask: str, apart_from: Collection[Statement] = ()) -> Iterator[None]:
        """Around a loop, for the logarithms that it sums and that no outer loop has taken."""
        writer, reals = self.writer, self.type(REAL)
        logs = {
            log: summand
            for log, summand in products.summed_logs(loop).items()
            if log in self.shapes.varying and log not in self.logs and log not in apart_from
        }
        for log in logs:
            self.products[log] = self._variable(REAL, products.EMPTY[log.op]), self._variable(REAL, 0.0)
        self.logs |= logs
        yield
        for log, (store, is_negated, factors) in logs.items():
            self._set_aside(log, writer.put(f"load {reals}, ptr {self.products[log][0]}"))
            total = writer.put(f"load {reals}, ptr {self.products[log][1]}")
            is_used = writer.put(f"fcmp une {reals} {total}, zeroinitializer")  # else a factor may be NaN
            for each in (*factors, *[builder.const(-1.0)] * is_negated):
                total = writer.put(f"fmul {reals} {total}, {self.vector(each)}")
            self.vectors[summed := Value("param", REAL)] = self._where(
                is_used, REAL, total, "zeroinitializer"
            )
            self.store(Store(store.buffer, store.index, summed, adds=True), mask)

    def _where(self, mask: str, kind: str, inside: str, outside: str) -> str:
        if mask == self.every:
            return inside
        vector = self.type(kind)
        return self.writer.put(f"select {self.flags} {mask}, {vector} {inside}, {vector} {outside}")

    def _expanded(self, emit: Callable[[], Made]) -> Made:
        """Write the arithmetic that `emit` stages."""
        with builder.function_body() as steps:
            result = emit()
        for step in steps:
            assert isinstance(step, Value)
            self.compute(step)
        return result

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
            is_tabled = self.constants and value.type == REAL and value.data != 0
            return self._constant(value.data) if is_tabled else literal(value.type, value.data, self.lanes)
        return self.vectors.get(value) or self.spread(value.type, self.writer.name(value))

    def _constant(self, number: float) -> str:
        writer, module = self.writer, self.writer.module
        position = module.constants.setdefault(literal(REAL, number, module.lanes), len(module.constants))
        narrow = type_name(REAL, module.lanes)
        found = writer.put(f"load {narrow}, ptr {writer.offset(self.constants, position * module.lanes)}")
        if self.lanes == module.lanes:
            return found
        order = ", ".join(f"i32 {lane % module.lanes}" for lane in range(self.lanes))
        return writer.put(f"shufflevector {narrow} {found}, {narrow} poison, <{self.lanes} x i32> <{order}>")

    def _bits(self, mask: str) -> str:
        return self.writer.put(f"bitcast {self.flags} {mask} to i{self.lanes}")

    def _lowest(self, bits: str) -> str:
        kind = f"i{self.lanes}"
        return self.writer.call(kind, f"llvm.cttz.{kind}", [f"{kind} {bits}", "i1 1"])

    def block(self, block: Block, mask: str) -> None:
        """A block runs only if some lane is in it, so what is the same in all lanes needs no mask."""
        writer = self.writer
        for node in block:
            if node in self.made_once:
                continue
            if isinstance(node, Value):
                self.value(node, mask)
            elif not self.shapes.pointers.isdisjoint(node.writes):
                writer.block([node])
            elif isinstance(node, Store):
                self.store(node, mask)
            elif isinstance(node, Alloc) and node.buffer.kind != "cell":
                writer.names[node.buffer] = writer.allocate(self._widened(node.size), node.place)
            elif isinstance(node, Alloc):
                self.vectors[node.buffer] = self._variable(node.buffer.type, 0)
            elif isinstance(node, Check):
                self.check(node, mask)
            elif isinstance(node, For):
                with self._with_products(node, mask), writer.stepping(node):
                    self.block(node.body, mask)
            elif isinstance(node, If) and node.condition not in self.shapes.varying:
                writer.branch(node, lambda arm: self.block(arm, mask))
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
        return flags if mask == self.every else self.writer.put(f"and {self.flags} {mask}, {flags}")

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
        elif node in self.logs:
            self._multiply(node, mask)
        elif node.op in INLINE:
            self.vectors[node] = self.vector(self._expanded(lambda: INLINE[node.op](*node.args)))
        elif node.op in LIBRARY_CALLS:
            each_lane = zip(
                *(self._extracted(each.type, self.vector(each)) for each in node.args), strict=True
            )
            results = [instruction(node, list(args), 1, writer.put, writer.call) for args in each_lane]
            self.vectors[node] = self._joined(REAL, results)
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

    def _extracted(self, kind: str, vector: str) -> list[str]:
        return [
            self.writer.put(f"extractelement {self.type(kind)} {vector}, i64 {i}") for i in range(self.lanes)
        ]

    def _joined(self, kind: str, scalars: list[str]) -> str:
        vector = "poison"
        for lane, each in enumerate(scalars):
            vector = self.writer.put(
                f"insertelement {self.type(kind)} {vector}, {TYPES[kind]} {each}, i64 {lane}"
            )
        return vector

    def _in_each_lane(self, index: Value, depth: int = _DEEPEST_SCALAR_INDEX) -> list[str]:
        """An int as scalars. Working them out afresh is faster than taking a vector apart."""
        writer, shapes = self.writer, self.shapes
        if index not in shapes.varying:
            return [writer.name(index)] * self.lanes
        if index in shapes.consecutive:
            return [writer.put(f"add i64 {writer.name(index)}, {lane}") for lane in range(self.lanes)]
        if depth and index.op in ("add", "sub", "mul"):
            pairs = zip(*(self._in_each_lane(each, depth - 1) for each in index.args), strict=True)
            return [writer.put(f"{index.op} i64 {a}, {b}") for a, b in pairs]
        is_listed = index.op == "load" and index in shapes.always and index.args[0] in shapes.consecutive
        if is_listed and index.data not in shapes.written and index.data.kind == "array":
            places = (writer.element(index.data, each) for each in self._in_each_lane(index.args[0]))
            return [writer.put(f"load i64, ptr {each}") for each in places]
        return self._extracted(INT, self.vector(index))

    def _places(self, buffer: Buffer, index: Value, mask: str) -> list[str]:
        """A pointer for each lane. Idle lanes point at spare ones, which no operation is slow on."""
        writer, ints = self.writer, self.type(INT)
        if mask == self.every and buffer not in self.shapes.private:
            shared = "0"
            while (
                index.op == "add"
                and index in self.shapes.varying
                and not self.shapes.varying >= {*index.args}
            ):
                index, offset = index.args if index.args[0] in self.shapes.varying else index.args[::-1]
                shared = writer.put(f"add i64 {shared}, {writer.name(offset)}")
            base = writer.element(buffer, shared)
            return [writer.offset(base, each) for each in self._in_each_lane(index)]
        positions = self._positions(buffer, index)
        if mask == self.every:
            return [writer.element(buffer, each) for each in self._extracted(INT, positions)]
        spare = self._variable(buffer.type, 1)
        base, spare = (
            writer.put(f"ptrtoint ptr {each} to i64") for each in (writer.element(buffer, "0"), spare)
        )
        offsets = writer.put(f"shl {ints} {positions}, {literal(INT, 3, self.lanes)}")
        steps = ", ".join(f"i64 {8 * lane}" for lane in range(self.lanes))
        addresses = self._where(
            mask,
            INT,
            writer.put(f"add {ints} {self.spread(INT, base)}, {offsets}"),
            writer.put(f"add {ints} {self.spread(INT, spare)}, <{steps}>"),
        )
        return [writer.put(f"inttoptr i64 {each} to ptr") for each in self._extracted(INT, addresses)]

    def _is_adjacent(self, buffer: Buffer, index: Value, mask: str) -> bool:
        """Whether one instruction reaches the elements of all lanes."""
        is_in_order = index in self.shapes.consecutive and buffer not in self.shapes.private
        return is_in_order and (mask == self.every or self.writer.module.has_masks)

    def load(self, buffer: Buffer, index: Value, mask: str) -> str:
        writer, kind, vector = self.writer, buffer.type, self.type(buffer.type)
        if own := self._own(buffer, index):
            return writer.put(f"load {vector}, ptr {own}")
        if not self._is_adjacent(buffer, index, mask):
            places = self._places(buffer, index, mask)
            return self._joined(kind, [writer.put(f"load {TYPES[kind]}, ptr {each}") for each in places])
        source = writer.element(buffer, writer.name(index))
        if mask == self.every:
            return writer.put(f"load {vector}, ptr {source}, align 8")
        arguments = [
            f"ptr align 8 {source}",
            f"{self.flags} {mask}",
            f"{vector} {literal(kind, 1, self.lanes)}",
        ]
        return writer.call(vector, f"llvm.masked.load.{suffix(kind, self.lanes)}.p0", arguments)

    def store(self, node: Store, mask: str) -> None:
        writer, buffer, index, kind = self.writer, node.buffer, node.index, node.buffer.type
        vector, value = self.type(kind), self.vector(node.value)
        add = "fadd contract" if kind == REAL else "add"
        own = self._own(buffer, index)
        if own or self._is_sum(node):
            variable = own or self.sums[buffer, index]
            before = writer.put(f"load {vector}, ptr {variable}")
            after = writer.put(f"{add} {vector} {before}, {value}") if node.adds else value
            if not (own and mask == self.running) or buffer in self.lasting:
                after = self._where(mask, kind, after, before)
            writer.line(f"store {vector} {after}, ptr {variable}")
        elif self._is_adjacent(buffer, index, mask):
            if node.adds:
                value = writer.put(f"{add} {vector} {self.load(buffer, index, mask)}, {value}")
            target = writer.element(buffer, writer.name(index))
            if mask == self.every:
                writer.line(f"store {vector} {value}, ptr {target}, align 8")
            else:
                arguments = [f"{vector} {value}", f"ptr align 8 {target}", f"{self.flags} {mask}"]
                writer.call("void", f"llvm.masked.store.{suffix(kind, self.lanes)}.p0", arguments)
        elif node.adds and index not in self.shapes.varying and buffer not in self.shapes.private:
            total = self._reduce(kind, self._where(mask, kind, value, "zeroinitializer"))
            writer.store(kind, writer.element(buffer, writer.name(index)), total, True)
        else:
            self._scatter(node, value, mask)

    def _scatter(self, node: Store, value: str, mask: str) -> None:
        """Lane by lane, since two lanes may go to one place."""
        writer, kind = self.writer, node.buffer.type
        places, after = self._places(node.buffer, node.index, mask), writer.fresh()
        is_looked_up = node.index not in self.shapes.distinct and node.buffer not in self.shapes.private
        if node.adds and is_looked_up and mask == self.every:
            # In sorted data they often all do, and then each addition would wait for the one before.
            same = (writer.put(f"icmp eq ptr {places[0]}, {each}") for each in places[1:])
            with writer.when(reduce(lambda a, b: writer.put(f"and i1 {a}, {b}"), same)):
                writer.store(kind, places[0], self._reduce(kind, value), adds=True)
                writer.line(f"br label %{after}")
                writer.label(writer.fresh())
        for place, each in zip(places, self._extracted(kind, value), strict=True):
            writer.store(kind, place, each, node.adds)
        writer.line(f"br label %{after}")
        writer.label(after)
