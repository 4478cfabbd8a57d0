"""The families of exact conditionals, and how a distribution declares what it adds to one.

A `Pair` says how one distribution's arguments may depend on the unknown v, and what it then adds to the two
statistics (a, b) of a family. The same functions run on staged values and, for `explain`, on formulas.

    beta         a log v + b log(1 - v)        dirichlet    b . log v
    gamma        a log v - b v                 wishart      (a log|v| - trace(b v)) / 2
    inv_gamma    the same in 1 / v             inv_wishart  the same in inverse(v)
    normal       -a d^2 / 2 + b d, where d is the step from the present value of v
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from enum import StrEnum
from importlib import import_module
from typing import Any, NamedTuple


class Power(NamedTuple):
    """c * v^p * (1 - v)^q, where c does not depend on v. If `is_bare`, c is 1."""

    p: float
    q: float = 0
    is_bare: bool = False


Form = Power | str
AFFINE = "affine"
IDENTITY, COMPLEMENT, ODDS = Power(1, 0, True), Power(0, 1, True), Power(1, -1, True)
EITHER_SIDE = (IDENTITY, COMPLEMENT)  # of a probability; 1 - v swaps the statistics


class Family(StrEnum):
    """Of a full conditional. Its value is the language's name for the distribution."""

    BETA = "beta"
    GAMMA = "gamma"
    INV_GAMMA = "inv_gamma"
    NORMAL = "normal"
    DIRICHLET = "dirichlet"
    INV_WISHART = "inv_wishart"
    WISHART = "wishart"
    MULTI_NORMAL = "multi_normal"  # normal elements that are drawn together
    BERNOULLI = "bernoulli"  # this and the next are found by enumeration
    CATEGORICAL = "categorical"

    def __repr__(self) -> str:
        return repr(self.value)

    @property
    def is_normal(self) -> bool:
        return self in (Family.NORMAL, Family.MULTI_NORMAL)

    @property
    def support(self) -> tuple[float, float]:
        """Of each element, for a family of reals."""
        if self in (Family.BETA, Family.DIRICHLET):
            return 0.0, 1.0
        return (0.0 if self in (Family.GAMMA, Family.INV_GAMMA) else -math.inf), math.inf

    @property
    def probe(self) -> float | None:
        """A value of v at which c v^p is c, and v is as far from 0 as from 1 if both are limits."""
        return {Family.BETA: 0.5, Family.GAMMA: 1.0, Family.INV_GAMMA: 1.0}.get(self)

    @property
    def inverts_scale(self) -> bool:
        """Whether the last of its `parameters` is the inverse of the distribution's own argument."""
        return self is Family.WISHART

    def parameters(self, a: Any, b: Any, rows: Any = 0) -> tuple[Any, ...]:
        """The distribution's arguments, for a family other than the normal."""
        found: dict[Family, Callable[[], tuple[Any, ...]]] = {
            Family.BETA: lambda: (a + 1, b + 1),
            Family.GAMMA: lambda: (a + 1, b),
            Family.INV_GAMMA: lambda: (a - 1, b),
            Family.DIRICHLET: lambda: (b + 1,),
            Family.WISHART: lambda: (a + rows + 1, b),
            Family.INV_WISHART: lambda: (a - rows - 1, b),
        }
        return found[self]()


# The families are tried in these orders.
SCALAR_FAMILIES = (Family.BETA, Family.GAMMA, Family.INV_GAMMA, Family.NORMAL)
WHOLE_FAMILIES = {"simplex": (Family.DIRICHLET,), "cov_matrix": (Family.INV_WISHART, Family.WISHART)}


class Pair(NamedTuple):
    """`adds` takes the distribution's arguments, with the coefficient c in place of one that is c v^p.

    A normal term has `whiten` instead, which scales its residual to unit variance given the other arguments.
    """

    family: Family
    forms: Mapping[int, tuple[Form, ...]]  # of the arguments that may depend on v; the variate is number 0
    adds: Callable[..., tuple[Any, Any]] | None = None
    whiten: Callable[..., Any] | None = None
    outcome: Callable[[Any], Any] = lambda y: y  # what the mean is the mean of
    is_flat: bool = False  # it only limits v


class OneAt(NamedTuple):
    """A vector of zeros with a one at an index that counts from 1."""

    place: Any


def _function(name: str, module: str, staged: str = "") -> Callable[..., Any]:
    """A function of formulas, or of staged values. Its module is imported only if it is used."""

    def apply(*arguments: Any) -> Any:
        if hasattr(arguments[0], "apply"):
            return arguments[0].apply(name, *arguments[1:])
        return getattr(import_module(f"minippl.{module}"), staged or name)(*arguments)

    return apply


log_of = _function("log", "compiler.ir.ops")
inverse_of = _function("inverse", "library.linalg.cholesky", "inverse_spd")
root_of = _function("cholesky_decompose", "library.linalg.cholesky", "unchecked_cholesky")
solved = _function("mdivide_left_tri_low", "library.linalg.triangular", "solve_lower")
solved_transposed = _function("solve_transposed", "library.linalg.triangular")
times = _function("multiply", "library.linalg.products", "matmul")
outer_of = _function("outer", "library.linalg.products")


def rows_of(matrix: Any) -> Any:
    return matrix.apply("rows") if hasattr(matrix, "apply") else matrix.shape[0]
