"""A model with its data."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from minippl.api.fit import Fit
from minippl.inference.target import Target

if TYPE_CHECKING:
    from minippl.inference.optimize.optimize import Optimum


class Posterior(Target):
    """The log density, its gradient and the full conditionals. `Model.condition` makes one."""

    def sample(self, method: Any = None, **options: Any) -> Fit:
        """Draw from the posterior. The options are those of `minippl fit`: chains, draws, seed and so on.

        The fit's warnings go to standard error, unless `progress` is false.
        """
        from minippl.inference.driver import sample

        fit = Fit(sample(self, method, **options))
        for each in fit.warnings if options.get("progress", True) else ():
            print(f"warning: {each}", file=sys.stderr)
        return fit

    def optimize(self, mle: bool = False, *, seed: int = 0, init: Any = None) -> Optimum:
        """The posterior mode, with no Jacobian, or the maximum likelihood estimate."""
        from minippl.inference.optimize.optimize import optimize

        return optimize(self.native, mle, seed, init)

    def __repr__(self) -> str:
        unknowns = ", ".join(self.native.lowered.unknowns) or "nothing"
        return f"<minippl.Posterior of {self.native.name} over {unknowns}>"
