"""One draw of an element, a vector or a matrix, with the log of the density that it was drawn from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.builder import known
from minippl.graph.parts import log_vague
from minippl.library import random
from minippl.library.elementary import LOG_SQRT_2PI, logit
from minippl.library.special.gamma import log_factorial
from minippl.library.truncation import log_mass_of, truncated_draw
from minippl.lowering.declarations import Leaf
from minippl.lowering.terms import Generator, Term, truncation_bounds

Draw = tuple[Any, Any]

# Vague priors have much of their mass beyond what a real can hold. Such draws are kept, at these extremes.
_TINY, _HUGE = 1e-300, 1e300
PLAIN_KINDS = ("int", "real", "vector", "row_vector", "matrix")
ELEMENTWISE_KINDS = (*PLAIN_KINDS, "ordered", "positive_ordered", "sum_to_zero_vector")
_STOCHASTIC_KINDS = ("simplex", "row_stochastic_matrix", "column_stochastic_matrix")
BOUNDED_KINDS = (*_STOCHASTIC_KINDS, "unit_vector", "corr_matrix", "cholesky_factor_corr")


def has_generator(term: Term) -> bool:
    if term.distribution is None:
        return term.generator is not None and not (term.has_lower or term.has_upper)
    return bool(term.distribution.draw or term.distribution.draw_like)


def fills(term: Term, leaf: Leaf) -> bool:
    """Whether draws from the term's distribution are of the parameter's kind."""
    if term.distribution is None:
        return leaf.declared.kind in PLAIN_KINDS
    if term.distribution.is_discrete and term.distribution.variate.rank:  # it draws only one total
        return False
    return leaf.declared.kind in (term.distribution.kinds or ELEMENTWISE_KINDS)


def from_statement(
    term: Term,
    arguments: Sequence[Any],
    lower: Any = None,
    upper: Any = None,
) -> Draw:
    """A draw of one instance of a term, within its own truncation and, if it has tails, these bounds."""
    if term.generator:
        return _from_user(term.generator, arguments)
    distribution = term.distribution
    (variate, *rest), cut_lower, cut_upper = truncation_bounds(term, arguments)
    with distribution.instances(rest, list(distribution.domains.values())[1:]) as instance:
        instance.check()
    if distribution.variate.rank:
        value = distribution.draw(*rest) if distribution.draw else distribution.draw_like(variate, *rest)
        for drawn, wanted in zip(value.shape, variate.shape, strict=True):
            message = f"{distribution.name}: the variate has size {{}}, but the arguments give size {{}}"
            builder.require(ops.eq(drawn, wanted), message, wanted, drawn, fatal=True)
        if distribution.variate.lower == 0 and not distribution.is_discrete:
            value = arrays.elementwise(ops.maximum, value, _TINY)
        value = arrays.stored(value)
        return value, distribution.log_density(value, *rest)
    least, greatest = distribution.limits(*rest)
    if distribution.log_cdf is None:
        lower = upper = None
    lower = _tighter(ops.maximum, _unless_met(lower, least, ops.le), cut_lower)
    upper = _tighter(ops.minimum, _unless_met(upper, greatest, lambda a, b: ops.le(b, a)), cut_upper)
    is_whole = lower is None and upper is None
    value = distribution.draw(*rest) if is_whole else truncated_draw(distribution, rest, lower, upper)
    if not distribution.is_discrete:
        value = _inside(value, _tighter(ops.maximum, lower, least), _tighter(ops.minimum, upper, greatest))
    return value, distribution.log_density(value, *rest) - log_mass_of(distribution, rest, lower, upper)


def _from_user(generator: Generator, arguments: Sequence[Any]) -> Draw:
    variate, *rest = arguments
    value = arrays.stored(generator.draw(*rest))
    for drawn, wanted in zip(getattr(value, "shape", ()), getattr(variate, "shape", ()), strict=True):
        message = "the variate has size {}, but its generator gives size {}"
        builder.require(ops.eq(drawn, wanted), message, wanted, drawn, fatal=True)
    return value, generator.log_density(value, *rest)


def _unless_met(bound: Any, limit: Any, is_looser: Any) -> Any:
    """None for a bound that plainly cuts nothing off."""
    if bound is None or limit is None:
        return bound
    return None if known(ops.real(bound) is ops.real(limit) or is_looser(bound, limit)) else bound


def _tighter(pick: Any, a: Any, b: Any) -> Any:
    return b if a is None else a if b is None else pick(a, b)


def _inside(x: Any, lower: Any, upper: Any) -> Any:
    """Off the ends of the support, where the density and the unconstrained value may be infinite."""
    for bound, sign, pick in ((lower, 1, ops.maximum), (upper, -1, ops.minimum)):
        end = -sign * _HUGE if bound is None else pick(ops.real(bound), -sign * _HUGE)
        x = pick(x, end + sign * ops.maximum(ops.absolute(end) * 2.0**-52, _TINY))
    return x


def flat(lower: Any, upper: Any, is_discrete: bool) -> Draw:
    width = upper - lower + is_discrete
    builder.require(width > 0, "the lower bound is {}, but the upper bound is {}", lower, upper)
    step = width * random.uniform()
    return lower + (ops.truncate(step) if is_discrete else step), -ops.log(width)


def vague(lower: Any, upper: Any) -> Draw:
    """A Cauchy draw, folded at a bound if one of the two is finite."""
    x = ops.libm("tan", math.pi * (random.uniform() - 0.5))
    has_lower, has_upper = ops.is_finite(lower), ops.is_finite(upper)
    value = ops.select(has_lower, lower + ops.absolute(x), ops.select(has_upper, upper - ops.absolute(x), x))
    return value, log_vague(x) + ops.select(has_lower | has_upper, math.log(2), 0.0)


def fill_bounded_kind(leaf: Leaf, x: Stored) -> Any:
    """Fill a vector or matrix of one of the `BOUNDED_KINDS`, and give the log density."""
    assert leaf.transform is not None
    kind = leaf.declared.kind
    free = arrays.empty(x.size if kind == "simplex" else leaf.transform.free_size(*x.shape))
    density = builder.cell("real", 0.0)
    with builder.loop(0, free.size) as i:
        if kind in ("simplex", "unit_vector"):
            free[i] = random.exponential() if kind == "simplex" else random.normal()
        else:
            share = random.uniform()
            free[i] = logit(share)
            builder.store(density, 0, ops.log(share * (1 - share)), adds=True)
    if kind == "simplex":
        x[:] = free / arrays.total(free)
        return log_factorial(x.size - 1)
    log_jacobian = leaf.transform.constrain(free, x)
    # Stan's transform gives the sphere the mass of a normal kernel.
    return -x.size * LOG_SQRT_2PI if kind == "unit_vector" else builder.load(density) - log_jacobian
