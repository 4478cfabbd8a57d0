"""Fewer passes over memory: a loop that fills an array joins the one loop that reads it."""

from __future__ import annotations

from bisect import bisect_right, insort
from collections import defaultdict

from minippl.compiler.ir import builder
from minippl.compiler.ir.builder import ZERO, known
from minippl.compiler.ir.nodes import (
    Alloc,
    Block,
    Buffer,
    Check,
    For,
    Function,
    If,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.rewrite import Rewriter

_COSTLY = {"exp", "log", "log1p", "div", "sqrt"}
_MOST_CHEAP_STATEMENTS = 8
_CONFLICTS = {"read": ("set", "add"), "add": ("set", "read"), "set": ("set", "add", "read")}

Accesses = dict[Buffer, list[Statement]]


def fuse(function: Function) -> Function:
    """In place."""
    for block in reversed(_blocks(function)):
        _drop_blanking(block)
        _fuse(block)
    return function


def drop_blanking(function: Function) -> Function:
    """In place. An array is not filled with a constant if the next loop to use it can set every element."""
    for block in _blocks(function):
        _drop_blanking(block)
    return function


def _blocks(function: Function) -> list[Block]:
    """Those that make arrays, outer ones first."""
    blocks = [function.body, *(block for each in walk(function.body) for block in each.blocks)]
    return [block for block in blocks if _arrays(block)]


def _arrays(block: Block) -> list[Alloc]:
    return [
        each for each in block if isinstance(each, Alloc) and not each.again and each.buffer.kind == "array"
    ]


def _accesses(statement: Statement) -> Accesses:
    found: Accesses = defaultdict(list)
    for each in walk([statement]):
        for buffer in (*each.reads, *each.writes):
            found[buffer].append(each)
    return found


def _kind(access: Statement) -> str:
    return "read" if isinstance(access, Value) else "add" if getattr(access, "adds", False) else "set"


def _in_step(loop: For, accesses: list[Statement]) -> bool:
    return all(isinstance(each, Store | Value) and loop.index in each.operands[:1] for each in accesses)


def _covers(loop: Statement, declaration: Alloc, accesses: list[Statement]) -> bool:
    """Whether each iteration begins by writing its own element, and there is one for every element."""
    if not (isinstance(loop, For) and loop.start is ZERO and loop.stop is declaration.size):
        return False
    return isinstance(accesses[0], Store) and accesses[0] in loop.body and _in_step(loop, accesses)


def _drop_blanking(block: Block) -> None:
    users: dict[Buffer, list[tuple[Statement, list[Statement]]]] = defaultdict(list)
    for statement in block:
        for buffer, accesses in _accesses(statement).items():
            users[buffer].append((statement, accesses))
    dropped = set()
    for declaration in _arrays(block):
        first_two = users[declaration.buffer][1:3]
        if len(first_two) == 2 and all(_covers(loop, declaration, accesses) for loop, accesses in first_two):
            (blanking, (blank, *_)), (_, (store, *_)) = first_two
            assert isinstance(blank, Store) and isinstance(store, Store)
            if blanking.blocks[0] == [blank] and (not store.adds or known(blank.value) == 0):
                store.adds = False
                dropped.add(blanking)
    block[:] = [each for each in block if each not in dropped]


def _fuse(block: Block) -> None:
    accesses = [_accesses(each) for each in block]
    positions: dict[tuple[Buffer, str], list[int]] = defaultdict(list)

    def enter(found: Accesses, position: int) -> None:
        for buffer, statements in found.items():
            for kind in set(map(_kind, statements)):
                insort(positions[buffer, kind], position)

    def following(buffer: Buffer, kind: str, position: int) -> list[int]:
        """The next two statements whose use of the buffer may not change places with such a use."""
        later: set[int] = set()
        for each in (positions[buffer, other] for other in _CONFLICTS[kind]):
            first = bisect_right(each, position)
            later.update(each[first : first + 2])
        return sorted(later)[:2]

    for position, found in enumerate(accesses):
        enter(found, position)
    declared, dropped = {each.buffer: each for each in _arrays(block)}, set()
    for position, producer in enumerate(block):
        if not (isinstance(producer, For) and _is_simple(producer, accesses[position])):
            continue
        shared = _shared(accesses[position])
        filled = {buffer for buffer, found in shared.items() if "set" in map(_kind, found)}
        readers = {i for buffer in filled for i in following(buffer, "set", position)}
        if len(readers) != 1 or any(isinstance(each, Check) for each in walk(producer.body)):
            continue
        consumer = block[end := readers.pop()]
        if not (isinstance(consumer, For) and consumer.operands == producer.operands):
            continue
        is_handed_over = all(
            buffer in declared
            and len(shared[buffer]) == 1
            and _covers(producer, declared[buffer], shared[buffer])
            and _in_step(consumer, read := accesses[end].get(buffer, []))
            and set(map(_kind, read)) <= {"read"}
            for buffer in filled
        )
        can_move = all(
            buffer in filled or all(i > end for i in following(buffer, _kind(found[0]), position))
            for buffer, found in shared.items()
        )
        if is_handed_over and can_move and (_is_cheap(producer) or _is_simple(consumer, accesses[end])):
            block[end] = _Joiner(filled).join(producer, consumer)
            accesses[end] = _accesses(block[end])
            enter(shared, end)
            dropped.add(producer)
    block[:] = [each for each in block if each not in dropped]


def _shared(accesses: Accesses) -> Accesses:
    """Those to what the statement does not itself declare."""
    return {
        buffer: found
        for buffer, found in accesses.items()
        if not isinstance(found[0], Alloc) or found[0].again
    }


def _is_simple(loop: For, accesses: Accesses) -> bool:
    """Whether it has no loops or calls, and its iterations are evidently independent."""
    is_flat = all(
        isinstance(each, Store | Check | If)
        or (isinstance(each, Alloc) and each.buffer.kind == "cell")
        or (isinstance(each, Value) and each.op not in ("libm", "pow", "reserve", "address"))
        for each in walk(loop.body)
    )
    return is_flat and all(
        buffer.kind != "absolute" and len(set(map(_kind, found))) == 1
        for buffer, found in _shared(accesses).items()
    )


def _is_cheap(loop: For) -> bool:
    """Whether it loses little by joining a loop that is not vectorised."""
    inside = list(walk(loop.body))
    return len(inside) <= _MOST_CHEAP_STATEMENTS and _COSTLY.isdisjoint(
        getattr(each, "op", "") for each in inside
    )


class _Joiner(Rewriter):
    def __init__(self, arrays: set[Buffer]) -> None:
        super().__init__()
        self.arrays = arrays
        self.elements: dict[Buffer, Value] = {}

    def join(self, producer: For, consumer: For) -> Statement:
        with builder.function_body() as body:
            self.values[producer.index] = self.values[consumer.index] = consumer.index
            self.block([*producer.body, *consumer.body])
        joined = For(consumer.index, consumer.start, consumer.stop, body, consumer.backwards)
        joined.keeps_memory = consumer.keeps_memory
        return joined

    def statement(self, node: Statement) -> None:
        if isinstance(node, Store) and node.buffer in self.arrays:
            self.elements[node.buffer] = self.value(node.value)
        elif isinstance(node, Value) and node.reads and node.data in self.arrays:
            self.values[node] = self.elements[node.data]
        else:
            super().statement(node)
