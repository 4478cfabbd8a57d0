"""`minippl predict MODEL NEW_DATA FIT`."""

from __future__ import annotations

import argparse

from minippl.cli.arguments import (
    add_fit,
    add_interval,
    add_json,
    add_model_and_data,
    add_seed,
    add_variables,
    check_output,
    load_model,
    names,
    settings_of,
)
from minippl.cli.output import note, print_json, summary_rows, warn
from minippl.errors import OptionError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    add_fit(parser)
    option = parser.add_argument
    option("--new", type=names, action="extend", metavar="NAMES", help="draw these parameters afresh")
    option(
        "--keep",
        type=names,
        action="extend",
        metavar="NAMES",
        help="keep the fitted draws of these, by position",
    )
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--expected", action="store_true", help="give the mean of each outcome, without its noise")
    mode(
        "--quantities",
        action="store_true",
        help="only work out the model's generated quantities, for the fit's own rows",
    )
    option("-o", "--output", metavar="FILE", help="save the draws in a .nc or .csv file")
    add_variables(parser)
    add_seed(parser)
    add_interval(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from minippl.api.fit import Prediction, load
    from minippl.results.table import MOST_ROWS, headline
    from minippl.workflow.prediction import predict
    from minippl.workflow.quantities import generate_quantities

    model, fit = load_model(arguments), load(arguments.fit)
    if arguments.output:
        check_output(arguments.output, arguments, model, arguments.fit)
    given = fit._record, model._source, arguments.data, settings_of(arguments)
    if arguments.quantities:
        if arguments.new or arguments.keep:
            raise OptionError("--quantities keeps every parameter, so it takes neither --new nor --keep")
        record = generate_quantities(*given, arguments.seed)
        generated = [name for name, each in record.variables.items() if each.role == "generated quantity"]
        prediction = Prediction(record, generated or list(record.variables), {})
    else:
        prediction = Prediction(
            *predict(*given, arguments.new, arguments.keep, arguments.seed, arguments.expected)
        )
    variables, densities = arguments.variables or prediction._predicted, prediction.log_density
    total, count = (
        sum(each.sum() for each in densities.values()),
        sum(each.size for each in densities.values()),
    )
    if arguments.json:
        density = {"total": total, "points": densities} if count else None
        document = {
            "seed": prediction.seed,
            "summary": summary_rows(prediction, variables, arguments.interval),
        }
        print_json(document | {"log_predictive_density": density, "warnings": prediction.warnings})
    else:
        table = prediction.summary(arguments.interval).table(
            variables, None if arguments.variables else MOST_ROWS
        )
        print(f"{headline(prediction._record)}\n\n{table}")
        if count:
            print(
                f"\nlog predictive density {total:.2f}, summed over {count:,} given point{'s' * (count != 1)}"
            )
    warn(prediction.warnings)
    if arguments.output:
        prediction.save(arguments.output)
        note(f"Saved the draws to {arguments.output}.")
