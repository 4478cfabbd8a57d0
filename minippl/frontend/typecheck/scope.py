"""What the checker knows at one point of a program: the names in scope, and where that point is."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from minippl.errors import ModelError, Span
from minippl.frontend import tree
from minippl.library.types import Type


class Symbol(NamedTuple):
    type: Type
    block: str
    role: str  # block (declared at the top of its block), local, loop or argument
    is_data: bool  # may be passed for a `data` argument
    span: Span


class Place(NamedTuple):
    """The blocks, and the suffixes of the functions, in which something is allowed."""

    blocks: tuple[str, ...]
    suffixes: tuple[str, ...]


class Scope:
    def __init__(self, program: tree.Program, functions: dict[str, list[tree.FunctionDefinition]]) -> None:
        self.functions = functions
        self.variables: dict[str, Symbol] = {}
        # For messages: the variables that are no longer in scope, and those that may be yet to come.
        self.ended: dict[str, Symbol] = {}
        blocks = (program.declarations(block) for block in tree.BLOCKS if block != "model")
        self.block_variables = {each.name: each.span for block in blocks for each in block}
        self.block = "functions"
        self.function: tree.FunctionDefinition | None = None
        self.loops = 0

    def declare(self, name: str, type: Type, role: str, span: Span, is_data: bool = False) -> None:
        if earlier := self.variables.get(name):
            hint = f"It was declared on line {earlier.span.line}. An inner scope cannot reuse a name."
            raise ModelError(f"'{name}' is already declared", span, hint)
        if name.endswith(("_lupdf", "_lupmf")):
            raise ModelError("a variable's name cannot end in _lupdf or _lupmf", span)
        is_data = is_data or self.block in ("data", "transformed data")
        self.variables[name] = Symbol(type, self.block, role, is_data, span)

    @contextmanager
    def nested(self) -> Iterator[None]:
        count = len(self.variables)
        yield
        while len(self.variables) > count:
            name, variable = self.variables.popitem()
            self.ended[name] = variable

    def require(self, place: Place, what: str, span: Span) -> None:
        if self.function.name.endswith(place.suffixes) if self.function else self.block in place.blocks:
            return
        here = f"the function '{self.function.name}'" if self.function else f"the '{self.block}' block"
        blocks, suffixes = " or ".join(f"'{each}'" for each in place.blocks), " or ".join(place.suffixes)
        hint = f"It belongs in {blocks}, or in a function whose name ends in {suffixes}."
        raise ModelError(f"{what} is not allowed in {here}", span, hint)

    def is_data(self, node: tree.Node) -> bool:
        """Whether a checked expression needs no derivative."""
        if self.block == "generated quantities" or (
            isinstance(node, tree.Expression) and node.type.base == "int"
        ):
            return True
        if isinstance(node, tree.Name) and node.name in self.variables:
            return self.variables[node.name].is_data
        return not isinstance(node, tree.CurrentTarget) and all(
            [self.is_data(each) for each in node.children()]
        )
