"""Sums of products, with just the simplification that makes a conjugate update readable."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import reduce
from typing import Any

from minippl.library.types import MATRIX, REAL
from minippl.reporting.explain.formulas import ONE, Formula, Unsupported, call, lengths, number, transposed

_HALF = Fraction(1, 2)
_POWERS: dict[str, Fraction | int] = {
    "sqrt": _HALF,
    "inv_sqrt": -_HALF,
    "inv": -1,
    "square": 2,
    "inv_square": -2,
}
_HIGHEST_POWER = 4


class _Product(tuple[tuple[Formula, Fraction], ...]):
    """Factors with their exponents. The order is kept for printing alone: at most one is not a scalar."""

    def __hash__(self) -> int:
        return hash(frozenset(self))

    def __eq__(self, other: Any) -> bool:
        return frozenset(self) == frozenset(other)


class Algebra:
    """Has Python's arithmetic, so that a distribution's conjugate pairs can run on it."""

    def __init__(self, terms: Iterable[tuple[Iterable[tuple[Formula, Any]], Any]] = ()) -> None:
        self._order: dict[_Product, Fraction] = {}  # a term that has cancelled keeps its place
        for factors, coefficient in terms:
            key = _Product(factors)
            self._order[key] = self._order.get(key, 0) + Fraction(coefficient)
        self.terms = {key: each for key, each in self._order.items() if each}

    @staticmethod
    def atom(value: Formula) -> Algebra:
        return Algebra([([(value, 1)], 1)])

    @staticmethod
    def of(value: Any) -> Algebra:
        if isinstance(value, Algebra):
            return value
        if not isinstance(value, Formula) or value.op == "number":
            return Algebra([((), value.data if isinstance(value, Formula) else value)])
        if power := as_power(value):
            return Algebra.of(power[0]) ** power[1]
        if not is_arithmetic(value):
            return Algebra.atom(value)
        first, *rest = map(Algebra.of, value.args)
        if value.op == "neg":
            return -first
        if value.op in ("+", "-"):
            return first + rest[0] if value.op == "+" else first - rest[0]
        return first * rest[0] if value.op == "*" else first / rest[0]

    def __eq__(self, other: object) -> bool:
        return self.terms == Algebra.of(other).terms

    def __add__(self, other: Any) -> Algebra:
        return Algebra([*self._order.items(), *Algebra.of(other)._order.items()])

    def __radd__(self, other: Any) -> Algebra:
        return Algebra.of(other) + self

    def __neg__(self) -> Algebra:
        return Algebra((key, -each) for key, each in self._order.items())

    def __sub__(self, other: Any) -> Algebra:
        return self + -Algebra.of(other)

    def __rsub__(self, other: Any) -> Algebra:
        return Algebra.of(other) - self

    def __mul__(self, other: Any) -> Algebra:
        (left, a), (right, b) = self.single(), Algebra.of(other).single()
        exponents = dict(left)
        for base, exponent in right:
            exponents[base] = exponents.get(base, 0) + exponent
        return _product(exponents.items(), a * b)

    def __rmul__(self, other: Any) -> Algebra:
        return Algebra.of(other) * self

    def __truediv__(self, other: Any) -> Algebra:
        return self * Algebra.of(other) ** -1

    def __rtruediv__(self, other: Any) -> Algebra:
        return Algebra.of(other) / self

    def __pow__(self, exponent: Any) -> Algebra:
        exponent, (factors, coefficient) = Fraction(exponent), self.single()
        if self == 1:
            return self
        if exponent.denominator == 1 and coefficient:
            return _product([(base, each * exponent) for base, each in factors], coefficient**exponent)
        if not coefficient and exponent > 0:
            return self
        return Algebra([([(self.formula, exponent)], 1)])  # sqrt(x^2) is not x, nor sqrt(a b) a product

    def apply(self, name: str, *others: Algebra) -> Algebra:
        value = self.formula
        if name == "rows":
            return Algebra.of(lengths(value)[0])
        if name == "outer":
            return Algebra.atom(Formula("*", (value, transposed(others[0].formula)), MATRIX))
        if name == "inverse" and value.op == "call" and value.data in ("inverse", "inverse_spd"):
            return Algebra.of(value.args[0])
        if others:
            raise Unsupported
        return Algebra.atom(call(name, value, type=REAL if value.type.is_scalar else value.type))

    def single(self) -> tuple[Iterable[tuple[Formula, Fraction]], Fraction]:
        """As one product, with its coefficient."""
        if len(self.terms) > 1:
            return [(self.formula, Fraction(1))], Fraction(1)
        return next(iter(self.terms.items()), ((), Fraction(0)))

    def split(self, is_kept: Callable[[Formula], bool]) -> tuple[Algebra, Algebra]:
        """Two factors, of which the second has all that is to be kept."""
        factors, coefficient = self.single()
        kept = [each for each in factors if is_kept(each[0])]
        return _product([each for each in factors if each not in kept], coefficient), _product(kept, 1)

    @property
    def formula(self) -> Formula:
        terms = list(self.terms.items())
        if not terms:
            return number(0)
        key, coefficient = terms.pop(next((at for at, each in enumerate(terms) if each[1] > 0), 0))
        found = _written(key, abs(coefficient))
        if coefficient < 0:
            found = Formula("neg", (found,), found.type) if key else number(coefficient)
        for key, coefficient in terms:
            found = _joined("+" if coefficient > 0 else "-", found, _written(key, abs(coefficient)))
        return found


def is_arithmetic(value: Formula) -> bool:
    """Whether it is a sum of things of one shape, or a multiple of something."""
    scalars = [each.type.is_scalar for each in value.args]
    if value.op in ("+", "-"):
        return scalars[0] == scalars[1]
    return value.op == "neg" or (value.op == "*" and any(scalars)) or (value.op == "/" and scalars[1])


def as_power(value: Formula) -> tuple[Formula, Fraction] | None:
    if not value.type.is_scalar:
        return None
    if value.op == "call" and value.data in _POWERS:
        return value.args[0], Fraction(_POWERS[value.data])
    if value.op == "^" or (value.op == "call" and value.data == "pow"):
        factors, exponent = Algebra.of(value.args[1]).single()
        if not factors and 0 < abs(exponent) <= _HIGHEST_POWER:
            return value.args[0], exponent
    return None


def _product(factors: Iterable[tuple[Formula, Any]], coefficient: Any) -> Algebra:
    kept = [each for each in factors if each[1]]
    if len(kept) == 1 and kept[0][1] == 1 and abs(coefficient) == 1 and is_arithmetic(kept[0][0]):
        inner = Algebra.of(kept[0][0])
        return inner if coefficient > 0 else -inner
    return Algebra([(kept, coefficient)])


def _joined(op: str, left: Formula, right: Formula) -> Formula:
    shaped = [each.type for each in (left, right) if not each.type.is_scalar]
    return Formula(op, (left, right), shaped[0] if shaped else REAL)


def _written(factors: _Product, coefficient: Fraction) -> Formula:
    if not factors:
        return number(coefficient)
    above = [_raised(base, each) for base, each in factors if each > 0]
    below = [_raised(base, -each) for base, each in factors if each < 0]
    top, bottom = (coefficient, 1) if coefficient.denominator > 4 else coefficient.as_integer_ratio()
    above = [number(top)] * (top != 1) + sorted(above, key=lambda each: not each.type.is_scalar) or [ONE]
    below = [number(bottom)] * (bottom != 1) + below
    found, *divisor = (reduce(lambda a, b: _joined("*", a, b), each) for each in (above, below) if each)
    return _joined("/", found, divisor[0]) if divisor else found


def _raised(base: Formula, exponent: Fraction) -> Formula:
    if exponent == _HALF:
        return call("sqrt", base)
    return base if exponent == 1 else Formula("^", (base, number(exponent)))
