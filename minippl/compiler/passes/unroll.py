"""Writing out short loops of known length, so that small arrays live in registers.

It trades compile time for speed, so only code that runs many times in one evaluation asks for it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from minippl.compiler.ir import builder
from minippl.compiler.ir.builder import const, known
from minippl.compiler.ir.nodes import Alloc, Block, Buffer, For, Statement, Store, Value, walk
from minippl.compiler.passes.rewrite import Duplicator, Rewriter

_MOST_STATEMENTS = 2000  # that one loop may become
_MOST_CELLS = 64  # that one array may become


@contextmanager
def unrolled() -> Iterator[None]:
    """Treat what is emitted inside. Its results must go to buffers declared outside."""
    with builder.block() as body:
        yield
    body = _Unroller().nested(body)
    _Splitter(body).block(body)


class _Unroller(Duplicator):
    def statement(self, node: Statement) -> None:
        if not (isinstance(node, For) and self._unroll(node)):
            super().statement(node)

    def _unroll(self, loop: For) -> bool:
        start, stop = known(self.value(loop.start)), known(self.value(loop.stop))
        if start is None or stop is None or stop - start > _MOST_CELLS:
            return False
        indices = range(start, stop)[:: -1 if loop.backwards else 1]
        with builder.block():
            self.values[loop.index] = const(stop - 1)
            size = sum(1 for _ in walk(self.nested(loop.body, repeats=True)))
        if size * len(indices) > _MOST_STATEMENTS:
            return False
        for index in indices:
            self.values[loop.index] = const(index)
            self.block(loop.body)
        return True


class _Splitter(Rewriter):
    """Gives a cell to each element of the small arrays that are only ever indexed by constants."""

    def __init__(self, body: Block) -> None:
        super().__init__()
        self.sizes: dict[Buffer, int] = {}
        self.cells: dict[Buffer, list[Buffer]] = {}
        for node in walk(body):
            if isinstance(node, Alloc) and not node.again:
                if node.buffer.kind == "array" and 0 < (known(node.size) or 0) <= _MOST_CELLS:
                    self.sizes[node.buffer] = known(node.size)
                continue
            is_load = isinstance(node, Value) and node.op == "load"
            index = known(node.operands[0]) if is_load or isinstance(node, Store) else None
            for buffer in self.sizes.keys() & {*node.reads, *node.writes}:
                if index is None or not 0 <= index < self.sizes[buffer]:
                    del self.sizes[buffer]

    def statement(self, node: Statement) -> None:
        if isinstance(node, Alloc) and node.buffer in self.sizes:
            self.cells[node.buffer] = [builder.cell(node.buffer.type) for _ in range(self.sizes[node.buffer])]
        elif isinstance(node, Store) and node.buffer in self.sizes:
            builder.store(self.cells[node.buffer][node.index.data], 0, self.value(node.value), node.adds)
        elif isinstance(node, Value) and node.reads and node.data in self.sizes:
            self.values[node] = builder.load(self.cells[node.data][node.args[0].data])
        else:
            super().statement(node)
