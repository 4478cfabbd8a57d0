"""Moving out of a loop what is the same in every iteration: values, checks and whole computations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import reduce
from typing import Any

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.builder import FALSE, TRUE, const
from minippl.compiler.ir.nodes import (
    BOOL,
    CONTEXT,
    OUTPUT,
    REAL,
    Alloc,
    Block,
    Buffer,
    Check,
    For,
    Function,
    If,
    Print,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.rewrite import Rewriter


def hoist(function: Function) -> Function:
    written = {buffer for each in walk(function.body) for buffer in each.writes}
    return _Hoister({CONTEXT, *written, *function.parameters}).function(function)


def terms(value: Value, sign: int = 1) -> Iterator[tuple[int, Value]]:
    """A sum as its signed terms."""
    pending = [(sign, value)]
    while pending:
        sign, value = pending.pop()
        if value.type == REAL and value.op in ("add", "sub"):
            pending += [(sign if value.op == "add" else -sign, value.args[1]), (sign, value.args[0])]
        elif value.op == "neg":
            pending.append((-sign, value.args[0]))
        else:
            yield sign, value


def sum_of(signed: list[tuple[int, Value]]) -> Any:
    return reduce(
        lambda total, term: total + term[1] if term[0] > 0 else total - term[1], signed[1:], _first(signed)
    )


def _first(signed: list[tuple[int, Value]]) -> Any:
    return const(0.0) if not signed else signed[0][1] if signed[0][0] > 0 else -signed[0][1]


class _Footprint:
    """What a statement, with all that is nested in it, takes from and does to its surroundings."""

    def __init__(self, statement: Statement) -> None:
        self.uses: set[Any] = set()
        self.reads: set[Buffer] = set()
        self.writes: set[Buffer] = set()
        self.is_pinned = False
        for each in walk([statement]) if statement.blocks else [statement]:
            self.uses.update(each.operands)
            self.reads.update(each.reads)
            self.writes.update(each.writes)
            # The text of a `reject` moves with it, and so stays ahead of the indices that it guards.
            self.is_pinned |= isinstance(each, Print) and each.channel == OUTPUT
            self.is_pinned |= isinstance(each, Value) and each.op == "reserve"


def _varying(loop: For) -> set[Any]:
    """The statements of the body, and the buffers, that may differ from one iteration to the next."""
    footprints = {statement: _Footprint(statement) for statement in loop.body}
    local = {each.buffer for each in walk(loop.body) if isinstance(each, Alloc) and not each.again}
    varying: set[Any] = {loop.index}
    last_write = {}
    for position, footprint in enumerate(footprints.values()):
        varying |= footprint.writes - local
        last_write.update(dict.fromkeys(footprint.writes, position))
    count = 0
    while count != len(varying):
        count = len(varying)
        for position, (statement, footprint) in enumerate(footprints.items()):
            touched = footprint.uses | footprint.reads | footprint.writes
            if statement in varying or footprint.is_pinned or not varying.isdisjoint(touched):
                varying.add(statement)
                varying |= footprint.writes
                # It has to see the buffer as it is at this point, not as the last write leaves it.
                varying.update(each for each in footprint.reads if last_write.get(each, -1) > position)
    return varying


class _Hoister(Rewriter):
    def __init__(self, changing: set[Any]) -> None:
        super().__init__()
        self.changing = changing

    def operation(self, node: Value, args: list[Value]) -> Any:
        """An element that never changes is loaded once, even across loops, so `n[i]` is one length."""
        buffer = node.data
        if node.op == "load" and buffer.kind == "array" and buffer not in self.changing and not buffer.table:
            return builder.compute("load", node.type, *args, data=buffer)
        return super().operation(node, args)

    def statement(self, node: Statement) -> None:
        if not isinstance(node, For):
            super().statement(node)
            return
        index = self.values[node.index] = Value("index", node.index.type)
        loop = For(
            index, self.value(node.start), self.value(node.stop), self.nested(node.body, True), node.backwards
        )
        varying = _varying(loop)
        _lift_from_branches(loop.body, varying)
        _split_choices(loop.body, varying)
        runs = loop.start < loop.stop
        mover = _Mover(runs)
        mover.block([each for each in loop.body if each not in varying])
        sums = _sums(loop.body, varying)
        with builder.loop(loop.start, loop.stop, loop.backwards, node.keeps_memory) as mover.values[index]:
            for statement in loop.body:
                if isinstance(statement, Store) and statement in sums:
                    changing = [
                        (sign, mover.value(term)) for sign, term in sums[statement] if term in varying
                    ]
                    builder.store(statement.buffer, 0, sum_of(changing), adds=True)
                elif statement in varying:
                    mover.plain.statement(statement)
        for statement, signed in sums.items():
            if fixed := [(sign, mover.value(term)) for sign, term in signed if term not in varying]:
                repeated = ops.select(runs, (loop.stop - loop.start) * sum_of(fixed), 0.0)
                builder.store(statement.buffer, 0, repeated, adds=True)


def _lift_from_branches(body: Block, varying: set[Any]) -> None:
    """Take out of the arms the arithmetic that every iteration shares. None of it can fail."""
    staying: set[Any] = set()

    def lifted(node: Statement) -> Iterator[Statement]:
        for arm in node.blocks if isinstance(node, If) else ():
            for each in arm:
                is_pure = isinstance(each, Value) and not each.reads and each.op != "reserve"
                if is_pure and varying.isdisjoint(each.operands) and staying.isdisjoint(each.operands):
                    yield each
                else:
                    staying.add(each)
                    yield from lifted(each)
            arm[:] = [each for each in arm if each in staying]

    body[:] = [one for each in body for one in ((*lifted(each), each) if each in varying else (each,))]


def _split_choices(body: Block, varying: set[Any]) -> None:
    """Turn `f(c ? a : b)` into `c ? f(a) : f(b)` where only `c` varies, so that `f` leaves the loop."""

    def condition_of(value: Value) -> Value:
        is_choice = value.op == "select" and varying.isdisjoint(value.args[1:])
        return value.args[0] if is_choice else value

    rewritten: Block = []
    for node in body:
        if isinstance(node, Value) and node.type == REAL and not node.reads and condition_of(node) is node:
            conditions = {condition_of(each) for each in node.args if each in varying}
            if len(conditions) == 1 and (condition := conditions.pop()).type == BOOL:
                arms = []
                for side, outcome in ((1, TRUE), (2, FALSE)):
                    args = (
                        outcome if each is condition else each.args[side] if each in varying else each
                        for each in node.args
                    )
                    arms.append(Value(node.op, REAL, tuple(args), node.data))
                rewritten += arms
                node.op, node.args, node.data = "select", (condition, *arms), None
        rewritten.append(node)
    body[:] = rewritten


def _sums(body: Block, varying: set[Any]) -> dict[Any, list[tuple[int, Value]]]:
    """The additions to real cells that the loop only adds to, each with its terms."""
    other_uses: Counter[Buffer] = Counter([CONTEXT])
    for statement in walk(body):
        if not (isinstance(statement, Store) and statement.adds):
            other_uses.update([*statement.reads, *statement.writes])
    return {
        each: list(terms(each.value))
        for each in body
        if isinstance(each, Store) and each.buffer.kind == "cell" and each.buffer.type == REAL
        if each.adds and each in varying and not other_uses[each.buffer]
    }


class _Mover(Rewriter):
    """Emits statements ahead of a loop so that they are harmless if the loop never runs."""

    def __init__(self, runs: Value) -> None:
        super().__init__()
        self.runs = runs
        self.plain = Rewriter()
        self.plain.values = self.values

    def statement(self, node: Statement) -> None:
        runs, value = self.runs, self.value
        if runs is TRUE:
            self.plain.statement(node)
        elif isinstance(node, Value) and node.op == "load":
            # Every array has room for one element, even an empty one.
            harmless = builder.address(CONTEXT) if node.data.kind == "absolute" else 0
            self.values[node] = builder.load(node.data, ops.select(runs, value(node.args[0]), harmless))
        elif isinstance(node, Check):
            with builder.at(node.place):
                holds = value(node.condition) | ops.not_(runs)
                builder.require(holds, node.message, *map(value, node.values), fatal=node.fatal)
        elif isinstance(node, Alloc) and not node.again and node.buffer.kind != "cell":
            builder.emit(Alloc(node.buffer, ops.select(runs, value(node.size), 0), place=node.place))
        elif isinstance(node, Value) or (isinstance(node, Alloc | Store) and node.buffer.kind == "cell"):
            self.plain.statement(node)
        else:
            with builder.when(runs):
                self.plain.statement(node)
