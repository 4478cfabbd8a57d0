"""One call for many rows, where each row applies the same square matrix to a vector of its own.

The rows go in blocks. A loop lays their vectors side by side, the routine takes them as one matrix, and a
second loop goes on with the results. Neither has a call in it, so both can run as vectors.
"""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.nodes import (
    REAL,
    Alloc,
    Block,
    Buffer,
    Call,
    For,
    Function,
    Print,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.prune import Slices
from minippl.compiler.passes.rewrite import Rewriter

_ROWS = 128  # of a block, which stays in the cache


def batch_calls(function: Function) -> Function:
    """In place."""
    function.body = [each for node in function.body for each in _batched(node) or [node]]
    return function


def _batched(loop: Statement) -> Block:
    if isinstance(loop, For) and not (loop.backwards or loop.keeps_memory):
        for call in loop.body:
            is_candidate = isinstance(call, Call) and getattr(call.callee, "for_columns", None)
            if is_candidate and (halves := _halves(loop, call)):
                return _in_blocks(loop, call, *halves)
    return []


def _uses(block: Block) -> tuple[set[Buffer], set[Buffer], set[Buffer]]:
    """The buffers that it reads, that it sets and that it adds to."""
    read, assigned, added = set[Buffer](), set[Buffer](), set[Buffer]()
    for each in walk(block):
        read.update(each.reads)
        (added if isinstance(each, Store) and each.adds else assigned).update(each.writes)
    return read, assigned, added


def _halves(loop: For, call: Any) -> tuple[Block, Block] | None:
    """What comes before the call, and what after with all that it needs, if the two are independent."""
    matrix, vector, result = call.arguments
    position, inside = loop.body.index(call), {loop.index, *walk(loop.body)}
    before, after = loop.body[:position], loop.body[position + 1 :]
    shared = [matrix.offset, *matrix.shape, *matrix.strides, *vector.shape, *result.shape]
    if vector.ndim != 1 or not inside.isdisjoint(shared) or any(isinstance(each, Print) for each in inside):
        return None
    if matrix.shape[0] is not matrix.shape[1]:
        return None  # probably tall, and so at its best with one vector
    early = set.union(*_uses([each for each in before if not isinstance(each, Alloc)]), {vector.buffer})
    declared = [each for each in before if isinstance(each, Alloc) and each.buffer not in early]
    wanted = [operand for each in walk([*declared, *after]) for operand in each.operands]
    needed = Slices([each for each in before if isinstance(each, Value)]).backward(wanted)
    after = [*(each for each in before if each in needed or each in declared), call, *after]
    before = [each for each in before if each not in declared]
    read, assigned, added = _uses(before)
    read_later, assigned_later, added_later = _uses([each for each in after if each is not call])
    read |= {matrix.buffer, vector.buffer}
    conflicts = (
        assigned & (read_later | assigned_later | added_later | {matrix.buffer})
        or added & (read_later | assigned_later | {matrix.buffer})
        or assigned_later & (read | added)
        or added_later & read
        or any(each.kind == "absolute" for each in read | read_later)
    )
    is_fresh = any(each.buffer is result.buffer for each in declared)
    return (before, after) if is_fresh and not conflicts else None


def _in_blocks(loop: For, call: Any, before: Block, after: Block) -> Block:
    matrix, vector, result = call.arguments
    with (
        builder.function_body() as body,
        builder.loop(0, (loop.stop - loop.start + _ROWS - 1) // _ROWS) as block,
    ):
        first = loop.start + block * _ROWS
        count = ops.minimum(loop.stop - first, _ROWS)
        vectors = Stored(builder.allocate(REAL, vector.size * count), (vector.size, count))
        vectors[:] = 0.0
        names = Rewriter()
        with builder.loop(0, count) as n:
            names.values[loop.index] = first + n
            names.block(before)
            # Additions, unlike assignments, are known not to depend on their order.
            vectors.write((slice(None), n), names.argument(vector), adds=True)
        vectors.buffer.is_settled = True
        results = call.callee.for_columns(matrix, vectors)
        with builder.loop(0, count) as n:
            names.values[loop.index] = first + n
            for each in after:
                if each is call:
                    names.argument(result)[:] = results[:, n]
                else:
                    names.statement(each)
    return body
