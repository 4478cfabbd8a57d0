"""A plan's updates, tied to the state of one chain, and the kernel that runs them all in turn."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.compiler.ir.arrays import Stored
from minippl.compiler.ir.calls import call_closure
from minippl.compiler.ir.kernel import kernel
from minippl.compiler.ir.ops import select
from minippl.conditionals import statistics
from minippl.conditionals.plan import Update, dependence_for, graph_for, has_one_range, statements_of
from minippl.conditionals.scores import scores
from minippl.conditionals.updates.steps import Site, Step
from minippl.errors import InferenceError
from minippl.library import random

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

SCANS = ("fixed", "random")
_DONE, _WARMUP, _FAULT = range(3)
_FIRST_WIDTH, _LEAST_GAIN = 2.0, 0.02
_FEWEST_UNIFORM = 32  # units, for a score function of their own to be worth compiling
_WIDE_RANGE, _MANY_COUNTS = 48, 4
_GAIN = (0.0,)  # what every step is passed


class Steps(NamedTuple):
    addresses: Any
    order: Any
    is_random: Any
    counts: Any  # the sweeps made, those of warm-up, and 1 + the step that failed


@kernel
def sweep_once(steps: Steps) -> int:
    """The result is 0 if a step rejected."""
    done, order = steps.counts[_DONE], steps.order
    gain = select(done < steps.counts[_WARMUP], max(1 / (done + 2), _LEAST_GAIN), 0.0)
    steps.counts[_DONE] = done + 1
    for i in range(len(order)):
        if steps.is_random:
            j = i + int(random.uniform() * (len(order) - i))
            order[i], order[j] = order[j], order[i]
        address = steps.addresses[order[i]]
        if address != 0 and call_closure(address, gain) == -math.inf:
            steps.counts[_FAULT] = 1 + order[i]
            return 0
    return 1


class Block(NamedTuple):
    """A closure `(x, z)` that draws some ints together, and the unknowns that need no other update."""

    address: int
    names: list[str]


@kernel
def _draw_block(_: float, address: int, x: Stored, z: Stored) -> None:
    call_closure(address, x, z)


def as_swept(bound: Bound, update: Update) -> Update:
    """A slice of many wide counts takes a few passes, where enumeration would take one for each value."""
    most = (update.upper - update.lower).max(initial=0) + 1 if update.kind == "enumeration" else 0
    if most < _WIDE_RANGE or update.shape[0] < _MANY_COUNTS:
        return update
    priors = [each.term.distribution for each in statements_of(bound, update.part.name)]
    arguments = [[each.signature for each in prior.domains.values()] if prior else [] for prior in priors]
    if not arguments or not all("reals" in each for each in arguments):  # labels have no order
        return update
    return update._replace(kind="slice", reason=f"{update.part.name} has {most:,} possible values")


class Sweep:
    """It changes `x` and `z` in place, and they must have a positive density.

    The last `spare` of the steps' addresses are 0, for steps that never reject to be put there later.
    """

    def __init__(
        self,
        bound: Bound,
        updates: Iterable[Update],
        x: np.ndarray,
        z: np.ndarray,
        warmup: int,
        scan: str = "fixed",
        spare: int = 0,
        blocks: Sequence[Block | None] = (),
    ) -> None:
        self.bound, self.x, self.z = bound, x, z
        self.widths: list[np.ndarray] = []
        self.direction = np.zeros(max(len(x), 1))
        self._updates = [
            each for each in updates if math.prod(each.shape) and each.block[:1] in ((), (each.part.name,))
        ]
        drawn = {name for each in blocks if each for name in each.names}
        self._updates = [as_swept(bound, each) for each in self._updates if each.part.name not in drawn]
        self._steps = [self.step(each) for each in self._updates]
        self._steps += [Step(_draw_block, _GAIN, each.address, x, z) for each in blocks if each]
        addresses = np.array([each.address for each in self._steps] + [0] * spare, np.int64)
        counts = np.array([0, warmup, 0], np.int64)
        self.steps = Steps(addresses, np.arange(len(addresses)), int(scan == "random"), counts)

    @property
    def warmup_left(self) -> int:
        return max(0, int(self.steps.counts[_WARMUP] - self.steps.counts[_DONE]))

    def state(self) -> list[np.ndarray]:
        return [self.x, self.z, self.steps.order, self.steps.counts, *self.widths]

    def raise_if_failed(self) -> None:
        if fault := self.steps.counts[_FAULT]:
            part = self._updates[fault - 1].part
            raise InferenceError(
                f"the conditional of `{part.name}` is improper, or too extreme to draw from",
                part.leaf.declared.span,
                hint="Give it a proper prior.",
            )

    def site(self, update: Update) -> Site:
        """Units of a negative colour stay as they are."""
        part, order = update.part, np.argsort(update.colours, kind="stable")
        members = order[update.colours[order] >= 0]
        starts = np.append(np.unique(update.colours[members], return_index=True)[1], len(members))
        values = (self.z if part.is_discrete else self.x)[part.values].reshape(update.shape)
        return Site(self.x, self.z, values, update.lower, update.upper, members, starts)

    def step(self, update: Update, *options: Any) -> Step:
        """An enumeration or a slice may be given another score function, and a slice its widths."""
        step: Step = getattr(self, f"_{update.kind}")(update, self.site(update), *options)
        return step

    def _address(self, build: Any, *options: Any) -> int:
        return self.bound.closure(build, *options).address

    def _exact(self, update: Update, site: Site) -> Step:
        name, shape = update.part.name, update.shape
        if len(shape) > 1:
            from minippl.conditionals.updates.wholes import draw_wholes

            gather = self._address(statistics.whole_statistics, name)
            return Step(draw_wholes, _GAIN, update.family, gather, site, np.zeros(shape), np.zeros(shape))
        from minippl.conditionals.updates.exact import draw_elements

        gather, moves = (
            self._address(statistics.element_statistics, name),
            self.direction[update.part.values],
        )
        return Step(
            draw_elements, _GAIN, update.family, gather, site, np.zeros((4, *shape)), (self.direction, moves)
        )

    def _block(self, update: Update, _: Site) -> Step:
        from minippl.conditionals.updates.block import draw_block

        return Step(draw_block, _GAIN, *self.block_arguments(update.block))

    def block_arguments(self, names: tuple[str, ...]) -> tuple[Any, ...]:
        parts = [each.values for each in self.bound.unknowns if each.name in names]
        places = np.concatenate([np.arange(each.start, each.stop) for each in parts])
        return self._address(statistics.residuals, names), self.x, self.z, places, self.direction

    def _enumeration(self, update: Update, site: Site, score: int = 0) -> Step:
        from minippl.conditionals.updates.enumeration import enumerate_in_turn, enumerate_units

        name, count = update.part.name, update.shape[0]
        is_uniform = count >= _FEWEST_UNIFORM and not update.is_coupled and has_one_range(update)
        is_uniform = is_uniform and not dependence_for(self.bound, name).is_by_rows
        uniform = self._address(scores, name, True) if is_uniform else 0
        table = np.zeros((int((update.upper - update.lower).max()) + 1, count))
        score = score or self._address(scores, name)
        if len(site.starts) > len(site.members) > 1 and not dependence_for(self.bound, name).is_by_rows:
            return Step(enumerate_in_turn, _GAIN, score, site, table, np.zeros((3, count)))
        return Step(enumerate_units, _GAIN, score, uniform, site, table, np.zeros((3, count)))

    def _slice(self, update: Update, site: Site, score: int = 0, widths: np.ndarray | None = None) -> Step:
        from minippl.conditionals.updates.slicing import Scratch, slice_units

        part, count = update.part, update.shape[0]
        variable, widths = (
            graph_for(self.bound).variables[part.name],
            self.new_widths(update) if widths is None else widths,
        )
        work = Scratch(
            np.zeros_like(widths), widths, np.zeros_like(site.values), np.zeros(count), np.zeros(count)
        )
        kind = variable.kind if variable.is_whole else part.leaf.kind
        return Step(slice_units, _GAIN, kind, score or self._address(scores, part.name), site, work)

    def new_widths(self, update: Update) -> np.ndarray:
        """For the slices along each unit's coordinates. They become part of the state."""
        count, free = update.shape[0], np.empty(self.bound.dim)[update.part.free]
        self.widths.append(np.full((count, len(free) // count if len(update.shape) > 1 else 1), _FIRST_WIDTH))
        return self.widths[-1]
