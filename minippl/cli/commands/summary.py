"""`minippl summary FIT`."""

from __future__ import annotations

import argparse

from minippl.api.fit import load
from minippl.cli.arguments import add_criteria, add_fit, add_interval, add_json, add_variables
from minippl.cli.output import print_fit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_fit(parser)
    add_variables(parser)
    parser.add_argument("--all", action="store_true", help="print every row, however many there are")
    add_interval(parser)
    add_criteria(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    fit = load(arguments.fit)
    criteria = fit.criteria() if arguments.criteria else None
    print_fit(fit, arguments.json, arguments.variables, arguments.all, arguments.interval, criteria)
