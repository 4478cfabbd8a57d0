"""Statements of the Stan program: loops around terms of the density and around assignments."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from minippl.frontend import tree
from minippl.frontend.bugs.code import Code
from minippl.frontend.bugs.evaluation import NodeArray
from minippl.frontend.bugs.expressions import Expressions, Place
from minippl.frontend.bugs.nodes import Statement
from minippl.frontend.bugs.order import Listed, Nest, Step, statements_of
from minippl.frontend.bugs.stores import Store
from minippl.library.types import INT

Body = Callable[[Place], list[tree.Statement]]


class Statements(Expressions):
    def loops(self, steps: Iterable[Step], body: Body, counters: Sequence[Code] = ()) -> list[tree.Statement]:
        """What `body` gives for each statement, in the order of `steps`."""
        found: list[tree.Statement] = []
        for step in steps:
            if isinstance(step, Listed):
                found += self._listed(step, body)
            elif isinstance(step, Nest):
                found += self._loop(step, body, counters)
            elif len(counters) < len(step.relation.loops):
                found += self._loop(Nest([step], False), body, counters)
            else:
                found += self._instance(Place(step, counters), body)
        return found

    def _instance(self, place: Place, body: Body) -> list[tree.Statement]:
        statement, found = place.statement, body(place)
        if not statement.relation.only:
            return found
        return self.where(place, np.ones(statement.count, bool), found, is_of_all=False)

    def _counter(self, statement: Statement, depth: int, outer: Sequence[Code]) -> Code:
        loop = statement.relation.loops[depth]
        name, taken = loop.counter, [getattr(each.node, "name", "") for each in outer]
        while name in self.nodes.variables or name in taken:
            name += "_"
        return Code(
            tree.Name(loop.span, name), INT, is_non_negative=bool(statement.counters[depth].min() >= 0)
        )

    def _loop(self, nest: Nest, body: Body, outer: Sequence[Code]) -> list[tree.Statement]:
        statement = statements_of(nest.body)[0]
        loop, counter = statement.relation.loops[len(outer)], self._counter(statement, len(outer), outer)
        span, name, place = loop.span, counter.node.name, Place(statement, outer, True)  # type: ignore[attr-defined]
        if not (inner := self.loops(nest.body, body, [*outer, counter])):
            return []
        if not (isinstance(loop.over, tree.Call) and loop.over.name == ":"):
            return [
                tree.ForEach(
                    span, name, self.code(loop.over, place).flat().whole().node, tree.Block(span, inner)
                )
            ]
        first, last = (self.code(each, place).whole() for each in loop.over.arguments)
        if nest.is_falling:
            rising = Code(tree.Name(span, name + "'up"), INT)
            inner.insert(0, _int(counter, first + last - rising))
            name += "'up"
        return [tree.For(span, name, first.node, last.node, tree.Block(span, inner))]

    def _listed(self, listed: Listed, body: Body) -> list[tree.Statement]:
        """One loop over a table, whose rows say which statement comes next and with which counters."""
        first = listed.statements[0].relation
        span, width = first.span, 1 + max(len(each.counters) for each in listed.statements)
        table = np.zeros((len(listed.rows), width), np.int64)
        table[:, 0] = listed.which
        store = self.stores.table(NodeArray(first.name + "'s", span, table.shape), "order", table)
        step, arms = Code(tree.Name(span, "'step"), INT), list[tree.Statement]()

        def column(number: int) -> Code:
            return store.code(span)[[step, step.like(number + 1)]]

        for number, statement in enumerate(listed.statements):
            rows, counters = listed.which == number, list[Code]()
            self.stores.data[store.name][rows, 1 : 1 + len(statement.counters)] = statement.counters.T[
                listed.rows[rows]
            ]
            for depth in range(len(statement.counters)):
                counters.append(self._counter(statement, depth, counters))
            if inner := body(Place(statement, counters)):
                declared = [_int(each, column(depth + 1)) for depth, each in enumerate(counters)]
                arms.append(
                    tree.If(
                        span,
                        column(0).compare("==", number).node,
                        tree.Block(span, [*declared, *inner]),
                        None,
                    )
                )
        whole = tree.For(span, "'step", step.like(1).node, step.like(len(table)).node, tree.Block(span, arms))
        return [whole] if arms else []

    def per_instance(self, place: Place, word: str, values: np.ndarray, is_of_all: bool = True) -> Code:
        """Data with a value for each instance. Unless `is_of_all`, the loops have other instances too."""
        statement, span = place.statement, place.statement.relation.span
        if is_of_all and (values == values[0]).all():
            return Code.number(float(values[0]), span)
        variable = self.nodes.of(statement)
        table = np.zeros(variable.size, values.dtype)
        table[statement.elements] = values[statement.rows]
        code = self.indexed(self.stores.table(variable, word, table), statement.relation.target, place)
        return code.flat()[[code.like(1)]] if code.rank else code

    def where(
        self, place: Place, holds: np.ndarray, body: list[tree.Statement], is_of_all: bool = True
    ) -> list[tree.Statement]:
        """For the instances that `holds` marks."""
        span = place.statement.relation.span
        if not body or not holds.any() or (holds.all() and is_of_all):
            return body if holds.any() else []
        return [
            tree.If(span, self.per_instance(place, "if", holds, is_of_all).node, tree.Block(span, body), None)
        ]

    # Computed elements

    def assignment(self, place: Place) -> list[tree.Statement]:
        relation = place.statement.relation
        return [
            self._assign(
                self.stores.computed(self.nodes.of(place.statement)), place, self.code(relation.value, place)
            )
        ]

    def _assign(self, store: Store, place: Place, value: Code) -> tree.Statement:
        relation = place.statement.relation
        target = self.indexed(store, relation.target, place._replace(is_structural=False))
        if target.rank != value.rank:  # one has an axis that is sometimes longer than 1
            value = (
                value.flat()
                if target.rank == 1
                else value.matrix()
                if target.rank
                else value.flat()[[value.like(1)]]
            )
        return tree.Assignment(
            relation.span, target.node, (value.whole() if target.is_int else value.array()).node
        )

    def computation(self) -> list[tree.Statement]:
        """Declares and fills the stores that what has been translated so far reads."""
        done: dict[Statement, None] = {}
        while pending := [each for each in self.needed if each not in done]:
            for statement in pending:  # to find what these read in turn
                done[statement] = None
                self._visit(statement)
        steps = self.loops(
            self.graph.computing_order,
            lambda place: self.assignment(place) if place.statement in done else [],
        )
        variables = dict.fromkeys([*map(self.nodes.of, done), *self.copied])
        declared = [self._declaration(each) for each in variables]
        copying = [each for each in self.graph.drawing if self.nodes.of(each) in self.copied]
        return [*declared, *self.loops(copying, self._copy), *steps]

    def _visit(self, statement: Statement) -> Code:
        counters = [Code(tree.Name(loop.span, loop.counter), INT) for loop in statement.relation.loops]
        return self.code(statement.relation.value, Place(statement, counters))

    def _declaration(self, variable: NodeArray) -> tree.Declaration:
        has_values = variable in self.copied and self.graph.fixed(variable).any()
        store = self.stores.computed(variable)
        value = self.stores.known(variable).code(variable.span) if has_values else None
        return self.stores.declare(store, value and (value.whole() if store.kind == "int" else value.array()))

    def _copy(self, place: Place) -> list[tree.Statement]:
        statement = place.statement
        variable = self.nodes.of(statement)
        if variable not in self.stores.own:
            return []
        value = self.indexed(self.stores.own[variable], statement.relation.target, place)
        is_held = self.stores.holds(variable)[statement.firsts]
        return self.where(place, is_held, [self._assign(self.stores.computed(variable), place, value)])

    def settle_types(self) -> None:
        """A computed variable is an int until one of its formulas is found not to be."""
        ordered = statements_of(self.graph.computing_order)
        whole_numbers, has_changed = self.stores.whole_numbers, True
        while has_changed:
            has_changed = False
            for statement in ordered:
                variable = self.nodes.of(statement)
                if variable in whole_numbers and not self._visit(statement).is_int:
                    whole_numbers.remove(variable)
                    has_changed = True


def _int(variable: Code, value: Code) -> tree.Statement:
    span = variable.node.span
    return tree.Declaration(span, variable.node.name, tree.SizedType(span, "int", [], []), value.node)  # type: ignore[attr-defined]
