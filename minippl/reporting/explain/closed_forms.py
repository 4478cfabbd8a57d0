"""The arguments of a conjugate conditional: the pairs of the sampler's own proof, run on formulas."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from minippl.conditionals.conjugacy import Proof
from minippl.library.conjugacy import Family, OneAt, Pair
from minippl.library.types import INT, MATRIX, REAL, VECTOR, Type
from minippl.reporting.explain.algebra import Algebra
from minippl.reporting.explain.coefficients import Gradient, at, gradient, reads
from minippl.reporting.explain.formulas import (
    ABSENT,
    ONE,
    ZERO,
    Formula,
    Quantity,
    Unsupported,
    bound_in,
    call,
    compare,
    holds,
    index,
    is_binary,
    lengths,
    loop,
    number,
    transposed,
)
from minippl.reporting.explain.gathering import as_type, gathered, part
from minippl.reporting.explain.instances import Focus, Plate, decided
from minippl.reporting.explain.totals import total, vector

_MOST_CASES = 32  # into which one statement is split
_MOST_LISTED = 8  # elements of a vector that is written out

Range = tuple[Formula, ...]
Terms = Sequence[tuple[Plate, Pair]]


class ClosedForm(NamedTuple):
    density: Formula  # without its variate
    definitions: Sequence[tuple[Formula, Formula]] = ()
    cuts: Sequence[Range] = ()  # the ranges to which its own statements confine the unknown


def closed_form(focus: Focus, proof: Proof, unit: Formula, plates: Sequence[Plate]) -> ClosedForm:
    family = proof.family
    if any(each.distribution is None for each in plates) or (family.probe and unit.type.rank):
        raise Unsupported
    terms = [(each, proof.pairs[plate.node]) for plate in plates for each in _cases(plate, unit, family)]  # type: ignore[index]
    cuts = [cut for plate, pair in terms for cut in _cuts(plate, pair, unit)]
    if family.is_normal:
        return _normal(focus, unit, terms)._replace(cuts=cuts)
    if unit.type.rank == 1:
        return _of_counts(focus, family, unit, terms)
    added = [[total(Algebra.of(each), plate) for each in _adds(plate, pair, unit)] for plate, pair in terms]
    a, b = (sum((each[side] for each in added), Algebra.of(0)) for side in (0, 1))
    *found, scale = family.parameters(a, b, Algebra.of(lengths(unit)[0]) if unit.type.rank else 0)
    found.append(scale.apply("inverse") if family.inverts_scale else scale)
    return ClosedForm(_density(family, *(each.formula for each in found)), (), cuts)


def _density(family: Family, *arguments: Formula) -> Formula:
    return Formula("density", (ABSENT, *arguments), data=family.value)


def _cases(plate: Plate, unit: Formula, family: Family) -> list[Plate]:
    """Split where a condition, or for a probability a 0-or-1 multiplier, chooses how the unknown is used."""
    found: list[Plate] = []
    pending, inner = [plate], bound_in(plate.body)
    while pending:
        plate = pending.pop()
        if any(reads(each, unit) for each in plate.parts[1:]) or len(found) + len(pending) > _MOST_CASES:
            raise Unsupported
        moving = [node for each in plate.body.args if reads(each, unit) for node in each.walk()]
        choices = (each for each in moving if each.op == "?:" and reads(each, unit))
        choice = next((each for each in choices if not each.args[0].has(*inner)), None)
        switches = (each for node in moving if node.op in ("+", "-", "*") for each in node.args)
        switch = next(filter(is_binary, switches), None) if family.support[1] == 1 else None
        if choice:
            condition, values = choice.args[0], [{choice: choice.args[2]}, {choice: choice.args[1]}]
        elif switch and not switch.has(*inner):
            condition, values = switch, [{switch: ZERO}, {switch: ONE}]
        else:
            args = [Algebra.of(each).formula if reads(each, unit) else each for each in plate.body.args]
            found += [plate._replace(body=plate.body.with_args(args))] * any(
                reads(each, unit) for each in args
            )
            continue
        for truth, changes in enumerate(values):
            guards = (*plate.guards, holds(condition, bool(truth)))
            pending += filter(
                None, [decided(plate._replace(body=plate.body.substitute(changes), guards=guards))]
            )
    return found


def _cuts(plate: Plate, pair: Pair, unit: Formula) -> Iterator[Range]:
    variate, *rest = plate.body.args
    found = [plate.ends] * (plate.ends != (ABSENT, ABSENT))
    if plate.distribution and 0 in pair.forms and not pair.whiten and (pair.is_flat or pair.family.is_normal):
        ends = plate.distribution.limits(*rest)
        found.append(
            tuple(
                ABSENT if each is None else each if isinstance(each, Formula) else number(each)
                for each in ends
            )
        )
    if found and (variate != unit or not unit.type.is_scalar or plate.loops or plate.guards):
        raise Unsupported
    yield from found


def _column(value: Formula) -> Formula:
    return as_type(value, VECTOR) if value.type.rank == 1 else value


def _adds(plate: Plate, pair: Pair, unit: Formula) -> Sequence[Algebra]:
    assert pair.adds is not None
    (place,), args = pair.forms, [Algebra.of(_column(each)) for each in plate.body.args]
    moving, is_swapped = plate.body.args[place], False
    if pair.family.support[1] == 1:  # 1 - v swaps the statistics
        change = (at(moving, unit, Fraction(3, 4)) - at(moving, unit, Fraction(1, 4))).formula
        if change.op != "number":
            raise Unsupported
        is_swapped = change.data < 0
    elif unit.type.is_scalar:
        args[place] = at(moving, unit, 1)
    return pair.adds(*args)[:: -1 if is_swapped else 1]


def _helper(focus: Focus, names: Sequence[str], kind: Type = REAL) -> Formula:
    name = next((each for each in names if each not in focus.names.taken), names[-1])
    while name in focus.names.taken:
        name += "_"
    return Quantity(name, kind).formula


def _of_counts(focus: Focus, family: Family, unit: Formula, terms: Terms) -> ClosedForm:
    loops = (each for plate, _ in terms for each in plate.loops)
    taken = {each.args[0].data.name for each in loops} | {each.name for each in unit.variables}
    k, counts = focus.counter(lengths(unit)[0], taken), Algebra.of(0)
    for plate, pair in terms:
        assert pair.adds is not None
        args = (Algebra.of(index(each, k) if each.type.rank else each) for each in plate.body.args)
        added = pair.adds(*args)[1]
        if isinstance(added, OneAt):
            plate, added = plate._replace(guards=(*plate.guards, compare(added.place.formula, "==", k))), 1
        counts += total(Algebra.of(added), plate)
    alpha = _helper(focus, ["alpha", "concentration"], VECTOR)
    return ClosedForm(_density(family, alpha), [(index(alpha, k), family.parameters(0, counts)[0].formula)])


def _times(left: Formula, right: Formula) -> Formula:
    is_number = left.type.base == "row_vector" and right.type == VECTOR
    kind = (
        REAL
        if is_number
        else left.type
        if left.type.base == "row_vector"
        else right.type
        if left.type == MATRIX
        else MATRIX
    )
    return Formula("*", (left, right), kind)


def _weight(plate: Plate, pair: Pair) -> Algebra:
    """The precision of a normal term."""
    assert pair.whiten is not None and plate.distribution is not None
    rest, facts = plate.body.args[2:], plate.distribution.location_scale
    if facts is None or not plate.distribution.variate.rank:  # 1 / 5^2 says more than 0.04
        scales = (
            Algebra.atom(each)
            if each.op == "number" and each != ONE and len(repr(float(each.data))) <= 6
            else Algebra.of(each)
            for each in rest
        )
        return Algebra.of(pair.whiten(Algebra.of(1), *scales)) ** 2
    scale = Algebra.of(rest[0])
    covariance = scale.apply("outer", scale) if facts.form == "cholesky" else scale
    return scale if facts.form == "precision_matrix" else covariance.apply("inverse")


def _residual(plate: Plate, pair: Pair, unit: Formula, *element: Formula) -> Formula:
    """The variate less its mean, or the other way round, so that the unknown tends to come with a plus."""
    variate, mean = (
        index(each, *element) if each.type.rank else each for each in (*plate.body.args, ZERO)[:2]
    )
    sides = pair.outcome(Algebra.of(variate)), Algebra.of(mean)
    return (sides[0] - sides[1] if reads(variate, unit) else sides[1] - sides[0]).formula  # type: ignore[no-any-return]


def _normal(focus: Focus, unit: Formula, terms: Terms) -> ClosedForm:
    """Each term is normal in `slope * unit - offset`."""
    if unit.type.rank > 1:
        raise Unsupported
    over = loop(Quantity("").formula, ONE, lengths(unit)[0] if unit.type.rank else ONE)
    a, b = Algebra(), Algebra()
    for plate, pair in terms:
        if pair.whiten is None:
            added = [total(Algebra.of(each), plate) for each in _adds(plate, pair, unit)]
        elif plate.body.args[0].type.rank:
            added = _vector_term(plate, pair, unit, over)
        else:
            residual = _residual(plate, pair, unit)
            slopes, offset = gradient(residual, unit, over.args[0]), -at(residual, unit, 0)
            if unit.type.rank:
                added = _scalar_term(plate, slopes, offset, _weight(plate, pair), over)
            else:
                slope, weight = slopes.get(over.args[0], Algebra()), _weight(plate, pair)
                added = [total(slope**2 * weight, plate), total(slope * offset * weight, plate)]
        a, b = a + added[0], b + added[1]
    kinds = (MATRIX, VECTOR) if unit.type.rank else (REAL, REAL)
    precision, mean = _helper(focus, ["precision"], kinds[0]), _helper(focus, ["mean", "centre"], kinds[1])
    if unit.type.is_scalar:
        density = _density(Family.NORMAL, mean, Formula("/", (ONE, call("sqrt", precision))))
        return ClosedForm(density, [(precision, a.formula), (mean, (b / precision).formula)])
    covariance = call("inverse", precision, type=MATRIX)
    centre = _times(covariance, b.formula) if b != 0 else gathered(ZERO, [over])
    return ClosedForm(
        _density(Family.MULTI_NORMAL, mean, covariance), [(precision, a.formula), (mean, centre)]
    )


def _anywhere(slopes: Gradient, counter: Formula) -> Algebra:
    """The coefficient of the element that the counter stands for."""
    picked = (
        each if place == counter else each * Formula("==", (place, counter), INT)
        for place, each in slopes.items()
    )
    return sum(picked, Algebra())


def _vector_term(plate: Plate, pair: Pair, unit: Formula, over: Formula) -> list[Algebra]:
    rows, weight = loop(Quantity("").formula, ONE, lengths(plate.body.args[0])[0]), _weight(plate, pair)
    residual = _residual(plate, pair, unit, rows.args[0])
    slopes, counters = gradient(residual, unit, over.args[0]), [each.args[0] for each in plate.loops]
    scale, offsets = vector(-at(residual, unit, 0), rows)
    offset = scale * (gathered(ONE, [rows]) if offsets == ONE else offsets)
    is_zero = scale == 0 or (
        offsets.op == "'" and all(each == ZERO for each in offsets.args[0].args or [ONE])
    )
    slope = slopes.get(rows.args[0]) if len(slopes) == 1 and rows.args[2] == over.args[2] else None
    if slope is not None and not slope.formula.has(rows.args[0]):
        a, left, offset = slope**2 * weight, weight.formula, slope * offset
    else:
        design = gathered(_anywhere(slopes, over.args[0]).formula, [rows, over][: 1 + unit.type.rank])
        design = as_type(design, MATRIX if unit.type.rank else VECTOR)
        left = _times(transposed(design), weight.formula)
        a = Algebra.atom(_times(left, design))
    if is_zero:
        return [total(a, plate), Algebra()]
    if left.has(*counters) or (plate.guards and not plate.loops):
        return [total(a, plate), total(Algebra.atom(_times(left, offset.formula)), plate)]
    return [total(a, plate), Algebra.atom(_times(left, total(offset, plate).formula))]


def _scalar_term(
    plate: Plate, slopes: Gradient, offset: Algebra, weight: Algebra, over: Formula
) -> list[Algebra]:
    """What a term with one residual adds to the conditional of a vector."""
    counter, _, size = over.args
    rows = plate.loops[0] if len(plate.loops) == 1 and not plate.guards else None
    if rows and list(slopes) == [rows.args[0]] and rows.args[1:] == (ONE, size):
        slope = slopes[rows.args[0]]
        (scale, diagonal), (shift, means) = (
            vector(slope**2 * weight, rows),
            vector(slope * offset * weight, rows),
        )
        matrix = (
            call("identity_matrix", size, type=MATRIX)
            if diagonal == ONE
            else call("diag_matrix", diagonal, type=MATRIX)
        )
        return [scale * matrix, shift * (gathered(ONE, [rows]) if means == ONE else means)]
    if size.op == "number" and size.data <= _MOST_LISTED and all(each.op == "number" for each in slopes):
        items = tuple(slopes.get(number(each + 1), Algebra()).formula for each in range(int(size.data)))
        slope, column = Algebra.of(1), transposed(Formula("list", items, Type("row_vector"), "["))
    else:
        slope, inside = _anywhere(slopes, counter).split(lambda each: each.has(counter))
        design = part(inside.formula, [rows, over]) if rows and rows.args[1] == ONE else None
        if rows and design:
            design = as_type(design, MATRIX)
            (scale, weights), (shift, values) = (
                vector(slope**2 * weight, rows),
                vector(slope * offset * weight, rows),
            )
            weighted = design if weights == ONE else call("diag_pre_multiply", weights, design, type=MATRIX)
            values = gathered(ONE, [rows]) if values == ONE else values
            return [scale * _times(transposed(design), weighted), shift * _times(transposed(design), values)]
        column = _column(gathered(inside.formula, [over]))
    return [
        total(slope**2 * weight * _times(column, transposed(column)), plate),
        total(slope * offset * weight * column, plate),
    ]
