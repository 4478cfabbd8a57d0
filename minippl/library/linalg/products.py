"""Products of matrices and vectors. `add_product` is also the inner loop of the solves and factorisations."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir import builder, ops
from minippl.compiler.ir.arrays import Array, Stored, empty, stored, total
from minippl.compiler.ir.builder import ONE, ZERO
from minippl.compiler.ir.calls import routine
from minippl.compiler.ir.kernel import kernel
from minippl.library.define import function
from minippl.library.linalg.operands import (
    blas,
    by_columns,
    by_rows,
    computed,
    leading_size,
    operand,
    require_conformable,
    settled,
)

PASS = (0, 1, 2, 3)  # the rows or columns that one vector loop takes together
_FEW_COLUMNS = range(1, 9)
_LEAST_BLAS_WORK, _LEAST_BLAS_LENGTH = 20**3, 512


@kernel
def four_dots(matrix: Stored, x: Stored, first: int) -> Any:
    """Four rows from `first` on, and their products with x. Past the end, the last row is repeated."""
    i = [min(first + k, len(matrix) - 1) for k in PASS]
    a, b, c, d = 0.0, 0.0, 0.0, 0.0
    for j in range(len(x)):
        a += matrix[i[0], j] * x[j]
        b += matrix[i[1], j] * x[j]
        c += matrix[i[2], j] * x[j]
        d += matrix[i[3], j] * x[j]
    return i, (a, b, c, d)


@routine
def add_product(out: Stored, scale: float, matrix: Stored, x: Stored) -> None:
    """out += scale * matrix @ x, looping along whichever axis is adjacent in memory. It has no gradient."""
    rows, columns = matrix.shape
    if by_columns(matrix):
        for group in range((columns + 3) // 4):
            # A last group that is not full repeats its last column, and leaves the repeats out.
            used = [4 * group + k < columns for k in PASS]
            j = [min(4 * group + k, columns - 1) for k in PASS]
            weights = [ops.select(used[k], scale * x[j[k]], 0.0) for k in PASS]
            for i in range(rows):
                rest = [ops.select(used[k], matrix[i, j[k]], 0.0) * weights[k] for k in PASS[1:]]
                out[i] += sum(rest, matrix[i, 4 * group] * weights[0])
    else:
        for group in range((rows + 3) // 4):
            i, dots = four_dots(matrix, x, 4 * group)
            for k in PASS:
                out[i[k]] += ops.select(4 * group + k < rows, scale * dots[k], 0.0)


@routine
def add_outer(out: Stored, scale: float, left: Stored, right: Stored) -> None:
    """out += scale * outer(left, right). It has no gradient."""
    if by_columns(out):
        out, left, right = out.T, right, left
    for i in range(len(left)):
        out[i] += scale * left[i] * right


@routine
def add_matrix_product(out: Stored, scale: float, left: Stored, right: Stored) -> None:
    """out += scale * left @ right. It has no gradient."""
    if by_columns(out):
        out, left, right = out.T, right.T, left.T
    (rows, inner), columns = left.shape, right.shape[1]
    suits_blas = all(ONE in each.strides for each in (out, left, right))
    is_large = rows * inner * columns >= _LEAST_BLAS_WORK or max(rows, inner) >= _LEAST_BLAS_LENGTH
    if suits_blas and min(rows, inner, columns) > 1 and is_large:
        forms = ["T" if by_columns(each) else "N" for each in (right, left)]
        factors = (right, leading_size(right), left, leading_size(left))
        blas("dgemm", *forms, columns, rows, inner, scale, *factors, 1.0, out, leading_size(out), writes=out)
    else:
        for i in range(rows):
            add_product(out[i], scale, right.T, left[i])


@routine
def matrix_times_vector(matrix: Stored, x: Stored, out: Stored) -> None:
    out[:] = 0.0
    add_product(out, 1.0, matrix, x)


@matrix_times_vector.adjoint
def _vector_adjoint(matrix: Stored, x: Stored, out: Stored, d_matrix: Any, d_x: Any, d_out: Any) -> None:
    if d_x is not None:
        add_product(d_x, 1.0, matrix.T, d_out)
    if d_matrix is not None:
        add_outer(d_matrix, 1.0, d_out, x)


@routine
def _matrix_times_matrix(left: Stored, right: Stored, out: Stored) -> None:
    out[:] = 0.0
    add_matrix_product(out, 1.0, left, right)


@_matrix_times_matrix.adjoint
def _matrix_adjoint(left: Stored, right: Stored, out: Stored, d_left: Any, d_right: Any, d_out: Any) -> None:
    if d_left is not None:
        add_matrix_product(d_left, 1.0, d_out, right.T)
    if d_right is not None:
        add_matrix_product(d_right, 1.0, left.T, d_out)


def _is_data_variable(matrix: Stored) -> bool:
    return matrix.shape == matrix.buffer.data_shape and matrix.offset is ZERO and matrix.is_dense


def _is_row_of_data(vector: Array) -> bool:
    return isinstance(vector, Stored) and len(vector.buffer.data_shape) > 1 and vector.offset.op != "const"


def _for_vector_product(matrix: Array) -> Any:
    """Data are mostly tall and thin, so they are read by columns.

    The copy stands outside all loops and branches, which lets it be made once, at binding.
    """
    if not (isinstance(matrix, Stored) and _is_data_variable(matrix)):
        return operand(matrix)
    with builder.outermost():
        in_sight: dict[Any, Any] = builder.state.known[0]
        if ("columns", matrix.buffer) not in in_sight:
            rows, columns = matrix.shape
            copied = empty(columns, (rows + 7) // 8 * 8)[:, :rows]  # so that no vector spans two cache lines
            copied[:] = matrix.T
            in_sight["columns", matrix.buffer] = settled(copied).T
        return in_sight["columns", matrix.buffer]


@function(
    "(matrix, vector) -> vector",
    "(row_vector, matrix) -> row_vector",
    "(matrix, matrix) -> matrix",
    "(row_vector, vector) -> real",
    name="multiply",
)
def matmul(left: Array, right: Array) -> Any:
    """`left @ right` as in NumPy, for one or two axes on each side."""
    require_conformable("multiply", left, right)
    if left.ndim == right.ndim == 1:
        return total(left * right)
    if left.ndim == right.ndim:
        return computed(_matrix_times_matrix, (left.shape[0], right.shape[1]), operand(left), operand(right))
    if left.ndim == 1:
        left, right = operand(right).T, left
    if _is_row_of_data(right):  # written out, so that the loop over the rows can become vector code
        matrix = stored(left)
        return stored(Array(left.shape[:1], lambda i: total(matrix[i] * right)))
    matrix, x = _for_vector_product(left), by_rows(right)
    if matrix.buffer.is_settled and by_columns(matrix) and (width := builder.known(x.size)) in _FEW_COLUMNS:
        weights = [x[k] for k in range(width)]  # written out, so that it fuses into the loop that reads it
        return Array(left.shape[:1], lambda i: sum(matrix[i, k] * each for k, each in enumerate(weights)))
    return computed(matrix_times_vector, left.shape[:1], matrix, x)


matrix_times_vector.for_columns = matmul


@function("(vector, row_vector) -> matrix", name="multiply")
def outer(left: Array, right: Array) -> Array:
    left, right = stored(left), stored(right)
    return Array((left.size, right.size), lambda i, j: left[i] * right[j])
