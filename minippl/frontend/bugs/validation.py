"""What the data alone show to be wrong with a ~ statement: shapes, arguments and impossible observations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from minippl.errors import DataError, ModelError
from minippl.frontend import tree
from minippl.frontend.bugs.evaluation import Unresolved, describe_shape, element_name, grouped, squeezed
from minippl.frontend.bugs.graph import Graph
from minippl.frontend.bugs.names import spelling_of
from minippl.frontend.bugs.nodes import Statement, require_same_shape
from minippl.frontend.bugs.syntax import Reference
from minippl.library.bugs.table import OBSERVABLE, Argument

_RANKS = ("one value", "a vector", "a square matrix")


def validate(graph: Graph) -> None:
    for statement in graph.drawing:
        try:
            for _ in grouped(partial(_check, graph, statement), statement.counters):
                pass
        except Unresolved as fault:
            raise graph.nodes.unresolved(fault) from None


def _check(graph: Graph, statement: Statement, counters: np.ndarray) -> None:
    instances = _Instances(graph, statement, counters)
    if statement.relation.distribution.name in OBSERVABLE:
        instances.check_constraint()
    else:
        instances.check_arguments()
        instances.check_observations()


class _Instances:
    """Some instances of a statement, in which every value has one shape."""

    def __init__(self, graph: Graph, statement: Statement, counters: np.ndarray) -> None:
        self.graph, self.nodes, self.statement, self.counters = graph, graph.nodes, statement, counters
        self.relation, self.call = statement.relation, statement.relation.distribution
        self.positions = squeezed(self.nodes.positions(self.relation.target, counters))
        self.variable = self.nodes.of(statement)
        self.seen = self.variable.values[self.positions].reshape(len(self.positions), -1)

    def value(self, node: tree.Expression) -> np.ndarray:
        """With a row for each instance."""
        value = self.nodes.value(node, self.counters)
        return np.broadcast_to(value.reshape(len(value), -1), (len(self.seen), value[0].size))

    def named(self, node: tree.Expression, row: int, column: int = 0) -> str:
        """A parent, as an element if it is one."""
        if isinstance(node, Reference):
            position = self.nodes.positions(node, self.counters[:, row : row + 1]).ravel()[column]
            return self.nodes.variable(node).element(position)
        return element_name(node.span.text, ())

    def quoted(self, node: tree.Expression, row: int, column: int = 0) -> str:
        least = self.graph.intervals.of(node, self.counters)[0][row]  # for an unknown times 0
        value = f"{np.fmax(self.value(node)[row, column], least):.10g}"
        return (
            value if isinstance(node, tree.Literal) else f"{self.named(node, row, column)}, which is {value}"
        )

    def refuse(self, faulty: np.ndarray, reason: Callable[[int, int], str]) -> None:
        for row, column in np.argwhere(faulty)[:1]:
            element = self.variable.element(self.positions.reshape(self.seen.shape)[row, column])
            message = f"{element} is {self.seen[row, column]:.10g}, but {reason(row, column)}"
            raise DataError(message, self.relation.span)

    def check_constraint(self) -> None:
        shape = self.nodes.value(self.call, self.counters).shape[1:]
        require_same_shape(self.relation, self.positions.shape[1:], shape)
        due, parents = self.value(self.call), self.call.arguments

        def reason(row: int, column: int) -> str:
            scalars = [each for each in parents if self.value(each).shape[1] == 1]
            given = "; ".join(
                self.quoted(each, row) for each in scalars if not isinstance(each, tree.Literal)
            )
            return f"{self.call.name} gives {due[row, column]:.10g}" + (f" from {given}" if given else "")

        self.refuse(abs(self.seen - due) > 1e-8 * np.maximum(abs(due), 1), reason)
        if self.call.name == "dinterval":
            cuts = self.value(parents[1])
            is_outside = (self.seen % 1 > 0) | (self.seen < 0) | (self.seen > cuts.shape[1])
            self.refuse(
                is_outside, lambda *_: f"dinterval counts the cut points below, from 0 to {cuts.shape[1]}"
            )
            self.refuse(
                np.diff(cuts).min(axis=1, keepdims=True, initial=0) < 0, lambda *_: "its cut points fall"
            )

    def check_arguments(self) -> None:
        spelling, lengths = spelling_of(self.relation), set()
        for (name, argument), node in zip(spelling.arguments.items(), self.call.arguments, strict=True):
            shape = self.nodes.value(node, self.counters).shape[1:]
            if shape not in ((), shape[:1] * argument.rank):
                message = f"the {name} of {self.call.name} must be {_RANKS[argument.rank]}, but has"
                raise ModelError(f"{message} {describe_shape(shape)}", node.span)
            lengths |= {shape[:1]} if argument.rank and spelling.kind != "sum_to_zero_vector" else set()
            self._check_values(name, argument, node)
        if len(lengths) > 1 and spelling.name:
            raise ModelError(f"the arguments of {self.call.name} differ in size", self.call.span)
        shape = self.nodes.right_shape(self.relation, self.counters)
        require_same_shape(self.relation, self.positions.shape[1:], shape)
        for end in filter(None, (self.relation.lower, self.relation.upper)):
            if self.value(end).shape[1] > 1:
                raise ModelError("a bound must be one value", end.span)

    def _check_values(self, name: str, argument: Argument, node: tree.Expression) -> None:
        value = self.value(node)
        faulty = (value < argument.lower) | (value > argument.upper) | np.isinf(value)
        faulty |= (argument.is_strict & (value == argument.lower)) | (
            argument.is_whole & (value > np.floor(value))
        )
        for row, column in np.argwhere(faulty)[:1]:
            child = self.variable.element(self.positions.reshape(self.seen.shape)[row, 0])
            message = f"the {name} of {self.call.name} must be {argument.description}, but for {child} it is"
            raise DataError(f"{message} {self.quoted(node, row, column)}", node.span)

    def check_observations(self) -> None:
        spelling, seen, name = spelling_of(self.relation), self.seen, self.call.name
        arguments = dict(zip(spelling.arguments, self.call.arguments, strict=True))
        if spelling.is_discrete:
            self.refuse(seen > np.floor(seen), lambda *_: f"{name} gives only whole numbers")
        for end, is_beyond, words in (
            (spelling.lower, np.less, "below"),
            (spelling.upper, np.greater, "above"),
        ):
            if isinstance(end, str):
                self._refuse_beyond(arguments[end], is_beyond, f"{name} gives nothing {words} its {end},")
                continue
            vector = next((arguments[each] for each in arguments if spelling.arguments[each].rank), None)
            limit = end(self.value(vector or self.call).shape[1]) if callable(end) else end
            self.refuse(is_beyond(seen, limit), lambda *_: f"{name} gives nothing {words} {limit:g}")  # noqa: B023
        if self.statement not in self.graph.censoring:
            self._refuse_beyond(self.relation.lower, np.less, "it is truncated below at")
            self._refuse_beyond(self.relation.upper, np.greater, "it is truncated above at")
        if spelling.is_discrete and spelling.rank:
            self._check_counts(arguments["n"])
        elif spelling.is_discrete and spelling.arguments.keys() & {"p", "lambda"}:
            self._check_probability(arguments.get("p") or arguments["lambda"], arguments.get("n"))
        if spelling.kind and (partly := np.isnan(seen).any(axis=1, keepdims=True) & ~np.isnan(seen)).any():
            self.refuse(
                partly, lambda *_: f"others of the same node are NA, and {name} cannot be partly observed"
            )

    def _refuse_beyond(self, node: tree.Expression | None, is_beyond: np.ufunc, words: str) -> None:
        if node is not None:
            self.refuse(
                is_beyond(self.seen, self.value(node)), lambda row, _: f"{words} {self.quoted(node, row)}"
            )

    def _check_counts(self, size: tree.Expression) -> None:
        seen, name = self.seen, self.call.name
        partly = np.isnan(seen).any(axis=1, keepdims=True) & ~np.isnan(seen)
        self.refuse(
            partly, lambda *_: f"others of the same node are NA, and {name} cannot be partly observed"
        )
        totals = seen.sum(axis=1, keepdims=True)
        self.refuse(
            abs(totals - self.value(size)) > 0,
            lambda row, _: (
                f"its node adds up to {totals[row, 0]:g}, and must add up to {self.quoted(size, row)}"
            ),
        )

    def _check_probability(self, node: tree.Expression, trials: tree.Expression | None) -> None:
        """An observation to which a probability or rate of exactly 0 or 1 gives no mass."""
        spelling, seen, value = spelling_of(self.relation), self.seen, self.value(node)
        if spelling.arguments.get("p", Argument()).is_weights:
            columns = np.nan_to_num(seen, nan=1).astype(int) - 1
            is_impossible = (np.take_along_axis(value, columns, 1) == 0) & ~np.isnan(seen)
        elif "r" in spelling.arguments:
            return
        else:
            if isinstance(node, tree.Call) and node.name == "*":  # a factor of 0 settles it too
                least, greatest = self.graph.intervals.of(node, self.counters)
                value = np.where(np.isnan(value) & (least == greatest)[:, None], least[:, None], value)
            most = self.value(trials) if trials else 1 if spelling.upper == 1 else -1
            columns, is_impossible = (
                np.zeros(seen.shape, int),
                (value == 0) & (seen > 0) | (value == 1) & (seen < most),
            )
        self.refuse(
            is_impossible,
            lambda row, _: f"that is impossible given {self.quoted(node, row, columns[row, 0])}",
        )
