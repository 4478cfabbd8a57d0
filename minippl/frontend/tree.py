"""The syntax tree. The parser builds it; the type checker fills in the fields that have `init=False`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, dataclass_transform

from minippl.errors import Span
from minippl.library.types import VOID, Type

BLOCKS = (
    "data",
    "transformed data",
    "parameters",
    "transformed parameters",
    "model",
    "generated quantities",
)

_Class = TypeVar("_Class")


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def _node(cls: type[_Class]) -> type[_Class]:
    return dataclass(eq=False, repr=False)(cls)


class Overload(NamedTuple):
    """What a call resolved to. Arguments are promoted to `parameters`."""

    callee: Any  # a FunctionDefinition, or a Definition of the library
    parameters: tuple[Type, ...]
    result: Type


@_node
class Node:
    span: Span

    def children(self) -> Iterator[Node]:
        for name in self.__match_args__:
            value = getattr(self, name)
            for each in value if isinstance(value, list) else [value]:
                if isinstance(each, Node):
                    yield each

    def walk(self) -> Iterator[Node]:
        """This node and all beneath it, parents first."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(list(node.children())))


# Expressions


@_node
class Expression(Node):
    type: Type = field(init=False, default=VOID)


@_node
class Literal(Expression):
    value: int | float


@_node
class Name(Expression):
    """A variable, or a function passed as an argument (then `function` is the overload meant)."""

    name: str
    function: FunctionDefinition | None = field(init=False, default=None)


@_node
class Call(Expression):
    """`name(arguments)`. An operator calls its library function: `a + b` is `add`, with `operator` "+"."""

    name: str
    arguments: list[Expression]
    operator: str | None = None
    has_bar: bool = False
    overload: Overload = field(init=False)


@_node
class Logical(Expression):
    operator: str  # && or ||
    left: Expression
    right: Expression


@_node
class Conditional(Expression):
    condition: Expression
    then: Expression
    otherwise: Expression


@_node
class Range(Node):
    """The index `lower:upper`. An omitted index is a range with neither."""

    lower: Expression | None
    upper: Expression | None


@_node
class Index(Expression):
    base: Expression
    indices: list[Expression | Range]


@_node
class Projection(Expression):
    """`base.position` of a tuple, from 1."""

    base: Expression
    position: int


@_node
class Container(Expression):
    bracket: str  # "{" for an array, "[" for a row vector or matrix, "(" for a tuple
    items: list[Expression]


@_node
class CurrentTarget(Expression):
    """`target()`."""


# Statements


@_node
class SizedType(Node):
    """A declared type. `kind` is its keyword, such as real, simplex or tuple."""

    kind: str
    dims: list[Expression]  # of the array around it
    sizes: list[Expression]  # as written after the keyword
    lower: Expression | None = None
    upper: Expression | None = None
    offset: Expression | None = None
    multiplier: Expression | None = None
    items: list[SizedType] = field(default_factory=list)
    type: Type = field(init=False, default=VOID)


@_node
class Statement(Node):
    pass


@_node
class Declaration(Statement):
    """One variable. `real a, b;` is two declarations."""

    name: str
    declared: SizedType
    value: Expression | None


@_node
class Assignment(Statement):
    """`target = value`. For `a += b`, `value` is the call `a + b` and `operator` is "+="."""

    target: Expression
    value: Expression
    operator: str = "="


@_node
class Tilde(Statement):
    """`y ~ d(a) T[lower, upper]`. `density` is `d(y | a)`; the checker renames it `d_lpdf` or `d_lpmf`."""

    density: Call
    lower: Expression | None = None
    upper: Expression | None = None
    # For a truncated statement: `d_lcdf` and `d_lccdf`, resolved for a bound in place of the variate.
    lcdf: Overload | None = field(init=False, default=None)
    lccdf: Overload | None = field(init=False, default=None)


@_node
class Increment(Statement):
    accumulator: str  # target or jacobian
    value: Expression


@_node
class CallStatement(Statement):
    call: Call


@_node
class Message(Statement):
    kind: str  # print, reject or fatal_error
    parts: list[Expression | str]


@_node
class Block(Statement):
    """Braces, a `profile` block or an empty statement."""

    body: list[Statement]


@_node
class If(Statement):
    condition: Expression
    then: Statement
    otherwise: Statement | None


@_node
class For(Statement):
    variable: str
    lower: Expression
    upper: Expression
    body: Statement


@_node
class ForEach(Statement):
    variable: str
    container: Expression
    body: Statement


@_node
class While(Statement):
    condition: Expression
    body: Statement


@_node
class Jump(Statement):
    kind: str  # break, continue or return
    value: Expression | None = None


# Programs


class Parameter(NamedTuple):
    name: str
    type: Type
    data_only: bool
    span: Span


@_node
class FunctionDefinition(Node):
    name: str
    parameters: list[Parameter]
    result: Type
    body: Statement | None  # None in a forward declaration; calls resolve to the definition


@_node
class Program:
    functions: list[FunctionDefinition]
    blocks: dict[str, list[Statement]]  # every name of BLOCKS; an absent block is empty
    text: str  # the source with its includes expanded
    # If it is translated from BUGS: with the text, all that it takes to translate it again.
    translated: Any = None
    # A translation's own variables, which are neither saved nor reported.
    internal: frozenset[str] = frozenset()
    # For a variable that holds only some elements of the user's array: the generated quantity with all.
    completions: dict[str, str] = field(default_factory=dict)
    undefined: dict[str, list[int]] = field(default_factory=dict)  # the flat positions that nothing defines

    def root(self, name: str) -> str:
        """The variable that a leaf such as `t.1` belongs to. In BUGS a dot is part of the name."""
        return name if self.translated else name.partition(".")[0]

    def declarations(self, block: str) -> list[Declaration]:
        return [each for each in self.blocks[block] if isinstance(each, Declaration)]
