"""The graph of a model: what each variable is drawn or computed from, and the plates that repeat it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from minippl.compiler.ir.nodes import Factor, Value
from minippl.compiler.passes.prune import needed_by
from minippl.frontend import tree
from minippl.frontend.bugs.syntax import Relation, Script, name_of, references
from minippl.frontend.languages import parse_model
from minippl.frontend.limits import deep_recursion
from minippl.graph.plated import graph_of
from minippl.lowering.declarations import Leaf
from minippl.lowering.program import Lowered
from minippl.lowering.syntax import names_read
from minippl.reporting.explain.names import Home, Names

Kind = Literal["parameter", "outcome", "computed", "input", "term"]
_KINDS: dict[str, Kind] = {"parameters": "parameter", "transformed parameters": "computed"}


class Node(NamedTuple):
    name: str
    kind: Kind
    caption: str  # its distributions
    plates: tuple[str, ...]  # their sizes as written, outermost first
    parents: tuple[str, ...]


class _Edges:
    """The factor graph, with a node for each declared variable in place of its values and buffers."""

    def __init__(self, lowered: Lowered) -> None:
        self.lowered, self.graph = lowered, graph_of(lowered)
        names = Names(self.graph, lowered.program)
        self.homes = {each.leaf.name: each for each in names.homes.values() if each.block != "model"}
        self.holders: dict[Any, str] = {}
        for name, home in self.homes.items():
            if not _is_borrowed(home.memory):
                self.holders.setdefault(home.memory, name)
        for value, stores in names.stores.items():  # a value that was just stored is not loaded again
            holder = next((self.holders[each.buffer] for each in stores if each.buffer in self.holders), None)
            if holder and not _is_borrowed(value):
                self.holders.setdefault(value, holder)
        self.read: dict[str, set[str]] = defaultdict(set)  # by the factors of each variate, or of each line
        self.captions: dict[str, dict[str, None]] = defaultdict(dict)
        for node in self.graph.position:
            if isinstance(node, Factor):
                self._factor(node)

    def sources(self, nodes: Iterable[Any], beyond: str = "") -> set[str]:
        stops = {each for each, name in self.holders.items() if name != beyond}
        return {self.holders[each] for each in needed_by(self.graph.body, nodes, stops) & stops}

    def _factor(self, node: Factor) -> None:
        term = node.term
        while term.within:
            term = term.within
        is_density = term.distribution is not None or term is not node.term
        variates = self._variates(node.arguments[0]) if node.term.distribution else set()
        if term.variable in self.homes and not (term is node.term and len(variates) == 1):
            variates = {term.variable}
        name = variates.pop() if is_density and len(variates) == 1 else f"line {term.node.span.line}"
        self.read[name] |= self.sources([node])
        if name in self.homes:
            self.captions[name][term.node.name.rpartition("_")[0]] = None

    def _variates(self, value: Any) -> set[str]:
        """The variables whose values make it up, as opposed to those that index them."""
        if not isinstance(value, Value):
            return self.sources([value.buffer])
        if value in self.holders or value.op == "load":
            return self.sources([value if value in self.holders else value.data])
        return {name for each in value.args for name in self._variates(each)}

    def shown(self, names: Iterable[str]) -> set[str]:
        """These names, with transformed data replaced by the data that they are computed from."""
        found, bind = set(), self.lowered.bind
        originals = dict(zip(self.lowered.handed, bind.exports, strict=True))
        for name in names:
            home = self.homes[name]
            if home.block != "transformed data" or name in self.captions:
                found.add(name)
            elif home.memory in originals:
                needed = needed_by(bind.body, [originals[home.memory]])
                found |= {name for name, each in self.lowered.inputs.items() if each.value in needed}
        return found

    def parents(self, home: Home) -> set[str]:
        name, found = home.leaf.name, set[str]()
        if home.block == "parameters":
            found = names_read([home.leaf.declared]) & self.homes.keys()
        elif home.block == "transformed parameters":
            found = self.sources([home.memory], beyond=name)
        return self.shown(found | self.read[name]) - {name}


def _is_borrowed(node: Any) -> bool:
    """Whether it is a number, or an element of something else."""
    return isinstance(node, Value) and (
        node.op == "const" or (node.op == "load" and node.data.kind != "cell")
    )


def diagram_of(program: tree.Program | Script) -> list[Node]:
    """Sizes show as plates, and not as nodes. Locals and generated quantities are left out."""
    if not isinstance(program, Script) and program.translated:
        program = parse_model(program.text, "<model>", suffix=".bug")
    if isinstance(program, Script):
        return _of_relations(program)
    with deep_recursion():
        edges = _Edges(Lowered(program))
    sizes = names_read(size for each in edges.homes.values() for size in each.leaf.sizes)
    order = [name for name in edges.homes if name not in sizes or name in edges.captions]

    def ordered(names: set[str]) -> tuple[str, ...]:
        return tuple(each for each in order if each in names)

    lines = [name for name in edges.read if name not in edges.homes]
    nodes = [Node(name, "term", "target +=", (), ordered(edges.shown(edges.read[name]))) for name in lines]
    for name in order:
        home, is_drawn = edges.homes[name], name in edges.captions
        kind = _KINDS.get(home.block, "outcome" if is_drawn else "input")
        plates = tuple(each.span.text for each in _plates(home.leaf))[: 1 if kind == "input" else 2]
        caption = "~ " + ", ".join(edges.captions[name]) if is_drawn else ""
        nodes.append(Node(name, kind, caption, plates, ordered(edges.parents(home))))
    used = {name for node in nodes for name in node.parents}
    return [node for node in nodes if node.kind != "input" or node.name in used]


def _of_relations(script: Script) -> list[Node]:
    """BUGS has no factor graph until it has data, but its relations are the picture's own edges.

    Which nodes are observed is not known either, so one that nothing else reads is shown as an outcome.
    """
    relations: dict[str, list[Relation]] = defaultdict(list)
    for relation in script.model:
        relations[relation.name].append(relation)
    parents = {
        name: [
            name_of(node)
            for each in own
            for root in (*each.right(), each.target)
            for node in references(root)
        ]
        for name, own in relations.items()
    }
    used = dict.fromkeys(each for name, read in parents.items() for each in read if each != name)
    sizes = {name_of(node) for each in script.model for loop in each.loops for node in references(loop.over)}
    inputs = [name for name in used if name not in relations and name not in sizes]
    nodes = [Node(name, "input", "", (), ()) for name in inputs]
    for name, own in relations.items():
        drawn = dict.fromkeys(each.distribution.name for each in own if each.is_stochastic)
        kind: Kind = "computed" if not drawn else "parameter" if name in used else "outcome"
        loops = max((each.loops for each in own), key=len)[:2]
        plates = tuple("".join(each.over.span.text.split()).removeprefix("1:") for each in loops)
        read = tuple(each for each in (*inputs, *relations) if each in parents[name] and each != name)
        nodes.append(Node(name, kind, "~ " + ", ".join(drawn) if drawn else "", plates, read))
    return nodes


def _plates(leaf: Leaf) -> list[tree.Expression]:
    """A simplex or a covariance matrix is one value, so its own size makes no plate."""
    is_plain = leaf.declared.kind in ("vector", "row_vector", "matrix", "ordered", "positive_ordered")
    return [*leaf.dims, *(leaf.declared.sizes if is_plain else [])]
