"""Sums of logarithms in a loop, kept as products so that the loop takes no logarithm.

Each lane has a product of its own. If a product is about to leave the range of normal numbers, its
logarithm is set aside and it starts again. A product of `1 + x` is held less one, which keeps small terms.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from copy import copy
from functools import cache
from typing import Any, NamedTuple

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.nodes import REAL, Block, Buffer, For, Function, Statement, Store, Value, walk
from minippl.compiler.passes.rewrite import Rewriter

# For log and for log1p: the empty product, and the open interval in which a product is kept.
EMPTY = {"log": 1.0, "log1p": 0.0}
_RANGE = {"log": (1e-290, 1e290), "log1p": (-0.5, 1e290)}


class Summand(NamedTuple):
    """A logarithm that serves only to be added, times a constant, by one store."""

    store: Store
    is_negated: bool
    factors: tuple[Value, ...]


def summed_logs(loop: For) -> dict[Value, Summand]:
    """Those that go to cells which the loop only adds to."""
    body, statements = loop.body, list(walk(loop.body))
    if not any(isinstance(each, Value) and each.op in EMPTY for each in statements):
        return {}
    additions = {each: None for each in statements if isinstance(each, Store) and each.adds}
    used = {buffer for each in statements if each not in additions for buffer in (*each.reads, *each.writes)}
    sums = [each for each in additions if each.buffer.kind == "cell" and each.buffer not in used]
    uses = Counter(operand for each in statements for operand in each.operands)
    blocks = [body, *(block for each in statements for block in each.blocks)]
    home: dict[Statement, int] = {each: id(block) for block in blocks for each in block}

    def logs(store: Store) -> Iterator[tuple[Value, Summand]]:
        pending = [(store.value, Summand(store, False, ()))]
        while pending:
            node, way = pending.pop()
            if uses[node] != 1 or home.get(node) != home[store] or node.type != REAL:
                continue
            negated = way._replace(is_negated=not way.is_negated)
            match node.op, node.args:
                case "log", _:
                    yield node, way
                case "log1p", (x,) if _is_non_negative(x):
                    yield node, way
                case "neg", (x,):
                    pending.append((x, negated))
                case "add" | "sub", (a, b):
                    pending += [(a, way), (b, way if node.op == "add" else negated)]
                case "mul", (a, b) if (a in home) != (b in home):
                    factor, x = (b, a) if a in home else (a, b)
                    pending.append((x, way._replace(factors=(*way.factors, factor))))

    return dict(each for store in sums for each in logs(store))


def _is_non_negative(x: Value) -> bool:
    """A guess, which costs only time if it is wrong."""
    if x.op == "mul":
        return x.args[0] is x.args[1] or any(map(_is_non_negative, x.args))
    return x.op in ("exp", "fabs") or (x.op == "select" and all(map(_is_non_negative, x.args[1:])))


def times(op: str, product: Value, x: Value, only_grows: bool = False) -> tuple[Value, Value]:
    """The product with one more factor, and whether it may be kept."""
    longer = product * x if op == "log" else ops.fma(product, 1 + x, x)
    least, most = _RANGE[op]
    return longer, (only_grows or longer > least) & (longer < most)


class _Multiplier(Rewriter):
    def __init__(self, logs: dict[Value, Summand]) -> None:
        super().__init__()
        self.cells = {log: (builder.cell(REAL, EMPTY[log.op]), builder.cell(REAL, 0.0)) for log in logs}

    def operation(self, node: Value, args: list[Value]) -> Any:
        if node.reads or node.op == "reserve":
            return super().operation(node, args)
        if node not in self.cells:  # unfolded, since an outlined loop sees only the values that it names
            return builder.compute(node.op, node.type, *args, data=node.data)
        (product, aside), log = self.cells[node], getattr(ops, node.op)
        before = builder.load(product)
        longer, is_kept = times(node.op, before, args[0])
        builder.store(product, 0, longer)
        with builder.when(ops.not_(is_kept)):
            builder.store(aside, 0, log(before) + log(args[0]), adds=True)
            builder.store(product, 0, EMPTY[node.op])
        return builder.const(0.0)


def with_products(loop: For) -> tuple[Block, For, Block]:
    """A loop that runs as scalars, and what goes before and after it. Nested loops see to their own."""
    nested = set(walk(each for each in walk(loop.body) if isinstance(each, For)))
    logs = {log: summand for log, summand in summed_logs(loop).items() if log not in nested}
    if not logs:
        return [], loop, []
    with builder.function_body() as before:
        multiplier = _Multiplier(logs)
    changed = copy(loop)
    with builder.function_body() as changed.body:
        multiplier.block(loop.body)
    with builder.function_body() as after:
        for log, (store, is_negated, factors) in logs.items():
            product, aside = map(builder.load, multiplier.cells[log])
            total = aside + getattr(ops, log.op)(product)
            scaled = math.prod(factors, start=-total if is_negated else total)
            builder.store(store.buffer, 0, ops.select(ops.eq(total, 0), 0.0, scaled), adds=True)
    return before, changed, after


@cache
def logarithms(op: str, count: int) -> Function:
    """`(values)` replaces each by its logarithm."""
    values = Buffer(REAL)
    with builder.function_body() as body, builder.loop(0, count) as i:
        builder.store(values, i, getattr(ops, op)(builder.load(values, i)))
    return Function(f"{op}s", [values], body)
