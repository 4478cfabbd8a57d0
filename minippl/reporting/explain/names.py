"""The model's names for the values and buffers of the factor graph, and the indices behind a position."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import ONE, ZERO, known
from minippl.compiler.ir.nodes import REAL, Alloc, Buffer, Statement, Store, Value, walk
from minippl.compiler.passes.prune import needed_by
from minippl.frontend import tree
from minippl.graph.plated import FactorGraph, literal_bounds
from minippl.lowering.declarations import Leaf, leaves_of, value_of
from minippl.lowering.notes import Named
from minippl.reporting.explain import formulas
from minippl.reporting.explain.algebra import Algebra
from minippl.reporting.explain.formulas import Formula, Quantity, Unsupported, added, shifted

Recover = Callable[[Value], Formula]


class Home(NamedTuple):
    """A variable, and what it is in the graph."""

    variable: Quantity
    leaf: Leaf
    value: Value | Stored
    block: str  # where it is declared

    @property
    def memory(self) -> Value | Buffer:
        return self.value if isinstance(self.value, Value) else self.value.buffer


class Names:
    """`given` has the data, transformed data and parameters, and `homes` every variable."""

    def __init__(self, graph: FactorGraph, program: tree.Program) -> None:
        self.graph, self.is_bugs = graph, program.translated is not None
        self.homes: dict[Quantity, Home] = {}
        self.given: dict[str, Quantity] = {}
        self.held: dict[Value | Buffer, list[Home]] = defaultdict(list)
        self.aliases: dict[Quantity, Quantity] = {}  # under the names that a BUGS model has for them
        self.counters: dict[Value, Formula] = {}
        self.sizes: dict[Value, Formula] = {}  # those that the graph is handed, already worked out
        self.usual_counters: dict[Formula, str] = {}  # the name that the model uses to count up to a size
        self.writes: dict[Buffer, list[Statement]] = defaultdict(list)
        self.stores: dict[Value, list[Store]] = defaultdict(list)  # of each real
        for node in walk(graph.body):
            if not isinstance(node, Alloc) or node.again:
                for buffer in node.writes:
                    self.writes[buffer].append(node)
            if isinstance(node, Store) and not node.adds and node.value.type == REAL:
                self.stores[node.value].append(node)
        self._views: dict[Buffer, Stored] = {}
        for key, facts in graph.notes.items():
            if isinstance(key, tuple):
                self._views.setdefault(key[0], facts[0][0])
        for block in tree.BLOCKS[:4]:
            for leaf in leaves_of(program.declarations(block)):
                self._adopt(leaf, value_of(graph.frame, leaf), block, is_nameable=True)
        outermost = set(program.declarations("model"))
        for node, value in sorted(graph.notes.get(Named, ()), key=lambda each: each.node not in outermost):
            if isinstance(node, tree.For):
                for each in value.args[:1] if value.op == "add" else ():
                    self.counters[each] = Quantity(node.variable).formula
            elif isinstance(value, Value | Stored):
                self._adopt(leaves_of([node])[0], value, "model", node in outermost)
        self.taken = {each.name for each in self.homes}

    def _adopt(self, leaf: Leaf, value: Any, block: str, is_nameable: bool) -> None:
        is_given, kind = block in tree.BLOCKS[:3], leaf.declared.type._replace(dims=len(leaf.dims))
        variable = Quantity(leaf.name, kind, line=leaf.declared.span.line)
        variable.is_computed, variable.is_nameable = not is_given, is_nameable
        if is_given:
            self.given[leaf.name] = variable
            if isinstance(value, Value) and value.op == "load":
                value = Stored(value.data, ())
        home = self.homes[variable] = Home(variable, leaf, value, block)
        if is_given and kind.base == "int" and home.memory not in self.graph.frame.completed:
            least, greatest = literal_bounds(leaf)
            variable.is_binary = (least, greatest) == (0, 1)
            variable.least = Fraction(least) if least > -(2**31) else None
        if isinstance(value, Value) and not is_given and value.op == "load" and value.data.kind == "cell":
            self.held[value.data].append(home._replace(value=Stored(value.data, ())))
        # A computed scalar that is merely a number or another's element says less than that does.
        is_plain = isinstance(value, Value) and (value.op in ("const", "load") or value.type != REAL)
        if not is_plain or (is_given and value.op == "param"):
            self.held[home.memory].append(home)

    def counter(self, index: Value) -> Formula:
        """That of a loop, which counts from 1 where its index counts from 0."""
        counter = self.counters.setdefault(index, Quantity("").formula)
        if index.data and (start := known(index.data[0])) is not None:
            counter.data.least = Fraction(start + 1)
        return counter

    def sources(self, nodes: Iterable[Any]) -> set[Quantity]:
        """The given variables from which values, buffers or statements are computed."""
        stops = {self.homes[each].memory for each in self.given.values()}
        found = needed_by(self.graph.body, nodes, stops) & stops
        return {self.held[each][0].variable for each in found if self.held.get(each)}

    def behind(self, variables: Iterable[Quantity]) -> set[Quantity]:
        """The given variables among these, and those from which the others are computed."""
        homes = [self.homes[each] for each in variables if each in self.homes]
        computed = [each.memory for each in homes if each.variable.is_computed]
        return {each.variable for each in homes if not each.variable.is_computed} | self.sources(computed)

    def whole(self, buffer: Buffer) -> Stored:
        """A view of all of a buffer. Every element of it is written and read by the indices of this."""
        homes = self.held.get(buffer)
        view = homes[0].value if homes else self._views.get(buffer)
        if buffer.kind == "cell":
            return Stored(buffer, ())
        if not isinstance(view, Stored):
            raise Unsupported
        return view

    def indices(self, root: Stored, position: Value, recover: Recover) -> tuple[Formula, ...]:
        """The indices, from 1, of the element of `root` at a position in its buffer."""
        if not root.ndim:
            return ()
        for view, own in list(self.graph.notes.get((root.buffer, position), ())):
            at = [shifted(recover(each), 1) for each in own]
            if found := next(self._outward(view, at, root, recover, ()), None):
                return tuple(found)
        if not root.is_dense:
            raise Unsupported
        place = shifted(added(recover(position), recover(root.offset), -1), 1)
        return formulas.unravelled(place, [recover(each) for each in root.shape])

    def _outward(
        self, view: Stored, at: Sequence[Formula], root: Stored, recover: Recover, seen: tuple[Stored, ...]
    ) -> Iterator[Sequence[Formula]]:
        """From the indices in a view to those in the array that it was cut from, and on to the root."""
        parents = [(root, (ZERO,) * root.ndim)] if view.offset is root.offset else []
        if view.offset is not ZERO:
            parents += self.graph.notes.get((view.buffer, view.offset), [])[:1]
        for parent, starts in parents:
            if parent not in seen and (steps := _steps(view, at, parent, recover)) is not None:
                found = [added(step, recover(start)) for step, start in zip(steps, starts, strict=True)]
                if parent is root:
                    yield found
                yield from self._outward(parent, found, root, recover, (*seen, parent))


def _steps(view: Stored, at: Sequence[Formula], parent: Stored, recover: Recover) -> list[Formula] | None:
    """The indices in a view, each on the axis of the parent along which it moves."""
    steps = [formulas.ONE] * parent.ndim
    if view.ndim == 1 < parent.ndim and view.strides[0] is ONE and view.shape[0] is not parent.shape[-1]:
        sizes, product = [recover(each) for each in parent.shape], Algebra.of(1)
        for axis in reversed(range(parent.ndim)):  # several axes may have been flattened into one
            product *= sizes[axis]
            if product == recover(view.shape[0]) and axis < parent.ndim - 1:
                return [*steps[:axis], *formulas.unravelled(at[0], sizes[axis:])]
    free = list(range(parent.ndim))
    for place, size, stride in zip(at, view.shape, view.strides, strict=True):
        alike = [axis for axis in free if _is_same(parent.strides[axis], stride)]
        if not alike:
            return None
        # Where strides tie, all but the first of those axes have one element.
        axis = next((each for each in alike if parent.shape[each] is size), alike[0])
        free.remove(axis)
        steps[axis] = place
    return steps


def _is_same(a: Value, b: Value) -> bool:
    return a is b or (a.op == b.op == "mul" and all(map(_is_same, a.args, b.args)))
