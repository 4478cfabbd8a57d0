"""Finding a point from which a chain can start."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.errors import MinipplError
from minippl.inference.threads import check
from minippl.runtime.points import given_values

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

Point = tuple[np.ndarray, np.ndarray]

UNBOUNDED = 2**31 - 1  # an int's bound this far from zero is no bound
_ATTEMPTS = 400
_PLAIN_ATTEMPTS = 20
_RADII = (2.0, 0.1, 5.0, 2.0, 10.0, 20.0)
_PRIOR_DRAWS = 8
_VAGUE_SPREAD = 100.0  # on the unconstrained scale


def find_start(
    model: Bound, workspace: Workspace, init: Mapping[str, Any] | None = None, gradient: bool = False
) -> Point:
    """A point of positive density, and with a finite gradient if asked. Call it off the main thread."""
    search = _Search(model, workspace, init, gradient)
    # The prior takes a while to compile. That pays where labels would lead guesses into a minor mode.
    sources = (
        [search.from_prior, search.given_reals, search.guesses]
        if model.discrete_dim
        else [search.guesses, search.from_prior]
    )
    for source in [*sources, search.repaired]:
        for point in source():
            if search.log_density(point) > -math.inf:
                return search.informed(point)
    raise model.why_impossible(*next(search.guesses()))


def furthest_start(model: Bound) -> float:
    """As a multiple of the usual. Far out an ODE turns stiff, and one gradient can outlast a whole fit."""
    return 1.0 if model.lowered.places.inlining.solves_odes else math.inf


def any_point(model: Bound, workspace: Workspace) -> Point | None:
    """For an analysis that needs a point of positive density, and can do without one."""
    try:
        return find_start(model, workspace)
    except (MinipplError, KeyboardInterrupt):  # a chain's own search will report it
        return None


class _Search:
    def __init__(
        self, model: Bound, workspace: Workspace, init: Mapping[str, Any] | None, gradient: bool
    ) -> None:
        self._model, self._workspace = model, workspace
        self._init = init
        self._gradient = np.empty(self._model.dim) if gradient else None
        self._random = random.Random(workspace.random_state.tobytes())  # numpy.random is slow to import

    def log_density(self, point: Point) -> float:
        if self._gradient is None:
            value = self._model.density(self._workspace, *point)
        else:
            value = self._model.gradient(self._workspace, *point, self._gradient)
        check(self._model, self._workspace)
        is_usable = math.isfinite(value) and (self._gradient is None or np.isfinite(self._gradient).all())
        return value if is_usable else -math.inf

    def from_prior(self) -> Iterator[Point]:
        """The best of a few draws of the prior. Coordinates that it leaves vague are near zero instead."""
        if self._model.prior_draw is None:
            return
        u = np.zeros((_PRIOR_DRAWS, self._model.dim))
        z = np.zeros((_PRIOR_DRAWS, self._model.discrete_dim), np.int64)
        for point in zip(u, z, strict=True):
            self._model.prior_draw(self._workspace, *point)
            check(self._model, self._workspace)
        with np.errstate(all="ignore"):
            is_vague = ~(np.ptp(u, axis=0) < _VAGUE_SPREAD)
        z = np.clip(z, self._model.discrete_lower, self._model.discrete_upper)
        u = np.where(is_vague, [self._reals(2.0) for _ in u], u)
        yield max(map(self._with_init, u, z), key=self.log_density)

    def given_reals(self) -> Iterator[Point]:
        """Guesses whose ints are drawn exactly from their conditional, as far as they can be eliminated."""
        from minippl.rewrites.eliminate.plan import eliminate

        found = eliminate(self._model).model
        for u, z in islice(self.guesses(), 2 * _PLAIN_ATTEMPTS) if found else ():
            found.redraw(self._workspace, u, z)  # type: ignore[union-attr]
            check(self._model, self._workspace)
            yield self._with_init(u, z)

    def guesses(self) -> Iterator[Point]:
        """Points near zero at first, then ever more varied ones."""
        for attempt in range(_ATTEMPTS):
            radius = 2.0 if attempt < _PLAIN_ATTEMPTS else _RADII[attempt % len(_RADII)]
            yield self._with_init(self._reals(radius), self._ints(attempt))

    def repaired(self) -> Iterator[Point]:
        """Values that the user gave are put back afterwards, in case that their bounds have moved."""
        from minippl.inference.repair import repaired

        guesses = [*self.from_prior(), *islice(self.guesses(), 2 * _PLAIN_ATTEMPTS)]
        yield self._with_init(*repaired(self._model, self._workspace, guesses, self._is_given()))

    def informed(self, point: Point) -> Point:
        """With its counts near what the data suggest."""
        model, (u, z) = self._model, point
        is_count = (model.discrete_upper >= UNBOUNDED) & ~self._is_given()[: len(z)]
        if not (model.dim and is_count.any()):
            return point
        from minippl.inference.informed import inform

        inform(model, self._workspace, u, moved := z.copy(), is_count)
        return (u, moved) if self.log_density((u, moved)) > -math.inf else point

    def _is_given(self) -> np.ndarray:
        """For z and then u. What the user gave comes out the same from any guess."""
        model = self._model
        if not self._init:
            return np.zeros(model.discrete_dim + model.dim, bool)
        z = self._ints(0)
        first, second = (self._with_init(self._reals(2.0), z)[0] for _ in range(2))
        return np.concatenate([~np.isnan(given_values(model, self._init)[1]), first == second])

    def _with_init(self, u: np.ndarray, z: np.ndarray) -> Point:
        return self._model.start_from(self._init, u, z) if self._init else (u, z)

    def _uniform(self, count: int) -> np.ndarray:
        return (np.frombuffer(self._random.randbytes(4 * count), "<u4") + 0.5) / 2**32

    def _reals(self, radius: float) -> np.ndarray:
        return radius * (2 * self._uniform(self._model.dim) - 1)

    def _ints(self, attempt: int) -> np.ndarray:
        """Each variable is spread over its range, or else wholly at one end or one value.

        When one wrong element in a thousand is fatal, only the latter succeed: every site occupied, every
        total large. An open range widens with the attempts.
        """
        lower, upper = self._model.discrete_lower, self._model.discrete_upper
        if not lower.size:
            return np.empty(0, np.int64)
        reach = int(2 ** min(2 + attempt / 10, 24))
        low = np.where(lower > -UNBOUNDED, lower, np.minimum(upper, 0) - reach)
        high = np.where(upper < UNBOUNDED, upper, np.maximum(lower, 0) + reach)
        share = self._uniform(lower.size)
        for unknown in self._model.unknowns:
            if unknown.is_discrete and attempt > 2:
                part, common = share[unknown.values], self._random.random()
                part[:] = self._random.choice([part, np.sort(part), 0.0, 1.0, 1.0, common, (1 + common) / 2])
        return np.minimum(low + (share * (high - low + 1)).astype(np.int64), high)
