"""Sums that only go, times a constant, into another: `target += -0.5 * dot_self(x)`.

If their terms go straight to the target, then their loops are differentiated on the spot, with no tape.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from minippl.compiler.ir.builder import const, known
from minippl.compiler.ir.nodes import REAL, Alloc, Block, Buffer, Function, Statement, Store, Value, walk


def forward_sums(function: Function, target: Buffer) -> Function:
    """In place. A cell is left with just its first value."""
    statements = list(walk(function.body))
    uses = Counter(operand for each in statements for operand in each.operands)
    uses.update([function.result] if function.result is not None else [])
    accesses: dict[Buffer, list[Statement]] = defaultdict(list)
    home: dict[Statement, Block] = dict.fromkeys(function.body, function.body)
    for each in statements:
        home.update({inner: block for block in each.blocks for inner in block})
        for buffer in (*each.reads, *each.writes):
            accesses[buffer].append(each)

    def summed(store: Store) -> Iterator[tuple[float, Value]]:
        """The loads of cells that serve only this addition, each with its factor."""
        pending = [(1.0, store.value)]
        while pending:
            factor, node = pending.pop()
            if uses[node] != 1 or home.get(node) is not home[store]:
                continue
            if node.op in ("add", "sub", "neg"):
                pending += [(factor if node.op == "add" else -factor, node.args[-1])]
                pending += [(factor, each) for each in node.args[:-1]]
            elif node.op == "mul" and 0 < abs(known(node.args[1]) or 0) < math.inf:
                pending.append((factor * node.args[1].data, node.args[0]))
            elif node.op == "load" and node.data.kind == "cell":
                yield factor, node

    position = {each: i for i, each in enumerate(statements)}
    others = [position[each] for each in accesses[target] if not (isinstance(each, Store) and each.adds)]
    scaled: dict[Statement, Value] = {}
    for store in reversed(statements):  # so that a sum's own terms are looked at after it
        if not (isinstance(store, Store) and store.buffer is target and store.adds):
            continue
        for factor, load in summed(store):
            if len(found := accesses[load.data]) < 4 or found[-1] is not load:
                continue
            declaration, first, *additions, _ = found
            is_fresh = isinstance(declaration, Alloc) and home[declaration] is home[first] is home[load]
            is_unseen = not any(position[declaration] < each < position[store] for each in others)
            if is_fresh and is_unseen and all(isinstance(each, Store) and each.adds for each in additions):
                for each in additions:
                    assert isinstance(each, Store)
                    each.buffer = target
                    if factor != 1:
                        each.value = scaled[each] = Value("mul", REAL, (each.value, const(factor)))
                        uses[each.value], home[each.value] = 1, home[each]
    for block in {id(home[each]): home[each] for each in scaled}.values():
        block[:] = [one for each in block for one in ((scaled[each], each) if each in scaled else (each,))]
    return function
