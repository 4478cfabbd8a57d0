"""The log density of each point of the likelihood, as marks for `points.py` to place.

A point is one instance of a term, less the tails that normalise it, or a whole statement or branch.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.calls import leaves
from minippl.compiler.ir.nodes import INT, REAL, Buffer, Check, Factor, Statement, Value
from minippl.compiler.passes.rewrite import Rewriter
from minippl.frontend import tree
from minippl.graph.outline import Entry
from minippl.graph.roles import SIDES, Roles
from minippl.graph.variates import call_of
from minippl.library.truncation import log_mass
from minippl.lowering.terms import Collector, Site, Term, log_density, truncation_bounds


class Holds(NamedTuple):
    """The mark of a density, whose body puts its value in `cell`. Its arguments: the variate, as it is in
    the state, and as it was observed."""

    term: Term
    cell: Buffer


class Point(NamedTuple):
    """The mark of a point, whose argument is its log density."""

    node: tree.Node
    sites: frozenset[Site]  # of its terms
    stream: str | None  # where it goes if no element of an outcome is its own
    is_whole: bool = False


def variate_text(term: Term) -> str:
    return call_of(term).arguments[0].span.text


def points_of(roles: Roles) -> dict[Site, Point]:
    """By the site of a term, or of a whole statement or branch."""

    def point(node: tree.Node, entries: list[Entry], is_whole: bool = False) -> Point:
        variates = [roles.term(each) for entry in entries for each in roles.variates(entry)]
        stream = next((variate_text(each) for each in variates if each.variable is None), None)
        if all(roles.role(each) == "prior" for each in entries):
            stream = None
        elif is_whole and stream is None:
            stream = (node.condition if isinstance(node, tree.If) else node).span.text
        return Point(node, frozenset(each.term.site for each in entries), stream, is_whole)

    found = {each.term.site: point(each.term.node, [each]) for each in roles.entries if each.term.site}
    for site, node in roles.wholes.items():
        inside = [each for each in roles.likelihood if site in (each.statement, *dict(each.branches))]
        found[site] = point(node, inside, True)
    return found


class _Softening(Rewriter):
    """Notes in a cell that a check failed, and carries on."""

    def __init__(self) -> None:
        super().__init__()
        self.holds = builder.cell(INT, 1)

    def statement(self, node: Statement) -> None:
        if isinstance(node, Check) and not node.fatal:
            builder.store(self.holds, 0, ops.select(self.value(node.condition), builder.load(self.holds), 0))
        else:
            super().statement(node)


class Scoring(Collector):
    """An impossible point spoils no other. `bounds` has the view and the two bounds of what is censored."""

    follows_densities = True

    def __init__(self, roles: Roles, bounds: dict[str, list[Any]]) -> None:
        super().__init__()
        self.roles, self.bounds, self.points = roles, bounds, points_of(roles)
        self.variates = {each.site for each in roles.variate_terms}
        self.body: Buffer = self.target  # gathers the terms inside a user's density
        self.whole: tuple[Buffer, Buffer] | None = None  # the sum so far, and whether it has a term

    @contextmanager
    def enclosing(self, site: Site, condition: Value | None = None) -> Iterator[Value | None]:
        if self.whole or site not in self.roles.wholes:
            yield condition
            return
        total, has_term = self.whole = builder.cell(REAL, 0.0), builder.cell(INT, 0)
        yield condition
        self.whole = None
        with builder.when(ops.truth(builder.load(has_term))):
            builder.emit(Factor(self.points[site], [builder.load(total)], []))

    def _is_scored(self, term: Term) -> bool:
        return term.role == "likelihood" or (term.variable in self.roles.integrable and not term.within)

    def _close(self, term: Term, value: Any) -> None:
        if term.within:
            builder.store(self.body, 0, value, adds=True)
        elif self.whole and term.role == "likelihood":
            builder.store(self.whole[0], 0, builder.load(self.whole[0]) + value)
            builder.store(self.whole[1], 0, 1)
        elif self._is_scored(term):
            builder.emit(Factor(self.points[term.site], [builder.const(value)], []))

    def _holding(self, term: Term, variate: Any, value: Any, observed: Any = None) -> Any:
        if term.within:
            return value
        cell, variate = builder.cell(REAL), next(leaves((arrays.stored(variate),)))
        with builder.block() as body:
            builder.store(cell, 0, value)
        builder.emit(Factor(Holds(term, cell), [variate, variate if observed is None else observed], body))
        return builder.load(cell)

    def bare(self, term: Term, value: Any) -> None:
        self._close(term, value)

    def weighted(self, term: Term, weight: Any, value: Any) -> None:
        """A tail that a count multiplies stands for that many censored values."""
        if weight is not None and weight.type == INT and term.site in self.roles.shared_limits:
            with builder.loop(0, weight):
                self._close(term, value)
        else:
            super().weighted(term, weight, value)

    def held(self, term: Term, arguments: Sequence[Any], compute: Callable[[], Any]) -> Any:
        return self._holding(term, arguments[0], compute()) if term.site in self.variates else compute()

    def density(self, term: Term, arguments: Sequence[Any]) -> None:
        if self._is_scored(term):
            super().density(term, arguments)

    def instance(self, term: Term, arguments: Sequence[Any], check: Callable[[], None]) -> None:
        if term.variable in self.roles.integrable and not term.within:
            check()
            self._close(term, self._holding(term, arguments[0], *self._censored(term, arguments)))
            return
        softening, cell = _Softening(), builder.cell(REAL, 0.0)
        with builder.block() as checks:
            check()
        softening.block(checks)
        with builder.when(ops.truth(builder.load(softening.holds))):
            with builder.block() as body:
                builder.store(cell, 0, log_density(term, arguments))
            (Rewriter() if term.distribution.variate.rank else softening).block(body)
        value = ops.select(builder.load(softening.holds), builder.load(cell), -math.inf)
        self._close(term, self._holding(term, arguments[0], value))

    def user_density(self, term: Term, arguments: Sequence[Any], lower_body: Callable[[], None]) -> None:
        if term.within:
            lower_body()
        elif term.role == "likelihood":
            self.body = builder.cell(REAL, 0.0)
            lower_body()
            self._close(term, self._holding(term, arguments[0], builder.load(self.body)))

    def _censored(self, term: Term, arguments: Sequence[Any]) -> tuple[Any, Any]:
        """The log probability of an element's bounds, and the bound that was observed."""
        assert term.variable is not None
        (variate, *rest), *cuts = truncation_bounds(term, arguments)
        view, *declared = self.bounds[term.variable]
        leaf, distribution = self.roles.parameters[term.variable], term.distribution
        element = variate.args[0] if variate.op == "convert" else variate
        narrow, wide, observed = [], [], []
        for side, bound, cut, pick in zip(SIDES, declared, cuts, (ops.maximum, ops.minimum), strict=True):
            if isinstance(bound, Stored):
                bound = builder.load(bound.buffer, element.args[0] - view.offset)
            is_observed = side in self.roles.censored[term.variable]
            both = cut if getattr(leaf.declared, side) is None else bound if cut is None else pick(bound, cut)
            narrow.append(both if both is None or distribution.is_discrete else ops.real(both))
            wide.append(cut if is_observed else narrow[-1])
            observed += [bound] * is_observed
        tails = [
            lambda x, tail=tail: tail(x, *rest) for tail in (distribution.log_cdf, distribution.log_ccdf)
        ]
        inside, possible = (
            log_mass(tails[0], tails[1], a, b, distribution.is_discrete) for a, b in (narrow, wide)
        )
        return inside - possible, observed[0]
