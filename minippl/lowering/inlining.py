"""Which of the user's functions are written out where they are called, and how large that makes a model."""

from __future__ import annotations

from collections.abc import Iterable

from minippl.errors import ModelError
from minippl.frontend import tree

MOST_NODES = 100_000  # of the syntax tree, with the functions written out
# A function whose calls come to more is compiled once, or functions that each call the next twice
# would double the model at every step.
_MOST_CALLED_NODES = 2000


def _callees(root: tree.Node) -> list[tree.FunctionDefinition]:
    """One for each call, or for each time that a function is passed as an argument."""
    found = (
        each.overload.callee if isinstance(each, tree.Call) else getattr(each, "function", None)
        for each in root.walk()
    )
    return [each for each in found if isinstance(each, tree.FunctionDefinition)]


class Inlining:
    def __init__(self, program: tree.Program) -> None:
        self._callees = {each: _callees(each) for each in program.functions}
        self._sizes: dict[tree.FunctionDefinition, int] = {}
        statements, total = [each for block in program.blocks.values() for each in block], 0
        for statement in statements:
            total += _count(statement) + self._called(_callees(statement))
            if total > MOST_NODES:
                message = f"the model has more than {MOST_NODES:,} operations, with its functions written out"
                raise ModelError(message, statement.span, "Write repeated statements as a loop.")
        nodes = [each for root in (*program.functions, *statements) for each in root.walk()]
        self.may_not_end = 0 in self._sizes.values() or any(isinstance(each, tree.While) for each in nodes)
        self.solves_odes = any(isinstance(each, tree.Call) and _is_ode_solver(each) for each in nodes)

    def is_inlined(self, definition: tree.FunctionDefinition) -> bool:
        return self._size(definition) > 0

    def _size(self, definition: tree.FunctionDefinition) -> int:
        """What each call adds to the model."""
        if definition not in self._sizes:
            self._sizes[definition] = 0
            if not self._is_recursive(definition):
                called = self._called(self._callees[definition])
                self._sizes[definition] = _count(definition) + called if called <= _MOST_CALLED_NODES else 0
        return self._sizes[definition]

    def _called(self, callees: Iterable[tree.FunctionDefinition]) -> int:
        return sum([self._size(each) for each in callees])

    def _is_recursive(self, definition: tree.FunctionDefinition) -> bool:
        reached: set[tree.FunctionDefinition] = set()
        pending = [definition]
        while pending:
            new = set(self._callees[pending.pop()]) - reached
            reached |= new
            pending += new
        return definition in reached


def _count(root: tree.Node) -> int:
    return sum(1 for _ in root.walk())


def _is_ode_solver(call: tree.Call) -> bool:
    return getattr(call.overload.callee, "module", None) == "minippl.library.solvers.ode"
