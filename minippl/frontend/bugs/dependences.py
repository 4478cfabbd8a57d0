"""Which elements each statement reads, and so which statements it depends on."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from minippl.errors import DataError, ModelError
from minippl.frontend import tree
from minippl.frontend.bugs.evaluation import NodeArray, Unresolved, distinct, grouped
from minippl.frontend.bugs.functions import SHAPE_ONLY
from minippl.frontend.bugs.intervals import Intervals
from minippl.frontend.bugs.nodes import Nodes, Statement, defined_twice, flattened, given_and_assigned
from minippl.frontend.bugs.syntax import Reference, indices_of, name_of, references


class Read(NamedTuple):
    node: Reference
    variable: NodeArray
    elements: np.ndarray  # a mask of those that some instance reads, or may read
    sources: list[Statement]  # those that give them their values


class Dependences:
    def __init__(self, nodes: Nodes) -> None:
        self.nodes, self.intervals = nodes, Intervals(nodes)
        self.reads: dict[Statement, dict[Reference, Read]] = {}
        for statement in nodes.statements:
            try:
                found = (each for root in statement.relation.right() for each in references(root, SHAPE_ONLY))
                self.reads[statement] = {each: self._read(statement, each) for each in found}
            except Unresolved as fault:
                raise nodes.unresolved(fault) from None
        self._settle_constants()

    def _read(self, statement: Statement, node: Reference) -> Read:
        variable = self.nodes.variable(node)
        elements = np.zeros(variable.size, bool)
        for _, positions in self._positions(node, distinct(node, statement.counters)[0]):
            elements[positions] = True
        holes = elements & np.isnan(variable.values) & (variable.assigned < 0) & (variable.drawn < 0)
        for position in np.flatnonzero(holes)[:1]:
            element = variable.element(position)
            if variable.is_data:
                hint = "Fill it in, or give it a distribution with ~, and it is inferred."
                raise DataError(
                    f"{element} is read here, but is NA and no statement defines it", node.span, hint
                )
            raise ModelError(f"{element} is read here, but no statement defines it", node.span)
        numbers = np.flatnonzero(np.bincount(_sources(variable)[elements] + 1)[1:])
        return Read(node, variable, elements, [self.nodes.statements[each] for each in numbers])

    def _positions(self, node: Reference, counters: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return grouped(partial(self.nodes.positions, node, widen=self.intervals.overall), counters)

    def _settle_constants(self) -> None:
        """What is worked out from an observed node stays a formula, so that it follows simulated data."""
        nodes = self.nodes
        assignments = [each for each in nodes.statements if not each.relation.is_stochastic]
        for statement in assignments:
            statement.is_constant = not len(statement.pending)
        undecided = [each for each in assignments if each.is_constant and not self._must_be_data(each)]
        while varying := [
            each for each in undecided if not all(map(self.is_constant, self.reads[each].values()))
        ]:
            for statement in varying:
                statement.is_constant = False
            undecided = [each for each in undecided if each.is_constant]
        for statement in (each for each in assignments if len(each.pending)):
            variable = nodes.of(statement)
            elements = statement.elements[np.isin(statement.rows, statement.pending)]
            for position in elements[variable.given[elements]][:1]:
                raise given_and_assigned(variable, position, statement)
            drawn = statement.elements[variable.drawn[statement.elements] >= 0]
            for position in drawn[: int(not statement.relation.is_substitution)]:
                raise defined_twice(variable, position, statement, nodes.statements[variable.drawn[position]])

    def _must_be_data(self, statement: Statement) -> bool:
        variable = self.nodes.of(statement)
        return variable.name in self.nodes.structural or bool((variable.drawn[statement.elements] >= 0).any())

    def is_constant(self, read: Read) -> bool:
        return all(each.is_constant for each in read.sources)

    def is_fixed(self, statement: Statement, root: tree.Node) -> bool:
        """Whether a part of the statement reads only constants."""
        reads = self.reads[statement]
        return all(self.is_constant(reads[each]) for each in references(root, SHAPE_ONLY) if each in reads)

    def has_fixed_indices(self, statement: Statement, node: Reference) -> bool:
        return all(self.is_fixed(statement, each) for each in indices_of(node))

    def is_known(self, statement: Statement, node: tree.Expression) -> bool:
        """Whether the data settle a part of the statement, perhaps by way of observed nodes."""
        return not any(
            np.isnan(each).any() for _, each in grouped(partial(self.nodes.value, node), statement.counters)
        )

    def values(self, statement: Statement, node: tree.Expression) -> np.ndarray:
        """Of a scalar part of the statement, for each instance."""
        found = np.empty(statement.count)
        for rows, value in grouped(partial(self.nodes.value, node), statement.counters):
            found[rows] = value
        return found

    def links(self, statement: Statement, read: Read, source: Statement) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of instances: one of `source`, and one of `statement` that reads what that defines."""
        rows, positions = flattened(self._positions(read.node, statement.counters))
        defining = np.full(read.variable.size, -1)
        defining[source.elements] = source.rows
        holds = _sources(read.variable)[positions] == source.number
        return defining[positions[holds]], rows[holds]

    def readers(self, name: str) -> list[Statement]:
        return [each for each, reads in self.reads.items() if name in map(name_of, reads)]


def _sources(variable: NodeArray) -> np.ndarray:
    """An element that has both takes its value from the <-, unless that only supplies an observation."""
    is_observation = (variable.drawn >= 0) & ~np.isnan(variable.values)
    return np.where((variable.assigned < 0) | is_observation, variable.drawn, variable.assigned)
