"""The terms of the log density, and what becomes of them. Subclass `Collector` to do something else."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, NamedTuple

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.builder import const
from minippl.compiler.ir.calls import leaves
from minippl.compiler.ir.nodes import INT, REAL, Buffer, Factor, Value
from minippl.frontend import tree

Role = Literal["prior", "likelihood", "neither", "jacobian"]
# The calls that were inlined on the way to a node, and then the node. A bare term's ends in None.
Site = tuple[tree.Node | None, ...]


class Cut(NamedTuple):
    """The truncation that a subtracted tail probability stands for. Two ends may come in either order."""

    ends: tuple[tree.Expression, ...]
    has_lower: bool
    has_upper: bool
    is_discrete: bool


class Label(NamedTuple):
    """What `graph/roles.py` found out about a site, for each later lowering to put in its terms."""

    role: Role = "neither"
    variable: str | None = None
    cut: Cut | None = None


class Generator(NamedTuple):
    """A user's `_rng`, and the density that it draws from. Both take staged arguments."""

    draw: Callable[..., Any]
    log_density: Callable[..., Any]


class Term(NamedTuple):
    """A statement, or one summand of a `target +=`, that adds to the log density."""

    node: tree.Node  # the call of the density, or else the expression that is added
    role: Role
    variable: str | None = (
        None  # the data, transformed data or parameter of which the variate is just some elements
    )
    distribution: Any = None  # of the library; None for a bare term or a user's density
    has_lower: bool = False  # truncation bounds follow the distribution's own arguments
    has_upper: bool = False
    within: Term | None = None  # the call of the user's density whose body this term is part of
    site: Site = ()
    generator: Generator | None = None  # only for a collector that draws


def truncation_bounds(term: Term, arguments: Sequence[Any]) -> tuple[Sequence[Any], Any, Any]:
    """The distribution's own arguments, and the lower and upper bound or None."""
    own = len(arguments) - term.has_lower - term.has_upper
    return (
        arguments[:own],
        arguments[own] if term.has_lower else None,
        arguments[-1] if term.has_upper else None,
    )


def _inside(y: Any, lower: Any, upper: Any) -> Any:
    holds = (True if lower is None else y >= lower) & (True if upper is None else y <= upper)
    return ops.select(holds, 0.0, -math.inf)


def truncation(y: Any, lower: Any, upper: Any, lcdf: Any, lccdf: Any, is_discrete: bool) -> Any:
    """What `T[lower, upper]` adds for one variate."""
    from minippl.library.truncation import log_mass

    return _inside(y, lower, upper) - log_mass(lcdf, lccdf, lower, upper, is_discrete)


def log_density(term: Term, arguments: Sequence[Any]) -> Any:
    """Of one instance of a built-in distribution whose arguments have been checked."""
    distribution = term.distribution
    own, lower, upper = truncation_bounds(term, arguments)
    value = ops.real(distribution.log_density(*own))
    if lower is None and upper is None:
        return value
    from minippl.library.truncation import log_mass_of

    return value + _inside(own[0], lower, upper) - log_mass_of(distribution, own[1:], lower, upper)


EVERY_ELEMENT = Buffer(INT, "skipped")  # in the place of a mask


def _unless_skipped(variate: Any) -> AbstractContextManager[Any]:
    """The elements of one variate are skipped together."""
    is_load = isinstance(variate, Value) and variate.op == "load"
    buffer = variate.data if is_load else getattr(variate, "buffer", None)
    if buffer is None or buffer.skipped is None:
        return nullcontext()
    mask, shift = buffer.skipped
    position = variate.args[0] if is_load else ops.select(variate.size > 0, variate.offset, 0)
    return builder.when(mask is not EVERY_ELEMENT and ops.eq(builder.load(mask, position + shift), 0))


class Collector:
    """Adds every term to the cell `target`, each instance under its own `Factor` mark."""

    follows_densities = False  # so that `held` is told of each one inside an expression
    draws = False  # so that terms come with generators, and with subtracted tails as truncation

    def __init__(self) -> None:
        self.target: Buffer = builder.cell(REAL, 0.0, "target")

    def add(self, term: Term, value: Any) -> None:
        """Take the value of one instance of a term."""
        builder.store(self.target, 0, value, adds=True)

    def bare(self, term: Term, value: Any) -> None:
        """Take a term that is just a number."""
        with builder.block() as body:
            self.add(term, value)
        builder.emit(Factor(term, [const(value)], body))

    def weighted(self, term: Term, weight: Any, value: Any) -> None:
        """Take a number, and the scalar that multiplies it or None."""
        self.bare(term, value if weight is None else weight * value)

    def held(self, term: Term, arguments: Sequence[Any], compute: Callable[[], Any]) -> Any:
        """Give the value of a density or tail, perhaps vectorised, that a bare term may come to hold."""
        return compute()

    def solved(self, node: tree.Call, arguments: Sequence[Any], solve: Callable[[], Any]) -> Any:
        """Give the result of a call that takes a function, such as an ODE solver's."""
        return solve()

    def enclosing(self, site: Site, condition: Value | None = None) -> AbstractContextManager[Any]:
        """The context of a statement that adds terms, or of a branch. It gives the condition to go by."""
        return nullcontext(condition)

    def density(self, term: Term, arguments: Sequence[Any]) -> None:
        """Take a call, perhaps vectorised, of a built-in distribution."""
        own = truncation_bounds(term, arguments)[0]
        with term.distribution.instances(own) as instance, _unless_skipped(instance.arguments[0]):
            ends = [arrays.element_of(each, [instance.index]) for each in arguments[len(own) :]]
            self.instance(term, [*instance.arguments, *ends], instance.check)

    def instance(self, term: Term, arguments: Sequence[Any], check: Callable[[], None]) -> None:
        with builder.block() as body:
            check()
            self.add(term, log_density(term, arguments))
        builder.emit(Factor(term, list(leaves(tuple(arguments))), body))

    def user_density(self, term: Term, arguments: Sequence[Any], lower_body: Callable[[], None]) -> None:
        """Take a call of a user's density. Its body hands over terms that are `within` this one."""
        lower_body()
