"""Whether a program treats the values of an int as ordered, or only as the names of groups."""

from __future__ import annotations

from collections.abc import Iterator

from minippl.errors import Span
from minippl.frontend import tree
from minippl.frontend.typecheck.dataflow import SIZES, roots

_Scope = tree.FunctionDefinition | None
_Variable = tuple[_Scope, str]

_ORDERED_KINDS = ("ordered", "positive_ordered")
_EQUALITIES = ("==", "!=")


def use_of_order(program: tree.Program, variables: set[str]) -> Span | None:
    """A place where the model would change if the values of these ints were numbered in another order."""
    scopes: dict[_Scope, list[tree.Node]] = {each: list(each.walk()) for each in program.functions}
    scopes[None] = [node for block in program.blocks.values() for each in block for node in each.walk()]
    uses = [
        ((scope, name), parent, child)
        for scope, nodes in scopes.items()
        for parent in nodes
        for child in parent.children()
        if isinstance(child, tree.Name | tree.Index)
        for name in roots(child)
    ]
    copies = [(used, copy) for used, parent, child in uses if (copy := _copy_made(used[0], parent, child))]
    codes: set[_Variable] = {(None, name) for name in variables}
    while more := {copy for used, copy in copies if used in codes} - codes:
        codes |= more
    by_code: set[str] = set()
    for _, parent, child in (each for each in uses if each[0] in codes):
        if isinstance(parent, tree.Index):
            by_code.update(roots(parent) if child is not parent.base else ())
        elif not _is_nominal_use(parent, child):
            return parent.span
    return next((span for nodes in scopes.values() for span in _ordered_effects(nodes, by_code)), None)


def _copy_made(scope: _Scope, parent: tree.Node, child: tree.Node) -> _Variable | None:
    """The int that receives `child` as it is."""
    match parent:
        case tree.Declaration() if child is parent.value and parent.declared.kind == "int":
            return scope, parent.name
        case tree.Assignment() if child is parent.value and parent.target.type.base == "int":
            return scope, next(roots(parent.target))
        case tree.ForEach() if child is parent.container:
            return scope, parent.variable
        case tree.Call() if isinstance(callee := parent.overload.callee, tree.FunctionDefinition):
            for each, given in zip(callee.parameters, parent.arguments, strict=False):
                if given is child and each.type.base == "int":
                    return callee, each.name
    return None


def _is_nominal_use(parent: tree.Node, child: tree.Node) -> bool:
    if _copy_made(None, parent, child) or isinstance(parent, tree.Message):
        return True
    if isinstance(parent, tree.Assignment):
        return child is parent.target
    if not isinstance(parent, tree.Call):
        return False
    if parent.operator in _EQUALITIES:
        return not any(isinstance(each, tree.Literal) for each in parent.arguments)
    distribution = getattr(parent.overload.callee, "distribution", None)
    distribution = getattr(distribution, "base", distribution)
    return parent.name in SIZES or (
        getattr(distribution, "is_nominal", False) and child is parent.arguments[0]
    )


def _ordered_effects(nodes: list[tree.Node], by_code: set[str]) -> Iterator[Span]:
    """Where an array that the codes index ties each element to the one before, as in a random walk."""
    for node in nodes:
        if (
            isinstance(node, tree.Declaration)
            and node.name in by_code
            and node.declared.kind in _ORDERED_KINDS
        ):
            yield node.span
        if not isinstance(node, tree.Declaration | tree.Assignment | tree.Tilde | tree.Increment):
            continue
        defined = [node.name] if isinstance(node, tree.Declaration) else []
        inner = list(node.walk())
        if by_code.intersection([*defined, *(each.name for each in inner if isinstance(each, tree.Name))]):
            yield from (e.span for e in inner if isinstance(e, tree.Call) and e.name == "cumulative_sum")
        indexed = [(e.base.span.text, e.indices[0]) for e in inner if isinstance(e, tree.Index) and e.indices]
        for name, index in indexed:
            is_shifted = any(
                isinstance(each, tree.Call) and each.operator in ("+", "-") for each in index.walk()
            )
            if name in by_code and is_shifted and len({e.span.text for n, e in indexed if n == name}) > 1:
                yield node.span
