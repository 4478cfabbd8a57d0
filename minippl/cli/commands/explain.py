"""`minippl explain MODEL DATA`."""

from __future__ import annotations

import argparse

from minippl.cli.arguments import add_json, add_model_and_data, load_posterior
from minippl.cli.output import print_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument("--method", choices=("auto", "gibbs"), default="auto")
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from minippl.explaining.explanation import explain

    found = explain(load_posterior(arguments).native, arguments.method)
    fields = ("family", "depends_on", "update")
    conditionals = {each.name: {name: getattr(each, name) for name in fields} for each in found.entries}
    print_json({"method": found.method, "conditionals": conditionals})
