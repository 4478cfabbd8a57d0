"""Which units of one unknown each statement of the joint depends on: its *owners*.

An owner is a value of the IR, such as the index with which the unknown was loaded, so one analysis serves
every instance of a statement. Whatever is unclear has the owner `EVERY`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from minippl.compiler.ir.builder import ZERO
from minippl.compiler.ir.nodes import (
    Block,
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
from minippl.graph.joint import Joint, Rows, Variable

UNIT, POSITION = -1, -2
_MOST_OWNERS = 8
_MOST_ROUNDS = 30


class Owner(NamedTuple):
    """`value` is the unit, or a position in it, or else a load whose owner is in this slot of a shadow."""

    value: Any
    slot: int = UNIT


Owners = tuple[Owner, ...]
EVERY: Owners = (Owner(None),)


def union(*groups: Iterable[Owner]) -> Owners:
    found = tuple(dict.fromkeys(each for group in groups for each in group))
    return EVERY if len(found) > _MOST_OWNERS or EVERY[0] in found else found


class Shared(NamedTuple):
    """All elements of the buffer have these owners, which stay the same while it lives."""

    owners: Owners


ALIGNED = "aligned"  # each element of the buffer depends on the unit of the same number alone


class Shadowed(NamedTuple):
    """The owners of each element are kept beside it as the program runs.

    `writes` gives, for each store, the first slot that it fills and the owners that go there.
    """

    width: int
    writes: dict[Statement, tuple[int, Owners]]


class _Write(NamedTuple):
    node: Statement
    owners: Owners
    is_plain: bool  # a store whose place and occurrence do not depend on the unknown


class Ownership:
    """`sinks` are the statements through which the unknown reaches the density: terms and checks."""

    def __init__(self, joint: Joint, variable: Variable) -> None:
        self.joint, self.variable = joint, variable
        self.buffers: dict[Buffer, Any] = {}
        for round in range(_MOST_ROUNDS + len(joint.position)):
            self._owners: dict[Any, Owners] = {}
            self.sinks: dict[Statement, Owners] = {}
            self.controlled: set[Statement] = set()  # whether these run depends on the unknown
            self.loads: list[tuple[Value, Owner]] = []  # of the unknown itself
            self._writes: dict[Buffer, list[_Write]] = defaultdict(list)
            self._visit(joint.body, ())
            found = {
                buffer: self._summarise(buffer, writes, gives_up=round >= _MOST_ROUNDS)
                for buffer, writes in self._writes.items()
            }
            if found == self.buffers:
                break
            self.buffers = found

    def of(self, node: Any) -> Owners:
        """Of a value, or of all the elements of an array."""
        if isinstance(node, Value):
            return self._owners.get(node, ())
        layout = (self.of(each) for each in (node.offset, *node.shape, *node.strides))
        if node.buffer is not self.variable.buffer:
            return union(self._whole(node.buffer), *layout)
        row = self.variable.row_at(node.offset) if self.variable.is_unit(node) else None
        return self._narrowed(EVERY if row is None or any(layout) else (Owner(row),))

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

    def decides(self, node: Statement, buffer: Buffer) -> Owners:
        """The owners of the branches and loops that lie between a buffer's declaration and a statement."""
        return union(*(self._owners.get(each, ()) for each in self.joint.between(buffer, node)))

    def _narrowed(self, owners: Owners) -> Owners:
        return (Owner(ZERO),) if owners and self.variable.is_single else owners

    def _whole(self, buffer: Buffer) -> Owners:
        summary = self.buffers.get(buffer)
        return () if summary is None else summary.owners if isinstance(summary, Shared) else EVERY

    def _visit(self, block: Block, control: Owners) -> None:
        for node in block:
            if control:
                self.controlled.add(node)
            if isinstance(node, Value):
                if owners := self._value(node):
                    self._owners[node] = self._narrowed(owners)
            elif isinstance(node, Factor):
                self._visit(node.body, control)
            elif node.blocks:
                deciding = [self._whole(node.again)] if isinstance(node, Loop) else []
                owners = self.seen_from(node, union(*deciding, *map(self.of, node.operands)))
                self._owners[node] = owners
                if isinstance(node, For):
                    self._owners[node.index] = owners
                for inner in node.blocks:
                    self._visit(inner, union(control, owners))
            else:
                self._effect(node, control)

    def seen_from(self, node: Statement, owners: Owners) -> Owners:
        """Without those that are computed later, and so cannot have reached this statement."""
        return tuple(each for each in owners if self.joint.is_before(each.value, node))

    def _value(self, node: Value) -> Owners:
        own = union(*map(self.of, node.args[:1] if node.op == "partials" else node.args))
        if node.op not in ("load", "address"):
            return own
        summary, variable = self.buffers.get(node.data), self.variable
        if isinstance(summary, Shared):
            return union(own, self.seen_from(node, summary.owners))
        if summary is None and node.data is not variable.buffer:
            return own
        if own or node.op == "address":
            return EVERY
        index = node.args[0]
        if isinstance(summary, Shadowed):
            return tuple(Owner(node, slot) for slot in range(summary.width))
        if summary == ALIGNED:
            return (Owner(index),)
        row = variable.row_at(index) if variable.is_whole else index
        self.loads.append((node, Owner(index, POSITION) if row is None else Owner(row)))
        return (self.loads[-1][1],)

    def _effect(self, node: Statement, control: Owners) -> None:
        if isinstance(node, Call):
            inputs = self.seen_from(node, union(*map(self.of, (*node.operands, *node.arguments))))
        else:
            inputs = (
                self.of(node.condition) if isinstance(node, Check) else union(*map(self.of, node.operands))
            )
        is_term = isinstance(node, Store) and node.buffer is self.joint.target
        if (is_term or _may_fail(node)) and (owners := self._narrowed(union(inputs, control))):
            self.sinks[node] = owners
        for buffer in node.writes:
            deciding = self.decides(node, buffer)
            if inputs or deciding:
                is_plain = isinstance(node, Store) and not deciding and not self.of(node.index)
                self._writes[buffer].append(_Write(node, union(inputs, deciding), is_plain))

    def _summarise(self, buffer: Buffer, writes: list[_Write], gives_up: bool) -> Any:
        every = union(*(each.owners for each in writes))
        if gives_up or self.variable.is_single or self.buffers.get(buffer) == Shared(EVERY):
            return Shared(self._narrowed(EVERY))
        is_shared = all(self.joint.spans_over(each.value, buffer) for each in every)
        if is_shared and len(every) == 1:
            return Shared(every)
        if buffer.kind == "array" and all(map(self._is_aligned, writes)):
            return ALIGNED
        shadowed = self._shadowed(buffer, writes)
        if shadowed and not (is_shared and every != EVERY and len(every) <= shadowed.width):
            return shadowed
        return Shared(every if is_shared else EVERY)

    def _is_aligned(self, write: _Write) -> bool:
        node = write.node
        return isinstance(node, Store) and write.owners == (Owner(node.index),) and not self.of(node.index)

    def _shadowed(self, buffer: Buffer, writes: list[_Write]) -> Shadowed | None:
        """Stores that replace an element share the first slots. One that adds to it has slots of its own."""
        if buffer.kind == "absolute" or not all(each.is_plain and each.owners != EVERY for each in writes):
            return None
        replacing, adding = {}, {}
        for node, owners, _ in writes:
            assert isinstance(node, Store)
            new = tuple(each for each in owners if not _is_slot_of(each, node))
            if self._writes_once(node) and (node.adds or new != owners):
                adding[node] = new
            elif node.adds:
                return None
            else:
                replacing[node] = owners
        width = max(map(len, replacing.values()), default=0)
        slots: dict[Statement, tuple[int, Owners]] = {node: (0, each) for node, each in replacing.items()}
        for node, owners in adding.items():
            slots[node], width = (width, owners), width + len(owners)
        return Shadowed(width, slots) if width <= _MOST_OWNERS else None

    def _writes_once(self, node: Store) -> bool:
        """Whether the store reaches each element at most once in its buffer's life."""
        loops = [each for each in self.joint.between(node.buffer, node) if isinstance(each, For | Loop)]
        return not loops or (len(loops) == 1 and getattr(loops[0], "index", None) is node.index)


def _may_fail(node: Statement, callers: tuple[Function, ...] = ()) -> bool:
    if not isinstance(node, Call) or not isinstance(node.callee, Function) or node.callee in callers:
        return isinstance(node, Check)
    return any(_may_fail(each, (*callers, node.callee)) for each in walk(node.callee.body))


def _is_slot_of(owner: Owner, store: Store) -> bool:
    """Whether the owner was read from the very element that the store writes."""
    return owner.slot >= 0 and owner.value.data is store.buffer and owner.value.args[0] is store.index


def ownership(joint: Joint, name: str) -> Ownership:
    if ("owners", name) not in joint.analyses:
        joint.analyses["owners", name] = Ownership(joint, joint.variables[name])
    found: Ownership = joint.analyses["owners", name]
    return found


def usable_ownership(joint: Joint, name: str) -> Ownership:
    """That of the unknown's rows, where these can move together and its elements cannot."""
    owned = ownership(joint, name)
    if not owned.is_entangled or name not in joint.rows:
        return owned
    if ("rows", name) not in joint.analyses:
        joint.analyses["rows", name] = Ownership(joint, joint.rows[name])
    by_rows: Ownership = joint.analyses["rows", name]
    return owned if by_rows.is_entangled else by_rows
