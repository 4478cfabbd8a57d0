"""Which values and buffers carry a derivative: those between an input and the result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from minippl.compiler.ir.nodes import REAL, Block, Buffer, Call, Statement, Store, Value, walk


def sources(node: Value) -> Sequence[Any]:
    """What a value's derivative flows back to."""
    if node.type != REAL or node.op in ("floor", "ceil", "convert", "bitcast"):
        return ()
    if node.op == "load":
        return (node.data,)
    return node.args[1::2] if node.op == "partials" else node.args[1:] if node.op == "select" else node.args


def _flows(statement: Statement) -> Iterator[tuple[Any, Any]]:
    if isinstance(statement, Value):
        yield from ((source, statement) for source in sources(statement))
    elif isinstance(statement, Store) and statement.buffer.type == REAL:
        yield statement.value, statement.buffer
    elif isinstance(statement, Call):
        inputs: list[Value | Buffer] = [*statement.operands, *statement.reads]
        for source in inputs:
            yield from ((source, output) for output in statement.writes if source.type == output.type == REAL)


def _reachable(start: Iterable[Any], edges: dict[Any, list[Any]]) -> set[Any]:
    seen, pending = set(), list(start)
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            pending += edges.get(node, ())
    return seen


def reached_from(body: Block, inputs: Iterable[Any]) -> set[Any]:
    """All that has a derivative by these inputs."""
    forward = defaultdict(list)
    for source, result in (each for statement in walk(body) for each in _flows(statement)):
        forward[source].append(result)
    return _reachable(inputs, forward)


def active_nodes(body: Block, inputs: Iterable[Any], outputs: Iterable[Any]) -> set[Any]:
    forward, backward = defaultdict(list), defaultdict(list)
    for statement in walk(body):
        for source, result in _flows(statement):
            forward[source].append(result)
            backward[result].append(source)
    return _reachable(inputs, forward) & _reachable(outputs, backward)
