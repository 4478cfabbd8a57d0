"""Declarations of variables, and assignments to them."""

from __future__ import annotations

from minippl.errors import ModelError
from minippl.frontend import tree
from minippl.frontend.typecheck import messages
from minippl.frontend.typecheck.expressions import check_expression, check_int, is_single
from minippl.frontend.typecheck.promotion import promotes
from minippl.frontend.typecheck.scope import Scope
from minippl.library.types import KINDS, Type


def check_declaration(node: tree.Declaration, role: str, scope: Scope) -> None:
    declared = _check_sized(node.declared, role, scope)
    if node.value is not None and not promotes(check_expression(node.value, scope), declared):
        raise messages.unassignable(node.name, declared, node.value)
    scope.declare(node.name, declared, role, node.span)


def _check_sized(node: tree.SizedType, role: str, scope: Scope) -> Type:
    for size in node.dims + node.sizes:
        check_int(size, "a size", scope)
        if role == "block":
            _require_fixed(size, scope)
    if node.kind == "tuple":
        items = [_check_sized(item, role, scope) for item in node.items]
        node.type = Type("tuple", len(node.dims), tuple(items))
        if role == "block" and scope.block == "parameters" and any(item.base == "int" for item in items):
            hint = "Declare the int as a parameter of its own."
            raise ModelError("an int inside a tuple is not supported as a parameter", node.span, hint)
        return node.type
    node.type = Type(KINDS[node.kind][0], len(node.dims))
    limits = {word: getattr(node, word) for word in ("lower", "upper", "offset", "multiplier")}
    if role == "local" and (node.kind != node.type.base or any(limits.values())):
        hint = f"Declare it as a plain {node.type.base}, or at the top of a block other than 'model'."
        raise ModelError("a local variable cannot have constraints", node.span, hint)
    scalar = Type("int" if node.kind == "int" else "real")
    for word, limit in limits.items():
        if (
            limit
            and not promotes(check_expression(limit, scope), scalar)
            and not promotes(limit.type, node.type)
        ):
            allowed = " or ".join(dict.fromkeys(map(str, (scalar, node.type))))
            raise ModelError(f"'{word}' must be {allowed} here, not {limit.type}", limit.span)
    return node.type


def _require_fixed(size: tree.Expression, scope: Scope) -> None:
    """The size of a block's variable is the same in every draw."""
    for node in size.walk():
        variable = scope.variables.get(node.name) if isinstance(node, tree.Name) else None
        if variable and variable.block not in ("data", "transformed data"):
            hint = f"'{node.span.text}' belongs to '{variable.block}'. Only a local's size may depend on it."
            raise ModelError("the size of a block's variable must come from data", node.span, hint)
        if isinstance(node, tree.Call) and node.name.endswith("_rng"):
            hint = "Draw it into a variable of 'transformed data' first."
            raise ModelError("the size of a block's variable cannot be random", node.span, hint)


def check_assignment(node: tree.Assignment, scope: Scope) -> None:
    target = check_expression(node.target, scope)
    written = _check_writable(node.target, scope)
    for position, each in enumerate(written):
        if any(_overlap(each, other) for other in written[:position]):
            raise ModelError(f"'{each.span.text}' is assigned twice in one statement", each.span)
    if not promotes(check_expression(node.value, scope), target):
        raise messages.unassignable(node.target.span.text, target, node.value)


def _overlap(first: tree.Expression, second: tree.Expression) -> bool:
    shorter, longer = sorted(("".join(each.span.text.split()) for each in (first, second)), key=len)
    return longer == shorter or longer.startswith((f"{shorter}[", f"{shorter}."))


def _check_writable(target: tree.Expression, scope: Scope) -> list[tree.Expression]:
    """The places that an assignment writes: several if it unpacks a tuple."""
    if isinstance(target, tree.Container) and target.bracket == "(":
        return [each for item in target.items for each in _check_writable(item, scope)]
    root = target
    while isinstance(root, tree.Index | tree.Projection):
        if root is not target and isinstance(root, tree.Index) and not all(map(is_single, root.indices)):
            hint = "Put all the indices in one pair of brackets, such as a[:, 1]."
            raise ModelError(
                "on the left of =, a range or multiple index cannot be indexed again", target.span, hint
            )
        root = root.base
    if not isinstance(root, tree.Name):
        raise ModelError("only a variable, or a part of one, can be assigned to", target.span)
    variable = scope.variables[root.name]
    if variable.role in ("loop", "argument"):
        what = "a loop variable" if variable.role == "loop" else "an argument of the function"
        raise ModelError(
            f"'{root.name}' is {what}, so it cannot be changed", target.span, "Copy it to a local variable."
        )
    if variable.block != scope.block:
        message = f"'{root.name}' belongs to the '{variable.block}' block, so it cannot be changed here"
        advice = "To give it a distribution, use ~." if scope.block == "model" else None
        raise ModelError(message, target.span, advice)
    return [target]
