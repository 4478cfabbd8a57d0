"""Works out expressions with NumPy, for all the instances of a relation at once.

`counters` has a row for each loop and a column for each instance. A value has a first axis for the instances,
of length 1 if all share it, and no other axis of length 1. What the data do not settle is NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from minippl.errors import DataError, ModelError, Span
from minippl.frontend import tree
from minippl.frontend.bugs.functions import Ragged, common
from minippl.frontend.bugs.names import function_of
from minippl.frontend.bugs.syntax import Counter, Reference, depths_in, indices_of, name_of

MOST_ELEMENTS = 50_000_000
ONCE = np.zeros((0, 1), np.int64)  # the counters outside any loop
_Result = TypeVar("_Result")

# Gives the least and greatest value of an index that the data do not settle.
Widen = Callable[[tree.Expression, np.ndarray], tuple[float, float]]


class Unresolved(Exception):
    """A size needs the value of this node, or its shape, and that is not known yet."""

    def __init__(self, node: tree.Expression, needs_shape: bool = False) -> None:
        self.node, self.needs_shape = node, needs_shape


class NodeArray:
    """One array. Each fact about its elements is flat, by rows."""

    def __init__(self, name: str, span: Span, shape: tuple[int, ...], data: np.ndarray | None = None) -> None:
        self.name, self.span, self.shape, self.size = name, span, shape, math.prod(shape)
        if self.size > MOST_ELEMENTS:
            raise ModelError(f"`{name}` has {self.size:,} elements, but the limit is {MOST_ELEMENTS:,}", span)
        self.lookup = np.full(self.size + 1, np.nan)  # position -1 is that of an unknown index
        self.values = self.lookup[:-1]
        if data is not None:
            self.values[:] = data.ravel()
        self.is_data, self.given = data is not None, ~np.isnan(self.values)
        # The number of the statement that has the element on the left of <-, and of ~, or -1.
        self.assigned, self.drawn = np.full((2, self.size), -1, np.int32)

    def element(self, position: int) -> str:
        indices = np.unravel_index(position, self.shape) if self.shape else ()
        return element_name(self.name, [int(each) + 1 for each in indices])


def element_name(name: str, indices: Sequence[float]) -> str:
    return f"`{name}[{','.join(f'{each:.10g}' for each in indices)}]`" if len(indices) else f"`{name}`"


def describe_shape(shape: Sequence[int]) -> str:
    return f"size {' x '.join(map(str, shape))}" if shape else "one value"


def squeezed(value: np.ndarray) -> np.ndarray:
    return value.reshape(len(value), *(each for each in value.shape[1:] if each != 1))


def grouped(
    work: Callable[[np.ndarray], _Result], counters: np.ndarray, rows: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, _Result]]:
    """`work` for the instances in groups, within which every value has one shape. Gives their numbers too."""
    rows = np.arange(counters.shape[1]) if rows is None else rows
    try:
        result = work(counters)
    except Ragged as ragged:
        order = np.argsort(ragged.keys, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(ragged.keys[order])) + 1)
    else:
        yield rows, result
        return
    for part in parts:
        yield from grouped(work, counters[:, part], rows[part])


def distinct(node: tree.Node, counters: np.ndarray) -> tuple[np.ndarray, np.ndarray | slice]:
    """The instances that differ in the counters that `node` mentions, and the one that stands for each."""
    depths = depths_in(node)
    if not depths:
        return counters[:, :1], np.zeros(counters.shape[1], np.int64)
    if len(depths) == len(counters):
        return counters, slice(None)
    used = counters[depths] - counters[depths].min(axis=1, keepdims=True)
    keys = np.ravel_multi_index(tuple(used), tuple(used.max(axis=1) + 1))
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return counters[:, first], inverse


class Evaluator:
    def __init__(self) -> None:
        self.variables: dict[str, NodeArray] = {}
        self._settled: dict[
            Reference, tuple[np.ndarray, np.ndarray]
        ] = {}  # the latest counters and positions

    def variable(self, node: Reference) -> NodeArray:
        if name_of(node) not in self.variables:
            raise Unresolved(node, needs_shape=True)
        return self.variables[name_of(node)]

    def value(self, node: tree.Expression, counters: np.ndarray) -> np.ndarray:
        if isinstance(node, tree.Literal):
            return np.array([node.value], float)
        if isinstance(node, Counter):
            return counters[node.depth].astype(float)
        if isinstance(node, Reference):
            return self.variable(node).lookup[squeezed(self.positions(node, counters))]
        assert isinstance(node, tree.Call)
        if function_of(node).is_elementwise:
            return self._call(node, counters)
        few, stands_for = distinct(node, counters)  # or mean(x[, k]) would be worked out in every row
        try:
            result = self._call(node, few)
        except Ragged as ragged:
            raise Ragged(ragged.keys[stands_for]) from None
        return result if len(result) == 1 else result[stands_for]

    def _call(self, node: tree.Call, counters: np.ndarray) -> np.ndarray:
        function = function_of(node)
        arguments = [self.value(each, counters) for each in node.arguments]
        shapes = [each.shape[1:] for each in arguments]
        try:
            if function.is_elementwise:
                if len(set(shapes) - {()}) > 1:
                    raise ValueError
                rank = max(each.ndim for each in arguments)
                arguments = [each.reshape(each.shape + (1,) * (rank - each.ndim)) for each in arguments]
                result = function.compute(*arguments)
                for each in arguments:
                    result = np.where(np.isnan(each), np.nan, result)
                return result
            if node.name in (":", "rep"):
                for size in node.arguments[node.name == "rep" :]:
                    self.whole(size, counters)
            right = node.arguments[-1]
            is_row = isinstance(right, tree.Call) and right.name == "t" and len(shapes[-1]) == 1
            if node.name == "%*%" and is_row and shapes[0]:  # JAGS has no outer product either
                raise ValueError
            return squeezed(function.compute(*arguments))
        except ValueError:
            sizes = " and ".join(map(describe_shape, shapes))
            raise ModelError(
                f"`{node.name}` cannot take these arguments, which have {sizes}", node.span
            ) from None

    def whole(self, node: tree.Expression, counters: np.ndarray) -> np.ndarray:
        """What a size depends on."""
        value = self.value(node, counters)
        if np.isnan(value).any():
            raise Unresolved(node)
        return _whole_numbers(value, node).astype(np.int64)

    def ends(self, lower: tree.Expression, upper: tree.Expression, counters: np.ndarray) -> list[np.ndarray]:
        found = [self.whole(each, counters) for each in (lower, upper)]
        for end, node in zip(found, (lower, upper), strict=True):
            if end.ndim > 1:
                message = (
                    f"the end of a range must be one value, but this has {describe_shape(end.shape[1:])}"
                )
                raise ModelError(message, node.span)
        return found

    def index(self, index: tree.Expression | tree.Range, counters: np.ndarray, size: int = 0) -> np.ndarray:
        """The values of one index, of shape (instance, value). An empty one runs to `size`."""
        if isinstance(index, Counter):
            return counters[index.depth, :, None].astype(float)
        if not isinstance(index, tree.Range):
            value = _whole_numbers(self.value(index, counters), index)
            if value.ndim > 2:
                raise ModelError("an index cannot be a matrix", index.span)
            return value.reshape(len(value), -1)
        if index.lower is None or index.upper is None:
            return np.arange(1.0, size + 1)[None]
        first, last = self.ends(index.lower, index.upper, counters)
        if not 0 < (length := common(last - first + 1)) <= MOST_ELEMENTS:
            fault = "runs backwards" if length < 1 else "is too long"
            raise ModelError(f"this range {fault}: it is {first[0]}:{last[0]}", index.span)
        return first[:, None] + np.arange(length, dtype=float)

    def positions(self, node: Reference, counters: np.ndarray, widen: Widen | None = None) -> np.ndarray:
        """The flat positions that a reference stands for, with an axis for each of the variable's.

        Where an index is not known they are -1, unless `widen` says which values it can take.
        """
        if node in self._settled and self._settled[node][0] is counters:
            return self._settled[node][1]
        variable, indices = self.variable(node), indices_of(node)
        shape = variable.shape
        if not indices:
            return np.arange(variable.size).reshape(1, *shape)
        if len(indices) != len(shape):
            wanted = f"{len(shape)} {'index' if len(shape) == 1 else 'indices'}"
            message = (
                f"`{variable.name}` has {describe_shape(shape)}, so it takes {wanted}, not {len(indices)}"
            )
            raise ModelError(message, node.span)
        axes = [self.index(each, counters, size) for each, size in zip(indices, shape, strict=True)]
        self._require_inside(node, axes)
        is_settled = not any(np.isnan(each).any() for each in axes)
        for at, (index, size) in enumerate(zip(indices, shape, strict=True)):
            if (
                widen
                and isinstance(index, tree.Expression)
                and (open_ := np.isnan(axes[at]).any(axis=1)).any()
            ):
                common(open_.astype(int))
                least, most = np.clip(widen(index, counters), 1, size)
                axes[at] = np.arange(math.ceil(least), math.floor(most) + 1.0)[None]
        if max(map(len, axes)) * math.prod(each.shape[1] for each in axes) > 4 * MOST_ELEMENTS:
            raise ModelError(
                f"with its loops, this reads more than {4 * MOST_ELEMENTS:,} elements", node.span
            )
        axes = [each.astype(np.int64) for each in axes] if is_settled else axes
        found = np.zeros(1, np.int64)
        for axis, size in zip(axes, shape, strict=True):
            found = found[..., None] * size + (axis - 1).reshape(len(axis), *[1] * (found.ndim - 1), -1)
        if not is_settled:
            return np.where(np.isnan(found), -1, found).astype(np.int64)
        self._settled[node] = counters, found
        return found

    def _require_inside(self, node: Reference, axes: list[np.ndarray]) -> None:
        variable = self.variable(node)
        for at, (axis, size) in enumerate(zip(axes, variable.shape, strict=True)):
            if (outside := (axis < 1) | (axis > size)).any():
                row, column = np.argwhere(outside)[0]
                indices = [each[min(row, len(each) - 1), 0] for each in axes]
                indices[at] = axis[row, column]
                element = element_name(variable.name, indices).replace("nan", "?")
                where = "in the data" if variable.is_data else "in the model"
                message = f"{element} is outside an array of {describe_shape(variable.shape)} {where}"
                hint = "Indices count from 1. Note that 1:N-1 is (1:N)-1." if indices[at] == 0 else None
                raise (DataError if variable.is_data else ModelError)(message, node.span, hint)


def _whole_numbers(value: np.ndarray, node: tree.Node) -> np.ndarray:
    nearest = np.round(value)
    if (faulty := (abs(value - nearest) > 1e-9) | (abs(value) >= 2**31)).any():
        message = (
            f"`{node.span.text}` is {value[faulty][0]:.10g}, but an index or a count must be a whole number"
        )
        raise ModelError(message, node.span, "It is never rounded for you: use trunc() or round().")
    return nearest
