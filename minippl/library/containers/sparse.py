"""Sparse matrices in compressed rows: values `w`, their columns `v`, and where each row starts, `u`."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir.arrays import Array, elementwise, empty, stored, total, zeros
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.library.define import function, require_same_size

_SPARSE = "int, int, vector, array[] int, array[] int"


@function("(matrix) -> tuple(vector, array[] int, array[] int)")
@kernel
def csr_extract(matrix: Array) -> Any:
    a = matrix
    count = total(elementwise(lambda x: x != 0, a))
    w, v, u = empty(count), empty(count, type="int"), empty(len(a) + 1, type="int")
    filled = 0
    for i in range(len(a)):
        u[i] = filled + 1
        for j in range(a.shape[1]):
            if a[i, j] != 0:
                w[filled], v[filled] = a[i, j], j + 1
                filled += 1
    u[len(a)] = filled + 1
    return w, v, u


function("(matrix) -> vector", name="csr_extract_w")(lambda matrix: csr_extract(matrix)[0])
function("(matrix) -> array[] int", name="csr_extract_v")(lambda matrix: csr_extract(matrix)[1])
function("(matrix) -> array[] int", name="csr_extract_u")(lambda matrix: csr_extract(matrix)[2])


@kernel
def _checked(who: str, rows: int, columns: int, w: Array, v: Array, u: Array) -> Any:
    require(rows >= 0, f"{who}: the number of rows is {{}}, but must not be negative", rows, fatal=True)
    require_same_size(who, len(u), rows + 1)
    require_same_size(who, len(w), len(v))
    message = f"{who}: the row starts run from {{}} to {{}}, but must run from 1 to {{}}"
    require((u[0] == 1) & (u[rows] == len(w) + 1), message, u[0], u[rows], len(w) + 1, fatal=True)
    for i in range(rows):
        require(u[i] <= u[i + 1], f"{who}: row {{}} starts before the row above it", i + 2, fatal=True)
    message = f"{who}: column {{}} is out of range; it must be between 1 and {{}}"
    for k in range(len(v)):
        require(1 <= v[k] <= columns, message, v[k], columns, fatal=True)
    return stored((w, v, u))


@function(f"({_SPARSE}) -> matrix")
@kernel
def csr_to_dense_matrix(rows: int, columns: int, w: Array, v: Array, u: Array) -> Any:
    w, v, u = _checked("csr_to_dense_matrix", rows, columns, w, v, u)
    result = zeros(rows, columns)
    for i in range(rows):
        for k in range(u[i] - 1, u[i + 1] - 1):
            result[i, v[k] - 1] += w[k]
    return result


@function(f"({_SPARSE}, vector) -> vector")
@kernel
def csr_matrix_times_vector(rows: int, columns: int, w: Array, v: Array, u: Array, b: Array) -> Any:
    require_same_size("csr_matrix_times_vector", columns, len(b))
    w, v, u = _checked("csr_matrix_times_vector", rows, columns, w, v, u)
    x, result = b, empty(rows)
    for i in range(rows):
        dot = 0.0
        for k in range(u[i] - 1, u[i + 1] - 1):
            dot += w[k] * x[v[k] - 1]
        result[i] = dot
    return result
