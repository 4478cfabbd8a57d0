"""The observations of a Gaussian dynamic linear model, by the Kalman filter."""

from __future__ import annotations

from typing import Any

from minippl.compiler.ir.arrays import Array, copy, empty
from minippl.compiler.ir.kernel import kernel
from minippl.library.containers.building import add_diag, diag_matrix
from minippl.library.containers.slicing import diagonal
from minippl.library.define import require_same_size
from minippl.library.distribution import Domain, distribution
from minippl.library.linalg.cholesky import cholesky_decompose, is_factored, symmetrised, unchecked_cholesky
from minippl.library.linalg.operands import require_square
from minippl.library.linalg.products import matmul
from minippl.library.linalg.triangular import solve_lower
from minippl.library.multivariate.domains import FINITE_MATRIX, FINITE_VECTOR
from minippl.library.multivariate.normal import log_density_of, normals
from minippl.library.transforms.matrices import is_symmetric

_WHO = "gaussian_dlm_obs"


def _as_matrix(variance: Array) -> Any:
    return diag_matrix(variance) if variance.ndim == 1 else variance


def _root(variance: Array) -> Any:
    """A Cholesky factor that also exists where some direction has no variance."""
    matrix = _as_matrix(variance)
    require_square(_WHO, matrix)
    return unchecked_cholesky(add_diag(matrix, 1e-12 * diagonal(matrix) + 1e-300))


_VARIANCE = Domain(
    "matrix",
    lambda x: is_factored(_root(x)) & is_symmetric(_as_matrix(x)),
    "symmetric and positive semidefinite",
    rank=2,
)


def _require_sizes(y: Array, design: Array, transition: Array, noise: Array, *of_states: Array) -> None:
    for size in (design.shape[1], noise.shape[0]):
        require_same_size(_WHO, size, y.shape[0])
    for size in (*transition.shape, *(each.shape[0] for each in of_states)):
        require_same_size(_WHO, size, design.shape[0])


@distribution(
    y=FINITE_MATRIX,
    F=FINITE_MATRIX,
    G=FINITE_MATRIX,
    V=_VARIANCE._replace(signature="matrix|vector"),
    W=_VARIANCE,
    m0=FINITE_VECTOR,
    C0=_VARIANCE,
)
def gaussian_dlm_obs(
    y: Array, design: Array, transition: Array, noise: Array, drift: Array, start: Array, doubt: Array
) -> float:
    _require_sizes(y, design, transition, noise, drift, start, doubt)
    mean, variance, noise, log_density = copy(start), copy(doubt), _as_matrix(noise), 0.0
    for t in range(y.shape[1]):
        expected = matmul(transition, mean)
        spread = symmetrised(matmul(matmul(transition, variance), transition.T)) + drift
        shared = matmul(design.T, spread)
        factor = cholesky_decompose(symmetrised(matmul(shared, design)) + noise, _WHO)
        surprise, gain = solve_lower(factor, y[:, t] - matmul(expected, design)), solve_lower(factor, shared)
        mean[:] = expected + matmul(surprise, gain)
        variance[:] = spread - matmul(gain.T, gain)
        log_density += log_density_of(surprise, factor)
    return log_density


@kernel
def _simulate(
    y: Array, design: Array, transition: Array, noise: Array, drift: Array, start: Array, doubt: Array
) -> Any:
    _require_sizes(y, design, transition, noise, drift, start, doubt)
    result, state = empty(*y.shape), start + matmul(_root(doubt), normals(len(start)))
    for t in range(y.shape[1]):
        state[:] = matmul(transition, state) + matmul(_root(drift), normals(len(start)))
        result[:, t] = matmul(state, design) + matmul(_root(noise), normals(len(y)))
    return result


gaussian_dlm_obs.draw_like = _simulate
