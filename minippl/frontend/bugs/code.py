"""Builds expressions of the typed tree with Python's operators, and with the arithmetic of BUGS.

Every number is real in BUGS. Here an expression is an int where it is sure to be whole, so that it can be
an index and the factor graph sees that it is discrete. Division is always real.
"""

from __future__ import annotations

import math
from dataclasses import replace

from minippl.errors import Span
from minippl.frontend import tree
from minippl.frontend.operators import INFIX
from minippl.library.types import INT, MATRIX, REAL, VECTOR, Type

LARGEST_INT = 2**31 - 1
_COMPARISONS = {
    "<": "less",
    "<=": "at_most",
    ">": "greater",
    ">=": "at_least",
    "==": "equal",
    "!=": "unequal",
}
_ARITHMETIC = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}


def node_of(code: Code | None) -> tree.Expression | None:
    return code.node if code else None


class Code:
    """An expression, with the type that the checker will find. `head` and `operands` say how it was made."""

    def __init__(
        self,
        node: tree.Expression,
        type: Type,
        head: str = "",
        operands: tuple[Code, ...] = (),
        is_non_negative: bool = False,
    ) -> None:
        self.node, self.type, self.head, self.operands = node, type, head, operands
        self.is_non_negative = is_non_negative
        self.size: int = 1 + sum(each.size for each in operands)

    @staticmethod
    def number(value: float, span: Span) -> Code:
        if not math.isfinite(value):
            name = (
                "not_a_number"
                if value != value
                else "positive_infinity"
                if value > 0
                else "negative_infinity"
            )
            return Code(tree.Call(span, name, []), REAL)
        is_int = value == round(value) and abs(value) <= LARGEST_INT
        node = tree.Literal(span, int(value) if is_int else float(value))
        return Code(node, INT if is_int else REAL, is_non_negative=value >= 0)

    @property
    def rank(self) -> int:
        return self.type.rank

    @property
    def is_int(self) -> bool:
        return self.type.base == "int"

    @property
    def literal(self) -> float | None:
        return self.node.value if isinstance(self.node, tree.Literal) else None

    def at(self, span: Span) -> Code:
        node = replace(self.node, span=span)
        return Code(node, self.type, self.head, self.operands, self.is_non_negative)

    def like(self, value: Code | float) -> Code:
        return value if isinstance(value, Code) else Code.number(value, self.node.span)

    def call(self, name: str, *others: Code | float, type: Type = REAL, operator: str | None = None) -> Code:
        """Of a library function, with this as its first argument."""
        operands = (self, *map(self.like, others))
        has_bar = name.endswith(("_lpdf", "_lpmf", "_lcdf", "_lccdf"))
        node = tree.Call(self.node.span, name, [each.node for each in operands], operator, has_bar)
        return Code(node, type, name, operands)

    def apply(self, name: str, *others: Code | float, operator: str | None = None) -> Code:
        """A real function of each element."""
        first, *rest = (self.like(each).algebraic() for each in (self, *others))
        widest = max((each.type for each in (first, *rest) if each.rank), default=REAL)
        result = first.call(name, *rest, type=widest, operator=operator)
        result.is_non_negative = name in ("exp", "sqrt", "abs") or (name == "pow" and self.is_non_negative)
        return result

    def __getitem__(self, picks: list[Code | tuple[Code | None, Code | None]]) -> Code:
        """Each pick is an int, an array of them, or the ends of a range."""
        span, dims = self.node.span, self.type.dims
        indices = [
            each.node if isinstance(each, Code) else tree.Range(span, *map(node_of, each)) for each in picks
        ]
        kept = [not isinstance(each, Code) or each.rank > 0 for each in picks]
        kept += [True] * (self.rank - len(picks))
        inner = kept[dims:]
        base = (
            self.type.base if all(inner) else "real" if not any(inner) else ("row_vector", "vector")[inner[0]]
        )
        operands = tuple(each for each in picks if isinstance(each, Code))
        return Code(tree.Index(span, self.node, indices), Type(base, sum(kept[:dims])), "[]", operands)

    # Conversions

    def real(self) -> Code:
        if self.literal is not None:
            return Code(tree.Literal(self.node.span, float(self.literal)), REAL, "", (), self.literal >= 0)
        return self.like(1).real() * self if self.type == INT else self

    def whole(self) -> Code:
        """As ints. A fraction ends the run."""
        if self.is_int:
            return self
        return (self.array() if self.rank else self).call("bugs.whole", type=INT.array(self.rank))

    def array(self) -> Code:
        if self.type.base in ("int", "real"):
            return self
        return self.call("to_array_1d" if self.rank == 1 else "bugs.array", type=REAL.array(self.rank))

    def flat(self) -> Code:
        """With one axis, by columns. Ints stay ints."""
        if self.rank == 0:
            return Code(tree.Container(self.node.span, "{", [self.node]), self.type.array(), "{}", (self,))
        element = INT if self.is_int else REAL
        return self if self.rank == 1 else self.call("bugs.by_columns", type=element.array())

    def vector(self) -> Code:
        return self if self.type == VECTOR else self.flat().call("to_vector", type=VECTOR)

    def matrix(self) -> Code:
        if self.rank < 2:
            return self.vector().call("to_matrix", type=MATRIX)
        return self if self.type == MATRIX else self.array().call("to_matrix", type=MATRIX)

    def algebraic(self) -> Code:
        """In the one type of its rank that functions of each element take."""
        if self.rank > 2:
            return self.call("bugs.array", type=REAL.array(self.rank))
        return self if self.rank == 0 else self.vector() if self.rank == 1 else self.matrix()

    # Operators

    def arithmetic(self, symbol: str, value: Code | float) -> Code:
        other = self.like(value)
        rank = max(self.rank, other.rank)
        if rank > 2:
            return self.apply(f"bugs.{_ARITHMETIC[symbol]}", other)
        if rank:
            symbol = (
                f".{symbol}" if symbol in "*/" and other.rank and (self.rank or symbol == "/") else symbol
            )
            return self.apply(INFIX[symbol][0], other, operator=symbol)
        a, b = self.literal, other.literal
        if a is not None and b is not None and (b or symbol != "/"):
            return self.like({"+": a + b, "-": a - b, "*": a * b, "/": a / (b or 1)}[symbol])
        is_int = self.is_int and other.is_int
        if is_int and symbol == "/":
            return self / other.real() if b is not None else self.real() / other
        result = self.call(INFIX[symbol][0], other, type=INT if is_int else REAL, operator=symbol)
        result.is_non_negative = symbol != "-" and self.is_non_negative and other.is_non_negative
        return result

    def __add__(self, other: Code | float) -> Code:
        return self if other == 0 else self.arithmetic("+", other)

    def __sub__(self, other: Code | float) -> Code:
        return self if other == 0 else self.arithmetic("-", other)

    def __mul__(self, other: Code | float) -> Code:
        return self.arithmetic("*", other)

    def __truediv__(self, other: Code | float) -> Code:
        return self.arithmetic("/", other)

    def __rsub__(self, other: float) -> Code:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Code:
        return self.like(other) * self

    def __rtruediv__(self, other: float) -> Code:
        return self.like(other) / self

    def __neg__(self) -> Code:
        if self.rank or self.literal is not None:
            return -1 * self
        return self.call("minus", type=self.type, operator="-")

    def __pow__(self, other: Code | float) -> Code:
        return self.apply("pow", other, operator=None if self.rank or self.like(other).rank else "^")

    def compare(self, symbol: str, other: Code | float) -> Code:
        if self.rank or self.like(other).rank:
            return self.apply(f"bugs.{_COMPARISONS[symbol]}", other)
        return self.call(INFIX[symbol][0], other, type=INT, operator=symbol)

    def truth(self) -> Code:
        return self if self.head.startswith("logical") else self.compare("!=", 0)

    def choose(self, then: Code | float, otherwise: Code | float) -> Code:
        first, second = self.like(then), self.like(otherwise)
        if self.rank or first.rank or second.rank:
            return self.apply("bugs.ifelse", first, second)
        test = self if self.is_int else self.truth()
        node = tree.Conditional(self.node.span, test.node, first.node, second.node)
        return Code(node, INT if first.is_int and second.is_int else REAL, "?", (test, first, second))

    def root(self) -> Code:
        """The square root, which undoes a square."""
        if self.literal is not None and self.literal >= 0:
            return self.like(math.sqrt(self.literal))
        match self.head, self.operands:
            case "pow", (base, power) if power.literal == 2:
                return base.magnitude()
            case "multiply", (left, right) if left.is_same(right):
                return left.magnitude()
        return self.apply("sqrt")

    def inverse_root(self) -> Code:
        """The sd that a precision stands for. Where that was made from an sd, it is the sd itself."""
        if self.literal is not None and self.literal > 0:
            return self.like(1 / math.sqrt(self.literal))
        match self.head, self.operands:
            case "pow", (base, power) if power.literal == -2:
                return base.magnitude()
            case "pow", (base, power) if power.literal == -1:
                return base.root()
            case "divide", (top, bottom) if top.literal == 1:
                return bottom.root()
            case "divide", (top, bottom) if top.is_non_negative or bottom.root().head != "sqrt":
                return bottom.root() * top.inverse_root()
            case "multiply", (left, right) if left.is_non_negative or right.is_non_negative:
                parts = left.inverse_root(), right.inverse_root()
                if any(each.head != "inv_sqrt" and each.literal is None for each in parts):
                    return parts[0] * parts[1]
            case "exp", (power,):
                return (-0.5 * power).apply("exp")
        return self.apply("inv_sqrt")

    def magnitude(self) -> Code:
        if self.is_non_negative:
            return self
        return self.call("abs", type=INT) if self.type == INT else self.apply("abs")

    def is_same(self, other: Code) -> bool:
        from minippl.frontend.printer import show

        return show(self.node) == show(other.node)
