"""The joint density on the constrained scale, lowered once, with a buffer of its own for each unknown.

Bounds that depend on data alone are not checked in it: they are the ranges that every update keeps to.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from minippl.compiler.ir import arrays, builder
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ONE, ZERO
from minippl.compiler.ir.nodes import (
    CONTEXT,
    INT,
    REAL,
    Alloc,
    Argument,
    Block,
    Buffer,
    Call,
    Factor,
    For,
    Function,
    Node,
    Statement,
    Value,
    walk,
)
from minippl.compiler.passes.optimise import tidy
from minippl.compiler.passes.prune import Slices
from minippl.frontend import tree
from minippl.lowering.declarations import Leaf, check_constraints, leaves_of, limits, value_of
from minippl.lowering.entries import DENSITY_BLOCKS
from minippl.lowering.frame import Frame
from minippl.lowering.program import REPORTED_BLOCKS, Lowered
from minippl.lowering.terms import Collector, Term, truncation_bounds
from minippl.lowering.unknowns import Constrained, Unknown

_ORDERED = ("ordered", "positive_ordered")


class Variable:
    """An unknown. Its *units* are what an update draws: elements, or whole constrained vectors and such."""

    def __init__(self, unknown: Unknown) -> None:
        self.unknown, self.leaf, self.name = unknown, unknown.leaf, unknown.leaf.name
        self.buffer = Buffer(unknown.leaf.kind, self.name)
        self.buffer.is_settled = True
        self.kind = "missing" if unknown.missing_elements else self.leaf.declared.kind
        self.is_whole = bool(self.leaf.transform) and self.kind not in (*_ORDERED, "missing")
        self.is_single = not (self.leaf.dims if self.is_whole else self.leaf.sizes)
        self.view = Stored(self.buffer, ())

    @property
    def unit_axes(self) -> int:
        """How many of its leading axes count units."""
        return len(self.leaf.dims) if self.is_whole else self.view.ndim

    @property
    def unit_size(self) -> Value:
        return self.view.strides[self.unit_axes - 1] if self.is_whole and self.unit_axes else ONE

    def row_at(self, position: Value) -> Value | None:
        """The unit that a position lies in, where the position is plainly built from that unit's index."""
        if self.is_single:
            return ZERO
        if self.unit_axes > 1:
            return None
        size, first, rest = self.unit_size, position, list[Value]()
        while first.op == "add":
            first, rest = first.args[0], [*rest, first.args[1]]
        offset = builder.known(rest[0]) or 0 if rest else 0
        if offset >= (builder.known(size) or math.inf) or (len(rest) == 1 and offset < 0):
            return None  # the multiple is the user's own, in a row whose constant start is in the offset
        if first.op == "mul" and size in first.args:
            return first.args[first.args[0] is size]
        return ZERO if position is ZERO else ONE if position is size else None

    def is_unit(self, argument: object) -> bool:
        """Whether an argument is exactly one of its constrained vectors or matrices."""
        if not (self.is_whole and isinstance(argument, Stored) and argument.buffer is self.buffer):
            return False
        own = slice(self.unit_axes, None)
        return (argument.shape, argument.strides) == (self.view.shape[own], self.view.strides[own])


class Rows(Variable):
    """An unknown with several axes, or the data around missing elements, seen as one unit for each row.

    A term that reads a whole row depends on all its elements, but one element of each row can still move.
    """

    unit_axes = 1

    def __init__(self, unknown: Unknown, view: Stored) -> None:
        super().__init__(unknown)
        self.buffer, self.view, self.is_whole = view.buffer, view, True


def literal_bounds(leaf: Leaf) -> tuple[float, float]:
    """The declared bounds, as far as they are written as numbers."""
    lower, upper = leaf.declared.lower, leaf.declared.upper
    least = 0 if leaf.declared.kind == "positive_ordered" else -math.inf
    return (
        lower.value if isinstance(lower, tree.Literal) else least,
        upper.value if isinstance(upper, tree.Literal) else math.inf,
    )


class _Separate(Constrained):
    def __init__(self, lowered: Lowered, variables: dict[str, Variable]) -> None:
        self.lowered, self.variables = lowered, variables

    def value(self, frame: Frame, unknown: Unknown) -> Argument:
        variable, leaf = self.variables[unknown.leaf.name], unknown.leaf
        view = variable.view = Stored(variable.buffer, unknown.shape(frame))
        value, ends = view if view.ndim else view.at(), (leaf.declared.lower, leaf.declared.upper)
        if variable.kind in _ORDERED:  # pair by pair, so that each element is bounded by its neighbours
            *rows, size = view.shape
            with frame.at(leaf.declared), arrays.loops(rows) as row, builder.loop(1, size) as i:
                builder.require(view.at(*row, i - 1) < view.at(*row, i), f"`{leaf.name}` must be ordered")
        elif not (unknown.missing_elements or variable.is_whole) and self.lowered.varies(*ends):
            check_constraints(frame, leaf, value)
        return value


class _Trusting(Collector):
    """Does not check again that a declared simplex is one."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        super().__init__()
        self.simplexes = [each for each in variables if each.kind == "simplex"]
        self.user_densities: dict[Statement, list[Factor]] = {}

    def user_density(self, term: Term, arguments: Sequence[Any], lower_body: Callable[[], None]) -> None:
        block, start = builder.state.block, len(builder.state.block)
        super().user_density(term, arguments, lower_body)
        if len(block) > start and isinstance(arguments[0], Value | Stored):
            ends = truncation_bounds(term, arguments)[1:]
            mark = Factor(term, [arguments[0], *(each for each in ends if each is not None)], [])
            self.user_densities.setdefault(block[start], []).insert(0, mark)

    def density(self, term: Term, arguments: Sequence[Any]) -> None:
        distribution = copy.copy(term.distribution)
        distribution.domains = {
            name: domain._replace(holds=None)
            if "simplex" in domain.description and any(each.is_unit(argument) for each in self.simplexes)
            else domain
            for (name, domain), argument in zip(distribution.domains.items(), arguments, strict=False)
        }
        super().density(term._replace(distribution=distribution), arguments)


class FactorGraph:
    """With `of_outputs`, it is of the reported blocks, with a factor for each of their variables."""

    def __init__(self, lowered: Lowered, of_outputs: bool = False) -> None:
        self.variables = {name: Variable(unknown) for name, unknown in lowered.unknowns.items()}
        self.by_buffer = {each.buffer: each for each in self.variables.values()}
        self.spans = lowered.places.spans
        blocks = REPORTED_BLOCKS[1:] if of_outputs else DENSITY_BLOCKS
        self.notes: dict[Any, list[Any]] = {}  # see lowering/notes.py
        with builder.function_body() as self.body, builder.noting(self.notes):
            collector = _Trusting(list(self.variables.values()))
            frame = lowered.start(_Separate(lowered, self.variables), collector, *blocks)
            for leaf in (each for block in blocks if of_outputs for each in lowered.reported[block]):
                saved = (
                    builder.const(value) if isinstance(value := value_of(frame, leaf), int | float) else value
                )
                builder.emit(Factor(Term(leaf.declared, "neither", leaf.name), [arrays.stored(saved)], []))
            views = {name: each.view for name, each in self.variables.items() if not each.is_whole}
            views |= {name: Stored(each, lowered.inputs[name][1]) for each, name in frame.completed.items()}
        self.rows = {
            name: Rows(lowered.unknowns[name], view) for name, view in views.items() if view.ndim > 1
        }
        self.target, self.frame = collector.target, frame
        self.completed = frame.completed  # the copies of data in which the missing elements are filled in
        self.user_densities = {  # of missing data, by the first statement of the body
            first: found
            for first, marks in collector.user_densities.items()
            if (found := [each for each in marks if _buffer_of(each.arguments[0]) in self.completed])
        }
        self.around: dict[Node, tuple[Statement, ...]] = {}  # the compound statements that a node is in
        self.position: dict[Node, int] = {}
        self._scopes: dict[Node, tuple[int, ...]] = {}
        self._locate(self.body, (), ())
        self.binary = _binary_sources(lowered, self.variables)
        self.analyses: dict[Hashable, Any] = {}

    def _locate(self, block: Block, around: tuple[Statement, ...], scope: tuple[int, ...]) -> None:
        for node in block:
            declared: list[Node] = [node.buffer] if isinstance(node, Alloc) and not node.again else []
            for each in [node, *declared]:
                self.around[each], self._scopes[each], self.position[each] = around, scope, len(self.position)
            if isinstance(node, For):
                self._scopes[node.index], self.position[node.index] = (
                    (*scope, id(node.body)),
                    self.position[node],
                )
            for inner in node.blocks:
                self._locate(inner, (*around, node), (*scope, id(inner)))

    @cached_property
    def slices(self) -> Slices:
        return Slices(self.body)

    def in_order(self, nodes: Iterable[Node]) -> list[Statement]:
        """The statements among these, loop indices too, in the order of the text."""
        found = (each for each in nodes if isinstance(each, Statement) and each in self.position)
        return sorted(found, key=self.position.__getitem__)

    def spans_over(self, value: Statement, node: Node) -> bool:
        """Whether a value is computed in the block of a statement or buffer, or in one around that."""
        scope = self._scopes.get(value, ())
        return self._scopes.get(node, ())[: len(scope)] == scope

    def is_before(self, value: Value, node: Statement) -> bool:
        return self.position.get(value, -1) < self.position[node]

    def between(self, buffer: Buffer, node: Statement) -> tuple[Statement, ...]:
        """The compound statements around a statement that are not around a buffer's declaration."""
        return self.around[node][len(self.around.get(buffer, ())) :]

    def factor_of(self, node: Statement) -> Factor | None:
        """The factor that a statement is part of."""
        return next((each for each in reversed(self.around[node]) if isinstance(each, Factor)), None)

    def stated_by(self, factor: Factor) -> Buffer | None:
        """The unknown or partly missing data of which a density's variate is just some elements."""
        buffer = _buffer_of(factor.arguments[0])
        is_density = factor.term.distribution or (factor not in self.around)
        return buffer if is_density and (buffer in self.by_buffer or buffer in self.completed) else None

    def stated_name(self, factor: Factor) -> str:
        """The name of that variable, or else an empty one."""
        buffer = self.stated_by(factor)
        return "" if buffer is None else self.completed.get(buffer) or self.by_buffer[buffer].name

    @cached_property
    def varying(self) -> set[Node]:
        """The statements and buffers that depend on any unknown. A check counts by its operands alone."""
        nodes = list(walk(self.body))
        found: set[Node] = {CONTEXT, self.target, *self.by_buffer}
        found.update(buffer for each in nodes for buffer in each.reads if buffer.kind == "absolute")
        count = -1
        while count != len(found):
            count = len(found)
            for node in (each for each in nodes if each not in found and not isinstance(each, Factor)):
                since = [each for buffer in node.writes for each in self.between(buffer, node)]
                outputs = node.writes if isinstance(node, Call) else ()
                if not found.isdisjoint((*node.operands, *node.reads, *since, *outputs)):
                    found.update((node, *node.writes, *([node.index] if isinstance(node, For) else ())))
        return found


def _buffer_of(argument: Argument) -> Buffer | None:
    if isinstance(argument, Stored):
        return argument.buffer
    return argument.data if argument.op == "load" else None


def _binary_sources(lowered: Lowered, variables: dict[str, Variable]) -> set[Value | Buffer]:
    """The buffers and the scalar data that are declared to hold 0 or 1."""
    sources = {name: each[0] for name, each in lowered.inputs.items() if name not in variables}
    sources |= {name: each.buffer for name, each in variables.items() if each.kind != "missing"}
    declarations = [*lowered.program.declarations("data"), *lowered.program.declarations("parameters")]
    return {
        sources[leaf.name]
        for leaf in leaves_of(declarations)
        if leaf.name in sources and leaf.kind == INT and literal_bounds(leaf) == (0, 1)
    }


_GRAPHS: WeakKeyDictionary[Lowered, FactorGraph] = WeakKeyDictionary()


def graph_of(lowered: Lowered) -> FactorGraph:
    if lowered not in _GRAPHS:
        _GRAPHS[lowered] = FactorGraph(lowered)
    return _GRAPHS[lowered]


def outputs_of(lowered: Lowered) -> FactorGraph:
    graph = graph_of(lowered)
    if outputs_of not in graph.analyses:
        graph.analyses[outputs_of] = FactorGraph(lowered, of_outputs=True)
    found: FactorGraph = graph.analyses[outputs_of]
    return found


def real_ranges(lowered: Lowered) -> Function:
    """`(lower, upper)` gets, laid out like x, the parameters' bounds that depend on data alone."""
    ends = Buffer(REAL, "lower"), Buffer(REAL, "upper")
    with builder.function_body() as body:
        frame = lowered.frame()
        for unknown in lowered.unknowns.values():
            if unknown.is_discrete or unknown.missing_elements:
                continue
            leaf, shape = unknown.leaf, unknown.shape(frame)
            if leaf.declared.kind == "positive_ordered":
                unknown.view(frame, ends[0])[()] = 0.0
            for side, buffer in zip(("lower", "upper"), ends, strict=True):
                bound = getattr(leaf.declared, side)
                if bound is not None and not lowered.varies(bound):
                    limit, view = limits(frame, leaf, shape, [side]), unknown.view(frame, buffer)
                    with arrays.loops(shape) as indices:
                        view[indices] = limit(*indices)[0]
    function = tidy(Function("ranges", ends, body))
    function.is_cold = True
    return function
