"""The way back from `table.py`: the library's distributions and functions as BUGS writes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

# Each takes a way to apply a function by name, the variate, and the library's arguments.
Restore = Callable[..., Sequence[Any]]


def _precision(apply: Any, y: Any, mu: Any, sd: Any, *rest: Any) -> Sequence[Any]:
    return mu, apply("inv_square", sd), *rest


def _rate(apply: Any, y: Any, mu: Any, scale: Any) -> Sequence[Any]:
    return mu, apply("inv", scale)


def _freedom_last(apply: Any, y: Any, k: Any, mu: Any, sd: Any) -> Sequence[Any]:
    return _precision(apply, y, mu, sd, k)


def _with_total(apply: Any, y: Any, p: Any) -> Sequence[Any]:
    return p, apply("sum", y)


# By the name in BUGS. The others keep their arguments.
RESTORED: dict[str, Restore] = {
    "dbin": lambda apply, y, n, p: (p, n),
    "dbetabin": lambda apply, y, n, a, b: (a, b, n),
    "dpar": lambda apply, y, c, alpha: (alpha, c),
    "df": lambda apply, y, n, m, scale: (n, m),
    "dscaled.gamma": lambda apply, y, df, one, scale: (apply("inv_sqrt", scale), df),
    "dmt": lambda apply, y, k, mu, sigma: (mu, apply("inverse", sigma), k),
    "dwish": lambda apply, y, k, sigma: (apply("inverse", sigma), k),
    **dict.fromkeys(("dnorm", "dlnorm", "dnormmix"), _precision),
    **dict.fromkeys(("ddexp", "dlogis"), _rate),
    **dict.fromkeys(("dt", "dnt"), _freedom_last),
    **dict.fromkeys(("dmulti", "dsample"), _with_total),
}

# Those that stand for another distribution, at this function of their last argument.
UNLINKED = {
    "bernoulli_logit": ("bernoulli", "inv_logit"),
    "binomial_logit": ("binomial", "inv_logit"),
    "poisson_log": ("poisson", "exp"),
}
USUAL = {"multi_normal": ("multi_normal_prec", "inverse")}  # the same, unless the model itself has the first

FUNCTIONS = {
    "inv_logit": "ilogit", "inv_cloglog": "icloglog", "Phi": "phi", "inv_Phi": "probit", "lgamma": "loggam",
    "dot_product": "inprod", "inverse_spd": "inverse", "fmax": "max", "fmin": "min",
}  # fmt: skip
# BUGS has no types.
RETYPINGS = ("to_vector", "to_row_vector", "to_matrix", "to_array_1d", "bugs.whole", "bugs.array")
