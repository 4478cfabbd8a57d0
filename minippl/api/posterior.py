"""A model with its data."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from minippl.api.advice import data_warnings, require_something_to_fit
from minippl.api.fit import Fit
from minippl.errors import OptionError
from minippl.frontend import tree
from minippl.inference.target import Target
from minippl.runtime.bound import Bound

if TYPE_CHECKING:
    from minippl.api.display import Explained
    from minippl.inference.optimize.report import Optimum


class Posterior(Target):
    """The log density, its gradient and the full conditionals. `Model.condition` makes one."""

    def sample(self, method: Any = None, **options: Any) -> Fit:
        """Draw from the posterior. The options are those of `minippl fit`: chains, draws, seed and so on.

        The fit's warnings go to standard error, unless `progress` is false.
        """
        fit = self._sample(method, **options)
        _warn(fit.warnings if options.get("progress", True) else ())
        return fit

    def _sample(self, method: Any = None, **options: Any) -> Fit:
        from minippl.frontend.typecheck.lints import lint
        from minippl.inference.driver import sample

        program = self.native.lowered.program
        require_something_to_fit(program, self.native.name)
        slips = self.native.compiler.once(lint, lambda: lint(program))
        _warn(each.text for each in slips if not each.is_silent and options.get("progress", True))
        record = sample(self._seeded(options)._monitoring(options), method, **options)
        found = [*data_warnings(program, self.native.dataset), *(e.text for e in slips if e.is_silent)]
        return Fit(record._replace(warnings=[*found, *record.warnings]))

    def _monitoring(self, options: dict[str, Any]) -> Posterior:
        """A BUGS model works out its deviance only if that is to be kept."""
        model, keep = self.native, options.get("keep") or ()
        if not (request := model.lowered.program.translated):
            return self
        if options.get("resume") is not None:
            from minippl.inference.resuming import record_to_resume

            keep = record_to_resume(model, options["resume"]).variables
        if "deviance" not in (map(str.strip, keep.split(",")) if isinstance(keep, str) else keep):
            return self
        from minippl.runtime.source import translated

        def bind() -> Bound:
            source, dataset = translated(request._replace(has_deviance=True), model.name, model.dataset)
            return source.bind(dataset, passes=model.passes)

        return Posterior(model.once("with deviance", bind))

    def _seeded(self, options: dict[str, Any]) -> Posterior:
        """With its transformed data drawn from the run's seed, which is settled here if it has to be."""
        model = self.native
        nodes = (node for each in model.lowered.program.blocks["transformed data"] for node in each.walk())
        if not any(isinstance(node, tree.Call) and node.name.endswith("_rng") for node in nodes):
            return self
        from minippl.inference.driver import read_seed
        from minippl.inference.resuming import record_to_resume

        if options.get("resume") is not None:
            seed = record_to_resume(model, options["resume"]).data_seed
        else:
            seed = options["seed"] = read_seed(options.get("seed"))
        return Posterior(
            Bound(model.compiler, model.dataset._replace(seed=seed), model.name, passes=model.passes)
        )

    def optimize(self, mle: bool = False, *, seed: int = 0, init: Any = None) -> Optimum:
        """The posterior mode, with no Jacobian, or the maximum likelihood estimate."""
        from minippl.inference.optimize.optimize import optimize

        program = self.native.lowered.program
        require_something_to_fit(program, self.native.name)
        _warn(data_warnings(program, self.native.dataset))
        return optimize(self.native, mle, seed, init)

    def explain(self, method: str = "auto", *, as_written: bool = False) -> Explained:
        """Each unknown's full conditional, and the update that `sample` would give it."""
        from minippl.api.display import Explained
        from minippl.reporting.explain.explanation import METHODS, explain

        if method not in METHODS:
            raise OptionError(f"explain takes one of the methods {', '.join(METHODS)}, not {method!r}.")
        return Explained(explain(self.native, method, as_written))

    def __repr__(self) -> str:
        unknowns = ", ".join(self.native.lowered.unknowns) or "nothing"
        return f"<minippl.Posterior of {self.native.name} over {unknowns}>"


def _warn(warnings: Iterable[str]) -> None:
    for each in warnings:
        print(f"warning: {each}", file=sys.stderr)
