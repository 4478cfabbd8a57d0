"""A model's generated quantities, worked out for the draws of an earlier fit."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from minippl.compiler.codegen.workspace import Workspace
from minippl.data.reading import read_data
from minippl.data.variables import DataVariable
from minippl.errors import OptionError
from minippl.lowering.syntax import is_same
from minippl.results.names import listed, unknown_variable
from minippl.results.record import Record
from minippl.runtime.source import BugsSource, Source
from minippl.workflow.replay import Replay, dataset_of, model_of, require_posterior
from minippl.workflow.rows import require_room, seed_or_random

_PURPOSE = "generating quantities"
_FITTED_BLOCKS = ("transformed parameters", "model")


def generate_quantities(
    record: Record, model: Source | BugsSource, data: Any, settings: Mapping[str, Any], seed: Any
) -> Record:
    """The fit with the model's derived variables in place of its own. What the data lack is the fit's."""
    require_posterior(record, _PURPOSE)
    old, seed = dataset_of(record), seed_or_random(seed)

    def fitted(variable: DataVariable, known: Mapping[str, int]) -> Any:
        value = old.values.get(variable.name)
        return value if value is None else np.ma.array(value, mask=old.missing.get(variable.name, False))

    if isinstance(model, Source):
        dataset = read_data(model.program.declarations("data"), data, settings, fitted)
    else:
        from minippl.workflow.bugs import with_data_of

        model, dataset = with_data_of(record, model, model.read(data, settings))
    dataset = dataset._replace(labels=old.labels | dataset.labels, seed=record.data_seed)
    for name in dataset.missing.keys() | (old.missing.keys() & dataset.values.keys()):
        if not np.array_equal(dataset.missing.get(name, ()), old.missing.get(name, ())):
            raise OptionError(f"`{name}` must have the same missing elements as in the fit")
    if dataset.missing:
        model.bind(dataset)  # refuses transformed data that read a missing element
    replay = Replay(model, dataset)
    for name in replay.parameters:
        if name not in record.variables:
            raise unknown_variable(record, name)
        if (shape := record.variables[name].draws.shape[2:]) != replay.places[name].shape:
            message = (
                f"`{name}` has size {list(replay.places[name].shape)} here, but {list(shape)} in the fit"
            )
            raise OptionError(message, replay.places[name].leaf.declared.span, "For new rows, use `predict`.")
    require_room(
        math.prod(record.shape), replay.tag_count + sum(map(math.prod, replay.bound.shapes.values()))
    )
    warnings = [*record.warnings, *_differences(record, replay)]
    derived = replay.derived(
        replay.fitted(record, slice(None)), (), Workspace((seed, 6)), record.shape, warnings
    )
    kept = {
        name: record.variables[name]
        for name in (*replay.parameters, *dataset.missing)
        if name in record.variables
    }
    weighted = record.weighted and record.weighted._replace(
        draws={name: each for name, each in record.weighted.draws.items() if name in kept}
    )
    made = replay.bound.record({}, method=record.method, seed=seed)
    given, undefined = made.data, {**record.undefined, **made.undefined}
    return record._replace(
        variables=kept | derived,
        source=model.program.text,
        data={
            name: each._replace(
                missing=dataset.missing.get(name), ignored=record.data.get(name, each).ignored
            )
            for name, each in given.items()
        },
        labels=dataset.labels,
        warnings=warnings,
        weighted=weighted,
        resume={},
        dropped=(),
        undefined=undefined,
    )


def _differences(record: Record, replay: Replay) -> list[str]:
    old, new = model_of(record).program.blocks, replay.model.program.blocks
    found = [
        f"the {block} block"
        for block in _FITTED_BLOCKS
        if new[block]
        and not (len(old[block]) == len(new[block]) and all(map(is_same, old[block], new[block])))
    ]
    found += [
        f"`{name}`"
        for name, value in replay.dataset.values.items()
        if name in record.data and not np.array_equal(value, record.data[name].values, equal_nan=True)
    ]
    return [f"The draws are those of the earlier fit, which differs in {listed(found)}."] if found else []
