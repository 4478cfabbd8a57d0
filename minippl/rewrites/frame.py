"""What a rewrite gives: an equivalent model, which back-ends cannot tell from one that was written so."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from minippl.compiler.ir.arrays import Stored, empty
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.nodes import INT
from minippl.results.record import Record
from minippl.runtime.bound import Bound

# None where it does not apply. The same model and data must always give the same result.
Rewrite = Callable[[Bound], "Rewritten | None"]

_NO_UPDATES: Mapping[str, str] = {}


class Rewritten(Bound):
    """It has the unknowns and functions of `sampled`, and the draws and records of `original`.

    `line` tells the user what was done, and `updates` what became of each unknown that `sampled` lacks.
    A subclass may replace functions such as `gradient`. If its points are not those of `original`, it gives
    `draw_back`.
    """

    rewrite: Rewrite  # which made it, and makes it again in another process

    def __init__(
        self, original: Bound, sampled: Bound, line: str, updates: Mapping[str, str] = _NO_UPDATES
    ) -> None:
        self.share(sampled)
        self.original, self.line, self.updates = original, line, updates

    @property
    def draw_back(self) -> int | None:
        """The address of a closure `(u, z, original_u, original_z)`, which fills the last two."""
        return None

    @property
    def written(self) -> Bound:
        return self.original.written

    @property
    def unnarrowed(self) -> Bound | None:
        return self.original.unnarrowed

    @property
    def redrawn(self) -> frozenset[str]:
        return self.original.redrawn.union(self.updates)

    @property
    def compile_seconds(self) -> float:
        is_own = self.compiler.whole is not self.original.compiler.whole
        return self.original.compile_seconds + (self.compiler.seconds if is_own else 0.0)

    @property
    def generator(self) -> int:
        return self.original.generator if self.draw_back is None else self._generator.address

    @cached_property
    def _generator(self) -> Any:
        from minippl.conditionals.updates.steps import Step

        assert self.draw_back is not None
        original, passed = self.original, (np.empty(0), np.empty(0, np.int64)) * 2
        back = _Back(self.draw_back, original.generator, original.dim, original.discrete_dim)
        return Step(_generate, passed, back)

    def check_draws(self, draws: Mapping[str, np.ndarray]) -> list[str]:
        return self.original.check_draws(draws)

    def record(self, draws: Mapping[str, np.ndarray], **fields: Any) -> Record:
        return self.original.record(draws, **fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return apply, (self.rewrite, self.original)


class _Back(NamedTuple):
    draw_back: int
    generate: int
    dim: int
    discrete_dim: int


@kernel
def _generate(u: Stored, z: Stored, reals: Stored, ints: Stored, back: _Back) -> Any:
    original_u, original_z = empty(back.dim), empty(back.discrete_dim, type=INT)
    call_closure(back.draw_back, u, z, original_u, original_z)
    return call_closure(back.generate, original_u, original_z, reals, ints)


def apply(rewrite: Rewrite, model: Bound) -> Bound:
    """The rewritten model, or else the same one."""

    def make() -> Bound:
        found = rewrite(model)
        if found is None:
            return model
        found.rewrite = rewrite
        return found

    return model.once((rewrite, model), make)


def applied(model: Bound) -> Iterator[Rewritten]:
    """The rewrites that led to a model, the first one first."""
    if isinstance(model, Rewritten):
        yield from applied(model.original)
        yield model
