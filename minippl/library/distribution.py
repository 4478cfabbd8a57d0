"""What a distribution is. From one definition come its `_lpdf`, `_cdf`, `_lcdf`, `_lccdf` and `_rng`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from minippl.compiler.ir import arrays, builder, ops
from minippl.compiler.ir.arrays import Array
from minippl.compiler.ir.kernel import kernel
from minippl.library.conjugacy import AFFINE, Family, Form, Pair, Power
from minippl.library.define import require_same_size
from minippl.library.location import LocationScale, ScaleForm
from minippl.library.registry import Definition, Signature, define

Staged = Callable[..., Any]
_SINGULAR = {"reals": "real", "ints": "int", "vectors": "vector|row_vector"}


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
FINITE_NON_NEGATIVE = Domain("reals", lambda x: (x >= 0) & (x < math.inf), "0 or more, and finite", lower=0)
ABOVE_ZERO = ANY._replace(lower=0)  # a variate whose density is 0 elsewhere, which is no error
PROBABILITY = Domain("reals", lambda x: (x >= 0) & (x <= 1), "between 0 and 1", 0, 1)
PROPORTION = Domain("reals", lambda x: (x > 0) & (x < 1), "strictly between 0 and 1", 0, 1)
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
        self.log_density = log_density
        self.domains = {name.rstrip("_"): domain for name, domain in domains.items()}
        self._require_together: Staged | None = None
        self.variate = next(iter(domains.values()))
        self.is_discrete = "int" in self.variate.signature
        self.log_cdf: Staged | None = None
        self.log_ccdf: Staged | None = None
        self.draw: Staged | None = None
        self.mean: Staged | None = None  # of the arguments after the variate; NaN where there is none
        self.period: float | None = None  # of a circular variate
        # Where the arguments do not fix a draw's size or total: takes a variate that does, and then them.
        self.draw_like: Staged | None = None
        # The least and greatest value of the variate, given the other arguments; None is no limit.
        self.limits: Staged = lambda *_: tuple(
            None if math.isinf(each) else each for each in (self.variate.lower, self.variate.upper)
        )
        self.has_moving_limits = False
        # Takes the arguments and two bounds, where there is a better way than to invert the tails.
        self.draw_between: Staged | None = None
        self.location_scale: LocationScale | None = None
        self.is_standard = False  # it has a location of 0 and a scale of 1, and takes neither
        self.pairs: list[Pair] = []  # its conjugate roles
        self.kinds: tuple[str, ...] = ()  # the constrained types that its draws fill, if it needs one
        self.narrower_kinds: tuple[str, ...] = ()  # those that fill only a part of its support
        self.is_nominal = False  # whether its values only name categories, in no order
        self.allows_partly_missing = False  # whether some elements of one vector variate may be missing
        suffix = "_lpmf" if self.is_discrete else "_lpdf"
        self.log_total = self._define_sum(suffix, log_density, list(domains.values()))

    def support(self, limits: Staged) -> Staged:
        """Give `limits`, where they depend on the other arguments."""
        self.limits, self.has_moving_limits = limits, True
        return limits

    def located(
        self,
        location: int,
        scale: int,
        form: ScaleForm = "sd",
        standard: Staged | None = None,
        is_normal: bool = False,
        is_log: bool = False,
    ) -> None:
        """Give the places of its location and scale. By default the standard form has 0 and 1 there."""

        def at_origin(*arguments: Any) -> tuple[Distribution, Sequence[Any]]:
            return self, [{location: 0.0, scale: 1.0}.get(at, each) for at, each in enumerate(arguments, 1)]

        facts = LocationScale(location, scale, form, standard or at_origin, is_normal, is_log)
        self.location_scale = facts
        if is_normal and not is_log:
            self.mean = lambda *arguments: arguments[location - 1]
        if is_normal:
            forms = dict.fromkeys((location,) if is_log else (0, location), (AFFINE,))
            self.pairs.append(Pair(Family.NORMAL, forms, whiten=facts.whiten, outcome=facts.outcome))

    def conjugate(self, family: Family, at: int, forms: tuple[Form, ...], adds: Staged) -> None:
        """Give what it adds to a conditional of v, where argument number `at` has one of these forms."""
        self.pairs.append(Pair(family, {at: forms}, adds))

    def conjugate_power(self, at: int, power: float, adds: Staged) -> None:
        """The same for a gamma conditional and the form c v^power. The inverse power gives inv_gamma."""
        self.conjugate(Family.GAMMA, at, (Power(power),), adds)
        self.conjugate(Family.INV_GAMMA, at, (Power(-power),), adds)

    def requires(self, function: Staged) -> Staged:
        """Give the checks that involve several of the arguments after the variate."""
        self._require_together = kernel(function)
        return self._require_together

    def tails(self, function: Staged) -> Staged:
        """Give log P(Y > y) or log P(Y <= y), as a kernel of `is_upper` and then the density's arguments.

        It is asked only where the limits of the support do not settle the answer.
        """
        tail = self.tail = kernel(function)
        self.log_cdf, self.log_ccdf = (partial(_within_limits, self, tail, side) for side in (False, True))
        domains = [INTEGER if self.is_discrete else ANY, *list(self.domains.values())[1:]]
        self._define_sum("_lccdf", self.log_ccdf, domains)
        log_product = self._define_sum("_lcdf", self.log_cdf, domains)
        self._define("_cdf", [_signature(domains)], lambda *arguments: ops.exp(log_product(*arguments)))
        return tail

    def rng(self, function: Staged, signatures: Sequence[Signature] = ()) -> Staged:
        """Give one draw. Where the arguments do not fix its size, as in `lkj_corr_rng`, define a function."""
        self.draw = kernel(function)
        self._define("_rng", signatures or self._rng_signatures(), self.draws)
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
                if self._require_together:
                    self._require_together(*picked[len(picked) + 1 - len(self.domains) :])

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

    def _rng_signatures(self) -> list[str]:
        """For one draw and then, as the first that fits is taken, for an array of them."""
        domains, rank = list(self.domains.values())[1:], self.variate.rank
        dims, base = (rank, "int") if self.is_discrete else (0, ("real", "vector", "matrix")[rank])
        one, many = (f"array[{',' * (count - 1)}] {base}" if count else base for count in (dims, dims + 1))
        single = [_single(each) for each in domains]
        return [_signature(single, one), *([_signature(domains, many)] if single != domains else [])]

    def _define(self, suffix: str, signatures: Sequence[Signature], build: Staged) -> None:
        define(Definition(self.name + suffix, tuple(signatures), build, self.module, distribution=self))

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

        self._define(suffix, [_signature(domains)], build)
        return build


def _signature(domains: Sequence[Domain], result: str = "real") -> str:
    return f"({', '.join(each.signature for each in domains)}) -> {result}"


def _single(domain: Domain) -> Domain:
    """The domain, less the types that hold a value for each instance."""

    def rank(name: str) -> int:
        return name.count("[") + name.count(",") + name.count("vector") + 2 * name.count("matrix")

    names = (_SINGULAR.get(each, each) for each in domain.signature.split("|"))
    return domain._replace(
        signature="|".join(each for each in names if rank(each.split("|")[0]) <= domain.rank)
    )


@kernel
def _within_limits(self: Distribution, tail: Staged, is_upper: bool, y: Any, *arguments: Any) -> float:
    lower, upper = self.limits(*arguments)
    lower, upper = -math.inf if lower is None else lower, math.inf if upper is None else upper
    is_below = y < lower if self.is_discrete else y <= lower
    if is_below or y >= upper:
        value = ops.select(is_below == is_upper, 0.0, -math.inf)
    else:
        value = tail(is_upper, y, *arguments)
    return value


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


def reparameterised(base: Distribution, **domains: Domain) -> Callable[[Staged], Distribution]:
    """Define a univariate distribution by a staged function from its arguments to those of `base`."""

    def enter(convert: Staged) -> Distribution:
        def log_density(y: Any, *arguments: Any) -> Any:
            return base.log_density(y, *convert(*arguments))

        def tail(is_upper: bool, y: Any, *arguments: Any) -> Any:
            return base.tail(is_upper, y, *convert(*arguments))

        def draw(*arguments: Any) -> Any:
            return base.draw(*convert(*arguments))  # type: ignore[misc]

        log_density.__name__, log_density.__module__ = convert.__name__, convert.__module__
        derived = Distribution(log_density, domains)
        derived.tails(tail)
        derived.rng(draw)
        derived.mean = lambda *arguments: base.mean(*convert(*arguments))  # type: ignore[misc]
        return derived

    return enter


class Composed:
    """A distribution that is another at transformed arguments, as `poisson_log_glm` is `poisson_log`."""

    def __init__(self, rewrite: Staged, base: Distribution, signatures: Sequence[Signature]) -> None:
        self.name, self.base, self._rewrite = rewrite.__name__, base, rewrite
        self.is_discrete, self.variate = base.is_discrete, base.variate
        suffix = "_lpmf" if base.is_discrete else "_lpdf"

        def build(*arguments: Any) -> Any:
            return base.log_total(*rewrite(*arguments))

        define(
            Definition(self.name + suffix, tuple(signatures), build, rewrite.__module__, distribution=self)
        )

    def resolve(self, arguments: Sequence[Any]) -> tuple[Distribution, Sequence[Any]]:
        return self.base, self._rewrite(*arguments)


def composed(base: Distribution, *signatures: Signature) -> Callable[[Staged], Composed]:
    """Define a distribution by a staged function from its arguments to those of `base`."""
    return lambda rewrite: Composed(rewrite, base, signatures)
