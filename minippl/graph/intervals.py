"""Interval arithmetic on the plated graph, to prove that a check holds almost surely.

An open end is a number just inside it, since what underflows or overflows has no probability to speak of.
"""

from __future__ import annotations

import math
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from minippl.compiler.ir.nodes import INT, REAL, Alloc, Buffer, Call, Statement, Store, Value, walk
from minippl.graph.linearity import LINEAR_ROUTINES
from minippl.graph.plated import FactorGraph
from minippl.lowering.values import unset

_HUGE, _TINY = 1e100, 1e-100


class Interval(NamedTuple):
    """It holds no NaN. Where that is not sure, there is no interval."""

    low: float
    high: float


_LINE = Interval(-_HUGE, _HUGE)
_ARITHMETIC = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}
# Increasing functions, and the least argument of each.
_INCREASING: dict[str, tuple[Callable[[float], float], float]] = {
    "exp": (lambda x: math.exp(min(max(x, -230), 230)), -math.inf),
    "log": (math.log, 5e-324),
    "log1p": (math.log1p, -1 + 2**-53),
    "sqrt": (math.sqrt, 0),
    "convert": (float, -math.inf),
    "partials": (float, -math.inf),
}


def between(lower: np.ndarray, upper: np.ndarray, is_open: bool) -> Interval | None:
    """Of unknowns with these bounds, or of data if both are the values."""
    low, high = float(np.min(1.0 * lower, initial=_HUGE)), float(np.max(1.0 * upper, initial=-_HUGE))
    if not is_open:
        return _hull(low, high) if math.isfinite(low + high) else None
    low, high = _hull(low, high)
    return _hull(low + max(_TINY, abs(low) * 2**-50), high - max(_TINY, abs(high) * 2**-50))


def _hull(*ends: float) -> Interval:
    low, high = (
        math.copysign(min(max(abs(x), _TINY), _HUGE), x) if x else 0.0 for x in (min(ends), max(ends))
    )
    return Interval(low, high)


class Intervals:
    """`given` has those of the unknowns' buffers and of the data."""

    def __init__(self, graph: FactorGraph, given: Mapping[Value | Buffer, Interval | None]) -> None:
        self._found = dict(given)
        self._writers: dict[Buffer, list[Statement]] = defaultdict(list)
        for node in walk(graph.body):
            for buffer in node.writes if not isinstance(node, Alloc) else ():
                self._writers[buffer].append(node)

    def holds(self, condition: Value) -> bool:
        if condition.op in ("and", "or"):
            return (all if condition.op == "and" else any)(map(self.holds, condition.args))
        if condition.op not in ("lt", "le", "eq"):
            return False
        a, b = map(self.of, condition.args)
        if a is None or b is None:
            return False
        if condition.op == "eq":
            return condition.args[0] is condition.args[1]
        return a.high < b.low if condition.op == "lt" else a.high <= b.low

    def of(self, node: Value | Buffer) -> Interval | None:
        if isinstance(node, Value) and node not in self._found:
            self._found[node] = self._value(node)
        elif isinstance(node, Buffer) and node not in self._found:
            before, self._found[node] = dict(self._found), _LINE  # what a recurrence reads of itself
            found = self._contents(node)
            self._found = (before if found is None else self._found) | {node: found}
        return self._found[node]

    def _contents(self, buffer: Buffer) -> Interval | None:
        ends, added = list[float](), [0.0]
        for writer in self._writers.get(buffer, ()):
            if isinstance(writer, Store) and writer.value is unset(buffer.type):
                continue
            if isinstance(writer, Store) and (found := self.of(writer.value)) and math.isfinite(sum(found)):
                (added if writer.adds else ends).extend(found)
            elif isinstance(writer, Call) and getattr(writer.callee, "name", None) in LINEAR_ROUTINES:
                if not all(map(self.of, writer.reads[:2])):
                    return None
                ends += _LINE
            else:
                return None
        if not ends:
            return _hull(*buffer.table) if len(buffer.table) and np.isfinite(buffer.table).all() else None
        return _hull(-_HUGE if min(added) < 0 else min(ends), _HUGE if max(added) > 0 else max(ends))

    def _value(self, node: Value) -> Interval | None:
        if node.op == "const":
            return None if math.isnan(node.data) else Interval(node.data, node.data)
        found = self.of(node.data) if node.op == "load" else self._operation(node)
        return found if found or node.type == REAL else _LINE if node.type == INT else Interval(0, 1)

    def _operation(self, node: Value) -> Interval | None:
        operands = {"select": node.args[1:], "partials": node.args[:1], "index": node.data}.get(
            node.op, node.args
        )
        known = [found for each in operands or () if (found := self.of(each)) and math.isfinite(sum(found))]
        if not known or len(known) < len(operands):
            return None
        a, b = known[0], known[-1]
        if node.op in _ARITHMETIC and not (node.op == "div" and b.low <= 0 <= b.high):
            found = _hull(*(_ARITHMETIC[node.op](x, y) for x in a for y in b))
            is_square = node.op == "mul" and node.args[0] is node.args[1]
            return found._replace(low=max(found.low, 0.0)) if is_square else found
        if node.op in _INCREASING and a.low >= _INCREASING[node.op][1]:
            return _hull(*map(_INCREASING[node.op][0], a))
        match node.op:
            case "select" | "index":
                return _hull(*a, *b)
            case "neg":
                return Interval(-a.high, -a.low)
            case "fabs":
                return _hull(*map(abs, a), *[0.0] * (a.low < 0 < a.high))
            case "pow" if a.low > 0:
                return Interval(_TINY, _HUGE)
        return None
