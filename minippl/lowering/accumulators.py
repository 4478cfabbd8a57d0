"""Variables that only gather terms for the target, as brms's `lprior` does.

What is added to such a variable is added to the target instead, so that each density stays a factor of its
own. Any other variable keeps its value, and reaches the target as one term.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from minippl.frontend import tree
from minippl.lowering.frame import Frame
from minippl.lowering.syntax import assigned_names, is_built_in, is_pure, is_same, names_read

_PLAIN_KINDS = ("real", "vector", "row_vector", "matrix")
_REPEATS = {"rep_vector", "rep_row_vector", "rep_matrix", "rep_array"}
_ZEROS = {"zeros_vector", "zeros_row_vector", "zeros_array"}


def gather(frame: Frame, statements: Sequence[tree.Statement], returns_terms: bool = False) -> None:
    """Note in the frame the accumulators that these statements declare."""
    if frame.collector is None or frame.places.reads_target:
        return
    count = -1
    while count != len(frame.gathered):  # one may feed another
        count, totals = len(frame.gathered), {}
        for position, statement in enumerate(statements):
            for each in _summands(_added(frame, statement, returns_terms)):
                if isinstance(each, tree.Name) and each not in frame.gathered:
                    totals[each.name] = position, each
        for start, node in enumerate(statements if totals else ()):
            if isinstance(node, tree.Declaration) and node.name in totals:
                end, total = totals[node.name]
                later = [each for statement in statements[end:] for each in _uses(statement, node.name)]
                if later == [total] and (found := _additions(node, statements[start + 1 : end])) is not None:
                    frame.gathered |= {total, *found}


def _added(frame: Frame, node: tree.Statement, returns_terms: bool) -> tree.Expression | None:
    """What a statement adds to the target."""
    match node:
        case tree.Increment(accumulator="target"):
            return node.value
        case tree.Jump() if returns_terms:
            return node.value
        case tree.Assignment() | tree.Declaration() if node in frame.gathered:
            return node.value
    return None


def _summands(node: tree.Expression | None) -> Iterator[tree.Expression]:
    """Those that are added just as they are."""
    if node is None or not is_pure(node):
        return
    if isinstance(node, tree.Call) and node.operator in ("+", "-") and node.type.is_scalar:
        for each in node.arguments[: 2 if node.operator == "+" else 1] if len(node.arguments) == 2 else ():
            yield from _summands(each)
    elif isinstance(node, tree.Call) and is_built_in(node, {"sum"}):
        yield from _summands(node.arguments[0])
    else:
        yield node


def _uses(node: tree.Node, name: str) -> list[tree.Node]:
    return list(dict.fromkeys(each for each in node.walk() if getattr(each, "name", None) == name))


def _additions(node: tree.Declaration, between: Sequence[tree.Statement]) -> set[tree.Node] | None:
    """The statements that add to a variable, and their reads of it. None if it is used in any other way."""
    declared, name = node.declared, node.name
    if declared.kind not in _PLAIN_KINDS or declared.lower or declared.upper or any(map(_leaves, between)):
        return None
    sizes = [*declared.dims, *declared.sizes]
    if not names_read(sizes).isdisjoint(each for statement in between for each in assigned_names(statement)):
        return None
    touching = [each for each in between if _uses(each, name)]
    found: set[tree.Node] = set()
    setting: set[tree.Node] = set()
    for each in (each for statement in touching for each in statement.walk()):
        if isinstance(each, tree.Assignment) and name in assigned_names(each):
            own = [term for term in _summands(each.value) if is_same(term, each.target)][:1]
            if not each.target.type.is_scalar or not is_pure(each) or _indices(each.target) is None:
                return None
            found |= {each, *own}
            setting |= set() if own else {each}
    allowed = {_base(each.target if isinstance(each, tree.Assignment) else each) for each in found}
    if any(use not in allowed for each in touching for use in _uses(each, name)):
        return None
    if node.value is not None and not _is_zero(node.value):
        return None if sizes or setting else found | {node}
    first = _first_values(touching, name, sizes, is_optional=node.value is not None) if setting else set()
    return found if first == setting and (setting or node.value is not None) else None


def _first_values(
    touching: list[tree.Statement], name: str, sizes: list[tree.Expression], is_optional: bool
) -> set[tree.Node] | None:
    """The assignments that come before all others and set each element once, or at most once."""

    def visit(node: tree.Statement | None, loops: list[str]) -> set[tree.Node] | None:
        if node is None or not _uses(node, name):
            return set() if is_optional else None
        match node:
            case tree.Block():
                return visit(next(each for each in node.body if _uses(each, name)), loops)
            case tree.If():
                then, otherwise = visit(node.then, loops), visit(node.otherwise, loops)
                return None if then is None or otherwise is None else then | otherwise
            case tree.For() if not any(isinstance(each, tree.Jump) for each in node.walk()):
                ends[node.variable] = node
                return visit(node.body, [*loops, node.variable])
            case tree.Assignment():
                indices = [getattr(each, "name", "") for each in _indices(node.target) or ()]
                is_whole = sorted(indices) == sorted(loops) and all(
                    is_optional or (_number(ends[i].lower) == 1 and is_same(ends[i].upper, size))
                    for i, size in zip(indices, sizes, strict=True)
                )
                return {node} if is_whole else None
        return None

    ends: dict[str, tree.For] = {}
    count = _number(sizes[0]) if len(sizes) == 1 else None
    listed = [each for each in touching[: int(count or 0)] if isinstance(each, tree.Assignment)]
    written = {_number(index) for each in listed for index in _indices(each.target) or ()}
    if count and len(listed) == count and written == set(range(1, len(listed) + 1)):
        return set(listed)
    return visit(touching[0], [])


def _leaves(node: tree.Node, is_in_loop: bool = False) -> bool:
    """Whether a jump may leave the block that the statement is in."""
    if isinstance(node, tree.Jump):
        return node.kind == "return" or not is_in_loop
    is_in_loop |= isinstance(node, tree.For | tree.ForEach | tree.While)
    return any(_leaves(each, is_in_loop) for each in node.children() if isinstance(each, tree.Statement))


def _indices(target: tree.Node) -> list[tree.Node] | None:
    if not isinstance(target, tree.Index):
        return [] if isinstance(target, tree.Name) else None
    outer = _indices(target.base)
    return None if outer is None else [*outer, *target.indices]


def _base(node: tree.Node) -> tree.Node:
    return _base(node.base) if isinstance(node, tree.Index) else node


def _number(node: tree.Node) -> float | None:
    return node.value if isinstance(node, tree.Literal) else None


def _is_zero(node: tree.Expression) -> bool:
    if isinstance(node, tree.Call):
        return is_built_in(node, _ZEROS) or (is_built_in(node, _REPEATS) and _is_zero(node.arguments[0]))
    return _number(node) == 0
