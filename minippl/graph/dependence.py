"""Which units of one unknown each statement of the joint depends on: its *scope*.

A scope refers to values of the IR, such as the index with which the unknown was loaded, so one analysis
serves every instance of a statement. Whatever is unclear has the scope `EVERY`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Final, Literal, NamedTuple

from minippl.compiler.ir.builder import ZERO
from minippl.compiler.ir.nodes import (
    Argument,
    Buffer,
    Call,
    Check,
    Factor,
    For,
    Function,
    Loop,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.graph.plated import FactorGraph, Rows, Variable

UNIT, POSITION = -1, -2
_MOST_REFERENCES = 8
_MOST_ROUNDS = 30


class Reference(NamedTuple):
    """`value` is the unit, or a position in it, or else a load whose scope has it in this slot."""

    value: Any
    slot: int = UNIT


Scope = tuple[Reference, ...]
EVERY: Scope = (Reference(None),)


def union(*groups: Iterable[Reference]) -> Scope:
    found = tuple(dict.fromkeys(each for group in groups for each in group))
    return EVERY if len(found) > _MOST_REFERENCES or EVERY[0] in found else found


class Shared(NamedTuple):
    """All elements of the buffer have this scope, which stays the same while it lives."""

    scope: Scope


ALIGNED: Final = "aligned"  # each element of the buffer depends on the unit of the same number alone


class PerElement(NamedTuple):
    """The scope of each element is kept beside it as the program runs.

    `writes` gives, for each store, the first slot that it fills and the references that go there.
    """

    width: int
    writes: dict[Statement, tuple[int, Scope]]


Summary = Shared | PerElement | Literal["aligned"]


class _Write(NamedTuple):
    node: Statement
    scope: Scope
    is_plain: bool  # a store whose place and occurrence do not depend on the unknown


class Dependence:
    """`sinks` are the statements through which the unknown reaches the density: terms and checks."""

    def __init__(self, graph: FactorGraph, variable: Variable) -> None:
        self.graph, self.variable = graph, variable
        self.buffers: dict[Buffer, Summary] = {}
        reached = graph.in_order(
            each for each in graph.slices.forward([variable.buffer]) if each in graph.around
        )
        for round in range(_MOST_ROUNDS + len(graph.position)):
            self._scopes: dict[Statement, Scope] = {}
            self.sinks: dict[Statement, Scope] = {}
            self.controlled: set[Statement] = set()  # whether these run depends on the unknown
            self.loads: list[tuple[Value, Reference]] = []  # of the unknown itself
            self._writes: dict[Buffer, list[_Write]] = defaultdict(list)
            self._visit(reached)
            found = {
                buffer: self._summarise(buffer, writes, gives_up=round >= _MOST_ROUNDS)
                for buffer, writes in self._writes.items()
            }
            if found == self.buffers:
                break
            self.buffers = found

    def of(self, node: Argument) -> Scope:
        """Of a value, or of all the elements of an array."""
        if isinstance(node, Value):
            return self._scopes.get(node, ())
        layout = (self.of(each) for each in (node.offset, *node.shape, *node.strides))
        if node.buffer is not self.variable.buffer:
            return union(self._whole(node.buffer), *layout)
        row = self.variable.row_at(node.offset) if self.variable.is_unit(node) else None
        return self._narrowed(EVERY if row is None or any(layout) else (Reference(row),))

    @property
    def dependents(self) -> list[Statement]:
        """The values, branches and loops that have a scope."""
        return [node for node, scope in self._scopes.items() if scope]

    @property
    def is_entangled(self) -> bool:
        """Whether some term may depend on all units, so that they can change only one at a time."""
        return self.variable.is_single or EVERY in self.sinks.values()

    @property
    def is_independent(self) -> bool:
        """Whether no term depends on two units."""
        return all(len(each) == 1 and each != EVERY for each in self.sinks.values())

    @property
    def is_by_rows(self) -> bool:
        return isinstance(self.variable, Rows)

    def decides(self, node: Statement, buffer: Buffer) -> Scope:
        """The scope of the branches and loops that lie between a buffer's declaration and a statement."""
        return union(*(self._scopes.get(each, ()) for each in self.graph.between(buffer, node)))

    def _narrowed(self, scope: Scope) -> Scope:
        return (Reference(ZERO),) if scope and self.variable.is_single else scope

    def _whole(self, buffer: Buffer) -> Scope:
        summary = self.buffers.get(buffer)
        return () if summary is None else summary.scope if isinstance(summary, Shared) else EVERY

    def _visit(self, reached: list[Statement]) -> None:
        controls: dict[Statement, Scope] = {}  # of what is in each compound statement
        for node in reached:
            around = self.graph.around[node]
            control = controls.get(around[-1], ()) if around else ()
            if control:
                self.controlled.add(node)
            if isinstance(node, Value):
                if scope := self._value(node):
                    self._scopes[node] = self._narrowed(scope)
            elif isinstance(node, Factor):
                controls[node] = control
            elif node.blocks:
                deciding = [self._whole(node.again)] if isinstance(node, Loop) else []
                scope = self.seen_from(node, union(*deciding, *map(self.of, node.operands)))
                self._scopes[node], controls[node] = scope, union(control, scope)
                if isinstance(node, For):
                    self._scopes[node.index] = scope
            else:
                self._effect(node, control)

    def seen_from(self, node: Statement, scope: Scope) -> Scope:
        """Without those that are computed later, and so cannot have reached this statement."""
        return tuple(each for each in scope if self.graph.is_before(each.value, node))

    def _value(self, node: Value) -> Scope:
        own = union(*map(self.of, node.args[:1] if node.op == "partials" else node.args))
        if node.op not in ("load", "address"):
            return own
        summary, variable = self.buffers.get(node.data), self.variable
        if isinstance(summary, Shared):
            return union(own, self.seen_from(node, summary.scope))
        if summary is None and node.data is not variable.buffer:
            return own
        if own or node.op == "address":
            return EVERY
        index = node.args[0]
        if isinstance(summary, PerElement):
            return tuple(Reference(node, slot) for slot in range(summary.width))
        if summary == ALIGNED:
            return (Reference(index),)
        row = variable.row_at(index) if variable.is_whole else index
        self.loads.append((node, Reference(index, POSITION) if row is None else Reference(row)))
        return (self.loads[-1][1],)

    def _effect(self, node: Statement, control: Scope) -> None:
        if isinstance(node, Call):
            inputs = self.seen_from(node, union(*map(self.of, (*node.operands, *node.arguments))))
        else:
            inputs = (
                self.of(node.condition) if isinstance(node, Check) else union(*map(self.of, node.operands))
            )
        is_term = isinstance(node, Store) and node.buffer is self.graph.target
        if (is_term or may_fail(node)) and (scope := self._narrowed(union(inputs, control))):
            self.sinks[node] = scope
        for buffer in node.writes:
            deciding = self.decides(node, buffer)
            if inputs or deciding:
                is_plain = isinstance(node, Store) and not deciding and not self.of(node.index)
                self._writes[buffer].append(_Write(node, union(inputs, deciding), is_plain))

    def _summarise(self, buffer: Buffer, writes: list[_Write], gives_up: bool) -> Summary:
        every = union(*(each.scope for each in writes))
        if gives_up or self.variable.is_single or self.buffers.get(buffer) == Shared(EVERY):
            return Shared(self._narrowed(EVERY))
        is_shared = all(self.graph.spans_over(each.value, buffer) for each in every)
        if is_shared and len(every) == 1:
            return Shared(every)
        if buffer.kind == "array" and all(map(self._is_aligned, writes)):
            return ALIGNED
        per_element = self._per_element(buffer, writes)
        if per_element and not (is_shared and every != EVERY and len(every) <= per_element.width):
            return per_element
        return Shared(every if is_shared else EVERY)

    def _is_aligned(self, write: _Write) -> bool:
        node = write.node
        return isinstance(node, Store) and write.scope == (Reference(node.index),) and not self.of(node.index)

    def _per_element(self, buffer: Buffer, writes: list[_Write]) -> PerElement | None:
        """Stores that replace an element share the first slots. One that adds to it has slots of its own."""
        if buffer.kind == "absolute" or not all(each.is_plain and each.scope != EVERY for each in writes):
            return None
        replacing, adding = {}, {}
        for node, scope, _ in writes:
            assert isinstance(node, Store)
            new = tuple(each for each in scope if not _is_slot_of(each, node))
            if self._writes_once(node) and (node.adds or new != scope):
                adding[node] = new
            elif node.adds:
                return None
            else:
                replacing[node] = scope
        width = max(map(len, replacing.values()), default=0)
        slots: dict[Statement, tuple[int, Scope]] = {node: (0, each) for node, each in replacing.items()}
        for node, scope in adding.items():
            slots[node], width = (width, scope), width + len(scope)
        return PerElement(width, slots) if width <= _MOST_REFERENCES else None

    def _writes_once(self, node: Store) -> bool:
        """Whether the store reaches each element at most once in its buffer's life."""
        loops = [each for each in self.graph.between(node.buffer, node) if isinstance(each, For | Loop)]
        return not loops or (len(loops) == 1 and getattr(loops[0], "index", None) is node.index)


def may_fail(node: Statement, callers: tuple[Function, ...] = ()) -> bool:
    """Whether it is a check, or a call of a function that has one."""
    if not isinstance(node, Call) or not isinstance(node.callee, Function) or node.callee in callers:
        return isinstance(node, Check)
    return any(may_fail(each, (*callers, node.callee)) for each in walk(node.callee.body))


def _is_slot_of(reference: Reference, store: Store) -> bool:
    """Whether the reference was read from the very element that the store writes."""
    return (
        reference.slot >= 0
        and reference.value.data is store.buffer
        and reference.value.args[0] is store.index
    )


def dependence(graph: FactorGraph, name: str) -> Dependence:
    if ("scopes", name) not in graph.analyses:
        graph.analyses["scopes", name] = Dependence(graph, graph.variables[name])
    found: Dependence = graph.analyses["scopes", name]
    return found


def usable_dependence(graph: FactorGraph, name: str) -> Dependence:
    """That of the unknown's rows, where these can move together and its elements cannot."""
    scopes = dependence(graph, name)
    if not scopes.is_entangled or name not in graph.rows:
        return scopes
    if ("rows", name) not in graph.analyses:
        graph.analyses["rows", name] = Dependence(graph, graph.rows[name])
    by_rows: Dependence = graph.analyses["rows", name]
    return scopes if by_rows.is_entangled else by_rows
