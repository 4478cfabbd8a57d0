"""Running branches, loops, checks and calls whose course the unknowns may decide."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import FALSE, TRUE, ZERO
from minippl.compiler.ir.nodes import (
    INT,
    REAL,
    Alloc,
    Block,
    Buffer,
    Call,
    Check,
    Factor,
    For,
    If,
    Loop,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.graph.dependence import may_fail
from minippl.graph.linearity import MATRIX_TIMES_VECTOR
from minippl.graph.plated import FactorGraph
from minippl.graph.provenance import OPAQUE, Nodes, Provenance, Table
from minippl.lowering.program import Lowered


class Rehearsal(Provenance):
    """Both arms of an undecided branch run, and a loop with an undecided end reads all that it mentions.

    A subclass says what becomes of each term: a factor, or a statement that may reject.
    """

    def __init__(self, lowered: Lowered, graph: FactorGraph) -> None:
        super().__init__(lowered, graph)
        self.branches = Table(1)  # the arm that each is in. Branch b has the arms 2b + 1 and 2b + 2.
        self._is_alive: Buffer | None = None  # inside an undecided arm, until a check there fails

    def term(self, site: Statement, nodes: Nodes) -> None:
        raise NotImplementedError

    def factor(self, node: Factor) -> None:
        raise NotImplementedError

    def run(self) -> None:
        for buffer, variable in self.graph.by_buffer.items():
            if buffer in self._read_whole:
                size = Stored(buffer, self.lowered.shapes[variable.name]).size
                self._wholes[buffer] = self._gathered(Stored(buffer, [size]))
        self.block(self.graph.body)

    def block(self, block: Block) -> None:
        with ExitStack() as stack:
            for node in block:
                self.statement(node)
                if self._is_alive and not isinstance(node, Factor) and _has_check(node):
                    stack.enter_context(builder.when(ops.truth(builder.load(self._is_alive))))

    def statement(self, node: Statement) -> None:
        is_varying = node in self.varying or not self.varying.isdisjoint(node.writes)
        match node:
            case Value():
                self._value(node)
            case Factor():
                self.factor(node)
            case Check():
                self._check(node)
            case For() | Loop():
                self._loop(node)
            case Alloc() if is_varying:
                self._declare(node)
            case Store() if is_varying:
                self._assign(node)
            case If() if is_varying:
                self._branch(node)
            case Call() if is_varying:
                self._call(node)
            case Alloc() | Store() | If() | Call():
                super().statement(node)

    def _check(self, node: Check) -> None:
        nodes, holds = self.of(node.condition), self.value(node.condition)
        is_known = self.is_known(nodes)
        if self._is_alive:
            fails = is_known & ops.not_(holds)
            builder.store(self._is_alive, 0, ops.not_(fails))
            holds |= ops.ne(self.arm, 0)
        if self._is_alive or not _tests_reals(node.condition):  # the others guard no memory
            with builder.at(node.place):
                values = map(self.value, node.values)
                builder.require(holds | ops.not_(is_known), node.message, *values, fatal=node.fatal)
        with builder.when(ops.not_(is_known) | (fails if self._is_alive else False)):
            self.term(node, nodes)

    def _call(self, node: Call) -> None:
        views = [each for each in node.arguments if isinstance(each, Stored)]
        if getattr(node.callee, "name", None) == MATRIX_TIMES_VECTOR and not any(map(self.of_layout, views)):
            matrix, out = (self.argument(each) for each in node.arguments[::2])
            vector = self.of_argument(node.arguments[1])
            with builder.loop(0, out.shape[0]) as i:
                row = [self._gathered(matrix[i])] if matrix.buffer in self.varying else []
                self._set(out.buffer, out.position(i), (OPAQUE, *vector, *row))
            return
        inputs = self.joined([OPAQUE, *(n for each in node.arguments for n in self.of_argument(each))])
        if may_fail(node):
            self.term(node, (inputs,))
        for view in (each for each in views if each.buffer in node.outputs and each.buffer in self._contents):
            if self.of_layout(view):
                self.spoil(view.buffer, self.joined([inputs, self.guard]))
                continue
            view = self.argument(view)
            with arrays.loops(view.shape) as indices:
                self._set(
                    view.buffer, self._inside(self._contents[view.buffer], view.position(*indices)), (inputs,)
                )
        if node.result:
            self._set(node.result, ZERO, (inputs,))

    def _branch(self, node: If) -> None:
        nodes, condition = self.of(node.condition), self.value(node.condition)
        is_known = self.is_known(nodes)
        guard = self.joined([self.guard, *nodes])
        first = 2 * self.branches.append([self.arm], ops.not_(is_known)) + 1
        for cell in filter(self._contents.__contains__, _set_by_both(node)):
            self._set(cell, ZERO, ())
        for side, arm in enumerate(node.blocks):
            is_taken = ops.not_(is_known) | (ops.not_(condition) if side else condition)
            with (
                builder.when(is_taken),
                self._within(guard, ops.select(is_known, self.arm, first + side), is_known),
            ):
                self.block(arm)

    @contextmanager
    def _within(self, guard: Value, arm: Value, is_known: Value) -> Iterator[None]:
        outer, is_alive = (self.guard, self.arm, self._is_alive), builder.cell(INT, 1)
        self.guard, self.arm, self._is_alive = guard, arm, is_alive
        yield
        self.guard, self.arm, self._is_alive = outer
        if self._is_alive:
            builder.store(self._is_alive, 0, ops.truth(builder.load(is_alive)) | ops.not_(is_known))

    def _loop(self, node: For | Loop) -> None:
        if isinstance(node, For):
            nodes = self.of(node.start, node.stop)
            if (is_known := self.is_known(nodes)) is not FALSE:
                start, stop = (ops.select(is_known, self.value(each), 0) for each in node.operands)
                with builder.loop(start, stop, node.backwards, node.keeps_memory) as self.values[node.index]:
                    self._iteration(node)
        elif node in self.varying and not any(
            isinstance(each, Factor) or not self.graph.completed.keys().isdisjoint(each.reads)
            for each in walk(node.body)
        ):  # such as a solver, whose first step would tell nothing and take long to compile
            nodes = (OPAQUE,)
        else:
            with builder.block(repeats=True) as body:
                self._iteration(node)
                is_alive = ops.truth(builder.load(self._is_alive)) if self._is_alive else TRUE
                goes_on = self.is_known(self.at(node.again, ZERO)) & is_alive
                builder.store(node.again, 0, ops.select(goes_on, builder.load(node.again), 0))
            builder.emit(Loop(node.again, body, node.keeps_memory))
            nodes = self.at(node.again, ZERO)
        if (is_known := self.is_known(nodes)) is not TRUE:
            with builder.when(ops.not_(is_known)):
                self._summarise(node, nodes)

    def _iteration(self, node: For | Loop) -> None:
        with builder.when(ops.truth(builder.load(self._is_alive)) if self._is_alive else TRUE):
            self.block(node.body)

    def _summarise(self, loop: For | Loop, deciding: Nodes) -> None:
        inside = list(walk(loop.body))
        inner = {*inside, *(each.buffer for each in inside if isinstance(each, Alloc) and not each.again)}
        values = dict.fromkeys(value for each in inside for value in each.operands if value not in inner)
        buffers = dict.fromkeys(buffer for each in inside for buffer in each.reads if buffer not in inner)
        read = (node for each in buffers for node in self._whole(each))
        node = self.joined([*deciding, self.guard, *self.of(*values), *read])
        for buffer in dict.fromkeys(each for statement in inside for each in statement.writes):
            if buffer not in inner:
                self.spoil(buffer, node)
        for each in inside:
            if isinstance(each, Factor) or (may_fail(each) and self.graph.factor_of(each) is None):
                self.term(each, (node,))


def _has_check(node: Statement) -> bool:
    return any(isinstance(each, Check) for each in walk([node]))


def _tests_reals(condition: Value) -> bool:
    if condition.op in ("and", "or", "xor"):
        return any(map(_tests_reals, condition.args))
    return condition.op in ("lt", "le", "eq", "ne") and condition.args[0].type == REAL


def _set_by_both(branch: If) -> list[Buffer]:
    """The cells whose earlier contents a branch surely replaces."""
    then, otherwise = (
        [each.buffer for each in arm if isinstance(each, Store) and not each.adds] for arm in branch.blocks
    )
    read = {buffer for each in walk([branch]) for buffer in each.reads}
    return [each for each in then if each.kind == "cell" and each in otherwise and each not in read]
