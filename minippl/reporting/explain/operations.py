"""The IR's operations, and the calls that they came from, as the language writes them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from minippl.frontend import tree
from minippl.library.types import INT, Type
from minippl.reporting.explain.formulas import (
    ONE,
    UNSET,
    Formula,
    Unsupported,
    added,
    call,
    choice,
    compare,
    holds,
    is_binary,
    number,
    transposed,
)

_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "^", "quotient": "%/%"}
_TESTS = {"lt": ("<", ">"), "le": ("<=", ">="), "eq": ("==", "=="), "ne": ("!=", "!=")}
_FUNCTIONS = {"fabs": "abs", **{each: each for each in ("sqrt", "exp", "log", "log1p", "floor", "ceil")}}


class Own(str):
    """The name of a user's function, which is never taken for the built-in function of that name."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Own) and str.__eq__(self, other)


def constant(value: float) -> Formula:
    if math.isnan(value) or value == -(2**31):
        return UNSET
    if math.isinf(value):
        return call("positive_infinity" if value > 0 else "negative_infinity")
    ratio = Fraction(value).limit_denominator(100)  # 1 / 3 has been folded
    return number(ratio if float(ratio) == value else value)


def primitive(op: str, args: Sequence[Formula], kind: Type, data: Any) -> Formula:
    if op in _FUNCTIONS or op == "libm":
        return call(_FUNCTIONS.get(op, data), *args)
    if op == "neg":
        return Formula("neg", tuple(args))
    if op == "select":
        return _selected(*args)
    if len(args) != 2:
        raise Unsupported
    left, right = args
    if op in ("add", "sub") and kind == INT:
        return added(left, right, 1 if op == "add" else -1)
    if op == "quotient" and right == ONE:
        return left
    if op == "mul" and left == right:
        return Formula("^", (left, number(2)), kind)
    if op in _SIGNS:
        return Formula(
            _SIGNS[op], (right, left) if op == "mul" and right.op == "number" else (left, right), kind
        )
    if op in _TESTS:
        if op == "ne" and right == number(0) and is_binary(left):
            return left
        return (
            compare(right, _TESTS[op][1], left)
            if left.op == "number"
            else compare(left, _TESTS[op][0], right)
        )
    if op in ("and", "or") and all(map(is_binary, args)):
        return Formula("&&" if op == "and" else "||", (left, right), INT)
    if op == "xor" and right == ONE and is_binary(left):
        return holds(left, False)
    raise Unsupported


def _selected(condition: Formula, then: Formula, otherwise: Formula) -> Formula:
    if (
        condition.op in ("<", ">")
        and then.type == otherwise.type == INT
        and {*condition.args} == {then, otherwise}
    ):
        is_greatest = (condition.args[0] == then) == (condition.op == ">")
        return call("max" if is_greatest else "min", otherwise, then, type=INT)
    return choice(condition, then, otherwise)


def is_users(node: tree.Call | tree.Container) -> bool:
    return isinstance(node, tree.Call) and isinstance(node.overload.callee, tree.FunctionDefinition)


def is_plain(node: tree.Call | tree.Container) -> bool:
    """Whether it is arithmetic on each element, which the IR shows as well as the source does."""
    if not isinstance(node, tree.Call):
        return False
    scalars = [each.type.is_scalar for each in node.arguments]
    is_scaling = (node.operator == "*" and any(scalars)) or (node.operator == "/" and scalars[-1])
    return is_scaling or node.operator in ("+", "-", ".*", "./", "'")


def applied(node: tree.Call | tree.Container, args: Sequence[Formula], kind: Type) -> Formula:
    if isinstance(node, tree.Container):
        return Formula("list", tuple(args), kind, node.bracket)
    if not node.operator:
        return call(Own(node.name) if is_users(node) else node.name, *args, type=kind)
    if node.operator == "'":
        return transposed(args[0])
    if node.operator in ("+", "-") and len(args) == 1:
        return args[0] if node.operator == "+" else Formula("neg", tuple(args), kind)
    return Formula(node.operator.lstrip(".") if kind.is_scalar else node.operator, tuple(args), kind)
