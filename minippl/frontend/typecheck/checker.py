"""Checks a whole program, and fills in its types and overloads."""

from __future__ import annotations

from minippl.frontend import tree
from minippl.frontend.limits import deep_recursion
from minippl.frontend.typecheck.declarations import check_declaration
from minippl.frontend.typecheck.functions import check_function, collect
from minippl.frontend.typecheck.scope import Scope
from minippl.frontend.typecheck.statements import check_statement


def check(program: tree.Program) -> None:
    """Annotates the tree in place, once. Raises ModelError at the first fault."""
    scope = Scope(program, collect(program.functions))
    with deep_recursion():
        for function in program.functions:
            check_function(function, scope)
        for scope.block, statements in program.blocks.items():
            if scope.block == "model":
                with scope.nested():
                    for statement in statements:
                        check_statement(statement, scope)
                continue
            for statement in statements:
                if isinstance(statement, tree.Declaration):
                    check_declaration(statement, "block", scope)
                else:
                    check_statement(statement, scope)
