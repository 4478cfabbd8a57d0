"""A BUGS model as written: relations, each with the loops around it.

Expressions are made of the typed tree's `Literal`, `Name`, `Index`, `Range` and `Call`, and of `Counter`.
An operator is a call of its symbol.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from minippl.errors import Span
from minippl.frontend import tree

Reference = tree.Name | tree.Index
Term = tree.Expression | float


@dataclass(eq=False, repr=False)
class Counter(tree.Expression):
    """That of the loop at this depth, where the outermost is 0."""

    depth: int


@dataclass(eq=False)
class Loop:
    span: Span
    counter: str
    over: tree.Expression


class Relation(NamedTuple):
    """`target <- value`, or `target ~ value` where the value is the call of a distribution."""

    span: Span
    target: Reference
    value: tree.Expression
    loops: tuple[Loop, ...] = ()
    is_stochastic: bool = False
    bounds: str = ""  # T, I or C
    lower: tree.Expression | None = None
    upper: tree.Expression | None = None
    # These two come from rewriting. It may apply only where its target is data, or only where it is not.
    only: Literal["observed", "unobserved"] | None = None
    is_substitution: bool = False  # a `<-` that gives the value of an element that also has a `~`

    @property
    def name(self) -> str:
        return name_of(self.target)

    @property
    def distribution(self) -> tree.Call:
        assert isinstance(self.value, tree.Call)
        return self.value

    def right(self) -> list[tree.Expression]:
        """What it depends on."""
        found = self.distribution.arguments if self.is_stochastic else [self.value]
        return [*found, *filter(None, (self.lower, self.upper))]

    def expressions(self) -> list[tree.Expression]:
        return [self.target, *self.right(), *(each.over for each in self.loops)]


class Script(NamedTuple):
    text: str
    sizes: list[Reference]  # after `var`
    data: list[Relation]
    model: list[Relation]

    def ranks(self) -> dict[str, int]:
        """Every variable that it names, with the most indices that it is written with."""
        found: dict[str, int] = {}
        roots = [each for relation in self.data + self.model for each in relation.expressions()]
        for node in (each for root in [*self.sizes, *roots] for each in references(root)):
            found[name_of(node)] = max(found.get(name_of(node), 0), len(indices_of(node)))
        return found


def name_of(node: Reference) -> str:
    base = node.base if isinstance(node, tree.Index) else node
    assert isinstance(base, tree.Name)
    return base.name


def indices_of(node: Reference) -> list[tree.Expression | tree.Range]:
    return node.indices if isinstance(node, tree.Index) else []


def references(root: tree.Node, skipped: tuple[str, ...] = ()) -> Iterator[Reference]:
    """The variables in an expression with their indices, but for the arguments of `skipped` functions."""
    pending = [root]
    while pending:
        node = pending.pop()
        if isinstance(node, Reference):
            yield node
            pending += reversed(indices_of(node))
        elif not (isinstance(node, tree.Call) and node.name in skipped):
            pending += reversed(list(node.children()))


def depths_in(root: tree.Node) -> list[int]:
    """Those of the counters that it mentions."""
    return sorted({each.depth for each in root.walk() if isinstance(each, Counter)})


def structural_names(relations: Sequence[Relation]) -> set[str]:
    """The variables whose values shape the graph."""
    roots: list[tree.Node] = []
    for relation in relations:
        roots += [*indices_of(relation.target), *(each.over for each in relation.loops)]
        nodes = (each for root in relation.right() for each in root.walk())
        roots += [each for each in nodes if isinstance(each, tree.Range) or getattr(each, "name", "") == ":"]
    return computed_from(roots, relations)


def computed_from(roots: Sequence[tree.Node], relations: Sequence[Relation]) -> set[str]:
    """The names in these expressions, and those that they are worked out from by <-."""
    definitions: dict[str, list[tree.Node]] = {}
    for relation in (each for each in relations if not each.is_stochastic):
        definitions.setdefault(relation.name, []).append(relation.value)
    found: set[str] = set()
    pending: list[Reference] = [each for root in roots for each in references(root)]
    while pending:
        if (name := name_of(pending.pop())) not in found:
            found.add(name)
            pending += [each for root in definitions.get(name, []) for each in references(root)]
    return found
