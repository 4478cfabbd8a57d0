"""`minippl fit MODEL DATA`."""

from __future__ import annotations

import argparse
import os
from contextlib import suppress
from pathlib import Path

from minippl.api.fit import Fit
from minippl.cli.arguments import (
    add_interval,
    add_json,
    add_model_and_data,
    add_seed,
    at_least,
    check_output,
    load_model,
    names,
    settings_of,
)
from minippl.cli.cluster import add_scheduler, executor_of
from minippl.cli.dispatch import INTERRUPTED
from minippl.cli.methods import parse_with_method_options
from minippl.cli.output import note, print_fit
from minippl.data.labels import describe_labels
from minippl.errors import OptionError

_NOT_FOR_SAMPLING = ("model", "data", "settings", "output", "json", "interval", "scheduler")

parse = parse_with_method_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_and_data(parser)
    add_json(parser)
    add_interval(parser)
    option = parser.add_argument
    option(
        "-o", "--output", metavar="FILE", help="a .nc file, or .csv for the draws alone (default: MODEL.nc)"
    )
    option = parser.add_argument_group("sampling").add_argument
    option("--method", help="one of those listed below (default: auto)")
    option("--chains", type=at_least(1), metavar="N", help="default: 4")
    option("--draws", type=at_least(1), metavar="N", help="kept in each chain (default: 1000)")
    option("--warmup", type=at_least(0), metavar="N", help="in each chain (default: the method's own)")
    option("--jobs", type=at_least(1), metavar="N", help="cores to use (default: all)")
    option(
        "--init", type=Path, action="append", metavar="FILE", help="starting values; repeat for each chain"
    )
    option("--save-warmup", action="store_true", default=None, help="keep the draws of warm-up too")
    option("--thin", type=at_least(1), metavar="N", help="keep one iteration in N")
    option("--keep", type=names, action="extend", metavar="NAMES", help="keep only these, as in mu,sigma")
    option("--resume", type=Path, metavar="FIT", help="carry on from a saved fit, with no new warm-up")
    option("--target-ess", type=at_least(1), metavar="N", help="go on until every parameter has this ESS")
    option("--evidence", action="store_true", default=None, help="estimate the log evidence of an MCMC fit")
    option("--as-written", action="store_true", default=None, help="turn off every rewrite of the model")
    add_seed(parser)
    add_scheduler(parser)


def run(arguments: argparse.Namespace) -> int:
    model = load_model(arguments)
    output = arguments.output or f"{arguments.model.stem}.nc"
    check_output(output, arguments, model, *arguments.init or ())
    # Only what was typed is passed on, so that a resumed fit keeps its own settings.
    options = {
        name: value
        for name, value in vars(arguments).items()
        if value is not None and name not in _NOT_FOR_SAMPLING
    }
    if not output.lower().endswith(".csv"):
        options["checkpoint"] = output
    posterior = model.condition(arguments.data, **settings_of(arguments))
    with executor_of(arguments) as executor:
        fit = posterior._sample(executor=executor, **options)  # its warnings come after the summary
    try:
        _save(fit, output)  # before anything is printed, as a closed pipe would end the command
    finally:  # a full disk should not cost the summary as well
        for line in describe_labels(fit._record.labels):
            note(line)
        print_fit(fit, arguments.json, interval=arguments.interval)
    note(f"Saved the {'draws so far' if fit.partial else 'fit'} to {output}.")
    return INTERRUPTED if fit.partial else 0


def _save(fit: Fit, output: str) -> None:
    """The draws must outlive a failure, as when another program on Windows has the earlier fit open."""
    try:
        fit.save(output)
    except OptionError as fault:
        import tempfile

        path = Path(output)
        name = f"{path.stem[:100]}-{os.urandom(3).hex()}{path.suffix}"
        for spare in (lambda: path.parent, tempfile.gettempdir):
            with suppress(OptionError, OSError):
                fit.save(kept := Path(spare(), name))
                fault = OptionError(
                    fault.message, hint=f"The fit was saved to {kept} instead. {fault.hint or ''}".strip()
                )
                break
        raise fault from None
