"""What an expression is made of, which decides whether a statement is prior, likelihood or neither."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from minippl.frontend import tree

SHAPE_FUNCTIONS = {"size", "rows", "cols", "num_elements", "dims"}
_REARRANGEMENTS = {
    "to_vector", "to_row_vector", "to_matrix", "to_array_1d", "to_array_2d", "transpose", "reverse",
    "head", "tail", "segment", "row", "col", "sub_row", "sub_col", "block", "diagonal",
}  # fmt: skip


class Origin(NamedTuple):
    """`variable` is the data or parameter of which the expression is just some elements, if it is."""

    varies: bool = False  # with the parameters
    variable: str | None = None


def origin_of(expression: tree.Expression, known: Mapping[str, Origin]) -> Origin:
    match expression:
        case tree.Name():
            return known.get(expression.name, Origin())
        case tree.Projection():
            base = origin_of(expression.base, known)
            return base._replace(variable=base.variable and f"{base.variable}.{expression.position}")
        case tree.Index() if not varies(expression.indices, known):
            return origin_of(expression.base, known)
        case tree.Call() if _is_built_in(expression, _REARRANGEMENTS) and not varies(
            expression.arguments[1:], known
        ):
            return origin_of(expression.arguments[0], known)
    return Origin(varies([expression], known))


def _is_built_in(call: tree.Call, names: set[str]) -> bool:
    return call.name in names and not isinstance(call.overload.callee, tree.FunctionDefinition)


def names_read(nodes: Iterable[tree.Node]) -> set[str]:
    """The variables whose values, and not just whose sizes, these nodes use. `target()` counts as one."""
    found, pending = set(), list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, tree.Name | tree.CurrentTarget):
            found.add(getattr(node, "name", "target"))
        elif not (
            isinstance(node, tree.Call)
            and _is_built_in(node, SHAPE_FUNCTIONS)
            and isinstance(node.arguments[0], tree.Name)
        ):
            pending += node.children()
    return found


def values_read(node: tree.Node) -> set[str]:
    """As `names_read`, less what is read only as an index."""
    indices = [i for each in node.walk() if isinstance(each, tree.Index) for i in each.indices]
    return names_read([node]) - names_read(indices)


def is_pure(expression: tree.Expression) -> bool:
    """Whether it comes to the same however often, and wherever among the target's terms, it is evaluated."""
    return not any(
        isinstance(each, tree.CurrentTarget)
        or (isinstance(each, tree.Call) and each.name.endswith(("_rng", "_lp", "_jacobian")))
        for each in expression.walk()
    )


def varies(nodes: Iterable[tree.Node], known: Mapping[str, Origin]) -> bool:
    return any(name == "target" or known.get(name, Origin()).varies for name in names_read(nodes))


def assigned_names(node: tree.Node) -> list[str]:
    """The variables that assignments in a statement write."""
    return list(
        dict.fromkeys(
            name for each in node.walk() if isinstance(each, tree.Assignment) for name in _roots(each.target)
        )
    )


def _roots(target: tree.Expression) -> list[str]:
    if isinstance(target, tree.Container):
        return [name for item in target.items for name in _roots(item)]
    return _roots(target.base) if isinstance(target, tree.Index | tree.Projection) else [target.name]  # type: ignore[attr-defined]


def with_locals(statements: Iterable[tree.Statement], known: Mapping[str, Origin]) -> dict[str, Origin]:
    """`known`, and the local variables that vary anywhere in the statements, through data or control."""
    found = dict(known)

    def visit(node: tree.Node, is_controlled: bool) -> None:
        inner = [each for each in node.children() if isinstance(each, tree.Statement)]
        own = [each for each in node.children() if not isinstance(each, tree.Statement | tree.SizedType)]
        depends = is_controlled or varies(own, found)
        if isinstance(node, tree.For | tree.ForEach | tree.While):  # a jump decides which iterations run
            exits = (
                each for each in node.walk() if isinstance(each, tree.If) and varies([each.condition], found)
            )
            depends |= any(isinstance(jump, tree.Jump) for each in exits for jump in each.walk())
        if isinstance(node, tree.For | tree.ForEach):
            source = (
                origin_of(node.container, found)
                if isinstance(node, tree.ForEach)
                else Origin(varies(own, found))
            )
            seen = found.get(node.variable, source)
            found[node.variable] = source if seen == source else Origin(seen.varies or source.varies)
        elif isinstance(node, tree.Declaration) and varies(own, found):
            found[node.name] = Origin(True)
        elif isinstance(node, tree.Assignment) and depends:
            found.update(dict.fromkeys(_roots(node.target), Origin(True)))
        for each in inner:
            visit(each, depends)

    before = None
    while before != found:
        before = dict(found)
        for statement in statements:
            visit(statement, False)
    return found
