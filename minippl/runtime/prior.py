"""Whether a model splits into a prior and a likelihood, and whether that prior can be drawn from."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from minippl.compiler.codegen.native import Closure, run_interruptibly
from minippl.compiler.codegen.workspace import Workspace
from minippl.errors import MinipplError, ModelError
from minippl.frontend import tree
from minippl.graph.ancestral import priors, proposals
from minippl.graph.roles import SIDES

if TYPE_CHECKING:
    from minippl.runtime.binding import Binding

_TRIALS = 4  # a prior that cannot be drawn from nearly always shows it at once
_NEITHER_HINT = (
    "Write a likelihood with a density whose variate is data alone, such as `y ~ normal(mu, sigma)`, or with "
    "an `_lpdf` function of your own. If a parameter picks the data, loop over them all and let it pick the "
    "arguments: `t <= k ? a : b`."
)
_IMPROPER_HINT = "Give it a prior, such as `{} ~ normal(0, 10);`."


def _for(purpose: str, fault: MinipplError, need: str) -> ModelError:
    return ModelError(f"{purpose} needs {need}, but {fault.message}", fault.span, fault.hint)


class Prior:
    def __init__(self, bound: Binding) -> None:
        self.bound, self.roles = bound, bound.compiler.roles

    def require_split(self, purpose: str) -> None:
        if fault := self._unsplit():
            raise _for(purpose, fault, "the model to split into prior and likelihood")

    def require_proper(self, purpose: str) -> None:
        self.require_split(purpose)
        if self._fault:
            raise _for(purpose, self._fault, "a proper prior that can be drawn from")

    def require_statements(self, purpose: str, fixed: Collection[str]) -> None:
        """Raise if the prior of the parameters that are not fixed is plainly improper.

        The bounds that are observations do not count.
        """
        if fault := self._flat(fixed, self.roles.observed_bounds):
            raise _for(purpose, fault, "a proper prior")

    @cached_property
    def draw(self) -> Closure | None:
        return None if self._unsplit() or self._fault else self.bound.closure(priors.prior_draw)

    def _unsplit(self) -> ModelError | None:
        for term in self.roles.terms:
            if term.role == "neither":
                return ModelError("this term is neither", term.node.span, _NEITHER_HINT)
            for node in term.node.walk():
                if isinstance(node, tree.CurrentTarget):
                    return ModelError("this term reads target(), which holds both", node.span)
        return None

    def _flat(self, fixed: Collection[str], observed: Mapping[str, list[str]]) -> ModelError | None:
        stated = {term.variable for term in self.roles.terms if term.role == "prior"} | self.roles.implied
        for part in self.bound.unknowns:
            declared = part.leaf.declared
            is_bounded = declared.kind in proposals.BOUNDED_KINDS or all(getattr(declared, e) for e in SIDES)
            if part.name in observed and part.name not in {*stated, *fixed}:
                message = f"`{part.name}` has no prior statement, and a bound from the outcomes is no prior"
                return ModelError(message, declared.span, _IMPROPER_HINT.format(part.name))
            if not (part.is_missing or is_bounded or part.name in {*stated, *fixed} or 0 in part.shape):
                message = f"`{part.name}` has no prior statement and is not bounded on both sides"
                return ModelError(message, declared.span, _IMPROPER_HINT.format(part.name))
        return None

    @cached_property
    def _fault(self) -> MinipplError | None:
        if fault := self._flat((), {}):
            return fault
        bound, workspace = self.bound, Workspace()
        draw, u, z = (
            bound.closure(priors.prior_draw),
            np.empty(bound.dim),
            np.empty(bound.discrete_dim, np.int64),
        )
        for _ in range(_TRIALS):
            run_interruptibly(workspace, lambda: draw(workspace, u, z))
            failure = workspace.take_failure()
            if failure and failure.is_fatal:
                return bound.error(failure)
        return None
