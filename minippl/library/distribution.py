"""What a distribution is. From one definition come its `_lpdf`, `_cdf`, `_lcdf`, `_lccdf` and `_rng`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from minippl.ir import arrays, builder, ops
from minippl.ir.arrays import Array
from minippl.ir.kernel import kernel
from minippl.library.define import require_same_size
from minippl.library.registry import Definition, Signature, define, lookup

Staged = Callable[..., Any]


class Domain(NamedTuple):
    """What an argument may be. One that has more axes than `rank` holds a value for each instance."""

    signature: str
    holds: Staged | None = None  # a value for which this is false rejects the point
    description: str = ""
    lower: float = -math.inf
    upper: float = math.inf
    rank: int = 0


ANY = Domain("reals", lambda x: ops.eq(x, x), "a number")
FINITE = Domain("reals", ops.is_finite, "finite")
POSITIVE = Domain("reals", lambda x: (x > 0) & (x < math.inf), "positive and finite", lower=0)
NON_NEGATIVE = Domain("reals", lambda x: x >= 0, "0 or more", lower=0)
PROBABILITY = Domain("reals", lambda x: (x >= 0) & (x <= 1), "between 0 and 1", 0, 1)
INTEGER = Domain("ints")
COUNT = Domain("ints", lambda n: n >= 0, "0 or more", lower=0)
BINARY = Domain("ints", lambda n: (n >= 0) & (n <= 1), "0 or 1", 0, 1)


class Instance(NamedTuple):
    """One term of a vectorised call: its arguments, and its position if there are several."""

    arguments: list[Any]
    index: Any
    check: Callable[[], None]  # emits the checks of the arguments' domains


class Distribution:
    """The kernels take one instance's arguments, already checked against their domains.

    `log_density` is normalised. Written as a sum, its terms are hoisted one by one where they can be.
    """

    def __init__(self, log_density: Staged, domains: dict[str, Domain]) -> None:
        self.name, self.module = log_density.__name__.rstrip("_"), log_density.__module__
        self.log_density, self.domains = log_density, domains
        self.variate = next(iter(domains.values()))
        self.is_discrete = "int" in self.variate.signature
        self.log_cdf: Staged | None = None
        self.log_ccdf: Staged | None = None
        self.draw: Staged | None = None
        # The least and greatest value of the variate, given the other arguments; None is no limit.
        self.limits: Staged = lambda *_: tuple(
            None if math.isinf(each) else each for each in (self.variate.lower, self.variate.upper)
        )
        self._define_sum("_lpmf" if self.is_discrete else "_lpdf", log_density, list(domains.values()))

    def support(self, limits: Staged) -> Staged:
        """Give `limits`, where they depend on the other arguments."""
        self.limits = limits
        return limits

    def lcdf(self, function: Staged) -> Staged:
        """Give log P(Y <= y). It must accept any variate, also one outside the support."""
        self.log_cdf = kernel(function)
        log_product = self._define_sum("_lcdf", self.log_cdf, self._tail_domains())
        self._define("_cdf", self._signature(self._tail_domains()), lambda *args: ops.exp(log_product(*args)))
        return self.log_cdf

    def lccdf(self, function: Staged) -> Staged:
        """Give log P(Y > y). It must accept any variate, also one outside the support."""
        self.log_ccdf = kernel(function)
        self._define_sum("_lccdf", self.log_ccdf, self._tail_domains())
        return self.log_ccdf

    def rng(self, function: Staged, signatures: Sequence[Signature] = ()) -> Staged:
        """Give one draw. Where the arguments do not fix its size, as in `lkj_corr_rng`, define a function."""
        self.draw = kernel(function)
        for signature in signatures or [self._rng_signature]:
            self._define("_rng", signature, self.draws)
        return self.draw

    def resolve(self, arguments: Sequence[Any]) -> tuple[Distribution, Sequence[Any]]:
        return self, arguments

    @contextmanager
    def instances(
        self, arguments: Sequence[Any], domains: Sequence[Domain] | None = None
    ) -> Iterator[Instance]:
        """Loop over the instances of a call. Without `domains`, the arguments start with the variate."""
        domains = list(self.domains.values()) if domains is None else domains
        names = list(self.domains)[len(self.domains) - len(domains) :]
        repeats = [_repeats(each, domain) for each, domain in zip(arguments, domains, strict=True)]
        # What every instance reads whole is computed once.
        arguments = [
            each if many else arrays.stored(each) for each, many in zip(arguments, repeats, strict=True)
        ]
        sizes = [each.shape[0] for each, many in zip(arguments, repeats, strict=True) if many]
        for size in sizes[1:]:
            require_same_size(self.name, sizes[0], size)
        with ExitStack() as stack:
            index = stack.enter_context(builder.loop(0, sizes[0])) if sizes else None
            picked = [
                arrays.stored(each[index]) if many else each
                for each, many in zip(arguments, repeats, strict=True)
            ]

            def check() -> None:
                for name, domain, value, many in zip(names, domains, picked, repeats, strict=True):
                    _require_in(domain, f"{self.name}: {name}", value, index if many else None)

            yield Instance(picked, index, check)

    def draws(self, *arguments: Any) -> Any:
        """One draw, or an array with one for each instance."""
        assert self.draw is not None
        domains = list(self.domains.values())[1:]
        sizes = [
            each.shape[0] for each, domain in zip(arguments, domains, strict=True) if _repeats(each, domain)
        ]
        element_shape = self._shape_of_draw(arguments, domains)
        kind = "int" if self.is_discrete else "real"
        result = arrays.empty(sizes[0], *element_shape, type=kind) if sizes else None
        with self.instances(arguments, domains) as instance:
            instance.check()
            value = arrays.stored(self.draw(*instance.arguments))
            if result is not None:
                result[instance.index] = value
        return value if result is None else result

    def _shape_of_draw(self, arguments: Sequence[Any], domains: Sequence[Domain]) -> tuple[Any, ...]:
        """A multivariate draw has the shape of the first argument of its rank."""
        rank = self.variate.rank
        alike = (
            each.shape[-rank:] for each, domain in zip(arguments, domains, strict=True) if domain.rank == rank
        )
        return next(alike, ()) if rank else ()

    def _rng_signature(self, types: Sequence[Any]) -> Any:
        from minippl.syntax.types import Type
        from minippl.typecheck.signatures import match

        domains = list(self.domains.values())[1:]
        found = match(self._signature(domains), types)
        if found is None:
            return None
        many = any(each.rank > domain.rank for each, domain in zip(types, domains, strict=True))
        one = (
            Type("int", self.variate.rank)
            if self.is_discrete
            else Type(("real", "vector", "matrix")[self.variate.rank])
        )
        return found[0], one.array(int(many))

    def _tail_domains(self) -> list[Domain]:
        return [INTEGER if self.is_discrete else ANY, *list(self.domains.values())[1:]]

    def _signature(self, domains: Sequence[Domain]) -> str:
        return f"({', '.join(each.signature for each in domains)}) -> real"

    def _define(self, suffix: str, signature: Signature, build: Staged) -> None:
        define(Definition(self.name + suffix, (signature,), build, self.module, distribution=self))

    def _define_sum(self, suffix: str, term: Staged, domains: Sequence[Domain]) -> Staged:
        def build(*arguments: Any) -> Any:
            many = any(map(_repeats, arguments, domains))
            result = builder.cell("real", 0.0) if many else None
            with self.instances(arguments, domains) as instance:
                instance.check()
                value = ops.real(term(*instance.arguments))
                if result:
                    builder.store(result, 0, value, adds=True)
            return builder.load(result) if result else value

        self._define(suffix, self._signature(domains), build)
        return build


def _repeats(argument: Any, domain: Domain) -> bool:
    return isinstance(argument, Array) and argument.ndim > domain.rank


def _require_in(domain: Domain, name: str, value: Any, index: Any) -> None:
    if domain.holds is None:
        return
    subject, position = (name, []) if index is None else (name + "[{}]", [index + 1])
    if isinstance(value, Array):
        builder.require(domain.holds(value), f"{subject} must be {domain.description}", *position)
    else:
        builder.require(
            domain.holds(value), f"{subject} is {{}}, but must be {domain.description}", *position, value
        )


def distribution(**domains: Domain) -> Callable[[Staged], Distribution]:
    """Define a distribution by its log density, a kernel, and the domain of each argument, variate first."""
    return lambda log_density: Distribution(kernel(log_density), domains)


class Composed:
    """A distribution that is another at transformed arguments, as `poisson_log_glm` is `poisson_log`."""

    def __init__(self, rewrite: Staged, base: Distribution, signatures: Sequence[Signature]) -> None:
        self.name, self.base, self._rewrite = rewrite.__name__, base, rewrite
        self.is_discrete, self.variate = base.is_discrete, base.variate
        suffix = "_lpmf" if base.is_discrete else "_lpdf"

        def build(*arguments: Any) -> Any:
            return lookup(base.name + suffix)[0].build(*rewrite(*arguments))

        define(
            Definition(self.name + suffix, tuple(signatures), build, rewrite.__module__, distribution=self)
        )

    def resolve(self, arguments: Sequence[Any]) -> tuple[Distribution, Sequence[Any]]:
        return self.base, self._rewrite(*arguments)


def composed(base: Distribution, *signatures: Signature) -> Callable[[Staged], Composed]:
    """Define a distribution by a staged function from its arguments to those of `base`."""
    return lambda rewrite: Composed(rewrite, base, signatures)
