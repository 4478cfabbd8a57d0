"""The functions of BUGS: for each, how NumPy works it out on data, and the code that does so in the model.

NumPy's values have a first axis for the instances of a relation, and NaN for what is not known.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from minippl.frontend import tree
from minippl.frontend.bugs.code import Code
from minippl.library.types import INT, MATRIX, REAL, VECTOR

SHAPE_ONLY = ("length", "dim")  # they do not read their argument
_TOLERANCE = 16 * np.finfo(float).eps  # of `equals`


class Function(NamedTuple):
    """`compute` raises ValueError where the shapes do not suit. An `arity` of 0 is any number but none."""

    arity: int
    compute: Callable[..., np.ndarray]
    emit: Callable[..., Code]
    is_elementwise: bool = True


class Ragged(Exception):
    """The instances differ in the shape of some value. Those with equal `keys` do not."""

    def __init__(self, keys: np.ndarray) -> None:
        self.keys = keys


def common(lengths: np.ndarray) -> int:
    if (lengths != lengths[0]).any():
        raise Ragged(lengths)
    return int(lengths[0])


def by_columns(x: np.ndarray) -> np.ndarray:
    return x.transpose(0, *range(x.ndim - 1, 0, -1)).reshape(len(x), -1)


def _scalar(function: Callable[[float], float]) -> Callable[[np.ndarray], np.ndarray]:
    def safe(x: float) -> float:
        try:
            return function(x)
        except (ValueError, OverflowError):
            return math.nan

    def compute(x: np.ndarray) -> np.ndarray:
        result, known = np.full(x.shape, np.nan), ~np.isnan(x)
        result[known] = list(map(safe, x[known].tolist()))
        return result

    return compute


def _probit(p: float) -> float:
    from statistics import NormalDist

    return math.copysign(math.inf, p - 0.5) if p in (0, 1) else NormalDist().inv_cdf(p)


def _library(compute: Callable[..., np.ndarray], name: str) -> Function:
    return Function(1, compute, lambda x: x.apply(name))


def _comparison(symbol: str, compute: Callable[..., np.ndarray]) -> Function:
    return Function(2, compute, lambda a, b: a.compare(symbol, b))


def _logical(name: str, combine: Callable[[Code, Code], Code]) -> Callable[[Code, Code], Code]:
    def emit(a: Code, b: Code) -> Code:
        if a.rank or b.rank:
            return combine(a.truth(), b.truth()).truth()
        return a.truth().call(name, b.truth(), type=INT)

    return emit


def _equals(a: Code, b: Code) -> Code:
    return a.compare("==", b) if a.is_int and b.is_int else (a - b).magnitude().compare("<", _TOLERANCE)


def _together(arrays: tuple[np.ndarray, ...]) -> np.ndarray:
    count = max(map(len, arrays))
    return np.hstack([np.broadcast_to(each, (count, each.shape[1])) for each in map(by_columns, arrays)])


def _reduction(name: str, compute: Callable[..., np.ndarray], pair: Callable[[Code, Code], Code]) -> Function:
    def one(x: Code) -> Code:
        return x.flat().call(name, type=INT if x.is_int else REAL) if x.rank else x

    return Function(
        0, lambda *xs: compute(_together(xs), axis=1), lambda *xs: reduce(pair, map(one, xs)), False
    )


def _extreme(name: str, a: Code, b: Code) -> Code:
    return a.call(name, b, type=INT) if a.is_int and b.is_int else a.call(f"f{name}", b)


def _whole_array(compute: Callable[..., np.ndarray], emit: Callable[..., Code], arity: int = 1) -> Function:
    """A function whose every result depends on all of its arguments."""

    def masked(*arguments: np.ndarray) -> np.ndarray:
        result = np.array(compute(*arguments), float)
        result[np.isnan(_together(arguments)).any(axis=1)] = np.nan
        return result

    return Function(arity, masked, emit, False)


def _inprod(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.shape[1:] != b.shape[1:]:
        raise ValueError
    return (a * b).reshape(max(len(a), len(b)), -1).sum(axis=1)


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.ndim == 1 or b.ndim == 1:  # a dimension of length 1 has been dropped
        if max(a.ndim, b.ndim) > 2:
            raise ValueError
        return a.reshape(len(a), -1) * b.reshape(len(b), -1)
    if max(a.ndim, b.ndim) > 3:
        raise ValueError
    return (a if a.ndim == 3 else a[:, None, :]) @ (b if b.ndim == 3 else b[:, :, None])


def _emit_product(a: Code, b: Code) -> Code:
    if not (a.rank and b.rank):
        return a * b
    if a.rank == 1:
        return a.vector().call("dot_product", b.vector()) if b.rank == 1 else _emit_product(_transposed(b), a)
    return a.matrix().call("multiply", b.algebraic(), type=(VECTOR, MATRIX)[b.rank - 1], operator="*")


def _transposed(x: Code) -> Code:
    return x.matrix().call("transpose", type=MATRIX, operator="'") if x.rank == 2 else x


def _square(x: np.ndarray) -> np.ndarray:
    if x.ndim not in (1, 3) or x.shape[1:] != x.shape[:0:-1]:
        raise ValueError
    return x if x.ndim == 3 else x[:, None, None]


def _inverse(x: np.ndarray) -> np.ndarray:
    square, result = _square(x), np.full(_square(x).shape, np.nan)
    regular = np.isfinite(square).all(axis=(1, 2))
    regular[regular] = np.linalg.slogdet(square[regular]).sign != 0
    result[regular] = np.linalg.inv(square[regular])
    return result


def _order(x: np.ndarray) -> np.ndarray:
    return np.argsort(by_columns(x), axis=1, kind="stable") + 1


def _emit_order(x: Code) -> Code:
    return x.flat().call("sort_indices_asc", type=INT.array()) if x.rank else x.like(1)


def _emit_sort(x: Code) -> Code:
    return x.flat().call("sort_asc", type=x.flat().type) if x.rank else x


def _picked(x: np.ndarray, position: np.ndarray) -> np.ndarray:
    rows = by_columns(x)
    if position.ndim > 1 or ((position < 1) | (position > rows.shape[1]) | (position % 1 > 0)).any():
        raise ValueError
    return rows[np.arange(len(rows)), np.nan_to_num(position, nan=1).astype(int) - 1]


def _interpolated(x: np.ndarray, knots: np.ndarray, heights: np.ndarray) -> np.ndarray:
    if x.ndim > 1 or knots.ndim != 2 or knots.shape[1:] != heights.shape[1:]:
        raise ValueError
    shares = np.clip((x[:, None] - knots[:, :-1]) / np.diff(knots), 0, 1)
    return heights[:, 0] + (shares * np.diff(heights)).sum(axis=1)


def _counts(x: np.ndarray) -> np.ndarray:
    if not (x % 1 == 0).all():
        raise ValueError
    return x.astype(int)


def _sequence(first: np.ndarray, last: np.ndarray) -> np.ndarray:
    if max(first.ndim, last.ndim) > 1 or not 0 < (length := common(_counts(last) - _counts(first) + 1)) < 1e8:
        raise ValueError
    return first[:, None] + np.arange(length)


def _repeated(x: np.ndarray, times: np.ndarray) -> np.ndarray:
    counts = [common(each) for each in _counts(by_columns(times)).T]
    if not 0 < sum(counts) < 1e7:
        raise ValueError
    return np.tile(by_columns(x), counts[0]) if times.ndim == 1 else np.repeat(by_columns(x), counts, axis=1)


def _emit_repeated(x: Code, times: Code) -> Code:
    items = x.flat().array()
    return items.call("bugs.repeat" if times.rank else "bugs.tile", times.whole(), type=items.type)


def _joined(*parts: Code) -> Code:
    kind = (INT if all(each.is_int for each in parts) else REAL).array()
    if len(parts) > 1 and not any(each.rank for each in parts):
        return Code(tree.Container(parts[0].node.span, "{", [each.node for each in parts]), kind, "{}", parts)
    if len(parts) == 1 and not parts[0].rank:
        return parts[0]
    return reduce(lambda a, b: a.call("append_array", b, type=kind), (each.flat().array() for each in parts))


def _emit_interval(t: Code, cuts: Code) -> Code:
    return t.call("bugs.interval", cuts.vector(), type=INT) if cuts.rank else t.compare(">", cuts)


def _rounded(x: Code, digits: Code) -> Code:
    return (x * x.like(10) ** digits).apply("bugs.round") / x.like(10) ** digits


def _unless_int(name: str) -> Callable[[Code], Code]:
    return lambda x: x if x.is_int else x.apply(name)


_TRIGONOMETRY = {
    spelling: _library(getattr(np, numpy), library)
    for plain in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    for numpy, library in ((plain, plain), (f"arc{plain}", f"a{plain}"))
    for spelling in (numpy, library)
}
_POWER = Function(2, np.power, operator.pow)

FUNCTIONS: dict[str, Function] = {
    "+": Function(2, np.add, operator.add),
    "-": Function(2, np.subtract, operator.sub),
    "*": Function(2, lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b), operator.mul),
    "/": Function(2, np.divide, operator.truediv),
    "^": _POWER,
    "pow": _POWER,
    "unary -": Function(1, np.negative, operator.neg),
    "!": Function(1, lambda x: x == 0, lambda x: x.compare("==", 0)),
    "&&": Function(2, np.logical_and, _logical("logical_and", operator.mul)),
    "||": Function(2, np.logical_or, _logical("logical_or", operator.add)),
    "<": _comparison("<", np.less),
    "<=": _comparison("<=", np.less_equal),
    ">": _comparison(">", np.greater),
    ">=": _comparison(">=", np.greater_equal),
    "==": _comparison("==", np.equal),
    "!=": _comparison("!=", np.not_equal),
    "equals": Function(2, lambda a, b: abs(a - b) < _TOLERANCE, _equals),
    "step": Function(1, lambda x: x >= 0, lambda x: x.compare(">=", 0)),
    "ifelse": Function(3, np.where, Code.choose),
    "abs": Function(1, np.abs, Code.magnitude),
    "exp": _library(np.exp, "exp"),
    "log": _library(np.log, "log"),
    "sqrt": _library(np.sqrt, "sqrt"),
    "round": Function(1, lambda x: np.floor(x + 0.5), _unless_int("bugs.round")),
    "trunc": Function(1, np.trunc, _unless_int("trunc")),
    "logit": _library(lambda p: np.log(p) - np.log1p(-p), "logit"),
    "ilogit": _library(lambda x: 1 / (1 + np.exp(-x)), "inv_logit"),
    "probit": _library(_scalar(_probit), "inv_Phi"),
    "phi": _library(_scalar(lambda x: math.erfc(-x / math.sqrt(2)) / 2), "Phi"),
    "cloglog": Function(1, lambda p: np.log(-np.log1p(-p)), lambda p: (-p.apply("log1m")).apply("log")),
    "icloglog": _library(lambda x: -np.expm1(-np.exp(x)), "inv_cloglog"),
    "loggam": _library(_scalar(math.lgamma), "lgamma"),
    "logfact": Function(1, _scalar(lambda x: math.lgamma(x + 1)), lambda x: (x + 1).apply("lgamma")),
    **_TRIGONOMETRY,
    "sum": _reduction("sum", np.sum, operator.add),
    "prod": _reduction("prod", np.prod, operator.mul),
    "min": _reduction("min", np.min, partial(_extreme, "min")),
    "max": _reduction("max", np.max, partial(_extreme, "max")),
    "mean": Function(1, lambda x: by_columns(x).mean(axis=1), lambda x: x.flat().call("mean"), False),
    "sd": Function(
        1, lambda x: by_columns(x).std(axis=1, ddof=x.ndim > 1), lambda x: x.flat().call("sd"), False
    ),
    "inprod": Function(2, _inprod, lambda a, b: a.vector().call("dot_product", b.vector()), False),
    "%*%": Function(2, _product, _emit_product, False),
    "t": Function(1, lambda x: x.swapaxes(1, 2) if x.ndim == 3 else x, _transposed, False),
    "inverse": Function(
        1, _inverse, lambda x: x.matrix().call("inverse", type=MATRIX) if x.rank else 1 / x, False
    ),
    "logdet": _whole_array(
        lambda x: np.linalg.slogdet(_square(x)).logabsdet, lambda x: x.matrix().call("log_determinant")
    ),
    "sort": _whole_array(lambda x: np.sort(by_columns(x)), _emit_sort),
    "order": _whole_array(_order, _emit_order),
    "rank": _whole_array(lambda x: _order(_order(x)), lambda x: _emit_order(_emit_order(x))),
    "rank of": _whole_array(  # with two arguments, as in WinBUGS
        lambda x, s: (by_columns(x) <= _picked(x, s)[:, None]).sum(axis=1),
        lambda x, s: x.vector().compare("<=", x.flat()[[s.whole()]]).call("sum").whole(),
        2,
    ),
    "ranked": _whole_array(
        lambda x, s: _picked(np.sort(by_columns(x)), s), lambda x, s: _emit_sort(x.flat())[[s.whole()]], 2
    ),
    "interp.lin": _whole_array(
        _interpolated,
        lambda x, knots, heights: x.call("bugs.interpolate", knots.vector(), heights.vector()),
        3,
    ),
    "c": Function(0, lambda *parts: _together(parts), _joined, False),
    "rep": Function(2, _repeated, _emit_repeated, False),
    ":": Function(
        2, _sequence, lambda a, b: a.whole().call("bugs.sequence", b.whole(), type=INT.array()), False
    ),
    "length": Function(
        1, lambda x: np.array([x[0].size], float), lambda x: x.flat().call("size", type=INT), False
    ),
    "dim": Function(
        1,
        lambda x: np.array([x.shape[1:] or (1,)], float),
        lambda x: x.call("dims", type=INT.array()) if x.rank > 1 else x.flat().call("size", type=INT),
        False,
    ),
    "dinterval": _whole_array(
        lambda t, cuts: (by_columns(t) > by_columns(cuts)).sum(axis=1), _emit_interval, 2
    ),
    "dround": Function(2, lambda x, d: np.floor(x * 10**d + 0.5) / 10**d, _rounded),
    "dsum": Function(0, lambda *terms: reduce(np.add, terms), lambda *terms: reduce(operator.add, terms)),
}

# In WinBUGS, OpenBUGS or other modules of JAGS.
REFUSED = {
    "cut": "It lets no information flow back, which no single density does. Fit the two parts in turn.",
    **dict.fromkeys(
        ("cumulative", "density"), "Use a function such as pnorm(x, mu, tau) or dnorm(x, mu, tau)."
    ),
    **dict.fromkeys(
        ("deviance", "gammap", "eigen.vals", "replicate.post", "replicate.prior", "post.p.value"), None
    ),
    **dict.fromkeys(("prior.p.value", "p.valueM", "integral", "solution", "ode", "D", "mexp"), None),
}
