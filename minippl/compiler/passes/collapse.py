"""One loop in place of two that go through whole matrices in the order of their memory."""

from __future__ import annotations

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.builder import ZERO
from minippl.compiler.ir.nodes import Alloc, Block, For, Function, Statement, Value, walk
from minippl.compiler.passes.rewrite import Rewriter


def collapse(function: Function) -> Function:
    """In place."""
    for block in [function.body, *(block for each in walk(function.body) for block in each.blocks)][::-1]:
        sizes: dict[tuple[Value, ...], Value] = {}  # of matrices, so their factors are not negative
        rewritten: Block = []
        for node in block:
            if isinstance(node, Alloc) and node.size.op == "mul":
                sizes[node.size.args] = node.size
            rewritten += _collapsed(node, sizes) if isinstance(node, For) and _is_flat(node) else [node]
        block[:] = rewritten
    return function


def _is_flat(outer: For) -> bool:
    """Whether the indices `i` and `j` serve only as `i * columns + j`."""
    if not (outer.body and isinstance(inner := outer.body[-1], For)):
        return False
    ahead = outer.body[:-1]
    if not all(isinstance(each, Value) and each.op in ("add", "mul") for each in ahead):
        return False
    if any(each.start is not ZERO or each.backwards or each.keeps_memory for each in (outer, inner)):
        return False
    if inner.stop is outer.index or inner.stop in ahead:
        return False
    parts: dict[Statement, str] = {outer.index: "i", inner.index: "j"}  # those that are less than the whole
    for node in walk([*ahead, *inner.body]):
        if not (found := sorted(parts[each] for each in node.operands if each in parts)):
            continue
        op = getattr(node, "op", "")
        if op == "mul" and found == ["i"] and inner.stop in node.operands:
            parts[node] = "row"
        elif op == "add" and found in (["row"], ["j"]):
            parts[node] = found[0]
        elif not (op == "add" and found == ["j", "row"]):
            return False
    return True


def _collapsed(outer: For, sizes: dict[tuple[Value, ...], Value]) -> Block:
    *ahead, inner = outer.body
    assert isinstance(inner, For)
    names = Rewriter()
    names.values[outer.index] = ZERO
    with builder.function_body() as body:
        count = sizes.get((outer.stop, inner.stop))
        count = ops.maximum(outer.stop, 0) * inner.stop if count is None else count
        with builder.loop(0, count) as names.values[inner.index]:
            names.block([*ahead, *inner.body])
    return body
