"""Arithmetic and comparison. The operators that multiply or solve with matrices are in `linalg`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, elementwise
from minippl.compiler.ir.builder import const, require
from minippl.library.define import function, require_same_shape, vectorised

_SCALARS = ("(int, int) -> int", "(real, real) -> real")
_SCALAR_LAST = "(vector|row_vector|matrix, real) -> $1"
_SCALAR_FIRST = "(real, vector|row_vector|matrix) -> $2"
_ALIKE = tuple(f"({each}, {each}) -> {each}" for each in ("vector", "row_vector", "matrix"))
_BROADCAST = (_SCALAR_LAST, _SCALAR_FIRST, *_ALIKE)


def _define(name: str, scalar: Callable[..., Any], *signatures: str) -> None:
    @function(*signatures, name=name)
    def build(*operands: Any) -> Any:
        require_same_shape(name, *operands)
        kinds = {(each if isinstance(each, Array) else const(each)).type for each in operands}
        return elementwise(scalar, *operands, type="real" if "real" in kinds else "int")


def _divide(a: Any, b: Any) -> Any:
    if "real" in (const(a).type, const(b).type):
        return ops.div(a, b)
    require(ops.ne(b, 0), "the int {} is divided by zero", a, fatal=True)
    return ops.quotient(a, b)


def _multiply(a: Any, b: Any) -> Any:
    """Ints have 64 bits here. A product that wrapped around could pass for a size or an index."""
    if "real" not in (const(a).type, const(b).type):
        fits = ops.absolute(ops.real(a) * b) < 2.0**62
        require(fits, "the product of the ints {} and {} overflows", a, b, fatal=True)
    return ops.mul(a, b)


_define("add", ops.add, *_SCALARS, *_BROADCAST)
_define("subtract", ops.sub, *_SCALARS, *_BROADCAST)
_define("multiply", _multiply, *_SCALARS, _SCALAR_LAST, _SCALAR_FIRST)
_define("divide", _divide, *_SCALARS, _SCALAR_LAST, "(real, vector|row_vector) -> $2")
_define("elt_multiply", _multiply, *_SCALARS, *_BROADCAST)
_define("elt_divide", _divide, *_SCALARS, *_BROADCAST)
_define("int_divide", _divide, "(int, int) -> int")
_define("modulus", lambda a, b: a - _divide(a, b) * b, "(int, int) -> int")
_define("minus", ops.neg, "(T) -> T")
_define("plus", lambda x: x, "(T) -> T")
_define("logical_negation", ops.not_, "(int|real) -> int")
_define("logical_and", lambda a, b: ops.truth(a) & ops.truth(b), "(int, int) -> int")
_define("logical_or", lambda a, b: ops.truth(a) | ops.truth(b), "(int, int) -> int")

for _name, _compare in {
    "eq": ops.eq,
    "neq": ops.ne,
    "lt": ops.lt,
    "lte": ops.le,
    "gt": lambda a, b: ops.lt(b, a),
    "gte": lambda a, b: ops.le(b, a),
}.items():
    _define(f"logical_{_name}", _compare, "(int|real, int|real) -> int")


@vectorised("(real, real) -> real", name=("pow", "elt_pow"))
def power(base: Any, exponent: Any) -> Any:
    return ops.power(base, exponent)


@function("(vector) -> row_vector", "(row_vector) -> vector", "(matrix) -> matrix")
def transpose(x: Array) -> Any:
    return x if x.ndim == 1 else x.T


@function("(row_vector|matrix, matrix) -> $1", name=("divide", "mdivide_right"))
def _divide_by_matrix(b: Array, matrix: Array) -> Any:
    from minippl.library.linalg.lu import mdivide_right  # most models divide, and few by a matrix

    return mdivide_right(b, matrix)
