"""Which of the model's variables each value of the IR is made from, and which densities it holds."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ZERO
from minippl.compiler.ir.nodes import (
    CONTEXT,
    Alloc,
    Block,
    Buffer,
    Call,
    Check,
    Factor,
    For,
    Loop,
    Statement,
    Store,
    Value,
)
from minippl.lowering.syntax import is_density
from minippl.lowering.values import unset

HELD = "held"  # the operation that stands for a density's value. Its `data` is the density's mark.
_COMPUTED = frozenset({""})
_LINEAR = ("add", "sub", "neg", "mul", "convert")


class Held(NamedTuple):
    mark: Factor
    is_negative: bool = False  # since it was last mixed
    is_linear: bool = True  # so it was only added up and weighted, and not mixed
    normalises: bool = False  # a tail that was subtracted from a density


class Sources(NamedTuple):
    values: frozenset[str] = frozenset()  # the variables that it is computed from
    picks: frozenset[str] = frozenset()  # those that decide indices, sizes and branches on the way
    copies: frozenset[str] = frozenset()  # those that it may be an element of; "" if it may be computed
    held: frozenset[Held] = frozenset()

    @property
    def names(self) -> frozenset[str]:
        return self.values | self.picks

    def as_pick(self) -> Sources:
        return Sources(picks=self.names, held=self.mixed().held)

    def computed(self) -> Sources:
        return self._replace(copies=_COMPUTED)

    def mixed(self) -> Sources:
        return self._replace(
            held=frozenset(each._replace(is_negative=False, is_linear=False) for each in self.held)
        )

    def negated(self) -> Sources:
        flipped = (each._replace(is_negative=not each.is_negative) for each in self.held)
        return self._replace(held=frozenset(flipped))


NOTHING = Sources()
_CONSTANT = NOTHING.computed()


def union(found: Iterable[Sources]) -> Sources:
    distinct = {each for each in found if each is not NOTHING}
    if len(distinct) < 2:
        return distinct.pop() if distinct else NOTHING
    return Sources._make(frozenset().union(*parts) for parts in zip(*distinct, strict=True))


class SourceAnalysis:
    """A forward analysis in which all elements of a buffer share their sources. `roots` name some inputs."""

    def __init__(self, body: Block, roots: Mapping[Value | Buffer, str]) -> None:
        self._found: dict[Statement | Buffer, Sources] = {
            root: Sources(frozenset({name}), copies=frozenset({name})) for root, name in roots.items()
        }
        self._depths: dict[Buffer, int] = {}
        self.around: dict[Factor, tuple[Statement, ...]] = {}  # the branches and loops that each mark is in
        self.rejections: dict[Check, Sources] = {}  # what decides each check that only rejects the point
        self._is_changed = True
        while self._is_changed:
            self._is_changed = False
            self._visit(body, ())

    def of(self, node: Value | Stored) -> Sources:
        if isinstance(node, Value):
            is_constant = node.op == "const" and node is not unset(node.type)
            return _CONSTANT if is_constant else self._found.get(node, NOTHING)
        layout = union(map(self.of, (node.offset, *node.shape)))
        return union([self._contents(node.buffer), layout.as_pick()])

    def deciding(self, around: Iterable[Statement]) -> Sources:
        return union(self._found[each] for each in around)

    def _contents(self, buffer: Buffer) -> Sources:
        return _CONSTANT if len(buffer.table) else self._found.get(buffer, NOTHING)

    def _visit(self, block: Block, around: tuple[Statement, ...]) -> None:
        for node in block:
            if isinstance(node, Value):
                self._found[node] = self._operation(node)
            elif isinstance(node, Factor):
                self.around[node] = around
            elif node.blocks:
                repeats = [self._contents(node.again)] if isinstance(node, Loop) else []
                self._found[node] = union([*repeats, *map(self.of, node.operands)]).as_pick()
                if isinstance(node, For):
                    self._found[node.index] = self._found[node].computed()
                for inner in node.blocks:
                    self._visit(inner, (*around, node))
            elif isinstance(node, Check) and not node.fatal:
                self.rejections[node] = union([self.of(node.condition), self.deciding(around)])
            elif isinstance(node, Alloc):
                self._depths.setdefault(node.buffer, len(around))
            elif isinstance(node, Store):
                value = self.of(node.value).computed() if node.adds else self.of(node.value)
                self._write(node.buffer, around, value, self.of(node.index).as_pick())
            elif isinstance(node, Call):
                value = union(map(self.of, node.arguments)).mixed().computed()
                for buffer in (each for each in node.writes if each is not CONTEXT):
                    self._write(buffer, around, value)

    def _write(self, buffer: Buffer, around: tuple[Statement, ...], *given: Sources) -> None:
        before = self._contents(buffer)
        after = union([before, self.deciding(around[self._depths.get(buffer, 0) :]), *given])
        if after != before:
            self._found[buffer], self._is_changed = after, True

    def _operation(self, node: Value) -> Sources:
        given = [self.of(each) for each in node.args]
        if node.op == HELD:
            arguments = union(map(self.of, node.data.arguments))
            return arguments._replace(held=frozenset({Held(node.data)})).computed()
        if node.reads:
            return union([self._contents(node.data), *(each.as_pick() for each in given)])
        if node.op in ("convert", "partials"):
            return given[0]
        if node.op == "select":
            return union([given[0].as_pick(), *given[1:]]).computed()
        if not any(each.held for each in given):
            return union(given).computed()
        if node.op == "sub" and all(each.held for each in given):
            has_density = [any(is_density(held.mark.term.node) for held in each.held) for each in given]
            if has_density != [True, False]:
                return union(given).computed().mixed()
            given[1] = given[1]._replace(held=frozenset(e._replace(normalises=True) for e in given[1].held))
        if node.op in ("sub", "neg"):
            given[-1] = given[-1].negated()
        found = union(given).computed()
        if node.op not in _LINEAR or (node.op == "mul" and all(each.held for each in given)):
            return found.mixed()
        weights = [arg for arg, each in zip(node.args, given, strict=True) if not each.held]
        return found.negated() if node.op == "mul" and _is_negative(weights[0]) else found


def _is_negative(weight: Value) -> bool:
    """Whether it is written with a minus sign."""
    if weight.op == "const":
        return bool(weight.data < 0)
    if weight.op == "neg" or (weight.op == "sub" and weight.args[0] is ZERO):
        return not _is_negative(weight.args[-1])
    return weight.op in ("mul", "convert") and sum(map(_is_negative, weight.args)) == 1
