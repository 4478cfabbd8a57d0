"""The distributions of BUGS, each as one of the library's at other arguments.

A conversion works on the front end's expressions (`frontend/bugs/code.py`), through their operators.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from minippl.library.types import MATRIX

INFINITY = math.inf


class Argument(NamedTuple):
    """What each element of an argument may be."""

    rank: int = 0
    lower: float = -INFINITY
    upper: float = INFINITY
    is_strict: bool = False  # at the lower end
    is_whole: bool = False
    is_weights: bool = False  # it is divided by its sum

    @property
    def description(self) -> str:
        if self.upper < INFINITY:
            return "between 0 and 1"
        if self.is_whole:
            return "a whole number, 0 or more"
        return "finite" if self.lower < 0 else "positive" if self.is_strict else "0 or more"


_REAL, _RATE, _POSITIVE = Argument(), Argument(lower=0), Argument(lower=0, is_strict=True)
_PROBABILITY, _COUNT = Argument(lower=0, upper=1), Argument(lower=0, is_whole=True)
_VECTOR, _MATRIX = Argument(1), Argument(2)
_WEIGHTS, _POSITIVES = Argument(1, 0, is_weights=True), Argument(1, 0, is_strict=True)

# An end of the support: a number, the name of an argument, or a function of the first vector's length.
End = float | str | Callable[[Any], Any]


class Spelling(NamedTuple):
    name: str  # in the library; empty where the front end gives it its meaning
    arguments: dict[str, Argument]
    convert: Callable[..., Sequence[Any]] = lambda *arguments: arguments
    lower: End = -INFINITY
    upper: End = INFINITY
    is_discrete: bool = False
    rank: int = 0  # of the variate. Each axis is as long as the first argument that has any
    kind: str = ""  # the constrained type that an unknown has


def _spelling(
    name: str,
    convert: Callable[..., Sequence[Any]] | None = None,
    support: tuple[End, End] = (-INFINITY, INFINITY),
    is_discrete: bool = False,
    rank: int = 0,
    kind: str = "",
    **arguments: Argument,
) -> Spelling:
    named = {each.rstrip("_"): argument for each, argument in arguments.items()}
    return Spelling(name, named, convert or (lambda *given: given), *support, is_discrete, rank, kind)


def _sd(mu: Any, tau: Any) -> Sequence[Any]:
    return mu, tau.inverse_root()


def _scale(mu: Any, tau: Any) -> Sequence[Any]:
    return mu, 1 / tau


def _inverse(matrix: Any) -> Any:
    return matrix.call("inverse_spd", type=MATRIX)


_ABOVE_0 = (0, INFINITY)
_LOCATED: dict[str, Any] = {"mu": _REAL, "tau": _POSITIVE}
_NORMAL_VECTOR: dict[str, Any] = {"rank": 1, "mu": _VECTOR}
_ORDERED: dict[str, Any] = {
    "support": (1, lambda k: k + 1),
    "is_discrete": True,
    "mu": _REAL,
    "cuts": _VECTOR,
}

SPELLINGS = {
    "dbern": _spelling("bernoulli", None, (0, 1), True, p=_PROBABILITY),
    "dbin": _spelling("binomial", lambda p, n: (n, p), (0, "n"), True, p=_PROBABILITY, n=_COUNT),
    "dbetabin": _spelling(
        "beta_binomial", lambda a, b, n: (n, a, b), (0, "n"), True, a=_POSITIVE, b=_POSITIVE, n=_COUNT
    ),
    "dcat": _spelling("categorical", None, (1, lambda k: k), True, p=_WEIGHTS),
    "dhyper": _spelling("bugs.hyper", None, (0, "m1"), True, n1=_COUNT, n2=_COUNT, m1=_COUNT, psi=_POSITIVE),
    "dnegbin": _spelling("bugs.negbin", None, _ABOVE_0, True, p=_PROBABILITY, r=_POSITIVE),
    "dpois": _spelling("poisson", None, _ABOVE_0, True, lambda_=_RATE),
    "dordered.logit": _spelling("ordered_logistic", **_ORDERED),
    "dordered.probit": _spelling("ordered_probit", **_ORDERED),
    "dbeta": _spelling("beta", None, (0, 1), a=_POSITIVE, b=_POSITIVE),
    "dchisqr": _spelling("chi_square", None, _ABOVE_0, k=_POSITIVE),
    "dnchisqr": _spelling("bugs.nchisqr", None, _ABOVE_0, k=_POSITIVE, delta=_RATE),
    "ddexp": _spelling("double_exponential", _scale, **_LOCATED),
    "dexp": _spelling("exponential", None, _ABOVE_0, lambda_=_POSITIVE),
    "df": _spelling("bugs.f", lambda n, m: (n, m, n.like(1)), _ABOVE_0, n=_POSITIVE, m=_POSITIVE),
    "dgamma": _spelling("gamma", None, _ABOVE_0, r=_POSITIVE, lambda_=_POSITIVE),
    "dgen.gamma": _spelling("bugs.gen_gamma", None, _ABOVE_0, r=_POSITIVE, lambda_=_POSITIVE, b=_POSITIVE),
    "dscaled.gamma": _spelling(
        "bugs.f", lambda s, df: (df, df.like(1), s**-2), _ABOVE_0, s=_POSITIVE, df=_POSITIVE
    ),
    "dlnorm": _spelling("lognormal", _sd, _ABOVE_0, **_LOCATED),
    "dlogis": _spelling("logistic", _scale, **_LOCATED),
    "dnorm": _spelling("normal", _sd, **_LOCATED),
    "dnormmix": _spelling(
        "bugs.normmix", lambda mu, tau, p: (*_sd(mu, tau), p), mu=_VECTOR, tau=_POSITIVES, p=_WEIGHTS
    ),
    "dnt": _spelling("bugs.nt", lambda mu, tau, k: (k, *_sd(mu, tau)), **_LOCATED, k=_POSITIVE),
    "dpar": _spelling("pareto", lambda alpha, c: (c, alpha), ("c", INFINITY), alpha=_POSITIVE, c=_POSITIVE),
    "dt": _spelling("student_t", lambda mu, tau, k: (k, *_sd(mu, tau)), **_LOCATED, k=_POSITIVE),
    "dunif": _spelling("uniform", None, ("a", "b"), a=_REAL, b=_REAL),
    "dweib": _spelling("bugs.weib", None, _ABOVE_0, v=_POSITIVE, lambda_=_POSITIVE),
    "ddirch": _spelling("dirichlet", None, (0, 1), rank=1, kind="simplex", alpha=Argument(1, 0)),
    "dmulti": _spelling("multinomial", lambda p, n: (p,), (0, "n"), True, 1, p=_WEIGHTS, n=_COUNT),
    "dsample": _spelling("bugs.sample", lambda p, n: (p,), (0, 1), True, 1, p=_POSITIVES, n=_COUNT),
    "dmnorm": _spelling("multi_normal_prec", **_NORMAL_VECTOR, Omega=_MATRIX),
    "dmnorm.vcov": _spelling("multi_normal", **_NORMAL_VECTOR, Sigma=_MATRIX),
    "dmt": _spelling(
        "multi_student_t",
        lambda mu, omega, k: (k, mu, _inverse(omega)),
        **_NORMAL_VECTOR,
        Omega=_MATRIX,
        k=_POSITIVE,
    ),
    "dwish": _spelling(
        "wishart", lambda r, k: (k, _inverse(r)), rank=2, kind="cov_matrix", R=_MATRIX, k=_POSITIVE
    ),
    "dscaled.wishart": _spelling(
        "bugs.scaled_wishart", rank=2, kind="cov_matrix", s=_POSITIVES, df=_POSITIVE
    ),
    "dflat": _spelling(""),
    "dloglik": _spelling("", l=_REAL),
    # The front end turns these two into the third, which lists each pair of neighbours.
    "drw1": _spelling("", rank=1, tau=_POSITIVE, x=_VECTOR),
    "car.normal": _spelling("", rank=1, adj=_VECTOR, weights=_VECTOR, num=_VECTOR, tau=_POSITIVE),
    "pairs of": _spelling(
        "bugs.pairs",
        lambda areas, *rest: rest,
        rank=1,
        kind="sum_to_zero_vector",
        areas=_VECTOR,
        first=Argument(1, is_whole=True),
        second=Argument(1, is_whole=True),
        weights=_VECTOR,
        freedom=_REAL,
        tau=_POSITIVE,
    ),
}
_ALIASES = {
    "dbinom": "dbin",
    "dchisq": "dchisqr",
    "dnchisq": "dnchisqr",
    "dnbinom": "dnegbin",
    "dweibull": "dweib",
    "dggamma": "dgen.gamma",
    "gen.gamma": "dgen.gamma",
    "ddirich": "ddirch",
}
SPELLINGS |= {alias: SPELLINGS[name] for alias, name in _ALIASES.items()}

# Functions that may stand after a ~. Observed, they are constraints.
OBSERVABLE = ("dinterval", "dround", "dsum", "sum")
CERTAIN = "discrete_range"  # from a value to itself

REFUSED = (
    *("dgeom", "dgeom0", "dgev", "dgpar", "dmstate", "dpois.conv", "car.l1", "car.proper", "mv.car"),
    *("spatial.exp", "spatial.disc", "spatial.pred", "spatial.unipred"),
)

# Where the last argument is this function of something, the distribution that takes that instead.
_LINKED = {
    ("bernoulli", "inv_logit"): "bernoulli_logit",
    ("binomial", "inv_logit"): "binomial_logit",
    ("poisson", "exp"): "poisson_log",
}


def simplest(name: str, arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The same distribution as one who writes Stan would spell it. It may have no tails."""
    if name == "binomial" and arguments[0].literal == 1:
        name, arguments = "bernoulli", arguments[1:]
    if linked := _LINKED.get((name, arguments[-1].head)):
        return linked, [*arguments[:-1], *arguments[-1].operands]
    return name, arguments
