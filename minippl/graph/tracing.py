"""Following, while a model runs, which values come from chosen elements."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ZERO, known
from minippl.compiler.ir.calls import leaves
from minippl.compiler.ir.nodes import (
    INT,
    Alloc,
    Block,
    Buffer,
    Call,
    Factor,
    For,
    If,
    Loop,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.rewrite import Rewriter, reemit
from minippl.compiler.passes.staging import dependents
from minippl.lowering.terms import Collector, Term

DERIVED = -1


class Marks(Collector):
    """Leaves an empty `Factor` for each instance of a term that `wanted` picks, and adds nothing up."""

    def __init__(self, wanted: Callable[[Term], bool]) -> None:
        super().__init__()
        self.wanted = wanted

    def bare(self, term: Term, value: Any) -> None:
        pass

    def density(self, term: Term, arguments: Sequence[Any]) -> None:
        if self.wanted(term):
            super().density(term, arguments)

    def instance(self, term: Term, arguments: Sequence[Any], check: Callable[[], None]) -> None:
        builder.emit(Factor(term, list(arguments), []))

    def user_density(self, term: Term, arguments: Sequence[Any], lower_body: Callable[[], None]) -> None:
        if self.wanted(term):
            builder.emit(Factor(term, list(leaves(tuple(arguments))), []))
            lower_body()


class _Shadow(NamedTuple):
    elements: Buffer  # the tag of each
    size: Buffer
    common: Buffer  # a tag that all of them have as well


class Tracer(Rewriter):
    """Emits a block again, with an int, the tag, beside every value.

    `roots` give the tag of each element of some buffers. A copy of an element keeps its tag, what is computed
    from tagged values gets their `join`, and all else has 0. What a tagged condition could have written
    counts as computed from it. Subclasses say what happens at each `Factor`.
    """

    def __init__(self, body: Block, roots: Mapping[Buffer, Callable[[Any], Any]]) -> None:
        super().__init__(keeps_partials=False)
        self.roots, self.reached = roots, dependents(body, roots)
        self.tags: dict[Value, Any] = {}
        self.shadows: dict[Buffer, _Shadow] = {}
        self.control: Any = ZERO  # the tag of the conditions that led here

    def factor(self, node: Factor) -> None:
        raise NotImplementedError

    def join(self, a: Any, b: Any) -> Any:
        either = b if known(a) == 0 else a if known(b) == 0 else a | b
        return ops.select(ops.eq(either, 0), 0, DERIVED)

    def joined(self, arguments: Sequence[Value | Stored]) -> Any:
        """The join of the control and of every element of these arguments."""
        found = [self.control]
        for each in arguments:
            if isinstance(each, Value):
                found.append(self.tag(each))
            elif each.buffer in self.reached:
                cell, tags = builder.cell(INT, 0), self.tags_of(each)
                with arrays.loops(tags.shape) as indices:
                    builder.store(cell, 0, self.join(builder.load(cell), tags.at(*indices)))
                found.append(builder.load(cell))
            if isinstance(each, Stored):
                found += map(self.tag, (each.offset, *each.shape))
        return reduce(self.join, found)

    def tag(self, value: Value) -> Any:
        return self.tags.get(value, ZERO)

    def tags_of(self, argument: Value | Stored) -> Any:
        """The tag of a scalar, or the lazy array of the tags of an array."""
        if isinstance(argument, Value):
            return self.tag(argument)
        view, place = self.argument(argument), self.tag(argument.offset)
        return arrays.Array(
            view.shape, lambda *i: self._also(self.tag_at(view.buffer, view.position(*i)), place), INT
        )

    def tag_at(self, buffer: Buffer, index: Any) -> Any:
        if buffer in self.roots:
            return self.roots[buffer](index)
        shadow = self.shadows.get(buffer)
        if shadow is None:
            return ZERO
        own = builder.load(shadow.elements, index)
        return own if buffer.kind == "cell" else self._also(own, builder.load(shadow.common))

    def _also(self, tag: Any, other: Any) -> Any:
        other = self.join(other, ZERO)
        return tag if known(other) == 0 else ops.select(ops.eq(other, 0), tag, self.join(tag, other))

    def statement(self, node: Statement) -> None:
        if isinstance(node, Factor):
            self.factor(node)
        elif isinstance(node, If) and self.value(node.condition).op != "const":
            with self._controlled(node, self.tag(node.condition)):
                super().statement(node)
        elif isinstance(node, For):
            self.tags[node.index] = self.join(self.tag(node.start), self.tag(node.stop))
            with self._controlled(node, self.tags[node.index]):
                super().statement(node)
        elif isinstance(node, Loop) and node.again in self.shadows:
            self._loop(node)
        elif isinstance(node, Call):
            tag = self.joined(node.arguments)
            self.call(node, tag)
            if node.result in self.shadows:
                builder.store(self.shadows[node.result].elements, 0, tag)
            for buffer in node.outputs:
                self._spoil(buffer, tag)
        else:
            super().statement(node)
            if isinstance(node, Value):
                self.tags[node] = self._tag_of_operation(node)
            elif isinstance(node, Alloc) and node.buffer in self.reached:
                self._allocate(node)
            elif isinstance(node, Store) and node.buffer in self.shadows:
                self._store(node)

    def call(self, node: Call, tag: Any) -> None:
        super().statement(node)

    def repeats(self, node: Loop, tag: Any) -> None:
        """Comes at the end of a loop's body, with the tag of its condition."""

    def _tag_of_operation(self, node: Value) -> Any:
        tags = [self.tag(each) for each in node.args]
        if node.op == "load":
            return self._also(self.tag_at(node.data, self.value(node.args[0])), tags[0])
        if node.op in ("convert", "partials"):
            return tags[0]
        if node.op == "select":
            return self._also(ops.select(self.value(node.args[0]), tags[1], tags[2]), tags[0])
        return reduce(self.join, tags, ZERO)

    def _allocate(self, node: Alloc) -> None:
        if node.buffer.kind == "cell":
            cell = builder.cell(INT, 0)
            self.shadows[node.buffer] = _Shadow(cell, cell, cell)
            return
        if not node.again:
            self.shadows[node.buffer] = _Shadow(Buffer(INT, "tags"), builder.cell(INT), builder.cell(INT))
        shadow, size = self.shadows[node.buffer], self.value(node.size)
        builder.emit(Alloc(shadow.elements, size, node.again, node.place))
        Stored(shadow.elements, [size])[:] = 0
        builder.store(shadow.size, 0, size)
        builder.store(shadow.common, 0, self.join(self.tag(node.size), ZERO))

    def _store(self, node: Store) -> None:
        elements, index = self.shadows[node.buffer].elements, self.value(node.index)
        tag = self._also(self.tag(node.value), self.control)
        builder.store(elements, index, self.join(builder.load(elements, index), tag) if node.adds else tag)
        self._spoil(node.buffer, self.tag(node.index))

    def _spoil(self, buffer: Buffer, tag: Any) -> None:
        if buffer in self.shadows and known(tag) != 0:
            common = self.shadows[buffer].common
            builder.store(common, 0, self._also(builder.load(common), tag))

    def _loop(self, node: Loop) -> None:
        outer, condition = self.control, builder.cell(INT, 0)
        with builder.block(repeats=True) as body:
            self.control = self.join(outer, builder.load(condition))
            self.block(node.body)
            tag = self.join(builder.load(condition), self.tag_at(node.again, ZERO))
            builder.store(condition, 0, tag)
            self.repeats(node, tag)
        self.control = outer
        builder.emit(Loop(node.again, body, node.keeps_memory))
        self._spoil_writes(node, builder.load(condition))

    @contextmanager
    def _controlled(self, node: Statement, tag: Any) -> Iterator[None]:
        outer, self.control = self.control, self.join(self.control, tag)
        yield
        self.control = outer
        self._spoil_writes(node, tag)

    def _spoil_writes(self, node: Statement, tag: Any) -> None:
        if known(tag) == 0:
            return
        inside = list(walk([node]))
        inner: set[Any] = {*inside, *(each.index for each in inside if isinstance(each, For))}
        inner |= {each.buffer for each in inside if isinstance(each, Alloc) and not each.again}
        with builder.when(ops.ne(tag, 0)):
            for each in inside:
                for buffer in (b for b in each.writes if b in self.shadows and b not in inner):
                    index = self._outside(each.index, inner) if isinstance(each, Store) else None
                    if index is None or buffer.kind == "cell":
                        self._spoil(buffer, tag)
                        continue
                    shadow = self.shadows[buffer]
                    with builder.when((index >= 0) & (index < builder.load(shadow.size))):
                        builder.store(
                            shadow.elements, index, self.join(builder.load(shadow.elements, index), tag)
                        )

    def _outside(self, index: Value, inner: set[Any]) -> Any:
        """An index of a nested block, if it can be worked out without entering the block."""
        if index not in inner:
            return self.value(index) if known(self.tag(index)) == 0 else None
        arguments = [self._outside(each, inner) for each in index.args]
        is_plain = index.op in ("add", "sub", "mul") and all(each is not None for each in arguments)
        return reemit(index, arguments) if is_plain else None
