"""A compiled model with its data: all that a back-end sees."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from minippl.compiler.codegen.native import Closure, run_interruptibly
from minippl.compiler.codegen.workspace import Workspace
from minippl.data.dataset import Dataset
from minippl.errors import InferenceError, MinipplError
from minippl.lowering import entries
from minippl.runtime.binding import Binding, Part
from minippl.runtime.compiler import Compiler

if TYPE_CHECKING:
    from minippl.graph.ground import Ground
    from minippl.results.record import Record
    from minippl.runtime.prior import Prior


__all__ = ["Bound", "Choice", "Part", "Passes"]


class Choice(NamedTuple):
    """Stands for the passes that suit the data at hand, which `choose` gives from the earlier ones."""

    choose: Callable[[Binding, tuple[entries.Pass, ...]], tuple[entries.Pass, ...]]


Passes = tuple[entries.Pass | Choice, ...]


class Bound(Binding):
    def __init__(
        self,
        compiler: Compiler,
        dataset: Dataset,
        name: str,
        checks_density: bool = True,
        passes: Passes = (),
    ) -> None:
        super().__init__(compiler.whole, dataset, name)
        self.passes = passes
        self.may_be_rewritten = True
        if self.missing_elements:
            from minippl.runtime.missing import settled

            self.share(settled(self))
        if checks_density:
            self.check_data()

    def check_data(self) -> None:
        """Run those checks of the log density that depend on data alone."""
        self.closure(entries.density if self.discrete_dim else entries.gradient, *self.chosen_passes)

    @cached_property
    def chosen_passes(self) -> tuple[entries.Pass, ...]:
        found: tuple[entries.Pass, ...] = ()
        for each in self.passes:
            found += each.choose(self, found) if isinstance(each, Choice) else (each,)
        return found

    def share(self, other: Binding) -> None:
        """Take on another's data and functions, but none of its cached properties."""
        kind = type(other)
        vars(self).update({name: each for name, each in vars(other).items() if not hasattr(kind, name)})

    def with_passes(self, *passes: entries.Pass | Choice) -> Bound:
        """The same model, whose log density and gradient go through these passes."""
        other = Bound.__new__(Bound)
        other.share(self)
        other.passes = passes
        return other

    def with_binding(self, binding: Binding) -> Bound:
        """A smaller model, with the same settings."""
        other = self.with_passes(*self.passes)
        other.share(binding)
        return other

    def literally(self) -> Bound:
        """The model as it was written, which not even a back-end may rewrite."""
        other = self.written.with_passes()
        other.may_be_rewritten = False
        return other

    @property
    def written(self) -> Bound:
        """The model before any rewrite: its variables are those of the draws."""
        return self

    @property
    def unnarrowed(self) -> Bound | None:
        """The model with the whole prior, if a rewrite has cut off values that the data rule out."""
        return None

    @property
    def redrawn(self) -> frozenset[str]:
        """The variables with elements that a rewrite draws afresh for each point."""
        return frozenset()

    @property
    def gradient(self) -> Closure:
        """`(u, z, gradient)` gives the log density with its Jacobian, and fills the gradient."""
        return self.closure(entries.gradient, *self.chosen_passes)

    @property
    def density(self) -> Closure:
        """`(u, z)` gives the log density with its Jacobian."""
        return self.closure(entries.density, *self.chosen_passes)

    @property
    def generator(self) -> int:
        """The address of a closure `(u, z, reals, ints)`, which writes all that is reported."""
        return self.closure(entries.generate).address

    @property
    def ground(self) -> Ground:
        """It costs a compilation, so ask the plated graph first."""
        from minippl.runtime.ground import ground_of

        return ground_of(self)

    @property
    def compile_seconds(self) -> float:
        return self.compiler.seconds

    @cached_property
    def prior(self) -> Prior:
        from minippl.runtime.prior import Prior

        return Prior(self)

    @property
    def parts(self) -> Closure:
        """`(u, z, out)` gives the log density, and writes the log prior, log Jacobian and log likelihood."""
        from minippl.graph.parts import parts

        return self.closure(parts)

    @property
    def prior_draw(self) -> Closure | None:
        """`(u, z)` draws both and gives a log weight (see `lowering/priors.py`), if the prior is proper."""
        return self.prior.draw

    def require_split(self, purpose: str) -> None:
        self.prior.require_split(purpose)

    def require_proper_prior(self, purpose: str) -> None:
        self.prior.require_proper(purpose)

    def why_impossible(self, u: np.ndarray, z: np.ndarray) -> MinipplError:
        workspace, diagnose = Workspace(verbose=True), self.closure(entries.diagnosis)
        run_interruptibly(workspace, lambda: diagnose(workspace, u, z))
        lead = "no starting values were found. At the last ones tried, "
        if failure := workspace.take_failure():
            return self.error(failure) if failure.is_fatal else self.error(failure, InferenceError, lead)
        gradient = np.zeros(max(self.dim, 1))
        run_interruptibly(workspace, lambda: self.gradient(workspace, u, z, gradient))
        faulty = [each for each in self.unknowns if not np.isfinite(gradient[each.free]).all()]
        if not faulty:
            return InferenceError(lead + "the log density is not finite")
        return InferenceError(
            f"{lead}the gradient for `{faulty[0].name}` is not finite", faulty[0].leaf.declared.span
        )

    def generate_draws(
        self, u: np.ndarray, z: np.ndarray, workspace: Workspace, faults: list[str] | None = None
    ) -> dict[str, np.ndarray]:
        """All that is reported, for each row of `u` and `z`. `faults` gets why any were rejected."""
        from minippl.runtime.outputs import generate_draws

        draws = generate_draws(self.written, self.generator, u, z, workspace, faults)
        if faults is not None:
            faults += self.check_draws(draws)
        return draws

    def recorded_at(self, part: Part) -> np.ndarray:
        """Where an unknown's elements are among those of its variable in a record, which may have more."""
        if not part.is_missing:
            return np.arange(part.values.stop - part.values.start)
        positions, written = self.missing_elements[part.name][0], self.written.missing_elements.get(part.name)
        if written is not None and part.name in self.lowered.program.completions:
            from minippl.runtime.outputs import recorded

            return np.searchsorted(recorded(self.written, part.name), positions)
        return positions if written is None else np.searchsorted(written[0], positions)

    def check_draws(self, draws: Mapping[str, np.ndarray]) -> list[str]:
        """Warnings about what a rewrite could not draw back."""
        return []

    def record(self, draws: Mapping[str, np.ndarray], **fields: Any) -> Record:
        from minippl.runtime.outputs import record

        return record(self, draws, **fields)

    def start_from(
        self, values: Mapping[str, Any], u: np.ndarray, z: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """A point like `(u, z)`, but with the values given."""
        from minippl.runtime.points import overlay

        return overlay(self, values, u, z)
