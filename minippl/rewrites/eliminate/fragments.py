"""Cutting the terms that read discrete unknowns into fragments, each a function of a few words.

What follows from the data and those unknowns by simple operations is *tabled*: it is worked out for each of
their values when data are bound. Whatever else they reach is *deferred* until there is a point.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.nodes import (
    CONTEXT,
    OUTPUT,
    Alloc,
    Block,
    Buffer,
    Call,
    Check,
    Factor,
    For,
    If,
    Loop,
    Print,
    Statement,
    Store,
    Value,
    walk,
)
from minippl.compiler.passes.prune import has_effect
from minippl.graph.plated import FactorGraph
from minippl.rewrites.eliminate.operations import is_simple

Node = Statement | Buffer


class Obstacle(Exception):
    """These discrete unknowns have to stay in the chain."""

    def __init__(self, names: Iterable[str], reason: str) -> None:
        self.names, self.reason = frozenset(names), reason


class _Hidden(Exception):
    """A tabled value is read where a fragment cannot be handed it. `entry` is the load that led there."""

    def __init__(self, entry: Value | None) -> None:
        self.entry = entry


@dataclass(eq=False)
class Fragment:
    """The statements that give a term, or else the value of a store to an intermediate array."""

    root: Statement
    sinks: list[Statement]  # of a term: its additions to the target, and its checks
    keys: list[Value] = field(default_factory=list)  # data, or tabled
    references: list[Value] = field(default_factory=list)  # loads of intermediate values
    statements: set[Statement] = field(default_factory=set)
    outer: set[Node] = field(default_factory=set)  # what it shares with the rest of the density
    block: Block = field(default_factory=list)  # the outermost of its statements, in order
    variate: Value | None = None  # of a likelihood term: the load of its outcome, if data say which

    @property
    def straight_line(self) -> Block:
        """Its block, with the marks of factors dissolved."""
        lines = (each.body if isinstance(each, Factor) else [each] for each in self.block)
        return [each for line in lines for each in line if each in self.statements]

    @property
    def accumulates(self) -> bool:
        """Whether it has a last reference: to what the element held before."""
        return not self.sinks and isinstance(self.root, Store) and self.root.adds


def _needs(node: Statement) -> Sequence[Node]:
    """A factor only marks its body, and a rejection says nothing, so rows need not differ by these."""
    if isinstance(node, Check) and not node.fatal:
        return [node.condition]
    return [] if isinstance(node, Factor) else [*node.operands, *node.reads, *node.writes]


class Fragments:
    """The named unknowns change the density by `terms` and `constraints`. `others` are the rest of it."""

    def __init__(self, graph: FactorGraph, names: Sequence[str], has_while: bool) -> None:
        """The library's loops end even after a failed check. A user's `while` may not."""
        self.graph, self.names, self._has_while = graph, names, has_while
        self._statements = [each for each in walk(graph.body) if not isinstance(each, Factor)]
        self._writers: dict[Buffer, list[Statement]] = defaultdict(list)
        for node in self._statements:
            for buffer in node.writes:
                self._writers[buffer].append(node)
        self._reached = {name: self._dependents([graph.variables[name].buffer]) for name in names}
        self.discrete: set[Node] = set().union(*self._reached.values())
        unknowns = [each.buffer for name, each in graph.variables.items() if name not in names]
        hard = [each for each in self._statements if each in self.discrete and not self._can_table(each)]
        self.deferred = self._dependents([*unknowns, *hard])
        data = ((getattr(value, "buffer", None), name) for name, value in graph.frame.variables.items())
        stated = {each.term.variable for each in walk(graph.body) if isinstance(each, Factor)}
        stated |= {
            each.term.within.variable
            for each in walk(graph.body)
            if isinstance(each, Factor) and each.term.within
        }
        self.outcomes = {buffer: name for buffer, name in data if buffer and name in stated} | graph.completed
        self.terms: list[Fragment] = []
        self.constraints: list[Check] = []
        self.stores: dict[Statement, Fragment] = {}
        self.intermediates: set[Buffer] = set()
        self._demoted: set[Value] = set()
        self._find_terms(graph.body)
        self._find_stores()
        taken = {*self.constraints, *(sink for each in self.terms for sink in each.sinks)}
        sinks = (each for each in self._statements if self._is_sink(each) and each not in taken)
        self.others = [each for each in sinks if not self._is_touched(each)]

    @property
    def all(self) -> list[Fragment]:
        """Each comes after those whose values it should read."""
        return [*sorted(self.stores.values(), key=lambda each: self.graph.position[each.root]), *self.terms]

    def is_tabled(self, node: Node) -> bool:
        return node in self.discrete and node not in self.deferred

    def names_in(self, node: Statement) -> list[str]:
        nodes = [*walk([node]), *self.graph.around[node]]
        return [name for name, own in self._reached.items() if not own.isdisjoint(nodes)] or list(self.names)

    def _dependents(self, sources: Iterable[Node]) -> set[Node]:
        """A branch or a loop passes its dependence only to what outlives it."""
        found, count = set(sources), -1
        while count != len(found):
            count = len(found)
            for node in self._statements:
                writes = [each for each in node.writes if each not in (self.graph.target, CONTEXT)]
                since = [each for buffer in writes for each in self.graph.between(buffer, node)]
                if not found.isdisjoint((node, *node.operands, *node.reads, *since)):
                    found.update((node, *writes, *([node.index] if isinstance(node, For) else ())))
        return found

    def _can_table(self, node: Statement) -> bool:
        if isinstance(node, Value) and node.op == "load":
            return node.data in self.discrete and node.data.kind != "absolute"
        if isinstance(node, Value):
            return is_simple(node.op)
        return isinstance(node, Store | If | Check | Print)

    def _is_sink(self, node: Statement) -> bool:
        if isinstance(node, Store):
            return node.adds and node.buffer is self.graph.target
        return has_effect(node)

    def _is_touched(self, node: Statement) -> bool:
        return node in self.discrete or not self.discrete.isdisjoint(self.graph.around[node])

    def _obstacle(self, node: Statement, reason: str) -> Obstacle:
        return Obstacle(self.names_in(node), reason)

    def _find_terms(self, block: Block) -> None:
        for node in block:
            inside = list(walk([node]))
            if any(self.graph.target in each.reads for each in inside):
                raise Obstacle(self.names, "the model reads target()")
            touched = [each for each in inside if self._is_sink(each) and self._is_touched(each)]
            if self._has_while and any(isinstance(each, Loop) and each in self.discrete for each in inside):
                raise self._obstacle(node, "it decides when a while loop ends")
            for each in touched:
                if isinstance(each, Call) or (isinstance(each, Print) and each.channel == OUTPUT):
                    raise self._obstacle(each, "it reaches a call that prints or may fail")
            if all(isinstance(each, Print) for each in touched):
                continue
            if isinstance(node, Check) and node.condition not in self.deferred:
                self.constraints.append(node)
            elif node.blocks and not isinstance(node, Factor) and node not in self.deferred:
                for inner in node.blocks:
                    self._find_terms(inner)
            else:
                self._add_term(node, inside)

    def _add_term(self, node: Statement, inside: list[Statement]) -> None:
        sinks: list[Statement] = [
            each for each in inside if isinstance(each, Store | Check) and self._is_sink(each)
        ]
        sinks = [each for each in sinks if self._is_touched(each) or not getattr(each, "fatal", False)]
        try:
            self.terms.append(self._fragment(node, sinks, sinks))
            self.terms[-1].variate = self._variate_of(node)
        except _Hidden:
            if not isinstance(node, Factor):
                raise self._obstacle(node, "it is read where a continuous unknown decides") from None
            self._find_terms(node.body)

    def _variate_of(self, node: Statement) -> Value | None:
        if not isinstance(node, Factor) or node.term.role != "likelihood":
            return None
        first = node.arguments[0]
        if isinstance(first, Stored):
            found = {Value("load", first.type, (first.offset,), first.buffer)}
        else:  # in a user's density or a mixture, it is the one outcome that the term is made of
            found, pending, seen = set(), [first], set[Value]()
            while pending:
                if (value := pending.pop()) not in seen:
                    seen.add(value)
                    if value.op == "load" and value.data in self.outcomes:
                        found.add(value)
                    elif value.op != "load":
                        pending += value.args
        found = {
            each for each in found if each.data in self.outcomes and self.graph.spans_over(each.args[0], node)
        }
        is_plain = len(found) == 1 and not any(
            each.args[0] in self.discrete | self.deferred for each in found
        )
        return found.pop() if is_plain else None

    def _find_stores(self) -> None:
        pending = list(self.terms)
        while pending:
            for buffer in {each.data for each in pending.pop().references} - self.intermediates:
                self.intermediates.add(buffer)
                for node in (each for each in self._writers[buffer] if isinstance(each, Store)):
                    try:
                        self.stores[node] = self._fragment(node, [], [node.value])
                    except _Hidden:
                        raise self._obstacle(node, "it reaches a term through an array") from None
                    pending.append(self.stores[node])

    def _fragment(self, root: Statement, sinks: list[Statement], wanted: Sequence[Statement]) -> Fragment:
        while True:
            try:
                return self._slice(Fragment(root, sinks), wanted)
            except _Hidden as hidden:
                if hidden.entry is None or not self._can_follow(hidden.entry):
                    raise
                self._demoted.add(hidden.entry)

    def _slice(self, fragment: Fragment, wanted: Sequence[Statement]) -> Fragment:
        """Local variables are worked out again in the fragment, unless it pays to look them up."""
        graph, root = self.graph, fragment.root
        pending: list[tuple[Node, Value | None]] = [(each, None) for each in wanted]
        seen: set[Node] = {CONTEXT, graph.target, *graph.around[root]}
        while pending:
            node, entry = pending.pop()
            if node in seen or (isinstance(node, Value) and node.op == "const"):
                continue
            seen.add(node)
            is_in_sight = isinstance(node, Value) and graph.spans_over(node, root)
            # Even an argument that all rows share is a key, as its value may rule some out.
            is_given = isinstance(root, Factor) and node in root.arguments and node not in self.deferred
            if not is_given and self._is_outer(node, root):
                fragment.outer.add(node)
            elif isinstance(node, Buffer):
                pending += [(each, entry) for each in self._local_writers(node, root, entry)]
            elif isinstance(node, Value) and is_in_sight and node not in self.deferred:
                fragment.keys.append(node)
            elif isinstance(node, Value) and is_in_sight and self._is_looked_up(node):
                fragment.references.append(node)
            elif isinstance(node, Value) and node.op == "index":
                pending.append((self._loop_of(node), entry))
            else:
                fragment.statements.add(node)
                for each in [*_needs(node), *graph.around[node][-1:]]:
                    is_entry = is_in_sight and isinstance(each, Buffer) and isinstance(node, Value)
                    pending.append((each, node if is_entry else entry))  # type: ignore[arg-type]
        tops = (each for each in fragment.statements if fragment.statements.isdisjoint(graph.around[each]))
        fragment.block = sorted(tops, key=graph.position.__getitem__)
        fragment.keys.sort(key=lambda each: graph.position.get(each, -1))
        return fragment

    def _loop_of(self, index: Value) -> Statement:
        return next(each for each in self._statements if isinstance(each, For) and each.index is index)

    def _top(self, node: Statement) -> int:
        return self.graph.position[(*self.graph.around[node], node)[0]]

    def _is_outer(self, node: Node, root: Statement) -> bool:
        """Whether the rest of the density has it at hand, as it is at the root."""
        if node in self.discrete or not isinstance(node, Value | Buffer):
            return False
        if self.graph.around.get(node) or (isinstance(node, Value) and node.op == "index"):
            return False
        writers = self._writers.get(node, ()) if isinstance(node, Buffer) else ()
        return all(self._top(each) < self._top(root) for each in writers)

    def _is_looked_up(self, node: Value) -> bool:
        is_plain = node.op == "load" and node.data.kind == "array" and node.args[0] not in self.discrete
        return (is_plain or node in self._demoted) and self._can_follow(node)

    def _can_follow(self, load: Value) -> bool:
        """Whether the data and tabled values say which store gave what a load reads."""
        writers = self._writers.get(load.data)
        if (
            not writers
            or load.op != "load"
            or load.args[0] in self.deferred
            or load.data not in self.deferred
        ):
            return False
        if self._is_outer(load.data, load):
            return False
        return all(
            isinstance(each, Store | Alloc)
            and self.deferred.isdisjoint((each.operands[0], *self.graph.around[each]))
            and not (isinstance(each, Alloc) and (each.again or each.size in self.discrete))
            for each in writers
        )

    def _local_writers(self, buffer: Buffer, root: Statement, entry: Value | None) -> list[Statement]:
        """Of a buffer that each iteration of the loops around the root fills afresh."""
        graph, writers = self.graph, self._writers.get(buffer, [])
        loops = [each for each in graph.around[root] if isinstance(each, For | Loop)]
        is_repeated = bool(loops) and buffer.kind != "cell" and loops[0] not in graph.around.get(buffer, ())
        if buffer not in graph.around or is_repeated:
            raise _Hidden(entry)
        if any(each in loops for writer in writers for each in graph.between(buffer, writer)):
            raise _Hidden(entry)

        def precedes(writer: Statement) -> bool:
            top = next(each for each in (*graph.around[writer], writer) if each not in graph.around[root])
            return graph.spans_over(top, root) and graph.position[top] <= graph.position[root]

        return [each for each in writers if precedes(each) and (each is not root or isinstance(each, Call))]
