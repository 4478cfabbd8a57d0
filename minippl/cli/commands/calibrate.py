"""`minippl calibrate MODEL DATA`."""

from __future__ import annotations

import argparse

from minippl.cli.arguments import add_json, add_model_and_data, add_seed, at_least, load_model, settings_of
from minippl.cli.cluster import add_scheduler, executor_of
from minippl.cli.methods import parse_with_method_options
from minippl.cli.output import note, print_json, warn

_NOT_OPTIONS = ("model", "data", "settings", "output", "json", "scheduler")

parse = parse_with_method_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    option = parser.add_argument
    option(
        "--simulations", type=at_least(10), metavar="N", help="data sets to simulate and fit (default: 200)"
    )
    option("--method", help="one of those listed below (default: auto)")
    option("--chains", type=at_least(1), metavar="N", help="in each fit (default: 2)")
    option(
        "--draws", type=at_least(1), metavar="N", help="in each chain; more if they mix slowly (default: 500)"
    )
    option("--warmup", type=at_least(0), metavar="N", help="in each chain (default: the method's own)")
    option("--jobs", type=at_least(1), metavar="N", help="fits run at once (default: one for each core)")
    option("-o", "--output", metavar="FILE", help="the rank plot (default: MODEL-calibration.png)")
    add_seed(parser)
    add_scheduler(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from minippl.api.posterior import Posterior
    from minippl.reporting.plots import format_of
    from minippl.results.files import check_writable
    from minippl.workflow.calibration import calibrate

    model, output = load_model(arguments), arguments.output or f"{arguments.model.stem}-calibration.png"
    format_of(output)
    check_writable(output, [arguments.model, *arguments.data])
    options = {name: value for name, value in vars(arguments).items() if name not in _NOT_OPTIONS}
    with executor_of(arguments) as executor:
        result = calibrate(
            model._source, arguments.data, settings_of(arguments), Posterior, executor=executor, **options
        )
    if arguments.json:
        document = {"method": result.method, "seed": result.seed, "passed": result.passed}
        print_json(document | {"calibration": result, "warnings": result.warnings})
    else:
        print(result)
    warn(result.warnings)
    result.plot(output)
    note(f"Saved the rank plot to {output}.")
