"""`minippl simulate MODEL DATA`."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from minippl.cli.arguments import (
    add_interval,
    add_json,
    add_model_and_data,
    add_seed,
    add_variables,
    at_least,
    check_output,
    inputs_of,
    load_model,
    setting,
    settings_of,
)
from minippl.cli.output import note, print_fit
from minippl.errors import OptionError
from minippl.results.files import check_writable, replacing

if TYPE_CHECKING:
    from minippl.api.fit import Simulation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    option = parser.add_argument
    option("--draws", type=at_least(1), metavar="N", help="default: 1000, or 1 with --write-data")
    option(
        "--fix",
        metavar="NAME=VALUE",
        type=lambda text: setting(text) if "=" in text and not text.lower().endswith(".json") else Path(text),
        action="append",
        default=[],
        help="hold a parameter at a value, as in sigma=2 or beta=[1,0]; or name a file of values",
    )
    option("--write-data", metavar="FILE", help="write the first draw's data set as JSON, for `fit` to read")
    option("-o", "--output", metavar="FILE", help="save the draws in a .nc or .csv file")
    add_variables(parser)
    add_seed(parser)
    add_interval(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from minippl.api.fit import Simulation
    from minippl.data.reading import read_values
    from minippl.workflow.simulation import require_data_outcomes, simulate, with_program

    model, files = load_model(arguments), [each for each in arguments.fix if not isinstance(each, tuple)]
    if arguments.output:
        check_output(arguments.output, arguments, model, *files)
    if arguments.write_data:
        check_writable(arguments.write_data, [*inputs_of(arguments, model), *files])
        if Path(arguments.write_data).suffix.lower() != ".json":
            raise OptionError(f"The data set is JSON, so end the name {arguments.write_data} in .json.")
        source = with_program(model._source, arguments.data, settings_of(arguments))[0]
        require_data_outcomes(source, "a simulated data set")
    fix: dict[str, Any] = {}
    for each in arguments.fix:
        fix |= read_values(dict([each]) if isinstance(each, tuple) else each)
    draws = arguments.draws or (1 if arguments.write_data else None)
    simulation = Simulation(
        simulate(model._source, arguments.data, draws, fix, arguments.seed, settings_of(arguments))
    )
    if arguments.write_data:
        text = json.dumps(simulation.data_set())
        with replacing(arguments.write_data) as scratch:
            scratch.write_text(text + "\n", encoding="utf-8")
    if arguments.output:
        simulation.save(arguments.output)
    if draws == 1 and not (arguments.json or arguments.variables):
        _print_draw(simulation)
    else:
        print_fit(simulation, arguments.json, arguments.variables, interval=arguments.interval)
    for what, path in (("data set", arguments.write_data), ("draws", arguments.output)):
        if path:
            note(f"Saved the {what} to {path}.")


def _print_draw(simulation: Simulation) -> None:
    """One draw has no spread to summarise, and its parameters are what a later fit should recover."""
    import numpy as np

    from minippl.cli.output import warn

    print(f"{simulation._record.model_name}: one draw, seed {simulation.seed}\n")
    for name in simulation:
        values = np.array2string(
            simulation[name][0, 0], 100, 4, separator=", ", prefix=f"{name} = ", threshold=30
        )
        print(f"{name} = {values}")
    warn(simulation.warnings)
