"""The conjugate pairs. A new one is a line here, a test and a line in the docs.

Each pair says how one distribution's arguments may depend on the unknown v, and what it then adds to the two
statistics (a, b) of a family. The same functions run on staged values and, for `explain`, on formulas.

    beta         a log v + b log(1 - v)        dirichlet    b . log v
    gamma        a log v - b v                 wishart      (a log|v| - trace(b v)) / 2
    inv_gamma    the same in 1 / v             inv_wishart  the same in inverse(v)
    normal       -a d^2 / 2 + b d, where d is the step from the present value of v
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, NamedTuple

from minippl.graph.linearity import AFFINE, COMPLEMENT, IDENTITY, ODDS, Form, Power


class Pair(NamedTuple):
    """`adds` takes the distribution's arguments, with the coefficient c in place of one that is c v^p.

    A normal term has `whiten` instead, which scales its residual to unit variance given the other arguments.
    """

    distribution: str
    forms: Mapping[int, tuple[Form, ...]]  # of the arguments that may depend on v; the variate is number 0
    adds: Callable[..., tuple[Any, Any]] | None = None
    whiten: Callable[..., Any] | None = None
    outcome: Callable[[Any], Any] = lambda y: y  # what the mean is the mean of


class OneAt(NamedTuple):
    """A vector of zeros with a one at an index that counts from 1."""

    place: Any


def _function(name: str, module: str, staged: str = "") -> Callable[..., Any]:
    def apply(*arguments: Any) -> Any:
        if hasattr(arguments[0], "apply"):
            return arguments[0].apply(name, *arguments[1:])
        return getattr(import_module(f"minippl.{module}"), staged or name)(*arguments)

    return apply


_log = _function("log", "compiler.ir.ops")
_inverse = _function("inverse", "library.linalg.cholesky", "inverse_spd")
_root = _function("cholesky_decompose", "library.linalg.cholesky", "unchecked_cholesky")
_solve = _function("mdivide_left_tri_low", "library.linalg.triangular", "solve_lower")
_times = _function("multiply", "library.linalg.products", "matmul")
_outer = _function("outer", "library.linalg.products")


def _rows(matrix: Any) -> Any:
    return matrix.apply("rows") if hasattr(matrix, "apply") else matrix.shape[0]


_FLAT = Pair("uniform", {0: (IDENTITY,)}, lambda c, lower, upper: (0, 0))
_CHANCE = (IDENTITY, COMPLEMENT)  # 1 - v swaps the statistics

# The argument, its power of v in a gamma conditional, and what it adds. The inverse power gives inv_gamma.
_RATES: list[tuple[str, int, float, Callable[..., tuple[Any, Any]]]] = [
    ("gamma", 0, 1, lambda c, alpha, beta: (alpha - 1, beta * c)),
    ("exponential", 0, 1, lambda c, beta: (0, beta * c)),
    ("chi_square", 0, 1, lambda c, nu: (nu / 2 - 1, c / 2)),
    ("inv_gamma", 0, -1, lambda c, alpha, beta: (alpha + 1, beta / c)),
    ("inv_chi_square", 0, -1, lambda c, nu: (nu / 2 + 1, 0.5 / c)),
    ("scaled_inv_chi_square", 0, -1, lambda c, nu, s: (nu / 2 + 1, nu * s**2 / c / 2)),
    ("poisson", 1, 1, lambda n, c: (n, c)),
    ("exponential", 1, 1, lambda y, c: (1, c * y)),
    ("gamma", 2, 1, lambda y, alpha, c: (alpha, c * y)),
    ("inv_gamma", 2, 1, lambda y, alpha, c: (alpha, c / y)),
    ("pareto", 2, 1, lambda y, least, c: (1, c * _log(y / least))),
    ("normal", 2, -0.5, lambda y, mu, c: (0.5, (y - mu) ** 2 / c**2 / 2)),
    ("lognormal", 2, -0.5, lambda y, mu, c: (0.5, (_log(y) - mu) ** 2 / c**2 / 2)),
]
_LOCATION = {0: (AFFINE,), 1: (AFFINE,)}
_WHOLE = (IDENTITY,)

# The families are tried in this order.
PAIRS: dict[str, list[Pair]] = {
    "beta": [
        _FLAT,
        Pair("beta", {0: _CHANCE}, lambda _, alpha, beta: (alpha - 1, beta - 1)),
        Pair("beta_proportion", {0: _CHANCE}, lambda _, mu, kappa: (mu * kappa - 1, (1 - mu) * kappa - 1)),
        Pair("bernoulli", {1: _CHANCE}, lambda y, _: (y, 1 - y)),
        Pair("binomial", {2: _CHANCE}, lambda n, trials, _: (n, trials - n)),
        Pair("neg_binomial", {2: (ODDS, Power(-1, 1, True))}, lambda n, r, _: (r, n)),
    ],
    "gamma": [_FLAT, *(Pair(name, {at: (Power(p),)}, adds) for name, at, p, adds in _RATES)],
    "inv_gamma": [_FLAT, *(Pair(name, {at: (Power(-p),)}, adds) for name, at, p, adds in _RATES)],
    "normal": [
        _FLAT,
        Pair("exponential", {0: (IDENTITY,)}, lambda _, beta: (0, -beta)),
        Pair("normal", _LOCATION, whiten=lambda r, sigma: r * (1 / sigma)),
        Pair("std_normal", {0: (AFFINE,)}, whiten=lambda r: r),
        Pair("lognormal", {1: (AFFINE,)}, whiten=lambda r, sigma: r * (1 / sigma), outcome=_log),
        Pair("multi_normal", _LOCATION, whiten=lambda r, sigma: _solve(_root(sigma), r)),
        Pair("multi_normal_cholesky", _LOCATION, whiten=lambda r, factor: _solve(factor, r)),
        Pair("multi_normal_prec", _LOCATION, whiten=lambda r, omega: _times(r, _root(omega))),
    ],
    "dirichlet": [
        Pair("dirichlet", {0: _WHOLE}, lambda _, alpha: (0, alpha - 1)),
        Pair("categorical", {1: _WHOLE}, lambda y, _: (0, OneAt(y))),
        Pair("multinomial", {1: _WHOLE}, lambda y, _: (0, y)),
    ],
    "inv_wishart": [
        Pair("inv_wishart", {0: _WHOLE}, lambda _, nu, scale: (nu + _rows(scale) + 1, scale)),
        Pair("wishart", {2: _WHOLE}, lambda w, nu, _: (nu, w)),
        Pair("multi_normal", {2: _WHOLE}, lambda y, mu, _: (1, _outer(y - mu, y - mu))),
    ],
    "wishart": [
        Pair("wishart", {0: _WHOLE}, lambda _, nu, scale: (nu - _rows(scale) - 1, _inverse(scale))),
        Pair("inv_wishart", {2: _WHOLE}, lambda w, nu, _: (nu, _inverse(w))),
        Pair("multi_normal_prec", {2: _WHOLE}, lambda y, mu, _: (1, _outer(y - mu, y - mu))),
    ],
}

WHOLE_FAMILIES = {"simplex": ("dirichlet",), "cov_matrix": ("inv_wishart", "wishart")}
SCALAR_FAMILIES = ("beta", "gamma", "inv_gamma", "normal")


def parameters(family: str, a: Any, b: Any, rows: Any = 0) -> tuple[Any, ...]:
    """The arguments of a family other than the normal. The wishart's second is the inverse of its scale."""
    found: dict[str, Callable[[], tuple[Any, ...]]] = {
        "beta": lambda: (a + 1, b + 1),
        "gamma": lambda: (a + 1, b),
        "inv_gamma": lambda: (a - 1, b),
        "dirichlet": lambda: (b + 1,),
        "wishart": lambda: (a + rows + 1, b),
        "inv_wishart": lambda: (a - rows - 1, b),
    }
    return found[family]()
