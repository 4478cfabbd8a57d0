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


def add_model_and_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a .ppl or .stan file")
    parser.add_argument(
        "data", metavar="DATA", type=Path, nargs="*", default=[], help="JSON, CSV or TSV files"
    )
    add_settings(parser)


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
        help="only these, as in mu,theta[2]",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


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

    if arguments.model.suffix.lower() in (".json", ".csv", ".tsv", ".nc"):
        raise OptionError(
            f"{arguments.model} is not a model.", hint="The model comes first, and then its data."
        )
    return Model.from_file(arguments.model)


def load_posterior(arguments: argparse.Namespace) -> Posterior:
    return load_model(arguments).condition(arguments.data, **settings_of(arguments))


def inputs_of(arguments: argparse.Namespace, model: Model) -> list[Any]:
    """The paths of the model, its includes and its data."""
    program = model._program
    roots = [*program.functions, *(each for block in program.blocks.values() for each in block)]
    includes = {node.span.source.name for root in roots for node in root.walk()}
    return [arguments.model, *includes, *arguments.data]


def check_output(output: str, arguments: argparse.Namespace, model: Model, *others: Path | None) -> None:
    """Refuses a path for draws that cannot be written, or that holds the model, its includes or its data."""
    from minippl.results.files import check_writable

    check_writable(output, [*inputs_of(arguments, model), *filter(None, others)])
    if (suffix := Path(output).suffix.lower()) in (".ppl", ".stan", ".json", ".tsv"):
        raise OptionError(
            f"Draws cannot be saved in a {suffix} file.",
            hint="End the name in .nc or .csv. For JSON, use --json and redirect the output.",
        )
