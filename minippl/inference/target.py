"""A posterior as a plug-in sees it: functions of NumPy arrays and named values."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from minippl.compiler.codegen.native import Closure, run_interruptibly
from minippl.compiler.codegen.workspace import Workspace
from minippl.errors import OptionError
from minippl.lowering import entries
from minippl.runtime import points
from minippl.runtime.bound import Bound

Values = Mapping[str, Any]


class Target:
    """The log density, its gradient and the full conditionals.

    `u` holds the continuous unknowns on the unconstrained scale. If the model has discrete unknowns, the
    functions of `u` need their values in `discrete`. `native` is for minippl's own back-ends, and may change.
    """

    def __init__(self, native: Bound) -> None:
        self.native = native
        self._threads = threading.local()
        self._may_not_end = native.lowered.places.inlining.may_not_end

    @property
    def dim(self) -> int:
        return self.native.dim

    def log_density(self, u: Any, discrete: Values | None = None) -> float:
        """With the Jacobian. It is minus infinity where the model rejects."""
        return self._call(self.native.density, *self._point(u, discrete))

    def log_density_gradient(self, u: Any, discrete: Values | None = None) -> tuple[float, np.ndarray]:
        gradient = np.empty(self.dim)
        value = self._call(self.native.gradient, *self._point(u, discrete), gradient)
        return value, gradient if value > -np.inf else np.full(self.dim, np.nan)

    def log_joint(self, values: Values) -> float:
        """At values on their own scale, with no Jacobian."""
        return self._call(self.native.closure(entries.joint), *points.flatten(self.native, values))

    def constrain(self, u: Any, discrete: Values | None = None) -> dict[str, Any]:
        """The value of every unknown."""
        u, z = self._point(u, discrete)
        return points.named(self.native, points.constrain(self.native, u, z), z)

    def unconstrain(self, values: Values, discrete: Values | None = None) -> np.ndarray:
        return points.unconstrain(self.native, *points.flatten(self.native, {**values, **(discrete or {})}))

    def conditional(self, name: str, values: Values) -> Any:
        """The distribution of one unknown, such as "mu[2]", given the values of all the others."""
        from minippl.conditionals.public import conditional

        return conditional(self.native, name, values)

    def _point(self, u: Any, discrete: Values | None) -> tuple[np.ndarray, np.ndarray]:
        try:
            u = np.ascontiguousarray(u, np.float64)
        except (TypeError, ValueError, OverflowError) as fault:
            raise OptionError(f"u must be a vector of {self.dim} numbers") from fault
        if u.shape != (self.dim,):
            raise OptionError(f"u must have shape ({self.dim},), but has shape {u.shape}")
        return u, points.discrete_vector(self.native, discrete)

    def _call(self, closure: Closure, *arguments: np.ndarray) -> float:
        if not hasattr(self._threads, "workspace"):
            self._threads.workspace = Workspace()
        workspace = self._threads.workspace
        may_not_end = self._may_not_end and closure.has_open_loops
        if may_not_end and threading.current_thread() is threading.main_thread():
            del self._threads.workspace  # of no more use if it is interrupted
            value = run_interruptibly(workspace, lambda: closure(workspace, *arguments))
            self._threads.workspace = workspace
        else:  # starting a thread takes longer than most densities
            value = closure(workspace, *arguments)
        self.native.raise_if_fatal(workspace)
        return float(value)

    def __reduce__(self) -> tuple[type[Target], tuple[Bound]]:
        return type(self), (self.native,)
