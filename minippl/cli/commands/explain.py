"""`minippl explain MODEL DATA`."""

from __future__ import annotations

import argparse
import sys

from minippl.cli.arguments import add_json, add_model_and_data, load_model, load_posterior
from minippl.cli.output import print_json
from minippl.reporting.drawing import FORMATS
from minippl.reporting.explain.explanation import METHODS, explain
from minippl.reporting.explain.latex import as_latex
from minippl.reporting.explain.text import PROPORTIONAL, as_text

_FIELDS = ("family", "depends_on", "update")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    parser.add_argument(
        "--method",
        choices=METHODS,
        default="auto",
        help="show the updates of this method (default: auto)",
    )
    parser.add_argument("--as-written", action="store_true", help="show the updates with every rewrite off")
    form = parser.add_mutually_exclusive_group()
    add_json(form)  # type: ignore[arg-type]
    form.add_argument("--latex", action="store_true", help="print LaTeX, which needs amsmath")
    form.add_argument(
        "--graph", nargs="?", const="dot", choices=FORMATS, help="draw the model with plates (default: dot)"
    )


def run(arguments: argparse.Namespace) -> None:
    if arguments.graph:
        print(load_model(arguments).graph(arguments.graph))
        return

    found = explain(load_posterior(arguments).native, arguments.method, arguments.as_written)
    if arguments.json:
        conditionals = {each.name: {name: getattr(each, name) for name in _FIELDS} for each in found.entries}
        print_json({"method": found.method, "rewrites": list(found.rewrites), "conditionals": conditionals})
    elif arguments.latex:
        print(as_latex(found))
    else:
        can_encode = PROPORTIONAL.encode(sys.stdout.encoding or "utf-8", "ignore")
        print(as_text(found, PROPORTIONAL if can_encode else "propto"))
