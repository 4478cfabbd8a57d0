"""Special products: quadratic forms, traces, scaling by a diagonal, and dot products of rows or columns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, empty, stored, total, zeros
from minippl.compiler.ir.builder import loop
from minippl.library.containers.conversions import one_column, one_row
from minippl.library.containers.slicing import diagonal
from minippl.library.define import function, require_same_shape, require_same_size
from minippl.library.linalg.cholesky import symmetrised
from minippl.library.linalg.operands import operand, require_square, require_symmetric
from minippl.library.linalg.products import matmul
from minippl.library.linalg.triangular import lower_triangle, require_system, transposed

_QUADRATIC = ("(matrix, matrix) -> matrix", "(matrix, vector) -> real")


@function("(matrix) -> matrix")
def tcrossprod(x: Array) -> Any:
    x = operand(x)
    return matmul(x, x.T)


@function("(matrix) -> matrix")
def crossprod(x: Array) -> Any:
    return tcrossprod(operand(x).T)


@function("(matrix) -> matrix")
def multiply_lower_tri_self_transpose(x: Array) -> Any:
    return tcrossprod(lower_triangle(x))


@function("(matrix) -> matrix")
def symmetrize_from_lower_tri(x: Array) -> Array:
    require_square("symmetrize_from_lower_tri", x)
    x = stored(x)
    return Array(x.shape, lambda i, j: x[ops.maximum(i, j), ops.minimum(i, j)])


@function(*_QUADRATIC)
def quad_form(a: Array, b: Array, who: str = "quad_form") -> Any:
    require_system(who, a, b, a)
    b = operand(b)
    return matmul(transposed(b), matmul(a, b))


@function(*_QUADRATIC)
def quad_form_sym(a: Array, b: Array) -> Any:
    a = operand(a)
    require_symmetric("quad_form_sym", a)
    form = quad_form(a, b, "quad_form_sym")
    return form if b.ndim == 1 else symmetrised(form)


@function("(matrix, vector|row_vector) -> matrix")
def quad_form_diag(matrix: Array, scales: Array) -> Array:
    require_system("quad_form_diag", matrix, scales, matrix)
    scales = stored(scales)
    return Array(matrix.shape, lambda i, j: matrix[i, j] * (scales[i] * scales[j]))


@function("(vector|row_vector, matrix) -> matrix")
def diag_pre_multiply(scales: Array, matrix: Array) -> Array:
    require_same_size("diag_pre_multiply", scales.size, matrix.shape[0])
    scales = stored(scales)
    return Array(matrix.shape, lambda i, j: scales[i] * matrix[i, j])


@function("(matrix, vector|row_vector) -> matrix")
def diag_post_multiply(matrix: Array, scales: Array) -> Array:
    require_same_size("diag_post_multiply", matrix.shape[1], scales.size)
    scales = stored(scales)
    return Array(matrix.shape, lambda i, j: matrix[i, j] * scales[j])


@function("(matrix) -> real")
def trace(x: Array) -> Any:
    return total(diagonal(x))


@function("(matrix, matrix) -> real")
def trace_dot(a: Array, b: Array) -> Any:
    require_same_shape("trace_dot", a, b.T)
    return total(a * b.T)


@function("(matrix, matrix|vector) -> real")
def trace_quad_form(a: Array, b: Array) -> Any:
    require_system("trace_quad_form", a, b, a)
    b = operand(b)
    return total(b * matmul(a, b))


@function("(matrix, matrix, matrix) -> real")
def trace_gen_quad_form(d: Array, a: Array, b: Array) -> Any:
    require_system("trace_gen_quad_form", b, d, d)
    return trace_dot(d, quad_form(a, b, "trace_gen_quad_form"))


def _row_sums(matrix: Array) -> Any:
    sums = empty(matrix.shape[0])
    with loop(0, sums.size) as i:
        sums[i] = total(matrix[i])
    return sums


def _column_sums(matrix: Array) -> Any:
    sums = zeros(matrix.shape[1])
    with loop(0, matrix.shape[0]) as i:
        sums.write((), matrix[i], adds=True)
    return sums


def _define_dots(axis: str, result: str, sums: Callable[..., Any], kind: str, as_matrix: Any) -> None:
    @function(f"({kind}, {kind}) -> {result}", name=f"{axis}_dot_product")
    def product(x: Array, y: Array) -> Any:
        require_same_shape(f"{axis}_dot_product", x, y)
        return sums(as_matrix(x * y))

    function(f"({kind}) -> {result}", name=f"{axis}_dot_self")(lambda x: sums(as_matrix(x**2)))


for _kind in (("matrix", lambda x: x), ("vector", one_column), ("row_vector", one_row)):
    _define_dots("rows", "vector", _row_sums, *_kind)
    _define_dots("columns", "row_vector", _column_sums, *_kind)
