"""Expressions in the model's names that can be compared, rewritten and indexed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, reduce
from operator import eq, ge, gt, le, lt, ne
from typing import Any

from minippl.library.types import INT, REAL, ROW_VECTOR, Type

ELEMENTWISE = {
    "abs", "exp", "expm1", "inv", "inv_logit", "inv_sqrt", "inv_square", "log", "log10", "log1m", "log1p",
    "logit", "Phi", "pow", "sqrt", "square", "cos", "sin", "tanh",
}  # fmt: skip
_RETYPINGS = {"to_vector", "to_row_vector", "to_array_1d"}
BINDERS = ("sum", "prod", "vector", "rows")
_COMPARISONS = {"==": eq, "!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge}
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}


class Unsupported(Exception):
    """What was asked for cannot be derived soundly, so something plainer is shown."""


@dataclass(eq=False)
class Quantity:
    name: str
    type: Type = INT
    sizes: tuple[Formula, ...] = ()  # one for each axis
    line: int = 0
    least: Fraction | None = None  # as far as the declarations tell
    is_binary: bool = False
    is_computed: bool = False  # a transformed parameter or a local
    is_nameable: bool = True  # its name means one thing wherever it is printed

    @property
    def formula(self) -> Formula:
        return Formula("name", (), self.type, self)


@dataclass(frozen=True)
class Formula:
    """`op` is an operator of the language, in which `/` is always real division, or one of these.

    number, name   `data` is a Fraction or a Quantity. A `stale` name is read before its last assignment.
    call, density  `data` is the function's or the distribution's name
    index          a base, and indices that may each be a `range`, whose ends may be `absent`
    list, member   `data` is the bracket, or the position in a tuple
    T              a density, and the two ends of its truncation
    sum, prod      a body, then loops (`for`: a name and two ends), then conditions. So are vector and rows.
    axis, flat     an index along axis `data` from a place among all elements, and back; then sizes
    lines          the terms of the line `data`, which is not taken apart; `args` are what it reads
    ascending      its arguments are in the order `data`, which is < or <=
    is             its argument meets the constraint `data`
    """

    op: str
    args: tuple[Formula, ...] = ()
    type: Type = field(default=REAL, compare=False)
    data: Any = None
    sizes: tuple[Formula, ...] = field(default=(), compare=False)  # of its axes, where they are known

    @cached_property
    def size(self) -> int:
        return 1 + sum(each.size for each in self.args)

    def sized(self, sizes: Iterable[Formula]) -> Formula:
        return replace(self, sizes=tuple(sizes))

    def walk(self) -> Iterator[Formula]:
        yield self
        for each in self.args:
            yield from each.walk()

    @property
    def variables(self) -> set[Quantity]:
        return {each.data for each in self.walk() if each.op in ("name", "stale")}

    def has(self, *parts: Formula) -> bool:
        return any(each in parts for each in self.walk())

    def with_args(self, args: Sequence[Formula]) -> Formula:
        if self.op == "axis" and args[0].op == "flat" and args[0].args[len(args) - 1 :] == tuple(args[1:]):
            return args[0].args[self.data]  # type: ignore[no-any-return]
        if self.op == "?:":
            return choice(*args)
        return index(args[0], *args[1:]) if self.op == "index" else replace(self, args=tuple(args))

    def substitute(self, changes: Mapping[Formula, Formula]) -> Formula:
        if self in changes:
            return changes[self]
        args = [each.substitute(changes) for each in self.args]
        if all(new is old for new, old in zip(args, self.args, strict=True)):
            return self
        if self.op in ("+", "-") and self.type == INT and args[1].op == "number":
            return shifted(args[0], args[1].data if self.op == "+" else -args[1].data)
        found = self.with_args(args)
        return found.sized(each.substitute(changes) for each in found.sizes) if found.sizes else found


def number(value: Any) -> Formula:
    exact = Fraction(repr(value)) if isinstance(value, float) else Fraction(value)
    return Formula("number", (), INT if exact.denominator == 1 else REAL, exact)


ZERO, ONE, ABSENT = number(0), number(1), Formula("absent")
UNSET = Formula("call", data="not_a_number")


def call(name: str, *args: Formula, type: Type = REAL) -> Formula:
    return Formula("call", args, type, name)


def compare(left: Formula, op: str, right: Formula) -> Formula:
    return Formula(op, (left, right), INT)


def transposed(value: Formula) -> Formula:
    base = {"vector": "row_vector", "row_vector": "vector"}.get(value.type.base, value.type.base)
    if value.op == "vector" or (value.op == "rows" and base == "vector"):
        return replace(value, op="rows" if value.op == "vector" else "vector", type=Type(base))
    return value.args[0] if value.op == "'" else Formula("'", (value,), Type(base), sizes=value.sizes[::-1])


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


def is_at_least(left: Formula, right: Formula) -> bool:
    difference = excess(left, right)
    return difference is not None and difference >= 0


def added(left: Formula, right: Formula, sign: int = 1) -> Formula:
    """The sum or difference of two ints, with the numbers gathered at its end."""
    (a, i), (b, j) = offset_of(left), offset_of(right)
    if b is None:
        return shifted(left, sign * j)
    if a is None:
        return shifted(b, i + j) if sign > 0 else Formula("-", (number(i - j), b), INT)
    if a == b and sign < 0:
        return number(i - j)
    return shifted(Formula("+" if sign > 0 else "-", (a, b), INT), i + sign * j)


def loop(counter: Formula, first: Formula, last: Formula) -> Formula:
    return Formula("for", (counter, first, last))


def bound_in(value: Formula) -> list[Formula]:
    """The counters of the sums and such within it."""
    clauses = (clause for each in value.walk() if each.op in BINDERS for clause in each.args)
    return [each.args[0] for each in clauses if each.op == "for"]


def unravelled(place: Formula, sizes: Sequence[Formula]) -> tuple[Formula, ...]:
    """The indices of the element at a place in an array whose last index moves fastest."""
    if len(sizes) == 1:
        return (place,)
    return tuple(
        Formula("axis", (place, *sizes), INT, axis).with_args((place, *sizes)) for axis in range(len(sizes))
    )


def ravelled(indices: Sequence[Formula], sizes: Sequence[Formula]) -> Formula:
    return Formula("flat", (*indices, *sizes), INT)


def written_out(value: Formula) -> Formula:
    """An `axis` or a `flat` as arithmetic."""
    if value.op == "axis":
        found = shifted(value.args[0], -1)
        for size in value.args[value.data + 2 :]:
            found = Formula("%/%", (found, size), INT)
        return shifted(Formula("%", (found, value.args[value.data + 1]), INT) if value.data else found, 1)
    if value.op == "flat":
        (found, *indices), sizes = value.args[: len(value.args) // 2], value.args[len(value.args) // 2 + 1 :]
        for each, size in zip(indices, sizes, strict=True):
            found = added(Formula("*", (shifted(found, -1), size), INT), each)
        return found
    return value


def truth_of(condition: Formula) -> bool | None:
    """None unless it plainly holds or plainly fails."""
    if condition.op == "number":
        return bool(condition.data)
    if condition.op == "&&":
        truths = [truth_of(each) for each in condition.args]
        return False if False in truths else None if None in truths else True
    if condition.op not in _COMPARISONS:
        return None
    test, (base, offset), right = _COMPARISONS[condition.op], offset_of(condition.args[0]), condition.args[1]
    if (difference := excess(*condition.args)) is not None:
        return bool(test(difference, 0))
    if base is not None and base.op == "name" and base.data.least is not None and right.op == "number":
        difference = base.data.least + offset - right.data
        if difference > 0 or (difference == 0 and condition.op in (">=", "<")):
            return bool(test(1, 0))
    return None


def every(conditions: Iterable[Formula]) -> Formula:
    open_ = [each for each in conditions if not truth_of(each)]
    if any(truth_of(each) is False for each in open_):
        return ZERO
    return reduce(lambda a, b: Formula("&&", (a, b), INT), open_) if open_ else ONE


def choice(condition: Formula, then: Formula, otherwise: Formula) -> Formula:
    """An element that was never set is never read, so that arm is dropped."""
    if (truth := truth_of(condition)) is not None:
        return then if truth else otherwise
    if then == otherwise or UNSET in (then, otherwise):
        return otherwise if then == UNSET else then
    if then.op != "number" and is_binary(then) and otherwise == ZERO and then.op not in ("name", "index"):
        return Formula("&&", (condition, then), INT)
    if then == ONE and is_binary(otherwise) and otherwise.op not in ("name", "index"):
        return Formula("||", (condition, otherwise), INT)
    return Formula(
        "?:",
        (condition, then, otherwise),
        then.type if then.type == otherwise.type or not then.type.is_scalar else REAL,
    )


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
        is_elementwise = value.data in ELEMENTWISE or (value.data in _RETYPINGS and args[0].type.rank == 1)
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
    if op == "call" and value.data == "to_matrix" and len(args) == 1 and args[0].type.rank == 2:
        return call("to_row_vector", index(args[0], at), type=ROW_VECTOR).sized(lengths(args[0], 1))
    if op in ("vector", "rows"):
        return args[0].substitute({args[1].args[0]: at})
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


def lengths(value: Formula, axis: int = 0) -> list[Formula]:
    """Ways to write the size of an axis. A program in which they differ is in error."""
    op, args = value.op, value.args
    if sizes := (value.data.sizes if op in ("name", "stale") else value.sizes)[axis:]:
        return [sizes[0]]
    if axis:
        return []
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
