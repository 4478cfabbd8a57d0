"""The multivariate normal and Student t distributions, and Gaussian processes with several outputs."""

from __future__ import annotations

import math
from functools import partial, update_wrapper
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, elementwise, empty, loops, stored, total
from minippl.compiler.ir.kernel import kernel
from minippl.library import random
from minippl.library.conjugacy import IDENTITY, Family, outer_of
from minippl.library.containers.reductions import dot_self
from minippl.library.containers.slicing import diagonal
from minippl.library.define import require_same_size
from minippl.library.distribution import Distribution, Domain, Staged, distribution
from minippl.library.elementary import LOG_SQRT_2PI
from minippl.library.linalg.cholesky import cholesky_decompose
from minippl.library.linalg.operands import require_square
from minippl.library.linalg.products import matmul
from minippl.library.linalg.triangular import solve_lower, solve_transposed
from minippl.library.multivariate.domains import (
    ANY_VECTORS,
    COVARIANCE,
    FINITE_MATRIX,
    FINITE_VECTORS,
    POSITIVE_REAL,
    POSITIVE_VECTOR,
    of_kind,
)
from minippl.library.special.gamma import log_rising
from minippl.library.transforms.matrices import CHOLESKY_FACTOR_COV
from minippl.library.univariate.normal import standard_normal

FACTOR = of_kind(CHOLESKY_FACTOR_COV, "matrix", 2)


def variant(who: str, log_density: Staged, draw: Staged, **domains: Domain) -> Distribution:
    """One of several distributions that share their functions, which take its name first."""
    named = update_wrapper(partial(log_density, who), log_density)
    named.__name__ = who

    def draw_one(*arguments: Any) -> Any:
        return draw(who, *arguments)

    family = Distribution(named, domains)
    family.rng(draw_one)
    return family


def log_diagonal(factor: Array) -> Any:
    """Half the log determinant of the matrix with this Cholesky factor."""
    return total(elementwise(ops.log, diagonal(factor)))


def normals(*shape: Any) -> Any:
    result = empty(*shape)
    with loops(shape) as indices:
        result[indices] = random.normal()
    return result


def _require_sizes(who: str, matrix: Array, *vectors: Array) -> None:
    require_square(who, matrix)
    for each in vectors:
        require_same_size(who, each.shape[-1], matrix.shape[0])


def factor_of(who: str, matrix: Array, *vectors: Array) -> Any:
    """The Cholesky factor that a distribution is given, or that of the matrix that it is given."""
    _require_sizes(who, matrix, *vectors)
    return matrix if who.endswith("cholesky") else cholesky_decompose(matrix, who)


def log_density_of(whitened: Array, factor: Array) -> Any:
    """The normal density, given the deviation from the mean divided by the covariance's factor."""
    return -0.5 * dot_self(whitened) - log_diagonal(factor) - factor.shape[0] * LOG_SQRT_2PI


def _normal(who: str, y: Array, mu: Array, matrix: Array) -> Any:
    factor = factor_of(who, matrix, y, mu)
    return log_density_of(solve_lower(factor, y - mu), factor)


def _noise(who: str, mu: Array, matrix: Array) -> Any:
    return matmul(factor_of(who, matrix, mu), normals(mu.size))


def _draw_normal(who: str, mu: Array, matrix: Array) -> Any:
    return mu + _noise(who, mu, matrix)


_LOCATED = {"y": ANY_VECTORS, "mu": FINITE_VECTORS}
multi_normal = variant("multi_normal", _normal, _draw_normal, **_LOCATED, Sigma=COVARIANCE)
multi_normal_cholesky = variant("multi_normal_cholesky", _normal, _draw_normal, **_LOCATED, L=FACTOR)


@distribution(**_LOCATED, Omega=COVARIANCE)
def multi_normal_prec(y: Array, mu: Array, omega: Array) -> float:
    factor = factor_of("multi_normal_prec", omega, y, mu)
    return -0.5 * dot_self(matmul(y - mu, factor)) + log_diagonal(factor) - len(factor) * LOG_SQRT_2PI


@multi_normal_prec.rng
def _multi_normal_prec_rng(mu: Array, omega: Array) -> Any:
    return mu + solve_transposed(factor_of("multi_normal_prec", omega, mu), normals(len(mu)))


def _scatter(y: Any, mu: Any, _: Any) -> tuple[Any, Any]:
    return 1, outer_of(y - mu, y - mu)


multi_normal.located(1, 2, "covariance", standard_normal, is_normal=True)
multi_normal_cholesky.located(1, 2, "cholesky", standard_normal, is_normal=True)
multi_normal_prec.located(1, 2, "precision_matrix", standard_normal, is_normal=True)
multi_normal.conjugate(Family.INV_WISHART, 2, (IDENTITY,), _scatter)
multi_normal_prec.conjugate(Family.WISHART, 2, (IDENTITY,), _scatter)


@kernel
def _log_spread(z: Array, nu: float) -> float:
    """log(1 + z . z / nu), also where the squares overflow."""
    square = dot_self(z)
    if square > 1e250:
        return ops.log(dot_self(z * 1e-200)) + 400 * math.log(10) - ops.log(nu)
    return ops.log1p(square * (1 / nu))


def _student_t(who: str, y: Array, nu: Any, mu: Array, matrix: Array) -> Any:
    factor = factor_of(who, matrix, y, mu)
    half_size = 0.5 * factor.shape[0]
    return (
        -(0.5 * nu + half_size) * _log_spread(stored(solve_lower(factor, y - mu)), nu)
        + log_rising(0.5 * nu, half_size)
        - half_size * ops.log(math.pi * nu)
        - log_diagonal(factor)
    )


def _draw_student_t(who: str, nu: Any, mu: Array, matrix: Array) -> Any:
    return mu + _noise(who, mu, matrix) * ops.sqrt(0.5 * nu / random.gamma(0.5 * nu))


_HEAVY = {"y": ANY_VECTORS, "nu": POSITIVE_REAL, "mu": FINITE_VECTORS}
multi_student_t = variant("multi_student_t", _student_t, _draw_student_t, **_HEAVY, Sigma=COVARIANCE)
multi_student_t_cholesky = variant(
    "multi_student_t_cholesky", _student_t, _draw_student_t, **_HEAVY, L=FACTOR
)


def _standard_student_t(nu: Any, _: Array, matrix: Array) -> tuple[Distribution, tuple[Any, ...]]:
    unit = Array(matrix.shape, lambda i, j: ops.select(ops.eq(i, j), 1.0, 0.0))
    return multi_student_t_cholesky, (
        nu,
        stored(Array(matrix.shape[:1], lambda _: ops.real(0))),
        stored(unit),
    )


multi_student_t.located(2, 3, "covariance", _standard_student_t)
multi_student_t_cholesky.located(2, 3, "cholesky", _standard_student_t)


def _process(who: str, y: Array, matrix: Array, w: Array) -> Any:
    """Each row is normal about 0, with the covariance divided by its element of `w`."""
    require_same_size(who, y.shape[0], w.size)
    factor = factor_of(who, matrix, y)
    whitened = solve_lower(factor, y.T)
    return (
        -0.5 * total(Array(whitened.shape, lambda n, i: w[i] * whitened[n, i] ** 2))
        + 0.5 * y.shape[1] * total(elementwise(ops.log, w))
        - w.size * log_diagonal(factor)
        - y.size * LOG_SQRT_2PI
    )


def _draw_process(who: str, matrix: Array, w: Array) -> Any:
    noise = matmul(normals(w.size, matrix.shape[0]), factor_of(who, matrix).T)
    return Array(noise.shape, lambda i, n: noise[i, n] / ops.sqrt(w[i]))


@distribution(y=FINITE_MATRIX, Sigma=COVARIANCE, w=POSITIVE_VECTOR)
def multi_gp(y: Array, sigma: Array, w: Array) -> float:
    return _process("multi_gp", y, sigma, w)


@distribution(y=FINITE_MATRIX, L=FACTOR, w=POSITIVE_VECTOR)
def multi_gp_cholesky(y: Array, factor: Array, w: Array) -> float:
    return _process("multi_gp_cholesky", y, factor, w)


multi_gp.draw_like = lambda _, sigma, w: _draw_process("multi_gp", sigma, w)
multi_gp_cholesky.draw_like = lambda _, factor, w: _draw_process("multi_gp_cholesky", factor, w)


for _each in (
    *(multi_normal, multi_normal_cholesky, multi_normal_prec),
    *(multi_student_t, multi_student_t_cholesky, multi_gp, multi_gp_cholesky),
):
    _each.allows_partly_missing = True
