"""Sums of logarithms in a vector loop, kept as products so that the loop takes no logarithm.

Each lane multiplies its arguments together. If a product is about to leave the range of normal numbers, its
logarithm is set aside and it starts again. A product of `1 + x` is held less one, which keeps small terms.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.nodes import INT, REAL, Block, Buffer, Function, Statement, Store, Value, walk

# For log and for log1p: the empty product, and the open interval in which a product is kept.
EMPTY = {"log": 1.0, "log1p": 0.0}
_RANGE = {"log": (1e-290, 1e290), "log1p": (-0.5, 1e290)}


class Summand(NamedTuple):
    """A logarithm that serves only to be added, times a constant, by one store."""

    store: Store
    is_negated: bool
    factors: tuple[Value, ...]


def summed_logs(body: Block, sums: list[Store], inner: set[Value]) -> dict[Value, Summand]:
    """`sums` add to places that the loop does not read, and `inner` are the values that it computes."""
    statements = list(walk(body))
    if not any(isinstance(each, Value) and each.op in EMPTY for each in statements):
        return {}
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
                case "mul", (a, b) if (a in inner) != (b in inner):
                    factor, x = (b, a) if a in inner else (a, b)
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


@cache
def log_of_product(op: str) -> Function:
    """`(values, count)` gives the sum of their logarithms."""
    values, count, log = Buffer(REAL), Value("param", INT), getattr(ops, op)
    with builder.function_body() as body:
        total, product = builder.cell(REAL, 0.0), builder.cell(REAL, EMPTY[op])
        with builder.loop(0, count) as i:
            x = builder.load(values, i)
            longer, is_kept = times(op, builder.load(product), x)
            builder.store(product, 0, ops.select(is_kept, longer, builder.load(product)))
            with builder.when(ops.not_(is_kept)):
                builder.store(total, 0, log(x), adds=True)
        result = builder.load(total) + log(builder.load(product))
    return Function(f"{op}_of_product", [values, count], body, result)
