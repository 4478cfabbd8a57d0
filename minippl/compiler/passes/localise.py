"""Moving into a loop the variables that it fills afresh each time, which makes its iterations independent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from minippl.compiler.ir.builder import ZERO
from minippl.compiler.ir.nodes import Alloc, Block, Buffer, For, Function, If, Statement, Store, Value, walk


def localise(function: Function) -> Function:
    """In place."""
    _localise(function.body, function.exports)
    return function


def _localise(block: Block, exports: Iterable[Value | Buffer]) -> None:
    declarations = [each for each in block if isinstance(each, Alloc) and not each.again]
    users: dict[Buffer, list[Statement]] = defaultdict(list)
    for statement in block if declarations else ():
        for buffer in _touched(statement):
            users[buffer].append(statement)
    moved: set[Statement] = set()
    for declaration in declarations:
        _, *fills = users[declaration.buffer]
        loop = fills.pop() if fills else None
        if not isinstance(loop, For) or loop.keeps_memory or declaration.buffer in exports:
            continue
        if all(_only_fills(each, declaration.buffer) for each in fills) and _renews(loop.body, declaration):
            moved.update((declaration, *fills))
            loop.body.insert(0, declaration)
    block[:] = [each for each in block if each not in moved]
    for statement in block:
        for inner in statement.blocks:
            _localise(inner, ())


def _touched(statement: Statement) -> set[Buffer]:
    inside = walk([statement]) if statement.blocks else [statement]
    return {buffer for each in inside for buffer in (*each.reads, *each.writes)}


def _only_fills(statement: Statement, buffer: Buffer) -> bool:
    inside = statement.body if isinstance(statement, For) else [statement]
    return all(isinstance(each, Store) and each.buffer is buffer for each in inside)


def _renews(block: Block, declaration: Alloc) -> bool:
    """Whether the block writes all of a buffer before it reads any."""
    buffer = declaration.buffer
    first = next((each for each in block if buffer in _touched(each)), None)
    if isinstance(first, If):
        return all(_renews(each, declaration) for each in first.blocks)
    if buffer.kind == "cell":
        return isinstance(first, Store) and not first.adds
    if not (isinstance(first, For) and first.start is ZERO and first.stop is declaration.size):
        return False
    uses = [each for each in walk(first.body) if buffer in (*each.reads, *each.writes)]
    is_in_step = all(isinstance(each, Store | Value) and first.index in each.operands[:1] for each in uses)
    return is_in_step and isinstance(uses[0], Store) and not uses[0].adds and uses[0] in first.body
