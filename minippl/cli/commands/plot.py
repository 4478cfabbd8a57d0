"""`minippl plot FIT`."""

from __future__ import annotations

import argparse
from pathlib import Path

from minippl.api.fit import load
from minippl.cli.arguments import add_fit, add_variables
from minippl.errors import OptionError
from minippl.reporting.plots import KINDS, save_plot, usual_kind
from minippl.reporting.report import write_report
from minippl.results.files import check_writable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_fit(parser)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--kind", choices=KINDS, help="default: trace for Markov chains, otherwise posterior")
    what.add_argument(
        "--report", metavar="FILE", nargs="?", const="", help="write an HTML page with the summary and plots"
    )
    add_variables(parser)
    parser.add_argument("--by", metavar="NAME", help="split a predictive check by this variable of the data")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="a .png, .svg or .pdf file (default: FIT's name with -KIND.png)",
    )


def run(arguments: argparse.Namespace) -> None:
    if arguments.report and arguments.output:
        raise OptionError("Name the report's file only once, after --report or after --output.")
    if arguments.by and arguments.report is not None:
        raise OptionError("--by splits one predictive check: give it with --kind ppc or --kind prior.")
    fit, stem = load(arguments.fit), Path(arguments.fit).stem
    if arguments.report is not None:
        from minippl.reporting.description import describe_model

        output = arguments.report or arguments.output or f"{stem}.html"
        check_writable(output, [arguments.fit])
        write_report(fit, output, *describe_model(fit), variables=arguments.variables)
    else:
        kind = arguments.kind or usual_kind(fit)
        output = arguments.output or f"{stem}-{kind}.png"
        check_writable(output, [arguments.fit])
        save_plot(fit, kind, output, arguments.variables, arguments.by)
    print(output)
