"""Statements, and the blocks in which each is allowed."""

from __future__ import annotations

from minippl.errors import ModelError
from minippl.frontend import tree
from minippl.frontend.typecheck import calls, messages
from minippl.frontend.typecheck.declarations import check_assignment, check_declaration
from minippl.frontend.typecheck.expressions import (
    check_arguments,
    check_call,
    check_condition,
    check_expression,
    check_int,
)
from minippl.frontend.typecheck.promotion import promotes
from minippl.frontend.typecheck.scope import Place, Scope
from minippl.library.types import INT, REAL, VOID

_ADDS_TO_TARGET = Place(("model",), ("_lp",))


def check_statement(node: tree.Statement, scope: Scope) -> None:
    match node:
        case tree.Declaration():
            check_declaration(node, "local", scope)
        case tree.Assignment():
            check_assignment(node, scope)
        case tree.Tilde():
            _check_tilde(node, scope)
        case tree.Increment():
            place = _ADDS_TO_TARGET if node.accumulator == "target" else calls.ADDS_JACOBIAN
            scope.require(place, f"{node.accumulator} +=", node.span)
            if check_expression(node.value, scope).base == "tuple":
                raise ModelError(f"a tuple cannot be added to {node.accumulator}", node.value.span)
        case tree.CallStatement():
            if check_call(node.call, scope) != VOID:
                is_density = node.call.name.endswith(calls.CONDITIONED)
                hint = "Add it to the density with target +=." if is_density else "Assign it to a variable."
                raise ModelError(f"the result of '{node.call.name}' is not used", node.span, hint)
        case tree.Message():
            for part in node.parts:
                if not isinstance(part, str):
                    check_expression(part, scope)
        case tree.Block():
            with scope.nested():
                for each in node.body:
                    check_statement(each, scope)
        case tree.If():
            check_condition(node.condition, scope)
            for branch in filter(None, (node.then, node.otherwise)):
                check_statement(branch, scope)
        case tree.For() | tree.ForEach() | tree.While():
            _check_loop(node, scope)
        case tree.Jump(kind="return"):
            _check_return(node, scope)
        case tree.Jump() if not scope.loops:
            raise ModelError(f"'{node.kind}' is allowed only in a loop", node.span)


def _check_loop(node: tree.For | tree.ForEach | tree.While, scope: Scope) -> None:
    with scope.nested():
        if isinstance(node, tree.While):
            check_condition(node.condition, scope)
        elif isinstance(node, tree.For):
            check_int(node.lower, "the start of a loop", scope)
            check_int(node.upper, "the end of a loop", scope)
            scope.declare(node.variable, INT, "loop", node.span)
        else:
            container = check_expression(node.container, scope)
            if not container.rank:
                hint = f"To count, write 1:{node.container.span.text}." if container == INT else None
                raise ModelError(
                    f"a loop runs over a range or a container, not {container}", node.container.span, hint
                )
            element = container.array(-1) if container.dims else REAL
            scope.declare(node.variable, element, "loop", node.span, scope.is_data(node.container))
        scope.loops += 1
        check_statement(node.body, scope)
        scope.loops -= 1


def _check_return(node: tree.Jump, scope: Scope) -> None:
    if scope.function is None:
        raise ModelError("'return' is allowed only in a function", node.span)
    given = VOID if node.value is None else check_expression(node.value, scope)
    if not promotes(given, scope.function.result):
        raise ModelError(
            f"'{scope.function.name}' must return {scope.function.result}, not {given}", node.span
        )


def _check_tilde(node: tree.Tilde, scope: Scope) -> None:
    scope.require(_ADDS_TO_TARGET, "a ~ statement", node.span)
    density, family = node.density, node.density.name
    names = [family + suffix for suffix in calls.DENSITIES if calls.exists(family + suffix, scope)]
    if not names:
        raise messages.unknown_distribution(density, scope)
    check_arguments(density, scope)
    calls.resolve(density, names, scope)
    bounds = [bound for bound in (node.lower, node.upper) if bound]
    if not bounds:
        return
    point = INT if density.name.endswith("_lpmf") else REAL
    for bound in bounds:
        if not promotes(check_expression(bound, scope), point):
            raise ModelError(
                f"a truncation point of '{family}' must be {point}, not {bound.type}", bound.span
            )
    types = [point, *(argument.type for argument in density.arguments[1:])]
    node.lcdf = calls.best_overload([f"{family}_lcdf"], types, density, scope)
    node.lccdf = calls.best_overload([f"{family}_lccdf"], types, density, scope)
    if not (node.lcdf and node.lccdf):
        hint = f"Truncation needs {family}_lcdf and {family}_lccdf for ({messages.listed(types)})."
        raise ModelError(f"'{family}' cannot be truncated", node.span, hint)
