"""`minippl summary FIT`."""

from __future__ import annotations

import argparse

from minippl.api.fit import load
from minippl.cli.arguments import add_fit, add_json, add_variables
from minippl.cli.output import print_fit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_fit(parser)
    add_variables(parser)
    parser.add_argument("--all", action="store_true", help="print every row, however many there are")
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    print_fit(load(arguments.fit), arguments.json, arguments.variables, arguments.all)
