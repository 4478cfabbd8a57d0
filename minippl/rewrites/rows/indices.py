"""Indices and sizes as polynomials, to tell which row of an array an access falls in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from minippl.compiler.ir import ops
from minippl.compiler.ir.builder import ONE, ZERO, const
from minippl.compiler.ir.nodes import INT, Value

Polynomial = dict[tuple[Value, ...], int]  # the coefficient of each product of other ints

_DEEPEST = 6


def expanded(value: Value, depth: int = _DEEPEST) -> Polynomial:
    if value.op == "const":
        return {(): value.data} if value.data else {}
    if value.type != INT or value.op not in ("add", "sub", "mul") or not depth:
        return {(value,): 1}
    left, right = (expanded(each, depth - 1) for each in value.args)
    return times(left, right) if value.op == "mul" else plus(left, right, 1 if value.op == "add" else -1)


def _collected(terms: Iterable[tuple[tuple[Value, ...], int]]) -> Polynomial:
    """Factors keep the order in which they came, so that the same model always gives the same code."""
    spelt: dict[tuple[int, ...], tuple[Value, ...]] = {}
    found: Polynomial = {}
    for factors, coefficient in terms:
        key = spelt.setdefault(tuple(sorted(map(id, factors))), factors)
        found[key] = found.get(key, 0) + coefficient
    return {key: each for key, each in found.items() if each}


def plus(left: Polynomial, right: Polynomial, sign: int = 1) -> Polynomial:
    return _collected([*left.items(), *((key, sign * each) for key, each in right.items())])


def times(left: Polynomial, right: Polynomial) -> Polynomial:
    return _collected((a + b, m * n) for a, m in left.items() for b, n in right.items())


def atoms(polynomial: Polynomial) -> list[Value]:
    return [each for factors in polynomial for each in factors]


def evaluated(polynomial: Polynomial, value_of: Callable[[Value], Value]) -> Value:
    terms = (product([*map(value_of, factors), const(each)]) for factors, each in polynomial.items())
    return reduce(ops.add, terms, ZERO)


def product(values: Iterable[Value]) -> Value:
    return reduce(ops.mul, values, ONE)


def unguarded(size: Value, empty: Value = ZERO) -> Value:
    """A size or a loop's end, as it was before `flatten_branches` emptied the side not taken."""
    return size.args[1] if size.op == "select" and size.args[2] is empty else size


def divided(size: Value, lengths: Sequence[Value]) -> list[Value] | None:
    """The factors that are left of a product, if it is evidently a multiple of all the lengths."""
    (number, left), (divisor, taken) = _factors([size]), _factors(lengths)
    for each in taken:
        if each not in left:
            return None
        left.remove(each)
    return None if divisor <= 0 or number % divisor else [*left, const(number // divisor)]


def _factors(values: Sequence[Value]) -> tuple[int, list[Value]]:
    number, others, pending = 1, [], list(values)
    while pending:
        if (value := pending.pop()).op == "mul":
            pending += value.args
        elif value.op == "const":
            number *= value.data
        else:
            others.append(value)
    return number, others
