"""Splitting a function in two: what depends on data alone runs once, when the data are bound."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ONE, ZERO, const, convert
from minippl.compiler.ir.nodes import (
    CONTEXT,
    OUTPUT,
    REAL,
    REASON,
    Alloc,
    Block,
    Buffer,
    Check,
    For,
    Function,
    If,
    Print,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.hoist import sum_of, terms
from minippl.compiler.passes.prune import Slices, has_effect, needed_by, prune
from minippl.compiler.passes.rewrite import Rewriter

_COSTLY = {"exp", "log", "log1p", "pow", "libm", "div", "sqrt", "quotient"}
_DEEPEST_TABLE = 2


class Stages(NamedTuple):
    """`setup` exports, in order, what `main` captures under the names in `handed`."""

    setup: Function
    main: Function
    handed: list[Value | Buffer]


def settled_captures(stages: Stages) -> set[Value | Buffer]:
    """What the main function takes from the data and the setup, and does not change."""
    return set(stages.main.captures()) - {buffer for each in walk(stages.main.body) for buffer in each.writes}


@contextmanager
def in_setup(stages: Stages) -> Iterator[Rewriter]:
    """Emit at the end of the setup. The rewriter knows what the main function's captures are there."""
    names = Rewriter(keeps_partials=False)
    names.values.update(zip(stages.handed, stages.setup.exports, strict=True))  # type: ignore[arg-type]
    with builder.function_body() as body:
        yield names
    stages.setup.body += body


def hand_over(stages: Stages, node: Value | Buffer) -> Any:
    """The name under which the main function captures something more of the setup's."""
    stages.setup.exports.append(node)
    stages.handed.append(Value("param", node.type) if isinstance(node, Value) else node)
    return stages.handed[-1]


def dependents(body: Block, sources: Iterable[Any]) -> set[Any]:
    return Slices(body).forward(sources)


def split(function: Function, sums: Sequence[Buffer] = (), moves_rejections: bool = True) -> Stages:
    """`sums` are cells that are added to and read only at the end; their constant terms move too."""
    body = function.body
    dynamic = dependents(body, [CONTEXT, *function.parameters, *sums])
    effects = [each for each in walk(body) if has_effect(each)]
    early = [each for each in effects if each not in dynamic and _can_move(each, moves_rejections)]
    with builder.function_body():
        constants = _split_sums(body, sums, dynamic)
    late = [*(set(effects) - set(early)), CONTEXT, *function.parameters, function.result]
    late = [each for each in late if each is not None]
    tables = _tables(body, dynamic)
    handed, needed = _handed(body, late, dynamic, tables)
    tables = {value: loops for value, loops in tables.items() if value in needed}

    shapes = [each for loops in tables.values() for loop in loops for each in loop.operands]
    first = _Setup(needed_by(body, [*early, *constants, *handed, *tables, *shapes]), tables)
    setup = first.function(Function("setup", [], body, None, handed))
    setup.exports += [table.buffer for table in first.tables.values()]
    setup.is_cold = setup.keeps_memory = True

    second = _Main(
        needed - set(handed), tables, {value: table.buffer for value, table in first.tables.items()}
    )
    captured = [*second.capture(handed), *second.buffers.values()]
    return Stages(prune(setup), prune(second.function(function)), captured)


def _can_move(effect: Statement, moves_rejections: bool) -> bool:
    if isinstance(effect, Print):
        return effect.channel == REASON or (moves_rejections and effect.channel != OUTPUT)
    return moves_rejections or (isinstance(effect, Check) and effect.fatal)


def _split_sums(body: Block, sums: Sequence[Buffer], dynamic: set[Any]) -> list[Buffer]:
    """Gather each sum's constant terms in a cell of their own, which is added once at the end."""
    constants = {each: Buffer(REAL, "constant", "cell") for each in sums}
    last = max(
        (i for i, top in enumerate(body) for each in walk([top]) if _adds_to(each, sums)), default=None
    )
    if last is None:
        return []
    for total, constant in constants.items():
        value = Value("load", REAL, (ZERO,), constant)
        body[last + 1 : last + 1] = [value, Store(total, ZERO, value, adds=True)]
    final = set(body[last + 1 :])

    def visit(block: Block) -> None:
        rewritten: Block = []
        for node in block:
            if isinstance(node, Store) and _adds_to(node, sums) and node not in final:
                signed = list(terms(node.value))
                with builder.block(rewritten):
                    for cell, is_dynamic in ((constants[node.buffer], False), (node.buffer, True)):
                        start = len(rewritten)
                        builder.store(
                            cell,
                            0,
                            sum_of([each for each in signed if (each[1] in dynamic) == is_dynamic]),
                            True,
                        )
                        dynamic.update(rewritten[start:] if is_dynamic else ())
                continue
            rewritten.append(node)
            if node not in dynamic:
                for inner in node.blocks:
                    visit(inner)
        block[:] = rewritten

    visit(body)
    body[:0] = [
        each for cell in constants.values() for each in (Alloc(cell, ONE), Store(cell, ZERO, const(0.0)))
    ]
    return list(constants.values())


def _adds_to(node: Statement, sums: Sequence[Buffer]) -> bool:
    return isinstance(node, Store) and node.adds and node.buffer in sums


def _tables(body: Block, dynamic: set[Any]) -> dict[Value, list[For]]:
    """Costly values inside rectangular loops that are worth working out once, each with its loops."""
    inner = {each for top in body for block in top.blocks for each in walk(block)}
    wanted = {operand for each in inner if each in dynamic for operand in each.operands}
    tables: dict[Value, list[For]] = {}
    costly: set[Value] = set()

    def visit(block: Block, loops: list[For]) -> None:
        for node in block:
            if node in dynamic:
                continue
            if isinstance(node, Value) and loops:
                is_computed = node.op == "load" and node.data.kind == "cell" and node.type == REAL
                is_selected = node.op == "load" and node.data.is_selection
                if node.op in _COSTLY or is_computed or is_selected or not costly.isdisjoint(node.args):
                    costly.add(node)
                    if node in wanted:
                        tables[node] = loops
            elif isinstance(node, For) and len(loops) < _DEEPEST_TABLE:
                is_rectangular = all(each not in inner and each.op != "index" for each in node.operands)
                if is_rectangular:
                    visit(node.body, [*loops, node])
            elif isinstance(node, If) and loops:
                for arm in node.blocks:
                    visit(arm, loops)

    visit(body, [])
    return tables


def _handed(
    body: Block, wanted: list[Any], dynamic: set[Any], tables: dict[Value, list[For]]
) -> tuple[list[Any], set[Any]]:
    """What the main function takes from the setup, and the statements that it needs."""
    offered: dict[Any, None] = {}
    last_write: dict[Buffer, int] = {}
    for position, top in enumerate(body):
        node = top.buffer if isinstance(top, Alloc) and top.buffer.kind != "cell" else top
        if isinstance(node, Value | Buffer) and node not in dynamic:
            offered[node] = None
        last_write.update({buffer: position for each in walk([top]) for buffer in each.writes})
    while True:
        needed = needed_by(body, wanted, [*offered, *tables])
        loops = [loop for value in tables if value in needed for loop in tables[value]]
        needed = needed_by(body, [*wanted, *loops], [*offered, *tables]) if loops else needed
        # An array that is read before its last write has to be built again in step with its readers.
        unfinished = {
            buffer
            for position, top in enumerate(body)
            for each in walk([top])
            if each in needed and each not in offered and each not in tables
            for buffer in each.reads
            if buffer in offered and last_write[buffer] >= position
        }
        if not unfinished:
            return [each for each in offered if each in needed], needed
        offered = {each: None for each in offered if each not in unfinished}


def _table_of(rewriter: Rewriter, loops: list[For]) -> tuple[list[Any], tuple[Any, ...]]:
    """The shape of a table, and the position in it of the present iteration."""
    starts = [rewriter.value(loop.start) for loop in loops]
    shape = [
        ops.maximum(rewriter.value(loop.stop) - start, 0) for loop, start in zip(loops, starts, strict=True)
    ]
    return shape, tuple(rewriter.value(loop.index) - start for loop, start in zip(loops, starts, strict=True))


class _Setup(Rewriter):
    def __init__(self, needed: set[Any], loops: dict[Value, list[For]]) -> None:
        super().__init__(keeps_partials=False)
        self.needed, self.loops = needed, loops
        self.tables: dict[Value, Stored] = {}

    def statement(self, node: Statement) -> None:
        if node not in self.needed:
            return
        for value, loops in self.loops.items():
            if loops[0] is node:
                shape = [ops.maximum(self.value(each.stop) - self.value(each.start), 0) for each in loops]
                self.tables[value] = arrays.empty(*shape, type=value.type)
        super().statement(node)
        if isinstance(node, Value) and node in self.tables:
            self.tables[node][_table_of(self, self.loops[node])[1]] = self.value(node)


class _Main(Rewriter):
    def __init__(self, needed: set[Any], loops: dict[Value, list[For]], buffers: dict[Value, Buffer]) -> None:
        super().__init__()
        self.needed, self.loops, self.buffers = needed, loops, buffers

    def statement(self, node: Statement) -> None:
        if isinstance(node, Value) and node in self.loops:
            shape, position = _table_of(self, self.loops[node])
            self.values[node] = convert(Stored(self.buffers[node], shape)[position], node.type)
        elif node in self.needed:
            super().statement(node)
