"""`minippl compare FIT FIT...`."""

from __future__ import annotations

import argparse
from pathlib import Path

from minippl.cli.arguments import add_criteria, add_json
from minippl.cli.output import print_json, warn
from minippl.errors import OptionError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "fits", metavar="FIT", type=Path, nargs="+", help=".nc files that `minippl fit` saved"
    )
    add_criteria(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> None:
    from minippl.api.fit import load
    from minippl.workflow.comparison import compare

    stems = [each.stem for each in arguments.fits]
    paths = {each.stem if stems.count(each.stem) == 1 else str(each): each for each in arguments.fits}
    if len(paths) < 2:
        raise OptionError("compare needs at least two different fits.")
    comparison = compare({name: load(path) for name, path in paths.items()}, criteria=arguments.criteria)
    if arguments.json:
        note = {"note": comparison.note} if arguments.criteria else {}
        print_json({"comparison": comparison, "warnings": comparison.warnings} | note)
    else:
        print(comparison)
    warn(comparison.warnings)
