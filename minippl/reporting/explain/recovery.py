"""Formulas for the values of the factor graph, with what lies between one unknown and them written out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from minippl.compiler.ir import builder
from minippl.compiler.ir.arrays import Array, Stored
from minippl.compiler.ir.nodes import BOOL, INT, Alloc, Buffer, Call, For, Function, Store, Value, walk
from minippl.frontend import tree
from minippl.graph.dependence import Dependence
from minippl.graph.linearity import LINEAR_ROUTINES
from minippl.graph.plated import FactorGraph
from minippl.library import types
from minippl.library.define import Elementwise
from minippl.lowering.expressions import evaluate
from minippl.lowering.notes import Application
from minippl.reporting.explain import operations
from minippl.reporting.explain.formulas import (
    ONE,
    ZERO,
    Formula,
    Quantity,
    Unsupported,
    index,
    loop,
    shifted,
)
from minippl.reporting.explain.gathering import as_type, gathered
from minippl.reporting.explain.memory import Element, ends_of
from minippl.reporting.explain.names import Home, Names

LONGEST = 300  # nodes in a formula that is still worth showing


def names_of(graph: FactorGraph, program: tree.Program) -> Names:
    """With the sizes of every variable, and the counters that the model uses for them."""
    names = Names(graph, program)
    recovery = Recovery(names, None)
    for variable, home in names.homes.items():
        shape = getattr(home.value, "shape", ())
        with suppress(Unsupported):
            if variable.is_computed:
                variable.sizes = tuple(map(recovery.value, shape))
                continue
            variable.sizes = tuple(map(recovery.declared, home.leaf.sizes))
            names.sizes |= zip(shape, variable.sizes, strict=True)
            for each in (size.data for size in variable.sizes if size.op == "name"):
                each.least = max(each.least or ZERO.data, ZERO.data)
    for node in graph.position:
        if isinstance(node, For) and node.index in names.counters:
            with suppress(Unsupported):
                first, last = ends_of(node, recovery.value)
                if first == ONE and (name := names.counters[node.index].data.name):
                    names.usual_counters.setdefault(last, name)
    return names


class Recovery:
    """A variable keeps its name unless it depends on the unknown, or means different things in turn.

    `between` gathers those that depend on the unknown, and yet could not be written out.
    """

    def __init__(self, names: Names, owned: Dependence | None, longest: int = LONGEST) -> None:
        self.names, self.graph, self.owned, self.longest = names, names.graph, owned, longest
        self.between: set[Quantity] = set()
        self._found: dict[Value, Formula | None] = {}
        self._readers: dict[Any, Any] = {}  # where in the graph each statement staged here would stand

    def of(self, value: Any, reader: Any, kind: types.Type | None = None) -> Formula:
        """Of a scalar, an array or a tuple, as the statement `reader` finds it."""
        if isinstance(value, tuple):
            return Formula("list", tuple(self.of(each, reader) for each in value), data="(")
        if not isinstance(value, Array):
            return self.value(builder.const(value))
        return as_type(self._array(value, reader), kind)

    def declared(self, node: tree.Expression) -> Formula:
        """Of a size or a bound. One that is too intricate stands as it is written."""
        try:
            return self.of(self._staged(lambda: evaluate(self.graph.frame, node), None), None, node.type)
        except Unsupported:
            return Quantity(f"({node.span.text})", node.type).formula

    def value(self, node: Value) -> Formula:
        if node not in self._found:
            self._found[node] = None
            with suppress(Unsupported):
                self._found[node] = self._scalar(node)
        if (found := self._found[node]) is None:
            raise Unsupported
        return found

    def _staged(self, emit: Callable[[], Any], reader: Any) -> Any:
        with builder.function_body() as body, builder.noting(self.graph.notes):
            found = emit()
        for each in walk(body):
            self._readers[each.buffer if isinstance(each, Alloc) else each] = reader
        return found

    def _array(self, array: Array, reader: Any) -> Formula:
        noted = self.graph.notes.get(array)
        if noted and not (isinstance(array, Stored) and self.names.held.get(array.buffer)):
            return self._applied(noted[0], reader)
        counters = [Quantity("").formula for _ in array.shape]
        indices = [Value("param", INT) for _ in array.shape]
        self._found |= {each: shifted(counter, -1) for each, counter in zip(indices, counters, strict=True)}
        body = self.value(self._staged(lambda: array.at(*indices), reader))
        sizes = map(self.value, array.shape)
        return gathered(body, [loop(each, ONE, size) for each, size in zip(counters, sizes, strict=True)])

    def _moves(self, node: Value | Buffer) -> bool:
        if self.owned is None:
            return False
        return node in self.owned.buffers if isinstance(node, Buffer) else bool(self.owned.of(node))

    def _scalar(self, node: Value) -> Formula:
        if node.op == "const":
            return operations.constant(node.data)
        if node.op == "index":
            return shifted(self.names.counter(node), -1)
        if node.op == "param" and not self.names.held.get(node):
            if node not in self.names.sizes:
                raise Unsupported
            return self.names.sizes[node]
        noted = [each for each in self.graph.notes.get(node, ()) if not operations.is_plain(each.node)]
        reader = self._readers.get(node, node)
        ways = self._ways(noted, lambda each: self._applied(each, reader), lambda: self._operation(node))
        source = _loaded(node) if noted and noted[0].element else None
        if source and (
            self.names.held.get(source) or source in self.graph.notes or self._only_copies(source)
        ):
            ways.insert(0, lambda: self._operation(node))
        return self._best(ways, next(self._homes(node), None), self._moves(node), is_final=True)

    def _homes(self, node: Value) -> Iterator[tuple[Home, Sequence[Formula]]]:
        """The variables, or their elements, that end up with this value."""
        yield from ((each, ()) for each in self.names.held.get(node, ()))
        for store in self.names.stores.get(node, ()) if node.op != "load" else ():
            homes = self.names.held.get(store.buffer)
            is_near = self.graph.spans_over(store, node)  # type: ignore[arg-type]
            if homes and is_near and homes[0].variable.is_computed and homes[0].variable.is_nameable:
                at = self.names.indices(self.names.whole(store.buffer), store.index, self.value)
                if at and Element(self.names, self.value, store.buffer, at, store).is_final:
                    yield homes[0], at

    def _ways(
        self,
        noted: Sequence[Application],
        applied: Callable[[Application], Formula],
        plain: Callable[[], Formula],
    ) -> list[Callable[[], Formula]]:
        """A built-in function is shown by its name, and the user's by its body if that can be done."""
        ways: list[Callable[[], Formula]] = [lambda each=each: applied(each) for each in noted]  # type: ignore[misc]
        return ways if noted and not operations.is_users(noted[0].node) else [plain, *ways]

    def _best(
        self,
        ways: Sequence[Callable[[], Formula]],
        named: tuple[Home, Sequence[Formula]] | None,
        moves: bool,
        is_final: bool,
    ) -> Formula:
        """A name that hides nothing, or else the first way that works, or else any name."""
        variable = named[0].variable if named else None
        is_exact = variable is not None and variable.is_nameable and is_final
        if named and variable and is_exact and not (moves and variable.is_computed):
            return index(variable.formula, *named[1])
        vague = []
        for way in ways:
            with suppress(Unsupported):
                found = way()
                if (
                    named
                    and is_exact
                    and (any(map(self._hides, found.variables)) or _is_table(found, named[1]))
                ):
                    break
                if found.size <= self.longest and not any(each.op == "stale" for each in found.walk()):
                    return found
                vague += [found] * (found.size <= 4 * LONGEST)
        if named and variable and (is_exact or not vague):
            self.between |= {variable} if moves else set()
            return index(Formula("name" if is_exact else "stale", (), variable.type, variable), *named[1])
        if not vague:
            raise Unsupported
        return min(vague, key=lambda each: each.size)

    def _hides(self, variable: Quantity) -> bool:
        """Whether a formula with this in it says no more than its name: a recurrence, or a solver."""
        return variable in self.between or variable.type.base == "function"

    def _only_copies(self, buffer: Buffer) -> bool:
        """Whether a function that made it has only rearranged its arguments."""
        return all(isinstance(each, Store) and _loaded(each.value) for each in self.names.writes[buffer])

    def _operation(self, node: Value) -> Formula:
        if node.op == "load":
            return self._load(node)
        if node.op in ("convert", "partials"):
            return self.value(node.args[0])
        kind = types.INT if node.type in (INT, BOOL) else types.REAL
        return operations.primitive(node.op, [self.value(each) for each in node.args], kind, node.data)

    def _load(self, node: Value) -> Formula:
        buffer, reader = node.data, self._readers.get(node, node)

        def at(view: Stored) -> tuple[Formula, ...]:
            return self.names.indices(view, node.args[0], self.value)

        homes = self.names.held.get(buffer, [])
        if homes and not homes[0].variable.is_computed:
            for home in (each for each in homes if not each.variable.is_computed):
                with suppress(Unsupported):  # transformed data may be views of the same data
                    return index(home.variable.formula, *at(home.value))  # type: ignore[arg-type]
            raise Unsupported

        def element() -> Element:
            return Element(self.names, self.value, buffer, at(self.names.whole(buffer)), reader)

        def applied(each: Application) -> Formula:
            return index(self._applied(each, self._readers.get(buffer, buffer)), *at(each.result))

        is_final = not self.names.writes.get(buffer) or element().is_final
        noted = self.graph.notes.get(buffer, []) if is_final else []
        ways = self._ways(noted, applied, lambda: element().contents())
        if noted and isinstance(noted[0].node, tree.Call) and self._only_copies(buffer):
            ways.insert(0, lambda: element().contents())
        match self.names.writes.get(buffer):
            case [Call(callee=Function(name=name)) as product] if name in LINEAR_ROUTINES:  # as in a GLM
                ways.append(lambda: index(self._product(product), *at(product.arguments[2])))  # type: ignore[arg-type]
        named = (homes[0], at(self.names.whole(buffer))) if homes else None
        return self._best(ways, named, self._moves(buffer), is_final)

    def _product(self, node: Call) -> Formula:
        kind = types.VECTOR if len(getattr(node.arguments[1], "shape", ())) == 1 else types.MATRIX
        left, right = self.of(node.arguments[0], node, types.MATRIX), self.of(node.arguments[1], node, kind)
        return Formula("*", (left, right), kind)

    def _applied(self, application: Application, reader: Any) -> Formula:
        node, arguments, result, element, member = application
        if element and _is_elementwise(node):
            picked = self._staged(
                lambda: [each.at(*element) if isinstance(each, Array) else each for each in arguments], reader
            )
            return operations.applied(node, [self.value(each) for each in picked], types.REAL)
        written = node.arguments if isinstance(node, tree.Call) else node.items
        args = [
            Quantity(each.span.text, each.type).formula
            if callable(value)
            else self.of(value, reader, each.type)
            for value, each in zip(arguments, written, strict=True)
        ]
        found = operations.applied(node, args, node.type)
        if member:
            found = Formula("member", (found,), node.type.items[member - 1], member)
        with suppress(Unsupported):
            found = found.sized([self.value(each) for each in getattr(result, "shape", ())])
        return index(found, *(shifted(self.value(builder.const(each)), 1) for each in element))


def _is_table(found: Formula, at: Sequence[Formula]) -> bool:
    """Whether an element is written out as one case for each value that its index may have."""
    tests = (test for each in found.walk() if each.op == "?:" for test in each.args[0].walk())
    return len({each for each in tests if each.op == "==" and each.args[0] in at}) > 1


def _loaded(node: Value) -> Buffer | None:
    node = node.args[0] if node.op == "convert" else node
    return node.data if node.op == "load" and node.data.kind != "cell" else None


def _is_elementwise(node: tree.Call | tree.Container) -> bool:
    signatures = getattr(node.overload.callee, "signatures", ()) if isinstance(node, tree.Call) else ()
    return any(isinstance(each, Elementwise) for each in signatures)
