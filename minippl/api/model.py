"""A model, before it has data."""

from __future__ import annotations

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from minippl.frontend.languages import parse_model, read_model
from minippl.frontend.tree import Program

if TYPE_CHECKING:
    from minippl.api.fit import Fit, Simulation
    from minippl.api.posterior import Posterior
    from minippl.runtime.source import BugsSource, Source
    from minippl.workflow.calibration import Calibration


class Model:
    """A parsed and type-checked model, in Stan's language or in BUGS."""

    def __init__(self, source_text: str, name: str = "model") -> None:
        self._program, self._name = parse_model(source_text, f"<{name}>"), name

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Model:
        model = cls.__new__(cls)
        model._program, model._name = read_model(Path(path)), Path(path).stem
        return model

    @cached_property
    def _source(self) -> Source | BugsSource:
        from minippl.runtime.source import source_from

        return source_from(self._program, self._name)

    def condition(self, data: Any = None, /, **settings: Any) -> Posterior:
        """Bind data: a dict, a path, a DataFrame or a list of these. Keywords set single variables."""
        from minippl.api.posterior import Posterior
        from minippl.rewrites.rows.rewrite import BY_ROWS
        from minippl.rewrites.sufficient.regression import reduce_regressions

        return Posterior(self._source.bind(data, settings, (reduce_regressions, BY_ROWS)))

    def simulate(
        self,
        data: Any = None,
        /,
        *,
        draws: int = 1000,
        fix: Any = None,
        seed: int | None = None,
        encoding: str | None = None,
        array_order: str | None = None,
    ) -> Simulation:
        """Draw the parameters that `fix` does not give, and then the outcomes, which `data` may lack."""
        from minippl.api.fit import Simulation
        from minippl.data.files import DataFile
        from minippl.workflow.simulation import simulate

        data, fix = DataFile.among([data, fix], encoding, array_order)
        return Simulation(simulate(self._source, data, draws, fix, seed, {}))

    def generate_quantities(
        self,
        fit: Fit,
        data: Any = None,
        /,
        *,
        seed: int | None = None,
        encoding: str | None = None,
        array_order: str | None = None,
    ) -> Fit:
        """An earlier fit's draws, with this model's generated quantities. `data` add to those of the fit."""
        from minippl.api.fit import Fit
        from minippl.data.files import DataFile
        from minippl.workflow.quantities import generate_quantities

        data = DataFile.among(data, encoding, array_order)
        return Fit(generate_quantities(fit._record, self._source, data, {}, seed))

    def calibrate(
        self,
        data: Any = None,
        /,
        *,
        encoding: str | None = None,
        array_order: str | None = None,
        **options: Any,
    ) -> Calibration:
        """Check a method by fitting simulated data. The options are `simulations` and those of `sample`."""
        from minippl.api.posterior import Posterior
        from minippl.data.files import DataFile
        from minippl.workflow.calibration import calibrate

        data = DataFile.among(data, encoding, array_order)
        return calibrate(self._source, data, {}, Posterior, **options)

    def graph(self, format: str = "dot") -> str:
        """The model's graph with plates, as text: "dot", "mermaid" or "svg"."""
        from minippl.reporting.drawing import draw_graph

        return draw_graph(self._program, format)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._program.text, self._name)

    def __repr__(self) -> str:
        if not isinstance(self._program, Program):
            drawn = dict.fromkeys(each.name for each in self._program.model if each.is_stochastic)
            return (
                f"<minippl.Model {self._name} in BUGS, with stochastic nodes {', '.join(drawn) or '(none)'}>"
            )
        parameters = ", ".join(each.name for each in self._program.declarations("parameters"))
        return f"<minippl.Model {self._name} with parameters {parameters or '(none)'}>"

    def _repr_html_(self) -> str:
        from minippl.api.display import model_html

        return model_html(self._program, self._name)


def fit(model: str | os.PathLike[str] | Model, data: Any = None, **options: Any) -> Fit:
    """Fit a model, or the model in a file, to data. The options are `Posterior.sample`'s, and how to read."""
    from minippl.data.files import DataFile

    reading = {name: options.pop(name) for name in ("encoding", "array_order") if name in options}
    if "init" in options:
        options["init"] = DataFile.among(options["init"], **reading)
    model = model if isinstance(model, Model) else Model.from_file(model)
    return model.condition(data, **reading).sample(**options)
