"""The model's terms with no density worked out: for each, what its variate and its arguments come from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from minippl.compiler.ir import builder
from minippl.compiler.ir.arrays import Array, Stored, empty, stored
from minippl.compiler.ir.calls import leaves
from minippl.compiler.ir.nodes import INT, REAL, Buffer, Call, Factor, For, Loop, Statement, Value
from minippl.frontend import tree
from minippl.graph.sources import HELD, NOTHING, SourceAnalysis, Sources, union
from minippl.lowering.declarations import Leaf, build, leaves_of, shape_of, value_of
from minippl.lowering.frame import Frame
from minippl.lowering.program import Lowered
from minippl.lowering.terms import Collector, Site, Term


class Entry(NamedTuple):
    """A term, or a density that one holds."""

    term: Term
    variate: Sources | None  # None for a bare term
    inputs: Sources  # the other arguments, or the value of a bare term
    control: Sources
    loops: tuple[Statement, ...]
    statement: Site
    branches: tuple[tuple[Site, Sources], ...]  # around it, each with its condition, innermost first
    is_vectorised: bool = False

    @property
    def names(self) -> frozenset[str]:
        return (self.variate or NOTHING).names | self.inputs.names | self.control.names


class _Outlining(Collector):
    follows_densities = True

    def __init__(self) -> None:
        super().__init__()
        self.open: list[tuple[Site, Value | None]] = []
        self.marks: dict[Factor, tuple[list[tuple[Site, Value | None]], int]] = {}
        self.held_marks: set[Factor] = set()

    def _mark(self, term: Term, variate: Any, inputs: Sequence[Any]) -> Factor:
        own = [] if variate is None else list(leaves((stored(variate),)))
        mark = Factor(term, [*own, *leaves(stored(tuple(inputs)))], [])
        self.marks[mark] = self.open[::-1], len(own)
        builder.emit(mark)
        return mark

    def bare(self, term: Term, value: Any) -> None:
        self._mark(term, None, [builder.const(value)])

    def held(self, term: Term, arguments: Sequence[Any], compute: Callable[[], Any]) -> Any:
        self.held_marks.add(mark := self._mark(term, arguments[0], arguments[1:]))
        builder.state.block.append(value := Value(HELD, REAL, (), mark))
        return value

    def solved(self, node: tree.Call, arguments: Sequence[Any], solve: Callable[[], Any]) -> Any:
        """A solver is slow to lower, and its result simply depends on all that it is given."""
        if node.name.startswith(("reduce_sum", "map_rect")):  # these may hold densities
            return solve()
        result = empty(*(Value("param", INT) for _ in range(node.type.rank)))
        builder.emit(Call(node.name, list(leaves(stored(tuple(arguments[1:])))), [result.buffer]))
        return result if result.ndim else result.at()

    def instance(self, term: Term, arguments: Sequence[Any], check: Callable[[], None]) -> None:
        self._mark(term, arguments[0], arguments[1:])

    def user_density(self, term: Term, arguments: Sequence[Any], lower_body: Callable[[], None]) -> None:
        self._mark(term, arguments[0], arguments[1:])
        lower_body()

    @contextmanager
    def enclosing(self, site: Site, condition: Value | None = None) -> Iterator[Value | None]:
        self.open.append((site, condition))
        yield condition
        self.open.pop()


class Outline:
    """Every variable that the blocks start from has a buffer of its own, by which it is known."""

    def __init__(self, lowered: Lowered, *blocks: str) -> None:
        roots: dict[Value | Buffer, str] = {}

        def root(leaf: Leaf, shape: Sequence[Any]) -> Any:
            view = Stored(Buffer(leaf.kind, leaf.name), shape)
            roots[view.buffer], view.buffer.is_settled = leaf.name, True
            return view if view.ndim else view.at()

        with builder.function_body() as body:
            given, frame = lowered.frame(), lowered.frame(collector := _Outlining())
            for node in _declarations(lowered, "data", "transformed data"):
                frame.variables[node.name] = build(
                    node, lambda leaf: root(leaf, getattr(value_of(given, leaf), "shape", ()))
                )
            for node in _declarations(lowered, "parameters"):
                frame.variables[node.name] = build(node, lambda leaf: root(leaf, shape_of(frame, leaf)))
            lowered.run(frame, *blocks)
        self._frame: Frame = frame
        self._analysis = SourceAnalysis(body, roots)
        self.rejections = self._analysis.rejections
        reached = (each for each in collector.marks if each in self._analysis.around)
        self.entries = {mark: self._entry(mark, *collector.marks[mark]) for mark in reached}
        self.terms = [entry for mark, entry in self.entries.items() if mark not in collector.held_marks]

    def _entry(self, mark: Factor, enclosing: list[tuple[Site, Value | None]], own: int) -> Entry:
        term, of, around = mark.term, self._analysis.of, self._analysis.around[mark]
        statements = (site for site, condition in enclosing[:1] if condition is None)
        ranks = [each.rank for each in term.distribution.domains.values()] if term.distribution else []
        return Entry(
            term,
            union(map(of, mark.arguments[:own])) if own else None,
            union(map(of, mark.arguments[own:])),
            self._analysis.deciding(around),
            tuple(each for each in around if isinstance(each, For | Loop)),
            next(statements, term.site),
            tuple((site, of(condition)) for site, condition in enclosing if condition is not None),
            any(
                isinstance(a, Array) and a.ndim > rank for a, rank in zip(mark.arguments, ranks, strict=False)
            ),
        )

    def of(self, leaf: Leaf) -> Sources:
        """Of a variable that the blocks declare."""
        return self._analysis.of(value_of(self._frame, leaf))


def _declarations(lowered: Lowered, *blocks: str) -> list[tree.Declaration]:
    return [each for block in blocks for each in lowered.program.declarations(block)]


def derived_sources(lowered: Lowered) -> dict[str, Sources]:
    """Of the transformed parameters and the generated quantities."""
    blocks = ("transformed parameters", "generated quantities")
    outline = Outline(lowered, *blocks)
    return {leaf.name: outline.of(leaf) for block in blocks for leaf in lowered.reported[block]}


def transformed_data(lowered: Lowered) -> dict[str, Sources]:
    """The data that each variable of transformed data is made from."""
    declared = leaves_of(lowered.program.declarations("transformed data"))
    if not declared:
        return {}
    analysis = SourceAnalysis(lowered.bind.body, {each.value: name for name, each in lowered.inputs.items()})
    exported: dict[Any, Any] = dict(zip(lowered.handed, lowered.bind.exports, strict=True))

    def inside(value: Any) -> Any:
        if isinstance(value, Value):
            return exported.get(value, value)
        return Stored(value.buffer, [inside(each) for each in value.shape], inside(value.offset))

    frame = lowered.frame()
    return {leaf.name: analysis.of(inside(value_of(frame, leaf))) for leaf in declared}
