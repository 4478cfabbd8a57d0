"""Scalar operations on staged values and Python numbers. Constants fold; ints widen to reals as needed."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from minippl.compiler.ir.builder import FALSE, TRUE, compute, const, convert, known
from minippl.compiler.ir.scalars import BOOL, INT, OPERATIONS, REAL, Value


def real(x: Any) -> Any:
    return convert(x, REAL)


def truth(x: Any) -> Any:
    return convert(x, BOOL)


def truncate(x: Any) -> Any:
    """The int toward zero. It saturates, and NaN gives 0."""
    x = const(x)
    return compute("truncate", INT, x) if x.type == REAL else convert(x, INT)


def _alike(a: Any, b: Any, least: str = INT) -> tuple[Value, Value]:
    if type(a) is type(b) is Value and a.type == b.type and a.type in (REAL, least):
        return a, b
    a, b = const(a), const(b)
    kind = next(each for each in (REAL, INT, BOOL) if each in (a.type, b.type, least))
    return convert(a, kind), convert(b, kind)


def _binary(op: str, fold: Callable[[Any, Any], Any], a: Value, b: Value, kind: str | None = None) -> Any:
    if a.op == b.op == "const":
        try:
            return const(fold(a.data, b.data))
        except (ArithmeticError, ValueError):
            pass  # the processor's answer is an infinity or NaN
    return compute(op, kind or a.type, a, b)


def _without_offset(x: Value) -> tuple[Value | None, int]:
    if x.op == "const":
        return None, x.data
    return (x.args[0], x.args[1].data) if x.op == "add" and x.args[1].op == "const" else (x, 0)


def add(a: Any, b: Any) -> Any:
    a, b = _alike(a, b)
    if a.type == INT:
        # Constants gather at the end, so that the 1 of Stan's indices cancels.
        (first, offset), (second, more) = _without_offset(a), _without_offset(b)
        if first is None or second is None:
            rest = second if first is None else first
        else:
            rest = compute("add", INT, first, second)
        if rest is None:
            return const(offset + more)
        return compute("add", INT, rest, const(offset + more)) if offset + more else rest
    if known(a) == 0 or known(b) == 0:
        return b if known(a) == 0 else a
    return _binary("add", operator.add, a, b)


def sub(a: Any, b: Any) -> Any:
    a, b = _alike(a, b)
    if a.type == INT:
        (first, offset), (second, less) = _without_offset(a), _without_offset(b)
        if first is second:
            return const(offset - less)
        if second is None:
            return add(a, -less)
        if first is not None and first.op == "add" and second in first.args:
            return add(first.args[first.args[0] is second], offset - less)
        return add(compute("sub", INT, const(0) if first is None else first, second), offset - less)
    return a if known(b) == 0 else _binary("sub", operator.sub, a, b)


def mul(a: Any, b: Any) -> Any:
    a, b = _alike(a, b)
    if a.op == "const":
        a, b = b, a
    if known(b) == 1:
        return a
    if known(b) == -1:
        return neg(a)
    return b if known(b) == 0 and b.type == INT else _binary("mul", operator.mul, a, b)


def div(a: Any, b: Any) -> Any:
    a, b = _alike(a, b, REAL)
    if b.op == "const" and abs(math.frexp(b.data)[0]) == 0.5 and 1e-300 < abs(b.data) < 1e300:
        return mul(a, 1 / b.data)  # exact for a power of two
    return _binary("div", operator.truediv, a, b)


def neg(x: Any) -> Any:
    x = const(x)
    if x.type != REAL:
        return sub(0, x)
    if x.op == "const":
        return const(-x.data)
    return x.args[0] if x.op == "neg" else compute("neg", REAL, x)


def quotient(a: Any, b: Any) -> Any:
    """Integer division toward zero, as in Stan and unlike Python. A zero divisor gives no trap."""
    a, b = convert(a, INT), convert(b, INT)
    return _binary("quotient", lambda m, n: abs(m) // abs(n) * (1 if (m < 0) == (n < 0) else -1), a, b)


def remainder(a: Any, b: Any) -> Any:
    return sub(a, mul(quotient(a, b), b))


def power(a: Any, b: Any) -> Any:
    a, b = _alike(a, b, REAL)
    if a.op != "const" and known(b) in (-2, -1, -0.5, 0.5, 1, 2, 3):
        exponent = abs(b.data)
        positive = sqrt(a) if exponent == 0.5 else a if exponent == 1 else a * a
        positive = positive * a if exponent == 3 else positive
        return positive if b.data > 0 else 1 / positive
    return _binary("pow", math.pow, a, b)


def _comparison(op: str) -> Callable[[Any, Any], Any]:
    fold = getattr(operator, op)

    def compare(a: Any, b: Any) -> Any:
        a, b = _alike(a, b)
        if a is b and a.type == INT:
            return const(fold(0, 0))
        if a.op == "select" and a.args[1].op == a.args[2].op == b.op == "const":
            return select(a.args[0], compare(a.args[1], b), compare(a.args[2], b))
        return _binary(op, fold, a, b, BOOL)

    return compare


lt, le, eq, ne = map(_comparison, ("lt", "le", "eq", "ne"))


def and_(a: Any, b: Any) -> Any:
    """Of two conditions, or of the bits of two ints. Both sides are evaluated."""
    a, b = _alike(a, b, BOOL)
    if a is TRUE or b is FALSE or a is b:
        return b
    return a if b is TRUE or a is FALSE else _binary("and", operator.and_, a, b)


def or_(a: Any, b: Any) -> Any:
    a, b = _alike(a, b, BOOL)
    if a is FALSE or b is TRUE or a is b:
        return b
    return a if b is FALSE or a is TRUE else _binary("or", operator.or_, a, b)


def xor(a: Any, b: Any) -> Any:
    return _binary("xor", operator.xor, *_alike(a, b, BOOL))


def not_(x: Any) -> Any:
    x = truth(x)
    return x.args[0] if x.op == "xor" and x.args[1] is TRUE else xor(x, TRUE)


def shift_left(a: Any, b: Any) -> Any:
    return _binary("shl", operator.lshift, *_alike(a, b))


def shift_right(a: Any, b: Any) -> Any:
    """A logical shift: zeros come in from the left."""
    return _binary("lshr", lambda m, n: m % 2**64 >> n, *_alike(a, b))


def select(condition: Any, a: Any, b: Any) -> Any:
    """One of two values that are both computed. The other one may be NaN, and passes on no gradient."""
    condition, (a, b) = truth(condition), _alike(a, b, BOOL)
    if condition.op == "const" or a is b:
        return b if condition is FALSE else a
    if a.type == BOOL and a.op == b.op == "const":
        return condition if a is TRUE else not_(condition)
    return compute("select", a.type, condition, a, b)


def minimum(a: Any, b: Any) -> Any:
    """`a` if either is NaN."""
    return select(lt(b, a), b, a)


def maximum(a: Any, b: Any) -> Any:
    """`a` if either is NaN."""
    return select(lt(a, b), b, a)


def absolute(x: Any) -> Any:
    return _fabs(x) if const(x).type == REAL else maximum(x, neg(x))


def _unary(op: str, fold: Callable[[float], float]) -> Callable[[Any], Any]:
    def apply(x: Any) -> Any:
        x = real(x)
        if x.op == "const":
            try:
                return const(float(fold(x.data)))
            except (ArithmeticError, ValueError):
                pass
        return compute(op, REAL, x)

    return apply


sqrt, exp, log, log1p, floor, ceil, _fabs = (
    _unary(op, getattr(math, op)) for op in ("sqrt", "exp", "log", "log1p", "floor", "ceil", "fabs")
)


def is_nan(x: Any) -> Any:
    return ne(x, x)


def is_finite(x: Any) -> Any:
    return lt(_fabs(x), math.inf) if const(x).type == REAL else TRUE


def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with a single rounding."""
    return compute("fma", REAL, real(a), real(b), real(c))


def to_bits(x: Any) -> Any:
    return compute("bitcast", INT, real(x))


def from_bits(bits: Any) -> Any:
    return compute("bitcast", REAL, convert(bits, INT))


def libm(name: str, *args: Any) -> Any:
    """A C library function of reals. It has no derivative until `with_partials` gives it one."""
    return compute("libm", REAL, *map(real, args), data=name)


def with_partials(value: Any, *partials: tuple[Any, Any]) -> Any:
    """`value`, whose derivative is given by `(argument, partial)` pairs and not by how it was computed.

    A partial that no gradient needs is never computed. With no pairs, this stops the gradient.
    """
    pairs = [
        real(each) for pair in partials if const(pair[0]).op not in ("const", "convert") for each in pair
    ]
    value = real(value)
    return value if value.op == "const" and not pairs else compute("partials", REAL, value, *pairs)


# How to emit an operation again, with the folding above, once its arguments have changed.
REBUILD: dict[str, Callable[..., Any]] = {
    "add": add, "sub": sub, "mul": mul, "div": div, "neg": neg, "quotient": quotient, "pow": power,
    "lt": lt, "le": le, "eq": eq, "ne": ne, "and": and_, "or": or_, "xor": xor, "select": select,
    "sqrt": sqrt, "exp": exp, "log": log, "log1p": log1p,
}  # fmt: skip

OPERATIONS.update(
    (each.__name__, each)
    for each in (add, sub, mul, div, neg, quotient, remainder, power, and_, or_, xor, shift_left, shift_right)
)
OPERATIONS.update(lt=lt, le=le)
