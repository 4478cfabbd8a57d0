"""The graph of a model: what each variable is drawn or computed from, and the plates that repeat it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from minippl.frontend import tree
from minippl.frontend.limits import deep_recursion
from minippl.lowering.densities import is_density
from minippl.lowering.origins import assigned_names, names_read, values_read

Kind = Literal["parameter", "outcome", "computed", "input", "term"]


class Node(NamedTuple):
    name: str
    kind: Kind
    caption: str  # its distributions
    plates: tuple[str, ...]  # their sizes as written, outermost first
    parents: tuple[str, ...]


class _Reader:
    def __init__(self, program: tree.Program) -> None:
        self.declared = {each.name: each for block in tree.BLOCKS[:4] for each in program.declarations(block)}
        self.parameters = {each.name for each in program.declarations("parameters")}
        self.computed = {each.name for each in program.declarations("transformed parameters")}
        self.data = {each.name for each in program.declarations("data")}
        self.sources: dict[str, set[str]] = defaultdict(set)  # of each variable that is assigned
        self.given: dict[str, set[str]] = defaultdict(set)  # what each variate's statements read
        self.families: dict[str, dict[str, None]] = defaultdict(dict)
        self.terms: dict[str, set[str]] = defaultdict(set)
        for block in tree.BLOCKS[1:5]:
            for statement in program.blocks[block]:
                self.visit(statement, set())

    def visit(self, node: tree.Node, control: set[str]) -> None:
        inner = [each for each in node.children() if isinstance(each, tree.Statement)]
        own = [each for each in node.children() if not isinstance(each, tree.Statement)]
        read = names_read(own) | control
        match node:
            case tree.Declaration():
                self.sources[node.name] |= names_read([node.value] if node.value else []) | control
                if node.name in self.parameters:
                    self.given[node.name] |= read
            case tree.Assignment():
                for name in assigned_names(node):
                    self.sources[name] |= read
            case tree.ForEach():
                self.sources[node.variable] |= read
            case tree.Tilde():
                self.density(node.density, names_read(own[1:]) | control)
            case tree.Increment() if is_density(node.value):
                self.density(node.value, control)  # type: ignore[arg-type]
            case tree.Increment() | tree.CallStatement():
                if isinstance(node, tree.Increment) or node.call.name.endswith("_lp"):
                    self.terms[f"line {node.span.line}"] |= read
        for each in inner:
            self.visit(each, read if own else control)

    def density(self, call: tree.Call, control: set[str]) -> None:
        variate = values_read(call.arguments[0])
        variates = {
            name for each in variate for name in ([each] if each in self.declared else self.shown([each]))
        }
        read = names_read(call.arguments[1:]) | (names_read(call.arguments[:1]) - variate) | control
        if len(variates) != 1:
            self.terms[f"line {call.span.line}"] |= read | variates
            return
        (name,) = variates
        self.given[name] |= read
        self.families[name][call.name.rpartition("_")[0]] = None

    def shown(self, names: Iterable[str]) -> set[str]:
        """These names, with locals and transformed data replaced by what they are computed from."""
        found, seen, pending = set(), set(), list(names)
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                if name in self.families or name in self.parameters | self.computed | self.data:
                    found.add(name)
                else:
                    pending += self.sources.get(name, ())
        return found

    def kind(self, name: str) -> Kind:
        if name in self.parameters or name in self.computed:
            return "parameter" if name in self.parameters else "computed"
        return "outcome" if name in self.families else "input"


def diagram_of(program: tree.Program) -> list[Node]:
    """Sizes show as plates, and not as nodes. Locals and generated quantities are left out."""
    with deep_recursion():
        reader = _Reader(program)
    sizes = names_read(size for each in reader.declared.values() for size in _sizes(each.declared))
    order = [name for name in reader.declared if name not in sizes or name in reader.families]

    def parents(name: str, read: set[str]) -> tuple[str, ...]:
        found = reader.shown(read) - {name}
        return tuple(each for each in order if each in found)

    nodes = [Node(name, "term", "target +=", (), parents(name, read)) for name, read in reader.terms.items()]
    for name in order:
        kind, declared = reader.kind(name), reader.declared[name].declared
        read = reader.given[name] | (reader.sources[name] if kind == "computed" else set())
        plates = tuple(each.span.text for each in _sizes(declared))[: 1 if kind == "input" else 2]
        caption = "~ " + ", ".join(reader.families[name]) if name in reader.families else ""
        nodes.append(Node(name, kind, caption, plates, parents(name, read)))
    used = {name for node in nodes for name in node.parents}
    return [node for node in nodes if node.kind != "input" or node.name in used]


def _sizes(declared: tree.SizedType) -> list[tree.Expression]:
    """A simplex or a covariance matrix is one value, so its own size makes no plate."""
    is_plain = declared.kind in ("vector", "row_vector", "matrix", "ordered", "positive_ordered")
    return [*declared.dims, *(declared.sizes if is_plain else [])]
