"""A quick proof that every element of every unknown is read, which saves compiling the ground graph.

It follows the plated graph back from some factors, through rectangular loops and whole arrays alone.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.nodes import INT, Alloc, Buffer, Call, Factor, For, If, Statement, Value, walk
from minippl.compiler.passes.prune import needed_by
from minippl.graph.plated import FactorGraph
from minippl.runtime.binding import Binding

_OPERATIONS: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "lt", "le", "eq", "ne", "xor")},
    **{"and": operator.and_, "or": operator.or_, "select": np.where, "convert": lambda x: x * 1},
}
_MOST_POSITIONS = 2**24


class _Unclear(Exception):
    """Only the ground graph can tell."""


def reads_every_element(model: Binding, graph: FactorGraph, factors: Sequence[Factor]) -> bool:
    """Whether these factors do, or else the priors of the unknowns that they read whole, and so on."""
    coverage, sizes = _Coverage(model, graph), {each.name: math.prod(each.shape) for each in model.unknowns}
    if max(sizes.values(), default=0) > 1:
        coverage.follow(list(factors))
    unsettled = {graph.variables[name].buffer: size for name, size in sizes.items() if size}
    unsettled = {buffer: size for buffer, size in unsettled.items() if buffer not in coverage.whole}
    return all(size == 1 for size in unsettled.values()) and coverage.mention(factors, set(unsettled))


class _Coverage:
    def __init__(self, model: Binding, graph: FactorGraph) -> None:
        self.model, self.graph = model, graph
        self.whole: set[Buffer] = set()
        self._read: dict[Buffer, np.ndarray] = {}
        self._sources: dict[Buffer, list[Statement]] = defaultdict(list)
        self._sizes: dict[Buffer, Value] = {}
        for node in walk(graph.body):
            stated = graph.stated_by(node) if isinstance(node, Factor) else None
            for buffer in [stated] if stated else node.writes:
                self._sources[buffer].append(node)
            if isinstance(node, Alloc) and not node.again:
                self._sizes[node.buffer] = node.size

    def mention(self, factors: Sequence[Statement], scalars: set[Buffer]) -> bool:
        """Whether the factors may read these. To miss that a scalar is barren costs next to nothing."""
        wanted, count = set(factors), 0
        while scalars and len(wanted) > count:
            count, needed = len(wanted), needed_by(self.graph.body, wanted)
            wanted.update(
                prior for each in needed & self.graph.by_buffer.keys() for prior in self._sources[each]
            )
            scalars = scalars - needed
        return not scalars

    def follow(self, pending: list[Statement]) -> None:
        seen = set[Statement]()
        while pending:
            node = pending.pop()
            if node in seen or not (isinstance(node, Factor) or node in self.graph.varying):
                continue
            seen.add(node)
            try:
                indices = self._instances(node)
                for buffer, positions in self._positions(node, indices):
                    pending += self._sources[buffer] if self._completes(buffer, positions) else ()
            except _Unclear:
                continue
            pending += [
                *node.operands,
                *(value for each in self.graph.around[node] for value in each.operands),
            ]

    def _instances(self, node: Statement) -> dict[Value, np.ndarray]:
        """The loops' indices, each along an axis of its own."""
        indices: dict[Value, np.ndarray] = {}
        for outer, inner in zip(self.graph.around[node], (*self.graph.around[node][1:], node), strict=False):
            if isinstance(outer, For):
                start, stop = (self._scalar(each) for each in outer.operands)
                indices[outer.index] = np.arange(start, stop).reshape(-1, *[1] * len(indices))
                is_run = start < stop
            elif isinstance(outer, If) and outer not in self.graph.varying:
                is_run = bool(self._scalar(outer.condition)) == (inner in outer.then)
            else:
                is_run = True
            if not is_run:
                raise _Unclear
        return indices

    def _positions(
        self, node: Statement, indices: dict[Value, np.ndarray]
    ) -> Iterable[tuple[Buffer, np.ndarray | None]]:
        """What a statement reads. None stands for any element, as the unknowns decide."""
        views = (
            [each for each in node.arguments if isinstance(each, Stored)]
            if isinstance(node, Call | Factor)
            else []
        )
        if isinstance(node, Value) and node.op == "load":
            views = [Stored(node.data, (), node.args[0])]
        for view in (
            each for each in views if each.buffer in self.graph.varying and each.buffer not in self.whole
        ):
            is_output = isinstance(node, Call) and view.buffer in node.outputs
            if is_output or not self.graph.varying.isdisjoint((view.offset, *view.shape)):
                yield view.buffer, None
                continue
            positions = self._number(view.offset, indices)
            for size, stride in zip(view.shape, view.strides, strict=True):
                positions = _sum(positions[..., None], np.arange(self._scalar(size)) * self._scalar(stride))
            yield view.buffer, positions

    def _completes(self, buffer: Buffer, positions: np.ndarray | None) -> bool:
        if positions is not None and buffer.kind != "cell":
            if buffer not in self._read:
                self._read[buffer] = np.zeros(self._size(buffer), bool)
            read = self._read[buffer]
            read[positions[(positions >= 0) & (positions < len(read))]] = True
            if not read.all():
                return False
        self.whole.add(buffer)
        return True

    def _size(self, buffer: Buffer) -> int:
        if variable := self.graph.by_buffer.get(buffer):
            return math.prod(self.model.shapes[variable.name])
        if buffer not in self._sizes:
            raise _Unclear
        return max(self._scalar(self._sizes[buffer]), 0)

    def _scalar(self, value: Value) -> int:
        return int(self._number(value, {}))

    def _number(self, value: Value, indices: dict[Value, np.ndarray]) -> np.ndarray:
        if value in indices:
            return indices[value]
        if value.op == "const" or (value.type == INT and value in self.model.environment):
            return np.asarray(self.model.number(value) if value.type == INT else value.data)
        if value.op == "load":
            return np.asarray(
                np.take(self._data(value.data), self._number(value.args[0], indices), mode="clip")
            )
        if value.op not in _OPERATIONS:
            raise _Unclear
        operands = [self._number(each, indices) for each in value.args]
        _require_small(operands)
        return np.asarray(_OPERATIONS[value.op](*operands))

    def _data(self, buffer: Buffer) -> np.ndarray:
        """The first variable in a buffer is all of it, and later ones are views."""
        views = (each for each in self.model.lowered.constants.values() if isinstance(each, Stored))
        view = next(
            (each for each in views if each.buffer is buffer and buffer in self.model.environment), None
        )
        if view is not None and (found := self.model.array(view)).size:
            return found
        raise _Unclear


def _sum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    _require_small([a, b])
    return np.asarray(a + b)


def _require_small(operands: list[np.ndarray]) -> None:
    if math.prod(np.broadcast_shapes(*(each.shape for each in operands))) > _MOST_POSITIONS:
        raise _Unclear
