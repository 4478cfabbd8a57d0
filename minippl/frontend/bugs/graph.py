"""What a model means for its data: the role of every element, the censoring, and the order of evaluation."""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np

from minippl.errors import DataError
from minippl.frontend import tree
from minippl.frontend.bugs.dependences import Dependences, Read
from minippl.frontend.bugs.evaluation import NodeArray, grouped
from minippl.frontend.bugs.names import has_tails, spelling_of
from minippl.frontend.bugs.nodes import Nodes, Statement
from minippl.frontend.bugs.order import Cycle, Step, schedule
from minippl.frontend.bugs.syntax import Reference, references
from minippl.library.bugs.table import OBSERVABLE, SPELLINGS


class Graph(Dependences):
    def __init__(self, nodes: Nodes) -> None:
        super().__init__(nodes)
        self.drawing = [each for each in nodes.statements if each.relation.is_stochastic]
        self.computing = [
            each for each in nodes.statements if not each.relation.is_stochastic and not each.is_constant
        ]
        # Those whose bounds only confine. With fixed arguments, JAGS reads I(,) as T(,).
        self.censoring = {
            each
            for each in self.drawing
            if each.relation.bounds == "C"
            or (each.relation.bounds == "I" and not self._has_known_arguments(each))
        }
        self._varying: dict[NodeArray, np.ndarray] = {}
        self._is_varying = np.zeros(len(nodes.statements) + 1, bool)
        self._is_varying[[each.number for each in self.computing]] = True

    def _has_known_arguments(self, statement: Statement) -> bool:
        return all(self.is_known(statement, each) for each in statement.relation.distribution.arguments)

    # Masks of a variable's elements

    def varying(self, variable: NodeArray) -> np.ndarray:
        """Those that the model computes."""
        if variable not in self._varying:
            self._varying[variable] = self._is_varying[variable.assigned]
        return self._varying[variable]

    def fixed(self, variable: NodeArray) -> np.ndarray:
        """Data and constants."""
        return ~np.isnan(variable.values) & ~self.varying(variable)

    def unknown(self, variable: NodeArray) -> np.ndarray:
        return (variable.drawn >= 0) & np.isnan(variable.values) & ~self.varying(variable)

    def undefined(self, variable: NodeArray) -> np.ndarray:
        return (variable.drawn < 0) & (variable.assigned < 0) & ~variable.given

    def observed(self, statement: Statement) -> np.ndarray:
        """For each instance of a ~ statement, whether all its elements are data."""
        open_ = ~self.fixed(self.nodes.of(statement))[statement.elements]
        return np.bincount(statement.rows[open_], minlength=statement.count) == 0

    # Order

    @cached_property
    def order(self) -> list[Step]:
        """Of all statements. Nodes that bound each other by I(,) are a constraint in WinBUGS, not a cycle."""
        while True:
            try:
                return schedule(self, self._as_written(self.drawing + self.computing), self._is_parent)
            except Cycle as cycle:
                confining = {
                    each for each in cycle.statements if each.relation.bounds == "I"
                } - self.censoring
                if not confining:
                    raise
                self.censoring |= confining

    @cached_property
    def computing_order(self) -> list[Step]:
        return schedule(self, self._as_written(self.computing), lambda statement, read: True)

    def _as_written(self, statements: list[Statement]) -> list[Statement]:
        return sorted(statements, key=lambda each: each.relation.span.start)

    def _is_parent(self, statement: Statement, read: Read) -> bool:
        relation = statement.relation
        if not relation.is_stochastic:
            return True
        name, arguments = relation.distribution.name, relation.distribution.arguments
        if name == "dloglik":  # it may be a function of the node itself
            return False
        if name == "dmulti" and self.observed(statement).all() and self.is_known(statement, arguments[1]):
            arguments = arguments[:1]  # the size may be the sum of these very counts
        elif statement not in self.censoring:
            arguments = relation.right()
        return any(each is read.node for root in arguments for each in references(root))

    # Censoring

    @cached_property
    def confinement(self) -> tuple[dict[NodeArray, np.ndarray], set[Statement]]:
        """For some variables, the ends of the interval in which each unknown element is seen to lie.

        Also the statements of `dinterval` and `dround` that these say all about.
        """
        self.order  # noqa: B018  it finds the last of the censoring
        limits: dict[NodeArray, np.ndarray] = {}
        absorbed = set()

        def confine(variable: NodeArray, elements: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
            ends = limits.setdefault(variable, np.array([[-np.inf], [np.inf]]).repeat(variable.size, 1))
            open_ = self.unknown(variable)[elements]
            np.maximum.at(ends[0], elements[open_], lower[open_])
            np.minimum.at(ends[1], elements[open_], upper[open_])

        for statement in self.drawing:
            relation = statement.relation
            if statement in self.censoring:
                lower, upper = (
                    self.values(statement, end)
                    if end and self.is_known(statement, end)
                    else np.full(statement.count, none)
                    for end, none in ((relation.lower, -np.inf), (relation.upper, np.inf))
                )
                confine(self.nodes.of(statement), statement.firsts, lower, upper)
            elif relation.distribution.name in OBSERVABLE[:2] and (seen := self._interval_seen(statement)):
                confine(*seen)
                absorbed.add(statement)
        for variable, (lower, upper) in limits.items():
            for position in np.flatnonzero(lower > upper)[:1]:
                message = f"{variable.element(position)} is censored to lie above {lower[position]:g}"
                raise DataError(f"{message} and below {upper[position]:g}", variable.span)
        return limits, absorbed

    def _interval_seen(
        self, statement: Statement
    ) -> tuple[NodeArray, np.ndarray, np.ndarray, np.ndarray] | None:
        """Where the first argument is a ~ node itself, and the second is data."""
        call = statement.relation.distribution
        subject, scale = call.arguments
        if not isinstance(subject, Reference) or not self.is_known(statement, scale):
            return None
        read = self.reads[statement][subject]
        names = [
            each.relation.distribution.name if each.relation.is_stochastic else "" for each in read.sources
        ]
        if not self.has_fixed_indices(statement, subject) or len(statement.elements) != statement.count:
            return None
        if not all(each in SPELLINGS and has_tails(SPELLINGS[each]) for each in names):
            return None
        seen = self.nodes.of(statement).values[statement.firsts]
        elements, (lower, upper) = np.empty(statement.count, np.int64), np.empty((2, statement.count))

        def parts(counters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return self.nodes.positions(subject, counters).ravel(), self.nodes.value(scale, counters)

        for rows, (positions, value) in grouped(parts, statement.counters):
            elements[rows] = positions
            lower[rows], upper[rows] = (_between if call.name == "dinterval" else _rounding_to)(
                seen[rows], value
            )
        if any(spelling_of(each.relation).is_discrete for each in read.sources):
            above = np.floor(lower) + 1 if call.name == "dinterval" else np.ceil(lower)
            lower, upper = above, np.floor(upper) if call.name == "dinterval" else np.ceil(upper) - 1
        return read.variable, elements, lower, upper

    def shapes(self, statement: Statement, node: tree.Expression) -> set[tuple[int, ...]]:
        return {each.shape[1:] for _, each in grouped(partial(self.nodes.value, node), statement.counters)}


def _between(counts: np.ndarray, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    padded = np.pad(
        cuts.reshape(len(cuts), -1), ((0, 0), (1, 1)), constant_values=((0, 0), (-np.inf, np.inf))
    )
    rows, below = np.arange(len(padded)), counts.astype(int)
    return padded[rows, below], padded[rows, below + 1]


def _rounding_to(seen: np.ndarray, digits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return seen - 0.5 / 10**digits, seen + 0.5 / 10**digits
