"""The definitions of the user's functions."""

from __future__ import annotations

from minippl.errors import ModelError
from minippl.frontend import tree
from minippl.frontend.typecheck import calls
from minippl.frontend.typecheck.scope import Scope
from minippl.frontend.typecheck.statements import check_statement
from minippl.library.types import REAL, VOID


def collect(functions: list[tree.FunctionDefinition]) -> dict[str, list[tree.FunctionDefinition]]:
    """The overloads of each name. Any function may call any other, whatever their order."""
    defined: dict[str, list[tree.FunctionDefinition]] = {}
    for function in sorted(functions, key=lambda each: each.body is None):
        _check_suffix(function)
        overloads = defined.setdefault(function.name, [])
        types = [each.type for each in function.parameters]
        twin = next((other for other in overloads if [each.type for each in other.parameters] == types), None)
        if function.body is None:
            if twin is None or twin.result != function.result:
                raise ModelError(
                    f"'{function.name}' is declared but never defined with these types", function.span
                )
        elif twin:
            hint = f"The first definition is on line {twin.span.line}."
            raise ModelError(f"'{function.name}' is already defined for these arguments", function.span, hint)
        else:
            overloads.append(function)
    return defined


def _check_suffix(function: tree.FunctionDefinition) -> None:
    name = function.name
    if name != calls.normalised(name):
        hint = f"Name it {calls.normalised(name)}; it can then be called by either name."
        raise ModelError("a function's name cannot end in _lupdf or _lupmf", function.span, hint)
    if not name.endswith((*calls.DENSITIES, "_lcdf", "_lccdf")):
        return
    if function.result != REAL or not function.parameters:
        raise ModelError(f"'{name}' must take a variate and return real", function.span)
    variate = function.parameters[0]
    is_discrete = variate.type.base == "int"
    if name.endswith("_lpdf" if is_discrete else "_lpmf") and variate.type.base != "tuple":
        hint = f"Name it {name[:-5]}{'_lpmf' if is_discrete else '_lpdf'}."
        raise ModelError(f"the variate of '{name}' cannot be {variate.type}", variate.span, hint)


def check_function(function: tree.FunctionDefinition, scope: Scope) -> None:
    if function.body is None:
        return
    scope.function = function
    with scope.nested():
        for each in function.parameters:
            scope.declare(each.name, each.type, "argument", each.span, each.data_only)
        check_statement(function.body, scope)
    scope.function = None
    if function.result != VOID and not _always_leaves(function.body):
        hint = "End every path through it with return, reject or fatal_error."
        raise ModelError(
            f"'{function.name}' can reach its end without returning a value", function.span, hint
        )


def _always_leaves(node: tree.Statement | None) -> bool:
    """Whether control never passes to the next statement."""
    match node:
        case tree.Jump():
            return node.kind == "return"
        case tree.Message():
            return node.kind != "print"
        case tree.Block():
            return any([_always_leaves(each) for each in node.body])
        case tree.If():
            return _always_leaves(node.then) and _always_leaves(node.otherwise)
        case tree.While(condition=tree.Literal(value=value)) if value:
            return not _breaks(node.body)
        case tree.For() | tree.ForEach() | tree.While():
            # Stan takes it on trust that the loop runs; where it does not, that is an error at run time.
            return _always_leaves(node.body) and not _breaks(node.body)
    return False


def _breaks(node: tree.Node) -> bool:
    """Whether a statement can break out of the loop around it."""
    if isinstance(node, tree.Block | tree.If):
        return any([_breaks(child) for child in node.children()])
    return isinstance(node, tree.Jump) and node.kind == "break"
