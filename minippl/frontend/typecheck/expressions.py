"""The types of expressions."""

from __future__ import annotations

from minippl.errors import ModelError
from minippl.frontend import tree
from minippl.frontend.typecheck import calls, messages
from minippl.frontend.typecheck.promotion import common_type
from minippl.frontend.typecheck.scope import Scope
from minippl.library.types import FUNCTION, INT, MATRIX, REAL, ROW_VECTOR, VECTOR, VOID, Type


def check_expression(node: tree.Expression, scope: Scope) -> Type:
    node.type = _infer(node, scope)
    return node.type


def check_int(node: tree.Expression, what: str, scope: Scope) -> None:
    if check_expression(node, scope) != INT:
        raise messages.not_int(node, what)


def check_condition(node: tree.Expression, scope: Scope) -> None:
    if check_expression(node, scope) != INT:
        raise messages.not_a_condition(node)


def check_call(call: tree.Call, scope: Scope) -> Type:
    if not calls.exists(calls.normalised(call.name), scope):
        raise messages.unknown_function(call, scope)
    check_arguments(call, scope)
    return calls.resolve_call(call, scope)


def check_arguments(call: tree.Call, scope: Scope) -> None:
    for argument in call.arguments:
        name = argument.name if isinstance(argument, tree.Name) and not call.operator else ""
        if name not in scope.variables and calls.normalised(name) in scope.functions:
            argument.type = FUNCTION
        else:
            check_expression(argument, scope)


def is_single(index: tree.Expression | tree.Range) -> bool:
    """Whether a checked index picks one element, and so drops its dimension."""
    return isinstance(index, tree.Expression) and index.type == INT


def _infer(node: tree.Expression, scope: Scope) -> Type:
    match node:
        case tree.Name():
            if node.name not in scope.variables:
                raise messages.unknown_variable(node, scope)
            return scope.variables[node.name].type
        case tree.Literal():
            return INT if isinstance(node.value, int) else REAL
        case tree.Call():
            if check_call(node, scope) == VOID:
                raise ModelError(
                    f"'{node.name}' returns nothing, so it cannot be part of an expression", node.span
                )
            return node.type
        case tree.Index():
            return _indexed(node, scope)
        case tree.Logical():
            check_condition(node.left, scope)
            check_condition(node.right, scope)
            return INT
        case tree.Conditional():
            check_condition(node.condition, scope)
            return _shared_type([node.then, node.otherwise], "the two branches of ?:", scope)
        case tree.Container():
            return _container(node, scope)
        case tree.Projection():
            return _projected(node, scope)
    scope.require(calls.READS_TARGET, "target()", node.span)
    return REAL


def _shared_type(items: list[tree.Expression], what: str, scope: Scope) -> Type:
    shared = check_expression(items[0], scope)
    for item in items[1:]:
        widened = common_type(shared, check_expression(item, scope))
        if widened is None:
            raise ModelError(f"{what} must have one type, not {shared} and {item.type}", item.span)
        shared = widened
    return shared


def _container(node: tree.Container, scope: Scope) -> Type:
    if node.bracket == "(":
        return Type("tuple", 0, tuple([check_expression(item, scope) for item in node.items]))
    if node.bracket == "{":
        return _shared_type(node.items, "the elements of an array", scope).array()
    item = _shared_type(node.items, "the elements of [...]", scope) if node.items else REAL
    if not item.is_scalar and item != ROW_VECTOR:
        hint = (
            "Transpose each one with ' to make it a row." if item == VECTOR else "An array is written {...}."
        )
        raise ModelError(f"[...] holds scalars or row vectors, not {item}", node.span, hint)
    return MATRIX if item == ROW_VECTOR else ROW_VECTOR


def _indexed(node: tree.Index, scope: Scope) -> Type:
    base = check_expression(node.base, scope)
    for index in node.indices:
        if isinstance(index, tree.Range):
            for end in filter(None, (index.lower, index.upper)):
                check_int(end, "the end of a range", scope)
        elif check_expression(index, scope) not in (INT, INT.array()):
            raise messages.not_int(index, "an index", "an int or an array[] int")
    if len(node.indices) > base.rank:
        most = {0: "no index", 1: "one index"}.get(base.rank, f"{base.rank} indices at most")
        raise ModelError(f"'{node.base.span.text}' has type {base}, which takes {most}", node.span)
    kept = [not is_single(index) for index in node.indices] + [True] * (base.rank - len(node.indices))
    dims, inner = sum(kept[: base.dims]), kept[base.dims :]
    if all(inner):
        return base._replace(dims=dims)
    return (REAL if not any(inner) else VECTOR if inner[0] else ROW_VECTOR).array(dims)


def _projected(node: tree.Projection, scope: Scope) -> Type:
    base = check_expression(node.base, scope)
    if base.base != "tuple" or base.dims:
        raise ModelError(f"'{node.base.span.text}' has type {base}, which is not a tuple", node.span)
    if not 1 <= node.position <= len(base.items):
        raise ModelError(f"the items of this tuple are numbered from 1 to {len(base.items)}", node.span)
    return base.items[node.position - 1]
