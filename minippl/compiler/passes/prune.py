"""Removing statements whose results nothing uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from minippl.compiler.ir.nodes import (
    CONTEXT,
    Alloc,
    Block,
    Buffer,
    Call,
    Check,
    For,
    Function,
    Print,
    Statement,
    Value,
    walk,
)


def has_effect(statement: Statement) -> bool:
    """Whether it does more than compute values and write buffers."""
    if isinstance(statement, Call) and isinstance(statement.callee, Function):
        return statement.callee.is_recursive or any(
            has_effect(each) or (isinstance(each, Call) and isinstance(each.callee, Value))
            for each in walk(statement.callee.body)
        )
    return isinstance(statement, Check | Print)


def prune(function: Function) -> Function:
    """Keep effects, the result, the exports and writes to the parameters, with all that they need."""
    wanted: list[Any] = [CONTEXT, *function.exports, *([] if function.result is None else [function.result])]
    wanted += [each for each in function.parameters if isinstance(each, Buffer)]
    wanted += [each for each in walk(function.body) if has_effect(each)]
    function.body = keep(function.body, needed_by(function.body, wanted))
    return function


def needed_by(block: Block, wanted: Iterable[Any], given: Iterable[Any] = ()) -> set[Any]:
    """The backward slice: these statements and buffers, and all that they depend on short of `given`."""
    parents: dict[Any, Statement] = {}
    writers: dict[Buffer, list[Statement]] = defaultdict(list)
    declarations: dict[Buffer, list[Statement]] = defaultdict(list)
    for statement in walk(block):
        for buffer in statement.writes:
            (declarations if isinstance(statement, Alloc) else writers)[buffer].append(statement)
        for inner in statement.blocks:
            parents.update(dict.fromkeys(inner, statement))
        if isinstance(statement, For):
            parents[statement.index] = statement
    needed: set[Any] = set()
    stops, pending = set(given), list(wanted)
    while pending:
        node = pending.pop()
        if node in needed:
            continue
        needed.add(node)
        if node in stops:
            continue
        if isinstance(node, Buffer):
            pending += writers.get(node, []) + declarations.get(node, [])
            continue
        pending += [*node.operands, *node.reads]
        if not isinstance(node, Value):
            pending += [each for buffer in node.writes for each in declarations.get(buffer, [])]
        if node in parents:
            pending.append(parents[node])
    return needed


def keep(block: Block, needed: set[Any]) -> Block:
    """The block without the statements that are not needed. Nested blocks change in place."""
    kept = [statement for statement in block if statement in needed]
    for statement in kept:
        for inner in statement.blocks:
            inner[:] = keep(inner, needed)
    return kept
