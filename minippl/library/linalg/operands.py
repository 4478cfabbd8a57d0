"""What the dense routines share: how arguments are laid out and checked, and the way to BLAS and LAPACK."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, copy, empty, loops
from minippl.compiler.ir.builder import ONE, loop, require, state
from minippl.compiler.ir.calls import call_foreign
from minippl.compiler.ir.nodes import walk

_SYMMETRY_TOLERANCE = 1e-8  # Stan's
Made = TypeVar("Made")


def settled(fresh: Stored) -> Any:
    """Promise that nothing writes the array again, so that a routine need not copy it for its adjoint."""
    fresh.buffer.is_settled = True
    return fresh


def by_columns(matrix: Stored) -> bool:
    """Whether the elements of a column, and not those of a row, are known to be adjacent."""
    return matrix.strides[0] is ONE and matrix.strides[1] is not ONE


def by_rows(x: Array) -> Any:
    """The same reals in memory, with those on the last axis adjacent."""
    fits = isinstance(x, Stored) and x.type == "real" and x.strides[-1] is ONE
    return x if fits else settled(copy(x, "real"))


def operand(x: Array) -> Any:
    """The same reals in memory, by rows or by columns."""
    return x if isinstance(x, Stored) and x.ndim == 2 and x.type == "real" and by_columns(x) else by_rows(x)


def computed(routine: Callable[..., Any], shape: Sequence[Any], *inputs: Any) -> Any:
    """The array that a routine fills when it is passed after the inputs."""
    result = empty(*shape)
    routine(*inputs, result)
    return settled(result)


def once(decompose: Callable[[Stored, str], Made], matrix: Array, who: str) -> Made:
    """Stan has a function for each part of a decomposition. They share one, while the matrix is unchanged."""
    matrix, block = by_rows(matrix), state.block
    assert isinstance(matrix, Stored)
    in_sight: dict[Any, Any] = state.known[-1]
    key = decompose, matrix.buffer, matrix.offset, matrix.shape, matrix.strides
    if key not in in_sight or any(matrix.buffer in each.writes for each in walk(block[in_sight[key][1] :])):
        in_sight[key] = decompose(matrix, who), len(block)
    made: Made = in_sight[key][0]
    return made


def require_square(who: str, matrix: Array) -> None:
    message = f"{who}: the matrix has {{}} rows and {{}} columns, but must be square"
    require(ops.eq(*matrix.shape), message, *matrix.shape, fatal=True)


def require_symmetric(who: str, matrix: Stored) -> None:
    require_square(who, matrix)
    message = (
        f"{who}: element [{{}}, {{}}] is {{}} and its mirror image {{}}, but the matrix must be symmetric"
    )
    with loop(0, matrix.shape[0]) as i, loop(0, i) as j:
        pair = matrix[i, j], matrix[j, i]
        require(ops.absolute(pair[0] - pair[1]) <= _SYMMETRY_TOLERANCE, message, i + 1, j + 1, *pair)


def require_finite(who: str, matrix: Stored) -> None:
    message = f"{who}: element [{{}}, {{}}] is {{}}, but must be finite"
    with loops(matrix.shape) as (i, j):
        require(ops.is_finite(matrix[i, j]), message, i + 1, j + 1, matrix[i, j])


def require_conformable(who: str, left: Array, right: Array) -> None:
    message = f"{who}: the left side has {{}} columns, but the right side has {{}} rows"
    require(ops.eq(left.shape[-1], right.shape[0]), message, left.shape[-1], right.shape[0], fatal=True)


def leading_size(matrix: Stored) -> Any:
    """The step between the runs of adjacent elements. Fortran sees a matrix held by rows as its transpose."""
    return matrix.strides[1 if by_columns(matrix) else 0]


def blas(name: str, *arguments: Any, writes: Stored) -> None:
    call_foreign(f"scipy.linalg.cython_blas:{name}", *arguments, writes=[writes])


def lapack(name: str, *arguments: Any, writes: Sequence[Stored]) -> Any:
    """Whether the call succeeded. Its last argument, `info`, is supplied here."""
    info = empty(1, type="int")
    info[0] = 0
    call_foreign(f"scipy.linalg.cython_lapack:{name}", *arguments, info, writes=[*writes, info])
    return ops.eq(info[0], 0)
