"""Which parameters each variable of a checked program depends on, whatever the order of its statements."""

from __future__ import annotations

from collections.abc import Iterator

from minippl.frontend import tree

_PRODUCTS = ("multiply", "elt_multiply", "dot_product", "diag_pre_multiply", "diag_post_multiply")
_QUOTIENTS = ("divide", "elt_divide")
_LINEAR = (
    *("add", "subtract", "minus", "plus", "transpose", "sum", "mean", "cumulative_sum", "reverse"),
    *("head", "tail", "segment", "row", "col", "block", "diagonal"),
)
_REARRANGING = ("to_", "rep_", "append_", "sub_")
SIZES = ("size", "rows", "cols", "num_elements", "dims")


def roots(target: tree.Expression) -> Iterator[str]:
    """The variables of which an expression is just a part, or several parts."""
    while isinstance(target, tree.Index | tree.Projection):
        target = target.base
    if isinstance(target, tree.Container):
        yield from (name for item in target.items for name in roots(item))
    elif isinstance(target, tree.Name):
        yield target.name


class Dataflow:
    def __init__(self, program: tree.Program) -> None:
        parameters = program.declarations("parameters")
        self._sources = {each.name: {each.name} for each in parameters}
        self._continuous = {each.name for each in parameters if each.declared.type.base != "int"}
        self._curved: set[str] = set()
        # What the log density is computed by.
        self.nodes = [
            node
            for block in ("transformed parameters", "model")
            for statement in program.blocks[block]
            for node in statement.walk()
        ]
        definitions = list(self.definitions())
        while any([self._learn(name, value) for name, value in definitions]):
            definitions.reverse()  # so that a chain settles quickly whichever way it runs

    def definitions(self) -> Iterator[tuple[str, tree.Expression]]:
        for node in self.nodes:
            match node:
                case tree.Declaration(value=tree.Expression() as value):
                    yield node.name, value
                case tree.Assignment():
                    yield from ((name, node.value) for name in roots(node.target))
                case tree.ForEach():
                    yield node.variable, node.container

    def _learn(self, name: str, value: tree.Expression) -> bool:
        """Whether this definition adds anything to what is known."""
        known = self._sources.setdefault(name, set())
        before = len(known), len(self._curved)
        known |= self.sources(value)
        if self.is_curved(value):
            self._curved.add(name)
        return before != (len(known), len(self._curved))

    def sources(self, node: tree.Node) -> set[str]:
        """The parameters whose values flow into a node. Indices and sizes only select."""
        if isinstance(node, tree.Name):
            return self._sources.get(node.name, set())
        return set().union(*[self.sources(child) for child in _operands(node)])

    def is_curved(self, node: tree.Node) -> bool:
        """Whether an expression may be other than linear in the continuous parameters."""
        return self._degree(node) > 1

    def _degree(self, node: tree.Node) -> int:
        """0 for a constant, 1 for linear, and 2 for anything else."""
        if isinstance(node, tree.Name):
            return 2 if node.name in self._curved else int(bool(self.sources(node) & self._continuous))
        degrees = [self._degree(child) for child in _operands(node)]
        highest = max(degrees, default=0)
        if not isinstance(node, tree.Call) or node.name in _LINEAR or node.name.startswith(_REARRANGING):
            return highest
        if node.name in _PRODUCTS or (node.name in _QUOTIENTS and not degrees[-1]):
            return min(sum(degrees), 2)
        return 2 if highest else 0


def _operands(node: tree.Node) -> list[tree.Node]:
    if isinstance(node, tree.Call) and node.name in SIZES:
        return []
    return [node.base] if isinstance(node, tree.Index) else list(node.children())
