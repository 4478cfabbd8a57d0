"""Tables of the costly values in a nest that only its inner loops change, such as `log(theta[j, k])`."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.nodes import REAL, Block, Check, For, Function, Statement, Value, walk
from minippl.compiler.passes.prune import Slices
from minippl.compiler.passes.rewrite import Rewriter

_COSTLY = {"exp", "log", "log1p", "pow", "libm"}
_DEEPEST_TABLE = 2


def tabulate(function: Function) -> Function:
    """In place. The checks of indices must have gone to the setup."""
    body: Block = []
    for node in function.body:
        if isinstance(node, For) and any(isinstance(each, For) for each in node.body):
            with builder.function_body() as ahead:
                _tabulate(node)
            body += ahead
        body.append(node)
    function.body = body
    return function


def _nests(loops: list[For], inside: set[Statement]) -> Iterator[list[For]]:
    """The loops that are sure to run as often in every iteration of the first, each after those around it."""
    for each in loops[-1].body:
        if isinstance(each, For) and inside.isdisjoint(each.operands):
            yield [*loops, each]
            if len(loops) < _DEEPEST_TABLE:
                yield from _nests([*loops, each], inside)


def _tabulate(outer: For) -> None:
    statements = list(walk(outer.body))
    if any(isinstance(each, Check) and each.fatal for each in statements):
        return  # it may guard an index
    indices = {each.index for each in statements if isinstance(each, For)}
    inside, written = {*statements, *indices, outer.index}, {b for each in statements for b in each.writes}
    varying, costly = {outer.index, *written}, set[Value]()
    for each in statements:
        if isinstance(each, Value) and each.op != "reserve" and varying.isdisjoint((*each.args, *each.reads)):
            if each.op in _COSTLY or not costly.isdisjoint(each.args):
                costly.add(each)
        else:
            varying.add(each)
    used = {operand for each in statements if each in varying for operand in each.operands}
    wanted = {each for each in used & costly if each.type == REAL}
    nests = list(_nests([outer], inside)) if wanted else []
    # All are filled before any is read, since an inner one is made from the statements around it.
    for (_, *loops), tables in [(each, _filled(each, wanted)) for each in nests]:
        for value, table in tables.items():
            with builder.function_body() as steps:
                position = table.position(*(each.index - each.start for each in loops))
            place = loops[-1].body.index(value)
            loops[-1].body[place:place] = steps
            value.op, value.args, value.data = "load", (position,), table.buffer


def _filled(nest: list[For], wanted: set[Value]) -> dict[Value, Stored]:
    outer, *loops = nest
    values = [each for each in loops[-1].body if isinstance(each, Value) and each in wanted]
    if not values:
        return {}
    steps = [each for loop in nest for each in loop.body if isinstance(each, Value)]
    needed = Slices(list(steps)).backward(values)
    runs = outer.start < outer.stop
    shape = [ops.select(runs, ops.maximum(each.stop - each.start, 0), 0) for each in loops]
    tables = {each: Stored(builder.allocate(REAL, prod(shape), "table"), shape) for each in values}
    names = Rewriter()
    with arrays.loops(shape) as position:
        names.values.update({each.index: each.start + i for each, i in zip(loops, position, strict=True)})
        names.block([each for each in steps if each in needed])
        for value, table in tables.items():
            table[position] = names.value(value)
    return tables
