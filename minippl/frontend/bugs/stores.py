"""Where each variable of a BUGS model lives in the Stan program, and its declarations.

An array may mix data, constants, unknowns and computed elements. Its data and unknowns are held under its own
name, as data with missing elements or as a parameter. Where some are computed, `x'` holds them all.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from minippl.errors import Span
from minippl.frontend import tree
from minippl.frontend.bugs.code import LARGEST_INT, Code, node_of
from minippl.frontend.bugs.evaluation import NodeArray
from minippl.frontend.bugs.graph import Graph
from minippl.frontend.bugs.names import spelling_of
from minippl.frontend.bugs.nodes import Statement
from minippl.frontend.bugs.syntax import Counter, computed_from, indices_of, name_of, references
from minippl.library.bugs.table import OBSERVABLE, Spelling
from minippl.library.types import KINDS, Type


class Store(NamedTuple):
    name: str
    kind: str  # the keyword of its declaration
    variable: NodeArray

    def code(self, span: Span) -> Code:
        base = KINDS[self.kind][0]
        return Code(tree.Name(span, self.name), Type(base, len(self.variable.shape) - Type(base).rank))


def _are_ints(values: np.ndarray) -> bool:
    return bool((values == np.floor(values)).all() and (abs(values) <= LARGEST_INT).all())


class Stores:
    """`outcomes` are variables that count as data even if all their elements are missing."""

    def __init__(self, graph: Graph, outcomes: frozenset[str]) -> None:
        self.graph, self.variables = graph, graph.nodes.variables
        self.statements: dict[NodeArray, list[Statement]] = {each: [] for each in self.variables.values()}
        for statement in graph.nodes.statements:
            self.statements[graph.nodes.of(statement)].append(statement)
        self.data: dict[str, np.ndarray] = {}
        self.missing: dict[str, np.ndarray] = {}
        self.internal: set[str] = set()
        self.own: dict[NodeArray, Store] = {}
        self.parameters: set[NodeArray] = set()
        self.whole_numbers: set[NodeArray] = set()  # of those with computed elements
        self._held: list[Store] = []  # as data
        self._counts = self._wanted_as_ints()
        for variable in self.variables.values():
            self._place(variable, variable.name in outcomes)
        self._size_names = self._name_sizes()

    def spellings(self, variable: NodeArray) -> list[Spelling]:
        drawing = [each.relation for each in self.statements[variable] if each.relation.is_stochastic]
        return [spelling_of(each) for each in drawing if each.distribution.name not in OBSERVABLE]

    def _wanted_as_ints(self) -> set[str]:
        """Other data stay real though they are whole, as covariates do."""
        roots: list[tree.Node] = []
        relations = [each.relation for each in self.graph.nodes.statements]
        for relation in relations:
            roots += [each.over for each in relation.loops]
            roots += [
                i for root in relation.expressions() for each in references(root) for i in indices_of(each)
            ]
            if relation.is_substitution or (
                relation.is_stochastic and relation.distribution.name in OBSERVABLE
            ):
                roots += [relation.target, *relation.right()]
            elif relation.is_stochastic:
                spelling = spelling_of(relation)
                pairs = zip(spelling.arguments.values(), relation.distribution.arguments, strict=True)
                roots += [node for argument, node in pairs if argument.is_whole]
                roots += (
                    filter(None, (relation.target, relation.lower, relation.upper))
                    if spelling.is_discrete
                    else []
                )
        return computed_from(roots, relations)

    def _place(self, variable: NodeArray, is_outcome: bool) -> None:
        graph, name, spellings = self.graph, variable.name, self.spellings(variable)
        fixed, unknown, varying = graph.fixed(variable), graph.unknown(variable), graph.varying(variable)
        is_whole = _are_ints(variable.values[fixed]) and all(each.is_discrete for each in spellings)
        if is_whole and varying.any():
            self.whole_numbers.add(variable)
        kind = "int" if is_whole and name in self._counts else "real"
        if kind == "real" and variable.shape and any(each.rank for each in spellings):
            kind = "vector"
        is_data = is_outcome or variable.given.any() or (fixed & (variable.drawn >= 0)).any()
        if is_data or not (unknown | varying).any():
            self.own[variable] = self._hold(Store(name, kind, variable), fixed, is_partly_missing=is_data)
            self.internal |= set() if is_data or variable.is_data else {name}
        elif unknown.any():
            kind = spellings[0].kind or ("int" if all(each.is_discrete for each in spellings) else kind)
            self.own[variable] = Store(name, kind, variable)
            self.parameters.add(variable)

    def _hold(self, store: Store, known: np.ndarray, is_partly_missing: bool = False) -> Store:
        values = np.where(known, store.variable.values, 0 if store.kind == "int" else np.nan)
        self.data[store.name] = values.astype(np.int64 if store.kind == "int" else float).reshape(
            store.variable.shape
        )
        if is_partly_missing and not known.all():
            self.missing[store.name] = ~known.reshape(store.variable.shape)
        self._held.append(store)
        return store

    def table(self, like: NodeArray, word: str, values: np.ndarray, kind: str = "") -> Store:
        """New data, with a value for each element of a variable."""
        name = f"{like.name}'{word}"
        while name in self.data:
            name += "'"
        self.internal.add(name)
        self.data[name] = values.astype(float if values.dtype.kind == "f" else np.int64).reshape(like.shape)
        self._held.append(Store(name, kind or ("real" if values.dtype.kind == "f" else "int"), like))
        return self._held[-1]

    def known(self, variable: NodeArray) -> Store:
        """All the values that the data settle."""
        if (
            variable in self.own
            and variable not in self.parameters
            and not self.graph.varying(variable).any()
        ):
            return self.own[variable]
        name, known = f"{variable.name}'known", ~np.isnan(variable.values)
        is_whole = _are_ints(variable.values[known]) and (
            variable.name in self._counts or variable in self.whole_numbers
        )
        if name not in self.data:
            self.internal.add(name)
            self._hold(Store(name, "int" if is_whole else "real", variable), known)
        return next(each for each in self._held if each.name == name)

    def computed(self, variable: NodeArray) -> Store:
        name = variable.name + "'" * (variable in self.own)
        own = self.own.get(variable)
        is_int = variable in self.whole_numbers or bool(
            own and own.kind == "int" and not self.graph.varying(variable).any()
        )
        return Store(name, "int" if is_int else "real", variable)

    def holds(self, variable: NodeArray) -> np.ndarray:
        """The elements that the store under its own name has. An int parameter is held at its constants."""
        if variable not in self.own:
            return np.zeros(variable.size, bool)
        if variable in self.parameters and (
            self.own[variable].kind != "int" or not self._has_int_constants(variable)
        ):
            return self.graph.unknown(variable)
        return self.graph.unknown(variable) | self.graph.fixed(variable)

    def _has_int_constants(self, variable: NodeArray) -> bool:
        return _are_ints(variable.values[self.graph.fixed(variable)])

    def is_complete(self, variable: NodeArray) -> bool:
        return bool((self.holds(variable) | self.graph.undefined(variable)).all())

    # Declarations

    def _name_sizes(self) -> dict[tuple[str, int], str]:
        """An axis that a loop over 1:N covers has size N."""
        found: dict[tuple[str, int], str] = {}
        for relation in (each.relation for each in self.graph.nodes.statements):
            for node in (each for root in relation.expressions() for each in references(root)):
                for axis, index in enumerate(indices_of(node)):
                    over = relation.loops[index.depth].over if isinstance(index, Counter) else index
                    last = (
                        over.upper if isinstance(over, tree.Range) else getattr(over, "arguments", [None])[-1]
                    )
                    size = self.data.get(last.name) if isinstance(last, tree.Name) else None
                    shape = getattr(self.variables.get(name_of(node)), "shape", ())
                    if (
                        size is not None
                        and size.dtype.kind == "i"
                        and (size.tolist(),) == shape[axis : axis + 1]
                    ):
                        found.setdefault((name_of(node), axis), last.name)  # type: ignore[union-attr]
        return {key: name for key, name in found.items() if name not in self.missing}

    def declare(
        self, store: Store, value: Code | None = None, lower: Code | None = None, upper: Code | None = None
    ) -> tree.Declaration:
        variable = store.variable
        span = next((each.relation.target.span for each in self.statements.get(variable, [])), variable.span)
        sizes: list[tree.Expression] = [
            tree.Name(span, name)
            if (name := self._size_names.get((variable.name, axis)))
            else tree.Literal(span, size)
            for axis, size in enumerate(variable.shape)
        ]
        outer = store.code(span).type.dims
        declared = tree.SizedType(span, store.kind, sizes[:outer], sizes[outer : outer + 1])
        declared.lower, declared.upper = node_of(lower), node_of(upper)
        return tree.Declaration(span, store.name, declared, node_of(value))

    def data_block(self) -> list[tree.Statement]:
        return [self.declare(each) for each in sorted(self._held, key=lambda each: bool(each.variable.shape))]
