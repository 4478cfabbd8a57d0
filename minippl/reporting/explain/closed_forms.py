"""The arguments of a conjugate conditional, from the table that the sampler uses, run on formulas."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from minippl.library import conjugacy as table
from minippl.library.conjugacy import Power
from minippl.library.types import MATRIX, REAL, VECTOR, Type
from minippl.reporting.explain.algebra import Algebra, linear, monomial
from minippl.reporting.explain.formulas import (
    ABSENT,
    ONE,
    ZERO,
    Formula,
    Unsupported,
    Variable,
    call,
    compare,
    holds,
    index,
    is_binary,
    lengths,
    transposed,
)
from minippl.reporting.explain.instances import Focus, decided
from minippl.reporting.explain.reading import Factor
from minippl.reporting.explain.totals import only_loop, total, vector

_MOST_CASES = 32  # into which one statement is split


class ClosedForm(NamedTuple):
    density: Formula  # without its variate
    definitions: list[tuple[Formula, Formula]]
    cuts: list[tuple[Formula, Formula]]  # the ranges to which its own statements confine the unknown


def closed_form(focus: Focus, family: str, unit: Formula, factors: Sequence[Factor]) -> ClosedForm:
    terms = [(each, _pairs(family, each)) for factor in factors for each in _cases(factor, unit, family)]
    cuts = [cut for each, _ in terms for cut in _cuts(each, unit, family)]
    if family == "normal":
        return (_normal if unit.type.is_scalar else _multi_normal)(focus, unit, terms)._replace(cuts=cuts)
    if family == "dirichlet":
        return _dirichlet(focus, unit, terms)
    is_matrix = family in table.WHOLE_FAMILIES["cov_matrix"]
    if not is_matrix and not (family in ("beta", "gamma", "inv_gamma") and unit.type.is_scalar):
        raise Unsupported
    added = [
        [total(Algebra.of(each), factor) for each in _adds(factor, pairs, unit)] for factor, pairs in terms
    ]
    a, b = (sum((each[side] for each in added), Algebra.of(0)) for side in (0, 1))
    found = list(table.Family(family).parameters(a, b, Algebra.of(lengths(unit)[0]) if is_matrix else 0))
    if family == "wishart":
        found[1] = found[1].apply("inverse")
    return ClosedForm(_density(family, *(each.formula for each in found)), [], cuts)


Terms = Sequence[tuple[Factor, list[table.Pair]]]


def _density(family: str, *arguments: Formula) -> Formula:
    return Formula("density", (ABSENT, *arguments), data=family)


def _pairs(family: str, factor: Factor) -> list[table.Pair]:
    return [each for each in getattr(factor.distribution, "pairs", ()) if each.family == family]


def _cases(factor: Factor, unit: Formula, family: str) -> list[Factor]:
    """Split where a condition, or for a chance a 0-or-1 multiplier, chooses how the unknown is used."""
    if factor.body.op != "density" or factor.distribution is None:
        raise Unsupported
    found: list[Factor] = []
    pending = [factor]
    while pending:
        factor = pending.pop()
        if any(each.has(unit) for each in factor.parts[1:]) or len(found) + len(pending) > _MOST_CASES:
            raise Unsupported
        moving = [node for each in factor.body.args if each.has(unit) for node in each.walk()]
        choice = next((each for each in moving if each.op == "?:" and each.has(unit)), None)
        switches = (each for node in moving if node.op in ("+", "-", "*") for each in node.args)
        switch = next(filter(is_binary, switches), None) if family == "beta" else None
        if choice:
            condition, values = choice.args[0], [{choice: choice.args[2]}, {choice: choice.args[1]}]
        elif switch:
            condition, values = switch, [{switch: ZERO}, {switch: ONE}]
        else:
            args = [Algebra.of(each).formula if each.has(unit) else each for each in factor.body.args]
            found += [factor._replace(body=factor.body.with_args(args))] * any(
                each.has(unit) for each in args
            )
            continue
        for truth, changes in enumerate(values):
            guards = (*factor.guards, holds(condition, bool(truth)))
            pending += filter(
                None, [decided(factor._replace(body=factor.body.substitute(changes), guards=guards))]
            )
    return found


def _cuts(factor: Factor, unit: Formula, family: str) -> Iterator[tuple[Formula, Formula]]:
    variate, *rest = factor.body.args
    found = [factor.ends] * (factor.ends != (ABSENT, ABSENT))
    if factor.body.data == "uniform":
        found.append((rest[0], rest[1]))
    elif family == "normal" and variate.has(unit) and factor.distribution.variate.lower == 0:
        found.append((ZERO, ABSENT))
    if found and (variate != unit or factor.loops or factor.guards or any(each.has(unit) for each in rest)):
        raise Unsupported
    yield from found


def _column(value: Formula) -> Formula:
    return transposed(value) if value.type.base == "row_vector" else value


def _moving(factor: Factor, unit: Formula) -> int:
    places = [at for at, each in enumerate(factor.body.args) if each.has(unit)]
    if len(places) != 1:
        raise Unsupported
    return places[0]


def _adds(factor: Factor, pairs: list[table.Pair], unit: Formula) -> Sequence[Algebra]:
    at, v = _moving(factor, unit), Algebra.of(unit)
    args = [Algebra.of(_column(each)) for each in factor.body.args]
    for pair in pairs:
        for form in pair.forms.get(at, ()):
            if not isinstance(form, Power) or pair.adds is None:
                continue
            if form.is_bare:
                scale, fits = Algebra.of(1), args[at] == v**form.p * (1 - v) ** form.q
            else:
                scale, power = monomial(factor.body.args[at], unit)
                fits = power == form.p and not form.q
            if fits:
                added = pair.adds(*args[:at], scale, *args[at + 1 :])
                return added[::-1] if form.q > 0 else added  # 1 - v swaps them
    raise Unsupported


def _helper(focus: Focus, names: Sequence[str], kind: Type = REAL) -> Formula:
    name = next((each for each in names if each not in focus.reading.names), names[-1])
    while name in focus.reading.names:
        name += "_"
    return Variable(name, kind).formula


def _dirichlet(focus: Focus, unit: Formula, terms: Terms) -> ClosedForm:
    taken = {each.name for factor, _ in terms for each in factor.variables} | {
        each.name for each in unit.variables
    }
    k, counts = focus.counter(lengths(unit)[0], taken), Algebra.of(0)
    for factor, pairs in terms:
        at = _moving(factor, unit)
        pair = next((each for each in pairs if at in each.forms), None)
        if pair is None or pair.adds is None or factor.body.args[at] != unit:
            raise Unsupported
        added = pair.adds(
            *(Algebra.of(index(each, k) if each.type.rank else each) for each in factor.body.args)
        )[1]
        if isinstance(added, table.OneAt):
            factor, added = factor._replace(guards=(*factor.guards, compare(added.place.formula, "==", k))), 1
        counts += total(Algebra.of(added), factor)
    alpha = _helper(focus, ["alpha", "concentration"], VECTOR)
    return ClosedForm(_density("dirichlet", alpha), [(index(alpha, k), (counts + 1).formula)], [])


def _residual(factor: Factor, pair: table.Pair, unit: Formula) -> tuple[Formula, Algebra, Algebra]:
    """The part, slope and offset for which the term is normal in `slope * part - offset`."""
    variate, mean, *rest = (*map(_column, factor.body.args), ZERO)
    sides = pair.outcome(Algebra.of(variate)), Algebra.of(mean)
    residual = sides[0] - sides[1] if variate.has(unit) else sides[1] - sides[0]
    slopes, offset = linear(residual.formula, lambda each: each.has(unit))
    if len(slopes) != 1 or any(each.has(unit) for each in rest):
        raise Unsupported
    ((part, slope),) = slopes.items()
    return part, slope, -offset


def _weight(factor: Factor, pair: table.Pair) -> Algebra:
    """The precision of a term."""
    rest = factor.body.args[2:]
    if factor.distribution.variate.rank == 0 and pair.whiten:  # 1 / 5^2 says more than 0.04
        scales = (
            Algebra.atom(each) if each.op == "number" and each != ONE else Algebra.of(each) for each in rest
        )
        return Algebra.of(pair.whiten(Algebra.of(1), *scales)) ** 2
    if factor.body.data == "multi_normal_cholesky":
        return Algebra.of(rest[0]).apply("outer", Algebra.of(rest[0])).apply("inverse")
    if factor.body.data not in ("multi_normal", "multi_normal_prec"):
        raise Unsupported
    return Algebra.of(rest[0]).apply("inverse") if factor.body.data == "multi_normal" else Algebra.of(rest[0])


def _normal(focus: Focus, unit: Formula, terms: Terms) -> ClosedForm:
    a, b = Algebra(), Algebra()
    for factor, pairs in terms:
        if len(pairs) != 1 or factor.distribution.variate.rank:
            raise Unsupported
        if pairs[0].whiten is None:
            added = [Algebra.of(each) for each in _adds(factor, pairs, unit)]
        else:
            (part, slope, offset), weight = _residual(factor, pairs[0], unit), _weight(factor, pairs[0])
            if part != unit:
                raise Unsupported
            added = [slope**2 * weight, slope * offset * weight]
        a, b = a + total(added[0], factor), b + total(added[1], factor)
    precision, mean = _helper(focus, ["precision"]), _helper(focus, ["mean", "centre"])
    density = _density("normal", mean, Formula("/", (ONE, call("sqrt", precision))))
    return ClosedForm(
        density,
        [(precision, a.formula), (mean, (b / precision).formula)],
        [],
    )


def _times(left: Formula, right: Formula) -> Algebra:
    return Algebra.atom(Formula("*", (left, right), right.type if left.type == MATRIX else MATRIX))


def _multi_normal(focus: Focus, unit: Formula, terms: Terms) -> ClosedForm:
    if unit.type != VECTOR:
        raise Unsupported
    a, b = Algebra(), Algebra()
    for factor, pairs in terms:
        if len(pairs) != 1 or pairs[0].whiten is None:
            raise Unsupported
        (part, slope, offset), weight = _residual(factor, pairs[0], unit), _weight(factor, pairs[0])
        if factor.distribution.variate.rank == 0:
            added = _scalar_term(factor, unit, part, slope**2 * weight, slope * offset * weight)
        elif part != unit:
            raise Unsupported
        else:
            added = total(slope**2 * weight, factor), _weighted(factor, weight.formula, slope * offset)
        a, b = a + added[0], b + added[1]
    precision, mean = _helper(focus, ["precision"], MATRIX), _helper(focus, ["mean", "centre"], VECTOR)
    covariance = call("inverse", precision, type=MATRIX)
    centre = _times(covariance, b.formula).formula if b != 0 else call("rep_vector", ZERO, lengths(unit)[0])
    return ClosedForm(
        _density("multi_normal", mean, covariance), [(precision, a.formula), (mean, centre)], []
    )


def _weighted(factor: Factor, weight: Formula, offset: Algebra) -> Algebra:
    if offset == 0:
        return offset
    if weight.has(*(each.args[0] for each in factor.loops)):
        return total(_times(weight, offset.formula), factor)
    return _times(weight, total(offset, factor).formula)


def _scalar_term(
    factor: Factor, unit: Formula, part: Formula, a: Algebra, b: Algebra
) -> tuple[Algebra, Algebra]:
    """For terms in one element, or in a row times the vector: they add `a` and `b` in that direction."""
    size = lengths(unit)[0]
    if part.op == "index" and index(*part.args[:-1]) == unit:
        over = only_loop(factor, part.args[-1], size)
        (scale, diagonal), (shift, means) = vector(a, over), vector(b, over)
        matrix = call("identity_matrix", size) if diagonal == ONE else call("diag_matrix", diagonal)
        means = call("rep_vector", ONE, size, type=VECTOR) if means == ONE else means
        return scale * Algebra.atom(Formula("call", matrix.args, MATRIX, matrix.data)), shift * Algebra.atom(
            means
        )
    if not (part.op == "*" or (part.op == "call" and part.data == "dot_product")):
        raise Unsupported
    row, moving = part.args if part.args[1].has(unit) else part.args[::-1]
    scales = (
        [each for each in moving.args if not each.has(unit)]
        if moving.op == ".*" and unit in moving.args
        else []
    )
    if row.has(unit) or row.type.dims or (_column(moving) != unit and not scales):
        raise Unsupported
    if row.op == "index" and row.args[0].type == MATRIX and len(row.args) == 2 and row.args[1].op == "name":
        design = row.args[0]
        is_plain = not factor.guards and [each.args for each in factor.loops] == [
            (row.args[1], ONE, lengths(design)[0])
        ]
        if is_plain and not any(each.has(row.args[1]) for each in (design, *scales)):
            design = call("diag_post_multiply", design, *scales, type=MATRIX) if scales else design
            (scale, weights), (shift, values) = vector(a, factor.loops[0]), vector(b, factor.loops[0])
            weighted = design if weights == ONE else call("diag_pre_multiply", weights, design, type=MATRIX)
            values = (
                call("rep_vector", ONE, factor.loops[0].args[2], type=VECTOR) if values == ONE else values
            )
            return scale * _times(transposed(design), weighted), shift * _times(transposed(design), values)
    column = Algebra.atom(Formula(".*", (_column(row), *scales), VECTOR) if scales else _column(row))
    return total(a * column.apply("outer", column), factor), total(b * column, factor)
