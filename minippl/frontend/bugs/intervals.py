"""The least and greatest value that an expression can take, by interval arithmetic on the supports."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from minippl.frontend import tree
from minippl.frontend.bugs.evaluation import NodeArray, grouped
from minippl.frontend.bugs.names import function_of, spelling_of
from minippl.frontend.bugs.nodes import Nodes, Statement
from minippl.frontend.bugs.syntax import Counter, Reference, Relation
from minippl.library.bugs.table import OBSERVABLE, End

Interval = tuple[np.ndarray, np.ndarray]  # for each instance, or one for all

_RISING = ("exp", "log", "sqrt", "round", "trunc", "ilogit", "phi", "icloglog", "logit")
_WITHIN = ("c", "t", "sort", "min", "max", "mean")  # the range of their arguments
_BINARY = ("<", "<=", ">", ">=", "==", "!=", "&&", "||", "!", "step", "equals")


def _interval(lower: float, upper: float) -> Interval:
    return np.array([lower], float), np.array([upper], float)


_ANY = _interval(-np.inf, np.inf)


class Intervals:
    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self._ranges: dict[NodeArray, tuple[float, float]] = {}
        self._statements: dict[NodeArray, list[Statement]] = {}
        for statement in nodes.statements:
            self._statements.setdefault(nodes.of(statement), []).append(statement)

    def overall(self, node: tree.Expression, counters: np.ndarray) -> tuple[float, float]:
        lower, upper = self.of(node, counters)
        return float(lower.min()), float(upper.max())

    def of(self, node: tree.Expression, counters: np.ndarray) -> Interval:
        """Over all the elements of each instance's value."""
        lower, upper = np.empty((2, counters.shape[1]))
        for rows, (least, most) in grouped(partial(self._of, node), counters):
            lower[rows], upper[rows] = least, most
        return lower, upper

    def of_variable(self, variable: NodeArray) -> tuple[float, float]:
        """Over those of its elements that are not plain data."""
        if variable not in self._ranges:
            self._ranges[variable] = -np.inf, np.inf  # for a recurrence
            found = [self._of_statement(each) for each in self._statements.get(variable, [])] or [_ANY]
            self._ranges[variable] = (
                min(each[0].min() for each in found),
                max(each[1].max() for each in found),
            )
        return self._ranges[variable]

    def _of_statement(self, statement: Statement) -> Interval:
        relation = statement.relation
        if not relation.is_stochastic or relation.distribution.name in OBSERVABLE:
            return self.of(relation.value, statement.counters)
        return self.support(statement)

    def support(self, statement: Statement, is_bounded: bool = True) -> Interval:
        """Of a ~ statement's instances, whatever values the unknowns have. `is_bounded` counts T(,) too."""
        relation, counters, spelling = statement.relation, statement.counters, spelling_of(statement.relation)
        lower, upper = (
            self._end(relation, spelling.lower, counters, 0),
            self._end(relation, spelling.upper, counters, 1),
        )
        if is_bounded and relation.lower:
            lower = np.maximum(lower, self.of(relation.lower, counters)[0])
        if is_bounded and relation.upper:
            upper = np.minimum(upper, self.of(relation.upper, counters)[1])
        return (np.ceil(lower), np.floor(upper)) if spelling.is_discrete else (lower, upper)

    def _end(self, relation: Relation, end: End, counters: np.ndarray, side: int) -> np.ndarray:
        spelling, found = spelling_of(relation), np.empty(counters.shape[1])
        arguments = dict(zip(spelling.arguments, relation.distribution.arguments, strict=True))
        if isinstance(end, str):
            return self.of(arguments[end], counters)[side]
        if not callable(end):
            return np.full(counters.shape[1], float(end))
        vector = next(arguments[name] for name, each in spelling.arguments.items() if each.rank)
        for rows, value in grouped(partial(self.nodes.value, vector), counters):
            found[rows] = end(value[0].size)
        return found

    def _of(self, node: tree.Expression, counters: np.ndarray) -> Interval:
        if isinstance(node, tree.Literal | Counter):
            value = self.nodes.value(node, counters)
            return value, value
        if isinstance(node, Reference):
            return self._of_reference(node, counters)
        assert isinstance(node, tree.Call)
        lower, upper = self._of_call(node, counters)
        return np.where(np.isnan(lower), -np.inf, lower), np.where(np.isnan(upper), np.inf, upper)

    def _of_reference(self, node: Reference, counters: np.ndarray) -> Interval:
        variable = self.nodes.variable(node)
        positions = self.nodes.positions(node, counters)
        positions = positions.reshape(len(positions), -1)
        lower = upper = variable.lookup[positions]
        # An observed node counts as any of its values, so that what is derived holds for simulated data.
        is_open = np.isnan(lower) | np.append(variable.drawn >= 0, False)[positions]
        if is_open.any():
            least, most = self.of_variable(variable) if variable in self._statements else (np.inf, -np.inf)
            if (positions < 0).any():
                least = np.fmin.reduce(variable.values, initial=least)
                most = np.fmax.reduce(variable.values, initial=most)
            lower, upper = np.where(is_open, least, lower), np.where(is_open, most, upper)
        return lower.min(axis=1), upper.max(axis=1)

    def _of_call(self, node: tree.Call, counters: np.ndarray) -> Interval:
        name = node.name
        if name in _BINARY:
            return _interval(0, 1)
        parts = [self._of(each, counters) for each in node.arguments[name == "ifelse" :]]
        (low, high), (other_low, other_high) = parts[0], parts[-1]
        if name in _RISING:
            compute = function_of(node).compute
            return compute(np.maximum(low, 0) if name == "sqrt" else low), compute(high)
        if name in (*_WITHIN, "ifelse"):
            return reduce(np.minimum, (each[0] for each in parts)), reduce(
                np.maximum, (each[1] for each in parts)
            )
        if name in ("+", "dsum", "sum"):
            counts = [
                self.nodes.value(each, counters)[0].size if name == "sum" else 1 for each in node.arguments
            ]
            totals = [sum(n * each[side] for n, each in zip(counts, parts, strict=True)) for side in (0, 1)]
            return np.asarray(totals[0]), np.asarray(totals[1])
        if name == "-":
            return low - other_high, high - other_low
        if name == "unary -":
            return -high, -low
        if name in ("*", "/"):
            corners = [
                function_of(node).compute(a, b) for a in parts[0] for b in (other_low + 0.0, other_high)
            ]
            is_open = (name == "/") & (other_low < 0) & (other_high >= 0)
            least, most = reduce(np.fmin, corners), reduce(np.fmax, corners)
            return np.where(is_open, -np.inf, least), np.where(is_open, np.inf, most)
        value = self.nodes.value(node, counters)
        value = value.reshape(len(value), -1)
        is_non_negative = (name in ("abs", "sd")) | ((name in ("^", "pow", "prod")) & (low >= 0))
        least = np.where(np.isnan(value).any(axis=1) & is_non_negative, 0, value.min(axis=1))
        return least, value.max(axis=1)
