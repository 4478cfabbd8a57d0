"""What a data block asks for: its variables, with tuples taken apart, and their sizes and bounds."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from minippl.frontend import tree


class DataVariable(NamedTuple):
    """A variable that is not a tuple, or one leaf of a tuple."""

    declaration: tree.Declaration
    declared: tree.SizedType  # of the leaf
    sizes: tuple[tree.Expression, ...]  # one for each dimension, those around its tuples included
    path: tuple[tuple[int, int], ...]  # for each tuple around it: the array dimensions, and its position

    @property
    def name(self) -> str:
        return ".".join([self.declaration.name, *(str(position) for _, position in self.path)])

    @property
    def is_int(self) -> bool:
        return self.declared.kind == "int"

    @property
    def index_size(self) -> str | None:
        """The size that this variable indexes, if it is an int that runs from 1 to a named size."""
        lower, upper = self.declared.lower, self.declared.upper
        from_one = lower is None or (isinstance(lower, tree.Literal) and lower.value == 1)
        if self.is_int and from_one and isinstance(upper, tree.Name) and not upper.type.dims:
            return upper.name
        return None

    @property
    def place(self) -> str:
        return f"{self.declaration.span.source.name}:{self.declaration.span.line}"


def variables_of(declarations: list[tree.Declaration]) -> list[DataVariable]:
    return [leaf for each in declarations for leaf in _leaves(DataVariable(each, each.declared, (), ()))]


def _leaves(outer: DataVariable) -> Iterator[DataVariable]:
    declared = outer.declared
    sizes = (*outer.sizes, *declared.dims)
    if declared.kind == "tuple":
        for position, item in enumerate(declared.items, 1):
            path = (*outer.path, (len(declared.dims), position))
            yield from _leaves(DataVariable(outer.declaration, item, sizes, path))
    else:
        is_square = "matrix" in declared.kind or declared.kind.startswith("cholesky")
        own = declared.sizes * 2 if is_square and len(declared.sizes) == 1 else declared.sizes
        yield outer._replace(sizes=(*sizes, *own))


def _divide(left: Any, right: Any) -> Any:
    if isinstance(left, float) or isinstance(right, float):
        return left / right
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)  # Stan rounds towards zero


_OPERATIONS: dict[tuple[str | None, int], Callable[..., Any]] = {
    ("+", 1): operator.pos,
    ("-", 1): operator.neg,
    ("+", 2): operator.add,
    ("-", 2): operator.sub,
    ("*", 2): operator.mul,
    ("/", 2): _divide,
    ("%/%", 2): _divide,
    ("%", 2): lambda left, right: left - right * _divide(left, right),
}


def evaluate(expression: tree.Expression | None, known: Mapping[str, Any]) -> Any:
    """The value of a literal, a known name or scalar arithmetic of those. None for anything else."""
    if isinstance(expression, tree.Literal):
        return expression.value
    if isinstance(expression, tree.Name):
        value = known.get(expression.name)
        return value.item() if isinstance(value, np.ndarray) and not value.ndim else value
    if isinstance(expression, tree.Call):
        operation = _OPERATIONS.get((expression.operator, len(expression.arguments)))
        arguments = [evaluate(each, known) for each in expression.arguments]
        if operation and all(isinstance(each, int | float) for each in arguments):
            try:
                return operation(*arguments)
            except ArithmeticError:
                return None
    return None


def names_in(expression: tree.Expression) -> list[str]:
    return list(dict.fromkeys(node.name for node in expression.walk() if isinstance(node, tree.Name)))
