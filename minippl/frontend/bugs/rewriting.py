"""Restates the relations that a Stan program cannot hold as they are, in BUGS and with the same meaning."""

from __future__ import annotations

from functools import partial

import numpy as np

from minippl.errors import DataError, ModelError
from minippl.frontend import tree
from minippl.frontend.bugs.bounds import is_declarable, moving_bounds, tightest_bound
from minippl.frontend.bugs.evaluation import grouped
from minippl.frontend.bugs.graph import Graph
from minippl.frontend.bugs.names import has_tails, spelling_of
from minippl.frontend.bugs.neighbours import count_islands, pairs_of
from minippl.frontend.bugs.nodes import Statement
from minippl.frontend.bugs.phrases import Phrases
from minippl.frontend.bugs.syntax import Reference, Relation, indices_of, name_of
from minippl.library.bugs.table import OBSERVABLE


def rewritten(graph: Graph, data: dict[str, np.ndarray]) -> dict[int, list[Relation]]:
    """What replaces some relations, by their `id`. The tables that these read are added to `data`."""
    taken, found = {*graph.nodes.variables, *data}, {}
    solved: dict[str, np.ndarray] = {}
    for statement in graph.drawing:
        rewriter = _Rewriter(graph, statement, taken, data, solved)
        if relations := rewriter.relations():
            found[id(statement.relation)] = relations
        elif latent := rewriter.between_unknown_cuts():
            phrases = Phrases(graph, latent, taken, data)
            found |= {
                id(statement.relation): [],
                id(latent.relation): _by_quantile(phrases, statement.relation),
            }
    return found


class _Rewriter(Phrases):
    def __init__(
        self,
        graph: Graph,
        statement: Statement,
        taken: set[str],
        data: dict[str, np.ndarray],
        solved: dict[str, np.ndarray],  # the elements that a sum fixes
    ) -> None:
        super().__init__(graph, statement, taken, data)
        self.graph, self.solved = graph, solved
        self.name, self.arguments = self.relation.distribution.name, self.relation.distribution.arguments

    def relations(self) -> list[Relation] | None:
        if self.name in OBSERVABLE:
            return self._function() if self.is_open.any() else self._sum()
        if self.name in ("drw1", "car.normal"):
            return self._neighbours()
        if not self.is_open.any() or self.relation.is_substitution:
            return None
        if self.name == "dsample":
            raise ModelError("`dsample` is supported only for observed nodes", self.span)
        if self.name == "dmulti":
            return self._binomials()
        if spelling_of(self.relation).kind == "simplex" and self._is_irregular():
            return self._gammas()
        return self._apart() if not self._fits() else self._from_bounds()

    def between_unknown_cuts(self) -> Statement | None:
        """That of the continuous unknowns which this `dinterval` alone cuts, if it is in the same loop."""
        graph, statement = self.graph, self.statement
        subject = self.arguments[0] if self.name == "dinterval" else None
        if not isinstance(subject, Reference) or graph.is_known(statement, self.arguments[1]):
            return None
        latent, *others = graph.reads[statement][subject].sources or [statement]
        relation = latent.relation
        if others or not relation.is_stochastic or relation.bounds or _is_discrete(latent):
            return None
        cutting = [
            each
            for each in graph.readers(relation.name)
            if getattr(each.relation.value, "name", "") in OBSERVABLE
        ]
        is_plain = (
            has_tails(spelling_of(relation)) and not any(moving_bounds(graph, latent)) and len(cutting) == 1
        )
        if not is_plain or relation.loops != self.relation.loops or relation.only or self.relation.only:
            return None
        is_each = np.array_equal(graph.nodes.positions(subject, statement.counters).ravel(), latent.elements)
        return latent if is_each and graph.unknown(graph.nodes.of(latent))[latent.elements].all() else None

    def _function(self) -> list[Relation]:
        return self.gives(self.relation.value)

    def _sum(self) -> list[Relation] | None:
        """The last unknown term of an observed sum is what the others leave, and keeps its density."""
        graph, statement = self.graph, self.statement
        if self.name in OBSERVABLE[:2] or self.relation.is_substitution:
            return None
        terms = self._terms()
        for at, term in reversed(list(enumerate(terms))):
            if not isinstance(term, Reference) or not (found := self._free_elements(term)):
                continue
            self.solved[name_of(term)][found[0]] = True
            rest: tree.Expression = self.relation.target
            for other in terms[:at] + terms[at + 1 :]:
                rest = self.call("-", rest, self.call("sum", other) if self.name == "sum" else other)
            return [self.defines(term, rest)._replace(is_substitution=True)]
        sources = [each for read in graph.reads[statement].values() for each in read.sources]
        if any(
            each.relation.is_stochastic and not graph.observed(each).all() and not _is_discrete(each)
            for each in sources
        ):
            hint = "One term must be an unobserved ~ node, or a vector of them, that no other sum fixes."
            raise ModelError(f"this `{self.name}` of continuous unknowns is not supported", self.span, hint)
        return None

    def _terms(self) -> list[tree.Expression]:
        """For `sum`, the last element of a vector is a term of its own."""
        *others, last = self.arguments
        if self.name != "sum" or not isinstance(last, Reference):
            return self.arguments
        shape = self.graph.nodes.variable(last).shape
        indices = indices_of(last) or [tree.Range(self.span, None, None) for _ in shape]
        ranges = [at for at, each in enumerate(indices) if isinstance(each, tree.Range)]
        if len(ranges) != 1 or any(len(each) != 1 for each in self.graph.shapes(self.statement, last)):
            return self.arguments
        at, whole = ranges[0], indices[ranges[0]]
        assert isinstance(whole, tree.Range)
        end, base = whole.upper or self.term(shape[at]), tree.Name(last.span, name_of(last))
        parts = self.range(whole.lower or 1, self.call("-", end, 1)), end
        return [
            *others,
            *(tree.Index(last.span, base, [*indices[:at], each, *indices[at + 1 :]]) for each in parts),
        ]

    def _free_elements(self, term: Reference) -> list[np.ndarray]:
        """The elements of a term, if each is a scalar unknown that one instance alone reads."""
        nodes, variable = self.graph.nodes, self.graph.nodes.variable(term)
        groups = list(grouped(partial(nodes.positions, term), self.statement.counters))
        elements = np.concatenate([each.ravel() for _, each in groups])
        free = self.graph.unknown(variable) & ~self.solved.setdefault(
            variable.name, np.zeros(variable.size, bool)
        )
        if (elements < 0).any() or len(set(elements.tolist())) != len(self.statement.elements):
            return []
        if len(elements) != len(self.statement.elements) or not free[elements].all():
            return []
        sources = [nodes.statements[each].relation for each in set(variable.drawn[elements].tolist())]
        is_scalar = all(
            each.distribution.name not in OBSERVABLE and not spelling_of(each).rank for each in sources
        )
        return [elements] if is_scalar else []

    def _binomials(self) -> list[Relation]:
        """Each count of a multinomial is binomial, given those before it."""
        weights, size = self.arguments
        count, chances, left = self.call("length", weights), self.fresh("weight"), self.fresh("left")
        drawn, (loop, k) = self.fresh("count"), self.inner(self.call("-", count, 1))
        later = self.call("sum", self.own(chances, self.range(k, count)))
        share = self.call("/", self.own(chances, k), self.call("max", later, 1e-300))
        return [
            self.defines(self.own(chances, self.range(1, count)), weights),
            self.defines(self.own(left, 1), size),
            self.draws(
                self.own(drawn, k), self.call("dbin", self.call("min", share, 1), self.own(left, k)), loop
            ),
            self.defines(
                self.own(left, self.call("+", k, 1)),
                self.call("-", self.own(left, k), self.own(drawn, k)),
                loop,
            ),
            *self.gives(
                self.call(
                    "c", self.own(drawn, self.range(1, self.call("-", count, 1))), self.own(left, count)
                )
            ),
        ]

    def _is_irregular(self) -> bool:
        groups = list(grouped(partial(self.graph.nodes.value, self.arguments[0]), self.statement.counters))
        return len({each.shape[1:] for _, each in groups}) > 1 or any(
            each.ndim == 1 or (each == 0).any() for _, each in groups
        )

    def _gammas(self) -> list[Relation]:
        """A Dirichlet with zeros, or whose length varies, is gamma variables divided by their sum."""
        count, shapes, gammas = self.call("length", *self.arguments), self.fresh("shape"), self.fresh("mass")
        (loop, k), whole = self.inner(count), self.range(1, count)
        shape = self.call("+", self.own(shapes, k), self.call("==", self.own(shapes, k), 0))
        kept = self.call("*", self.own(gammas, whole), self.call(">", self.own(shapes, whole), 0))
        return [
            self.defines(self.own(shapes, whole), self.arguments[0]),
            self.draws(self.own(gammas, k), self.call("dgamma", shape, 1), loop),
            *self.gives(self.call("/", kept, self.call("sum", kept))),
        ]

    def _fits(self) -> bool:
        """Whether one declaration of the variable suits this statement's unknowns."""
        spelling, variable, statement = spelling_of(self.relation), self.variable, self.statement
        others = [each for each in self.graph.drawing if self.graph.nodes.of(each) is variable]
        others = [each for each in others if each.relation.distribution.name not in OBSERVABLE]
        if not spelling.kind:
            return not spelling.is_discrete or all(map(_is_discrete, others))
        if not self.graph.unknown(variable).all() or any(
            spelling_of(each.relation).kind != spelling.kind for each in others
        ):
            return False
        size = int(np.prod(variable.shape[-spelling.rank :])) if len(variable.shape) >= spelling.rank else 0
        if not size or any(len(each.elements) != size * each.count for each in others):
            return False
        is_square = len(set(variable.shape[-spelling.rank :])) == 1 and bool(statement.count)
        return is_square and all(
            (each.elements % size == np.arange(len(each.elements)) % size).all() for each in others
        )

    def _apart(self) -> list[Relation]:
        """The unknowns get a variable of their own."""
        shapes = {
            each
            for _, each in grouped(
                partial(self.graph.nodes.right_shape, self.relation), self.statement.counters
            )
        }
        if len(shapes) > 1:
            raise ModelError(
                f"the size of an unobserved `{self.name}` cannot vary within one loop", self.span
            )
        sizes = shapes.pop() or (1,) * spelling_of(self.relation).rank
        own = self.own(self.fresh("node"), *(self.range(1, each) for each in sizes))
        return [self.relation._replace(target=own), *self.gives(own)]

    def _from_bounds(self) -> list[Relation] | None:
        """A continuous unknown between bounds that move is sampled as its distance from them.

        That is not needed where its declaration can have the bounds.
        """
        graph, statement, relation = self.graph, self.statement, self.relation
        if spelling_of(relation).is_discrete or spelling_of(relation).rank or not self.is_open.all():
            return None
        lower, upper = moving_bounds(graph, statement)
        if statement in graph.censoring and lower:  # the next node's lower bound may be this one
            upper = None
        if (
            not (lower or upper)
            or is_declarable(graph, statement)
            or (statement in graph.censoring and not lower)
        ):
            return None
        ends = graph.intervals.support(statement)
        is_closed = [bool(np.isfinite(each).all()) for each in ends]
        if statement not in graph.censoring:
            lower, upper = (
                end or (tightest_bound(statement, side) if is_closed[side] else None)
                for side, end in enumerate((lower, upper))
            )
        gap = self.own(self.fresh("gap"))
        kept = relation._replace(
            is_substitution=True, bounds="C" if statement in graph.censoring else relation.bounds
        )

        def substituted(value: tree.Expression) -> Relation:
            return self.defines(relation.target, value)._replace(is_substitution=True)

        if not (lower and upper):
            flat = self.draws(gap, self.call("dflat"))._replace(bounds="T", lower=self.term(0))
            return [flat, kept, substituted(self.call("+" if lower else "-", lower or upper or 0, gap))]
        log_width = self.call("log", self.call("-", upper, lower))  # not a number if the bounds cross
        value = self.call("+", lower, self.call("*", gap, self.call("exp", log_width)))
        share = self.draws(gap, self.call("dunif", 0, 1))
        if self.name == "dunif" and not relation.bounds:
            return [share, substituted(value)]
        jacobian = self.own(self.fresh("jacobian"))
        term = self.draws(jacobian, self.call("dloglik", log_width))._replace(is_substitution=True)
        return [share, kept, substituted(value), self.defines(jacobian, 0), term]

    def _neighbours(self) -> list[Relation]:
        """An intrinsic autoregression as a list of pairs. An area with no neighbours is 0, as in WinBUGS."""
        *tables, tau = self.arguments if self.name == "car.normal" else self.arguments[::-1]
        values = [self._same_data(each) for each in tables]
        if self.name == "drw1":
            if not np.allclose(np.diff(values[0]), 1):
                raise DataError("the points of `drw1` must rise in steps of 1", tables[0].span)
            areas, first = len(values[0]), np.arange(len(values[0]) - 1)
            second, weights = first + 1, np.ones(len(first))
        else:
            areas, (first, second, weights) = len(values[2]), pairs_of(self.relation, *values)
        is_linked = np.isin(np.arange(areas), [first, second])
        places = np.cumsum(is_linked) if self.is_open.any() else np.arange(1, areas + 1)
        named = {
            "areas": np.zeros(places[-1]),
            "from": places[first],
            "to": places[second],
            "weights": weights,
        }
        freedom = areas - count_islands(areas, first, second)
        call = self.call("pairs of", *(self.table(*each) for each in named.items()), freedom, tau)
        if places[-1] == areas:
            return [self.relation._replace(value=call)]
        linked = self.fresh("linked")
        picked = self.own(linked, self.table("place", np.maximum(places, 1)))
        return [
            self.draws(self.own(linked, self.range(1, places[-1])), call),
            *self.gives(self.call("*", self.table("is.linked", is_linked), picked)),
        ]

    def _same_data(self, node: tree.Expression) -> np.ndarray:
        groups = [each for _, each in grouped(partial(self.graph.nodes.value, node), self.statement.counters)]
        if len(groups) > 1 or (groups[0] != groups[0][0]).any():
            raise ModelError(
                f"this argument of `{self.name}` must be data, and the same throughout a loop", node.span
            )
        return groups[0][0].ravel()


def _by_quantile(latent: Phrases, cutting: Relation) -> list[Relation]:
    """The node is its quantile within the interval that is seen, and the interval has its probability."""
    name, arguments = latent.relation.distribution.name[1:], latent.relation.distribution.arguments
    call, seen, given = latent.call, cutting.target, cutting.distribution.arguments[1]
    cuts, count = latent.fresh("cut"), call("length", given)
    below, mass, share, term = (latent.own(latent.fresh(each)) for each in ("below", "mass", "gap", "term"))
    lower = call(f"p{name}", latent.own(cuts, call("max", seen, 1)), *arguments)
    upper = call(f"p{name}", latent.own(cuts, call("min", call("+", seen, 1), count)), *arguments)
    return [
        latent.defines(latent.own(cuts, latent.range(1, count)), given),
        latent.defines(below, call("ifelse", call(">", seen, 0), lower, 0)),
        latent.defines(mass, call("-", call("ifelse", call("<", seen, count), upper, 1), below)),
        latent.defines(term, 0),
        latent.draws(term, call("dloglik", call("log", mass)))._replace(is_substitution=True),
        latent.draws(share, call("dunif", 0, 1)),
        *latent.gives(call(f"q{name}", call("+", below, call("*", share, mass)), *arguments)),
    ]


def _is_discrete(statement: Statement) -> bool:
    return statement.relation.distribution.name in OBSERVABLE or spelling_of(statement.relation).is_discrete
