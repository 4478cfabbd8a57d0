"""The expressions of a statement, as Stan's.

In the model block, a `<-` node is replaced by its formula where that costs no more than storing it would:
the rewrites and the vectoriser then see each term whole.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from minippl.errors import Span
from minippl.frontend import tree
from minippl.frontend.bugs.code import Code
from minippl.frontend.bugs.dependences import Read
from minippl.frontend.bugs.evaluation import NodeArray, grouped
from minippl.frontend.bugs.functions import SHAPE_ONLY
from minippl.frontend.bugs.names import function_of
from minippl.frontend.bugs.nodes import Statement
from minippl.frontend.bugs.order import Listed, Nest, statements_of
from minippl.frontend.bugs.stores import Store, Stores
from minippl.frontend.bugs.syntax import Counter, Reference, depths_in, indices_of, name_of, references
from minippl.library.types import INT

_LARGEST_FORMULA = 300  # in nodes, once others have been put into it

Pick = Code | tuple[Code | None, Code | None]


class Place(NamedTuple):
    """A statement, and the code for its counters."""

    statement: Statement
    counters: Sequence[Code]
    is_structural: bool = False  # in a loop's range or another place that the data settle


class Expressions:
    """For one block. `needed` gathers the `<-` statements whose elements are read from their stores."""

    def __init__(self, stores: Stores, substitutes: bool) -> None:
        self.stores, self.graph, self.nodes = stores, stores.graph, stores.graph.nodes
        self.needed: dict[Statement, None] = {}
        self.copied: dict[NodeArray, None] = {}  # those whose computed store is read for other elements too
        self._substitutes = substitutes
        recurrent = [each for each in self.graph.computing_order if isinstance(each, Nest | Listed)]
        self._recurrent = set(statements_of(recurrent))

    def code(self, node: tree.Expression, place: Place) -> Code:
        if isinstance(node, tree.Literal):
            return Code.number(node.value, node.span)
        if isinstance(node, Counter):
            return place.counters[node.depth].at(node.span)
        if isinstance(node, Reference):
            return self._reference(node, place)
        assert isinstance(node, tree.Call)
        if node.name in SHAPE_ONLY:
            return self._shape(node, place)
        arguments = [self.code(each, place) for each in node.arguments]
        result = function_of(node).emit(*arguments)
        if node.name == "*" and not result.rank and not place.is_structural:
            result = self._with_zeros(node, arguments, result, place)
        if result.rank == 1 and not function_of(node).is_elementwise and self._is_single(node, place):
            result = result[[result.like(1)]]
        return result.at(node.span)

    def _is_single(self, node: tree.Expression, place: Place) -> bool:
        return not place.is_structural and self.graph.shapes(place.statement, node) == {()}

    def _shape(self, node: tree.Call, place: Place) -> Code:
        """The argument may be a node that this block never computes."""
        groups = list(grouped(partial(self.nodes.value, node), place.statement.counters))
        value = groups[0][1]
        if len(groups) == 1 and not (place.is_structural and depths_in(node)):
            sizes = [Code.number(each, node.span) for each in value[0].ravel()]
            return function_of(tree.Call(node.span, "c", [])).emit(*sizes)
        return function_of(node).emit(self.code(node.arguments[0], place._replace(is_structural=True)))

    def _with_zeros(self, node: tree.Call, factors: list[Code], product: Code, place: Place) -> Code:
        """0 * log(0) is 0."""
        for at, factor in enumerate(factors):
            if factor.literal is None and self._has_log(node.arguments[1 - at], place.statement, set()):
                value = self.nodes.value
                groups = [
                    each for _, each in grouped(partial(value, node.arguments[at]), place.statement.counters)
                ]
                if any((each == 0).any() or (factor.is_int and np.isnan(each).any()) for each in groups):
                    other = grouped(partial(value, node.arguments[1 - at]), place.statement.counters)
                    if not all(np.isfinite(each).all() for _, each in other):
                        return factor.compare("==", 0).choose(0, product)
        return product

    def _has_log(self, root: tree.Expression, statement: Statement, seen: set[Statement]) -> bool:
        """Whether it is a sum or multiple of logs, which may be infinite."""
        if isinstance(root, tree.Call):
            inner = root.arguments if root.name in ("+", "-", "*", "/", "unary -", "sum") else []
            return root.name == "log" or any(self._has_log(each, statement, seen) for each in inner)
        read = self.graph.reads[statement].get(root) if isinstance(root, Reference) else None
        sources = [
            each
            for each in (read.sources if read else [])
            if not each.relation.is_stochastic and each not in seen
        ]
        seen.update(sources)
        return any(self._has_log(each.relation.value, each, seen) for each in sources)

    def picks(self, node: Reference, place: Place) -> list[Pick]:
        """An axis whose length is always 1 is dropped."""
        shape = self.nodes.variable(node).shape
        indices = indices_of(node) or [tree.Range(node.span, None, None) for _ in shape]
        found: list[Pick] = []
        for index, size in zip(indices, shape, strict=True):
            if not isinstance(index, tree.Range):
                found.append(self.code(index, place).whole())
            elif index.lower is None or index.upper is None:
                found.append(Code.number(1, node.span) if size == 1 else (None, None))
            else:
                first, last = (
                    self.graph.values(place.statement, each) for each in (index.lower, index.upper)
                )
                ends = [
                    self.code(each, place._replace(is_structural=True)).whole()
                    for each in (index.lower, index.upper)
                ]
                is_single = (first == last).all() and not (place.is_structural and depths_in(index))
                is_whole = (first == 1).all() and (last == size).all() and not depths_in(index)
                found.append(ends[0] if is_single else (None, None) if is_whole else (ends[0], ends[1]))
        return found

    def indexed(self, store: Store, node: Reference, place: Place) -> Code:
        picks = self.picks(node, place)
        while picks and picks[-1] == (None, None):
            picks.pop()
        start = node.span.start
        base = store.code(Span(node.span.source, start, min(node.span.end, start + len(name_of(node)))))
        return (base[picks] if picks else base).at(node.span)

    def _reference(self, node: Reference, place: Place) -> Code:
        variable, read = self.nodes.variable(node), self.graph.reads[place.statement].get(node)
        if place.is_structural or read is None:
            return self.indexed(self.stores.known(variable), node, place._replace(is_structural=True))
        if not self.graph.has_fixed_indices(place.statement, node):  # simulated data may pick any element
            defined = ~self.graph.undefined(variable)
            read = read._replace(elements=defined, sources=self.stores.statements[variable])
        elif self._substitutes and (formula := self._formula(read, place)):
            return formula
        code = self.indexed(self.store_for(variable, read.elements, read.sources), node, place)
        if code.rank:
            return code
        known = variable.values[read.elements & (variable.drawn < 0)]
        is_open = not all(each.is_constant for each in read.sources)
        code.is_non_negative = not (known < 0).any() and (
            not is_open or self.graph.intervals.of_variable(variable)[0] >= 0
        )
        return code

    def store_for(self, variable: NodeArray, elements: np.ndarray, sources: Sequence[Statement]) -> Store:
        if self.stores.holds(variable)[elements].all() and variable in self.stores.own:
            return self.stores.own[variable]
        if (self.graph.fixed(variable) & (variable.drawn < 0))[elements].all():
            return self.stores.known(variable)
        self.needed |= dict.fromkeys(
            each for each in sources if not each.relation.is_stochastic and not each.is_constant
        )
        if not self.graph.varying(variable)[elements].all():
            self.copied[variable] = None
        return self.stores.computed(variable)

    def _formula(self, read: Read, place: Place) -> Code | None:
        node, statement = read.node, place.statement
        if len(read.sources) != 1 or not self.graph.varying(read.variable)[read.elements].all():
            return None
        source = read.sources[0]
        if (
            source in self._recurrent
            or len(source.elements) != source.count
            or self.graph.shapes(statement, node) != {()}
        ):
            return None
        depth = max(depths_in(node), default=-1) + 1
        uses = 1 + np.count_nonzero(np.diff(statement.counters[:depth]).any(axis=0))
        calls = [each for each in source.relation.value.walk() if isinstance(each, tree.Call)]
        is_loop = not all(function_of(each).is_elementwise for each in calls)
        spellings = {each.span.text for each in self.graph.reads[statement] if name_of(each) == name_of(node)}
        is_cheap = all(each.name in ("+", "-", "*", "unary -") for each in calls) and len(calls) < 3
        if not is_cheap and (
            uses > source.count or len(spellings) > 1 or (is_loop and depth < len(place.counters))
        ):
            return None
        counters = self._solve(source, self.picks(node, place))
        if counters is None:
            return None
        before = dict(self.needed), dict(self.copied)
        formula = self.code(source.relation.value, Place(source, counters))
        if formula.size > _LARGEST_FORMULA or formula.rank:
            self.needed, self.copied = before
            self._recurrent.add(source)
            return None
        return formula

    def _solve(self, source: Statement, picks: list[Pick]) -> list[Code] | None:
        """The counters of the instance that defines the element picked."""
        found: dict[int, Code] = {}
        for index, pick in zip(indices_of(source.relation.target), picks, strict=False):
            if not isinstance(pick, Code) or pick.type != INT:
                return None
            match index:
                case Counter(depth=depth):
                    found[depth] = pick
                case tree.Call(name="+" | "-", arguments=[Counter(depth=depth), tree.Literal(value=step)]):
                    found.setdefault(depth, pick - step if index.name == "+" else pick + step)
        depths = range(len(source.relation.loops))
        return [found[each] for each in depths] if len(found) == len(depths) else None

    def is_normalised(self, node: tree.Expression, place: Place) -> bool:
        """Whether weights are sure to add up to 1: constants that do, or one Dirichlet node."""
        graph, statement = self.graph, place.statement
        if graph.is_fixed(statement, node):
            groups = [each for _, each in grouped(partial(self.nodes.value, node), statement.counters)]
            return all(each.ndim == 2 and np.allclose(each.sum(axis=1), 1, 0, 1e-12) for each in groups)
        store = self.stores.own.get(self.nodes.variable(node)) if isinstance(node, Reference) else None
        if store is None or store.kind != "simplex":
            return False
        *outer, last = self.picks(next(references(node)), place)
        return last == (None, None) and all(isinstance(each, Code) and not each.rank for each in outer)
