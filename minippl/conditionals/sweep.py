"""A plan's updates, tied to the state of one chain, and the kernel that runs them all in turn."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.conditionals import statistics
from minippl.conditionals.plan import Update, has_one_range, joint_for
from minippl.conditionals.scores import scores
from minippl.conditionals.updates.steps import Site, Step
from minippl.errors import InferenceError
from minippl.ir.calls import call_closure
from minippl.ir.kernel import kernel
from minippl.ir.ops import select
from minippl.library import random

if TYPE_CHECKING:
    from minippl.binding.bound import Bound

SCANS = ("fixed", "random")
_DONE, _WARMUP, _FAULT = range(3)
_FIRST_WIDTH, _LEAST_GAIN = 2.0, 0.02
_FEWEST_UNIFORM = 32  # units, for a score function of their own to be worth compiling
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
        if call_closure(steps.addresses[order[i]], gain) == -math.inf:
            steps.counts[_FAULT] = 1 + order[i]
            return 0
    return 1


class Sweep:
    """It changes `x` and `z` in place, and they must have a positive density."""

    def __init__(
        self,
        bound: Bound,
        updates: Iterable[Update],
        x: np.ndarray,
        z: np.ndarray,
        warmup: int,
        scan: str = "fixed",
    ) -> None:
        self.bound, self.x, self.z = bound, x, z
        self.widths: list[np.ndarray] = []
        self._direction = np.zeros(max(len(x), 1))
        self._updates = [
            each for each in updates if math.prod(each.shape) and each.block[:1] in ((), (each.part.name,))
        ]
        self._steps = [self.step(each) for each in self._updates]
        addresses = np.array([each.address for each in self._steps], np.int64)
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

    def step(self, update: Update) -> Step:
        step: Step = getattr(self, f"_{update.kind}")(update, self.site(update))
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
            self._direction[update.part.values],
        )
        return Step(
            draw_elements, _GAIN, update.family, gather, site, np.zeros((4, *shape)), (self._direction, moves)
        )

    def _block(self, update: Update, _: Site) -> Step:
        from minippl.conditionals.updates.block import draw_block

        return Step(draw_block, _GAIN, *self.block_arguments(update.block))

    def block_arguments(self, names: tuple[str, ...]) -> tuple[Any, ...]:
        parts = [each.values for each in self.bound.unknowns if each.name in names]
        places = np.concatenate([np.arange(each.start, each.stop) for each in parts])
        return self._address(statistics.residuals, names), self.x, self.z, places, self._direction

    def _enumeration(self, update: Update, site: Site) -> Step:
        from minippl.conditionals.updates.enumeration import enumerate_units

        name, count = update.part.name, update.shape[0]
        is_uniform = count >= _FEWEST_UNIFORM and not update.is_coupled and has_one_range(update)
        uniform = self._address(scores, name, True) if is_uniform else 0
        table = np.zeros((int((update.upper - update.lower).max()) + 1, count))
        return Step(
            enumerate_units, _GAIN, self._address(scores, name), uniform, site, table, np.zeros((3, count))
        )

    def _chain(self, update: Update, site: Site) -> Step:
        from minippl.conditionals.updates.enumeration import sample_chain

        states = int(update.upper[0] - update.lower[0]) + 1
        table = np.zeros((states, states, update.shape[0]))
        return Step(sample_chain, _GAIN, self._address(scores, update.part.name), site, table)

    def _slice(self, update: Update, site: Site) -> Step:
        from minippl.conditionals.updates.slicing import Scratch, slice_units

        part, count = update.part, update.shape[0]
        variable = joint_for(self.bound).variables[part.name]
        free = np.zeros((count, (part.free.stop - part.free.start) // count if variable.is_whole else 1))
        self.widths.append(np.full(free.shape, _FIRST_WIDTH))
        work = Scratch(free, self.widths[-1], np.zeros_like(site.values), np.zeros(count), np.zeros(count))
        kind = variable.kind if variable.is_whole else part.leaf.kind
        return Step(slice_units, _GAIN, kind, self._address(scores, part.name), site, work)
