"""The errors about names and types that take some work to word."""

from __future__ import annotations

from collections.abc import Sequence

from minippl.errors import ModelError, Span
from minippl.syntax import tree
from minippl.syntax.types import Type
from minippl.typecheck.scope import Scope


def listed(types: Sequence[Type]) -> str:
    return ", ".join(map(str, types))


def unknown_function(call, scope):
    return ModelError(f"there is no function '{call.name}'", call.span)


def unknown_distribution(call, scope):
    return ModelError(f"there is no distribution '{call.name}'", call.span)


def unknown_variable(node, scope):
    return ModelError(f"'{node.name}' is not declared", node.span)


def missing_bar(call):
    return ModelError(f"'{call.name}' needs |", call.span)


def mismatch(call, names, scope):
    return ModelError(f"'{call.name}' cannot take ({listed([a.type for a in call.arguments])})", call.span)


def ambiguous(functions, types, span):
    return ModelError("ambiguous call", span)


def wrong_callback(call, passed, types, result, scope):
    return ModelError(f"'{passed.name}' must take ({listed(types)}) and return {result}", passed.span)


def not_int(node, what, wanted="an int"):
    return ModelError(f"{what} must be {wanted}, not {node.type}", node.span)


def not_a_condition(node):
    return not_int(node, "a condition")


def unassignable(name, wanted, value):
    return ModelError(f"'{name}' has type {wanted} and cannot be given {value.type}", value.span)
