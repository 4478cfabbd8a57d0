"""Expressions that can be compared, rewritten and indexed, which those of the syntax tree cannot."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any

from minippl.library.types import INT, REAL, ROW_VECTOR, Type

_ELEMENTWISE = {
    "abs", "exp", "expm1", "inv", "inv_logit", "inv_sqrt", "inv_square", "log", "log10", "log1m", "log1p",
    "logit", "Phi", "pow", "sqrt", "square", "cos", "sin", "tanh",
}  # fmt: skip
_RETYPINGS = {"to_vector", "to_row_vector", "to_array_1d"}
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


class Unsupported(Exception):
    """What was asked for cannot be derived soundly, so something plainer is shown."""


@dataclass(eq=False)
class Variable:
    name: str
    type: Type = INT
    sizes: tuple[Formula, ...] = ()  # one for each axis
    line: int = 0
    least: Fraction | None = None  # as far as the declarations tell
    is_binary: bool = False
    is_computed: bool = False  # a transformed parameter or a local
    is_nameable: bool = True  # its name means one thing wherever it is printed
    sources: set[Variable] = field(default_factory=set)  # what it is computed from, or under the control of
    definition: tuple[tuple[Formula, ...], Formula] | None = (
        None  # the indices and value of its one assignment
    )

    @property
    def formula(self) -> Formula:
        return Formula("name", (), self.type, self)


@dataclass(frozen=True)
class Formula:
    """`op` is an operator of the language, in which `/` is always real division, or one of these.

    number, name   `data` is a Fraction or a Variable. A `stale` name is read before its last assignment.
    call, density  `data` is the function's or the distribution's name
    index          a base, and indices that may each be a `range`, whose ends may be `absent`
    list, member   `data` is the bracket, or the position in a tuple
    T              a density, and the two ends of its truncation
    sum, prod      a body, then loops (`for`: a name and two ends), then conditions. So is a `vector`.
    lines          the terms of statements that are not taken apart; `args` are what they read
    ascending      its arguments are in the order `data`, which is < or <=
    is             its argument meets the constraint `data`
    """

    op: str
    args: tuple[Formula, ...] = ()
    type: Type = field(default=REAL, compare=False)
    data: Any = None

    def walk(self) -> Iterator[Formula]:
        yield self
        for each in self.args:
            yield from each.walk()

    @property
    def variables(self) -> set[Variable]:
        return {each.data for each in self.walk() if each.op in ("name", "stale")}

    def has(self, *parts: Formula) -> bool:
        return any(each in parts for each in self.walk())

    def with_args(self, args: Sequence[Formula]) -> Formula:
        return index(args[0], *args[1:]) if self.op == "index" else replace(self, args=tuple(args))

    def substitute(self, changes: Mapping[Formula, Formula]) -> Formula:
        if self in changes:
            return changes[self]
        args = [each.substitute(changes) for each in self.args]
        if all(new is old for new, old in zip(args, self.args, strict=True)):
            return self
        if self.op in ("+", "-") and self.type == INT and args[1].op == "number":
            return shifted(args[0], args[1].data if self.op == "+" else -args[1].data)
        return self.with_args(args)


def number(value: Any) -> Formula:
    exact = Fraction(repr(value)) if isinstance(value, float) else Fraction(value)
    return Formula("number", (), INT if exact.denominator == 1 else REAL, exact)


ZERO, ONE, ABSENT = number(0), number(1), Formula("absent")


def call(name: str, *args: Formula, type: Type = REAL) -> Formula:
    return Formula("call", args, type, name)


def compare(left: Formula, op: str, right: Formula) -> Formula:
    return Formula(op, (left, right), INT)


def transposed(value: Formula) -> Formula:
    base = {"vector": "row_vector", "row_vector": "vector"}.get(value.type.base, value.type.base)
    return value.args[0] if value.op == "'" else Formula("'", (value,), Type(base))


def offset_of(value: Formula) -> tuple[Formula | None, Fraction]:
    """An int as something plus a number."""
    if value.op == "number":
        return None, value.data
    if value.op in ("+", "-") and value.args[1].op == "number":
        base, offset = offset_of(value.args[0])
        return base, offset + value.args[1].data * (1 if value.op == "+" else -1)
    return value, Fraction(0)


def shifted(value: Formula, step: Any) -> Formula:
    base, offset = offset_of(value)
    offset += step
    if base is None:
        return number(offset)
    return Formula("+" if offset > 0 else "-", (base, number(abs(offset))), INT) if offset else base


def excess(left: Formula, right: Formula) -> Fraction | None:
    """`left - right`, if that is plainly a number."""
    (a, i), (b, j) = offset_of(left), offset_of(right)
    return i - j if a == b else None


def is_binary(value: Formula) -> bool:
    root = value.args[0] if value.op == "index" else value
    is_test = value.op in (*_OPPOSITES, "&&", "||", "!")
    return value.type.is_scalar and (is_test or (root.op == "name" and root.data.is_binary))


def holds(condition: Formula, truth: bool = True) -> Formula:
    """The condition or its opposite, written as a comparison."""
    if condition.op == "!":
        return holds(condition.args[0], not truth)
    if condition.op in ("&&", "||"):
        return condition if truth else Formula("!", (condition,), INT)
    if condition.op in _OPPOSITES:
        return condition if truth else replace(condition, op=_OPPOSITES[condition.op])
    if is_binary(condition):
        return compare(condition, "==", number(int(truth)))
    return compare(condition, "!=" if truth else "==", ZERO)


def is_single(position: Formula) -> bool:
    return position.op != "range" and position.type.is_scalar


def index(base: Formula, *positions: Formula) -> Formula:
    """`base[positions]`, with single indices moved as far inward as they go."""
    while positions and is_single(positions[0]) and (inner := _inward(base, positions[0])):
        base, positions = inner, positions[1:]
    if not positions:
        return base
    if base.op == "index" and all(map(is_single, base.args[1:])):
        base, positions = base.args[0], (*base.args[1:], *positions)
    return Formula("index", (base, *positions), _indexed(base.type, positions))


def _indexed(whole: Type, positions: Sequence[Formula]) -> Type:
    kept = [not is_single(each) for each in positions] + [True] * (whole.rank - len(positions))
    dims, inner = sum(kept[: whole.dims]), kept[whole.dims :]
    if inner and not all(inner):
        return Type("real" if not any(inner) else "vector" if inner[0] else "row_vector", dims)
    return whole._replace(dims=dims)


def _operands(value: Formula) -> Sequence[Formula]:
    """Those that have the value's shape, if it is computed element by element."""
    args = value.args[1:] if value.op == "?:" else value.args
    shaped = [each for each in args if not each.type.is_scalar]
    if value.op == "call":
        is_elementwise = value.data in _ELEMENTWISE or (value.data in _RETYPINGS and args[0].type.rank == 1)
    elif value.op in ("*", "/"):
        is_elementwise = args[1].type.is_scalar or (value.op == "*" and args[0].type.is_scalar)
    else:
        is_elementwise = value.op in ("+", "-", "neg", ".*", "./", ".^", "?:")
        is_elementwise |= value.op == "'" and value.type.rank == 1
    return shaped if is_elementwise else ()


def _inward(value: Formula, at: Formula) -> Formula | None:
    op, args = value.op, value.args
    if op == "index":
        for place, each in enumerate(args[1:], 1):
            if not is_single(each):
                return index(*args[:place], _position_in(each, at), *args[place + 1 :])
    if op == "call" and value.data in ("rep_vector", "rep_row_vector", "rep_array") and len(args) == 2:
        return args[0]
    if op == "list" and at.op == "number" and 1 <= at.data <= len(args):
        return args[int(at.data) - 1]
    kind = _indexed(value.type, [at])
    if op == "*" and args[0].type.base == "matrix" and args[1].type.base == "vector":
        return Formula("*", (replace(index(args[0], at), type=ROW_VECTOR), args[1]), kind)
    if not _operands(value):
        return None
    picked = tuple(each if each.type.is_scalar else index(each, at) for each in args)
    if op == "'" or (op == "call" and value.data in _RETYPINGS):
        return picked[0]
    return Formula(op.lstrip(".") if kind.is_scalar else op, picked, kind, value.data)


def _position_in(positions: Formula, at: Formula) -> Formula:
    if positions.op != "range":
        return index(positions, at)
    first = ONE if positions.args[0] == ABSENT else positions.args[0]
    if first.op == "number":
        return shifted(at, first.data - 1)
    return shifted(Formula("+", (first, at), INT), -1)


def lengths(value: Formula) -> list[Formula]:
    """Ways to write the size of the first axis. A program in which they differ is in error."""
    op, args = value.op, value.args
    if op == "name" and value.data.sizes:
        return [value.data.sizes[0]]
    if op == "index":
        several = next((each for each in args[1:] if not is_single(each)), None)
        if several is None and args[0].op == "name" and len(args) <= len(args[0].data.sizes):
            return [args[0].data.sizes[len(args) - 1]]
        if several is not None and several.op != "range":
            return lengths(several)
        if several is not None and several.args[0].op in ("number", "absent"):
            first, last = several.args
            if last == ABSENT:
                last = lengths(index(*args[: args.index(several)]))[0]
            return [shifted(last, 1 - (1 if first == ABSENT else first.data))]
    if op == "*" and args[0].type.base == "matrix":
        return lengths(args[0])
    if op == "list":
        return [number(len(args))]
    if op != "?:" and (shaped := _operands(value)):
        return [size for each in shaped for size in lengths(each)]
    return [call("rows" if value.type == Type("matrix") else "size", value, type=INT)]
