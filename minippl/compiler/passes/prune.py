"""Removing statements whose results nothing uses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable
from functools import cached_property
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
    wanted += [each for each in walk(function.body) if type(each) is not Value and has_effect(each)]
    function.body = keep(function.body, needed_by(function.body, wanted))
    return function


class Slices:
    """An index of a block, with which each slice takes time in proportion to its own size."""

    def __init__(self, block: Block) -> None:
        self._statements = list(walk(block))
        self.writers: dict[Buffer, list[Statement]] = defaultdict(list)
        self._declarations: dict[Buffer, list[Statement]] = defaultdict(list)
        self._parents: dict[Any, Statement] = {}
        for statement in self._statements:
            for buffer in statement.writes:
                self.writers[buffer].append(statement)
                if isinstance(statement, Alloc):
                    self._declarations[buffer].append(statement)
            for inner in statement.blocks:
                self._parents.update(dict.fromkeys(inner, statement))
            if type(statement) is For:
                self._parents[statement.index] = statement

    @cached_property
    def users(self) -> dict[Any, list[Statement]]:
        """Of each value and buffer. A call may read what it writes."""
        found = defaultdict(list)
        for node in self._statements:
            for used in (*node.operands, *node.reads, *(node.writes if type(node) is Call else ())):
                found[used].append(node)
        return found

    def backward(self, wanted: Iterable[Any], given: Container[Any] = ()) -> set[Any]:
        """These statements and buffers, and all that they depend on short of `given`."""
        needed, pending, parents = set[Any](), list(wanted), self._parents
        while pending:
            node = pending.pop()
            if node in needed:
                continue
            needed.add(node)
            if node in given:
                continue
            if type(node) is Buffer:
                pending += self.writers.get(node, ())
                continue
            pending += node.operands
            pending += node.reads
            for buffer in node.writes:
                pending += self._declarations.get(buffer, ())
            if node in parents:
                pending.append(parents[node])
        return needed

    def forward(self, sources: Iterable[Any]) -> set[Any]:
        """The statements, loop indices and buffers that depend on the sources, through data or control."""
        found, users = set(sources), self.users
        pending: list[Any] = [user for each in found for user in users.get(each, ())]
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += users.get(node, ())
                if type(node) is not Buffer:
                    pending += [node.index] if type(node) is For else node.writes
                    for inner in node.blocks:
                        pending += inner
        return found


def needed_by(block: Block, wanted: Iterable[Any], given: Iterable[Any] = ()) -> set[Any]:
    return Slices(block).backward(wanted, set(given))


def keep(block: Block, needed: set[Any]) -> Block:
    """The block without the statements that are not needed. Nested blocks change in place."""
    kept = [statement for statement in block if statement in needed]
    for statement in kept:
        for inner in statement.blocks:
            inner[:] = keep(inner, needed)
    return kept
