"""Merging the writes that a block makes to one element, since a vector load waits long for a masked store."""

from __future__ import annotations

from minippl.compiler.ir.nodes import Block, Buffer, Check, Function, Store, Value


def merge_additions(function: Function) -> Function:
    """In place. Only what a failed check would have left behind changes."""
    _merge(function.body)
    return function


def _merge(block: Block) -> None:
    latest: dict[Buffer, Store] = {}
    absorbed: set[Store] = set()
    merged: Block = []
    for node in block:
        for inner in node.blocks:
            _merge(inner)
        if isinstance(node, Store) and node.buffer.kind == "array":
            earlier = latest.get(node.buffer)
            if node.adds and earlier and earlier.index is node.index:
                total = Value("add", node.buffer.type, (earlier.value, node.value))
                absorbed.add(earlier)
                merged.append(total)
                node = Store(node.buffer, node.index, total, earlier.adds)
            latest[node.buffer] = node
        elif isinstance(node, Value):
            for buffer in node.reads:
                latest.pop(buffer, None)
        elif not isinstance(node, Store | Check):
            latest.clear()
        merged.append(node)
    block[:] = [each for each in merged if each not in absorbed]
