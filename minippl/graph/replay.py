"""Emitting again the part of the joint that some of its statements need, with their scopes at hand."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import TRUE
from minippl.compiler.ir.nodes import (
    INT,
    REAL,
    Alloc,
    Block,
    Buffer,
    Check,
    Function,
    Node,
    Statement,
    Store,
    Value,
)
from minippl.compiler.passes.rewrite import Rewriter
from minippl.graph.dependence import EVERY, POSITION, UNIT, Dependence, PerElement, Reference, Scope
from minippl.graph.plated import FactorGraph

NO_ELEMENT = -1


class Replay(Rewriter):
    """The result reads the unknowns from `x` and `z`. A subclass says what becomes of each wanted statement.

    The other terms and checks are left out: at a point of positive density those checks are known to hold.
    """

    def __init__(self, graph: FactorGraph, wanted: Iterable[Statement], helpers: Iterable[Node] = ()) -> None:
        super().__init__(keeps_partials=False)
        self.graph, self.wanted = graph, set(wanted)
        self.flat = {REAL: Buffer(REAL, "x"), INT: Buffer(INT, "z")}
        self.needed = graph.slices.backward([*self.wanted, *helpers])

    def take(self, node: Any) -> None:
        raise NotImplementedError

    def finish(
        self, name: str, parameters: Sequence[Value | Buffer], body: Block, result: Value | None = None
    ) -> Function:
        return Function(name, [*self.flat.values(), *parameters], body, result)

    def statement(self, node: Statement) -> None:
        if node in self.wanted:
            self.take(node)
        elif node in self.needed:
            self.copy(node)

    def copy(self, node: Statement) -> None:
        super().statement(node)

    def operation(self, node: Value, args: list[Value]) -> Value:
        variable = self.graph.by_buffer.get(node.data) if node.reads else None
        if variable is None:
            return super().operation(node, args)
        flat, offset = self.flat[variable.buffer.type], variable.unknown.offset
        return builder.load(flat, offset + args[0]) if node.op == "load" else builder.address(flat) + offset

    def argument(self, argument: Value | Stored) -> Any:
        copied = super().argument(argument)
        variable = None if isinstance(copied, Value) else self.graph.by_buffer.get(copied.buffer)
        if variable is None:
            return copied
        offset = variable.unknown.offset + copied.offset
        return Stored(self.flat[copied.type], copied.shape, offset, copied.strides)

    def require(self, node: Check, condition: Value, fatal: bool) -> None:
        with builder.at(node.place):
            builder.require(condition, node.message, *map(self.value, node.values), fatal=fatal)


class ScopedReplay(Replay):
    """Also keeps the arrays from which the scopes of intermediate arrays are read."""

    def __init__(self, scopes: Dependence, wanted: Iterable[Statement], helpers: Iterable[Node] = ()) -> None:
        view = scopes.variable.view
        super().__init__(scopes.graph, wanted, [*view.shape, *view.strides, *helpers])
        self.scopes, self.variable = scopes, scopes.variable
        self.scope_arrays = {
            buffer: [Buffer(INT, "scopes", buffer.kind) for _ in range(summary.width)]
            for buffer, summary in scopes.buffers.items()
            if isinstance(summary, PerElement)
        }
        self._read: dict[Reference, Value] = {}

    @property
    def unit_count(self) -> Value:
        return Stored(self.variable.buffer, self.shape[: self.variable.unit_axes]).size

    @property
    def shape(self) -> list[Value]:
        return [self.value(each) for each in self.variable.view.shape]

    def copy(self, node: Statement) -> None:
        super().copy(node)
        if isinstance(node, Alloc):
            for array in self.scope_arrays.get(node.buffer, ()):
                builder.emit(Alloc(array, self.value(node.size), node.again, node.place))
                if array.kind == "cell":
                    builder.store(array, 0, NO_ELEMENT)
                else:
                    Stored(array, [self.value(node.size)])[:] = NO_ELEMENT
        elif isinstance(node, Value) and node.op == "load":
            for slot, array in enumerate(self.scope_arrays.get(node.data, ())):
                self._read[Reference(node, slot)] = builder.load(array, self.value(node.args[0]))
        elif isinstance(node, Store) and node.buffer in self.scope_arrays:
            summary = self.scopes.buffers[node.buffer]
            assert isinstance(summary, PerElement)
            first, scope = summary.writes.get(node, (0, ()))
            for array, reference in zip(self.scope_arrays[node.buffer][first:], scope, strict=False):
                builder.store(array, self.value(node.index), self.unit(reference))

    def unit(self, reference: Reference) -> Value:
        if reference.slot == POSITION:
            return ops.quotient(self.value(reference.value), self.value(self.variable.unit_size))
        return self.value(reference.value) if reference.slot == UNIT else self._read[reference]

    def units(self, node: Statement, scope: Scope) -> list[tuple[Value, Value]]:
        """The number of each unit, and whether it is a real one that has not come earlier in the list."""
        assert scope != EVERY
        found: list[tuple[Value, Value]] = []
        for reference in scope:
            unit = self.unit(reference)
            counts = TRUE if self._was_loaded(reference, node) else (unit >= 0) & (unit < self.unit_count)
            for earlier, _ in found:
                counts &= _differ(unit, earlier)
            found.append((unit, counts))
        return found

    def start(self, member: Value) -> None:
        """Emit the joint. `member` is one of the elements that move: all are in the same column."""
        self._member, missing_elements = member, self.variable.unknown.missing_elements
        if self.scopes.is_by_rows and missing_elements:
            self._missing_at = arrays.full(NO_ELEMENT, Stored(self.variable.buffer, self.shape).size)
            with builder.loop(0, missing_elements.positions.shape[0]) as i:
                self._missing_at[missing_elements.positions[i]] = i
            self._member = missing_elements.positions[member]
        self.block(self.graph.body)

    def moving_in(self, unit: Value, counts: Value, emit: Callable[[Value], None]) -> None:
        """Emit something for a unit, or else for the element that moves in a row."""
        with builder.when(counts):
            if self.scopes.is_by_rows:
                size = Stored(self.variable.buffer, self.shape[1:]).size
                unit = unit * size + self._member % size
            if self.scopes.is_by_rows and self.variable.unknown.missing_elements:
                with builder.when(self._missing_at[unit] >= 0):
                    emit(self._missing_at[unit])
            else:
                emit(unit)

    def _was_loaded(self, reference: Reference, node: Statement) -> bool:
        """Whether the unit has surely been read on the way to a statement, and so exists."""
        return self.variable.is_single or any(
            each == reference and self.graph.spans_over(load, node) and self.graph.is_before(load, node)
            for load, each in self.scopes.loads
        )


def _differ(a: Value, b: Value) -> Value:
    return ops.ne(a - b, 0)  # a difference folds where both have the same base
