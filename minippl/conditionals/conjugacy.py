"""Proving from the program's structure that a conditional is in a conjugate family, or saying why not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from minippl.compiler.ir.builder import known
from minippl.compiler.ir.nodes import Check, Factor, Statement
from minippl.frontend import tree
from minippl.graph.dependence import EVERY, Dependence, dependence
from minippl.graph.linearity import NOUGHT, Analysis, fits
from minippl.graph.plated import FactorGraph, literal_bounds
from minippl.library.conjugacy import AFFINE, IDENTITY, SCALAR_FAMILIES, WHOLE_FAMILIES, Family, Pair, Power
from minippl.lowering.terms import truncation_bounds

_ORDINALS = ("variate", "first argument", "second argument", "third argument", "fourth argument")


class Proof(NamedTuple):
    family: Family
    pairs: dict[Factor, Pair]
    bounds: list[Check]  # each compares the unknown itself with something else

    @property
    def is_cut(self) -> bool:
        """Whether something other than its declaration may cut a normal conditional short."""
        return bool(self.bounds) or any(
            pair.whiten is None or factor.term.has_lower or factor.term.has_upper
            for factor, pair in self.pairs.items()
        )


class _Obstacle(NamedTuple):
    progress: int  # how many terms the family did account for
    reason: str


def factors_of(scopes: Dependence) -> list[Any]:
    """The factors that depend on the unknown, and the checks outside any factor that do."""
    return list(dict.fromkeys(scopes.graph.factor_of(each) or each for each in scopes.sinks))


def prove(graph: FactorGraph, name: str) -> Proof | str:
    """A proof, or the reason why there is none."""
    if ("proof", name) not in graph.analyses:
        graph.analyses["proof", name] = _prove(dependence(graph, name))
    found: Proof | str = graph.analyses["proof", name]
    return found


def analysis(graph: FactorGraph, names: Sequence[str], is_linear: bool) -> Analysis:
    key = "forms", tuple(names), is_linear
    if key not in graph.analyses:
        graph.analyses[key] = Analysis([dependence(graph, each) for each in names], is_linear)
    found: Analysis = graph.analyses[key]
    return found


def are_jointly_normal(graph: FactorGraph, names: Sequence[str], factors: Sequence[Factor]) -> bool:
    """For unknowns that are each normal given the others: whether no term multiplies one by another."""
    forms = analysis(graph, names, is_linear=True)
    return all(fits(forms.of(argument), [AFFINE]) for each in factors for argument in each.arguments)


def _prove(scopes: Dependence) -> Proof | str:
    variable, obstacles = scopes.variable, []
    if variable.is_whole and variable.kind not in WHOLE_FAMILIES:
        return f"a {variable.kind} has no conjugate family"
    for family in WHOLE_FAMILIES.get(variable.kind, SCALAR_FAMILIES):
        outcome = _Attempt(scopes, family).run()
        if isinstance(outcome, Proof):
            return outcome
        obstacles.append(outcome)
    return max(reversed(obstacles), key=lambda each: each.progress).reason


def line_of(graph: FactorGraph, node: Statement) -> int | None:
    if isinstance(node, Factor):
        return int(node.term.node.span.line)
    place = getattr(node, "place", -1)
    return int(graph.spans[place].line) if place >= 0 else None


class _Attempt:
    def __init__(self, scopes: Dependence, family: Family) -> None:
        self.scopes, self.family, self.variable = scopes, family, scopes.variable
        self.is_linear = family.is_normal

    @property
    def forms(self) -> Analysis:
        return analysis(self.scopes.graph, [self.variable.name], self.is_linear)

    def run(self) -> Proof | _Obstacle:
        proof, reasons, name = Proof(self.family, {}, []), [], self.variable.name
        # A term makes a clearer reason than a check of its arguments does.
        for node in sorted(factors_of(self.scopes), key=lambda each: not isinstance(each, Factor)):
            line = line_of(self.scopes.graph, node)
            found = self._match(node) if isinstance(node, Factor) else self._bound(node)
            if isinstance(found, str):
                reasons.append(found + (f" (line {line})" if line else ""))
            elif isinstance(found, Pair):
                proof.pairs[node] = found
            elif found:
                proof.bounds.append(node)
        if reasons:
            return _Obstacle(len(proof.pairs), reasons[0])
        if self.variable.is_whole:
            return proof
        is_bounded = self.family.support[1] == 1
        if not self._is_in_support(proof):
            wanted = "between 0 and 1" if is_bounded else "positive"
            return _Obstacle(len(proof.pairs), f"{name} is not declared to be {wanted}")
        if not is_bounded and not any(map(self._gives_shape, proof.pairs.values())):
            return _Obstacle(len(proof.pairs), f"the density of {name} is flat")
        return proof

    def _gives_shape(self, pair: Pair) -> bool:
        return pair.whiten is not None if self.is_linear else not pair.is_flat

    def _match(self, factor: Factor) -> Pair | str:
        name, term = self.variable.name, factor.term
        if factor in self.scopes.controlled:
            return f"{name} decides whether a term is there at all"
        if term.distribution is None:
            return f"{name} is in a term that is not a built-in distribution"
        moving = [at for at, each in enumerate(factor.arguments) if self.scopes.of(each)]
        is_truncated = term.has_lower or term.has_upper
        if is_truncated and (moving != [0] or not self._has_form(factor.arguments[0], [IDENTITY])):
            return f"{name} changes the mass that the truncation of {term.distribution.name} cuts off"
        named = [each for each in term.distribution.pairs if each.family is self.family]
        for pair in named:
            if all(
                at in pair.forms and self._has_form(factor.arguments[at], pair.forms[at]) for at in moving
            ):
                return pair
        at = next((at for at in moving if not any(at in each.forms for each in named)), moving[-1])
        is_plain = self.variable.is_whole or fits(self.forms.of(factor.arguments[at]), [IDENTITY])
        place = _ORDINALS[at] if at < len(_ORDINALS) else "last argument"
        return f"{name} is {'' if is_plain else 'part of '}the {place} of {term.distribution.name}"

    def _has_form(self, argument: Any, allowed: Sequence[Any]) -> bool:
        if self.variable.is_whole:
            return self.variable.is_unit(argument) and not self.scopes.of(argument.offset)
        scope = self.scopes.of(argument)
        if not self.is_linear and (len(scope) > 1 or scope == EVERY):
            return False
        return fits(self.forms.of(argument), allowed)

    def _bound(self, node: Statement) -> bool | str:
        """True for a check that bounds the unknown, False for one that always holds, or else a reason."""
        reason = f"{self.variable.name} is restricted by a condition"
        if not isinstance(node, Check) or node.fatal or node in self.scopes.controlled:
            return reason
        if node.condition.op not in ("le", "lt") or self.variable.is_whole:
            return reason
        sides = node.condition.args
        if all(self._has_form(each, [IDENTITY]) for each in sides):
            return True
        # Where v is positive, c v^p keeps the sign that it has now.
        powers = [Power(p) for p in (-2, -1, -0.5, 0.5, 1, 2)]
        has_zero = any(self.forms.of(each) == {NOUGHT} for each in sides)
        is_sure = not self.is_linear and has_zero and all(self._has_form(each, powers) for each in sides)
        return False if is_sure else reason

    def _is_in_support(self, proof: Proof) -> bool:
        """Whether the unknown can take no value outside the family's support."""
        if self.is_linear:
            return True
        most = self.family.support[1]

        def confines(factor: Factor) -> bool:
            distribution, arguments = factor.term.distribution, factor.arguments
            ends = distribution.limits(*truncation_bounds(factor.term, arguments)[0][1:])
            lower, upper = (
                default if end is None or known(end) is None else known(end)
                for end, default in zip(
                    ends, (distribution.variate.lower, distribution.variate.upper), strict=True
                )
            )
            return lower >= 0 and upper <= most and self._has_form(arguments[0], [IDENTITY])

        own = [each for each in proof.pairs if self.scopes.of(each.arguments[0])]
        if self.variable.kind == "missing":  # each missing element is the variate of some statement
            return bool(own) and all(map(confines, own))
        lower, upper = literal_bounds(self.variable.leaf)
        return (lower >= 0 and upper <= most) or any(confines(each) and self._covers(each) for each in own)

    def _covers(self, factor: Factor) -> bool:
        """Whether a statement is always reached, and has the whole unknown as its variate."""
        variate, around = factor.term.node.arguments[0], self.scopes.graph.around[factor]
        if not isinstance(variate, tree.Name) or factor.term.within:
            return False
        loaded: Any = factor.arguments[0]
        indices = [getattr(each, "index", None) for each in around]
        is_whole = not around if self.variable.is_single else indices == list(loaded.args)
        return variate.name == self.variable.name and loaded.data is self.variable.buffer and is_whole
