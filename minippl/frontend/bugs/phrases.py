"""Makes the syntax that replaces a ~ statement: new variables, expressions and relations in its loops."""

from __future__ import annotations

import numpy as np

from minippl.frontend import tree
from minippl.frontend.bugs.graph import Graph
from minippl.frontend.bugs.nodes import Statement
from minippl.frontend.bugs.syntax import Counter, Loop, Reference, Relation, Term


class Phrases:
    """New names are added to `taken`, and new tables to `data`."""

    def __init__(
        self, graph: Graph, statement: Statement, taken: set[str], data: dict[str, np.ndarray]
    ) -> None:
        self.statement, self.taken, self.data = statement, taken, data
        self.relation, self.variable = statement.relation, graph.nodes.of(statement)
        self.span, self.is_open = self.relation.span, graph.unknown(self.variable)[statement.firsts]

    def term(self, value: Term) -> tree.Expression:
        return value if isinstance(value, tree.Expression) else tree.Literal(self.span, float(value))

    def call(self, name: str, *arguments: Term) -> tree.Call:
        return tree.Call(self.relation.value.span, name, list(map(self.term, arguments)))

    def range(self, lower: Term, upper: Term) -> tree.Range:
        return tree.Range(self.span, self.term(lower), self.term(upper))

    def fresh(self, word: str) -> str:
        name = f"{self.relation.name}.{word}"
        while name in self.taken:
            name += "."
        self.taken.add(name)
        return name

    def own(self, name: str, *last: Term | tree.Range) -> Reference:
        """The part of a new variable that belongs to the instance."""
        indices: list[tree.Expression | tree.Range] = []
        for depth, least in enumerate(self.statement.counters.min(axis=1)):
            counter = Counter(self.span, depth)
            indices.append(counter if least == 1 else self.call("-", counter, least - 1))
        indices += [each if isinstance(each, tree.Range) else self.term(each) for each in last]
        base = tree.Name(self.relation.target.span, name)
        return tree.Index(base.span, base, indices) if indices else base

    def table(self, word: str, values: np.ndarray) -> tree.Name:
        self.data[name := self.fresh(word)] = values.astype(float)
        return tree.Name(self.span, name)

    def defines(self, target: Reference, value: Term, *inner: Loop) -> Relation:
        return Relation(self.span, target, self.term(value), (*self.relation.loops, *inner))

    def draws(self, target: Reference, distribution: tree.Call, *inner: Loop) -> Relation:
        return self.defines(target, distribution, *inner)._replace(is_stochastic=True)

    def inner(self, last: Term) -> tuple[Loop, Counter]:
        return Loop(self.span, "k", self.call(":", 1, last)), Counter(self.span, len(self.relation.loops))

    def gives(self, value: Term) -> list[Relation]:
        """The unobserved instances become this value, and the others stay."""
        definition = self.defines(self.relation.target, value)
        if self.is_open.all():
            return [definition]
        return [definition._replace(only="unobserved"), self.relation._replace(only="observed")]
