"""The terms that a ~ statement adds to the density, and to the deviance."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from minippl.frontend import tree
from minippl.frontend.bugs.code import Code, node_of
from minippl.frontend.bugs.expressions import Place
from minippl.frontend.bugs.names import as_variate, converted, log_density, spelling_of
from minippl.frontend.bugs.statements import Statements
from minippl.library.bugs.table import CERTAIN, OBSERVABLE, Spelling, simplest

Ends = tuple[Code | None, Code | None]


class Densities(Statements):
    def terms(self, place: Place) -> list[tree.Statement]:
        statement, relation = place.statement, place.statement.relation
        if not relation.is_stochastic:
            return []
        if relation.distribution.name in OBSERVABLE:
            return [] if statement in self.graph.confinement[1] else self._constraint(place)
        spelling = spelling_of(relation)
        if not spelling.name:  # flat, or its own log density
            found = [_increment(self.code(each, place)) for each in relation.distribution.arguments]
            return found + self._walls(place, (relation.lower, relation.upper))
        variate, arguments = self._variate(place), self._arguments(place)
        found = self._total(place, variate)
        ends: Ends = (None, None)
        if statement in self.graph.censoring:
            found += self._walls(place, (relation.lower, relation.upper))
        else:
            ends = self._truncation(place)
        variable = self.nodes.of(statement)
        limits = self.graph.confinement[0].get(variable)
        if limits is None or variable in self.stores.parameters:  # whose declaration has them
            return [*found, _tilde(place, spelling, variate, arguments, ends)]
        return found + self._censored(place, variate, arguments, ends, limits[:, statement.firsts])

    def _variate(self, place: Place) -> Code:
        statement, variable = place.statement, self.nodes.of(place.statement)
        sources = [
            self.nodes.statements[each] for each in set(variable.assigned[statement.elements].tolist()) - {-1}
        ]
        elements = np.zeros(variable.size, bool)
        elements[statement.elements] = True
        code = self.indexed(self.store_for(variable, elements, sources), statement.relation.target, place)
        if statement.relation.distribution.name in OBSERVABLE:
            return code
        return as_variate(spelling_of(statement.relation), code)

    def _arguments(self, place: Place) -> Sequence[Code]:
        spelling, nodes = (
            spelling_of(place.statement.relation),
            place.statement.relation.distribution.arguments,
        )
        return spelling.convert(
            *(
                converted(self.code(node, place), each, each.is_weights and self.is_normalised(node, place))
                for each, node in zip(spelling.arguments.values(), nodes, strict=True)
            )
        )

    def _truncation(self, place: Place) -> Ends:
        """A bound at the end of the support does nothing."""
        statement, relation = place.statement, place.statement.relation
        found: list[Code | None] = []
        for side, end in enumerate((relation.lower, relation.upper)):
            if end is not None and self.graph.is_fixed(statement, end):
                beyond = (
                    self.graph.values(statement, end) - self.graph.intervals.support(statement, False)[side]
                )
                end = None if ((beyond >= 0) if side else (beyond <= 0)).all() else end
            code = self.code(end, place) if end else None
            if code and spelling_of(relation).is_discrete and not code.is_int:
                code = code.apply(("ceil", "floor")[side]).whole()
            found.append(code)
        return found[0], found[1]

    def _total(self, place: Place, counts: Code) -> list[tree.Statement]:
        """The library's multinomial takes its size from the counts."""
        spelling, statement = spelling_of(place.statement.relation), place.statement
        if not (spelling.is_discrete and spelling.rank):
            return []
        size = statement.relation.distribution.arguments[1]
        if self.graph.is_known(statement, size):
            return []
        return [_increment(counts.call("sum").compare("==", self.code(size, place)).apply("log"))]

    def _walls(self, place: Place, ends: Sequence[tree.Expression | None]) -> list[tree.Statement]:
        """Bounds that only confine, and that depend on unknowns."""
        statement = place.statement
        is_computed = self.graph.varying(self.nodes.of(statement))[statement.elements].any()
        found: list[tree.Statement] = [
            _increment(self._variate(place).compare(symbol, self.code(end, place)).apply("log"))
            for symbol, end in zip((">=", "<="), ends, strict=True)
            if end is not None and (is_computed or not self.graph.is_known(statement, end))
        ]
        return self.where(place, ~self.graph.observed(statement), found)

    def _constraint(self, place: Place) -> list[tree.Statement]:
        """An observed function of unknowns."""
        relation = place.statement.relation
        seen, due = self._variate(place), self.code(relation.value, place)
        if seen.type.is_scalar and seen.is_int and due.is_int:
            density = tree.Call(relation.value.span, CERTAIN, [seen.node, due.node, due.node])
            return [tree.Tilde(relation.span, density)]
        return [_increment((seen - due).magnitude().compare("<", 1e-8).apply("log"))]

    def _censored(
        self, place: Place, variate: Code, arguments: Sequence[Code], ends: Ends, limits: np.ndarray
    ) -> list[tree.Statement]:
        """A censored value has the probability of its interval, and is truncated to that.

        If nothing else reads it, the second factor integrates to 1, and it can be drawn afterwards.
        """
        spelling, found = spelling_of(place.statement.relation), list[tree.Statement]()
        support = self.graph.intervals.support(place.statement, False)
        has = limits[0] > support[0], limits[1] < support[1]
        for sides in ((False, False), (True, False), (False, True), (True, True)):
            rows = (has[0] == sides[0]) & (has[1] == sides[1])
            if not rows.any():
                continue
            narrowed = list(ends)
            for side in (each for each in (0, 1) if sides[each]):
                values = np.where(rows, limits[side], limits[side][rows][0])
                if spelling.is_discrete:
                    values = (np.ceil, np.floor)[side](values).astype(np.int64)
                limit, own = self.per_instance(place, ("above", "below")[side], values), ends[side]
                narrowed[side] = own.compare("<>"[side], limit).choose(limit, own) if own else limit
            body = [_tilde(place, spelling, variate, arguments, (narrowed[0], narrowed[1]))]
            if any(sides):
                mass = _log_mass(spelling, arguments, (narrowed[0], narrowed[1])).at(
                    place.statement.relation.span
                )
                body.append(_increment(mass - _log_mass(spelling, arguments, ends) if any(ends) else mass))
            found += self.where(place, rows, body)
        return found

    def deviance(self, total: Code, place: Place) -> list[tree.Statement]:
        """Takes twice the log density of the observed instances from `total`."""
        statement, relation = place.statement, place.statement.relation
        observed = self.graph.observed(statement)
        if relation.distribution.name in OBSERVABLE or relation.is_substitution or not observed.any():
            return []
        spelling = spelling_of(relation)
        if not spelling.name:
            terms = [self.code(each, place) for each in relation.distribution.arguments]
        else:
            arguments = self._arguments(place)
            name, plain = simplest(spelling.name, arguments)
            terms = [log_density(spelling._replace(name=name), self._variate(place), plain)]
            if statement not in self.graph.censoring and any(ends := self._truncation(place)):
                terms = [terms[0] - _log_mass(spelling, arguments, ends)]
        body: list[tree.Statement] = [
            tree.Assignment(relation.span, total.node, (total - 2 * each).node) for each in terms
        ]
        return self.where(place, observed, body)


def _increment(value: Code) -> tree.Statement:
    return tree.Increment(value.node.span, "target", value.node)


def _tilde(
    place: Place, spelling: Spelling, variate: Code, arguments: Sequence[Code], ends: Ends
) -> tree.Statement:
    relation = place.statement.relation
    name, arguments = (spelling.name, arguments) if any(ends) else simplest(spelling.name, arguments)
    density = tree.Call(relation.value.span, name, [each.node for each in (variate, *arguments)])
    return tree.Tilde(relation.span, density, *map(node_of, ends))


def _log_mass(spelling: Spelling, arguments: Sequence[Code], ends: Ends) -> Code:
    lower, upper = ends
    if lower and upper:
        return lower.call(f"bugs.mass.{spelling.name}", upper, *arguments)
    before = lower and lower - int(spelling.is_discrete)
    point = before or upper
    assert point is not None
    return point.call(spelling.name + ("_lccdf" if before else "_lcdf"), *arguments)
