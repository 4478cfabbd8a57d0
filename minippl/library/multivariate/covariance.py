"""Distributions of covariance and correlation matrices, and of their Cholesky factors."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.arrays import Array, Stored, empty, total, zeros
from minippl.compiler.ir.builder import require
from minippl.compiler.ir.kernel import kernel
from minippl.library import random
from minippl.library.conjugacy import IDENTITY, Family, inverse_of, rows_of
from minippl.library.containers.reductions import dot_self
from minippl.library.define import function
from minippl.library.distribution import FINITE, distribution
from minippl.library.elementary import LOG_2
from minippl.library.linalg.cholesky import unchecked_cholesky
from minippl.library.linalg.operands import require_square
from minippl.library.linalg.products import matmul
from minippl.library.linalg.triangular import solve_lower, solve_transposed
from minippl.library.multivariate.domains import COVARIANCE, POSITIVE_REAL, of_kind
from minippl.library.multivariate.normal import FACTOR, factor_of, log_diagonal, variant
from minippl.library.special.gamma import lmgamma, log_beta
from minippl.library.transforms.matrices import CHOLESKY_FACTOR_CORR, CORR_MATRIX, times_transpose

_FREEDOM = FINITE._replace(signature="real")


def _weighted_logs(factor: Array, first: Any, skipped: int = 0) -> Any:
    """The logs of the diagonal, with weights that fall by one from `first`."""
    factor = factor[skipped:, skipped:]
    return total(Array(factor.shape[:1], lambda i: (first - i) * ops.log(factor[i, i])))


def _from_factor(factor: Stored) -> Any:
    result = empty(*factor.shape)
    times_transpose(factor, result)
    return result


def _require_freedom(who: str, nu: Any, size: Any) -> None:
    require(nu > size - 1, f"{who}: nu is {{}}, but must be more than {{}}", nu, size - 1)


def _wishart(who: str, w: Array, nu: Any, scale: Array) -> Any:
    """The density of any of the four forms, which differ in their names."""
    lower, root = factor_of(who, w), factor_of(who, scale, w)
    size = w.shape[0]
    _require_freedom(who, nu, size)
    below, above = (lower, root) if who.startswith("inv") else (root, lower)
    value = (
        -0.5 * dot_self(solve_lower(below, above))
        + nu * (log_diagonal(above) - log_diagonal(below))
        - (size + 1) * log_diagonal(lower)
        - 0.5 * LOG_2 * size * nu
        - lmgamma(size, 0.5 * nu)
    )
    return value + size * LOG_2 + _weighted_logs(lower, size) if who.endswith("cholesky") else value


@kernel
def _draw_factor(who: str, nu: float, scale: Array) -> Any:
    """By Bartlett's decomposition, taken in the opposite order for an inverse."""
    root, size, is_inverse = factor_of(who, scale), len(scale), who.startswith("inv")
    _require_freedom(who, nu, size)
    noise = zeros(size, size)
    for i in range(size):
        noise[i, i] = ops.sqrt(2 * random.gamma(0.5 * (nu - (size - 1 - i if is_inverse else i))))
        for j in range(i):
            noise[i, j] = random.normal()
    return solve_transposed(noise, root.T).T if is_inverse else matmul(root, noise)


def _draw_matrix(who: str, nu: Any, scale: Array) -> Any:
    return _from_factor(_draw_factor(who, nu, scale))


wishart = variant("wishart", _wishart, _draw_matrix, W=COVARIANCE, nu=_FREEDOM, Sigma=COVARIANCE)
inv_wishart = variant("inv_wishart", _wishart, _draw_matrix, W=COVARIANCE, nu=_FREEDOM, Sigma=COVARIANCE)
wishart_cholesky = variant("wishart_cholesky", _wishart, _draw_factor, L_W=FACTOR, nu=_FREEDOM, L_S=FACTOR)
inv_wishart_cholesky = variant(
    "inv_wishart_cholesky", _wishart, _draw_factor, L_W=FACTOR, nu=_FREEDOM, L_S=FACTOR
)


for _each in (wishart, inv_wishart):
    _each.kinds, _each.narrower_kinds = ("cov_matrix",), ("corr_matrix",)
for _each in (wishart_cholesky, inv_wishart_cholesky):
    _each.kinds, _each.narrower_kinds = ("cholesky_factor_cov",), ("cholesky_factor_corr",)
wishart.conjugate(Family.WISHART, 0, (IDENTITY,), lambda _, nu, s: (nu - rows_of(s) - 1, inverse_of(s)))
wishart.conjugate(Family.INV_WISHART, 2, (IDENTITY,), lambda w, nu, _: (nu, w))
inv_wishart.conjugate(Family.INV_WISHART, 0, (IDENTITY,), lambda _, nu, s: (nu + rows_of(s) + 1, s))
inv_wishart.conjugate(Family.WISHART, 2, (IDENTITY,), lambda w, nu, _: (nu, inverse_of(w)))


@kernel
def _log_lkj_mass(size: int, eta: float) -> float:
    """The partial correlations are independent, and `count` of them have each symmetric beta density."""
    log_mass = 0.0
    for count in range(1, size):
        shape = eta + 0.5 * (count - 1)
        log_mass += count * ((2 * shape - 1) * LOG_2 + log_beta(shape, shape))
    return log_mass


def _is_correlation(y: Array) -> Any:
    require_square("lkj_corr", y)
    return CORR_MATRIX.holds(y)


@distribution(y=of_kind(CORR_MATRIX, "matrix", 2)._replace(holds=_is_correlation), eta=POSITIVE_REAL)
def lkj_corr(y: Array, eta: float) -> float:
    return 2 * (eta - 1) * log_diagonal(unchecked_cholesky(y)) - _log_lkj_mass(len(y), eta)


@distribution(L=FACTOR, eta=POSITIVE_REAL)
def lkj_corr_cholesky(lower: Array, eta: float) -> float:
    require_square("lkj_corr_cholesky", lower)
    return _weighted_logs(lower, len(lower) + 2 * eta - 4, skipped=1) - _log_lkj_mass(len(lower), eta)


@function("(int, real) -> matrix")
@kernel
def lkj_corr_cholesky_rng(size: int, eta: float, who: str = "lkj_corr_cholesky") -> Any:
    require(0 < eta < math.inf, f"{who}: eta is {{}}, but must be positive and finite", eta)
    lower, free, filled = empty(size, size), empty(CHOLESKY_FACTOR_CORR.free_size(size)), 0
    for i in range(size):
        for j in range(i):
            # Half the logit of a beta draw is the atanh of that draw stretched over (-1, 1).
            shape = eta + 0.5 * (size - 2 - j)
            free[filled] = 0.5 * (random.log_gamma(shape) - random.log_gamma(shape))
            filled += 1
    CHOLESKY_FACTOR_CORR.constrain(free, lower)
    return lower


@function("(int, real) -> matrix")
def lkj_corr_rng(size: Any, eta: Any) -> Any:
    product = _from_factor(lkj_corr_cholesky_rng(size, eta, "lkj_corr"))
    return Array(product.shape, lambda i, j: ops.select(ops.eq(i, j), 1.0, product[i, j]))


lkj_corr.kinds, lkj_corr_cholesky.kinds = ("corr_matrix",), ("cholesky_factor_corr",)
lkj_corr.draw_like = lambda y, eta: lkj_corr_rng(y.shape[0], eta)
lkj_corr_cholesky.draw_like = lambda lower, eta: lkj_corr_cholesky_rng(lower.shape[0], eta)
