"""The arguments that several commands share."""

from __future__ import annotations

import argparse
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from minippl.errors import OptionError

if TYPE_CHECKING:
    from minippl.api.model import Model
    from minippl.api.posterior import Posterior

_INPUT_SUFFIXES = (".ppl", ".stan", ".bug", ".bugs", ".jags", ".json", ".tsv", ".r", ".rds", ".rdata")


def add_model_and_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a .ppl, .stan, .bug or .jags file")
    parser.add_argument(
        "data", metavar="DATA", type=Path, nargs="*", default=[], help="JSON, CSV, R or WinBUGS files"
    )
    add_settings(parser)
    option = parser.add_argument
    option("--encoding", metavar="NAME", help="of tables and R files, such as cp1250 (default: detected)")
    option(
        "--array-order",
        choices=("rows", "columns"),
        help="how R dumps and WinBUGS lists fill their arrays (default: as their authors' programs do)",
    )


def attach_reading_options(arguments: argparse.Namespace) -> None:
    """Moves --encoding and --array-order to the files of data and of values, which carry them from here."""
    from minippl.data.files import DataFile

    given = vars(arguments)
    options = given.pop("encoding"), given.pop("array_order")

    def attached(value: Any) -> Any:
        if isinstance(value, list):
            return [attached(each) for each in value]
        return DataFile.of(value, *options) if isinstance(value, Path) else value

    given.update({name: attached(given[name]) for name in ("data", "init", "fix") if name in given})


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        dest="settings",
        metavar="NAME=VALUE",
        type=setting,
        action="append",
        default=[],
        help="give or override a data variable, as in K=3, w=[1,2] or J=low,high for a size's labels",
    )


def add_fit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("fit", metavar="FIT", type=Path, help="a .nc file that `minippl fit` saved")


def add_variables(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--var",
        dest="variables",
        metavar="NAMES",
        type=names,
        action="extend",
        help="only these, as in mu,theta[2],alpha[1:10]",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_interval(parser: argparse.ArgumentParser) -> None:
    def width(text: str) -> float:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if not 1e-6 < number < 1:
            raise argparse.ArgumentTypeError(f"must be between 0 and 1, such as 0.95 or 95%, not {text!r}")
        return number

    parser.add_argument("--interval", type=width, metavar="P", help="the central interval (default: 0.9)")


def add_criteria(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--criteria", "--dic", "--waic", action="store_true", help="give LOO, WAIC and DIC")


def add_seed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=at_least(0), help="makes the run repeatable (default: a random one)")


def at_least(lowest: int) -> Callable[[str], int]:
    """The argparse type of a whole number with a lower limit."""

    def whole_number(text: str) -> int:
        try:
            if (number := int(text)) >= lowest:
                return number
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"must be a whole number of at least {lowest}, not {text!r}")

    return whole_number


def names(text: str) -> list[str]:
    """The argparse type of a list of variables or elements, such as `mu,M[1,2]`."""
    return [name for each in re.split(r",(?![^\[]*\])", text) if (name := each.strip())]


def setting(text: str) -> tuple[str, Any]:
    name, equals, value = (each.strip() for each in text.partition("="))
    if not (name and equals and value):
        raise argparse.ArgumentTypeError(f"must be NAME=VALUE, not {text!r}")
    try:
        return name, json.loads(value)
    except (ValueError, RecursionError):
        return name, value.split(",") if "," in value else value


def settings_of(arguments: argparse.Namespace) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for name, value in arguments.settings:
        if settings.setdefault(name, value) is not value:
            raise OptionError(f"--set gives {name} more than once.")
    return settings


def load_model(arguments: argparse.Namespace) -> Model:
    from minippl.api.model import Model

    if arguments.model.suffix.lower() in (".json", ".csv", ".tsv", ".nc", ".rds", ".rdata"):
        raise OptionError(
            f"{arguments.model} is not a model.", hint="The model comes first, and then its data."
        )
    return Model.from_file(arguments.model)


def load_posterior(arguments: argparse.Namespace) -> Posterior:
    return load_model(arguments).condition(arguments.data, **settings_of(arguments))


def inputs_of(arguments: argparse.Namespace, model: Model) -> list[Any]:
    """The paths of the model, its includes and its data."""
    from minippl.frontend.tree import Program

    program = model._program
    if not isinstance(program, Program):  # BUGS has no includes
        return [arguments.model, *arguments.data]
    roots = [*program.functions, *(each for block in program.blocks.values() for each in block)]
    includes = {node.span.source.name for root in roots for node in root.walk()}
    return [arguments.model, *includes, *arguments.data]


def check_output(output: str, arguments: argparse.Namespace, model: Model, *others: Any) -> None:
    """Refuses a path for draws that cannot be written, or that holds the model, its includes or its data."""
    from minippl.results.files import check_writable

    check_writable(output, [*inputs_of(arguments, model), *filter(None, others)])
    if (suffix := Path(output).suffix.lower()) in _INPUT_SUFFIXES:
        raise OptionError(
            f"Draws cannot be saved in a {suffix} file.",
            hint="End the name in .nc or .csv. For JSON, use --json and redirect the output.",
        )
