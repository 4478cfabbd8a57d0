"""For each distribution of BUGS that has tails: the mass of an interval, and the quantile function."""

from __future__ import annotations

import math
from typing import Any

from minippl.compiler.ir import ops
from minippl.compiler.ir.builder import require
from minippl.library import registry
from minippl.library.bugs import distributions  # noqa: F401
from minippl.library.bugs.table import SPELLINGS
from minippl.library.define import function
from minippl.library.distribution import Distribution
from minippl.library.truncation import log_mass_of, quantile
from minippl.library.univariate import binomial, bounded, counts, gamma, lifetimes, location_scale, normal  # noqa: F401


def _define(family: Distribution) -> None:
    domains = list(family.domains.values())[1:]
    point = "int" if family.is_discrete else "real"
    others = ", ".join("int" if "int" in each.signature else "real" for each in domains)

    def checked(arguments: tuple[Any, ...]) -> None:
        with family.instances(arguments, domains) as instance:
            instance.check()

    @function(f"({point}, {point}, {others}) -> real", name=f"bugs.mass.{family.name}")
    def mass(lower: Any, upper: Any, *arguments: Any) -> Any:
        checked(arguments)
        return log_mass_of(family, arguments, lower, upper)

    @function(f"(real, {others}) -> {point}", name=f"bugs.quantile.{family.name}")
    def inverse(p: Any, *arguments: Any) -> Any:
        assert family.log_cdf is not None
        checked(arguments)
        require((p >= 0) & (p <= 1), "the probability is {}, but must be between 0 and 1", p)
        y = quantile(family, tuple(map(_held, arguments)), _held(p))
        if family.is_discrete:
            return y
        # The root moves with p and the arguments so as to keep F(y) = p.
        excess, density = (
            ops.exp(family.log_cdf(y, *arguments)) - p,
            ops.exp(family.log_density(y, *arguments)),
        )
        return ops.with_partials(
            y, (excess, ops.select((density > 0) & (density < math.inf), -1 / density, 0.0))
        )


def _held(x: Any) -> Any:
    """With no derivative."""
    return ops.from_bits(ops.to_bits(x)) if x.type == "real" else x


for _name in sorted({each.name for each in SPELLINGS.values()}):
    for _definition in registry.defined(f"{_name}_lcdf"):
        _define(_definition.distribution)
