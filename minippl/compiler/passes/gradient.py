"""Reverse-mode differentiation, as a transformation of the IR.

A statement that only adds to the target is differentiated on the spot, in the same loop. Everything else
is undone in a reverse sweep at the end of the nearest such block, from values kept as `tape.py` describes.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ZERO, const
from minippl.compiler.ir.nodes import (
    INT,
    REAL,
    Alloc,
    Block,
    Buffer,
    Call,
    For,
    Function,
    If,
    Loop,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.activity import active_nodes, sources
from minippl.compiler.passes.derivatives import LINEAR, PRODUCTS, SATURATING, pull_back
from minippl.compiler.passes.rewrite import reemit
from minippl.compiler.passes.tape import ForTape, LoopTape, Region, Tape, inserted

_CHEAP = {"add", "sub", "mul", "neg", "lt", "le", "eq", "ne", "and", "or", "xor", "select", "convert", "fabs"}
_DEEPEST_RECOMPUTATION = 4


def differentiate(function: Function, target: Buffer | None, adjoints: Mapping[Buffer, Buffer]) -> Function:
    """Make `function`, in place, also add the derivative of `target` to the adjoints of its inputs.

    `target` is a cell that is only added to. An array in `adjoints` that the function writes is an
    output, and its adjoint holds the seed. The function must have no `Factor` marks.
    """
    written = {buffer for statement in walk(function.body) for buffer in statement.writes}
    outputs = [target, *(each for each in adjoints if each in written)]
    active = active_nodes(function.body, [each for each in adjoints if each not in written], outputs)
    with builder.function_body():
        _Differentiator(function.body, target, adjoints, active).live(function.body)
    return function


def _is_finite(value: Value) -> bool:
    if value.op == "select":
        return all(each.op != "select" and _is_finite(each) for each in value.args[1:])
    return value.op == "convert" or (value.op == "const" and math.isfinite(value.data))


class _Differentiator:
    def __init__(
        self, body: Block, target: Buffer | None, given: Mapping[Buffer, Buffer], active: set[Any]
    ) -> None:
        self.target, self.active = target, active
        self.position = {statement: position for position, statement in enumerate(walk(body))}
        self.writers: dict[Buffer, list[Statement]] = {}
        for statement in self.position:
            for buffer in statement.writes:
                self.writers.setdefault(buffer, []).append(statement)
        self.moving = {each.buffer for each in self.position if isinstance(each, Alloc) and each.again}
        self.home: dict[Value | Buffer, Region] = {}
        # An array's adjoint: a buffer, and the offset into it, which is in a cell if the array moves.
        self.shadows: dict[Buffer, tuple[Buffer, Any]] = {each: (given[each], ZERO) for each in given}
        self.offsets: dict[tuple[Statement, Buffer], Value] = {}
        self.addresses: dict[tuple[Statement, Buffer], Value] = {}
        self.regions: dict[Statement, list[Region]] = {}
        self.may_be_zero: set[Value] = set()  # adjoints that are 0 where a partial may well be infinite
        self.cheap: dict[Value, int] = {}
        self.region = Region([])

    # The forward sweep

    def live(self, block: Block) -> None:
        outer, region = self.region, Region(block)
        self.region = region
        steps = self.prepare(region)
        for statement in steps:
            if statement not in self.regions and statement.blocks:
                for inner in statement.blocks:
                    self.live(inner)
        self.region = region
        with builder.function_body() as reverse:
            self.reverse(steps)
        block += reverse
        self.region = outer

    def prepare(self, region: Region) -> Block:
        """Give the block's arrays their adjoints and its statements their tapes; list what is active."""
        block = region.forward
        steps = [statement for statement in block if self.is_active(statement)]
        self.home.update(
            {each.buffer: region for each in block if isinstance(each, Alloc) and not each.again}
        )
        for statement in steps:
            if not statement.blocks:
                self.prepare_memory(statement, region)
            elif region.tape or not self.is_closed(statement):
                tape = (
                    region.tape
                    if isinstance(statement, If) and region.tape
                    else self.new_tape(statement, region)
                )
                start = region.start if region.tape else self.position[statement]
                self.regions[statement] = [Region(inner, tape, start) for inner in statement.blocks]
        self.home.update({each: region for each in block if isinstance(each, Value)})
        return steps

    def new_tape(self, statement: Statement, region: Region) -> Tape:
        if isinstance(statement, For):
            return ForTape(statement, region)
        return LoopTape(statement, region) if isinstance(statement, Loop) else Tape(statement, region)

    def is_active(self, statement: Statement) -> bool:
        if isinstance(statement, Value):
            return statement in self.active
        inside = [each for each in walk([statement]) if not isinstance(each, Value)]
        return any(
            buffer in self.active and (buffer is not self.target or not self.active.isdisjoint(each.operands))
            for each in inside
            for buffer in each.writes
        )

    def is_closed(self, statement: Statement) -> bool:
        """Whether only the target carries a derivative out of it, and what it reads is final."""
        inside = list(walk([statement]))
        own = {self.target} | {each.buffer for each in inside if isinstance(each, Alloc) and not each.again}
        touched = {buffer for each in inside for buffer in (*each.reads, *each.writes)}
        return all(
            self.is_final(buffer, self.position[statement]) for buffer in (touched & self.active) - own
        )

    def is_final(self, buffer: Buffer, position: int) -> bool:
        return buffer not in self.writers or self.position[self.writers[buffer][-1]] < position

    def prepare_memory(self, statement: Statement, region: Region) -> None:
        block = region.forward
        if isinstance(statement, Alloc):
            if statement.buffer.kind != "cell":
                with inserted(block, block.index(statement) + 1):
                    self.allocate_shadow(statement, region)
            return
        for buffer in {*statement.reads, *statement.writes}:
            needs_address = (
                isinstance(statement, Call) and buffer.kind != "cell" and not self.is_in_sight(buffer)
            )
            if needs_address or (buffer in self.moving and buffer in self.active):
                with inserted(block, block.index(statement)):
                    if needs_address:
                        self.addresses[statement, buffer] = builder.address(buffer)
                    if buffer in self.moving and buffer in self.active:
                        self.offsets[statement, buffer] = builder.load(self.shadows[buffer][1])

    def is_in_sight(self, buffer: Buffer) -> bool:
        return buffer not in self.moving and not (buffer in self.home and self.home[buffer].tape)

    def allocate_shadow(self, node: Alloc, region: Region) -> None:
        buffer = node.buffer
        if self.is_in_sight(buffer):
            shadow, offset = builder.allocate(REAL, node.size, "d" + buffer.name), ZERO
            self.shadows[buffer] = shadow, offset
        else:
            offset = builder.reserve(node.size)
            if not node.again:
                holder = builder.cell(INT) if buffer in self.moving else offset
                self.shadows[buffer] = Buffer(REAL, "d" + buffer.name, "absolute"), holder
            shadow, holder = self.shadows[buffer]
            if buffer in self.moving:
                builder.store(holder, 0, offset)
        Stored(shadow, [node.size], offset)[:] = 0.0

    # Values of the forward sweep, as the reverse sees them

    def primal(self, value: Value) -> Any:
        for scope in reversed(builder.state.known):
            if ("primal", value) in scope:
                return scope["primal", value]
        region = self.home.get(value)
        if region is None or region.tape is None:
            return value
        is_index_arithmetic = value.op in _CHEAP and all(each.type != REAL for each in value.args)
        if is_index_arithmetic or self.cost(value) <= _DEEPEST_RECOMPUTATION:
            found = reemit(value, [self.primal(each) for each in value.args])
        else:
            found = region.tape.recall(value, region.forward, self.primal)
        builder.state.known[-1]["primal", value] = found
        return found

    def cost(self, value: Value) -> int:
        """The depth of the arithmetic on reals that would recompute a value from what is in sight."""
        region = self.home.get(value)
        if region is None or region.tape is None:
            return 0
        if value not in self.cheap:
            buffer = value.data
            reloads = value.op == "load" and value in self.position and self.is_in_sight(buffer)
            if value.op in _CHEAP or (reloads and self.is_final(buffer, region.start)):
                self.cheap[value] = max(map(self.cost, value.args)) + (value.type == REAL)
            else:
                self.cheap[value] = _DEEPEST_RECOMPUTATION + 1
        return self.cheap[value]

    # The reverse sweep

    def reverse(self, steps: Block) -> None:
        for statement in reversed(steps):
            if isinstance(statement, Value):
                self.reverse_value(statement)
            elif isinstance(statement, Call):
                self.reverse_call(statement)
            elif self.only_initialises(statement):
                continue
            elif isinstance(statement, Store):
                self.reverse_store(statement)
            elif statement in self.regions:
                self.reverse_compound(statement, self.regions[statement])

    def only_initialises(self, statement: Statement) -> bool:
        """Whether it fills this block's new buffers with constants, which leaves nothing to undo."""
        inside = list(walk([statement]))
        for each in inside:
            needs_shadow = isinstance(each, Alloc) and each.buffer in self.active
            if needs_shadow or isinstance(each, Call) or not self.active.isdisjoint(each.operands):
                return False
            for buffer in self.active.intersection(each.writes):
                is_first = self.home.get(buffer) is self.region and each in self.writers[buffer][:2]
                if not is_first and each in self.position:
                    return False
        return True

    def nested(self, region: Region) -> None:
        outer, self.region = self.region, region
        region.reverse = builder.state.block
        self.reverse(self.prepare(region))
        self.region = outer

    def reverse_compound(self, node: Statement, regions: list[Region]) -> None:
        tape = regions[0].tape
        if isinstance(node, For):
            with builder.loop(self.primal(node.start), self.primal(node.stop), not node.backwards) as index:
                builder.state.known[-1]["primal", node.index] = index
                self.nested(regions[0])
        elif isinstance(tape, LoopTape) and isinstance(node, Loop):
            current = builder.cell(INT, self.primal(tape.last_frame))
            with builder.repeat() as again:
                frame = builder.state.known[-1]["primal", tape.frame] = builder.load(current)
                self.nested(regions[0])
                for cell in (current, again):
                    builder.store(cell, 0, builder.load(tape.links, frame))
        elif isinstance(node, If):
            condition, arms = self.primal(node.condition), []
            for region in regions:
                with builder.block() as arm:
                    self.nested(region)
                arms.append(arm)
            builder.branch(condition, *arms)
        if tape is not None and tape.statement is node:
            tape.finish()

    def contribute(self, value: Value, adjoint: Any) -> None:
        region = self.home[value]
        if region is self.region:
            earlier = region.adjoints.get(value)
            region.adjoints[value] = adjoint if earlier is None else earlier + adjoint
            if earlier in self.may_be_zero and adjoint in self.may_be_zero:
                self.may_be_zero.add(region.adjoints[value])
        else:
            builder.store(region.adjoint_cell(value), 0, adjoint, adds=True)

    def shadow(self, statement: Statement, buffer: Buffer, index: Value) -> tuple[Buffer, Any]:
        if buffer.kind == "cell":
            return self.home[buffer].adjoint_cell(buffer), ZERO
        shadow, offset = self.shadows[buffer]
        return shadow, self.primal(self.offsets.get((statement, buffer), offset)) + self.primal(index)

    def reverse_value(self, node: Value) -> None:
        adjoint = self.region.adjoints.pop(node, None)
        if node in self.region.cells:
            gathered = builder.load(self.region.cells[node])
            adjoint = gathered if adjoint is None else adjoint + gathered
            self.may_be_zero.add(adjoint)  # the loop or branch that uses it may not have run
        if adjoint is None:
            return
        if node.op == "load":
            builder.store(*self.shadow(node, node.data, node.args[0]), adjoint, adds=True)
            return
        is_gated = adjoint in self.may_be_zero
        first, step = {"partials": (1, 2), "select": (1, 1)}.get(node.op, (0, 1))
        for position, source in zip(range(first, len(node.args), step), sources(node), strict=True):
            if source in self.active:
                part = pull_back(node, position, adjoint, self.primal)
                # What does not reach the target must not reach the gradient, even if its partial is NaN.
                is_finite = node.op in PRODUCTS and (position == 2 or _is_finite(node.args[1 - position]))
                if node.op not in LINEAR and not is_finite and (is_gated or node.op not in PRODUCTS):
                    part = ops.select(ops.eq(adjoint, 0), 0.0, part)
                if part.op != "const" and (is_gated or node.op in SATURATING):
                    self.may_be_zero.add(part)
                self.contribute(source, part)

    def reverse_store(self, node: Store) -> None:
        if node.buffer is self.target:
            self.contribute(node.value, const(1.0))
            return
        shadow, index = self.shadow(node, node.buffer, node.index)
        if node.value in self.active:
            adjoint = builder.load(shadow, index)
            self.may_be_zero.add(adjoint)  # nothing may have read this element
            self.contribute(node.value, adjoint)
        if not node.adds and not self.is_only_write(node):
            builder.store(shadow, index, 0.0)

    def is_only_write(self, node: Store) -> bool:
        """Whether no element is written twice: one loop, in the array's own block, fills it in order."""
        tape = self.region.tape
        if not (isinstance(tape, ForTape) and node.index is tape.statement.index):
            return False
        return tape.parent is self.home.get(node.buffer) and len(self.writers[node.buffer]) == 2

    def reverse_call(self, node: Call) -> None:
        if node.adjoint is None:
            raise TypeError(
                f"{getattr(node.callee, 'name', node.callee)} has no adjoint, but a gradient needs one"
            )
        primals, adjoints = [], []
        for each in node.arguments:
            if isinstance(each, Value):
                primals.append(self.primal(each))
                adjoints.append(arrays.zeros(1) if each in self.active else None)
                continue
            shape, strides = ([self.primal(part) for part in parts] for parts in (each.shape, each.strides))
            buffer, offset = each.buffer, self.primal(each.offset)
            if (node, buffer) in self.addresses:
                buffer, offset = (
                    Buffer(buffer.type, kind="absolute"),
                    offset + self.primal(self.addresses[node, buffer]),
                )
            primals.append(Stored(buffer, shape, offset, strides))
            shadow = self.shadow(node, each.buffer, each.offset) if each.buffer in self.active else None
            adjoints.append(shadow and Stored(shadow[0], shape, shadow[1], strides))
        node.adjoint(*primals, *adjoints)
        for each, adjoint in zip(node.arguments, adjoints, strict=True):
            if isinstance(each, Value) and adjoint is not None:
                self.contribute(each, adjoint[0])
            elif adjoint is not None and each.buffer in node.outputs and self.region.tape:  # type: ignore[union-attr]
                adjoint[()] = 0.0
