"""What lowering knows at a point in a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minippl.compiler.ir import builder
from minippl.compiler.ir.flow import Flow
from minippl.compiler.ir.nodes import Buffer
from minippl.errors import Span
from minippl.frontend import tree
from minippl.lowering.inlining import Inlining
from minippl.lowering.syntax import assigned_names
from minippl.lowering.terms import Collector, Label, Site, Term


class Places:
    """What all frames share: numbers for spans, so that native code can say where a check failed."""

    def __init__(self, program: tree.Program) -> None:
        roots = [*program.functions, *(each for block in program.blocks.values() for each in block)]
        nodes = [node for root in roots for node in root.walk()]
        self.spans: list[Span] = [node.span for node in nodes]
        self.reads_target = any(isinstance(node, tree.CurrentTarget) for node in nodes)
        self.functions = program.functions
        self.labels: dict[Site, Label] = {}
        self._numbers = {id(span): number for number, span in enumerate(self.spans)}
        self.inlining = Inlining(program)

    def at(self, node: tree.Node) -> Any:
        return builder.at(self._numbers.get(id(node.span), builder.state.place))


class Frame:
    """One function body, or the blocks of the program."""

    def __init__(
        self,
        places: Places,
        flow: Flow,
        body: Sequence[tree.Statement],
        collector: Collector | None = None,
    ) -> None:
        self.places, self.flow, self.collector = places, flow, collector
        self.path: Site = ()  # the calls that were inlined on the way here
        self.gathered: set[tree.Node] = set()  # see `accumulators.py`
        self.assigned: set[str] = set()
        self.add_statements(body)
        self.missing: dict[str, Any] = {}  # the vector of each data variable's missing elements
        self.completed: dict[Buffer, str] = {}  # the copies of those variables that have them filled in
        self.changing: set[Buffer] = set()  # of variables that are assigned to, here or in a caller
        self.calls: tuple[tree.FunctionDefinition, ...] = ()  # being inlined, outermost first
        self.depth: Any = 0  # of calls of recursive functions
        self.within: Term | None = None
        self.routines: dict[tree.FunctionDefinition, Any] = {}  # of recursive functions, shared by all frames

    def add_statements(self, body: Sequence[tree.Statement]) -> None:
        """Look ahead at statements that are about to be lowered."""
        self.assigned |= {name for statement in body for name in assigned_names(statement)}

    def term(self, node: tree.Node, *rest: None) -> Term:
        """Of a call of a density or a tail."""
        site = (*self.path, node, *rest)
        role, variable, _ = self.places.labels.get(site, Label())
        return Term(node, self.within.role if self.within else role, variable, within=self.within, site=site)

    def bare_term(self, node: tree.Node) -> Term:
        return self.term(node, None)

    @property
    def variables(self) -> dict[str, Any]:
        return self.flow.variables

    def at(self, node: tree.Node) -> Any:
        return self.places.at(node)


def literal_text(node: tree.Node) -> str:
    """A piece of the model, safe inside a message's template."""
    text = node.span.text
    return escaped(text if len(text) <= 60 else text[:57] + "...")


def escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
