"""Plain facts about a piece of the typed tree: what it reads, assigns and calls."""

from __future__ import annotations

from collections.abc import Iterable

from minippl.frontend import tree

SHAPE_FUNCTIONS = {"size", "rows", "cols", "num_elements", "dims"}


def is_built_in(call: tree.Call, names: set[str]) -> bool:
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
            and is_built_in(node, SHAPE_FUNCTIONS)
            and isinstance(node.arguments[0], tree.Name)
        ):
            pending += node.children()
    return found


def design_matrices(program: tree.Program) -> frozenset[str]:
    """The matrices of the data that only ever multiply a vector, which reads them fastest by columns."""
    declared = program.declarations("data")
    matrices = {each.name for each in declared if each.declared.kind == "matrix" and not each.declared.dims}
    multiplying, harmless, others = set[str](), set[tree.Node](), set[str]()
    for block in program.blocks.values() if matrices else ():
        for node in (each for statement in block for each in statement.walk()):
            if isinstance(node, tree.Name) and node not in harmless:
                others.add(node.name)
            elif isinstance(node, tree.Call) and is_built_in(node, SHAPE_FUNCTIONS):
                harmless.add(node.arguments[0])
            elif isinstance(node, tree.Call) and (matrix := _multiplier(node)):
                harmless.add(matrix)
                multiplying.add(matrix.name)
    return frozenset((matrices & multiplying) - others)


def _multiplier(call: tree.Call) -> tree.Name | None:
    """`X` in `X * beta`, or in a generalised linear model whose coefficients are a vector."""
    matrices = [each for each in call.arguments if each.type.rank == 2]
    is_product = call.name == "multiply" and call.arguments[1].type.base == "vector"
    if (is_product or "_glm_" in call.name) and is_built_in(call, {call.name}) and len(matrices) == 1:
        return matrices[0] if isinstance(matrices[0], tree.Name) else None
    return None


def is_pure(expression: tree.Node) -> bool:
    """Whether it comes to the same however often, and wherever among the target's terms, it is evaluated."""
    return not any(
        isinstance(each, tree.CurrentTarget)
        or (isinstance(each, tree.Call) and each.name.endswith(("_rng", "_lp", "_jacobian")))
        for each in expression.walk()
    )


def is_density(node: tree.Node) -> bool:
    return isinstance(node, tree.Call) and node.name.endswith(("_lpdf", "_lpmf"))


def is_tail(node: tree.Node) -> bool:
    return isinstance(node, tree.Call) and node.name.endswith(("_lcdf", "_lccdf"))


def family(call: tree.Call) -> str:
    """The name of the distribution whose density or tail is called."""
    return call.name.rpartition("_")[0]


def is_same(a: tree.Node, b: tree.Node) -> bool:
    """Whether two expressions or statements are written alike."""

    def own(node: tree.Node) -> list[object]:
        words = (
            getattr(node, each, None) for each in ("name", "position", "operator", "bracket", "variable")
        )
        detail = node.value if isinstance(node, tree.Literal) else getattr(node, "lower", None) is None
        return [type(node), *words, detail, len(list(node.children()))]

    return list(map(own, a.walk())) == list(map(own, b.walk()))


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
