"""From unconstrained points to the variables of a fit, a few at a time so that memory stays low."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.errors import OptionError
from minippl.inference.backend import Run
from minippl.inference.threads import check, on_threads
from minippl.results.record import Record

if TYPE_CHECKING:
    from minippl.runtime.bound import Bound

MOST_DRAW_BYTES = 32 * 2**30
_BATCH_NUMBERS = 2**20
GENERATING = 1  # tells the random numbers of generated quantities from a sampler's


class Outputs:
    """The variables that a run keeps."""

    def __init__(self, model: Bound, keep: Sequence[str] | None) -> None:
        self._model = model
        no_points = np.empty((0, model.dim)), np.empty((0, model.discrete_dim), np.int64)
        empty = model.once((Outputs, model), lambda: model.generate_draws(*no_points, Workspace()))
        for name in keep or ():
            if name not in empty:
                raise OptionError(
                    f"Cannot keep {name!r}: the model has no such variable.",
                    hint=f"Its variables are {', '.join(empty)}.",
                )
        self._kept = {name: each for name, each in empty.items() if keep is None or name in keep}
        self.faults: list[str] = []  # why generated quantities were rejected
        self.dropped = [name for name in empty if name not in self._kept]
        self.batch_rows = max(1, _BATCH_NUMBERS // (1 + model.dim + model.discrete_dim + _width(empty)))

    def most_draws(self, chains: int) -> int:
        """How long chains may be. Each draw has some statistics besides its variables."""
        return MOST_DRAW_BYTES // (8 * chains * (_width(self._kept) + 8))

    def require_room(self, chains: int, draws: int) -> None:
        if draws > self.most_draws(chains):
            raise OptionError(
                f"{chains:,} chains of {draws:,} draws of {_width(self._kept):,} numbers would pass the "
                f"limit of {MOST_DRAW_BYTES >> 30} GiB.",
                hint="Ask for fewer --draws with --thin, or choose variables with --keep.",
            )

    def allocate(self, *shape: int) -> dict[str, np.ndarray]:
        return {name: np.empty((*shape, *each.shape[1:]), each.dtype) for name, each in self._kept.items()}

    def write(
        self, u: np.ndarray, z: np.ndarray, workspace: Workspace, into: Mapping[str, np.ndarray], at: int = 0
    ) -> None:
        """Put the variables at these points in the rows of `into` that begin at `at`."""
        for first in range(0, len(u), self.batch_rows):
            rows = slice(first, first + self.batch_rows)
            values = self._model.generate_draws(u[rows], z[rows], workspace, self.faults)
            check(self._model, workspace)
            for name in self._kept:
                into[name][at + first : at + first + len(values[name])] = values[name]


def _width(variables: Mapping[str, np.ndarray]) -> int:
    return sum(math.prod(each.shape[1:]) for each in variables.values())


def record_points(model: Bound, run: Run, u: np.ndarray, z: np.ndarray, **fields: Any) -> Record:
    """The record of points of shape (chain, draw, ...). The driver adds the method, settings and seconds."""
    outputs = Outputs(model, run.keep)
    draws = outputs.allocate(*u.shape[:2])
    workspaces = [Workspace((run.seed, chain, GENERATING)) for chain in range(len(u))]

    def generate(chain: int) -> None:
        points = np.ascontiguousarray(u[chain], float), np.ascontiguousarray(z[chain], np.int64)
        outputs.write(*points, workspaces[chain], {name: each[chain] for name, each in draws.items()})

    on_threads(generate, len(u), run.jobs, workspaces)
    fields["warnings"] = [*fields.get("warnings", ()), *outputs.faults[:1]]
    return model.record(draws, method="", seed=run.seed, dropped=outputs.dropped, **fields)
