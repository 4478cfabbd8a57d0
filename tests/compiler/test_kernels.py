"""Kernels against the same functions run by Python and NumPy."""

import math
from typing import NamedTuple

import numpy as np
import pytest

from minippl.compiler.codegen.native import native
from minippl.compiler.codegen.workspace import Workspace
from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, empty, total, zeros
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.calls import call_foreign, routine
from minippl.compiler.ir.kernel import kernel


def run(function, *arguments):
    return native(function)(Workspace(), *arguments)


@kernel
def jumps(x, limit) -> float:
    found = 0.0
    for i in range(len(x)):
        if x[i] < 0:
            continue
        if x[i] > 2.5:
            return -found
        j = 0
        while True:
            j += 1
            if j > i or found > limit:
                break
            found += x[i] / j
    return found if found > 1 and x[0] != 0 else 7


@kernel
def conditional_sums(x, group, out) -> float:
    count, largest = 0, 0.0
    for i in range(len(x)):
        if x[i] > 0:
            count += 1
            out[group[i]] += x[i]
        elif group[i] == 2:
            out[0] -= x[len(x) - 1 - i]
    for i in reversed(range(1, len(x))):
        x[i] = x[i - 1] * 2
        largest = max(largest, x[i])
    return count + largest


@pytest.mark.parametrize("size", [1, 2, 7, 8, 9, 40])
def test_control_flow_equals_python(size):
    rng = np.random.default_rng(size)
    for limit in (0.5, 3.0, 100.0):
        x = rng.normal(size=size) * 1.5
        assert run(jumps, x, limit) == pytest.approx(jumps.__wrapped__(x, limit))
    ours = [rng.normal(size=size), rng.integers(0, 3, size), np.zeros(3)]
    plain = [each.copy() for each in ours]
    assert run(conditional_sums, *ours) == pytest.approx(conditional_sums.__wrapped__(*plain))
    np.testing.assert_allclose(ours[0], plain[0])
    np.testing.assert_allclose(ours[2], plain[2])


class Pair(NamedTuple):
    matrix: np.ndarray
    scale: float


@routine
def product(matrix, vector, out):
    for i in range(len(out)):
        out[i] = total(matrix[i] * vector)
    return len(out)


@kernel
def array_work(pair, v, out):
    doubled = 2 * v
    v[:] = 0.0
    chosen = doubled if pair.scale > 0 else zeros(len(v))
    count = product(pair.matrix.T, chosen, out)
    out += Array(out.shape, lambda i: i * pair.scale)
    return count


@pytest.mark.parametrize("scale", [1.5, -1.0])
def test_arrays_routines_and_named_tuples(scale):
    matrix, v, out = np.arange(30.0).reshape(5, 6), np.arange(5.0), np.empty(6)
    expected = matrix.T @ (2 * v) * (scale > 0) + np.arange(6) * scale
    assert run(array_work, Pair(matrix, scale), v, out) == 6
    np.testing.assert_allclose(out, expected)


@kernel
def checked(x):
    for i in range(len(x)):
        require(x[i] > 0, "x[{}] is {}", i + 1, x[i])
    return total(empty(0))


def test_a_failed_check_reports_the_first_offender():
    workspace, x = Workspace(), np.ones(20)
    assert native(checked)(workspace, x) == 0
    x[[10, 12]] = -1.5, -2
    assert native(checked)(workspace, x) == -math.inf
    assert workspace.take_failure().message == "x[11] is -1.5"


@kernel
def blas_scale(x):
    call_foreign("scipy.linalg.cython_blas:dscal", len(x), 3.0, x, 1, writes=[x])
    return total(zeros(100_000) + 1)


def test_foreign_calls_and_growing_memory():
    x = np.arange(4.0)
    assert run(blas_scale, x) == 100_000
    assert x.tolist() == [0, 3, 6, 9]


@kernel
def elementary(x, out):
    for i in range(len(x)):
        out[0, i] = ops.exp(x[i])
    for i in range(len(x)):
        out[1, i] = ops.log(x[i])
    for i in range(len(x)):
        out[2, i] = ops.log1p(x[i])


def test_vector_math_is_within_two_ulp():
    rng = np.random.default_rng(0)
    edges = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 5e-324, 1e-310, 1.7e308, 709.78, 709.79, -745.1, -746.0]
    spread = np.exp(rng.uniform(-700, 700, 20000)) * rng.choice([-1, 1], 20000)
    x = np.concatenate([edges, spread, rng.uniform(-750, 720, 20000), rng.uniform(-1, 3, 20000)])
    out = np.empty((3, len(x)))
    run(elementary, x, out)
    with np.errstate(all="ignore"):
        for ours, function in zip(out, (np.exp, np.log, np.log1p), strict=True):
            exact = function(x.astype(np.longdouble)).astype(float)
            finite = np.isfinite(exact)
            np.testing.assert_array_equal(ours[~finite], exact[~finite])
            np.testing.assert_array_max_ulp(ours[finite], exact[finite], 2)
