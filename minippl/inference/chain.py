"""What a Markov chain sampler supplies. `runner` does the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.native import Closure
from minippl.compiler.codegen.workspace import Workspace
from minippl.inference.backend import BuiltIn, Run
from minippl.results.record import Record

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound


Point = tuple[np.ndarray, np.ndarray]  # u and z


class Batch(NamedTuple):
    """Room for some draws, a row for each. A kernel takes it as one argument."""

    u: np.ndarray
    z: np.ndarray
    stats: np.ndarray  # reals, a column for each of the back-end's `stats`
    thin: int  # the iterations to make for each row

    def rows(self, chosen: slice) -> Batch:
        return Batch(self.u[chosen], self.z[chosen], self.stats[chosen], self.thin)


class Standing(NamedTuple):
    """How probable the region is that a chain has reached."""

    log_density: float
    log_mass: float  # the density times the region's volume
    margin: float  # well beyond the error of either
    point: Point | None = None  # the runner adds the chain's position

    def trails(self, other: Standing) -> bool:
        return min(other.log_density - self.log_density, other.log_mass - self.log_mass) > self.margin


class Chain(ABC):
    """One chain. Its draws must not depend on how the iterations are split among calls.

    All randomness comes from its workspace. A call may return early if that is interrupted or has a fatal
    fault; the runner sees to both.
    """

    trial_length = 0  # the iterations of warm-up after which `standing` is asked, if it is

    @abstractmethod
    def warm_up(self, count: int) -> int:
        """Make about `count` iterations of warm-up. Returns about how many are left: 0 at the end."""

    @abstractmethod
    def draw(self, batch: Batch) -> None:
        """Fill the batch, with no more adaptation."""

    @abstractmethod
    def state(self) -> Sequence[np.ndarray]:
        """The live float64 and int64 arrays that `draw` depends on, with the same shapes in every chain.

        To resume, the runner makes a chain, overwrites these arrays and calls `draw`. They hold no address.
        """

    def standing(self) -> Standing | None:
        """A chain that trails another at the end of its trial is started again."""
        return None

    def position(self) -> Point | None:
        """Where it is, in the model's coordinates. A chain that trails may be started there."""
        return None

    def last_points(self) -> Point:
        """Those that `warm_up(1)` has just made, a row for each."""
        point = self.position()
        assert point is not None
        return point[0][None], point[1][None]

    def diagnostics(self) -> Mapping[str, Any]:
        """Figures about this chain, worked out from its state. A fit lists them chain by chain."""
        return {}


class ChainBackend(BuiltIn, ABC):
    """A back-end that runs Markov chains. It must pickle, to reach the workers of an executor."""

    stats: Mapping[str, type] = {}  # under ArviZ's names, each float, int or bool
    has_starts = True
    has_trials = False  # whether its chains give a `standing`. If not, other modes are sought after the run.

    @abstractmethod
    def chain(self, model: Bound, run: Run, workspace: Workspace, u: np.ndarray, z: np.ndarray) -> Chain:
        """A chain that starts at `u` and `z`, and may keep and change them."""

    def prepare(self, model: Bound, run: Run) -> None:
        """Compile what the chains will call, so that it is done once and is not timed as sampling."""

    def smooth_density(self, model: Bound) -> Closure | None:
        """The `(u, z, gradient)` of the posterior of u, in which z plays no part, to climb to other modes."""
        from minippl.inference.unvisited import smooth_density

        return smooth_density(model)

    def doubts(self, model: Bound, run: Run, record: Record) -> list[str]:
        """Warnings that need the model as well as the draws."""
        return []
